"""Reading input and writing output on a thread, so that a slow disk or bucket delays nothing else."""

from __future__ import annotations

import asyncio
import concurrent.futures
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from typing import Any, TypeVar

Result = TypeVar("Result")

_TIDYING_SECONDS = 2


async def next_of(items: AsyncIterator[Result]) -> Result | None:
    return await anext(items, None)


class Errand:
    def __init__(self) -> None:
        self.progressed = time.time()
        self._loop = asyncio.get_running_loop()
        self._is_cancelled = False

    async def run(self, work: Callable[[], Result]) -> Result:
        """If this is cancelled, `work` is stopped at its next `call` or row."""
        ended: concurrent.futures.Future[Result] = concurrent.futures.Future()
        ended.set_running_or_notify_cancel()

        def main() -> None:
            try:
                ended.set_result(work())
            except BaseException as error:  # noqa: BLE001 - raised again in the caller
                ended.set_exception(error)

        # Not a pool's thread: one that hangs on a dead mount must not keep the process from ending.
        threading.Thread(target=main, name="fanfold-errand", daemon=True).start()
        outcome = asyncio.wrap_future(ended)
        try:
            return await asyncio.shield(outcome)
        except asyncio.CancelledError:
            self._is_cancelled = True
            outcome.add_done_callback(lambda _: outcome.cancelled() or outcome.exception())
            # It has a half-written file to remove.
            await asyncio.wait([outcome], timeout=_TIDYING_SECONDS)
            raise

    def call(self, function: Callable[..., Coroutine[Any, Any, Result]], *arguments: Any) -> Result:
        """From the thread, await something on the event loop."""
        self.advance()
        return asyncio.run_coroutine_threadsafe(function(*arguments), self._loop).result()

    def pull(self, items: AsyncIterator[Result]) -> Iterator[Result]:
        """From the thread, iterate over something on the event loop."""
        while (item := self.call(next_of, items)) is not None:
            yield item

    def watch(self, items: Iterable[Result]) -> Iterator[Result]:
        for item in items:
            self.advance()
            yield item

    def advance(self) -> None:
        if self._is_cancelled:
            raise asyncio.CancelledError
        self.progressed = time.time()
