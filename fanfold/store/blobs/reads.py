"""Reads, each named like the store's operation whose answer it completes from the object store."""

from __future__ import annotations

import asyncio
import operator
from collections.abc import Sequence
from typing import Any

from fanfold.core import codec
from fanfold.store.blobs.objects import Objects
from fanfold.store.blobs.writes import Submit
from fanfold.store.interface import TALLY_NUMBERS
from fanfold.store.types import as_text

OPERATIONS = ("load_rows", "outcomes", "outcomes_at", "tallies", "get_record", "scan_records", "asks")
_NOTE_CHARACTERS = 1000


def added(packed: Sequence[Any], loose: Sequence[Any]) -> Sequence[Any]:
    """The sum of a tally in a page and one that lies over it. Either may be empty."""
    if not (packed and loose):
        return packed or loose
    notes = as_text(packed[TALLY_NUMBERS]) + as_text(loose[TALLY_NUMBERS])
    return [*map(operator.add, packed[:TALLY_NUMBERS], loose[:TALLY_NUMBERS]), notes[-_NOTE_CHARACTERS:]]


class Reads:
    def __init__(self, submit: Submit, objects: Objects) -> None:
        self._submit, self._objects = submit, objects

    async def load_rows(self, job_id: str, rows: Sequence[int], *, waits: bool = True) -> list[Any]:
        loaded, pages = await asyncio.gather(
            self._submit("load_rows", job_id=job_id, rows=rows),
            self._submit("pages_at", job_id=job_id, kind="inputs", rows=sorted(rows)),
        )
        paged = await self._objects.rows(pages, rows, waits=waits) if pages else {}
        entries = iter(await self._objects.values([each for _, flat in loaded for each in flat[1::2]], waits=waits))
        found = []
        for row, (stored, journal) in zip(rows, loaded, strict=True):
            given = stored or paged.get(row, b"")
            whole = journal and [each for path in journal[::2] for each in (path, next(entries))]
            found.append((codec.lost(given) if isinstance(given, str) else given, whole))
        return found

    async def outcomes(self, job_id: str, start: int, stop: int) -> list[bytes]:
        return await self.outcomes_at(job_id, list(range(start, stop)))

    async def outcomes_at(self, job_id: str, rows: Sequence[int]) -> list[bytes]:
        return await self._objects.values(await self.stored_outcomes(job_id, rows))

    async def stored_outcomes(self, job_id: str, rows: Sequence[int]) -> list[bytes]:
        """A large one is still a reference."""
        # In this order, an outcome that is packed meanwhile is not missed.
        found, pages = await asyncio.gather(
            self._submit("outcomes_at", job_id=job_id, rows=rows),
            self._submit("pages_at", job_id=job_id, kind="ended", rows=sorted(rows)),
        )
        paged = await self._objects.rows(pages, [row for row, stored in zip(rows, found, strict=True) if not stored])
        outcomes = {row: codec.lost(each) if isinstance(each, str) else each[0] for row, each in paged.items()}
        return [stored or outcomes.get(row, b"") for row, stored in zip(rows, found, strict=True)]

    async def tallies(self, job_id: str, start: int, stop: int) -> list[Any]:
        found, pages = await self._submit("paged_tallies", job_id=job_id, start=start, stop=stop)
        for row, each in (await self._objects.rows(pages, range(start, stop))).items():
            packed = [*[0] * TALLY_NUMBERS, f"\n{each}"] if isinstance(each, str) else each[1]
            found[row - start] = added(packed, found[row - start])
        return list(found)

    async def get_record(self, job_id: str, table: str, key: str) -> bytes:
        stored: bytes = await self._submit("get_record", job_id=job_id, table=table, key=key)
        return await self._objects.value(stored) if job_id else stored

    async def scan_records(self, **arguments: Any) -> Any:
        return await self._scan("scan_records", arguments)

    async def asks(self, **arguments: Any) -> Any:
        return await self._scan("asks", arguments)

    async def _scan(self, operation: str, arguments: dict[str, Any]) -> Any:
        cursor, page = await self._submit(operation, **arguments)
        if not arguments["job_id"]:
            return cursor, page
        values = await self._objects.values([each[-1] for each in page])
        return cursor, [(*each[:-1], value) for each, value in zip(page, values, strict=True)]
