"""The commands that only look."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from fanfold.cli.connecting import with_client
from fanfold.cli.console import print_json, print_table, printable, run_async, say
from fanfold.cli.flags import AsJson, Inputs, JobFile, JobId, with_options
from fanfold.core.errors import InputError
from fanfold.core.options import Destination, JobOptions, Overrides, RowOptions

if TYPE_CHECKING:
    from fanfold.client.connection import AsyncClient
    from fanfold.client.draft import Draft
    from fanfold.client.rehearsal import Sent

_SHOWN_AT_EACH_END = 1500


@with_options
def check(
    job: JobFile,
    inputs: Inputs = None,
    *,
    what: Overrides,
    rows: RowOptions,
    mermaid: Annotated[bool, typer.Option("--mermaid", help="Draw the job as a Mermaid flowchart.")] = False,
) -> None:
    """Check a job file or graph, and any input, and show the first row's prompt. Nothing is sent."""
    from fanfold.client.draft import Draft
    from fanfold.client.inputs import Files
    from fanfold.core.settings import load_settings

    draft = Draft(job, Files(inputs or ()), JobOptions(**what.given(), **rows.given()), load_settings())
    draft.report.notes += draft.check_providers()
    first = run_async(draft.read_through()) if inputs else b""
    for note in draft.report.notes:
        say(note)
    if mermaid:
        print(draft.job.mermaid())
    else:
        print(printable(f"{job} is valid{f', and so are its rows: {draft.total:,}' if inputs else ''}."))
        if first:
            print(printable(run_async(_first_prompt(draft, first))))


async def _first_prompt(draft: Draft, row: bytes) -> str:
    from fanfold.client.rehearsal import for_one_row, rehearse

    rehearsal = await rehearse(for_one_row(draft.plan), [row], draft.settings)
    if not rehearsal.sent:
        return f"The first row makes no query that can be shown. {rehearsal.first_error}".rstrip()
    steps = dict.fromkeys(sent.step for sent in rehearsal.sent)
    shown = [_prompt([sent for sent in rehearsal.sent if sent.step == step]) for step in steps]
    if len(steps) > 1:
        shown.append("\nWhere a prompt shows an earlier step's answer, that is a stand-in.")
    return "\n".join(shown)


def _prompt(sent: list[Sent]) -> str:
    from fanfold.core.messages import message_text

    (model, request, step, *_), count = sent[0], len(sent)
    where = f" at step '{step}'" if step else ""
    lines = [f"\nThe first row's prompt{where}, for {model}{f' (the first of about {count:,})' * (count > 1)}:"]
    parts: list[tuple[str, str]] = [(message["role"], message_text(message)) for message in request.messages]
    for role, text in parts or [("embed", " ".join(request.embed or ()))]:
        if (excess := len(text) - 2 * _SHOWN_AT_EACH_END) > 0:
            text = f"{text[:_SHOWN_AT_EACH_END]}\n[... {excess:,} more characters ...]\n{text[-_SHOWN_AT_EACH_END:]}"
        lines += [f"--- {role}", text]
    return "\n".join(lines)


def status(job_id: JobId, as_json: AsJson = False) -> None:
    """Show a job's progress, usage and failures, and what it is waiting for."""
    from fanfold.cli.report import describe

    found = with_client(lambda client: client.job(job_id).status())
    if as_json:
        print_json(found.to_json())
    else:
        print(printable(describe(found)))


@with_options
def results(
    job_id: JobId,
    *,
    step: Annotated[str | None, typer.Option(metavar="NAME", help="Give this earlier step's records.")] = None,
    output: Destination,
) -> None:
    """Print a job's results as JSON lines, or write them. An unfinished job gives the rows that have ended."""
    from fanfold.cli.destination import recall_destination, write_reduced
    from fanfold.client.destination import check_destination

    async def work(client: AsyncClient) -> None:
        handle = client.job(job_id)
        check_destination(output, (await recall_destination(client, job_id))[1])
        found = await handle.status()
        if output.reduce_out:
            if not found.metadata.get("reduced"):
                raise InputError(f"--reduce-out: job {job_id} has no answer from a reduce step.")
            write_reduced(found, output.reduce_out)
        if output.out or not output.reduce_out:
            for note in await handle.write(output.out or "-", keep=output.keep or (), step=step):
                say(note)
        if shortfall := await handle.shortfall(found, step):
            say(f"Job {job_id} is {found.status}: {shortfall}")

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
            ", ".join(job.usage_by_model) or "-",
        ]
        for job in found
    ]
    print_table(["ID", "NAME", "STATUS", "CREATED (UTC)", "OK", "FAILED", "TOKENS", "COST", "MODEL"], rows)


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
