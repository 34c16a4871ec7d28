"""A store's objects: where they are, how values are laid out in them, and what happens when they cannot be had.

    STORE/marker                         shows that this is the object store that the store was first used with
    STORE/jobs/JOB/KIND.ROW.TIME.RANDOM  KIND is inputs, ended, records, journal, outcome or other
    STORE/cache/JOB/reply.KEY.TIME.RANDOM

An object is never changed. It is a run of blocks, each a compressed list of values, so one value is read by its range.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import secrets
import time
import zlib
from collections import OrderedDict
from collections.abc import Coroutine, Iterator, Sequence
from typing import Any, NamedTuple

import msgpack

from fanfold.core import codec
from fanfold.core.errors import StoreError
from fanfold.store.blobs.bucket import Bucket, Missing, Refused
from fanfold.store.commits import ObjectsAway
from fanfold.store.interface import Store
from fanfold.store.types import BINDING

LARGE_BYTES = 16 * 2**10
"""From this size on a value, or a page of inputs, is worth a request of its own."""
BLOCK_BYTES = 2**17
_KEPT_BYTES = 16 * 2**20
_LOOK_SECONDS = 0.5

log = logging.getLogger("fanfold")


class Block(NamedTuple):
    name: str
    offset: int
    length: int
    checksum: int


class Page(NamedTuple):
    """What the store keeps of an object: its name, and each block's count of values, length and checksum."""

    name: str
    blocks: Sequence[Sequence[int]]

    def encode(self) -> bytes:
        return codec.encode(self)

    @staticmethod
    def decode(body: bytes) -> Page:
        return Page(*codec.decode(body))

    def spans(self, first: int = 0) -> Iterator[tuple[range, Block]]:
        offset = 0
        for count, length, checksum in self.blocks:
            yield range(first, first + count), Block(self.name, offset, length, checksum)
            first, offset = first + count, offset + length

    def references(self) -> list[bytes]:
        """For each value, what stands in its place in the store."""
        return [
            codec.REFERENCE + msgpack.packb((*block, at)) for span, block in self.spans() for at in range(len(span))
        ]


def target_of(stored: bytes) -> tuple[Block, int] | None:
    if not stored.startswith(codec.REFERENCE):
        return None
    *block, index = msgpack.unpackb(stored[len(codec.REFERENCE) :])
    return Block(*block), index


