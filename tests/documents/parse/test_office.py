"""What Word, PowerPoint and their kin store in forms that LibreOffice does not write."""

import copy
import io
import struct
import zipfile

import docx
import openpyxl
import pptx
import pytest
from docx.oxml import parse_xml
from olefile import OleFileIO
from pptx.chart.data import CategoryChartData, XyChartData
from pptx.enum.chart import XL_CHART_TYPE
from pptx.util import Inches

from fanfold.documents.parse import Unreadable, parse
from tests.documents.making import saved
from tests.documents.parse.compound_files import compound_file
from tests.documents.parse.originals import NAMES, SIBLINGS, add, add_part, drawing, run

DIAGRAM = f"""<dgm:dataModel {NAMES}><dgm:ptLst><dgm:pt modelId="0" type="doc"/>
<dgm:pt modelId="2"><dgm:t><a:p><a:r><a:t>Stores</a:t></a:r></a:p></dgm:t></dgm:pt>
<dgm:pt modelId="1"><dgm:t><a:p><a:r><a:t>Board</a:t></a:r></a:p></dgm:t></dgm:pt></dgm:ptLst>
<dgm:cxnLst><dgm:cxn srcId="1" destId="2"/><dgm:cxn srcId="0" destId="1"/></dgm:cxnLst></dgm:dataModel>""".encode()
POWER = "<m:sSup><m:e><m:r><m:t>10</m:t></m:r></m:e><m:sup><m:r><m:t>n+1</m:t></m:r></m:sup></m:sSup>"
COMPATIBLE = 'xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006"'


def blocks(document):
    return parse("docx", saved(document))["text"].split("\n\n")


def blank_slide():
    deck = pptx.Presentation()
    return deck, deck.slides.add_slide(deck.slide_layouts[6])


def test_charts_diagrams_and_workbooks_in_word_give_their_data():
    shares = CategoryChartData(number_format="0%")
    shares.categories = ["North", "South"]
    shares.add_series("Late", (0.07, None))
    book = openpyxl.Workbook()
    book.active.append(["Crates", 12])
    document = docx.Document()
    chart = add_part(document, "chart.xml", "chart", shares.xml_bytes(XL_CHART_TYPE.PIE))
    add(document, run("Before") + drawing("chart", f'<c:chart r:id="{chart}"/>') + run("After"))
    diagram = add_part(document, "data.xml", "diagramData", DIAGRAM)
    add(document, drawing("diagram", f'<dgm:relIds r:dm="{diagram}"/>'))
    for name, content in (("a.xlsx", saved(book)), ("b.bin", b"\0\1")):
        embedded = add_part(document, name, "package", content, "application/octet-stream")
        add(document, f'<w:r><w:object><OLEObject xmlns="urn:office" r:id="{embedded}"/></w:object></w:r>')
    add(document, drawing("chartex", ""))
    *read, workbook, unknown, other = blocks(document)
    assert read == [
        *("Before", "[Chart]", "|  | North | South |\n| --- | --- | --- |\n| Late | 7% |  |", "After"),
        "[Diagram]\n- Board\n  - Stores",
    ]
    assert "| Crates | 12 |" in workbook
    assert (unknown, other) == ("[Not read: embedded object]", "[Not read: chart]")


def test_a_text_box_is_read_once_however_it_is_stored():
    def box(text):
        return f"<w:txbxContent><w:p>{run(text)}</w:p></w:txbxContent>"

    def shape(text):
        return drawing("wordprocessingShape", box(text)).removeprefix("<w:r>").removesuffix("</w:r>")

    both = f"<mc:Choice>{shape('Both')}</mc:Choice><mc:Fallback><w:pict>{box('Both')}</w:pict></mc:Fallback>"
    document = docx.Document()
    for stored in (
        shape("New"),
        f"<w:pict><v:oval><v:textbox>{box('Old')}</v:textbox></v:oval></w:pict>",
        f"<mc:AlternateContent {COMPATIBLE}>{both}</mc:AlternateContent>",
    ):
        add(document, f"<w:r>{stored}</w:r>")
    assert blocks(document) == ["New", "Old", "Both"]


def inner_docx():
    document = docx.Document()
    document.add_paragraph("The pump failed.")
    return saved(document)


