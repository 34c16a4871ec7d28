"""Loading a job without `steps`, which a graph's node may be too."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from fanfold.jobs.drawing import draw
from fanfold.jobs.file import JobFile
from fanfold.jobs.from_python import name_validators
from fanfold.jobs.included import Included
from fanfold.jobs.job import DEFAULT_ATTEMPTS, Job
from fanfold.jobs.resolving import Given, check_values_are_used, models_in, prepare_checked, resolve, sharing_keys
from fanfold.steps.outline import Outline
from fanfold.workflows.base import BUILT_IN


def load_one_step(
    data: Mapping[str, Any], file: JobFile, included: Included, given: Given, *, on_cluster: bool = False
) -> Job:
    """`file` was made from `data`. Raises InputError."""
    spec = resolve(file, included, given)
    spec |= sharing_keys(file, spec, given)
    notes = name_validators(data, spec, on_cluster=on_cluster)
    prepared, setups = prepare_checked(spec)
    if file.workflow in BUILT_IN:
        check_values_are_used(given.values, file.inputs, setups)
    return Job(
        spec=spec,
        name=file.workflow,
        workflow=file.workflow,
        models=spec.get("model", {}),
        model_names=tuple(dict.fromkeys(models_in(spec))),
        check_row=prepared.check_row,
        mermaid=partial(draw, spec),
        query=file.query,
        attempts=file.retry.attempts if file.retry else DEFAULT_ATTEMPTS,
        may_add=prepared.data_may_have,
        unsent=prepared.unsent,
        compared=prepared.compared,
        notes=tuple(notes),
        has_reduce="reduce" in spec,
        has_stages=Outline.of(spec).last_stage > 0,
        included=tuple(map(str, included.paths)),
    )
