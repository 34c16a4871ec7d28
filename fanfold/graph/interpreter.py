"""Runs a graph: its static nodes, its rounds and its results."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from fanfold.core.codec import UNDEFINED
from fanfold.core.errors import NodeError, RowError
from fanfold.core.sources import Source
from fanfold.core.values import is_true
from fanfold.graph import console
from fanfold.graph.limits import MAX_ROUNDS
from fanfold.graph.model import Graph, Loop
from fanfold.graph.resolvers import ROUND, Scope
from fanfold.graph.round import Round, node_error

if TYPE_CHECKING:
    from fanfold.engine.run.context import Run
    from fanfold.graph.program import Program

_SECONDS_BETWEEN_BREATHS = 0.01


async def interpret(
    run: Run,
    program: Program,
    graph: Graph,
    given: Mapping[str, Any],
    *,
    depth: int = 0,
    loop: Loop | None = None,
    result_all: bool = False,
) -> dict[str, Any]:
    """The graph's results, with the `given` values as static nodes, and with `loop` in place of its own."""
    statics = _starting_values(graph, given)
    if loop := loop or graph.loop:
        results = await _run_loop(run, program, graph, statics, depth, loop)
    else:
        results = _first_results(graph, statics, 0)
        await Round(run, program, graph, depth, results).play()
    names = dict.fromkeys([*graph.names, *given]) if result_all else graph.result_names
    return {name: results[name] for name in names if results.get(name, UNDEFINED) is not UNDEFINED}


def _starting_values(graph: Graph, given: Mapping[str, Any]) -> dict[str, Any]:
    statics = {name: static.value for name, static in graph.statics.items() if static.value is not UNDEFINED}
    defined = {name: value for name, value in given.items() if value is not UNDEFINED}
    if len(defined) < len(given):
        for name in given:
            if name not in defined and name not in graph.statics and name not in graph.nodes:
                raise NodeError(
                    f"the input '{name}' is undefined, and the graph has no value for it.", kind="bad-input"
                )
    if fault := graph.fault_if_given(defined):
        raise NodeError(fault, kind="bad-graph")
    return statics | defined


def _first_results(graph: Graph, statics: dict[str, Any], number: int) -> Scope:
    for static in graph.statics.values():
        if static.console:
            console.show_after(static.console, statics.get(static.name, UNDEFINED))
    return {**statics, ROUND: number}


async def _run_loop(run: Run, program: Program, graph: Graph, statics: dict[str, Any], depth: int, loop: Loop) -> Scope:
    number, updated = run.recall("loop", (0, {}))
    updated = dict(updated)
    next_breath = time.monotonic() + _SECONDS_BETWEEN_BREATHS
    while True:
        results = _first_results(graph, statics | updated, number)
        this_round = Round(run.scope(f"round {number}"), program, graph, depth, results)
        await this_round.play()
        updated |= _updates(graph, results)
        number += 1
        results |= updated
        if not _goes_on(loop, number, results):
            return results
        if number >= MAX_ROUNDS:
            raise NodeError(f"the loop has not ended after {MAX_ROUNDS:,} rounds, which is the limit.", kind="limit")
        if this_round.has_waited:
            await run.remember("loop", [number, updated])
        elif time.monotonic() > next_breath:
            # Pure rounds never wait, and would hold up every other row, time limit and heartbeat in the process.
            with run.busy():
                await asyncio.sleep(0)
            next_breath = time.monotonic() + _SECONDS_BETWEEN_BREATHS


def _updates(graph: Graph, results: Scope) -> dict[str, Any]:
    return {
        name: value
        for name, static in graph.statics.items()
        if static.update and (value := _read(static.update, results, f"node '{name}'")) is not UNDEFINED
    }


def _goes_on(loop: Loop, rounds_done: int, results: Scope) -> bool:
    if loop.count is not None:
        return rounds_done < loop.count
    return loop.condition is None or is_true(_read(loop.condition, results, "the loop's 'while'"))


def _read(source: Source, results: Scope, place: str) -> Any:
    try:
        return source.resolve(results)
    except (RowError, RecursionError) as error:
        raise node_error(error).inside(place) from error
