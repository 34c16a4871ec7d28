"""Checking that a job's steps name only fields which its input can give."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fanfold.core.codec import UNDEFINED
from fanfold.core.errors import InputError
from fanfold.documents.read.rows import InputRow
from fanfold.steps.fields import find_key, find_value, no_such_field
from fanfold.steps.outline import first_asking
from fanfold.steps.pipeline import Pipeline


class RowCheck:
    """Holds the input's rows against what the steps need of them."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._shape = pipeline.shape
        self._columns: dict[str, None] = {}
        self._has_rows = False
        self._unmet = [need for need in self._shape.needs if not need.in_every_row]
        name = first_asking(pipeline.spec).get("name")
        first: Any = next((step for step in pipeline.steps if step.name == name), None)
        self.compared = first and getattr(first, "ask", first).asker.compared

    def check(self, row: InputRow | None) -> None:
        fields = {} if row is None else {"text": "", "pages": [], **row.fields} if row.is_document else row.fields
        if not fields.keys() <= self._columns.keys():
            self._columns |= dict.fromkeys(fields)
        self._has_rows = True
        self._unmet = [need for need in self._unmet if find_value(fields, need.name) is UNDEFINED]
        for need in self._shape.needs:
            if need.in_every_row and not _has(fields, need.name):
                raise InputError(
                    f"{f'{row.origin}: ' if row else ''}{self._missing(need.step, need.name, [*fields, *need.added])}"
                )

    def unsent(self, row: InputRow) -> list[str]:
        """The columns that an ask leaves out only because there is a `text`, and that no step names."""
        matching = {step.name for step in self._pipeline.steps if step.spec["kind"] == "match"}
        # A model that judges a match is not shown a column just because `on` names it.
        named = {find_key(row.fields, need.name) for need in self._shape.needs if need.step not in matching}
        unsent = () if row.is_document else next(filter(None, (each(row.fields) for each in self._shape.unsent)), ())
        return [name for name in unsent if name not in named]

    def conclude(self) -> list[str]:
        """Once all rows are read. Gives notes."""
        for need in self._unmet if self._has_rows else ():
            raise InputError(self._missing(need.step, need.name, [*self._columns, *need.added]))
        hiding = self._shape.ever_added.items()
        return [
            f"Warning: step '{step}' adds the field `{name}`, which hides the input's column from later steps."
            for name, step in hiding
            if name != "id" and find_key(self._columns, name) is not None
        ]

    @staticmethod
    def _missing(step: str, name: str, fields: list[str]) -> str:
        known = no_such_field([each for each in fields if each != "$document"], name).partition(f"'{name}'.")[2]
        return f"step '{step}' names the field '{name}', which no input column or earlier step gives.{known}"


def _has(fields: Mapping[str, Any], name: str) -> bool:
    parts = name.split(".")
    names = (".".join(parts[:count]) for count in range(1, len(parts) + 1))
    return name in fields or parts[0] == "id" or any(find_key(fields, each) is not None for each in names)
