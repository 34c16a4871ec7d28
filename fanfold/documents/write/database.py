"""Results into a database's table, in one transaction. A result replaces the earlier one of its id."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from fanfold.core.errors import InputError
from fanfold.documents import databases
from fanfold.documents.ids import SeenIds
from fanfold.documents.write.columns import Cells, Column, as_text
from fanfold.documents.write.names import cut, mark

_SIGN = "Written by fanfold"
"""On each column that fanfold adds. A result with no value for one empties it, and leaves a user's own column alone."""


def check_table(given: str, inputs: Sequence[str]) -> None:
    shown = databases.without_password(given)
    if not databases.split(given)[1]:
        raise InputError(f"{shown}: name the table to write, as in {shown}#results.")
    if _place(given) in map(_place, filter(databases.is_database, inputs)):
        raise InputError(f"{shown}: writing there would overwrite the input. Name another table for --out.")
    file = databases.sqlite_file(given)
    if file and (file.name in ("", ":memory:") or not file.parent.is_dir()):
        raise InputError(f"{shown}: name a file in a folder that exists, as in sqlite:///results.db#results.")
    # Connecting would leave an empty file behind.
    with databases.connect("sqlite://" if file and not file.exists() else given) as connection:
        table = _Table(connection, given)
        # Only a write shows that one is allowed, and only these two can take back a new table.
        if connection.dialect.name in ("postgresql", "sqlite"):
            table.prepare([Column(0, "id")])


def _place(given: str) -> tuple[object, str]:
    """The same for the usual spellings of one table."""
    url, table = databases.split(databases.without_password(given))
    if file := databases.sqlite_file(url):
        return file.resolve(), table.casefold().removeprefix("main.")
    return url.partition("://")[2].rpartition("@")[2].partition("?")[0], table.removeprefix("public.")


def write_table(given: str, columns: list[Column], groups: Iterable[list[Cells]], notes: list[str]) -> None:
    with databases.connect(given) as connection, contextlib.closing(SeenIds()) as seen:
        table = _Table(connection, given)
        table.prepare(columns)
        numbers = itertools.count(1)
        for group in groups:
            for cells in group:
                seen.add(cells[columns[0].number], f"result {next(numbers)}")
            table.write(group)
        seen.flush()
        connection.commit()
    if table.mended:
        notes.append(f"A database's text cannot hold NUL, so it became U+FFFD in {table.mended:,} of the values.")


