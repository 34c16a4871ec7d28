"""What a PDF shows besides plain lines: forms, marks, broken words, pictures and scans."""

import io

import pypdfium2
import pytest
from PIL import Image
from reportlab.lib.utils import ImageReader
from reportlab.pdfbase import pdfdoc
from reportlab.pdfbase.pdfmetrics import stringWidth

from fanfold.documents.parse import Unreadable, parse
from tests.documents.making import pdf, picture, saved


def lines_of(*pages, **options):
    return parse("pdf", pdf(*pages), **options)["text"].splitlines()


def annotate(canvas, kind, box, **more):
    entries = {"Type": "/Annot", "Subtype": f"/{kind}", "Rect": pdfdoc.PDFArray(box)}
    entries |= {key: pdfdoc.PDFString(value) if isinstance(value, str) else value for key, value in more.items()}
    canvas._addAnnotation(pdfdoc.PDFDictionary(entries))


def write(canvas, left, baseline, *pieces):
    """Each piece is its text, or its text and how far it is raised."""
    line = canvas.beginText(left, baseline)
    for piece in pieces:
        text, rise = (piece, 0) if isinstance(piece, str) else piece
        line.setFont("Helvetica", 8 if rise else 12)
        line.setRise(rise)
        line.textOut(text)
    line.setRise(0)
    line.setFont("Helvetica", 12)
    canvas.drawText(line)


def test_each_kind_of_field_stands_beside_its_label():
    def form(canvas):
        fields = canvas.acroForm
        for left, baseline, text in [
            *((50, 750, "Given name"), (200, 750, "Middle name"), (350, 750, "Family name")),
            *((50, 680, "Cover"), (50, 650, "Notes"), (50, 580, "Smoker"), (140, 580, "Yes"), (220, 580, "No")),
            *((50, 550, "Code"), (50, 520, "Signed at")),
        ]:
            canvas.drawString(left, baseline, text)
        for left, value in ((350, "Brook"), (200, ""), (50, "Mill")):
            fields.textfield(name=f"n{left}", value=value, x=left, y=725, width=130, height=20)
        fields.choice(name="c", value="2", options=[("Basic", "1"), ("Full", "2")], x=120, y=675, height=20)
        fields.textfield(name="t", value="Two\nlines", x=120, y=610, height=54, fieldFlags="multiline")
        for left, value in ((120, "yes"), (200, "no")):
            fields.radio(name="r", value=value, selected=value == "yes", x=left, y=577, size=14)
        fields.textfield(name="p", value="hunter", x=120, y=545, height=20, fieldFlags="password")
        fields.textfield(name="h", value="internal", x=300, y=545, height=20, annotationFlags="hidden")
        annotate(canvas, "FreeText", [120, 515, 220, 535], Contents="North Quay")
        annotate(canvas, "FreeText", [50, 400, 220, 420], Contents="Late by a week")
        annotate(canvas, "Text", [400, 400, 420, 420], Contents="Check this")
        annotate(canvas, "Ink", [50, 300, 200, 350])

    assert lines_of(form) == [
        *("Given name Mill Middle name Family name Brook", "Cover Full", "Notes Two lines", "Smoker ☒ Yes ☐ No"),
        *("Code", "Signed at North Quay", "Late by a week", "[Comment: Check this]", "[Not read: handwriting]"),
    ]


def test_a_grid_of_fields_is_a_table():
    def form(canvas):
        for line, row in enumerate([("Item", "Debit", "Credit"), ("Rent", "800", ""), ("Sale", "", "120")]):
            for column, text in enumerate(row):
                place = {"x": 50 + 150 * column, "y": 750 - 22 * line}
                if line:
                    canvas.acroForm.textfield(name=f"f{line}{column}", value=text, height=20, **place)
                else:
                    canvas.drawString(text=text, **place)

    assert lines_of(form) == ["| Item | Debit | Credit |", "| Rent | 800 |  |", "| Sale |  | 120 |"]


