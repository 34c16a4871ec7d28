"""HTML, as Markdown, which keeps headings, lists and tables in few tokens. Other formats come this way too."""

from __future__ import annotations

import base64
import binascii
import re
from collections.abc import Callable
from typing import Any

import lxml.html  # type: ignore[import-untyped]
from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter

from fanfold.documents.parse import Options, glyphs, marks
from fanfold.documents.parse.css import apply_styles
from fanfold.documents.parse.equations import mathml
from fanfold.documents.parse.images import is_icon, picture_text
from fanfold.documents.parse.numbering import spelled

_UNSEEN = ("script", "style", "template", "noscript", "title", "datalist", "rp")
_EMBEDDED = {
    **dict.fromkeys(("object", "embed"), "embedded object"),
    **dict.fromkeys(("iframe", "frame"), "embedded page"),
    "canvas": "drawing",
    "video": "video",
    "audio": "sound",
}
_PLOTTED = ("rect", "line", "polyline", "circle")
# An icon's is square.
_WIDE_VIEW = re.compile(r"[ ,](\d{3,})[.\d]*[ ,]+(?!\1\b)\d{3,}[.\d]*$")
_SHARE_FOR_ADDRESSES = 0.1
# A letter's few links were put there to be read. A web page's are mostly its menus.
_ADDRESS_CHARACTERS_OF_A_LETTER = 300
_POINTS_IN_A_PIXEL = 0.75
_LONGEST_VALUE = 1000
_TABLE_PARTS = ("thead", "tbody", "tfoot", "tr", "td", "th")
_COUNTING = {"a": "lowerLetter", "A": "upperLetter", "i": "lowerRoman", "I": "upperRoman"}

Pictures = Callable[[str], bytes | None]
"""Finds a picture by its address, among the other parts of the same file."""


def read(data: bytes, options: Options) -> dict[str, Any]:
    """The reader has already turned the page into UTF-8."""
    return {"text": to_markdown(data.decode(), options, address_characters=0)}


def to_markdown(
    html: str,
    options: Options,
    pictures: Pictures = lambda _: None,
    address_characters: int = _ADDRESS_CHARACTERS_OF_A_LETTER,
) -> str:
    page = BeautifulSoup(re.sub(r"^\s*<\?xml[^>]*>", "", html), "lxml", huge_tree=True)
    title = page.head.title.get_text().strip() if page.head and page.head.title else ""
    _show_choices(page)
    apply_styles(page)
    for element in page.find_all(_UNSEEN):
        element.extract()
    _show_fields(page)
    _mark_what_is_not_text(page, options, pictures)
    _thin_links(page, address_characters)
    _square_tables(page)
    _number_lists(page)
    for element in page.find_all(("details", "summary", "legend")):
        element.name = "div"
    for element in page.find_all("strike"):
        element.name = "s"
    for element in page.find_all("sub"):
        before = element.find_previous(string=True) or ""
        if (marked := marks.shifted(element.get_text(), -1, str(before))) != element.get_text():
            element.replace_with(marked)
    # markdownify leaves all marks out of code.
    for element in page.find_all(("s", "del", "sup")):
        if element.find_parent(("code", "pre", "kbd", "samp")) and element.get_text().strip():
            element.insert(0, "<sup>" if element.name == "sup" else "~~")
            element.append("</sup>" if element.name == "sup" else "~~")
    converter = MarkdownConverter(
        heading_style="atx",
        bullets="-",
        escape_asterisks=False,
        escape_underscores=False,
        table_infer_header=True,
        sup_symbol="<sup>",
    )
    text: str = glyphs.as_shown(converter.convert_soup(page).strip().replace("\xad", ""))
    return f"{title}\n\n{text}" if text and title and title not in text[:500] else text


def without_seams(html: str) -> str:
    """One bold word may be stored as several pieces."""
    for tag in "sib":
        html = html.replace(f"</{tag}><{tag}>", "")
    return html


