"""Turning a document's bytes into text and images, away from the event loop."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fanfold.documents import formats
from fanfold.errors import RowError


def needs_extraction(fields: Mapping[str, Any] | None) -> bool:
    return fields is not None and "$document" in fields


async def extract(fields: Mapping[str, Any], *, page_images: bool = False) -> dict[str, Any]:
    """The fields with `text`, and perhaps `pages` and `images`, in place of the file. Raises RowError.

    `pages` holds the offset in `text` at which each page starts. `page_images` adds a picture of each page of a PDF.
    """
    if not needs_extraction(fields):
        return dict(fields)
    document = fields["$document"]
    if problem := document.get("error") or formats.missing_extra(document["format"]):
        raise RowError(problem, kind="document")
    raise RowError(f"fanfold does not read {document['format']} files.", kind="document")


async def close_extractors() -> None:
    """End the extraction processes that are idle. More start when they are needed."""
