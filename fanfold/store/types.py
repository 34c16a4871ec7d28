"""The values that cross the store's interface."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fanfold.core.errors import StoreError
from fanfold.core.options import Controls
from fanfold.core.usage import NO_USAGE, Usage

FORMAT_VERSION = 2

# Rows are numbered across a whole job: its own from 0, then those of nested maps as they are opened.
# The closing row waits for the job's own rows, and its end is the job's end.
CLOSING_ROW = -1
ROWS_MAP = "rows"
CLOSING_MAP = "closing"

ANY_JOB = "*"
"""The news that other news may have been missed."""

LASTING_COUNTS, PASSING_COUNTS = "records", "records until a retry"

KEPT_ANSWERS, SHARED_ANSWERS = "kept answers", "answers of "
"""A job's tables with a record for each answer. Once it has ended, only a retry reads them."""

OBJECT_JOBS = "jobs with objects"
BINDING = ("deployment", "object store")
"""The table and key of the record that says which object store is in use."""

NO_BUDGET = UNPRICED = -1
FINISHED = frozenset({"succeeded", "failed", "cancelled"})

# A crash counts against every row that the dead runner held, up to this many. From then on the row runs apart from
# other suspects, and counts its own crashes with `set_crashes`.
SUSPECT_CRASHES = 2


def newer_format(place: str, version: int) -> StoreError:
    return StoreError(
        f"{place} holds format version {version}, and this fanfold reads up to version {FORMAT_VERSION}. "
        "Upgrade fanfold; nothing was changed."
    )


def as_text(value: str | bytes) -> str:
    """Redis does not tell text from bytes."""
    return value if isinstance(value, str) else value.decode(errors="replace")


def batches_table(job: str) -> str:
    """It is not one of the job's own tables, since a deleted job's batches must still be cancelled."""
    return f"batches of {job}"


class Terms(NamedTuple):
    """A job's controls, with those of them that the store itself acts on."""

    controls: bytes
    budget: int = NO_BUDGET
    max_failure_rate: float = 1.0
    priority: int = 0
    concurrency: int = 0
    """0 for no cap."""

    @staticmethod
    def of(controls: Controls, budget: int = NO_BUDGET, max_failure_rate: float = 1.0) -> Terms:
        return Terms(controls.encode(), budget, max_failure_rate, controls.priority, controls.concurrency or 0)


class Share(NamedTuple):
    job: str
    priority: int
    concurrency: int


class Window(NamedTuple):
    """The slices that may be on a cluster's queue."""

    most_queued: int
    largest_slice: int
    spread: int
    """The slices that the last rows are cut into, so that they reach every worker."""


class Claim(NamedTuple):
    """A runner's right to a row. The token rises with each claim that the runner makes."""

    job: str
    row: int
    runner: str
    token: int


class ClaimedRow(NamedTuple):
    job: str
    map: str
    row: int
    crashes: int


class Gate(NamedTuple):
    """One limit that an attempt must pass, shared by every runner that names the same key."""

    key: str
    most_in_flight: int = 0
    """0 for no cap."""
    seconds: float = 0.0
    """How long the gate stays shut after this attempt, which is how a rate is paced."""


class Correction(NamedTuple):
    """The seconds by which an attempt's admission charged a gate too little."""

    key: str
    seconds: float


class Verdict(enum.IntEnum):
    ADMITTED = 0
    CACHED = 1
    PACED = 2
    FULL = 3
    OVER_BUDGET = 4
    """The attempt may fit once those in flight have settled."""
    CHANGED = 5
    """The job's controls are newer than the caller's."""
    STOPPED = 6
    """The job is not running, or the claim is lost."""


class Admission(NamedTuple):
    verdict: Verdict
    amount: float
    """Seconds to wait if paced. If admitted, how many more attempts are worth trying at once."""
    cached: bytes


class Attempt(NamedTuple):
    id: str
    top: int
    """The top-level row that it is billed to."""
    model: str
    reserve: int = 0
    """Its worst cost, held against the budget until it settles."""
    step: str = ""
    sharers: Sequence[int] = ()
    """Further tallies, among which and that of `top` its bill is split evenly."""


class Count(NamedTuple):
    label: str
    numbers: Sequence[int]


class Progress(NamedTuple):
    """What a row of a job with stages reports as it ends. It has a say in the job's failure rate, wherever it is."""

    counts: Sequence[Count] = ()
    failures: int = 0
    """The records that its cause of failure stands for."""
    is_lasting: bool = False
    """If not, a retry runs the row again or plans it afresh, and so takes its counts back."""


class Bill(NamedTuple):
    """What an attempt cost. `usage` is None if that is unknown."""

    usage: Usage | None
    cost: int
    note: str
    """One line for the row's record of attempts."""


class MapRecord(NamedTuple):
    first: int
    size: int
    started: int
    ended: int
    failed: int


@dataclass(slots=True)
class JobRecord:
    id: str
    name: str
    status: str
    reason_kind: str
    reason: str
    """For the kind "budget", the picodollars that did not fit."""
    controls: bytes
    revision: int
    generation: int
    budget: int
    max_failure_rate: float
    total: int
    ok: int
    failed: int
    ready: int
    running: int
    in_flight: int
    unknown: int
    spent: int
    reserved: int
    tool_asks: int
    batch_asks: int
    created: float
    started: float
    finished: float


@dataclass(slots=True)
class Tally:
    """The sum of the attempts of one top-level row, or of one model in a job."""

    usage: Usage = NO_USAGE
    cost: int = 0
    unpriced: int = 0
    attempts: int = 0
    unknown: int = 0
    cached_usage: Usage = NO_USAGE
    cache_hits: int = 0
    notes: list[str] = field(default_factory=list)
    """The latest attempts of a row, a line each."""


class Ask(NamedTuple):
    """Something that a parked row waits for from outside: a tool's result, or a provider batch's reply."""

    id: str
    row: int
    request: bytes
