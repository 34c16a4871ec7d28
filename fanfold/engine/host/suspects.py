"""Finding the row that kills its runner, among all those that the runner held when it died."""

from __future__ import annotations

import asyncio
import contextlib

from fanfold.engine.host.host import Host
from fanfold.engine.host.row import Row, hand_back
from fanfold.store.types import SUSPECT_CRASHES

# Suspects are tried a few at a time. Those that meet a further crash are tried alone, and one that dies alone fails.
FATAL_CRASHES = SUSPECT_CRASHES + 2
_TRIED_TOGETHER = 8


class Suspects:
    def __init__(self, host: Host, rows: set[Row]) -> None:
        self._host = host
        self._rows = rows
        self._group = asyncio.Semaphore(_TRIED_TOGETHER)
        self._alone = asyncio.Lock()
        self._waiting: set[Row] = set()

    def must_wait(self, row: Row) -> bool:
        return row.crashes >= SUSPECT_CRASHES or self._alone.locked()

    async def admit(self, row: Row, trial: contextlib.ExitStack) -> None:
        """Wait until the row may run. A suspect then keeps its place until `trial` is closed."""
        self._waiting.add(row)
        try:
            if row.crashes == SUSPECT_CRASHES:
                with self._host.throttling():
                    await self._group.acquire()
                trial.callback(self._group.release)
            await self._alone.acquire()
            if row.crashes > SUSPECT_CRASHES:
                trial.callback(self._alone.release)
                await hand_back(self._rows - self._waiting)
            else:
                self._alone.release()
        finally:
            self._waiting.remove(row)
        if row.crashes >= SUSPECT_CRASHES:
            await row.job.store.set_crashes(row.claim, row.crashes + 1)
