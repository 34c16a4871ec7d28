"""A page's lines in the order in which a person reads it.

Most programs draw in that order, and know better than any geometry where a column or a table's cell ends. So the
drawing order stands, except where the page's layout plainly contradicts it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from fanfold.documents.parse.hyphens import BREAK

_MOST_LINES = 1000
_FEWEST_LINES_IN_COLUMNS = 4
_FEWEST_WORDS_IN_PROSE = 4
_MOST_WORDS_IN_A_LABEL = 5
_PITCH_OF_A_FORM = 1.45
_BULLETS = ("•", "▪", "- ", "– ")
_GAP_BETWEEN_BLOCKS = 4
_FEWEST_COLUMNS_IN_A_TABLE = 3
_FEWEST_ROWS_IN_A_TABLE = 3


class Word(NamedTuple):
    text: str
    left: float
    right: float


class Line(NamedTuple):
    words: list[Word]
    top: float
    """The page's coordinates grow upwards."""
    bottom: float
    text: str

    @property
    def height(self) -> float:
        return self.top - self.bottom

    def is_level_with(self, other: Line) -> bool:
        return self.bottom < (other.top + other.bottom) / 2 < self.top

    def having(self, words: list[Word]) -> Line:
        return self._replace(words=words, text=" ".join(word.text for word in words))


def in_reading_order(lines: list[Line]) -> list[Line]:
    if len(lines) > _MOST_LINES:
        return lines
    return _tables_ruled(_from_the_top(_columns_apart(_values_in_a_block(_labels_with_values(lines)))))


def joined_text(lines: list[Line]) -> str:
    return "".join(line.text + "\n" * (not line.text.endswith(BREAK)) for line in lines).rstrip()


def _labels_with_values(lines: list[Line]) -> list[Line]:
    """A form or an invoice is often drawn blank, and its values afterwards."""
    labels = {
        index
        for index, line in enumerate(lines)
        if line.text.rstrip().endswith(":") and len(line.words) <= _MOST_WORDS_IN_A_LABEL
    }
    joined: dict[int, Line | None] = {}
    # One such line alone may be the end of a paragraph, with another column beside it.
    for index in sorted(index for index in labels if {index - 1, index + 1} & labels):
        label = lines[index]
        beside = [
            (line.words[0].left, other)
            for other, line in enumerate(lines)
            if other != index and label.is_level_with(line) and line.words[0].left >= label.words[-1].right
        ]
        if beside and (nearest := min(beside)[1]) not in labels and nearest not in joined:
            joined[index], joined[nearest] = label.having(label.words + lines[nearest].words), None
    return [kept for index, line in enumerate(lines) if (kept := joined.get(index, line))]


def _values_in_a_block(lines: list[Line]) -> list[Line]:
    """Labels with no colon show by their places: a spaced column of short lines, and later ones beside them."""
    joined: dict[int, Line | None] = {}
    for labels in _columns_of_labels(lines):
        right = max(lines[index].words[-1].right for index in labels)
        top, bottom = lines[labels[0]].top, lines[labels[-1]].bottom
        beside = [
            index
            for index, line in enumerate(lines)
            if bottom < (line.top + line.bottom) / 2 < top and line.words[0].left > right
        ]
        pairs = {label: value for value in beside for label in labels if lines[label].is_level_with(lines[value])}
        if not pairs or len(pairs) < len(beside) or joined.keys() & {*labels, *beside} or min(beside) < labels[0]:
            continue
        pitch = (top - bottom - lines[labels[0]].height) / (len(labels) - 1)
        has_blank = labels.index(max(pairs)) >= len(pairs)
        # Two addresses side by side are set close, and have no blank line.
        if not any(lines[value].text.startswith(_BULLETS) for value in beside) and (
            pitch > _PITCH_OF_A_FORM * lines[labels[0]].height or (has_blank and labels[0] in pairs)
        ):
            for label, value in pairs.items():
                joined[label], joined[value] = lines[label].having(lines[label].words + lines[value].words), None
    return [kept for index, line in enumerate(lines) if (kept := joined.get(index, line))] if joined else lines


def _columns_of_labels(lines: list[Line]) -> Iterator[list[int]]:
    column: list[int] = []
    for index, line in enumerate(lines):
        above = lines[column[-1]] if column else line
        is_in_line = abs(line.words[0].left - above.words[0].left) < 1 and abs(line.height - above.height) < 1
        if column and not (is_in_line and _is_label(line) and not _starts_a_block(line, above)):
            if len(column) > 1:
                yield column
            column = []
        if _is_label(line):
            column.append(index)


def _is_label(line: Line) -> bool:
    return len(line.words) <= _MOST_WORDS_IN_A_LABEL and line.text[0].isalpha() and not line.text[0].islower()


