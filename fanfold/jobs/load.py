"""Loading a job file: checking all that can be checked before a row is read, and resolving it into a spec."""

from __future__ import annotations

import typing
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from fanfold.core import codec
from fanfold.core.datafile import load_data
from fanfold.core.errors import InputError, suggest
from fanfold.core.settings import Settings
from fanfold.documents.formats import format_of
from fanfold.jobs.drawing import draw
from fanfold.jobs.file import JobFile, parse_job_file
from fanfold.jobs.included import Included
from fanfold.jobs.job import DEFAULT_ATTEMPTS, Job
from fanfold.jobs.plugins import load_plugins
from fanfold.jobs.resolving import Given, at, other_models, prepare_checked, resolve, sharing_keys
from fanfold.jobs.runner import prepare_pipeline
from fanfold.jobs.steps_loading import RowCheck, StepsLoader
from fanfold.prompts.structured import expect
from fanfold.steps.fields import find_key
from fanfold.steps.outline import Outline
from fanfold.workflows import validators
from fanfold.workflows.base import BUILT_IN
from fanfold.workflows.setup import Setup


def _as_data(job: Mapping[str, Any]) -> dict[str, Any]:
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
    warnings.warn(note, stacklevel=2)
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


def _check_values_are_used(file: JobFile, values: Mapping[str, Any], setups: list[Setup[Any]]) -> None:
    if file.workflow in BUILT_IN:
        known = {*file.inputs, *(source.node for setup in setups for source in setup.sources)}
        for name in values:
            if name not in known:
                raise InputError(f"--set {name}: the job has no input of that name.{suggest(name, known)}")


def _load_steps(data: Any, file: JobFile, path: Path | None, loader: StepsLoader, *, on_cluster: bool) -> Job:
    spec = loader.spec()
    loader.check_values_are_used()
    for given, step in zip(data["steps"], spec["steps"], strict=True):
        loader.notes += _name_validators(given, step.get("job", {}), on_cluster=on_cluster)
        loader.notes += _name_validators(
            given.get("reduce"), step.get("job", {}).get("reduce", {}), on_cluster=on_cluster
        )
    pipeline = prepare_pipeline(spec)
    rows, shape = RowCheck(pipeline), pipeline.shape
    return Job(
        spec=spec,
        name=file.name or (path.stem if path else "steps"),
        workflow=spec["workflow"],
        models={"default": loader.model_names[0]} if loader.model_names else {},
        model_names=tuple(dict.fromkeys(loader.model_names)),
        check_row=rows.check,
        conclude_rows=rows.conclude,
        mermaid=partial(draw, spec),
        live_drivers=loader.live_drivers,
        may_add=lambda name: shape.is_open or find_key(shape.added, name) is not None,
        unsent=rows.unsent,
        notes=tuple(loader.notes),
        has_reduce=pipeline.outline.ends_in_reduce,
        has_stages=pipeline.outline.last_stage > 0,
        is_one_a_row=shape.is_one_a_row,
        has_input_at_end=shape.has_input,
        included=tuple(map(str, loader.included.paths)),
    )


def _load(data: Any, path: Path | None, given: Given, settings: Settings, *, confined: bool, on_cluster: bool) -> Job:
    if not isinstance(data, Mapping) or not data:
        raise InputError("a job must be a mapping with keys such as `model` and `prompt`, or a graph with `nodes`.")
    plain = _as_data(_with_schemas(data))
    file = parse_job_file({key: value for key, value in plain.items() if value is not None})
    included = Included(path.parent if path else Path(), confined)
    given = given._replace(values=_as_data(given.values))
    if file.steps:

        def load_graph(graph: Any, origin: Path, model: str | None, values: Mapping[str, Any]) -> Job:
            from fanfold.jobs.graphs import load_graph_job

            return load_graph_job(
                graph,
                origin=origin,
                settings=settings,
                model=model,
                values=values,
                on_cluster=on_cluster,
                confined=confined,
            )

        return _load_steps(data, file, path, StepsLoader(file, included, given, load_graph), on_cluster=on_cluster)
    spec = resolve(file, included, given)
    spec |= sharing_keys(file, spec, given)
    notes = _name_validators(data, spec, on_cluster=on_cluster)
    notes += _name_validators(data.get("reduce"), spec.get("reduce", {}), on_cluster=on_cluster)
    prepared, setups = prepare_checked(spec)
    _check_values_are_used(file, given.values, setups)
    models = spec.get("model", {})
    step_models = [spec[part]["model"] for part in ("combine", "reduce") if "model" in spec.get(part, ())]
    return Job(
        spec=spec,
        name=file.name or (path.stem if path else file.workflow),
        workflow=file.workflow,
        models=models,
        model_names=tuple(dict.fromkeys([*models.values(), *step_models, *other_models(spec)])),
        check_row=prepared.check_row,
        mermaid=partial(draw, spec),
        query=file.query,
        attempts=file.retry.attempts if file.retry else DEFAULT_ATTEMPTS,
        may_add=prepared.data_may_have,
        unsent=prepared.unsent,
        notes=tuple(notes),
        has_reduce="reduce" in spec,
        has_stages=Outline.of(spec).last_stage > 0,
        included=tuple(map(str, included.paths)),
    )


def load_job(
    source: str | Path | Mapping[str, Any] | Callable[..., Any],
    *,
    settings: Settings,
    model: str | None = None,
    values: Mapping[str, Any] | None = None,
    dedupe: bool | None = None,
    pack: int | None = None,
    returns: Any = None,
    on_cluster: bool = False,
    confined: bool = False,
) -> Job:
    """Read and check a job file or a graph. Raises InputError.

    `model` replaces every model that the job names, and `values` are laid over its inputs. A `confined` job comes from
    someone who may not read this machine's files, so it can name no path or URL. `returns` replaces `output.schema`.
    """
    load_plugins(settings.plugins)
    if callable(source):
        source = {"workflow": source}
    path = None if isinstance(source, Mapping) else Path(source)
    if path and confined:
        raise InputError("A job that is sent to a server must be the job itself, and not a path.")
    if path and path.suffix.lower() != ".json" and format_of(path.name):
        raise InputError(f"{path}: this is an input, not a job file. Give the job file (YAML or JSON) first.")
    data = load_data(path) if path else source
    if isinstance(data, Mapping) and ("nodes" in data or data.get("workflow") == "graph"):
        if returns is not None:
            raise InputError("`returns` does nothing for a graph. Give the schema to the node that asks.")
        if dedupe or pack:
            raise InputError("--dedupe and --pack do nothing for a graph, whose requests are known only as it runs.")
        from fanfold.jobs.graphs import load_graph_job

        return load_graph_job(
            data, origin=path, settings=settings, model=model, values=values, on_cluster=on_cluster, confined=confined
        )
    if returns is not None and isinstance(data, Mapping) and isinstance(output := data.get("output") or {}, Mapping):
        kept = {key: value for key, value in output.items() if key not in ("fields", "many")}
        data = {**data, "output": {**kept, "schema": returns}}
    with at(str(path or "The job")):
        return _load(
            data, path, Given(model, values or {}, dedupe, pack), settings, confined=confined, on_cluster=on_cluster
        )
