"""What a PDF page draws besides text: pictures, lines through words, tick boxes and charts."""

from __future__ import annotations

import ctypes
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from pypdfium2 import PdfMatrix, raw

_MOST_OBJECTS = 20_000
_MOST_SEGMENTS = 400
_MOST_SEGMENTS_OF_A_TICK = 8
_THICKEST_RULE = 3.5
_TICK_BOX_SIDES = (6, 22)
_SMALLEST_CHART_POINTS = 40
_FEWEST_POINTS = 6
_FEWEST_DOTS = 10
_FEWEST_BARS = {"upright": 2, "lying": 3}


def by_address(function: Any, *types: Any) -> Any:
    """A function of PDFium's with plain addresses for pointers, which is quicker. The first type is its result's."""
    return ctypes.cast(function, ctypes.PYFUNCTYPE(*types))


_KIND = by_address(raw.FPDFPageObj_GetType, ctypes.c_int, ctypes.c_void_p)
_OF_PAGE = by_address(raw.FPDFPage_GetObject, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int)
_OF_FORM = by_address(raw.FPDFFormObj_GetObject, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int)


class Box(NamedTuple):
    """The page's coordinates grow upwards."""

    left: float
    top: float
    right: float
    bottom: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.top - self.bottom

    def holds(self, x: float, y: float) -> bool:
        return self.left <= x <= self.right and self.bottom <= y <= self.top

    @property
    def middle(self) -> tuple[float, float]:
        return (self.left + self.right) / 2, (self.top + self.bottom) / 2


class Shapes:
    def __init__(self, page: Any) -> None:
        self.pictures: list[Box] = []
        self.rules: list[Box] = []
        """Thin lines, across or down."""
        self.paths = 0
        self._small: list[tuple[Box, Any]] = []
        self._bars: list[Box] = []
        self._has_slope = False
        self._slanted: list[Box] = []
        self._wedges = 0
        self.texts: list[tuple[list[int], Any]] = []
        """The addresses of the page's texts and of each form's, with the form's matrix."""
        self.others: list[tuple[Box, Any, int]] = []
        """All that is not text, with its kind."""
        edges = left, bottom, right, top = [ctypes.c_float() for _ in range(4)]
        for item, kind, matrix in itertools.islice(objects(page, passed=self.texts), _MOST_OBJECTS):
            raw.FPDFPageObj_GetBounds(item, *edges)
            box = placed(left.value, bottom.value, right.value, top.value, matrix)
            self.others.append((box, item, kind))
            if kind == raw.FPDF_PAGEOBJ_IMAGE:
                self.pictures.append(box)
            elif kind == raw.FPDF_PAGEOBJ_PATH:
                self.paths += 1
                self._add_path(item, box, matrix)
        if self._slanted and not self.has_chart:
            # A price is often struck out aslant.
            self.rules += [box for box in self._slanted if box.height < _TICK_BOX_SIDES[1]]

    def _add_path(self, path: Any, box: Box, matrix: Any) -> None:
        width, height = box.right - box.left, box.top - box.bottom
        if width < _THICKEST_RULE or height < _THICKEST_RULE:
            self.rules.append(box)
        elif width < _TICK_BOX_SIDES[1] and height < _TICK_BOX_SIDES[1]:
            self._small.append((box, path))
        elif (
            is_coloured(path)
            and raw.FPDFPath_CountSegments(path) in (4, 5, 6, 7)
            and not _slopes(_strokes(path, matrix))
        ):
            self._bars.append(box)
        elif not self._has_slope:
            strokes = _strokes(path, matrix)
            self._has_slope = min(width, height) > _SMALLEST_CHART_POINTS and len(strokes) > 2 and _slopes(strokes) > 1
            self._add_plotted(path, box, strokes, matrix)
            # Some programs draw all of a page's lines as one path.
            if len(strokes) == raw.FPDFPath_CountSegments(path) / 2:
                self.rules += [stroke for stroke in strokes if min(stroke.width, stroke.height) < _THICKEST_RULE]

    def _add_plotted(self, path: Any, box: Box, strokes: list[Box], matrix: Any) -> None:
        segments = raw.FPDFPath_CountSegments(path)
        if segments == 2:
            self._slanted += [box] * _slopes(strokes, _THICKEST_RULE)
        elif not is_coloured(path):
            if segments >= _FEWEST_POINTS and min(box.width, box.height) > _SMALLEST_CHART_POINTS:
                # A plotted curve never turns back, as a frame does.
                across = [x for x, _, _ in _points(path, matrix)]
                self._has_slope |= across == sorted(across) and len(set(across)) >= _FEWEST_POINTS
        elif _slopes(strokes):
            self._wedges += len(strokes) < segments - 2
        elif len(strokes) > 5 and not _slopes(strokes, 1):
            pieces: list[list[tuple[float, float]]] = []
            for x, y, kind in _points(path, matrix):
                pieces += [[]] * (kind == raw.FPDF_SEGMENT_MOVETO or not pieces)
                pieces[-1].append((x, y))
            bars = [placed(*min(piece), *max(piece), None) for piece in pieces if len(piece) in (4, 5)]
            self._bars += [bar for bar in bars if min(bar.width, bar.height) > _THICKEST_RULE]

    @property
    def has_chart(self) -> bool:
        joined = sum(abs(one.right - other.left) < 3 for one, other in itertools.pairwise(self._slanted))
        return self._has_slope or self._wedges > 1 or joined > 1 or self._has_dots() or self._has_bars()

    def _has_dots(self) -> bool:
        """Whether marks of one size are scattered. Bullets and tick boxes stand in rows and columns."""
        places: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        for box, _ in self._small:
            if abs(box.width - box.height) < 0.2 and box.width < 9:
                places[round(box.width)].append((round(box.left), round(box.top)))
        return self.paths < _MOST_SEGMENTS and any(
            min(len(set(values)) for values in zip(*dots, strict=True)) >= max(_FEWEST_DOTS, len(dots) / 3)
            for dots in places.values()
        )

    def _has_bars(self) -> bool:
        """Whether there are bars of one thickness and several lengths that start level."""
        lengths: defaultdict[tuple[str, int, int], set[tuple[int, int]]] = defaultdict(set)
        # Lines of highlighted text would pass for lying bars, but they touch.
        bottoms = {round(bar.bottom) + slack for bar in self._bars for slack in (-2, -1, 0, 1, 2)}
        for bar in self._bars:
            lengths["upright", round(bar.bottom), round(bar.width)].add((round(bar.left), round(bar.height)))
            if round(bar.top) not in bottoms:
                lengths["lying", round(bar.left), round(bar.height)].add((round(bar.top), round(bar.width)))
        return any(
            min(len(set(values)) for values in zip(*bars, strict=True)) >= _FEWEST_BARS[way]
            for (way, _, _), bars in lengths.items()
        )

    def tick_boxes(self) -> list[tuple[Box, bool]]:
        """Small squares and circles, and whether something is drawn in each."""
        small = self._small if len(self._small) <= _MOST_SEGMENTS else []
        frames: list[Box] = []
        inner: list[Box] = []
        for box, path in sorted(small, key=lambda each: -each[0].width):
            segments, is_square = raw.FPDFPath_CountSegments(path), abs(box.width - box.height) < box.width / 5
            if segments <= _MOST_SEGMENTS_OF_A_TICK and _slopes(_strokes(path, None), 2):
                inner.append(box)
            elif around := next((frame for frame in frames if frame.holds(*box.middle)), None):
                inner += [box] * (
                    box.width < 0.8 * around.width and math.dist(box.middle, around.middle) < around.width / 5
                )
            elif is_square and segments >= 4 and box.width > _TICK_BOX_SIDES[0]:
                frames.append(box)
        return [(frame, any(frame.holds(*box.middle) for box in inner)) for frame in frames]


