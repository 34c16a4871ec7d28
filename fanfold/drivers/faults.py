"""What a provider's error means, and what its headers say about waiting."""

from __future__ import annotations

import contextlib
import email.utils
import functools
import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from fanfold.core.errors import Fault
from fanfold.core.messages import RateLimits
from fanfold.drivers.wire import dumps, loads, table

LONGEST_WAIT_SECONDS = 600.0
GAVE_UP_WAITING = (504, 524)
"""A gateway's timeouts. The model behind it may have finished, and billed."""
# A daily limit that refills as it goes asks for short waits, which are no reason to pause.
_LONGEST_DAILY_WAIT_SECONDS = 60.0

_NO_CREDIT_CODES = {
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "billing_not_active",
    "billing_hard_limit_reached",
    "enforced_spend_limit_reached",
    "contract_spend_limit_reached",
    "billing_error",
}
_NO_CREDIT_WORDS = re.compile(
    "^you have reached your specified|credit balance is too low|credits are depleted|exceeded its monthly spending cap"
)
_TOO_LONG_CODES = {"context_length_exceeded", "exceed_context_size_error"}
_TOO_LONG_WORDS = re.compile(
    "maximum context length|prompt is too long|exceed context limit|exceeds the maximum number of tokens"
    "|longer than the context length|input is too long|too many input tokens|exceeds the context window"
    "|exceeds the available context size|too large to process"
)
_FILTER_CODES = {
    "content_filter",
    "content_policy_violation",
    "invalid_prompt",
    "bio_policy",
    "misalignment_policy_violation",
}
_GARBLED_CODES = {"json_validate_failed", "tool_use_failed"}
_WRONG_KEY_CODES = {"invalid_api_key", "ExpiredTokenException", "UnrecognizedClientException"}
_WRONG_MODEL_WORDS = re.compile(
    "not a valid model|invalid model|model identifier is invalid|on-demand throughput isn.t supported"
    "|location is not supported|unsupported countries|reached the end of its life"
)
_REFUSING_WORDS = re.compile(
    "not support|n.t support|unsupported|deprecated|unavailable|not permitted|not allowed|not enabled"
    "|unknown (name|param|field)"
    "|unrecognized|cannot both|is too large|maximum allowed|exceeds the model limit|invalid schema|requires --"
    r"|only supported in|must be greater than .?thinking"
)
# How a provider spells what it refuses, and what the user wrote to have that sent. The first that matches counts.
_SETTINGS = {
    r"v1/responses": 'Set `responses = "tools"`, or "always", under `accepts` in {table}.',
    r"invalid schema": 'Change `output.schema`, or set `structured = "json"` under {table}.',
    r"json_object": 'Set `structured = "prompt"` under {table}.',
    r"response_?format|json_?schema|(output_?config|text)\.(text)?format|outputconfig field|json mode": (
        'Set `structured = "json"` under {table}, or else "prompt".'
    ),
    r"thinking|reasoning[._]?effort|\beffort": (
        "Change or take out the option `reasoningEffort`, or set `thinking` under `accepts` in {table}."
    ),
    r"cache_?(control|(break)?point|options)|prompt caching": "Set `cache_marks = false` under `accepts` in {table}.",
    **{
        spelling: f"Change or take out the option `{option}`, or set `sampling = false` under `accepts` in {{table}}."
        for option, spelling in {"temperature": "temperature", "topP": r"\btop_?p\b", "topK": r"\btop_?k\b"}.items()
    },
    r"max_tokens.*max_completion_tokens.? instead": "Set `max_tokens_field` under {table}.",
    **{
        spelling: f"Change or take out the option `{option}`."
        for option, spelling in {
            "presencePenalty": "presence_?penalty",
            "frequencyPenalty": "frequency_?penalty",
            "seed": r"\bseed\b",
            "stop": r"\bstop(_?sequences)?\b",
            "logprobs": "logprobs",
            "dimensions": "dimension(s|ality)|matryoshka",
            "maxTokens": "max_?(completion_?|output_?)?tokens|maximum tokens you requested",
            "parallelToolCalls": "parallel_tool",
            "toolChoice": "tool[_ ]?choice",
            "tools": r"\btools\b|tool use|function calling",
            "stream": r"\bstream(ing|_options)?\b",
        }.items()
    },
    r"unknown (name|param|field)|unrecognized (request|key)|extra inputs": "Check the fields under the option `extra`.",
}
# For errors that come without a status of their own: inside a 200, a stream or a batch.
_STATUS_OF_CODE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 529,
    "data_residency_mismatch": 403,
    "throttlingException": 429,
    "validationException": 400,
}


