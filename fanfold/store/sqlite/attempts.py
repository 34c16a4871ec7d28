"""Attempts, usage and the cache on SQLite."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fanfold.store.sqlite.gates import free_permits, pass_gates
from fanfold.store.sqlite.rows import add_to_journal, write_journal
from fanfold.store.sqlite.transaction import Job, Transaction, operation
from fanfold.store.types import NO_BUDGET, UNPRICED, Attempt, Claim, Correction, Gate, Verdict

_NO_COUNTS = (0, 0, 0, 0, 0)
_NUMBERS = (
    *("prompt", "completion", "cache_read", "cache_write", "reasoning", "cost", "unpriced"),
    *("attempts", "unknown", "cached_prompt", "cached_completion", "hits"),
)
_ADD_TO_TALLY = (
    f"INSERT INTO tallies VALUES (?, ?, {'?, ' * len(_NUMBERS)}?) ON CONFLICT DO UPDATE SET "
    f"{', '.join(f'{name} = {name} + excluded.{name}' for name in _NUMBERS)}, "
    "notes = substr(notes || excluded.notes, -1000)"
)


def _add_to_tallies(tx: Transaction, job: Job, top: int, model: str, numbers: Sequence[int], note: str) -> None:
    tx.execute(_ADD_TO_TALLY, (job.id, top, *numbers, f"\n{note}"))
    tx.add_numbers(job.id, "models", model, numbers)


def _bill(tx: Transaction, job: Job, attempt: Attempt, numbers: Sequence[int], note: str) -> None:
    if attempt.step:
        tx.add_numbers(job.id, "steps", attempt.step, numbers)
    if not attempt.sharers:
        return _add_to_tallies(tx, job, attempt.top, attempt.model, numbers, note)
    count = 1 + len(attempt.sharers)
    for at, top in enumerate((attempt.top, *attempt.sharers)):
        share = [number // count + (at < number % count) for number in numbers[:6]]
        # Each is unpriced if the whole is. The attempt itself, known or not, is the first one's.
        tx.execute(
            _ADD_TO_TALLY, (job.id, top, *share, numbers[6], *(0 if at else each for each in numbers[7:]), f"\n{note}")
        )
    return tx.add_numbers(job.id, "models", attempt.model, numbers)


@operation
def begin_attempt(
    tx: Transaction, claim: Claim, attempt: Attempt, revision: int, gates: Sequence[Gate], cache_key: str
) -> Sequence[Any]:
    job = tx.holder(claim) if claim.runner else tx.job(claim.job)
    if job is None or job.status != "running":
        return Verdict.STOPPED, 0, b""
    if job.revision != revision:
        return Verdict.CHANGED, 0, b""
    if cache_key and (cached := get_cached(tx, job.id, cache_key)):
        return Verdict.CACHED, 0, cached
    if job.budget != NO_BUDGET and job.spent + job.reserved + attempt.reserve > job.budget:
        if job.in_flight:
            return Verdict.OVER_BUDGET, 0, b""
        tx.set_status(job, "paused", "budget", str(attempt.reserve))
        return Verdict.STOPPED, 0, b""
    verdict, amount, permits = pass_gates(tx, gates)
    if verdict is not Verdict.ADMITTED:
        return verdict, amount, b""
    listed = (attempt.id, job.id, claim.runner, attempt.top, attempt.model, attempt.reserve, "\n".join(permits))
    if tx.execute("INSERT OR IGNORE INTO attempts VALUES (?, ?, ?, ?, ?, ?, ?, 0)", listed).rowcount:
        job.in_flight += 1
        job.reserved += attempt.reserve
    return verdict, amount, b""


def lose_attempt(tx: Transaction, attempt_id: str, note: str) -> None:
    """An attempt in flight becomes unknown. It keeps its reservation, because it may have been billed."""
    query = "SELECT job, top, model, gates FROM attempts WHERE id = ? AND NOT unknown"
    if (listed := tx.execute(query, (attempt_id,)).fetchone()) is None:
        return
    job_id, top, model, permits = listed
    tx.execute("UPDATE attempts SET unknown = 1, gates = '' WHERE id = ?", (attempt_id,))
    free_permits(tx, permits)
    if job := tx.job(job_id):
        job.in_flight -= 1
        job.unknown += 1
        _add_to_tallies(tx, job, top, model, (*_NO_COUNTS, 0, 0, 1, 1, 0, 0, 0), note)


@operation
def settle_attempt(
    tx: Transaction,
    claim: Claim,
    attempt: Attempt,
    counts: Sequence[int],
    cost: int,
    note: str,
    path: str,
    entry: bytes,
    corrections: Sequence[Correction],
    is_last: bool = False,
) -> int:
    if (job := tx.job(claim.job)) is None:
        return 0
    if counts:
        query = "DELETE FROM attempts WHERE id = ? RETURNING reserve, gates, unknown"
        if (listed := tx.execute(query, (attempt.id,)).fetchone()) is None:
            return 0
        reserve, permits, was_unknown = listed
        free_permits(tx, permits)
        job.in_flight -= 1 - was_unknown
        job.unknown -= was_unknown
        job.reserved -= reserve
        job.spent += max(cost, 0)
        numbers = (*counts, max(cost, 0), int(cost == UNPRICED), 1 - was_unknown, -was_unknown, 0, 0, 0)
        _bill(tx, job, attempt, numbers, note)
        tx.add_numbers(job.id, "timeline", int(tx.now) // 10 * 10, (1, counts[0] + counts[1], max(cost, 0)))
    else:
        lose_attempt(tx, attempt.id, note)
    for key, seconds in corrections:
        tx.gate(key).opens += seconds
    if path and not (tx.holder(claim) if is_last else write_journal(tx, claim, path, entry)):
        add_to_journal(tx, job, claim.row, path, entry)
    return 1


@operation
def get_cached(tx: Transaction, job_id: str, key: str) -> Any:
    if key in tx.cached:
        tx.flush_cache()
    return tx.value("SELECT reply FROM cache WHERE key = ? AND job != ?", key, job_id, default=b"")


@operation
def put_cached(tx: Transaction, job_id: str, key: str, reply: bytes, most_bytes: int) -> int:
    if tx.job(job_id):
        tx.cached[key] = job_id, reply
        tx.most_cache_bytes = most_bytes
    return 1


@operation
def record_hit(tx: Transaction, claim: Claim, attempt: Attempt, counts: Sequence[int], path: str, entry: bytes) -> int:
    if not write_journal(tx, claim, path, entry) or (job := tx.job(claim.job)) is None:
        return 0
    _bill(tx, job, attempt, (*_NO_COUNTS, 0, 0, 0, 0, *counts[:2], 1), "cached")
    return 1


@operation
def clear_cache(tx: Transaction) -> int:
    tx.deleted = True
    tx.flush_cache()
    return tx.execute("DELETE FROM cache").rowcount


@operation
def tallies(tx: Transaction, job_id: str, start: int, stop: int) -> list[Any]:
    query = "SELECT * FROM tallies WHERE job = ? AND row >= ? AND row < ?"
    found = {tally[1]: tally[2:] for tally in tx.execute(query, (job_id, start, stop))}
    return [found.get(row, ()) for row in range(start, stop)]


@operation
def counters(tx: Transaction, job_id: str, group: str) -> list[Any]:
    tx.flush_counters()
    query = 'SELECT name, count FROM counters WHERE job = ? AND "group" = ?'
    return [item for pair in tx.execute(query, (job_id, group)) for item in pair]
