"""Streamed replies, added up into the response that a plain request would have had."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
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

    @abstractmethod
    def add(self, data: bytes) -> str:
        """Take in one event, and return the answer's text in it. May raise any of `wire.MISSHAPEN`."""

    @abstractmethod
    def response(self) -> dict[str, Any]: ...


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


class OpenAIStream(Stream):
    def __init__(self) -> None:
        self._response: dict[str, Any] = {}
        self._choice: dict[str, Any] = {}
        self._message: dict[str, Any] = {"role": "assistant", "content": None}
        self._pieces: defaultdict[str, list[str]] = defaultdict(list)
        self._logprobs: list[Any] = []
        self._calls: list[tuple[dict[str, Any], list[str]]] = []
        self._call_at: dict[Any, tuple[dict[str, Any], list[str]]] = {}

    def add(self, data: bytes) -> str:
        if data == b"[DONE]":
            self.ended = True
            return ""
        chunk = wire.loads(data)
        text = ""
        for choice in chunk.pop("choices", None) or ():
            if not choice.get("index"):
                text += self._add_delta(choice.pop("delta", None) or {})
                self._logprobs += wire.table(choice, "logprobs").get("content") or ()
                self._choice |= _given(choice)
        self._response |= _given(chunk)
        self.ended |= "finish_reason" in self._choice and "usage" in chunk and bool(chunk["usage"])
        return text

    def _add_delta(self, delta: dict[str, Any]) -> str:
        for name, value in _given(delta).items():
            if name == "tool_calls":
                for call in value:
                    self._add_call(call)
            elif name in ("content", "refusal", "reasoning", "reasoning_content"):
                self._pieces[name].append(wire.string(value))
            elif name == "reasoning_details":
                self._message.setdefault(name, []).extend(value)
            else:
                self._message[name] = value
        return wire.string(delta.get("content"))

    def _add_call(self, piece: dict[str, Any]) -> None:
        index, function = piece.pop("index", None), piece.pop("function", None) or {}
        known = self._call_at.get(index)
        # Some servers give every call the same index, or none, and only its id shows a new one.
        if known is None or (piece.get("id") and known[0].get("id") not in (None, piece["id"])):
            known = self._call_at[index] = ({"function": {}}, [])
            self._calls.append(known)
        call, arguments = known
        call |= {name: value for name, value in piece.items() if value}
        if function.get("name"):
            call["function"]["name"] = function["name"]
        arguments.append(wire.string(function.get("arguments")))

    def response(self) -> dict[str, Any]:
        message: dict[str, Any] = self._message | {name: "".join(pieces) for name, pieces in self._pieces.items()}
        for call, arguments in self._calls:
            call["function"]["arguments"] = "".join(arguments)
            message.setdefault("tool_calls", []).append(call)
        if self._logprobs:
            self._choice["logprobs"] = {"content": self._logprobs}
        return self._response | {"object": "chat.completion", "choices": [self._choice | {"message": message}]}


class AnthropicStream(Stream):
    def __init__(self) -> None:
        self._message: dict[str, Any] = {}
        self._usage: dict[str, Any] = {}
        self._counted = False
        self._blocks: dict[int, dict[str, Any]] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)

    def add(self, data: bytes) -> str:
        event = wire.loads(data)
        match event["type"]:
            case "message_start":
                self._message = dict(event["message"])
                self._usage = dict(self._message.pop("usage", None) or {})
            case "content_block_start":
                block = self._blocks[event["index"]] = dict(event["content_block"])
                return wire.string(block.get("text"))
            case "content_block_delta":
                return self._add_delta(event["index"], event["delta"])
            case "message_delta":
                self._message |= _given(event["delta"])
                # The counts are running totals.
                self._usage |= _given(event.get("usage") or {})
                self._counted = "output_tokens" in (event.get("usage") or {})
                self.ended = "stop_reason" in _given(event["delta"])
            case "error":
                self._message["error"] = event["error"]
        return ""

    def _add_delta(self, index: int, delta: dict[str, Any]) -> str:
        block = self._blocks[index]
        for name in ("text", "thinking", "signature", "partial_json"):
            if name in delta:
                self._pieces[index, name].append(wire.string(delta[name]))
                block[name] = wire.string(block.get(name))
        if "citation" in delta:
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        return wire.string(delta.get("text"))

    def response(self) -> dict[str, Any]:
        for (index, name), pieces in self._pieces.items():
            block = self._blocks[index]
            text = block.pop(name, "") + "".join(pieces)
            if name != "partial_json":
                block[name] = text
            elif text:
                block["input"] = parse_arguments(text)
        # The first event's count leaves out the answer, so alone it would understate the bill.
        return self._message | {"content": list(self._blocks.values()), "usage": self._usage if self._counted else None}


def parse_arguments(text: str) -> Any:
    """A tool call's arguments, or the model's own text if that is not JSON."""
    try:
        return wire.loads(text.strip() or "{}")
    except ValueError:
        return text
