"""How a row becomes chunks."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from fanfold.core.messages import Part
from fanfold.documents.chunks import cut
from fanfold.jobs.file import DEFAULT_CHUNK_TOKENS, DEFAULT_CONTEXT_TOKENS
from fanfold.prompts.elements import content_text
from fanfold.workflows.chunks import Chunk

_CHARACTERS_PER_TOKEN = 4


def _numbered(chunks: list[Chunk]) -> list[Chunk]:
    # A model has nothing to say about a run of blank lines, and an empty reply would fail the row.
    chunks = [chunk for chunk in chunks if isinstance(chunk["content"], list) or chunk["content"].strip()]
    return [chunk | {"index": index, "total": len(chunks)} for index, chunk in enumerate(chunks)]


def cut_document(
    text: str, source: str, pages: Sequence[int] | None, images: Sequence[Part], chunking: Mapping[str, Any]
) -> list[Chunk]:
    """A picture is a chunk of its own, together with the text of its page."""
    sizes = {"tokens": chunking.get("tokens", DEFAULT_CHUNK_TOKENS), "overlap": chunking.get("overlap", 0)}
    if not images:
        return _numbered(cut(text, source=source, pages=pages, **sizes))
    texts = dict(enumerate((text[start:end] for start, end in itertools.pairwise([*(pages or [0]), len(text)])), 1))
    pictures = {_page_of(image) or number: image for number, image in enumerate(images, 1)}
    is_paged = bool(pages) or len(images) > 1
    chunks: list[Chunk] = []
    for number in sorted(texts.keys() | pictures.keys()):
        page = texts.get(number, "")
        if number in pictures:
            pieces: list[Any] = [[{"type": "text", "text": page}, pictures[number]]]
        else:
            pieces = [chunk["content"] for chunk in cut(page, source=source, pages=None, **sizes)]
        chunks += [
            {"content": piece, "partOf": source, "pages": [number, number] if is_paged else []} for piece in pieces
        ]
    return _numbered(chunks)


def _page_of(image: Part) -> int | None:
    """In a long PDF only the scanned pages have a picture, so its name has to tell which page it is."""
    number = image.get("name", "").removeprefix("page ")
    return int(number) if number.isdecimal() else None


def add_preceding(chunks: list[Chunk], tokens: int | bool) -> None:
    """Give each chunk the end of the source text before it."""
    size = (DEFAULT_CONTEXT_TOKENS if tokens is True else tokens) * _CHARACTERS_PER_TOKEN
    tail = ""
    for before, chunk in itertools.pairwise(chunks):
        text = content_text(before["content"])
        if isinstance(before.get("start"), int) and isinstance(chunk.get("start"), int):
            text = text[: chunk["start"] - before["start"]]  # What overlaps is in the chunk itself.
        else:
            text += "\n"
        tail = (tail + text)[-size:]
        chunk.setdefault("preceding", tail)
