"""DOCX, as Markdown, with tracked changes accepted."""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Callable
from typing import Any

import mammoth
from lxml import etree  # type: ignore[import-untyped]

from fanfold.documents.parse import Options, Unreadable, marks, no_text
from fanfold.documents.parse.attachments import embedded_text, inner_text
from fanfold.documents.parse.glyphs import as_shown
from fanfold.documents.parse.graphics import graphic_text
from fanfold.documents.parse.html import to_markdown
from fanfold.documents.parse.images import is_icon, picture_text
from fanfold.documents.parse.numbering import add_labels
from fanfold.documents.parse.package import Package, attribute, parse_xml, tag_of
from fanfold.documents.parse.word_runs import Styles, W, has_backdrop, replace, show_runs, text_run

_STRICT = b"http://purl.oclc.org/ooxml/wordprocessingml/main"
_UNITS_IN_A_POINT = 12700
_SHAPES = ("wordprocessingShape", "wordprocessingGroup", "wordprocessingCanvas", "picture")


def read(data: bytes, options: Options) -> dict[str, Any]:
    package = Package(data)
    main = next((name for kind, name in package.related("").values() if kind == "officeDocument"), "word/document.xml")
    related = sorted(package.related(main).values())
    document = _Document(package, related, options)
    body = document.shown(main)
    if body.find(f"{W}body") is None:
        raise Unreadable("The file is damaged, or is not what its extension says.")
    add_labels(body, document.xml_of("numbering"), document.xml_of("styles"))
    rewritten = {main: body} | {
        name: document.shown(name) for kind, name in related if kind in ("footnotes", "endnotes")
    }
    with zipfile.ZipFile(copy := io.BytesIO(), "w") as written:
        for name in package.names:
            if name.endswith((".xml", ".rels")):
                written.writestr(name, etree.tostring(rewritten[name]) if name in rewritten else package.read(name))
    html = mammoth.convert_to_html(
        copy,
        style_map="p[style-name='Title'] => h1:fresh",
        include_embedded_style_map=False,
        external_file_access=False,
    ).value
    text = document.inserts.fill(to_markdown(html, options))
    # Pictures alone, however well described, are not the document's text.
    if not marks.has_words(re.sub(r"\[Image: [^\]]*\]", "", text)):
        raise no_text(options)
    headers, footers = (
        marks.margins(wanted, (line for kind, name in related if kind == wanted for line in document.lines(name)))
        for wanted in ("header", "footer")
    )
    comments = [marks.not_read("comments")] * (body.find(f".//{W}commentReference") is not None)
    return {"text": "\n\n".join([*headers, text, *comments, *footers])}


class _Document:
    def __init__(self, package: Package, parts: list[tuple[str, str]], options: Options) -> None:
        self._package, self._parts, self._options = package, dict(parts), options
        # A header's picture lies behind the whole page.
        self._has_backdrop = any(has_backdrop(self._xml(name)) for kind, name in parts if kind == "header")
        self._styles = Styles(self.xml_of("styles"))
        self.inserts = marks.Inserts()

    def xml_of(self, kind: str) -> Any:
        return self._xml(self._parts.get(kind, ""))

    def _xml(self, name: str) -> Any:
        return parse_xml(self._package.read(name).replace(_STRICT, W[1:-1].encode()) or b"<missing/>")

    def shown(self, name: str) -> Any:
        root, related = self._xml(name), self._package.related(name)

        def part(reference: str) -> bytes:
            return self._package.read(related.get(reference, ("", ""))[1])

        show_runs(root, self._styles, is_plain_paper=not (self._has_backdrop or has_backdrop(root)))
        # Backwards, so that a picture in a text box comes before the box.
        for drawing in reversed(list(root.iter(f"{W}drawing", f"{W}pict", f"{W}object"))):
            text, boxes = self._drawing(drawing, part), etree.Element(f"{W}pict")
            boxes.extend(drawing.findall(f".//{W}txbxContent"))
            replace(drawing, *(text_run(self.inserts.hold(text)) if text else ()), boxes)
        for chunk in list(root.iter(f"{W}altChunk")):
            reference = attribute(chunk, "id")
            text = self._imported(related.get(reference, ("", ""))[1], part(reference))
            chunk.tag, chunk[:] = f"{W}p", [text_run(self.inserts.hold(text))]
        return root

    def lines(self, name: str) -> list[str]:
        def words(run: Any) -> str:
            text = "".join(piece.text or " " for piece in run if tag_of(piece) in ("t", "tab"))
            shift = {"superscript": 1, "subscript": -1}.get(attribute(run.find(f"{W}rPr/{W}vertAlign"), "val"), 0)
            if shift:
                text = marks.shifted(text, shift, "".join(run.xpath("preceding-sibling::*/*[local-name()='t']/text()")))
            return marks.struck(text) if attribute(run.find(f"{W}rPr/{W}strike"), "val") == "1" else text

        return [
            as_shown(self.inserts.fill("".join(
                words(run) for run in paragraph.iter(f"{W}r") if next(run.iterancestors(f"{W}p")) is paragraph
            )))
            for paragraph in self.shown(name).iter(f"{W}p")
        ]  # fmt: skip

    def _drawing(self, drawing: Any, part: Callable[[str], bytes]) -> str:
        if (embedded := drawing.find("{*}OLEObject")) is not None:
            if attribute(embedded, "ProgID").startswith("Equation"):
                return marks.not_read("equation")
            return embedded_text(part(attribute(embedded, "id")), self._options)
        if tag_of(drawing) == "object" and drawing.find(f"{W}control") is not None:
            return marks.not_read("form control")
        about = drawing.find("*/{*}docPr")
        if attribute(about, "hidden") in ("1", "true"):
            drawing.clear()
        texts = [
            graphic_text(graphic, part, self._options)
            for graphic in drawing.iter("{*}graphicData")
            if graphic.get("uri", "").rpartition("/")[2] not in _SHAPES
        ]
        texts += [attribute(art, "string") for art in drawing.iter("{*}textpath")]
        for picture in drawing.iter("{*}blip", "{*}imagedata"):
            reference = attribute(picture, "embed") or attribute(picture, "id") or attribute(picture, "link")
            description = attribute(about, "descr").strip() or attribute(about, "title") or attribute(picture, "title")
            if reference and (description or not _is_icon(drawing, picture)):
                texts.append(picture_text(part(reference), description, self._options))
        return "\n\n".join(filter(None, texts))

    def _imported(self, name: str, content: bytes) -> str:
        """A body that Word takes from another file when the document is opened."""
        try:
            return inner_text(name, content, self._options)
        except Unreadable:
            return marks.not_read("imported text")


def _is_icon(drawing: Any, picture: Any) -> bool:
    if (extent := drawing.find("*/{*}extent")) is not None:
        return is_icon(int(extent.get("cx")) / _UNITS_IN_A_POINT, int(extent.get("cy")) / _UNITS_IN_A_POINT)
    sizes = re.findall(r"(?:width|height):([\d.]+)pt", picture.getparent().get("style", ""))
    return len(sizes) == 2 and is_icon(*map(float, sizes))
