"""The commands that only look."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from fanfold.cli.console import print_json, print_table, printable, say, with_client
from fanfold.cli.flags import AsJson, Inputs, JobFile, JobFlags, JobId, OutputFlags, RowFlags, with_flag_groups
from fanfold.core.errors import InputError

if TYPE_CHECKING:
    from fanfold.client.connection import AsyncClient


@with_flag_groups
def check(
    job: JobFile,
    inputs: Inputs = None,
    *,
    what: JobFlags,
    rows: RowFlags,
    mermaid: Annotated[bool, typer.Option("--mermaid", help="Draw the job as a Mermaid flowchart.")] = False,
) -> None:
    """Check a job file or graph, and any input, without sending anything."""
    from fanfold.core.settings import load_settings
    from fanfold.documents.read.rows import ReadOptions, ReadReport, read_rows
    from fanfold.jobs import load_job
    from fanfold.jobs.plugins import load_plugins

    settings, report, count = load_settings(), ReadReport(), 0
    load_plugins(settings.plugins)
    on_cluster = bool(settings.redis_url)
    loaded = load_job(job, settings=settings, model=what.model, values=what.inputs(), on_cluster=on_cluster)
    for row in read_rows(inputs, ReadOptions(**rows.options(), extracts_here=not on_cluster), report) if inputs else ():
        loaded.check_row(row)
        count += 1
    for note in report.notes:
        say(note)
    if mermaid:
        print(loaded.mermaid())
    else:
        print(printable(f"{job} is valid{f', and so are its rows: {count:,}' if inputs else ''}."))


def status(job_id: JobId, as_json: AsJson = False) -> None:
    """Show a job's progress, usage and failures, and what it is waiting for."""
    from fanfold.cli.report import describe

    found = with_client(lambda client: client.job(job_id).status())
    if as_json:
        print_json(found.to_json())
    else:
        print(printable(describe(found)))


@with_flag_groups
def results(job_id: JobId, *, output: OutputFlags) -> None:
    """Print a job's results as JSON lines, or write them. An unfinished job gives the rows that have ended."""
    from fanfold.cli.destination import check_destination, recall_destination, write_reduced

    async def work(client: AsyncClient) -> None:
        handle = client.job(job_id)
        check_destination(output, (await recall_destination(handle))[1])
        found = await handle.status()
        if output.reduce_out:
            if not found.metadata.get("reduced"):
                raise InputError(f"--reduce-out: job {job_id} has no answer from a reduce step.")
            write_reduced(found, output.reduce_out)
        if output.out or not output.reduce_out:
            for note in await handle.write(output.out or "-", keep=output.columns):
                say(note)
        if (ended := found.rows.ok + found.rows.failed) < found.rows.total:
            say(f"Job {job_id} is {found.status}: only {ended:,} of its {found.rows.total:,} rows had ended.")

    with_client(work)


def tools(job_id: JobId) -> None:
    """Print a job's pending tool calls as JSON lines. Add a "result" to each, for `resume --tool-results`."""
    for call in with_client(lambda client: client.job(job_id).pending_tool_calls()):
        print_json(call)


def jobs(
    limit: Annotated[int, typer.Option(metavar="N", min=1, help="How many to list.")] = 100, as_json: AsJson = False
) -> None:
    """List jobs, newest first."""
    from fanfold.cli.report import state
    from fanfold.client.status import money

    found = with_client(lambda client: client.jobs(limit=limit))
    if as_json:
        print_json([job.to_json() for job in found])
        return
    rows = [
        [
            *(job.id, job.metadata["name"], state(job), job.metadata["createdAt"][:19].replace("T", " ")),
            *(f"{job.rows.ok:,}/{job.rows.total:,}", f"{job.rows.failed:,}"),
            *(f"{job.consumed_usage.total_tokens:,}", money(job.cost) + " + unknown" * bool(job.unknown_attempts)),
        ]
        for job in found
    ]
    print_table(["ID", "NAME", "STATUS", "CREATED (UTC)", "OK", "FAILED", "TOKENS", "COST"], rows)


def workers(as_json: AsJson = False) -> None:
    """List the live workers with their load."""
    found = with_client(lambda client: client.workers())
    if as_json:
        print_json(found)
        return
    rows = [
        [
            *(each["id"], each["host"], str(each["pid"]), f"{each['inFlight']}/{each['slots']}", str(each["rows"])),
            "stopping" if each["stopping"] else "working" if each["rows"] else "idle",
        ]
        for each in found
    ]
    print_table(["ID", "HOST", "PID", "IN FLIGHT", "ROWS", "STATE"], rows)
