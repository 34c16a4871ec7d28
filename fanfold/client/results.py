"""The results of a job's rows, read in pages and in input order."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from fanfold.client.status import cost_of
from fanfold.core import codec
from fanfold.core.usage import NO_USAGE, Usage
from fanfold.core.values import to_json_value
from fanfold.documents.write.output import carried
from fanfold.engine.host.outcome import Outcome
from fanfold.store.interface import Store
from fanfold.store.types import Tally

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

    def to_json(self, keep: Sequence[str] = ()) -> dict[str, Any]:
        """With the columns `keep` of its input."""
        line = {"id": self.id, "status": self.status, "output": self.output}
        if self.data is not None:
            line["data"] = self.data
        if self.error is not None:
            line["error"] = self.error
        if self.partial_output:
            line["partialOutput"] = self.partial_output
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


def _row_result(position: int, stored: bytes, tally: Tally) -> RowResult:
    """The one place where an outcome becomes a result. A row with no stored outcome is pending."""
    result = RowResult(
        None,
        "pending",
        consumed_usage=tally.usage,
        cached_usage=tally.cached_usage,
        unknown_attempts=tally.unknown,
        cost=cost_of(tally),
        attempts=tally.notes,
        position=position,
    )
    if not stored:
        return result
    outcome = Outcome.decode(stored)
    result.id, result.status = outcome.id, "ok"
    if outcome.error:
        result.status, result.error, result.partial_output = "failed", str(outcome.error), outcome.error.partial_output
    else:
        result.output = outcome.value["output"]
        if "data" in outcome.value:
            result.data = to_json_value(outcome.value["data"])
        result.metadata = outcome.value.get("metadata") or {}
        result.unread = outcome.value.get("unread") or []
    return result


async def _results(store: Store, job_id: str, start: int, stop: int) -> list[RowResult]:
    outcomes, tallies = await asyncio.gather(store.outcomes(job_id, start, stop), store.tallies(job_id, start, stop))
    return list(itertools.starmap(_row_result, zip(range(start, stop), outcomes, tallies, strict=True)))


async def results_at(store: Store, job_id: str, positions: Sequence[int]) -> list[RowResult]:
    """Pending ones too."""
    found = await asyncio.gather(*(_results(store, job_id, position, position + 1) for position in positions))
    return list(itertools.chain.from_iterable(found))


async def result_pages(
    store: Store, job_id: str, start: int, stop: int, *, with_inputs: bool = False
) -> AsyncIterator[list[RowResult]]:
    """Rows that have not ended are left out."""
    size = _PAGE_ROWS_WITH_INPUTS if with_inputs else _PAGE_ROWS
    for first in range(start, stop, size):
        found = await _results(store, job_id, first, min(first + size, stop))
        page = [result for result in found if result.status != "pending"]
        if with_inputs:
            inputs = await store.load_rows(job_id, [result.position for result in page])
            for result, (stored, _) in zip(page, inputs, strict=True):
                result.input = codec.decode(stored)["fields"] if stored else None
        yield page