@pytest.mark.parametrize(
    ("name", "content", "shown"),
    [
        ("a.docx", inner_docx(), "The pump failed."),
        ("a.rtf", rb"{\rtf1 The pump failed.}", "The pump failed."),
        ("a.txt", b"The pump failed.", "The pump failed."),
        ("a.dat", b"<html><p>The pump failed.", "The pump failed."),
        ("a.mht", b"MIME-Version: 1.0\nContent-Type: text/html\n\n<p>The pump failed.", "The pump failed."),
        ("a.bin", b"\0\1", "[Not read: imported text]"),
    ],
    ids=range(6),
)
def test_an_imported_body_is_read_in_its_place(name, content, shown):
    document = docx.Document()
    reference = add_part(document, name, "aFChunk", content, "application/octet-stream")
    document.element.body.sectPr.addprevious(parse_xml(f'<w:altChunk {NAMES} r:id="{reference}"/>'))
    document.add_paragraph("Signed.")
    assert blocks(document) == [shown, "Signed."]


def test_white_on_white_and_hidden_rows_are_left_out_of_word_and_its_headers():
    white = '<w:color w:val="FFFFFF"/>'
    document = docx.Document()
    header = document.sections[0].header.paragraphs[0]
    header.add_run("Offer")
    header.add_run(" draft").font.hidden = True
    add(document, run("Shown") + run(" secret", white) + run(" again", '<w:vanish w:val="0"/>'))
    add(document, '<w:pPr><w:shd w:fill="000080"/></w:pPr>' + run("On navy", white))
    rows = (f"<w:tr>{mark}<w:tc><w:p>{run(text, white)}</w:p></w:tc></w:tr>" for mark, text in
            (("", "Heading"), ("<w:trPr><w:hidden/></w:trPr>", "secret")))  # fmt: skip
    add(document, "".join(rows), "tbl")
    assert blocks(document) == ["[Page header: Offer]", "Shown again", "On navy", "| Heading |\n| --- |"]
    header._p.append(parse_xml(f'<w:r {NAMES}><w:pict><v:rect fillcolor="navy"/></w:pict></w:r>'))
    assert "Shown secret again" in blocks(document)


def test_a_slide_gives_its_equations_diagrams_and_both_axes_of_a_scatter_chart():
    deck, slide = blank_slide()
    equation, hidden = (slide.shapes.add_textbox(0, Inches(top), Inches(4), Inches(1)) for top in (0, 1))
    equation.text_frame.paragraphs[0]._p.append(parse_xml(f'<m xmlns="urn:a14" {NAMES}><m:oMath>{POWER}</m:oMath></m>'))
    forms = parse_xml(f"<mc:AlternateContent {COMPATIBLE}><mc:Choice/></mc:AlternateContent>")
    equation.element.addprevious(forms)
    forms[0].append(equation.element)
    hidden.text = "secret"
    hidden.element[0][0].set("hidden", "1")
    points = XyChartData()
    points.add_series("Load").add_data_point(3, 40)
    chart = slide.shapes.add_chart(XL_CHART_TYPE.XY_SCATTER, 0, Inches(2), Inches(4), Inches(2), points)
    chart.element.addnext(frame := copy.deepcopy(chart.element))
    graphic = frame.find("{*}graphic/{*}graphicData")
    part = pptx.opc.package.Part(
        pptx.opc.packuri.PackURI("/ppt/data.xml"), "application/xml", deck.part.package, DIAGRAM
    )
    graphic[:] = [parse_xml(f'<dgm:relIds {NAMES} r:dm="{slide.part.relate_to(part, "diagramData")}"/>')]
    graphic.set("uri", "http://schemas.openxmlformats.org/drawingml/2006/diagram")
    assert parse("pptx", saved(deck))["text"].split("\n\n") == [
        *("10^(n+1)", "[Chart]", "| x | 3.0 |\n| --- | --- |\n| Load | 40.0 |", "[Diagram]\n- Board\n  - Stores")
    ]


