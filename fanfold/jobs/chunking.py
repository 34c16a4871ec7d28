"""How a row becomes chunks."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from fanfold.documents.chunks import cut
from fanfold.jobs.file import DEFAULT_CHUNK_TOKENS, DEFAULT_CONTEXT_TOKENS
from fanfold.messages import Part
from fanfold.prompts.elements import content_text
from fanfold.workflows.chunks import Chunk, checked_chunks

_CHARACTERS_PER_TOKEN = 4


def cut_text(text: str, source: str, pages: Sequence[int] | None, chunking: Mapping[str, Any]) -> list[Chunk]:
    tokens, overlap = chunking.get("tokens", DEFAULT_CHUNK_TOKENS), chunking.get("overlap", 0)
    chunks = cut(text, tokens=tokens, overlap=overlap, source=source, pages=pages)
    # A model has nothing to say about a run of blank lines, and an empty reply would fail the row.
    chunks = [chunk for chunk in chunks if not chunk["content"].isspace()]
    for index, chunk in enumerate(chunks):
        chunk.update(index=index, total=len(chunks))
    return chunks


def cut_pages(text: str, source: str, pages: Sequence[int] | None, images: Sequence[Part]) -> list[Chunk]:
    """One chunk for each picture, with the text of its page."""
    if not pages or len(pages) != len(images):
        return checked_chunks(
            [[{"type": "text", "text": text}, *images]] if text.strip() else [[i] for i in images], source
        )
    texts = [text[start:end] for start, end in itertools.pairwise([*pages, len(text)])]
    chunks = [
        {"content": [{"type": "text", "text": page}, image], "pages": [number, number]}
        for number, (page, image) in enumerate(zip(texts, images, strict=True), 1)
    ]
    return checked_chunks(chunks, source)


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
