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
    from fanfold.client.status import money

    time = "unknown: give --rpm or --tpm, or measure it with --sample N"
    if batch:
        time = "up to a day for each round of queries"
    elif found.seconds is not None:
        time = f"about {datetime.timedelta(seconds=round(found.seconds))}"
    lines = [
        f"Rows:     {found.rows:,}" + f", measured on {found.sampled_rows:,}" * bool(found.sampled_rows),
        f"Queries:  about {found.queries:,}",
        f"Tokens:   about {found.prompt_tokens:,} prompt and {found.completion_tokens:,} completion",
        f"Cost:     {' to '.join(map(money, found.cost)) if found.cost else 'unpriced'}",
        f"Time:     {time}",
    ]
    return "\n".join([*lines, *found.notes])
