"""Replies as providers are reported to send them. Each case says where it is from, and what is expected."""

import json
from pathlib import Path

import pytest

from fanfold.drivers.anthropic import AnthropicDriver
from fanfold.drivers.gemini import GeminiDriver
from fanfold.drivers.openai import OpenAIDriver
from fanfold.drivers.responses import ResponsesDriver
from tests.drivers.support import ask, completion, failure, request_of, user

LINES = Path(__file__).with_name("reported-replies.jsonl").read_text(encoding="utf-8").splitlines()
CASES = {case["name"]: case for case in map(json.loads, LINES)}


def serving(stub, name, model="m"):
    case = CASES[name]
    if "sse" in case:
        stub.stream(*case["sse"])
    else:
        stub.answer(case["body"], case["status"], case.get("headers"))
    return (AnthropicDriver if name.startswith("anthropic") else OpenAIDriver)(model, base_url=stub.url)


def counted(prompt, written, finish, **usage):
    return completion(None, finish, usage={"prompt_tokens": prompt, "completion_tokens": written, **usage})


@pytest.mark.parametrize(
    ("name", "fault", "kind", "words"),
    [
        ("openai-tools-need-responses", "account", "setting", "`responses = "),
        ("anthropic-temperature-refused", "account", "setting", "`sampling = false`"),
        ("anthropic-adaptive-refused", "account", "setting", "`reasoningEffort`"),
        ("anthropic-disabled-refused", "account", "setting", "`reasoningEffort`"),
        ("deepseek-no-json-schema", "account", "setting", 'structured = "json"'),
        ("gemini-429-retryinfo", "rate-limit", "rate-limit", ""),
        ("gemini-429-no-credit", "account", "credit", ""),
        ("groq-daily-quota", "account", "credit", "The quota returns at"),
        ("groq-json-validate-failed", "transient", "invalid", ""),
        ("groq-tool-use-failed", "transient", "invalid", ""),
        ("openrouter-raw-hidden", "permanent", "context-length", "217779 tokens"),
        ("azure-batch-queue-full", "rate-limit", "queue-full", ""),
        ("gateway-504", "transient", "timeout", ""),
    ],
)
async def test_an_error_has_its_kind_and_says_what_to_change(stub, name, fault, kind, words):
    error = await failure(serving(stub, name))
    assert (error.fault, error.kind, error.unknown) == (fault, kind, name == "gateway-504")
    assert words in str(error)
    assert name != "gemini-429-retryinfo" or error.retry_after == 40


async def test_reasoning_that_used_the_cap_is_named(stub):
    reply = await ask(serving(stub, "openai-reasoning-uses-whole-cap"), maxTokens=1024)
    assert (reply.finish_reason, "reasoning used 1,024 of its 1,024 tokens" in reply.detail) == ("length", True)


async def test_keeping_a_request_in_the_us_costs_a_tenth_more(stub):
    driver, request = serving(stub, "anthropic-inference-geo-us", "claude-sonnet-5-5"), request_of(maxTokens=9)
    before, reply = driver.worst_cost(request, b""), await ask(driver)
    surcharged, reply.billing = driver.cost(reply), None
    assert surcharged * 10 == driver.cost(reply) * 11
    assert driver.worst_cost(request, b"") * 10 == before * 11


@pytest.mark.parametrize(
    ("name", "answer", "thinking"),
    [
        ("anthropic-thinking-first", "Paris", ""),
        ("mistral-stream-thinking", "Paris", "hm"),
        ("inline-think-tags", '{"label": "ham"}', 'Maybe {"label": "spam"}? No, it is a receipt.'),
    ],
)
async def test_thinking_is_no_part_of_the_answer(stub, name, answer, thinking):
    pieces = []
    reply = await ask(serving(stub, name), on_text=pieces.append)
    assert (reply.content, "".join(pieces), reply.thinking_content) == (answer, answer, thinking)


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("\n<think>Let me think about it.</think>\n\nSay <think> twice", "Say <think> twice"),
        ("<think>Never finished", ""),
        *[(text, text) for text in ("<thi", "<thinker> is a tag", " A <think>b</think> c", "<<a>>")],
    ],
)
async def test_only_tags_at_the_start_are_thinking_streamed_or_not(openai, loopback, text, answer):
    loopback.configure(rules=[{"text": text}])
    pieces = []
    replies = [await ask(openai), await ask(openai, on_text=pieces.append)]
    assert {*(reply.content for reply in replies), "".join(pieces)} == {answer}


async def test_a_prompt_that_the_server_cut_fails_and_is_paid(stub):
    error = await failure(serving(stub, "ollama-truncated"), "A long text. " * 8300)
    assert (error.fault, error.kind, error.usage.prompt_tokens) == ("permanent", "context-length", 4096)


