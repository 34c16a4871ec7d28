"""Streamed replies, added up into the response that a plain request would have had."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

from fanfold.drivers import wire


async def lines(chunks: AsyncIterator[bytes]) -> AsyncGenerator[bytes]:
    """Split at line feeds only: httpx's own reader also splits at U+2028, which JSON allows inside a string."""
    unfinished: list[bytes] = []
    async for chunk in chunks:
        *finished, rest = chunk.split(b"\n")
        for line in finished:
            yield b"".join([*unfinished, line]).removesuffix(b"\r")
            unfinished.clear()
        unfinished.append(rest)
    yield b"".join(unfinished)


async def events(chunks: AsyncIterator[bytes]) -> AsyncGenerator[bytes]:
    """The data of each server-sent event."""
    data: list[bytes] = []
    async for line in lines(chunks):
        if line.startswith(b"data:"):
            data.append(line[5:].strip())
        elif not line and data:
            yield b"\n".join(data)
            data.clear()
    if data:
        yield b"\n".join(data)


class Stream(ABC):
    ended = False
    """Whether all of the reply has come."""

    def events(self, chunks: AsyncIterator[bytes]) -> AsyncGenerator[bytes]:
        """What to give to `add`. May raise DriverError."""
        return events(chunks)

    @abstractmethod
    def add(self, data: bytes) -> str:
        """Take in one event, and return the answer's text in it. May raise any of `wire.MISSHAPEN`."""

    @abstractmethod
    def response(self) -> dict[str, Any]: ...


def given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def parse_arguments(text: str) -> Any:
    """A tool call's arguments, or the model's own text if that is not JSON."""
    try:
        return wire.loads(text.strip() or "{}")
    except ValueError:
        return text
