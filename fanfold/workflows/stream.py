"""`stream`: a fold. Each query sees the state so far and the next chunks, and its reply is the new state."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pydantic import PositiveInt

from fanfold.core.messages import Request
from fanfold.core.results import WorkflowResult
from fanfold.core.usage import estimate_tokens
from fanfold.prompts import builtin
from fanfold.prompts.compiler import Prompt
from fanfold.prompts.modules import Context
from fanfold.prompts.render import render_messages
from fanfold.workflows.base import Workflow, phase
from fanfold.workflows.chunks import chunk_tokens, describe_portion, portion_context, portion_of
from fanfold.workflows.setup import Options, Setup

if TYPE_CHECKING:
    from fanfold.engine.run.context import Run
    from fanfold.engine.run.query import Answer


class FoldOptions(Options):
    token_limit: PositiveInt = 128_000
    """The most estimated tokens in one prompt: instructions, state and chunks. A prompt has at least one chunk."""
    max_chunk: PositiveInt = 100
    """The most chunks in one prompt."""


class StreamOptions(FoldOptions):
    target_tokens: PositiveInt | None = None
    """The size that the state should keep within."""


def _portion_end(setup: Setup[Any], prompt: Prompt, context: Context, start: int) -> int:
    chunks, options = context["chunks"], setup.options
    end, last = start + 1, min(start + options.max_chunk, len(chunks))
    if end == last:
        return end
    # The prompt is measured with an empty chunk in place of the first, whose size may be stated.
    blank = portion_of(chunks, start, end) | {"chunks": [{**chunks[start], "content": ""}]}
    frame = Request(render_messages(setup.compile(prompt, portion_context(setup, context, blank))))
    room = options.token_limit - estimate_tokens(frame.text) - chunk_tokens(chunks[start])
    while end < last and (room := room - chunk_tokens(chunks[end])) >= 0:
        end += 1
    return end


def state_of(answer: Answer) -> dict[str, Any]:
    usage = answer.usage
    tokens = usage.completion_tokens - usage.reasoning_tokens if usage else 0
    return {"content": answer.content, "usage": tokens or estimate_tokens(answer.content)}


def first_unread(context: Context) -> int:
    """A caller's `range` covers the chunks that its `state` holds already."""
    start: int = (context.get("range") or {}).get("end", 0)
    return start


async def fold(run: Run, setup: Setup[Any], prompt: Prompt, context: Context, phase_name: str, start: int) -> Answer:
    """Read the chunks from `start` on, beginning with the context's state. Returns the last answer."""
    chunks = context["chunks"]
    current = dict(context)
    while True:
        so_far = builtin.note_text(current.get("state"))
        with phase(phase_name, so_far):
            end = _portion_end(setup, prompt, current, start)
        portion = portion_of(chunks, start, end)
        with phase(phase_name, so_far, describe_portion(portion)):
            answer = await setup.ask(
                run,
                prompt,
                portion_context(setup, current, portion),
                name=f"{phase_name} {start}",
                partial=end < len(chunks),
            )
        if end == len(chunks):
            return answer
        current["state"], start = state_of(answer), end


async def stream(run: Run, setup: Setup[StreamOptions], context: Context) -> WorkflowResult:
    target = setup.options.target_tokens or context.get("targetTokens")
    prompt = setup.prompt(builtin.stream_processing)
    answer = await fold(
        run, setup, prompt, {**context, "targetTokens": target}, "stream-iteration", first_unread(context)
    )
    state = state_of(answer)
    result = setup.result(run, answer, finalTokens=state["usage"], targetTokens=target)
    result.context = {"state": state, "range": None}
    return result


WORKFLOW = Workflow(stream, StreamOptions, takes="chunks")