def in_background(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """For upkeep, whose failure must show but need not stop a job."""

    def report(task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            log.error("The upkeep of the object store has stopped in this process.", exc_info=error)

    task = asyncio.create_task(work)
    task.add_done_callback(report)
    return task


class Objects:
    def __init__(self, store: Store, bucket: Bucket) -> None:
        self.bucket = bucket
        self._store = store
        self._folder = ""
        self._kept: OrderedDict[Block, list[Any]] = OrderedDict()
        self._kept_bytes = 0
        self._sizes: dict[Block, int] = {}
        self._reading: dict[Block, asyncio.Task[list[Any] | str]] = {}
        self._watching: asyncio.Task[None] | None = None

    # Which object store

    async def folder(self, *, afresh: bool = False) -> str:
        """The store's own, so that two stores with one URL do not sweep each other's objects."""
        if (afresh or not self._folder) and (bound := await self._store.get_record(*BINDING)):
            self._folder = codec.decode(bound)[0]
        return self._folder

    async def folder_to_clear(self) -> str:
        """Empty unless the store names one now. A Redis that is back without its data would find all to be orphans."""
        if not await self._store.get_record(*BINDING):
            return ""
        # Where nothing is to be seen, removing it would seem to succeed.
        await self._check()
        return self._folder

    async def bind(self) -> None:
        """Make this the store's object store, or check that it is. Raises StoreError if another one is in use."""
        bound = await self._store.get_record(*BINDING)
        if bound:
            self._folder, place = codec.decode(bound)
            try:
                await self.bucket.read(f"{self._folder}/marker")
                return
            except Missing:
                if await self._store.needs_objects():
                    raise StoreError(
                        f"FANFOLD_BLOB_URL is {self.bucket.place}, where this store's objects are not to be found from "
                        f"here. They were put in {place}, under {self._folder}/. Every process must reach the same."
                    ) from None
        folder = secrets.token_hex(6)
        try:
            await self.bucket.make_folder(folder)
            await self.bucket.write(f"{folder}/marker", b"This folder belongs to a store of fanfold.\n")
        except ObjectsAway as error:
            raise StoreError(f"{error} Check that it exists, and its address and credentials.") from None
        if await self._store.put_record(*BINDING, codec.encode([folder, self.bucket.place]), replacing=bound):
            self._folder = folder
            return
        await self.bucket.remove_folder(folder)
        await self.bind()

    async def stay_bound(self) -> None:
        """The same, without a request to the object store unless the store's binding has changed."""
        bound = await self._store.get_record(*BINDING)
        if not bound or codec.decode(bound)[0] != self._folder:
            await self.bind()

    async def _check(self) -> None:
        """A folder that is not mounted, or the wrong bucket, must not pass for lost objects."""
        try:
            await self.bucket.read(f"{await self.folder(afresh=True)}/marker")
        except Missing:
            raise ObjectsAway(f"The object store at {self.bucket.place} does not show this store's objects.") from None

    # Outages

    def note_outage(self, error: ObjectsAway) -> None:
        if not self._store.objects_away and self._store.patient:
            log.warning("%s Jobs wait until it is back, and their answers are kept in the store.", error)
        self._store.objects_away = str(error)
        self._watching = self._watching or in_background(self._watch())

    async def _watch(self) -> None:
        while self._store.objects_away:
            await asyncio.sleep(_LOOK_SECONDS)
            with contextlib.suppress(StoreError):
                await self._check()
                # A full disk still takes an empty file.
                await self.bucket.write(f"{self._folder}/probe", bytes(LARGE_BYTES))
                self._store.objects_away = ""
        if self._store.patient:
            log.warning("The object store is back.")
        self._watching = None

    def close(self) -> None:
        for task in (self._watching, *self._reading.values()):
            if task:
                task.cancel()

    # Writing and reading

    async def write(self, area: str, job: str, label: str, values: Sequence[Any], sizes: Sequence[int]) -> Page:
        """`sizes` are the values' bytes, roughly. Raises ObjectsAway."""
        name = f"{area}/{job}/{label}.{int(time.time())}.{secrets.token_hex(4)}"
        blocks, parts, start, size = [], [], 0, 0
        for stop, each in enumerate(sizes, 1):
            size += each
            if size >= BLOCK_BYTES or stop == len(sizes) or sizes[stop] >= BLOCK_BYTES:
                parts.append(part := codec.encode(values[start:stop]))
                blocks.append((stop - start, len(part), zlib.crc32(part)))
                start, size = stop, 0
        try:
            # A Redis that has lost its first writes is bound anew, to another folder.
            folder = await self.folder(afresh=True)
            if self.bucket.is_local:
                await self._check()
            await self.bucket.write(f"{folder}/{name}", b"".join(parts))
        except ObjectsAway as error:
            self.note_outage(error)
            raise
        return Page(name, blocks)

    async def read(self, block: Block, *, waits: bool = True) -> list[Any] | str:
        """A block's values, or why they are lost. A process that runs jobs `waits` out an outage."""
        while block not in self._kept:
            if block not in self._reading:
                self._reading[block] = task = asyncio.create_task(self._read(block))
                task.add_done_callback(lambda done: (self._reading.pop(block), done.cancelled() or done.exception()))
            try:
                return await asyncio.shield(self._reading[block])
            except ObjectsAway as error:
                self.note_outage(error)
                if not (waits and self._store.patient):
                    raise
            while self._store.objects_away:
                await asyncio.sleep(_LOOK_SECONDS / 2)
        self._kept.move_to_end(block)
        return self._kept[block]

    async def _read(self, block: Block) -> list[Any] | str:
        try:
            body = await self.bucket.read(f"{await self.folder()}/{block.name}", block.offset, block.length)
        except Refused:
            await self._check()
            try:
                body = await self.bucket.read(f"{await self.folder()}/{block.name}", block.offset, block.length)
            except Refused as error:
                await self._check()
                state = "is missing" if isinstance(error, Missing) else f"cannot be read ({error.cause})"
                return self._loss(block, state)
        if len(body) != block.length or zlib.crc32(body) != block.checksum:
            return self._loss(block, "is corrupt")
        values: list[Any] = codec.decode(body)
        if len(values) > 1:
            # Its neighbours are wanted next.
            self._kept[block], self._sizes[block] = values, 2 * BLOCK_BYTES + 100 * len(values)
            self._kept_bytes += self._sizes[block]
            while self._kept_bytes > _KEPT_BYTES:
                self._kept_bytes -= self._sizes.pop(self._kept.popitem(last=False)[0])
        return values

    def _loss(self, block: Block, state: str) -> str:
        # The name comes late, since rows are counted by the start of their message.
        return (
            f"An object that holds part of this job {state}, and should be restored from a backup: "
            f"{self.bucket.place}/{self._folder}/{block.name}"
        )

    async def value(self, stored: bytes, *, waits: bool = True) -> bytes:
        """What a reference stands for, which is `codec.lost` if its object is. Anything else stands for itself."""
        if (target := target_of(stored)) is None:
            return stored
        values = await self.read(target[0], waits=waits)
        return codec.lost(values) if isinstance(values, str) else bytes(values[target[1]])

    async def values(self, stored: Sequence[bytes], *, waits: bool = True) -> list[bytes]:
        found = list(stored)
        if places := [at for at, each in enumerate(found) if each.startswith(codec.REFERENCE)]:
            read = await asyncio.gather(*(self.value(found[at], waits=waits) for at in places))
            for at, value in zip(places, read, strict=True):
                found[at] = value
        return found

    async def rows(self, pages: Sequence[Any], rows: Sequence[int], *, waits: bool = True) -> dict[int, Any]:
        """What pages, each a first row and a body, hold for these rows. For a lost one, a text that says why."""
        wanted = set(rows)
        spans = [
            (span, block)
            for first, body in pages
            for span, block in Page.decode(body).spans(first)
            if any(row in span for row in wanted)
        ]

        async def pick(span: range, block: Block) -> dict[int, Any]:
            values = await self.read(block, waits=waits)
            return {
                row: values if isinstance(values, str) else values[row - span.start] for row in wanted if row in span
            }

        parts = await asyncio.gather(*(pick(*each) for each in spans))
        return {row: value for part in parts for row, value in part.items()}
