"""Finding a job's rows, or a step's records, by their status and their words.

There is no index. A search reads the job in small pages, gives what it has after a moment, and says where to go on.
"""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from fanfold.client.results import Results, RowResult
from fanfold.client.status import live_runners
from fanfold.core import codec

# A search that has found something answers after the first, and one that has not after the second.
_SOON_SECONDS, _MOST_SECONDS = 0.25, 1.0
# Workers wait for the store while it reads a page.
_MOST_PAGE_ROWS, _PAGE_BYTES = 200, 2**20


class Found(NamedTuple):
    rows: list[RowResult]
    """Each with its input, if it has one."""
    next: int | None
    """The position at which to go on."""
    positions: int
    """How many there are in all."""
    with_id: Sequence[RowResult] = ()
    """The results of the row whose id was searched for, if it lies further on and could be found at once."""


class Finder:
    def __init__(self, results: Results, status: str, search: str) -> None:
        """`status` may be "any"."""
        self._store, self._job, self._results, self._status = results.store, results.job.id, results, status
        self._search, self._words = search.strip(), search.casefold().split()
        self._is_filtered = bool(self._words) or status != "any"
        pieces = {piece for word in self._words for piece in re.findall(r"\w+", word)}
        self._number_pieces = {piece for piece in pieces if _may_be_of_a_number(piece)}
        self._text_pieces = pieces - self._number_pieces

    async def find(self, start: int, count: int) -> Found:
        """The records of one position stay together, so there may be more than `count`."""
        first, size = await self._results.extent()
        if await self._has_none():
            return Found([], None, size)
        with_id = await self._with_id(size) if self._words and not start and self._results.has_input else []
        rows, onward = await self._read(first, start, size, count, has_found=bool(with_id))
        return Found(rows, onward, size, [each for each in with_id if onward is not None and each.position >= onward])

    async def _has_none(self) -> bool:
        if self._status == "failed":
            return bool(self._results.stage) and not await self._store.causes(self._job)
        return self._status == "pending" and self._results.job.status == "succeeded"

    async def _read(
        self, first: int, start: int, size: int, count: int, *, has_found: bool
    ) -> tuple[list[RowResult], int | None]:
        gives_way = self._is_filtered and any(runner["rows"] for runner in await live_runners(self._store))
        rows: list[RowResult] = []
        # Inputs may be whole documents, so pages grow only while they prove to be small.
        began, length = time.monotonic(), 4
        while start < size:
            page_began = time.monotonic()
            positions, start = await self._next_positions(start, length, size)
            inputs, weight = await self._candidates(first, positions)
            for position, results in zip(inputs, await self._results.at(list(inputs)) if inputs else (), strict=True):
                matches = self._matching(results, inputs[position])
                if matches and len(rows) >= count:
                    return rows, position
                rows += matches
            length = max(1, min(4 * length, _MOST_PAGE_ROWS, length * _PAGE_BYTES // (weight + 1)))
            if rows and not self._is_filtered:
                length = min(length, count + 1)
            now = time.monotonic()
            is_awaited = self._is_filtered and (rows or has_found)
            if start < size and now - began > (_SOON_SECONDS if is_awaited else _MOST_SECONDS):
                return rows, start
            if gives_way and start < size:
                # Running jobs get three quarters of the store's time, and of this process's.
                await asyncio.sleep(min(3 * (now - page_began), _SOON_SECONDS))
        return rows, None

    async def _with_id(self, size: int) -> list[RowResult]:
        """Ids mostly rise, as numbers or as file names do, and then halving finds one among any number of rows."""
        for order in (_by_numbers, str):
            low, high = 0, size
            while low < high:
                middle = (low + high) // 2
                [stored] = await self._inputs([middle])
                if not stored or codec.is_lost(stored) or codec.unpacked_size(stored) > _PAGE_BYTES:
                    return []
                if (met := str(codec.decode(stored)["id"])) == self._search:
                    return self._matching((await self._results.at([middle]))[0], stored)
                low, high = (middle + 1, high) if order(met) < order(self._search) else (low, middle)
        return []

    async def _next_positions(self, start: int, length: int, size: int) -> tuple[Sequence[int], int]:
        if self._status == "failed" and not self._results.stage:
            failed = await self._store.failed_rows(self._job, start, size, length)
            return failed, failed[-1] + 1 if len(failed) == length else size
        return list(range(start, min(start + length, size))), start + length

    async def _inputs(self, positions: Sequence[int]) -> list[bytes]:
        if not self._results.has_input:
            return [b""] * len(positions)
        return [stored for stored, _ in await self._store.load_rows(self._job, positions)]

    async def _candidates(self, first: int, positions: Sequence[int]) -> tuple[dict[int, bytes], int]:
        """The stored input of each position that may match, and how many bytes were read."""
        if not positions:
            return {}, 0
        inputs, outcomes = await asyncio.gather(
            self._inputs(positions), self._store.outcomes_at(self._job, [first + each for each in positions])
        )
        inputs, outcomes = list(map(codec.unpacked, inputs)), list(map(codec.unpacked, outcomes))
        whole = b"".join(inputs + outcomes)
        # A row that waits for a later stage may have failed in an earlier one, with an error that is not seen here.
        is_blind = bool(self._results.stage) and not all(outcomes)
        if not (is_blind or self._has_texts(whole)):
            return {}, len(whole)
        return {
            position: given
            for position, given, outcome in zip(positions, inputs, outcomes, strict=True)
            if (is_blind and not outcome) or self._may_match(given, outcome)
        }, len(whole)

    def _has_texts(self, packed: bytes) -> bool:
        """MessagePack keeps texts as they are. Searching it is many times faster than making results."""
        text = packed.decode(errors="ignore").casefold() if self._text_pieces else ""
        return all(piece in text for piece in self._text_pieces)

    def _may_match(self, given: bytes, outcome: bytes) -> bool:
        is_ruled_out = not self._results.stage and self._status == ("pending" if outcome else "ok")
        if is_ruled_out or not self._has_texts(given + outcome):
            return False
        if not self._number_pieces:
            return True
        values = [each if codec.is_lost(each) else codec.decode(each) for each in (given, outcome) if each]
        text = repr(values).casefold()
        return all(piece in text for piece in self._number_pieces)

    def _matching(self, results: list[RowResult], stored: bytes) -> list[RowResult]:
        given = read_input(stored) if stored and not codec.is_lost(stored) else None
        return [each for each in with_input(results, given) if self._matches(each)]

    def _matches(self, result: RowResult) -> bool:
        if self._status not in ("any", result.status):
            return False
        if not self._words:
            return True
        fields = {name: value for name, value in (result.input or {}).items() if name != "$document"}
        text = "\n".join(_texts([result.id, result.output, result.data, result.error, fields])).casefold()
        return all(word in text for word in self._words)


def _may_be_of_a_number(piece: str) -> bool:
    """Or of a boolean. Neither is stored as text."""
    return bool(re.fullmatch(r"[\de]+", piece)) or piece in "true false nan inf"


def _by_numbers(text: str) -> str:
    """So that row-9 comes before row-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text)


def read_input(stored: bytes) -> dict[str, Any]:
    """Its `id` and `fields`. A document that travels as bytes is given by its format and size."""
    given: dict[str, Any] = codec.decode(stored)
    given["fields"] = without_bytes(given["fields"])
    return given


def without_bytes(fields: dict[str, Any] | None) -> dict[str, Any] | None:
    if fields and (document := fields.get("$document")):
        return fields | {"$document": {"format": document["format"], "bytes": len(document.get("data", b""))}}
    return fields


def with_input(results: list[RowResult], given: Mapping[str, Any] | None) -> list[RowResult]:
    if given:
        for result in results:
            result.id, result.input = given["id"] if result.id is None else result.id, given["fields"]
    return results


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
    elif isinstance(value, str | int | float):
        yield str(value)
