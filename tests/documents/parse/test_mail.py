"""E-mails and their attachments, as .eml and as Outlook's .msg."""

import io
import struct
import zipfile
from email.message import EmailMessage

import openpyxl
import pytest
import xlsxwriter

from fanfold.documents import limits
from fanfold.documents.parse import parse
from tests.documents import making
from tests.documents.making import SCAN, pdf, saved
from tests.documents.parse.compound_files import compound_file
from tests.documents.parse.originals import SIBLINGS


def eml(*attached, page=None):
    message = EmailMessage()
    message["Subject"] = "Order"
    message.set_content("It costs 9 7 euros.")
    if page:
        message.add_alternative(page, subtype="html")
    for name, content in attached:
        message.add_attachment(content, "application", "octet-stream", filename=name)
    return message.as_bytes()


def storage(header_bytes, properties):
    listed, streams = bytes(header_bytes), {}
    for key, value in properties.items():
        kind = {int: 0x0003, str: 0x001F, bytes: 0x0102}[type(value)] if key != 0x0039 else 0x0040
        content = value.encode("utf-16-le") if isinstance(value, str) else value
        listed += struct.pack("<HHIQ", kind, key, 6, value if isinstance(value, int) else len(content))
        if not isinstance(value, int):
            streams[f"__substg1.0_{key:04X}{kind:04X}"] = content
    return streams | {"__properties_version1.0": listed}


def msg(*attached, page=None):
    tree = storage(32, {0x0037: "Order", 0x1000: "It costs 9 7 euros."} | ({0x1013: page.encode()} if page else {}))
    for number, (name, content) in enumerate(attached):
        tree[f"__attach_version1.0_#{number:08X}"] = storage(8, {0x3705: 1, 0x3707: name, 0x3701: content})
    return compound_file(tree)


def zipped(name, content):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr(name, content)
    return stream.getvalue()


def workbook():
    book = openpyxl.Workbook()
    book.active.append(["Rate", 0.12, "=B1*2"])
    book.active["B1"].number_format = "0%"
    book.create_sheet("Second").append(["Crates"])
    (hidden := book.create_sheet("Hidden")).append(["secret"])
    hidden.sheet_state = "hidden"
    return saved(book)


each_format = pytest.mark.parametrize("make", [eml, msg])


@each_format
def test_an_attachment_is_read_by_what_it_is_whatever_its_name(make):
    attached = {
        "Invoice 12": ("scan0001", pdf("Invoice 12")),
        "| North | Handling | €350 |": ("contract v1.2", making.contract()),
        "☐ Yes ☒ No": ("lease.pdf", (SIBLINGS / "lease.doc").read_bytes()),
        "| Rate | 12% |": ("figures", workbook()),
        "Crates": ("figures.xlsx", workbook()),
        "id,größe": ("list.csv", "id,größe".encode()),
        "[Attachment: in/a.pdf]\nZipped": ("all.zip", zipped("in/a.pdf", pdf("Zipped"))),
        "[Attachment: earlier]\nSubject: Order": ("earlier", msg()),
    }
    fields = parse(make.__name__, make(*attached.values()))
    assert [words for words in attached if words not in fields["text"]] == []
    assert "secret" not in fields["text"]
    assert {"what": "formulas that were never calculated", "page": None} in fields["unread"]


@each_format
def test_an_attachment_that_is_not_read_is_named_and_listed(make):
    attached = [("a.bin", b"\0\1"), ("scan.pdf", pdf(SCAN)), ("photo.png", saved(making.picture(), "PNG"))]
    fields = parse(make.__name__, make(*attached))
    assert [part["what"] for part in fields["unread"]] == [f"attachment: {name}" for name, _ in attached]
    assert "[Attachment: scan.pdf, not read. The PDF is scanned" in fields["text"]


@each_format
def test_the_html_form_of_a_body_is_taken_if_it_strikes_something_out(make):
    assert parse(make.__name__, make(page="It costs <s>9</s> 7 euros."))["text"].endswith("It costs ~~9~~ 7 euros.")
    assert parse(make.__name__, make(page="It <b>costs</b> 9 7 euros."))["text"].endswith("It costs 9 7 euros.")


def test_a_workbook_whose_formulas_hold_a_zero_for_now_says_so():
    with xlsxwriter.Workbook(stream := io.BytesIO()) as book:
        book.add_worksheet().write_row(0, 0, [4, "=A1*2"])
    assert parse("eml", eml(("a.xlsx", stream.getvalue())))["unread"][0]["what"].startswith("formulas")


def test_files_within_files_end_at_the_limit():
    content = b"Deep"
    for _ in range(limits.ATTACHMENT_DEPTH):
        content = zipped("a", content)
    assert "which is the limit" in parse("eml", eml(("a", content)))["text"]


def test_an_outlook_message_gives_its_people_its_date_and_the_messages_within_it():
    tree = storage(32, {0x0C1A: "Stores", 0x5D01: "stores@example.com", 0x0039: 134170560000000000, 0x1000: "Below."})
    for number, (name, kind) in enumerate((("Dairy", 1), ("Büro", 2), ("Audit", 3))):
        tree[f"__recip_version1.0_#{number:08X}"] = storage(8, {0x3001: name, 0x3003: "/O=HARBOUR", 0x0C15: kind})
    inner = storage(24, {0x0037: "Crates", 0x1000: "Twelve."})
    tree["__attach_version1.0_#00000000"] = storage(8, {0x3705: 5}) | {"__substg1.0_3701000D": inner}
    assert parse("msg", compound_file(tree))["text"].split("\n\n") == [
        "From: Stores <stores@example.com>\nTo: Dairy\nCc: Büro\nDate: Wed, 04 Mar 2026 00:00:00 +0000",
        *("Below.", "[Attached message]\nSubject: Crates", "Twelve."),
    ]
