"""The embedded store."""

from __future__ import annotations

import sqlite3
from importlib import resources
from pathlib import Path
from typing import Any

from fanfold.core.errors import StoreError
from fanfold.store.commits import READS, Operation, Unavailable
from fanfold.store.interface import Store
from fanfold.store.sqlite import attempts, jobs, leases, rows  # noqa: F401 - each registers its operations
from fanfold.store.sqlite.locks import LeaseLocks
from fanfold.store.sqlite.transaction import OPERATIONS, Transaction
from fanfold.store.types import FORMAT_VERSION, newer_format

_PASSING = {sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN}
_SETUP = """
    PRAGMA synchronous = NORMAL; PRAGMA recursive_triggers = ON; PRAGMA secure_delete = ON;
    PRAGMA cache_size = -16000; PRAGMA wal_autocheckpoint = 4000;
"""


class SqliteStore(Store):
    """Commits run on the event loop: on a thread, each statement would have to win the interpreter's lock back."""

    def __init__(self, home: Path | None) -> None:
        """With no home, the store is in memory."""
        super().__init__()
        self._place = str(home / "fanfold.db") if home else ":memory:"
        self._locks = LeaseLocks(home and home / "leases")
        try:
            self._connection = self._connect(home)
        except (OSError, sqlite3.DatabaseError) as error:
            raise StoreError(f"Cannot open {self._place}: {error}. Set FANFOLD_HOME to another folder.") from error

    def _connect(self, home: Path | None) -> sqlite3.Connection:
        if home:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            (home / "leases").mkdir(exist_ok=True)
        connection = sqlite3.connect(self._place, isolation_level=None, timeout=30)
        with self._locks.setting_up():
            version = connection.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT_VERSION:
                connection.close()
                raise newer_format(self._place, version)
            if not version:
                schema = resources.files(__name__).joinpath("schema.sql").read_text(encoding="utf-8")
                connection.executescript(
                    "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                    f"BEGIN; {schema} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
                )
        connection.executescript(_SETUP)
        return connection

    async def _commit(self, operations: list[Operation]) -> list[Any]:
        writes = any(operation[0] not in READS for operation in operations)
        try:
            with self._connection:
                self._connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                tx = Transaction(self._connection, self._locks)
                results = [OPERATIONS[name](tx, *arguments) for name, *arguments in operations]
                if writes:
                    tx.flush()
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in _PASSING:
                raise Unavailable(f"Cannot write to {self._place}: {error}.") from error
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_READONLY):
                raise StoreError(f"Cannot use {self._place}: {error}. Set FANFOLD_HOME to another folder.") from error
            raise
        if tx.deleted:
            self._connection.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")
        for news in tx.news:
            self._tell(news)
        return results

    async def close(self) -> None:
        await super().close()
        self._connection.close()
        self._locks.close()
