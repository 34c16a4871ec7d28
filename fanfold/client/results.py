"""The results of a job's rows, read in pages and in input order."""

from __future__ import annotations

import asyncio
import copy
import dataclasses
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fanfold.client.steps import cost_of, outline_of
from fanfold.core import codec
from fanfold.core.errors import InputError, RowError, suggest
from fanfold.core.usage import NO_USAGE, Usage
from fanfold.core.values import to_json_value
from fanfold.documents.write.output import carried
from fanfold.engine.host.outcome import Outcome
from fanfold.engine.run.regrouping import find_regroup
from fanfold.prompts.elements import as_text
from fanfold.steps.outline import Outline, stage_name
from fanfold.steps.quotes import under
from fanfold.steps.records import Bundle, Record
from fanfold.store.interface import Store
from fanfold.store.types import JobRecord, Tally
from fanfold.workflows.reduce import NO_GROUP

KEEP_AFTER_REDUCE = (
    "--keep copies the input's columns, and after a reduce a result has no input row. "
    "Leave it out, or read an earlier step with `fanfold results ID --step NAME --keep ...`."
)
_PAGE_ROWS = 500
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


def _bill(result: RowResult, tally: Tally) -> None:
    result.consumed_usage, result.cached_usage, result.unknown_attempts = tally.usage, tally.cached_usage, tally.unknown
    result.cost, result.attempts = cost_of(tally), tally.notes


def _answered(result_id: Any, line: Mapping[str, Any], data: Any) -> RowResult:
    result = RowResult(
        result_id, "ok", line.get("output", ""), to_json_value(data), metadata=line.get("metadata") or {}
    )
    result.unread, result.model, result.duplicate_of = (
        line.get("unread") or [],
        line.get("model"),
        line.get("duplicateOf"),
    )
    result.quotes = line.get("quotes") or []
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


