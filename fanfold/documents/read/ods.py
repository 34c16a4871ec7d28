"""The sheets of an OpenDocument workbook, streamed. A cell holds its value and also the text that it shows."""

from __future__ import annotations

import datetime
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

from lxml import etree  # type: ignore[import-untyped]

from fanfold.core.errors import InputError
from fanfold.documents import limits
from fanfold.documents.archives import archive_problem
from fanfold.documents.read.cells import GENERAL, marked_text
from fanfold.documents.read.json_tables import Record
from fanfold.documents.read.sheets import SheetRow, Survey, damaged, sheet_records
from fanfold.documents.read.streams import too_long

_OFFICE, _STYLE, _TABLE, _TEXT = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("office", "style", "table", "text")
)
_SHEET, _ROW, _NAMED_STYLE = f"{_TABLE}table", f"{_TABLE}table-row", f"{_STYLE}style"
_LINE_THROUGH = f"{_STYLE}text-line-through"
_DURATION = re.compile(r"(-?)P(?:(\d+)D)?T?(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?")
_SHOWN_NUMBER = re.compile(r"(\D*)(\d(?:[\d\s.,'’/()-]*\d)?)(\D*)")
_MOST_REPEATED_CELLS = 5_000_000
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, SyntaxError, KeyError, ValueError, OverflowError, RuntimeError)
_PLAIN = (0, False)

_Looks = dict[str, tuple[int, bool]]
"""By a style's name: how it shifts its text, and whether it strikes it out."""


def records(stream: IO[bytes], name: str, choice: str | None, notes: list[str]) -> Iterator[Record]:
    if problem := archive_problem(stream, limits.UNPACKED_TABLE_BYTES):
        raise InputError(f"{name}: {problem}")
    try:
        with zipfile.ZipFile(stream) as archive:
            with archive.open("META-INF/manifest.xml") as manifest:
                if b"encryption-data" in manifest.read(limits.MEGABYTE):
                    raise InputError(f"{name}: the workbook is encrypted. Save a copy with no password.")
            yield from sheet_records(_sheets(archive, name), name, choice, notes)
    except _DAMAGE as error:
        raise damaged(name, error) from error


def _elements(archive: zipfile.ZipFile) -> Iterator[Any]:
    """Styles, and then each sheet's rows and the sheet itself. Each is freed once it has been seen."""
    with archive.open("content.xml") as part:
        for _, element in etree.iterparse(part, tag=(_NAMED_STYLE, _ROW, _SHEET), resolve_entities=False):
            # A chart, or a link to another file, has a table of its own.
            sheet = element if element.tag == _SHEET else next(element.iterancestors(_SHEET), None)
            if sheet is None or sheet.getparent().tag == f"{_OFFICE}spreadsheet":
                yield element
            element.clear()
            while element.getprevious() is not None:
                del element.getparent()[0]


def _sheets(archive: zipfile.ZipFile, name: str) -> list[_Sheet]:
    sheets: list[_Sheet] = []
    hidden, struck, shifts = set(), set(), {}
    for element in _elements(archive):
        if element.tag == _NAMED_STYLE:
            for settings in element:
                if settings.get(f"{_TABLE}display") == "false":
                    hidden.add(element.get(f"{_STYLE}name"))
                if (settings.get(f"{_LINE_THROUGH}-style") or settings.get(f"{_LINE_THROUGH}-type", "none")) != "none":
                    struck.add(element.get(f"{_STYLE}name"))
                if shift := re.match(r"(sub|-)|super|0*[1-9]", settings.get(f"{_STYLE}text-position", "")):
                    shifts[element.get(f"{_STYLE}name")] = -1 if shift[1] else 1
        elif element.tag == _SHEET:
            looks = {style: (shifts.get(style, 0), style in struck) for style in struck | shifts.keys()}
            title, is_visible = element.get(f"{_TABLE}name", ""), element.get(f"{_TABLE}style-name") not in hidden
            sheets.append(_Sheet(archive, f"{name}, sheet '{title}'", len(sheets), title, is_visible, looks))
    return sheets


@dataclass(slots=True)
class _Sheet:
    archive: zipfile.ZipFile
    place: str
    position: int
    title: str
    is_visible: bool
    looks: _Looks

    def survey(self, survey: Survey) -> None:
        for number, row, cells in self._filled_rows():
            survey.hidden_rows += row.get(f"{_TABLE}visibility", "visible") != "visible"
            for column, cell, (value, form) in cells:
                if value is None:
                    raise survey.uncalculated(f"row {number}, column {column + 1}")
                if (span := int(cell.get(f"{_TABLE}number-rows-spanned", 1))) > 1:
                    survey.merged_down[number, column] = number + span - 1
                is_struck = self.looks.get(cell.get(f"{_TABLE}style-name"), _PLAIN)[1]
                survey.see(number, column, form if type(value) is float else None, is_struck)

    def rows(self) -> Iterator[SheetRow]:
        for number, _, cells in self._filled_rows():
            row = [(None, GENERAL)] * (cells[-1][0] + 1)
            for column, _, content in cells:
                row[column] = content
            yield number, row

    def _filled_rows(self) -> Iterator[tuple[int, Any, list[tuple[int, Any, tuple[Any, str]]]]]:
        position, number, repeated = 0, 1, 0
        for element in _elements(self.archive):
            if (position := position + (element.tag == _SHEET)) > self.position:
                return
            if element.tag != _ROW or position < self.position:
                continue
            times = int(element.get(f"{_TABLE}number-rows-repeated", 1))
            if cells := list(_filled_cells(element, f"{self.place}, row {number}", self.looks)):
                # A few bytes can stand for any number of equal cells.
                repeated += max(times * len(cells) - len(element), 0)
                if number + times > limits.SHEET_ROWS + 1 or repeated > _MOST_REPEATED_CELLS:
                    raise InputError(f"{self.place}, row {number}: it is repeated past the limit. Save it as CSV.")
                yield from ((number + offset, element, cells) for offset in range(times))
            number += times


