"""`tool-agent`: the model calls tools, and sees their results, until it answers."""

from __future__ import annotations

from collections import ChainMap
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from pydantic import PositiveInt

from fanfold.core.errors import InputError, suggest
from fanfold.core.results import WorkflowResult
from fanfold.prompts import agents
from fanfold.prompts.modules import Context
from fanfold.workflows.base import Workflow, phase
from fanfold.workflows.setup import Options, Setup
from fanfold.workflows.tool_calls import Conversation
from fanfold.workflows.tools import Tool, ToolList, toolbox

if TYPE_CHECKING:
    from fanfold.engine.run.context import Run


class ToolOptions(Options):
    tools: ToolList = None
    """Names of plug-ins' tools, and definitions of tools whose results you will supply."""
    max_turns: PositiveInt = 10
    """The most queries in one conversation. A model that still calls tools in the last one fails the row."""

    @cached_property
    def toolbox(self) -> dict[str, Tool]:
        return toolbox(self.tools, "tools")

    def check(self) -> None:
        _ = self.toolbox


class ToolAgentOptions(ToolOptions):
    max_tokens: PositiveInt | None = None
    """The output cap of each query. By default, the job's."""
    tool_choice: str | dict[str, str] | None = None
    """For the first turn: auto, none, required or {name: TOOL}. Later turns are always auto."""
    driver_role: Literal["default", "thinking", "instruct", "chat", "plan"] = "default"
    """Which model of the driver set to use."""

    def check(self) -> None:
        tools, choice = self.toolbox, self.tool_choice
        if choice in (None, "auto", "none") or (choice == "required" and tools):
            return
        if not tools:
            raise InputError("options.toolChoice asks for a tool call, and there are no `tools`.")
        if not isinstance(choice, dict) or choice.keys() != {"name"}:
            raise InputError("options.toolChoice must be auto, none, required or {name: TOOL}.")
        if (name := choice["name"]) not in tools:
            raise InputError(f"options.toolChoice: '{name}' is not one of the `tools`.{suggest(name, tools)}")


async def tool_agent(run: Run, setup: Setup[ToolAgentOptions], context: Context) -> WorkflowResult:
    options = setup.options
    changes: dict[str, Any] = {}
    conversation = Conversation(run, options.toolbox, ChainMap(changes, dict(context)), "tool-agent")
    run.log("info", "[start]", "tool-agent")
    with phase("tool-agent-loop", lambda: conversation.text):
        answer = await conversation.hold(
            setup,
            setup.prompt(agents.with_history),
            role=options.driver_role,
            max_turns=options.max_turns,
            max_tokens=options.max_tokens,
            first_choice=options.tool_choice,
        )
    run.log("info", "[end]", "tool-agent")
    result = setup.result(
        run,
        answer,
        iterations=len(conversation.answers),
        toolCallLog=[each.to_json() for each in conversation.results],
        finishReason="stop",
    )
    result.context = {**changes, "messages": [*agents.history(conversation.context), *conversation.history]}
    return result


WORKFLOW = Workflow(tool_agent, ToolAgentOptions, row_fields=("messages",), check=ToolAgentOptions.check)
