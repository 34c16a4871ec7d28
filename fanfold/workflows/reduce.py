"""`reduce`: all rows' outputs into one answer, or into one for each group.

No process holds all the outputs. One pass sorts the rows' positions into leaves that fit a prompt. A node reads the
notes of its one leaf from the store, or gets them from a limited number of children, and gives them to `merge_tree`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from fanfold.core.errors import RowError
from fanfold.core.results import WorkflowResult
from fanfold.core.usage import Usage
from fanfold.engine.run import registry
from fanfold.prompts.elements import Element
from fanfold.workflows.job_setup import job_setup
from fanfold.workflows.merging import merge_tree, note, note_tokens
from fanfold.workflows.setup import Setup

if TYPE_CHECKING:
    from fanfold.engine.host.outcome import Outcome
    from fanfold.engine.run.context import Run
    from fanfold.engine.run.maps import StoredOutcomes

NO_GROUP = "(none)"
MAX_GROUPS = 10_000
_MAX_CHILDREN = 200
_NODE = "fanfold.reduce"

Leaf = list[int]
"""Runs of neighbouring rows, as start, stop, start, stop and so on."""


class Notes(Protocol):
    """Where a tree's notes are read from. `workflow` is the name under which it is registered with `merge_leaves`."""

    @property
    def setup(self) -> Setup[Any]: ...

    @property
    def workflow(self) -> str: ...

    async def read(self, run: Run, leaf: Any) -> list[Element]: ...

    def place(self, leaves: Sequence[Any], number: int) -> str: ...


@dataclass(frozen=True, slots=True)
class _RowOutputs:
    setup: Setup[Any]
    first: int
    """Of the map that holds them."""
    workflow = _NODE

    def to_json(self) -> Any:
        assert self.setup.origin
        spec = self.setup.origin[0]
        return {key: spec[key] for key in ("reduce", "inputs") if key in spec} | (
            {"first": self.first} if self.first else {}
        )

    async def read(self, run: Run, leaf: Leaf) -> list[Element]:
        positions = [at for start, stop in zip(leaf[::2], leaf[1::2], strict=True) for at in range(start, stop)]
        return list(map(_note, await run.outcomes_from(self.first).at(positions)))

    def place(self, leaves: Sequence[Leaf], number: int) -> str:
        return f"rows {leaves[0][0] + 1}-{leaves[-1][-1]}"


def _note(outcome: Outcome) -> Element:
    return note(outcome.value["output"], outcome.id)


async def _plan(outcomes: StoredOutcomes, fit: int) -> list[tuple[str | None, list[Leaf]]]:
    """Each group's leaves, with the groups in the order in which they first appear."""
    leaves: dict[str | None, list[Leaf]] = {}
    used: dict[str | None, int] = {}
    position = -1
    async for outcome in outcomes:
        position += 1
        if not outcome.ok:
            continue
        group, size = outcome.value.get("group"), note_tokens(_note(outcome))
        if group not in leaves and len(leaves) == MAX_GROUPS:
            raise RowError(f"`by` gives more than {MAX_GROUPS:,} groups, which is the limit.", kind="limit")
        if group not in leaves or used[group] + size > fit:
            leaves.setdefault(group, []).append([])
            used[group] = 0
        used[group] += size
        leaf = leaves[group][-1]
        if leaf and leaf[-1] == position:
            leaf[-1] += 1
        else:
            leaf += (position, position + 1)
    return list(leaves.items())


async def _map_nodes(run: Run, nodes: list[dict[str, Any]], shared: Notes, places: list[str]) -> list[Any]:
    outcomes = await (await run.map(shared.workflow, nodes, shared, name="nodes")).load()
    for place, outcome in zip(places, outcomes, strict=True):
        if outcome.error:
            raise outcome.error.inside(place)
    return [outcome.value for outcome in outcomes]


def _children(leaves: int) -> int:
    """The tree is widest at the bottom.

    Many children of a few leaves would each cost a merge, and would run their small maps in place, all read at once.
    """
    return leaves if leaves <= _MAX_CHILDREN else min(math.ceil(leaves / _MAX_CHILDREN), _MAX_CHILDREN)


async def merge_leaves(run: Run, node: Mapping[str, Any], shared: Notes) -> dict[str, Any]:
    setup, leaves, context = shared.setup, node["leaves"], node["context"]
    is_final, missing = node["isFinal"], node["missingRows"]
    if len(leaves) == 1:
        notes = await shared.read(run, leaves[0])
    else:
        count = _children(len(leaves))
        bounds = [len(leaves) * child // count for child in range(count + 1)]
        shares = [leaves[start:stop] for start, stop in itertools.pairwise(bounds)]
        children = [{"leaves": share, "context": context, "isFinal": False, "missingRows": 0} for share in shares]
        places = [shared.place(share, number) for number, share in enumerate(shares, 1)]
        outputs = [child["output"] for child in await _map_nodes(run, children, shared, places)]
        notes = list(map(note, outputs, places))
    answer = await merge_tree(run, setup, context, notes, is_final=is_final, missing_rows=missing)
    if not is_final:
        return {"output": answer.content}
    result = setup.result(run, answer)
    return {"output": result.output, "data": result.data, "usage": answer.usage.counts() if answer.usage else None}


async def reduce(run: Run, setup: Setup[Any], outcomes: StoredOutcomes) -> WorkflowResult | None:
    """None if no row has an output."""
    total, failed = len(outcomes), outcomes.failed
    if total == failed:
        return None

    async def plan() -> Any:
        return await _plan(outcomes, setup.merge_tokens)

    # A retry can only turn failed rows into good ones, so their count tells whether the plan still holds.
    groups = await run.step("plan", plan, request=[total, failed], harmless=True)
    roots = [
        {"leaves": leaves, "context": {} if group is None else {"group": group}, "isFinal": True, "missingRows": failed}
        for group, leaves in groups
    ]
    metadata: dict[str, Any] = {"reducedRows": total - failed, "missingRows": failed}
    warnings = [f"The reduce step lacks {failed:,} of {total:,} rows, which failed."] if failed else []
    if [group for group, _ in groups] == [""]:
        warnings.append("No row has a value for reduce's `by`, in its fields or its data, so all are in one group.")
    if warnings:
        metadata["note"] = " ".join(warnings)
        run.log("warn", metadata["note"], "reduce")
    if groups[0][0] is None:
        last = await merge_leaves(run, roots[0], _RowOutputs(setup, outcomes.first))
        output, data = last["output"], last["data"]
    else:
        names = [group for group, _ in groups]
        values = await _map_nodes(run, roots, _RowOutputs(setup, outcomes.first), [f"group '{name}'" for name in names])
        by_name = dict(zip(names, values, strict=True))
        output = "\n\n".join(f"## {name or NO_GROUP}\n\n{value['output']}" for name, value in by_name.items())
        data = {name: value["output"] if value["data"] is None else value["data"] for name, value in by_name.items()}
        last, metadata["groups"] = values[-1], len(names)
    return WorkflowResult(
        output, data, response_usage=Usage(*last["usage"]) if last["usage"] else None, metadata=metadata
    )


registry.register(_NODE, merge_leaves, lambda spec: _RowOutputs(job_setup(spec, "reduce"), spec.get("first", 0)))
