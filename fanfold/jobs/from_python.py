"""What only a job given from Python can hold, such as types and functions, turned into the data of a job file."""

from __future__ import annotations

import typing
import warnings
from collections.abc import Mapping
from typing import Any

from fanfold.core import codec
from fanfold.core.errors import InputError
from fanfold.jobs.file import JobFile, parse_job_file
from fanfold.prompts.structured import expect
from fanfold.workflows import validators


def as_job_file(job: Any) -> JobFile:
    """Raises InputError."""
    if not isinstance(job, Mapping) or not job:
        raise InputError("a job must be a mapping with keys such as `model` and `prompt`, or a graph with `nodes`.")
    if "steps" in job and job["steps"] is None and not job.keys() & {"prompt", "workflow", "modules"}:
        raise InputError("`steps` is empty.")
    return parse_job_file({key: value for key, value in as_data(_with_schemas(job)).items() if value is not None})


def name_validators(given: Mapping[str, Any], spec: dict[str, Any], *, on_cluster: bool) -> list[str]:
    """Put into the spec of a job or step the names by which workers find its types' validators. Gives notes."""
    notes = _name_validators(given, spec, on_cluster=on_cluster)
    return notes + _name_validators(given.get("reduce"), spec.get("reduce", {}), on_cluster=on_cluster)


def as_data(job: Mapping[str, Any]) -> dict[str, Any]:
    """A copy that holds only what a worker will get, too."""
    try:
        copy: dict[str, Any] = codec.decode(codec.encode(dict(job)))
    except (TypeError, ValueError) as error:
        raise InputError(f"a job must be plain data, since it is stored: {error}. Put code in a plug-in.") from None
    return copy


def _type_of(step: Any) -> Any:
    """From Python, `output.schema` may be a pydantic type."""
    output = step.get("output") if isinstance(step, Mapping) else None
    schema = output.get("schema") if isinstance(output, Mapping) else None
    return schema if isinstance(schema, type) or typing.get_origin(schema) else None


def _name_validators(given: Any, step: dict[str, Any], *, on_cluster: bool) -> list[str]:
    """Gives notes."""
    if (returns := _type_of(given)) is None or not validators.has_validators(returns):
        return []
    if name := validators.name_for(returns, on_cluster=on_cluster):
        step["validators"] = name
        return []
    note = (
        f"The validators of {validators.shown_name(returns)} will not run, since the workers cannot import it. "
        "Only its schema is checked. Define it in a plug-in that FANFOLD_PLUGINS names, here and on the workers."
    )
    warnings.warn(note, stacklevel=3)
    return [note]


def _workflow_name(workflow: Any) -> Any:
    if callable(workflow) and not hasattr(workflow, "workflow_name"):
        raise InputError("A function can be a job's workflow only once it is registered with @fanfold.workflow.")
    return getattr(workflow, "workflow_name", workflow)


def _with_schemas(job: Mapping[str, Any]) -> dict[str, Any]:
    job = dict(job)
    if "workflow" in job:
        job["workflow"] = _workflow_name(job["workflow"])
    if returns := _type_of(job):
        job["output"] = {**job["output"], "schema": expect(returns).schema}
    if isinstance(job.get("reduce"), Mapping):
        job["reduce"] = _with_schemas(job["reduce"])
    if isinstance(job.get("steps"), list):
        job["steps"] = [_with_schemas(step) if isinstance(step, Mapping) else step for step in job["steps"]]
    return job
