"""`agentic`: a planner writes a list of tasks, which run one at a time and may ask for a new plan."""

from __future__ import annotations

from collections import ChainMap
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field, PositiveInt

from fanfold.core.errors import RowError
from fanfold.core.results import WorkflowResult
from fanfold.prompts import agents
from fanfold.prompts.compiler import Prompt
from fanfold.prompts.modules import DATA, SECTIONS, Context
from fanfold.workflows.agentic_tasks import ROLE_OF_TYPE, Task, TaskTools, in_order
from fanfold.workflows.base import Workflow, failure, phase
from fanfold.workflows.setup import Setup
from fanfold.workflows.tool_agent import ToolOptions
from fanfold.workflows.tool_calls import Conversation

if TYPE_CHECKING:
    from fanfold.engine.run.context import Run
    from fanfold.engine.run.query import Answer

TaskType = Literal["planning", "think", "act", "verify", "extractContext", "recall", "determine", "output"]

_ALL_BUT_TERMS = tuple(name for name in SECTIONS if name != "terms")
_NOT_FOR_WORK = tuple(name for name in _ALL_BUT_TERMS if name not in DATA or name == "request")


class AgenticOptions(ToolOptions):
    max_tasks: PositiveInt = 10
    """The most tasks before the output, planning included. If more remain, the row fails with a partial answer."""
    enable_planning: bool = True
    """If false, there is one task, the output."""
    include_thinking: bool = False
    """Whether the output starts with the earlier tasks' results, between <think> tags."""
    task_max_tokens: dict[TaskType, PositiveInt] = Field(default_factory=dict)
    """Output caps by type of task. A type that has none takes the job's."""

    @cached_property
    def task_tools(self) -> TaskTools:
        return TaskTools(self.toolbox)


