"""A job as a Mermaid flowchart."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from fanfold.workflows.base import BUILT_IN, built_in


def draw(spec: Mapping[str, Any]) -> str:
    workflow = spec["workflow"]
    is_chunked = workflow in BUILT_IN and built_in(workflow).takes == "chunks"
    stages = ["rows", *["chunks"] * is_chunked, workflow, *["combine"] * ("combine" in spec), "results"]
    if "reduce" in spec:
        stages.append(f"reduce by {spec['reduce']['by']}" if "by" in spec["reduce"] else "reduce")
    labels = [re.sub(r"[^\w -]", lambda sign: f"#{ord(sign[0])};", stage) for stage in stages]
    return "flowchart LR\n  " + " --> ".join(f'n{index}["{label}"]' for index, label in enumerate(labels)) + "\n"
