"""Which of a grid's first lines name its columns, and the names that they give."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fanfold.core.errors import InputError

Line = tuple[int, list[Any]]
"""The number of a line or of a sheet's row, and its cells. An empty cell is ""."""

_MOST_TITLE_LINES = 20
_NUMBER = re.compile(r"[-+]?\d[\d.,:/T -]*")
_MOST_HEADER_LINES = 3
_QUANTITY = re.compile(r"[-+(]?[$€£¥]? ?[-+]?\d[\d.,:/T -]*[%$€£¥)]?")
_QUESTION_CODE = re.compile(r"Q(ID)?\d[\w.#]*", re.IGNORECASE)
_ID_LABEL = re.compile(r"(response|respondent|participant|record) ?id", re.IGNORECASE)
_ANSWER_KINDS = frozenset(("Response", "Open-Ended Response"))


@dataclass(frozen=True, slots=True)
class Header:
    names: list[str]
    """An empty column has the name ""."""
    start: int
    end: int
    """Its lines are those from `start` up to `end`, where the data begins."""


def width(cells: list[Any]) -> int:
    """The number of cells up to the last that is filled."""
    return next((len(cells) - back for back, cell in enumerate(reversed(cells)) if cell != ""), 0)


def has_usual_name(cells: list[Any]) -> bool:
    return any(str(cell).casefold() in ("id", "text") for cell in cells)


def find_header(lines: Sequence[Line]) -> int:
    """Which of a table's first lines, none of them blank, names the columns. It is the first, unless that is a title.

    Taking a row for the header would lose it, so a later line needs evidence: a column named `id` or `text`, or
    being wider than all above it and set apart from them.
    """
    first = lines[0][1]
    if has_usual_name(first):
        return 0
    # A lone word with no separators after it is more likely the header of a single column than a title.
    is_title = len(first) > 1 or " " in str(first[0])
    widest, plausible = 0, []
    for index in range(1, min(len(lines), _MOST_TITLE_LINES)):
        number, cells = lines[index]
        names = list(dict.fromkeys(filled(cells)))
        widest = max(widest, len(filled(lines[index - 1][1])))
        after_gap = number > lines[index - 1][0] + 1
        if _NUMBER.fullmatch(names[0]):
            continue
        if has_usual_name(names) and len(names) > widest:
            return index
        if has_usual_name(names[:1]) and after_gap and index <= 5 and len(names) == widest:
            return index
        below = [later for _, later in lines[index + 1 :]]
        is_set_apart = (after_gap and (is_title or index == 1)) or (widest == 1 and is_title)
        if len(names) > widest and is_set_apart and below and all(len(later) >= width(cells) for later in below):
            plausible.append(index)
    return plausible[-1] if plausible else 0


def filled(cells: list[Any]) -> list[str]:
    return [str(cell) for cell in cells if cell != ""]


def read_header(lines: Sequence[Line], place: str, notes: list[str]) -> Header:
    """`lines` are a table's first, none of them blank. Whatever is assumed about them is said in `notes`."""
    grid = [[unicodedata.normalize("NFC", str(cell).strip()) for cell in cells] for _, cells in lines]
    start, end, names = _joined_lines(grid, find_header(lines))
    origin, names = f"{place} {lines[start][0]}", names[: width(names)]
    listed = ", ".join(filled(names)[:6])
    if end > start + 1:
        title = " What is above it is taken as a title." * bool(start)
        notes.append(f"{origin}: the header is taken to go down to {lines[end - 1][0]} ({listed}).{title}")
    elif start:
        notes.append(f"{origin} is taken as the header ({listed}), and what is above it as a title.")
    while end < len(grid) and _describes_columns(names, grid[end], grid[end + 1 :]):
        notes.append(f"{place} {lines[end][0]} is taken as a survey's second header, and is not sent.")
        end += 1
    if len(grid) > end + 2 and _is_text_over_numbers(grid[end], grid[end + 1 :]):
        notes.append(
            f"{place} {lines[end][0]} has words where later rows have numbers, as a second header or a row of units "
            "has. It is read like any other; delete it if it is not data."
        )
    return Header(_column_names(names, grid[end:], origin, notes), start, end)


def _joined_lines(grid: list[list[str]], found: int) -> tuple[int, int, list[str]]:
    """The start, the end and the names of a header that may go over several lines."""
    starts = [found]
    if found and _has_repeats(grid[found]):
        starts.insert(0, found - 1)
    if len(filled(grid[found])) == 1:
        starts.append(found + 1)
    for start in (start for start in starts if start < len(grid)):
        names, end = grid[start], start + 1
        while end < min(len(grid), start + _MOST_HEADER_LINES) and (
            joined := _joined(names, grid[end], grid[end + 1 :])
        ):
            names, end = joined, end + 1
        if end > start + 1:
            if not names[0] and grid[end:] and width(grid[end]) == 1:
                # pandas puts the name of its index on a line of its own.
                names[0], end = grid[end][0], end + 1
            return start, end, names
    return found, found + 1, grid[found]


def _has_repeats(cells: list[str]) -> bool:
    return len(set(filled(cells))) < len(filled(cells))


