"""A job's steps and stages, as far as they can be told from its spec alone, with no plug-in loaded.

A stage is a run of steps that go through as one row workflow. Each step that looks across records begins a new one.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

STEPS = "fanfold.steps"
"""What a spec with `steps` has as its `workflow`."""
ROWS = ""
"""The label of the counts of input rows that have ended ok and failed. The steps' have their names."""
POOLING_KEYS = ("dedupe", "pack", "cascade")
CASCADES = "cascades"
"""The job's table in which each step with `cascade` reports its test."""


def steps_of(spec: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A job without `steps` is one ask. Its `reduce`, which keeps the rows as the output, follows the last stage."""
    if spec["workflow"] == STEPS:
        return list(spec["steps"])
    own = {key: spec[key] for key in (*POOLING_KEYS, "fallback") if key in spec}
    return [{"name": "step1", "kind": "ask", "job": spec, **own}]


def first_asking(spec: Mapping[str, Any]) -> Mapping[str, Any]:
    """The step whose duplicates can be told from the input alone. Empty if there is none."""
    first = next((step for step in steps_of(spec) if step["kind"] != "where"), None)
    return first if first and first["kind"] in ("ask", "filter") else {}


def drafts_of(step: str) -> str:
    """What the cheap model's answers in a cascade are kept and billed under. No step has such a name."""
    return f"{step}: drafts"


def stage_name(stage: int) -> str:
    return f"stage {stage}"


class Outline(NamedTuple):
    names: list[str]
    stages: list[int]
    """Of each step."""
    reduces: list[int]
    """The stages that begin with a reduce."""
    is_plain: bool
    """The job has no `steps`, so a row's outcome is its one answer."""
    ends_in_reduce: bool
    cascades: Sequence[str] = ()
    """The steps that have `cascade`."""

    @staticmethod
    def of(spec: Mapping[str, Any]) -> Outline:
        steps, stage = steps_of(spec), 0
        outline = Outline([], [], [], spec["workflow"] != STEPS, steps[-1]["kind"] == "reduce" or "reduce" in spec)
        for step in steps:
            stage += step["kind"] in ("embed", "reduce") or any(key in step for key in POOLING_KEYS)
            outline.names.append(step["name"])
            outline.stages.append(stage)
            if step["kind"] == "reduce":
                outline.reduces.append(stage)
        return outline._replace(cascades=[step["name"] for step in steps if "cascade" in step])

    @property
    def last_stage(self) -> int:
        return self.stages[-1]

    @property
    def last_row_stage(self) -> int:
        """The last that has an outcome for each input row."""
        return self.reduces[0] - 1 if self.reduces else self.last_stage
