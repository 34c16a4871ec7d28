"""Where a run's results go: paths that may hold the slot's date."""

from __future__ import annotations

import re
from pathlib import Path

from fanfold.core.errors import InputError, suggest
from fanfold.core.options import Destination
from fanfold.documents.remote import is_url
from fanfold.documents.write.patterns import PLACEHOLDER as RECORD_PLACEHOLDER
from fanfold.schedules.state import Schedule

_PLACEHOLDER = re.compile(r"\{([^{}:]*)(?::([^{}]*))?\}")
_TIME_FORMATS = {"date": "%Y-%m-%d", "time": "%H%M%S"}
_KNOWN = (
    "A path may hold {date}, {time}, {name}, {job}, or a format of your own such as {date:%Y/%m}. "
    "For a file for each record, --out also takes {id}, {path}, {stem} and {row.FIELD}."
)


def fill(template: str, schedule: Schedule, slot: float, job: str) -> str:
    """The whole path for one run. Its date is the slot's, in the schedule's time zone."""
    moment, words = schedule.definition.timing.local(slot), {"name": schedule.name, "job": job}

    def value(match: re.Match[str]) -> str:
        if RECORD_PLACEHOLDER.fullmatch(match[0]):
            return match[0]
        if match[1] in _TIME_FORMATS:
            return moment.strftime(match[2] or _TIME_FORMATS[match[1]])
        if match[1] in words and not match[2]:
            return words[match[1]]
        hint = suggest(match[1], [*_TIME_FORMATS, *words, "id", "path", "stem"])
        raise InputError(f"{template}: {match[0]} is not a placeholder.{hint} {_KNOWN}")

    if stray := re.search(r"[{}]|%[YymdHMSF]", _PLACEHOLDER.sub("", template)):
        raise InputError(f"{template}: '{stray[0]}' would be left in the name as it is. {_KNOWN}")
    return schedule.definition.locate(_PLACEHOLDER.sub(value, template))


def stand_ins(schedule: Schedule, slot: float) -> Destination:
    """The paths to check before a run."""
    definition = schedule.definition
    out, reduce_out = (path and _stand_in(path, schedule, slot) for path in (definition.out, definition.reduce_out))
    return Destination(out=out, keep=definition.keep, reduce_out=reduce_out)


def _stand_in(template: str, schedule: Schedule, slot: float) -> str:
    """Dated folders are made only when there is something to write. Until then, the check is of the folder above."""
    path = fill(template, schedule, slot, "JOB")
    if is_url(path) or RECORD_PLACEHOLDER.search(path) or "{" not in template or Path(path).parent.exists():
        return path
    fixed = schedule.definition.locate(template[: template.rfind("/", 0, template.index("{")) + 1])
    return str(Path(fixed, Path(path).name)) + "/" * path.endswith("/")


def make_folders(path: str) -> None:
    if not is_url(path) and not RECORD_PLACEHOLDER.search(path):
        try:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{path}: cannot make its folder: {error.strerror}.") from error
