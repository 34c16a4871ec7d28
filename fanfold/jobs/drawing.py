"""A job as a Mermaid flowchart."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from fanfold.steps.outline import STEPS
from fanfold.workflows.base import BUILT_IN, built_in


def _step_label(step: Mapping[str, Any]) -> str:
    job, kind = step.get("job", {}), step["kind"]
    what = {
        "ask": job.get("workflow", "").replace("default", "ask"),
        "where": f"where {', '.join(step.get('where', ()))}",
        "explode": f"explode {step.get('explode')}",
        "match": f"match on {', '.join(step.get('on', ()))}",
        "reduce": _reduce_label(job.get("reduce", {})),
    }
    return f"{step['name']}: {what.get(kind, kind)}"


def _reduce_label(reduce: Mapping[str, Any]) -> str:
    return f"reduce by {reduce['by']}" if "by" in reduce else "reduce"


def draw(spec: Mapping[str, Any]) -> str:
    workflow = spec["workflow"]
    is_chunked = workflow in BUILT_IN and built_in(workflow).takes == "chunks"
    middle = map(_step_label, spec["steps"]) if workflow == STEPS else [*["chunks"] * is_chunked, workflow]
    stages = ["rows", *middle, *["combine"] * ("combine" in spec), "results"]
    if "reduce" in spec:
        stages.append(_reduce_label(spec["reduce"]))
    labels = [re.sub(r"[^\w :,-]", lambda sign: f"#{ord(sign[0])};", stage) for stage in stages]
    return "flowchart LR\n  " + " --> ".join(f'n{index}["{label}"]' for index, label in enumerate(labels)) + "\n"
