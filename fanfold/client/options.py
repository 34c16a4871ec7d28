"""How a job is to run, as against what it does. None of this is part of its identity, except `batch`."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fanfold.core.errors import InputError, suggest
from fanfold.core.options import Controls
from fanfold.core.usage import to_picodollars
from fanfold.engine.host.plan import EMBEDDED_CONCURRENCY
from fanfold.store.types import NO_BUDGET, JobRecord

DEFAULT_MAX_FAILURE_RATE = 0.5
_RANGES = {
    "concurrency": (1, 100_000),
    "priority": (-10, 10),
    "max_failure_rate": (0, 1),
    "rpm": (0, math.inf),
    "tpm": (0, math.inf),
    "budget": (0, 9_000_000),
}


@dataclass(frozen=True, slots=True)
class RunOptions:
    """None leaves a setting at its default, or as it is in a job that is continued."""

    concurrency: int | None = None
    rpm: float | None = None
    tpm: float | None = None
    budget: float | None = None
    priority: int | None = None
    max_failure_rate: float | None = None
    cache: bool | None = None
    batch: bool = False

    def __post_init__(self) -> None:
        for name in ("cache", "batch"):
            if not isinstance(getattr(self, name), bool | None):
                raise InputError(f"{name} must be True or False.")
        for name, (least, most) in _RANGES.items():
            if (value := getattr(self, name)) is None:
                continue
            flag = f"--{name.replace('_', '-')}"
            is_whole = name in ("concurrency", "priority")
            if isinstance(value, bool) or not isinstance(value, int if is_whole else int | float):
                raise InputError(f"{flag} must be a {'whole ' * is_whole}number.")
            if name in ("rpm", "tpm", "budget") and not 0 < value < most:
                raise InputError(
                    f"{flag} must be more than zero and {'finite' if math.isinf(most) else f'under {most:,}'}."
                )
            if not least <= value <= most:
                raise InputError(f"{flag} must be from {least:,} to {most:,}.")

    @staticmethod
    def from_keywords(given: Mapping[str, Any]) -> RunOptions:
        known = [field.name for field in dataclasses.fields(RunOptions)]
        for name in given.keys() - known:
            raise InputError(f"There is no option '{name}'.{suggest(name, known)}")
        return RunOptions(**given)

    def for_new_job(self, *, on_cluster: bool, confined: bool, cache_scope: str) -> tuple[bytes, int, float]:
        concurrency = None if on_cluster else EMBEDDED_CONCURRENCY
        controls = Controls(concurrency=concurrency, confined=confined, cache_scope=cache_scope)
        return self._over(controls, NO_BUDGET, DEFAULT_MAX_FAILURE_RATE)

    def for_job(self, record: JobRecord, query: Mapping[str, Any] | None = None) -> tuple[bytes, int, float]:
        controls = Controls.decode(record.controls)
        controls = dataclasses.replace(controls, query={**controls.query, **(query or {})})
        return self._over(controls, record.budget, record.max_failure_rate)

    def _over(self, controls: Controls, budget: int, max_failure_rate: float) -> tuple[bytes, int, float]:
        given = {name: getattr(self, name) for name in ("concurrency", "rpm", "tpm", "priority", "cache")}
        return (
            dataclasses.replace(
                controls, **{name: value for name, value in given.items() if value is not None}
            ).encode(),
            budget if self.budget is None else to_picodollars(self.budget),
            max_failure_rate if self.max_failure_rate is None else self.max_failure_rate,
        )