@dataclass(frozen=True, slots=True)
class Complaint:
    """An error body of any provider."""

    status: int
    words: str
    codes: frozenset[str]
    whole: str
    param: str
    """The field of the request that it blames."""
    wait: float | None
    """The seconds that the provider asks to be left alone."""


def read_complaint(status: int | None, body: Any, headers: Mapping[str, str]) -> Complaint:
    """`body` is parsed JSON, or text. With no `status`, the body's own code stands in."""
    error = _error_in(body)
    whole = dumps(error).decode()
    words, named = _words(error, whole), _named_codes(error)
    if raw := table(error, "metadata").get("raw"):
        # OpenRouter says only "Provider returned error", and keeps the reason here.
        with contextlib.suppress(ValueError):
            raw = loads(raw) if isinstance(raw, str) else raw
        upstream = _error_in(raw)
        words, named = f"{words}: {_words(upstream, str(raw))}", named + _named_codes(upstream)
    codes = [code for code in named if isinstance(code, str)] + [headers.get("x-amzn-errortype", "").partition(":")[0]]
    if status is None:
        statuses = [int(code) for code in map(str, named) if re.fullmatch("[45][0-9][0-9]", code)]
        statuses += [_STATUS_OF_CODE[code] for code in codes if code in _STATUS_OF_CODE]
        status = next(iter(statuses), 400 if any("image" in code for code in codes) else 500)
    delay = re.search(r'"retryDelay":"([0-9.]+)s"', whole)
    wait = _number(delay[1]) if delay else _asked_wait(headers)
    return Complaint(status, words, frozenset(codes), whole, str(error.get("param") or ""), wait)


def _error_in(body: Any) -> dict[str, Any]:
    if isinstance(body, list) and body:
        body = body[0]
    error = (body.get("error") or body) if isinstance(body, dict) else body
    return error if isinstance(error, dict) else {"message": error}


def _words(error: Mapping[str, Any], otherwise: str) -> str:
    words = next((error[key] for key in ("message", "Message", "detail") if key in error), otherwise)
    return "" if words is None else str(words)


def _named_codes(error: Mapping[str, Any]) -> list[Any]:
    return [error.get("code"), error.get("type"), error.get("status"), table(error, "details").get("error_code")]


def classify(complaint: Complaint, headers: Mapping[str, str]) -> tuple[Fault, str]:
    """The fault and kind. The body comes first, since a 429 may mean an empty account and a 400 a wrong key."""
    if found := _by_body(complaint, headers):
        return found
    fault, kind = _by_status(complaint.status)
    should_retry = headers.get("x-should-retry")
    if should_retry == "true" and fault in ("permanent", "account"):
        return "transient", kind
    if should_retry == "false" and fault in ("transient", "rate-limit"):
        return "permanent", kind
    return fault, kind


def _by_body(complaint: Complaint, headers: Mapping[str, str]) -> tuple[Fault, str] | None:
    status, codes, words = complaint.status, complaint.codes, complaint.words.lower()
    if codes & _NO_CREDIT_CODES or (status in (400, 429) and _NO_CREDIT_WORDS.search(words)):
        return "account", "credit"
    if status == 402:
        return ("rate-limit", "rate-limit") if "retry-after" in headers else ("account", "credit")
    if status == 429 and _is_daily_quota(complaint):
        return "account", "credit"
    if "token_limit_exceeded" in codes or (
        status in (400, 429) and re.search("enqueued tokens?|processing queue", words)
    ):
        return "rate-limit", "queue-full"
    if codes & _GARBLED_CODES:
        return "transient", "invalid"
    if status == 429 and words.startswith("request too large"):
        return "permanent", "too-large"
    if codes & _TOO_LONG_CODES or (status != 429 and _TOO_LONG_WORDS.search(words)):
        return "permanent", "context-length"
    if codes & _FILTER_CODES or (status == 403 and re.search("moderation|flagged", complaint.whole.lower())):
        return "permanent", "refusal"
    if codes & _WRONG_KEY_CODES or (status == 400 and re.search("api key (not valid|expired)|valid api key", words)):
        return "account", "key"
    if "model_not_found" in codes or (status == 400 and _WRONG_MODEL_WORDS.search(words)):
        return "account", "model"
    if status == 400 and re.search("plain http request was sent to https|http request to an https server", words):
        return "account", "address"
    return ("account", "setting") if _refused_setting(complaint) else None


