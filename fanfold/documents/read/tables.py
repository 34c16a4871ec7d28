"""A table file's records, whatever its format."""

from __future__ import annotations

import importlib
import io
import itertools
from collections.abc import Iterator
from typing import IO

from fanfold.core.errors import InputError
from fanfold.documents import formats, limits
from fanfold.documents.files import DATABASE, PIPE, InputFile
from fanfold.documents.read.delimited import delimited_records
from fanfold.documents.read.json_tables import PIECE_CHARACTERS, Record, json_records, jsonl_records
from fanfold.documents.read.streams import open_bytes, read_lines


def table_records(
    file: InputFile, encoding: str, sheet: str | None, notes: list[str], query: str | None = None
) -> Iterator[Record]:
    if file.format == DATABASE:
        from fanfold.documents.read.database import database_records

        records = database_records(file.path, query)
    elif file.format == "jsonl":
        records = jsonl_records(read_lines(file, encoding), file.name)
    elif file.format == "json":
        records = json_records(read_lines(file, encoding, PIECE_CHARACTERS), file.name)
    elif file.format in ("csv", "tsv"):
        records = delimited_records(read_lines(file, encoding), file.name, "," if file.format == "csv" else "\t", notes)
    elif file.format == PIPE:
        records = _piped_records(read_lines(file, encoding, PIECE_CHARACTERS), file.name, notes)
    else:
        records = _binary_records(file, sheet, notes)
    head = list(itertools.islice(records, 2))
    if len(head) == 1 and file.format == "json":
        _note_wrapped_rows(head[0], file.name, notes)
    return itertools.chain(head, records)


def _note_wrapped_rows(record: Record, name: str, notes: list[str]) -> None:
    fields, _ = record
    lists = [key for key, value in fields.items() if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(lists) == 1 and lists != ["chunks"]:
        notes.append(f"{name} is one row. If the items of '{lists[0]}' are the rows, save that array alone.")


def _piped_records(pieces: Iterator[str], name: str, notes: list[str]) -> Iterator[Record]:
    first = next(((number, piece) for number, piece in enumerate(pieces) if piece.strip()), None)
    if first is None:
        return
    pieces = itertools.chain(itertools.repeat("\n", first[0]), [first[1]], pieces)
    if first[1].lstrip()[0] in "{[":
        yield from json_records(pieces, name)
        return
    # Nothing tells a table from prose here, so the header must be plainly one.
    records = delimited_records(_whole_lines(pieces), name, ",", notes)
    fields, origin = next(records, ({}, ""))
    is_header_only = not fields and len(first[1].split()) == 1
    if not is_header_only and (not fields or all(" " in column for column in fields)):
        raise InputError(
            f"{name}: this does not look like JSON, JSONL, or a table with a header. "
            "Save it to a file: .txt for one document, or .csv for a table."
        )
    if fields:
        notes.append(f"{name.capitalize()} is read as a table with the columns: {', '.join(list(fields)[:20])}.")
        yield fields, origin
        yield from records


def _whole_lines(pieces: Iterator[str]) -> Iterator[str]:
    line = io.StringIO()
    for piece in pieces:
        if not line.tell() and piece[-1] == "\n":
            yield piece
            continue
        line.write(piece)
        if piece[-1] == "\n" or line.tell() > limits.ROW_CHARACTERS:
            yield line.getvalue()
            line = io.StringIO()
    if line.tell():
        yield line.getvalue()


def _binary_records(file: InputFile, sheet: str | None, notes: list[str]) -> Iterator[Record]:
    if problem := formats.missing_extra(file.format):
        raise InputError(f"{file.name}: {problem}")
    with open_bytes(file) as stream:
        if file.format == "parquet":
            yield from _parquet_records(stream, file.name)
        else:
            reader = importlib.import_module(f"fanfold.documents.read.{file.format}")
            yield from reader.records(stream, file.name, sheet, notes)


def _parquet_records(stream: IO[bytes], name: str) -> Iterator[Record]:
    import pyarrow.parquet

    from fanfold.documents.read.python_tables import arrow_rows, plain_fields

    try:
        table = pyarrow.parquet.ParquetFile(stream, buffer_size=limits.MEGABYTE, pre_buffer=False)
        groups = [table.metadata.row_group(index) for index in range(table.num_row_groups)]
        if any(group.total_byte_size > limits.UNPACKED_TABLE_BYTES for group in groups):
            limit = limits.megabytes(limits.UNPACKED_TABLE_BYTES)
            raise InputError(f"{name}: a row group unpacks to over the limit of {limit}. Save it with smaller groups.")
        row_bytes = max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=0)
        # Sizes are those of the encoded data, and one long value may stand for many rows: so never many at once.
        batches = table.iter_batches(min(128, 1 + limits.MEGABYTE // (row_bytes + 1)), use_threads=False)
        # pandas saves an index that counts evenly, as ids often do, as a note and not as a column.
        noted = table.schema_arrow.pandas_metadata or {}
        counted = [
            (str(index["name"]), index["start"], index["step"])
            for index in noted.get("index_columns", ())
            if isinstance(index, dict)
            and index["name"] is not None
            and len(range(index["start"], index["stop"], index["step"])) == table.metadata.num_rows
        ]
        for number, item in enumerate(arrow_rows(batches, name), 1):
            origin = f"{name}, row {number}"
            item = {key: start + (number - 1) * step for key, start, step in counted if key not in item} | item
            yield plain_fields({key: item[key] for key in item if not key.startswith("__index_level_")}, origin), origin
    except (pyarrow.ArrowException, ValueError, KeyError, OverflowError) as error:
        raise InputError(f"{name}: cannot read it as Parquet: {error}") from error
