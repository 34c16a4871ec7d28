import json
import random
import re

import pytest

from fanfold.core.errors import InputError
from tests.harness import marker, read_lines
from tests.jobs.running import load, run_job

EVERY_TYPE = {
    "name": "text",
    "price": "number",
    "count": "integer",
    "paid": "boolean",
    "day": "date",
    "words": "quote",
    "kind": ["yes", "no"],
    "stars": [1, 2, 3],
    "note": {"description": "Anything else", "optional": True},
    "mood": {"type": ["glad", "sad"], "optional": True},
}
GOOD = {
    "name": "a",
    "price": 1.5,
    "count": 2,
    "paid": True,
    "day": "2027-01-31",
    "words": "b",
    "kind": "no",
    "stars": 3,
}


def job(fields, many=False, **keys):
    return {"prompt": "Extract.", "output": {"fields": fields, "many": many}, **keys}


def test_the_short_form_is_the_same_job_as_its_schema():
    properties = {"name": {"type": "string"}, "words": {"type": "string", "format": "quote"}}
    schema = {"type": "object", "properties": properties, "required": ["name", "words"], "additionalProperties": False}

    assert (
        load(job({"name": None, "words": "quote"})).spec
        == load({"prompt": "Extract.", "output": {"schema": schema}}).spec
    )
    assert load(job(["a", "b"])).spec == load(job({"a": "text", "b": {"type": "text"}})).spec


@pytest.mark.parametrize(
    "fault",
    [
        *({"name": None}, {"name": 1}, {"price": "1"}, {"count": 1.5}, {"paid": "yes"}, {"day": "31 January"}),
        *({"kind": "maybe"}, {"stars": 4}, {"mood": "cross"}, {"other": 1}),
    ],
    ids=str,
)
async def test_a_reply_of_the_wrong_type_is_asked_for_again(fault):
    ran = await run_job(job(EVERY_TYPE), [{"text": "x"}], [json.dumps(GOOD | fault), json.dumps(GOOD | {"mood": None})])

    assert ran.values[0]["data"] == GOOD | {"mood": None}
    assert ran.driver.requests[0].schema["properties"]["note"]["description"] == "Anything else"


@pytest.mark.parametrize("protocol", ["openai", "anthropic"])
def test_both_providers_enforce_every_type(embedded, provider, protocol):
    file = embedded.job(model=f"{protocol}/test", **job(EVERY_TYPE, many=True))

    embedded.fanfold("run", file, embedded.rows(1), "--out", "out.jsonl")

    (line,), (request,) = read_lines(embedded.folder / "out.jsonl"), provider.requests()
    assert line["data"][0]["words"] == marker(0)
    assert (
        request.body["response_format"]["json_schema"]["strict"]
        if protocol == "openai"
        else request.body["output_config"]
    )


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ({"fields": {"age": "intger"}}, "output.fields.age.type: 'intger' is not a type. Did you mean 'integer'?"),
        ({"fields": {"age": "How old they are"}}, "To describe a field"),
        ({"fields": {"age": {"typ": "text"}}}, "'output.fields.age.typ'. Did you mean 'type'?"),
        ({"fields": {"kind": []}}, "one choice or more"),
        ({"fields": {"kind": ["a", None]}}, "add `optional`"),
        ({"fields": {"people": [{"name": "text"}]}}, "each a text or a number"),
        ({"fields": ["a", "a"]}, "'a' is given twice"),
        *(({"fields": fields}, "as [name, city]") for fields in ("a, b", [], {}, [" "], [{"a": "text"}])),
        ({"fields": ["a"], "schema": {"type": "object"}}, "not both"),
        ({"many": True}, "`many` needs `fields`"),
    ],
    ids=str,
)
def test_a_mistake_is_named(output, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load({"prompt": "Extract.", "output": output})


async def test_the_fields_win_over_a_schema_in_the_prompt():
    prompt = {"objective": "Extract.", "schema": {"type": "object"}}

    ran = await run_job(job(["a"], many=True, workflow="concat", prompt=prompt), [{"text": "x"}], ['[{"a": "b"}]'])

    assert ran.values[0]["data"] == [{"a": "b"}]


async def test_combine_merges_the_lists_instead():
    keys = job(["found"], many=True, workflow="concat", combine={"prompt": "Merge."})

    ran = await run_job(keys, [{"chunks": ["@1@", "@2@"]}, {"chunks": ["@3@"]}], lister(str))

    assert [value["data"] for value in ran.values] == [[{"found": "@1@"}, {"found": "@2@"}], [{"found": "@3@"}]]
    assert len(ran.prompts) == 4


async def test_a_list_cannot_be_grouped_by_a_field_of_its_objects():
    with pytest.raises(InputError, match="has no field 'city'"):
        await run_job(job(["city"], many=True, reduce={"by": "city", "prompt": "Merge."}), [{"text": "x"}])


def lister(worded):
    return lambda prompt, options=None: json.dumps([{"found": worded(each)} for each in re.findall(r"@\d+@", prompt)])


@pytest.mark.parametrize("overlap", [0, 4, 10])
@pytest.mark.parametrize("kinds", [3, 1000], ids=["often the same", "seldom the same"])
async def test_concat_gives_each_thing_as_often_as_the_text_says_it(overlap, kinds):
    chance = random.Random(overlap)
    said = [[f"@{chance.randrange(kinds)}@" for _ in range(chance.randint(1, 40))] for _ in range(20)]
    rows = [{"text": " ".join(f"Pay {each} now." for each in things)} for things in said]
    keys = {"workflow": "concat", "chunk": {"tokens": 20, "overlap": overlap}}

    ran = await run_job(job({"found": "quote"}, many=True, **keys), rows, lister(str))

    assert [value["data"] for value in ran.values] == [[{"found": each} for each in things] for things in said]
    assert all(json.loads(value["output"]) == value["data"] for value in ran.values)


@pytest.mark.parametrize("options", [{}, {"parallel": False}], ids=str)
async def test_concat_drops_repeats_that_are_not_in_the_texts_words_and_takes_empty_lists(options):
    rows = [{"text": " ".join(f"Pay @{n}@ now." for n in range(30)) + " Nothing more." * 20}, {"text": "Nothing."}]
    keys = {"workflow": "concat", "chunk": {"tokens": 20, "overlap": 10}, "options": options}

    ran = await run_job(job(["found"], many=True, **keys), rows, lister(lambda each: f"payment {each.strip('@')}"))

    assert [value["data"] for value in ran.values] == [[{"found": f"payment {n}"} for n in range(30)], []]
