"""The records of a job's step as results, read in pages and in input order."""

from __future__ import annotations

import asyncio
import bisect
import dataclasses
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fanfold.client.steps import cost_of, outline_of
from fanfold.core import codec
from fanfold.core.errors import InputError, RowError, suggest
from fanfold.core.usage import NO_USAGE, Usage
from fanfold.core.values import to_json_value
from fanfold.documents.write.output import carried
from fanfold.engine.host.outcome import Outcome
from fanfold.engine.run.regrouping import find_regroup
from fanfold.steps.outline import Outline, stage_name
from fanfold.steps.records import Bundle, Record
from fanfold.store.interface import Store
from fanfold.store.types import JobRecord, Tally

KEEP_AFTER_REDUCE = (
    "--keep copies the input's columns, and after a reduce a result has no input row. "
    "Leave it out, or read an earlier step with `fanfold results ID --step NAME --keep ...`."
)
_FIRST_PAGE_ROWS, _PAGE_ROWS, _PAGE_BYTES = 32, 500, 4 * 2**20
# Inputs may be whole documents.
_PAGE_ROWS_WITH_INPUTS = 32


@dataclass(slots=True)
class RowResult:
    id: Any
    status: str
    """ok or failed."""
    output: str | None = None
    data: Any = None
    error: str | None = None
    partial_output: str = ""
    consumed_usage: Usage = NO_USAGE
    cached_usage: Usage = NO_USAGE
    unknown_attempts: int = 0
    cost: float | None = 0.0
    metadata: dict[str, Any] = field(default_factory=dict)
    attempts: list[str] = field(default_factory=list)
    """A line on each of the row's latest attempts."""
    position: int = 0
    input: dict[str, Any] | None = None
    """The row's fields, if they were asked for."""
    unread: list[dict[str, Any]] = field(default_factory=list)
    """`{"what", "page"}` for each part of the row's document that the model was not given."""
    model: str | None = None
    """The one that gave its last answer."""
    step: str | None = None
    """In a job with `steps`, the one at which it failed."""
    duplicate_of: Any = None
    """With `dedupe`, the id of the record whose query it shares."""
    quotes: list[dict[str, Any]] = field(default_factory=list)
    """`{"path", "match", "start", "end", "page"}` for each quote in `data`."""

    def bill(self, tally: Tally) -> None:
        self.consumed_usage, self.cached_usage, self.unknown_attempts = tally.usage, tally.cached_usage, tally.unknown
        self.cost, self.attempts = cost_of(tally), tally.notes

    def to_json(self, keep: Sequence[str] = ()) -> dict[str, Any]:
        """With the columns `keep` of its input."""
        line = {"id": self.id, "status": self.status, "output": self.output}
        if self.data is not None:
            line["data"] = self.data
        if self.error is not None:
            line["error"] = self.error
        named = {"step": self.step, "model": self.model, "duplicateOf": self.duplicate_of}
        line |= {key: value for key, value in named.items() if value is not None}
        if self.partial_output:
            line["partialOutput"] = self.partial_output
        if self.quotes:
            line["quotes"] = self.quotes
        if self.unread:
            line["unread"] = self.unread
        line["consumedUsage"] = self.consumed_usage.to_json()
        if self.cached_usage.total_tokens:
            line["cachedUsage"] = self.cached_usage.to_json()
        if self.unknown_attempts:
            line["unknownAttempts"] = self.unknown_attempts
        line["cost"] = self.cost
        if keep and (kept := carried(self.input or {}, keep)):
            line["input"] = kept
        return line


def _answered(result_id: Any, line: Mapping[str, Any], data: Any) -> RowResult:
    result = RowResult(
        result_id, "ok", line.get("output", ""), to_json_value(data), metadata=line.get("metadata") or {}
    )
    result.unread, result.quotes = line.get("unread") or [], line.get("quotes") or []
    result.model, result.duplicate_of = line.get("model"), line.get("duplicateOf")
    return result


