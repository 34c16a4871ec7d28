"""PDF, through PDFium."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pypdfium2
from pypdfium2 import raw

from fanfold.documents import limits
from fanfold.documents.parse import OCR_ADVICE, Options, Unreadable, marks, ocr, paged
from fanfold.documents.parse.hyphens import mend_breaks
from fanfold.documents.parse.images import as_jpeg, is_icon
from fanfold.documents.parse.pdf_forms import Annotations, FormValue, drawn_ticks, filled_in
from fanfold.documents.parse.pdf_hidden import switch_off_hidden_text
from fanfold.documents.parse.pdf_lines import PageText
from fanfold.documents.parse.pdf_shapes import Box, Shapes, objects
from fanfold.documents.parse.reading_order import Line, in_reading_order, joined_text

_LONG_SIDE_PIXELS = 1568
# A scanner or a fax machine may stamp a line of real text on its picture of a page.
_STAMP_CHARACTERS = 100
_STRAY_CHARACTERS = 15
_SHARE_OF_A_MARGIN = 0.13
_PATHS_OF_OUTLINED_TEXT = 200
_SHARE_OF_PAPER = 0.35
_MOST_PICTURES_APART = 12


@dataclass(slots=True)
class _Page:
    text: str
    is_scanned: bool
    """Whether what it shows is missing from its text."""
    pictures: list[Box]
    unseen: list[str]
    """The marks for what only a picture of the page would show, other than its pictures."""
    is_garbled: bool = False


def read(data: bytes, options: Options) -> dict[str, Any]:
    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise Unreadable("The PDF is encrypted. Save a copy with no password.") from error
        raise Unreadable("The PDF is damaged, or the file is not a PDF.") from error
    with document:
        document.init_forms()
        pages = [_read_page(document, index) for index in range(len(document))]
        scanned = [index for index, page in enumerate(pages) if page.is_scanned]
        shown = _pages_to_show(len(pages), scanned) if options.page_images else []
        if options.ocr and len(scanned) > limits.OCR_PICTURES:
            raise Unreadable(
                f"The PDF has {len(scanned)} scanned pages, over the limit of {limits.OCR_PICTURES}. Split it."
            )
        if not options.ocr and not options.page_images:
            _refuse_scans(document, pages, scanned)
        images = [_render(document, index) for index in shown]
        texts = mend_breaks([page.text for page in pages])
        seen: dict[Box, bytes] = {}
        for index, page in enumerate(pages):
            rest = _what_is_not_text(document, index, page, seen, options)
            rest = [text for text in rest if index not in shown or not marks.unread_parts(text, ())]
            texts[index] = "\n".join([texts[index].strip(), *rest])
        if texts:
            texts[-1] = "\n\n".join([texts[-1], *_attached(document, options)])
    return paged(texts, "Page") | ({"images": images} if options.page_images else {})


def _refuse_scans(document: Any, pages: list[_Page], scanned: list[int]) -> None:
    if len(scanned) < sum(bool(page.text.strip()) and not page.is_scanned for page in pages):
        # In a document that is mostly text, a cover or a photograph is no more than any other illustration.
        scanned = [index for index in scanned if index and _looks_like_paper(document[index])]
    if scanned:
        numbers = ", ".join(str(index + 1) for index in scanned[:10]) + ", ..." * (len(scanned) > 10)
        which = f"page{'s' * (len(scanned) > 1)} {numbers} of {len(pages)}"
        raise Unreadable(
            f"The PDF is scanned: there is a picture but no readable text on {which}. {OCR_ADVICE}, "
            "or send its pages to a model that sees: documents: {pageImages: true}"
        )


def _looks_like_paper(page: Any) -> bool:
    """Whether much of what lies within the margins is light and without colour, as it is around writing."""
    picture = page.render(scale=200 / max(page.get_size())).to_pil().convert("RGB")
    inked = picture.convert("L").point(lambda shade: 255 * (shade < 250)).getbbox()
    pixels = picture.crop(inked).convert("HSV").tobytes()
    paper = sum(colour < 70 and light > 130 for colour, light in zip(pixels[1::3], pixels[2::3], strict=True))
    return bool(paper > _SHARE_OF_PAPER * len(pixels) / 3)


def _read_page(document: Any, index: int) -> _Page:
    page = document[index]
    try:
        shapes = Shapes(page)
        switch_off_hidden_text(page, shapes)
        characters = PageText(page)
        if _is_garbled(characters.plain):
            return _Page("", True, [], [], is_garbled=True)
        annotations = Annotations(document, page)
        drawn = characters.lines(shapes.rules, annotations.struck)
        ticks = drawn_ticks([(characters.upright(*box), ticked) for box, ticked in shapes.tick_boxes()], drawn)
        entries = [
            entry._replace(box=characters.upright(*entry.box))
            for entry in _as_drawn(document, index, annotations.entries, characters)
        ]
        lines = filled_in(drawn, entries or ticks) if entries or ticks else drawn
        read = in_reading_order(lines)
        if read == drawn and not characters.is_marked:
            text = characters.plain.replace("\r\n", "\n")
        else:
            text = "\n".join([joined_text(read), *characters.turned])
        is_scanned = _is_scanned(page, shapes, text, lines, characters.upright(*_edges(page)))
        pictures = [box for box in _merged(shapes.pictures) if not _is_read_already(box, page, lines, characters)]
        unseen = [marks.not_read("chart or drawing")] * (shapes.has_chart and not is_scanned)
        return _Page("\n".join([text.strip(), *annotations.remarks]), is_scanned, pictures, unseen)
    finally:
        page.close()


def _as_drawn(document: Any, index: int, entries: list[FormValue], blank: PageText) -> list[FormValue]:
    if not any(entry.prefers_drawn for entry in entries):
        return entries
    # What is drawn for an annotation is not text until the page is flattened and loaded again.
    page = document[index]
    raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
    page.close()
    page = document[index]
    printed = blank.places()
    added = {place: text for place, text in PageText(page).places().items() if place not in printed}
    page.close()

    def drawn(entry: FormValue) -> str:
        return " ".join("".join(text for place, text in added.items() if entry.box.holds(*place)).split())

    return [entry._replace(text=drawn(entry) or entry.text) if entry.prefers_drawn else entry for entry in entries]


def _is_garbled(text: str) -> bool:
    """A font with no map to Unicode draws words and yields codes."""
    letters = "".join(text[:1000].split())
    if letters.isprintable() and "\ufffd" not in letters:
        return False
    codes = sum(letter == "\ufffd" or unicodedata.category(letter) in ("Cc", "Co", "Cn") for letter in letters)
    return codes > max(len(letters) // 2, 10)


def _edges(page: Any) -> Box:
    left, bottom, right, top = page.get_bbox()
    return Box(left, top, right, bottom)


def _is_scanned(page: Any, shapes: Shapes, text: str, lines: list[Line], edges: Box) -> bool:
    share = sum(box.width * box.height for box in shapes.pictures) / (edges.width * edges.height or 1)
    if not text.strip():
        return share > 0.05 or shapes.paths > _PATHS_OF_OUTLINED_TEXT
    if share > 0.7 and len(text.strip()) < _STAMP_CHARACTERS:
        return True
    if share < 0.25 and shapes.paths <= _PATHS_OF_OUTLINED_TEXT:
        return False
    # Stamps and page numbers lie in the margins, however long they are. A figure has a caption below it.
    margin = edges.height * _SHARE_OF_A_MARGIN
    body = [line for line in lines if edges.bottom + margin < line.top and line.bottom < edges.top - margin]
    return sum(len(line.text) for line in body) < _STRAY_CHARACTERS and _looks_like_paper(page)


def _merged(pictures: list[Box]) -> list[Box]:
    """One picture is often stored as strips, or as layers."""
    merged: list[Box] = []
    for box in pictures:
        last = merged[-1] if merged else None
        if last and max(box.left - last.right, last.left - box.right, box.bottom - last.top, last.bottom - box.top) < 1:
            box = _around([merged.pop(), box])
        merged.append(box)
    merged = [box for box in merged if not is_icon(box.width, box.height)]
    return merged if len(merged) <= _MOST_PICTURES_APART else [_around(merged)]


def _around(boxes: list[Box]) -> Box:
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return Box(min(lefts), max(tops), max(rights), min(bottoms))


def _is_read_already(picture: Box, page: Any, lines: list[Line], characters: PageText) -> bool:
    """A scan that has been through OCR has its words over it, in letters that are not shown."""
    area = characters.upright(*picture)
    if not any(area.holds(line.words[0].left + 1, line.bottom + 1) for line in lines):
        return False
    modes = [raw.FPDFTextObj_GetTextRenderMode(item) for item, _, _ in objects(page, texts=True)]
    return modes.count(raw.FPDF_TEXTRENDERMODE_INVISIBLE) * 2 > len(modes)


def _what_is_not_text(document: Any, index: int, page: _Page, seen: dict[Box, bytes], options: Options) -> list[str]:
    if not page.is_scanned and not page.pictures:
        return page.unseen
    if page.is_scanned and not options.ocr:
        return [marks.PICTURE_PAGE]
    drawn = document[index]
    try:
        edges = _edges(drawn)
        if options.ocr and not page.is_garbled:
            # The page's own text is known exactly, and must not come twice.
            for item, _, _ in objects(drawn, texts=True):
                raw.FPDFPageObj_SetIsActive(item, False)
        if page.is_scanned:
            return [ocr.read_words(_cut_out(drawn, edges), options) or marks.PICTURE_PAGE]
        texts = []
        for box in page.pictures:
            picture = _cut_out(drawn, box) if options.ocr else None
            look = picture.resize((64, 64)).tobytes() if picture else b""
            # A logo stands in the same place on each page.
            is_small = box.width * box.height < edges.width * edges.height / 20
            if seen.get(box) == look and (is_small or picture):
                continue
            seen[box] = look
            if picture and (words := ocr.read_words(picture, options)):
                texts.append(marks.words_in_picture(words))
            elif box.width * box.height > 0.7 * edges.width * edges.height:
                texts.append(marks.not_read("scan or picture that fills the page"))
            else:
                texts.append(marks.picture())
        return texts + page.unseen
    finally:
        drawn.close()


def _cut_out(page: Any, box: Box) -> Any:
    edges = _edges(page)
    # Left, bottom, right and top, of the page as it is shown.
    margins = [box.left - edges.left, box.bottom - edges.bottom, edges.right - box.right, edges.top - box.top]
    turns = page.get_rotation() // 90
    crop = [max(margin, 0) for margin in margins[turns:] + margins[:turns]]
    width, height = page.get_width() - crop[0] - crop[2], page.get_height() - crop[1] - crop[3]
    if min(width, height) < 2:
        return None
    scale = min(ocr.LONG_SIDE_PIXELS / max(width, height), 4)
    return page.render(scale=scale, crop=crop, draw_annots=False, may_draw_forms=False).to_pil()


def _attached(document: Any, options: Options) -> Iterator[str]:
    if document.get_formtype() == raw.FORMTYPE_XFA_FULL:
        yield marks.not_read("XFA form")
    if count := document.count_attachments():
        # Its libraries take longer to import than most PDFs take to read.
        from fanfold.documents.parse.attachments import attachment_text

        for attached in map(document.get_attachment, range(count)):
            try:
                content = bytes(attached.get_data())
            except pypdfium2.PdfiumError:
                content = b""
            yield attachment_text(attached.get_name(), content, options)


def _pages_to_show(count: int, scanned: list[int]) -> list[int]:
    chosen = list(range(count)) if count <= limits.PAGE_IMAGES else scanned
    if len(chosen) > limits.PAGE_IMAGES:
        raise Unreadable(f"The PDF has {len(chosen)} scanned pages, over the limit of {limits.PAGE_IMAGES}. Split it.")
    return chosen


def _render(document: Any, index: int) -> dict[str, str]:
    page = document[index]
    picture = page.render(scale=_LONG_SIDE_PIXELS / max(page.get_size())).to_pil()
    page.close()
    return as_jpeg(picture) | {"name": f"page {index + 1}"}
