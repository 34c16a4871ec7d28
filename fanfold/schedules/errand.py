"""Reading input and writing output on a thread, so that a slow disk or bucket delays no other schedule."""

from __future__ import annotations

import asyncio
import concurrent.futures
import threading
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator
from typing import Any, TypeVar

Result = TypeVar("Result")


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
        try:
            return await asyncio.wrap_future(ended)
        except asyncio.CancelledError:
            self._is_cancelled = True
            raise

    def call(self, function: Callable[..., Coroutine[Any, Any, Result]], *arguments: Any) -> Result:
        """From the thread, await something on the event loop."""
        self._advance()
        return asyncio.run_coroutine_threadsafe(function(*arguments), self._loop).result()

    def watch(self, items: Iterable[Result]) -> Iterator[Result]:
        for item in items:
            self._advance()
            yield item

    def _advance(self) -> None:
        if self._is_cancelled:
            raise asyncio.CancelledError
        self.progressed = time.time()
