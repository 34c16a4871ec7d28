"""An ask: a workflow, a plug-in's or a graph, once for each record."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fanfold.core import codec
from fanfold.engine.run.context import Run
from fanfold.steps.base import Shown, Step
from fanfold.steps.quotes import apart_from, place_quotes, under
from fanfold.steps.records import Record
from fanfold.steps.shape import Shape


class Ask(Step):
    def __init__(self, spec: Mapping[str, Any], prepare: Callable[[Mapping[str, Any]], Any]) -> None:
        super().__init__(spec, prepare)
        self.asker = prepare(spec["job"])
        self.is_plain = False
        """It is the whole of a job without `steps`, so its answer is the row's result as it stands."""
        self._shows_input = True

    def reshape(self, shape: Shape) -> None:
        self._shows_input = shape.shows_input
        self._add_to(shape, self.asker.reshape(shape))

    def _add_to(self, shape: Shape, schema: Mapping[str, Any] | None) -> None:
        shape.add_answer(schema, self.name)
        if schema == {"type": "string"}:
            shape.last_text = self.name

    def shown(self, record: Record, appended: str = "") -> Shown | None:
        if not (record.added or appended) and self._shows_input:
            return None
        return Shown(record.origin.fields if self._shows_input else None, record.shown, appended)

    async def answer(self, run: Run, record: Record, appended: str = "") -> dict[str, Any]:
        result: dict[str, Any] = await self.asker.answer(run, record, self.shown(record, appended))
        if run.model:
            result["model"] = run.model
        return result

    def take(self, record: Record, result: Mapping[str, Any]) -> Sequence[Record]:
        """The record, with an answer."""
        if self.is_plain:
            return [record.adding({}, **result)]
        # Later steps must see what they would have, had the record been stored in between.
        data = codec.decode(codec.encode(result["data"])) if "data" in result else result["output"]
        line = {key: value for key, value in result.items() if key not in ("data", "metadata", "responseUsage")}
        fields = data if isinstance(data, dict) else {self.name: data}
        if "quotes" in line or "quotes" in record.line:
            own = line.get("quotes", []) if fields is data else under(self.name, line.get("quotes", ()))
            line["quotes"] = apart_from(fields, record.line.get("quotes", ())) + own
        return [record.adding(fields, **line)]

    async def finish(self, run: Run, record: Record, result: Mapping[str, Any]) -> Sequence[Record]:
        """Records may share an answer, but each has its own text for the quotes."""
        result = await place_quotes(run, self.asker.quoted, record, result)
        given = self.take(record, result)
        for each in given:
            each.placed = result.get("quotes", ())
        return given

    async def apply(self, run: Run, record: Record) -> Sequence[Record]:
        return await self.finish(run, record, await self.answer(run, record))


STEP = Ask
