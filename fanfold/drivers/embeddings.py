"""Embeddings, in the one shape that `Reply.embeddings` reads."""

from __future__ import annotations

import base64
import struct
from collections.abc import Iterable
from typing import Any

from fanfold.core.messages import Reply


def embedded(vectors: Iterable[Any], count: int) -> Reply:
    """`vectors` are in the order of the `count` texts. May raise any of `wire.MISSHAPEN`."""
    data = [{"index": index, "embedding": _floats(vector)} for index, vector in enumerate(vectors)]
    if len(data) != count:
        raise ValueError("expected one vector for each text")
    return Reply(raw={"data": data})


def _floats(vector: Any) -> list[float]:
    if type(vector) is str:
        packed = base64.b64decode(vector)
        vector = list(struct.unpack_from(f"<{len(packed) // 4}f", packed))
    if type(vector) is not list or not vector:
        raise TypeError("expected a list of numbers")
    return list(map(float, vector))
