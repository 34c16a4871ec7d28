"""Celery beat, over the store's schedules. It says when a slot is due; the store says who starts it."""

from __future__ import annotations

import datetime
import math
from collections.abc import Callable, Iterable
from typing import Any

from celery import Celery
from celery.beat import ScheduleEntry, Scheduler
from celery.schedules import BaseSchedule, schedstate

from fanfold.schedules.state import Schedule
from fanfold.schedules.timing import Timing

LOOK_SECONDS = 0.25


class _Slots(BaseSchedule):
    def __init__(self, timing: Timing, after: float, clock: Callable[[], float], app: Celery) -> None:
        super().__init__(lambda: datetime.datetime.fromtimestamp(clock(), datetime.UTC), app)
        self.next_slot = next(timing.slots_after(after), math.inf)

    def is_due(self, last_run_at: datetime.datetime) -> schedstate:
        """A slot stays due until the store shows it as claimed, whatever beat remembers of its last run."""
        left = self.next_slot - self.now().timestamp()
        return schedstate(left <= 0, left if left > 0 else LOOK_SECONDS)


class Beat(Scheduler):
    """Its entries send no task: the input is on the scheduler's machine, so the run starts here."""

    producer: Any = None

    def __init__(self, clock: Callable[[], float]) -> None:
        app = Celery("fanfold", set_as_current=False, fixups=[], loader="celery.loaders.app:AppLoader")
        app.conf.beat_max_loop_interval = LOOK_SECONDS
        super().__init__(app, lazy=True)
        self._clock = clock
        self._due: set[str] = set()

    def look(self, schedules: Iterable[Schedule]) -> tuple[set[str], float]:
        """The names of the schedules that have a slot due, and the seconds until it is worth looking again."""
        self.schedule = {each.name: self._entry(each) for each in schedules if not each.paused}
        self._due, delay = set(), 0.0
        # A tick deals with one entry, and gives zero if another may be due.
        for _ in range(len(self.schedule) + 1):
            if delay := self.tick():
                break
        return self._due, delay

    def _entry(self, schedule: Schedule) -> ScheduleEntry:
        timing = schedule.definition.timing
        if (known := self.schedule.get(schedule.name)) and known.args == (timing, schedule.after):
            return known
        slots = _Slots(timing, schedule.after, self._clock, self.app)
        return ScheduleEntry(schedule.name, schedule=slots, args=(timing, schedule.after), app=self.app)

    def adjust(self, n: float, drift: float = 0.0) -> float:
        """Beat wakes early by default, which here would only mean looking twice."""
        return n

    def apply_entry(self, entry: ScheduleEntry, producer: Any = None) -> None:
        self._due.add(str(entry.name))