@pytest.mark.parametrize(
    ("prompt", "tokens", "details"),
    [
        ([user("word " * 4000)], 4096, {}),
        ([user("word " * 20_000)], 3777, {}),
        ([user("word " * 20_000)], 1, {}),
        ([user("word " * 20_000)], 4096, {"cached_tokens": 9}),
        ([user("word" + " " * 100_000)], 4096, {}),
        ([{"role": "system", "content": "word " * 20_000}, user("word")], 4096, {}),
        ([user([{"type": "text", "text": "word " * 20_000, "cache": True}, {"type": "text", "text": "a"}])], 4096, {}),
    ],
)
async def test_a_low_count_alone_does_not_show_a_cut(stub, prompt, tokens, details):
    stub.answer(counted(tokens, 5, "stop", prompt_tokens_details=details))
    assert (await ask(OpenAIDriver("m", base_url=stub.url), prompt)).content == "Hi"


@pytest.mark.parametrize(
    ("prompt", "written", "cap", "is_full"),
    [
        (4000, 96, 500, True),
        (4000, 96, None, True),
        (32_700, 67, None, True),
        (4000, 96, 96, False),
        (4096, 4096, None, False),
        (48, 4048, None, False),
        (4000, 50, 500, False),
    ],
)
async def test_a_reply_is_blamed_on_the_context_only_if_that_was_full(stub, prompt, written, cap, is_full):
    stub.answer(counted(prompt, written, "length") | {"service_tier": "flex"})
    driver = OpenAIDriver("m", base_url=stub.url)
    if is_full:
        error = await failure(driver, maxTokens=cap)
        assert (error.kind, error.usage.completion_tokens, "maxTokens" in str(error)) == (
            "context-length",
            written,
            False,
        )
        assert error.billing == {"service_tier": "flex"}
    else:
        assert (await ask(driver, maxTokens=cap)).finish_reason == "length"


@pytest.mark.parametrize("name", ["anthropic/m", "bedrock/m"])
async def test_a_provider_may_say_that_the_context_was_full(reach, loopback, name):
    loopback.configure(rules=[{"finish": "model_context_window_exceeded"}])
    error = await failure(reach(name))
    assert (error.kind, error.usage.to_json()) == ("context-length", loopback.bill().usage)


@pytest.mark.parametrize(
    ("name", "reason", "finish"),
    [
        *[("gemini/m", reason, "refusal") for reason in ("RECITATION", "IMAGE_SAFETY", "SPII")],
        *[("gemini/m", reason, "error") for reason in ("MALFORMED_FUNCTION_CALL", "OTHER", "UNHEARD_OF")],
        ("bedrock/m", "guardrail_intervened", "refusal"),
        *[("bedrock/m", reason, "error") for reason in ("malformed_tool_use", "unheard_of")],
        ("responses/m", "reasoning_deadline_exceeded", "error"),
    ],
)
async def test_an_unfinished_reply_is_not_taken_for_an_answer(reach, loopback, name, reason, finish):
    loopback.configure(rules=[{"finish": reason, "text": "So", "tool_calls": [{"name": "f"}]}])
    reply = await ask(reach(name))
    assert (reply.finish_reason, reply.detail, reply.content, reply.tool_calls) == (finish, reason, "", [])


@pytest.mark.parametrize("stream", [False, True])
async def test_a_prompt_that_gemini_blocks_is_a_refusal_with_its_usage(stub, stream):
    blocked = {"promptFeedback": {"blockReason": "SAFETY"}, "usageMetadata": {"promptTokenCount": 7}}
    (stub.stream if stream else stub.answer)(blocked)
    reply = await ask(GeminiDriver("m", base_url=stub.url), stream=stream)
    assert (reply.finish_reason, reply.usage.total_tokens) == ("refusal", 7)


@pytest.mark.parametrize(
    ("code", "kind"), [("server_error", "server-error"), ("bio_policy", "refusal"), ("image_too_small", "rejected")]
)
async def test_a_failed_response_is_classed_by_its_code(stub, code, kind):
    usage = {"input_tokens": 7, "output_tokens": 0}
    stub.answer({"status": "failed", "error": {"code": code, "message": "No."}, "output": [], "usage": usage})
    error = await failure(ResponsesDriver("m", base_url=stub.url))
    assert (error.kind, error.usage.total_tokens) == (kind, 7)


def test_a_setting_that_every_row_carries_pauses_the_job_once_and_the_advice_mends_it(embedded):
    words = CASES["deepseek-no-json-schema"]["body"]["error"]["message"]
    refusal = {"lacks": "JSON Schema", "has_schema": True, "status": 400, "message": words}
    embedded.provider.configure(rules=[refusal, {"json": {"label": "{markers}"}}])
    job = embedded.job(output={"schema": {"type": "object", "properties": {"label": {"type": "string"}}}})
    paused = embedded.fanfold("run", job, embedded.rows(40), "--concurrency", 1, "--json", expect=None)
    assert (paused.json["status"], paused.json["rows"]["failed"]) == ("paused", 0)
    assert 'structured = "json"' in paused.stderr and embedded.provider.bill().requests == 1

    embedded.settings_file.write_text('[providers.openai]\nstructured = "json"')
    assert embedded.fanfold("resume", paused.json["id"], "--json").json["rows"]["ok"] == 40


def test_a_budget_gives_a_reasoning_model_room_to_answer(embedded):
    embedded.provider.configure(rules=[{"thinking": "Hm. " * 3000}])
    done = embedded.fanfold("run", embedded.job(model="openai/gpt-6-luna"), embedded.rows(2), "--budget", 1, "--json")
    assert done.json["rows"]["ok"] == 2
