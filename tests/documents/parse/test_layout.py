"""What a reader sees on the page, where the file stores something else."""

import io

import docx
import openpyxl
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from PIL import Image
from reportlab.lib.utils import ImageReader

from fanfold.documents.parse import Unreadable, parse
from tests.documents.making import SCAN, fields_of, pdf, save, saved


def read_page(*pieces, turned=False):
    """Each piece is (left, line, text), in the order of drawing."""

    def draw(canvas):
        if turned:
            canvas.setPageRotation(90)
            canvas.transform(0, 1, -1, 0, 800, 0)
        for left, line, text in pieces:
            canvas.drawString(left, 550 - 14 * line, text)

    return parse("pdf", pdf(draw))["text"].splitlines()


def column(left, name, lines=range(2, 7)):
    return [(left, line, f"{name} goes on at {line}") for line in lines]


def texts(*pieces):
    return [text for _, _, text in pieces]


TITLE, FOOTER = (50, 0, "A title that is long enough to reach across both of the columns"), (50, 35, "Page one")


@pytest.mark.parametrize("count", [2, 3])
def test_columns_are_read_one_after_another_in_whatever_order_they_are_drawn(count):
    body = [piece for at in range(count) for piece in column(50 + 180 * at, f"part{at}")]
    across = sorted(body, key=lambda piece: piece[1])
    for drawn in (body, across):
        for page in (
            [TITLE, *drawn, FOOTER],
            [FOOTER, TITLE, *drawn],
            [*drawn, FOOTER, TITLE],
            [TITLE, FOOTER, *drawn],
        ):
            assert read_page(*page) == texts(TITLE, *body, FOOTER)


def test_a_column_of_any_length_is_whole_when_drawn_across():
    body = column(50, "left", range(2, 9)) + column(320, "right", range(2, 6))
    assert read_page(*sorted(body, key=lambda piece: piece[1])) == texts(*body)


@pytest.mark.parametrize(
    "page",
    [
        column(50, "left", [0, 1, 12, 13]) + column(320, "right", [0, 1, 12, 13]),
        [(50, 0, "Bill to:"), (50, 1, "Millbrook Dairy"), (320, 0, "Ship to:"), (320, 1, "North Quay")],
        [(50, 0, "and so it ends"), (50, 1, "as follows:"), *column(320, "right", range(3))],
    ],
)
def test_what_is_drawn_in_reading_order_stays_so(page):
    assert read_page(*page) == texts(*page)


def test_a_turned_page_is_not_rearranged():
    page = column(50, "line", [0, 8, 16])
    assert read_page(*page, turned=True) == texts(*page)


def test_a_table_of_sentences_is_not_taken_for_columns():
    rows = [(f"The fault number {n} was found", f"We mended it on day {n}") for n in range(6)]
    page = [(left, line, text) for line, row in enumerate(rows) for left, text in zip((50, 320), row, strict=True)]
    assert read_page(*page) == [" ".join(row) for row in rows]


def test_values_drawn_after_a_blank_form_stand_beside_their_labels():
    labels = [(50, line, text) for line, text in enumerate(("Invoice:", "Order:", "Amount due:"))]
    assert read_page(*labels, (200, 2, "184.50"), (200, 0, "A-17")) == ["Invoice: A-17", "Order:", "Amount due: 184.50"]


def test_an_empty_cell_of_a_pdf_table_keeps_its_place():
    rows = [("Item", "Debit", "Credit"), ("Rent, March", "1 200", ""), ("and April", "", ""), ("Sale", "", "300")]
    page = [(50 + 150 * at, line, text) for line, row in enumerate(rows) for at, text in enumerate(row) if text]
    assert read_page(*page) == [
        "| Item | Debit | Credit |",
        "| Rent, March | 1 200 |  |",
        "and April",
        "| Sale |  | 300 |",
    ]


def photograph(canvas):
    canvas.drawImage(ImageReader(Image.new("RGB", (60, 40), "teal")), 100, 300, 400, 300)


