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
from fanfold.core import codec

# A search that has found something answers after the first, and one that has not after the second.
_SOON_SECONDS, _MOST_SECONDS = 0.5, 1.5
# Workers wait for the store while it reads a page.
_MOST_PAGE_ROWS, _PAGE_BYTES = 200, 2**20


class Found(NamedTuple):
    rows: list[RowResult]
    """Each with its input, if it has one."""
    next: int | None
    """The position at which to go on."""
    positions: int
    """How many there are in all."""


class Finder:
    def __init__(self, results: Results, status: str, search: str) -> None:
        """`status` may be "any"."""
        self._store, self._job, self._results, self._status = results.store, results.job.id, results, status
        self._words = search.casefold().split()

    async def find(self, start: int, count: int, *, shares_process: bool) -> Found:
        """The records of one position stay together, so there may be more than `count`."""
        first, size = await self._results.extent()
        rows: list[RowResult] = []
        # Inputs may be whole documents, so pages grow only while they prove to be small.
        began, length = time.monotonic(), 4
        while start < size:
            page_began = time.monotonic()
            positions, start = await self._next_positions(start, length, size)
            inputs, weight = await self._inputs(positions)
            if self._words:
                positions = await self._sift(first, positions, inputs)
            for position, results in zip(positions, await self._results.at(positions), strict=True):
                matches = [each for each in with_input(results, inputs.get(position)) if self._matches(each)]
                if matches and len(rows) >= count:
                    return Found(rows, position, size)
                rows += matches
            length = max(1, min(4 * length, _MOST_PAGE_ROWS, length * _PAGE_BYTES // (weight + 1)))
            is_filtered = self._words or self._status != "any"
            if rows and not is_filtered:
                length = min(length, count + 1)
            now = time.monotonic()
            if start < size and now - began > (_SOON_SECONDS if rows and is_filtered else _MOST_SECONDS):
                return Found(rows, start, size)
            if shares_process and is_filtered:
                # The jobs that run here get three quarters of the time.
                await asyncio.sleep(3 * (now - page_began))
        return Found(rows, None, size)

    async def _next_positions(self, start: int, length: int, size: int) -> tuple[Sequence[int], int]:
        if self._status == "failed" and not self._results.stage:
            failed = await self._store.failed_rows(self._job, start, size, length)
            return failed, failed[-1] + 1 if len(failed) == length else size
        return list(range(start, min(start + length, size))), start + length

    async def _inputs(self, positions: Sequence[int]) -> tuple[dict[int, dict[str, Any]], int]:
        """Also their bytes."""
        if not (self._results.has_input and positions):
            return {}, 0
        stored = [each for each, _ in await self._store.load_rows(self._job, positions)]
        loaded = zip(positions, stored, strict=True)
        inputs = {position: read_input(each) for position, each in loaded if each and not codec.is_lost(each)}
        return inputs, sum(map(len, stored))

    async def _sift(self, first: int, positions: Sequence[int], inputs: Mapping[int, Any]) -> list[int]:
        """Those that may match. Searching the `repr` of what is stored is several times faster than making results."""
        pieces = [piece for word in self._words for piece in re.findall(r"\w+", word)]
        outcomes = await self._store.outcomes_at(self._job, [first + each for each in positions]) if positions else []
        kept = []
        for position, stored in zip(positions, outcomes, strict=True):
            text = repr(
                (inputs.get(position), stored if codec.is_lost(stored) else stored and codec.decode(stored))
            ).casefold()
            if all(piece in text for piece in pieces):
                kept.append(position)
        return kept

    def _matches(self, result: RowResult) -> bool:
        if self._status not in ("any", result.status):
            return False
        if not self._words:
            return True
        fields = {name: value for name, value in (result.input or {}).items() if name != "$document"}
        text = "\n".join(_texts([result.id, result.output, result.data, result.error, fields])).casefold()
        return all(word in text for word in self._words)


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
