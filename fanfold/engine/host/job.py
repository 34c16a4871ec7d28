"""The jobs that a host has open: each one's plan, controls, drivers and maps."""

from __future__ import annotations

import asyncio
import functools
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn, Protocol, TypeVar

from fanfold.core import codec
from fanfold.core.errors import InputError, QueryError
from fanfold.core.options import Controls
from fanfold.drivers.base import Driver
from fanfold.engine.host.host import Host
from fanfold.engine.host.plan import Plan
from fanfold.engine.host.waiting import Line, Slots
from fanfold.store.types import ANY_JOB, CLOSING_MAP, CLOSING_ROW, ROWS_MAP, JobRecord

Prepared = TypeVar("Prepared")

_MOST_OPEN_MAPS = 256
_MOST_RESTING_JOBS = 512
_MOST_PLANS = 32


class HandBack(BaseException):
    """Inside the engine: this operation cannot go on here and now, so its row must become ready again."""


class _Stoppable(Protocol):
    def stop(self) -> None: ...


@dataclass(slots=True)
class OpenMap:
    workflow: str
    shared: Any
    first: int = 0
    top: int | None = None
    """The top-level row that it is nested in."""
    path: str = ""
    is_regroup: bool = False
    prepared: Any = None
    """What its first row here has made of the workflow and its shared arguments."""
    made: dict[Any, Any] = field(default_factory=dict)


def _open_plan(stored: bytes) -> tuple[Plan, dict[str, OpenMap]]:
    plan = Plan.decode(stored)
    closing = OpenMap(plan.closing_workflow, plan.shared, CLOSING_ROW)
    return plan, {ROWS_MAP: OpenMap(plan.row_workflow, plan.shared), CLOSING_MAP: closing}


class OpenJob:
    def __init__(self, host: Host, record: JobRecord, plan: Plan, own_maps: dict[str, OpenMap]) -> None:
        self.id = record.id
        self.host = host
        self.store = host.store
        self.plan = plan
        self.record = record
        self.controls = Controls.decode(record.controls)
        self.rows: set[_Stoppable] = set()
        self.slots = Slots(host.default_concurrency) if host.default_concurrency else None
        """They hold while it sets no concurrency of its own."""
        self.lines: dict[tuple[str, ...], Line] = {}
        """Those of the host's in which it has stood."""
        self.backing_off = 0
        self._maps: dict[str, OpenMap] = {}
        self._own_maps = own_maps

    async def refresh(self) -> None:
        record = await self.store.job(self.id)
        if record is not None:
            if record.revision != self.record.revision:
                self.controls = Controls.decode(record.controls)
                for line in self.lines.values():
                    line.advance()
            self.record = record
        if record is None or record.status != "running":
            for row in self.rows:
                row.stop()

    async def pause(self, kind: str, reason: str) -> NoReturn:
        """Pause the job for a cause that every row would meet, and hand the calling row back."""
        await self.store.pause_job(self.id, kind, reason)
        await self.refresh()
        raise HandBack

    async def map(self, map_id: str) -> OpenMap | None:
        """None if the row that opened it has ended since."""
        if found := self._own_maps.get(map_id) or self._maps.get(map_id):
            return found
        if (stored := await self.store.definition(self.id, map_id)) is None:
            return None
        workflow, shared, top, *rest = codec.decode(stored[1])
        if len(self._maps) >= _MOST_OPEN_MAPS:
            del self._maps[next(iter(self._maps))]
        return self._maps.setdefault(map_id, OpenMap(workflow, shared, stored[0], top, *rest))

    def prepared(self, prepare: Callable[[Any], Prepared]) -> Prepared:
        """What `prepare` makes of the plan's shared arguments, once for all the jobs with this plan."""
        made = self._own_maps[ROWS_MAP].made
        if prepare not in made:
            made[prepare] = prepare(self.plan.shared)
        prepared: Prepared = made[prepare]
        return prepared

    def model(self, role: str) -> str:
        if name := self.plan.models.get(role) or self.plan.models.get("default"):
            return name
        raise QueryError("No model is set. Give one with --model, or under `model` in the job file.", kind="model")

    async def driver(self, name: str) -> Driver:
        try:
            return self.host.driver(self.id, name)
        except InputError as error:
            await self.pause("key", f"{error} (on a worker)" if self.store.on_cluster else str(error))


class OpenJobs:
    """Those with rows here, and a few that had. A job that is not open costs the host nothing."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._jobs: dict[str, OpenJob] = {}
        self._resting: dict[str, None] = {}
        # Jobs from one file have one plan, and preparing it costs many times what a row does.
        self._open_plan = functools.lru_cache(_MOST_PLANS)(_open_plan)

    async def open(self, job_id: str) -> OpenJob | None:
        """With a record that is no older than this call. `keep` it before giving it rows."""
        if job := self._jobs.get(job_id):
            await job.refresh()
            return job
        record, plan = await asyncio.gather(self._host.store.job(job_id), self._host.store.spec(job_id))
        return self.keep(OpenJob(self._host, record, *self._open_plan(plan))) if record and plan else None

    def keep(self, job: OpenJob) -> OpenJob:
        self._resting.pop(job.id, None)
        return self._jobs.setdefault(job.id, job)

    def rest(self, job: OpenJob) -> None:
        """It has no rows here for now."""
        self._resting[job.id] = None
        if len(self._resting) > _MOST_RESTING_JOBS:
            self._close(next(iter(self._resting)))

    def _close(self, job_id: str) -> None:
        del self._resting[job_id]
        for key, line in self._jobs.pop(job_id).lines.items():
            if job_id in key and not line:
                self._host.lines.pop(key, None)

    def has_rows(self, job_id: str) -> bool:
        return job_id in self._jobs and bool(self._jobs[job_id].rows)

    def hear(self, news: str) -> None:
        for job_id in list(self._jobs) if news == ANY_JOB else {news} & self._jobs.keys():
            if job_id in self._resting:
                self._close(job_id)
            else:
                self._host.spawn(self._jobs[job_id].refresh())

    def forget_maps(self) -> None:
        """A store that has lost a map gives its rows other numbers when it is opened again."""
        for job in self._jobs.values():
            job._maps.clear()

    def waits(self) -> dict[str, dict[str, int]]:
        """For each job, how many of its queries wait for what."""
        waits: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for job in self._jobs.values():
            if job.backing_off:
                waits[job.id]["backoff"] = job.backing_off
        for line in self._host.lines.values():
            for job_id, count in line.lengths().items():
                waits[job_id][line.reason] += count
        return {job_id: dict(counts) for job_id, counts in waits.items()}
