"""Counting the rows whose requests are equal, in bounded memory."""

from __future__ import annotations

import math
from typing import Any

from fanfold.core import codec

_MOST_KEYS = 50_000
_KEYS = 2**60
_WORTH_SAYING = 0.1


class Duplicates:
    """Exact up to 50,000 distinct requests. Past that it keeps a random share of them, and is within about 2%."""

    def __init__(self) -> None:
        self.rows = 0
        self._sizes: dict[int, int] = {}
        self._bound = _KEYS
        self._repeats_seen = 0

    def add(self, sent: Any, size: int = 0) -> int:
        """Gives a number that is the same for equal requests, and otherwise random."""
        key = int(codec.digest(sent)[:15], 16)
        self.rows += 1
        if key in self._sizes:
            self._repeats_seen += 1
        elif key < self._bound:
            self._sizes[key] = size
            if len(self._sizes) > _MOST_KEYS:
                self._bound //= 2
                self._sizes = {each: kept for each, kept in self._sizes.items() if each < self._bound}
        return key

    @property
    def count(self) -> int:
        """The rows that repeat an earlier one."""
        distinct = len(self._sizes) * _KEYS // self._bound
        # What chance alone could give is not reported, so an input without duplicates never seems to have some.
        is_clear = self.rows - distinct > 4 * distinct / math.sqrt(len(self._sizes) or 1)
        return max(self._repeats_seen, (self.rows - distinct) * is_clear)

    @property
    def mean_size(self) -> float:
        """Of the distinct rows."""
        return sum(self._sizes.values()) / (len(self._sizes) or 1)

    def advice(self) -> list[str]:
        if (count := self.count) <= _WORTH_SAYING * self.rows:
            return []
        return [
            f"{'About ' * (self._bound < _KEYS)}{count:,} of the {self.rows:,} rows ({100 * count // self.rows}%) are "
            "duplicates: they send what an earlier row sends. --dedupe pays for each request once."
        ]
