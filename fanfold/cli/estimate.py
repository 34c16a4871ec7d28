"""The estimate command."""

from __future__ import annotations

import datetime
from typing import TYPE_CHECKING

import typer

from fanfold.cli.connecting import with_client
from fanfold.cli.console import Exit, print_json, say
from fanfold.cli.flags import AsJson, Inputs, JobFile, with_options
from fanfold.core.options import JobOptions

if TYPE_CHECKING:
    from fanfold.client.connection import AsyncClient
    from fanfold.client.estimate import Estimate
    from fanfold.client.forecast import Forecast
    from fanfold.client.handle import AsyncJobHandle
    from fanfold.client.status import JobStatus


@with_options
def estimate(job: JobFile, inputs: Inputs = None, *, options: JobOptions, as_json: AsJson = False) -> None:
    """Estimate a job's queries, tokens, cost and time, without sending anything.

    With --sample N, those rows are really run and measured, and the full run reuses their answers.
    """
    from fanfold.cli.progress import Progress
    from fanfold.cli.report import describe
    from fanfold.client import estimate as estimating
    from fanfold.client.draft import Draft
    from fanfold.client.inputs import Files

    async def work(client: AsyncClient) -> Estimate:
        async def follow(sample: AsyncJobHandle) -> JobStatus:
            with Progress(sample.id, on_cluster=client.on_cluster) as progress:
                status = await sample.wait(on_progress=progress.show)
            say(describe(status))
            if status.status != "succeeded":
                raise typer.Exit(Exit.PAUSED if status.status == "paused" else Exit.FAILED)
            return status

        return await estimating.estimate(client, Draft(job, Files(inputs or ()), options, client.settings), follow)

    found = with_client(work)
    if as_json:
        print_json(found.to_json())
    else:
        print(_in_words(found, batch=options.batch))


def _in_words(found: Estimate, *, batch: bool) -> str:
    time = _time(found) or "unknown: give --rpm or --tpm, or measure it with --sample N"
    lines = [
        f"Rows:     {found.rows:,}"
        + f", of which {found.duplicates:,} are duplicates" * bool(found.duplicates)
        + f", measured on {found.sampled_rows:,}" * bool(found.sampled_rows),
        f"Queries:  about {found.queries:,}"
        + f", besides about {found.cached_answers:,} answers from the cache" * bool(found.cached_answers),
        f"Tokens:   about {found.prompt_tokens:,} prompt and {found.completion_tokens:,} completion",
        f"Cost:     {_cost(found)}",
        f"Time:     {'up to a day for each round of queries' if batch else time}",
    ]
    width = max(map(len, found.alternatives), default=0) + 1
    for flags, other in found.alternatives.items():
        parts = (_cost(other), f"{other.queries:,} queries", "up to a day" if "--batch" in flags else _time(other))
        lines.append(f"With {flags + ':':{width}} {', '.join(filter(None, parts))}")
    if any("--pack" in flags for flags in found.alternatives):
        lines.append("Larger packs cost less still, but accuracy falls as they grow. Compare them on a sample first.")
    return "\n".join([*lines, *found.notes])


def _cost(found: Forecast) -> str:
    from fanfold.client.status import money

    return " to ".join(map(money, found.cost)) if found.cost else "unpriced"


def _time(found: Forecast) -> str:
    return "" if found.seconds is None else f"about {datetime.timedelta(seconds=round(found.seconds))}"
