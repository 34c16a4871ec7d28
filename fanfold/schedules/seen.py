"""The record of the rows that a schedule has dealt with. It outlives the jobs.

A job carries a manifest, the name and digest of each of its rows, which is entered here once its output is written.
"""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from fanfold.client.connection import AsyncClient
from fanfold.client.errand import Errand
from fanfold.core import codec
from fanfold.documents.read.rows import InputRow

MOST_FAILED_RUNS = 3
_MANIFEST = "manifest"
_PAGE_ROWS, _PAGE_CHARACTERS = 500, 4 * 2**20

Mark = tuple[str, str]
"""A row's lasting name, and the digest of its content."""


class _Sighting(NamedTuple):
    digest: str = ""
    failures: int = 0
    job: str = ""
    """The last to enter it, so that entering a job twice counts its failures once."""


class SeenRows:
    def __init__(self, client: AsyncClient, schedule_id: str, id_column: str | None = None) -> None:
        self.given_up = 0
        """The rows that `unseen` has left out because they keep failing."""
        self._client = client
        self._table = client.records(f"seen:{schedule_id}")
        self._id_column = (id_column or "id").strip().casefold()

    def unseen(self, rows: Iterable[InputRow], job: str, limit: int | None, errand: Errand) -> Iterator[InputRow]:
        """On the errand's thread: the rows that are new, changed or failed, listed in the staged job's manifest."""
        page: list[Mark] = []
        first = 0
        for row, mark in itertools.islice(self._wanted(rows, errand), limit):
            page.append(mark)
            if len(page) == _PAGE_ROWS:
                errand.call(self._list, job, first, page)
                page, first = [], first + _PAGE_ROWS
            yield row
        if page:
            errand.call(self._list, job, first, page)

    def count_as_seen(self, rows: Iterable[InputRow], errand: Errand) -> None:
        """On the errand's thread."""
        for page in _pages(rows):
            errand.call(self._put, {name: _Sighting(digest) for name, digest in map(self._mark, page)})

    async def enter(self, job: str, on_progress: Callable[[], None]) -> None:
        """Enter the ended rows of a job's manifest."""
        manifest, first = self._client.records(_MANIFEST, job=job), 0
        while stored := await manifest.get(str(first)):
            marks = codec.decode(stored)
            earlier, sightings = await self._get(marks), {}
            statuses = await self._client.job(job).row_statuses(range(first, first + len(marks)))
            for (name, digest), last, status in zip(marks, earlier, statuses, strict=True):
                if status == "ok":
                    sightings[name] = _Sighting(digest)
                elif status == "failed" and last.job != job:
                    sightings[name] = _Sighting(digest, 1 + last.failures * (last.digest == digest), job)
            await self._put(sightings)
            on_progress()
            first += _PAGE_ROWS

    async def forget(self) -> None:
        await self._table.drop()

    def _wanted(self, rows: Iterable[InputRow], errand: Errand) -> Iterator[tuple[InputRow, Mark]]:
        for page in _pages(rows):
            marks = [self._mark(row) for row in page]
            for row, mark, sighting in zip(page, marks, errand.call(self._get, marks), strict=True):
                if sighting.digest != mark[1] or 0 < sighting.failures < MOST_FAILED_RUNS:
                    yield row, mark
                elif sighting.failures:
                    self.given_up += 1

    def _mark(self, row: InputRow) -> Mark:
        has_id = any(
            str(column).strip().casefold() == self._id_column and value not in (None, "")
            for column, value in row.fields.items()
        )
        # The id 7 of a row that goes by its position becomes a.csv#7 when a second file joins the folder.
        name = str(row.id) if has_id else f"{row.origin}#{str(row.id).rpartition('#')[2]}"
        return codec.digest(name), codec.digest(row.fields)

    async def _list(self, job: str, first: int, marks: list[Mark]) -> None:
        await self._client.records(_MANIFEST, job=job).put(str(first), codec.encode(marks))

    async def _get(self, marks: Sequence[Mark]) -> list[_Sighting]:
        found = await asyncio.gather(*(self._table.get(name) for name, _ in marks))
        return [_Sighting(*codec.decode(stored)) if stored else _Sighting() for stored in found]

    async def _put(self, sightings: dict[str, _Sighting]) -> None:
        await asyncio.gather(*(self._table.put(name, codec.encode(each)) for name, each in sightings.items()))


def _pages(rows: Iterable[InputRow]) -> Iterator[list[InputRow]]:
    page: list[InputRow] = []
    size = 0
    for row in rows:
        page.append(row)
        size += sum(
            len(each) for each in row.fields.get("$document", row.fields).values() if isinstance(each, str | bytes)
        )
        if len(page) == _PAGE_ROWS or size >= _PAGE_CHARACTERS:
            yield page
            page, size = [], 0
    if page:
        yield page
