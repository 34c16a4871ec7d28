"""Carrying out a model's tool calls, and the conversation in which it sees their results."""

from __future__ import annotations

import asyncio
import functools
import inspect
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

from fanfold.core.errors import InvalidReply, RowError
from fanfold.core.messages import Message, ToolCall
from fanfold.engine.run.threads import in_thread
from fanfold.prompts.agents import result_text
from fanfold.prompts.compiler import Prompt
from fanfold.prompts.modules import Context
from fanfold.workflows.setup import Setup
from fanfold.workflows.tools import Tool

if TYPE_CHECKING:
    from fanfold.engine.run.context import Run
    from fanfold.engine.run.query import Answer


@dataclass(slots=True)
class ToolResult:
    call: ToolCall
    value: Any = None
    error: str = ""
    is_signal: bool = False
    """Whether this is a valid call of a signal."""

    @property
    def text(self) -> str:
        return result_text({"error": self.error} if self.error else self.value)

    def as_message(self) -> Message:
        call = self.call
        message: Message = {"role": "tool", "toolCallId": call["id"], "name": call["name"], "content": self.text}
        if self.error:
            message["isError"] = True
        return message

    def to_json(self) -> dict[str, Any]:
        ending = {"error": self.error} if self.error else {"result": self.value}
        return {"name": self.call["name"], "arguments": self.call["arguments"], **ending}


def _copied(value: Any) -> Any:
    """Lists and dicts are copied. Other objects, such as a database connection, are shared."""
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return [_copied(item) for item in value] if type(value) is list else value


async def _handle(tool: Tool, arguments: dict[str, Any], context: Context) -> dict[str, Any]:
    assert tool.handler
    assert tool.signature
    arguments, changes = _copied(arguments), {}
    if tool.signature.takes_context:
        arguments["context"] = _copied(dict(context))
    if inspect.iscoroutinefunction(tool.handler):
        value = tool.handler(**arguments)
    else:
        value = await in_thread(functools.partial(tool.handler, **arguments))
    value = await value if inspect.isawaitable(value) else value
    if tool.signature.takes_context:
        after = dict.fromkeys(context) | arguments["context"]
        # Lists compare their items by identity first, which spares objects that cannot be compared.
        changes = {key: item for key, item in after.items() if [item] != [context.get(key)]}
    try:
        return {"value": to_jsonable_python(value), "changes": to_jsonable_python(changes)}
    except ValueError as error:
        raise TypeError(f"the tool ran, but what it gave back is not JSON data. {error}") from error


async def run_call(
    run: Run,
    name: str,
    tool: Tool,
    call: ToolCall,
    context: MutableMapping[str, Any],
    *,
    errors_are_results: bool,
) -> ToolResult:
    """Run the tool's handler as a step, or wait for the user's result. Raises InvalidReply for bad arguments.

    A handler's changes are made to `context`.
    """
    arguments = tool.checked(call["arguments"])
    request = {"name": tool.name, "arguments": call["arguments"]}
    if tool.receipt:
        return ToolResult(call, tool.receipt, is_signal=True)
    if tool.handler is None:
        return ToolResult(call, await run.ask(name, {**request, "callId": call["id"]}))

    async def handle() -> dict[str, Any]:
        try:
            return await _handle(tool, arguments, context)
        except Exception as error:
            if not errors_are_results:
                raise
            # Saved as a value, since a retry forgets failures, and the answers that followed rest on this one.
            return {"error": f"{type(error).__name__}: {error}"}

    saved = await run.step(name, handle, request=request)
    context.update(saved.get("changes", ()))
    return ToolResult(call, saved.get("value"), saved.get("error", ""))


