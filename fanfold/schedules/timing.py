"""When a schedule's slots fall. A slot is an instant, in epoch seconds. Nothing here reads a clock."""

from __future__ import annotations

import datetime
import math
import re
import zoneinfo
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

from cronsim import CronSim, CronSimError

from fanfold.core.errors import InputError, suggest

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_LONGEST_PERIOD = 366 * 86_400
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
# After a long downtime, the latest slot is looked for nearby first.
_LOOK_BACK_SECONDS = (120, 7200, 3 * 86_400, math.inf)


@dataclass(frozen=True, slots=True)
class Timing:
    zone: datetime.tzinfo
    cron: str = ""
    period: int = 0

    @staticmethod
    def parse(cron: str | None, every: str | None, timezone: str) -> Timing:
        if cron is not None and every is None:
            return Timing(_zone(timezone), cron=_cron(cron))
        if every is not None and cron is None:
            return Timing(_zone(timezone), period=_period(every))
        raise InputError('Give either --cron, such as "0 2 * * *", or --every, such as 10m.')

    def local(self, instant: float) -> datetime.datetime:
        return datetime.datetime.fromtimestamp(instant, self.zone)

    def slots_after(self, instant: float) -> Iterator[float]:
        if self.period:
            while True:
                instant = (instant // self.period + 1) * self.period
                yield instant
        for moment in CronSim(self.cron, self.local(instant)):
            # From within an hour that repeats, cronsim offers that hour's first pass again.
            if moment.timestamp() > instant:
                instant = moment.timestamp()
                yield instant

    def latest_slot(self, after: float, now: float) -> float | None:
        """The last of the slots that have come since `after`, if any has."""
        for span in (self.period,) if self.period else _LOOK_BACK_SECONDS:
            slots = self.slots_after(max(after, now - span))
            if last := deque(takewhile(lambda slot: slot <= now, slots), maxlen=1):
                return last[0]
        return None


def _zone(name: str) -> datetime.tzinfo:
    if name == "UTC":
        return datetime.UTC
    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        hint = suggest(name, zoneinfo.available_timezones()) or " Name one such as Europe/Berlin."
        raise InputError(f"--timezone: '{name}' is not a time zone.{hint}") from None


def _cron(expression: str) -> str:
    fields = _NICKNAMES.get(expression.strip().lower(), expression).split()
    form = 'Give five fields, in quotes: minute, hour, day, month and weekday, such as "0 2 * * *".'
    if len(fields) != 5:
        raise InputError(f"--cron: '{expression}' has {len(fields)} field{'s' * (len(fields) != 1)}. {form}")
    try:
        first = next(CronSim(" ".join(fields), datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)), None)
    except (CronSimError, ValueError) as error:
        raise InputError(f"--cron: '{expression}': {str(error).lower()}. {form}") from None
    if first is None:
        raise InputError(f"--cron: '{expression}' names a day that never comes.")
    return " ".join(fields)


def _period(every: str) -> int:
    text = every.replace(" ", "").lower()
    if not re.fullmatch(r"([0-9]{1,9}[smhd]){1,4}", text):
        raise InputError(f"--every: '{every}' is not a period. Give a whole number and a unit: 30s, 10m, 1h30m or 1d.")
    seconds = sum(int(count) * _UNITS[unit] for count, unit in re.findall(r"(\d+)(\D)", text))
    if not 0 < seconds <= _LONGEST_PERIOD:
        raise InputError("--every must be from 1s to 366d.")
    return seconds
