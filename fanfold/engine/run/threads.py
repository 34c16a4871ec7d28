"""Where users' blocking functions run."""

from __future__ import annotations

import asyncio
import contextvars
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_MOST_THREADS = 64


@functools.cache
def _threads() -> ThreadPoolExecutor:
    # The loop's own pool is sized by the cores, and functions that wait on a network would fill it.
    return ThreadPoolExecutor(_MOST_THREADS, "fanfold-step")


def _call(function: Callable[[], Any]) -> Any:
    try:
        return function()
    except (StopIteration, SystemExit) as error:
        # A future cannot carry the first, and the second would end the event loop with every other row on it.
        raise RuntimeError(f"the handler raised {type(error).__name__}") from error


async def in_thread(function: Callable[[], Any]) -> Any:
    return await asyncio.wrap_future(_threads().submit(contextvars.copy_context().run, _call, function))
