"""The vendors' own SDKs as judges: of the loopback provider's replies, and of the requests that fanfold sends."""

import base64
import collections.abc
import json
import re
import types
import typing

import anthropic as anthropic_sdk
import botocore.config
import botocore.exceptions
import botocore.session
import botocore.validate
import openai as openai_sdk
import pytest
import typing_extensions
from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from google import genai
from google.oauth2.credentials import Credentials
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming

from tests.drivers.support import KEY, ask, user
from tests.provider.calls import vector_of
from tests.provider.signatures import REGION, aws_secret

SCHEMA = {"type": "object", "properties": {"q": {"type": "string"}}, "required": ["q"], "additionalProperties": False}
RULES = [
    {"has_tool_result": True, "text": "Found {tool_results}"},
    {"tool": "search", "thinking": "Look it up.", "tool_calls": [{"name": "search", "arguments": {"q": "owls"}}]},
]
DATA = base64.b64encode(b"some bytes").decode()


async def test_openais_sdk_works_with_responses(loopback):
    loopback.configure(rules=RULES)
    with openai_sdk.OpenAI(base_url=loopback.openai_url, api_key=KEY, _strict_response_validation=True) as client:
        form = {"format": {"type": "json_schema", "name": "a", "schema": SCHEMA, "strict": True}}
        plain = client.responses.create(model="m", input="<<a>>", text=form)
        assert (plain.output_text, plain.usage.total_tokens) == ('{"q":"<<a>>"}', loopback.bill().total_tokens)
        with client.responses.stream(model="m", input="<<a-long-marker>>") as stream:
            text = "".join(event.delta for event in stream if event.type == "response.output_text.delta")
            assert text == stream.get_final_response().output_text == "<<a-long-marker>>"
        asked = {"model": "m", "tools": [{"type": "function", "name": "search", "parameters": SCHEMA, "strict": True}]}
        thought, call = client.responses.create(**asked, input="Find").output
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "three"}
        assert client.responses.create(**asked, input=[thought, call, result]).output_text == "Found three"
        with pytest.raises(openai_sdk.BadRequestError, match="reasoning"):
            client.responses.create(**asked, input=[call, result])


@pytest.mark.parametrize("on_vertex", [False, True])
async def test_googles_sdk_works_with_gemini(loopback, on_vertex):
    loopback.configure(rules=RULES)
    vertex = {"vertexai": True, "project": "p", "location": "global", "credentials": Credentials(KEY)}
    access = vertex if on_vertex else {"api_key": KEY}
    with genai.Client(**access, http_options={"base_url": loopback.url}) as client:
        models, model = client.models, "gemini-m"
        form = {"response_mime_type": "application/json", "response_json_schema": SCHEMA}
        plain = models.generate_content(model=model, contents="<<a>>", config=form)
        assert (plain.parsed, plain.usage_metadata.total_token_count) == ({"q": "<<a>>"}, loopback.bill().total_tokens)
        chunks = models.generate_content_stream(model=model, contents="<<a-long-marker>>")
        assert "".join(chunk.text for chunk in chunks) == "<<a-long-marker>>"

        tools = {"tools": [{"function_declarations": [{"name": "search", "parameters_json_schema": SCHEMA}]}]}
        first = models.generate_content(model=model, contents="Find", config=tools)
        (call,), turn = first.function_calls, first.candidates[0].content
        result = {"function_response": {"name": call.name, "id": call.id, "response": {"output": "three"}}}
        turns = [{"role": "user", "parts": [{"text": "Find"}]}, turn, {"role": "user", "parts": [result]}]
        assert models.generate_content(model=model, contents=turns, config=tools).text == "Found three"
        turn.parts[-1].thought_signature = None
        with pytest.raises(genai.errors.ClientError, match="thought_signature"):
            models.generate_content(model=model, contents=turns, config=tools)

        for name in ("gemini-embedding-001", "text-embedding-005"):
            found = models.embed_content(model=name, contents=["a", "b"], config={"output_dimensionality": 4})
            assert [each.values for each in found.embeddings] == [vector_of(text, 4) for text in "ab"]


async def test_anthropics_sdk_works_with_vertex(loopback):
    access = {"region": "global", "project_id": "p", "access_token": KEY, "base_url": f"{loopback.url}/v1"}
    with anthropic_sdk.AnthropicVertex(**access) as client:
        assert (
            client.messages.create(model="claude-m", max_tokens=9, messages=[user("<<a>>")]).content[0].text == "<<a>>"
        )


def bedrock_client(loopback, secret):
    return botocore.session.Session().create_client(
        "bedrock-runtime",
        REGION,
        endpoint_url=loopback.url,
        aws_access_key_id=KEY,
        aws_secret_access_key=secret,
        config=botocore.config.Config(retries={"total_max_attempts": 1}),
    )


