"""The words in a picture, through RapidOCR, whose models come with its package."""

from __future__ import annotations

import functools
import math
import os
import re
import statistics
from typing import Any, NamedTuple

from PIL import Image

from fanfold.documents.parse import Options, marks
from fanfold.documents.parse.hyphens import BREAK, mend_breaks
from fanfold.documents.parse.reading_order import Line, Word, in_reading_order, joined_text

LONG_SIDE_PIXELS = 2000

_LEAST_SURE = 0.6
_SURE_OF_THE_WAY_UP = 0.9
_FEWEST_LETTERS_WORTH_A_MARK = 4


class _Phrase(NamedTuple):
    text: str
    corners: list[list[float]]
    """Clockwise from the top left, in pixels."""
    score: float

    @property
    def width(self) -> float:
        return math.dist(self.corners[0], self.corners[1])

    @property
    def height(self) -> float:
        return math.dist(self.corners[0], self.corners[3])


@functools.cache
def _engine() -> Any:
    # ONNX Runtime would otherwise report its use to its maker. It looks at this when it is imported.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from rapidocr import RapidOCR

    return RapidOCR(
        params={
            "Global.log_level": "critical",
            "Global.text_score": 0.0,
            # It turns single lines upside down by mistake. The page is turned as a whole instead.
            "Global.use_cls": False,
            "Det.limit_type": "max",
            # There is already a process for each core.
            "EngineConfig.onnxruntime.intra_op_num_threads": 1,
            "EngineConfig.onnxruntime.inter_op_num_threads": 1,
        }
    )


def read_words(picture: Image.Image, options: Options) -> str:
    """Empty if there are none."""
    options.before_ocr()
    phrases = _phrases(picture)
    if sum(phrase.height - phrase.width for phrase in phrases if len(phrase.text) > 1) > 0:
        picture = picture.rotate(90, expand=True)
        phrases = _phrases(picture)
    if phrases and _sureness(phrases) < _SURE_OF_THE_WAY_UP:
        phrases = max(phrases, _phrases(picture.rotate(180)), key=_sureness)
    if not any(phrase.score >= _LEAST_SURE and len(phrase.text) > 1 for phrase in phrases):
        return ""
    kept = [
        phrase if phrase.score >= _LEAST_SURE else phrase._replace(text=marks.not_read("unclear words"))
        for phrase in phrases
        if phrase.score >= _LEAST_SURE or phrase.width > _FEWEST_LETTERS_WORTH_A_MARK * phrase.height / 2
    ]
    text = joined_text(in_reading_order(_lines(kept)))
    return mend_breaks([re.sub(r"(?<=[^\W\d])-\n(?=[^\W\d])", BREAK, text)])[0]


def _phrases(picture: Image.Image) -> list[_Phrase]:
    try:
        found = _engine()(picture)
    except Exception as error:
        # ONNX Runtime and OpenCV have errors of their own for this.
        if re.search("bad_alloc|bad allocation|allocate|Insufficient memory", str(error)):
            raise MemoryError from error
        raise
    if not getattr(found, "txts", None):
        return []
    return [
        _Phrase(text.strip(), *rest) for text, *rest in zip(found.txts, found.boxes.tolist(), found.scores, strict=True)
    ]


def _sureness(phrases: list[_Phrase]) -> float:
    return sum(phrase.score * phrase.width for phrase in phrases) / (sum(phrase.width for phrase in phrases) or 1)


def _lines(phrases: list[_Phrase]) -> list[Line]:
    """A page is seldom scanned straight, so rows follow the slope of its longer phrases."""
    long = sorted(phrases, key=lambda phrase: -phrase.width)[: len(phrases) // 2 + 1]
    slope = statistics.median(
        (phrase.corners[1][1] - phrase.corners[0][1]) / (phrase.corners[1][0] - phrase.corners[0][0] or 1)
        for phrase in long
    )
    pieces = []
    for phrase in phrases:
        x, y = (statistics.fmean(axis) for axis in zip(*phrase.corners, strict=True))
        left, middle, step = x + slope * y - phrase.width / 2, slope * x - y, phrase.width / len(phrase.text)
        found = re.finditer(r"\S+", phrase.text)
        words = [Word(word[0], left + step * word.start(), left + step * word.end()) for word in found]
        # The box has a margin around the letters.
        pieces.append(Line(words, middle + 0.4 * phrase.height, middle - 0.4 * phrase.height, phrase.text))
    rows: list[list[Line]] = []
    for piece in sorted(pieces, key=lambda piece: -piece.top - piece.bottom):
        if not rows or not (rows[-1][0].is_level_with(piece) and piece.is_level_with(rows[-1][0])):
            rows.append([])
        rows[-1].append(piece)
    return [
        row[0].having([word for piece in sorted(row, key=lambda piece: piece.words[0].left) for word in piece.words])
        for row in rows
    ]
