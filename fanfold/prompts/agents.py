"""The prompt modules of `agent`, `agentic` and `tool-agent`.

No prompt states a limit on tasks or turns, so a run that reached one can go on under a higher one with its journal.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from fanfold.core.messages import Part
from fanfold.prompts.compiler import CompiledPrompt
from fanfold.prompts.elements import Element, as_text, content_attachments
from fanfold.prompts.modules import Context, Module, UnlessShown, merge
from fanfold.prompts.render import render_messages, render_text


def result_text(value: Any) -> str:
    """A tool's result as the model reads it. Unlike `as_text`, this shows a null, and an integer of any size."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _material(title: str, content: str | list[Part]) -> Element:
    return {"type": "material", "title": title, "content": content}


def history(context: Context) -> list[Any]:
    """The context's `messages`. Anything but a list is one message from the user."""
    given = context.get("messages")
    if isinstance(given, list | tuple):
        return [each if isinstance(each, Mapping) else {"role": "user", "content": as_text(each)} for each in given]
    return [{"role": "user", "content": text}] if (text := as_text(given)) else []


with_history: Module = {"cue": [lambda context: [{**each, "type": "message"} for each in history(context)]]}


def _plan_request(context: Context) -> list[str]:
    most, actions = context["$agent"]["maxSteps"], context["$agent"]["actions"]
    count = f"3 to {most} steps" if most > 3 else f"{most} step{'s' * (most > 1)} at most"
    lines = [
        f"Do not do the work yet. Plan it in {count}, each building on the ones before. The answer is written "
        "afterwards, so it needs no step.",
        'Reply with JSON alone: {"steps": [{"id": "a short name", "description": "what the step delivers"}]}',
    ]
    if actions:
        lines.append('A step may first run one of these actions. Give its name as "action", its arguments as "params".')
        lines += map(as_text, actions)
    return lines


def _step_results(context: Context) -> list[Element]:
    state = context["$agent"]
    results = [
        _material(f"Result of step {number}: {step['description']}", logged["result"])
        for number, (step, logged) in enumerate(zip(state["steps"], state["log"], strict=False), 1)
    ]
    if "action" in state:
        results.append(
            _material(f"Result of this step's action, {state['action']}", result_text(state["actionResult"]))
        )
    return results


def _step_request(context: Context) -> list[str]:
    steps, at = context["$agent"]["steps"], len(context["$agent"]["log"])
    marks = ["done"] * at + ["now"] + ["later"] * len(steps)
    return [
        "The work is done in steps:",
        *(f"{index + 1}. [{marks[index]}] {step['description']}" for index, step in enumerate(steps)),
        f"Do step {at + 1} alone, building on the results so far. Reply with its result.",
    ]


_agent_base: Module = {
    "objective": [UnlessShown(lambda context: as_text(context.get("objective")))],
    "inputs": [UnlessShown(lambda context: as_text(context.get("inputs")))],
}

agent_planning: Module = merge(
    _agent_base,
    {"cue": [_plan_request], "schema": [lambda context: {"type": "json", "content": context["$agent"]["form"]}]},
)
agent_execution: Module = merge(_agent_base, {"state": [_step_results], "cue": [_step_request]})
agent_integration: Module = merge(
    _agent_base,
    {
        "state": [_step_results],
        "cue": ["The steps are done. Write the final answer from their results. Do not mention the steps."],
    },
)

TASK_JOBS = {
    "think": "reason, analyse or create.",
    "act": "get something done with the tools, and report what happened.",
    "verify": "check the earlier results, and ask for a new plan if they fall short.",
    "extractContext": "gather all that is relevant from the data, quoting it, with no interpretation.",
    "recall": "fetch facts with a retrieval tool or from memory, and mark those that are uncertain.",
    "determine": "commit to one decision, and give the grounds.",
    "output": "turn the results into the final answer, with no new analysis.",
}
FIRST_PLAN = "Analyse the request, and register its tasks."
NEW_PLAN = "The plan was dropped. Register tasks for what remains, reusing the finished work."
FINAL_ANSWER = "Answer the request."


