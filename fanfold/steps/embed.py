"""`embed`: a vector for a text of each record, many to a request."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fanfold.core import codec
from fanfold.core.errors import InputError, RowError
from fanfold.core.messages import Request
from fanfold.core.usage import estimate_tokens
from fanfold.engine.run.context import Run
from fanfold.prompts.expand import expand_for_job
from fanfold.prompts.modules import merge
from fanfold.steps.fields import with_aliases
from fanfold.steps.pooling import Brief, Pool, Result
from fanfold.steps.records import EMBEDDING, Record
from fanfold.steps.shape import Shape
from fanfold.steps.sharing import share_query


class Embed(Pool):
    def __init__(self, spec: Mapping[str, Any], prepare: Callable[[Mapping[str, Any]], Any]) -> None:
        super().__init__(spec, prepare)
        job = spec["job"]
        module, self._sources = expand_for_job(merge({"request": [job["prompt"]]}), job.get("inputs", {}), ["row"])
        [self._template] = module["request"]

    def reshape(self, shape: Shape) -> None:
        shape.need_sources(self._sources)
        if not any(source.node == "row" for source in self._sources):
            raise InputError(
                "embed: the template names no field, so every record would get one vector. Try ${:row.text}."
            )
        shape.add({EMBEDDING: {"type": "array", "items": {"type": "number"}}})

    def _text(self, record: Record) -> str:
        context = {"row": with_aliases(record.fields, self._sources), "values": self.spec["job"].get("inputs", {})}
        try:
            text: str = self._template(context)
        except InputError as error:
            raise RowError(str(error), kind="input") from None
        if not text.strip():
            raise RowError("The record has no text to embed, so nothing was sent.", kind="empty-input")
        return text

    def brief(self, record: Record) -> Brief:
        text = self._text(record)
        return Brief(codec.digest(text), estimate_tokens(text))

    async def capacity(self, run: Run) -> tuple[int, int]:
        driver = await run.driver(self.spec["job"]["model"]["default"])
        return max(1, driver.most_embedded), driver.most_embedded_tokens

    async def answer_all(self, run: Run, records: Sequence[Record]) -> Sequence[Result | RowError]:
        return await share_query(self, run, records, self._embed)

    async def _embed(self, run: Run, records: Sequence[Record]) -> list[Result]:
        answer = await run.query(Request([], embed=list(map(self._text, records))), name="embed")
        return [{EMBEDDING: vector, "model": answer.model} for vector in answer.reply.embeddings]

    async def finish(self, run: Run, record: Record, result: Mapping[str, Any]) -> Sequence[Record]:
        return [record.adding({EMBEDDING: result[EMBEDDING]}, model=record.line.get("model") or result["model"])]


STEP = Embed
