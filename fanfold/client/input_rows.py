"""What became of each of a job's input rows, however many records it gave."""

from __future__ import annotations

from collections.abc import Sequence

from fanfold.client.results import Part, Results, RowResult
from fanfold.client.steps import outline_of
from fanfold.steps.quotes import under
from fanfold.steps.reduce import group_account, group_name
from fanfold.store.interface import Store
from fanfold.store.types import JobRecord


async def rows_or_records(store: Store, job: JobRecord, step: str | None) -> Results:
    """With no `step`, the input rows."""
    return await (input_rows(store, job) if step is None else Results.of(store, job, step))


async def input_rows(store: Store, job: JobRecord) -> InputRows:
    outline = await outline_of(store, job)
    return InputRows(store, job, outline, outline.last_row_stage)


def _has_failed(part: Part) -> bool:
    return any(result.status == "failed" for result in part.results or ())


def _as_one(position: int, part: Part) -> RowResult:
    if part.results and len(part.results) == 1 and not (part.bundle and part.bundle.records[0].place):
        return part.results[0]
    row = RowResult(None, "pending" if part.results is None else "ok", position=position)
    if part.tally:
        row.bill(part.tally)
    if part.results and part.bundle:
        results, first = part.results, part.bundle.records[0]
        row.id, row.data = str(first.id).rsplit("#", len(first.place))[0], [each.data for each in results]
        row.output, row.unread = "\n".join(each.output for each in results if each.output), part.bundle.unread
        row.quotes = [quote for at, each in enumerate(results) for quote in under(f"[{at}]", each.quotes)]
        if failed := next((each for each in results if each.error), None):
            row.status, row.error, row.step = "failed", failed.error, failed.step
    return row


class InputRows(Results):
    async def extent(self) -> tuple[int, int]:
        return (await super().extent())[0], self.job.total

    async def at(self, positions: Sequence[int]) -> list[list[RowResult]]:
        """One result for each. It is failed if any record of the row is."""
        return [[_as_one(*each)] for each in zip(positions, await self.parts(positions), strict=True)]

    async def parts(self, positions: Sequence[int]) -> list[Part]:
        """A row that has failed in an early stage is failed before it has come through the later ones."""
        parts = dict(zip(positions, await self.at_end_of(self.stage).parts(positions), strict=True))
        for stage in reversed(range(self.stage)):
            waiting = [position for position, part in parts.items() if part.results is None]
            for position, part in zip(waiting, await self.at_end_of(stage).parts(waiting), strict=True):
                parts[position] = part if _has_failed(part) else Part(tally=part.tally or parts[position].tally)
        return list(parts.values())

    async def statuses(self, positions: Sequence[int]) -> list[str]:
        """ok, failed or pending. Here a row is ok only once the groups that it went into are too."""
        parts, outline = await self.parts(positions), self.outline
        statuses = [_as_one(*each).status for each in zip(positions, parts, strict=True)]
        if not outline.reduces or (self.job.status == "succeeded" and not await self.store.causes(self.job.id)):
            return statuses
        step, good = outline.names[outline.stages.index(outline.reduces[0])], await self._good_groups()
        for at, part in enumerate(parts):
            records = part.bundle.records if part.bundle and statuses[at] == "ok" else ()
            if any(group_account(step, group_name(record.brief)) not in good for record in records):
                statuses[at] = "failed" if self.job.status in ("succeeded", "failed") else "pending"
        return statuses

    async def _good_groups(self) -> set[int]:
        """The accounts of the first reduce's groups that have come through. A later reduce must have done so whole."""
        first, *later = [*(stage - 1 for stage in self.outline.reduces[1:]), self.outline.last_stage]
        if later and self.job.status != "succeeded":
            return set()
        for stage in later:
            async for parts in self.at_end_of(stage).all_parts():
                if any(map(_has_failed, parts)):
                    return set()
        return {
            part.bundle.origin.account
            async for parts in self.at_end_of(first).all_parts()
            for part in parts
            if part.bundle and not _has_failed(part)
        }
