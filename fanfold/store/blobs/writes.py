"""Writes with large values: first the object, then its reference. While the object store is away they go in whole."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from fanfold.store.blobs.objects import LARGE_BYTES, Objects
from fanfold.store.commits import ObjectsAway
from fanfold.store.interface import Store
from fanfold.store.types import Claim, as_text

Submit = Callable[..., asyncio.Future[Any]]

# The argument that may be large, and the kind of object that it then goes to.
VALUES = {
    "settle_attempt": ("entry", "journal"),
    "write_journal": ("entry", "journal"),
    "record_hit": ("entry", "journal"),
    "end_row": ("outcome", "outcome"),
    "answer": ("entry", "other"),
    "ask": ("request", "other"),
    "put_cached": ("reply", "reply"),
    "put_record": ("value", "other"),
}
# A record is worth moving, along with others, once it is well over the size of a reference.
_GATHERED_FROM_BYTES = 400
_LOOK_SECONDS, _FLUSH_SECONDS = 0.5, 2.0


async def read_job(submit: Submit, job: str) -> dict[str, Any]:
    """All its fields, which are none for a job that is gone."""
    return {as_text(name): value for name, value in (await submit("job", job_id=job) or {}).items()}


class Writes:
    """A row's operations reach the store in the order in which they were made, and its end after its job's records."""

    def __init__(self, store: Store, submit: Submit, objects: Objects) -> None:
        self._store, self._submit, self._objects = store, submit, objects
        self.held: dict[Claim | str, asyncio.Future[None]] = {}
        """By row, or by job for its records: done once the latest operation that was held back is in the queue."""
        self._gathering: dict[str, tuple[list[bytes], asyncio.Task[list[bytes]]]] = {}
        self._uploads: set[asyncio.Task[Any]] = set()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._queued: set[asyncio.Future[None]] = set()
        self._is_closing = False

    def submit(self, operation: str, arguments: dict[str, Any]) -> asyncio.Future[Any]:
        claim, (field, kind) = arguments.get("claim"), VALUES.get(operation, ("", ""))
        job, value = claim.job if claim else arguments.get("job_id", ""), arguments.get(field)
        size = len(value) if type(value) is bytes and job else 0
        line = job if operation == "put_record" else claim
        lines = (line, job) if operation in ("end_row", "park_row") else (line,)
        before = [self.held[each] for each in lines if each in self.held]
        moving: Awaitable[list[bytes]] | None = None
        at = 0
        if operation == "put_record":
            if size >= _GATHERED_FROM_BYTES and arguments["replacing"] is None:
                moving, at = self._gather(job, arguments[field])
        elif size >= LARGE_BYTES:
            label = arguments["key"] if kind == "reply" else claim.row if claim else 0
            moving = self._start(self._move(job, f"{kind}.{label}", [arguments[field]]))
        if not (moving or before):
            return self._submit(operation, **arguments)
        queued = asyncio.get_running_loop().create_future()
        self._queued.add(queued)
        if line:
            self.held[line] = queued

        async def write() -> Any:
            try:
                if moving:
                    arguments[field] = (await moving)[at]
                for each in before:
                    await each
                saving = self._submit(operation, **arguments)
            finally:
                queued.set_result(None)
                self._queued.remove(queued)
                if line and self.held.get(line) is queued:
                    del self.held[line]
            return await saving

        return asyncio.shield(self._start(write()))

    def _start(self, work: Any) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _gather(self, job: str, value: bytes) -> tuple[asyncio.Task[list[bytes]], int]:
        """Records that are written together, such as the embeddings of one request, share an object."""
        if job not in self._gathering:

            async def move_all() -> list[bytes]:
                values, _ = self._gathering.pop(job)
                return await self._move(job, "other.0", values) if sum(map(len, values)) >= LARGE_BYTES else values

            self._gathering[job] = [], self._start(move_all())
        values, moving = self._gathering[job]
        values.append(value)
        return moving, len(values) - 1

    async def _move(self, job: str, label: str, values: list[bytes]) -> list[bytes]:
        """Their references, or the values themselves if they must stay in the store."""
        if self._store.objects_away or self._is_closing:
            return values
        upload = asyncio.create_task(self._upload(job, label, values))
        self._uploads.add(upload)
        while not (await asyncio.wait([upload], timeout=_LOOK_SECONDS))[0]:
            if self._store.objects_away:
                upload.cancel()
        self._uploads.remove(upload)
        # Whatever went wrong, these may have been paid for. If it was the store, the write itself says so.
        return values if upload.cancelled() or upload.exception() else upload.result()

    async def _upload(self, job: str, label: str, values: list[bytes]) -> list[bytes]:
        if not (await read_job(self._submit, job)).get("objects") or self._store.objects_away:
            return values
        area = "cache" if label.startswith("reply.") else "jobs"
        return (await self._objects.write(area, job, label, values, list(map(len, values)))).references()

    async def put_rows(self, job_id: str, first: int, inputs: Sequence[bytes], claim: Claim | None) -> int:
        """No input is paid for. So in an outage a submission fails, and a row that opens a map is handed back."""
        sizes = list(map(len, inputs))
        if sum(sizes) < LARGE_BYTES or (claim and not (await read_job(self._submit, job_id)).get("objects")):
            return int(await self._submit("put_rows", job_id=job_id, first=first, inputs=inputs, claim=claim))
        try:
            body = (await self._objects.write("jobs", job_id, f"inputs.{first}", inputs, sizes)).encode()
        except ObjectsAway:
            if claim:
                return 0
            raise
        count, size = len(inputs), sum(sizes) // len(inputs)
        return int(
            await self._submit("put_page", job_id=job_id, first=first, count=count, size=size, body=body, claim=claim)
        )

    async def flush(self) -> None:
        """Put all that is held in the store's queue. What is not uploaded soon goes in whole."""
        if self._queued and not self._store.outage:
            await asyncio.wait(self._queued, timeout=_FLUSH_SECONDS)
        self._is_closing = True
        for upload in self._uploads:
            upload.cancel()
        if self._queued:
            await asyncio.wait(self._queued)
        self._is_closing = False
