"""A lease and a deck with one of each thing that is easily misread. LibreOffice saves them in the other formats:

    python -m tests.documents.parse.originals

That rewrites siblings/. Look at the PDFs afterwards: what they show is the right reading of all of them.
"""

import io
import subprocess
import tempfile
from pathlib import Path

import docx
import pptx
from docx.enum.style import WD_STYLE_TYPE
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from docx.shared import Inches, Pt
from PIL import Image, ImageDraw, ImageFont

from tests.documents import making

SIBLINGS = Path(__file__).with_name("siblings")
NAMES = nsdecls("w", "m", "w14", "r", "wp", "a", "c", "dgm") + ' xmlns:v="urn:schemas-microsoft-com:vml"'
RELATIONS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
RAISED = '<w:vertAlign w:val="superscript"/>'


def words_picture(*lines, size=(600, 200), letters=48):
    """Each line is its text, or pieces (left, text)."""
    image = Image.new("L", size, "white")
    for number, line in enumerate(lines):
        for left, text in [(30, line)] if isinstance(line, str) else line:
            place = (left, 40 + 1.6 * letters * number)
            ImageDraw.Draw(image).text(place, text, fill="black", font=ImageFont.load_default(letters))
    return image


def run(text, look=""):
    return f'<w:r><w:rPr>{look}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def add(document, content, tag="p"):
    document.element.body.sectPr.addprevious(parse_xml(f"<w:{tag} {NAMES}>{content}</w:{tag}>"))


def add_part(document, name, kind, content, mime_type="application/xml"):
    """Gives the id by which the body refers to it."""
    part = Part(PackURI(f"/word/{name}"), mime_type, content, document.part.package)
    return document.part.relate_to(part, f"{RELATIONS}/{kind}")


def drawing(kind, content):
    return (
        '<w:r><w:drawing><wp:inline><wp:extent cx="3600000" cy="1400000"/><wp:docPr id="9" name="Drawing"/><a:graphic>'
        f'<a:graphicData uri="http://schemas.openxmlformats.org/drawingml/2006/{kind}">{content}</a:graphicData>'
        "</a:graphic></wp:inline></w:drawing></w:r>"
    )


def old_field(code, settings):
    return (
        f'<w:r><w:fldChar w:fldCharType="begin"><w:ffData><w:name w:val="f"/>{settings}</w:ffData></w:fldChar></w:r>'
        f'<w:r><w:instrText> {code} </w:instrText></w:r><w:r><w:fldChar w:fldCharType="end"/></w:r>'
    )


