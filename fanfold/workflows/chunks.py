"""What the chunked workflows share: the form of a chunk, and the context for a portion, the chunks of one query."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from fanfold.core.errors import InputError
from fanfold.core.usage import estimate_tokens
from fanfold.prompts.elements import check_content, content_attachments, content_text
from fanfold.prompts.modules import Context
from fanfold.prompts.render import describe_pages
from fanfold.workflows.setup import Setup

Chunk = dict[str, Any]

_ATTACHMENT_TOKENS = 1500
_LABEL_TOKENS = 16


def checked_chunks(given: Any, source: str = "") -> list[Chunk]:
    """A caller's or a row's own chunks, numbered. Each is a string, or a mapping with `content`. Raises InputError."""
    if not isinstance(given, list | tuple):
        raise InputError("`chunks` must be a list of texts, or of objects that have `content`.")
    chunks = []
    for index, each in enumerate(given):
        chunk = {"partOf": source, "index": index, "total": len(given)}
        chunk |= each if isinstance(each, Mapping) else {"content": each}
        try:
            check_content(chunk.get("content"))
        except InputError as error:
            raise InputError(f"chunk {index + 1}: {error}") from None
        chunks.append(chunk)
    return chunks


def chunk_tokens(chunk: Chunk) -> int:
    """The room that a chunk takes in a prompt, its label included."""
    size, content = chunk.get("usage"), chunk["content"]
    if not isinstance(size, int) or size <= 0:
        size = estimate_tokens(content_text(content)) + _ATTACHMENT_TOKENS * len(content_attachments(content))
    return size + _LABEL_TOKENS + estimate_tokens(str(chunk["partOf"]))


def portion_of(chunks: Sequence[Chunk], start: int, end: int) -> dict[str, Any]:
    """The keys of a context that say which chunks a query is about."""
    end = min(end, len(chunks))
    return {"chunks": chunks[start:end], "range": {"start": start, "end": end, "total": len(chunks)}}


def portion_context(setup: Setup[Any], context: Context, portion: Context) -> dict[str, Any]:
    """The context with these chunks as the current ones, which is what `${:row.text}` and `${:chunk}` then name."""
    current = {**context, **portion}
    if setup.sources:
        chunks = portion["chunks"]
        text = "\n".join(content_text(chunk["content"]) for chunk in chunks)
        pages = [page for chunk in chunks if isinstance(chunk.get("pages"), list) for page in chunk["pages"]]
        current["chunk"] = {**chunks[0], "content": text, "pages": describe_pages(pages)}
        if setup.text_keys:
            current["row"] = {**context["row"], **dict.fromkeys(setup.text_keys, text)}
    return current


def describe_portion(portion: Context) -> str:
    """Such as "chunk 3 of 400 (page 2)"."""
    span, chunks = portion["range"], portion["chunks"]
    numbers = f"chunk {span['end']}" if len(chunks) == 1 else f"chunks {span['start'] + 1}-{span['end']}"
    first = chunks[0].get("pages")
    return f"{numbers} of {span['total']}" + (f" (from page {first[0]})" if first and isinstance(first, list) else "")
