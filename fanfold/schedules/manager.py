"""Adding, listing and controlling schedules. Running them is the scheduler's affair."""

from __future__ import annotations

import asyncio
import builtins
import itertools
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fanfold.client.connection import AsyncClient
from fanfold.client.errand import Errand
from fanfold.core import codec
from fanfold.core.errors import InputError, JobNotFound
from fanfold.documents.write.output import keeps_other_rows
from fanfold.schedules.definition import Definition, check_name
from fanfold.schedules.destinations import fill
from fanfold.schedules.heartbeats import live_schedulers
from fanfold.schedules.runs import prepare
from fanfold.schedules.seen import SeenRows
from fanfold.schedules.state import Run, Schedule, ScheduleNotFound, ScheduleTable

__all__ = ["ScheduleNotFound", "Schedules"]

_MOST_BYTES = 2**20
_NEXT_TIMES = 3
_DAY = 86_400
_OVERWRITTEN = (
    "Each run writes only its own rows, and replaces an earlier run's if --out gives both one path. "
    "To keep every run's results, triggered ones too, put {date}-{time} or {job} in the path."
)
_PARTLY_REDUCED = (
    "A run that reaches its budget does not reduce, and the next reduces only the rows that were left to it. "
    "To reduce all the rows together, give a budget that one run does not reach."
)


