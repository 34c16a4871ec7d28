"""A document's file as a row's fields. Text is read here; other formats travel as bytes, to be extracted later."""

from __future__ import annotations

import codecs
import io
import re
from typing import Any

from fanfold.core.errors import InputError
from fanfold.documents import formats, limits
from fanfold.documents.files import InputFile
from fanfold.documents.read.streams import Undecodable, decode_lines, open_bytes

_SQLITE = b"SQLite format 3\0"


def read_document(file: InputFile, encoding: str | None, *, extracts_here: bool, is_alone: bool) -> dict[str, Any]:
    """One among many that does not decode fails its own row."""
    if extracts_here and (problem := formats.missing_extra(file.format)):
        raise InputError(f"{file.name}: {problem}")
    try:
        return _fields(file, encoding)
    except Undecodable as error:
        if is_alone:
            raise
        return _failing(file, str(error))


def _failing(file: InputFile, reason: str) -> dict[str, Any]:
    return {"id": file.name, "$document": {"format": file.format, "error": reason}}


def _fields(file: InputFile, encoding: str | None) -> dict[str, Any]:
    limit = limits.ROW_CHARACTERS if file.format == "text" else limits.DOCUMENT_BYTES
    content = io.BytesIO()
    with open_bytes(file) as stream:
        while content.tell() <= limit and (block := stream.read(1 << 16)):
            content.write(block)
    if content.tell() > limit:
        return _failing(file, f"The file is over the limit of {limits.megabytes(limit)} for one document. Split it.")
    if not content.tell():
        return _failing(file, "The file is empty.")
    if content.getbuffer()[: len(_SQLITE)] == _SQLITE:
        raise Undecodable(f"{file.name}: this is a SQLite database. Write sqlite:///{file.name}#TABLE to read a table.")
    content.seek(0)
    if file.format == "html":
        return {"id": file.name, "$document": {"format": "html", "data": _html_in_utf8(content, file.name, encoding)}}
    if file.format != "text":
        return {"id": file.name, "$document": {"format": file.format, "data": content.getvalue()}}
    text = "".join(decode_lines(content, file.name, encoding or "utf-8"))
    return {"id": file.name, "text": text} if text.strip() else _failing(file, "The file is empty.")


def _html_in_utf8(content: io.BytesIO, name: str, encoding: str | None) -> bytes:
    """A page is in the encoding that it declares, as for a browser, unless --encoding names another."""
    head = content.getvalue()[:4096]
    declared = re.search(rb"""<(?:meta[^>]+charset|\?xml[^>]+encoding)\s*=\s*["']?([\w-]+)""", head, re.IGNORECASE)
    if encoding is None and declared and not head.startswith(codecs.BOM_UTF8):
        try:
            encoding = io.TextIOWrapper(io.BytesIO(), declared[1].decode()).encoding
        except LookupError:
            raise Undecodable(f"{name}: it declares an unknown encoding. Name the right one with --encoding.") from None
        # The HTML standard gives these two labels the meaning of Windows' superset.
        encoding = "cp1252" if codecs.lookup(encoding).name in ("iso8859-1", "ascii") else encoding
    return "".join(decode_lines(content, name, encoding or "utf-8")).encode()