def test_a_form_that_was_flattened_keeps_its_values_and_ticks():
    def form(canvas):
        for line, label in enumerate(("Company", "Former name", "Town", "Insured")):
            canvas.drawString(50, 750 - 30 * line, label)
        for left, label in ((220, "Yes"), (300, "No")):
            canvas.drawString(left, 600, label)
            canvas.acroForm.checkbox(name=label, checked=label == "No", x=left - 20, y=597, size=14)
        for line, value in ((2, "Eastwick"), (0, "Millbrook Dairy"), (3, "Since 2019")):
            canvas.acroForm.textfield(name=f"f{line}", value=value, x=150, y=745 - 30 * line, height=20)

    document = pypdfium2.PdfDocument(pdf(form))
    document.init_forms()
    document[0].flatten()
    assert parse("pdf", saved(document))["text"].splitlines() == [
        *("Company Millbrook Dairy", "Former name", "Town Eastwick", "Insured Since 2019", "☐ Yes ☒ No")
    ]


def test_boxes_that_a_browser_printed_keep_their_ticks_and_round_bullets_are_not_boxes():
    def page(canvas, is_form=True):
        for line, label in enumerate(("Flood", "Theft")):
            canvas.drawString(70, 750 - 20 * line, label)
            canvas.roundRect(50, 749 - 20 * line, 10, 10, 2)
            canvas.drawString(70, 650 - 20 * line, ("Yes", "No")[line])
            canvas.circle(55, 654 - 20 * line, 5)
        if is_form:
            canvas.lines([(52, 754, 55, 751), (55, 751, 59, 758)])
            canvas.circle(55, 634, 3, fill=1)

    assert lines_of(page) == ["☒ Flood", "☐ Theft", "☐ Yes", "☒ No"]
    assert lines_of(lambda canvas: page(canvas, is_form=False)) == ["Flood", "Theft", "Yes", "No"]


START = 50 + stringWidth("Pay ", "Helvetica", 12)
END = START + stringWidth("1,400 euros", "Helvetica", 12)


@pytest.mark.parametrize(
    ("draw", "is_struck"),
    [
        (lambda canvas: canvas.line(START, 754, END, 754), True),
        (lambda canvas: canvas.rect(START, 753, END - START, 0.7, stroke=0, fill=1), True),
        (lambda canvas: canvas.lines([(START, 754, END, 754), (50, 100, 500, 100)]), True),
        (lambda canvas: annotate(canvas, "StrikeOut", [START, 747, END, 761]), True),
        (lambda canvas: canvas.line(START, 748.5, END, 748.5), False),
        (lambda canvas: canvas.line(10, 754, 590, 754), False),
        (lambda canvas: annotate(canvas, "Highlight", [START, 747, END, 761]), False),
    ],
)
def test_a_line_through_words_strikes_them_out_and_no_other_does(draw, is_struck):
    def page(canvas):
        canvas.drawString(50, 750, "Pay 1,400 euros 900.")
        draw(canvas)

    assert lines_of(page) == ["Pay ~~1,400 euros~~ 900." if is_struck else "Pay 1,400 euros 900."]


@pytest.mark.parametrize(
    ("pieces", "shown"),
    [
        (("5 × 10", ("-3", 4), " m"), "5 × 10<sup>-3</sup> m"),
        (("(10", ("6", 4), "), then"), "(10<sup>6</sup>), then"),
        (("2", ("10", 4)), "2<sup>10</sup>"),
        (("$250", ("a", 4), " each"), "$250<sup>a</sup> each"),
        ((("1", 4), "500 were sold"), "<sup>1</sup>500 were sold"),
        (("101", ("2", -2), " is five"), "101<sub>2</sub> is five"),
        (("H", ("2", -2), "O on the 1", ("st", 4), " day"), "H2O on the 1st day"),
    ],
)
def test_what_is_raised_or_lowered_does_not_run_into_a_number(pieces, shown):
    assert lines_of(lambda canvas: write(canvas, 50, 750, *pieces)) == [shown]


