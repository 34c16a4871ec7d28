"""PPTX, as Markdown, with one page for each slide."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from typing import Any

import pptx
from pptx.shapes.group import GroupShape
from pptx.util import Pt

from fanfold.documents import limits
from fanfold.documents.archives import archive_problem
from fanfold.documents.parse import Options, Unreadable, marks, paged
from fanfold.documents.parse.graphics import graphic_text, paragraph_text
from fanfold.documents.parse.images import is_icon, picture_text
from fanfold.documents.parse.numbering import spelled
from fanfold.documents.parse.package import attribute, tag_of
from fanfold.documents.parse.slide_order import Shape, in_order, slide_text

_RECORDINGS = {"videoFile": "video", "audioFile": "sound"}
_COUNTING = {"alphaLc": "lowerLetter", "alphaUc": "upperLetter", "romanLc": "lowerRoman", "romanUc": "upperRoman"}


def read(data: bytes, options: Options) -> dict[str, Any]:
    if problem := archive_problem(stream := io.BytesIO(data), limits.UNPACKED_BYTES):
        raise Unreadable(problem)
    deck = pptx.Presentation(stream)
    return paged((_Slide(slide, options).text() for slide in deck.slides), "Slide")


class _Slide:
    def __init__(self, slide: Any, options: Options) -> None:
        self._slide, self._options = slide, options

    def text(self) -> str:
        slide = self._slide
        # python-pptx passes over a shape that is stored in two forms, as any with an equation is.
        for forms in slide.element.findall(".//{*}AlternateContent"):
            if len(forms) and tag_of(forms.getparent()) in ("spTree", "grpSp"):
                for shape in list(forms[0] if forms[0].find("{*}contentPart") is None else forms[-1]):
                    forms.addprevious(shape)
        title = slide.shapes.title
        notes = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
        text = slide_text(
            "" if title is None else self._shape_text(title),
            self._shapes(shape for shape in slide.shapes if shape != title),
            "" if notes is None else "\n".join(paragraph_text(line._p) for line in notes.paragraphs),
        )
        if any("comments" in link.reltype for link in slide.part.rels.values()):
            text += f"\n\n{marks.not_read('comments')}"
        return f"{marks.HIDDEN_SLIDE}\n{text}" if slide.element.get("show") in ("0", "false") else text

    def _shapes(self, shapes: Iterable[Any]) -> Iterator[Shape]:
        for shape in shapes:
            if attribute(shape.element.find("*/{*}cNvPr"), "hidden") not in ("1", "true"):
                look = shape.element.find("{*}txBody/{*}p/{*}r/{*}rPr")
                emphasis = (float(attribute(look, "sz", "1800")), attribute(look, "b") in ("1", "true"))
                left, top, width, height = _place(shape)
                yield Shape(self._shape_text(shape), left, top, width, height, emphasis)

    def _shape_text(self, shape: Any) -> str:
        element = shape.element
        if isinstance(shape, GroupShape):
            return in_order(self._shapes(shape.shapes))
        if shape.has_text_frame and (text := "\n".join(_lines(shape.text_frame.paragraphs))):
            return text
        if getattr(shape, "has_table", False):
            return marks.table(_cell_texts(shape.table))
        if (graphic := element.find("{*}graphic/{*}graphicData")) is not None:
            return graphic_text(graphic, self._part, self._options)
        for name, what in _RECORDINGS.items():
            if element.find(f"*/{{*}}nvPr/{{*}}{name}") is not None:
                return marks.not_read(what)
        if (picture := element.find(".//{*}blip")) is None or is_icon(*_place(shape)[2:]):
            return ""
        description = attribute(element.find("*/{*}cNvPr"), "descr")
        return picture_text(self._part(attribute(picture, "embed")), description, self._options)

    def _part(self, reference: str) -> bytes:
        link = self._slide.part.rels.get(reference)
        return b"" if link is None or link.is_external else bytes(link.target_part.blob)


def _lines(paragraphs: Iterable[Any]) -> Iterator[str]:
    """With the numbers that the slide shows before them."""
    counts: dict[int, tuple[tuple[str, int], int]] = {}
    for line in paragraphs:
        if not (text := paragraph_text(line._p)).strip():
            continue
        numbering = line._p.find("{*}pPr/{*}buAutoNum")
        form, start = scheme = attribute(numbering, "type"), int(attribute(numbering, "startAt", "1"))
        earlier, count = counts.get(line.level, (None, 0))
        count = count + 1 if earlier == scheme else start
        counts = {level: each for level, each in counts.items() if level < line.level} | {line.level: (scheme, count)}
        number = spelled(count, _COUNTING.get(form[:7]))
        label = f"({number}) " if form.endswith("Both") else f"{number}) " if form.endswith("ParenR") else f"{number}. "
        yield "  " * line.level + label * bool(form) + text


def _cell_texts(table: Any) -> list[list[str]]:
    """A cell that is merged downwards counts for each of its rows. What a merge covers is not shown."""
    rows: list[list[str]] = []
    for row in table.rows:
        above = dict(enumerate(rows[-1])) if rows else {}
        rows.append([])
        for column, cell in enumerate(row.cells):
            own = "" if cell.is_spanned else " ".join(paragraph_text(line._p) for line in cell.text_frame.paragraphs)
            rows[-1].append(above.get(column, "") if cell._tc.vMerge else own)
    return rows


def _place(shape: Any) -> list[float]:
    return [(length or 0) / Pt(1) for length in (shape.left, shape.top, shape.width, shape.height)]
