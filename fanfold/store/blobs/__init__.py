"""Large values in an object store: one wrapper, in front of either back end.

A job that was submitted without it keeps everything in the store.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import math
import secrets
from collections.abc import Sequence
from typing import Any, TypeVar, cast

from fanfold.core import codec
from fanfold.core.errors import StoreError
from fanfold.store.blobs import reads
from fanfold.store.blobs.bucket import Bucket
from fanfold.store.blobs.objects import BLOCK_BYTES, LARGE_BYTES, Objects, in_background
from fanfold.store.blobs.packing import PAGE_ROWS, UNPACKED, Packer
from fanfold.store.blobs.sweeping import GRACE_SECONDS, Sweeper
from fanfold.store.blobs.writes import VALUES, Writes
from fanfold.store.commits import ObjectsAway
from fanfold.store.interface import BYTES_PER_ROW, Store, as_loaded
from fanfold.store.types import CLOSING_ROW, KEPT_ANSWERS, OBJECT_JOBS

Backend = TypeVar("Backend", bound=Store)

_CACHE_SHARE_OF_MEMORY = 0.25
_TENDING_SECONDS = 30.0
# What the store keeps for a page of inputs and one of outcomes, and for each of their blocks.
_BYTES_PER_PAGE, _BYTES_PER_BLOCK = 600, 16
_BYTES_PER_ENTRY, _BYTES_PER_SHARED_ANSWER = 100, 400

log = logging.getLogger("fanfold")


def with_objects(backend: type[Backend], url: str) -> type[Backend]:
    """The back end's class, wrapped."""
    return cast("type[Backend]", type(backend.__name__, (_WithObjects, backend), {"_url": url}))


