"""Files that were once misread, and the same kinds of thing in each other format, as LibreOffice saves them."""

import json
import re
from pathlib import Path

import pytest

from fanfold.documents import formats
from fanfold.documents.parse import Unreadable, parse
from tests.documents.parse import originals

FOLDER = Path(__file__).with_name("cases")
CASES = json.loads((FOLDER / "cases.json").read_text())


def flat(text):
    return " ".join(text.split())


def assert_in_order(text, phrases):
    assert re.search(".*".join(map(re.escape, phrases)), text), text


def sibling(name):
    """A name with no extension is the original, which no office program has saved."""
    if "." in name:
        return parse(formats.format_of(name), (originals.SIBLINGS / name).read_bytes())
    return parse({"lease": "docx", "deck": "pptx"}[name], getattr(originals, name)())


@pytest.mark.parametrize("name", CASES)
def test_a_file_that_was_misread_is_read_rightly(name):
    case = CASES[name]
    text = flat(parse(formats.format_of(name), (FOLDER / name).read_bytes(), ocr="or_says" in case)["text"])
    assert_in_order(text, case["must"])
    assert not [phrase for phrase in case.get("must_not", ()) if phrase in text]
    assert re.search(case.get("pattern", ""), text)


def test_with_no_ocr_a_scan_is_named():
    with pytest.raises(Unreadable, match=r"scanned: .* page 1 of 1.*ocr: true"):
        parse("pdf", (FOLDER / "scan-with-stamp.pdf").read_bytes())
    fields = parse("pdf", (FOLDER / "scan-first-page.pdf").read_bytes())
    assert fields["unread"] == [{"what": "scanned page or picture", "page": 1}]


# What each shows otherwise than the original does.
LEASES = {
    "lease": {},
    "lease.docx": {},
    "lease.odt": {},
    "lease.doc": {"interest": "[Not read: chart or embedded object]"},
    # LibreOffice does not write a box's state into RTF.
    "lease.rtf": {"interest": r"\frac{days}{360}", "pets": "[Not read: tick box] Yes [Not read: tick box] No"},
    "lease.pdf": {"interest": "days 360", "deleted": "~~never~~"},
}


@pytest.mark.parametrize("name", LEASES)
def test_the_lease_reads_as_its_page_shows_in_each_format(name):
    shown = {"interest": "days/360", "pets": "☐ Yes ☒ No", "deleted": ""} | LEASES[name]
    fields = sibling(name)
    text = flat(fields["text"])
    assert_in_order(text, ["Lease L-2291", "Terms for the café"])
    assert (
        "The deposit is 2,000. The rent is ~~1,400~~ or ~~1,300~~ or ~~1,200~~ now 1,150 a month. "
        f"Up to 10<sup>5</sup> litres, with 8 μg of lead at most. Pets {shown['pets']} ☒ Parking Paid Quarterly "
        f"Interest is {shown['interest']} of the rate. Millbrook Dairy{shown['deleted']} may sublet."
    ) in text
    for phrase in (
        "Keys are at the lodge.",
        "| Water | 80<sup>2</sup> | 0 | | | 0 | 25 |",
        "1. Sweep the yard. 3. Lock",
    ):
        assert text.count(phrase) == 1
    assert not re.search("1,[5-8]00", text)
    unread = [part["what"] for part in fields["unread"]]
    assert (unread.count("picture"), unread.count("comments")) == (1, name != "lease.pdf")


def test_a_book_is_read_by_its_style_sheet():
    text = flat(sibling("lease.epub")["text"])
    assert "The deposit is 2,000. The rent is ~~1,400~~ or ~~1,300~~ or ~~1,200~~ now 1,150 a month." in text
    assert "Up to 10<sup>5</sup> litres, with 8 μg of lead" in text


@pytest.mark.parametrize("name", ["deck", "deck.odp", "deck.ppt"])
def test_the_deck_reads_as_its_slides_show_in_each_format(name):
    fields = sibling(name)
    first, second, third, fourth = (
        flat(text).replace("**", "") for text in re.split(r"\[Slide \d]", fields["text"])[1:]
    )
    assert first == (
        "# Delivery review Late deliveries fell to 4%. Next: a second van by March. "
        "Speaker's notes: The van costs €31,000."
    )
    assert "| Route | Stops | | --- | --- | | Coast | 14 |" in second
    assert third == "# Vans Buy Electric Sell Diesel"
    # PPT has no way to strike text out, and keeps a chart in a form of Excel's.
    is_old = name == "deck.ppt"
    assert f"10<sup>5</sup> km Due in {'May' if is_old else '~~May~~'} June" in fourth
    assert is_old or re.search(r"Q1.*9.*4", second)
    assert [part["page"] for part in fields["unread"]] == [2] * is_old + [4]


def test_a_chart_in_a_pdf_is_marked():
    assert sibling("deck.pdf")["unread"] == [{"what": "chart or drawing", "page": 2}, {"what": "picture", "page": 4}]


@pytest.mark.parametrize("name", sorted(path.name for path in originals.SIBLINGS.iterdir()))
def test_a_file_that_is_cut_short_is_refused_or_whole(name):
    content, whole = (originals.SIBLINGS / name).read_bytes(), sibling(name)["text"]
    for share in (0.1, 0.5, 0.9):
        try:
            text = parse(formats.format_of(name), content[: int(len(content) * share)])["text"]
        except Unreadable:
            continue
        assert text == whole
