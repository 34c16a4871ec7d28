"""Records from one sheet of a workbook, whatever the workbook's format."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from fanfold.core.errors import InputError, SheetNeeded, suggest
from fanfold.documents import limits
from fanfold.documents.read import grids
from fanfold.documents.read.cells import plain_value, unit_of
from fanfold.documents.read.headers import Line
from fanfold.documents.read.json_tables import Record
from fanfold.documents.read.streams import too_long

SheetRow = tuple[int, list[tuple[Any, str]]]
"""A row's number, from 1, and the value and number format of each of its cells. An empty cell's value is None."""


class Survey:
    """What must be known of a whole sheet before its first row is read. Columns count from 0."""

    def __init__(self, place: str) -> None:
        self.place = place
        self.merged_down: dict[tuple[int, int], int] = {}
        """The last row of each merged range, by its first row and column."""
        self.hidden_rows = 0
        self.notes: list[str] = []
        self.units: dict[int, set[str]] = {}
        self.struck, self.first_struck = 0, 0
        self._columns: set[int] = set()

    def see(self, row: int, column: int, form: str | None, is_struck: bool) -> None:
        """Call it for each filled cell. Only a number has a `form`."""
        if is_struck:
            self.struck, self.first_struck = self.struck + 1, self.first_struck or row
        # A bare number at the top of a column is its name, such as a year.
        if form is not None and (unit := unit_of(form)) is not None and (unit or column in self._columns):
            self.units.setdefault(column, set()).add(unit)
        self._columns.add(column)

    def uncalculated(self, cell: str) -> InputError:
        return InputError(
            f"{self.place}, {cell}: its formula has no saved value. Open the workbook in Excel, or in LibreOffice "
            "and press Ctrl+Shift+F9, and save it, so that the formulas are calculated."
        )


class Sheet(Protocol):
    title: str
    is_visible: bool

    def survey(self, survey: Survey) -> None: ...

    def rows(self) -> Iterator[SheetRow]:
        """It may leave out empty rows, and may be called more than once."""


def sheet_records(sheets: Sequence[Sheet], name: str, choice: str | None, notes: list[str]) -> Iterator[Record]:
    if (sheet := _choose(sheets, name, choice)) is None:
        return
    sheet.survey(survey := Survey(f"{name}, sheet '{sheet.title}'"))
    notes += (f"{survey.place}: {remark}" for remark in _remarks(survey))
    yield from grids.grid_records(_lines(sheet, survey), f"{survey.place}, row", notes)


def _remarks(survey: Survey) -> Iterator[str]:
    yield from survey.notes
    if survey.hidden_rows:
        yield f"hidden and filtered rows are read too ({survey.hidden_rows:,} of them)."
    if survey.struck:
        yield f"struck-out cells are read like any other ({survey.struck:,} of them, from row {survey.first_struck})."
    lone = [(column, min(units)) for column, units in sorted(survey.units.items()) if len(units) == 1]
    if listed := [f"{unit} in column {column + 1}" for column, unit in lone if unit not in ("", "%")]:
        yield (
            f"numbers are read without the currency or unit that their whole column shows ({', '.join(listed[:6])}). "
            "If the model needs it, put it in the column's name or in the prompt."
        )


def _choose(sheets: Sequence[Sheet], name: str, choice: str | None) -> Sheet | None:
    if choice is not None:
        titles = [sheet.title for sheet in sheets]
        for sheet in sheets:
            if sheet.title.strip().casefold() == choice.strip().casefold():
                return sheet
        if choice.isdecimal() and 1 <= int(choice) <= len(sheets):
            return sheets[int(choice) - 1]
        raise SheetNeeded(
            f"{name}: there is no sheet '{choice}'.{suggest(choice, titles)} It has: {', '.join(titles)}.", titles
        )
    visible = [sheet for sheet in sheets if sheet.is_visible]
    filled = visible if len(visible) == 1 else list(filter(_has_data, visible))
    if len(filled) > 1:
        listed = ", ".join(f"'{sheet.title}'" for sheet in filled)
        raise SheetNeeded(
            f"{name}: several sheets have data: {listed}. Choose one with --sheet.", (sheet.title for sheet in filled)
        )
    return filled[0] if filled else None


def _has_data(sheet: Sheet) -> bool:
    return any(value is not None for _, row in sheet.rows() for value, _ in row)


def _lines(sheet: Sheet, survey: Survey) -> Iterator[Line]:
    mixed = {column for column, units in survey.units.items() if len(units) > 1}
    spreading: dict[int, tuple[int, Any]] = {}
    for number, row in sheet.rows():
        cells = [plain_value(value, form, column in mixed) for column, (value, form) in enumerate(row)]
        if sum(len(cell) for cell in cells if isinstance(cell, str)) > limits.ROW_CHARACTERS:
            raise too_long(f"{survey.place}, row {number}")
        # A value merged down several rows belongs to each, but does not make a row out of an empty one.
        if survey.merged_down and not grids.is_blank(cells):
            spreading = {column: span for column, span in spreading.items() if span[0] >= number}
            for column, (_, value) in spreading.items():
                cells += [""] * (column + 1 - len(cells))
                cells[column] = value
            for column, value in enumerate(cells):
                if last := survey.merged_down.get((number, column)):
                    spreading[column] = last, value
        yield number, cells


def damaged(name: str, error: Exception) -> InputError:
    return InputError(f"{name}: the workbook is damaged ({error}). Open it and save it again.")
