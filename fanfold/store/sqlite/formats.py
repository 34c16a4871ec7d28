"""Making the embedded store's tables, and upgrading those of an earlier format."""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence
from importlib import resources

from fanfold.store.sqlite.transaction import Transaction, operation
from fanfold.store.types import FORMAT_VERSION, Share, batches_table


def _script(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def create_tables(connection: sqlite3.Connection) -> None:
    connection.executescript(
        "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
        f"BEGIN; {_script('schema.sql')} {_script('format_2.sql')} COMMIT;"
    )


@operation
def upgrade(tx: Transaction, shares: Sequence[Share], batches: Sequence[Sequence[str]]) -> int:
    if tx.value("PRAGMA user_version") == FORMAT_VERSION:
        return 1
    tags = tx.column("SELECT key FROM records WHERE job = '' AND \"table\" = 'batches'")
    if any(map(tx.locks.is_held, tx.column("SELECT runner FROM leases"))) or set(tags) - {tag for tag, _ in batches}:
        return 0
    # One by one, since `executescript` would end the transaction.
    statement = ""
    for line in _script("format_2.sql").splitlines(keepends=True):
        if sqlite3.complete_statement(statement := statement + line):
            tx.execute(statement)
            statement = ""
    tx.execute_many("UPDATE jobs SET priority = ?2, concurrency = ?3 WHERE id = ?1", shares)
    for tag, job_id in batches:
        move = "UPDATE records SET \"table\" = ? WHERE job = '' AND \"table\" = 'batches' AND key = ?"
        tx.execute(move, (batches_table(job_id), tag))
        tx.ring(job_id)
    for job_id in tx.column("SELECT id FROM jobs WHERE status = 'running'"):
        if (job := tx.job(job_id)) and job.batch_asks:
            tx.ring(job_id)
    return 1
