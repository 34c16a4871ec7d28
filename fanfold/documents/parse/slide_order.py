"""A slide's shapes in the order in which they are read, which is not the order in which they were drawn."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

_LEVEL_POINTS = 8
_MOST_WORDS_IN_A_HEADING = 10


class Shape(NamedTuple):
    """Its place is in points, from the slide's top left corner."""

    text: str
    left: float
    top: float
    width: float
    height: float
    emphasis: tuple[float, bool] = (0, False)
    """The size of its first letters, if that is stated, and whether they are bold."""

    def is_under(self, other: Shape) -> bool:
        shared = min(self.left + self.width, other.left + other.width) - max(self.left, other.left)
        return shared > min(self.width, other.width) / 2


def slide_text(title: str, shapes: Iterable[Shape], notes: str) -> str:
    blocks = [f"# {' '.join(title.split())}" * bool(title.strip()), in_order(shapes)]
    return "\n\n".join(filter(None, [*blocks, f"Speaker's notes: {notes}" * bool(notes.strip())]))


def in_order(shapes: Iterable[Shape]) -> str:
    """Row by row, except that columns under headings of their own come one after another."""
    rows: list[list[Shape]] = []
    for shape in sorted((shape for shape in shapes if shape.text.strip()), key=lambda shape: shape.top):
        if not rows or shape.top - rows[-1][0].top > _LEVEL_POINTS or any(map(shape.is_under, rows[-1])):
            rows.append([])
        rows[-1].append(shape)
    read: list[Shape] = []
    while rows:
        first = sorted(rows.pop(0), key=lambda shape: shape.left)
        columns = _columns_under(first, rows)
        if len(columns) > 1 and all(map(_is_headed, columns)):
            first = [shape for column in columns for shape in column]
            rows = [rest for row in rows if (rest := [shape for shape in row if shape not in first])]
        read += first
    return "\n\n".join(shape.text for shape in read)


def _columns_under(headings: list[Shape], rows: list[list[Shape]]) -> list[list[Shape]]:
    columns = [[heading] for heading in headings]
    for shape in (shape for row in rows for shape in row):
        above = [column for column in columns if shape.is_under(column[0])]
        if len(above) > 1:
            break
        if above:
            above[0].append(shape)
    return columns


def _is_headed(column: list[Shape]) -> bool:
    """Labels with their values beside them lie in a grid too, but the first row is like the others."""
    heading, *rest = column
    words = len(heading.text.split())
    if not rest or words > _MOST_WORDS_IN_A_HEADING or all(shape.text.rstrip().endswith(":") for shape in column):
        return False
    return (
        heading.emphasis > rest[0].emphasis
        or rest[0].height > 1.5 * heading.height
        or all(len(shape.text.split()) > words for shape in rest[:2])
    )
