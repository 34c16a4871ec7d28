"""Many queries with one prompt, as a map, so that they spread over the workers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fanfold.core.errors import RowError
from fanfold.core.usage import Usage
from fanfold.engine.run import registry
from fanfold.prompts import builtin
from fanfold.prompts.modules import Context
from fanfold.workflows.chunks import portion_context
from fanfold.workflows.job_setup import job_setup
from fanfold.workflows.setup import Setup

if TYPE_CHECKING:
    from fanfold.engine.run.context import Run
    from fanfold.engine.run.query import Answer

_NAME = "fanfold.query"


@dataclass(frozen=True, slots=True)
class Said:
    """What is kept of an answer."""

    output: str
    usage: Usage | None = None
    thinking_content: str = ""


@dataclass(frozen=True, slots=True)
class Question:
    """The part that the queries share. Each adds a portion of chunks, or of notes to merge, to the context."""

    setup: Setup[Any]
    context: Context
    partial: bool

    def to_json(self) -> Any:
        if self.setup.origin is None:
            return None  # A Python call runs its maps in place.
        return {"setup": list(self.setup.origin), "context": self.context, "partial": self.partial}

    async def answer(self, run: Run, portion: Context, name: str) -> Answer:
        if "chunks" in portion:
            module, context = builtin.concat_processing, portion_context(self.setup, self.context, portion)
        else:
            module, context = builtin.merge_notes, {**self.context, **portion}
        return await self.setup.ask(run, self.setup.prompt(module), context, name=name, partial=self.partial)

    async def ask(self, run: Run, portion: Context, name: str) -> Said:
        answer = await self.answer(run, portion, name)
        return Said(answer.content, answer.usage, answer.thinking_content)

    async def ask_each(self, run: Run, portions: Sequence[Context], name: str) -> list[Said | RowError]:
        """In order. One failure does not stop the others, whose answers are then saved for a retry."""
        outcomes = await (await run.map(_NAME, portions, self, name=name)).load()
        return [outcome.error or _said(*outcome.value) for outcome in outcomes]


def _said(output: str, counts: list[int] | None, thinking_content: str) -> Said:
    return Said(output, Usage(*counts) if counts else None, thinking_content)


def _prepare(shared: Mapping[str, Any]) -> Question:
    return Question(job_setup(*shared["setup"]), shared["context"], shared["partial"])


async def _ask_one(run: Run, portion: Context, question: Question) -> list[Any]:
    said = await question.ask(run, portion, "query")
    return [said.output, said.usage.counts() if said.usage else None, said.thinking_content]


registry.register(_NAME, _ask_one, _prepare)
