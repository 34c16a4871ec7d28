"""The estimate command."""

from __future__ import annotations

import dataclasses
import datetime
from typing import TYPE_CHECKING

import typer

from fanfold.cli.console import Exit, print_json, say, with_client
from fanfold.cli.flags import AsJson, Batch, Inputs, JobFile, JobFlags, LimitFlags, RowFlags, with_flag_groups

if TYPE_CHECKING:
    from fanfold.client.connection import AsyncClient
    from fanfold.client.estimate import Estimate


@with_flag_groups
def estimate(
    job: JobFile,
    inputs: Inputs = None,
    *,
    what: JobFlags,
    rows: RowFlags,
    limits: LimitFlags,
    batch: Batch = False,
    as_json: AsJson = False,
) -> None:
    """Estimate a job's queries, tokens, cost and time, without sending anything.

    With --sample N, those rows are really run and measured, and the full run reuses their answers.
    """
    from fanfold.cli.progress import Progress
    from fanfold.cli.report import describe
    from fanfold.client import estimate as estimating
    from fanfold.core.errors import InputError

    async def work(client: AsyncClient) -> Estimate:
        values, options = what.inputs(), {**rows.options(), **limits.options(), "sample": None, "batch": batch}
        whole, report = client._prepare(job, inputs or None, what.model, values, options, paths=True)
        if rows.sample is not None and "-" in (inputs or ()):
            raise InputError("--sample reads the input twice, which standard input does not allow. Give a file.")
        found = await estimating.estimate(whole, client.settings)
        if rows.sample is not None and found.rows:
            options |= {"sample": rows.sample, "batch": False}
            sample, _ = client._prepare(job, inputs or None, what.model, values, options, paths=True)
            sample.plan = dataclasses.replace(sample.plan, closing_workflow="")
            handle = await client._submit(sample)
            with Progress(handle.id, on_cluster=bool(client.settings.redis_url)) as progress:
                status = await handle.wait(on_progress=progress.show)
            say(describe(status))
            if status.status != "succeeded":
                raise typer.Exit(Exit.PAUSED if status.status == "paused" else Exit.FAILED)
            found = await estimating.measure(found, handle, whole, client.settings)
        found.notes[:0] = report.notes
        return found

    found = with_client(work)
    if as_json:
        print_json(found.to_json())
    else:
        print(_in_words(found, batch=batch))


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
