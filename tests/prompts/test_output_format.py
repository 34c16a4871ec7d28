import pytest

from fanfold.core.errors import InputError
from fanfold.prompts.compiler import compile_prompt
from fanfold.prompts.modules import merge
from fanfold.prompts.render import render_messages

LABELS = {
    "outputFormat": {
        "guide": [{"content": "- <labels> (optional): a JSON array.", "priority": 40}],
        "example": [{"content": '<labels>["billing"]</labels>', "priority": 40}],
    }
}
REPLY = {
    "outputFormat": {
        "guide": [{"content": "- <reply> (required): plain text.", "priority": 70}],
        "example": [{"content": "  <reply>Done.</reply>", "priority": 70}],
        "extraRules": ["Write nothing outside the tags."],
    }
}
GUIDE = (
    "## Output format\n\n- <reply> (required): plain text.\n- <labels> (optional): a JSON array.\n"
    "Write nothing outside the tags."
)
EXAMPLE = '## Output example\n\n  <reply>Done.</reply>\n<labels>["billing"]</labels>'


def contents(*modules):
    return [message["content"] for message in render_messages(compile_prompt(merge(*modules)))]


def test_fragments_from_all_modules_are_ranked_by_falling_priority():
    assert contents("Triage.", LABELS, REPLY) == [f"{GUIDE}\n\n{EXAMPLE}", "Triage."]


def test_ties_keep_their_order_and_a_repeated_id_replaces_the_earlier_fragment():
    first = {"outputFormat": {"guide": ["a", {"id": "x", "content": "old"}, "b"], "guideHeading": ""}}
    second = {"outputFormat": {"guide": [{"id": "x", "content": "new"}, {"content": "last", "priority": -1}, "c"]}}
    assert contents("Go.", first, second)[0] == "a\nnew\nb\nc\nlast"


def test_a_switch_leaves_a_block_out_and_a_heading_can_be_replaced():
    options = {"outputFormat": {"injectGuide": False, "exampleHeading": "## Beispiel"}}
    assert contents("Go.", LABELS, options)[0] == '## Beispiel\n\n<labels>["billing"]</labels>'


@pytest.mark.parametrize("inject", [True, False])
@pytest.mark.parametrize("placeholder", ["{{ output-format/guide }}", "{{output-format/guide}}"])
def test_a_placeholder_places_its_block_once(placeholder, inject):
    sent = contents(f"Go.\n{placeholder}", LABELS, REPLY, {"outputFormat": {"injectGuide": inject}})
    assert sent == [EXAMPLE, f"Go.\n{GUIDE}"]


def test_a_block_with_nothing_to_say_has_no_heading():
    assert contents("Go.{{ output-format/example }}", {"outputFormat": {}}) == ["Go."]


def test_a_mistyped_placeholder_is_refused():
    with pytest.raises(InputError, match="Did you mean 'guide'"):
        contents("{{ output-format/guid }}", LABELS)


@pytest.mark.parametrize(("priority", "goes_first"), [(10, False), (50, False), (100, True)])
def test_the_blocks_rank_among_the_instructions_by_their_priority(priority, goes_first):
    blocks = ["## Objective\nTriage.", f"{GUIDE}\n\n{EXAMPLE}"]
    [system, _] = contents("Go.", {"objective": "Triage."}, LABELS, REPLY, {"outputFormat": {"priority": priority}})
    assert system == "\n\n".join(reversed(blocks) if goes_first else blocks)
