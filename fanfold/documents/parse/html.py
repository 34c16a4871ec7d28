"""HTML, as Markdown, which keeps headings, lists and tables in few tokens."""

from __future__ import annotations

import re
from typing import Any

from bs4 import BeautifulSoup
from markdownify import MarkdownConverter

_UNSEEN = ("script", "style", "template", "noscript", "svg", "title")


def read(data: bytes) -> dict[str, Any]:
    """The reader has already turned the page into UTF-8."""
    return {"text": to_markdown(data.decode())}


def to_markdown(html: str) -> str:
    page = BeautifulSoup(html, "lxml", huge_tree=True)
    title = page.head.title.get_text().strip() if page.head and page.head.title else ""
    for element in [*page.find_all(_UNSEEN), *page.find_all(hidden=True)]:
        element.extract()
    # A picture's address, which may be the whole picture in base64, tells a model nothing.
    for picture in page.find_all("img"):
        picture.replace_with(f"[Image: {picture['alt']}]" if picture.get("alt") else "")
    for link in page.find_all("a", href=re.compile("^(#|data:|javascript:)")):
        link.unwrap()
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
    converter = MarkdownConverter(
        heading_style="atx",
        bullets="-",
        escape_asterisks=False,
        escape_underscores=False,
        table_infer_header=True,
        sup_symbol="<sup>",
    )
    text: str = converter.convert_soup(page).strip()
    return f"{title}\n\n{text}" if text and title and title not in text[:500] else text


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
