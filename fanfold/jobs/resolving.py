"""Resolving the keys of a one-step job, or of a step that asks, into a spec that names no path."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from fanfold.core.errors import InputError, suggest
from fanfold.drivers.options import check_options
from fanfold.drivers.providers import check_model_name
from fanfold.jobs.file import Combine, JobFile, Output, Reduce
from fanfold.jobs.included import Included
from fanfold.jobs.output_fields import schema_of
from fanfold.jobs.prepared import PreparedJob, prepare_job
from fanfold.prompts.structured import expect
from fanfold.steps.confidence import choices_of
from fanfold.workflows.base import BUILT_IN, built_in, check_roles
from fanfold.workflows.job_setup import job_setup
from fanfold.workflows.setup import Setup
from fanfold.workflows.user import user_workflows

_RESERVED_NAMES = ("row", "chunk", "group")
_WITH_OWN_PROMPT = frozenset({"summarize", "dialogue"})
_CHUNK_KEYS = ("content", "partOf", "index", "total", "pages")


class Given(NamedTuple):
    """What the command lays over the file."""

    model: str | None = None
    values: Mapping[str, Any] = {}
    dedupe: bool | None = None
    pack: int | None = None


@contextlib.contextmanager
def at(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _models(named: Any, flag: str | None, *, needed: bool) -> dict[str, str]:
    with at("model"):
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
        with at("output.schema"):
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
    with at("prompt"):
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
        with at(f"--set {name}" if name in values else f"inputs.{name}"):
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


def resolve(file: JobFile, included: Included, given: Given) -> dict[str, Any]:
    model, values = given.model, given.values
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
            with at(key):
                spec[key] = _merge_step(step, included, model)
    return spec


def prepare_checked(spec: dict[str, Any]) -> tuple[PreparedJob, list[Setup[Any]]]:
    setups = []
    for part in ("combine", "reduce"):
        if part in spec:
            with at(part):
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


def sharing_keys(
    file: JobFile, spec: Mapping[str, Any], given: Given, *, where_possible: bool = False
) -> dict[str, Any]:
    """Those of `fallback`, `dedupe`, `pack` and `cascade` that are on. `where_possible` lets a flag pass over steps."""
    keys: dict[str, Any] = {}
    if file.fallback and given.model is None:
        with at("fallback"):
            for name in file.fallback:
                check_model_name(name)
        keys["fallback"] = list(dict.fromkeys(file.fallback))
    workflow = spec["workflow"]
    no_dedupe = workflow not in BUILT_IN and "fanfold cannot tell which requests of a plug-in or a graph are equal"
    has_tools = {"tools", "toolChoice"} & spec.get("query", {}).keys()
    no_pack = (workflow != "default" or has_tools) and "only the default workflow, with no tools, can share a prompt"
    for key, own, flag, problem in (
        ("dedupe", file.dedupe, given.dedupe, no_dedupe),
        ("pack", file.pack, given.pack, no_pack),
    ):
        value = own if flag is None or (problem and where_possible) else flag
        if value is True or value > 1:
            if problem:
                raise InputError(f"{key}: {problem}.")
            keys[key] = value
    # Trying a job with `echo` must cost nothing, and trying it with the cheap model needs no cascade.
    if file.cascade and given.model not in ("echo", file.cascade.model):
        with at("cascade"):
            _check_cascade(file.cascade.model, spec, keys)
        keys["cascade"] = file.cascade.model_dump()
    return keys


def _check_cascade(cheap: str, spec: Mapping[str, Any], keys: Mapping[str, Any]) -> None:
    check_model_name(cheap)
    if spec["workflow"] != "default" or {"tools", "toolChoice"} & spec.get("query", {}).keys():
        raise InputError("it is for `filter` and the default workflow, with no tools.")
    if "pack" in keys:
        raise InputError(
            "it cannot be used with `pack`: a packed answer depends on its neighbours, so a sample would prove "
            "nothing of the rest. Leave one of them out."
        )
    if cheap == spec["model"].get("default"):
        raise InputError(f"{cheap} is the step's own model. Name a cheaper one.")
    choices_of(job_setup(spec).prompt().fixed_schema)


def other_models(keys: Mapping[str, Any]) -> list[str]:
    """Those that `sharing_keys` name."""
    return [*keys.get("fallback", ()), *([keys["cascade"]["model"]] if "cascade" in keys else ())]


def models_in(spec: Mapping[str, Any]) -> list[str]:
    """Every model that a one-step job's spec names, its own first."""
    parts = [spec[part]["model"] for part in ("combine", "reduce") if "model" in spec.get(part, ())]
    return [*spec.get("model", {}).values(), *parts, *other_models(spec)]


def check_values_are_used(values: Iterable[str], inputs: Iterable[str], setups: Iterable[Setup[Any]]) -> None:
    known = {*inputs, *(source.node for setup in setups for source in setup.sources)}
    for name in values:
        if name not in known:
            raise InputError(f"--set {name}: the job has no input of that name.{suggest(name, known)}")