class Results:
    """The one place where outcomes become results."""

    def __init__(self, store: Store, record: JobRecord, outline: Outline) -> None:
        self._store, self._job, self._total, self._outline = store, record.id, record.total, outline

    @staticmethod
    async def of(store: Store, record: JobRecord) -> Results:
        return Results(store, record, await outline_of(store, record))

    def _number(self, step: str | None) -> int:
        names = self._outline.names
        if step is not None and step not in names:
            raise InputError(f"The job has no step '{step}'.{suggest(step, names)} Its steps are {', '.join(names)}.")
        return len(names) - 1 if step is None else names.index(step)

    def has_input(self, step: str | None = None) -> bool:
        """Whether that step's records, or the last's, still belong to input rows."""
        return self._outline.stages[self._number(step)] <= self._outline.last_row_stage

    async def _extent(self, stage: int) -> tuple[int, int]:
        """Its first row, and its size. A stage that has not begun has none."""
        if not stage:
            return 0, self._total
        found = await find_regroup(self._store, self._job, stage_name(stage))
        return (found.first, found.size) if found else (0, 0)

    def _records(self, bundle: Bundle, number: int) -> list[Record]:
        """As they were after this step."""
        names, stages = self._outline.names, self._outline.stages
        failed = [each for each in bundle.records if each.failure and names.index(each.failure[0]) <= number]
        if number + 1 == len(names):
            return bundle.records
        if stages[number + 1] == stages[number]:
            good = bundle.earlier.get(names[number], [])
        else:
            # One may have failed as it was made ready for the next stage.
            later = (each for each in bundle.records if not each.failure or names.index(each.failure[0]) > number)
            good = [dataclasses.replace(each, failure=None) for each in later]
        return sorted([*good, *failed], key=lambda each: each.place)

    def _results(self, stored: bytes, number: int) -> tuple[list[RowResult], int | None]:
        """Also the account of a group."""
        outcome = Outcome(None, error=codec.loss_of(stored)) if codec.is_lost(stored) else Outcome.decode(stored)
        outline = self._outline
        if outline.is_plain and outcome.value:
            return [_answered(outcome.id, outcome.value, outcome.value.get("data"))], None
        if outcome.value is None:
            assert outcome.error is not None
            step = outline.names[outline.stages.index(outline.stages[number])]
            return [_failed(outcome.id, outcome.error, None if outline.is_plain else step)], None
        bundle = Bundle.from_data(outcome.value, with_earlier=number + 1 < len(outline.names))
        return [_of_record(each, bundle) for each in self._records(bundle, number)], bundle.origin.account

    async def _read(self, number: int, first: int, positions: Sequence[int]) -> list[list[RowResult] | None]:
        """For each position its results, the first of which carries the usage. None if it has not ended."""
        found = await self._store.outcomes_at(self._job, [first + position for position in positions])
        read = [self._results(stored, number) if stored else None for stored in found]
        if self._outline.stages[number] <= self._outline.last_row_stage and positions[-1] - positions[0] < _PAGE_ROWS:
            page = await self._store.tallies(self._job, positions[0], positions[-1] + 1)
            tallies = [page[position - positions[0]] for position in positions]
        else:
            accounts = [
                position if not each or each[1] is None else each[1]
                for position, each in zip(positions, read, strict=True)
            ]
            pages = await asyncio.gather(*(self._store.tallies(self._job, each, each + 1) for each in accounts))
            tallies = [page[0] for page in pages]
        if self._store.has_objects and self._outline.stages[number] <= self._outline.last_row_stage:
            await self._name_lost(positions, found, read)
        for position, each, tally in zip(positions, read, tallies, strict=True):
            for at, result in enumerate(each[0] if each else ()):
                result.position = position
                _bill(result, Tally() if at else tally)
        return [each and each[0] for each in read]

    async def _name_lost(self, positions: Sequence[int], found: list[bytes], read: Sequence[Any]) -> None:
        """A lost outcome took its row's id along, but the input has it too."""
        for at in [at for at, stored in enumerate(found) if codec.is_lost(stored)]:
            [(stored, _)] = await self._store.load_rows(self._job, [positions[at]])
            if stored and not codec.is_lost(stored):
                read[at][0][0].id = codec.decode(stored)["id"]

    async def _stage_pages(self, number: int, *, with_inputs: bool) -> AsyncIterator[list[RowResult]]:
        first, size = await self._extent(self._outline.stages[number])
        length = _PAGE_ROWS_WITH_INPUTS if with_inputs else _PAGE_ROWS
        for start in range(0, size, length):
            found = await self._read(number, first, range(start, min(start + length, size)))
            page = [result for results in found for result in results or ()]
            if with_inputs and self._outline.stages[number] <= self._outline.last_row_stage:
                positions = list(dict.fromkeys(result.position for result in page))
                loaded = zip(positions, await self._store.load_rows(self._job, positions), strict=True)
                inputs = {
                    position: codec.decode(stored)["fields"]
                    for position, (stored, _) in loaded
                    if stored and not codec.is_lost(stored)
                }
                for result in page:
                    result.input = inputs.get(result.position)
            yield page

    async def pages(self, step: str | None = None, *, with_inputs: bool = False) -> AsyncIterator[list[RowResult]]:
        """A step's records that have ended, and then those that failed before a reduce that led to them."""
        number, outline = self._number(step), self._outline
        async for page in self._stage_pages(number, with_inputs=with_inputs):
            yield page
        for stage in outline.reduces if await self._store.causes(self._job) else ():
            if stage <= outline.stages[number]:
                async for page in self._failed_before(stage, with_inputs=with_inputs):
                    yield page

    async def _failed_before(self, stage: int, *, with_inputs: bool) -> AsyncIterator[list[RowResult]]:
        async for page in self._before(stage)._stage_pages(self._outline.stages.index(stage), with_inputs=with_inputs):
            if failed := [result for result in page if result.status == "failed"]:
                yield failed

    def _before(self, stage: int) -> Results:
        """A view in which the step that begins `stage` ends the one before, with those that failed on their way in."""
        outline, count = self._outline, self._outline.stages.index(stage) + 1
        stages = [*outline.stages[: count - 1], stage - 1]
        view = copy.copy(self)
        view._outline = outline._replace(
            names=outline.names[:count], stages=stages, reduces=outline.reduces[: outline.reduces.index(stage)]
        )
        return view

    async def rows(self, positions: Sequence[int]) -> list[RowResult]:
        """One result for each of these input rows, pending ones too. It is failed if any record of the row is."""
        view = self._before(self._outline.reduces[0]) if self._outline.reduces else self
        number = len(view._outline.names) - 1
        first, size = await view._extent(view._outline.last_stage)
        found = await view._read(number, first, positions) if size and positions else [None] * len(positions)
        rows = []
        for position, results in zip(positions, found, strict=True):
            if results and len(results) == 1:
                rows.append(results[0])
                continue
            row = RowResult(None, "pending" if results is None else "ok", position=position)
            _bill(row, (await self._store.tallies(self._job, position, position + 1))[0])
            if results:
                row.id, row.data = str(results[0].id).rpartition("#")[0], [each.data for each in results]
                row.output = "\n".join(each.output for each in results if each.output)
                row.quotes = [quote for at, each in enumerate(results) for quote in under(f"[{at}]", each.quotes)]
                for failed in [each for each in results if each.error][:1]:
                    row.status, row.error, row.step = "failed", failed.error, failed.step
            rows.append(row)
        return rows

    def is_in_first_stage(self, step: str | None) -> bool:
        """Whether the store's own account of failed rows covers this step, or with none the input rows."""
        return not (self._outline.last_row_stage if step is None else self._outline.stages[self._number(step)])

    async def extent(self, step: str | None) -> tuple[int, int]:
        """Where the outcomes that `at` reads begin, and how many positions there are."""
        if step is None:
            return (await self._extent(self._outline.last_row_stage))[0], self._total
        return await self._extent(self._outline.stages[self._number(step)])

    async def at(self, step: str | None, positions: Sequence[int]) -> list[list[RowResult]]:
        """For each position a step's records, or with no step the row's one result. Pending ones too."""
        if step is None or not positions:
            return [[row] for row in await self.rows(positions)]
        found = await self._read(self._number(step), (await self.extent(step))[0], positions)
        return [
            [RowResult(None, "pending", position=position)] if results is None else results
            for position, results in zip(positions, found, strict=True)
        ]

    async def in_failed_groups(self, positions: Sequence[int]) -> set[int]:
        """Those of these input rows whose records went into a group that then failed."""
        outline = self._outline
        if not outline.reduces or not await self._store.causes(self._job):
            return set()
        groups: set[str] = set()
        for stage, following in zip(outline.reduces, [*outline.reduces[1:], outline.last_stage + 1], strict=True):
            view = self._before(following) if following <= outline.last_stage else self
            async for page in view._stage_pages(len(view._outline.names) - 1, with_inputs=False):
                failed = {str(result.id) for result in page if result.status == "failed"}
                if failed and (stage != outline.reduces[0] or any(each.partition("#")[0] == "all" for each in failed)):
                    return set(positions)
                groups |= failed | {each.partition("#")[0] for each in failed}
        first, size = await self._extent(outline.last_row_stage)
        found = await self._store.outcomes_at(self._job, [first + at for at in positions]) if groups and size else []
        values = (Outcome.decode(each).value if each and not codec.is_lost(each) else None for each in found)
        return {
            position
            for position, value in zip(positions, values, strict=False)
            for record in (Bundle.from_data(value).records if value else ())
            if record.brief and (as_text(record.brief[0]).strip() or NO_GROUP) in groups
        }


async def only_answer(store: Store, record: JobRecord) -> dict[str, Any] | None:
    """The stored answer of a job that has one result."""
    outline = await outline_of(store, record)
    if outline.is_plain and not outline.last_stage:
        [stored] = await store.outcomes(record.id, 0, 1)
        value: dict[str, Any] | None = Outcome.decode(stored).value if stored else None
        return value
    found = [result async for page in Results(store, record, outline).pages() for result in page]
    return {"output": found[0].output, "data": found[0].data} if len(found) == 1 and not found[0].error else None
