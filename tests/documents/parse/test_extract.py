import asyncio
import base64
import io
import subprocess
import sys
import time
from email.message import EmailMessage

import docx
import psutil
import pytest
from PIL import Image

from fanfold.core.errors import RowError
from fanfold.documents import limits
from fanfold.documents.chunks import cut
from fanfold.documents.parse.extract import close_extractors, extract, needs_extraction
from tests.documents import making
from tests.documents.making import SCAN, fields_of, pdf, picture, save, saved

# Minutes of work for the HTML parser, in a file of modest size.
SLOW_PAGE = "<p><b>a</b></p>" * 2_000_000


@pytest.fixture(autouse=True, scope="module")
def no_process_is_left():
    yield
    asyncio.run(close_extractors())
    assert not extractors(psutil.Process())


def extractors(parent):
    alive = [child for child in parent.children() if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in alive if "documents.parse.extractor" in " ".join(child.cmdline())]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


@pytest.fixture
def extracted(here):
    async def run(name, content, **options):
        (fields,) = fields_of(save(here / name, content))
        assert needs_extraction(fields)
        return await extract(fields, **options)

    return run


def decoded(part):
    return Image.open(io.BytesIO(base64.b64decode(part["data"])))


async def test_a_pdf_keeps_its_reading_order_and_page_numbers(extracted):
    def two_columns(canvas):
        for left, column in ((50, "left"), (320, "right")):
            for line in (1, 2):
                canvas.drawString(left, 750 - 14 * line, f"{column} {line}")

    fields = await extracted("a.pdf", pdf(two_columns, "", "The end, café."))
    assert fields["text"] == "[Page 1]\nleft 1\nleft 2\nright 1\nright 2\n\n[Page 2]\n\n[Page 3]\nThe end, café."
    assert set(fields) == {"id", "text", "pages"}
    assert [chunk["pages"] for chunk in cut(fields["text"], tokens=13, pages=fields["pages"])] == [[1, 2], [3, 3]]


async def test_what_was_typed_into_a_pdf_form_is_read(extracted):
    def form(canvas):
        canvas.drawString(50, 750, "Policy number:")
        canvas.acroForm.textfield(name="policy", value="PN-4471", x=150, y=740)

    assert "PN-4471" in (await extracted("a.pdf", pdf(form)))["text"]


def stamped_scan(canvas):
    making.scan(canvas)
    canvas.drawString(10, 10, "Scanned by the office copier")


def nested_scan(canvas):
    canvas.beginForm("inner")
    making.scan(canvas)
    canvas.endForm()
    canvas.doForm("inner")


@pytest.mark.parametrize("page", [SCAN, stamped_scan, nested_scan])
async def test_a_scanned_page_fails_the_row_unless_pages_go_as_images(extracted, page):
    content = pdf("A typed cover letter.", page)
    with pytest.raises(RowError, match=r"scanned: .* page 2 of 2"):
        await extracted("a.pdf", content)
    fields = await extracted("a.pdf", content, page_images=True)
    assert "A typed cover letter." in fields["text"]
    assert [decoded(part).size for part in fields["images"]] == [(1176, 1568)] * 2
    assert decoded(fields["images"][1]).convert("L").getextrema()[0] < 128


async def test_a_long_pdf_sends_only_its_scanned_pages_as_images(extracted):
    fields = await extracted("a.pdf", pdf(*["typed"] * limits.PAGE_IMAGES, SCAN), page_images=True)
    assert [part["name"] for part in fields["images"]] == [f"page {limits.PAGE_IMAGES + 1}"]


async def test_a_docx_keeps_headings_tables_and_lists_in_order(extracted):
    assert (await extracted("a.docx", making.contract()))["text"].split("\n\n") == [
        "[Page header: Contract C-2291]",
        "# Cold storage agreement",
        "Harbour Cold Store keeps the goods of Millbrook Dairy at 4 °C.",
        "## Charges",
        "| Site | Service | Per month |\n| --- | --- | --- |\n"
        "| North | Storage | €2,400 |\n| North | Handling | €350 |",
        "- Either party may end it with 60 days' notice.",
    ]


