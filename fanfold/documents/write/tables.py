"""CSV, TSV, XLSX, Parquet and databases. Rows wait in a file until the columns are known."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgpack

from fanfold.documents import limits
from fanfold.documents.write import create
from fanfold.documents.write.columns import MOST_DATA_COLUMNS, Cells, Column, Columns, as_text, typed_values
from fanfold.documents.write.database import write_table

_ROWS_IN_A_GROUP = 20_000
_ROWS_IN_A_STATEMENT = 1000
_FORMULA = re.compile(r"\s*(?:[=@]|[-+](?!\d+(?:[.,]\d+)*(?:[eE][-+]?\d+)?\Z)(?=.))", re.DOTALL)


class TableWriter:
    def __init__(self, kind: str, draft: Path, notes: list[str], gzipped: bool, path: str) -> None:
        """A database has no draft, since its transaction does that work: `finish` writes to `path` itself."""
        self._path = path
        self._kind, self._draft, self._notes, self._gzipped = kind, draft, notes, gzipped
        self._columns = Columns()
        self._spool = draft.with_name("rows").open("w+b")
        self._pack = msgpack.Packer().pack
        self._is_ascii = True

    def write(self, line: Mapping[str, Any], carried: Mapping[str, Any], fields: Mapping[str, Any]) -> None:
        cells = self._columns.add(line, carried)
        if self._is_ascii and self._kind in ("csv", "tsv"):
            self._is_ascii = all(as_text(value).isascii() for value in cells.values())
        self._spool.write(self._pack(cells))

    def finish(self) -> None:
        columns = self._columns.final()
        if self._columns.overflowed:
            self._notes.append(
                f"The results have over {MOST_DATA_COLUMNS:,} different keys. "
                "A row that has one of the rest holds all its data, as JSON, in the column 'data'."
            )
        self._spool.seek(0)
        rows = msgpack.Unpacker(self._spool, strict_map_key=False, max_buffer_size=0)
        if self._kind == "xlsx":
            from fanfold.documents.write.workbook import write_workbook

            write_workbook(self._draft, columns, rows, self._notes)
        elif self._kind == "database":
            write_table(self._path, columns, _groups(rows, _ROWS_IN_A_STATEMENT), self._notes)
        elif self._kind == "parquet":
            self._write_parquet(columns, rows)
        else:
            self._write_delimited(columns, rows)

    def close(self) -> None:
        self._spool.close()

    def _write_delimited(self, columns: list[Column], rows: Iterator[Cells]) -> None:
        guarded = count = 0

        def cell(value: Any) -> str:
            nonlocal guarded
            text = "" if value is None else as_text(value)
            if _FORMULA.match(text):
                guarded += 1
                return "'" + text
            return text

        # Excel garbles UTF-8 that has no byte-order mark, and other programs trip on one: so only where it matters.
        encoding = "utf-8" if self._is_ascii and all(column.name.isascii() for column in columns) else "utf-8-sig"
        with io.TextIOWrapper(create(self._draft, self._gzipped), encoding, newline="") as stream:
            writer = csv.writer(stream, delimiter="\t" if self._kind == "tsv" else ",")
            writer.writerow([cell(column.name) for column in columns])
            for cells in rows:
                writer.writerow([cell(cells.get(column.number)) for column in columns])
                count += 1
        if guarded:
            self._notes.append(
                f"An apostrophe was put before each value that a spreadsheet would run as a formula ({guarded:,} of "
                "them). XLSX, Parquet and JSONL hold such values unchanged."
            )
        if long := [column.name for column in columns if column.longest > limits.CELL_CHARACTERS]:
            self._notes.append(
                f"Some values of '{long[0]}' are too long for a spreadsheet's cell ({limits.CELL_CHARACTERS:,} "
                "characters). The file holds them whole, but Excel will not show them whole."
            )
        if count >= limits.SHEET_ROWS:
            self._notes.append(
                f"The file has {count:,} rows, and Excel opens only the first {limits.SHEET_ROWS - 1:,}."
            )

    def _write_parquet(self, columns: list[Column], rows: msgpack.Unpacker) -> None:
        import pyarrow.parquet

        with pyarrow.parquet.ParquetWriter(self._draft, arrow_table(columns, []).schema, compression="zstd") as writer:
            for group in _groups(rows, _ROWS_IN_A_GROUP):
                writer.write_table(arrow_table(columns, group))


def _groups(rows: msgpack.Unpacker, size: int) -> Iterator[list[Cells]]:
    group, start = [], 0
    for cells in rows:
        group.append(cells)
        if len(group) >= size or rows.tell() - start > 8 * limits.MEGABYTE:
            yield group
            group, start = [], rows.tell()
    if group:
        yield group


def arrow_table(columns: list[Column], rows: list[Cells]) -> Any:
    import pyarrow

    types = {
        "text": pyarrow.string(),
        "texts": pyarrow.list_(pyarrow.string()),
        "numbers": pyarrow.list_(pyarrow.float64()),
        "integer": pyarrow.int64(),
        "number": pyarrow.float64(),
        "boolean": pyarrow.bool_(),
    }
    return pyarrow.table(
        {column.name: pyarrow.array(typed_values(column, rows), types[column.kind]) for column in columns}
    )