@pytest.mark.parametrize("quarters", range(4))
def test_a_table_keeps_its_cells_with_a_footnote_mark_a_watermark_and_any_way_up(quarters):
    def page(canvas):
        canvas.translate(300, 400)
        canvas.rotate(90 * quarters)
        for line, row in enumerate([("Item", "Debit", "Credit"), ("Rent", "800", "5"), ("Sale", "", "120")]):
            for column, text in enumerate(row):
                write(canvas, 150 * column - 200, -16 * line, text, *[("1", 4)] * (text == "800"))
        canvas.rotate(45)
        canvas.drawString(0, 100, "DRAFT")

    assert lines_of(page) == [
        "| Item | Debit | Credit |",
        "| Rent | 800<sup>1</sup> | 5 |",
        "| Sale |  | 120 |",
        "DRAFT",
    ]


@pytest.mark.parametrize(
    ("broken", "elsewhere", "whole"),
    [
        ("termi-\nnation", "", "termination"),
        ("third-\nparty", "", "third-party"),
        ("self-\nemployed", "", "self-employed"),
        ("Anglo-\nSaxon", "", "Anglo-Saxon"),
        ("COVID-\n19", "", "COVID-19"),
        ("state-of-\nthe-art", "", "state-of-the-art"),
        ("re-\nsign", "They re-sign.", "re-sign"),
        ("in-\ncome", "Income may come in.", "income"),
    ],
)
def test_a_word_that_is_broken_at_the_end_of_a_line_is_whole(broken, elsewhere, whole):
    assert f"A {whole} clause" in lines_of(f"A {broken} clause", elsewhere)


def test_a_picture_is_marked_on_its_page_and_a_logo_once():
    def page(canvas, has_figure=False):
        canvas.drawString(50, 600, "The pump is shown here.")
        canvas.drawImage(ImageReader(picture()), 480, 720, 80, 60)
        canvas.drawImage(ImageReader(picture()), 30, 600, 10, 10)
        if has_figure:
            canvas.drawImage(ImageReader(picture()), 50, 150, 500, 400)

    content = pdf(page, page, lambda canvas: page(canvas, has_figure=True))
    assert parse("pdf", content)["unread"] == [{"what": "picture", "page": 1}, {"what": "picture", "page": 3}]
    assert "unread" not in parse("pdf", content, page_images=True)


def scan_in_margins(canvas):
    canvas.drawImage(ImageReader(picture()), 100, 130, 400, 560)
    canvas.drawString(280, 40, "Page 7 of 30")


def scan_with_stamps(canvas):
    canvas.drawImage(ImageReader(picture()), 0, 0, 600, 800)
    canvas.drawString(20, 785, "Filed with the registry of the harbour court on 3 March, as exhibit 14 of 22")
    canvas.rotate(90)
    canvas.drawString(200, -20, "Envelope 00000000-1111-2222-3333-444444444444")


@pytest.mark.parametrize("page", [scan_in_margins, scan_with_stamps])
def test_a_scan_does_not_pass_as_its_stamp_or_its_page_number(page):
    with pytest.raises(Unreadable, match="page 2 of 2"):
        lines_of("A cover letter.", page)


def test_a_scan_that_has_been_through_ocr_is_read_with_no_mark():
    def page(canvas):
        canvas.drawImage(ImageReader(picture()), 0, 0, 600, 800)
        canvas.drawString(50, 500, "Paid in full " * 9, mode=3)

    assert set(parse("pdf", pdf(page))) == {"text", "pages"}


def test_shaded_cells_and_highlighted_lines_are_not_a_chart():
    def page(canvas):
        canvas.setFillColor("yellow")
        for line, width in enumerate((400, 380, 390, 120)):
            canvas.rect(50, 700 - 14 * line, width, 14, stroke=0, fill=1)
            canvas.rect(50 + 100 * line, 400, 100, 20, fill=1)
        canvas.roundRect(50, 100, 300, 200, 20)
        canvas.drawString(50, 750, "Terms")

    assert lines_of(page) == ["Terms"]


