"""One parser for each format of document. They run only in the extraction processes."""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from typing import Any

from fanfold.documents import limits
from fanfold.documents.read.json_tables import whole_characters

_PARSERS = {"pdf": "pdf", "docx": "word", "pptx": "slides", "html": "html", "eml": "mail", "image": "images"}


class Unreadable(Exception):
    """A document that cannot be read. The message is its row's reason."""


def parse(format: str, data: bytes, *, page_images: bool = False) -> dict[str, Any]:
    """`text`, and perhaps `pages` and `images`."""
    if format not in _PARSERS:
        raise Unreadable(f"This version of fanfold does not read {format} files.")
    parser = importlib.import_module(f"{__name__}.{_PARSERS[format]}")
    try:
        fields: dict[str, Any] = parser.read(data, page_images) if format == "pdf" else parser.read(data)
    except (Unreadable, MemoryError):
        raise
    except RecursionError as error:
        raise Unreadable("The document's structure is nested too deeply to read.") from error
    except Exception as error:
        # On a damaged file the libraries raise nearly anything. The reason keeps the type, so a bug shows as one.
        cause = f"{type(error).__name__}: {error}"[:200]
        raise Unreadable(f"The file is damaged, or is not what its extension says ({cause!r}).") from error
    images = fields.get("images", ())
    if not fields["text"].strip() and not images:
        raise Unreadable("The document has no text. If it holds scans or pictures, save it as a PDF or as images.")
    if len(fields["text"]) + sum(len(image["data"]) for image in images) > limits.ROW_CHARACTERS:
        raise Unreadable(f"The document's content is over the limit of {limits.megabytes(limits.ROW_CHARACTERS)}.")
    return fields | {"text": whole_characters(fields["text"])}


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
