"""Moving what has ended out of the store: pages of outcomes with their tallies, and the answers kept for a retry.

Each process packs the pages that it has written to, so packing keeps pace with a fleet of any size.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator
from typing import Any

from fanfold.core.errors import StoreError
from fanfold.store.blobs.objects import LARGE_BYTES, Objects, Page, in_background
from fanfold.store.blobs.reads import added
from fanfold.store.blobs.writes import Submit, read_job
from fanfold.store.interface import Store
from fanfold.store.types import FINISHED, KEPT_ANSWERS, OBJECT_JOBS, SHARED_ANSWERS, as_text

PAGE_ROWS = 1000
UNPACKED, PACKED = b"unpacked", b"packed"
_LOOK_SECONDS, _QUIET_SECONDS, _IDLE_SECONDS, _TURN_SECONDS = 0.5, 1.0, 60.0, 60.0
_NEARLY_FULL, _MUCH_BYTES, _ARCHIVE_BYTES = 900, 2**20, 4 * 2**20
_BYTES_IN_THE_STORE = 100
"""What an outcome, a tally or a record takes there beyond its own bytes."""
_CLOSING_SECONDS = 10.0

log = logging.getLogger("fanfold")


async def pages_of(submit: Submit, job: str, kind: str) -> AsyncIterator[Page]:
    start = 0
    while found := await submit("pages", job_id=job, kind=kind, start=start, count=1000):
        for _, body in found:
            yield Page.decode(body)
        start = found[-1][0] + 1


class Packer:
    def __init__(self, store: Store, submit: Submit, objects: Objects) -> None:
        self._store, self._submit, self._objects = store, submit, objects
        self._name = secrets.token_hex(6)
        self.touched: set[tuple[str, int]] = set()
        """The pages, by job and number, that were written to since the last look."""
        self.kept_bytes: Counter[str] = Counter()
        self.ended: set[str] = set()
        self._due: dict[tuple[str, int], tuple[float, bool]] = {}
        """When to look at a page, and whether it has been idle by then."""
        self._task: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()

    def start(self) -> None:
        self._task = self._task or in_background(self._keep())

    async def close(self) -> None:
        """What is left is packed when its job ends, or by a later sweep."""
        self._closing.set()
        if self._task:
            await asyncio.wait([self._task], timeout=0 if self._store.outage else _CLOSING_SECONDS)
            self._task.cancel()

    async def _keep(self) -> None:
        is_last = False
        while not is_last:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), _LOOK_SECONDS)
            is_last = self._closing.is_set()
            try:
                await self._look()
            except StoreError as error:
                log.debug("Packing waits: %s", error)

    async def _look(self) -> None:
        now, store = time.monotonic(), self._store
        self._due |= dict.fromkeys(self.touched, (now + _QUIET_SECONDS, False))
        self.touched.clear()
        if store.objects_away:
            return
        # Most jobs are small, and one commit shows that of them all.
        due = [key for key, (then, _) in self._due.items() if then <= now and not self._closing.is_set()]
        ids = list({job for job, _ in due} | self.kept_bytes.keys())
        jobs = dict(zip(ids, await asyncio.gather(*(read_job(self._submit, job) for job in ids)), strict=True))
        for key in due:
            (job, number), is_idle = key, self._due[key][1]
            if not jobs[job].get("objects") or as_text(jobs[job]["status"]) in FINISHED:
                del self._due[key]
            elif not await store.take_turn(f"packing {job} {number}", self._name, _QUIET_SECONDS):
                self._due[key] = now + _QUIET_SECONDS, is_idle
            elif await self.pack(job, number, unless_sparse=not is_idle):
                del self._due[key]
            else:
                self._due[key] = now + _IDLE_SECONDS, True
        for job in self.kept_bytes.keys() & jobs.keys():
            # Only a later generation reads them.
            if not jobs[job].get("objects") or jobs[job]["generation"] or as_text(jobs[job]["status"]) != "running":
                del self.kept_bytes[job]
            elif self.kept_bytes[job] >= _MUCH_BYTES and await store.take_turn(f"archiving {job}", self._name, 5):
                del self.kept_bytes[job]
                await self._archive(job, KEPT_ANSWERS, 0)
        ended, self.ended = list(self.ended), set()
        for start in range(0, len(ended), 8):
            await asyncio.gather(*map(self.finish, ended[start : start + 8]))

    async def pack(self, job: str, number: int, *, unless_sparse: bool = False) -> bool:
        """False if the page should be looked at again."""
        between = {"job_id": job, "start": number * PAGE_ROWS, "stop": (number + 1) * PAGE_ROWS}
        fingerprint, body, outcomes, tallies = await self._submit("loose_rows", **between)
        counts = sum(map(bool, outcomes)), sum(map(bool, tallies))
        size = sum(map(len, outcomes)) + _BYTES_IN_THE_STORE * sum(counts)
        if unless_sparse and max(counts) < _NEARLY_FULL and size < _MUCH_BYTES:
            return not size
        if size < LARGE_BYTES:
            return True
        rows: list[Any] = list(zip(outcomes, tallies, strict=True))
        for at, old in (await self._objects.rows([(0, body)] if body else [], range(PAGE_ROWS), waits=False)).items():
            if isinstance(old, str):
                # It may yet be restored, so it is not replaced.
                return True
            rows[at] = outcomes[at] or old[0], added(old[1], tallies[at])
        sizes = [len(outcome) + 50 for outcome, _ in rows]
        page = await self._objects.write("jobs", job, f"ended.{between['start']}", rows, sizes)
        return bool(await self._submit("pack_rows", **between, fingerprint=as_text(fingerprint), body=page.encode()))

    async def finish(self, job: str) -> None:
        """Pack all that is left of a job that has ended."""
        found, store = await read_job(self._submit, job), self._store
        if not found.get("objects") or as_text(found["status"]) not in FINISHED or found["running"]:
            return
        if not await store.take_turn(f"packing {job}", self._name, _TURN_SECONDS):
            return
        is_whole = True
        # A job of a few rows has too little to be worth an object.
        for number in range(-(-found["next_row"] // PAGE_ROWS)) if found["next_row"] > 1 else ():
            is_whole &= await self.pack(job, number) or await self.pack(job, number)
        for table in map(as_text, await self._submit("tables", job_id=job)):
            if table == KEPT_ANSWERS or table.startswith(SHARED_ANSWERS):
                await self._archive(job, table, found["generation"])
        if is_whole and (await read_job(self._submit, job)).get("generation") == found["generation"]:
            await store.put_record(OBJECT_JOBS, job, PACKED, replacing=UNPACKED)
        await store.take_turn(f"packing {job}", self._name, 0)

    async def _archive(self, job: str, table: str, generation: int) -> None:
        records: dict[str, bytes] = {}
        cursor, size = "", 0
        while True:
            cursor, found = await self._submit("scan_records", job_id=job, table=table, cursor=as_text(cursor))
            records |= {as_text(key): value for key, value in found}
            size += sum(len(value) + _BYTES_IN_THE_STORE for _, value in found)
            if size >= (_ARCHIVE_BYTES if cursor else LARGE_BYTES):
                body = (await self._objects.write("jobs", job, "records.0", [[table, records]], [size])).encode()
                given = {"keys": list(records), "values": list(records.values()), "body": body}
                if not await self._submit("archive_records", job_id=job, generation=generation, table=table, **given):
                    return
                records, size = {}, 0
            if not cursor:
                return

    async def reopen(self, job: str) -> None:
        """Before a retry: bring back the answers that it will look up one by one."""
        if not (found := await read_job(self._submit, job)).get("objects"):
            return
        await self._store.put_record("archive", "reopened", str(found["generation"]).encode(), job=job)
        # The newest first, since nothing that is there is replaced.
        for page in reversed([page async for page in pages_of(self._submit, job, "records")]):
            [(_, block)] = page.spans()
            if isinstance(values := await self._objects.read(block, waits=False), str):
                log.warning("%s. The answers that it held are asked for again where a retry needs them.", values)
                continue
            if (room := await self._store.room()) is not None and room < 2 * _ARCHIVE_BYTES:
                raise StoreError("A retry needs the job's kept answers back in Redis, which is full. Raise maxmemory.")
            [(table, records)] = values
            put = {"job_id": job, "table": table, "replacing": b""}
            await asyncio.gather(*(self._submit("put_record", **put, key=k, value=v) for k, v in records.items()))
        await self._submit("drop_pages", job_id=job, kind="records")
