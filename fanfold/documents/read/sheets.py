"""Records from a sheet of an XLSX workbook."""

from __future__ import annotations

import datetime
import functools
import itertools
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any
from xml.parsers import expat

from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.cell import range_boundaries

from fanfold.core.errors import InputError, suggest
from fanfold.documents import limits
from fanfold.documents.archives import archive_problem
from fanfold.documents.read import grids
from fanfold.documents.read.json_tables import Record
from fanfold.documents.read.streams import too_long

_LAST_ROW = 1_048_576
_STREAMED_OR_UNREAD = ("xl/worksheets/", "xl/media/", "xl/pivotCache/")
# Postcodes, telephone and account numbers: 00000, 00000-0000, "INV-"0000.
_LITERAL = re.compile(r'\\(.)|"([^"]*)"|([-/() ])')
_PERCENTAGE = re.compile(r"[-+#,.0 ]+%")
_ESCAPED_CONTROL = re.compile("_x(00[01][0-9A-F])_")
# What openpyxl and the parsers beneath it raise for a workbook that is not well formed.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, expat.ExpatError, SyntaxError),
    *(LookupError, ValueError, TypeError, AttributeError, RuntimeError),
)


def sheet_records(stream: IO[bytes], name: str, choice: str | None, notes: list[str]) -> Iterator[Record]:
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
            parts = {entry.name: link.target for entry, link in reader.parser.find_sheets()}
            if (sheet := _choose(reader.wb.worksheets, name, choice)) is None:
                return
            place = f"{name}, sheet '{sheet.title}'"
            with archive.open(parts[sheet.title]) as part:
                survey = _Survey(part, place)
            if survey.hidden_rows:
                notes.append(f"{place}: hidden and filtered rows are read too ({survey.hidden_rows:,} of them).")
            yield from grids.grid_records(_lines(sheet, survey.merged_down, place), f"{place}, row", notes)
    except _DAMAGE as error:
        raise InputError(f"{name}: the workbook is damaged ({error}). Open it and save it again.") from error


def _held_in_memory(reader: Any) -> int:
    """The size of the parts that openpyxl loads whole. The manifest may put two of them anywhere."""
    sizes = {part.filename: part.file_size for part in reader.archive.infolist()}
    held = {name for name in sizes if not name.startswith(_STREAMED_OR_UNREAD) or name.endswith(".rels")}
    if sum(sizes[name] for name in held) <= limits.UNPACKED_BYTES:
        reader.read_manifest()
        kinds = ("sharedStrings+xml", "main+xml")
        held |= {part.PartName[1:] for part in reader.package.Override if part.ContentType.endswith(kinds)}
    return sum(sizes.get(name, 0) for name in held)


def _choose(sheets: list[Any], name: str, choice: str | None) -> Any:
    for sheet in sheets:
        # Some programs declare a wrong size, and openpyxl would stop at it.
        sheet.reset_dimensions()
    if choice is not None:
        titles = [sheet.title for sheet in sheets]
        for sheet in sheets:
            if sheet.title.strip().casefold() == choice.strip().casefold():
                return sheet
        if choice.isdecimal() and 1 <= int(choice) <= len(sheets):
            return sheets[int(choice) - 1]
        raise InputError(f"{name}: there is no sheet '{choice}'.{suggest(choice, titles)} It has: {', '.join(titles)}.")
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    filled = visible if len(visible) == 1 else list(filter(_has_data, visible))
    if len(filled) > 1:
        listed = ", ".join(f"'{sheet.title}'" for sheet in filled)
        raise InputError(f"{name}: several sheets have data: {listed}. Choose one with --sheet.")
    return filled[0] if filled else None


def _has_data(sheet: Any) -> bool:
    rows = itertools.islice(sheet.iter_rows(values_only=True), _LAST_ROW)
    return any(value is not None for row in rows for value in row)


