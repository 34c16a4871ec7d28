"""Values cut down for a list, so that a page stays small whatever its rows hold."""

from __future__ import annotations

import itertools
from typing import Any

_CHARACTERS = 300
# At each depth: a row's fields, then what one field holds.
_MOST_ITEMS = (40, 10, 10)


def excerpt(value: Any, depth: int = 0) -> Any:
    """An ellipsis marks a text or a list that goes on."""
    if isinstance(value, str):
        return value if len(value) <= _CHARACTERS else f"{value[: _CHARACTERS - 1]}…"
    if not isinstance(value, dict | list):
        return "…" if isinstance(value, bytes) else value
    if depth == len(_MOST_ITEMS):
        return "…"
    most = _MOST_ITEMS[depth]
    if isinstance(value, dict):
        return {name: excerpt(each, depth + 1) for name, each in itertools.islice(value.items(), most)}
    return [excerpt(each, depth + 1) for each in value[:most]] + ["…"] * (len(value) > most)
