"""A PDF page's text in the order in which a person reads it.

Most programs draw in that order, and know better than any geometry where a column or a table's cell ends. So the
drawing order stands, except where the page's layout plainly contradicts it.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from pypdfium2 import raw

# PDFium puts one of these, and no line end, where a word is broken across lines.
_BREAK_MARKS = ("\ufffe", "\x02")
_LINE = re.compile(r"[^\r\n\ufffe\x02]+[\ufffe\x02]?")
_WORD = re.compile(r"\S+")
_MOST_LINES = 1000
_FEWEST_LINES_IN_COLUMNS = 4
_FEWEST_WORDS_IN_PROSE = 4
_MOST_WORDS_IN_A_LABEL = 5
_GAP_BETWEEN_BLOCKS = 4
_FEWEST_COLUMNS_IN_A_TABLE = 3
_FEWEST_ROWS_IN_A_TABLE = 3


class _Word(NamedTuple):
    text: str
    left: float
    right: float


class _Line(NamedTuple):
    words: list[_Word]
    top: float
    """The page's coordinates grow upwards."""
    bottom: float
    text: str

    @property
    def height(self) -> float:
        return self.top - self.bottom

    def is_level_with(self, other: _Line) -> bool:
        return self.bottom < (other.top + other.bottom) / 2 < self.top

    def having(self, words: list[_Word]) -> _Line:
        return self._replace(words=words, text=" ".join(word.text for word in words))


def page_text(page: Any) -> str:
    characters = page.get_textpage()
    text: str = characters.get_text_range()
    if drawn := _lines(characters, text):
        read = _tables_ruled(_from_the_top(_columns_apart(_labels_with_values(drawn))))
        if read != drawn:
            text = "".join(line.text + "\n" * (not line.text.endswith(_BREAK_MARKS)) for line in read).rstrip()
    return text.replace("\r\n", "\n").replace("\ufffe", "-").replace("\x02", "-")


def _lines(characters: Any, text: str) -> list[_Line]:
    """None at all if their places cannot be trusted, or some are not horizontal."""
    found = [line for line in _LINE.finditer(text) if not line[0].isspace()]
    if len(text) != characters.count_chars() or len(found) > _MOST_LINES:
        return []
    lines, box, handle = [], raw.FS_RECTF(), characters.raw
    for line in found:
        words: list[_Word] = []
        top, bottom = -math.inf, math.inf
        for word in _WORD.finditer(text, *line.span()):
            if not words and math.cos(raw.FPDFText_GetCharAngle(handle, word.start())) < 0.9:
                return []
            raw.FPDFText_GetLooseCharBox(handle, word.start(), box)
            left, top, bottom = box.left, max(top, box.top), min(bottom, box.bottom)
            raw.FPDFText_GetLooseCharBox(handle, word.end() - 1, box)
            words.append(_Word(word[0], left, box.right))
        lines.append(_Line(words, top, bottom, line[0]))
    return lines


def _labels_with_values(lines: list[_Line]) -> list[_Line]:
    """A form or an invoice is often drawn blank, and its values afterwards."""
    labels = {
        index
        for index, line in enumerate(lines)
        if line.text.rstrip().endswith(":") and len(line.words) <= _MOST_WORDS_IN_A_LABEL
    }
    joined: dict[int, _Line | None] = {}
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


def _columns_apart(lines: list[_Line]) -> list[_Line]:
    """Columns of prose that were drawn line by line across the page."""
    read: list[_Line] = []
    at = 0
    while at < len(lines):
        for gutter in _gaps(lines[at]):
            run = list(_lines_around(gutter, lines[at:]))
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


def _gaps(line: _Line) -> list[float]:
    """Just before each word that is set well apart from the one before it."""
    pairs = itertools.pairwise(line.words)
    return [after.left - line.height / 2 for before, after in pairs if after.left - before.right > line.height]


def _lines_around(gutter: float, lines: list[_Line]) -> Iterator[_Line]:
    for above, line in zip([lines[0], *lines], lines, strict=False):
        if _starts_a_block(line, above) or any(word.left < gutter < word.right for word in line.words):
            return
        yield line


def _is_prose(column: list[_Line]) -> bool:
    """Most of its lines go on with a sentence, which a table's cells do not."""
    running = sum(line.text[0].islower() and len(line.words) >= _FEWEST_WORDS_IN_PROSE for line in column)
    return len(column) >= _FEWEST_LINES_IN_COLUMNS and running * 2 >= len(column)


def _starts_a_block(line: _Line, before: _Line) -> bool:
    return line.bottom >= before.top - before.height / 4 or before.bottom - line.top > _GAP_BETWEEN_BLOCKS * line.height


def _from_the_top(lines: list[_Line]) -> list[_Line]:
    """Blocks with nothing beside them, such as a title or a footer, go where they are on the page."""
    blocks: list[list[_Line]] = []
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


def _tables_ruled(lines: list[_Line]) -> list[_Line]:
    """With only spaces between cells, an empty one vanishes, and a credit reads as a debit."""
    ruled, at = list(lines), 0
    while at < len(lines):
        rows = _rows_under(_cells(lines[at]), lines, at)
        if len(rows) < _FEWEST_ROWS_IN_A_TABLE:
            at += 1
            continue
        for index, texts in rows.items():
            ruled[index] = lines[index]._replace(text=f"| {' | '.join(texts)} |")
        at = max(rows) + 1
    return ruled


def _cells(line: _Line) -> list[_Word]:
    cells = line.words[:1]
    for word in line.words[1:]:
        if word.left - cells[-1].right > line.height:
            cells.append(word)
        else:
            cells[-1] = _Word(f"{cells[-1].text} {word.text}", cells[-1].left, word.right)
    return cells


def _rows_under(headings: list[_Word], lines: list[_Line], start: int) -> dict[int, list[str]]:
    """By the line's index, for as long as each cell lies under one heading of its own."""
    rows: dict[int, list[str]] = {}
    if len(headings) < _FEWEST_COLUMNS_IN_A_TABLE:
        return rows
    for index in range(start, len(lines)):
        cells, texts = _cells(lines[index]), [""] * len(headings)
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
