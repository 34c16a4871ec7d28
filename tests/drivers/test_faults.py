import copy
import email.utils
import time
import traceback

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanfold.core.errors import DriverError
from fanfold.core.messages import RateLimits
from fanfold.core.usage import Usage
from fanfold.drivers.anthropic import AnthropicDriver, AnthropicStream
from fanfold.drivers.bedrock import BedrockDriver, BedrockStream
from fanfold.drivers.chat import ChatStream
from fanfold.drivers.faults import LONGEST_WAIT_SECONDS
from fanfold.drivers.gemini import GeminiDriver, GeminiStream
from fanfold.drivers.openai import OpenAIDriver
from fanfold.drivers.responses import ResponsesDriver, ResponsesStream
from fanfold.drivers.wire import MISSHAPEN, dumps
from tests.drivers.support import KEY, USAGE, ask, completion, failure, request_of
from tests.provider.bedrock_protocol import frame


def error(message="No.", **fields):
    return {"error": {"message": message, **fields}}


def quota(name):
    return [error(code=429, status="RESOURCE_EXHAUSTED", details=[{"violations": [{"quotaId": name}]}])]


def retry_after(headers):
    return OpenAIDriver("m", api_key=KEY).channel.failure(429, error(), headers).retry_after


CASES = [
    (400, error(code="token_limit_exceeded"), {}, "rate-limit", "queue-full"),
    (429, error("Limit on requests per day (RPD)"), {"retry-after": "9"}, "rate-limit", "rate-limit"),
    (429, {"message": "Too many tokens per day, please wait."}, {}, "account", "credit"),
    (400, error("Unsupported value: 0.2", param="temperature"), {}, "account", "setting"),
    (400, error("max_tokens: 99999 > 64000, which is the maximum allowed"), {}, "account", "setting"),
    (400, error("tool_choice: type any is not supported for this model."), {}, "account", "setting"),
    (400, error("messages.0.content: the image stream is unsupported"), {}, "permanent", "rejected"),
    (400, error("Unsupported image.", param="messages[0].content"), {}, "permanent", "rejected"),
    (400, b"Client sent an HTTP request to an HTTPS server.", {}, "account", "address"),
    (429, error(type="insufficient_quota"), {}, "account", "credit"),
    (429, error(code="project_spend_limit_exceeded"), {"x-should-retry": "true"}, "account", "credit"),
    (429, error(details={"error_code": "enforced_spend_limit_reached"}), {}, "account", "credit"),
    (400, error("You have reached your specified API usage limits."), {}, "account", "credit"),
    (400, error("Your credit balance is too low to access the API."), {}, "account", "credit"),
    (402, error(code=402), {}, "account", "credit"),
    (402, error(code=402), {"retry-after": "1"}, "rate-limit", "rate-limit"),
    (429, quota("RequestsPerDayPerProject"), {}, "account", "credit"),
    (429, quota("RequestsPerMinutePerProject"), {}, "rate-limit", "rate-limit"),
    (429, error("Request too large for m: Limit 9", code="rate_limit_exceeded"), {}, "permanent", "too-large"),
    (429, error(code="slow_down"), {}, "rate-limit", "rate-limit"),
    (401, error(), {}, "account", "key"),
    (403, b"Forbidden", {}, "account", "key"),
    (400, [error("API key not valid. Please pass a valid API key.")], {}, "account", "key"),
    (403, error("Your input was flagged", code=403), {}, "permanent", "refusal"),
    (404, {"error": "model 'm' not found"}, {}, "account", "model"),
    (400, error(code="content_filter"), {}, "permanent", "refusal"),
    (400, error(code="context_length_exceeded"), {}, "permanent", "context-length"),
    (
        400,
        {"object": "error", "message": "This model's maximum context length is 9"},
        {},
        "permanent",
        "context-length",
    ),
    (400, error("prompt is too long: 9 > 8"), {}, "permanent", "context-length"),
    (500, error(code=500, type="exceed_context_size_error"), {}, "permanent", "context-length"),
    (400, error(), {}, "permanent", "rejected"),
    (422, {"detail": [{"msg": "bad"}]}, {}, "permanent", "rejected"),
    (413, b"", {}, "permanent", "too-large"),
    (501, error(code=501), {}, "permanent", "rejected"),
    (408, b"", {}, "transient", "timeout"),
    (409, error(), {}, "transient", "server-error"),
    (502, b"<html>\xff Bad gateway</html>", {}, "transient", "server-error"),
    (529, error(type="overloaded_error"), {}, "transient", "server-error"),
    (500, b"null", {"x-should-retry": "false"}, "permanent", "server-error"),
    (400, error(), {"x-should-retry": "true"}, "transient", "rejected"),
]


