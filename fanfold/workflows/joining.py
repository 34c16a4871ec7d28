"""Joining the lists that a text's chunks gave, without what their overlap made the model say twice."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from fanfold.prompts.elements import content_text
from fanfold.workflows.chunks import Chunk

Item = Mapping[str, Any]


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())


def _text(chunks: Sequence[Chunk]) -> str:
    return _folded("\n".join(content_text(chunk["content"]) for chunk in chunks))


def _overlap(before: Chunk, after: Chunk) -> str:
    first, second = before.get("start"), after.get("start")
    if isinstance(first, int) and isinstance(second, int) and first < second and before["partOf"] == after["partOf"]:
        return _folded(content_text(before["content"])[second - first :])
    return ""


def _values(item: Item) -> frozenset[tuple[str, Any]]:
    return frozenset(
        (name, _folded(value) if isinstance(value, str) else value) for name, value in item.items() if value is not None
    )


def _repeats(before: Sequence[Chunk], after: Sequence[Chunk], earlier: Sequence[Item]) -> Counter[Any]:
    """How often the overlap may have brought each of the earlier items up again."""
    if not (overlap := _overlap(before[-1], after[0])):
        return Counter()
    repeats, texts = Counter(map(_values, earlier)), (_text(before), _text(after))
    for values in repeats:
        # A text can say a thing twice. Where an item has the text's own words, they show how often the overlap does.
        words = [value for _, value in values if value and isinstance(value, str) and all(value in t for t in texts)]
        if words:
            repeats[values] = min(repeats[values], min(filter(None, map(overlap.count, words)), default=0))
    return repeats


def join_lists(portions: Sequence[Sequence[Chunk]], lists: Sequence[Sequence[Item]]) -> list[Item]:
    """Takes each query's chunks, and its answer."""
    joined = list(lists[0])
    for position in range(1, len(lists)):
        repeats = _repeats(portions[position - 1], portions[position], lists[position - 1])
        for item in lists[position]:
            repeats[values := _values(item)] -= 1
            if repeats[values] < 0:
                joined.append(item)
    return joined
