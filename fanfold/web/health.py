"""Health checks. They need no token, so they give one word and nothing of the jobs."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable
from typing import Any

from fastapi import APIRouter, Request, Response

from fanfold.client.inspection import Inspector
from fanfold.core.errors import StoreError
from fanfold.store.types import JobRecord
from fanfold.web import shapes
from fanfold.web.responses import Json
from fanfold.web.service import Served, Service

_ANSWER_SECONDS = 3
# Long enough for a worker to restart, or for an autoscaler to start the first.
_NO_WORKER_SECONDS = 120

_UNHEALTHY: dict[int | str, dict[str, Any]] = {503: {"model": shapes.Health, "description": "Unhealthy."}}
router = APIRouter(tags=["Operations"], responses=_UNHEALTHY)


class Progress:
    """Compares the jobs with how they were at the last look."""

    def __init__(self, service: Service, stall_seconds: float) -> None:
        self._service = service
        self._stall_seconds = stall_seconds
        self._marks: dict[str, tuple[int, ...]] = {}
        self._moved = time.monotonic()
        self._looking = asyncio.Lock()

    async def seconds_still(self) -> float:
        """For how long there have been rows to run, with none ending and no reply arriving."""
        async with self._looking:
            records = filter(self._service.is_responsible_for, await self._service.running_records())
            with_work = [record for record in records if record.ready + record.running]
            marks = dict(await asyncio.gather(*map(self._mark, with_work)))
            # A new job is no progress, or a stream of submissions would hide that nothing runs.
            if not self._marks or any(marks.get(job) != mark for job, mark in self._marks.items()):
                self._moved = time.monotonic()
            self._marks = marks
            return time.monotonic() - self._moved if marks else 0.0

    async def _mark(self, record: JobRecord) -> tuple[str, tuple[int, ...]]:
        replies = await Inspector(self._service, record.id).replies()
        return record.id, (record.ok, record.failed, record.batch_asks, record.tool_asks, replies)

    async def verdict(self) -> str:
        still = await self.seconds_still()
        if still > min(_NO_WORKER_SECONDS, self._stall_seconds) and not await self._service.runners():
            return "no workers"
        return "stalled" if still > self._stall_seconds else "ok"


async def _answer(verdict: Awaitable[str]) -> Response:
    try:
        status = await asyncio.wait_for(verdict, _ANSWER_SECONDS)
    except (StoreError, TimeoutError):
        status = "store unreachable"
    return Json({"status": status}, 200 if status == "ok" else 503)


@router.get("/healthz", response_model=shapes.Health)
async def check_store(service: Served) -> Response:
    """Whether the store answers. Use it to decide whether this server gets requests."""

    async def verdict() -> str:
        await service.job_ids(0, 1)
        return "ok"

    return await _answer(verdict())


@router.get("/healthz/progress", response_model=shapes.Health)
async def check_progress(request: Request) -> Response:
    """Whether work moves while there is any. Alert on it: restarting this server does not mend it."""
    return await _answer(request.app.state.progress.verdict())
