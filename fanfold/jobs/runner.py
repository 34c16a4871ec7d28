"""The workflows that the engine knows a job by: for its rows, for its later stages, and for its closing row."""

from __future__ import annotations

from collections.abc import Awaitable, Mapping
from typing import Any

from fanfold.engine.host.outcome import Outcome
from fanfold.engine.run import registry
from fanfold.engine.run.assignment import Assignment
from fanfold.engine.run.context import Run
from fanfold.jobs.prepared import prepare_job, stored_result
from fanfold.steps.pipeline import GROUP, STAGE, Pipeline
from fanfold.workflows.base import phase
from fanfold.workflows.job_setup import job_setup
from fanfold.workflows.reduce import reduce

ROW = "fanfold.row"
FINISH = "fanfold.finish"


def _prepare_asker(spec: Mapping[str, Any]) -> Any:
    if spec["workflow"] == "graph":
        from fanfold.jobs.graphs import prepare_graph_job

        return prepare_graph_job(spec)
    return prepare_job(spec)


def prepare_pipeline(spec: Mapping[str, Any]) -> Pipeline:
    return Pipeline(spec, _prepare_asker)


def _prepare_rows(spec: Mapping[str, Any]) -> Any:
    """The rows of a graph's own maps come under this name too. A job's get their pipeline from its plan."""
    return _prepare_asker(spec) if "child" in spec else None


def _run_row(run: Run, row: Mapping[str, Any], child: Any) -> Awaitable[Outcome]:
    running: Awaitable[Outcome] = (child or run.job.prepared(prepare_pipeline)).run_row(run, row)
    return running


def _run_stage(run: Run, group: Any, shared: list[int]) -> Awaitable[Outcome]:
    return run.job.prepared(prepare_pipeline).run_stage(run, group, *shared)


def _run_group(run: Run, group: Any, shared: list[int]) -> Awaitable[Any]:
    return run.job.prepared(prepare_pipeline).run_group(run, group, *shared)


async def _finish(run: Run, row: None, spec: Mapping[str, Any]) -> dict[str, Any] | None:
    pipeline = run.job.prepared(prepare_pipeline)
    outcomes = await pipeline.run_later_stages(run)
    if "reduce" not in spec:
        return await pipeline.reduced(outcomes, run)
    if outcomes.first or "fallback" in spec:
        kept_as = "reduce" if outcomes.first else ""
        run = run.assigned("", Assignment(fallback=spec.get("fallback", ()), kept_as=kept_as))
    # The job's own `query` does not apply here, so advice about maxTokens must say whose is meant.
    with phase("reduce", where="reduce"):
        result = await reduce(run, job_setup(spec, "reduce"), outcomes)
    return stored_result(result) if result else None


registry.register(ROW, _run_row, _prepare_rows)
registry.register(STAGE, _run_stage)
registry.register(GROUP, _run_group)
registry.register(FINISH, _finish)
