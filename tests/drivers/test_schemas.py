import copy
import json
from typing import Literal

import jsonschema_rs
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from fanfold.drivers.schemas import ANTHROPIC, OPENAI, adapt
from tests.drivers.support import ask, body_of
from tests.provider.schemas import check_for_anthropic, check_for_openai

TEXT = {"type": "string"}


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


NULLABLE_A = record(["a"], a={"type": ["string", "null"]}, b={"type": "integer"})


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(9, ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"]
    lives: int | None = None


class Home(BaseModel):
    pet: Cat | Dog = Field(discriminator="kind")
    first: Cat = Field(description="The first one.")
    tags: set[str] = Field(default_factory=set, max_length=3)


class Tree(BaseModel):
    name: str = ""
    children: list["Tree"]


STRICT = {
    "optional": record(["a"], a=TEXT, b={"type": "integer"}),
    "pydantic": Home.model_json_schema(),
    "list": {"type": "array", "items": record(a=TEXT)},
    "enum": {"enum": ["yes", "no"]},
    "union": {"oneOf": [TEXT, {"type": "integer"}]},
    "old definitions": record(a={"allOf": [{"$ref": "#/definitions/a~1b"}]}) | {"definitions": {"a/b": TEXT}},
    "keywords as names": record(["not"], **{"not": TEXT, "allOf": TEXT, "$ref": TEXT}),
}
LOOSE = {
    "anything": {},
    "any object": {"type": "object"},
    "map": record(a={"type": "object", "additionalProperties": TEXT}),
    "any list": {"type": "array"},
    "tuple": {"type": "array", "prefixItems": [TEXT, TEXT]},
    "intersection": {"type": "object", "allOf": [record(a=TEXT), record(b=TEXT)]},
    "condition": record(a=TEXT) | {"if": record(["a"]), "then": record(["b"], b=TEXT)},
    "remote": record(a={"$ref": "other.json"}),
    "circle": {"$ref": "#"},
}


@pytest.mark.parametrize("name", STRICT)
async def test_a_schema_is_enforced_and_the_answer_fits_the_original(driver, loopback, name):
    schema = copy.deepcopy(STRICT[name])
    reply = await ask(driver, schema=schema)
    jsonschema_rs.validate(schema, json.loads(reply.content))
    assert schema == STRICT[name]
    body = loopback.requests()[0].body
    asked = body.get("response_format", {}).get("json_schema") or body.get("text", {}).get("format")
    assert asked["strict"] if asked else "JSON Schema" not in loopback.requests()[0].prompt


@pytest.mark.parametrize("name", LOOSE)
async def test_a_schema_that_cannot_be_enforced_still_reaches_the_model(openai, anthropic, name):
    asked = body_of(openai, schema=LOOSE[name])["response_format"]["json_schema"]
    assert (asked["strict"], asked["schema"]["type"]) == (False, "object")
    assert name == "circle" or LOOSE[name] in (asked["schema"], asked["schema"].get("properties", {}).get("value"))
    body = body_of(anthropic, schema=LOOSE[name])
    assert "output_config" not in body
    assert json.loads(body["system"].partition("\n")[2]) == asked["schema"]


def test_each_providers_own_limits_decide_what_is_enforced():
    wide = record(**{f"p{n}": TEXT for n in range(25)})
    deep = TEXT
    for _ in range(11):
        deep = record(["a"], a=deep)
    cases = [Tree.model_json_schema(), wide, deep, {"enum": list(range(1001))}]
    assert [adapt(schema, OPENAI).strict for schema in cases] == [True, True, False, False]
    assert [adapt(schema, ANTHROPIC).strict for schema in cases] == [False, False, True, True]


@pytest.mark.parametrize("dialect", [OPENAI, ANTHROPIC])
def test_references_survive_the_wrapping_of_a_root(dialect):
    adapted = adapt({"type": "array", "items": {"$ref": "#"}}, dialect)
    assert jsonschema_rs.is_valid(adapted.schema, {"value": [[], [[]]]})
    assert not jsonschema_rs.is_valid(adapted.schema, {"value": [{"value": []}]})


def test_a_refused_rule_is_told_in_words():
    schema = record(["n"], n={"type": "integer", "minimum": 1, "description": "Age."})
    assert adapt(schema, ANTHROPIC).schema["properties"]["n"] == {"type": "integer", "description": "Age. (minimum: 1)"}
    assert adapt(schema, OPENAI).schema["properties"]["n"] == schema["properties"]["n"]


@pytest.mark.parametrize(
    ("schema", "sent", "restored"),
    [
        (record(a=TEXT, b={"type": ["string", "null"]}), '{"a": null, "b": null}', {"b": None}),
        (record(["a"], a=TEXT), '{"a": null}', {"a": None}),
        (STRICT["pydantic"], '{"pet": {"kind": "cat", "lives": null}}', {"pet": {"kind": "cat"}}),
        (STRICT["pydantic"], '{"pet": {"kind": "dog", "lives": null}}', {"pet": {"kind": "dog", "lives": None}}),
        (Tree.model_json_schema(), '{"children": [{"name": null, "children": []}]}', {"children": [{"children": []}]}),
        ({"anyOf": [record(a=TEXT, b=TEXT), NULLABLE_A]}, '{"a": null, "b": "s"}', {"b": "s"}),
        ({"anyOf": [record(a=TEXT, b=TEXT), NULLABLE_A]}, '{"a": null, "b": 1}', {"a": None, "b": 1}),
        (STRICT["list"], '```json\n{"value": [{"a": null}]}\n```', [{}]),
        (STRICT["list"], '[{"a": "not wrapped"}]', [{"a": "not wrapped"}]),
        ({"type": "integer"}, '{"value": 123456789012345678901234567890}', 123456789012345678901234567890),
    ],
)
async def test_only_what_the_adaptation_added_is_taken_out(openai, loopback, schema, sent, restored):
    loopback.configure(rules=[{"text": sent}])
    assert json.loads((await ask(openai, schema=schema)).content) == restored


async def test_an_answer_that_is_not_json_is_left_for_the_engine(driver, loopback):
    loopback.configure(rules=[{"text": "null, I am afraid"}])
    assert (await ask(driver, schema=STRICT["list"])).content == "null, I am afraid"


async def test_a_strict_tools_arguments_fit_its_own_schema(openai, loopback):
    loopback.configure(rules=[{"tool_calls": [{"name": "f", "arguments": {"a": "x", "b": None}}]}])
    reply = await ask(openai, tools=[{"name": "f", "parameters": STRICT["optional"], "strict": True}])
    assert reply.tool_calls[0]["arguments"] == {"a": "x"}


async def test_a_response_format_works_on_anthropic_too(anthropic):
    asked = {"type": "json_schema", "json_schema": {"name": "n", "schema": STRICT["optional"]}}
    assert json.loads((await ask(anthropic, responseFormat=asked)).content)["a"] == "<<a>>"
    assert "JSON" in body_of(anthropic, responseFormat={"type": "json_object"})["system"]


def records(inner):
    members = st.dictionaries(st.sampled_from(["a", "b", "value"]), st.tuples(inner, st.booleans()), min_size=1)
    return members.map(
        lambda fields: record(
            [name for name in fields if fields[name][1]], **{name: fields[name][0] for name in fields}
        )
    )


SCHEMAS = st.recursive(
    st.sampled_from([TEXT, {"type": "integer"}, {"type": ["string", "null"]}, {"enum": ["x", None]}, {"const": "x"}]),
    lambda inner: (
        records(inner)
        | st.lists(st.tuples(inner, inner), min_size=2, max_size=3).map(
            lambda pairs: {"anyOf": [record(a=a, b=b) for a, b in pairs]}
        )
        | inner.map(lambda items: {"type": "array", "items": items})
        | st.lists(inner, min_size=2, max_size=3).map(lambda branches: {"anyOf": branches})
    ),
    max_leaves=8,
)


def any_answer(data, schema):
    """What a provider that enforces the schema might write."""
    if "anyOf" in schema:
        return any_answer(data, data.draw(st.sampled_from(schema["anyOf"])))
    if "enum" in schema:
        return data.draw(st.sampled_from(schema["enum"]))
    kind = schema["type"] if isinstance(schema["type"], str) else data.draw(st.sampled_from(schema["type"]))
    if kind == "object":
        names = [name for name in schema["properties"] if name in schema["required"] or data.draw(st.booleans())]
        return {name: any_answer(data, schema["properties"][name]) for name in names}
    if kind == "array":
        return [any_answer(data, schema["items"]) for _ in range(data.draw(st.integers(0, 2)))]
    return {"string": "s", "integer": 1, "null": None}[kind]


@pytest.mark.parametrize(("dialect", "check"), [(OPENAI, check_for_openai), (ANTHROPIC, check_for_anthropic)])
@settings(derandomize=True, deadline=None, max_examples=300)
@given(schema=SCHEMAS, data=st.data())
def test_whatever_the_adapted_schema_allows_restores_to_a_valid_answer(dialect, check, schema, data):
    adapted = adapt(schema, dialect)
    assume(adapted.strict or dialect is OPENAI)
    assert adapted.strict
    check(adapted.schema)
    jsonschema_rs.validate(schema, adapted.restore(any_answer(data, adapted.schema)))