def _columns_apart(lines: list[Line]) -> list[Line]:
    """Columns of prose that were drawn line by line across the page."""
    read: list[Line] = []
    # How many lines from each on could go on with a sentence. A table has too few to be worth a closer look.
    could_run = (line.words[0].text[0].islower() for line in reversed(lines))
    running = list(itertools.accumulate(could_run, initial=0))[::-1]
    at = 0
    while at < len(lines):
        for index in _after_gaps(lines[at]) if running[at] >= _FEWEST_LINES_IN_COLUMNS / 2 else ():
            gutter = lines[at].words[index].left - lines[at].height / 2
            run = list(_lines_around(gutter, lines[at:]))
            if running[at] - running[at + len(run)] < _FEWEST_LINES_IN_COLUMNS / 2:
                continue
            left = [line.having(words) for line in run if (words := [w for w in line.words if w.left < gutter])]
            right = [line.having(words) for line in run if (words := [w for w in line.words if w.left >= gutter])]
            if _is_prose(left) and _is_prose(right):
                read += left + _columns_apart(right)
                at += len(run)
                break
        else:
            read.append(lines[at])
            at += 1
    return read


def _after_gaps(line: Line) -> list[int]:
    """The index of each word that is set well apart from the one before it."""
    words, height = line.words, line.height
    return [index for index in range(1, len(words)) if words[index].left - words[index - 1].right > height]


def _lines_around(gutter: float, lines: list[Line]) -> Iterator[Line]:
    for above, line in zip([lines[0], *lines], lines, strict=False):
        if _starts_a_block(line, above) or any(word.left < gutter < word.right for word in line.words):
            return
        yield line


def _is_prose(column: list[Line]) -> bool:
    """Most of its lines go on with a sentence, which a table's cells do not."""
    running = sum(line.text[0].islower() and len(line.words) >= _FEWEST_WORDS_IN_PROSE for line in column)
    return len(column) >= _FEWEST_LINES_IN_COLUMNS and running * 2 >= len(column)


def _starts_a_block(line: Line, before: Line) -> bool:
    return line.bottom >= before.top - before.height / 4 or before.bottom - line.top > _GAP_BETWEEN_BLOCKS * line.height


def _from_the_top(lines: list[Line]) -> list[Line]:
    """Blocks with nothing beside them, such as a title or a footer, go where they are on the page."""
    blocks: list[list[Line]] = []
    for line in lines:
        if not blocks or _starts_a_block(line, blocks[-1][-1]):
            blocks.append([])
        blocks[-1].append(line)
    spans = [(max(line.top for line in block), min(line.bottom for line in block)) for block in blocks]
    bands: list[list[int]] = []
    lowest = math.inf
    for index in sorted(range(len(blocks)), key=lambda index: -spans[index][0]):
        top, bottom = spans[index]
        if top <= lowest:
            bands.append([])
        bands[-1].append(index)
        lowest = min(lowest, bottom)
    order: list[int] = []
    # Columns may both have a gap at one height, and go on below it.
    for is_alone, group in itertools.groupby(bands, key=lambda band: len(band) == 1):
        indices = [index for band in group for index in band]
        order += indices if is_alone else sorted(indices)
    return [line for index in order for line in blocks[index]]


def _tables_ruled(lines: list[Line]) -> list[Line]:
    """With only spaces between cells, an empty one vanishes, and a credit reads as a debit."""
    ruled, at = list(lines), 0
    while at < len(lines):
        is_wide = len(_after_gaps(lines[at])) + 1 >= _FEWEST_COLUMNS_IN_A_TABLE
        rows = _rows_under(cells_of(lines[at]), lines, at) if is_wide else {}
        if len(rows) < _FEWEST_ROWS_IN_A_TABLE:
            at += 1
            continue
        for index, texts in rows.items():
            ruled[index] = lines[index]._replace(text=f"| {' | '.join(texts)} |")
        at = max(rows) + 1
    return ruled


def cells_of(line: Line) -> list[Word]:
    cuts = [0, *_after_gaps(line), len(line.words)]
    groups = (line.words[start:end] for start, end in itertools.pairwise(cuts))
    return [Word(" ".join([word.text for word in words]), words[0].left, words[-1].right) for words in groups]


def _rows_under(headings: list[Word], lines: list[Line], start: int) -> dict[int, list[str]]:
    """By the line's index, for as long as each cell lies under one heading of its own."""
    rows: dict[int, list[str]] = {}
    for index in range(start, len(lines)):
        cells, texts = cells_of(lines[index]), [""] * len(headings)
        for cell in cells:
            above = [
                at for at, heading in enumerate(headings) if heading.left < cell.right and cell.left < heading.right
            ]
            if len(above) != 1 or texts[above[0]]:
                return rows
            texts[above[0]] = cell.text.replace("|", r"\|")
        # A lone cell is more likely the second line of a long one than a row.
        if len(cells) > 1:
            rows[index] = texts
    return rows
