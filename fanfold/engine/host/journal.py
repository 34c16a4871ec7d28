"""The entries of a row's journal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from fanfold.core import codec
from fanfold.core.errors import DriverError
from fanfold.core.messages import Reply
from fanfold.core.usage import Usage

OUTDATED = "outdated"
"""The kind of error that has a query make its batch request anew, at no cost to its attempts."""


class Entry(NamedTuple):
    kind: Literal["value", "reply", "failure"]
    request: str
    """A hash of what was asked. An entry answers no other request."""
    generation: int
    """A failure stands only in the generation that met it."""
    body: Any
    attempts: int = 0
    """A query's attempts so far in this generation."""
    exchanges: int = 0
    """The same over all generations, free ones included."""
    usage: tuple[int, ...] = ()
    model: str = ""
    """The one that a query last asked."""
    passed: Sequence[str] = ()
    """Those that it has fallen back from for good."""

    def encode(self) -> bytes:
        return codec.encode(self)

    @staticmethod
    def decode(stored: bytes) -> Entry:
        return Entry(*codec.decode(stored))


def reply_to_data(reply: Reply) -> list[Any]:
    usage = reply.usage.counts() if reply.usage else None
    return [
        *(reply.content, reply.finish_reason, usage, reply.tool_calls),
        *(reply.thinking_content, reply.detail, reply.native, reply.raw, reply.logprobs),
    ]


def reply_from_data(data: list[Any]) -> Reply:
    content, finish_reason, usage, *rest = data
    return Reply(content, finish_reason, Usage(*usage) if usage else None, *rest)


def batch_answer(result: Reply | DriverError) -> bytes:
    """What a provider batch gave for one request, as the answer to its ask."""
    if isinstance(result, Reply):
        return codec.encode({"reply": reply_to_data(result)})
    return codec.encode({"message": str(result), "fault": result.fault, "kind": result.kind})


def batch_result(answer: dict[str, Any]) -> Reply | DriverError:
    if "reply" in answer:
        return reply_from_data(answer["reply"])
    return DriverError(answer["message"], fault=answer["fault"], kind=answer["kind"])
