"""PDF, through PDFium."""

from __future__ import annotations

import itertools
import unicodedata
from typing import Any

import pypdfium2
from pypdfium2 import raw

from fanfold.documents import limits
from fanfold.documents.parse import Unreadable, paged
from fanfold.documents.parse.reading_order import page_text

_LONG_SIDE_PIXELS = 1568
# A scanner or a fax machine may stamp a line of real text on its picture of a page.
_STAMP_CHARACTERS = 100
_PATHS_OF_OUTLINED_TEXT = 200
_SHARE_OF_PAPER = 0.35
_PICTURE_MARK = "[This page is a picture, which was not read.]"


def read(data: bytes, page_images: bool) -> dict[str, Any]:
    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise Unreadable("The PDF is encrypted. Save a copy with no password.") from error
        raise Unreadable("The PDF is damaged, or the file is not a PDF.") from error
    with document:
        document.init_forms()
        pages = [_read_page(document, index) for index in range(len(document))]
        scanned = [index for index, (_, is_scanned) in enumerate(pages) if is_scanned]
        texts = [text for text, _ in pages]
        if page_images:
            return paged(texts, "Page") | {"images": _render(document, scanned)}
        typed = sum(bool(text.strip()) for text, is_scanned in pages if not is_scanned)
        if len(scanned) < typed:
            # In a document that is mostly text, a cover or a photograph is no more than any other illustration.
            for index in [index for index in scanned if index == 0 or not _looks_like_paper(document[index])]:
                texts[index] = f"{texts[index].strip()}\n{_PICTURE_MARK}"
                scanned.remove(index)
    if scanned:
        numbers = ", ".join(str(index + 1) for index in scanned[:10]) + ", ..." * (len(scanned) > 10)
        which = f"page{'s' * (len(scanned) > 1)} {numbers} of {len(pages)}"
        raise Unreadable(
            f"The PDF is scanned: there is a picture but no readable text on {which}. "
            "Run OCR on it, or have the job send its pages to a model that sees: documents: {pageImages: true}"
        )
    return paged(texts, "Page")


def _looks_like_paper(page: Any) -> bool:
    """Whether much of what lies within the margins is light and without colour, as it is around writing."""
    picture = page.render(scale=200 / max(page.get_size())).to_pil().convert("RGB")
    page.close()
    inked = picture.convert("L").point(lambda shade: 255 * (shade < 250)).getbbox()
    pixels = picture.crop(inked).convert("HSV").tobytes()
    paper = sum(colour < 70 and light > 130 for colour, light in zip(pixels[1::3], pixels[2::3], strict=True))
    return bool(paper > _SHARE_OF_PAPER * len(pixels) / 3)


def _read_page(document: Any, index: int) -> tuple[str, bool]:
    """A page's text, and whether what it shows is missing from that text."""
    page = document[index]
    # What was typed into a form is not part of the page until it is flattened and loaded again.
    if document.formenv and raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY) == raw.FLATTEN_SUCCESS:
        page.close()
        page = document[index]
    try:
        text = page_text(page)
        if _is_garbled(text):
            return "", True
        return text, len(text.strip()) < _STAMP_CHARACTERS and _is_picture(page, has_text=bool(text.strip()))
    finally:
        page.close()


def _is_garbled(text: str) -> bool:
    """A font with no map to Unicode draws words and yields codes."""
    letters = "".join(text[:1000].split())
    codes = sum(letter == "\ufffd" or unicodedata.category(letter) in ("Cc", "Co", "Cn") for letter in letters)
    return codes > max(len(letters) // 2, 10)


def _is_picture(page: Any, *, has_text: bool) -> bool:
    covered, paths = 0.0, 0
    for item in itertools.islice(page.get_objects(), 10_000):
        paths += item.type == raw.FPDF_PAGEOBJ_PATH
        if item.type == raw.FPDF_PAGEOBJ_IMAGE:
            covered += _area(item)
    share = covered / (page.get_width() * page.get_height() or 1)
    return share > 0.7 if has_text else share > 0.05 or paths > _PATHS_OF_OUTLINED_TEXT


def _area(item: Any) -> float:
    """An image is a unit square under its own matrix and those of the forms around it."""
    area = 1.0
    while item is not None:
        a, b, c, d, _, _ = item.get_matrix().get()
        area *= abs(a * d - b * c)
        item = item.container
    return area


def _render(document: Any, scanned: list[int]) -> list[Any]:
    from fanfold.documents.parse.images import as_jpeg

    chosen = range(len(document)) if len(document) <= limits.PAGE_IMAGES else scanned
    if len(chosen) > limits.PAGE_IMAGES:
        raise Unreadable(f"The PDF has {len(chosen)} scanned pages, over the limit of {limits.PAGE_IMAGES}. Split it.")
    images = []
    for index in chosen:
        page = document[index]
        picture = page.render(scale=_LONG_SIDE_PIXELS / max(page.get_size())).to_pil()
        images.append(as_jpeg(picture) | {"name": f"page {index + 1}"})
        page.close()
    return images
