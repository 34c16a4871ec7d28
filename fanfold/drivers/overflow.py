"""Replies that came as a success, although the model's context or its cap was too small."""

from __future__ import annotations

from fanfold.core.messages import Message, Reply
from fanfold.core.usage import Usage

CONTEXT_FULL = "model_context_window_exceeded"
"""`Reply.detail` when the provider says as much."""

_LEAST_CONTEXT = 512
_LEAST_CUT_CONTEXT = 2048
_MOST_CHARACTERS_A_TOKEN = 6
_SLACK = range(-2, 2)


def _is_round(tokens: int) -> bool:
    """Whether it is the size of a context or a cap, give or take the tokens that servers count differently."""
    return any(
        tokens + more >= _LEAST_CONTEXT and (tokens + more) % unit == 0 for more in _SLACK for unit in (256, 1000)
    )


def filled_context(reply: Reply, cap: int | None) -> bool:
    """Whether a reply was cut off because its prompt left no room, which no `maxTokens` would mend."""
    usage = reply.usage
    if reply.detail == CONTEXT_FULL or usage is None:
        return reply.detail == CONTEXT_FULL
    written = usage.completion_tokens
    under_cap = written < cap if cap else not _is_round(written)
    return under_cap and usage.prompt_tokens >= written and _is_round(usage.total_tokens)


def why_cut_off(usage: Usage | None) -> str:
    if usage and usage.reasoning_tokens > usage.completion_tokens // 2:
        used = f"reasoning used {usage.reasoning_tokens:,} of its {usage.completion_tokens:,} tokens"
        return f"{used}; a lower reasoningEffort uses fewer"
    return ""


def prompt_was_cut(messages: list[Message], usage: Usage) -> bool:
    """Whether the server counted just a context's worth of tokens for far more text than that.

    Some servers leave cached tokens out of their count, so what they may have cached is no evidence.
    """
    counted = usage.prompt_tokens
    if counted < _LEAST_CUT_CONTEXT - 1 or usage.cache_read_tokens:
        return False
    if not any((counted + more).bit_count() == 1 for more in _SLACK):
        return False
    characters = 0
    for message in messages:
        content = message["content"]
        for text, is_cached in (
            [(content, False)] if isinstance(content, str) else [(p.get("text", ""), p.get("cache")) for p in content]
        ):
            characters = 0 if is_cached else characters + len(" ".join(text.split()))
        if message.get("cache") or message["role"] in ("system", "assistant"):
            characters = 0
    return characters > counted * _MOST_CHARACTERS_A_TOKEN
