"""Duties: work that is done again and again, some of it by only one process at a time."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NoReturn

from fanfold.core.errors import StoreError
from fanfold.store.interface import Store

_RENEWALS_PER_TURN = 4


class Duty:
    def __init__(self, work: Callable[[], Awaitable[object]], seconds: float, *, rest: float = 0.0) -> None:
        """`work` is done every `seconds`, and sooner when prompted, but never without a `rest` in between."""
        self._work = work
        self._seconds = seconds
        self._rest = rest
        self._prompted = asyncio.Event()

    def prompt(self) -> None:
        self._prompted.set()

    async def keep(self, *, at_once: bool = True) -> NoReturn:
        if at_once:
            self.prompt()
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._seconds):
                    await self._prompted.wait()
            self._prompted.clear()
            await self._work()
            await asyncio.sleep(self._rest)


@contextlib.asynccontextmanager
async def turn(store: Store, duty: str, holder: str, seconds: float) -> AsyncIterator[bool]:
    """Gives whether the duty is this holder's for the length of the block. A dead holder loses it after `seconds`."""

    async def renew() -> None:
        # The work itself meets a store that is away, and says so.
        with contextlib.suppress(StoreError):
            await store.take_turn(duty, holder, seconds)

    if not await store.take_turn(duty, holder, seconds):
        yield False
        return
    renewing = asyncio.create_task(Duty(renew, seconds / _RENEWALS_PER_TURN).keep(at_once=False))
    try:
        yield True
    finally:
        renewing.cancel()
        if not store.outage:
            await store.take_turn(duty, holder, 0)