@pytest.mark.parametrize(("status", "body", "headers", "fault", "kind"), CASES)
async def test_an_http_error_is_classed_by_its_body_first_and_costs_nothing(stub, status, body, headers, fault, kind):
    stub.answer(body, status, headers)
    raised = await failure(OpenAIDriver("m", base_url=stub.url))
    assert (raised.fault, raised.kind, raised.unknown, raised.usage) == (fault, kind, False, None)
    assert len(stub.heads) == 1


@pytest.mark.parametrize(
    ("given_fault", "fault", "kind"),
    [
        ("server_error", "transient", "server-error"),
        ("rate_limit", "rate-limit", "rate-limit"),
        ("bad_request", "permanent", "rejected"),
        ("context_length", "permanent", "context-length"),
        ("no_credit", "account", "credit"),
    ],
)
async def test_all_protocols_errors_mean_the_same(driver, loopback, given_fault, fault, kind):
    loopback.configure(faults={given_fault: 1})
    raised = await failure(driver)
    assert (raised.fault, raised.kind) == (fault, kind)
    assert raised.retry_after == (1 if fault == "rate-limit" and driver.protocol != "bedrock" else None)


async def test_an_error_inside_a_200_is_classed_by_its_code(stub):
    driver = OpenAIDriver("m", base_url=stub.url)
    stub.answer(error(code=402))
    raised = await failure(driver)
    assert (raised.kind, raised.unknown) == ("credit", True)
    stub.answer(completion() | error(code=502))
    raised = await failure(driver)
    assert (raised.fault, raised.unknown, raised.usage) == ("transient", False, Usage(7, 3))


@pytest.mark.parametrize("status", [200, 400, 401, 500])
@pytest.mark.parametrize("as_json", [True, False])
async def test_an_echoed_key_never_reaches_a_message(stub, monkeypatch, status, as_json):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{stub.url}/v1?api_key=query-secret")
    words = f"Bad {KEY}, query-secret, sk-proj-ab****wxyz \x1b[31m" + "." * 535 + KEY
    stub.answer(error(words) if as_json else words.encode(), status, {"x-request-id": KEY})
    driver = OpenAIDriver("m")
    shown = "".join(traceback.format_exception(await failure(driver))) + repr(driver) + driver.account
    assert "Bad [key]" in shown
    assert not any(secret in shown for secret in ("secret-", "-secret", "wxyz", "\x1b"))
    assert ("OPENAI_API_KEY" in shown) == (status == 401)


async def test_a_doubled_v1_is_pointed_out(loopback):
    raised = await failure(AnthropicDriver("m", api_key=KEY, base_url=f"{loopback.anthropic_url}/v1"))
    assert (raised.fault, "Take /v1 off" in str(raised)) == ("account", True)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after-ms": "250", "retry-after": "9"}, 0.25),
        ({"retry-after-ms": "soon", "retry-after": "1.5"}, 1.5),
        ({"retry-after": "0"}, 0),
        ({"retry-after": "1e9"}, LONGEST_WAIT_SECONDS),
        ({"retry-after": "Fri, 01 Jan 9999 00:00:00 GMT"}, LONGEST_WAIT_SECONDS),
        *[({"retry-after": bad}, None) for bad in ("-1", "nan", "inf", "", "soon", "Mon, 01 Jan 2001 00:00:00 GMT")],
    ],
)
def test_wait_hints_are_read_in_order_and_bounded(headers, seconds):
    assert retry_after(headers) == seconds


