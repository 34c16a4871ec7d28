"""Templates: text with `${:source}` and `${@name}` placeholders, in prompts and graphs alike."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Mapping
from typing import Any

from fanfold.core.sources import Source
from fanfold.core.values import to_text

CLOCKS = {"@now": 1, "@now_ms": 1, "@now_s": 1000}
"""The names of the clock, with the milliseconds in one unit of each."""

_OPENING = re.compile(r"\$\{(?=[:@][^}])")


def read_clock() -> int:
    return time.time_ns() // 1_000_000


class Template:
    """Parsed once. What is put in for a placeholder is never searched for more of them."""

    __slots__ = ("_parts", "_tail", "sources", "text", "uses_clock")

    def __init__(self, text: str) -> None:
        self.text = text
        self._parts: list[tuple[str, Source | str]] = []
        done = 0
        # One pattern for the whole placeholder would take quadratic time on many openings that never close.
        while (opening := _OPENING.search(text, done)) and (end := text.find("}", opening.end())) >= 0:
            name = text[opening.end() : end]
            self._parts.append((text[done : opening.start()], Source(name) if name[0] == ":" else name))
            done = end + 1
        self._tail = text[done:]
        self.sources = [slot for _, slot in self._parts if isinstance(slot, Source)]
        self.uses_clock = any(slot in CLOCKS for _, slot in self._parts)

    @property
    def is_plain(self) -> bool:
        """Whether the text has no placeholder at all."""
        return not self._parts

    def render(
        self,
        scope: Mapping[str, Any],
        *,
        as_text: Callable[[Any], str] = to_text,
        loop: int = 0,
        now_ms: int | None = None,
    ) -> str:
        """Fill the placeholders from `scope`, which holds values by name. Raises RowError if `jsonParse()` fails."""
        pieces = []
        for before, slot in self._parts:
            pieces.append(before)
            if isinstance(slot, Source):
                pieces.append(as_text(slot.resolve(scope)))
            elif slot == "@loop":
                pieces.append(str(loop))
            elif slot in CLOCKS:
                now_ms = read_clock() if now_ms is None else now_ms
                pieces.append(str(now_ms // CLOCKS[slot]))
        pieces.append(self._tail)
        return "".join(pieces)

    def __repr__(self) -> str:
        return f"Template({self.text!r})"
