"""Cutting a text into chunks at natural boundaries."""

from __future__ import annotations

import bisect
import re
from collections.abc import Sequence
from typing import Any

from fanfold.core.errors import InputError
from fanfold.core.usage import estimate_tokens

_CHARACTERS_PER_TOKEN = 4

# From the best place to cut to the worst. A cut falls at the end of a match.
_BOUNDARIES = (
    r"\n(?=#{1,6} )|\f",
    r"\n[ \t\r]{0,80}\n",
    r"""[.!?:]["'”’)\]]?[ \r]?\n""",
    r"""(?<=\|)\n|\n(?=[-*•] )""",
    r"""[.!?]["'”’)\]]? |[。！？][」』]?""",
    r"\n",
    r"[,;] |[、，；]",
    r"\s",
)
_LAST_BOUNDARY = tuple(re.compile(rf"(?s:.*)(?:{boundary})") for boundary in _BOUNDARIES)
_FIRST_BOUNDARY = tuple(map(re.compile, ("|".join(_BOUNDARIES[:-2]), r"\s")))


def cut(
    text: str, *, tokens: int, overlap: int = 0, source: str = "", pages: Sequence[int] | None = None
) -> list[dict[str, Any]]:
    """Chunks of at most `tokens` each, the first `overlap` of which, at most, repeat the chunk before.

    Each `content` is the text from `start` on, untrimmed, so without overlap they join to give the text again.
    `index` counts from 0. Given the offsets at which `pages` start, a chunk has its first and last page, from 1.
    """
    if tokens < 1 or not 0 <= overlap * 2 <= tokens:
        raise InputError("chunk: `tokens` must be at least 1, and `overlap` between 0 and half of `tokens`.")
    spans = _spans(text, tokens * _CHARACTERS_PER_TOKEN, overlap * _CHARACTERS_PER_TOKEN)
    chunks = []
    for index, (start, end) in enumerate(spans):
        content = text[start:end]
        chunk = {
            "content": content,
            "partOf": source,
            "index": index,
            "total": len(spans),
            "usage": estimate_tokens(content),
            "start": start,
        }
        if pages:
            first = min(end - len(content.lstrip()), end - 1)
            last = max(start + len(content.rstrip()) - 1, first)
            chunk["pages"] = [bisect.bisect_right(pages, first), bisect.bisect_right(pages, last)]
        chunks.append(chunk)
    return chunks


def _spans(text: str, size: int, overlap: int) -> list[tuple[int, int]]:
    spans = []
    start = end = 0
    while len(text) - start > size:
        # Looking no further back than this keeps chunks well filled, and the time linear.
        end = _last_boundary(text, end + (start + size - end) // 3, start + size)
        spans.append((start, end))
        start = _first_boundary(text, max(end - overlap, start + 1), end)
    if text:
        spans.append((start, len(text)))
    return spans


def _last_boundary(text: str, low: int, high: int) -> int:
    for pattern in _LAST_BOUNDARY:
        if found := pattern.match(text, low, high):
            return found.end()
    return high


def _first_boundary(text: str, low: int, high: int) -> int:
    for pattern in _FIRST_BOUNDARY:
        if (found := pattern.search(text, low, high)) and text[found.end() : high].strip():
            return found.end()
    return low
