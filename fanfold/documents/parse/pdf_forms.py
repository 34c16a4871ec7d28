"""What was filled in or written on a PDF page. It lies over the page, and is not part of its text."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from pypdfium2 import raw

from fanfold.documents.parse import marks
from fanfold.documents.parse.pdf_shapes import Box
from fanfold.documents.parse.reading_order import Line, Word, cells_of

_UNSEEN = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
_PASSWORD_OR_BUTTON = 1 << 13 | 1 << 16
_NOT_READ = {
    raw.FPDF_ANNOT_INK: "handwriting",
    raw.FPDF_ANNOT_FILEATTACHMENT: "attached file",
    raw.FPDF_ANNOT_SOUND: "sound",
    **dict.fromkeys((raw.FPDF_ANNOT_MOVIE, raw.FPDF_ANNOT_SCREEN, raw.FPDF_ANNOT_RICHMEDIA), "video"),
}
_BOXES = (marks.box(True), marks.box(False))
_TICK = re.compile("[xX✓✔✗✘☑☒]")


class FormValue(NamedTuple):
    text: str
    box: Box
    prefers_drawn: bool = False
    """Whether the words that are drawn for it, if there are any, are truer: 12% where 0.12 is stored."""


class Annotations:
    def __init__(self, document: Any, page: Any) -> None:
        self.entries: list[FormValue] = []
        self.struck: list[Box] = []
        self.remarks: list[str] = []
        self._form = document.formenv.raw if document.formenv else None
        for index in range(raw.FPDFPage_GetAnnotCount(page)):
            annotation = raw.FPDFPage_GetAnnot(page, index)
            kind = raw.FPDFAnnot_GetSubtype(annotation)
            is_content = kind not in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP)
            if is_content and not raw.FPDFAnnot_GetFlags(annotation) & _UNSEEN:
                self._add(annotation, kind)
            raw.FPDFPage_CloseAnnot(annotation)

    def _add(self, annotation: Any, kind: int) -> None:
        raw.FPDFAnnot_GetRect(annotation, edges := raw.FS_RECTF())
        box = _box([edges.left, edges.right], [edges.top, edges.bottom])
        contents = _string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
        if kind == raw.FPDF_ANNOT_WIDGET:
            self._add_field(annotation, box)
        elif kind == raw.FPDF_ANNOT_FREETEXT:
            self.entries.append(FormValue(contents, box, prefers_drawn=not contents))
        elif kind == raw.FPDF_ANNOT_STAMP:
            self.entries.append(FormValue(contents or marks.not_read("stamp"), box, prefers_drawn=True))
        elif kind in _NOT_READ:
            self.remarks.append(marks.not_read(_NOT_READ[kind]))
        elif contents:
            self.remarks.append(f"[Comment: {contents}]")
        if kind == raw.FPDF_ANNOT_STRIKEOUT:
            corners, count = raw.FS_QUADPOINTSF(), raw.FPDFAnnot_CountAttachmentPoints(annotation)
            for index in range(count):
                raw.FPDFAnnot_GetAttachmentPoints(annotation, index, corners)
                self.struck.append(_box(*([getattr(corners, f"{axis}{n}") for n in "1234"] for axis in "xy")))
            self.struck += [box] * (not count)
        elif kind in (raw.FPDF_ANNOT_LINE, raw.FPDF_ANNOT_INK) and box.height < min(box.width / 3, 8):
            self.struck.append(box)

    def _add_field(self, widget: Any, box: Box) -> None:
        kind = raw.FPDFAnnot_GetFormFieldType(self._form, widget) if self._form else -1
        if kind > 0:
            value = _string(raw.FPDFAnnot_GetFormFieldValue, self._form, widget)
        else:
            # Joining or splitting PDFs often loses the list of fields, and keeps each on its page.
            value = _string(raw.FPDFAnnot_GetStringValue, widget, b"V")
        state = _string(raw.FPDFAnnot_GetStringValue, widget, b"AS")
        if kind in (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON) or (kind <= 0 and state):
            is_ticked = state != "Off" if state else value not in ("", "Off") and kind == raw.FPDF_FORMFIELD_CHECKBOX
            self.entries.append(FormValue(marks.box(is_ticked), box))
        elif kind in (raw.FPDF_FORMFIELD_COMBOBOX, raw.FPDF_FORMFIELD_LISTBOX):
            chosen = [
                _string(raw.FPDFAnnot_GetOptionLabel, self._form, widget, index)
                for index in range(raw.FPDFAnnot_GetOptionCount(self._form, widget))
                if raw.FPDFAnnot_IsOptionSelected(self._form, widget, index)
            ]
            self.entries.append(FormValue(", ".join(chosen) or value, box))
        elif kind == raw.FPDF_FORMFIELD_SIGNATURE:
            is_signed = raw.FPDFAnnot_HasKey(widget, b"V")
            self.entries.append(FormValue(marks.not_read("signature") * is_signed, box, prefers_drawn=True))
        elif kind <= 0 or not raw.FPDFAnnot_GetFormFieldFlags(self._form, widget) & _PASSWORD_OR_BUTTON:
            is_formatted = bool(value and raw.FPDFAnnot_HasKey(widget, b"AA"))
            self.entries.append(FormValue(value, box, prefers_drawn=is_formatted or not value))


def _box(across: list[float], up: list[float]) -> Box:
    return Box(min(across), max(up), max(across), min(up))


def _string(get: Callable[..., int], *arguments: Any) -> str:
    buffer = ctypes.create_string_buffer(size := get(*arguments, None, 0))
    get(*arguments, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return " ".join(buffer.raw[:-2].decode("utf-16-le", "replace").split())


def drawn_ticks(boxes: list[tuple[Box, bool]], lines: list[Line]) -> list[FormValue]:
    """The boxes of a form that was printed to PDF. With none ticked, they may as well be bullets."""
    entries = []
    for box, is_ticked in boxes:
        level = [word for line in lines if _is_level(box, line) for word in line.words]
        inside = [word for word in level if box.left < (word.left + word.right) / 2 < box.right]
        is_labelled = any(_distance(word, box) < 2 * box.width for word in level if word not in inside)
        if is_labelled and all(_TICK.fullmatch(word.text) for word in inside):
            entries.append(FormValue(marks.box(is_ticked or bool(inside)), box))
    return entries if any(entry.text == marks.box(True) for entry in entries) else []


def filled_in(blank: list[Line], entries: list[FormValue]) -> list[Line]:
    """The lines with each entry beside its label, which is the text level with it or else the text just above."""
    added: dict[int, list[Word]] = {}
    own: list[Line] = []
    blank = _without_printed_boxes(blank, [entry.box for entry in entries if entry.text in _BOXES])
    for entry in sorted((entry for entry in entries if entry.text), key=lambda entry: entry.box.left):
        box = entry.box
        others = [other.box for other in entries if other is not entry]
        if place := _place(entry, blank, others):
            added.setdefault(place[0], []).append(place[1])
        elif row := next((line for line in own if _is_level(box, line)), None):
            own[own.index(row)] = row.having([*row.words, Word(entry.text, box.left, box.left + box.width / 2)])
        else:
            own.append(_own_line(entry))
    lines = [
        line.having(sorted(line.words + added[index], key=lambda word: word.left)) if index in added else line
        for index, line in enumerate(blank)
    ]
    for line in sorted(own, key=lambda line: -line.top):
        above = [(other.bottom, -index) for index, other in enumerate(lines) if other.bottom > line.bottom]
        lines.insert(1 - min(above)[1] if above else 0, line)
    return lines


def _own_line(entry: FormValue) -> Line:
    box = entry.box
    return Line(
        [Word(entry.text, box.left, box.left + box.width / 2)], box.top, max(box.bottom, box.top - 14), entry.text
    )


def _without_printed_boxes(lines: list[Line], boxes: list[Box]) -> list[Line]:
    kept = []
    for line in lines:
        level = [box for box in boxes if _is_level(box, line)]
        words = [
            word
            for word in line.words
            if len(word.text) > 1 or not any(box.left < (word.left + word.right) / 2 < box.right for box in level)
        ]
        kept += [line] if words == line.words else [line.having(words)] * bool(words)
    return kept


def _place(entry: FormValue, lines: list[Line], others: list[Box]) -> tuple[int, Word] | None:
    """The index of the entry's line, and the entry as a word of it."""
    box = entry.box
    level = [(index, word) for index, line in enumerate(lines) if _is_level(box, line) for word in line.words]
    if entry.text in _BOXES:
        nearest = min(level, key=lambda each: _distance(each[1], box), default=None)
        return (nearest[0], Word(entry.text, box.left, box.right)) if nearest else None
    # A caption may be printed within the field.
    before = [(index, word) for index, word in level if word.left < box.left or word.right < box.right]
    label = min(before, key=lambda each: (_distance(each[1], box), -lines[each[0]].top, -each[1].left), default=None)
    is_shared = label and any(label[1].right <= other.left < box.left and _overlap(other, box) for other in others)
    is_in_a_grid = any(abs(other.left - box.left) < 2 and abs(box.bottom - other.top) < 6 for other in others)
    if (not label or is_shared) and not is_in_a_grid:
        for index, line in enumerate(lines):
            if -line.height / 2 < line.bottom - box.top < line.height:
                for cell in cells_of(line):
                    if abs(cell.left - box.left) < line.height:
                        return index, Word(entry.text, cell.right, cell.right)
    if label := label or min(level, key=lambda each: _distance(each[1], box), default=None):
        left = max(box.left, label[1].left) if before else box.left
        return label[0], Word(entry.text, left, left + box.width / 2)
    return None


def _is_level(box: Box, line: Line) -> bool:
    return box.bottom < (line.top + line.bottom) / 2 < box.top or line.bottom < box.middle[1] < line.top


def _overlap(one: Box, other: Box) -> bool:
    return one.bottom < other.middle[1] < one.top


def _distance(word: Word, box: Box) -> float:
    return max(box.left - word.right, word.left - box.right, 0)