class Schedules:
    """Every method that gives a schedule gives it as `list` does. An unknown name raises ScheduleNotFound."""

    def __init__(self, client: AsyncClient, clock: Callable[[], float] = time.time) -> None:
        self._client = client
        self._table = ScheduleTable(client)
        self._clock = clock

    async def add(
        self,
        name: str,
        job: str | Path,
        inputs: Sequence[str | Path] = (),
        *,
        replace: bool = False,
        **options: Any,
    ) -> dict[str, Any]:
        """Check the job and its input as they are now, and keep the schedule. The result also has `notes`.

        `options` are the fields of `Definition`, such as cron, every, timezone, only_new, budget and out.
        """
        definition = Definition.checked({"folder": Path.cwd(), **options, "job": job, "input": inputs})
        schedule, notes = await self._checked(name, definition, replace=replace)
        await self._keep(schedule, from_now=definition.from_now, replace=replace)
        return {**await self.get(name), "notes": notes}

    async def list(self) -> builtins.list[dict[str, Any]]:
        return await asyncio.gather(*map(self._describe, await self._table.all()))

    async def get(self, name: str) -> dict[str, Any]:
        return await self._describe(await self._table.find(name))

    async def pause(self, name: str) -> dict[str, Any]:
        """Start no more slots. A run that is under way goes on to its end."""
        return await self._describe(await self._table.change(name, lambda each: self._set_paused(each, True)))

    async def resume(self, name: str) -> dict[str, Any]:
        """The slots that fell while it was paused are not caught up."""
        return await self._describe(await self._table.change(name, lambda each: self._set_paused(each, False)))

    async def trigger(self, name: str) -> dict[str, Any]:
        """Ask for one run now, even if the schedule is paused. It waits for a run that is under way."""
        return await self._describe(await self._table.change(name, lambda each: setattr(each, "triggered", True)))

    async def remove(self, name: str) -> dict[str, Any]:
        """Also forgets which rows were seen. Its jobs stay, and a run that is under way goes on to its end."""
        while (notes := await self._remove(schedule := await self._table.find(name))) is None:
            pass
        return {**await self._describe(schedule), "notes": notes}

    async def _remove(self, schedule: Schedule) -> builtins.list[str] | None:
        """Gives sentences, or None if the schedule has changed meanwhile."""
        if not await self._table.remove(schedule):
            return None
        await SeenRows(self._client, schedule.id).forget()
        return [
            f"Job {run.job} goes on, and a scheduler will still write its output. To stop it: fanfold cancel {run.job}"
            for run in schedule.runs
            if run.job
        ]

    async def has_scheduler(self) -> bool:
        return bool(await live_schedulers(self._client))

    async def declare(self, source: str, definitions: Mapping[str, Definition]) -> builtins.list[str]:
        """Make the schedules of a file what it says now, once all that changed are checked. Gives sentences."""
        present = {schedule.name: schedule for schedule in await self._table.all()}
        changed, told = [], []
        for name, definition in definitions.items():
            old = present.get(name)
            # One that is unchanged is not checked again, or a missing input would keep a scheduler from starting.
            if old is None or (old.definition, old.declared_in) != (definition, source):
                try:
                    schedule, notes = await self._checked(name, definition, replace=True)
                except InputError as error:
                    raise InputError(f"{source}, schedule '{name}': {error}") from None
                schedule.declared_in = source
                changed.append((schedule, definition.from_now and not (old and old.definition.only_new)))
                told += [f"Schedule '{name}' is {'changed' if old else 'added'}.", *notes]
        for schedule, from_now in changed:
            await self._keep(schedule, from_now=from_now, replace=True)
        for name in present:
            old = present.get(name)
            while old and old.declared_in == source and old.name not in definitions:
                if (left := await self._remove(old)) is not None:
                    told += [f"Schedule '{old.name}' is removed, since the file no longer declares it.", *left]
                    break
                old = await self._table.latest(old)
        return told

    async def _checked(
        self, name: str, definition: Definition, *, replace: bool
    ) -> tuple[Schedule, builtins.list[str]]:
        check_name(name)
        if not replace and await self._table.get(name):
            raise _taken(name)
        now, errand = self._clock(), Errand()
        schedule = Schedule(name=name, id=secrets.token_hex(6), definition=definition, after=now)
        schedule.paused = definition.paused
        draft = await errand.run(lambda: prepare(self._client, schedule, now, errand))
        notes = draft.check_models({}) + await self._client.warnings()
        await draft.read_through()
        if definition.budget is not None and definition.input and draft.job.has_reduce:
            notes.append(_PARTLY_REDUCED)
        if len(codec.encode(definition.model_dump())) > _MOST_BYTES:
            raise InputError("A schedule's paths and values may take up to 1 MB. Use a folder, or {file: PATH}.")
        if (
            definition.out
            and definition.remembers_rows
            and not keeps_other_rows(fill(definition.out, schedule, now, "JOB"))
        ):
            # Besides its slots, a run can be triggered at any moment.
            slots = list(itertools.islice(definition.timing.slots_after(now), _NEXT_TIMES))
            moments = {*slots, slots[0] + 1, slots[0] + _DAY}
            if len({fill(definition.out, schedule, moment, repr(moment)) for moment in moments}) < len(moments):
                notes.append(_OVERWRITTEN)
        return schedule, [*draft.report.notes, *notes]

    async def _keep(self, new: Schedule, *, from_now: bool, replace: bool) -> None:
        """A schedule that replaces another takes over its runs, its results and its record of rows."""
        while True:
            if (old := await self._table.get(new.name)) and not replace:
                raise _taken(new.name)
            schedule = self._merged(old, new) if old else new
            seen = SeenRows(self._client, schedule.id, new.definition.id_column)
            if old and old.definition.only_new and not new.definition.only_new:
                await seen.forget()
            if from_now:
                # Before the schedule is there, so that no slot can come between the two.
                await self._count_as_seen(new.definition, seen)
            while not (is_saved := await self._table.save(schedule)):
                if (latest := await self._table.get(new.name)) is None or latest.id != schedule.id:
                    break
                schedule = self._merged(latest, new)
            if is_saved:
                return
            await seen.forget()

    async def _count_as_seen(self, definition: Definition, seen: SeenRows) -> None:
        errand, settings = Errand(), self._client.settings
        await errand.run(lambda: seen.count_as_seen(definition.draft(settings, errand).rows or (), errand))

    def _merged(self, old: Schedule, new: Schedule) -> Schedule:
        merged = old.model_copy(update={"definition": new.definition, "declared_in": new.declared_in}, deep=True)
        if new.definition.timing != old.definition.timing:
            merged.after = max(old.after, self._clock())
        if new.definition.paused != old.definition.paused:
            self._set_paused(merged, new.definition.paused)
        for run in merged.runs:
            run.not_before = 0
        return merged

    def _set_paused(self, schedule: Schedule, paused: bool) -> None:
        if schedule.paused and not paused:
            schedule.after = max(schedule.after, self._clock())
        schedule.paused = paused

    async def _describe(self, schedule: Schedule) -> dict[str, Any]:
        definition, timing = schedule.definition, schedule.definition.timing
        runs = await asyncio.gather(*(self._describe_run(schedule, run) for run in schedule.runs))
        held_back = next((run["reason"] for run in runs if run["reason"]), None)
        slots = () if schedule.paused else timing.slots_after(max(schedule.after, self._clock()))
        return {
            "name": schedule.name,
            "status": "paused" if schedule.paused else "held back" if held_back else "running" if runs else "waiting",
            "cron": definition.cron,
            "every": definition.every,
            "timezone": definition.timezone,
            "nextTimes": [timing.local(slot).isoformat() for slot in itertools.islice(slots, _NEXT_TIMES)],
            "paused": schedule.paused,
            "heldBack": held_back,
            "triggered": schedule.triggered,
            "skippedSlots": schedule.skipped,
            "runs": runs,
            "lastResult": schedule.results[0] if schedule.results else None,
            "recentResults": schedule.results,
            "job": definition.locate(definition.job),
            "input": [definition.locate(path) for path in definition.input],
            "out": definition.out and definition.locate(definition.out),
            "onlyNew": definition.only_new,
            "budget": definition.budget,
            "declaredIn": schedule.declared_in or None,
        }

    async def _describe_run(self, schedule: Schedule, run: Run) -> dict[str, Any]:
        """`reason` is why it holds later slots back, if it does."""
        slot = schedule.definition.timing.local(run.slot).isoformat(timespec="seconds")
        try:
            status = await self._client.job(run.job).status(with_result=False)
        except JobNotFound:
            return {"slot": slot, "job": None, "status": "starting", "rows": None, "reason": ""}
        reason = ""
        if run.trouble:
            reason = f"The output of job {run.job} cannot be written, and is being tried again: {run.trouble}"
        elif status.status == "paused" and status.waiting_for != ["budget"]:
            reason = f"Job {run.job} is paused. {status.reason}"
        return {
            "slot": slot,
            "job": run.job,
            "status": status.status,
            "rows": status.rows._asdict(),
            "reason": reason,
            "waitingFor": status.waiting_for,
        }


def _taken(name: str) -> InputError:
    return InputError(f"There is already a schedule '{name}'. Choose another name, or pass --replace to change it.")