def test_a_wait_hint_may_be_a_date(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1e9)
    assert retry_after({"retry-after": email.utils.formatdate(1e9 + 30, usegmt=True)}) == 30


@pytest.mark.parametrize("driver", ["openai/test", "responses/test", "anthropic/test"], indirect=True)
async def test_limit_headers_come_with_replies_and_errors(driver, loopback):
    assert (await ask(driver)).limits is None
    loopback.configure(rpm=60_000, tpm=9_000_000)
    limits = (await ask(driver)).limits
    assert (limits.requests, limits.tokens) == (60_000, 9_000_000)
    loopback.configure(faults={"rate_limit": 1})
    assert (await failure(driver)).limits == limits


async def test_a_limit_header_that_means_nothing_is_ignored(stub):
    headers = {"X-RateLimit-Limit-Requests": "-1", "x-ratelimit-limit-tokens": "0"}
    stub.answer(completion(), headers=headers | {"Anthropic-RateLimit-Input-Tokens-Limit": "5"})
    assert (await ask(OpenAIDriver("m", base_url=stub.url))).limits == RateLimits(input_tokens=5)


@pytest.mark.parametrize("body", [b"", b"<html>", b"[]", b"null", b'{"choices": []}', b"[" * 100_000], ids=range(6))
@pytest.mark.parametrize("kind", [OpenAIDriver, ResponsesDriver, AnthropicDriver, GeminiDriver, BedrockDriver])
async def test_a_200_that_is_no_reply_has_unknown_usage(stub, kind, body):
    stub.answer(body)
    raised = await failure(kind("m", base_url=stub.url))
    assert (raised.fault, raised.kind, raised.unknown) == ("transient", "malformed", True)


JUNK = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2**63 - 1) | st.floats(-1, 9) | st.sampled_from(["", "text", "error"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "text", "code"]), inner),
    max_leaves=4,
)
CALL = {"id": "c", "function": {"name": "f", "arguments": "{}"}}
WHOLE = {
    OpenAIDriver: completion(
        {"content": "{}", "refusal": None, "reasoning": "r", "tool_calls": [CALL]},
        usage={**USAGE, "prompt_tokens_details": {"cached_tokens": 1}, "cost": 0.1},
        service_tier="default",
        error=None,
    ),
    ResponsesDriver: {
        "status": "completed",
        "output": [
            {"type": "reasoning", "summary": [{"text": "t"}]},
            {"type": "message", "content": [{"type": "output_text", "text": "{}", "logprobs": [{"token": "a"}]}]},
            {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
        ],
        "usage": {"input_tokens": 7, "output_tokens": 3, "input_tokens_details": {"cached_tokens": 1}},
    },
    GeminiDriver: {
        "candidates": [
            {
                "content": {"parts": [{"text": "t", "thought": True}, {"text": "{}"}, {"functionCall": {"name": "f"}}]},
                "finishReason": "STOP",
                "logprobsResult": {"chosenCandidates": [{"token": "a"}], "topCandidates": [{"candidates": []}]},
            }
        ],
        "promptFeedback": {"blockReason": None},
        "usageMetadata": {"promptTokenCount": 7, "candidatesTokenCount": 3, "cachedContentTokenCount": 1},
    },
    BedrockDriver: {
        "output": {
            "message": {
                "content": [
                    {"reasoningContent": {"reasoningText": {"text": "t"}}},
                    {"text": "{}"},
                    {"toolUse": {"toolUseId": "c", "name": "f", "input": {}}},
                ]
            }
        },
        "stopReason": "tool_use",
        "usage": {"inputTokens": 7, "outputTokens": 3, "cacheDetails": [{"ttl": "1h", "inputTokens": 0}]},
    },
    AnthropicDriver: {
        "content": [
            {"type": "thinking", "thinking": "t"},
            {"type": "text", "text": "{}"},
            {"type": "tool_use", "id": "c", "name": "f", "input": {}},
        ],
        "stop_reason": "tool_use",
        "usage": {"input_tokens": 7, "output_tokens": 3, "cache_creation": {"ephemeral_1h_input_tokens": 0}},
    },
}


def damage(data, value):
    """Put junk at one place in the value, and return the path to it."""
    path = []
    while True:
        path.append(data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value)))))
        inner = value[path[-1]]
        if not inner or not isinstance(inner, dict | list) or data.draw(st.integers(0, 4)) == 4:
            value[path[-1]] = data.draw(JUNK)
            return path
        value = inner


