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
        edges = left, bottom, right, top = [ctypes.c_float() for _ in range(4)]
        for item, kind, matrix in itertools.islice(objects(page), _MOST_OBJECTS):
            raw.FPDFPageObj_GetBounds(item, *edges)
            box = _placed(left.value, bottom.value, right.value, top.value, matrix)
            if kind == raw.FPDF_PAGEOBJ_IMAGE:
                self.pictures.append(box)
            elif kind == raw.FPDF_PAGEOBJ_PATH:
                self.paths += 1
                self._add_path(item, box, matrix)

    def _add_path(self, path: Any, box: Box, matrix: Any) -> None:
        width, height = box.right - box.left, box.top - box.bottom
        if width < _THICKEST_RULE or height < _THICKEST_RULE:
            self.rules.append(box)
        elif width < _TICK_BOX_SIDES[1] and height < _TICK_BOX_SIDES[1]:
            self._small.append((box, path))
        elif (
            _is_coloured(path)
            and raw.FPDFPath_CountSegments(path) in (4, 5, 6, 7)
            and not _slopes(_strokes(path, matrix))
        ):
            self._bars.append(box)
        elif not self._has_slope:
            strokes = _strokes(path, matrix)
            self._has_slope = min(width, height) > _SMALLEST_CHART_POINTS and len(strokes) > 2 and _slopes(strokes) > 1
            # Some programs draw all of a page's lines as one path.
            if len(strokes) == raw.FPDFPath_CountSegments(path) / 2:
                self.rules += [stroke for stroke in strokes if min(stroke.width, stroke.height) < _THICKEST_RULE]

    @property
    def has_chart(self) -> bool:
        """Whether there are sloping lines, or bars of one thickness and several lengths that start level."""
        lengths: defaultdict[tuple[str, int, int], set[tuple[int, int]]] = defaultdict(set)
        # Lines of highlighted text would pass for lying bars, but they touch.
        bottoms = {round(bar.bottom) + slack for bar in self._bars for slack in (-2, -1, 0, 1, 2)}
        for bar in self._bars:
            lengths["upright", round(bar.bottom), round(bar.width)].add((round(bar.left), round(bar.height)))
            if round(bar.top) not in bottoms:
                lengths["lying", round(bar.left), round(bar.height)].add((round(bar.top), round(bar.width)))
        return self._has_slope or any(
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


def objects(page: Any, *, texts: bool = False) -> Iterator[tuple[Any, int, Any]]:
    """Either the texts or all else, each with its kind and the matrix of the forms around it, if any."""

    def within(holder: Any, count: Any, get: Any, matrix: Any) -> Iterator[tuple[Any, int, Any]]:
        addresses = list(map(get, itertools.repeat(ctypes.cast(holder, ctypes.c_void_p)), range(count(holder))))
        for address, kind in zip(addresses, map(_KIND, addresses), strict=True):
            if kind == raw.FPDF_PAGEOBJ_FORM:
                form = ctypes.cast(address, raw.FPDF_PAGEOBJECT)
                yield from within(form, raw.FPDFFormObj_CountObjects, _OF_FORM, _matrix(form, matrix))
            elif (kind == raw.FPDF_PAGEOBJ_TEXT) == texts:
                yield ctypes.cast(address, raw.FPDF_PAGEOBJECT), kind, matrix

    return within(page.raw, raw.FPDFPage_CountObjects, _OF_PAGE, None)


def _matrix(item: Any, around: Any) -> Any:
    raw.FPDFPageObj_GetMatrix(item, own := raw.FS_MATRIX())
    return PdfMatrix.from_raw(own).multiply(around) if around else PdfMatrix.from_raw(own)


def _placed(left: float, bottom: float, right: float, top: float, matrix: Any) -> Box:
    if not matrix:
        return Box(left, top, right, bottom)
    (x1, y1), (x2, y2) = matrix.on_point(left, bottom), matrix.on_point(right, top)
    return Box(min(x1, x2), max(y1, y2), max(x1, x2), min(y1, y2))


def _strokes(path: Any, around: Any) -> list[Box]:
    """The box around each of a path's straight lines."""
    strokes, matrix, last = [], _matrix(path, around), (0.0, 0.0)
    x, y = ctypes.c_float(), ctypes.c_float()
    for index in range(min(raw.FPDFPath_CountSegments(path), _MOST_SEGMENTS)):
        segment = raw.FPDFPath_GetPathSegment(path, index)
        raw.FPDFPathSegment_GetPoint(segment, x, y)
        if raw.FPDFPathSegment_GetType(segment) == raw.FPDF_SEGMENT_LINETO:
            strokes.append(_placed(*last, x.value, y.value, matrix))
        last = (x.value, y.value)
    return strokes


def _slopes(strokes: list[Box], least: float = 10) -> int:
    return sum(stroke.width > least and stroke.height > least for stroke in strokes)


def _is_coloured(path: Any) -> bool:
    raw.FPDFPath_GetDrawMode(path, fills := ctypes.c_int(), ctypes.c_int())
    shades = [ctypes.c_uint() for _ in range(4)]
    return bool(fills.value and raw.FPDFPageObj_GetFillColor(path, *shades)) and min(s.value for s in shades[:3]) < 200
