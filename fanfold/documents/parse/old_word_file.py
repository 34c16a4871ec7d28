"""A DOC file's characters, where each is stored and how it is set."""

from __future__ import annotations

import bisect
import functools
import itertools
import struct
from collections.abc import Iterator
from typing import NamedTuple

FONT, DATA_PLACE = 0x4A4F, 0x6A03

_STYLE = 0x4A30
_STYLES, _CHARACTER_PAGES, _PARAGRAPH_PAGES, _FONTS, _PIECES = 1, 12, 13, 15, 33
_OPERAND_SIZES = (1, 1, 2, 4, 2, 2, None, 3)
_PAGE_BYTES = 512
_NARROW = 1 << 30

Look = dict[int, int]
"""By the code of each setting."""


class Run(NamedTuple):
    start: int
    end: int
    place: int
    """Of its first character, in the main stream."""
    width: int
    """Bytes for each character."""
    look: Look


class WordFile:
    def __init__(self, main: bytes, tables: bytes) -> None:
        self.main, self._tables = main, tables
        ends = itertools.accumulate(struct.unpack_from("<8I", main, 0x4C), initial=0)
        self.stories = [range(*span) for span in itertools.pairwise(ends)]
        """The body, footnotes, headers, macros, comments, endnotes, text boxes, and the headers' text boxes."""
        self.fonts = dict(enumerate(self._font_names()))
        self._styles = list(self._style_entries())
        self._of_style = functools.cache(self._inherit)
        characters = sorted(self._formatted(_CHARACTER_PAGES, 1))
        paragraphs = sorted(self._formatted(_PARAGRAPH_PAGES, 13))
        cuts = sorted({place for place, _ in characters + paragraphs})
        self.runs: list[Run] = []
        texts = []
        for start, end, first, width in self._pieces():
            last = first + (end - start) * width
            codes = struct.unpack_from(f"<{end - start}H", main, first) if width == 2 else ()
            texts.append("".join(map(chr, codes)) or "".join(map(_narrow, main[first:last])))
            within = cuts[bisect.bisect_right(cuts, first) : bisect.bisect_left(cuts, last)]
            for place, after in itertools.pairwise([first, *within, last]):
                own = _settings(_at(characters, place))
                look = self._of_style(int.from_bytes(_at(paragraphs, place)[:2], "little"))
                look = look | self._of_style(own.get(_STYLE, 0xFFF)) | own
                span = start + (place - first) // width, start + (after - first) // width
                self.runs.append(Run(*span, place, width, look))
        self.text = "".join(texts)

    def table(self, number: int) -> bytes:
        place, size = struct.unpack_from("<II", self.main, 0x9A + 8 * number)
        return self._tables[place : place + size]

    def _pieces(self) -> Iterator[tuple[int, int, int, int]]:
        table = self.table(_PIECES)
        while table[0] == 1:
            table = table[3 + int.from_bytes(table[1:3], "little") :]
        count = (int.from_bytes(table[1:5], "little") - 4) // 12
        for index, (start, end) in enumerate(itertools.pairwise(struct.unpack_from(f"<{count + 1}I", table, 5))):
            (place,) = struct.unpack_from("<I", table, 11 + 4 * count + 8 * index)
            yield (start, end, (place - _NARROW) // 2, 1) if place & _NARROW else (start, end, place, 2)

    def _formatted(self, number: int, entry_bytes: int) -> Iterator[tuple[int, bytes]]:
        """Where in the main stream each run or paragraph starts, and its settings."""
        table = self.table(number)
        for (page_number,) in struct.iter_unpack("<I", table[len(table) // 8 * 4 + 4 :]):
            page = self.main[(start := (page_number & 0x3FFFFF) * _PAGE_BYTES) : start + _PAGE_BYTES]
            for index, place in enumerate(struct.unpack_from(f"<{page[-1]}I", page)):
                at = 2 * page[4 * (page[-1] + 1) + entry_bytes * index]
                if number == _CHARACTER_PAGES:
                    yield place, page[at + 1 : at + 1 + page[at]] if at else b""
                else:
                    yield place, page[at + 1 + (not page[at]) :][:2] if at else b""

    def _font_names(self) -> Iterator[str]:
        table, at = self.table(_FONTS), 4
        while at < len(table):
            yield table[at + 40 : at + 1 + table[at]].decode("utf-16-le", "replace").partition("\0")[0]
            at += 1 + table[at]

    def _style_entries(self) -> Iterator[tuple[int, Look]]:
        """The number of the style on which each is based, and its own settings for characters."""
        table = self.table(_STYLES)
        size, count, fixed = struct.unpack_from("<3H", table)
        at = 2 + size
        for _ in range(count):
            entry = table[at + 2 : at + 2 + int.from_bytes(table[at : at + 2], "little")]
            at += 2 + len(entry) + len(entry) % 2
            word = int.from_bytes(entry[2:4], "little")
            rest = entry[fixed + 4 + 2 * int.from_bytes(entry[fixed : fixed + 2], "little") :]
            if word & 0xF == 1:
                rest = rest[(int.from_bytes(rest[:2], "little") + 3) // 2 * 2 :]
            own = rest[2 : 2 + int.from_bytes(rest[:2], "little")]
            yield (word >> 4, _settings(own)) if word & 0xF in (1, 2) else (0xFFF, {})

    def _inherit(self, number: int) -> Look:
        look: Look = {}
        seen = set()
        while number not in seen and number < len(self._styles):
            seen.add(number)
            number, own = self._styles[number]
            look = own | look
        return look


def _narrow(code: int) -> str:
    return bytes([code]).decode("cp1252", "replace") if 0x80 <= code < 0xA0 else chr(code)


def _at(formatted: list[tuple[int, bytes]], place: int) -> bytes:
    index = bisect.bisect_right(formatted, place, key=lambda entry: entry[0])
    return formatted[index - 1][1] if index else b""


def _settings(stored: bytes) -> Look:
    look, at = {}, 0
    while at + 2 < len(stored):
        code = int.from_bytes(stored[at : at + 2], "little")
        size = _OPERAND_SIZES[code >> 13] or 1 + stored[at + 2]
        look[code] = int.from_bytes(stored[at + 2 : at + 2 + size], "little")
        at += 2 + size
    return look
