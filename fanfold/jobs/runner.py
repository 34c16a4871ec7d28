"""The two workflows that the engine knows a job by: one for each row, and one that runs after all of them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from fanfold.engine.run import registry
from fanfold.jobs.prepared import prepare_job, stored_result
from fanfold.workflows.base import phase
from fanfold.workflows.job_setup import job_setup
from fanfold.workflows.reduce import reduce

if TYPE_CHECKING:
    from fanfold.engine.run.context import Run
    from fanfold.workflows.setup import Setup

ROW = "fanfold.row"
FINISH = "fanfold.finish"


def _prepare_rows(spec: Mapping[str, Any]) -> Any:
    if spec["workflow"] == "graph":
        from fanfold.jobs.graphs import prepare_graph_job

        return prepare_graph_job(spec)
    return prepare_job(spec)


async def _run_row(run: Run, row: Mapping[str, Any], job: Any) -> Any:
    return await job.run_row(run, row)


def _prepare_finish(spec: Mapping[str, Any]) -> Setup[Any] | None:
    return job_setup(spec, "reduce") if "reduce" in spec else None


async def _finish(run: Run, row: None, setup: Setup[Any] | None) -> dict[str, Any] | None:
    # The job's own `query` does not apply here, so advice about maxTokens must say whose is meant.
    with phase("reduce", where="reduce"):
        result = await reduce(run, setup) if setup else None
    return stored_result(result) if result else None


registry.register(ROW, _run_row, _prepare_rows)
registry.register(FINISH, _finish, _prepare_finish)
