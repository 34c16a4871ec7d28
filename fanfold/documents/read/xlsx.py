"""The sheets of an XLSX workbook, streamed."""

from __future__ import annotations

import functools
import io
import itertools
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any
from xml.parsers import expat

from lxml import etree  # type: ignore[import-untyped]
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import is_date_format
from openpyxl.utils.cell import column_index_from_string, coordinate_to_tuple, range_boundaries
from openpyxl.xml.constants import SHARED_STRINGS

from fanfold.core.errors import InputError
from fanfold.documents import limits
from fanfold.documents.archives import archive_problem
from fanfold.documents.read.cells import GENERAL, marked_text
from fanfold.documents.read.json_tables import Record
from fanfold.documents.read.sheets import SheetRow, Survey, damaged, sheet_records
from fanfold.documents.read.streams import too_long

_STREAMED_OR_UNREAD = ("xl/worksheets/", "xl/media/", "xl/pivotCache/")
_ESCAPED_CONTROL = re.compile("_x(00[01][0-9A-F])_")
_LOOKS = re.compile(rb"[<:](vertAlign|strike)\b")
_SHIFTS = {"superscript": 1, "subscript": -1}
_NOT_CALCULATED = re.compile(rb"""fullCalcOnLoad=["'](1|true)|calcOnSave=["'](0|false)""")
# What openpyxl and the parsers beneath it raise for a workbook that is not well formed.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, expat.ExpatError, SyntaxError),
    *(LookupError, ValueError, TypeError, AttributeError, RuntimeError),
)


def records(stream: IO[bytes], name: str, choice: str | None, notes: list[str]) -> Iterator[Record]:
    if problem := archive_problem(stream, limits.UNPACKED_TABLE_BYTES):
        raise InputError(f"{name}: {problem}")
    try:
        reader: Any = ExcelReader(stream, read_only=True, data_only=True, keep_links=False)
        with reader.archive as archive:
            if (held := _held_in_memory(reader)) > limits.UNPACKED_BYTES:
                raise InputError(
                    f"{name}: its text unpacks to {limits.megabytes(held)}, over the limit of "
                    f"{limits.megabytes(limits.UNPACKED_BYTES)}. Save the sheet as CSV."
                )
            reader.read()
            _mark_shared_strings(reader)
            parts = {entry.name: link.target for entry, link in reader.parser.find_sheets()}
            is_calculated = not _NOT_CALCULATED.search(archive.read(reader.parser.workbook_part_name))
            sheets = [_Sheet(sheet, archive, parts[sheet.title], is_calculated) for sheet in reader.wb.worksheets]
            yield from sheet_records(sheets, name, choice, notes)
    except _DAMAGE as error:
        raise damaged(name, error) from error


def _held_in_memory(reader: Any) -> int:
    """The size of the parts that openpyxl loads whole. The manifest may put two of them anywhere."""
    sizes = {part.filename: part.file_size for part in reader.archive.infolist()}
    held = {name for name in sizes if not name.startswith(_STREAMED_OR_UNREAD) or name.endswith(".rels")}
    if sum(sizes[name] for name in held) <= limits.UNPACKED_BYTES:
        reader.read_manifest()
        kinds = ("sharedStrings+xml", "main+xml")
        held |= {part.PartName[1:] for part in reader.package.Override if part.ContentType.endswith(kinds)}
    return sum(sizes.get(name, 0) for name in held)


def _mark_shared_strings(reader: Any) -> None:
    """openpyxl runs the parts of a text together, so that 10⁶ would be 106."""
    if not (part := reader.package.find(SHARED_STRINGS)):
        return
    content = reader.archive.read(part.PartName[1:])
    if _LOOKS.search(content):
        items = (item for _, item in etree.iterparse(io.BytesIO(content), tag="{*}si", resolve_entities=False))
        for index, item in enumerate(items):
            reader.shared_strings[index] = _marked(item) or reader.shared_strings[index]
            item.clear()


def _marked(item: Any) -> str | None:
    """None if no part of the text is raised, lowered or struck out."""
    runs = []
    for run in item.iterfind("{*}r"):
        shift, strike = run.find("{*}rPr/{*}vertAlign"), run.find("{*}rPr/{*}strike")
        is_struck = strike is not None and strike.get("val") not in ("0", "false")
        runs.append((run.findtext("{*}t") or "", 0 if shift is None else _SHIFTS.get(shift.get("val"), 0), is_struck))
    return marked_text(runs) if any(shift or is_struck for _, shift, is_struck in runs) else None


