"""Each protocol against the loopback provider, which refuses what the real services refuse."""

import asyncio
import base64
import math

import pytest

from fanfold.core.errors import DriverError
from fanfold.core.usage import NO_USAGE, Usage
from fanfold.drivers.base import ANTHROPIC_MAX_TOKENS
from fanfold.drivers.gemini import GeminiDriver
from fanfold.drivers.openai import OpenAIDriver
from tests.drivers.support import KEY, ask, body_of, completion, failure, user

SEARCH = {"name": "search", "parameters": {"type": "object", "properties": {"q": {"type": "string"}}}}
either_way = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


@either_way
async def test_usage_equals_the_bill_with_unusable_replies_included(driver, loopback, stream):
    loopback.configure(faults={"cut_off": 0.2, "empty": 0.2, "content_filter": 0.2})
    replies = await asyncio.gather(*(ask(driver, f"Row <<{n}>>", stream=stream) for n in range(40)))
    assert sum((reply.usage for reply in replies), NO_USAGE).to_json() == loopback.bill().usage
    assert {reply.finish_reason for reply in replies} == {"stop", "length", "refusal"}
    assert all(not reply.content for reply in replies if reply.finish_reason == "refusal")


@either_way
async def test_cached_and_reasoning_tokens_are_parts_of_the_totals(driver, loopback, stream):
    loopback.configure(usage={"input": 3, "cache_read": 20, "cache_write": 100, "output": 50, "reasoning": 8})
    # Gemini does not count writes to its cache apart, nor Bedrock reasoning.
    written, reasoning = 0 if isinstance(driver, GeminiDriver) else 100, 0 if driver.protocol == "bedrock" else 8
    assert (await ask(driver, stream=stream)).usage == Usage(123, 50, 20, written, reasoning)


async def test_a_stream_gives_its_text_in_pieces(driver, loopback):
    text = "A longer answer, with é, 語, a line\nbreak and a \u2028 separator. " * 5
    loopback.configure(rules=[{"text": text}])
    pieces = []
    reply = await ask(driver, on_text=pieces.append)
    assert len(pieces) > 1
    assert "".join(pieces) == reply.content == text


async def test_a_bug_in_the_callers_text_handler_is_not_blamed_on_the_provider(driver):
    with pytest.raises(KeyError):
        await ask(driver, on_text={}.__getitem__)


@pytest.mark.parametrize(
    ("fault", "stream"), [("drop", False), ("drop", True), ("stream_error", True)], ids=["plain", "stream", "event"]
)
async def test_a_reply_that_breaks_off_has_unknown_usage(driver, loopback, fault, stream):
    loopback.configure(faults={fault: 1})
    error = await failure(driver, stream=stream)
    assert (error.fault, error.unknown, error.usage) == ("transient", True, None)


@either_way
async def test_a_reply_without_usage_is_not_counted_as_free(driver, loopback, stream):
    loopback.configure(faults={"no_usage": 1})
    reply = await ask(driver, stream=stream)
    assert (reply.content, reply.usage) == ("<<a>>", None)


async def test_only_what_the_user_set_is_sent(openai, anthropic):
    assert body_of(openai, "Hi", temperature=None) == {"model": "test", "messages": [user("Hi")]}
    assert body_of(anthropic, "Hi") == {"model": "test", "max_tokens": ANTHROPIC_MAX_TOKENS, "messages": [user("Hi")]}


async def test_options_go_under_each_providers_names(openai, anthropic, loopback):
    options = {"maxTokens": 90, "temperature": 0, "stop": "END", "seed": 1, "reasoningEffort": "low"}
    await ask(openai, **options, extra={"user": "u"})
    await ask(anthropic, **options, extra={"metadata": {"user_id": "u"}})
    first, second = (received.body for received in loopback.requests())
    expected = {"max_tokens": 90, "temperature": 0}
    assert first.items() >= {**expected, "stop": "END", "seed": 1, "reasoning_effort": "low", "user": "u"}.items()
    assert second.items() >= {**expected, "stop_sequences": ["END"], "output_config": {"effort": "low"}}.items()
    assert second["metadata"] == {"user_id": "u"}


async def test_an_extra_field_does_not_displace_the_schema(anthropic):
    body = body_of(anthropic, schema=SEARCH["parameters"], extra={"output_config": {"effort": "max"}})
    assert body["output_config"].keys() == {"format", "effort"}


def test_a_querys_options_lie_over_the_drivers_defaults():
    driver = OpenAIDriver("m", api_key=KEY, default_options={"temperature": 1, "seed": 4})
    assert body_of(driver, temperature=0).items() >= {"temperature": 0, "seed": 4}.items()


