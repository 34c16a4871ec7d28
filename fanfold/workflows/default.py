"""`default`: one query."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fanfold.core.results import WorkflowResult
from fanfold.prompts.modules import Context
from fanfold.workflows.base import Workflow, phase
from fanfold.workflows.setup import Options, Setup

if TYPE_CHECKING:
    from fanfold.engine.run.context import Run


async def default(run: Run, setup: Setup[Options], context: Context) -> WorkflowResult:
    with phase("query"):
        answer = await setup.ask(run, setup.prompt(), context, name="query", allow_tool_calls=True)
    result = setup.result(run, answer, iterations=1, finishReason=answer.finish_reason)
    if answer.tool_calls:
        result.finish_reason = "tool_calls"
        result.metadata["toolCalls"] = answer.tool_calls
        # A results file has no metadata, and the calls may be all that the model said.
        result.data = {"toolCalls": answer.tool_calls}
    return result


WORKFLOW = Workflow(default, Options)
