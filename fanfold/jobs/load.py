"""Loading a job file: checking all that can be checked before a row is read, and resolving it into a spec."""

from __future__ import annotations

import contextlib
import typing
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from fanfold.core import codec
from fanfold.core.datafile import load_data
from fanfold.core.errors import InputError, suggest
from fanfold.core.settings import Settings
from fanfold.documents.formats import format_of
from fanfold.drivers.options import check_options
from fanfold.drivers.providers import check_model_name
from fanfold.jobs.drawing import draw
from fanfold.jobs.file import Combine, JobFile, Output, Reduce, parse_job_file
from fanfold.jobs.included import Included
from fanfold.jobs.job import DEFAULT_ATTEMPTS, Job
from fanfold.jobs.output_fields import schema_of
from fanfold.jobs.plugins import load_plugins
from fanfold.jobs.prepared import PreparedJob, prepare_job
from fanfold.prompts.structured import expect
from fanfold.workflows import validators
from fanfold.workflows.base import BUILT_IN, built_in, check_roles
from fanfold.workflows.job_setup import job_setup
from fanfold.workflows.setup import Setup
from fanfold.workflows.user import user_workflows

_RESERVED_NAMES = ("row", "chunk", "group")
_WITH_OWN_PROMPT = frozenset({"summarize", "dialogue"})
_CHUNK_KEYS = ("content", "partOf", "index", "total", "pages")


@contextlib.contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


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
    return job


def _models(named: Any, flag: str | None, *, needed: bool) -> dict[str, str]:
    with _at("model"):
        if isinstance(named, dict):
            check_roles(named)
        if flag is not None:
            named = flag
        if named is None and needed:
            raise InputError("no model is named. Add `model: PROVIDER/MODEL`, or pass --model (`echo` costs nothing).")
        models = {} if named is None else named if isinstance(named, dict) else {"default": named}
        for name in models.values():
            check_model_name(name)
    return models


def _output(output: Output, included: Included) -> dict[str, Any]:
    resolved = output.model_dump(by_alias=True, exclude_unset=True, exclude_none=True, exclude={"fields", "many"})
    if output.fields:
        resolved["schema"] = schema_of(output.fields, many=output.many)
    if output.many:
        resolved["many"] = True
    if output.json_schema is not None:
        with _at("output.schema"):
            resolved["schema"] = included.data(output.json_schema)
            if not isinstance(resolved["schema"], dict):
                raise InputError("this must be a JSON Schema object.")
            expect(resolved["schema"])
            _check_schema_says_something(resolved["schema"])
    return resolved


def _check_schema_says_something(schema: dict[str, Any]) -> None:
    # Unknown keywords are valid JSON Schema, so {name: string} would let every reply pass.
    if schema and not schema.keys() & {
        "type",
        "properties",
        "items",
        "enum",
        "const",
        "$ref",
        "anyOf",
        "oneOf",
        "allOf",
    }:
        raise InputError("it has no `type`. Write it as {type: object, properties: {NAME: {type: string}}}.")


def _step(step: JobFile | Combine, included: Included) -> dict[str, Any]:
    """The keys that a job shares with its combine and reduce steps."""
    check_options(step.query)
    with _at("prompt"):
        prompt = included.prompt(step.prompt)
    resolved = {
        "prompt": prompt.strip() if isinstance(prompt, str) else prompt,
        "modules": step.modules,
        "query": step.query,
    }
    resolved = {key: value for key, value in resolved.items() if value}
    if isinstance(step, JobFile | Reduce) and step.output is not None:
        resolved["output"] = _output(step.output, included)
    return resolved


def _merge_step(step: Combine, included: Included, model: str | None) -> dict[str, Any]:
    resolved = _step(step, included) | step.model_dump(include={"tokens", "by"}, exclude_defaults=True)
    if "prompt" not in resolved:
        raise InputError("the prompt is empty.")
    if step.model is not None and model is None:
        check_model_name(step.model)
        resolved["model"] = step.model
    return resolved


def _inputs(file: JobFile, values: Mapping[str, Any], included: Included) -> dict[str, Any]:
    inputs = {}
    for name, value in {**file.inputs, **values}.items():
        with _at(f"--set {name}" if name in values else f"inputs.{name}"):
            if name in _RESERVED_NAMES:
                raise InputError("templates use this name for something else. Choose another.")
            inputs[name] = (Included(Path(), included.confined) if name in values else included).text(value)
    return inputs


def _check_keys_apply(file: JobFile) -> None:
    name = file.workflow
    if name not in BUILT_IN:
        if name not in user_workflows():
            known = [*BUILT_IN, *user_workflows()]
            advice = suggest(name, known) or f" The workflows are {', '.join(known)}."
            raise InputError(
                f"unknown workflow '{name}'.{advice} For a plug-in's, name the plug-in in FANFOLD_PLUGINS."
            )
        for key in ("prompt", "modules", "chunk", "output", "combine"):
            if getattr(file, key):
                raise InputError(f"`{key}` does nothing for a plug-in's workflow. Pass what it needs under `options`.")
        return
    if file.chunk and built_in(name).takes != "chunks":
        raise InputError(f"the {name} workflow does not cut a row into chunks. Use concat, stream or summarize.")
    if name != "concat" and (file.combine or (file.chunk and file.chunk.context)):
        raise InputError(f"`{'combine' if file.combine else 'chunk.context'}` needs `workflow: concat`.")


