"""Rows, maps, journals and asks on SQLite."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from fanfold.store.sqlite.transaction import CLAIMED, Job, Map, Transaction, operation
from fanfold.store.types import CLOSING_MAP, CLOSING_ROW, LASTING_COUNTS, PASSING_COUNTS, ROWS_MAP, Claim, Progress

_RECENT_ROWS = 100
_MOST_CAUSES = 50
_ROWS_IN_A_ROUND = 5000
PAGE = 500
MORE_ROUNDS = 2


def make_ready(tx: Transaction, job: Job, map_id: str, start: int, stop: int) -> None:
    """The newest range is claimed first, so nested work ends before more top-level rows begin."""
    if map_id == CLOSING_MAP:
        job.closing = 1
    else:
        tx.execute("INSERT INTO ready (job, map, start, stop) VALUES (?, ?, ?, ?)", (job.id, map_id, start, stop))
    job.ready += stop - start


def _wake(tx: Transaction, job: Job, row: int) -> None:
    if map_id := tx.value("DELETE FROM waiting WHERE job = ? AND row = ? RETURNING map", job.id, row):
        make_ready(tx, job, map_id, row, row + 1)
    else:
        tx.execute("UPDATE running SET woken = 1 WHERE job = ? AND row = ?", (job.id, row))


def reopen(tx: Transaction, job: Job, found: Map) -> int:
    """Make a round of a map's failed rows ready again, the last first. Gives their number."""
    failed = "FROM outcomes INDEXED BY failed_outcomes WHERE job = ? AND row >= ? AND row < ? AND failed"
    end = found.first + found.size
    rows = tx.column(f"SELECT row {failed} ORDER BY row DESC LIMIT {_ROWS_IN_A_ROUND}", job.id, found.first, end)
    tx.execute(f"DELETE {failed}", (job.id, rows[-1] if rows else end, end))
    for row in rows:
        make_ready(tx, job, found.id, row, row + 1)
    found.ended -= len(rows)
    found.failed -= len(rows)
    if not found.failed:
        found.generation = job.generation
    return len(rows)


def _forget(tx: Transaction, job: Job, start: int, stop: int) -> None:
    """Drop the journals and nested maps of a range of rows."""
    tx.execute("DELETE FROM journal WHERE job = ? AND row >= ? AND row < ?", (job.id, start, stop))
    if job.next_row == job.total:
        return
    query = "DELETE FROM maps WHERE job = ? AND parent >= ? AND parent < ? RETURNING id, first, first + size"
    for map_id, first, end in tx.execute(query, (job.id, start, stop)).fetchall():
        tx.maps[job.id, map_id] = None
        tx.execute("DELETE FROM definitions WHERE job = ? AND map = ?", (job.id, map_id))
        _remove(tx, job, first, end)


def _remove(tx: Transaction, job: Job, start: int, stop: int) -> None:
    for table in ("inputs", "outcomes", "waiting", "crashes"):
        tx.execute(f"DELETE FROM {table} WHERE job = ? AND row >= ? AND row < ?", (job.id, start, stop))
    if job.objects:
        query = "DELETE FROM pages WHERE job = ? AND kind = 'inputs' AND first >= ? AND first < ?"
        tx.execute(query, (job.id, start, stop))
    _forget(tx, job, start, stop)


@operation
def drop_map(tx: Transaction, claim: Claim, map_id: str) -> int:
    if (job := tx.holder(claim)) is None or (found := tx.map(job.id, map_id)) is None:
        return 0
    left = max(0, found.size - _ROWS_IN_A_ROUND)
    _remove(tx, job, found.first + left, found.first + found.size)
    tx.maps[job.id, map_id], found.size = found if left else None, left
    tx.execute("UPDATE maps SET size = ? WHERE job = ? AND id = ?", (left, job.id, map_id))
    if not left:
        tx.execute("DELETE FROM maps WHERE job = ? AND id = ?", (job.id, map_id))
        tx.execute("DELETE FROM definitions WHERE job = ? AND map = ?", (job.id, map_id))
    return left


@operation
def put_rows(tx: Transaction, job_id: str, first: int, inputs: Sequence[bytes], claim: Claim | None) -> int:
    if (job := tx.holder(claim) if claim else tx.job(job_id)) is None:
        return 0
    if job.status == "staging":
        job.finished = tx.now
    numbered = [(job_id, row, body) for row, body in enumerate(inputs, first)]
    tx.execute_many("INSERT OR REPLACE INTO inputs VALUES (?, ?, ?)", numbered)
    return 1


