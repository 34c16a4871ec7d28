import json
from decimal import Decimal
from typing import Literal

import anthropic
import jsonschema_rs
import openai
import pydantic
import pytest

from tests.provider.schemas import example
from tests.provider.vendors import user

SEARCH = {"type": "object", "properties": {"q": {"type": "string"}}, "required": ["q"], "additionalProperties": False}
TOOL_RULES = [
    {"tool": "search", "has_tool_result": True, "text": "Found {tool_results}"},
    {"tool": "search", "thinking": "Look it up.", "tool_calls": [{"name": "search", "arguments": {"q": "owls"}}]},
]


def holding(member, **more):
    return {**SEARCH, "properties": {"q": member}, **more}


def test_the_reply_repeats_each_marker_once_and_the_bill_is_what_the_sdk_saw(provider, vendor):
    said = [vendor.ask("<<b>> then <<a>> and <<b>>"), vendor.ask("no marker", model="other")]
    assert (said[0].text, said[0].stop) == ("<<b>> <<a>>", vendor.complete)
    bill = provider.bill()
    assert bill.prompt_tokens == sum(one.prompt_tokens for one in said) > 0
    assert bill.completion_tokens == sum(one.completion_tokens for one in said) > 0
    assert bill.by_model["other"].prompt_tokens == said[1].prompt_tokens
    assert bill.by_key["key"].statuses == {200: 2}
    assert [(one.markers, one.reply) for one in provider.requests()] == [
        (["<<b>>", "<<a>>"], said[0].text),
        ([], said[1].text),
    ]


def test_a_stream_adds_up_to_the_plain_reply(provider, vendor):
    assert vendor.stream("<<first-one>> <<second-one>>") == vendor.ask("<<first-one>> <<second-one>>")


def test_an_openai_stream_has_usage_only_on_request(provider, gpt):
    assert {chunk.usage for chunk in gpt.api.create(**gpt.body("hi"), stream=True)} == {None}


def test_a_reply_over_the_cap_is_cut_off(provider, vendor):
    provider.configure(reply_tokens=50)
    assert vendor.ask("<<a>>").completion_tokens == 50
    said = vendor.ask("<<a>>", cap=10)
    assert (len(said.text), said.stop, said.completion_tokens) == (40, vendor.cut_off, 10)
    assert provider.bill().good == 1


class Party(pydantic.BaseModel):
    name: str
    role: Literal["buyer", "seller"]
    share: int | None


class Contract(pydantic.BaseModel):
    parties: list[Party]
    signed: bool


def test_both_sdks_parse_structured_output(provider, gpt, claude):
    expected = Contract(parties=[Party(name="<<a>>", role="buyer", share=1)], signed=True)
    assert gpt.api.parse(**gpt.body("<<a>>"), response_format=Contract).choices[0].message.parsed == expected
    assert claude.api.parse(**claude.body("<<a>>"), output_format=Contract).parsed_output == expected


@pytest.mark.parametrize(
    "member",
    [
        {"type": "integer", "minimum": 7, "multipleOf": 5},
        {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
        {"type": "integer", "exclusiveMaximum": -3},
        {"type": "string", "minLength": 20},
        {"type": "string", "maxLength": 2},
        {"type": "string", "format": "date"},
        {"type": "array", "items": {"enum": [3, 4]}, "minItems": 3},
        {"type": "array", "items": {"$ref": "#"}},
        {"anyOf": [{"$ref": "#"}, {"type": "null"}]},
        {"type": ["null", "boolean"]},
    ],
)
def test_generated_json_fits_its_schema(member):
    jsonschema_rs.validate(holding(member), example(holding(member), "<<a>>"), validate_formats=True)


@pytest.mark.parametrize(
    ("schema", "refused_by"),
    [
        (SEARCH, set()),
        ({**SEARCH, "additionalProperties": True}, {"gpt", "claude"}),
        (holding({"type": "object", "properties": {}}), {"gpt", "claude"}),
        (holding({"$ref": "https://example.com/schema"}), {"gpt", "claude"}),
        ({**SEARCH, "required": []}, {"gpt"}),
        ({"type": "array", "items": SEARCH}, {"gpt"}),
        (holding({"allOf": [{"type": "string"}]}), {"gpt"}),
        (holding({"type": "integer", "minimum": 1}), {"claude"}),
        (holding({"type": "array", "items": {"$ref": "#"}}), {"claude"}),
    ],
)
def test_each_vendor_has_its_own_schema_rules(provider, gpt, claude, schema, refused_by):
    for name, vendor in {"gpt": gpt, "claude": claude}.items():
        if name in refused_by:
            with pytest.raises(vendor.sdk.BadRequestError, match="Invalid schema"):
                vendor.ask("hi", schema=schema)
        else:
            jsonschema_rs.validate(schema, json.loads(vendor.ask("hi", schema=schema).text))


def test_an_openai_tool_turn_must_be_answered(provider, gpt):
    provider.configure(rules=TOOL_RULES)
    body = {"model": "m", "tools": [{"type": "function", "function": {"name": "search", "parameters": SEARCH}}]}
    choice = gpt.api.create(**body, messages=user("hi")).choices[0]
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, json.loads(call.function.arguments)) == ("tool_calls", {"q": "owls"})
    with gpt.api.stream(**body, messages=user("hi")) as stream:
        (streamed,) = stream.get_final_completion().choices[0].message.tool_calls
    assert (streamed.id, streamed.function.arguments) == (call.id, call.function.arguments)
    turn = [*user("hi"), choice.message]
    with pytest.raises(openai.BadRequestError):
        gpt.api.create(**body, messages=[*turn, *user("well?")])
    reply = gpt.api.create(**body, messages=[*turn, {"role": "tool", "tool_call_id": call.id, "content": "three"}])
    assert reply.choices[0].message.content == "Found three"


