"""The embedded store."""

from __future__ import annotations

import asyncio
import contextlib
import shutil
import sqlite3
import time
from collections.abc import Callable, Container
from pathlib import Path
from typing import Any

from fanfold.core.errors import StoreError
from fanfold.store.commits import OlderFormat, Unavailable
from fanfold.store.interface import Store
from fanfold.store.operations import READS, Operation, OperationFailed
from fanfold.store.sqlite import attempts, claims, jobs, leases, rows  # noqa: F401 - each registers its operations
from fanfold.store.sqlite.formats import create_tables
from fanfold.store.sqlite.locks import LeaseLocks
from fanfold.store.sqlite.process_gates import ProcessGates
from fanfold.store.sqlite.transaction import OPERATIONS, Transaction
from fanfold.store.types import ANY_JOB, FORMAT_VERSION, newer_format

_PASSING = {sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN}
_LASTING = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_NOTADB}
_SETUP = """
    PRAGMA synchronous = NORMAL; PRAGMA recursive_triggers = ON; PRAGMA secure_delete = ON; PRAGMA cache_size = -16000;
    PRAGMA temp_store = MEMORY;
"""
_PAGE_BYTES, _LARGEST_LOG_BYTES = 4096, 16 * 2**20
_NEARLY_FULL_BYTES = 2**19
_LOOK_SECONDS = 0.2