@operation
def load_rows(tx: Transaction, job_id: str, rows: Sequence[int]) -> list[Any]:
    chosen, arguments = "WHERE job = ? AND row IN (SELECT value FROM json_each(?))", (job_id, json.dumps(list(rows)))
    inputs = dict(tx.execute(f"SELECT row, body FROM inputs {chosen}", arguments))
    journals: dict[int, list[Any]] = {}
    for row, *entry in tx.execute(f"SELECT row, path, entry FROM journal {chosen}", arguments):
        journals.setdefault(row, []).extend(entry)
    return [(inputs.get(row, b""), journals.get(row, ())) for row in rows]


@operation
def write_journal(tx: Transaction, claim: Claim, path: str, entry: bytes) -> int:
    if not tx.job(claim.job):
        return 0
    query = f"INSERT OR REPLACE INTO journal SELECT job, row, ?, ? FROM {CLAIMED}"
    return tx.execute(query, (path, entry, *claim)).rowcount


def add_to_journal(tx: Transaction, job: Job, row: int, path: str, entry: bytes) -> None:
    """Save an entry without a claim: it replaces nothing, and is of no use to a row that has ended well."""
    if not tx.value("SELECT 1 FROM outcomes WHERE job = ? AND row = ? AND NOT failed", job.id, row):
        tx.execute("INSERT OR IGNORE INTO journal VALUES (?, ?, ?, ?)", (job.id, row, path, entry))


@operation
def set_crashes(tx: Transaction, claim: Claim, crashes: int) -> int:
    if not tx.holder(claim):
        return 0
    tx.execute("DELETE FROM crashes WHERE job = ? AND row = ?", claim[:2])
    if crashes:
        tx.execute("INSERT INTO crashes VALUES (?, ?, ?)", (claim.job, claim.row, crashes))
    return 1


def _give_up(tx: Transaction, claim: Claim) -> tuple[Job, Map, int] | None:
    held = tx.execute(f"DELETE FROM {CLAIMED} RETURNING map, woken", claim).fetchone()
    if held is None or (job := tx.job(claim.job)) is None:
        return None
    job.running -= 1
    if (found := tx.map(job.id, held[0])) is None:
        _forget(tx, job, claim.row, claim.row + 1)
        return None
    return job, found, held[1]


@operation
def park_row(tx: Transaction, claim: Claim, ready: bool) -> int:
    if (held := _give_up(tx, claim)) is None:
        return 0
    job, found, woken = held
    if ready or woken:
        make_ready(tx, job, found.id, claim.row, claim.row + 1)
    else:
        tx.execute("INSERT INTO waiting VALUES (?, ?, ?)", (job.id, claim.row, found.id))
    return 1


@operation
def end_row(
    tx: Transaction, claim: Claim, outcome: bytes, cause: str, example: bytes, progress: Progress | None
) -> int:
    if (held := _give_up(tx, claim)) is None:
        return 0
    job, found, _ = held
    tx.execute("INSERT INTO outcomes VALUES (?, ?, ?, ?)", (job.id, claim.row, 1 if cause else 0, outcome))
    found.ended += 1
    found.failed += bool(cause)
    if found.id == CLOSING_MAP:
        if job.status != "cancelled":
            tx.set_status(job, "failed" if cause else "succeeded")
        return 1
    if not cause:
        _forget(tx, job, claim.row, claim.row + 1)
    if found.id == ROWS_MAP:
        job.ok, job.failed = job.ok + (not cause), job.failed + bool(cause)
    if progress:
        for label, numbers in progress.counts:
            tx.add_numbers(job.id, LASTING_COUNTS if progress.is_lasting else PASSING_COUNTS, label, numbers)
    if found.id == ROWS_MAP or progress:
        _judge(tx, job, found, progress.failures if progress else bool(cause), cause, example)
    if found.ended == found.size:
        _wake(tx, job, found.parent)
    return 1


def _judge(tx: Transaction, job: Job, found: Map, failures: int, cause: str, example: bytes) -> None:
    job.recent = (job.recent + ("x" if failures else "."))[-_RECENT_ROWS:]
    if not failures:
        return
    known = tx.column("SELECT key FROM records WHERE job = ? AND \"table\" = 'examples'", job.id)
    if cause not in known and len(known) >= _MOST_CAUSES:
        cause = "other"
    tx.execute("INSERT OR IGNORE INTO records VALUES (?, 'examples', ?, ?)", (job.id, cause, example))
    tx.counters[job.id, "causes", cause] += failures
    rate, unended = job.max_failure_rate, found.size - found.ended
    mostly_failing = len(job.recent) == _RECENT_ROWS and job.recent.count("x") > rate * _RECENT_ROWS
    # Refusals come back sooner than answers, so a few among many calls in flight can fill the first hundred.
    if mostly_failing and found.failed > rate * job.in_flight and unended and job.status == "running":
        tx.set_status(job, "paused", "failures")


