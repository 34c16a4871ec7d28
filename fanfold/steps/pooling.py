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

Result = dict[str, Any]


class Brief(NamedTuple):
    key: str
    tokens: int


Member = tuple[int, int, Brief]
"""A record, by its position and index."""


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
        """Those that have no answer yet."""
        most, most_tokens = await self.capacity(run)
        groups: list[bytes] = []
        members: list[int] = []
        page: list[Member] = []
        used = 0

        async def place_page() -> None:
            nonlocal used
            looking = (unless_lost(self._load(run, self._table, brief.key)) for _, _, brief in page)
            kept = await asyncio.gather(*looking) if run.generation else [None] * len(page)
            for (position, index, brief), found in zip(page, kept, strict=True):
                if found and found[1] is not None:
                    continue
                if members and (len(members) == 2 * most or used + brief.tokens > most_tokens):
                    groups.append(codec.encode(members))
                    members.clear()
                    used = 0
                members.extend((position, index))
                used += brief.tokens
            page.clear()

        async for member in wanted:
            page.append(member)
            if len(page) == _LOOK_UPS_AT_ONCE:
                await place_page()
        await place_page()
        return [*groups, codec.encode(members)] if members else groups

    async def work(self, run: Run, before: Stage, group: list[int]) -> Outcome:
        bundles = await before.bundles(group[::2], with_input=True)
        records = [bundles[position].records[index] for position, index in zip(group[::2], group[1::2], strict=True)]
        answered = list(zip(records, await self.answer_all(run, records), strict=True))
        failed = [(record, result) for record, result in answered if isinstance(result, RowError)]
        for record, result in answered:
            self.keep(run, record, result)
        if not failed:
            return Outcome(None, progress=Progress())
        return Outcome(failed[0][0].id, error=failed[0][1].inside(self.name), progress=Progress(failures=len(failed)))

    async def apply(self, run: Run, record: Record) -> Sequence[Record]:
        if (kept := await self.answer_of(run, record.brief[0])) is None:
            raise RowError("The query that this record shares could not be made. Its log says why.", kind="exception")
        first, result, error = kept
        if result is None:
            failure = RowError.from_json(error)
            raise AlreadyCounted(failure.message, kind=failure.kind, partial_output=failure.partial_output)
        return await self.finish(run, record, result if first == record.id else result | {"duplicateOf": first})
