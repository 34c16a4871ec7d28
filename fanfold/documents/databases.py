"""Databases, named as `URL#TABLE` and reached through SQLAlchemy. No message made here holds a password."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from fanfold.core.errors import InputError
from fanfold.documents import formats

NO_STORED_PASSWORD = "fanfold stores no password. PostgreSQL's driver takes one from PGPASSWORD or ~/.pgpass."

_SCHEME = re.compile(r"(?:jdbc:)?([a-z]\w+)(\+\w+)?://", re.IGNORECASE)
_DIALECTS = ("postg", "mysql", "mariadb", "sqlite", "mssql", "oracle")
"""Their starts, so that a mistyped URL is still not shown whole."""
_PASSWORD = re.compile(r"(?P<user>://[^:/]*):(?P<secret>.*)@", re.DOTALL)
_SECRET_OPTION = re.compile(r"(?<=[?&])\w*(?:pass(?:word|wd)?|pwd|secret|token|odbc_connect)=(?P<secret>[^&]*)&?", re.I)


def is_database(given: str) -> bool:
    found = _SCHEME.match(given)
    return bool(found and (found[2] or found[1].lower().startswith(_DIALECTS) or found[1] in _installed_dialects()))


@functools.cache
def _installed_dialects() -> set[str]:
    import importlib.metadata

    return importlib.metadata.entry_points(group="sqlalchemy.dialects").names


def split(given: str) -> tuple[str, str]:
    """The URL, and the table's name or "". A password may hold a # of its own."""
    start = found.end() if (found := _PASSWORD.search(given)) else 0
    rest, _, table = given[start:].partition("#")
    return given[:start] + rest, table


def without_password(given: str) -> str:
    """An input or output as it may be shown or stored. What is not a database's URL stays as it is."""
    if not is_database(given):
        return given
    url, table = split(given)
    return _SECRET_OPTION.sub("", _PASSWORD.sub(r"\g<user>@", url)).rstrip("?&") + f"#{table}" * bool(table)


def sqlite_file(given: str) -> Path | None:
    url = split(given)[0]
    return Path(unquote(url.partition(":///")[2].partition("?")[0])) if url.startswith("sqlite") else None


def located(given: str, folder: str) -> str:
    """Any URL, with the file of a SQLite database counted from `folder`."""
    if not (file := sqlite_file(given)) or file.is_absolute():
        return given
    return given.replace(":///", f":///{quote(folder)}/", 1)


@contextlib.contextmanager
def connect(given: str) -> Iterator[Any]:
    """A connection, whose work is rolled back unless it is committed. Its failures become input errors."""
    shown = without_password(given)
    if problem := formats.missing_extra("sql"):
        raise InputError(f"{shown}: {problem}")
    import sqlalchemy

    try:
        engine = sqlalchemy.create_engine(_url(given), poolclass=sqlalchemy.NullPool, hide_parameters=True)
    except ImportError as error:
        raise InputError(f"{shown}: its driver is not installed ({error}). Install it, or name another.") from None
    except (sqlalchemy.exc.ArgumentError, ValueError):
        raise InputError(
            f"{shown}: SQLAlchemy does not know this kind of URL. "
            "Write it as postgresql://USER@HOST:PORT/DATABASE#TABLE or sqlite:///FILE#TABLE."
        ) from None
    if engine.dialect.is_async:
        raise InputError(f"{shown}: this driver is for asyncio. Leave out '+{engine.driver}'.")
    try:
        with engine.connect() as connection:
            yield connection
    except sqlalchemy.exc.SQLAlchemyError as error:
        cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
        hint = f". {NO_STORED_PASSWORD}" if given == shown and "password" in cause else ""
        raise InputError(f"{shown}: the database says: {_scrubbed(cause, given)}{hint}") from None


def _url(given: str) -> str:
    url = _PASSWORD.sub(lambda found: f"{found['user']}:{found['secret'].replace('@', '%40')}@", split(given)[0])
    # Hosting services hand out postgres://, and the extra installs this driver.
    return re.sub("^postgres(ql)?://", "postgresql+psycopg://", url)


def _scrubbed(text: str, given: str) -> str:
    url = split(given)[0]
    for found in (*_PASSWORD.finditer(url), *_SECRET_OPTION.finditer(url)):
        for secret in filter(None, (found["secret"], unquote(found["secret"]))):
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
    return text


def locate(inspector: Any, table: str) -> tuple[str | None, str]:
    """The schema, if the name starts with one, and the table's own name."""
    schema, _, name = table.partition(".")
    return (schema, name) if name and schema in inspector.get_schema_names() else (None, table)
