"""One computed node, from its resolved inputs to its result: attempts, time limit and the shaping of the result."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from fanfold.core.codec import UNDEFINED
from fanfold.core.errors import NodeError, RowError, TimedOut
from fanfold.core.sources import Source
from fanfold.core.templates import read_clock
from fanfold.core.values import is_missing, is_true
from fanfold.graph import console
from fanfold.graph.model import Node
from fanfold.graph.registry import Agent
from fanfold.graph.resolvers import NOW, ROUND, Scope, without_missing
from fanfold.graph.task import Task

if TYPE_CHECKING:
    from fanfold.engine.run.context import Run
    from fanfold.graph.program import Program


def is_allowed(node: Node, scope: Scope) -> bool:
    """Whether `if` and `unless` let the node's agent run."""
    if node.when and not is_true(node.when.resolve(scope)):
        return False
    return not (node.unless and is_true(node.unless.resolve(scope)))


def has_any_input(node: Node, scope: Scope) -> bool:
    """The test of `anyInput`."""
    return any(
        any(item is not UNDEFINED for item in value) if isinstance(value, list) else value is not UNDEFINED
        for key, value in node.inputs(scope).items()
        if key != "params"
    )


def run_pure(node: Node, agent: Agent, scope: Scope, program: Program, depth: int) -> Any:
    """One attempt is all that a pure agent needs, since another would end the same way."""
    return _accept(node, agent.function(_task(node, scope, program, depth)), scope)


async def run_attempts(run: Run, node: Node, agent: Agent, scope: Scope, program: Program, depth: int) -> Any:
    """Run a node that may wait or use the journal. `run` is the node's own scope."""
    if not node.retry:
        return await _attempt(run, node, agent, scope, program, depth)
    # A job's `retry` forgets failures. Were the good attempt not noted, the failed ones before it would be paid again.
    first = attempt = run.recall("attempt", 0)
    while True:
        try:
            result = await _attempt(run.scope(f"attempt {attempt}"), node, agent, scope, program, depth)
        except RowError:
            if attempt >= node.retry:
                raise
            attempt += 1
        else:
            if attempt != first:
                await run.remember("attempt", attempt)
            return result


async def _attempt(run: Run, node: Node, agent: Agent, scope: Scope, program: Program, depth: int) -> Any:
    # A result that its own node rejected is no good answer to keep, so a job's `retry` asks for another.
    while run.generation and run.recall("rejected", run.generation) != run.generation:
        run = run.scope("again")
    if node.uses_clock:
        scope = await with_clock(run, node, scope)
    task = _task(node, scope, program, depth)
    if agent.is_pure:
        return _accept(node, agent.function(task), scope)
    if not node.timeout_ms:
        result = await agent.function(run, task)
    else:
        try:
            result = await run.within("timeout", node.timeout_ms / 1000, partial(agent.function, task=task))
        except TimedOut as error:
            raise NodeError("Timeout", kind=error.kind) from error
    try:
        return _accept(node, result, scope)
    except RowError:
        await run.remember("rejected", run.generation)
        raise


def view(scope: Scope, names: Iterable[str]) -> Scope:
    """The part of the scope that holds these nodes' results."""
    return {ROUND: scope[ROUND], **{name: scope[name] for name in names if name in scope}}


async def with_clock(run: Run, node: Node, scope: Scope) -> Scope:
    async def now() -> int:
        return read_clock()

    return {**view(scope, node.awaited), NOW: await run.step("clock", now, harmless=True)}


def _task(node: Node, scope: Scope, program: Program, depth: int) -> Task:
    inputs = node.inputs(scope)
    if node.any_input:
        inputs = without_missing(inputs)
    if node.console:
        console.show_before(node.console, inputs)
    dynamic = inputs.get("params")
    params = {**node.params, **dynamic} if isinstance(dynamic, dict) else node.params
    child = node.child.resolve(scope) if isinstance(node.child, Source) else node.child
    return Task(inputs, params, node, program, depth, child)


def _accept(node: Node, result: Any, scope: Scope) -> Any:
    if node.console:
        console.show_after(node.console, result)
    if node.repeat_until and is_missing(node.repeat_until(_passed_through(node, result, scope))):
        path = node.written["repeatUntil"]["exists"]
        raise NodeError(f"Repeat Until: the result has nothing at '{path}'.", kind="repeat-until")
    return shaped(node, result, scope)


def shaped(node: Node, result: Any, scope: Scope) -> Any:
    """The result after `passThrough` and `output`."""
    if node.pass_through:
        result = _passed_through(node, result, scope)
    return _passed_through(node, node.output(result), scope) if node.output else result


def _passed_through(node: Node, result: Any, scope: Scope) -> Any:
    if node.pass_through is None:
        return result
    if isinstance(result, list):
        return [{**item, **node.pass_through(scope)} if isinstance(item, dict) else item for item in result]
    return {**result, **node.pass_through(scope)} if isinstance(result, dict) else result