class _Work:
    """One row's task list and execution log."""

    def __init__(self, run: Run, setup: Setup[AgenticOptions], context: Context) -> None:
        self.run = run
        self.setup = setup
        self.changes: dict[str, Any] = {}
        self.context = ChainMap(self.changes, dict(context))
        self.tasks: list[Task] = []
        self.log: list[dict[str, Any]] = []
        self.own_calls = 0
        self.queries = 0
        self._materials: list[dict[str, Any]] = []

    def so_far(self) -> str:
        return "\n\n".join(logged["result"] for logged in self.log if logged["result"])

    async def work_through(self) -> None:
        """Run every task before the output, as far as the limit allows."""
        options = self.setup.options
        self.tasks.append(Task("planning", agents.FIRST_PLAN, "planning"))
        while len(self.log) < min(len(self.tasks), options.max_tasks):
            position = len(self.log)
            task = self.tasks[position]
            if task.type == "output":
                return
            conversation = await self.do(position)
            if task.type == "planning":
                registered = options.task_tools.registered(conversation.turns, len(self.tasks) + 1)
                finished = {each.name for each in self.tasks}
                self.tasks += in_order(registered, finished, lambda text: self.run.log("warn", text, "agentic"))
            elif any(result.is_signal for result in conversation.results):
                self.tasks[position + 1 :] = [Task("planning", agents.NEW_PLAN, f"planning-{position + 2}")]

    def _prompt(self, task: Task) -> tuple[Prompt, dict[str, Any]]:
        setup = self.setup
        if task.type == "output":
            return setup.prompt(agents.agentic_output) if self.log else setup.prompt(), {}
        if task.type == "planning":
            request = agents.quoted_prompt(setup.compile(setup.prompt(leave_out=("terms",)), self.context))
            return setup.prompt(agents.agentic_planning, leave_out=_ALL_BUT_TERMS), {"request": request}
        prompt = setup.prompt(agents.agentic_work, leave_out=_NOT_FOR_WORK + task.without)
        if "inputs" in task.without:
            return prompt, {}
        hidden = setup.prompt(leave_out=tuple(name for name in SECTIONS if name not in _NOT_FOR_WORK))
        return prompt, {"request": agents.quoted_data(setup.compile(hidden, self.context))}

    async def do(self, position: int) -> Conversation:
        options, task, number = self.setup.options, self.tasks[position], position + 1
        # The number counts tasks that ran, so the output after a limit never takes a skipped task's place.
        scope = self.run.scope(f"task {len(self.log) + 1} {task.type}")
        label = f"agentic:task:{number}:{task.type}"
        conversation = Conversation(scope, options.task_tools.offered_to(task), self.context, label)
        scope.log("info", f"[start] {task.name}: {task.instruction}", label)
        with phase(task.type, self.so_far, f"task {number} ({task.type})"):
            prompt, shown = self._prompt(task)
            shown |= {"tasks": [each.to_json() for each in self.tasks], "at": position, "results": self._materials}
            answer = await conversation.hold(
                self.setup,
                prompt,
                role=task.role or ROLE_OF_TYPE[task.type],
                max_turns=options.max_turns,
                max_tokens=options.task_max_tokens.get(task.type),  # type: ignore[call-overload]
                shown={"$agentic": shown},
            )
        self._record(task, conversation, answer)
        scope.log("info", f"[end] {task.name}", label)
        return conversation

    def _record(self, task: Task, conversation: Conversation, answer: Answer) -> None:
        results = conversation.results
        logged = {
            "taskName": task.name,
            "taskType": task.type,
            "instruction": task.instruction,
            "result": answer.content if task.type == "output" else conversation.text,
            "thinkingContent": "\n\n".join(filter(None, (each.thinking_content for each in conversation.answers))),
            "toolCallLog": [result.to_json() for result in results],
            "metadata": {
                "consumedUsage": conversation.run.usage.to_json(),
                "responseUsage": answer.usage.to_json() if answer.usage else {},
            },
        }
        task.status = "done"
        self.log.append(logged)
        self.queries += len(conversation.answers)
        own = self.setup.options.toolbox
        self.own_calls += sum(result.call["name"] in own for result in results)
        # The task list shows what a planner registered.
        told = [each.to_json() for each in results if task.type != "planning" or each.call["name"] in own]
        self._materials += agents.task_result(logged, told)


async def agentic(run: Run, setup: Setup[AgenticOptions], context: Context) -> WorkflowResult:
    options, work = setup.options, _Work(run, setup, context)
    if options.enable_planning:
        await work.work_through()
    tasks, log = work.tasks, work.log
    if not tasks or tasks[-1].type != "output":
        tasks.append(Task("output", agents.FINAL_ANSWER, "output"))
    skipped = tasks[len(log) : -1]
    for task in skipped:
        task.status = "skipped"
    answer = (await work.do(len(tasks) - 1)).answers[-1]
    if skipped:
        names = ", ".join(task.name for task in skipped)
        message = f"The limit of {options.max_tasks} tasks was reached, and these were not run: {names}."
        error = RowError(f"{message} The partial answer lacks them. Raise maxTasks.", kind="max-tasks")
        raise failure(error, skipped[0].type, partial=answer.content)

    record = {"taskList": [task.to_json() for task in tasks], "executionLog": log}
    counts = {"planTasks": len(tasks), "executedTasks": len(log), "toolCallsUsed": work.own_calls}
    result = setup.result(run, answer, **counts, iterations=work.queries, finishReason="stop", **record)
    result.thinking_content = "\n\n".join(logged["thinkingContent"] for logged in log if logged["thinkingContent"])
    if options.include_thinking and (earlier := [logged for logged in log[:-1] if logged["result"]]):
        notes = "\n\n".join("[{taskName} ({taskType})]\n{result}".format(**logged) for logged in earlier)
        result.output = f"<think>\n{notes}\n</think>\n\n{result.output}"
    result.context = {**work.changes, **record}
    return result


WORKFLOW = Workflow(agentic, AgenticOptions, check=AgenticOptions.check)
