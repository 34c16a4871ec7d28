"""`filter`: keeps the records for which the model says yes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from fanfold.steps.ask import Ask
from fanfold.steps.records import Record
from fanfold.steps.shape import Shape

ANSWER = {"type": "string", "enum": ["yes", "no"]}


class Filter(Ask):
    def _add_to(self, shape: Shape, schema: Mapping[str, Any] | None) -> None:
        shape.is_one_a_row = False

    def take(self, record: Record, result: Mapping[str, Any]) -> Sequence[Record]:
        line = {key: result[key] for key in ("model", "duplicateOf") if key in result}
        return [record.adding({}, **line)] if result["data"] == "yes" else []


STEP = Filter