class _Survey:
    """What openpyxl does not tell while it streams: merged cells, hidden rows, and formulas with no saved value."""

    def __init__(self, part: IO[bytes], place: str) -> None:
        self.merged_down: dict[tuple[int, int], int] = {}
        """The last row of each merged range, by its first row and column."""
        self.hidden_rows = 0
        self._place = place
        self._cell: dict[str, str] = {}
        self._awaits_value = self._in_value = False
        self._row = self._row_size = 0
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.CharacterDataHandler = self._start, self._text
        parser.StartDoctypeDeclHandler = self._doctype
        while block := part.read(limits.MEGABYTE):
            self._row_size += len(block)
            parser.Parse(block)
            if self._row_size > limits.ROW_CHARACTERS + limits.MEGABYTE:
                raise too_long(f"{place}, row {self._row}")
        parser.Parse(b"", True)
        self._end_cell()

    def _doctype(self, *_: object) -> None:
        raise ValueError("a sheet declares XML entities")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        tag = tag.rpartition(":")[2]
        self._in_value = tag in ("v", "t")
        if tag == "c":
            self._end_cell()
            self._cell = attributes
        elif tag == "f":
            # Validation rules after the cells have formulas too.
            self._awaits_value = bool(self._cell)
        elif tag == "v" and self._cell.get("t") == "str":
            self._awaits_value = False
        elif tag == "row":
            self._row, self._row_size = int(float(attributes.get("r", self._row + 1))), 0
            self.hidden_rows += attributes.get("hidden") in ("1", "true")
            if self._row > _LAST_ROW:
                raise ValueError(f"a sheet has at most {_LAST_ROW:,} rows")
        elif tag == "mergeCell":
            column, first, _, last = range_boundaries(attributes["ref"])
            if column and first and last and last > first:
                self.merged_down[first, column - 1] = last
        elif tag == "extLst":
            self._end_cell()

    def _text(self, _: str) -> None:
        if self._in_value:
            self._awaits_value = False

    def _end_cell(self) -> None:
        if self._awaits_value:
            raise InputError(
                f"{self._place}, cell {self._cell.get('r', '')}: its formula has no saved value. "
                "Open the workbook in Excel or LibreOffice and save it, so that the formulas are calculated."
            )
        self._cell = {}


def _lines(sheet: Any, merged_down: dict[tuple[int, int], int], place: str) -> Iterator[grids.Line]:
    spreading: dict[int, tuple[int, Any]] = {}
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = [_value(cell) for cell in row]
        if sum(len(cell) for cell in cells if isinstance(cell, str)) > limits.ROW_CHARACTERS:
            raise too_long(f"{place}, row {number}")
        # A value merged down several rows belongs to each, but does not make a row out of an empty one.
        if merged_down and not grids.is_blank(cells):
            spreading = {column: span for column, span in spreading.items() if span[0] >= number}
            for column, (_, value) in spreading.items():
                cells += [""] * (column + 1 - len(cells))
                cells[column] = value
            for column, value in enumerate(cells):
                if last := merged_down.get((number, column)):
                    spreading[column] = last, value
        yield number, cells


def _value(cell: Any) -> Any:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        value = _ESCAPED_CONTROL.sub(lambda escape: chr(int(escape[1], 16)), value)
        return grids.tidy(value.replace("\r\n", "\n"))
    if isinstance(value, float):
        # Excel shows 15 digits; the rest is the noise of binary arithmetic.
        value = int(value) if value.is_integer() and abs(value) < 1e15 else float(f"{value:.15g}")
    if type(value) in (int, float) and (form := cell.number_format) != "General":
        return _as_shown(value, form)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(abs(round(value.total_seconds())), 60)
        return f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return value


def _as_shown(number: float, form: str) -> float | str:
    """Text where the bare number would mean something else than the sheet shows."""
    is_percentage, literals = _number_format(form)
    if is_percentage:
        return f"{number * 100:.15g}%"
    if literals and type(number) is int and number >= 0:
        digits = str(number).zfill(len(literals) - 1)
        surplus = len(digits) - len(literals) + 2
        places = [digits[:surplus], *digits[surplus:], ""]
        return "".join(literal + place for literal, place in zip(literals, places, strict=True)).strip()
    return number


@functools.lru_cache(maxsize=256)
def _number_format(form: str) -> tuple[bool, list[str]]:
    """Whether it is a percentage and, if it pads with zeros, the text before, between and after its digits."""
    bare = _LITERAL.sub("", form)
    if not re.fullmatch("00+", bare):
        return bool(_PERCENTAGE.match(bare)), []
    literals = [""]
    for piece in re.finditer(f"{_LITERAL.pattern}|0", form):
        if piece[0] == "0":
            literals.append("")
        else:
            literals[-1] += "".join(piece.groups(""))
    return False, literals
