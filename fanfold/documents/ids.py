"""Rows' ids: which field holds them, and that none is used twice."""

from __future__ import annotations

import math
import sqlite3
from collections.abc import Iterable
from typing import Any

from fanfold.core.errors import InputError, suggest

RowId = str | int | float

_HELD_IN_MEMORY = 5_000
_LONGEST_ID = 2_000
_SEEN_TABLE = "CREATE TABLE seen (id TEXT PRIMARY KEY, origin TEXT) WITHOUT ROWID"


def find_column(wanted: str, columns: Iterable[str], origin: str) -> str | None:
    """The column of this name, whatever its case or the spaces around it."""
    folded = wanted.strip().casefold()
    matches = [column for column in columns if column.strip().casefold() == folded]
    if wanted in matches:
        return wanted
    if len(matches) > 1:
        raise InputError(f"{origin}: both '{matches[0]}' and '{matches[1]}' could be '{wanted}'. Rename one.")
    return matches[0] if matches else None


class IdFinder:
    def __init__(self, column: str | None) -> None:
        self._required = column is not None
        self._wanted = column or "id"
        self._columns: tuple[str, ...] | None = None
        self._found: str | None = None
        self.empty = 0
        """How many rows have the column and nothing in it."""

    def id_of(self, fields: dict[str, Any], origin: str) -> RowId | None:
        column: str | None = self._wanted
        if column not in fields:
            if (columns := tuple(fields)) != self._columns:
                self._columns, self._found = columns, find_column(self._wanted, columns, origin)
            column = self._found
        if column is None:
            if self._required:
                raise InputError(
                    f"{origin}: there is no column '{self._wanted}' for --id.{suggest(self._wanted, fields)} "
                    f"The row has: {', '.join(list(fields)[:20])}."
                )
            return None
        value = fields[column]
        if type(value) is int or (type(value) is str and value.strip() and len(value) <= _LONGEST_ID):
            return value
        return self._unusual(value, column, origin)

    def _unusual(self, value: Any, column: str, origin: str) -> RowId | None:
        if isinstance(value, float) and math.isfinite(value):
            # pandas turns a column of integers into floats as soon as one is missing.
            return int(value) if value.is_integer() and abs(value) <= 2**53 else value
        if value is not None and (not isinstance(value, str) or value.strip()):
            raise InputError(
                f"{origin}: '{column}' cannot be the id, which is a number or a text of up to {_LONGEST_ID:,} "
                "characters. Choose another column with --id."
            )
        if self._required:
            raise InputError(f"{origin}: the id column '{column}' is empty. Fill it in, or choose another with --id.")
        self.empty += 1
        return None


class SeenIds:
    """Refuses an id that is used twice. Older ids move to a temporary database, so a refusal may wait for `flush`."""

    def __init__(self) -> None:
        self._recent: dict[str, str] = {}
        self._older: sqlite3.Connection | None = None

    def add(self, row_id: RowId, origin: str) -> None:
        key = str(row_id)
        if key in self._recent:
            raise _duplicate(key, self._recent[key], origin)
        self._recent[key] = origin
        if len(self._recent) >= _HELD_IN_MEMORY:
            self._older = self._older or temporary_database(_SEEN_TABLE)
            self.flush()

    def flush(self) -> None:
        if self._older is None:
            return
        before = self._older.total_changes
        try:
            self._older.executemany("INSERT INTO seen VALUES (?, ?)", self._recent.items())
        except sqlite3.IntegrityError:
            key, origin = list(self._recent.items())[self._older.total_changes - before]
            (first,) = self._older.execute("SELECT origin FROM seen WHERE id = ?", (key,)).fetchone()
            raise _duplicate(key, first, origin) from None
        except sqlite3.OperationalError as error:
            raise InputError(f"Cannot check the ids in a temporary file: {error}. Free some disk space.") from error
        self._recent.clear()

    def close(self) -> None:
        if self._older is not None:
            self._older.close()


def temporary_database(table: str) -> sqlite3.Connection:
    """A set too large for memory. SQLite keeps it in a file that vanishes with the connection."""
    # Callers may take each page of rows on a different thread, though never on two at once.
    database = sqlite3.connect("", check_same_thread=False)
    database.execute("PRAGMA journal_mode = OFF")
    database.execute(table)
    return database


def _duplicate(key: str, first: str, second: str) -> InputError:
    if first == second:
        return InputError(f"{first}: duplicate id '{key}', because the inputs name this file twice. Name it once.")
    return InputError(
        f"{second}: duplicate id '{key}', first used at {first}. "
        "Give each row its own id, or choose another column with --id."
    )