def test_an_anthropic_tool_turn_must_come_back_unchanged(provider, claude):
    provider.configure(rules=TOOL_RULES)
    body = {"model": "m", "max_tokens": 99, "tools": [{"name": "search", "input_schema": SEARCH}]}
    with claude.api.stream(**body, messages=user("hi")) as stream:
        reply = stream.get_final_message()
    thinking, call = reply.content
    assert (reply.stop_reason, thinking.thinking, call.input) == ("tool_use", "Look it up.", {"q": "owls"})
    result = user([{"type": "tool_result", "tool_use_id": call.id, "content": "three"}])

    def go_on(blocks, last):
        return claude.api.create(**body, messages=[*user("hi"), {"role": "assistant", "content": blocks}, *last])

    assert go_on(reply.content, result).content[0].text == "Found three"
    with pytest.raises(anthropic.BadRequestError, match="tool_result"):
        go_on(reply.content, user("well?"))
    with pytest.raises(anthropic.BadRequestError, match="signature"):
        go_on([thinking.model_copy(update={"signature": "x"}), call], result)


@pytest.mark.parametrize(
    "options",
    [
        {"extra_headers": {"anthropic-version": anthropic.Omit()}},
        {"extra_body": {"max_tokens": None}},
        {"extra_body": {"temperature": 0}},
        {"extra_body": {"messages": [{"role": "system", "content": "Be brief."}, *user("hi")]}},
        {"extra_body": {"messages": user(" ")}},
    ],
)
def test_anthropic_refuses_a_malformed_request_for_free(provider, claude, options):
    with pytest.raises(anthropic.BadRequestError):
        claude.api.create(**claude.body("hi"), **options)
    assert provider.bill().total_tokens == 0


@pytest.mark.parametrize(
    "fields",
    [{"maxTokens": 5}, {"model": "o3", "max_tokens": 5}, {"messages": []}, {"stream_options": {"include_usage": True}}],
)
def test_openai_refuses_a_malformed_request_for_free(provider, gpt, fields):
    with pytest.raises(openai.BadRequestError):
        gpt.api.create(model="m", messages=user("hi"), extra_body=fields)
    assert provider.bill().total_tokens == 0


def test_a_wrong_key_or_model_is_refused(provider, vendor):
    with pytest.raises(vendor.sdk.NotFoundError):
        vendor.ask("hi", model="missing-model")
    provider.configure(keys=["another"])
    with pytest.raises(vendor.sdk.AuthenticationError):
        vendor.ask("hi")


def test_a_long_prefix_is_cached_and_counted_as_each_vendor_counts_it(provider, gpt, claude):
    rules = "rule" * 2000
    system = [{"type": "text", "text": rules, "cache_control": {"type": "ephemeral"}}]
    first, second = (claude.api.create(**claude.body("hi"), system=system).usage for _ in range(2))
    assert (first.cache_creation_input_tokens, second.cache_read_input_tokens, second.input_tokens) == (2000, 2000, 7)
    messages = [{"role": "system", "content": rules}, *user("hi")]
    first, second = (gpt.api.create(model="other", messages=messages).usage for _ in range(2))
    assert [usage.prompt_tokens_details.cached_tokens for usage in (first, second)] == [0, 2000]
    bill = provider.bill()
    assert (bill.prompt_tokens, bill.cache_read_tokens, bill.cache_write_tokens) == (4 * 2007, 4000, 2000)


def test_the_bill_prices_a_fixed_usage_exactly(provider, claude):
    provider.configure(usage={"input": 3, "cache_write": 12_304, "output": 550})
    claude.ask("hi")
    assert provider.bill().cost(input=3, cache_write=3.75, output=15) == Decimal("0.054399")


def test_embeddings_depend_on_the_text_alone(provider, gpt):
    plain = gpt.client.embeddings.create(model="e", input=["owls", "bats", "owls"], encoding_format="float")
    assert plain.data[0].embedding == plain.data[2].embedding != plain.data[1].embedding
    assert plain.usage.prompt_tokens == provider.bill().total_tokens == 3
    with openai.OpenAI(base_url=provider.openai_url, api_key="key") as client:
        packed = client.embeddings.create(model="e", input="owls")
    assert packed.data[0].embedding == pytest.approx(plain.data[0].embedding)
