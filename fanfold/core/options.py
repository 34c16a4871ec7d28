"""A job's options, and the controls in which the store keeps those that may change."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Self

from fanfold.core import codec


@dataclass(frozen=True)
class Controls:
    concurrency: int | None = None
    rpm: float | None = None
    tpm: float | None = None
    priority: int = 0
    cache: bool = True
    cache_scope: str = ""
    """Only jobs of the same scope share cached answers."""
    confined: bool = False
    query: dict[str, Any] = field(default_factory=dict)
    """Options given to `retry`, which win over all others."""

    def encode(self) -> bytes:
        return codec.encode(dataclasses.asdict(self))

    @classmethod
    def decode(cls, stored: bytes) -> Self:
        return cls(**codec.decode(stored))