def _joined(top: list[str], bottom: list[str], below: list[list[str]]) -> list[str] | None:
    """Names such as "2025 Sales", if `top` heads groups of columns and `bottom` plainly names each column."""
    if len(filled(top)) < 2 or width(bottom) > len(top):
        return None
    bottom = (bottom + [""] * len(top))[: len(top)]
    owners = list(itertools.accumulate(top, lambda last, name: name or last, initial=""))[1:]
    used = [column for column in range(len(top)) if top[column] or bottom[column]]
    runs = [list(run) for _, run in itertools.groupby(used, owners.__getitem__)]
    groups = [run for run in runs if len(run) > 1 and owners[run[0]]]
    if not groups or not _names_columns(top, bottom, below, used[0], groups):
        return None
    # The id and the text are known by their names alone.
    owners = [
        "" if has_usual_name([name]) and bottom.count(name) == 1 else owner
        for owner, name in zip(owners, bottom, strict=True)
    ]
    return [
        " ".join(dict.fromkeys(filled([owners[column], bottom[column]]))) if column in used else ""
        for column in range(len(top))
    ]


def _names_columns(
    top: list[str], bottom: list[str], below: list[list[str]], first: int, groups: list[list[int]]
) -> bool:
    """Taking a row for a part of the header would lose it, so this needs evidence."""
    grouped = [column for group in groups for column in group]
    parts = [tuple(bottom[column] for column in group) for group in groups]
    if any(_has_repeats(list(part)) or not filled(list(part)) for part in parts):
        return False
    rows = below[1:] or below
    if first not in grouped and bottom[first] in ("", top[first]) and 0 < len(_values(rows, first)) == len(rows):
        return True
    if top[0] and all(top[column] for column in grouped):
        # Names that are only repeated make a sound header by themselves.
        return False
    if any(_QUANTITY.fullmatch(cell) for cell in bottom[first:] if cell) and len(set(parts)) == len(parts):
        return False
    if any(bottom[column] in _values(below, column) for column in grouped):
        return False
    numbers = [all(map(_QUANTITY.fullmatch, values)) for column in grouped if (values := _values(below, column))]
    is_all_groups = len(groups) > 1 and len(groups) == len(filled(top))
    return len(set(parts)) < len(parts) or is_all_groups or (any(numbers) and all(map(all, parts)))


def _values(rows: list[list[str]], column: int) -> list[str]:
    return [row[column] for row in rows if column < len(row) and row[column]]


def _describes_columns(names: list[str], row: list[str], below: list[list[str]]) -> bool:
    """Survey tools put each question's wording, its kind or its internal name under the header."""
    if _is_internal(row) or (below and _is_internal(below[0])):
        return True
    if not row[0] and _ANSWER_KINDS.issuperset(filled(row)):
        return True
    if row == names or any(map(_QUANTITY.fullmatch, row)):
        return False
    pairs = list(enumerate(zip(names, row, strict=False)))
    asked = [column for column, (_, cell) in pairs if "?" in cell and not any("?" in v for v in _values(below, column))]
    coded = [column for column, (name, _) in pairs if _QUESTION_CODE.fullmatch(name)]
    if any(map(_ID_LABEL.fullmatch, row)):
        return bool(asked or coded)
    is_echo = any(name and _letters(name) == _letters(cell) for _, (name, cell) in pairs)
    return (is_echo and bool(coded)) or (len(coded) > 1 and set(coded) <= set(asked) and bool(below))


def _letters(text: str) -> str:
    return re.sub("[ _]", "", text).casefold()


def _is_internal(row: list[str]) -> bool:
    return all(re.match(r"""\{["']ImportId["']""", cell) for cell in filled(row))


def _is_text_over_numbers(row: list[str], below: list[list[str]]) -> bool:
    columns = ((cell, _values(below, column)) for column, cell in enumerate(row))
    over = [cell for cell, values in columns if cell and len(values) > 1 and all(map(_QUANTITY.fullmatch, values))]
    return bool(over) and not any(map(_QUANTITY.fullmatch, over))


def _column_names(names: list[str], below: list[list[str]], origin: str, notes: list[str]) -> list[str]:
    if _NUMBER.fullmatch(names[0]) and all(_NUMBER.fullmatch(cells[0]) for cells in below[:1]):
        raise InputError(f"{origin}: this looks like data, not a header. Add a first row that names the columns.")
    if len(names) == 1 and len(names[0].split()) > 3:
        notes.append(f"{origin} is taken as the name of the only column. If it is data, add a header above it.")
    if not names[0] and all(names[1:]) and below and all(cells[0].isdigit() for cells in below):
        # pandas and R save their row numbers like this.
        names[0] = "row number"
        notes.append(f"{origin}: the first column has no name, so it is called 'row number'.")
    return _numbered(names, origin, notes) if _has_repeats(names) else names


def _numbered(names: list[str], origin: str, notes: list[str]) -> list[str]:
    """An issue tracker's export has a column 'Comment' for each comment."""
    taken, renamed = set(names), []
    counts: dict[str, int] = {}
    distinct = list(names)
    for index, name in enumerate(names):
        if name not in counts:
            counts[name] = 1
        elif has_usual_name([name]):
            # Only one of them would be the id, or be sent.
            raise InputError(
                f"{origin}: columns {names.index(name) + 1} and {index + 1} of the header are both named '{name}'. "
                "Rename one."
            )
        elif name:
            while distinct[index] in taken:
                counts[name] += 1
                distinct[index] = f"{name} {counts[name]}"
            taken.add(distinct[index])
            renamed.append(f"'{distinct[index][:80]}'")
    notes.append(f"{origin}: columns that repeat a name are numbered: {', '.join(renamed[:6])}.")
    return distinct
