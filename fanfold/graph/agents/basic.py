"""Agents that copy, repeat, print or wait."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

from fanfold.core.values import Utf16, is_truthy, or_default, to_text
from fanfold.graph import console
from fanfold.graph.limits import MAX_ITEMS
from fanfold.graph.registry import bad_input, built_in
from fanfold.graph.task import Task

if TYPE_CHECKING:
    from fanfold.engine.run.context import Run

_SLEEP_WORTH_SAVING_MS = 100


def _require_inputs(task: Task) -> None:
    if not task.inputs:
        raise bad_input("the agent needs at least one input.")


@built_in("bypassAgent")
def bypass(task: Task) -> Any:
    key = task.param("namedKey")
    return task.input(to_text(key)) if is_truthy(key) else task.inputs


@built_in("copyAgent")
def copy(task: Task) -> Any:
    _require_inputs(task)
    return bypass(task)


@built_in("echoAgent")
def echo(task: Task) -> Any:
    if is_truthy(task.param("filterParams")):
        return or_default(task.node.written.get("filterParams"), {})
    return dict(task.params)


@built_in("consoleAgent")
def print_text(task: Task) -> Any:
    console.show(task.input("text"))
    return {"text": task.input("text")}


def _count(task: Task) -> int:
    count = task.number("count", 1)
    if not 0 <= count <= MAX_ITEMS or count != int(count):
        raise bad_input(f"the param 'count' must be a whole number from 0 to {MAX_ITEMS:,}.")
    return int(count)


@built_in("countingAgent")
def counting(task: Task) -> Any:
    return {"list": list(range(_count(task)))}


@built_in("copyMessageAgent")
def copy_message(task: Task) -> Any:
    return {"messages": [task.param("message")] * _count(task)}


@built_in("copy2ArrayAgent")
def copy_to_array(task: Task) -> Any:
    _require_inputs(task)
    item = task.input("item")
    return [item if is_truthy(item) else task.inputs] * _count(task)


async def _sleep(run: Run, milliseconds: float) -> None:
    """A long sleep is journaled, or a row would sleep again each time that it is continued."""
    if run.recall("slept") or run.job.host.rehearsing:
        return
    with run.busy():
        await asyncio.sleep(milliseconds / 1000)
    if milliseconds >= _SLEEP_WORTH_SAVING_MS:
        await run.remember("slept", True)


@built_in("sleeperAgent")
async def sleeper(run: Run, task: Task) -> Any:
    await _sleep(run, task.number("duration", 10))
    return task.inputs


@built_in("streamMockAgent")
async def stream_mock(run: Run, task: Task) -> Any:
    message = or_default(task.param("message"), or_default(task.input("message"), ""))
    if not isinstance(message, str):
        raise bad_input("'message' must be text.")
    await _sleep(run, len(Utf16(message)) * task.number("sleep", 100) if message else 0)
    return {"message": message}