async def test_awss_sdk_works_with_bedrock_and_only_with_the_right_secret(loopback):
    loopback.configure(rules=RULES)
    client = bedrock_client(loopback, aws_secret(KEY))
    asked = {"modelId": "arn:aws:bedrock:a:1:b/c-v1:0", "messages": [user([{"text": "<<a-long-marker>>"}])]}
    plain = client.converse(**asked)
    assert plain["output"]["message"]["content"] == [{"text": "<<a-long-marker>>"}]
    assert plain["usage"]["totalTokens"] == loopback.bill().total_tokens
    events = list(client.converse_stream(**asked)["stream"])
    deltas = [event["contentBlockDelta"]["delta"]["text"] for event in events if "contentBlockDelta" in event]
    assert ("".join(deltas), events[-1]["metadata"]["usage"]) == ("<<a-long-marker>>", plain["usage"])

    asked["toolConfig"] = {"tools": [{"toolSpec": {"name": "search", "inputSchema": {"json": SCHEMA}}}]}
    turn = client.converse(**asked)["output"]["message"]
    result = {"toolUseId": turn["content"][1]["toolUse"]["toolUseId"], "content": [{"text": "three"}]}
    asked["messages"] += [turn, user([{"toolResult": result}])]
    assert client.converse(**asked)["output"]["message"]["content"] == [{"text": "Found three"}]

    with pytest.raises(client.exceptions.ValidationException):
        client.converse(**asked | {"modelId": "missing"})
    with pytest.raises(botocore.exceptions.ClientError, match="InvalidSignature"):
        bedrock_client(loopback, "another").converse(**asked)


def fits(value, hint):
    """Whether JSON is of an SDK's type. Unlike pydantic, this refuses unknown keys and looks inside iterables."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if isinstance(hint, typing_extensions.TypeAliasType):
        return fits(value, hint.__value__)
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, each) for each in arguments)
    if origin in (typing.Required, typing.Annotated):
        return fits(value, arguments[0])
    if origin is typing.Literal:
        return value in arguments
    if typing_extensions.is_typeddict(hint):
        hints = typing_extensions.get_type_hints(hint, include_extras=True)
        required = {name for name, each in hints.items() if typing.get_origin(each) is typing.Required}
        is_known = isinstance(value, dict) and required <= value.keys() <= hints.keys()
        return is_known and all(fits(value[name], hints[name]) for name in value)
    if origin is dict:
        return isinstance(value, dict)
    if origin and issubclass(origin, collections.abc.Iterable):
        return isinstance(value, list) and all(fits(item, arguments[0]) for item in value)
    return isinstance(value, int | float if hint is float else origin or hint)


def check_for_google(body):
    tables = {"generationConfig": "GenerationConfig", "systemInstruction": "Content", "toolConfig": "ToolConfig"}
    for field, value in body.items():
        kind = getattr(genai.types, {"contents": "Content", "tools": "Tool", **tables}[field])
        for each in value if isinstance(value, list) else [value]:
            kind.model_validate_json(json.dumps(each))


def check_for_aws(body):
    def check_values(value, shape):
        """botocore leaves enums and patterns to the service."""
        if shape.type_name == "string":
            assert value in (shape.enum or [value]) and re.fullmatch(shape.metadata.get("pattern", "(?s).*"), value)
        elif shape.type_name == "list":
            for item in value:
                check_values(item, shape.member)
        elif shape.type_name == "structure" and not shape.is_document_type:
            for name, member in value.items():
                check_values(member, shape.members[name])

    shape = botocore.session.Session().get_service_model("bedrock-runtime").operation_model("Converse").input_shape
    botocore.validate.validate_parameters(body | {"modelId": "m"}, shape)
    check_values(body, shape)


def check_for(hint):
    def check(body):
        assert fits(body, hint), body
        assert not fits(body | {"unheard_of": 1}, hint)

    return check


@pytest.mark.filterwarnings("error:.*is not a valid")
@pytest.mark.parametrize(
    ("name", "check"),
    [
        ("responses/gpt-6-sol", check_for(ResponseCreateParamsNonStreaming)),
        ("openai/gpt-5.4", check_for(CompletionCreateParamsNonStreaming)),
        ("anthropic/claude-sonnet-5-5", check_for(MessageCreateParamsNonStreaming)),
        ("gemini/gemini-2.5-flash", check_for_google),
        ("vertex/gemini-3.5-flash", check_for_google),
        ("bedrock/eu.anthropic.claude-sonnet-4-6", check_for_aws),
    ],
)
async def test_what_fanfold_sends_is_of_the_sdks_own_types(reach, loopback, name, check):
    loopback.configure(rules=RULES)
    driver = reach(name)
    parts = [
        {"type": "text", "text": "Read these.", "cache": True},
        {"type": "image", "data": DATA, "mimeType": "image/png"},
        {"type": "file", "data": DATA, "name": "a report.pdf"},
        {"type": "file", "data": DATA, "name": "notes.txt"},
    ]
    prompt = [{"role": "system", "content": "Be brief.", "cache": True}, user(parts)]
    tools = [{"name": "search", "description": "Finds.", "parameters": SCHEMA, "strict": True}, {"name": "now"}]
    options = {"maxTokens": 5000, "temperature": 0.5, "topP": 0.9, "seed": 1, "presencePenalty": 0, "logprobs": 2}
    await ask(driver, prompt, schema=SCHEMA, **options, reasoningEffort="none", stop=None if "resp" in name else "END")
    await ask(driver, "In JSON", responseFormat={"type": "json_object"})
    first = await ask(driver, prompt, tools=tools, toolChoice={"name": "search"}, reasoningEffort="high", stream=False)
    result = {"role": "tool", "toolCallId": first.tool_calls[0]["id"], "content": "three", "isError": True}
    # The second is the turn as another model would have made it.
    foreign = {"role": "assistant", "content": "So.", "toolCalls": [{**first.tool_calls[0], "id": "call_1"}]}
    for turns in ([first.as_message(), result], [foreign, result | {"toolCallId": "call_1"}]):
        for choice in ("required", "none"):
            await ask(driver, [*prompt, *turns], tools=tools, toolChoice=choice, parallelToolCalls=False)
    for received in loopback.requests():
        check(received.body)
