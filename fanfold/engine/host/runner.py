"""The runner: claims the rows of any job, runs them on one event loop, and writes how each one ended."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import logging
import os
import re
import socket
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import Any

from fanfold.core import codec
from fanfold.core.errors import FanfoldError, MissingPlugin, RowError
from fanfold.drivers.transport import pool_in_use
from fanfold.drivers.usable import usable_providers
from fanfold.engine.host.duties import Duty
from fanfold.engine.host.host import Host
from fanfold.engine.host.job import OpenJobs, OpenMap
from fanfold.engine.host.lease import Lease
from fanfold.engine.host.outcome import Outcome, as_row_error, id_of
from fanfold.engine.host.row import Row, hand_back
from fanfold.engine.host.suspects import FATAL_CRASHES, Suspects
from fanfold.store.commits import ObjectsAway
from fanfold.store.operations import OperationFailed
from fanfold.store.types import ANY_JOB, Claim, ClaimedRow, Progress

_HEARTBEATS_PER_LEASE = 10
_RELEASE_SECONDS = 5.0
# Rows that wait for a limit are no load, but take memory.
_MOST_WAITING_ROWS, _MOST_HELD_BYTES = 4000, 128 * 2**20
# Steps and nodes have names. Chunks and the rows of a map have numbers, which do not tell causes apart.
_NAMED_PLACES = re.compile(r"node '[^']*'|^(?![^,]* \d)[^,']+(?=,|$)")
_NUMBERS = re.compile(r"\d[\d,.]*")

log = logging.getLogger("fanfold")


class Runner(Host, ABC):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._providers = usable_providers(self.settings) if self.store.on_cluster else {}
        self.lease = Lease(self.store, self.settings.lease_seconds, self._report)
        self.heartbeat = Duty(self._keep_lease, self.settings.lease_seconds / _HEARTBEATS_PER_LEASE, rest=0.05)
        self.jobs = OpenJobs(self)
        self.rows: set[Row] = set()
        self._started = time.time()
        self._tokens = itertools.count(1)
        self._claiming = 0
        self._held_bytes = 0
        self._suspects = Suspects(self, self.rows)

    @abstractmethod
    async def _perform(self, row: Row, opened: OpenMap, stored: bytes) -> Outcome:
        """Run the row's workflow on its stored input."""

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Hold a lease and an HTTP pool. On the way out, whatever `drain` has not finished is abandoned."""
        self._failure = asyncio.get_running_loop().create_future()
        await self.lease.take()
        stop_listening = self.store.listen(self._hear)
        self.spawn(self.heartbeat.keep(at_once=False))
        async with self.closing:
            await self.closing.enter_async_context(pool_in_use())
            self.closing.enter_context(self.store.waiting_out_outages())
            try:
                yield
            finally:
                self.stopping = True
                stop_listening()
                await self._abandon()
                if self.tracing:
                    await self.tracing.flush()

    async def _abandon(self) -> None:
        if self.store.outage and (unsaved := self.store.unsaved_replies):
            log.warning("%s Paid answers that are lost, and will be asked for again: %s.", self.store.outage, unsaved)
        for row in self.rows:
            row.ready = True
            row.halt()
        for chore in self._chores:
            chore.cancel()
        await asyncio.sleep(0)
        # A store that is away frees the lease by itself, in time.
        seconds = 0 if self.store.outage else _RELEASE_SECONDS
        with contextlib.suppress(TimeoutError, FanfoldError):
            await asyncio.wait_for(self.store.release_lease(self.lease.id), seconds)

    def stop(self) -> None:
        """From this moment, take no new row and begin no new attempt."""
        self.stopping = True
        for row in self.rows:
            row.stop()

    async def drain(self, seconds: float) -> None:
        """Stop, let attempts and steps in flight finish, and hand every row back."""
        self.stop()
        await hand_back(self.rows, seconds)

    @property
    def room(self) -> int:
        """The rows worth claiming now: half as many again as the slots, so that those never run dry."""
        slots, rows = self.slots, len(self.rows) + self._claiming
        if self.stopping or self.store.objects_away or self._held_bytes > _MOST_HELD_BYTES:
            return 0
        load = max(rows - self.throttled, slots.taken + slots.wanted + self._claiming)
        return min(slots.count * 3 // 2 + 1 - load, 4 * slots.count + _MOST_WAITING_ROWS - rows)

    # Rows

    async def claim(self, count: int, *, closing: int, most_out: int) -> list[asyncio.Task[None]]:
        """Claim rows as `Store.claim_rows` does, and start them. Each task ends when its row is given up."""
        if self.stopping or self.store.objects_away:
            return []
        lease, token = self.lease.id, next(self._tokens)
        by_job: dict[str, list[ClaimedRow]] = defaultdict(list)
        self._claiming += count
        try:
            for row in await self.store.claim_rows(lease, token, count, closing=closing, most_out=most_out):
                by_job[row.job].append(row)
            started = await asyncio.gather(*(self._start(*each, lease, token) for each in by_job.items()))
        finally:
            self._claiming -= count
        return list(itertools.chain.from_iterable(started))

    async def _start(self, job_id: str, claimed: list[ClaimedRow], lease: str, token: int) -> list[asyncio.Task[None]]:
        try:
            job, loaded = await asyncio.gather(
                self.jobs.open(job_id), self.store.load_claimed(job_id, [row.row for row in claimed])
            )
            if job is None:
                return []
            maps = {map_id: await job.map(map_id) for map_id in {row.map for row in claimed}}
        except OperationFailed as error:
            await self._set_aside([Claim(job_id, row.row, lease, token) for row in claimed], error)
            return []
        except ObjectsAway:
            claims = [Claim(job_id, row.row, lease, token) for row in reversed(claimed)]
            await asyncio.gather(*(self.store.park_row(claim, ready=True) for claim in claims))
            return []
        job, tasks = self.jobs.keep(job), []
        for (_, map_id, number, crashes), (stored, journal) in zip(claimed, loaded, strict=True):
            opened = maps[map_id]
            top = number if opened is None or opened.top is None else opened.top
            row = Row(job, Claim(job_id, number, lease, token), top, journal, crashes)
            row.task = task = asyncio.create_task(self._run(row, opened, stored))
            task.add_done_callback(self._forget)
            tasks.append(task)
            job.rows.add(row)
            self.rows.add(row)
            self._held_bytes += len(stored)
            if self.stopping or lease != self.lease.id:
                row.stop()
        return tasks

    async def _set_aside(self, claims: list[Claim], error: OperationFailed) -> None:
        """What the store holds of one job is damaged, which must not stop the others."""
        log.error("%s", error, extra={"where": {"job": claims[0].job}})
        await self.store.pause_job(claims[0].job, "store", str(error))
        await asyncio.gather(*(self.store.park_row(claim, ready=True) for claim in claims), return_exceptions=True)

    async def _run(self, row: Row, opened: OpenMap | None, stored: bytes) -> None:
        outcome = None
        try:
            try:
                if opened is not None:
                    work = self._run_with_care(row, opened, stored)
                    outcome = await (
                        self.tracing.row(row.job.record, row.claim, row.top, work) if self.tracing else work
                    )
            except asyncio.CancelledError as error:
                if not row.halted:
                    outcome = Outcome(_id_in(stored), error=as_row_error(error))
            except MissingPlugin as error:
                row.close()
                row.ready = True
                await self.store.pause_job(row.claim.job, "plug-in", str(error))
            # A workflow that swallowed its cancellation has not seen all its results.
            outcome = None if row.halted else outcome
            row.close()
            while row.working > 0:
                # A branch that the workflow left behind still has a call in flight, whose answer is paid for.
                await asyncio.sleep(0.05)
            if outcome and outcome.error and opened and opened.is_regroup:
                # Nobody reads these outcomes for their errors, so even one that the engine made must be counted.
                outcome.progress = outcome.progress or Progress(failures=1)
            await self._give_up(row, outcome)
        except OperationFailed as error:
            await self._set_aside([row.claim], error)
        finally:
            row.job.rows.discard(row)
            self.rows.discard(row)
            self._held_bytes -= len(stored)
            # The task refers to the row through its frame; without this, only the cycle collector would free them.
            row.task = None
            if not row.job.rows:
                self.jobs.rest(row.job)
            self.on_change()
            self.on_room()

    async def _run_with_care(self, row: Row, opened: OpenMap, stored: bytes) -> Outcome:
        if not opened.workflow:
            return Outcome(None)
        if row.crashes >= FATAL_CRASHES:
            message = f"The process running this row died {row.crashes} times, so it is not run again."
            await self.store.set_crashes(row.claim, 0)
            return Outcome(_id_in(stored), error=RowError(message, kind="crash"))
        if self.store.has_objects and row.journal and (loss := await row.face_losses()):
            return Outcome(_id_in(stored), error=loss)
        if not self._suspects.must_wait(row):
            return await self._perform(row, opened, stored)
        with contextlib.ExitStack() as row.trial:
            await self._suspects.admit(row, row.trial)
            return await self._perform(row, opened, stored)

    async def _give_up(self, row: Row, outcome: Outcome | None) -> None:
        if row.crashes:
            # A row that was stopped has not shown that it is harmless.
            self.store.set_crashes(row.claim, row.crashes if outcome is None and row.stopping else 0)
        if outcome is None:
            await self.store.park_row(row.claim, ready=row.ready)
            return
        stored = outcome.encode()
        if (error := outcome.error) is None:
            await self.store.end_row(row.claim, stored, progress=outcome.progress)
            return
        log.info("Failed: %s", error, extra={"where": {"job": row.claim.job, "row": row.top, "id": outcome.id}})
        place = ", ".join(_NAMED_PLACES.findall(error.where))[:400]
        cause = f"{error.kind}: {_NUMBERS.sub('#', error.message[:80])} {place}".strip()
        example = {"kind": error.kind, "row": outcome.id, "message": str(error)[:1000]}
        example |= {"place": place} if place else {}
        example |= {"position": row.top} if 0 <= row.top == row.claim.row else {}
        await self.store.end_row(
            row.claim, stored, cause.encode(errors="replace").decode(), codec.encode(example), outcome.progress
        )

    # The lease

    def _hear(self, news: str) -> None:
        self.jobs.hear(news)
        if news in ("", ANY_JOB):
            for line in self.lines.values():
                line.advance()
        if news:
            self.on_change()

    async def _keep_lease(self) -> None:
        if not await self.lease.renew():
            log.warning("This process has lost its lease. Its rows go back, and its answers still count.")
            lost = self.lease.id
            await self.lease.take()
            self.jobs.forget_maps()
            self._hear(ANY_JOB)
            self.spawn(self._retire(lost))
        self.on_room()

    async def _retire(self, lease: str) -> None:
        await hand_back([row for row in self.rows if row.claim.runner == lease], self.settings.lease_seconds / 2)
        await self.store.release_lease(lease)

    def _report(self) -> bytes:
        report = {"id": self.name, "host": socket.gethostname(), "pid": os.getpid(), "started": self._started}
        load = {"slots": self.slots.count, "inFlight": self.slots.taken, "rows": len(self.rows)}
        jobs: dict[str, Any] = {"jobs": list(self.hosted or ()), "waits": self.jobs.waits()}
        jobs |= {"objectsAway": self.store.objects_away} if self.store.objects_away else {}
        report |= {"providers": self._providers}
        return codec.encode({**report, **load, **jobs, "stopping": self.stopping, "models": self.measures.to_data()})


def _id_in(stored: bytes) -> Any:
    return id_of(codec.decode(stored)) if stored and not codec.is_lost(stored) else None
