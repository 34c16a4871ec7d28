"""The deployment as a whole: its store, its load, and the jobs that run in this process."""

from __future__ import annotations

import asyncio
import contextlib
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from fanfold.client.hosting import Hosting
from fanfold.client.records import Records
from fanfold.client.status import live_runners
from fanfold.core.settings import Settings
from fanfold.engine.host.duties import turn
from fanfold.store.interface import Store
from fanfold.store.opening import as_configured
from fanfold.store.types import JobRecord

_FRESH_SECONDS = 1.0
_AMPLE = 100
_LOOK_SECONDS, _MOST_LOOKS_A_SECOND = 0.25, 200


def open_store(settings: Settings) -> Store:
    if settings.redis_url:
        from fanfold.store.redis import RedisStore

        return as_configured(RedisStore, settings)(settings.redis_url.get_secret_value(), settings.namespace)
    from fanfold.store.sqlite import SqliteStore

    return as_configured(SqliteStore, settings)(settings.home.expanduser())


class Deployment:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._store = open_store(settings)
        self.on_cluster = self._store.on_cluster
        self.hosting = Hosting(self._store, settings)
        self._done_at: dict[str, float] = defaultdict(lambda: -math.inf)
        self._has_batches: dict[str, bool] = {}
        self._warnings: list[str] = []
        self._room: int | None = None
        self._watched: dict[str, set[asyncio.Event]] = {}
        self._stop_listening: Callable[[], None] | None = None

    def records(self, table: str, *, job: str = "") -> Records:
        """Those of a `job` go when it goes."""
        return Records(self._store, table, job)

    def turn(self, duty: str, holder: str, seconds: float) -> contextlib.AbstractAsyncContextManager[bool]:
        """Gives whether a duty that one process at a time performs is this holder's, for the length of the block."""
        return turn(self._store, duty, holder, seconds)

    def waiting_out_outages(self) -> contextlib.AbstractContextManager[None]:
        """Meanwhile, a call waits for a store that is away, instead of raising StoreError."""
        return self._store.waiting_out_outages()

    @property
    def outage(self) -> str:
        return self._store.outage

    async def warnings(self) -> list[str]:
        """Check that the store answers, and say what could lose data."""
        if self._is_older("warnings", _FRESH_SECONDS):
            self._warnings, self._done_at["warnings"] = await self._store.warnings(), time.monotonic()
        return self._warnings

    async def job_ids(self, offset: int, count: int) -> list[str]:
        """Newest first."""
        return await self._store.job_ids(offset, count)

    async def record(self, job_id: str) -> JobRecord | None:
        """None until a job is sealed, and after it is deleted."""
        return await self._store.job(job_id)

    async def running_records(self) -> list[JobRecord]:
        records = await asyncio.gather(*map(self._store.job, await self._store.running_jobs()))
        return [record for record in records if record and record.status == "running"]

    async def runners(self) -> list[dict[str, Any]]:
        """The latest report of each live runner."""
        return await live_runners(self._store)

    async def discard(self, job_id: str) -> None:
        """Remove a job that may be only staged, so that it can never be sealed."""
        await self._store.delete_job(job_id)

    async def keep_running(self, record: JobRecord, on_end: Callable[[], None] | None = None) -> bool:
        """Embedded, see that a running job is run in this process. Gives whether this process is at work on it."""
        return await self.hosting.keep_running(record, on_end)

    async def find_lost_calls(self) -> None:
        """With no worker left, nobody else would find that the calls in flight are lost."""
        if self._is_older("reap", min(1, self.settings.lease_seconds / 4)):
            self._done_at["reap"] = time.monotonic()
            await self._store.reap(self.settings.lease_seconds)

    async def close(self) -> None:
        await self._store.close()

    def _is_older(self, act: str, seconds: float) -> bool:
        return time.monotonic() - self._done_at[act] > seconds

    async def _room_for(self, size: int, *, afresh: bool = False) -> int | None:
        """The bytes that a new job may take. Among many small jobs, a recent figure will do while it is ample."""
        if afresh or self._is_older("room", _FRESH_SECONDS) or (self._room is not None and self._room < _AMPLE * size):
            self._room, self._done_at["room"] = await self._store.room(), time.monotonic()
        return self._room

    @contextlib.contextmanager
    def _watching(self, job_id: str) -> Iterator[asyncio.Event]:
        """An event that is set by news of the job. One listener serves all who wait."""
        self._stop_listening = self._stop_listening or self._store.listen(self._hear)
        self._watched.setdefault(job_id, set()).add(changed := asyncio.Event())
        try:
            yield changed
        finally:
            self._watched[job_id].remove(changed)
            if not self._watched[job_id]:
                del self._watched[job_id]
            if not self._watched and self._stop_listening is not None:
                self._stop_listening()
                self._stop_listening = None

    def _hear(self, news: str) -> None:
        for changed in self._watched.get(news, ()):
            changed.set()

    async def _until_news(self, changed: asyncio.Event) -> None:
        """News may be lost, so this also returns by itself: less often when many jobs are waited for."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(max(_LOOK_SECONDS, len(self._watched) / _MOST_LOOKS_A_SECOND)):
                await changed.wait()
