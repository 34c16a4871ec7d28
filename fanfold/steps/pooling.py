"""Records that share queries: the plan behind `dedupe`, `pack`, `cascade` and `embed`.

Each answer is kept for the job under its record's key. Equal keys are asked once, and after a retry only the keys that
have no answer are grouped again.
"""

from __future__ import annotations

import asyncio
from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from typing import Any, NamedTuple

from fanfold.core import codec
from fanfold.core.errors import RowError
from fanfold.engine.host.outcome import Outcome
from fanfold.engine.run.context import Run
from fanfold.steps.base import Pooled, Spread, Stage
from fanfold.steps.records import Record
from fanfold.store.types import SHARED_ANSWERS, Progress

_LOOK_UPS_AT_ONCE = 500
_NOT_IN_A_REQUEST = frozenset({"name", "dedupe", "pack", "fallback", "reduce", "retry"})

Result = dict[str, Any]


class Brief(NamedTuple):
    key: str
    tokens: int
    request: str = ""
    """What tells equal requests, where `key` does not and they share queries."""


Member = tuple[int, int, Brief]
"""A record, by its position and index."""


class _Groups:
    def __init__(self, most: int, most_tokens: int) -> None:
        self._most, self._most_tokens = most, most_tokens
        self._groups: list[bytes] = []
        self._members: list[int] = []
        self._used = 0

    def add(self, position: int, index: int, brief: Brief) -> None:
        if len(self._members) == 2 * self._most or self._used + brief.tokens > self._most_tokens:
            self.closed()
        self._members += (position, index)
        self._used += brief.tokens

    def closed(self) -> list[bytes]:
        if self._members:
            self._groups.append(codec.encode(self._members))
        self._members, self._used = [], 0
        return self._groups


class AlreadyCounted(RowError):
    """The failure of a shared query, as one of its records meets it."""


async def unless_lost(loading: Awaitable[Any]) -> Any:
    """Where a record is about to be asked for, an answer whose object is lost is as good as none."""
    try:
        return await loading
    except RowError as error:
        if error.kind != codec.LOST_OBJECT:
            raise
        return None


class Pool(Pooled):
    @abstractmethod
    async def capacity(self, run: Run) -> tuple[int, int]:
        """The most records, and the most tokens, in a group."""

    @abstractmethod
    async def answer_all(self, run: Run, records: Sequence[Record]) -> Sequence[Result | RowError]: ...

    @abstractmethod
    async def finish(self, run: Run, record: Record, result: Mapping[str, Any]) -> Sequence[Record]: ...

    @property
    def _table(self) -> str:
        return SHARED_ANSWERS + self.name

    @staticmethod
    async def _load(run: Run, table: str, key: str) -> Any:
        with run.busy():
            stored = await run.job.store.get_record(table, key, job=run.job.id)
        return codec.decode(stored) if stored else None

    async def answer_of(self, run: Run, key: str) -> Any:
        """The id of the record that asked, with the result or else the error. None if nobody has asked."""
        return await self._load(run, self._table, key)

    def keep(self, run: Run, record: Record, result: Result | RowError) -> None:
        kept = [record.id, None, result.to_json()] if isinstance(result, RowError) else [record.id, result, None]
        run.job.store.put_record(self._table, record.brief[0], codec.encode(kept), job=run.job.id, claim=run.claim)

    async def cache_keys(self, run: Run, briefs: Sequence[Brief]) -> list[str]:
        """Marked as shared, so that a job which asks for its records singly never gets such an answer."""
        job = {key: value for key, value in self.spec["job"].items() if key not in _NOT_IN_A_REQUEST}
        asked = codec.digest([job, self.spec.get("pack")])
        requests = (codec.digest(["shared", asked, brief.request or brief.key]) for brief in briefs)
        return await run.cache_keys(job["model"]["default"], requests)

    async def gather(self, run: Run, before: Stage, spread: Spread) -> None:
        await spread("groups", lambda: self.grouped(run, self.distinct(before)))

    @staticmethod
    async def distinct(before: Stage) -> AsyncIterator[Member]:
        """The first record of each key."""
        seen: set[int] = set()
        async for position, index, record in before.records():
            # As numbers, a million keys take half the memory.
            if not record.failure and (number := int(record.brief[0], 16)) not in seen:
                seen.add(number)
                yield position, index, Brief(*record.brief)

    async def grouped(self, run: Run, wanted: AsyncIterator[Member]) -> list[bytes]:
        """Those that have no answer yet. Those in the cache are kept apart, so that the others' groups are full."""
        most, most_tokens = await self.capacity(run)
        to_ask, cached = _Groups(most, most_tokens), _Groups(most, most_tokens)
        page: list[Member] = []

        async def place_page() -> None:
            briefs, nothing = [brief for _, _, brief in page], [None] * len(page)
            looking = (unless_lost(self._load(run, self._table, brief.key)) for brief in briefs)
            kept = await asyncio.gather(*looking) if run.generation else nothing
            keys = await self.cache_keys(run, briefs) if most > 1 else []
            with run.busy():
                finding = (run.job.store.get_cached(run.job.id, key) for key in keys)
                hits = await asyncio.gather(*finding) if any(keys) else nothing
            for member, found, hit in zip(page, kept, hits, strict=True):
                if not found or found[1] is None:
                    (cached if hit else to_ask).add(*member)
            page.clear()

        async for member in wanted:
            page.append(member)
            if len(page) == _LOOK_UPS_AT_ONCE:
                await place_page()
        await place_page()
        return to_ask.closed() + cached.closed()

    async def work(self, run: Run, before: Stage, group: list[int]) -> Outcome:
        bundles = await before.bundles(group[::2], with_input=True)
        records = [bundles[position].records[index] for position, index in zip(group[::2], group[1::2], strict=True)]
        answered = list(zip(records, await self.answer_all(run, records), strict=True))
        failed = [(record, result) for record, result in answered if isinstance(result, RowError)]
        for record, result in answered:
            self.keep(run, record, result)
        if not failed:
            return Outcome(None, progress=Progress())
        return Outcome(failed[0][0].id, error=failed[0][1], progress=Progress(failures=len(failed)))

    async def apply(self, run: Run, record: Record) -> Sequence[Record]:
        if (kept := await self.answer_of(run, record.brief[0])) is None:
            raise RowError("The query that this record shares could not be made. Its log says why.", kind="exception")
        first, result, error = kept
        if result is None:
            failure = RowError.from_json(error)
            raise AlreadyCounted(failure.message, kind=failure.kind, partial_output=failure.partial_output)
        return await self.finish(run, record, result if first == record.id else result | {"duplicateOf": first})