def _show_choices(page: BeautifulSoup) -> None:
    for menu in page.find_all("select"):
        choices = menu.find_all("option")
        chosen = [choice for choice in choices if choice.has_attr("selected")]
        if not menu.has_attr("multiple"):
            offered = [choice for choice in choices if not choice.has_attr("disabled")]
            chosen = chosen[-1:] or offered[: menu.get("size", "1") in ("0", "1")]
        menu.string = f" {', '.join(str(choice.get('label') or choice.get_text()).strip() for choice in chosen)} "


def _show_fields(page: BeautifulSoup) -> None:
    for field in page.find_all("input"):
        kind = str(field.get("type", "")).lower()
        if kind in ("checkbox", "radio"):
            field.replace_with(f" {marks.box(field.has_attr('checked'))} ")
        elif kind not in ("hidden", "password", "submit", "reset", "button", "image") and field.get("value"):
            field.replace_with(f" {field['value']} ")
    for gauge in page.select("progress[value], meter[value]"):
        gauge.replace_with(f" {gauge['value']} of {gauge.get('max', '1')} ")
    for field in page.select("[role=checkbox], [role=radio], [role=switch]"):
        if field.has_attr("aria-checked") and not re.search("[☐☒]", field.get_text()):
            field.insert(0, f" {marks.box(field['aria-checked'] == 'true')} ")
    page.smooth()


def _mark_what_is_not_text(page: BeautifulSoup, options: Options, pictures: Pictures) -> None:
    for equation in page.find_all("math"):
        equation.replace_with(mathml(lxml.html.fragment_fromstring(str(equation))))
    for drawing in page.find_all("svg"):
        words = " ".join(" ".join(text.get_text(" ") for text in drawing.find_all("text")).split())
        # Most are icons, which seldom state a size.
        is_plotted = bool(_WIDE_VIEW.search(str(drawing.get("viewbox")))) and len(drawing.find_all(_PLOTTED)) > 1
        is_large = (drawing.has_attr("width") or is_plotted) and not _is_icon(drawing)
        drawing.replace_with(f"{marks.not_read('drawing')} {words}" if words or is_large else "")
    for element in page.find_all(list(_EMBEDDED)):
        element.replace_with("" if _is_icon(element) else marks.not_read(_EMBEDDED[element.name]))
    for picture in page.find_all("img"):
        description, address = str(picture.get("alt", "")), str(picture.get("src", ""))
        if not description and _is_icon(picture):
            picture.extract()
        else:
            content = (_inline_picture(address) or pictures(address)) if options.ocr else None
            picture.replace_with(picture_text(content, description, options))


def _is_icon(element: Tag) -> bool:
    sizes = []
    for side in ("width", "height"):
        styled = re.search(rf"(?<![\w-]){side}\s*:\s*(\d+)px", str(element.get("style", "")))
        size = styled or re.fullmatch(r"(\d+)(?:\.\d+)?(?:px)?", str(element.get(side, "")))
        sizes += [int(size[1]) * _POINTS_IN_A_PIXEL] if size else []
    return bool(sizes) and is_icon(sizes[0], sizes[-1])


def _inline_picture(address: str) -> bytes | None:
    try:
        return base64.b64decode(address.partition(";base64,")[2]) if address.startswith("data:") else None
    except (binascii.Error, ValueError):
        return None


def _thin_links(page: BeautifulSoup, address_characters: int) -> None:
    for link in page.find_all("a", href=re.compile("^(#|data:|javascript:)")):
        link.unwrap()
    # An address to write to or to ring is a fact about the sender, and is short.
    links = page.find_all("a", href=re.compile("^(?!mailto:|tel:)"))
    spent = sum(len(link["href"]) + len(link.get("title") or "") for link in links)
    if spent > max(address_characters, _SHARE_FOR_ADDRESSES * len(" ".join(page.get_text().split()))):
        for link in links:
            link.name = "span"


