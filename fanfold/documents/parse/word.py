"""DOCX, as Markdown, with tracked changes accepted."""

from __future__ import annotations

import io
import re
import zipfile
from typing import Any

import mammoth
from defusedxml import ElementTree

from fanfold.documents import limits
from fanfold.documents.archives import archive_problem
from fanfold.documents.parse import Unreadable
from fanfold.documents.parse.html import to_markdown
from fanfold.documents.parse.numbering import with_labels

_NUMBERED_BY = ("word/document.xml", "word/numbering.xml", "word/styles.xml")


def read(data: bytes) -> dict[str, Any]:
    stream = io.BytesIO(data)
    if problem := archive_problem(stream, limits.UNPACKED_BYTES):
        raise Unreadable(problem)
    html = mammoth.convert_to_html(
        _numbered(stream),
        style_map="p[style-name='Title'] => h1:fresh",
        include_embedded_style_map=False,
        external_file_access=False,
        convert_image=mammoth.images.img_element(lambda _: {}),
    ).value
    # Pictures alone, however well described, are not the document's text.
    if not re.sub("<[^>]*>", "", html).strip():
        return {"text": ""}
    with zipfile.ZipFile(stream) as archive:
        parts = [*_margins(archive, "header"), to_markdown(html), *_margins(archive, "footer")]
    return {"text": "\n\n".join(parts)}


def _numbered(stream: io.BytesIO) -> io.BytesIO:
    """mammoth would count every list from 1, in digits, and leave a heading's number out."""
    with zipfile.ZipFile(stream) as archive:
        names = archive.namelist()
        if not set(_NUMBERED_BY) <= set(names):
            return stream
        labelled = with_labels(*map(archive.read, _NUMBERED_BY))
        with zipfile.ZipFile(copy := io.BytesIO(), "w") as written:
            written.writestr(_NUMBERED_BY[0], labelled)
            for name in set(names) - {_NUMBERED_BY[0]}:
                if not name.startswith("word/media/"):
                    written.writestr(name, archive.read(name))
    return copy


def _margins(archive: zipfile.ZipFile, kind: str) -> list[str]:
    """Each distinct line of the page headers or footers, where a letter keeps its sender and its reference."""
    lines = [
        "".join(piece.text or " " for piece in paragraph.iterfind(".//{*}r/*") if piece.tag.endswith(("}t", "}tab")))
        for name in sorted(archive.namelist())
        if re.fullmatch(rf"word/{kind}\d*\.xml", name)
        for paragraph in ElementTree.fromstring(archive.read(name)).iterfind(".//{*}p")
    ]
    return [f"[Page {kind}: {line}]" for line in dict.fromkeys(map(str.strip, lines)) if line and not line.isdigit()]