def objects(
    page: Any, *, texts: bool = False, passed: list[tuple[list[int], Any]] | None = None
) -> Iterator[tuple[Any, int, Any]]:
    """Either the texts or all else, each with its kind and the matrix of the forms around it, if any.

    The addresses of the texts are added to `passed`.
    """

    def within(holder: Any, count: Any, get: Any, matrix: Any) -> Iterator[tuple[Any, int, Any]]:
        addresses = list(map(get, itertools.repeat(ctypes.cast(holder, ctypes.c_void_p)), range(count(holder))))
        kinds = list(map(_KIND, addresses))
        if passed is not None:
            passed.append((list(itertools.compress(addresses, map(raw.FPDF_PAGEOBJ_TEXT.__eq__, kinds))), matrix))
        if not texts and kinds.count(raw.FPDF_PAGEOBJ_TEXT) == len(kinds):
            return
        for address, kind in zip(addresses, kinds, strict=True):
            if kind == raw.FPDF_PAGEOBJ_FORM:
                form = ctypes.cast(address, raw.FPDF_PAGEOBJECT)
                yield from within(form, raw.FPDFFormObj_CountObjects, _OF_FORM, _matrix(form, matrix))
            elif (kind == raw.FPDF_PAGEOBJ_TEXT) == texts:
                yield ctypes.cast(address, raw.FPDF_PAGEOBJECT), kind, matrix

    return within(page.raw, raw.FPDFPage_CountObjects, _OF_PAGE, None)


def _matrix(item: Any, around: Any) -> Any:
    raw.FPDFPageObj_GetMatrix(item, own := raw.FS_MATRIX())
    return PdfMatrix.from_raw(own).multiply(around) if around else PdfMatrix.from_raw(own)


def placed(left: float, bottom: float, right: float, top: float, matrix: Any) -> Box:
    if not matrix:
        return Box(left, top, right, bottom)
    (x1, y1), (x2, y2) = matrix.on_point(left, bottom), matrix.on_point(right, top)
    return Box(min(x1, x2), max(y1, y2), max(x1, x2), min(y1, y2))


def _strokes(path: Any, around: Any) -> list[Box]:
    """The box around each of a path's straight lines."""
    return [
        Box(min(x1, x2), max(y1, y2), max(x1, x2), min(y1, y2))
        for (x1, y1, _), (x2, y2, kind) in itertools.pairwise(_points(path, around))
        if kind == raw.FPDF_SEGMENT_LINETO
    ]


def _points(path: Any, around: Any) -> Iterator[tuple[float, float, int]]:
    """Each with the kind of segment that leads to it."""
    matrix = _matrix(path, around)
    x, y = ctypes.c_float(), ctypes.c_float()
    for index in range(min(raw.FPDFPath_CountSegments(path), _MOST_SEGMENTS)):
        segment = raw.FPDFPath_GetPathSegment(path, index)
        raw.FPDFPathSegment_GetPoint(segment, x, y)
        yield *matrix.on_point(x.value, y.value), raw.FPDFPathSegment_GetType(segment)


def _slopes(strokes: list[Box], least: float = 10) -> int:
    return sum(stroke.width > least and stroke.height > least for stroke in strokes)


def is_coloured(path: Any) -> bool:
    raw.FPDFPath_GetDrawMode(path, fills := ctypes.c_int(), ctypes.c_int())
    shades = [ctypes.c_uint() for _ in range(4)]
    return bool(fills.value and raw.FPDFPageObj_GetFillColor(path, *shades)) and min(s.value for s in shades[:3]) < 200
