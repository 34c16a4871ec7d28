"""An ask or a filter with `dedupe` or `pack`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from fanfold.core import codec
from fanfold.core.errors import RowError
from fanfold.engine.run.context import Run
from fanfold.steps.ask import Ask
from fanfold.steps.pack import MOST_PACKED_TOKENS, ask_packed
from fanfold.steps.pooling import Brief, Pool, Result
from fanfold.steps.records import Record
from fanfold.steps.shape import Shape
from fanfold.steps.sharing import share_query


class PooledAsk(Pool):
    def __init__(self, ask: Ask) -> None:
        super().__init__(ask.spec, lambda _: ask.asker)
        self.ask = ask
        self._pack: int = ask.spec.get("pack", 1)

    def reshape(self, shape: Shape) -> None:
        self.ask.reshape(shape)

    def brief(self, record: Record) -> Brief:
        request, tokens = self.ask.asker.request(record, self.ask.shown(record))
        if self.spec.get("dedupe"):
            return Brief(request, tokens)
        return Brief(codec.digest([request, record.id]), tokens, request if self._pack > 1 else "")

    async def capacity(self, run: Run) -> tuple[int, int]:
        return self._pack, MOST_PACKED_TOKENS

    async def answer_all(self, run: Run, records: Sequence[Record]) -> Sequence[Result | RowError]:
        if self._pack > 1:
            return await share_query(self, run, records, self._together)
        [record] = records
        path = "" if self.ask.is_plain else f"/{self.name}"
        try:
            return [await self.ask.answer(self.scope(run, path, [record.origin.account], record.brief[0]), record)]
        except RowError as error:
            return [error]

    async def _together(self, run: Run, records: Sequence[Record]) -> Sequence[Result | None]:
        if len(records) == 1:
            return [await self.ask.answer(run, records[0])]
        asker = self.ask.asker
        return await ask_packed(run, asker.setup, [asker.context(each, self.ask.shown(each)) for each in records])

    async def finish(self, run: Run, record: Record, result: Mapping[str, Any]) -> Sequence[Record]:
        return await self.ask.finish(run, record, result)
