"""One group commit on SQLite: the records that most operations touch are read once and written once."""

from __future__ import annotations

import operator
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Container, Sequence
from types import SimpleNamespace
from typing import Any, TypeVar

from fanfold.store.sqlite.locks import LeaseLocks
from fanfold.store.sqlite.process_gates import GateState, ProcessGates
from fanfold.store.types import ANY_JOB, FINISHED, Claim

# A row of the table `jobs`, or `maps`, with a field for each column.
Job = SimpleNamespace
Map = SimpleNamespace
Function = TypeVar("Function", bound=Callable[..., Any])

# Rows that wait for a job's own limit are of no use to a runner, but a few keep that limit filled.
_ROWS_OUT_PER_CALL = 3

CLAIMED = "running WHERE job = ? AND row = ? AND runner = ? AND token = ?"
OPERATIONS: dict[str, Callable[..., Any]] = {}


def operation(function: Function) -> Function:
    OPERATIONS[function.__name__] = function
    return function


def claimable(job: Job) -> int:
    """The rows that a job may hand out now. One near its cap waits for room for several, so that claims stay few."""
    ready: int = job.ready - job.closing if job.status == "running" else 0
    most_out = min(filter(None, (job.most_out, _ROWS_OUT_PER_CALL * job.concurrency)), default=0)
    room: int = most_out - job.running if most_out else ready
    return min(ready, room) if room >= min(ready, most_out / 4) else 0


class Transaction:
    def __init__(
        self,
        connection: sqlite3.Connection,
        locks: LeaseLocks,
        hosted: Container[str] | None,
        process_gates: ProcessGates | None,
    ) -> None:
        self.execute = connection.execute
        self.execute_many = connection.executemany
        self.locks = locks
        self.hosted = hosted
        self.now = time.time()
        self.news: set[str] = set()
        self.jobs: dict[str, Job | None] = {}
        self.maps: dict[tuple[str, str], Map | None] = {}
        self.gates: dict[str, GateState] = {}
        self.refused: set[str] = set()
        self.freed: set[str] = set()
        """The gates that were found full, and those that have got a permit back."""
        self._process_gates = process_gates
        self._as_written: dict[str, dict[str, Any]] = {}
        self.counters: Counter[tuple[str, str, str]] = Counter()
        self._series: dict[tuple[str, str, str | int], Sequence[int]] = {}
        self.cached: dict[str, tuple[str, bytes]] = {}
        """What is yet to be put in the cache: by key, the job and the reply."""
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
            job = self.jobs[job_id] = self._record("SELECT * FROM jobs WHERE id = ? AND status != 'deleted'", job_id)
            self._as_written[job_id] = dict(vars(job)) if job else {}
        return self.jobs[job_id]

    def map(self, job_id: str, map_id: str) -> Map | None:
        key = (job_id, map_id)
        if key not in self.maps:
            self.maps[key] = self._record("SELECT * FROM maps WHERE job = ? AND id = ?", *key)
        return self.maps[key]

    def gate(self, key: str) -> GateState:
        if self._process_gates:
            return self._process_gates.states[key]
        if key not in self.gates:
            found = self.execute("SELECT * FROM gates WHERE key = ?", (key,)).fetchone()
            self.gates[key] = GateState(*found[2:] if found else ())
        return self.gates[key]

    def holder(self, claim: Claim) -> Job | None:
        """The claim's job, if the claim still holds."""
        return self.job(claim.job) if self.execute(f"SELECT 1 FROM {CLAIMED}", claim).fetchone() else None

    def set_status(self, job: Job, status: str, kind: str = "", reason: str = "") -> None:
        job.status, job.reason_kind, job.reason = status, kind, reason
        job.finished = self.now if status in FINISHED else 0
        if status == "running":
            job.recent = ""
        else:
            notice = repr(self.now).encode()
            self.execute("INSERT OR REPLACE INTO records VALUES ('', 'notices', ?, ?)", (job.id, notice))
        self.news.add(job.id)
        # At once, since later operations of this commit look jobs up by their status.
        self.write_job(job)

    def ring(self, job_id: str) -> None:
        self.execute("INSERT OR REPLACE INTO alarms VALUES (?, ?)", (job_id, self.now))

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

    def flush_cache(self) -> None:
        """Many to a statement: with the table's triggers, SQLite first copies each page that a statement changes."""
        entries = [(key, job_id, self.now, reply) for key, (job_id, reply) in self.cached.items()]
        self.cached.clear()
        while entries:
            # Few lengths, so that the statements stay prepared.
            count = 2 ** min(len(entries).bit_length() - 1, 6)
            statement = f"INSERT OR REPLACE INTO cache VALUES {', '.join(['(?, ?, ?, ?)'] * count)}"
            self.execute(statement, [value for entry in entries[:count] for value in entry])
            del entries[:count]

    def flush(self) -> None:
        self.flush_cache()
        self.flush_counters()
        for job in filter(None, self.jobs.values()):
            if job.status == "running" and job.tool_asks and not (job.ready or job.running or job.batch_asks):
                self.set_status(job, "paused", "tools")
        self.write_jobs()
        # Nothing is kept of a deleted job, not even its id.
        news = [(job if self.jobs.get(job) else ANY_JOB, self.now) for job in self.news]
        self.execute_many("INSERT OR REPLACE INTO news (job, time) VALUES (?, ?)", news)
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

    def write_jobs(self) -> None:
        for job in filter(None, self.jobs.values()):
            self.write_job(job)

    def write_job(self, job: Job) -> None:
        rows = claimable(job)
        if rows and not job.claimable:
            job.turn = max(job.turn, self.value("SELECT turn FROM present_turn") + 1 / 2**job.priority)
        job.claimable = rows
        written = self._as_written[job.id]
        if changed := {name: value for name, value in vars(job).items() if value != written[name]}:
            written.update(changed)
            assignments = ", ".join(f"{name} = ?" for name in changed)
            self.execute(f"UPDATE jobs SET {assignments} WHERE id = ?", (*changed.values(), job.id))
            if job.batch_asks and (job.status != "running" or not (job.ready or job.running)):
                self.ring(job.id)
