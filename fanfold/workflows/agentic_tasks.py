"""The tasks of `agentic`: their types, the built-in tools that make and remake them, and their order."""

from __future__ import annotations

import dataclasses
import datetime
import graphlib
import heapq
import locale
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fanfold.prompts.agents import TASK_JOBS
from fanfold.workflows.base import ROLES
from fanfold.workflows.tool_calls import ToolResult
from fanfold.workflows.tools import Tool

ROLE_OF_TYPE = {
    "planning": "plan",
    "think": "thinking",
    "act": "instruct",
    "verify": "thinking",
    "extractContext": "thinking",
    "recall": "instruct",
    "determine": "thinking",
    "output": "chat",
}
EXCLUSIONS = {"withoutInputs": "inputs", "withoutMessages": "messages", "withoutMaterials": "materials"}


@dataclass(slots=True)
class Task:
    type: str
    instruction: str
    name: str
    dep: Sequence[str] = ()
    role: str | None = None
    without: tuple[str, ...] = ()
    """The user's sections that it does not see."""
    status: str = "pending"
    """pending, done, or skipped at the limit."""

    def to_json(self) -> dict[str, Any]:
        shown = {"name": self.name, "taskType": self.type, "instruction": self.instruction, "status": self.status}
        flags = {flag: True for flag, section in EXCLUSIONS.items() if section in self.without}
        optional = {"dep": list(self.dep), "driverRole": self.role}
        return shown | {key: value for key, value in optional.items() if value} | flags


def _clock() -> dict[str, Any]:
    now = datetime.datetime.now(datetime.UTC).replace(microsecond=0)
    local = now.astimezone()
    return {"utc": now.isoformat(), "local": local.isoformat(), "zone": local.tzname(), "locale": locale.getlocale()[0]}


def _registrar(task_type: str) -> Tool:
    text = {"type": "string"}
    fields: dict[str, Any] = {"name": text, "instruction": {**text, "minLength": 1}, "reason": text}
    fields["driverRole"] = {**text, "enum": list(ROLES)}
    if task_type != "output":
        fields |= {"dep": {"type": "array", "items": text}} | {flag: {"type": "boolean"} for flag in EXCLUSIONS}
    schema = {"type": "object", "properties": fields, "required": ["instruction"]}
    return Tool(task_type, f"Register a task that will: {TASK_JOBS[task_type]}", schema, receipt="Registered.")


_REGISTRARS = [_registrar(task_type) for task_type in ROLE_OF_TYPE if task_type != "planning"]
_TIME = Tool("__time", "Get the current date and time.", handler=_clock)
_REPLAN = Tool(
    "__replan",
    "Drop the remaining tasks and have a new plan made. Use it only if the plan cannot reach its goal.",
    {"type": "object", "properties": {"reason": {"type": "string"}}},
    receipt="A new plan will be made after this task.",
)


class TaskTools:
    """The tools that each type of task is offered. A built-in tool gives way to a user's tool of the same name."""

    def __init__(self, own: Mapping[str, Tool]) -> None:
        self._own = own
        self._built_in_names: dict[str, str] = {}
        self._planning = self._beside_own(_REGISTRARS)
        self._working = self._beside_own([_TIME, _REPLAN])

    def _beside_own(self, built_ins: Sequence[Tool]) -> dict[str, Tool]:
        tools = {}
        for tool in built_ins:
            name = tool.name
            while name in self._own:
                name += "_"
            self._built_in_names[name] = tool.name
            tools[name] = tool if name == tool.name else dataclasses.replace(tool, name=name)
        return {**tools, **self._own}

    def offered_to(self, task: Task) -> Mapping[str, Tool]:
        return {"planning": self._planning, "output": self._own}.get(task.type, self._working)

    def registered(self, turns: Sequence[Sequence[ToolResult]], first_number: int) -> list[Task]:
        """The planner's tasks. One that it registers again, after an error, replaces the earlier one."""
        kept: list[tuple[str, dict[str, Any]]] = []
        for turn in turns:
            new = [(self._built_in_names[each.call["name"]], each.call["arguments"]) for each in turn if each.is_signal]
            names = {given["name"] for _, given in new if given.get("name")}
            instructions = {given["instruction"] for _, given in new}
            kept = [each for each in kept if each[1].get("name") not in names]
            kept = [each for each in kept if each[1]["instruction"] not in instructions]
            kept += [each for index, each in enumerate(new) if each not in new[:index]]
        return [_task(task_type, given, number) for number, (task_type, given) in enumerate(kept, first_number)]


def _task(task_type: str, given: Mapping[str, Any], number: int) -> Task:
    name = given.get("name") or f"{task_type}-{number}"
    task = Task(task_type, given["instruction"], name, role=given.get("driverRole"))
    if task_type != "output":
        task.dep = given.get("dep", ())
        task.without = tuple(section for flag, section in EXCLUSIONS.items() if given.get(flag))
    return task


def in_order(tasks: Sequence[Task], finished: Collection[str], warn: Callable[[str], None]) -> list[Task]:
    """Each task after those that it depends on, and otherwise as given. Output tasks become one, which is last."""
    working = [task for task in tasks if task.type != "output"]
    outputs = [task for task in tasks if task.type == "output"]
    last = [dataclasses.replace(outputs[0], instruction="\n".join(t.instruction for t in outputs))] if outputs else []
    positions: dict[str, list[int]] = {}
    for position, task in enumerate(working):
        positions.setdefault(task.name, []).append(position)
    sorter: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
    for position, task in enumerate(working):
        for name in task.dep:
            if name not in positions and name not in finished:
                warn(f"Task '{task.name}' depends on '{name}', which is no task that can run before it.")
        sorter.add(position, *(each for name in task.dep for each in positions.get(name, ()) if each != position))
    try:
        sorter.prepare()
    except graphlib.CycleError:
        warn("The tasks depend on each other in a cycle, so they run in the order given.")
        return working + last
    ordered: list[Task] = []
    ready: list[int] = []
    while sorter.is_active():
        for position in sorter.get_ready():
            heapq.heappush(ready, position)
        position = heapq.heappop(ready)
        sorter.done(position)
        ordered.append(working[position])
    return ordered + last
