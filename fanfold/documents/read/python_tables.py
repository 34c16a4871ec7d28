"""Records from Python's own iterables and from pandas, Polars and Arrow tables, as plain JSON values."""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import enum
import math
import os
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from fanfold.core.errors import InputError
from fanfold.documents import formats, limits
from fanfold.documents.read.json_tables import Record, too_deep, whole_characters
from fanfold.documents.read.streams import too_long

_ROWS_AT_A_TIME = 1024


def python_records(source: Any) -> Iterator[Record]:
    for position, item in enumerate(_items(source)):
        origin = f"row {position}"
        yield plain_fields(item, origin), origin


def _items(source: Any) -> Iterable[Any]:
    if hasattr(source, "itertuples"):
        return _pandas_rows(source)
    if hasattr(source, "collect_schema") and hasattr(source, "collect"):
        source = source.collect()
    if hasattr(source, "iter_rows") and hasattr(source, "columns"):
        rows: Iterable[Any] = source.iter_rows(named=True)
        return rows
    if hasattr(source, "__arrow_c_stream__") and not hasattr(source, "dtype"):
        if problem := formats.missing_extra("arrow"):
            raise InputError(problem)
        import pyarrow

        return arrow_rows(pyarrow.RecordBatchReader.from_stream(source), "the table")
    if isinstance(source, str | bytes | Mapping) or not isinstance(source, Iterable):
        raise InputError(
            f"The rows must be an iterable of dicts or strings, or a table, not one {type(source).__name__}. "
            "Put a single row in a list."
        )
    return source


def _pandas_rows(frame: Any) -> Iterator[dict[Any, Any]]:
    # After set_index("id") the ids are no longer a column.
    if named := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(named)
    names = distinct_names(map(str, frame.columns), "the table")
    return (dict(zip(names, values, strict=True)) for values in frame.itertuples(index=False, name=None))


def arrow_rows(batches: Iterable[Any], name: str) -> Iterator[dict[str, Any]]:
    import pyarrow

    for batch in batches:
        distinct_names(batch.schema.names, name)
        for index, column in enumerate(batch.schema):
            if pyarrow.types.is_timestamp(column.type) and column.type.unit == "ns":
                # Python's datetime has no nanoseconds.
                rounded = batch.column(index).cast(pyarrow.timestamp("us", column.type.tz), safe=False)
                batch = batch.set_column(index, column.name, rounded)
            elif pyarrow.types.is_float32(column.type):
                # Widened directly, 0.1 would become 0.10000000149011612.
                batch = batch.set_column(index, column.name, batch.column(index).cast("string").cast("float64"))
            elif "pandas.period" in f"{column.type}{column.metadata}":
                raise InputError(
                    f"{name}: '{column.name}' holds pandas periods, which are saved as bare counts. "
                    "Convert the column with .astype(str)."
                )
        for start in range(0, batch.num_rows, _ROWS_AT_A_TIME):
            yield from batch.slice(start, _ROWS_AT_A_TIME).to_pylist(maps_as_pydicts="strict")


def distinct_names(columns: Iterable[str], name: str) -> list[str]:
    counts = Counter(columns)
    for column, count in counts.items():
        if count > 1:
            raise InputError(f"{name}: {count} columns are named '{column}'. Give each its own name.")
    return list(counts)


def plain_fields(item: Any, origin: str) -> dict[str, Any]:
    record = {"text": item} if isinstance(item, str) else _as_mapping(item)
    if record is None:
        raise InputError(f"{origin}: a row must be a dict or a string, not {type(item).__name__}.")
    fields, size = {}, 0
    for key, value in record.items():
        try:
            fields[str(key)] = value = _plain(value, limits.NESTING)
        except RecursionError:
            raise too_deep(origin) from None
        except TypeError as error:
            raise InputError(f"{origin}: '{key}' holds {error}. Convert it to text, or leave it out.") from None
        size += len(value) if type(value) is str else len(repr(value)) if type(value) in (dict, list) else 0
    if size > limits.ROW_CHARACTERS:
        raise too_long(origin)
    return fields


def _as_mapping(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    convert = getattr(value, "model_dump", None) or getattr(value, "_asdict", None)
    return convert() if convert else None


def _plain(value: Any, depth: int) -> Any:
    if type(value) is str:
        return value if value.isascii() else whole_characters(value)
    if value is None or type(value) in (int, bool):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if (mapping := _as_mapping(value)) is None and not isinstance(value, list | tuple):
        return _plain(_simpler(value), depth)
    if depth <= 1:
        raise RecursionError
    if mapping is None:
        return [_plain(item, depth - 1) for item in value]
    return {str(key): _plain(item, depth - 1) for key, item in mapping.items()}


def _simpler(value: Any) -> Any:
    kind = type(value).__name__
    if kind in ("NAType", "NaTType"):
        return None
    if kind in ("datetime64", "timedelta64"):
        return value.astype(f"{kind}[us]").item()
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, str | decimal.Decimal | uuid.UUID | datetime.timedelta | os.PathLike) or kind == "Period":
        return "".join(str(value))
    if isinstance(value, bytes):
        # Older Parquet writers mark text as binary.
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise TypeError("binary data") from None
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a value of type {kind}")
