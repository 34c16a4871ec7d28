"""One group commit on SQLite: the records that most operations touch are read once and written once."""

from __future__ import annotations

import operator
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, TypeVar

from fanfold.store.sqlite.locks import LeaseLocks
from fanfold.store.types import FINISHED, Claim

# A row of the table `jobs`, or `maps`, with a field for each column.
Job = SimpleNamespace
Map = SimpleNamespace
Function = TypeVar("Function", bound=Callable[..., Any])

CLAIMED = "running WHERE job = ? AND row = ? AND runner = ? AND token = ?"
OPERATIONS: dict[str, Callable[..., Any]] = {}


def operation(function: Function) -> Function:
    OPERATIONS[function.__name__] = function
    return function


@dataclass
class GateState:
    in_flight: int = 0
    opens: float = 0.0
    accepted: int = 0
    """Attempts that passed and were not refused by the provider."""
    mark: int = 0
    marked: float = 0.0
    old_mark: int = 0
    old_marked: float = 0.0
    """`accepted` at two recent times, for a first guess at the provider's rate."""
    accepted_then: int = 0
    slowed: float = 0.0
    """The same at the latest refusals."""
    rate: float = 0.0
    """The learned rate, in attempts a second."""
    is_measured: int = 0
    strays: int = 0
    unpaced_until: float = 0.0


class Transaction:
    def __init__(self, connection: sqlite3.Connection, locks: LeaseLocks) -> None:
        self.execute = connection.execute
        self.execute_many = connection.executemany
        self.locks = locks
        self.now = time.time()
        self.news: set[str] = set()
        self.jobs: dict[str, Job | None] = {}
        self.maps: dict[tuple[str, str], Map | None] = {}
        self.gates: dict[str, GateState] = {}
        self.counters: Counter[tuple[str, str, str]] = Counter()
        self._series: dict[tuple[str, str, str | int], Sequence[int]] = {}
        self.most_cache_bytes = 0
        self.deleted = False

    def value(self, query: str, *arguments: Any, default: Any = None) -> Any:
        found = self.execute(query, arguments).fetchone()
        return found[0] if found else default

    def column(self, query: str, *arguments: Any) -> list[Any]:
        return [found[0] for found in self.execute(query, arguments)]

    def _record(self, query: str, *arguments: Any) -> SimpleNamespace | None:
        cursor = self.execute(query, arguments)
        if (found := cursor.fetchone()) is None:
            return None
        return SimpleNamespace(**{column[0]: value for column, value in zip(cursor.description, found, strict=True)})

    def job(self, job_id: str) -> Job | None:
        if job_id not in self.jobs:
            self.jobs[job_id] = self._record("SELECT * FROM jobs WHERE id = ? AND status != 'deleted'", job_id)
        return self.jobs[job_id]

    def map(self, job_id: str, map_id: str) -> Map | None:
        key = (job_id, map_id)
        if key not in self.maps:
            self.maps[key] = self._record("SELECT * FROM maps WHERE job = ? AND id = ?", *key)
        return self.maps[key]

    def gate(self, key: str) -> GateState:
        if key not in self.gates:
            found = self.execute("SELECT * FROM gates WHERE key = ?", (key,)).fetchone()
            self.gates[key] = GateState(*found[2:] if found else ())
        return self.gates[key]

    def holder(self, claim: Claim) -> Job | None:
        """The claim's job, if the claim still holds."""
        return self.job(claim[0]) if self.execute(f"SELECT 1 FROM {CLAIMED}", claim).fetchone() else None

    def set_status(self, job: Job, status: str, kind: str = "", reason: str = "") -> None:
        job.status, job.reason_kind, job.reason = status, kind, reason
        job.finished = self.now if status in FINISHED else 0
        if status == "running":
            job.recent = ""
        else:
            notice = repr(self.now).encode()
            self.execute("INSERT OR REPLACE INTO records VALUES ('', 'notices', ?, ?)", (job.id, notice))
        self.news.add(job.id)

    def add_numbers(self, job_id: str, group: str, label: str | int, numbers: Sequence[int]) -> None:
        key = (job_id, group, label)
        sums = self._series.get(key)
        self._series[key] = tuple(map(operator.add, sums, numbers)) if sums else numbers

    def flush_counters(self) -> None:
        for (job_id, group, label), sums in self._series.items():
            self.counters.update({(job_id, group, f"{at} {label}"): count for at, count in enumerate(sums) if count})
        self._series.clear()
        if not self.counters:
            return
        self.execute_many(
            "INSERT INTO counters VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET count = count + excluded.count",
            [(*key, count) for key, count in self.counters.items() if self.jobs.get(key[0])],
        )
        self.counters.clear()

    def flush(self) -> None:
        self.flush_counters()
        for job in filter(None, self.jobs.values()):
            if job.status == "running" and job.tool_asks and not (job.ready or job.running or job.batch_asks):
                self.set_status(job, "paused", "tools")
            self.write_job(job)
        self.execute_many(
            "UPDATE maps SET generation = ?, started = ?, ended = ?, failed = ? WHERE job = ? AND id = ?",
            [(m.generation, m.started, m.ended, m.failed, m.job, m.id) for m in self.maps.values() if m],
        )
        self.execute_many(
            f"INSERT OR REPLACE INTO gates VALUES (?, ?{', ?' * len(GateState.__annotations__)})",
            [(key, self.now, *vars(gate).values()) for key, gate in self.gates.items()],
        )
        while self.most_cache_bytes and self.value("SELECT bytes FROM cache_size") > self.most_cache_bytes:
            self.execute("DELETE FROM cache WHERE rowid = (SELECT min(rowid) FROM cache)")

    def write_job(self, job: Job) -> None:
        fields = vars(job)
        assignments = ", ".join(f"{name} = :{name}" for name in fields if name not in ("id", "created"))
        self.execute(f"UPDATE jobs SET {assignments} WHERE id = :id", fields)
