import json

import pytest

from fanfold.core.errors import DriverError, InputError
from fanfold.core.usage import estimate_tokens
from fanfold.drivers.scripted import ScriptedDriver
from tests.jobs.running import marks, run_job, started

REFUSED = DriverError("Refused.", fault="permanent")


def rows(count):
    return [{"text": f"@{number}", "Team": "abc"[number % 3]} for number in range(count)]


def job(**reduce):
    return {"prompt": "Note.", "reduce": {"prompt": "Merge.", **reduce}}


def merges(ran):
    return [prompt for prompt in ran.prompts if "Merge" in prompt]


async def test_outputs_that_fit_take_one_query_which_names_their_rows():
    ran = await run_job(job(), [{"id": "a.md", "text": "@1"}, {"id": "b.md", "text": "@2"}])
    assert ran.closing.value["output"] == "@1 @2"
    [prompt] = merges(ran)
    assert prompt.endswith("Note on b.md:\n@2\n\nMerge.")


@pytest.mark.parametrize(("count", "tokens"), [(1, 1), (2, 1), (3, 1), (50, 60), (450, 1)])
async def test_the_tree_reads_every_row_once_in_order_even_if_no_output_fits(count, tokens):
    ran = await run_job(job(tokens=tokens), rows(count))
    assert ran.closing.value["output"].split() == [f"@{number}" for number in range(count)]
    assert len(merges(ran)) < 2 * count
    assert ["more notes than these" in prompt for prompt in merges(ran)].count(False) == 1


async def test_no_prompt_holds_more_of_the_notes_than_fits():
    ran = await run_job(job(tokens=300), rows(100), lambda prompt, _: "word " * 40)
    notes = [prompt[prompt.index("Note on") : prompt.rindex("word")] for prompt in merges(ran)]
    assert len(notes) > 15
    assert max(map(estimate_tokens, notes)) <= 300


async def test_reduce_says_how_many_rows_it_lacks_and_takes_them_in_after_a_retry():
    failing = {"@7", "@8"}

    def model(prompt, options):
        return REFUSED if prompt.startswith("Note.") and marks(prompt) in failing else marks(prompt)

    async with started(job(tokens=30), rows(60), model) as (ran, retry):
        assert ran.closing.value["metadata"]["missingRows"] == 2
        assert "failed and have no note: 2." in merges(ran)[-1]
        assert len(ran.closing.value["output"].split()) == 58
        failing.clear()
        ran = await retry()
    assert ran.closing.value["output"].split() == [f"@{number}" for number in range(60)]
    assert ran.closing.value["metadata"]["missingRows"] == 0


async def test_with_no_good_row_there_is_nothing_to_reduce():
    ran = await run_job(job(), rows(2), lambda prompt, _: REFUSED)
    assert merges(ran) == []


async def test_a_failed_merge_fails_the_step_and_names_its_rows():
    def model(prompt, options):
        return REFUSED if "Merge" in prompt and marks(prompt) == "@4" else marks(prompt)

    ran = await run_job(job(tokens=1), rows(6), model)
    assert str(ran.closing.error) == "reduce, rows 5-5: Refused."


async def test_by_a_field_of_the_row_gives_an_answer_for_each_value():
    ran = await run_job(job(by="team", prompt="Merge for ${:group}.", tokens=40), rows(30))
    wanted = {team: " ".join(f"@{n}" for n in range(first, 30, 3)) for first, team in enumerate("abc")}
    assert ran.closing.value["data"] == wanted
    assert ran.closing.value["output"].startswith(f"## a\n\n{wanted['a']}\n\n## b")
    assert {prompt.splitlines()[-1] for prompt in merges(ran) if "@1" in prompt.split()} == {"Merge for b."}


async def test_by_a_field_of_the_data_keeps_the_rows_that_lack_it():
    def model(prompt, options):
        return (
            marks(prompt) if "Merge" in prompt else f"<mood>ok</mood>{marks(prompt)}".replace("<mood>ok</mood>@1", "@1")
        )

    ran = await run_job({**job(by="mood"), "output": {}}, rows(3), model)
    assert ran.closing.value["data"] == {"ok": "@0 @2", "": "@1"}


async def test_reduce_has_its_own_model_query_and_output():
    other = ScriptedDriver(lambda prompt, _: json.dumps({"all": marks(prompt)}), name="test/other")
    schema = {"type": "object", "properties": {"all": {"type": "string"}}}
    given = job(model="test/other", query={"maxTokens": 9}, output={"schema": schema})
    given |= {"query": {"temperature": 1}, "output": {"guide": "GUIDE"}}
    ran = await run_job(given, rows(2), drivers={"test/other": other})
    [request] = other.requests
    assert (request.options, request.schema, "GUIDE" in request.text) == ({"maxTokens": 9}, schema, False)
    assert ran.closing.value["data"] == {"all": "@0 @1"}


async def test_a_group_is_not_told_that_all_failed_rows_are_its_own():
    ran = await run_job(job(by="team"), rows(3), lambda prompt, _: REFUSED if "@0" in prompt else marks(prompt))
    assert ["have no note: 1. They may belong to any group." in prompt for prompt in merges(ran)] == [True, True]


@pytest.mark.parametrize(("priority", "first"), [(0, "## Objective"), (60, "## Output format")])
async def test_the_output_format_of_the_rows_and_of_the_step_takes_its_rank(priority, first):
    step = {"prompt": {"objective": "Merge."}, "output": {"guide": "Be brief.", "priority": priority}}
    ran = await run_job({**step, "reduce": step}, rows(1))
    assert [(prompt.splitlines()[0], prompt.count("Be brief.")) for prompt in ran.prompts] == [(first, 1)] * 2


async def test_a_by_that_no_row_has_is_refused_if_that_can_be_known_and_else_reported():
    tagged = {**job(by="mod"), "output": {}}
    with pytest.raises(InputError, match="no field 'mod'"):
        await run_job({**tagged, "workflow": "concat"}, rows(2))
    ran = await run_job(tagged, rows(2), lambda prompt, _: "<mood>ok</mood>")
    assert "No row has a value" in ran.closing.value["metadata"]["note"]


async def test_many_leaves_whose_answers_are_short_need_few_merges_above_them():
    ran = await run_job(job(tokens=3000), rows(210), lambda prompt, _: "Short." if "Merge" in prompt else "x" * 8000)
    assert len(merges(ran)) == 210 + 2 + 1