def _number_lists(page: BeautifulSoup) -> None:
    """Markdown counts up by one, in digits. A clause that is counted otherwise is referred to by what it shows."""
    for listing in page.find_all("ol"):
        items, form = listing.find_all("li", recursive=False), _COUNTING.get(str(listing.get("type")), "decimal")
        step = -1 if listing.has_attr("reversed") else 1
        if form == "decimal" and step == 1 and not any(item.has_attr("value") for item in items):
            continue
        listing.name, number = "ul", _integer(listing, "start", len(items) if step < 0 else 1)
        for item in items:
            number = _integer(item, "value", number)
            first = next((text for text in item.find_all(string=True) if text.strip()), None)
            (first.insert_before if first else item.append)(f"{spelled(number, form)}. ")
            number += step


def _integer(element: Tag, attribute: str, default: int) -> int:
    value = str(element.get(attribute, "")).strip()
    return int(value) if re.fullmatch(r"-?\d{1,9}", value) else default


def _holds_data(table: Tag) -> bool:
    """Whether it is a grid of short values, of which a few are tables."""
    rows = [row.find_all(("td", "th"), recursive=False) for row in table.find_all("tr") if _is_of(row, table)]
    cells = [cell for row in rows for cell in row]
    plain = [cell for cell in cells if not cell.find("table") and cell.get_text().strip()]
    return (
        table.get("role") != "presentation"
        and sum(len(row) > 1 for row in rows) > 1
        and 2 * len(plain) > len(cells)
        and all(len(cell.get_text()) < _LONGEST_VALUE for cell in cells)
    )


def _is_of(part: Tag, table: Tag) -> bool:
    return part.find_parent("table") is table


def _run_together(table: Tag) -> None:
    for row in table.find_all("tr"):
        for cell in row.find_all(("td", "th"), recursive=False)[:-1]:
            cell.append(" , ")
    for row in table.find_all("tr")[:-1]:
        row.append(" ; ")
    for element in [table, *table.find_all((*_TABLE_PARTS, "table", "p"))]:
        element.append(" ")
        element.unwrap()


def _square_tables(page: BeautifulSoup) -> None:
    for foot in page.find_all("tfoot"):
        if bodies := foot.find_next_siblings("tbody") or foot.find_previous_siblings("tbody")[:1]:
            bodies[-1].extend(foot.extract().find_all("tr", recursive=False))
    # Markdown has no table within a table. The outer one is mostly there for layout.
    outer = {id(around): around for table in page.find_all("table") if (around := table.find_parent("table"))}
    for table in outer.values():
        if table.parent and _holds_data(table):
            while inner := table.find("table"):
                _run_together(inner)
            table.smooth()
        elif table.parent:
            for element in [table, *(part for part in table.find_all(_TABLE_PARTS) if _is_of(part, table))]:
                element.name = "div"
    _fill_row_spans(page)
    for cell in page.find_all(("td", "th")):
        for piece in cell.find_all(string=re.compile(r"\|")):
            piece.replace_with(piece.replace("|", r"\|"))


def _fill_row_spans(page: BeautifulSoup) -> None:
    """Repeat a cell in each row that it spans. Left out, it would shift the cells after it under the wrong heading."""
    for table in page.find_all("table"):
        spanning: dict[int, Any] = {}
        for row in table.find_all("tr"):
            cells = row.find_all(("td", "th"), recursive=False)[::-1]
            column = 0
            while cells or column in spanning:
                if above := spanning.pop(column, None):
                    cell = page.new_tag("td", colspan=str(_span(above, "colspan")), string=above.get_text(" "))
                    cell["rowspan"] = str(_span(above, "rowspan") - 1)
                    (cells[-1].insert_before if cells else row.append)(cell)
                else:
                    cell = cells.pop()
                if _span(cell, "rowspan") > 1:
                    spanning[column] = cell
                column += _span(cell, "colspan")


def _span(cell: Any, attribute: str) -> int:
    return max(_integer(cell, attribute, 1), 1)