def _resolve(file: JobFile, included: Included, model: str | None, values: Mapping[str, Any]) -> dict[str, Any]:
    _check_keys_apply(file)
    models = _models(file.model, model, needed=file.workflow in BUILT_IN or file.reduce is not None)
    spec = {
        "name": file.name,
        "workflow": file.workflow,
        "model": models,
        "inputs": _inputs(file, values, included),
        "options": file.options,
        **{
            key: part.model_dump(by_alias=True, exclude_defaults=True)
            for key in ("chunk", "documents", "retry")
            if (part := getattr(file, key))
        },
    }
    spec = {key: value for key, value in spec.items() if value} | _step(file, included)
    if file.workflow in BUILT_IN.keys() - _WITH_OWN_PROMPT and not spec.keys() & {"prompt", "modules"}:
        raise InputError("`prompt` is missing or empty.")
    for key, step in (("combine", file.combine), ("reduce", file.reduce)):
        if step:
            with _at(key):
                spec[key] = _merge_step(step, included, model)
    return spec


def _prepare(spec: dict[str, Any]) -> tuple[PreparedJob, list[Setup[Any]]]:
    setups = []
    for part in ("combine", "reduce"):
        if part in spec:
            with _at(part):
                setups.append(job_setup(spec, part))
                if setups[-1].text_keys:
                    raise InputError("the prompt cannot name the row's text: this step sees the chunks' answers.")
    prepared = prepare_job(spec)
    setups += prepared.setups
    for setup in setups:
        setup.expectation(setup.prompt().fixed_schema)
        # A row's own chunks may have any key, so only a near miss can be refused.
        for key in {source.steps[0] for source in setup.sources if source.node == "chunk" and source.steps}:
            if key not in _CHUNK_KEYS and (advice := suggest(key, _CHUNK_KEYS)):
                raise InputError(f"the prompt names ${{:chunk.{key}}}, which a chunk does not have.{advice}")
    return prepared, setups


def _check_values_are_used(file: JobFile, values: Mapping[str, Any], setups: list[Setup[Any]]) -> None:
    if file.workflow in BUILT_IN:
        known = {*file.inputs, *(source.node for setup in setups for source in setup.sources)}
        for name in values:
            if name not in known:
                raise InputError(f"--set {name}: the job has no input of that name.{suggest(name, known)}")


def _load(
    data: Any, path: Path | None, model: str | None, values: Mapping[str, Any], confined: bool, on_cluster: bool
) -> Job:
    if not isinstance(data, Mapping) or not data:
        raise InputError("a job must be a mapping with keys such as `model` and `prompt`, or a graph with `nodes`.")
    plain = _as_data(_with_schemas(data))
    file = parse_job_file({key: value for key, value in plain.items() if value is not None})
    included = Included(path.parent if path else Path(), confined)
    spec = _resolve(file, included, model, _as_data(values))
    notes = _name_validators(data, spec, on_cluster=on_cluster)
    notes += _name_validators(data.get("reduce"), spec.get("reduce", {}), on_cluster=on_cluster)
    prepared, setups = _prepare(spec)
    _check_values_are_used(file, values, setups)
    models = spec.get("model", {})
    step_models = [spec[part]["model"] for part in ("combine", "reduce") if "model" in spec.get(part, ())]
    return Job(
        spec=spec,
        name=file.name or (path.stem if path else file.workflow),
        workflow=file.workflow,
        models=models,
        model_names=tuple(dict.fromkeys([*models.values(), *step_models])),
        check_row=prepared.check_row,
        mermaid=partial(draw, spec),
        query=file.query,
        attempts=file.retry.attempts if file.retry else DEFAULT_ATTEMPTS,
        may_add=prepared.data_may_have,
        unsent=prepared.unsent,
        notes=tuple(notes),
        has_reduce="reduce" in spec,
        included=tuple(map(str, included.paths)),
    )


def load_job(
    source: str | Path | Mapping[str, Any] | Callable[..., Any],
    *,
    settings: Settings,
    model: str | None = None,
    values: Mapping[str, Any] | None = None,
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
        from fanfold.jobs.graphs import load_graph_job

        return load_graph_job(
            data, origin=path, settings=settings, model=model, values=values, on_cluster=on_cluster, confined=confined
        )
    if returns is not None and isinstance(data, Mapping) and isinstance(output := data.get("output") or {}, Mapping):
        kept = {key: value for key, value in output.items() if key not in ("fields", "many")}
        data = {**data, "output": {**kept, "schema": returns}}
    with _at(str(path or "The job")):
        return _load(data, path, model, values or {}, confined, on_cluster)
