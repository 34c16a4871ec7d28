"""`explode`: a record for each element of a list."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import orjson

from fanfold.core.errors import InputError, RowError
from fanfold.engine.run.context import Run
from fanfold.prompts.elements import as_text
from fanfold.steps.base import Step, value_of
from fanfold.steps.fields import find_key, ways_in
from fanfold.steps.quotes import apart_from, by_element, under
from fanfold.steps.records import Record
from fanfold.steps.shape import Shape

MOST_ELEMENTS = 10_000


def _refuse_path(fields: Mapping[str, Any], name: str) -> None:
    for key, _ in ways_in(fields, name) if find_key(fields, name) is None else ():
        raise InputError(f"`explode` takes a field of the record itself, and {name} lies within {key}.")


class Explode(Step):
    def reshape(self, shape: Shape) -> None:
        name = self.spec["explode"]
        _refuse_path(shape.added, name)
        schema = shape.need(name)
        if (kind := schema.get("type", "array")) != "array" and "array" not in kind:
            raise InputError(f"explode: {name} is not a list. Ask for one with `output: {{fields: ..., many: true}}`.")
        key = find_key(shape.added, name) or name
        shape.added.pop(key, None)
        hidden = dict(shape.ever_added)
        shape.add_answer(items if isinstance(items := schema.get("items"), Mapping) else None, key)
        if key not in hidden:
            shape.ever_added.pop(key, None)
        shape.shows_input = shape.is_one_a_row = False

    async def apply(self, run: Run, record: Record) -> Sequence[Record]:
        name = self.spec["explode"]
        _refuse_path(record.fields, name)
        elements = value_of(record, name)
        if isinstance(elements, str) and elements.lstrip().startswith("["):
            # A table's cell holds a list as JSON.
            with contextlib.suppress(orjson.JSONDecodeError):
                elements = orjson.loads(elements)
        if elements is None or elements == "":
            return []
        if not isinstance(elements, list | tuple):
            raise RowError(f"`explode` needs a list in {name}, which holds {elements!r:.100}.", kind="explode")
        if len(elements) > MOST_ELEMENTS:
            raise RowError(f"{name} has {len(elements):,} elements, past the limit of {MOST_ELEMENTS:,}.", kind="limit")
        key = find_key(record.added, name) or name
        rest = {field: value for field, value in record.added.items() if field != key}
        quotes = record.line.get("quotes", ())
        others, own = apart_from([key], quotes), by_element(key, quotes)

        def line(index: int, element: Any) -> dict[str, Any]:
            shown = record.line | {"output": as_text(element)}
            if quotes and isinstance(element, dict):
                shown["quotes"] = apart_from(element, others) + own.get(index, [])
            elif quotes:
                shown["quotes"] = others + under(key, own.get(index, ()))
            return shown

        return [
            Record(
                f"{record.id}#{index}",
                record.origin,
                rest | (element if isinstance(element, dict) else {key: element}),
                (*record.place, index),
                line(index, element),
            )
            for index, element in enumerate(elements)
        ]


STEP = Explode
