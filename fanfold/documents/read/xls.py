"""The sheets of an Excel 97-2003 workbook, which is held in memory."""

from __future__ import annotations

import io
import itertools
import struct
from collections.abc import Iterator
from typing import IO, Any

import xlrd
from openpyxl.styles.numbers import is_timedelta_format
from openpyxl.utils.datetime import CALENDAR_MAC_1904, CALENDAR_WINDOWS_1900, from_excel
from xlrd.compdoc import CompDocError

from fanfold.core.errors import InputError
from fanfold.documents import limits
from fanfold.documents.read.cells import GENERAL, marked_text
from fanfold.documents.read.json_tables import Record
from fanfold.documents.read.sheets import SheetRow, Survey, damaged, sheet_records

# What xlrd raises for a workbook that is not well formed.
_DAMAGE = (
    *(xlrd.XLRDError, CompDocError, struct.error, AssertionError, OverflowError),
    *(LookupError, ValueError, TypeError, AttributeError, RuntimeError),
)


def records(stream: IO[bytes], name: str, choice: str | None, notes: list[str]) -> Iterator[Record]:
    content = stream.read(limits.XLS_BYTES + 1)
    if len(content) > limits.XLS_BYTES:
        raise InputError(f"{name}: it is over the limit of {limits.megabytes(limits.XLS_BYTES)}. Save it as .xlsx.")
    if not content.startswith((b"\xd0\xcf\x11\xe0", b"\x09")):
        raise InputError(
            f"{name}: this is not an Excel 97-2003 workbook. Many programs give that extension to a web page, "
            "a text file or an .xlsx file. Open it, and save it as .xlsx or .csv."
        )
    try:
        book = xlrd.open_workbook(file_contents=content, formatting_info=True, ragged_rows=True, logfile=io.StringIO())
        yield from sheet_records([_Sheet(sheet) for sheet in book.sheets()], name, choice, notes)
    except _DAMAGE as error:
        if "encrypted" in str(error):
            raise InputError(f"{name}: the workbook is encrypted. Save a copy with no password.") from error
        raise damaged(name, error) from error


class _Sheet:
    def __init__(self, sheet: Any) -> None:
        self.title, self.is_visible, self._sheet = sheet.name, not sheet.visibility, sheet
        book = sheet.book
        self._forms = [
            getattr(book.format_map.get(style.format_key), "format_str", None) or GENERAL for style in book.xf_list
        ]
        self._struck = [bool(book.font_list[style.font_index].struck_out) for style in book.xf_list]
        self._rich_columns: dict[int, list[int]] = {}
        for row, column in sheet.rich_text_runlist_map:
            self._rich_columns.setdefault(row, []).append(column)
        self._epoch = CALENDAR_MAC_1904 if book.datemode else CALENDAR_WINDOWS_1900

    def survey(self, survey: Survey) -> None:
        survey.hidden_rows = sum(row.hidden for row in self._sheet.rowinfo_map.values())
        survey.merged_down = {(top + 1, left): end for top, end, left, _ in self._sheet.merged_cells if end > top + 1}
        for number, row in enumerate(self._sheet.get_rows(), 1):
            for column, cell in enumerate(row):
                if cell.value != "":
                    form = self._forms[cell.xf_index] if cell.ctype == xlrd.XL_CELL_NUMBER else None
                    survey.see(number, column, form, self._struck[cell.xf_index])

    def rows(self) -> Iterator[SheetRow]:
        for number, row in enumerate(self._sheet.get_rows(), 1):
            cells = list(map(self._cell, row))
            for column in self._rich_columns.get(number - 1, ()):
                cells[column] = self._marked(number - 1, column), GENERAL
            yield number, cells

    def _marked(self, row: int, column: int) -> str:
        cell, book = self._sheet.cell(row, column), self._sheet.book
        changes = [(0, book.xf_list[cell.xf_index].font_index), *self._sheet.rich_text_runlist_map[row, column]]
        # Offsets count UTF-16 units.
        units, runs = cell.value.encode("utf-16-le"), []
        for (start, number), (end, _) in itertools.pairwise([*changes, (len(units), 0)]):
            font, text = book.font_list[number], units[2 * start : 2 * end].decode("utf-16-le")
            runs.append((text, {1: 1, 2: -1}.get(font.escapement, 0), bool(font.struck_out)))
        return marked_text(runs)

    def _cell(self, cell: Any) -> tuple[Any, str]:
        if cell.value == "":
            return None, GENERAL
        form = self._forms[cell.xf_index]
        if cell.ctype == xlrd.XL_CELL_DATE:
            return from_excel(cell.value, self._epoch, timedelta=is_timedelta_format(form)), form
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value], form
        return bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value, form
