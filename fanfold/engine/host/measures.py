"""What a runner has done since it started, for monitoring."""

from __future__ import annotations

import bisect
from collections import Counter
from typing import Any

from fanfold.core.usage import Usage

LATENCY_BOUNDS = (0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0)


class _ModelMeasures:
    def __init__(self) -> None:
        self.results: Counter[str] = Counter()
        self.latencies = [0] * (len(LATENCY_BOUNDS) + 1)
        self.seconds = 0.0
        self.prompt_tokens = self.completion_tokens = self.cost = 0


class Measures:
    def __init__(self) -> None:
        self._models: dict[str, _ModelMeasures] = {}

    def count(self, model: str, result: str, seconds: float | None, usage: Usage | None, cost: int | None) -> None:
        if (measures := self._models.get(model)) is None:
            measures = self._models[model] = _ModelMeasures()
        measures.results[result] += 1
        if seconds is not None:
            measures.latencies[bisect.bisect_left(LATENCY_BOUNDS, seconds)] += 1
            measures.seconds += seconds
        if usage:
            measures.prompt_tokens += usage.prompt_tokens
            measures.completion_tokens += usage.completion_tokens
            measures.cost += cost or 0

    def to_data(self) -> dict[str, dict[str, Any]]:
        return {model: vars(measures) for model, measures in self._models.items()}
