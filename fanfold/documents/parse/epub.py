"""EPUB: its chapters in order, each read as a web page."""

from __future__ import annotations

import re
from typing import Any

from fanfold.documents.parse import Options, Unreadable, marks
from fanfold.documents.parse.html import to_markdown
from fanfold.documents.parse.package import Package, attribute, beside

_LINK = re.compile(r"""<link\b[^>]*\bhref=["']([^"']+\.css)["'][^>]*>""")
_TITLE = re.compile(r"<title\b[^>]*/>|<title\b.*?</title>", re.DOTALL)


def read(data: bytes, options: Options) -> dict[str, Any]:
    package = Package(data)
    index = attribute(package.xml("META-INF/container.xml").find(".//{*}rootfile"), "full-path")
    if not index:
        raise Unreadable("The file is damaged, or is not what its extension says.")
    book = package.xml(index)
    parts = {item.get("id"): beside(index, item.get("href")) for item in book.iterfind("{*}manifest/{*}item")}
    chapters = [parts.get(item.get("idref"), "") for item in book.iterfind("{*}spine/{*}itemref")]
    # Fonts alone are often encrypted.
    if any(beside("", each.get("URI", "")) in chapters for each in package.xml("META-INF/encryption.xml").iter()):
        raise Unreadable("The book is encrypted against copying. Use a copy that is not.")
    text = "\n\n".join(filter(None, (_chapter(package, name, options) for name in chapters)))
    title = (book.findtext("{*}metadata/{*}title") or "").strip()
    return {"text": f"{title}\n\n{text}" if marks.has_words(text) and title not in text[:500] else text}


def _chapter(package: Package, name: str, options: Options) -> str:
    if not (content := package.read(name)):
        return marks.not_read("missing chapter")

    def part(address: str) -> bytes:
        return package.read(beside(name, address))

    page = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    page = _LINK.sub(lambda link: f"<style>{part(link[1]).decode(errors='replace')}</style>", _TITLE.sub("", page, 1))
    # HTML has no way to close these at once, and would take the rest of the page for their content.
    return to_markdown(re.sub(r"<(script|style|a|span|div)\b([^>]*)/>", r"<\1\2></\1>", page), options, part)