class _Table:
    def __init__(self, connection: Any, given: str) -> None:
        import sqlalchemy

        self._sql, self._connection, self._shown = sqlalchemy, connection, databases.without_password(given)
        self._is_sqlite = connection.dialect.name == "sqlite"
        if self._is_sqlite:
            # Python's driver would begin only at the first row, after the table has been changed.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        self._schema, self._name = databases.locate(sqlalchemy.inspect(connection), databases.split(given)[1])
        if self._fitted(self._name) != self._name:
            raise InputError(f"{self._shown}: the table's name is too long for this database. Shorten it.")
        self._present = self._reflect()
        self._is_new = not self._present
        self.mended = 0
        if not self._is_new:
            self._refuse_other_data()

    def _reflect(self) -> dict[str, Any]:
        inspector = self._sql.inspect(self._connection)
        if not inspector.has_table(self._name, self._schema):
            return {}
        return {column["name"].casefold(): column for column in inspector.get_columns(self._name, self._schema)}

    def _with(self, *columns: Any) -> Any:
        return self._sql.Table(self._name, self._sql.MetaData(), *columns, schema=self._schema)

    def _refuse_other_data(self) -> None:
        any_row = self._sql.select(1).select_from(self._with()).limit(1)
        if "id" not in self._present or ("output" not in self._present and self._connection.scalar(any_row)):
            raise InputError(
                f"{self._shown}: this is not a table of results, which has the columns 'id' and 'output'. "
                "Name a new table, and join the two by id."
            )

    def _fitted(self, name: str) -> str:
        name, room = name.replace("\0", "\ufffd"), self._connection.dialect.max_identifier_length
        return name if len(name.encode()) <= room else cut(name, room - len(mark(name))) + mark(name)

    def prepare(self, columns: list[Column]) -> None:
        """Add what the table lacks, and see that each column can hold its values."""
        sql, names = self._sql, [self._fitted(column.name) for column in columns]
        if self._is_new:
            key_type = (
                sql.BigInteger
                if columns[0].kind == "integer"
                else sql.Text().with_variant(sql.String(700), "mysql", "mariadb")
            )
            self._with(sql.Column("id", key_type, primary_key=True, autoincrement=False)).create(self._connection)
        for name, column in zip(names[1:], columns[1:], strict=True):
            if name.casefold() not in self._present:
                self._add(name, column.kind)
        present = self._reflect()
        filled = [present.pop(name.casefold()) for name in names]
        emptied = [each for each in present.values() if _SIGN in f"{each.get('comment')}{each['default']}"]
        self._converters = [
            (f"c{index}", column.number, self._converter(column, held))
            for index, (column, held) in enumerate(zip(columns, filled, strict=True))
        ]
        key = sql.Column(filled[0]["name"], filled[0]["type"], key="c0")
        rest = [sql.Column(each["name"], key=f"c{index}") for index, each in enumerate(filled[1:] + emptied, 1)]
        self._table = self._with(key, *rest)
        self._empty = dict.fromkeys(column.key for column in rest)
        # This changes nothing, and fails without the right to write.
        self._connection.execute(self._table.update().where(sql.false()).values(c0=key))

    def _add(self, name: str, kind: str) -> None:
        sql, dialect = self._sql, self._connection.dialect
        # A field whose values are whole numbers today may have a fraction tomorrow.
        whole = (
            sql.BigInteger()
            if name.endswith("Tokens")
            else sql.Double().with_variant(sql.Numeric(), "postgresql", "sqlite")
        )
        held = {"integer": whole, "number": sql.Double(), "boolean": sql.Boolean()}.get(kind, sql.Text())
        # SQLite has no comments on columns, but keeps one within a default.
        default = sql.text(f"(NULL /* {_SIGN} */)") if self._is_sqlite else None
        table = self._with(column := sql.Column(name, held, comment=_SIGN, server_default=default))
        definition = sql.schema.CreateColumn(column).compile(dialect=dialect)
        self._connection.exec_driver_sql(
            f"ALTER TABLE {dialect.identifier_preparer.format_table(table)} ADD {definition}"
        )
        if dialect.supports_comments and not dialect.inline_comments:
            self._connection.execute(sql.schema.SetColumnComment(column))

    def _converter(self, column: Column, held: Any) -> Callable[[Any], Any]:
        """A database would round a fraction, or read a text as a number, without a word."""
        sql = self._sql
        if isinstance(held["type"], sql.Boolean):
            fitting = {"boolean"}
        elif isinstance(held["type"], sql.Integer):
            fitting = {
                "integer",
                "wide integer",
                *(() if self._connection.dialect.supports_native_boolean else ["boolean"]),
            }
        elif isinstance(held["type"], sql.Numeric | sql.Float):
            fitting = {"integer", "number", *(() if isinstance(held["type"], sql.Float) else ["wide integer"])}
        else:
            return self._text
        if not column.kinds <= fitting:
            raise InputError(
                f"{self._shown}: the column '{held['name']}' is {held['type']}, and cannot hold all of these results. "
                "Nothing was written. Change its type, or write to a new table."
            )
        return lambda value: value

    def _text(self, value: Any) -> str:
        text = as_text(value)
        self.mended += "\0" in text
        return text.replace("\0", "\ufffd")

    def write(self, group: list[Cells]) -> None:
        rows = [
            self._empty | {key: convert(cells[number]) for key, number, convert in self._converters if number in cells}
            for cells in group
        ]
        key, there = self._table.c.c0, set()
        if not self._is_new:
            there = set(
                map(str, self._connection.scalars(self._sql.select(key).where(key.in_([row["c0"] for row in rows]))))
            )
        new = [row for row in rows if str(row["c0"]) not in there]
        old = [{"known": row.pop("c0"), **row} for row in rows if str(row["c0"]) in there]
        if old:
            self._connection.execute(self._table.update().where(key == self._sql.bindparam("known")), old)
        if new:
            self._connection.execute(self._table.insert(), new)
