"""Loading a job file: checking all that can be checked before a row is read, and resolving it into a spec."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from fanfold.core.datafile import load_data
from fanfold.core.errors import InputError
from fanfold.core.settings import Settings
from fanfold.documents.formats import format_of
from fanfold.jobs.from_python import as_data, as_job_file
from fanfold.jobs.included import Included
from fanfold.jobs.job import Job
from fanfold.jobs.one_step_loading import load_one_step
from fanfold.jobs.plugins import load_plugins
from fanfold.jobs.resolving import Given, at
from fanfold.jobs.steps_loading import StepsLoader


def _load_graph(graph: Any, origin: Path | None, model: str | None, values: Any, **where: Any) -> Job:
    # Most jobs have no graph, and start sooner without its modules.
    from fanfold.jobs.graphs import load_graph_job

    return load_graph_job(graph, origin=origin, model=model, values=values, **where)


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
    data: Any = load_data(path) if path else source
    load_graph = partial(_load_graph, settings=settings, on_cluster=on_cluster, confined=confined)
    if isinstance(data, Mapping) and ("nodes" in data or data.get("workflow") == "graph"):
        if returns is not None:
            raise InputError("`returns` does nothing for a graph. Give the schema to the node that asks.")
        if dedupe or pack:
            raise InputError("--dedupe and --pack do nothing for a graph, whose requests are known only as it runs.")
        return load_graph(data, path, model, values)
    if returns is not None and isinstance(data, Mapping) and isinstance(output := data.get("output") or {}, Mapping):
        kept = {key: value for key, value in output.items() if key not in ("fields", "many")}
        data = {**data, "output": {**kept, "schema": returns}}
    with at(str(path or "The job")):
        file = as_job_file(data)
        included = Included(path.parent if path else Path(), confined)
        given = Given(model, as_data(values or {}), dedupe, pack)
        if file.steps:
            job = StepsLoader(file, included, given, load_graph).load(data["steps"], on_cluster=on_cluster)
        else:
            job = load_one_step(data, file, included, given, on_cluster=on_cluster)
    return dataclasses.replace(job, name=file.name or (path.stem if path else job.name))