def _quoted(title: str, prompt: CompiledPrompt) -> Element:
    text = render_text(prompt, notes=dict.fromkeys(("instructions", "data", "output"), ""))
    text = text.removesuffix("# Output").strip()
    attached = [part for message in render_messages(prompt) for part in content_attachments(message["content"])]
    return _material(title, [{"type": "text", "text": text}, *attached] if attached else text)


def quoted_prompt(prompt: CompiledPrompt) -> Element:
    """The user's whole prompt, as something to plan for and not to follow."""
    return _quoted("The request", prompt)


def quoted_data(prompt: CompiledPrompt) -> Element | None:
    """What a task would miss without these sections: a prompt in plain text, and the lines that show the row."""
    filled = [
        element
        for element in prompt.instructions + prompt.output
        if element["cacheHint"] == "contextual" and element["type"] not in ("section", "subsection")
    ]
    if not filled and not prompt.data:
        return None
    return _quoted("From the request, as background to your task", CompiledPrompt([], filled + prompt.data, []))


def task_result(logged: Mapping[str, Any], tool_calls: Sequence[Any]) -> list[Element]:
    """What later tasks are shown of a finished one."""
    lines = [*(f"Tool call: {result_text(call)}" for call in tool_calls), logged["result"]]
    text = "\n".join(lines).strip()
    return [_material("Result of {taskName} ({taskType})".format(**logged), text)] if text else []


def _task_list(context: Context) -> list[str]:
    state = context["$agentic"]
    lines = [
        f"{index + 1}. [{'now' if index == state['at'] else task['status']}] "
        + "{name} ({taskType}): {instruction}".format(**task)
        for index, task in enumerate(state["tasks"])
    ]
    return ["The tasks:", *lines] if len(lines) > 1 else []


def _own_task(context: Context) -> list[str]:
    state = context["$agentic"]
    task = state["tasks"][state["at"]]
    lines = [f"Your part is to {TASK_JOBS[task['taskType']]}"] if task["taskType"] in TASK_JOBS else []
    if any(each["status"] == "skipped" for each in state["tasks"]):
        lines.append("The skipped tasks were never run. Do not make up their results: say what is missing.")
    return [*lines, f"Your task: {task['instruction']}"]


_one_task: Module = {"state": [lambda context: context["$agentic"]["results"]], "cue": [_task_list, _own_task]}
_request: Module = {"inputs": [lambda context: context["$agentic"].get("request")]}

agentic_planning: Module = merge(
    {
        "methodology": [
            "You plan the work on a request, and others do it. Analyse the request briefly. Then register all of its "
            "tasks in the same reply, by calling the tool for each task's type.",
            "Use as few tasks as the request needs. Each must be doable, and together they must be complete and not "
            "overlap. Say what a task delivers, not how.",
            "A task sees the data and all earlier results, but not the request's objective or instructions, so put "
            "what it needs into its `instruction`. Only the output task, which comes last, sees the whole request.",
            "Give each task a short `name`. `dep` names the tasks that must run before it. `withoutInputs`, "
            "`withoutMessages` and `withoutMaterials` hide data that it does not need. Leave `driverRole` out, unless "
            "the request asks for one.",
            "Usual chains: think, output. extractContext, think, output. recall, determine, output. act, verify, "
            "output. A simple request needs only output.",
        ]
    },
    _request,
    _one_task,
)

agentic_work: Module = merge(
    {
        "methodology": [
            "You do one task in a chain. Keep to that task, build on the earlier results, and reply with your result.",
            "If something is missing or contradictory, say so instead of guessing. If the task turns out to be "
            "needless, say why and stop.",
        ]
    },
    _request,
    _one_task,
)

agentic_output: Module = merge(_one_task, {"cue": ["Reply with the answer alone. Do not mention the tasks."]})
