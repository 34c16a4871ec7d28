"""The record of the rows that a schedule has dealt with. It outlives the jobs.

A job carries a manifest, the name and digest of each of its rows, which is entered here once its output is written.
"""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from fanfold.client.results import result_pages
from fanfold.core import codec
from fanfold.documents.read.rows import Row
from fanfold.schedules.errand import Errand
from fanfold.store.interface import Store

MOST_FAILED_RUNS = 3
_MANIFEST = "manifest"
_PAGE_ROWS, _PAGE_CHARACTERS = 500, 4 * 2**20

Mark = tuple[str, str]
"""A row's lasting name, and the digest of its content."""


class _Entry(NamedTuple):
    digest: str = ""
    failures: int = 0
    job: str = ""
    """The last to enter it, so that entering a job twice counts its failures once."""


class SeenRows:
    def __init__(self, store: Store, schedule_id: str, id_column: str | None = None) -> None:
        self.given_up = 0
        """The rows that `unseen` has left out because they keep failing."""
        self._store = store
        self._table = f"seen:{schedule_id}"
        self._id_column = (id_column or "id").strip().casefold()

    def unseen(self, rows: Iterable[Row], job: str, limit: int | None, errand: Errand) -> Iterator[Row]:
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

    def count_as_seen(self, rows: Iterable[Row], errand: Errand) -> None:
        """On the errand's thread."""
        for page in _pages(rows):
            errand.call(self._put, {name: _Entry(digest) for name, digest in map(self._mark, page)})

    async def enter(self, job: str, first: int) -> bool:
        """Enter the ended rows of the manifest's page that starts at `first`. False if there is no such page."""
        if not (stored := await self._store.get_record(_MANIFEST, str(first), job=job)):
            return False
        marks = codec.decode(stored)
        earlier, entries = await self._get(marks), {}
        async for page in result_pages(self._store, job, first, first + len(marks)):
            for result in page:
                (name, digest), entry = marks[result.position - first], earlier[result.position - first]
                if result.status == "ok":
                    entries[name] = _Entry(digest)
                elif entry.job != job:
                    entries[name] = _Entry(digest, 1 + entry.failures * (entry.digest == digest), job)
        await self._put(entries)
        return True

    def enter_job(self, job: str, errand: Errand) -> None:
        """On the errand's thread."""
        first = 0
        while errand.call(self.enter, job, first):
            first += _PAGE_ROWS

    async def forget(self) -> None:
        await self._store.drop_records(self._table)

    def _wanted(self, rows: Iterable[Row], errand: Errand) -> Iterator[tuple[Row, Mark]]:
        for page in _pages(rows):
            marks = [self._mark(row) for row in page]
            for row, mark, entry in zip(page, marks, errand.call(self._get, marks), strict=True):
                if entry.digest != mark[1] or 0 < entry.failures < MOST_FAILED_RUNS:
                    yield row, mark
                elif entry.failures:
                    self.given_up += 1

    def _mark(self, row: Row) -> Mark:
        has_id = any(
            str(column).strip().casefold() == self._id_column and value not in (None, "")
            for column, value in row.fields.items()
        )
        # The id 7 of a row that goes by its position becomes a.csv#7 when a second file joins the folder.
        name = str(row.id) if has_id else f"{row.origin}#{str(row.id).rpartition('#')[2]}"
        return codec.digest(name), codec.digest(row.fields)

    async def _list(self, job: str, first: int, marks: list[Mark]) -> None:
        await self._store.put_record(_MANIFEST, str(first), codec.encode(marks), job=job)

    async def _get(self, marks: Sequence[Mark]) -> list[_Entry]:
        found = await asyncio.gather(*(self._store.get_record(self._table, name) for name, _ in marks))
        return [_Entry(*codec.decode(stored)) if stored else _Entry() for stored in found]

    async def _put(self, entries: dict[str, _Entry]) -> None:
        await asyncio.gather(
            *(self._store.put_record(self._table, name, codec.encode(entry)) for name, entry in entries.items())
        )


def _pages(rows: Iterable[Row]) -> Iterator[list[Row]]:
    page: list[Row] = []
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
