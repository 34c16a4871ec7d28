"""The step of a job whose answers a comparison scores.

It is the one that gives the field, since after a later `where` only the rows with one kind of answer would be left.
"""

from __future__ import annotations

import dataclasses
import secrets
from collections.abc import AsyncIterator, Mapping
from typing import Any

from fanfold.client.deployment import Deployment
from fanfold.client.handle import AsyncJobHandle
from fanfold.client.inspection import Inspector
from fanfold.client.results import RowResult
from fanfold.client.status import JobStatus
from fanfold.core import codec
from fanfold.core.errors import InputError
from fanfold.engine.host.plan import Plan
from fanfold.steps.fields import find_key
from fanfold.steps.outline import STEPS, steps_of

_CHOOSING = ("filter", "where")
_PAGE_ROWS = 32


def _gives(step: Mapping[str, Any], field: str) -> bool:
    properties = step.get("job", {}).get("output", {}).get("schema", {}).get("properties", {})
    names = properties or {step["name"]: None}
    return step["kind"] != "reduce" and any(find_key(names, each) for each in (field, field.partition(".")[0]))


class ScoredStep:
    def __init__(self, client: Deployment, status: JobStatus, plan: Plan, field: str | None) -> None:
        self._client, self._status, self._plan = client, status, plan
        steps = steps_of(plan.shared)
        giving = [
            at for at, step in enumerate(steps) if field and plan.shared["workflow"] == STEPS and _gives(step, field)
        ]
        self._steps = steps[: giving[-1] + 1] if giving else steps
        self._chooses = bool(giving) and self._steps[-1]["kind"] in _CHOOSING
        """Whether a record's answer is that it was kept, or that it was not."""
        if self._chooses and status.status != "succeeded":
            raise InputError(f"Job {status.id} is {status.status}. What a step keeps can be scored once it has ended.")

    @staticmethod
    async def of(client: Deployment, status: JobStatus, field: str | None) -> ScoredStep:
        return ScoredStep(client, status, Plan.decode(await client._store.spec(status.id)), field)

    async def pages(self) -> AsyncIterator[list[RowResult]]:
        """A later result takes the place of an earlier one with its id."""
        handle = AsyncJobHandle(self._client, self._status.id)
        if self._chooses:
            entering = handle.pages(self._steps[-2]["name"], with_inputs=True) if self._steps[1:] else self._inputs()
            async for page in entering:
                yield [dataclasses.replace(each, data=False) for each in page]
        async for page in handle.pages(self._steps[-1]["name"], with_inputs=True):
            yield [dataclasses.replace(each, data=True) for each in page] if self._chooses else page

    async def _inputs(self) -> AsyncIterator[list[RowResult]]:
        total = self._status.rows.total
        for start in range(0, total, _PAGE_ROWS):
            positions = list(range(start, min(start + _PAGE_ROWS, total)))
            loaded = await self._client._store.load_rows(self._status.id, positions)
            rows = enumerate((codec.decode(stored) for stored, _ in loaded), start)
            yield [RowResult(row["id"], "ok", position=position, input=row["fields"]) for position, row in rows]

    async def sends(self, column: str, position: int) -> bool:
        """Whatever the workflow, a column is sent if a mark that is put in it shows in a rehearsal of that row."""
        mark, plan = secrets.token_hex(8), self._plan
        if plan.shared["workflow"] == STEPS:
            # A stand-in reply would seldom get past a `where`.
            steps = [step for step in self._steps if step["kind"] != "where"]
            if not steps:
                return False
            plan = dataclasses.replace(plan, shared={**plan.shared, "steps": steps})
        return mark in repr(await Inspector(self._client, self._status.id).prompts(position, {column: mark}, plan))

    def notes(self) -> list[str]:
        job, name, notes = self._status.id, self._steps[-1]["name"], []
        if dropped := sum(step.dropped for step in self._status.steps[: len(self._steps) - self._chooses]):
            notes.append(f"Job {job} dropped {dropped:,} records on the way to the step '{name}'. They are left out.")
        kinds = [step["kind"] for step in self._steps if step["kind"] in ("explode", "reduce")]
        if kinds[-1:] == ["explode"]:
            notes.append(
                f"Job {job} has a record for each element of a list. They pair up by their place in it, and since "
                "those of one row are not independent, any interval is too narrow."
            )
        return notes
