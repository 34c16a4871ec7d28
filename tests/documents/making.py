"""Files in real formats, made by other libraries than those that read them, and short ways to read them."""

import io

import docx
import pptx
from PIL import Image, ImageDraw
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from pptx.util import Inches
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

from fanfold.documents.read.rows import ReadOptions, ReadReport, read_rows

SCAN = object()


def read(*inputs, **options):
    report = ReadReport()
    return list(read_rows([str(given) for given in inputs], ReadOptions.parse(options), report)), report.notes


def fields_of(*inputs, **options):
    return [row.fields for row in read(*inputs, **options)[0]]


def ids_of(*inputs, **options):
    return [row.id for row in read(*inputs, **options)[0]]


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def saved(document, *arguments, **options):
    stream = io.BytesIO()
    document.save(stream, *arguments, **options)
    return stream.getvalue()


def picture(size=(300, 400)):
    image = Image.new("RGB", size, "white")
    ImageDraw.Draw(image).text((20, 20), "Paid in full", fill="black")
    return image


def pdf(*pages, **options):
    """Each page is its text, SCAN, or a function that draws it."""
    stream = io.BytesIO()
    canvas = Canvas(stream, pagesize=(600, 800), **options)
    for page in pages:
        if page is SCAN:
            scan(canvas)
        elif callable(page):
            page(canvas)
        else:
            for number, line in enumerate(page.splitlines()):
                canvas.drawString(50, 750 - 14 * number, line)
        canvas.showPage()
    canvas.save()
    return stream.getvalue()


def scan(canvas):
    canvas.drawImage(ImageReader(picture()), 0, 0, 600, 800)


def contract():
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Contract C-2291"
    document.add_heading("Cold storage agreement", 1)
    document.add_paragraph("Harbour Cold Store keeps the goods of Millbrook Dairy at 4 °C.")
    document.add_heading("Charges", 2)
    table = document.add_table(3, 3)
    for row, texts in zip(
        table.rows,
        (("Site", "Service", "Per month"), ("North", "Storage", "€2,400"), ("", "Handling", "€350")),
        strict=True,
    ):
        for cell, text in zip(row.cells, texts, strict=True):
            cell.text = text
    table.cell(1, 0).merge(table.cell(2, 0))
    document.add_paragraph("Either party may end it with 60 days' notice.", style="List Bullet")
    return saved(document)


def slides():
    deck = pptx.Presentation()
    first = deck.slides.add_slide(deck.slide_layouts[5])
    first.shapes.title.text = "Delivery review"
    first.shapes.add_textbox(Inches(1), Inches(4), Inches(8), Inches(1)).text = "Next: a second van by March."
    first.shapes.add_textbox(Inches(1), Inches(2), Inches(8), Inches(1)).text = "Late deliveries fell to 4%."
    first.notes_slide.notes_text_frame.text = "The van costs €31,000."
    second = deck.slides.add_slide(deck.slide_layouts[5])
    second.shapes.title.text = "Routes"
    table = second.shapes.add_table(2, 2, Inches(1), Inches(2), Inches(4), Inches(1)).table
    for index, text in enumerate(("Route", "Stops", "Coast", "14")):
        table.cell(*divmod(index, 2)).text = text
    series = CategoryChartData()
    series.categories = ["Q1", "Q2"]
    series.add_series("Late", (9, 4))
    second.shapes.add_chart(XL_CHART_TYPE.COLUMN_CLUSTERED, Inches(1), Inches(4), Inches(4), Inches(3), series)
    return saved(deck)