@pytest.mark.parametrize(
    ("rows", "order"),
    [
        ([("Now", "Next", "Later"), ("Mend the roof", "Buy a van", "Open in York")], [0, 3, 1, 4, 2, 5]),
        ([("Revenue", "4 million"), ("Costs", "3 million"), ("Staff", "40")], range(6)),
    ],
)
def test_headed_columns_are_read_down_and_labels_with_their_values_across(rows, order):
    deck, slide = blank_slide()
    for line, row in enumerate(rows):
        for column, text in enumerate(row):
            slide.shapes.add_textbox(
                Inches(3 * column), Inches(line) - column * 9000, Inches(2.8), Inches(1)
            ).text = text
    texts = [text for row in rows for text in row]
    assert parse("pptx", saved(deck))["text"].split("\n\n") == [texts[index] for index in order]


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        (r"Yes\v  secret\v0  no\v  more\plain  end", "Yes no end"),
        (r"10\super 6\nosupersub  and {\up8 2}", "10<sup>6</sup> and <sup>2</sup>"),
        (r"101{\dn8 2}", "101<sub>2</sub>"),
        ("Größe in 厘米 ✅", "Größe in 厘米 ✅"),
        (r"caf\'e9 \u8364?5 {\f1 \'fe}", "café €5 ☑"),
        (r"{\field{\*\fldinst{FORMCHECKBOX }{\*\formfield{\fftype1\ffres25\ffdefres1}}}{\fldrslt }} No", "☒ No"),
        (r"{\field{\*\fldinst{FORMCHECKBOX }{\*\formfield{\fftype1\ffres0\ffdefres1}}}{\fldrslt }} No", "☐ No"),
        (r'8 {\field{\*\fldinst SYMBOL 109 \\f "Symbol" \\s 12}{\fldrslt }}g', "8 μg"),
        (r"See {\object\objemb{\*\objclass Equation.3}{\*\objdata 00}{\result x}}", "See [Not read: equation]"),
        (
            r"\trowd\cellx1000\cellx2000\intbl Debit\cell Credit\cell\row\trowd\trleft1000\cellx2000\intbl 25\cell\row",
            "| Debit | Credit | | --- | --- | | | 25 |",
        ),
    ],
)
def test_rtf_as_word_writes_it(source, shown):
    content = rf"{{\rtf1\ansi{{\fonttbl{{\f0 Arial;}}{{\f1\fnil\fcharset2{{\*\panose 05}}Wingdings;}}}}{source}}}"
    for extension in ("rtf", "doc"):
        assert " ".join(parse(extension, content.encode())["text"].split()) == shown


