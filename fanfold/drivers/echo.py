"""A driver that answers with the prompt: for trying a job without a key or a bill."""

from __future__ import annotations

import json
import math
import re
import zlib
from typing import Any, Literal, get_args

from fanfold.core.errors import InputError
from fanfold.core.messages import Reply, Request
from fanfold.core.usage import NO_USAGE, Usage, estimate_tokens
from fanfold.drivers.base import Call, FreeDriver

Format = Literal["text", "messages", "raw", "both", "debug"]
_DIMENSIONS = 64


class EchoDriver(FreeDriver):
    """Answers with the prompt's text or, in the other formats, with JSON that shows the request."""

    name = "echo"

    def __init__(
        self,
        *,
        format: Format = "text",
        include_metadata: bool = False,
        simulate_usage: bool = True,
        stream_chunk_size: int = 100,
    ) -> None:
        if format not in get_args(Format):
            raise InputError(f"The echo driver's format must be one of {', '.join(get_args(Format))}.")
        if stream_chunk_size < 1:
            raise InputError("The echo driver's stream_chunk_size must be above 0.")
        self._format = format
        self._include_metadata = include_metadata
        self._simulate_usage = simulate_usage
        self._stream_chunk_size = stream_chunk_size

    def encode(self, request: Request) -> bytes:
        # The format decides the answer, so it is part of what the cache compares.
        return f"{self._format} {self._include_metadata:d} ".encode() + super().encode(request)

    async def send(self, call: Call) -> Reply:
        request = call.request
        if request.embed is not None:
            return embed_words(request.embed, request.options.get("dimensions"))
        content = self._show(request)
        if call.on_text:
            for start in range(0, len(content), self._stream_chunk_size):
                call.on_text(content[start : start + self._stream_chunk_size])
        return Reply(content, usage=Usage(estimate_tokens(content)) if self._simulate_usage else NO_USAGE)

    def _show(self, request: Request) -> str:
        if self._format == "text":
            return request.text
        raw = {"messages": request.messages, "options": dict(request.options), "schema": request.schema}
        both = {"text": request.text, "messages": request.messages}
        metadata = {"format": self._format, "messageCount": len(request.messages), "characters": len(request.text)}
        forms: dict[str, Any] = {"messages": request.messages, "raw": raw, "both": both, "debug": {"raw": raw, **both}}
        shown = forms[self._format]
        if self._include_metadata or self._format == "debug":
            shown = {**(shown if isinstance(shown, dict) else {"messages": shown}), "metadata": metadata}
        return json.dumps(shown, ensure_ascii=False, indent=2, default=dict)


def embed_words(texts: list[str], dimensions: int | None = None) -> Reply:
    """Stand-in embeddings, in OpenAI's shape: texts that share words get vectors that are close."""
    data = []
    for index, text in enumerate(texts):
        counts = [0] * (dimensions or _DIMENSIONS)
        for word in re.findall(r"\w+", text.casefold()) or [""]:
            counts[zlib.crc32(word.encode()) % len(counts)] += 1
        length = math.hypot(*counts)
        data.append({"object": "embedding", "index": index, "embedding": [count / length for count in counts]})
    used = sum(map(estimate_tokens, texts))
    raw = {"object": "list", "data": data, "usage": {"prompt_tokens": used, "total_tokens": used}}
    return Reply(usage=Usage(used), raw=raw)
