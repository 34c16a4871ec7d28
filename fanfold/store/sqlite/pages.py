"""Pages on SQLite: ranges of a job's rows whose contents are in the object store, where a page's `body` points."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from typing import Any

from fanfold.store.sqlite.attempts import tallies
from fanfold.store.sqlite.jobs import get_record
from fanfold.store.sqlite.rows import put_rows
from fanfold.store.sqlite.transaction import Transaction, operation
from fanfold.store.types import Claim

_SET_PAGE = "INSERT OR REPLACE INTO pages VALUES (?, ?, ?, ?, ?, ?)"
_BETWEEN = "WHERE job = ? AND row >= ? AND row < ?"


def page_before(tx: Transaction, job_id: str, kind: str, row: int) -> Any:
    """The first, count, size and body of the last page that starts at this row or before it."""
    query = "SELECT first, count, size, body FROM pages WHERE job = ? AND kind = ? AND first <= ? ORDER BY first DESC"
    return tx.execute(f"{query} LIMIT 1", (job_id, kind, row)).fetchone()


def input_sizes(tx: Transaction, job_id: str, start: int, stop: int) -> dict[int, int]:
    sizes: dict[int, int] = {}
    while start < stop and (page := page_before(tx, job_id, "inputs", stop - 1)):
        sizes |= dict.fromkeys(range(max(start, page[0]), min(stop, page[0] + page[1])), page[2])
        stop = page[0]
    return sizes


@operation
def put_page(tx: Transaction, job_id: str, first: int, count: int, size: int, body: bytes, claim: Claim | None) -> int:
    """Like `put_rows`. A claim reckons with `size` bytes for each of these inputs."""
    if not put_rows(tx, job_id, first, (), claim):
        return 0
    tx.execute(_SET_PAGE, (job_id, "inputs", first, count, size, body))
    return 1


@operation
def pages_at(tx: Transaction, job_id: str, kind: str, rows: Sequence[int]) -> list[Any]:
    """The first row and the body of each page that holds any of these rows, which are in rising order."""
    found, below = [], math.inf
    for row in reversed(rows) if (job := tx.job(job_id)) and vars(job).get("objects") else ():
        if row < below:
            if (page := page_before(tx, job_id, kind, row)) is None:
                break
            if row < (below := page[0] + page[1]):
                found.append((page[0], page[3]))
                below = page[0]
    return found


@operation
def pages(tx: Transaction, job_id: str, kind: str, start: int, count: int) -> list[Any]:
    query = "SELECT first, body FROM pages WHERE job = ? AND kind = ? AND first >= ? ORDER BY first LIMIT ?"
    return tx.execute(query, (job_id, kind, start, count)).fetchall()


@operation
def drop_pages(tx: Transaction, job_id: str, kind: str) -> int:
    tx.execute("DELETE FROM pages WHERE job = ? AND kind = ?", (job_id, kind))
    return 1


@operation
def paged_tallies(tx: Transaction, job_id: str, start: int, stop: int) -> Sequence[Any]:
    """One operation, since a tally that was packed between two would count twice."""
    return tallies(tx, job_id, start, stop), pages_at(tx, job_id, "ended", range(start, stop))


@operation
def loose_rows(tx: Transaction, job_id: str, start: int, stop: int) -> Sequence[Any]:
    """A fingerprint for `pack_rows`, the page of these rows, and the outcomes and tallies that lie over it.

    A failed row's outcome stays in the store, like its journal, since a retry takes it back.
    """
    ended = dict(tx.execute(f"SELECT row, body FROM outcomes {_BETWEEN} AND NOT failed", (job_id, start, stop)))
    outcomes, billed = [ended.get(row, b"") for row in range(start, stop)], tallies(tx, job_id, start, stop)
    page = page_before(tx, job_id, "ended", start)
    body = page[3] if page and page[0] == start else b""
    return hashlib.sha256(repr((body, sorted(ended), billed)).encode()).hexdigest(), body, outcomes, billed


@operation
def pack_rows(tx: Transaction, job_id: str, start: int, stop: int, fingerprint: str, body: bytes) -> int:
    """Replace what `loose_rows` gave by a page. False if any of it has changed."""
    if not tx.job(job_id) or loose_rows(tx, job_id, start, stop)[0] != fingerprint:
        return 0
    tx.execute(_SET_PAGE, (job_id, "ended", start, stop - start, 0, body))
    tx.execute(f"DELETE FROM outcomes {_BETWEEN} AND NOT failed", (job_id, start, stop))
    tx.execute(f"DELETE FROM tallies {_BETWEEN}", (job_id, start, stop))
    return 1


@operation
def tables(tx: Transaction, job_id: str) -> list[str]:
    return tx.column('SELECT DISTINCT "table" FROM records WHERE job = ?', job_id)


@operation
def archive_records(
    tx: Transaction, job_id: str, generation: int, table: str, keys: Sequence[str], values: Sequence[bytes], body: bytes
) -> int:
    """Add a page, and remove those of its records that are unchanged. False once a retry has asked for them back."""
    job, reopened = tx.job(job_id), get_record(tx, job_id, "archive", "reopened")
    if job is None or job.generation != generation or reopened == str(generation).encode():
        return 0
    number = tx.value("SELECT count(*) FROM pages WHERE job = ? AND kind = 'records'", job_id)
    tx.execute(_SET_PAGE, (job_id, "records", number, 1, 0, body))
    same = [(job_id, table, key, value) for key, value in zip(keys, values, strict=True)]
    tx.execute_many('DELETE FROM records WHERE job = ? AND "table" = ? AND key = ? AND value = ?', same)
    return 1
