"""The runner: claims rows, runs their workflows on one event loop, and writes how each one ended."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import logging
import os
import re
import secrets
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Mapping
from typing import Any, NamedTuple

from fanfold.core import codec
from fanfold.core.errors import FanfoldError, RowError
from fanfold.core.messages import Reply
from fanfold.core.settings import Settings
from fanfold.drivers.base import Driver
from fanfold.drivers.transport import pool_in_use
from fanfold.engine.attempts.limiter import Limiter
from fanfold.engine.attempts.servers import Servers
from fanfold.engine.host.job import OpenJob, OpenMap
from fanfold.engine.host.journal import reply_to_data
from fanfold.engine.host.lease import Lease
from fanfold.engine.host.measures import Measures
from fanfold.engine.host.plan import Plan
from fanfold.engine.host.row import Row
from fanfold.engine.host.suspects import FATAL_CRASHES, Suspects
from fanfold.engine.host.waiting import Slots
from fanfold.engine.run.context import Run
from fanfold.engine.run.maps import Outcome, as_row_error, id_of, run_to_outcome
from fanfold.engine.run.registry import MissingPlugin, Workflow
from fanfold.store.interface import Store
from fanfold.store.types import Claim, ClaimedRow

_HEARTBEATS_PER_LEASE = 10
_RELEASE_SECONDS = 5.0
_NUMBERS = re.compile(r"\d[\d,.]*")

log = logging.getLogger("fanfold")


class Provider(NamedTuple):
    limiter: Limiter
    servers: Servers


class Runner:
    rehearsing = False
    """Whether the replies are stand-ins, so that no step may have an effect outside."""

    def __init__(
        self,
        store: Store,
        settings: Settings,
        slots: int,
        *,
        drivers: Mapping[str, Driver] | None = None,
        workflows: Mapping[str, Workflow] | None = None,
        direct: bool = False,
    ) -> None:
        """`drivers` and `workflows` are live objects that stand in for names. `direct` runs every map in place."""
        self.store = store
        self.settings = settings
        self.slots = Slots(slots)
        self.direct = direct
        self.measures = Measures()
        self.stopping = False
        self.only_job = ""
        """The job that an embedded runner serves. A worker serves all."""
        self.on_change: Callable[[str], None] = lambda job: None
        """Called with a job's id when it may have new ready rows, and with "" when only the load has dropped."""
        self.lease = Lease(store, settings.lease_seconds, self._report)
        self.jobs: dict[str, OpenJob] = {}
        self._name = secrets.token_hex(6)
        self._started = time.time()
        self._drivers = dict(drivers or {})
        self._opened_drivers: list[Driver] = []
        self._workflows = workflows or {}
        self._providers: dict[str, Provider] = {}
        self._tokens = itertools.count(1)
        self._attempt_numbers = itertools.count(1)
        self._tasks: set[asyncio.Task[None]] = set()
        self._throttled = 0
        self._claiming = 0
        self._suspects = Suspects(self)
        self._failure: asyncio.Future[None]
        self._chores: set[asyncio.Task[None]] = set()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Hold a lease and an HTTP pool. On the way out, whatever `drain` has not finished is abandoned."""
        self._failure = asyncio.get_running_loop().create_future()
        await self.lease.take()
        stop_listening = self.store.listen(self._hear)
        self.spawn(self._keep_lease())
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(pool_in_use())
            stack.enter_context(self.store.waiting_out_outages())
            try:
                yield
            finally:
                self.stopping = True
                stop_listening()
                for row in self.rows():
                    row.ready = True
                    row.halt()
                for chore in self._chores:
                    chore.cancel()
                await asyncio.sleep(0)
                # A store that is away frees the lease by itself, in time.
                seconds = 0 if self.store.outage else _RELEASE_SECONDS
                with contextlib.suppress(TimeoutError, FanfoldError):
                    await asyncio.wait_for(self.store.release_lease(self.lease.id), seconds)
                for provider in self._providers.values():
                    provider.limiter.close()
                for driver in self._opened_drivers:
                    await driver.close()

    async def drain(self, seconds: float) -> None:
        """Take nothing new, let attempts and steps in flight finish, and hand every row back."""
        self.stopping = True
        await self.hand_back(self.rows(), seconds)

    def spawn(self, chore: Coroutine[Any, Any, None]) -> None:
        """Run background work for as long as the runner does. If it raises, so does `until`."""
        task = asyncio.create_task(chore)
        self._chores.add(task)
        task.add_done_callback(self._forget)

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._chores.discard(task)
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not (self._failure.done() or self.stopping):
            self._failure.set_exception(error)

    async def until(self, work: Coroutine[Any, Any, Any]) -> None:
        """Await `work`, unless the runner meets a fault of its own first, such as a store that refuses it."""
        task = asyncio.create_task(work)
        try:
            done, _ = await asyncio.wait([task, self._failure], return_when=asyncio.FIRST_COMPLETED)
        finally:
            task.cancel()
        done.pop().result()

    # Load

    @property
    def row_count(self) -> int:
        return len(self._tasks) + self._claiming

    @property
    def load(self) -> int:
        """The work that could use a slot now. Queries that wait for a limit or a backoff do not count."""
        return max(self.row_count - self._throttled, self.slots.taken + self.slots.wanted + self._claiming)

    @contextlib.contextmanager
    def throttling(self) -> Iterator[None]:
        self._throttled += 1
        self.on_change("")
        try:
            yield
        finally:
            self._throttled -= 1

    # What rows share

    def driver(self, name: str) -> Driver:
        if name not in self._drivers:
            from fanfold.drivers.providers import open_driver

            self._drivers[name] = open_driver(name, self.settings)
            self._opened_drivers.append(self._drivers[name])
        return self._drivers[name]

    def provider(self, driver: Driver) -> Provider:
        key = f"{driver.name} {driver.servers}"
        if key not in self._providers:
            patience = 0.0 if self.direct else self.settings.outage_seconds
            self._providers[key] = Provider(Limiter(self.store, driver), Servers(driver.servers, patience))
        return self._providers[key]

    def cache(self, job_id: str, key: str, reply: Reply) -> Awaitable[int]:
        most_bytes = int(self.settings.cache_megabytes * 2**20)
        return self.store.put_cached(job_id, key, codec.encode(reply_to_data(reply)), most_bytes)

    def next_attempt_id(self) -> str:
        return f"{self._name}.{next(self._attempt_numbers)}"

    # Rows

    async def run_slice(self, job_id: str, count: int) -> list[asyncio.Task[None]]:
        """Claim up to `count` of a job's ready rows and start them. Each task ends when its row is given up."""
        if self.stopping:
            return []
        lease, token = self.lease.id, next(self._tokens)
        self._claiming += count
        try:
            if not (claimed := await self.store.claim_rows(job_id, lease, token, count)):
                return []
            job, loaded = await asyncio.gather(
                self.open_job(job_id), self.store.load_rows(job_id, [row.row for row in claimed])
            )
            if job is None:
                return []
            opened = {map_id: await job.map(map_id) for map_id in {row.map for row in claimed}}
        finally:
            self._claiming -= count
        job = self.jobs.setdefault(job_id, job)
        return [
            self._start(job, opened[row.map], Claim(job_id, row.row, lease, token), row, *stored)
            for row, stored in zip(claimed, loaded, strict=True)
        ]

    async def open_job(self, job_id: str) -> OpenJob | None:
        if job := self.jobs.get(job_id):
            await job.refresh()
            return job
        record, plan = await asyncio.gather(self.store.job(job_id), self.store.spec(job_id))
        return self.jobs.setdefault(job_id, OpenJob(self, record, Plan.decode(plan))) if record and plan else None

    def _start(
        self, job: OpenJob, opened: OpenMap | None, claim: Claim, claimed: ClaimedRow, stored: bytes, journal: Any
    ) -> asyncio.Task[None]:
        row = Row(
            job, claim, claim.row if opened is None or opened.top is None else opened.top, journal, claimed.crashes
        )
        row.task = task = asyncio.create_task(self._run(row, opened, stored))
        job.rows.add(row)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        if self.stopping or claim.runner != self.lease.id:
            row.stop()
        return task

    async def _run(self, row: Row, opened: OpenMap | None, stored: bytes) -> None:
        job, outcome = row.job, None
        try:
            try:
                if opened is not None:
                    outcome = await self._run_workflow(row, opened, codec.decode(stored) if stored else None)
            except asyncio.CancelledError as error:
                if not row.halted:
                    outcome = Outcome(id_of(codec.decode(stored)) if stored else None, error=as_row_error(error))
            except MissingPlugin as error:
                row.close()
                row.ready = True
                await self.store.pause_job(job.id, "plug-in", str(error))
            # A workflow that swallowed its cancellation has not seen all its results.
            outcome = None if row.halted else outcome
            row.close()
            while row.working > 0:
                # A branch that the workflow left behind still has a call in flight, whose answer is paid for.
                await asyncio.sleep(0.05)
            await self._give_up(row, outcome)
        finally:
            job.rows.discard(row)
            # The task refers to the row through its frame; without this, only the cycle collector would free them.
            self._tasks.discard(row.task)
            row.task = None
            self.on_change(job.id)

    async def _run_workflow(self, row: Row, opened: OpenMap, given: Any) -> Outcome:
        if not opened.workflow:
            return Outcome(None)
        if row.crashes >= FATAL_CRASHES:
            message = f"The process running this row died {row.crashes} times, so it is not run again."
            await self.store.set_crashes(row.claim, 0)
            return Outcome(id_of(given), error=RowError(message, kind="crash"))
        try:
            function, shared = opened.prepared(self._workflows)
        except Exception as error:
            if isinstance(error, MissingPlugin):
                raise
            return Outcome(id_of(given), error=as_row_error(error))
        run = Run(row, f"{opened.path}/{row.claim.row - opened.first}" if opened.path else "")
        if not self._suspects.must_wait(row):
            return await run_to_outcome(run, function, given, shared)
        with contextlib.ExitStack() as row.trial:
            await self._suspects.admit(row, row.trial)
            return await run_to_outcome(run, function, given, shared)

    async def _give_up(self, row: Row, outcome: Outcome | None) -> None:
        if row.crashes:
            # A row that was stopped has not shown that it is harmless.
            self.store.set_crashes(row.claim, row.crashes if outcome is None and row.stopping else 0)
        if outcome is None:
            await self.store.park_row(row.claim, ready=row.ready)
            return
        stored = outcome.encode()
        if (error := outcome.error) is None:
            await self.store.end_row(row.claim, stored)
            return
        log.info("Failed: %s", error, extra={"where": {"job": row.claim.job, "row": row.top, "id": outcome.id}})
        cause = f"{error.kind}: {_NUMBERS.sub('#', error.message[:80])}".encode(errors="replace").decode()
        example = codec.encode({"kind": error.kind, "row": outcome.id, "message": str(error)[:1000]})
        await self.store.end_row(row.claim, stored, cause, example)

    def rows(self) -> list[Row]:
        return [row for job in self.jobs.values() for row in job.rows]

    async def hand_back(self, rows: list[Row], seconds: float | None = None) -> None:
        """Give rows up once their attempts and steps in flight are saved, and wait for that."""
        for row in rows:
            row.stop()
        if tasks := {row.task for row in rows if row.task}:
            await asyncio.wait(tasks, timeout=seconds)

    # The lease

    def _hear(self, news: str) -> None:
        if news in self.jobs:
            self.spawn(self.jobs[news].refresh())
        for job in self.jobs.values():
            for line in job.lines.values():
                line.advance()
        self.on_change(news)

    async def _keep_lease(self) -> None:
        while True:
            await asyncio.sleep(self.settings.lease_seconds / _HEARTBEATS_PER_LEASE)
            if not await self.lease.renew():
                log.warning("This process has lost its lease. Its rows go back, and its answers still count.")
                lost = self.lease.id
                await self.lease.take()
                for job in self.jobs.values():
                    job.forget_maps()
                self.spawn(self._retire(lost))
            await asyncio.gather(*(job.refresh() for job in self.jobs.values()))
            self.on_change("")
            running = set(await self.store.running_jobs())
            self.jobs = {job.id: job for job in self.jobs.values() if job.rows or job.id in running}

    async def _retire(self, lease: str) -> None:
        rows = [row for row in self.rows() if row.claim.runner == lease]
        await self.hand_back(rows, self.settings.lease_seconds / 2)
        await self.store.release_lease(lease)

    def _report(self) -> bytes:
        report = {"id": self._name, "host": socket.gethostname(), "pid": os.getpid(), "started": self._started}
        load = {"slots": self.slots.count, "inFlight": self.slots.taken, "rows": self.row_count}
        waits = {job.id: job.waits() for job in self.jobs.values() if job.rows}
        state = {"stopping": self.stopping, "job": self.only_job, "waits": waits, "models": self.measures.to_data()}
        return codec.encode({**report, **load, **state})