def test_a_doc_with_one_byte_to_a_character_is_mended_too():
    """Word stores Western text so, and LibreOffice never does. Here "Up to 10⁵" is moved to such a piece."""
    with OleFileIO(SIBLINGS / "lease.doc") as file:
        streams = {name: bytearray(file.openstream(name).read()) for name in ("WordDocument", "1Table", "Data")}
    main, tables = streams["WordDocument"], streams["1Table"]
    place, _ = struct.unpack_from("<II", main, 0x9A + 8 * 33)
    length, first = struct.unpack_from("<I2xI", tables, place + 9)
    text = main[first : first + 2 * length].decode("utf-16-le")
    main[first : first + length] = text.encode("cp1252", "replace")
    struct.pack_into("<I", tables, place + 15, 2 * first | 1 << 30)

    def narrow(stream, start, count):
        for at in range(start, start + 4 * count, 4):
            struct.pack_into("<I", stream, at, (struct.unpack_from("<I", stream, at)[0] + first) // 2)

    for number in (12, 13):
        start, size = struct.unpack_from("<II", main, 0x9A + 8 * number)
        narrow(tables, start, size // 8 + 1)
        for page in struct.unpack_from(f"<{size // 8}I", tables, start + 4 * (size // 8 + 1)):
            narrow(main, 512 * page, main[512 * page + 511] + 1)
    read = " ".join(parse("doc", compound_file(streams))["text"].split())
    assert "café The deposit is 2,000. The rent is ~~1,400~~ or ~~1,300~~" in read
    assert "Up to 10<sup>5</sup> litres, with 8 μg of lead at most. Pets ☐ Yes ☒ No" in read


@pytest.mark.parametrize(
    ("name", "part", "content"),
    [
        ("lease.odt", "META-INF/manifest.xml", "<manifest><encryption-data/></manifest>"),
        ("lease.epub", "META-INF/encryption.xml", '<e><r URI="OEBPS/sections/section0001.xhtml"/></e>'),
    ],
)
def test_an_encrypted_file_is_said_to_be(name, part, content):
    with zipfile.ZipFile(SIBLINGS / name) as plain, zipfile.ZipFile(locked := io.BytesIO(), "w") as written:
        for inner in {*plain.namelist(), part}:
            written.writestr(inner, content if inner == part else plain.read(inner))
    with pytest.raises(Unreadable, match="encrypted"):
        parse(name.partition(".")[2], locked.getvalue())


@pytest.mark.parametrize(
    ("code", "shown"),
    [
        (r'SYMBOL 109 \f "Symbol" \s 12', "μ"),
        (r"symbol 0xFE \f Wingdings", "☑"),
        ("MACROBUTTON Tick Not paid", "Not paid"),
        (r"EQ \f(1,2)", "1/2"),
        (r'EQ \* jc3 \* "Font:Mincho" \o\al(\s\up 10(kan),K)', "K"),
        (r"EQ \r(3,x)", "[Not read: equation]"),
    ],
)
def test_a_field_that_stores_no_result_shows_its_code(code, shown):
    start, end = (f'<w:r><w:fldChar w:fldCharType="{kind}"/></w:r>' for kind in ("begin", "end"))
    document = docx.Document()
    add(document, f"{run('Dose ')}{start}<w:r><w:instrText>{code}</w:instrText></w:r>{end}")
    add(document, f"{run('Dose ')}<w:fldSimple w:instr='{code}'/>")
    escaped = code.replace("\\", "\\\\")
    rtf = parse("rtf", (r"{\rtf1 Dose {\field{\*\fldinst {" + escaped + r"}}{\fldrslt }}\par}").encode())["text"]
    assert [" ".join(text.split()) for text in (*blocks(document), rtf)] == [f"Dose {shown}"] * 3


def test_an_equation_leaves_out_what_is_hidden_and_marks_what_is_struck():
    def term(text, look=""):
        return f"<m:r><w:rPr>{look}</w:rPr><m:t>{text}</m:t></m:r>"

    phantom = f'<m:phant><m:phantPr><m:show m:val="0"/></m:phantPr><m:e>{term("0")}</m:e></m:phant>'
    document = docx.Document()
    add(document, f"<m:oMath>{term('x=5')}{phantom}{term('+9', '<w:strike/>')}{term('+7', '<w:vanish/>')}</m:oMath>")
    assert blocks(document) == ["x=5~~+9~~"]


def test_a_field_within_the_code_of_another_is_not_shown():
    begin, separate, end = (f'<w:r><w:fldChar w:fldCharType="{kind}"/></w:r>' for kind in ("begin", "separate", "end"))
    inner = begin + separate + run("F") + end
    document = docx.Document()
    add(document, begin + inner + separate + run("Dear Madam ") + inner + end + run("."))
    assert blocks(document) == ["Dear Madam F."]


def test_shifted_digits_stay_apart_in_a_header_and_in_any_measure():
    document = docx.Document()
    header = document.sections[0].header.paragraphs[0]
    header.add_run("Limit 10")
    header.add_run("6").font.superscript = True
    for lift in ("4pt", "-8"):
        add(document, run("10") + f'<w:r><w:rPr><w:position w:val="{lift}"/></w:rPr><w:t>2</w:t></w:r>')
    assert blocks(document) == ["[Page header: Limit 10<sup>6</sup>]", "10<sup>2</sup>", "10<sub>2</sub>"]


def test_a_cell_of_a_slide_that_is_merged_downwards_counts_for_each_row():
    deck, slide = blank_slide()
    table = slide.shapes.add_table(3, 2, 0, 0, Inches(4), Inches(1)).table
    table.cell(1, 0).merge(table.cell(2, 0))
    for index, text in enumerate(("Site", "Cost", "North", "1", "Covered", "2")):
        table.cell(*divmod(index, 2)).text = text
    assert parse("pptx", saved(deck))["text"].endswith("| North | 1 |\n| North | 2 |")


def test_a_slide_keeps_the_numbers_of_its_lists():
    deck, slide = blank_slide()
    frame = slide.shapes.add_textbox(0, 0, Inches(4), Inches(3)).text_frame
    frame.text = "Rent\nHall\nYard\nRates\nHall"
    for line, level in zip(frame.paragraphs, (0, 1, 1, 0, 1), strict=True):
        line.level, look = level, line._p.get_or_add_pPr()
        scheme = {"type": "alphaLcParenR"} if level else {"type": "arabicPeriod", "startAt": "3"}
        look.append(look.makeelement(look.tag.replace("pPr", "buAutoNum"), scheme))
    assert parse("pptx", saved(deck))["text"] == "3. Rent\n  a) Hall\n  b) Yard\n4. Rates\n  a) Hall"
