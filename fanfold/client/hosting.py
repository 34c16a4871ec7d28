"""Running embedded jobs in the client's own process. On a cluster the workers run them, and this does nothing."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping

from fanfold.core.options import Controls
from fanfold.core.settings import Settings
from fanfold.drivers.base import Driver
from fanfold.engine.attempts.batches import Courier
from fanfold.engine.host.embedded import run_embedded
from fanfold.engine.host.measures import Measures
from fanfold.engine.host.plan import EMBEDDED_CONCURRENCY
from fanfold.engine.host.runner import Runner
from fanfold.store.interface import Store
from fanfold.store.types import JobRecord


class Hosting:
    def __init__(self, store: Store, settings: Settings) -> None:
        self.measures = Measures()
        """Of all the jobs that this process has run."""
        self.is_closing = False
        self._store = store
        self._settings = settings
        self._running: dict[str, tuple[Runner, asyncio.Task[None]]] = {}
        self._live_drivers: dict[str, Mapping[str, Driver]] = {}

    def use_drivers(self, job_id: str, drivers: Mapping[str, Driver]) -> None:
        """For a job whose models were given as Python objects."""
        if drivers:
            self._live_drivers[job_id] = drivers

    def runs(self, job_id: str) -> bool:
        return job_id in self._running

    async def keep_running(self, record: JobRecord, on_end: Callable[[], None] | None = None) -> bool:
        """See that a running job is run in this process. Gives whether this process is still at work on it."""
        if self._store.on_cluster:
            return False
        self._forget_if_ended(record.id)
        if record.id not in self._running:
            if record.status != "running" or self.is_closing:
                return False
            slots = Controls.decode(record.controls).concurrency or EMBEDDED_CONCURRENCY
            runner = Runner(self._store, self._settings, slots, drivers=self._live_drivers.get(record.id))
            runner.measures = self.measures
            self._running[record.id] = runner, asyncio.create_task(run_embedded(runner, record.id))
        if on_end and record.status != "running":
            self._running[record.id][1].add_done_callback(lambda _: on_end())
        return True

    def raise_faults(self) -> None:
        """Raises what has stopped the running of a job that nobody waits for."""
        for job_id in list(self._running):
            self._forget_if_ended(job_id)

    def _forget_if_ended(self, job_id: str) -> None:
        if job_id in self._running and self._running[job_id][1].done():
            self._running.pop(job_id)[1].result()

    async def count_crashes(self) -> None:
        """A killed run's calls in flight are known at once to be lost."""
        if not self._store.on_cluster:
            await self._store.reap(self._settings.lease_seconds)

    async def cancel_batches(self, record: JobRecord) -> None:
        """There may be no other process to see to this."""
        if record.batch_asks and not self._store.on_cluster:
            runner = Runner(self._store, self._settings, 1)
            async with runner.running():
                await Courier(runner).tend(record.id)

    async def drain(self, seconds: float) -> None:
        """Calls in flight are abandoned after `seconds`, or when this is cancelled."""
        self.is_closing = True
        running, self._running = self._running.values(), {}
        try:
            await asyncio.gather(*(runner.drain(seconds) for runner, _ in running))
        finally:
            if tasks := [task for _, task in running if task.cancel()]:
                await asyncio.wait(tasks)
