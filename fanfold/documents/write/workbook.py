"""XLSX, laid out to be read: a frozen header with filters, fitted columns, wrapped text, failed rows in red."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from fanfold.documents import limits
from fanfold.documents.write.columns import Cells, Column, as_text

_WIDEST_COLUMN = 60
_WIDEST_ID = 40
_MOST_LINES_SHOWN = 8
_POINTS_PER_LINE = 15
# XlsxWriter holds every height in memory.
_ROWS_WITH_HEIGHTS = 20_000
_CUT_MARK = " [... cut: too long for a cell]"


def write_workbook(path: Path, columns: list[Column], rows: Iterator[Cells], notes: list[str]) -> None:
    if len(columns) > limits.SHEET_COLUMNS:
        raise OSError(f"a sheet has room for {limits.SHEET_COLUMNS:,} columns, and there are {len(columns):,}")
    options = {"constant_memory": True, "tmpdir": str(path.parent), "use_zip64": True}
    try:
        with xlsxwriter.Workbook(str(path), options) as workbook:
            sheets = _Sheets(workbook, columns)
            for cells in rows:
                sheets.add(cells)
            sheets.end_sheet()
    except FileCreateError as error:
        raise OSError(str(error)) from error
    if sheets.cut_count:
        notes.append(
            f"Values too long for a cell ({limits.CELL_CHARACTERS:,} characters) were cut and marked so: "
            f"{sheets.cut_count:,} of them, first {sheets.first_cut}. JSONL, CSV and Parquet output hold them whole."
        )
    if (count := len(workbook.worksheets())) > 1:
        notes.append(f"A sheet holds {limits.SHEET_ROWS - 1:,} rows, so the results are spread over {count} sheets.")


class _Sheets:
    def __init__(self, workbook: Any, columns: list[Column]) -> None:
        self._workbook, self._columns = workbook, columns
        # A header needs room for its filter's button.
        self._widths = [min(max(column.longest + 2, len(column.name) + 5), _WIDEST_COLUMN) for column in columns]
        self._widths[0] = min(self._widths[0], _WIDEST_ID)
        self._header = workbook.add_format({"bold": True, "bg_color": "#E7EAF0", "bottom": 1})
        self._number = workbook.add_format({"valign": "top"})
        # Without a format, LibreOffice shows a boolean as 1 or 0.
        self._boolean = workbook.add_format({"valign": "top", "align": "center", "num_format": '"TRUE";"TRUE";"FALSE"'})
        self._text = workbook.add_format({"valign": "top", "text_wrap": True})
        self._failed = workbook.add_format({"valign": "top", "text_wrap": True, "font_color": "#B00020"})
        self.cut_count, self.first_cut = 0, ""
        self._start_sheet()

    def _start_sheet(self) -> None:
        earlier = len(self._workbook.worksheets())
        self._sheet = self._workbook.add_worksheet(f"Results {earlier + 1}" if earlier else "Results")
        self._sheet.freeze_panes(1, 1)
        self._row = 0
        for index, column in enumerate(self._columns):
            self._sheet.set_column(index, index, self._widths[index])
            self._write_text(index, column.name, self._header)

    def end_sheet(self) -> None:
        self._sheet.autofilter(0, 0, self._row, len(self._columns) - 1)

    def add(self, cells: Cells) -> None:
        if self._row + 1 == limits.SHEET_ROWS:
            self.end_sheet()
            self._start_sheet()
        self._row += 1
        style = self._text if cells.get(self._columns[1].number) == "ok" else self._failed
        lines = 1
        for index, column in enumerate(self._columns):
            if (value := cells.get(column.number)) is None:
                continue
            if type(value) is bool:
                self._sheet.write_boolean(self._row, index, value, self._boolean)
            # Excel shows a longer integer as 1.2E+11, and keeps only 15 of its digits.
            elif type(value) is float or (type(value) is int and abs(value) < 10**11):
                self._sheet.write_number(self._row, index, value, self._number)
            else:
                is_list = type(value) is list and all(type(item) is str and "\n" not in item for item in value)
                text = self._fitted("\n".join(value) if is_list else as_text(value), column, cells)
                self._write_text(index, text, style)
                paragraphs = text.split("\n", _MOST_LINES_SHOWN)
                lines = max(lines, sum(len(paragraph) // self._widths[index] + 1 for paragraph in paragraphs))
        # Left to itself, Excel lets a long answer fill the screen, and LibreOffice may show only its first line.
        if lines > 1 and self._row <= _ROWS_WITH_HEIGHTS:
            self._sheet.set_row(self._row, min(lines, _MOST_LINES_SHOWN) * _POINTS_PER_LINE)

    def _fitted(self, text: str, column: Column, cells: Cells) -> str:
        # Excel counts an emoji as two characters.
        room = limits.CELL_CHARACTERS * 2
        if len(text) * 4 <= room or len(units := text.encode("utf-16-le")) <= room:
            return text
        self.cut_count += 1
        self.first_cut = self.first_cut or f"'{column.name}' of row '{cells.get(self._columns[0].number)}'"
        return units[: room - len(_CUT_MARK) * 2].decode("utf-16-le", errors="ignore") + _CUT_MARK

    def _write_text(self, index: int, text: str, style: Any) -> None:
        if text.startswith("<r>") and text.endswith("</r>"):
            # XlsxWriter would take this for its own markup, and copy it into the file unescaped.
            self._sheet.write_rich_string(self._row, index, text[0], text[1], text[2:], style)
        elif text:
            self._sheet.write_string(self._row, index, text, style)
