"""`match`: each record's nearest rows in another table, and of those the ones that a model confirms."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fanfold.core import codec
from fanfold.core.errors import InputError, MissingPlugin
from fanfold.engine.run.context import Run
from fanfold.engine.run.threads import in_thread
from fanfold.prompts.elements import as_text
from fanfold.steps.ask import Ask
from fanfold.steps.base import Step, value_of
from fanfold.steps.nearest import Index
from fanfold.steps.records import Record
from fanfold.steps.shape import Shape

MATCHES = "matches"


def answer_schema(candidates: int) -> dict[str, Any]:
    numbers = {"type": "array", "items": {"type": "integer", "enum": list(range(1, candidates + 1))}}
    numbers["description"] = "The numbers of the candidates that match, best first. Empty if none does."
    return {"type": "object", "properties": {MATCHES: numbers}, "required": [MATCHES], "additionalProperties": False}


class _Table:
    """It is read and indexed once in a process. Texts that are looked up at one time share a pass over the index."""

    def __init__(self, stored: bytes, columns: Sequence[str], count: int) -> None:
        self._stored, self._columns, self._count = stored, columns, count
        self._waiting: list[tuple[str, asyncio.Future[list[dict[str, Any]]]]] = []
        self._looking: asyncio.Task[None] | None = None

    @functools.cached_property
    def _indexed(self) -> tuple[list[bytes], Index]:
        rows: list[bytes] = codec.decode(self._stored)
        texts = [" ".join(as_text(row.get(column)) for column in self._columns) for row in map(codec.decode, rows)]
        try:
            return rows, Index(texts)
        except InputError as error:
            raise MissingPlugin(str(error)) from None

    def _look_up(self, texts: list[str]) -> list[list[dict[str, Any]]]:
        rows, index = self._indexed
        return [[codec.decode(rows[position]) for position in found] for found in index.nearest(texts, self._count)]

    async def nearest(self, text: str) -> list[dict[str, Any]]:
        future: asyncio.Future[list[dict[str, Any]]] = asyncio.get_running_loop().create_future()
        self._waiting.append((text, future))
        self._looking = self._looking or asyncio.create_task(self._look_up_all())
        return await future

    async def _look_up_all(self) -> None:
        try:
            while waiting := self._waiting:
                self._waiting = []
                look_up = functools.partial(self._look_up, [text for text, _ in waiting])
                [found] = await asyncio.gather(in_thread(look_up), return_exceptions=True)
                for at, (_, future) in enumerate(waiting):
                    if future.done():
                        continue
                    if isinstance(found, BaseException):
                        future.set_exception(found)
                    else:
                        future.set_result(found[at])
        finally:
            self._looking = None


class Match(Step):
    def __init__(self, spec: Mapping[str, Any], prepare: Callable[[Mapping[str, Any]], Any]) -> None:
        super().__init__(spec, prepare)
        self._on: Mapping[str, str] = spec["on"]
        self._table = _Table(spec["table"], list(self._on.values()), spec["candidates"])
        self._judge = Ask(spec, prepare) if "job" in spec else None

    def reshape(self, shape: Shape) -> None:
        for name in self._on:
            shape.need(name)
        if self._judge:
            self._judge.reshape(shape)
        columns: dict[str, Any] = {column: {} for column in self.spec["columns"]}
        shape.add({MATCHES: {"type": "array", "items": {"properties": columns}}})

    async def apply(self, run: Run, record: Record) -> Sequence[Record]:
        with run.busy():
            rows = await self._table.nearest(" ".join(as_text(value_of(record, name)) for name in self._on))
        if not (rows and self._judge):
            return [record.adding({MATCHES: rows})]
        # As JSON, so that no row's text can pose as another candidate. An id says nothing, and may mislead.
        listed = (as_text({key: value for key, value in row.items() if key != "id"}) for row in rows)
        candidates = "\n".join(f"{number}. {text}" for number, text in enumerate(listed, 1))
        result = await self._judge.answer(run, record, f"Candidates:\n{candidates}")
        chosen = [rows[number - 1] for number in dict.fromkeys(result["data"][MATCHES]) if number <= len(rows)]
        return [record.adding({MATCHES: chosen}, model=result.get("model"))]


STEP = Match