@pytest.mark.parametrize(
    ("model", "settings", "field"),
    [
        ("gpt-4o", {}, "max_completion_tokens"),
        ("mine", {"base_url": "https://example.openai.azure.com/openai/v1"}, "max_completion_tokens"),
        ("gpt-5.5", {"base_url": "http://127.0.0.1/v1"}, "max_completion_tokens"),
        ("gpt-oss:20b", {"base_url": "http://127.0.0.1/v1"}, "max_tokens"),
        ("gpt-4o", {"max_tokens_field": "max_tokens"}, "max_tokens"),
    ],
)
def test_the_output_cap_goes_in_the_field_that_the_server_reads(model, settings, field):
    body = body_of(OpenAIDriver(model, api_key=KEY, settings=settings), maxTokens=5)
    assert body == {"model": model, "messages": body["messages"], field: 5}


@either_way
async def test_tool_calls_and_their_results_make_a_round_trip(driver, loopback, stream):
    calls = [{"name": "search", "arguments": {"q": "x"}}, {"name": "search", "arguments": {}}]
    loopback.configure(
        rules=[{"has_tool_result": False, "tool_calls": calls, "thinking": "Hm."}, {"text": "{tool_results}"}]
    )
    first = await ask(driver, "Find", tools=[SEARCH], toolChoice={"name": "search"}, stream=stream)
    assert first.finish_reason == "tool_calls"
    assert [{"name": call["name"], "arguments": call["arguments"]} for call in first.tool_calls] == calls
    results = [
        {"role": "tool", "toolCallId": call["id"], "content": f"found-{n}", "isError": bool(n)}
        for n, call in enumerate(first.tool_calls)
    ]
    second = await ask(driver, [user("Find"), first.as_message(), *results], tools=[SEARCH], parallelToolCalls=False)
    assert "found-0" in second.content and "found-1" in second.content


@either_way
async def test_thinking_blocks_go_back_as_they_came(anthropic, loopback, stream):
    loopback.configure(rules=[{"thinking": "Let me see.", "text": "Yes."}])
    first = await ask(anthropic, "Well?", keep_raw=True, stream=stream)
    assert (first.thinking_content, first.content) == ("Let me see.", "Yes.")
    await ask(anthropic, [user("Well?"), first.as_message(), user("Sure?")])
    sent = loopback.requests()[1].body["messages"][1]["content"]
    assert sent == first.raw["content"]
    assert sent[0]["signature"]


async def test_a_thought_signature_goes_back_with_its_tool_call(stub):
    driver = OpenAIDriver("m", base_url=stub.url)
    call = {
        "function": {"name": "f", "arguments": "{not json"},
        "extra_content": {"google": {"thought_signature": "s"}},
    }
    stub.answer(completion({"content": None, "tool_calls": [call], "reasoning_details": [{"data": "d"}]}))
    reply = await ask(driver)
    assert (reply.finish_reason, reply.tool_calls[0]["arguments"]) == ("tool_calls", "{not json")
    sent = body_of(driver, [reply.as_message()])["messages"][0]
    assert sent["tool_calls"] == [{**call, "id": reply.tool_calls[0]["id"], "type": "function"}]
    assert sent["reasoning_details"] == [{"data": "d"}]


async def test_streamed_calls_that_share_an_index_stay_apart(stub):
    pieces = [{"index": 0, "id": name, "function": {"name": name, "arguments": "{}"}} for name in "ab"]
    stub.stream(*({"choices": [{"delta": {"tool_calls": [piece]}}]} for piece in pieces), "[DONE]")
    reply = await ask(OpenAIDriver("m", base_url=stub.url), stream=True)
    assert reply.tool_calls == [{"id": name, "name": name, "arguments": {}} for name in "ab"]


async def test_a_stream_that_ends_early_is_no_answer(stub):
    stub.stream({"choices": [{"delta": {"content": "Half an"}}]})
    assert (await failure(OpenAIDriver("m", base_url=stub.url), stream=True)).unknown


async def test_a_server_that_will_not_stream_still_gives_its_text(stub):
    pieces = []
    await ask(OpenAIDriver("m", base_url=stub.url), on_text=pieces.append)
    assert pieces == ["Hi"]


@pytest.mark.parametrize(
    ("reason", "finish"),
    [
        ("stop_sequence", "stop"),
        ("pause_turn", "pause"),
        ("schema_enforcement_failed", "error"),
        ("max_tokens", "length"),
    ],
)
async def test_no_tool_is_called_from_an_unfinished_turn(anthropic, loopback, reason, finish):
    calls = [] if finish == "stop" else [{"name": "search", "arguments": {}}]
    loopback.configure(rules=[{"finish": reason, "text": "So", "tool_calls": calls}])
    reply = await ask(anthropic, tools=[SEARCH])
    assert (reply.finish_reason, reply.tool_calls) == (finish, [])


@pytest.mark.parametrize(
    ("message", "reason", "finish"),
    [
        ({"content": "Hi"}, None, "stop"),
        ({"content": "Hi"}, "eos", "stop"),
        ({"content": None, "refusal": "No."}, "stop", "refusal"),
        ({"content": "Ha"}, "error", "error"),
        ({"content": "Ha"}, "abort", "error"),
        ({"function_call": {"name": "f", "arguments": ""}}, "function_call", "tool_calls"),
    ],
)
async def test_finish_reasons_of_compatible_servers_are_understood(stub, message, reason, finish):
    stub.answer(completion(message, reason))
    assert (await ask(OpenAIDriver("m", base_url=stub.url))).finish_reason == finish