async def test_slides_are_read_from_top_to_bottom_with_notes_tables_and_charts(extracted):
    fields = await extracted("a.pptx", making.slides())
    first, second = fields["text"][: fields["pages"][1]], fields["text"][fields["pages"][1] :]
    assert first == (
        "[Slide 1]\n# Delivery review\n\nLate deliveries fell to 4%.\n\nNext: a second van by March.\n\n"
        "Speaker's notes: The van costs €31,000.\n\n"
    )
    assert "| Coast | 14 |" in second
    assert "| Late | 9.0 | 4.0 |" in second


async def test_html_gives_what_a_browser_shows_in_the_encoding_that_it_declares(extracted):
    page = """<head><meta charset="iso-8859-1"><title>Notice</title><style>p {}</style><script>go()</script></head>
    <table><tr><td><h1>Café &amp; bar_rules</h1><!-- draft --><p hidden>old</p>
    <table><tr><th>Day<th>Price<tr><td>Mon|Tue<td>€3</table></td></tr></table>
    <img src="data:image/png;base64,AAAA" alt="Map">"""
    assert (await extracted("a.html", page.encode("cp1252")))["text"].split("\n\n") == [
        "Notice",
        "# Café & bar_rules",
        "| Day | Price |\n| --- | --- |\n| Mon\\|Tue | €3 |",
        "[Image: Map]",
    ]


async def test_an_email_gives_its_headers_body_and_attachments(extracted):
    message = EmailMessage()
    message["From"], message["Subject"] = "orders@example.com", "Größe falsch"
    message.set_content("Die Größe stimmt nicht.", charset="iso-8859-1", cte="quoted-printable")
    message.add_alternative("<p>Die Größe stimmt nicht.</p>", subtype="html")
    message.add_attachment(pdf("Invoice 12"), "application", "pdf", filename="invoice.pdf")
    message.add_attachment(b"broken", "application", "pdf", filename="bad.pdf")
    assert (await extracted("a.eml", message.as_bytes()))["text"].split("\n\n") == [
        "From: orders@example.com\nSubject: Größe falsch",
        "Die Größe stimmt nicht.",
        "[Attachment: invoice.pdf]\nInvoice 12",
        "[Attachment: bad.pdf, not read. The PDF is damaged, or the file is not a PDF.]",
    ]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", " \r\n"])
async def test_an_email_is_whole_with_any_kind_of_line_end(extracted, end):
    lines = ["Subject: Crates", "Content-Transfer-Encoding: quoted-printable", "", "They were thr=", "own away."]
    assert (await extracted("a.eml", end.join(lines).replace("\n \r", "\n\r")))["text"].replace(
        " \n", "\n"
    ) == "Subject: Crates\n\nThey were thrown away."


async def test_an_image_is_sent_unchanged_unless_a_provider_would_refuse_or_misread_it(extracted):
    small = saved(picture(), "PNG")
    assert (await extracted("misnamed.jpg", small))["images"] == [
        {"type": "image", "data": base64.b64encode(small).decode(), "mimeType": "image/png"}
    ]
    sideways = Image.Exif()
    sideways[0x0112] = 6
    for name, content, sizes in [
        ("large.png", saved(picture((4000, 100)), "PNG"), [(2000, 50)]),
        ("phone.jpg", saved(picture(), "JPEG", exif=sideways), [(400, 300)]),
        ("fax.tif", saved(picture(), "TIFF", save_all=True, append_images=[picture((9, 9))]), [(300, 400), (9, 9)]),
    ]:
        assert [decoded(part).size for part in (await extracted(name, content))["images"]] == sizes


