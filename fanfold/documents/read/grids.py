"""Records from a grid of cells, as people lay one out in a CSV file or a sheet."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

from fanfold.core.errors import InputError
from fanfold.documents.read.json_tables import Record

Line = tuple[int, list[Any]]
"""The number of a line or of a sheet's row, and its cells. An empty cell is ""."""

LINES_TO_INSPECT = 50
_MOST_TITLE_LINES = 20
_NUMBER = re.compile(r"[-+]?\d[\d.,:/T -]*")
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)


def tidy(cell: str) -> str:
    """Spaces around a value are a slip of typing, but in a text of several lines they may be its indentation."""
    return cell if "\n" in cell and not cell.isspace() else cell.strip()


def is_blank(cells: list[Any]) -> bool:
    return cells.count("") == len(cells)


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
        names = _filled(cells)
        widest = max(widest, len(_filled(lines[index - 1][1])))
        after_gap = number > lines[index - 1][0] + 1
        if _NUMBER.fullmatch(names[0]) or len(set(names)) < len(names):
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


def _filled(cells: list[Any]) -> list[str]:
    return [str(cell) for cell in cells if cell != ""]


def grid_records(lines: Iterator[Line], place: str, notes: list[str], separator: str = "") -> Iterator[Record]:
    """`place` is an origin without its number, such as "a.csv, line". A sheet has no `separator`."""
    lines = (line for line in lines if not is_blank(line[1]))
    head = list(itertools.islice(lines, LINES_TO_INSPECT))
    if not head:
        return
    if not separator:
        head = _padded(head)
    at = find_header(head)
    header_number, header = head[at]
    names = _column_names(header, head[at + 1 :], f"{place} {header_number}", notes)
    if at:
        notes.append(
            f"{place} {header_number} is taken as the header ({', '.join(filter(None, names[:6]))}), "
            "and what is above it as a title."
        )
    count, header = len(names), header[: len(names)]
    unnamed = [index for index, name in enumerate(names) if not name]
    cells: list[Any] = []
    origin = repeated = ""
    for number, cells in itertools.chain(head[at + 1 :], lines):
        origin = f"{place} {number}"
        if len(cells) != count:
            cells = _fitted(cells, count, origin, separator)
        if cells == header and count > 1:
            if not repeated:
                notes.append(repeated := f"{origin} repeats the header. Such lines are skipped.")
            continue
        fields = dict(zip(names, cells, strict=True))
        if unnamed:
            for index in unnamed:
                if cells[index] != "":
                    raise _no_name(index, origin)
            del fields[""]
        yield fields, origin
    if count > 1 and cells and _TOTAL.fullmatch(_filled(cells)[0]):
        notes.append(f"{origin} looks like a totals row. It is read like any other; delete it if it is not data.")


def _padded(lines: list[Line]) -> list[Line]:
    """A sheet does not store the empty cells at the end of a row."""
    most = max(len(cells) for _, cells in lines)
    return [(number, cells + [""] * (most - len(cells))) for number, cells in lines]


def _column_names(header: list[Any], below: Sequence[Line], origin: str, notes: list[str]) -> list[str]:
    names = [unicodedata.normalize("NFC", str(cell).strip()) for cell in header[: width(header)]]
    if _NUMBER.fullmatch(names[0]) and all(_NUMBER.fullmatch(str(cells[0])) for _, cells in below[:1]):
        raise InputError(f"{origin}: this looks like data, not a header. Add a first row that names the columns.")
    if len(names) == 1 and len(names[0].split()) > 3:
        notes.append(f"{origin} is taken as the name of the only column. If it is data, add a header above it.")
    if not names[0] and all(names[1:]) and below and all(str(cells[0]).isdigit() for _, cells in below):
        # pandas and R save their row numbers like this.
        names[0] = "row number"
        notes.append(f"{origin}: the first column has no name, so it is called 'row number'.")
    seen: dict[str, int] = {}
    for index, name in enumerate(names):
        if name and seen.setdefault(name, index) != index:
            raise InputError(
                f"{origin}: columns {seen[name] + 1} and {index + 1} of the header are both named '{name[:80]}'. "
                "Rename one."
            )
    return names


def _fitted(cells: list[Any], count: int, origin: str, separator: str) -> list[Any]:
    if not separator:
        if width(cells) > count:
            raise _no_name(width(cells) - 1, origin)
        return cells[:count] + [""] * (count - len(cells))
    if len(cells) < count:
        raise InputError(
            f"{origin}: the header has {count} columns and this row has {len(cells)} ({_filled(cells)[0][:30]!r}...). "
            f"Put double quotes around a value that spans lines, and keep the {separator!r} of each empty value."
        )
    if width(cells) > count:
        raise InputError(
            f"{origin}: this row has {width(cells)} values and the header names {count}. Put double quotes around "
            f"a value that holds {separator!r}, name every column in one header row, and delete what is above it."
        )
    return cells[:count]


def _no_name(index: int, origin: str) -> InputError:
    return InputError(
        f"{origin}: column {index + 1} has a value but no name in the header. "
        "Name every column in one header row, with no merged cells, and delete what is above it."
    )
