"""What the store keeps about a job for the engine: its plan, which is fixed."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Self

from fanfold.core import codec

EMBEDDED_CONCURRENCY = 64
# The output cap of a query that has none, in a job with a budget: without one, an attempt has no worst case.
BUDGET_MAX_TOKENS = 1024


class Stored:
    def encode(self) -> bytes:
        return codec.encode({each.name: getattr(self, each.name) for each in dataclasses.fields(self)})  # type: ignore[arg-type]

    @classmethod
    def decode(cls, stored: bytes) -> Self:
        """A later release may have added keys."""
        known = {each.name for each in dataclasses.fields(cls)}  # type: ignore[arg-type]
        return cls(**{name: value for name, value in codec.decode(stored).items() if name in known})


@dataclass(frozen=True)
class Plan(Stored):
    row_workflow: str
    closing_workflow: str = ""
    shared: Any = None
    models: dict[str, str] = field(default_factory=dict)
    """By role."""
    query: dict[str, Any] = field(default_factory=dict)
    attempts: int = 6
    batch: bool = False
    model_names: list[str] = field(default_factory=list)
    """Every model that the job is known to use."""
