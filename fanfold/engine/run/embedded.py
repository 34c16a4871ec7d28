"""Running jobs in this process: the same runner as on a worker, claiming its rows straight from the store."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable

from fanfold.engine.attempts.courier import Courier
from fanfold.engine.run.runner import WorkflowRunner
from fanfold.store.sqlite import SqliteStore
from fanfold.store.types import ANY_JOB

# Another process may be running the same job, and does not announce each row that it makes ready.
_LOOK_SECONDS = 0.25


class Embedded:
    def __init__(self, runner: WorkflowRunner, on_end: Callable[[str], None] = lambda job: None) -> None:
        """`on_end` is called for each job once it is no longer running and no row of it is held here."""
        assert isinstance(runner.store, SqliteStore)
        self.runner = runner
        self.jobs: set[str] = set()
        runner.hosted = runner.store.hosted = self.jobs
        self._on_end = on_end
        self._changed = asyncio.Event()
        self._heard_of: set[str] = set()
        runner.on_change = runner.on_room = self._changed.set

    def add(self, job_id: str) -> None:
        self.jobs.add(job_id)
        self._hear(job_id)
        self.runner.heartbeat.prompt()

    def _hear(self, news: str) -> None:
        self._heard_of |= self.jobs if news == ANY_JOB else {news} & self.jobs
        self._changed.set()

    async def run(self) -> None:
        """Return when no job is left. Cancelling abandons calls in flight."""
        stop_listening = self.runner.store.listen(self._hear)
        try:
            async with self.runner.running():
                await self.runner.until(self._feed())
        finally:
            stop_listening()

    async def _feed(self) -> None:
        runner = self.runner
        while self.jobs:
            self._changed.clear()
            slots, room = runner.slots.count, runner.room
            # Rows are claimed many at a time, and before the slots run dry.
            if room > slots // 4 and await runner.claim(room, closing=room, most_out=4 * slots + 64):
                self._changed.set()
            await self._let_go()
            if self.jobs:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_LOOK_SECONDS):
                        await self._changed.wait()
        # From here on a job that is added needs another runner.
        runner.stopping = True

    async def _let_go(self) -> None:
        tending = self.runner.part(Courier).tending
        if not (still := [job for job in self._heard_of - tending if not self.runner.jobs.has_rows(job)]):
            return
        self._heard_of.difference_update(still)
        for job, record in zip(still, await asyncio.gather(*map(self.runner.store.job, still)), strict=True):
            if (record is None or record.status != "running") and job not in self._heard_of:
                self.jobs.discard(job)
                self._on_end(job)


async def run_embedded(runner: WorkflowRunner, job_id: str) -> None:
    embedded = Embedded(runner)
    embedded.add(job_id)
    await embedded.run()
