"""One query from Python whose text arrives piece by piece."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any

from fanfold.core.blocking import LoopThread
from fanfold.core.errors import DriverError, InputError
from fanfold.core.messages import Reply, Request
from fanfold.core.results import WorkflowResult
from fanfold.core.settings import load_settings
from fanfold.drivers.base import Call, Driver
from fanfold.drivers.providers import open_driver
from fanfold.prompts.modules import Context, ModuleLike
from fanfold.workflows.base import check_roles
from fanfold.workflows.process import Drivers, process


class _OneStart(Driver):
    """Allows new attempts only until text has been shown: the reader cannot take back what it has seen."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._has_shown_text = False
        self._cause = "its reply could not be used"
        for name in ("name", "servers", "account", "limits", "timeout", "counts_max_tokens"):
            setattr(self, name, getattr(driver, name))

    def encode(self, request: Request) -> bytes:
        if self._has_shown_text:
            message = f"The stream was not started again, since some of its text has been shown: {self._cause}"
            raise DriverError(message.rstrip(".") + ".", fault="permanent", kind="broken-stream")
        return self._driver.encode(request)

    async def send(self, call: Call) -> Reply:
        def show(piece: str) -> None:
            assert call.on_text
            self._has_shown_text = True
            call.on_text(piece)

        try:
            return await self._driver.send(dataclasses.replace(call, on_text=show))
        except DriverError as error:
            self._cause = str(error)
            raise

    def cost(self, reply: Reply, *, batch: bool = False) -> int | None:
        return self._driver.cost(reply, batch=batch)

    async def close(self) -> None:
        await self._driver.close()


class TextStream:
    """The pieces of a reply, for `async for` or `for`. The query is sent when the loop starts."""

    def __init__(self, driver: Driver, module: ModuleLike, context: Context | None, options: dict[str, Any]) -> None:
        self._arguments = (_OneStart(driver), module, context)
        self._options = options
        self._result: WorkflowResult | None = None
        self._is_started = False

    @property
    def result(self) -> WorkflowResult:
        """The whole reply with its usage, once the loop has ended."""
        if self._result is None:
            raise InputError("A stream has a result only after all its pieces have been read.")
        return self._result

    async def __aiter__(self) -> AsyncIterator[str]:
        if self._is_started:
            raise InputError("A stream can be read once. Its whole text is in `result.output`.")
        self._is_started = True
        pieces: asyncio.Queue[str | None] = asyncio.Queue()
        query = asyncio.create_task(process("default", pieces.put_nowait, *self._arguments, **self._options))
        query.add_done_callback(lambda _: pieces.put_nowait(None))
        is_silent = True
        try:
            while (piece := await pieces.get()) is not None:
                is_silent = False
                yield piece
            self._result = await query
        finally:
            query.cancel()
            await asyncio.gather(query, return_exceptions=True)
        if is_silent and self._result.output:
            yield self._result.output  # The driver cannot stream.

    def __iter__(self) -> Iterator[str]:
        pieces, thread = aiter(self), LoopThread()

        async def next_piece() -> str | None:
            return await anext(pieces, None)

        try:
            while (piece := thread.run(next_piece())) is not None:
                yield piece
        finally:
            thread.close()


def stream_query(driver: Drivers, module: ModuleLike, context: Context | None = None, **options: Any) -> TextStream:
    """Like `default_process`, but gives the text as it arrives, and then the result with its usage.

    A failed attempt is tried again only if none of its text was shown.
    """
    if isinstance(driver, Mapping):
        check_roles(driver)
        driver = driver["default"]
    return TextStream(
        open_driver(driver, load_settings()) if isinstance(driver, str) else driver, module, context, options
    )
