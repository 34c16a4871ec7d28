"""Records from a grid of cells, as people lay one out in a CSV file or a sheet."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Any

from fanfold.core.errors import InputError
from fanfold.documents.read.headers import Line, filled, read_header, width
from fanfold.documents.read.json_tables import Record

LINES_TO_INSPECT = 50
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)


def tidy(cell: str) -> str:
    """Spaces around a value are a slip of typing, but in a text of several lines they may be its indentation."""
    return cell if "\n" in cell and not cell.isspace() else cell.strip()


def is_blank(cells: list[Any]) -> bool:
    return cells.count("") == len(cells)


def grid_records(lines: Iterator[Line], place: str, notes: list[str], separator: str = "") -> Iterator[Record]:
    """`place` is an origin without its number, such as "a.csv, line". A sheet has no `separator`."""
    lines = (line for line in lines if not is_blank(line[1]))
    head = list(itertools.islice(lines, LINES_TO_INSPECT))
    if not head:
        return
    if not separator:
        head = _padded(head)
    header = read_header(head, place, notes)
    names, count = header.names, len(header.names)
    repeats = [cells[:count] for _, cells in head[header.start : header.end]] if count > 1 else []
    unnamed = [index for index, name in enumerate(names) if not name]
    cells: list[Any] = []
    origin = repeated = ""
    for number, cells in itertools.chain(head[header.end :], lines):
        origin = f"{place} {number}"
        if len(cells) != count:
            cells = _fitted(cells, count, origin, separator)
        if cells in repeats:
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
    if count > 1 and cells and _TOTAL.fullmatch(filled(cells)[0]):
        notes.append(f"{origin} looks like a totals row. It is read like any other; delete it if it is not data.")


def _padded(lines: list[Line]) -> list[Line]:
    """A sheet does not store the empty cells at the end of a row."""
    most = max(len(cells) for _, cells in lines)
    return [(number, cells + [""] * (most - len(cells))) for number, cells in lines]


def _fitted(cells: list[Any], count: int, origin: str, separator: str) -> list[Any]:
    if not separator:
        if width(cells) > count:
            raise _no_name(width(cells) - 1, origin)
        return cells[:count] + [""] * (count - len(cells))
    if len(cells) < count:
        raise InputError(
            f"{origin}: the header has {count} columns and this row has {len(cells)} ({filled(cells)[0][:30]!r}...). "
            f"Put double quotes around a value that spans lines, and keep the {separator!r} of each empty value."
        )
    if width(cells) > count:
        raise InputError(
            f"{origin}: this row has {width(cells)} values and the header names {count}. Put double quotes around "
            f"a value that holds {separator!r}, name every column in the header, and delete what is above it."
        )
    return cells[:count]


def _no_name(index: int, origin: str) -> InputError:
    return InputError(
        f"{origin}: column {index + 1} has a value but no name in the header. "
        "Name every column in one header row, and delete what is above it."
    )
