"""Maps: a workflow for each row, in place or spread over the runners, with the outcomes in order."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Sequence
from typing import Any, Protocol

from fanfold.core import codec, exact
from fanfold.core.errors import FanfoldError, MissingPlugin
from fanfold.core.usage import Usage
from fanfold.engine.host.job import HandBack
from fanfold.engine.host.outcome import Outcome, as_row_error, id_of
from fanfold.engine.host.row import Row
from fanfold.engine.run.registry import Function
from fanfold.store.interface import Store
from fanfold.store.types import Claim, MapRecord

MOST_ROWS = 1_000_000
_PAGE_ROWS = 200
_PAGE_BYTES = 4 * 2**20


class _Scope(Protocol):
    usage: Usage
    model: str

    async def _check_claim(self) -> None: ...


async def run_to_outcome(run: _Scope, function: Function, row: Any, shared: Any) -> Outcome:
    row_id = id_of(row)
    try:
        value = await function(run, row, shared)
    except Exception as error:
        if isinstance(error, MissingPlugin):
            raise
        if not isinstance(error, FanfoldError):
            await run._check_claim()
        return Outcome(row_id, error=as_row_error(error), usage=run.usage)
    # A workflow of fanfold's own may fail and still have a value.
    return value if type(value) is Outcome else Outcome(row_id, value, usage=run.usage, model=run.model)


class Outcomes:
    """The outcomes of a map, in the order of its rows, read in pages."""

    def __init__(self, size: int, failed: int) -> None:
        self._size = size
        self.failed = failed

    def __len__(self) -> int:
        return self._size

    def __aiter__(self) -> AsyncIterator[Outcome]:
        return self.between(0, self._size)

    async def between(self, start: int, stop: int) -> AsyncIterator[Outcome]:
        stop = min(stop, self._size)
        for first in range(start, stop, _PAGE_ROWS):
            for outcome in await self._page(first, min(first + _PAGE_ROWS, stop)):
                yield outcome

    async def load(self) -> list[Outcome]:
        return [outcome async for outcome in self]

    async def _page(self, start: int, stop: int) -> list[Outcome]:
        raise NotImplementedError


class HeldOutcomes(Outcomes):
    def __init__(self, outcomes: list[Outcome]) -> None:
        super().__init__(len(outcomes), sum(not outcome.ok for outcome in outcomes))
        self._outcomes = outcomes

    async def _page(self, start: int, stop: int) -> list[Outcome]:
        return self._outcomes[start:stop]


class StoredOutcomes(Outcomes):
    def __init__(self, row: Row, first: int, size: int, failed: int) -> None:
        super().__init__(size, failed)
        self._row = row
        self.first = first

    async def _read(self, reading: Awaitable[list[Any]]) -> list[Any]:
        row = self._row
        row.enter()
        try:
            page = await reading
        finally:
            row.leave()
        if not all(page):
            # They were removed, so this row's claim is lost or its job deleted.
            row.stop()
            await row.park()
        return page

    async def _page(self, start: int, stop: int) -> list[Outcome]:
        job = self._row.job
        return list(
            map(Outcome.decode, await self._read(job.store.outcomes(job.id, self.first + start, self.first + stop)))
        )

    async def at(self, positions: Sequence[int]) -> list[Outcome]:
        job, rows = self._row.job, [self.first + position for position in positions]
        return list(map(Outcome.decode, await self._read(job.store.outcomes_at(job.id, rows)))) if rows else []

    async def inputs_at(self, positions: Sequence[int]) -> list[bytes]:
        job, rows = self._row.job, [self.first + position for position in positions]

        async def read() -> list[bytes]:
            return [stored for stored, _ in await job.store.load_rows(job.id, rows)]

        return await self._read(asyncio.ensure_future(read())) if rows else []


async def map_in_place(scopes: Sequence[_Scope], function: Function, rows: Sequence[Any], shared: Any) -> Outcomes:
    async def one(scope: _Scope, row: Any) -> Outcome:
        # Through the codec, so that a workflow sees the same values wherever its map ran.
        return Outcome.decode((await run_to_outcome(scope, function, row, shared)).encode())

    if len(rows) == 1:
        return HeldOutcomes([await one(scopes[0], rows[0])])
    return HeldOutcomes(await asyncio.gather(*map(one, scopes, rows)))


async def put_pages(store: Store, claim: Claim, first: int, rows: Sequence[bytes]) -> bool:
    start = size = 0
    for stop, stored in enumerate(rows, 1):
        size += len(stored) + 1000
        if size >= _PAGE_BYTES or stop == len(rows):
            if not await store.put_rows(claim.job, first + start, rows[start:stop], claim):
                return False
            start, size = stop, 0
    return True


def _digest(value: Any, where: str) -> str:
    """Names what a map is given, as the journals of every release do."""
    try:
        return codec.digest(value)
    except TypeError:
        return codec.digest(exact.marked(value, where))


def name_for(workflow: str, rows: list[Any]) -> str:
    try:
        return codec.digest([workflow, rows])[:16]
    except TypeError:
        return codec.digest([workflow, exact.marked(rows, "The map's rows")])[:16]


async def spread(row: Row, path: str, workflow: str, rows: Sequence[Any], shared: Any) -> MapRecord:
    """Hand a map to the store, from where any runner takes its rows, or find how far it has got."""
    store, saved = row.job.store, shared.to_json() if hasattr(shared, "to_json") else shared
    definition = [workflow, exact.marked(saved, "The map's shared"), row.top, path]
    digests = [_digest(each, f"The map's rows[{at}]") for at, each in enumerate(rows)]
    map_id = _digest([row.claim.row, [workflow, saved, row.top, path], digests], "The map")
    if (found := await store.open_map(row.claim, map_id, len(rows), codec.encode(definition))) is None:
        raise HandBack
    if not found.started:
        inputs = [exact.encode(each, f"The map's rows[{at}]") for at, each in enumerate(rows)]
        if not (await put_pages(store, row.claim, found.first, inputs) and await store.start_map(row.claim, map_id)):
            raise HandBack
        row.job.host.on_change()
    return found
