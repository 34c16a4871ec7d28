"""Scans and pictures of text, through the real OCR."""

import asyncio

import pytest
from PIL import Image
from reportlab.lib.utils import ImageReader

from fanfold.core.errors import RowError
from fanfold.documents import formats, limits
from fanfold.documents.parse import parse
from fanfold.documents.parse.extract import close_extractors, extract
from tests.documents.making import pdf, saved
from tests.documents.parse.originals import SIBLINGS, words_picture
from tests.documents.parse.test_mail import eml

METER = words_picture("Meter 48,250", size=(400, 120), letters=32)


@pytest.fixture(autouse=True, scope="module")
def no_process_is_left():
    yield
    asyncio.run(close_extractors())


def fax(*pages):
    first, *others = (page.copy() for page in pages)
    return saved(first, "TIFF", save_all=True, append_images=others)


@pytest.mark.parametrize("name", ["lease.docx", "lease.doc", "lease.odt", "lease.rtf", "lease.epub", "deck.ppt"])
def test_the_words_of_a_picture_stand_in_its_place(name):
    fields = parse(formats.format_of(name), (SIBLINGS / name).read_bytes(), ocr=True)
    assert ": Meter 48,250]" in fields["text"]
    assert not [part for part in fields.get("unread", ()) if part["what"].startswith("picture")]


def test_an_attached_picture_is_read():
    assert parse("eml", eml(("a", saved(METER, "PNG"))), ocr=True)["text"].endswith("[Attachment: a]\nMeter 48,250")


@pytest.mark.parametrize("turn", [90, *(pytest.param(turn, marks=pytest.mark.full) for turn in (0, 180, 270))])
def test_a_picture_in_a_pdf_is_found_on_a_page_that_is_turned(turn):
    def page(canvas):
        canvas.setPageRotation(turn)
        canvas.drawString(50, 300, "The reading is shown below.")
        canvas.drawImage(ImageReader(METER), 50, 100, 120, 36)

    assert (
        parse("pdf", pdf(page), ocr=True)["text"] == "The reading is shown below.\n[Words in a picture: Meter 48,250]"
    )


@pytest.mark.parametrize("turn", [90, 180, 270])
def test_a_page_that_was_scanned_on_its_side_or_upside_down_is_read(turn):
    lines = ["The buyer shall pay", "48,250 euros in June."]
    page = words_picture(*lines, size=(360, 150), letters=28).rotate(turn, expand=True)
    assert parse("image", saved(page, "PNG"), ocr=True)["text"].splitlines() == lines


def test_a_table_that_was_scanned_askew_keeps_its_cells():
    rows = [("Item", "Debit", "Credit"), ("Rent", "800.00", ""), ("Refund", "", "120.00"), ("Power", "64.10", "")]
    table = words_picture(*(list(zip((30, 280, 530), row, strict=True)) for row in rows), size=(700, 260), letters=24)
    fields = parse("image", saved(table.rotate(2.5, Image.BICUBIC, fillcolor="white"), "PNG"), ocr=True)
    assert fields["text"].splitlines() == [f"| {' | '.join(row)} |" for row in rows]
    assert "images" not in fields


def test_a_fax_keeps_its_page_numbers_and_a_picture_with_no_words_goes_to_the_model():
    blank = Image.new("L", (100, 100), "grey")
    fields = parse("image", fax(blank, METER), ocr=True)
    assert fields["text"][fields["pages"][1] :] == "[Page 2]\nMeter 48,250"
    assert fields["unread"] == [{"what": "scanned page or picture", "page": 1}]
    assert len(parse("image", saved(blank, "PNG"), ocr=True)["images"]) == 1


@pytest.mark.full
async def test_each_page_has_time_of_its_own_up_to_the_limit_of_pages(monkeypatch):
    async def read(pages):
        return await extract({"$document": {"format": "image", "data": fax(*[METER] * pages)}}, ocr=True)

    monkeypatch.setattr(limits, "OCR_PICTURES", 2)
    assert (await read(2))["text"].count("48,250") == 2
    with pytest.raises(RowError, match="over 2 pages or pictures"):
        await read(3)
    monkeypatch.setattr(limits, "OCR_PICTURES", 500)
    monkeypatch.setattr(limits, "EXTRACTION_SECONDS", 1)
    monkeypatch.setattr(limits, "OCR_SECONDS", 0.001)
    with pytest.raises(RowError, match=r"longer than the limit of 1\.\d+ seconds"):
        await read(400)
