"""A schedule as the store keeps it: one record, so that every change to it is one compare-and-set."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, Field, PrivateAttr

from fanfold.client.deployment import Deployment
from fanfold.core import codec
from fanfold.core.errors import InputError, suggest
from fanfold.schedules.definition import Definition

_TABLE, _REMOVED = "schedules", "removed-schedules"
_RESULTS_KEPT = 10
NOTHING_NEW, CUT_SHORT = "nothing new", "budget reached"


class ScheduleNotFound(InputError):
    """No schedule has this name."""


class Run(BaseModel, extra="allow"):
    """A slot that has been claimed, until its output is written."""

    slot: float
    job: str = ""
    """Set when the rows are staged, before the job is sealed."""
    sealed: bool = False
    disowned: str = ""
    """A job that was staged for it but not sealed in time, to be deleted before another is."""
    tries: int = 0
    given_up: int = 0
    trouble: str = ""
    """Why the output could not be written."""
    not_before: float = 0.0


class Schedule(BaseModel, extra="allow"):
    """Keys that a later version has stored are kept."""

    name: str
    id: str
    """Tells it from an earlier schedule of the same name."""
    definition: Definition
    declared_in: str = ""
    paused: bool = False
    is_removed: bool = False
    """It is kept, out of sight, only until the output of its runs is written."""
    after: float
    """Every slot up to this instant has been claimed or passed over."""
    triggered: bool = False
    skipped: int = 0
    cut_short_since: float | None = None
    """The slot of the first of the latest runs that all reached their budget."""
    runs: list[Run] = Field(default_factory=list)
    results: list[dict[str, Any]] = Field(default_factory=list)
    """The latest to end comes first."""
    _stored: bytes = PrivateAttr(b"")

    @staticmethod
    def decode(stored: bytes) -> Schedule:
        schedule = Schedule.model_validate(codec.decode(stored))
        schedule._stored = stored
        return schedule

    def run(self, slot: float) -> Run | None:
        return next((run for run in self.runs if run.slot == slot), None)

    def close(self, run: Run, result: dict[str, Any]) -> None:
        self.runs.remove(run)
        if result["job"]:
            self.cut_short_since = (self.cut_short_since or run.slot) if result["status"] == CUT_SHORT else None
        # Quiet slots must not push out the last runs that did something.
        is_repeat = self.results and self.results[0]["status"] == result["status"] == NOTHING_NEW
        self.results = [result, *self.results[bool(is_repeat) :]][:_RESULTS_KEPT]


class ScheduleTable:
    def __init__(self, client: Deployment) -> None:
        self._present, self._removed = client.records(_TABLE), client.records(_REMOVED)

    async def all(self, *, removed: bool = False) -> list[Schedule]:
        found = {key: stored async for key, stored in (self._removed if removed else self._present).scan()}
        return [Schedule.decode(found[key]) for key in sorted(found)]

    async def get(self, name: str) -> Schedule | None:
        stored = await self._present.get(name)
        return Schedule.decode(stored) if stored else None

    async def latest(self, schedule: Schedule) -> Schedule | None:
        """The record as it is now, unless another schedule has taken its place."""
        stored = await (self._removed.get(schedule.id) if schedule.is_removed else self._present.get(schedule.name))
        return found if stored and (found := Schedule.decode(stored)).id == schedule.id else None

    async def find(self, name: str) -> Schedule:
        if (schedule := await self.get(name)) is None:
            hint = suggest(name, [each.name for each in await self.all()]) or " `fanfold schedule list` shows them."
            raise ScheduleNotFound(f"There is no schedule '{name}'.{hint}")
        return schedule

    async def save(self, schedule: Schedule) -> bool:
        """False, with nothing written, if the record has changed since this copy was read."""
        # Defaults are left out, so that an earlier version meets a new key only in a schedule that uses it.
        stored = codec.encode(schedule.model_dump(exclude_defaults=True))
        if schedule.is_removed:
            is_saved = await self._removed.put(schedule.id, stored * bool(schedule.runs), replacing=schedule._stored)
        else:
            is_saved = await self._present.put(schedule.name, stored, replacing=schedule._stored)
        if is_saved:
            schedule._stored = stored
        return is_saved

    async def remove(self, schedule: Schedule) -> bool:
        """False if the record has changed since this copy was read. Runs that have a job are still finished."""
        if runs := [run for run in schedule.runs if run.job]:
            # First, so that a crash between the two writes loses no output.
            left = schedule.model_copy(update={"runs": runs, "is_removed": True})
            await self._removed.put(left.id, codec.encode(left.model_dump(exclude_defaults=True)))
        if await self._present.put(schedule.name, b"", replacing=schedule._stored):
            return True
        if runs and await self.latest(schedule):
            await self._removed.put(schedule.id, b"")
        return False

    async def change(self, name: str, edit: Callable[[Schedule], None]) -> Schedule:
        while True:
            edit(schedule := await self.find(name))
            if await self.save(schedule):
                return schedule
