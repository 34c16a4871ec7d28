"""Running fanfold's coroutines from code that is not async."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

Result = TypeVar("Result")


def new_event_loop() -> asyncio.AbstractEventLoop:
    import uvloop

    return uvloop.new_event_loop()


class LoopThread:
    """An event loop on a thread of its own, which works whether or not the caller's thread runs one."""

    def __init__(self) -> None:
        self._runner = asyncio.Runner(loop_factory=new_event_loop)
        self.loop = self._runner.get_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._serve, name="fanfold", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        with self._runner:
            self._runner.run(self._closing.wait())

    def run(self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        future = asyncio.run_coroutine_threadsafe(coroutine, self.loop)
        try:
            return future.result()
        finally:
            # Only an interrupt leaves it unfinished.
            future.cancel()

    def close(self, after: Coroutine[Any, Any, None] | None = None) -> None:
        """Safe on the loop's own thread too, where the garbage collector may call it."""
        last = asyncio.run_coroutine_threadsafe(after or asyncio.sleep(0), self.loop)
        last.add_done_callback(lambda _: self.loop.call_soon_threadsafe(self._closing.set))
        if threading.current_thread() is not self._thread:
            self._thread.join()
            last.result()


def run_blocking(coroutine: Coroutine[Any, Any, Result]) -> Result:
    thread = LoopThread()
    try:
        return thread.run(coroutine)
    finally:
        thread.close()