class _WithObjects(Store):
    has_objects = True
    _url: str

    def __init__(self, *arguments: Any, **options: Any) -> None:
        bucket = Bucket(self._url)
        super().__init__(*arguments, **options)
        submit = self._plainly = super()._submit
        self._objects = Objects(self, bucket)
        self._reads = reads.Reads(submit, self._objects)
        self._writes = Writes(self, submit, self._objects)
        self.packer = Packer(self, submit, self._objects)
        self.sweeper = Sweeper(self, submit, self._objects, self.packer)
        self._is_checked = False
        self._most_cached = math.inf
        self._upkeep: asyncio.Task[None] | None = None

    def _submit(self, operation: str, /, **arguments: Any) -> asyncio.Future[Any]:
        if operation in VALUES:
            self._note(operation, arguments)
            value = arguments[VALUES[operation][0]]
            is_small = type(value) is bytes and len(value) < LARGE_BYTES and operation != "put_record"
            if self._writes.held or not is_small:
                return self._writes.submit(operation, arguments)
        elif operation in reads.OPERATIONS:
            return asyncio.create_task(getattr(self._reads, operation)(**arguments))
        elif operation == "put_rows":
            return asyncio.create_task(self._writes.put_rows(**arguments))
        elif self._writes.held and arguments.get("claim"):
            return self._writes.submit(operation, arguments)
        return self._plainly(operation, **arguments)

    def _note(self, operation: str, arguments: dict[str, Any]) -> None:
        if operation == "put_cached":
            arguments["most_bytes"] = min(arguments["most_bytes"], self._most_cached)
        elif operation == "end_row":
            job, row = arguments["claim"][:2]
            if row == CLOSING_ROW:
                self.packer.ended.add(job)
            else:
                self.packer.touched.add((job, row // PAGE_ROWS))
        elif attempt := arguments.get("attempt"):
            # A later stage bills rows that ended long ago.
            for row in (attempt.top, *attempt.sharers) if attempt.top != arguments["claim"].row else ():
                if row != CLOSING_ROW:
                    self.packer.touched.add((arguments["claim"].job, row // PAGE_ROWS))
        elif arguments.get("table") == KEPT_ANSWERS:
            self.packer.kept_bytes[arguments["job_id"]] += len(arguments["value"])

    async def _check_objects(self) -> None:
        if not self._is_checked:
            try:
                await self._objects.bind()
            except ObjectsAway as error:
                self._objects.note_outage(error)
            self._is_checked = True

    async def warnings(self) -> list[str]:
        return await super().warnings() + ([self.objects_away] if self.objects_away else [])

    async def take_lease(self, runner: str, seconds: float, report: bytes) -> None:
        await self._check_objects()
        await super().take_lease(runner, seconds, report)
        await self._fit_cache()
        self.packer.start()

    async def release_lease(self, runner: str) -> None:
        await self._writes.flush()
        await super().release_lease(runner)

    async def _fit_cache(self) -> None:
        limit = await self.memory_limit()
        self._most_cached = int(limit * _CACHE_SHARE_OF_MEMORY) if limit else math.inf

    def memory_for(self, rows: Sequence[bytes], *, batched: bool, sharing_steps: int) -> int:
        # A shared answer stays until its job ends, and each request of a provider batch until it is answered.
        held = _BYTES_PER_SHARED_ANSWER * sharing_steps * len(rows)
        held += sum(min(len(row), LARGE_BYTES) + BYTES_PER_ROW for row in rows) if batched else 0
        if (size := sum(map(len, rows))) < LARGE_BYTES:
            return held + size + _BYTES_PER_ENTRY * len(rows)
        return held + _BYTES_PER_PAGE + len(rows) + _BYTES_PER_BLOCK * min(len(rows), 1 + size // BLOCK_BYTES)

    async def create_job(self, job: str, name: str, spec: bytes) -> None:
        await self._objects.stay_bound()
        await asyncio.gather(
            self._plainly("create_job", job_id=job, name=name, body=spec, objects=True),
            self.put_record(OBJECT_JOBS, job, UNPACKED),
        )

    async def retry_job(self, job: str) -> bool:
        await self.packer.reopen(job)
        is_retried = await super().retry_job(job)
        if await self.get_record(OBJECT_JOBS, job):
            await self.put_record(OBJECT_JOBS, job, UNPACKED)
        return is_retried

    async def delete_job(self, job: str, *, with_cache: bool = True) -> None:
        await super().delete_job(job, with_cache=with_cache)
        if await self.get_record(OBJECT_JOBS, job):
            folders = [f"jobs/{job}", f"cache/{job}"] if with_cache else [f"jobs/{job}"]
            if await self._remove(*folders):
                await self.put_record(OBJECT_JOBS, job, b"")

    async def clear_cache(self) -> int:
        count = await super().clear_cache()
        await self._remove("cache")
        return count

    async def _remove(self, *folders: str) -> bool:
        if not (failure := self.objects_away):
            try:
                await self.sweeper.remove(*folders)
            except ObjectsAway as error:
                failure = str(error)
        if failure:
            log.warning("%s The objects are left for a later sweep.", failure)
        return not failure

    async def load_claimed(self, job: str, rows: Sequence[int]) -> list[tuple[bytes, dict[str, bytes]]]:
        return as_loaded(await self._reads.load_rows(job, rows, waits=False))

    async def _cached_reply(self, stored: bytes) -> bytes:
        reply = await self._objects.value(stored)
        return b"" if codec.is_lost(reply) else reply

    async def expire(self, retention_seconds: float, cache_seconds: float, staging_seconds: float = 3600) -> None:
        await super().expire(retention_seconds, cache_seconds, staging_seconds)
        # In the background, since listing a bucket can take minutes.
        self._upkeep = self._upkeep or in_background(self._keep_up())

    async def _keep_up(self) -> None:
        while True:
            with contextlib.suppress(StoreError):
                await self._fit_cache()
                # Under a new name each time, so that these are done once in their period by the whole fleet.
                if not self.objects_away and await self.take_turn("tending", secrets.token_hex(6), _TENDING_SECONDS):
                    await self.sweeper.tend_jobs()
                    if await self.take_turn("sweeping", secrets.token_hex(6), GRACE_SECONDS):
                        await self.sweeper.sweep()
            await asyncio.sleep(_TENDING_SECONDS)

    async def close(self) -> None:
        if self._upkeep:
            self._upkeep.cancel()
        await self._writes.flush()
        await self.packer.close()
        self._objects.close()
        await super().close()