@operation
def open_map(tx: Transaction, claim: Claim, map_id: str, size: int, body: bytes) -> Sequence[int] | int:
    if (job := tx.holder(claim)) is None:
        return ()
    if (found := tx.map(job.id, map_id)) is None:
        found = create_map(tx, job, map_id, claim.row, job.next_row, size)
        tx.execute("INSERT INTO definitions VALUES (?, ?, ?)", (job.id, map_id, body))
        job.next_row += size
    elif found.generation < job.generation:
        reopen(tx, job, found)
        if found.failed:
            return MORE_ROUNDS
    return found.first, found.size, found.started, found.ended, found.failed


def create_map(tx: Transaction, job: Job, map_id: str, parent: int, first: int, size: int) -> Map:
    found = Map(job=job.id, id=map_id, parent=parent, first=first, size=size, generation=job.generation)
    tx.execute("INSERT INTO maps VALUES (?, ?, ?, ?, ?, ?, 0, 0, 0)", tuple(vars(found).values()))
    found.started = found.ended = found.failed = 0
    tx.maps[job.id, map_id] = found
    return found


def create_own_maps(tx: Transaction, job: Job) -> None:
    create_map(tx, job, CLOSING_MAP, CLOSING_ROW - 1, CLOSING_ROW, 1)
    create_map(tx, job, ROWS_MAP, CLOSING_ROW, 0, job.total)
    if job.total:
        make_ready(tx, job, ROWS_MAP, 0, job.total)
    start_closing_row(tx, job)


def start_closing_row(tx: Transaction, job: Job) -> None:
    tx.execute("INSERT OR REPLACE INTO waiting VALUES (?, ?, ?)", (job.id, CLOSING_ROW, CLOSING_MAP))
    if job.ok + job.failed == job.total:
        _wake(tx, job, CLOSING_ROW)


@operation
def start_map(tx: Transaction, claim: Claim, map_id: str) -> int:
    if (job := tx.holder(claim)) is None or (found := tx.map(job.id, map_id)) is None:
        return 0
    if not found.started:
        found.started = 1
        make_ready(tx, job, map_id, found.first, found.first + found.size)
    return 1


@operation
def definition(tx: Transaction, job_id: str, map_id: str) -> Sequence[Any]:
    if (found := tx.map(job_id, map_id)) is None:
        return ()
    return found.first, tx.value("SELECT body FROM definitions WHERE job = ? AND map = ?", job_id, map_id)


@operation
def outcomes(tx: Transaction, job_id: str, start: int, stop: int) -> list[bytes]:
    query = "SELECT row, body FROM outcomes WHERE job = ? AND row >= ? AND row < ?"
    found = dict(tx.execute(query, (job_id, start, stop)).fetchall())
    return [found.get(row, b"") for row in range(start, stop)]


@operation
def outcomes_at(tx: Transaction, job_id: str, rows: Sequence[int]) -> list[bytes]:
    query = "SELECT row, body FROM outcomes WHERE job = ? AND row IN (SELECT value FROM json_each(?))"
    found = dict(tx.execute(query, (job_id, json.dumps(list(rows)))))
    return [found.get(row, b"") for row in rows]


@operation
def failed_rows(tx: Transaction, job_id: str, start: int, stop: int, count: int) -> list[int]:
    query = "SELECT row FROM outcomes WHERE job = ? AND row >= ? AND row < ? AND failed ORDER BY row LIMIT ?"
    return tx.column(query, job_id, start, stop, count)


@operation
def ask(tx: Transaction, claim: Claim, kind: str, ask_id: str, request: bytes) -> int:
    if (job := tx.holder(claim)) is None:
        return 0
    if not tx.value("SELECT 1 FROM journal WHERE job = ? AND row = ? AND path = ?", job.id, claim.row, f"?{ask_id}"):
        added = tx.execute(
            "INSERT OR IGNORE INTO asks VALUES (?, ?, ?, ?, ?)", (job.id, kind, ask_id, claim.row, request)
        )
        vars(job)[f"{kind}_asks"] += added.rowcount
    return 1


@operation
def answer(tx: Transaction, job_id: str, kind: str, ask_id: str, entry: bytes) -> int:
    row = tx.value("DELETE FROM asks WHERE job = ? AND kind = ? AND id = ? RETURNING row", job_id, kind, ask_id)
    if row is None or (job := tx.job(job_id)) is None:
        return 0
    vars(job)[f"{kind}_asks"] -= 1
    add_to_journal(tx, job, row, f"?{ask_id}", entry)
    _wake(tx, job, row)
    tx.news.add(job_id)
    return 1


@operation
def asks(tx: Transaction, job_id: str, kind: str, cursor: str) -> Sequence[Any]:
    query = "SELECT id, row, request FROM asks WHERE job = ? AND kind = ? AND id > ? ORDER BY id LIMIT ?"
    page = tx.execute(query, (job_id, kind, cursor, PAGE)).fetchall()
    return page[-1][0] if len(page) == PAGE else "", page