BAD = {
    "cut.pdf": (pdf("text")[:300], "damaged"),
    "locked.pdf": (pdf("text", encrypt="secret"), "encrypted"),
    "blank.pdf": (pdf("", ""), "no text"),
    "empty.pdf": (b"", "empty"),
    "empty.txt": (" \n", "empty"),
    "text.docx": ("plain", "damaged"),
    "locked.docx": (b"\xd0\xcf\x11\xe0" + bytes(600), "encrypted"),
    "blank.docx": (saved(docx.Document()), "no text"),
    "word.pptx": (saved(docx.Document()), "not what its extension says"),
    "app.html": ("<script>render()</script>", "no text"),
    "deep.html": ("<div>" * 1500 + "x", "nested too deeply"),
    "note.eml": ("just words", "not an e-mail"),
    "cut.png": (saved(picture(), "PNG")[:200], "damaged"),
}


@pytest.mark.parametrize("name", BAD)
async def test_a_bad_document_fails_its_own_row_with_the_reason(extracted, name):
    content, reason = BAD[name]
    bad, good = await asyncio.gather(extracted(name, content), extracted("a.pdf", pdf("fine")), return_exceptions=True)
    assert isinstance(bad, RowError)
    assert reason in str(bad)
    assert good["text"] == "fine"


async def test_a_document_past_the_limit_of_time_or_memory_fails_alone(extracted, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(limits, "EXTRACTION_SECONDS", 0.3)
        with pytest.raises(RowError, match=r"longer than the limit of 0\.3 seconds"):
            await extracted("slow.html", SLOW_PAGE)
    with monkeypatch.context() as patch:
        patch.setattr(limits, "EXTRACTION_MEMORY_BYTES", 300 * limits.MEGABYTE)
        with pytest.raises(RowError, match="limit of 300 MB of memory"):
            await extracted("vast.png", saved(Image.new("1", (9000, 9000)), "PNG"))
    assert (await extracted("a.pdf", pdf("fine")))["text"] == "fine"


async def test_a_process_is_reused_has_no_keys_and_is_replaced_if_it_dies(extracted, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    await close_extractors()
    for _ in range(3):
        await extracted("a.pdf", pdf("fine"))
    (child,) = extractors(psutil.Process())
    assert "OPENAI_API_KEY" not in child.environ()
    child.kill()
    wait_until(lambda: child.status() == psutil.STATUS_ZOMBIE and child.num_threads() == 1)
    assert (await extracted("a.pdf", pdf("fine")))["text"] == "fine"


async def test_a_process_with_nothing_to_do_ends_by_itself(extracted, monkeypatch):
    monkeypatch.setattr("fanfold.documents.parse.extract._IDLE_SECONDS", 0.05)
    await extracted("a.pdf", pdf("fine"))
    await asyncio.to_thread(wait_until, lambda: not still_extracting())


def still_extracting():
    try:
        return extractors(psutil.Process())
    except psutil.NoSuchProcess:
        return True


async def test_cancelling_an_extraction_ends_its_process(extracted):
    await close_extractors()
    task = asyncio.create_task(extracted("slow.html", SLOW_PAGE))
    (child,) = await asyncio.to_thread(wait_until, lambda: extractors(psutil.Process()))
    task.cancel()
    await asyncio.to_thread(wait_until, lambda: not child.is_running())
    assert task.cancelled()


def test_a_script_with_no_main_guard_extracts_from_any_thread_and_its_children_end_with_it(here):
    script = """
import asyncio, threading
from fanfold.documents.parse.extract import extract

def read(page):
    print(asyncio.run(extract({"$document": {"format": "html", "data": page}}))["text"], flush=True)

read(b"main")
thread = threading.Thread(target=read, args=(b"thread",))
thread.start()
thread.join()
read(b"<p><b>a</b></p>" * 2_000_000)
"""
    with subprocess.Popen([sys.executable, save(here / "script.py", script)], stdout=subprocess.PIPE) as parent:
        try:
            assert [parent.stdout.readline() for _ in range(2)] == [b"main\n", b"thread\n"]
            (child,) = extractors(psutil.Process(parent.pid))
            wait_until(lambda: child.memory_info().rss > 130 * limits.MEGABYTE)
        finally:
            parent.kill()

    def has_ended():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(has_ended)
