"""Records from a database's table or from a query, streamed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from fanfold.core.errors import InputError, suggest
from fanfold.documents import databases
from fanfold.documents.ids import find_column
from fanfold.documents.read.json_tables import Record
from fanfold.documents.read.python_tables import distinct_names, plain_fields

_ROWS_AT_A_TIME = 200
_SHOWN_AS_TEXT = ("ipaddress", "psycopg")
"""The modules of values such as addresses and ranges."""


def database_records(given: str, query: str | None) -> Iterator[Record]:
    shown, table = databases.without_password(given), databases.split(given)[1]
    if query is not None and table:
        raise InputError(f"{shown}: --sql says what to read, so leave out '#{table}'.")
    if (file := databases.sqlite_file(given)) and not file.is_file():
        raise InputError(f"{shown}: there is no file '{file}'. Write sqlite:///RELATIVE or sqlite:////ABSOLUTE.")
    with databases.connect(given) as connection:
        if file:
            connection.exec_driver_sql("PRAGMA query_only = ON")
        elif connection.dialect.name == "postgresql":
            connection.exec_driver_sql("SET TRANSACTION READ ONLY")
        streamed = {"yield_per": _ROWS_AT_A_TIME, "stream_results": True}
        if query is None:
            result = connection.execute(_whole_table(connection, table, shown), execution_options=streamed)
        else:
            result = connection.exec_driver_sql(query, execution_options={**streamed, "no_parameters": True})
        with result:
            if not result.returns_rows:
                raise InputError(f"{shown}: --sql must be a query that gives rows, such as SELECT id, text FROM notes.")
            names = distinct_names(result.keys(), shown)
            for number, row in enumerate(result, 1):
                origin = f"{shown}, row {number}"
                values = (str(value) if type(value).__module__.startswith(_SHOWN_AS_TEXT) else value for value in row)
                yield plain_fields(dict(zip(names, values, strict=True)), origin), origin


def _whole_table(connection: Any, table: str, shown: str) -> Any:
    import sqlalchemy

    inspector = sqlalchemy.inspect(connection)
    schema, name = databases.locate(inspector, table)
    if not table or not inspector.has_table(name, schema):
        names = [*inspector.get_table_names(schema), *inspector.get_view_names(schema)]
        fault = f"there is no table '{table}'.{suggest(name, names)}" if table else "add #TABLE to it, or give --sql."
        raise InputError(f"{shown}: {fault} The database has: {', '.join(names[:20]) or 'no tables'}.")
    # The same command resumes a job only if the rows come in the same order.
    order = inspector.get_pk_constraint(name, schema)["constrained_columns"]
    order = order or [find_column("id", [column["name"] for column in inspector.get_columns(name, schema)], shown)]
    rows = sqlalchemy.select(sqlalchemy.text("*")).select_from(sqlalchemy.table(name, schema=schema))
    return rows.order_by(*map(sqlalchemy.column, filter(None, order)))
