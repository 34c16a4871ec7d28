"""The setup that a job's spec describes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fanfold.core.errors import InputError, MissingPlugin, suggest
from fanfold.prompts import builtin
from fanfold.prompts.expand import expand_for_job
from fanfold.prompts.modules import Module, merge
from fanfold.workflows.base import built_in
from fanfold.workflows.setup import DEFAULT_MERGE_TOKENS, Options, Setup, merging_module
from fanfold.workflows.validators import Validated


def _job_module(step: Mapping[str, Any]) -> Module:
    known = builtin.named_modules()
    for name in step.get("modules", ()):
        if name not in known:
            raise MissingPlugin(f"No prompt module is called '{name}'.{suggest(name, known)}")
    parts = [step.get("prompt", ""), *(known[name] for name in step.get("modules", ()))]
    if (output := step.get("output")) is not None:
        output_format = {key: value for key, value in output.items() if key not in ("schema", "many")}
        if "schema" in output:
            parts.insert(0, {"schema": [{"type": "json", "content": output["schema"]}]})
        if output_format or "schema" not in output:
            parts.append({"outputFormat": output_format})
    return merge(*parts)


def job_setup(spec: Mapping[str, Any], part: str = "workflow") -> Setup[Any]:
    """The setup of a job's "workflow", or of its "combine" or "reduce" step. Raises InputError or MissingPlugin."""
    step = spec if part == "workflow" else spec[part]
    module = _job_module(step)
    options, query, variables = Options.model_construct(), step.get("query"), ["row"]
    if part == "workflow":
        workflow = built_in(spec["workflow"])
        options, query = workflow.parse_options(spec.get("options", {})), None
        if workflow.check:
            workflow.check(options)
        if workflow.takes == "chunks":
            variables.append("chunk")
    elif part == "combine":
        module = merging_module(module, _job_module(spec))
    else:
        module = merging_module(module, {})
        variables = ["group"] if "by" in step else []
    validators = (step if part == "reduce" else spec).get("validators")
    expanded, sources = expand_for_job(module, spec.get("inputs", {}), variables)
    setup = Setup(
        expanded,
        options,
        sources,
        has_format="outputFormat" in module,
        validated=Validated(validators) if validators else None,
        many=step.get("output", {}).get("many", False),
        query=query,
        model=None if part == "workflow" else step.get("model"),
        combine=job_setup(spec, "combine") if part == "workflow" and "combine" in spec else None,
        merge_tokens=step.get("tokens", DEFAULT_MERGE_TOKENS),
        origin=(spec, part),
    )
    if part == "reduce" and setup.has_quotes:
        raise InputError("a reduce has no one text in which to find a quote. Ask for it in an earlier step.")
    return setup