class _Sheet:
    def __init__(self, sheet: Any, archive: zipfile.ZipFile, part: str, is_calculated: bool) -> None:
        self.title, self.is_visible = sheet.title, sheet.sheet_state == "visible"
        self._sheet, self._archive, self._part, self._is_calculated = sheet, archive, part, is_calculated
        self._has_looks = False
        # Some programs declare a wrong size, and openpyxl would stop at it.
        sheet.reset_dimensions()

    def survey(self, survey: Survey) -> None:
        with self._archive.open(self._part) as part:
            scan = _Scan(part, self._sheet, survey)
        self._has_looks = scan.has_looks
        if self._is_calculated or not scan.zeros:
            return
        # A program that writes formulas and cannot calculate them saves 0 for each.
        if scan.zeros == scan.formulas:
            raise survey.uncalculated(scan.first_zero)
        survey.notes.append(
            f"the workbook was saved without being calculated, so a formula that gives 0 may be wrong "
            f"({scan.zeros:,} of them, first in {scan.first_zero})."
        )

    def rows(self) -> Iterator[SheetRow]:
        marked = self._marked_cells()
        ahead = next(marked, None)
        for number, row in enumerate(itertools.islice(self._sheet.iter_rows(), limits.SHEET_ROWS), 1):
            cells = list(map(_content, row))
            while ahead and ahead[0] <= number:
                if ahead[0] == number:
                    cells[ahead[1] - 1] = ahead[2], GENERAL
                ahead = next(marked, None)
            yield number, cells

    def _marked_cells(self) -> Iterator[tuple[int, int, str]]:
        """The row, column and text of those that hold such a text themselves, and not among the shared strings."""
        if not self._has_looks:
            return
        with self._archive.open(self._part) as part:
            for _, row in etree.iterparse(part, tag="{*}row", resolve_entities=False):
                for item in row.iterfind("{*}c[@r]/{*}is"):
                    if text := _marked(item):
                        yield *coordinate_to_tuple(item.getparent().get("r")), text
                row.clear()


def _content(cell: Any) -> tuple[Any, str]:
    value = cell.value
    if isinstance(value, str):
        return _ESCAPED_CONTROL.sub(lambda escape: chr(int(escape[1], 16)), value), GENERAL
    return value, GENERAL if value is None else cell.number_format


class _Scan:
    """Finds what openpyxl does not tell while it streams, and is quicker than a second pass with it."""

    def __init__(self, part: IO[bytes], sheet: Any, survey: Survey) -> None:
        self.formulas = self.zeros = 0
        self.first_zero = ""
        self.has_looks = False
        self._survey = survey
        self._style = functools.cache(functools.partial(_style, sheet))
        self._cell: dict[str, str] | None = None
        self._value = ""
        self._is_formula = self._has_value = self._in_value = False
        self._row = self._column = self._row_size = 0
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.CharacterDataHandler = self._start, self._text
        parser.StartDoctypeDeclHandler = self._doctype
        while block := part.read(limits.MEGABYTE):
            self._row_size += len(block)
            parser.Parse(block)
            if self._row_size > limits.ROW_CHARACTERS + limits.MEGABYTE:
                raise too_long(f"{survey.place}, row {self._row}")
        parser.Parse(b"", True)
        self._end_cell()

    def _doctype(self, *_: object) -> None:
        raise ValueError("a sheet declares XML entities")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        tag = tag.rpartition(":")[2]
        self._in_value = tag in ("v", "t")
        if tag == "c":
            self._end_cell()
            self._cell, self._value, self._is_formula, self._has_value = attributes, "", False, False
            letters = attributes.get("r", "").rstrip("0123456789")
            self._column = column_index_from_string(letters) if letters else self._column + 1
        elif tag == "v":
            self._has_value = True
        elif tag == "f":
            self._is_formula = True
        elif tag == "row":
            self._end_cell()
            self._row, self._column, self._row_size = int(float(attributes.get("r", self._row + 1))), 0, 0
            self._survey.hidden_rows += attributes.get("hidden") in ("1", "true")
            if self._row > limits.SHEET_ROWS:
                raise ValueError(f"a sheet has at most {limits.SHEET_ROWS:,} rows")
        elif tag in ("vertAlign", "strike"):
            self.has_looks = True
        elif tag == "mergeCell":
            column, first, _, last = range_boundaries(attributes["ref"])
            if column and first and last and last > first:
                self._survey.merged_down[first, column - 1] = last
        elif tag == "extLst":
            # Validation rules after the cells have formulas too.
            self._end_cell()

    def _text(self, text: str) -> None:
        if self._in_value:
            self._value = self._value or text

    def _end_cell(self) -> None:
        if (cell := self._cell) is None:
            return
        self._cell, kind = None, cell.get("t", "n")
        if self._is_formula:
            if not self._value and not (self._has_value and kind == "str"):
                raise self._survey.uncalculated(f"cell {cell.get('r', '')}")
            self.formulas += 1
            if self._value == "0" and kind == "n":
                self.zeros, self.first_zero = self.zeros + 1, self.first_zero or f"cell {cell.get('r', '')}"
        if self._value:
            form, is_struck = self._style(cell.get("s", "0"))
            self._survey.see(self._row, self._column - 1, form if kind == "n" else None, is_struck)


def _style(sheet: Any, number: str) -> tuple[str | None, bool]:
    """Its number format, unless that is a date's, and whether it strikes its text out."""
    cell = ReadOnlyCell(sheet, 1, 1, None, style_id=int(number or 0))
    return None if is_date_format(cell.number_format) else cell.number_format, bool(cell.font.strike)
