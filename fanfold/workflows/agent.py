"""`agent`: plan some steps, carry them out in order, and write the answer from their results."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, MutableMapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import PositiveInt

from fanfold.core.errors import InputError, InvalidReply, RowError, suggest
from fanfold.core.messages import ToolCall
from fanfold.core.results import WorkflowResult
from fanfold.prompts import agents
from fanfold.prompts.modules import Context
from fanfold.prompts.structured import Expectation, expect
from fanfold.workflows.base import Workflow, phase
from fanfold.workflows.setup import ANSWER_SECTIONS, Options, Setup
from fanfold.workflows.tool_calls import run_call
from fanfold.workflows.tools import Tool, ToolList, toolbox

if TYPE_CHECKING:
    from fanfold.engine.run.context import Run

Step = dict[str, Any]


class _PlanForm(Expectation):
    """A plan that can be carried out whole. The model is asked again for any other, so none is ever cut short."""

    def __init__(self, actions: Mapping[str, Tool], max_steps: int) -> None:
        self._actions = actions
        self._max_steps = max_steps
        fields: dict[str, Any] = {"id": {"type": "string"}, "description": {"type": "string"}}
        if actions:
            fields |= {"action": {"type": ["string", "null"]}, "params": {"type": ["object", "null"]}}
        step = {"type": "object", "properties": fields, "required": ["description"]}
        steps = {"type": "array", "items": step, "minItems": 1}
        self._form = expect({"type": "object", "properties": {"steps": steps}, "required": ["steps"]})
        self.schema = self._form.schema

    def check(self, value: Any) -> list[Step]:
        steps = self._form.check(value)["steps"]
        if len(steps) > self._max_steps:
            raise InvalidReply(f"The plan has {len(steps)} steps, and maxSteps allows {self._max_steps}.")
        return [self._step(number, step) for number, step in enumerate(steps, 1)]

    def _step(self, number: int, given: Step) -> Step:
        step = {"id": given.get("id") or f"step-{number}", "description": given["description"]}
        if not (name := given.get("action")):
            return step
        if not isinstance(name, str) or name not in self._actions:
            known = ", ".join(self._actions) or "none"
            raise InvalidReply(f"Step {number} names the unknown action '{name}'. The actions are: {known}.")
        step |= {"action": name, "params": given.get("params") or {}}
        try:
            self._actions[name].checked(step["params"])
        except InvalidReply as problem:
            raise InvalidReply(f"Step {number} has bad `params` for {name}. {problem}") from None
        return step

    def supplied(self, plan: Any) -> list[Step]:
        """A user's plan: {steps: [...]} or the list alone, in which a step may be just its description."""
        steps = plan.get("steps") if isinstance(plan, Mapping) else plan
        if not isinstance(steps, list):
            raise InputError("plan: this must be a list of steps.")
        steps = [step if isinstance(step, dict) else {"description": step} for step in steps]
        known = ("id", "description", "action", "params")
        for key in (key for step in steps for key in step if key not in known):
            raise InputError(f"plan: a step has the unknown key '{key}'.{suggest(str(key), known)}")
        try:
            return self.check({"steps": steps})
        except InvalidReply as problem:
            raise InputError(f"plan: {problem}") from None


class AgentOptions(Options):
    max_steps: PositiveInt = 5
    """The most steps in a plan. A model whose plan is longer is asked again."""
    actions: ToolList = None
    """Tools that a step can run before its query: names of plug-ins' tools, or definitions."""
    enable_planning: bool = True
    """If false, the context's `plan` is used, when it has one."""
    plan: Any = None
    """Steps to take for every row, instead of planning. Each is a text, or has a description, action and params."""

    @cached_property
    def toolbox(self) -> dict[str, Tool]:
        return toolbox(self.actions, "actions")

    @cached_property
    def form(self) -> _PlanForm:
        return _PlanForm(self.toolbox, self.max_steps)

    @cached_property
    def own_steps(self) -> list[Step] | None:
        form = self.form
        return None if self.plan is None else form.supplied(self.plan)

    def check(self) -> None:
        _ = self.own_steps


async def _plan(run: Run, setup: Setup[AgentOptions], context: Context) -> list[Step]:
    options = setup.options
    if options.own_steps:
        return options.own_steps
    if not options.enable_planning and context.get("plan") is not None:
        return options.form.supplied(context["plan"])
    prompt = setup.prompt(agents.agent_planning, leave_out=ANSWER_SECTIONS)
    actions = [action.definition for action in options.toolbox.values()]
    shown = {**context, "$agent": {"form": options.form, "actions": actions, "maxSteps": options.max_steps}}
    with phase("planning", where="planning"):
        steps: list[Step] = (await setup.ask(run, prompt, shown, name="plan", role="plan")).data
    return steps


async def _execute(
    run: Run, setup: Setup[AgentOptions], context: MutableMapping[str, Any], steps: list[Step], log: list[Step]
) -> Step:
    step, acted = steps[len(log)], {}
    if name := step.get("action"):
        call: ToolCall = {"id": step["id"], "name": name, "arguments": step["params"]}
        try:
            done = await run_call(run, "action", setup.options.toolbox[name], call, context, errors_are_results=False)
        except RowError as error:
            raise error.inside(f"action {name}") from None
        acted = {"action": name, "actionResult": done.value}
    prompt = setup.prompt(agents.agent_execution, leave_out=ANSWER_SECTIONS)
    shown = {**context, "$agent": {"steps": steps, "log": log, **acted}}
    answer = await setup.ask(run, prompt, shown, name="query", role="instruct")
    return {"stepId": step["id"], "result": answer.content, "metadata": {"usage": run.usage.to_json(), **acted}}


async def agent(run: Run, setup: Setup[AgentOptions], context: Context) -> WorkflowResult:
    changes: dict[str, Any] = {}
    current = ChainMap(changes, dict(context))
    steps = await _plan(run, setup, current)
    log: list[Step] = []

    def so_far() -> str:
        return "\n\n".join(logged["result"] for logged in log)

    for number in range(1, len(steps) + 1):
        with phase("execution", so_far, f"step {number} of {len(steps)}"):
            log.append(await _execute(run.scope(f"step {number}"), setup, current, steps, log))
    with phase("integration", so_far, "integration"):
        shown = {**current, "$agent": {"steps": steps, "log": log}}
        answer = await setup.ask(run, setup.prompt(agents.agent_integration), shown, name="answer")

    record = {"plan": {"steps": steps}, "executionLog": log}
    actions_used = sum("action" in step for step in steps)
    result = setup.result(run, answer, planSteps=len(steps), executedSteps=len(log), actionsUsed=actions_used, **record)
    result.context = {**changes, **record, "phase": "complete"}
    return result


WORKFLOW = Workflow(agent, AgentOptions, check=AgentOptions.check)