class SqliteStore(Store):
    """Commits run on the event loop: on a thread, each statement would have to win the interpreter's lock back."""

    def __init__(self, home: Path | None, process_gates: ProcessGates | None = None) -> None:
        """With no home, the store is in memory. Such stores share their limits if they are given the same gates."""
        super().__init__()
        self.hosted: Container[str] | None = None
        """If set, the only jobs whose rows are claimed here: the others are for the processes that started them."""
        self._home = home
        self._place = str(home / "fanfold.db") if home else ":memory:"
        self._locks = LeaseLocks(home and home / "leases")
        self._process_gates = process_gates
        self._wanted: set[str] = set()
        self._log_fitted = 0.0
        self._watching: asyncio.Task[None] | None = None
        try:
            self._connection = self._connect(home)
        except (OSError, sqlite3.DatabaseError) as error:
            advice = self.full_disk() or f"Cannot open {self._place}: {error}. Set FANFOLD_HOME to another folder."
            raise StoreError(advice) from error

    def _connect(self, home: Path | None) -> sqlite3.Connection:
        if home:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            (home / "leases").mkdir(exist_ok=True)
        connection = sqlite3.connect(self._place, isolation_level=None, timeout=30)
        with self._locks.setting_up():
            self._version = connection.execute("PRAGMA user_version").fetchone()[0]
            if self._version > FORMAT_VERSION:
                connection.close()
                raise newer_format(self._place, self._version)
            if not self._version:
                create_tables(connection)
        connection.executescript(_SETUP)
        return connection

    def _free_bytes(self) -> int:
        folders = (self._home, *self._home.absolute().parents) if self._home else ()
        return next((shutil.disk_usage(each).free for each in folders if each.exists()), _LARGEST_LOG_BYTES)

    def full_disk(self) -> str:
        if self._free_bytes() >= _NEARLY_FULL_BYTES:
            return ""
        return f"The disk of {self._place} is full. Free some space, and keep that file: it holds the paid answers."

    def _fit_log(self) -> None:
        """A write-ahead log that fills the disk leaves no room to be written back, and so can never shrink."""
        self._log_fitted = time.monotonic()
        size = max(16 * _PAGE_BYTES, min(_LARGEST_LOG_BYTES, self._free_bytes() // 16))
        self._connection.executescript(
            f"PRAGMA wal_autocheckpoint = {size // _PAGE_BYTES}; PRAGMA journal_size_limit = {2 * size};"
        )

    async def _commit(self, operations: list[Operation]) -> list[Any]:
        writes = any(operation.name not in READS for operation in operations)
        try:
            if writes and self._home and time.monotonic() - self._log_fitted > 1:
                self._fit_log()
            with self._process_gates or contextlib.nullcontext(), self._connection:
                self._connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                if writes and operations[0].name != "upgrade":
                    self._check_format()
                results, done = self._apply(operations, writes, is_whole=True)
            if any(tx.deleted for tx in done):
                self._shrink()
        except sqlite3.DatabaseError as error:
            if _code(error) in _PASSING:
                self._shrink()
                raise Unavailable(self.full_disk() or f"Cannot write to {self._place}: {error}.") from error
            if _code(error) in _LASTING:
                raise StoreError(f"Cannot use {self._place}: {error}. Set FANFOLD_HOME to another folder.") from error
            raise
        for tx in done:
            if self._process_gates:
                self._process_gates.pass_on(tx.refused, tx.freed, self._tell)
            elif self._wanted & tx.freed:
                self._wanted -= tx.freed
                tx.news.add("")
            self._wanted |= tx.refused
            for news in tx.news:
                self._tell(news)
        return results

    def _check_format(self) -> None:
        self._version = self._connection.execute("PRAGMA user_version").fetchone()[0]
        if self._version != FORMAT_VERSION:
            raise newer_format(self._place, self._version) if self._version > FORMAT_VERSION else OlderFormat()

    def _apply(
        self, operations: list[Operation], writes: bool, *, is_whole: bool = False
    ) -> tuple[list[Any], list[Transaction]]:
        """If one operation fails, all are undone and done again by halves, until that one stands alone."""
        tx = Transaction(self._connection, self._locks, self.hosted, self._process_gates)
        if not is_whole:
            # It copies every page that is then changed, which the whole group can do without.
            self._connection.execute("SAVEPOINT part")
        try:
            results = [OPERATIONS[name](tx, **arguments) for name, arguments in operations]
            if writes:
                tx.flush()
        except Exception as error:
            if _code(error) in _PASSING | _LASTING:
                raise
            self._connection.execute("ROLLBACK" if is_whole else "ROLLBACK TO part")
            if is_whole:
                self._connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            if len(operations) == 1:
                failure = OperationFailed(f"The store could not do `{operations[0].name}`: {error!r}.")
                failure.__cause__ = error
                return [failure], []
            half = len(operations) // 2
            first, second = self._apply(operations[:half], writes), self._apply(operations[half:], writes)
            return first[0] + second[0], first[1] + second[1]
        return results, [tx]

    def _shrink(self) -> None:
        # It only gives space back, and may itself find none.
        with contextlib.suppress(sqlite3.OperationalError):
            self._connection.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")

    def listen(self, listener: Callable[[str], None]) -> Callable[[], None]:
        if self._home and not self._watching:
            self._watching = asyncio.create_task(self._watch_others())
        return super().listen(listener)

    async def _watch_others(self) -> None:
        """Pass on the news of other processes."""
        execute, seen, heard = self._connection.execute, None, None
        while True:
            # A store that is locked, full or not yet upgraded has no news, and its commits say what is wrong.
            with contextlib.suppress(sqlite3.OperationalError):
                version = execute("PRAGMA data_version").fetchone()
                if heard is not None and version != seen:
                    self._tell("")
                    for number, job in execute("SELECT number, job FROM news WHERE number > ?", (heard,)).fetchall():
                        heard = number
                        self._tell(job)
                else:
                    heard = execute("SELECT coalesce(max(number), 0) FROM news").fetchone()[0]
                    if execute("PRAGMA data_version").fetchone() != version or seen is None:
                        self._tell(ANY_JOB)
                seen = version
            await asyncio.sleep(_LOOK_SECONDS)

    async def close(self) -> None:
        if self._watching:
            self._watching.cancel()
        await super().close()
        self._connection.close()
        self._locks.close()


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
