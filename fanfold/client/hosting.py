"""Running embedded jobs in the client's own process. On a cluster the workers run them, and this does nothing."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping

from fanfold.core.options import Controls
from fanfold.core.settings import Settings
from fanfold.drivers.base import Driver
from fanfold.engine.attempts.courier import Courier
from fanfold.engine.host.measures import Measures
from fanfold.engine.host.plan import EMBEDDED_CONCURRENCY
from fanfold.engine.run.embedded import Embedded
from fanfold.engine.run.runner import WorkflowRunner
from fanfold.store.interface import Store
from fanfold.store.types import JobRecord

# Each job brings the slots that it would have alone, until together they have this many.
_MOST_SHARED_SLOTS = 256


class Hosting:
    """One runner serves all the jobs, for as long as there are any."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self.measures = Measures()
        """Of all the jobs that this process has run."""
        self.is_closing = False
        self._store = store
        self._settings = settings
        self._embedded: Embedded | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._slots_of: dict[str, int] = {}
        self._jobs_by_slots: Counter[int] = Counter()
        self._on_end: dict[str, set[Callable[[], None]]] = {}
        self._live_drivers: dict[str, Mapping[str, Driver]] = {}

    def use_drivers(self, job_id: str, drivers: Mapping[str, Driver]) -> None:
        """For a job whose models were given as Python objects."""
        if drivers:
            self._live_drivers[job_id] = drivers

    def runs(self, job_id: str) -> bool:
        return job_id in self._slots_of

    async def keep_running(self, record: JobRecord, on_end: Callable[[], None] | None = None) -> bool:
        """See that a running job is run in this process. Gives whether this process is still at work on it."""
        if self._store.on_cluster:
            return False
        self.raise_faults()
        if record.status == "running" and not self.is_closing:
            self._host(record.id, Controls.decode(record.controls).concurrency or EMBEDDED_CONCURRENCY)
        if on_end and self.runs(record.id):
            self._on_end.setdefault(record.id, set()).add(on_end)
        return self.runs(record.id)

    def _host(self, job_id: str, slots: int) -> None:
        if self._embedded is None or self._embedded.runner.stopping:
            runner = WorkflowRunner(self._store, self._settings, slots)
            runner.measures, runner.live_drivers = self.measures, self._live_drivers
            runner.default_concurrency = EMBEDDED_CONCURRENCY
            self._embedded = Embedded(runner, self._ended)
            self._tasks.add(asyncio.create_task(self._run(self._embedded)))
        if self._slots_of.get(job_id) != slots:
            self._count_slots(job_id, slots)
            self._embedded.add(job_id)

    async def _run(self, embedded: Embedded) -> None:
        try:
            await embedded.run()
        finally:
            embedded.runner.stopping = True
            for job_id in list(embedded.jobs):
                self._ended(job_id)

    def _count_slots(self, job_id: str, slots: int) -> None:
        self._jobs_by_slots -= Counter([self._slots_of.pop(job_id, 0)])
        if slots:
            self._slots_of[job_id] = slots
            self._jobs_by_slots[slots] += 1
        if self._embedded and self._jobs_by_slots:
            together = min(sum(each * jobs for each, jobs in self._jobs_by_slots.items()), _MOST_SHARED_SLOTS)
            self._embedded.runner.slots.resize(max(together, *self._jobs_by_slots))

    def _ended(self, job_id: str) -> None:
        self._count_slots(job_id, 0)
        for tell in self._on_end.pop(job_id, ()):
            tell()

    def raise_faults(self) -> None:
        """Raises what has stopped the runner."""
        for task in [task for task in self._tasks if task.done()]:
            self._tasks.remove(task)
            task.result()

    async def count_crashes(self) -> None:
        """A killed run's calls in flight are known at once to be lost."""
        if not self._store.on_cluster:
            await self._store.reap(self._settings.lease_seconds)

    async def cancel_batches(self, record: JobRecord) -> None:
        """There may be no other process to see to this."""
        if record.batch_asks and not self._store.on_cluster:
            runner = WorkflowRunner(self._store, self._settings, 1, direct=True)
            runner.hosted, runner.live_drivers = (), self._live_drivers
            async with runner.running():
                await Courier(runner).tend(record.id)

    async def drain(self, seconds: float) -> None:
        """Calls in flight are abandoned after `seconds`, or when this is cancelled."""
        self.is_closing = True
        tasks, self._tasks = self._tasks, set()
        try:
            if self._embedded and self._embedded.jobs:
                await self._embedded.runner.drain(seconds)
            elif tasks:
                # It is on its way out already, and gives its lease back.
                await asyncio.wait(tasks, timeout=seconds)
        finally:
            if stopped := [task for task in tasks if task.cancel()]:
                await asyncio.wait(stopped)
