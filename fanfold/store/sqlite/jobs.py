"""Jobs and records on SQLite."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fanfold.store.sqlite import rows
from fanfold.store.sqlite.gates import free_permits
from fanfold.store.sqlite.transaction import Transaction, operation
from fanfold.store.types import CLOSING_ROW, PASSING_COUNTS, ROWS_MAP, Claim, Terms

_LARGE_TABLES = ("inputs", "outcomes", "journal", "asks")
_SMALL_TABLES = (
    "definitions",
    "maps",
    "ready",
    "running",
    "waiting",
    "crashes",
    "tallies",
    "counters",
    "records",
    "news",
    "pages",
)
_DELETE_AT_ONCE = 20_000
_IDLE_GATE_SECONDS = 300


@operation
def create_job(tx: Transaction, job_id: str, name: str, body: bytes, objects: bool = False) -> int:
    # While a job is staged, `finished` is the last time that its client was heard from.
    query = "INSERT INTO jobs (id, name, created, finished, objects) VALUES (?, ?, ?, ?, ?)"
    tx.execute(query, (job_id, name, tx.now, tx.now, objects))
    tx.execute("INSERT INTO definitions VALUES (?, ?, ?)", (job_id, ROWS_MAP, body))
    tx.jobs.pop(job_id, None)
    return 1


@operation
def seal_job(tx: Transaction, job_id: str, fingerprint: str, total: int, terms: Terms) -> str:
    if (job := tx.job(job_id)) is None or job.status != "staging":
        return ""
    query = (
        "SELECT id FROM jobs INDEXED BY jobs_by_fingerprint WHERE status IN ('running', 'paused') AND fingerprint = ?"
    )
    if same := tx.value(f"{query} ORDER BY created", fingerprint):
        return str(same)
    job.fingerprint, job.total, job.next_row = fingerprint, total, total
    configure_job(tx, job_id, terms)
    rows.create_own_maps(tx, job)
    tx.set_status(job, "running")
    return job_id


@operation
def configure_job(tx: Transaction, job_id: str, terms: Terms) -> int:
    if job := tx.job(job_id):
        vars(job).update(terms._asdict(), most_out=0, claimable=0, turn=0)
        job.revision += 1
        tx.news.add(job_id)
    return 1


@operation
def move_job(tx: Transaction, job_id: str, allowed: Sequence[str], status: str, kind: str, reason: str) -> int:
    if (job := tx.job(job_id)) is None or job.status not in allowed:
        return 0
    tx.set_status(job, status, kind, reason)
    return 1


@operation
def retry_job(tx: Transaction, job_id: str) -> int:
    job, own_rows = tx.job(job_id), tx.map(job_id, ROWS_MAP)
    if job is None or own_rows is None:
        return 0
    if job.status not in ("succeeded", "failed") and not (job.status == "paused" and own_rows.ended < job.total):
        return 0
    job.generation += 1
    job.revision += 1
    job.failed -= rows.reopen(tx, job, own_rows)
    tx.flush_counters()
    tx.execute("DELETE FROM counters WHERE job = ? AND \"group\" IN ('causes', ?)", (job_id, PASSING_COUNTS))
    drop_records(tx, job_id, "examples")
    tx.execute("DELETE FROM outcomes WHERE job = ? AND row = ?", (job_id, CLOSING_ROW))
    rows.start_closing_row(tx, job)
    if own_rows.failed:
        tx.set_status(job, "paused", "retry", "A retry has begun. If it was cut short, run it again.")
        put_record(tx, "", "notices", job_id, b"", None)
        return rows.MORE_ROUNDS
    tx.set_status(job, "running")
    return 1


@operation
def delete_job(tx: Transaction, job_id: str, with_cache: bool) -> int:
    if (job := tx.job(job_id)) and job.batch_asks:
        tx.ring(job_id)
    tx.execute("UPDATE jobs SET status = 'deleted', finished = 0, claimable = 0, closing = 0 WHERE id = ?", (job_id,))
    tx.jobs[job_id] = None
    tx.news.add(job_id)
    tx.flush_cache()
    for table in _LARGE_TABLES + ("cache",) * with_cache:
        query = f"DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE job = ? LIMIT ?)"
        if tx.execute(query, (job_id, _DELETE_AT_ONCE)).rowcount == _DELETE_AT_ONCE:
            return 1
    for table in _SMALL_TABLES:
        tx.execute(f"DELETE FROM {table} WHERE job = ?", (job_id,))
    for gates in tx.column("DELETE FROM attempts WHERE job = ? RETURNING gates", job_id):
        free_permits(tx, gates)
    tx.gates = {key: gate for key, gate in tx.gates.items() if not key.startswith(f"{job_id} ")}
    tx.execute("DELETE FROM gates WHERE key GLOB ? || ' *'", (job_id,))
    put_record(tx, "", "notices", job_id, b"", None)
    tx.execute("DELETE FROM jobs WHERE id = ?", (job_id,))
    tx.deleted = True
    return 0


@operation
def expire(tx: Transaction, retention_seconds: float, cache_seconds: float, staging_seconds: float) -> list[str]:
    tx.flush_cache()
    oldest = "SELECT rowid FROM cache ORDER BY rowid LIMIT 1000"
    while tx.execute(f"DELETE FROM cache WHERE rowid IN ({oldest}) AND saved <= ?", (tx.now - cache_seconds,)).rowcount:
        pass
    tx.execute("DELETE FROM gates WHERE in_flight = 0 AND max(used, opens) < ?", (tx.now - _IDLE_GATE_SECONDS,))
    tx.execute("DELETE FROM turns WHERE until < ?", (tx.now,))
    tx.execute("DELETE FROM news WHERE time < ?", (tx.now - _IDLE_GATE_SECONDS,))
    return tx.column(
        "SELECT id FROM jobs WHERE status IN ('succeeded', 'failed', 'cancelled') AND finished <= ?"
        " OR status IN ('staging', 'deleted') AND finished <= ?",
        tx.now - retention_seconds,
        tx.now - staging_seconds,
    )


@operation
def job(tx: Transaction, job_id: str) -> dict[str, Any]:
    found = tx.job(job_id)
    return dict(vars(found)) if found and found.status != "staging" else {}


@operation
def spec(tx: Transaction, job_id: str) -> Any:
    return tx.value("SELECT body FROM definitions WHERE job = ? AND map = ?", job_id, ROWS_MAP, default=b"")


@operation
def job_ids(tx: Transaction, offset: int, count: int) -> list[str]:
    query = "SELECT id FROM jobs WHERE status NOT IN ('staging', 'deleted') ORDER BY created DESC LIMIT ? OFFSET ?"
    return tx.column(query, count, offset)


@operation
def running_jobs(tx: Transaction) -> list[str]:
    return tx.column("SELECT id FROM jobs WHERE status = 'running'")


@operation
def get_record(tx: Transaction, job_id: str, table: str, key: str) -> Any:
    query = 'SELECT value FROM records WHERE job = ? AND "table" = ? AND key = ?'
    return tx.value(query, job_id, table, key, default=b"")


@operation
def put_record(
    tx: Transaction,
    job_id: str,
    table: str,
    key: str,
    value: bytes,
    replacing: bytes | None,
    claim: Claim | None = None,
) -> int:
    if claim and tx.holder(claim) is None:
        return 0
    if (job_id and not tx.job(job_id)) or (replacing is not None and get_record(tx, job_id, table, key) != replacing):
        return 0
    if value:
        tx.execute("INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?)", (job_id, table, key, value))
    else:
        tx.execute('DELETE FROM records WHERE job = ? AND "table" = ? AND key = ?', (job_id, table, key))
    return 1


@operation
def scan_records(tx: Transaction, job_id: str, table: str, cursor: str) -> Sequence[Any]:
    query = 'SELECT key, value FROM records WHERE job = ? AND "table" = ? AND key >= ? ORDER BY key LIMIT ?'
    page = tx.execute(query, (job_id, table, cursor, rows.PAGE + 1)).fetchall()
    return page.pop()[0] if len(page) > rows.PAGE else "", page


@operation
def drop_records(tx: Transaction, job_id: str, table: str) -> int:
    return tx.execute('DELETE FROM records WHERE job = ? AND "table" = ?', (job_id, table)).rowcount
