"""Which job's rows are claimed next, on SQLite.

Each job with rows to claim has a turn, and the earliest goes first. A row moves its job's turn on by 1 / 2**priority,
so jobs share the runners by priority. A job that arrives joins at the present turn, and so overtakes any backlog.
"""

from __future__ import annotations

import heapq
import itertools
import math
from typing import Any

from fanfold.store.sqlite.pages import input_sizes
from fanfold.store.sqlite.transaction import Job, Transaction, claimable, operation
from fanfold.store.types import CLOSING_MAP, CLOSING_ROW


def _first_jobs(tx: Transaction, query: str, count: int) -> list[Job]:
    ids = (job_id for (job_id,) in tx.execute(query) if tx.hosted is None or job_id in tx.hosted)
    return [job for job_id in list(itertools.islice(ids, count)) if (job := tx.job(job_id))]


def _take_ready(tx: Transaction, job: Job, count: int, room: int) -> tuple[list[tuple[str, int, int]], int]:
    """Gives up to `count` rows, and what is left of `room` bytes. The row that uses it up is the last."""
    taken: list[tuple[str, int, int]] = []
    newest = "SELECT turn, map, start, stop FROM ready WHERE job = ? ORDER BY turn DESC LIMIT 1"
    between = "WHERE job = ? AND row >= ? AND row < ?"
    while len(taken) < count and room > 0 and (ready := tx.execute(newest, (job.id,)).fetchone()):
        turn, map_id, start, stop = ready
        end = stop
        if tx.map(job.id, map_id):
            end, last = start, min(stop, start + count - len(taken))
            crashes = dict(tx.execute(f"SELECT row, count FROM crashes {between}", (job.id, start, last)))
            sizes = dict(tx.execute(f"SELECT row, length(body) FROM inputs {between}", (job.id, start, last)))
            if job.objects:
                sizes = input_sizes(tx, job.id, start, last) | sizes
            while end < last and room > 0:
                taken.append((map_id, end, crashes.get(end, 0)))
                end, room = end + 1, room - sizes.get(end, 0)
        job.ready -= end - start
        if end == stop:
            tx.execute("DELETE FROM ready WHERE turn = ?", (turn,))
        else:
            tx.execute("UPDATE ready SET start = ? WHERE turn = ?", (end, turn))
    return taken, room


@operation
def claim_rows(
    tx: Transaction, runner: str, token: int, count: int, closing: int, most_out: int, most_bytes: int
) -> list[Any]:
    if not tx.value("SELECT 1 FROM leases WHERE runner = ?", runner):
        return []
    claimed: list[tuple[str, str, int, int]] = []

    def hand_out(job: Job, rows: list[tuple[str, int, int]]) -> None:
        claimed.extend((job.id, *row) for row in rows)
        job.running += len(rows)
        job.started = job.started or (tx.now if rows else 0)

    tx.write_jobs()
    closers = "SELECT id FROM jobs INDEXED BY closing_jobs WHERE closing AND status = 'running' ORDER BY created"
    for job in _first_jobs(tx, closers, closing):
        job.closing, job.ready = 0, job.ready - 1
        crashes = tx.value("SELECT count FROM crashes WHERE job = ? AND row = ?", job.id, CLOSING_ROW, default=0)
        hand_out(job, [(CLOSING_MAP, CLOSING_ROW, crashes)])

    jobs = _first_jobs(tx, "SELECT id FROM jobs WHERE claimable ORDER BY turn, created", count)
    turns = sorted((job.turn, job.created, job.id, job) for job in jobs)
    portion, latest = math.ceil(count / max(1, len(jobs))), 0.0
    while turns and count and most_bytes > 0:
        latest, _, _, job = heapq.heappop(turns)
        job.most_out = most_out
        ready = job.ready
        rows, most_bytes = _take_ready(tx, job, min(count, portion, claimable(job)), most_bytes)
        hand_out(job, rows)
        count -= len(rows)
        job.turn += len(rows) / 2**job.priority
        if claimable(job) and job.ready < ready:
            heapq.heappush(turns, (job.turn, job.created, job.id, job))
    if latest:
        tx.execute("UPDATE present_turn SET turn = max(turn, ?)", (latest,))
    running = [(job_id, row, map_id, runner, token) for job_id, map_id, row, _ in claimed]
    tx.execute_many("INSERT INTO running VALUES (?, ?, ?, ?, ?, 0)", running)
    return claimed


@operation
def alarms(tx: Transaction) -> list[Any]:
    return tx.execute("SELECT job, due FROM alarms WHERE due <= ? ORDER BY due LIMIT 1000", (tx.now,)).fetchall()


@operation
def reset_alarm(tx: Transaction, job_id: str, due: float, seconds: float) -> int:
    if seconds:
        return tx.execute(
            "UPDATE alarms SET due = ? WHERE job = ? AND due = ?", (tx.now + seconds, job_id, due)
        ).rowcount
    return tx.execute("DELETE FROM alarms WHERE job = ? AND due = ?", (job_id, due)).rowcount
