"""The way of one row's or group's records through the steps of a stage. Each goes on without waiting for the others."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from fanfold.core import codec
from fanfold.core.errors import MissingPlugin, RowError
from fanfold.engine.host.outcome import as_row_error
from fanfold.engine.run.context import Run
from fanfold.steps.base import CrossStep, Step
from fanfold.steps.pooling import AlreadyCounted
from fanfold.steps.quotes import Quote
from fanfold.steps.records import Record
from fanfold.steps.reduce import Reduce

IN, OUT, DROPPED, FAILED = range(4)


class Flow:
    def __init__(self, run: Run, steps: Sequence[Step], following: CrossStep | None, *, is_first: bool) -> None:
        """`following` begins the next stage. After the first, a retry makes new rows, so answers are kept by record."""
        self._run = run
        self._steps = steps
        self._following = following
        self._is_first = is_first
        self.earlier: defaultdict[str, list[Record]] = defaultdict(list)
        self.counts: defaultdict[str, list[int]] = defaultdict(lambda: [0, 0, 0, 0])
        self.failed: list[Record] = []
        """Those that have failed here."""
        self.quotes: list[Quote] = []

    async def carry(self, records: Sequence[Record], start: int = 0) -> list[Record]:
        """Gives what is left of them, in order."""
        if len(records) == 1:
            return await self._carry_one(records[0], start)
        return [
            each for part in await asyncio.gather(*(self._carry_one(one, start) for one in records)) for each in part
        ]

    async def _carry_one(self, record: Record, start: int) -> list[Record]:
        if record.failure:
            return [self._with_brief(record)]
        for number, step in enumerate(self._steps[start:], start):
            counts = self.counts[step.name]
            counts[IN] += not isinstance(step, CrossStep)
            path = f"/{step.name}{''.join(f'#{index}' for index in record.place)}"
            kept_as = "" if self._is_first else codec.digest(record.id)
            try:
                scope = step.scope(self._run, path, [record.origin.account], kept_as, record.id)
                given = await step.apply(scope, record)
            except Exception as error:
                if isinstance(error, MissingPlugin):
                    raise
                return [self._with_brief(self.fail_at(record, step, as_row_error(error)))]
            counts[OUT] += len(given)
            counts[DROPPED] += not given
            if given and given[0] is not record:
                self.quotes += given[0].placed
            if step is not self._steps[-1]:
                self.earlier[step.name] += given
            if len(given) != 1:
                return await self.carry(given, number + 1)
            [record] = given
        return [self._with_brief(record)]

    def fail_at(self, record: Record, step: Step, error: RowError) -> Record:
        self.counts[step.name][FAILED] += 1
        self.failed.append(record.failing(step.name, error))
        return self.failed[-1]

    def _with_brief(self, record: Record) -> Record:
        step, last = self._following, Record(record.id, record.origin, record.added, record.place, record.line)
        last.failure = record.failure
        if step is None:
            return last
        try:
            if not record.failure:
                self.counts[step.name][IN] += 1
                last.brief = step.brief(record)
            elif isinstance(step, Reduce) and (group := step.group_of(record)) is not None:
                last.brief = [group]
        except RowError as error:
            return last if record.failure else self.fail_at(last, step, error)
        return last

    @property
    def uncounted(self) -> list[Record]:
        return [each for each in self.failed if each.failure and not isinstance(each.failure[1], AlreadyCounted)]