async def test_thinking_that_shows_only_in_the_total_is_billed(stub):
    stub.answer(completion(usage={"prompt_tokens": 20, "completion_tokens": 424, "total_tokens": 1016}))
    assert (await ask(OpenAIDriver("m", base_url=stub.url))).usage == Usage(20, 996, reasoning_tokens=572)


async def test_half_a_surrogate_pair_is_replaced_both_ways(driver, loopback, stub):
    await ask(driver, "a\ud83d b 😀")
    assert loopback.requests()[0].prompt == "a\ufffd b 😀"
    stub.answer(completion({"content": "cut \ud83d"}))
    assert (await ask(OpenAIDriver("m", base_url=stub.url))).content == "cut \ufffd"


async def test_images_and_files_go_in_each_providers_form(openai, anthropic, loopback):
    parts = [
        {"type": "text", "text": "Read <<a>>"},
        {"type": "image", "url": "data:image/png;base64,AAAA", "detail": "low"},
        {"type": "file", "data": "BBBB", "name": "a.pdf"},
        {"type": "file", "data": base64.b64encode("né".encode()).decode(), "mimeType": "text/csv"},
    ]
    await ask(openai, [user(parts)])
    await ask(anthropic, [user(parts)])
    first, second = (received.body["messages"][0]["content"][1:] for received in loopback.requests())
    assert first == [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA", "detail": "low"}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,BBBB"}},
        {"type": "text", "text": "né"},
    ]
    assert [(block["type"], *block["source"].values()) for block in second] == [
        ("image", "base64", "image/png", "AAAA"),
        ("document", "base64", "application/pdf", "BBBB"),
        ("document", "text", "text/plain", "né"),
    ]


async def test_what_a_protocol_cannot_take_fails_before_it_is_sent(openai, anthropic, loopback):
    errors = [
        await failure(openai, [user([{"type": "file", "url": f"{loopback.url}/a.pdf"}])]),
        await failure(openai, [user([{"type": "image", "data": "AAAA"}])]),
        await failure(openai, extra={"when": object()}),
        await failure(anthropic, embed=["a"]),
        await failure(anthropic, " "),
    ]
    assert {error.fault for error in errors} == {"permanent"}
    assert loopback.bill().requests == 0


async def test_a_marked_prefix_is_written_to_the_cache_once_and_then_read(anthropic):
    system = {"role": "system", "content": [{"type": "text", "text": "rule " * 2000, "cache": True}]}
    first, second = [(await ask(anthropic, [system, user(f"<<{n}>>")])).usage for n in range(2)]
    assert first.cache_write_tokens == second.cache_read_tokens > 2000
    assert b"cache" not in str(body_of(anthropic, [system, user("x")], promptCache=False)).encode()


async def test_no_more_than_four_cache_marks_are_sent(anthropic, openai, loopback):
    prompt = [user([{"type": "text", "text": text, "cache": True} for text in ["0", "1", "2", "", "3", "4", "5"]])]
    await ask(anthropic, prompt)
    blocks = loopback.requests()[0].body["messages"][0]["content"]
    assert [block["text"] for block in blocks if "cache_control" in block] == ["0", "3", "4", "5"]
    assert "cache" not in str(body_of(openai, prompt))


async def test_embeddings_come_with_their_usage(openai, loopback):
    reply = await ask(openai, [], embed=["one", "two"], maxTokens=9, stream=True)
    assert [item["index"] for item in reply.raw["data"]] == [0, 1]
    assert reply.usage.to_json() == loopback.bill().usage


async def test_too_few_embeddings_are_an_error_that_keeps_its_usage(stub):
    stub.answer({"data": [{"index": 0, "embedding": [1.0]}], "usage": {"prompt_tokens": 2, "total_tokens": 2}})
    with pytest.raises(DriverError) as raised:
        await ask(OpenAIDriver("m", base_url=stub.url), [], embed=["a", "b"])
    assert raised.value.usage == Usage(2)


async def test_the_whole_response_is_kept_only_on_request(driver):
    assert (await ask(driver)).raw is None
    assert (await ask(driver, keep_raw=True)).raw.keys() & {"usage", "usageMetadata"}


@pytest.mark.parametrize("stream", [False, True])
async def test_logprobs_come_where_the_protocol_has_them(driver, loopback, stream):
    loopback.configure(rules=[{"text": "Well, yes", "confidence": {"yes": 0.75, "no": 0.25}}])
    assert (await ask(driver)).logprobs is None
    tokens = (await ask(driver, logprobs=2, stream=stream)).logprobs
    if driver.has_logprobs:
        assert "".join(token["token"] for token in tokens) == "Well, yes"
        top = {"yes": math.log(0.75), "no": math.log(0.25)}
        assert tokens[-1] == {"token": "yes", "logprob": top["yes"], "top": top}
    else:
        assert tokens is None
