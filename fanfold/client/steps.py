"""What a job's status says of its steps."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from typing import Any

from fanfold.client.cascades import cascade_report
from fanfold.core import codec
from fanfold.core.errors import JobNotFound
from fanfold.core.usage import NO_USAGE, Usage, to_dollars
from fanfold.engine.host.plan import Plan
from fanfold.steps.outline import CASCADES, ROWS, Outline, drafts_of
from fanfold.store.interface import Store
from fanfold.store.types import CLOSING_ROW, JobRecord, Tally

_MOST_OUTLINES = 1000
_outlines: dict[tuple[str, float], Outline] = {}


@dataclass(slots=True)
class StepStatus:
    name: str
    entered: int = 0
    """Records, as are the next three. `in` in JSON."""
    out: int = 0
    dropped: int = 0
    failed: int = 0
    consumed_usage: Usage = NO_USAGE
    cost: float | None = 0.0
    cascade: dict[str, Any] | None = None
    """Once its test is over: the promise, who answered, the sample by class, the money `saved`, and `warnings`."""

    def to_json(self) -> dict[str, Any]:
        counts = {"in": self.entered, "out": self.out, "dropped": self.dropped, "failed": self.failed}
        shown = {"name": self.name, **counts, "consumedUsage": self.consumed_usage.to_json(), "cost": self.cost}
        return shown | ({"cascade": self.cascade} if self.cascade else {})


def cost_of(*tallies: Tally) -> float | None:
    return None if any(tally.unpriced for tally in tallies) else to_dollars(sum(tally.cost for tally in tallies))


async def outline_of(store: Store, record: JobRecord) -> Outline:
    """A plan never changes, and may hold a whole table."""
    key = (record.id, record.created)
    if (outline := _outlines.get(key)) is None:
        if not (stored := await store.spec(record.id)):
            raise JobNotFound(f"Job {record.id} has just been deleted.")
        if len(_outlines) >= _MOST_OUTLINES:
            _outlines.clear()
        outline = _outlines[key] = Outline.of(Plan.decode(stored).shared)
    return outline


async def read_steps(
    store: Store, record: JobRecord, outline: Outline, models: list[Tally]
) -> tuple[list[StepStatus], int, int]:
    """Also the input rows that have ended ok, and those that have failed."""
    ok, failed = record.ok, record.failed
    steps: list[StepStatus] = []
    if outline.last_stage or not outline.is_plain:
        counts, tallies = await asyncio.gather(store.progress(record.id), store.usage_by_step(record.id))
        for name in outline.names:
            tally, drafts = tallies.get(name, Tally()), tallies.get(drafts_of(name), Tally())
            entered, out, dropped, lost = counts[name][:4]
            steps.append(
                StepStatus(name, entered, out, dropped, lost, tally.usage + drafts.usage, cost_of(tally, drafts))
            )
            if name in outline.cascades and (saved := await store.get_record(CASCADES, name, job=record.id)):
                steps[-1].cascade = cascade_report(codec.decode(saved), tally, drafts)
        if outline.last_row_stage:
            ok, failed = counts[ROWS][:2]
            # A row that kills its process reports nothing.
            failed = record.total - ok if record.status == "succeeded" else failed
    if not outline.is_plain:
        return steps, ok, failed
    [closing] = await store.tallies(record.id, CLOSING_ROW, 0) if outline.ends_in_reduce else [Tally()]
    usage = sum((tally.usage for tally in models), NO_USAGE).counts()
    rest = Tally(Usage(*(whole - part for whole, part in zip(usage, closing.usage.counts(), strict=True))))
    rest.cost = sum(tally.cost for tally in models) - closing.cost
    rest.unpriced = sum(tally.unpriced for tally in models) - closing.unpriced
    cascade = steps[0].cascade if steps else None
    steps = [StepStatus(outline.names[0], ok + failed, ok, 0, failed, rest.usage, cost_of(rest), cascade)]
    if outline.ends_in_reduce:
        steps.append(StepStatus("reduce", ok, 0, 0, int(record.status == "failed"), closing.usage, cost_of(closing)))
    return steps, ok, failed
