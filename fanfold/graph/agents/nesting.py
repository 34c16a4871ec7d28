"""nestedAgent and mapAgent."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fanfold.core.codec import UNDEFINED
from fanfold.core.errors import GraphError, NodeError, RowError
from fanfold.core.values import is_truthy, or_default, to_number, to_text
from fanfold.graph.agents.arrays import element
from fanfold.graph.interpreter import interpret
from fanfold.graph.limits import MAX_ITEMS, MAX_NESTING, MAX_ROUNDS
from fanfold.graph.model import MAP_INDEX, Graph, Loop
from fanfold.graph.program import Program
from fanfold.graph.registry import bad_input, built_in
from fanfold.graph.task import Task

if TYPE_CHECKING:
    from fanfold.engine.run.context import Run

# Every process knows this workflow, which hands graphs on to this package. So a worker that has run no graph yet can
# take a map's rows, and one that never does need not import any of this.
ROW_WORKFLOW = "fanfold.row"


@built_in("nestedAgent", nests=True)
async def nested(run: Run, task: Task) -> Any:
    try:
        graph, loop = _child_graph(task), _loop_given(task)
        results = await interpret(run.scope("graph"), task.program, graph, task.inputs, depth=task.depth + 1, loop=loop)
    except RowError as error:
        return _suppressed(task, error)
    key = task.param("resultNodeId")
    return results.get(to_text(key), UNDEFINED) if is_truthy(key) else results


def _loop_given(task: Task) -> Loop | None:
    if not is_truthy(task.input("loopCount")):
        return None
    count = to_number(task.input("loopCount"))
    if math.isnan(count) or count > MAX_ROUNDS:
        raise bad_input(f"the input 'loopCount' must be a number, up to the limit of {MAX_ROUNDS:,} rounds.")
    return Loop(count=count)


def _child_graph(task: Task) -> Graph:
    if task.depth >= MAX_NESTING:
        raise NodeError(f"graphs are nested more than {MAX_NESTING} deep, which is the limit.", kind="limit")
    if isinstance(task.child, Graph):
        return task.child
    try:
        return task.program.compile(task.child)
    except GraphError as error:
        raise NodeError(f"its child graph cannot run: {error}", kind="bad-graph") from None


def _suppressed(task: Task, error: RowError) -> Any:
    if not is_truthy(task.param("supressError")):
        raise error
    return {"onError": {"message": error.message, "error": {}}}


@dataclass(frozen=True, slots=True)
class ChildGraph:
    """What all rows of one map share. On a cluster it travels as data."""

    program: Program
    graph: Graph
    inputs: dict[str, Any]
    """With null where a row has its own value, which keeps the order of the names."""
    depth: int
    result_all: bool

    def to_json(self) -> dict[str, Any]:
        return {
            "workflow": "graph",
            "program": self.program.to_json(),
            "child": self.graph.written,
            "inputs": self.inputs,
            "depth": self.depth,
            "resultAll": self.result_all,
        }

    @staticmethod
    def from_json(saved: Mapping[str, Any]) -> ChildGraph:
        program = Program.from_json(saved["program"])
        return ChildGraph(program, program.compile(saved["child"]), saved["inputs"], saved["depth"], saved["resultAll"])

    async def run_row(self, run: Run, row: dict[str, Any]) -> Any:
        given = self.inputs | row
        return await interpret(run, self.program, self.graph, given, depth=self.depth, result_all=self.result_all)


@built_in("mapAgent", nests=True)
async def map_rows(run: Run, task: Task) -> Any:
    rows = task.array("rows")
    if 0 < (limit := task.number("limit", 0)) < len(rows):
        rows = rows[: int(limit)]
    if len(rows) > MAX_ITEMS:
        raise NodeError(f"there are more than {MAX_ITEMS:,} rows. Give them as the job's input instead.", kind="limit")
    try:
        results = await _run_rows(run, task, rows)
    except RowError as error:
        return _suppressed(task, error)
    key = task.param("compositeResultKey")
    if not is_truthy(key) and not is_truthy(task.param("compositeResult")):
        return results
    composite = {name: [result.get(name, UNDEFINED) for result in results] for name in (results[0] if results else ())}
    return composite.get(to_text(key), UNDEFINED if results else []) if is_truthy(key) else composite


async def _run_rows(run: Run, task: Task, rows: list[Any]) -> list[dict[str, Any]]:
    graph = _child_graph(task)
    row_key = to_text(or_default(task.param("rowKey"), "row"))
    expand_keys = or_default(task.param("expandKeys"), [])
    if not isinstance(expand_keys, list):
        raise bad_input("the param 'expandKeys' must be an array of inputs' names.")
    expanded = {key: task.input(key) for key in map(to_text, expand_keys)}
    own_values = [
        {row_key: row, MAP_INDEX: index, **{key: element(array, index) for key, array in expanded.items()}}
        for index, row in enumerate(rows)
    ]
    inputs: dict[str, Any] = {MAP_INDEX: None}
    for name, value in task.inputs.items():
        if name == "rows":
            inputs[row_key] = None
        elif name not in graph.nodes:
            inputs[name] = None if name in expanded else value
    child = ChildGraph(task.program, graph, inputs, task.depth + 1, is_truthy(task.param("resultAll")))

    results: list[dict[str, Any]] = []
    async for outcome in await run.map(ROW_WORKFLOW, own_values, child, name="map"):
        if outcome.error:
            raise RowError.from_json(outcome.error.to_json()).inside(f"row {len(results)}")
        results.append(outcome.value)
    return results