def _failed(result_id: Any, error: RowError, step: str | None) -> RowResult:
    return RowResult(result_id, "failed", error=str(error), partial_output=error.partial_output, step=step)


def _of_record(record: Record, bundle: Bundle) -> RowResult:
    if record.failure:
        result = _failed(record.id, record.failure[1], record.failure[0])
        result.data, result.quotes = to_json_value(record.added) or None, record.line.get("quotes") or []
    else:
        result = _answered(record.id, record.line, record.added or None)
    result.unread = bundle.unread
    return result


class Part(NamedTuple):
    """What came of one row or group."""

    results: list[RowResult] | None = None
    """None if it has not ended. The first carries the usage."""
    bundle: Bundle | None = None
    """None also for a job without steps, and for a row that the engine has failed."""
    tally: Tally | None = None
    size: int = 0
    """Of its outcome, in bytes."""


@dataclass(frozen=True)
class Results:
    """The records in one stage's outcomes. This is the one place where outcomes become results."""

    store: Store
    job: JobRecord
    outline: Outline
    stage: int
    step: int | None = None
    """The number of the step after which they are taken. With none they are as the stage left them."""

    @staticmethod
    async def of(store: Store, job: JobRecord, step: str | None = None) -> Results:
        """Of that step, or of the last."""
        outline = await outline_of(store, job)
        names = outline.names
        if step is None or step == names[-1]:
            return Results(store, job, outline, outline.last_stage)
        if step not in names:
            raise InputError(f"The job has no step '{step}'.{suggest(step, names)} Its steps are {', '.join(names)}.")
        return Results(store, job, outline, outline.stages[names.index(step)], names.index(step))

    def at_end_of(self, stage: int) -> Results:
        return Results(self.store, self.job, self.outline, stage)

    @property
    def has_input(self) -> bool:
        """Whether they still belong to input rows."""
        return self.stage <= self.outline.last_row_stage

    async def extent(self) -> tuple[int, int]:
        """The stage's first row, and its size. A stage that has not begun has none."""
        if not self.stage:
            return 0, self.job.total
        found = await find_regroup(self.store, self.job.id, stage_name(self.stage))
        return (found.first, found.size) if found else (0, 0)

    async def at(self, positions: Sequence[int]) -> list[list[RowResult]]:
        """The results at each position, or a pending one."""
        return [
            [RowResult(None, "pending", position=position)] if part.results is None else part.results
            for position, part in zip(positions, await self.parts(positions), strict=True)
        ]

    async def pages(self, *, with_inputs: bool = False) -> AsyncIterator[list[RowResult]]:
        """Those that have ended, and then the records that failed before a reduce that led to them."""
        async for page in self._own_pages(with_inputs=with_inputs):
            yield page
        reduces = [stage for stage in self.outline.reduces if stage <= self.stage]
        for stage in reduces if reduces and await self.store.causes(self.job.id) else ():
            async for page in self.at_end_of(stage - 1)._own_pages(with_inputs=with_inputs):
                if failed := [result for result in page if result.status == "failed"]:
                    yield failed

    async def all_parts(self, length: int = _PAGE_ROWS) -> AsyncIterator[list[Part]]:
        first, size = await self.extent()
        start, count = 0, _FIRST_PAGE_ROWS
        while start < size:
            parts = await self._read(first, range(start, min(start + count, size)))
            yield parts
            # Answers may be long, so pages grow only while they prove to be small.
            start, weight = start + count, sum(part.size for part in parts) + 1
            count = max(1, min(4 * count, length, count * _PAGE_BYTES // weight))

    async def parts(self, positions: Sequence[int]) -> list[Part]:
        first, size = await self.extent()
        return await self._read(first, positions) if size and positions else [Part()] * len(positions)

    async def _own_pages(self, *, with_inputs: bool) -> AsyncIterator[list[RowResult]]:
        async for parts in self.all_parts(_PAGE_ROWS_WITH_INPUTS if with_inputs else _PAGE_ROWS):
            page = [result for part in parts for result in part.results or ()]
            if with_inputs and self.has_input:
                inputs = await self._inputs(list(dict.fromkeys(result.position for result in page)))
                for result in page:
                    result.input = inputs.get(result.position, {}).get("fields")
            yield page

    async def _inputs(self, positions: Sequence[int]) -> dict[int, dict[str, Any]]:
        loaded = zip(positions, await self.store.load_rows(self.job.id, positions), strict=True)
        return {
            position: codec.decode(stored) for position, (stored, _) in loaded if stored and not codec.is_lost(stored)
        }

    async def _read(self, first: int, positions: Sequence[int]) -> list[Part]:
        found = await self.store.outcomes_at(self.job.id, [first + position for position in positions])
        parts = [self._part(stored) if stored else Part() for stored in found]
        # A lost outcome took its row's id along, but the input has it too.
        lost = [position for position, stored in zip(positions, found, strict=True) if codec.is_lost(stored)]
        inputs = await self._inputs(lost) if lost and self.has_input else {}
        billed = []
        tallies = await self._tallies(positions, parts)
        for position, stored, part, tally in zip(positions, found, parts, tallies, strict=True):
            for at, result in enumerate(part.results or ()):
                result.position = position
                result.id = inputs[position]["id"] if position in inputs else result.id
                result.bill(Tally() if at else tally)
            billed.append(Part(part.results, part.bundle, tally, codec.unpacked_size(stored)))
        return billed

    async def _tallies(self, positions: Sequence[int], parts: Sequence[Part]) -> list[Tally]:
        if self.has_input and positions[-1] - positions[0] < _PAGE_ROWS:
            page = await self.store.tallies(self.job.id, positions[0], positions[-1] + 1)
            return [page[position - positions[0]] for position in positions]
        groups = [part.bundle.origin.account if part.bundle else None for part in parts]
        return await asyncio.gather(*map(self._tally, positions if self.has_input else groups))

    async def _tally(self, account: int | None) -> Tally:
        return Tally() if account is None else (await self.store.tallies(self.job.id, account, account + 1))[0]

    def _part(self, stored: bytes) -> Part:
        outcome = Outcome(None, error=codec.loss_of(stored)) if codec.is_lost(stored) else Outcome.decode(stored)
        outline = self.outline
        if outcome.value is None:
            assert outcome.error is not None
            step = outline.names[bisect.bisect_left(outline.stages, self.stage)]
            return Part([_failed(outcome.id, outcome.error, None if outline.is_plain else step)])
        if outline.is_plain and self.stage == outline.last_stage:
            return Part([_answered(outcome.id, outcome.value, outcome.value.get("data"))])
        bundle = Bundle.from_data(outcome.value, with_earlier=self.step is not None)
        return Part([_of_record(each, bundle) for each in self._records(bundle)], bundle)

    def _records(self, bundle: Bundle) -> list[Record]:
        if (number := self.step) is None:
            return bundle.records
        names, stages = self.outline.names, self.outline.stages
        failed = [each for each in bundle.records if each.failure and names.index(each.failure[0]) <= number]
        if stages[number + 1] == stages[number]:
            good = bundle.earlier.get(names[number], [])
        else:
            # One may have failed as it was made ready for the next stage.
            later = (each for each in bundle.records if not each.failure or names.index(each.failure[0]) > number)
            good = [dataclasses.replace(each, failure=None) for each in later]
        return sorted([*good, *failed], key=lambda each: each.place)


async def only_answer(store: Store, record: JobRecord) -> dict[str, Any] | None:
    """The stored answer of a job that has one result."""
    outline = await outline_of(store, record)
    if outline.is_plain and not outline.last_stage:
        [stored] = await store.outcomes(record.id, 0, 1)
        value: dict[str, Any] | None = Outcome.decode(stored).value if stored else None
        return value
    found = [result async for page in (await Results.of(store, record)).pages() for result in page]
    return {"output": found[0].output, "data": found[0].data} if len(found) == 1 and not found[0].error else None
