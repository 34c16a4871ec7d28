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

_UNSEEN = ("script", "style", "template", "noscript", "title", "datalist", "rp")
_EMBEDDED = {
    **dict.fromkeys(("object", "embed"), "embedded object"),
    **dict.fromkeys(("iframe", "frame"), "embedded page"),
    "canvas": "drawing",
    "video": "video",
    "audio": "sound",
}
_SHARE_FOR_ADDRESSES = 0.1
# A letter's few links were put there to be read. A web page's are mostly its menus.
_ADDRESS_CHARACTERS_OF_A_LETTER = 300
_POINTS_IN_A_PIXEL = 0.75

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
    for element in page.find_all("strike"):
        element.name = "s"
    for element in page.find_all("sub"):
        before = element.find_previous(string=True) or ""
        if (marked := marks.shifted(element.get_text(), -1, str(before))) != element.get_text():
            element.replace_with(marked)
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
            chosen = chosen[-1:] or choices[: menu.get("size", "1") in ("0", "1")]
        menu.string = f" {', '.join(str(choice.get('label') or choice.get_text()).strip() for choice in chosen)} "


def _show_fields(page: BeautifulSoup) -> None:
    for field in page.find_all("input"):
        kind = str(field.get("type", "")).lower()
        if kind in ("checkbox", "radio"):
            field.replace_with(f" {marks.box(field.has_attr('checked'))} ")
        elif kind not in ("hidden", "password", "submit", "reset", "button", "image") and field.get("value"):
            field.replace_with(f" {field['value']} ")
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
        is_large = drawing.has_attr("width") and not _is_icon(drawing)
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


def _square_tables(page: BeautifulSoup) -> None:
    # Markdown has no table within a table. The outer one is nearly always there for layout.
    outer = {id(around): around for table in page.find_all("table") if (around := table.find_parent("table"))}
    for table in outer.values():
        own = table.find_all(("thead", "tbody", "tr", "td", "th"))
        for element in [table, *(part for part in own if part.find_parent("table") is table)]:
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
    value = cell.get(attribute, "")
    return max(int(value), 1) if value.isdecimal() else 1
