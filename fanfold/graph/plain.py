"""Python values on their way into a graph, and a graph's values on their way out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fanfold.core import codec
from fanfold.core.datafile import MAX_DEPTH
from fanfold.core.values import to_text

_SCALARS = frozenset((str, int, float, bool, type(None), codec.Undefined))


def plain(value: Any, room: int = MAX_DEPTH) -> Any:
    """A deep copy made of JSON's types, with text for keys. Raises ValueError for what is not such data."""
    if type(value) in _SCALARS:
        return value
    if room == 0:
        raise ValueError(f"the data is nested more than {MAX_DEPTH} levels deep, which is the limit")
    if isinstance(value, Mapping):
        return {to_text(key): plain(item, room - 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, room - 1) for item in value]
    if isinstance(value, bytes | bytearray | memoryview):
        raise ValueError("bytes are not JSON data; give text, such as base64")
    try:
        return plain(codec.decode(codec.encode(value)), room - 1)
    except TypeError:
        raise ValueError(f"a value of type {type(value).__name__} is not JSON data") from None