def _filled_cells(row: Any, origin: str, looks: _Looks) -> Iterator[tuple[int, Any, tuple[Any, str]]]:
    column = size = 0
    for cell in row:
        times = int(cell.get(f"{_TABLE}number-columns-repeated", 1))
        if cell.tag == f"{_TABLE}table-cell" and (len(cell) or len(cell.attrib)):
            lines = []
            for line in cell.iterchildren(f"{_TEXT}p"):
                lines.append(_text(line, origin, looks))
                if (size := size + len(lines[-1])) > limits.ROW_CHARACTERS:
                    raise too_long(origin)
            content = _content(cell, "\n".join(lines))
            if content[0] != "":
                if column + times > limits.SHEET_COLUMNS:
                    raise ValueError(f"a sheet has at most {limits.SHEET_COLUMNS:,} columns")
                yield from ((column + offset, cell, content) for offset in range(times))
        column += times


def _text(element: Any, origin: str, looks: _Looks) -> str:
    text: str = element.text or ""
    for child in element:
        if child.tag == f"{_TEXT}s":
            text += " " * min(int(child.get(f"{_TEXT}c", 1)), limits.ROW_CHARACTERS + 1)
        elif look := looks.get(child.get(f"{_TEXT}style-name")):
            text = marked_text([(text, *_PLAIN), (_text(child, origin, looks), *look)])
        else:
            text += {f"{_TEXT}tab": "\t", f"{_TEXT}line-break": "\n"}.get(child.tag) or _text(child, origin, looks)
        text += child.tail or ""
        if len(text) > limits.ROW_CHARACTERS:
            raise too_long(origin)
    return text


def _content(cell: Any, shown: str) -> tuple[Any, str]:
    """The value is None for a formula that was never calculated."""
    kind, given = cell.get(f"{_OFFICE}value-type"), cell.attrib
    # A program that calculates also writes what the cell shows, be it nothing.
    has_result = len(cell) or any(name.endswith("value") and given[name] not in ("", "0") for name in given)
    if cell.get(f"{_TABLE}formula") and not has_result:
        return None, GENERAL
    if kind in ("float", "currency", "percentage"):
        number = float(given[f"{_OFFICE}value"])
        return number, "0%" if kind == "percentage" else _number_format(number, shown, given.get(f"{_OFFICE}currency"))
    if kind == "date":
        return datetime.datetime.fromisoformat(given[f"{_OFFICE}date-value"]), GENERAL
    if kind == "time":
        return _time(given[f"{_OFFICE}time-value"]), GENERAL
    if kind == "boolean":
        return given[f"{_OFFICE}boolean-value"] == "true", GENERAL
    return shown or given.get(f"{_OFFICE}string-value", ""), GENERAL


def _time(duration: str) -> datetime.time | datetime.timedelta:
    if not (found := _DURATION.fullmatch(duration)):
        raise ValueError(f"'{duration[:40]}' is not a time")
    days, hours, minutes, seconds = map(float, found.groups("0")[1:])
    length = datetime.timedelta(days, seconds, minutes=minutes, hours=hours) * (-1 if found[1] else 1)
    return length if length.days else (datetime.datetime.min + length).time()


def _number_format(number: float, shown: str, currency: str | None) -> str:
    """One that would show the number as the cell does, as far as its meaning goes."""
    if not (found := _SHOWN_NUMBER.fullmatch(shown := shown.replace('"', "″"))):
        is_word = number and not re.search(r"\d", shown)
        return f'0" {currency}"' if currency else f'"{shown}"' if is_word or shown.isalpha() else GENERAL
    before, figures, after = found.groups()
    digits = re.sub(r"\D", "", figures)
    if number >= 0 and int(digits) == number and re.match(r"0\d|.*[-/(]", figures) and not re.search("[.,]", figures):
        return "".join("0" if sign.isdigit() else f"\\{sign}" for sign in shown)
    decimals = len(re.split(r"\D", figures)[-1])
    is_whole_value = any(abs(int(digits) - abs(number) * 10**places) <= 1 for places in (0, decimals))
    return f'"{before}"0{"" if is_whole_value else ","}"{after}"' if before or after else GENERAL
