"""Resolving a job file's `steps` into a spec."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from fanfold.core import codec
from fanfold.core.datafile import load_data
from fanfold.core.errors import InputError
from fanfold.documents.formats import missing_extra
from fanfold.documents.read.rows import ReadOptions, ReadReport, python_rows, read_rows
from fanfold.drivers.base import Driver
from fanfold.jobs.drawing import draw
from fanfold.jobs.file import AskKeys, JobFile, Match, Output, Reduce, StepKeys
from fanfold.jobs.from_python import name_validators
from fanfold.jobs.included import Included
from fanfold.jobs.job import Job
from fanfold.jobs.resolving import Given, at, check_values_are_used, models_in, prepare_checked, resolve, sharing_keys
from fanfold.jobs.row_check import RowCheck
from fanfold.jobs.runner import prepare_pipeline
from fanfold.prompts.modules import SECTIONS
from fanfold.steps import filter as filter_step
from fanfold.steps import match, nearest
from fanfold.steps.fields import find_key, no_such_field
from fanfold.steps.outline import STEPS
from fanfold.workflows.setup import Setup

_DEFAULTS = ("model", "fallback", "query", "retry", "inputs")
_SHARING = ("dedupe", "pack", "cascade")
# The keys that each kind of step takes, besides its own and `name`. Any other step is an ask.
_KINDS: dict[str, tuple[str, ...]] = {
    "where": (),
    "explode": (),
    "filter": (*_DEFAULTS, *_SHARING, "modules"),
    "embed": ("model", "query", "retry", "inputs", "dedupe"),
    "match": _DEFAULTS,
    "reduce": _DEFAULTS,
    "graph": _DEFAULTS,
}
_NAME = re.compile(r"\w([\w -]{0,58}\w)?")

LoadGraph = Callable[[Any, Path, str | None, Mapping[str, Any]], Job]


@dataclass
class StepsLoader:
    file: JobFile
    included: Included
    given: Given
    load_graph: LoadGraph
    setups: list[Setup[Any]] = field(default_factory=list)
    model_names: list[str] = field(default_factory=list)
    live_drivers: dict[str, Driver] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    known_inputs: set[str] = field(default_factory=set)

    def load(self, written: list[Mapping[str, Any]], *, on_cluster: bool) -> Job:
        """`written` is the steps as they were given. Raises InputError."""
        spec = self._spec()
        check_values_are_used(self.given.values, self.known_inputs, self.setups)
        for given, step in zip(written, spec["steps"], strict=True):
            self.notes += name_validators(given, step.get("job", {}), on_cluster=on_cluster)
        pipeline = prepare_pipeline(spec)
        rows, shape = RowCheck(pipeline), pipeline.shape
        return Job(
            spec=spec,
            name="steps",
            workflow=spec["workflow"],
            models={"default": self.model_names[0]} if self.model_names else {},
            model_names=tuple(dict.fromkeys(self.model_names)),
            check_row=rows.check,
            conclude_rows=rows.conclude,
            mermaid=partial(draw, spec),
            live_drivers=self.live_drivers,
            may_add=lambda name: shape.is_open or find_key(shape.added, name) is not None,
            unsent=rows.unsent,
            notes=(*self.notes, *shape.warnings),
            compared=rows.compared,
            has_reduce=pipeline.outline.ends_in_reduce,
            has_stages=pipeline.outline.last_stage > 0,
            adds_fields=bool(shape.added or shape.is_open),
            is_one_a_row=shape.is_one_a_row,
            has_input_at_end=shape.has_input,
            included=tuple(map(str, self.included.paths)),
        )

    def _spec(self) -> dict[str, Any]:
        file, steps = self.file, list[dict[str, Any]]()
        for key in sorted(file.model_fields_set & (AskKeys.model_fields.keys() - {*_DEFAULTS} | {"reduce"})):
            raise InputError(f"`{key}` cannot stand beside `steps`. Put it in a step.")
        for number, step in enumerate(file.steps or (), 1):
            name = f"step{number}" if step.name is None else step.name
            with at(f"step '{name}'"):
                if not _NAME.fullmatch(name) or name.casefold() == "id":
                    raise InputError("a name has up to 60 letters, digits, spaces, - and _, and is not `id`.")
                if any(name.casefold() == other["name"].casefold() for other in steps):
                    raise InputError("two steps have this name. Give each its own.")
                steps.append({"name": name, **self._step(step)})
        documents = file.documents and file.documents.model_dump(by_alias=True, exclude_defaults=True)
        return {"workflow": STEPS, "steps": steps} | ({"documents": documents} if documents else {})

    def _step(self, step: StepKeys) -> dict[str, Any]:
        keys = {key for key in step.model_fields_set - {"name"} if getattr(step, key) is not None}
        kinds = [kind for kind in _KINDS if kind in keys]
        if len(kinds) > 1 or (kinds and "prompt" in keys):
            first, second = [*kinds, "prompt"][:2]
            is_its_own = second == "prompt" and first in ("match", "reduce")
            advice = f"Indent `prompt` under `{first}`, or make" if is_its_own else "Make"
            raise InputError(
                f"it has both `{first}` and `{second}`. {advice} each a step of its own, with its own dash."
            )
        if not kinds and not keys & {"prompt", "workflow", "modules"}:
            raise InputError(f"it does nothing. Give it one of prompt, {', '.join(_KINDS)}.")
        kind = kinds[0] if kinds else "ask"
        for key in sorted(keys - {kind, *_KINDS[kind]}) if kinds else ():
            inside = " It belongs under `reduce`." if kind == "reduce" and key in Reduce.model_fields else ""
            raise InputError(f"`{key}` does nothing for `{kind}`.{inside}")
        if kind in ("where", "explode"):
            return {"kind": kind, kind: getattr(step, kind)}
        resolved: dict[str, Any] = getattr(self, f"_{kind}")(step, self._with_defaults(step))
        return {"kind": kind, **resolved}

    def _with_defaults(self, step: StepKeys) -> JobFile:
        file = self.file
        own = {key: getattr(step, key) for key in AskKeys.model_fields}
        inherited = {key: getattr(file, key) for key in ("model", "fallback", "retry") if own[key] is None}
        merged = {"query": {**file.query, **step.query}, "inputs": {**file.inputs, **step.inputs}}
        self.known_inputs |= merged["inputs"].keys()
        keys: dict[str, Any] = own | inherited | merged
        return JobFile.model_construct(**keys)

    def _asking(self, file: JobFile, given: Given) -> dict[str, Any]:
        job = resolve(file, self.included, given)
        own = sharing_keys(file, job, given, where_possible=True)
        self.setups += prepare_checked(job)[1]
        self.model_names += models_in(job | own)
        return {"job": job, **own}

    def _ask(self, step: StepKeys, file: JobFile) -> dict[str, Any]:
        return self._asking(file, self.given)

    def _filter(self, step: StepKeys, file: JobFile) -> dict[str, Any]:
        if not step.filter or (isinstance(step.filter, dict) and step.filter.keys().isdisjoint({"file", *SECTIONS})):
            raise InputError("`filter` takes a question for the model. To test a field, write `where: {FIELD: VALUE}`.")
        output = Output.model_validate({"schema": filter_step.ANSWER})
        return self._asking(file.model_copy(update={"prompt": step.filter, "output": output}), self.given)

    def _embed(self, step: StepKeys, file: JobFile) -> dict[str, Any]:
        # The job's model, its options and its fallbacks are for chat, which embeds nothing.
        own = {"prompt": step.embed, "query": step.query, "fallback": None, "dedupe": False}
        model = self.given.model if step.model is None or self.given.model == "echo" else None
        return self._asking(file.model_copy(update=own), Given(model, self.given.values))

    def _reduce(self, step: StepKeys, file: JobFile) -> dict[str, Any]:
        assert step.reduce is not None
        merging = file.model_copy(update={"prompt": "-", "reduce": step.reduce})
        resolved = self._asking(merging, Given(self.given.model, self.given.values))
        del resolved["job"]["prompt"]
        return resolved | ({"fields": step.reduce.fields} if step.reduce.fields else {})

    def _match(self, step: StepKeys, file: JobFile) -> dict[str, Any]:
        assert step.match is not None
        with at("match"):
            resolved = self._table(step.match)
            if step.match.prompt is None:
                return resolved
            output = Output.model_validate({"schema": match.answer_schema(step.match.candidates)})
            judging = file.model_copy(update={"prompt": step.match.prompt, "output": output})
            return resolved | self._asking(judging, Given(self.given.model, self.given.values))

    def _table(self, keys: Match) -> dict[str, Any]:
        if problem := missing_extra("match"):
            raise InputError(problem)
        other, report = keys.other, ReadReport()
        options = ReadOptions(id_column=other.id_column, sheet=other.sheet, encoding=other.encoding)
        if other.file is None:
            rows = python_rows(other.rows, options)
        else:
            rows = read_rows([str(self.included.path(other.file))], options, report)
        on = keys.on if isinstance(keys.on, dict) else {name: name for name in keys.on}
        stored, columns, characters = list[bytes](), {"id": None}, 0
        for row in rows:
            if row.is_document:
                raise InputError(f"{row.origin}: `with` must be a table, and this is a document.")
            columns |= dict.fromkeys(row.fields)
            stored.append(codec.encode({"id": row.id} | row.fields | {"id": row.id}))
            for name in on.values():
                characters += min(
                    len(str(row.fields.get(find_key(row.fields, name) or "", ""))), nearest.COMPARED_CHARACTERS
                )
            nearest.check_size(len(stored), characters)
        if not stored:
            raise InputError("the table under `with` has no rows.")
        for name in on.values():
            if find_key(columns, name) is None:
                raise InputError(f"on: in the table under `with`, {no_such_field(columns, name)}")
        self.notes += report.notes
        on = {own: find_key(columns, name) or name for own, name in on.items()}
        return {"table": codec.encode(stored), "columns": list(columns), "on": on, "candidates": keys.candidates}

    def _graph(self, step: StepKeys, file: JobFile) -> dict[str, Any]:
        path = self.included.path(step.graph) if isinstance(step.graph, str) else None
        written = load_data(path) if path else step.graph
        if not isinstance(written, Mapping) or not isinstance(nodes := written.get("nodes"), Mapping):
            raise InputError("graph: this must be a graph's file, or a graph with `nodes`.")
        # The job's model is a default, so it must not replace one that the graph chooses.
        model = self.given.model or step.model or (None if _names_a_model(nodes) else file.model)
        values = {name: self.included.text(value) for name, value in file.inputs.items()} | dict(self.given.values)
        values = {name: value for name, value in values.items() if name in nodes or name in step.inputs}
        self.known_inputs |= values.keys()
        job = self.load_graph(written, path or self.included.folder / "graph", _default_of(model), values)
        self.model_names += job.model_names
        self.live_drivers |= job.live_drivers
        own = {"query": file.query, "retry": {"attempts": file.retry.attempts} if file.retry else {}}
        fallback = sharing_keys(file, job.spec, Given(self.given.model))
        self.model_names += fallback.get("fallback", ())
        return {"kind": "ask", "job": job.spec | own, **fallback}


def _default_of(model: Any) -> str | None:
    return model.get("default") if isinstance(model, dict) else model


def _names_a_model(value: Any) -> bool:
    if isinstance(value, Mapping):
        return "model" in value or any(map(_names_a_model, value.values()))
    return isinstance(value, list) and any(map(_names_a_model, value))
