"""Results as a pandas, Polars or Arrow table, with the columns that a Parquet file would have."""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from fanfold.core.errors import InputError
from fanfold.documents.write.columns import Columns, typed_values
from fanfold.documents.write.tables import arrow_table

_MODULES = {"pandas": "pandas", "polars": "polars", "arrow": "pyarrow"}
_PANDAS_TYPES = {"integer": "Int64", "number": "float64", "boolean": "boolean"}


def to_table(lines: Iterable[Mapping[str, Any]], kind: Literal["pandas", "polars", "arrow"] = "pandas") -> Any:
    """One row for each result line, with its `data`, and its `input` if it has one, as columns."""
    if kind not in _MODULES:
        raise InputError(f"'{kind}' is not a kind of table. Choose 'pandas', 'polars' or 'arrow'.")
    try:
        library = importlib.import_module(_MODULES[kind])
    except ModuleNotFoundError as error:
        raise InputError(f"{_MODULES[kind]} is not installed. Run: pip install {_MODULES[kind]}") from error
    collected = Columns()
    rows = [collected.add(line, line.get("input") or {}) for line in lines]
    columns = collected.final()
    if kind == "arrow":
        return arrow_table(columns, rows)
    if kind == "polars":
        types = {"text": str, "texts": library.List(str), "integer": int, "number": float, "boolean": bool}
        types["numbers"] = library.List(float)
        values = {column.name: typed_values(column, rows) for column in columns}
        return library.DataFrame(values, schema={column.name: types[column.kind] for column in columns})
    return library.DataFrame(
        {
            column.name: library.Series(typed_values(column, rows), dtype=_PANDAS_TYPES.get(column.kind))
            for column in columns
        }
    )
