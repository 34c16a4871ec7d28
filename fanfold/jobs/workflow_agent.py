"""workflowAgent: any fanfold workflow as a node. Its params are a job file, and its inputs are the row's fields."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from fanfold.core import codec
from fanfold.core.errors import InputError
from fanfold.core.values import to_json_value
from fanfold.documents.read.rows import InputRow
from fanfold.engine.run.query import QueryDefaults
from fanfold.graph.plain import plain
from fanfold.graph.registry import bad_input, built_in
from fanfold.graph.task import Task
from fanfold.jobs.from_python import as_job_file
from fanfold.jobs.included import Included
from fanfold.jobs.job import Job
from fanfold.jobs.one_step_loading import load_one_step
from fanfold.jobs.prepared import PreparedJob, prepare_job
from fanfold.jobs.resolving import Given
from fanfold.steps.records import Origin, Record

if TYPE_CHECKING:
    from fanfold.engine.run.context import Run

WORKFLOW_AGENT = "workflowAgent"
_MOST_PREPARED = 64


def load_node_job(params: Any, origin: Path | None, model: str | None, *, confined: bool) -> Job:
    """Raises InputError. The files that the job names are found from `origin`, the graph's file."""
    if not isinstance(params, dict) or not params:
        raise InputError(f"{WORKFLOW_AGENT} needs a job file's content as its 'params'.")
    if "nodes" in params or params.get("workflow") == "graph":
        raise InputError("to run a graph as a node, use nestedAgent.")
    for key in sorted(params.keys() & {"steps", "dedupe", "pack", "cascade", "fallback"}):
        raise InputError(f"a node cannot have `{key}`. Make the graph a step of a job: steps: [{{graph: FILE}}].")
    if params.get("reduce"):
        raise InputError("a node runs its workflow for one row, so `reduce` has nothing to do. Use `combine`.")
    # A live driver's name is no model's name. It is put in when the node runs.
    named = model if model is None or "/" in model else "echo"
    included = Included(origin.parent if origin else Path(), confined)
    try:
        return load_one_step(params, as_job_file(params), included, Given(named))
    except InputError as error:
        raise InputError(f"params: {error}") from None


@built_in(WORKFLOW_AGENT, queries=True)
async def run_workflow_node(run: Run, task: Task) -> Any:
    fields = to_json_value({name: value for name, value in task.inputs.items() if name != "params"})
    row_id = fields.get("id", task.node.name)
    job = _prepared(run, task)
    try:
        job.check_row(InputRow(row_id, fields, "its inputs") if task.inputs.keys() - {"params"} else None)
    except InputError as error:
        raise bad_input(str(error)) from None
    defaults = QueryDefaults(
        model=task.program.model,
        models=job.spec.get("model", {}),
        options=job.spec.get("query", {}),
        attempts=job.spec.get("retry", {}).get("attempts"),
        limits=task.program.query_limits(task.node) or {},
    )
    result = await job.answer(
        run.scope("workflow", defaults), Record(row_id, Origin(run.row_number, fields or None)), None
    )
    return plain({"text": result["output"], **result})


def _prepared(run: Run, task: Task) -> PreparedJob:
    prepared, key = task.program.state(run).workflows, codec.digest(task.params)
    if key not in prepared:
        spec = task.params
        if key not in task.program.checked_jobs:
            try:
                # These params came from a value, perhaps a model's, so they may name no file.
                spec = load_node_job(to_json_value(spec), None, task.program.model, confined=True).spec
            except InputError as error:
                raise bad_input(str(error)) from None
        if len(prepared) >= _MOST_PREPARED:
            prepared.clear()
        prepared[key] = prepare_job(spec)
    return cast("PreparedJob", prepared[key])