@pytest.mark.parametrize("kind", WHOLE)
@settings(derandomize=True, deadline=None, max_examples=200)
@given(data=st.data())
def test_damage_anywhere_in_a_reply_keeps_its_usage_and_raises_only_a_driver_error(kind, data):
    driver = kind("m", base_url="http://127.0.0.1", settings={"prices": {"input": 1, "output": 1}})
    response = copy.deepcopy(WHOLE[kind])
    path = damage(data, response)
    try:
        result = driver.read_reply(response, request_of(schema={"type": "array", "items": {"type": "string"}}))
        assert type(result.content) is type(result.thinking_content) is type(result.detail) is str
        assert driver.cost(result) == (result.usage.total_tokens * 10**6 if result.usage else 0)
    except DriverError as raised:
        result = raised
        assert raised.unknown == (raised.usage is None)
    if not path[0].startswith("usage"):
        assert result.usage.total_tokens == 10


EVENTS = {
    ChatStream: [
        {"choices": [{"index": 0, "delta": {"content": "a", "tool_calls": [{"index": 0, **CALL}]}}]},
        {"choices": [{"delta": {"reasoning_details": [{}]}, "finish_reason": "stop"}], "usage": USAGE},
    ],
    ResponsesStream: [
        {"type": "response.output_text.delta", "delta": "a"},
        {"type": "response.output_item.done", "item": {"type": "message"}},
        {"type": "response.completed", "response": {"output": []}},
    ],
    GeminiStream: [
        {"candidates": [{"content": {"parts": [{"text": "a"}]}, "logprobsResult": {"chosenCandidates": [{}]}}]},
        {"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"promptTokenCount": 1}},
    ],
    BedrockStream: [
        {"name": "contentBlockStart", "event": {"contentBlockIndex": 0, "start": {"toolUse": {"name": "f"}}}},
        {"name": "contentBlockDelta", "event": {"contentBlockIndex": 0, "delta": {"toolUse": {"input": "{}"}}}},
        {"name": "contentBlockDelta", "event": {"contentBlockIndex": 1, "delta": {"text": "a"}}},
        {"name": "messageStop", "event": {"stopReason": "tool_use"}},
    ],
    AnthropicStream: [
        {"type": "message_start", "message": {"usage": {"input_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "tool_use", "input": {}}},
        {"type": "content_block_delta", "index": 0, "delta": {"partial_json": "{}"}},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 1}},
    ],
}


@pytest.mark.parametrize("kind", EVENTS)
@settings(derandomize=True, deadline=None, max_examples=200)
@given(data=st.data())
def test_a_damaged_stream_is_refused_as_it_comes_or_adds_up(kind, data):
    events, stream = copy.deepcopy(EVENTS[kind]), kind()
    damage(data, events)
    try:
        texts = [stream.add(frame("event", **event) if kind is BedrockStream else dumps(event)) for event in events]
    except MISSHAPEN:
        return
    assert all(type(text) is str for text in texts)
    assert isinstance(stream.response(), dict)
