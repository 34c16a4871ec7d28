"""Leases and turns on SQLite."""

from __future__ import annotations

from fanfold.store.sqlite.attempts import lose_attempt
from fanfold.store.sqlite.rows import make_ready
from fanfold.store.sqlite.transaction import Transaction, operation
from fanfold.store.types import SUSPECT_CRASHES


@operation
def renew_lease(tx: Transaction, runner: str, seconds: float, report: bytes, new: bool) -> int:
    if new:
        tx.locks.take(runner)
        return tx.execute("INSERT OR REPLACE INTO leases VALUES (?, ?)", (runner, report)).rowcount
    return tx.execute("UPDATE leases SET report = ? WHERE runner = ?", (report, runner)).rowcount


@operation
def release_lease(tx: Transaction, runner: str, *, crashed: bool = False) -> int:
    for attempt_id in tx.column("SELECT id FROM attempts WHERE runner = ? AND NOT unknown", runner):
        lose_attempt(tx, attempt_id, "unknown: its process stopped")
    held = tx.execute("DELETE FROM running WHERE runner = ? RETURNING job, map, row", (runner,)).fetchall()
    for job_id, map_id, row in sorted(held, key=lambda each: each[2], reverse=True):
        if job := tx.job(job_id):
            job.running -= 1
            make_ready(tx, job, map_id, row, row + 1)
            tx.news.add(job_id)
            if crashed:
                count = (
                    "INSERT INTO crashes VALUES (?, ?, 1) ON CONFLICT DO UPDATE SET count = count + 1 WHERE count < ?"
                )
                tx.execute(count, (job_id, row, SUSPECT_CRASHES))
    tx.execute("DELETE FROM leases WHERE runner = ?", (runner,))
    tx.locks.drop(runner)
    return 1


@operation
def reap(tx: Transaction, seconds: float) -> int:
    dead = [runner for runner in tx.column("SELECT runner FROM leases") if not tx.locks.is_held(runner)]
    return sum(release_lease(tx, runner, crashed=True) for runner in dead)


@operation
def runners(tx: Transaction) -> list[bytes]:
    return [report for runner, report in tx.execute("SELECT * FROM leases") if tx.locks.is_held(runner)]


@operation
def take_turn(tx: Transaction, duty: str, holder: str, seconds: float) -> int:
    if tx.value("SELECT 1 FROM turns WHERE duty = ? AND holder != ? AND until > ?", duty, holder, tx.now):
        return 0
    tx.execute("DELETE FROM turns WHERE duty = ?", (duty,))
    if seconds:
        tx.execute("INSERT INTO turns VALUES (?, ?, ?)", (duty, holder, tx.now + seconds))
    return 1
