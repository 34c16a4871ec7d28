"""One parser for each format of document. They run only in the extraction processes."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from fanfold.documents import limits
from fanfold.documents.parse import marks
from fanfold.documents.read.json_tables import whole_characters

OCR_ADVICE = 'To read it, install the extra "ocr" and set documents: {ocr: true}'

_PARSERS = {
    "pdf": "pdf",
    "docx": "word",
    "pptx": "slides",
    "doc": "old_word",
    "ppt": "old_slides",
    "odt": "opendocument",
    "odp": "opendocument",
    "rtf": "rtf",
    "epub": "epub",
    "msg": "outlook",
    "html": "html",
    "eml": "mail",
    "image": "images",
    "workbook": "workbooks",
}


class Unreadable(Exception):
    """A document that cannot be read. The message is its row's reason."""


class OverLimit(Exception):
    """Unlike damage, this fails the whole document even if it is met in an attachment."""


@dataclass(frozen=True, slots=True)
class Options:
    page_images: bool = False
    ocr: bool = False
    before_ocr: Callable[[], None] = lambda: None
    """Called for each page or picture, which needs time of its own."""
    depth: int = 0
    """How many documents lie around this one."""


def parse(format: str, data: bytes, **options: Any) -> dict[str, Any]:
    """`text`, and perhaps `pages`, `images` and `unread`. The options are those of `Options`."""
    try:
        fields = read_as(format, data, Options(**options))
    except OverLimit as error:
        raise Unreadable(str(error)) from None
    if len(fields["text"]) + sum(len(image["data"]) for image in fields.get("images", ())) > limits.ROW_CHARACTERS:
        raise Unreadable(f"The document's content is over the limit of {limits.megabytes(limits.ROW_CHARACTERS)}.")
    if unread := marks.unread_parts(fields["text"], fields.get("pages", ())):
        fields["unread"] = unread
    return fields | {"text": whole_characters(fields["text"])}


def read_as(format: str, data: bytes, options: Options) -> dict[str, Any]:
    """A document, or one that lies within another."""
    if format not in _PARSERS:
        raise Unreadable(f"This version of fanfold does not read {format} files.")
    parser = importlib.import_module(f"{__name__}.{_PARSERS[format]}")
    try:
        fields: dict[str, Any] = parser.read(data, options)
    except (Unreadable, OverLimit, MemoryError):
        raise
    except RecursionError as error:
        raise Unreadable("The document's structure is nested too deeply to read.") from error
    except Exception as error:
        # On a damaged file the libraries raise nearly anything. The reason keeps the type, so a bug shows as one.
        cause = f"{type(error).__name__}: {error}"[:200]
        raise Unreadable(f"The file is damaged, or is not what its extension says ({cause!r}).") from error
    if not marks.has_words(fields["text"]) and not fields.get("images"):
        raise no_text(options)
    return fields


def no_text(options: Options) -> Unreadable:
    return Unreadable("The document has no text." + f" It may hold a scan. {OCR_ADVICE}" * (not options.ocr))


def paged(texts: Iterable[str], label: str) -> dict[str, Any]:
    """Pages as one text. If there are several, each is headed by its number, so that a model can cite it."""
    parts = [text.strip() for text in texts]
    if len(parts) > 1 and any(parts):
        parts = [f"[{label} {number}]\n{text}".strip() for number, text in enumerate(parts, 1)]
    starts, offset = [], 0
    for part in parts:
        starts.append(offset)
        offset += len(part) + 2
    return {"text": "\n\n".join(parts), "pages": starts} if any(parts) else {"text": ""}
