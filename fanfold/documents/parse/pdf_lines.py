"""A PDF page's characters as lines of words, with the marks for what is raised, struck out or has no meaning.

Most lines are placed by the first and last character of each word. Only a line that looks odd is gone through
character by character, which takes longer.
"""

from __future__ import annotations

import array
import bisect
import ctypes
import itertools
import math
import re
import struct
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from pypdfium2 import raw

from fanfold.documents.parse import glyphs, marks
from fanfold.documents.parse.hyphens import BREAK
from fanfold.documents.parse.pdf_shapes import Box, by_address
from fanfold.documents.parse.reading_order import Line, Word

_LINE = re.compile(rf"[^\r\n{BREAK}]+{BREAK}?")
_WORD = re.compile(r"[^ \t\xa0\u2000-\u200a\u202f\u3000]+")
_PIECE = re.compile(rf"[^\r\n{BREAK}{_WORD.pattern[2:]}{BREAK}?")
_DIGIT = re.compile(r"\d")
_NUMBER = re.compile(r"([0-9](?:[.,]?[0-9])*)[a-zA-Z]?")
_CODE = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ue000-\uf8ff]")
# What a tick, a box or the μ of μg is stored as, in the fonts that have them.
_MAYBE_A_SYMBOL = re.compile(r"[þýüû¨oqxRST£Pm](?:(?<!\S.)(?!\S)|(?<=\dm)|(?<=\d m)(?=\w\b))")
_EDGES = struct.Struct("4f")
_PLACE = by_address(raw.FPDFText_GetLooseCharBox, ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
_UNICODE = by_address(raw.FPDFText_GetUnicode, ctypes.c_uint, ctypes.c_void_p, ctypes.c_int)
_QUARTER = math.pi / 2
_MOST_SLANT = 0.45


class _Run(NamedTuple):
    """Characters of one word that lie level and are struck alike."""

    text: str
    box: Box
    baseline: float
    is_struck: bool
    follows_space: bool


class PageText:
    def __init__(self, page: Any) -> None:
        self._load(page)
        quarters: Counter[int] = Counter()
        if any(self._angles):
            for (start, end), angle in zip(self._spans, self._angles, strict=True):
                quarters[round(angle / _QUARTER) % 4] += end - start
        self._quarter = quarters.most_common(1)[0][0] if quarters else 0
        if self._quarter and (rotation := page.get_rotation()) != 360 - 90 * self._quarter:
            # PDFium puts a line's pieces in order from the left of the page as it is shown.
            page.set_rotation(360 - 90 * self._quarter)
            self._load(page)
            page.set_rotation(rotation)
        self._place_words()
        self.turned: list[str] = []
        """Lines that run another way than most, such as a watermark or a note in the margin. `lines` finds them."""
        self.is_marked = False
        """Whether the lines differ from the plain text."""

    def _load(self, page: Any) -> None:
        self._characters = page.get_textpage()
        self._handle = self._characters.raw
        self._address = ctypes.cast(self._handle, ctypes.c_void_p)
        self.plain: str = self._characters.get_text_range().replace("\x02", BREAK)
        self._text = self.plain
        if len(self.plain) != (count := self._characters.count_chars()):
            # PDFium leaves some characters out of its text, and counts others as two.
            codes = map(_UNICODE, itertools.repeat(self._address), range(count))
            self._text = "".join(map(chr, map(min, codes, itertools.repeat(0x10FFFF)))).replace("\x02", BREAK)
        found = [line for line in _LINE.finditer(self._text) if line[0].strip().strip(BREAK)]
        self._spans = [line.span() for line in found]
        self._angles = [self._angle(line.end() - len(line[0].lstrip())) for line in found]

    def _angle(self, index: int) -> float:
        return float(raw.FPDFText_GetCharAngle(self._handle, index))

    def _is_level(self, angle: float) -> bool:
        return math.cos(angle - self._quarter * _QUARTER) > math.cos(_MOST_SLANT)

    def upright(self, left: float, top: float, right: float, bottom: float) -> Box:
        """A place on the page, seen with its text level."""
        for _ in range(self._quarter):
            left, top, right, bottom = -top, right, -bottom, left
        return Box(left, top, right, bottom)

    def lines(self, rules: list[Box], struck: list[Box]) -> list[Line]:
        """`rules` may be lines through words, and `struck` are areas that are known to be struck out."""
        rules = [rule for rule in (self.upright(*rule) for rule in rules) if rule.width > rule.height]
        struck = [self.upright(*area) for area in struck]
        heights = sorted({(box.top + box.bottom) / 2 for box in rules + struck})
        lines = []
        for start, end, line, is_odd in self._rejoined():
            low, high = line.bottom + 0.3 * line.height, line.top - 0.25 * line.height
            through = []
            if is_crossed := bisect.bisect(heights, low) < bisect.bisect(heights, high):
                through = [rule for rule in rules if low < rule.middle[1] < high and _fits(rule, line)]
                is_crossed = bool(through or struck)
            if is_odd or is_crossed:
                exact = _marked(self._runs(start, end, through, struck), line)
                if exact.text.split() != line.text.split() or "\n" in self._text[start:end]:
                    line, self.is_marked = exact, True
            lines.append(line)
        return lines

    def _rejoined(self) -> list[tuple[int, int, Line, bool]]:
        """PDFium ends a line where its text is raised or comes down again."""
        lines: list[tuple[int, int, Line, bool]] = []
        for start, end, line, is_odd in self._level_lines():
            if lines and _goes_on(before := lines[-1][2], line):
                start, is_odd = lines.pop()[0], True
                taller = max(before, line, key=lambda each: each.height)
                line = taller._replace(words=before.words + line.words, text=before.text + line.text)
            lines.append((start, end, line, is_odd))
        return lines

    def _level_lines(self) -> Iterator[tuple[int, int, Line, bool]]:
        """PDFium runs lines together if they are drawn under different matrices, as a flattened form's values are."""
        for (start, end), angle in zip(self._spans, self._angles, strict=True):
            line, is_odd, is_straight = self._line(start, end)
            if is_straight and self._is_level(angle):
                yield start, end, line, is_odd
                continue
            pieces = self._apart(start, end)
            self.is_marked |= len(pieces) > 1
            for first, after, is_level in pieces:
                if is_level:
                    yield first, after, *self._line(first, after)[:2]
                else:
                    self.turned.append(_whole(self._text[first:after]))

    def _apart(self, start: int, end: int) -> list[tuple[int, int, bool]]:
        spans = [word.span() for word in _PIECE.finditer(self._text, start, end)]
        _, tops, _, bottoms = self._edges([first for first, _ in spans])
        pieces: list[tuple[int, int, bool]] = []
        for at, (first, after) in enumerate(spans):
            is_level = self._is_level(self._angle(first))
            is_beside = bottoms[at] <= tops[at - 1] and bottoms[at - 1] <= tops[at]
            if pieces and pieces[-1][2] == is_level and (is_beside or not is_level):
                first = pieces.pop()[0]
            pieces.append((first, after, is_level))
        return pieces if len(pieces) > 1 else [(start, end, pieces[0][2])]

    def _line(self, start: int, end: int) -> tuple[Line, bool, bool]:
        """Also whether it needs a closer look, and whether its words lie side by side."""
        first, after = bisect.bisect_left(self._starts, start), bisect.bisect_left(self._starts, end)
        tops, bottoms, text = self._tops[first:after], self._bottoms[first:after], self._text[start:end]
        line = Line(
            self._words[first:after], max(tops), min(bottoms), text if self._text is self.plain else _whole(text)
        )
        is_straight = max(bottoms) <= min(tops)
        first, after = bisect.bisect_left(self._probes, start), bisect.bisect_left(self._probes, end)
        tops, bottoms = tops + self._probed[1][first:after], bottoms + self._probed[3][first:after]
        is_uneven = after > first and max(tops) - min(tops) + max(bottoms) - min(bottoms) > line.height / 4
        has_symbols = bisect.bisect_left(self._symbols, start) < bisect.bisect_left(self._symbols, end)
        return line, is_uneven or has_symbols, is_straight

    def _place_words(self) -> None:
        spans = list(map(re.Match.span, _PIECE.finditer(self._text)))
        self._starts = [start for start, _ in spans]
        lefts, self._tops, _, self._bottoms = self._edges(self._starts)
        rights = self._edges([end - 1 for _, end in spans])[2]
        self._words = list(map(Word._make, zip(_PIECE.findall(self._text), lefts, rights, strict=True)))
        # The last digit of each number, and a letter after it, which may be a footnote's.
        numbers = _NUMBER.finditer(self._text)
        self._probes = [at for number in numbers for at in range(number.end(1) - 1, number.end())]
        self._probed = self._edges(self._probes)
        maybe = (symbol.start() for symbol in _MAYBE_A_SYMBOL.finditer(self._text))
        symbols = [at for at in maybe if _meaning(self._text[at], self._font(at)) != self._text[at]]
        self._symbols = sorted([*symbols, *map(re.Match.start, _CODE.finditer(self._text))])

    def _edges(self, indices: list[int]) -> list[list[float]]:
        """The lefts, tops, rights and bottoms of these characters."""
        found = array.array("f", bytes(_EDGES.size * len(indices)))
        addresses = itertools.count(found.buffer_info()[0], _EDGES.size)
        deque(map(_PLACE, itertools.repeat(self._address), indices, addresses), 0)
        flat = found.tolist()
        left, top, right, bottom = flat[0::4], flat[1::4], flat[2::4], flat[3::4]
        for _ in range(self._quarter):
            left, top, right, bottom = [-edge for edge in top], right, [-edge for edge in bottom], left
        return [left, top, right, bottom]

    def _font(self, index: int) -> str:
        name = ctypes.create_string_buffer(128)
        raw.FPDFText_GetFontInfo(self._handle, index, name, len(name), None)
        return name.value.decode(errors="replace")

    def _runs(self, start: int, end: int, rules: list[Box], struck: list[Box]) -> list[_Run]:
        runs: list[_Run] = []
        all_edges = self._edges(list(range(start, end)))
        baselines: dict[tuple[float, float], float] = {}
        for word in _PIECE.finditer(self._text, start, end):
            first = word.start()
            edges = [side[first - start : word.end() - start] for side in all_edges]
            if self._text[first - 1 : first] == "\n":
                is_spaced = not _WORD.match(self._text, first - 3)
                follows_space = is_spaced or not runs or edges[0][0] - runs[-1].box.right > runs[-1].box.height / 6
            else:
                follows_space = True
            if not (rules or struck) and len({*edges[1], *edges[3]}) == 2 and not _CODE.search(word[0]):
                # All of it lies level, so one look does.
                pieces = [(first, word[0], Box(edges[0][0], edges[1][0], edges[2][-1], edges[3][0]))]
            else:
                pieces = list(zip(itertools.count(first), word[0], map(Box, *edges), strict=False))
            for index, text, box in pieces:
                if self._is_symbol(index):
                    text = _meaning(text[0], self._font(index)) + text[1:]
                if (baseline := baselines.get((box.top, box.bottom))) is None:
                    baseline = baselines[box.top, box.bottom] = self._baseline(index)
                is_struck = bool(rules or struck) and _is_struck(box, baseline, rules, struck)
                last = None if follows_space else runs[-1]
                if last and last.is_struck == is_struck and abs(last.baseline - baseline) < last.box.height / 25:
                    whole = Box(last.box.left, last.box.top, box.right, last.box.bottom)
                    runs[-1] = _Run(last.text + text, whole, last.baseline, is_struck, last.follows_space)
                else:
                    runs.append(_Run(text, box, baseline, is_struck, follows_space))
                follows_space = False
        return runs

    def _is_symbol(self, index: int) -> bool:
        return bisect.bisect_left(self._symbols, index) < bisect.bisect_right(self._symbols, index)

    def _baseline(self, index: int) -> float:
        raw.FPDFText_GetCharOrigin(self._handle, index, x := ctypes.c_double(), y := ctypes.c_double())
        return self.upright(x.value, y.value, x.value, y.value).top if self._quarter else y.value

    def places(self) -> dict[tuple[float, float], str]:
        """Each character, with the white space after it, by the place where it starts."""
        x, y, found = ctypes.c_double(), ctypes.c_double(), {}
        for character in re.finditer(r"\S\s*", self._text):
            raw.FPDFText_GetCharOrigin(self._handle, character.start(), x, y)
            found[round(x.value, 1), round(y.value, 1)] = character[0]
        return found


def _whole(text: str) -> str:
    """With the halves of each character beyond 16 bits put together."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def _meaning(character: str, font: str) -> str:
    if character < " ":
        return marks.UNKNOWN_GLYPH
    if character == "m" and font.endswith("OpenSymbol"):
        return "μ"
    # PDFium has already turned the letters of this one font into Greek.
    is_done = glyphs.symbol_font(font) == "Symbol" and not glyphs.PRIVATE.match(character)
    return character if is_done else glyphs.as_shown(character, font)


def _goes_on(before: Line, line: Line) -> bool:
    height = max(before.height, line.height)
    return (
        -height / 3 < line.words[0].left - before.words[-1].right
        and min(before.top, line.top) - max(before.bottom, line.bottom) > min(before.height, line.height) / 3
        and bool(_DIGIT.search(before.words[-1].text + line.words[0].text))
        and (line.words[0].left - before.words[-1].right < height or before.is_level_with(line))
    )


def _fits(rule: Box, line: Line) -> bool:
    """A line that strikes words out ends near them, or crosses a whole row. A chart's grid runs on."""
    crossed = [word for word in line.words if word.left < rule.right and rule.left < word.right]
    if not crossed:
        return False
    overhang = max(crossed[0].left - rule.left, rule.right - crossed[-1].right)
    width = crossed[-1].right - crossed[0].left
    return overhang < 1.5 * line.height or (len(crossed) == len(line.words) > 1 and width > rule.width / 2)


def _is_struck(character: Box, baseline: float, rules: list[Box], struck: list[Box]) -> bool:
    x, y = character.middle
    return any(area.holds(x, y) for area in struck) or any(
        rule.left < x < rule.right and 0.12 < (rule.middle[1] - baseline) / (character.height or 1) < 0.55
        for rule in rules
    )


def _marked(runs: list[_Run], line: Line) -> Line:
    words: list[Word] = []
    base: _Run | None = None
    for run, following in zip(runs, [*runs[1:], None], strict=True):
        text = run.text if run.text.isascii() else _whole(run.text)
        is_near = bool(words) and run.box.left - words[-1].right < run.box.height
        if not is_near:
            base = None
        beside = base or (following if following and following.box.left - run.box.right < line.height else None)
        if beside and beside.baseline != run.baseline and (shift := _shift(run, beside, is_after=base is not None)):
            text = marks.shifted(text, shift, words[-1].text.removesuffix("~~") if is_near else "")
        else:
            base = run
        if run.is_struck:
            text = marks.struck(text)
            if is_near and words[-1].text.endswith("~~"):
                words[-1], text = words[-1]._replace(text=words[-1].text[:-2]), text[2:]
        if run.follows_space:
            words.append(Word(text, run.box.left, run.box.right))
        else:
            words[-1] = Word(words[-1].text + text, words[-1].left, run.box.right)
    if words[-1].text.endswith(f"{BREAK}~~"):
        words[-1] = words[-1]._replace(text=f"{words[-1].text[:-3]}-~~")
    return line.having(words)


def _shift(run: _Run, base: _Run, *, is_after: bool) -> float:
    """How far it is raised, as a share of the height of the text beside it. 0 if it is ordinary text."""
    shift = (run.baseline - base.baseline) / (base.box.height or 1)
    if run.box.height < 0.92 * base.box.height:
        return shift if 0.12 < shift < 0.8 or -0.5 < shift < -0.04 else 0
    is_attached = is_after and base.text[-1].isalnum() and not run.follows_space
    is_attached = is_attached and run.box.height < 1.05 * base.box.height
    return shift if is_attached and 0.2 < abs(shift) < 0.8 else 0