@pytest.mark.parametrize(("pages", "number"), [((SCAN, "One", "", "Two"), 1), (("One", photograph, "Two"), 2)])
def test_a_cover_or_a_photograph_is_marked_and_the_rest_is_read(pages, number):
    text = parse("pdf", pdf(*pages))["text"]
    assert f"[Page {number}]\n[This page is a picture, which was not read.]" in text
    assert text.endswith("Two")


@pytest.mark.parametrize(
    ("pages", "named"),
    [
        ((SCAN, "One", "Two", "Three", SCAN), "page 5 of 5"),
        ((SCAN, "Sent by fax"), "page 1 of 2"),
        ((photograph, photograph, "Notes"), "pages 1, 2 of 3"),
    ],
)
def test_pictures_that_may_hold_the_documents_words_still_fail_it(pages, named):
    with pytest.raises(Unreadable, match=named):
        parse("pdf", pdf(*pages))


def test_clauses_and_headings_have_the_numbers_that_word_shows():
    def scheme(number, *levels):
        inner = "".join(
            f'<w:lvl w:ilvl="{at}"><w:start w:val="1"/><w:numFmt w:val="{form}"/><w:lvlText w:val="{text}"/></w:lvl>'
            for at, (form, text) in enumerate(levels)
        )
        return parse_xml(f'<w:abstractNum {nsdecls("w")} w:abstractNumId="{number}">{inner}</w:abstractNum>')

    def put_in_list(element, numbered, level):
        place = element.get_or_add_pPr().get_or_add_numPr()
        place.get_or_add_ilvl().val, place.get_or_add_numId().val = level, numbered.numId

    document = docx.Document()
    rules = document.part.numbering_part.element
    rules.insert(0, scheme(90, ("upperRoman", "Part %1")))
    rules.insert(0, scheme(91, ("decimal", "%1."), ("decimal", "%1.%2"), ("lowerLetter", "(%3)")))
    parts, clauses, again = rules.add_num(90), rules.add_num(91), rules.add_num(91)
    again.add_lvlOverride(0).add_startOverride(7)
    put_in_list(document.styles["Heading 1"].element, parts, 0)
    document.add_heading("Terms", 1)
    for level in (0, 1, 2, 2, None, 1, 2, 0, 1):
        paragraph = document.add_paragraph("x")
        if level is not None:
            put_in_list(paragraph._p, clauses, level)
    document.add_heading("Annex", 1)
    for _ in range(2):
        put_in_list(document.add_paragraph("x")._p, again, 0)
    document.add_paragraph("x", style="List Number")
    document.add_paragraph("x", style="List Bullet")
    assert parse("docx", saved(document))["text"].replace(" x", "").split("\n\n") == [
        *("# Part I Terms", "1.", "1.1", "(a)", "(b)", "x", "1.2", "(a)", "2.", "2.1"),
        *("# Part II Annex", "7.", "8.", "1.", "-"),
    ]


def test_a_cell_whose_format_changes_its_meaning_is_read_as_shown(here):
    cases = [
        (0.125, "0.0%", "12.5%"),
        (0.07, "0%", "7%"),
        (1, "0%", "100%"),
        (-0.5, "0.00\\ %;[Red]-0.00\\ %", "-50%"),
        (5, '0"%"', "5%"),
        (21345678, "00000\\-0000", "02134-5678"),
        (42, '"INV-"0000', "INV-0042"),
        (123456, "000", "123456"),
        (1234.5, '#,##0.00 "€"', "1234.5 €"),
        (26.5 / 24, "[h]:mm", "26:30:00"),
    ]
    book = openpyxl.Workbook()
    book.active.append(["value"])
    for row, (value, form, _) in enumerate(cases, 2):
        book.active.cell(row, 1, value).number_format = form
    book.save(stream := io.BytesIO())
    read = fields_of(save(here / "a.xlsx", stream.getvalue()))
    assert [fields["value"] for fields in read] == [shown for _, _, shown in cases]