def lease():
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Lease L-2291"
    document.styles.add_style("Aside", WD_STYLE_TYPE.CHARACTER).font.hidden = True
    document.styles.add_style("Drafting", WD_STYLE_TYPE.PARAGRAPH).font.hidden = True
    document.styles.add_style("Void", WD_STYLE_TYPE.CHARACTER).font.strike = True
    document.add_heading("Terms for the café", 1)
    hidden = run(" We would take 1,600.", "<w:vanish/>") + run(" Or 1,500.", '<w:rStyle w:val="Aside"/>')
    add(document, run("The deposit is 2,000.") + hidden)
    document.add_paragraph("Do not send this before 1,700 is refused.", style="Drafting")
    once, twice, styled = "<w:strike/>", "<w:dstrike/>", '<w:rStyle w:val="Void"/>'
    struck = run("1,400", once) + run(" or ") + run("1,300", twice) + run(" or ") + run("1,200", styled)
    add(document, run("The rent is ") + struck + run(" now 1,150 a month."))
    symbol = run("m", '<w:rFonts w:ascii="Symbol" w:hAnsi="Symbol"/>')
    add(document, run("Up to 10") + run("5", RAISED) + run(" litres, with 8 ") + symbol + run("g of lead at most."))
    unticked, ticked = (
        old_field("FORMCHECKBOX", f'<w:checkBox><w:sizeAuto/><w:default w:val="0"/>{state}</w:checkBox>')
        for state in ("", "<w:checked/>")
    )
    add(document, run("Pets ") + unticked + run(" Yes ") + ticked + run(" No"))
    control = (
        '<w:sdt><w:sdtPr><w14:checkbox><w14:checked w14:val="1"/><w14:checkedState w14:val="2612"/>'
        '<w14:uncheckedState w14:val="2610"/></w14:checkbox></w:sdtPr>'
    )
    add(document, f"{control}<w:sdtContent>{run('☒')}</w:sdtContent></w:sdt>" + run(" Parking"))
    entries = "".join(f'<w:listEntry w:val="{entry}"/>' for entry in ("Monthly", "Quarterly"))
    add(document, run("Paid ") + old_field("FORMDROPDOWN", f'<w:ddList><w:result w:val="1"/>{entries}</w:ddList>'))
    fraction = "<m:f><m:num><m:r><m:t>days</m:t></m:r></m:num><m:den><m:r><m:t>360</m:t></m:r></m:den></m:f>"
    add(document, run("Interest is ") + f"<m:oMath>{fraction}</m:oMath>" + run(" of the rate."))
    merged = f'<w:fldSimple w:instr="MERGEFIELD tenant">{run("Millbrook Dairy")}</w:fldSimple>'
    deleted = '<w:del w:id="1" w:author="a"><w:r><w:delText> never</w:delText></w:r></w:del>'
    add(document, merged + deleted + f'<w:ins w:id="2" w:author="a">{run(" may")}</w:ins>' + run(" sublet."))
    box = f"<v:textbox><w:txbxContent><w:p>{run('Keys are at the lodge.')}</w:p></w:txbxContent></v:textbox>"
    add(document, f'<w:r><w:pict><v:rect style="width:200pt;height:30pt">{box}</v:rect></w:pict></w:r>')
    table = document.add_table(3, 3)
    for index, text in enumerate(("Item", "Debit", "Credit", "Water", "80", "0", "", "0", "25")):
        table.cell(*divmod(index, 3)).text = text
    lifted = run("2", '<w:position w:val="8"/><w:sz w:val="16"/>')
    table.cell(1, 1).paragraphs[0]._p.append(parse_xml(f"<w:p {NAMES}>{lifted}</w:p>")[0])
    late = table.rows[2]._tr
    late.replace(late.tc_lst[0], parse_xml(f'<w:trPr {NAMES}><w:gridBefore w:val="1"/></w:trPr>'))
    document.add_picture(io.BytesIO(making.saved(words_picture("Meter 48,250"), "PNG")), Inches(2))
    document.add_paragraph("Sweep the yard.", style="List Number")
    unseen = '<w:pPr><w:pStyle w:val="ListNumber"/><w:rPr><w:vanish/></w:rPr></w:pPr>'
    add(document, unseen + run("Offer 1,500 again.", "<w:vanish/>"))
    last = document.add_paragraph("Lock the gate.", style="List Number")
    document.add_comment(last.runs[0], "Ask for 1,800.")
    return making.saved(document)


def deck():
    slides = pptx.Presentation(io.BytesIO(making.slides()))

    def box(slide, left, top, *runs):
        frame = slide.shapes.add_textbox(Inches(left), Inches(top), Inches(4), Inches(0.5)).text_frame
        frame.word_wrap = True
        for text, look in runs:
            added = frame.paragraphs[0].add_run()
            added.text, added.font.size = text, Pt(18)
            added.font._element.attrib.update(look)

    slide = slides.slides.add_slide(slides.slide_layouts[5])
    slide.shapes.title.text = "Vans"
    for left, top, text in ((5.2, 2.55, "Diesel"), (0.8, 2, "Buy"), (5.2, 2, "Sell"), (0.8, 2.6, "Electric")):
        box(slide, left, top, (text, {"b": "1"} if top == 2 else {}))
    slide = slides.slides.add_slide(slides.slide_layouts[5])
    slide.shapes.title.text = "Range"
    box(slide, 1, 2, ("10", {}), ("5", {"baseline": "30000"}), (" km", {}))
    box(slide, 1, 3, ("Due in ", {}), ("May", {"strike": "sngStrike"}), (" June", {}))
    slide.shapes.add_picture(io.BytesIO(making.saved(words_picture("Meter 48,250"), "PNG")), Inches(1), Inches(4))
    return making.saved(slides)


def main():
    with tempfile.TemporaryDirectory() as folder:
        for name, content, kinds in (
            ("lease.docx", lease(), ("docx", "doc", "odt", "rtf", "pdf", "epub")),
            ("deck.pptx", deck(), ("ppt", "odp", "pdf")),
        ):
            original = making.save(Path(folder, name), content)
            for kind in kinds:
                command = ["soffice", f"-env:UserInstallation=file://{folder}/profile", "--headless", "--convert-to"]
                subprocess.run([*command, kind, "--outdir", SIBLINGS, original], check=True)


if __name__ == "__main__":
    main()