def _is_daily_quota(complaint: Complaint) -> bool:
    is_long = complaint.wait is None or complaint.wait > _LONGEST_DAILY_WAIT_SECONDS
    # Google names a short wait for a daily quota too.
    return bool(
        re.search(r'"quotaId":"[^"]*PerDay', complaint.whole) or (is_long and re.search("per[ -]day", complaint.words))
    )


def _refused_setting(complaint: Complaint) -> str:
    """What to change, if the complaint is about a setting and not about this row's content."""
    words = complaint.words[:500].lower().removeprefix("the model returned the following errors: ")
    if complaint.status not in (400, 422, 501) or re.match(r"messages|input|contents", complaint.param or words):
        return ""
    blamed = f"{complaint.param} {words}" if _REFUSING_WORDS.search(words) else complaint.param
    return next((advice for spelling, advice in _SETTINGS.items() if re.search(spelling, blamed)), "")


def _by_status(status: int) -> tuple[Fault, str]:
    if status in (401, 403):
        return "account", "key"
    if status == 404:
        return "account", "model"
    if status < 400 or status in (405, 407):
        return "account", "address"
    if status == 429:
        return "rate-limit", "rate-limit"
    if status == 408 or status in GAVE_UP_WAITING:
        return "transient", "timeout"
    if status == 413:
        return "permanent", "too-large"
    if status in (409, 424) or (status >= 500 and status != 501):
        return "transient", "server-error"
    return "permanent", "rejected"


_ADVICE = {
    "key": "Check the key in {key_source}, and that it may use this model.",
    "model": "Check the model's name, and that the base URL {server} is right.",
    "address": "Check the base URL {server} and any proxy. Redirects are not followed.",
    "credit": "The account is out of credit or quota. Add some, or raise its limit.",
    "context-length": "Cut the input into smaller chunks, or lower maxTokens.",
    "too-large": "No wait would help: cut the input into smaller chunks, or lower maxTokens.",
}


def advice(kind: str, complaint: Complaint) -> str:
    """What the user can do, with `key_source`, `server` and `table` still to be filled in."""
    if kind == "setting":
        return _refused_setting(complaint)
    if kind == "credit" and (complaint.wait or 0) > _LONGEST_DAILY_WAIT_SECONDS:
        back = datetime.fromtimestamp(time.time() + min(complaint.wait or 0, 10**8) + 59, UTC)
        return f"The quota returns at {back:%H:%M} UTC on {back:%Y-%m-%d}. Resume then, or raise it."
    return _ADVICE.get(kind, "")


def _number(text: str | bytes | None) -> float | None:
    try:
        number = float(text or "")
    except ValueError:
        return None
    return number if math.isfinite(number) and number >= 0 else None


def _asked_wait(headers: Mapping[str, str]) -> float | None:
    if (milliseconds := _number(headers.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    hint = headers.get("retry-after", "")
    seconds = _number(hint)
    if seconds is None:
        try:
            moment = email.utils.parsedate_to_datetime(hint)
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time()
        except (ValueError, OverflowError):
            return None
    return seconds if seconds >= 0 else None


_LIMIT_HEADERS = {
    b"x-ratelimit-limit-requests": "requests",
    b"x-ratelimit-limit-tokens": "tokens",
    b"anthropic-ratelimit-requests-limit": "requests",
    b"anthropic-ratelimit-tokens-limit": "tokens",
    b"anthropic-ratelimit-input-tokens-limit": "input_tokens",
    b"anthropic-ratelimit-output-tokens-limit": "output_tokens",
}


def rate_limits(headers: list[tuple[bytes, bytes]]) -> RateLimits | None:
    found = [header for header in headers if header[0].lower() in _LIMIT_HEADERS]
    return _parse_limits(tuple(found)) if found else None


@functools.lru_cache(maxsize=64)
def _parse_limits(headers: tuple[tuple[bytes, bytes], ...]) -> RateLimits | None:
    # Azure sends 0 or -1 where it means "not known".
    limits = {_LIMIT_HEADERS[name.lower()]: number for name, value in headers if (number := _number(value))}
    return RateLimits(**limits) if limits else None