@dataclass(slots=True)
class Conversation:
    """Queries, each followed by its tool calls, until a reply has no call that the model waits on."""

    run: Run
    tools: Mapping[str, Tool]
    context: MutableMapping[str, Any]
    label: str
    """The `context` of its log entries."""
    history: list[Message] = field(default_factory=list)
    answers: list[Answer] = field(default_factory=list)
    turns: list[list[ToolResult]] = field(default_factory=list)

    @property
    def results(self) -> list[ToolResult]:
        return [result for turn in self.turns for result in turn]

    @property
    def text(self) -> str:
        """All that the model has said."""
        return "\n\n".join(answer.content for answer in self.answers if answer.content.strip())

    async def hold(
        self,
        setup: Setup[Any],
        prompt: Prompt,
        *,
        role: str,
        max_turns: int,
        max_tokens: int | None = None,
        first_choice: Any = "auto",
        shown: Context | None = None,
    ) -> Answer:
        """Gives the last answer. `shown` lies over the context. A `first_choice` of None leaves it to the job."""
        options: dict[str, Any] = {"maxTokens": max_tokens} if max_tokens else {}
        if self.tools:
            options["tools"] = [tool.definition for tool in self.tools.values()]
        while True:
            turn = len(self.answers) + 1
            choice = first_choice if turn == 1 else "auto"
            self._log("debug", f"[prompt] turn {turn}, role {role}, tools: {', '.join(self.tools) or 'none'}")
            answer = await setup.ask(
                self.run,
                prompt,
                {**self.context, **(shown or {})},
                name=f"turn {turn}",
                role=role,
                options={**options, "toolChoice": choice} if self.tools and choice else options,
                history=self.history,
                allow_tool_calls=True,
            )
            self.answers.append(answer)
            self._log("verbose", f"[output] {answer.content}")
            if not answer.tool_calls:
                return answer
            # No tool is run whose result the model could never see.
            if turn < max_turns or all(self._is_signal(call) for call in answer.tool_calls):
                self.turns.append(await self._run_calls(turn, answer.tool_calls))
                self.history += [answer.as_message(), *(result.as_message() for result in self.turns[-1])]
                if all(result.is_signal for result in self.turns[-1]):
                    return answer
            if turn == max_turns:
                names = ", ".join(dict.fromkeys(call["name"] for call in answer.tool_calls))
                message = f"The model was still calling tools ({names}) at the limit of {turn} turns. Raise maxTurns."
                raise RowError(message, kind="max-turns")

    def _is_signal(self, call: ToolCall) -> bool:
        return call["name"] in self.tools and bool(self.tools[call["name"]].receipt)

    def _needs_user(self, call: ToolCall) -> bool:
        return call["name"] in self.tools and not (self.tools[call["name"]].handler or self._is_signal(call))

    async def _run_calls(self, turn: int, calls: Sequence[ToolCall]) -> list[ToolResult]:
        """Handlers run first and in order. The other calls then wait together, so that the user sees them all."""
        results: dict[int, ToolResult] = {}
        for index, call in enumerate(calls):
            if not self._needs_user(call):
                results[index] = await self._run_call(f"call {turn}.{index}", call)
        waiting = [index for index in range(len(calls)) if index not in results]
        supplied = await asyncio.gather(*(self._run_call(f"call {turn}.{index}", calls[index]) for index in waiting))
        results.update(zip(waiting, supplied, strict=True))
        return [results[index] for index in range(len(calls))]

    async def _run_call(self, name: str, call: ToolCall) -> ToolResult:
        self._log("info", f"[tool:call] {call['name']} {result_text(call['arguments'])}")
        if (tool := self.tools.get(call["name"])) is None:
            known = ", ".join(self.tools) or "none"
            result = ToolResult(call, error=f"There is no tool named '{call['name']}'. The tools are: {known}.")
        else:
            try:
                result = await run_call(self.run, name, tool, call, self.context, errors_are_results=True)
            except InvalidReply as problem:
                result = ToolResult(call, error=f"The call was not made. {problem}")
        self._log("warn" if result.error else "info", f"[tool:result] {call['name']} {result.text}")
        return result

    def _log(self, level: str, message: str) -> None:
        self.run.log(level, message, self.label)
