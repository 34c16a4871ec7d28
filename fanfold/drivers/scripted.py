"""A driver for tests, which answers from a script."""

from __future__ import annotations

import asyncio
import dataclasses
import inspect
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from fanfold.core.errors import DriverError, InputError, suggest
from fanfold.core.messages import Reply, Request, ToolCall
from fanfold.core.settings import Prices
from fanfold.core.usage import Usage, estimate_tokens
from fanfold.drivers.base import Call, Driver
from fanfold.drivers.echo import embed_words
from fanfold.drivers.prices import Pricer

Response = str | Mapping[str, Any] | Reply | DriverError
Script = Callable[[str, Mapping[str, Any]], Response | Awaitable[Response]]
_KEYS = ("content", "finishReason", "toolCalls", "thinkingContent", "usage")


class ScriptedDriver(Driver):
    """Gives each attempt the next of `responses`, or what a function of the prompt's text and the options returns.

    A response is a text; a mapping with `content`, `finishReason`, `toolCalls`, `thinkingContent` or `usage`; a Reply,
    returned as it is; or a DriverError, which is raised. Usage is estimated unless given. `requests` records every
    attempt. Embeddings are made up, and use no response.
    """

    def __init__(
        self,
        responses: Iterable[Response] | Script = (),
        *,
        delay_ms: float = 0,
        name: str = "scripted",
        prices: Prices | Mapping[str, float] | None = None,
    ) -> None:
        if isinstance(responses, str | Mapping):
            raise InputError("ScriptedDriver takes a list of responses, or a function of the prompt and options.")
        self.name = name
        self.requests: list[Request] = []
        self._script = responses if callable(responses) else deque(responses)
        self._delay = delay_ms / 1000
        self._pricer = Pricer(name, own=None if prices is None else Prices.model_validate(prices))

    async def send(self, call: Call) -> Reply:
        request = call.request
        self.requests.append(request)
        response = await self._next(request)
        if self._delay:
            await asyncio.sleep(self._delay)
        if isinstance(response, DriverError):
            raise response
        reply = dataclasses.replace(response) if isinstance(response, Reply) else _reply(response, request)
        if call.on_text:
            for character in reply.content:
                call.on_text(character)
        return reply

    def cost(self, reply: Reply, *, batch: bool = False) -> int | None:
        return self._pricer.cost(reply, batch)

    def worst_cost(self, request: Request, body: bytes, *, batch: bool = False) -> int | None:
        return self._pricer.worst_cost(request, body, request.options, batch)

    async def _next(self, request: Request) -> Response:
        if request.embed is not None:
            return embed_words(request.embed, request.options.get("dimensions"))
        if not isinstance(self._script, deque):
            response = self._script(request.text, request.options)
            return await response if inspect.isawaitable(response) else response
        if not self._script:
            message = f"The scripted driver has no response left for request {len(self.requests)}."
            raise DriverError(message, fault="permanent", kind="script-ended")
        return self._script.popleft()


def _reply(response: str | Mapping[str, Any], request: Request) -> Reply:
    given: Mapping[str, Any] = {"content": response} if isinstance(response, str) else response
    for key in given:
        if key not in _KEYS:
            advice = suggest(str(key), _KEYS) or " To answer with JSON, give it as text."
            message = f"A scripted response has the unknown key '{key}'.{advice}"
            raise DriverError(message, fault="permanent", kind="script")
    content = given.get("content") or ""
    calls: list[ToolCall] = [
        {"id": f"call_{len(request.messages)}_{position}", "arguments": {}, **call}  # type: ignore[typeddict-item]
        for position, call in enumerate(given.get("toolCalls") or ())
    ]
    usage = given.get("usage") or Usage(estimate_tokens(request.text), estimate_tokens(content))
    return Reply(
        content,
        given.get("finishReason") or ("tool_calls" if calls else "stop"),
        usage if isinstance(usage, Usage) else Usage.from_json(usage),
        calls,
        given.get("thinkingContent") or "",
    )
