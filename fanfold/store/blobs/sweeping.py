"""Removing objects: those of a deleted job, and orphans, which nothing in the store refers to."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import time
from collections import defaultdict
from collections.abc import Sequence

from fanfold.core import codec
from fanfold.store.blobs.bucket import Refused
from fanfold.store.blobs.objects import Objects, target_of
from fanfold.store.blobs.packing import PACKED, UNPACKED, Packer, pages_of
from fanfold.store.blobs.reads import Reads
from fanfold.store.blobs.writes import Submit, read_job
from fanfold.store.interface import Store
from fanfold.store.types import FINISHED, OBJECT_JOBS, as_text

GRACE_SECONDS = 3600.0
"""A younger object is left alone: its reference may be on its way, or a reader may still hold an old one."""
_SWEPT = b"swept"
_AT_ONCE = 500


def _named_in(stored: Sequence[bytes]) -> set[str]:
    return {target[0].name for target in map(target_of, stored) if target}


class Sweeper:
    def __init__(self, store: Store, submit: Submit, objects: Objects, packer: Packer) -> None:
        self._store, self._submit, self._objects, self._packer = store, submit, objects, packer
        self._bucket = objects.bucket

    async def remove(self, *folders: str) -> None:
        for folder in folders if (root := await self._objects.folder_to_clear()) else ():
            await self._bucket.remove_folder(f"{root}/{folder}")

    async def _remove_if_gone(self, job: str) -> None:
        """One that is being staged has a spec."""
        if not await self._store.spec(job):
            with contextlib.suppress(Refused):
                await self.remove(f"jobs/{job}")
                await self._store.put_record(OBJECT_JOBS, job, b"")

    async def tend_jobs(self, grace: float = GRACE_SECONDS) -> None:
        """Take each job that has ended through its states: unpacked, packed, swept."""
        listed = {job: state async for job, state in self._store.scan_records(OBJECT_JOBS) if state != _SWEPT}
        records = await asyncio.gather(*(read_job(self._submit, job) for job in listed))
        before = time.time() - grace
        for (job, state), found in zip(listed.items(), records, strict=True):
            if not found:
                await self._remove_if_gone(job)
            elif state == UNPACKED and found and as_text(found["status"]) in FINISHED:
                await self._packer.finish(job)
            elif state == PACKED and 0 < found.get("finished", 0) <= before and await self._sweep_job(job, grace):
                await self._store.put_record(OBJECT_JOBS, job, _SWEPT, replacing=PACKED)

    async def sweep(self, grace: float = GRACE_SECONDS) -> None:
        """What deletions have left, and replies that the cache has let go."""
        if not (root := await self._objects.folder_to_clear()):
            return
        # A job is created before its first object, so one that is listed here and unknown afterwards is gone.
        jobs = {name.rpartition("/")[2] for name in await self._bucket.names(f"{root}/jobs", deep=False)}
        jobs |= {job async for job, _ in self._store.scan_records(OBJECT_JOBS)}
        for job in jobs - {"jobs"}:
            if not await read_job(self._submit, job):
                await self._remove_if_gone(job)
        replies = (await self._listed("cache", grace))[0]["reply"]
        for start in range(0, len(replies), _AT_ONCE):
            some = replies[start : start + _AT_ONCE]
            cached = await asyncio.gather(*(self._submit("get_cached", job_id="", key=key) for key, _ in some))
            await self._remove_others(some, _named_in(cached))

    async def _listed(self, folder: str, grace: float) -> tuple[defaultdict[str, list[tuple[str, str]]], bool]:
        """The row or key and the name of each object that is old enough, by kind. Also whether all are."""
        root, before = await self._objects.folder(), time.time() - grace
        found, is_all = defaultdict(list), True
        for path in await self._bucket.names(f"{root}/{folder}"):
            parts = path.rpartition("/")[2].split(".")
            if len(parts) == 4 and parts[2].isdecimal():
                if int(parts[2]) <= before:
                    found[parts[0]].append((parts[1], path.removeprefix(f"{root}/")))
                else:
                    is_all = False
        return found, is_all

    async def _remove_others(self, listed: Sequence[tuple[str, str]], wanted: set[str]) -> None:
        orphans = [name for _, name in listed if name not in wanted]
        if orphans and (root := await self._objects.folder_to_clear()):
            await self._bucket.remove([f"{root}/{name}" for name in orphans])

    async def _sweep_job(self, job: str, grace: float) -> bool:
        """Pages that were packed anew, the journals of rows that ended well, and the maps that went with them."""
        listed, is_all = await self._listed(f"jobs/{job}", grace)
        for kind in ("inputs", "ended", "records"):
            if listed[kind]:
                await self._remove_others(listed[kind], {each.name async for each in pages_of(self._submit, job, kind)})
        for kind, start in itertools.chain.from_iterable(
            ((kind, start) for start in range(0, len(listed[kind]), _AT_ONCE)) for kind in ("journal", "outcome")
        ):
            some = listed[kind][start : start + _AT_ONCE]
            rows = [int(row) for row, _ in some]
            if kind == "journal":
                loaded = await self._submit("load_rows", job_id=job, rows=rows)
                stored = [entry for _, journal in loaded for entry in journal[1::2]]
            else:
                stored = await Reads(self._submit, self._objects).stored_outcomes(job, rows)
            # A lost page may yet be restored, with its references.
            if not any(map(codec.is_lost, stored)):
                await self._remove_others(some, _named_in(stored))
        return is_all
