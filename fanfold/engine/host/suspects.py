"""Finding the row that kills its runner, among all those that the runner held when it died."""

from __future__ import annotations

import asyncio
import contextlib
from typing import TYPE_CHECKING

from fanfold.engine.host.row import Row
from fanfold.store.types import SUSPECT_CRASHES

if TYPE_CHECKING:
    from fanfold.engine.host.runner import Runner

# Suspects are tried a few at a time. Those that meet a further crash are tried alone, and one that dies alone fails.
FATAL_CRASHES = SUSPECT_CRASHES + 2
_TRIED_TOGETHER = 8


class Suspects:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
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
                with self._runner.throttling():
                    await self._group.acquire()
                trial.callback(self._group.release)
            await self._alone.acquire()
            if row.crashes > SUSPECT_CRASHES:
                trial.callback(self._alone.release)
                await self._runner.hand_back([other for other in self._runner.rows() if other not in self._waiting])
            else:
                self._alone.release()
        finally:
            self._waiting.remove(row)
        if row.crashes >= SUSPECT_CRASHES:
            await row.job.store.set_crashes(row.claim, row.crashes + 1)
