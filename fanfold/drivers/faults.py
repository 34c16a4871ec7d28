"""What a provider's error means, and what its headers say about waiting."""

from __future__ import annotations

import email.utils
import functools
import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC
from typing import Any

from fanfold.core.errors import Fault
from fanfold.core.messages import RateLimits
from fanfold.drivers.wire import dumps, table

LONGEST_WAIT_SECONDS = 600.0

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
_NO_CREDIT_WORDS = re.compile(r"^you have reached your specified|credit balance is too low")
_TOO_LONG_CODES = {"context_length_exceeded", "exceed_context_size_error"}
_TOO_LONG_WORDS = re.compile(
    "maximum context length|prompt is too long|exceed context limit|exceeds the maximum number of tokens"
    "|longer than the context length"
)
_FILTER_CODES = {"content_filter", "content_policy_violation", "invalid_prompt"}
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
}


@dataclass(frozen=True, slots=True)
class Complaint:
    """An error body of any provider."""

    status: int
    words: str
    codes: frozenset[str]
    whole: str


def read_complaint(status: int | None, body: Any) -> Complaint:
    """`body` is parsed JSON, or text. With no `status`, the body's own code stands in."""
    if isinstance(body, list) and body:
        body = body[0]
    error = (body.get("error") or body) if isinstance(body, dict) else body
    if not isinstance(error, dict):
        error = {"message": error}
    named = (error.get("code"), error.get("type"), error.get("status"), table(error, "details").get("error_code"))
    codes = [code for code in named if isinstance(code, str)]
    if status is None:
        statuses = [int(code) for code in map(str, named) if re.fullmatch("[45][0-9][0-9]", code)]
        status = next(iter(statuses + [_STATUS_OF_CODE[code] for code in codes if code in _STATUS_OF_CODE]), 500)
    whole = dumps(error).decode()
    words = error.get("message", error.get("detail", whole))
    return Complaint(status, "" if words is None else str(words), frozenset(codes), whole)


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
    if codes & _NO_CREDIT_CODES or (status == 400 and _NO_CREDIT_WORDS.search(words)):
        return "account", "credit"
    if status == 402:
        return ("rate-limit", "rate-limit") if "retry-after" in headers else ("account", "credit")
    if status == 429 and re.search(r'"quotaId":"[^"]*PerDay', complaint.whole):
        return "account", "credit"
    if status == 429 and words.startswith("request too large"):
        return "permanent", "too-large"
    if codes & _TOO_LONG_CODES or (status != 429 and _TOO_LONG_WORDS.search(words)):
        return "permanent", "context-length"
    if codes & _FILTER_CODES or (status == 403 and re.search("moderation|flagged", complaint.whole.lower())):
        return "permanent", "refusal"
    if "invalid_api_key" in codes or (status == 400 and re.search("api key not valid|valid api key", words)):
        return "account", "key"
    if "model_not_found" in codes or (status == 400 and re.search("not a valid model|invalid model", words)):
        return "account", "model"
    return None


def _by_status(status: int) -> tuple[Fault, str]:
    if status in (401, 403):
        return "account", "key"
    if status == 404:
        return "account", "model"
    if status < 400 or status in (405, 407):
        return "account", "address"
    if status == 429:
        return "rate-limit", "rate-limit"
    if status == 408:
        return "transient", "timeout"
    if status == 413:
        return "permanent", "too-large"
    if status == 409 or (status >= 500 and status != 501):
        return "transient", "server-error"
    return "permanent", "rejected"


ADVICE = {
    "key": "Check the key in {key_source}, and that it may use this model.",
    "model": "Check the model's name, and that the base URL {server} is right.",
    "address": "Check the base URL {server} and any proxy. Redirects are not followed.",
    "credit": "The account is out of credit or quota. Add some, or raise its limit.",
    "context-length": "Cut the input into smaller chunks, or lower maxTokens.",
    "too-large": "No wait would help: cut the input into smaller chunks, or lower maxTokens.",
}


def _number(text: str | bytes | None) -> float | None:
    try:
        number = float(text or "")
    except ValueError:
        return None
    return number if math.isfinite(number) and number >= 0 else None


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that the provider asks to be left alone."""
    if (milliseconds := _number(headers.get("retry-after-ms"))) is not None:
        return min(milliseconds / 1000, LONGEST_WAIT_SECONDS)
    hint = headers.get("retry-after", "")
    seconds = _number(hint)
    if seconds is None:
        try:
            moment = email.utils.parsedate_to_datetime(hint)
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time()
        except (ValueError, OverflowError):
            return None
    return min(seconds, LONGEST_WAIT_SECONDS) if seconds >= 0 else None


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