def test_a_file_attached_to_a_pdf_is_read_or_named():
    document = pypdfium2.PdfDocument(pdf("See the annex."))
    Image.new("L", (9, 9)).save(photo := io.BytesIO(), "PNG")
    for name, content in (("annex", pdf("Twelve crates.")), ("photo.png", photo.getvalue())):
        document.new_attachment(name).set_data(content)
    fields = parse("pdf", saved(document))
    assert "[Attachment: annex]\nTwelve crates." in fields["text"]
    assert fields["unread"] == [{"what": "attachment: photo.png", "page": 1}]


@pytest.mark.parametrize("quarters", range(2))
def test_text_that_is_not_shown_is_left_out_and_white_letters_that_show_are_read(quarters):
    def page(canvas):
        canvas.setPageRotation(90 * quarters)
        canvas.drawString(50, 500, "Terms")
        canvas.drawString(50, 480, "Not drawn", mode=3)
        canvas.rect(40, 395, 200, 20, fill=1)
        canvas.setFillGray(0.85)
        canvas.rect(40, 345, 200, 20, fill=1)
        canvas.setFillColor("white")
        for baseline, text in ((450, "On white"), (400, "On black"), (350, "On grey")):
            canvas.drawString(50, baseline, text)
        canvas.drawString(50, 300, "Outlined", mode=2)
        canvas.setFillColor("black", alpha=0)
        canvas.drawString(50, 250, "Clear")
        canvas.drawString(50, 200, "Spells a drawing")
        canvas.setLineWidth(30)
        canvas.rect(40, 205, 160, -60)

    assert lines_of(page) == ["Terms", "On black", "On grey", "Outlined", "Spells a drawing"]


HEIGHTS = [420, 480, 450, 560, 530, 590]


def pie(canvas):
    for start, extent in ((0, 100), (100, 160), (260, 100)):
        canvas.wedge(100, 400, 300, 600, start, extent, fill=1)


def line_in_pieces(canvas):
    for at in range(5):
        canvas.line(100 + 50 * at, HEIGHTS[at], 150 + 50 * at, HEIGHTS[at + 1])


def curve(canvas):
    path = canvas.beginPath()
    path.moveTo(100, 400)
    for at in range(100):
        path.lineTo(100 + 3 * at, 400 + at + at % 3)
    canvas.drawPath(path)


def bars_as_one_path(canvas):
    path = canvas.beginPath()
    for at, height in enumerate(HEIGHTS):
        path.rect(100 + 40 * at, 400, 25, height - 400)
    canvas.drawPath(path, fill=1)


def dots(canvas):
    for at in range(25):
        canvas.circle(100 + 11 * at, 400 + 37 * at % 170, 2.5, fill=1)


@pytest.mark.parametrize("draw", [pie, line_in_pieces, curve, bars_as_one_path, dots])
def test_each_kind_of_chart_is_marked(draw):
    def page(canvas):
        canvas.drawString(50, 750, "Sales")
        draw(canvas)

    assert lines_of(page) == ["Sales", "[Not read: chart or drawing]"]


def test_a_price_that_is_struck_out_aslant_is_marked():
    def page(canvas):
        canvas.drawString(50, 620, "Fee 1,400 now 900")
        canvas.line(73, 618, 105, 630)

    assert lines_of(page) == ["Fee ~~1,400~~ now 900"]


def test_a_hidden_passage_is_left_out_of_a_page_that_is_drawn_word_by_word():
    def page(canvas):
        for at in range(900):
            is_hidden = 401 <= at < 409
            canvas.setFillGray(1 if is_hidden else 0)
            canvas.drawString(20 + at % 18 * 30, 750 - at // 18 * 14, "hire" if is_hidden else "quay")

    assert " ".join(lines_of(page)).split() == ["quay"] * 892
