"""The commands that start a job or go on with one."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fanfold.cli.connecting import with_client
from fanfold.cli.console import allow_many_connections, print_json, say
from fanfold.cli.flags import AsJson, Inputs, JobFile, JobId, files_of_values, named_values, with_options
from fanfold.core.errors import InputError
from fanfold.core.options import Changes, Destination, JobOptions

if TYPE_CHECKING:
    from fanfold.client.connection import AsyncClient
    from fanfold.client.handle import AsyncJobHandle


@with_options
def run(
    context: typer.Context,
    job: JobFile,
    inputs: Inputs = None,
    *,
    options: JobOptions,
    output: Destination,
    as_json: AsJson = False,
) -> None:
    """Start a job and wait for it. The same command again continues a job that is unfinished."""

    async def work(client: AsyncClient) -> tuple[AsyncJobHandle, Destination]:
        return await _submit(client, job, inputs, options, output, files_of_values(context), as_json), output

    _start_and_follow(work, as_json)


@with_options
def submit(
    context: typer.Context,
    job: JobFile,
    inputs: Inputs = None,
    *,
    options: JobOptions,
    output: Destination,
    as_json: AsJson = False,
) -> None:
    """Start a job on the workers and print its id. `fanfold wait` then writes --out."""

    async def work(client: AsyncClient) -> None:
        if not client.on_cluster:
            raise InputError("`submit` needs Redis and workers. Set FANFOLD_REDIS_URL, or use `fanfold run`.")
        handle = await _submit(client, job, inputs, options, output, files_of_values(context), as_json)
        for note in handle.notes:
            say(note)
        if as_json:
            print_json((await handle.status()).to_json())
        else:
            print(handle.id)

    with_client(work)


@with_options
def wait(job_id: JobId, *, output: Destination, as_json: AsJson = False) -> None:
    """Wait for a job to end or pause, then print and exit as `run` does."""

    async def leave_as_it_is(_: AsyncJobHandle) -> None:
        pass

    _go_on(job_id, leave_as_it_is, output, as_json)


@with_options
def resume(
    job_id: JobId,
    *,
    tool_results: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help='Results of pending tool calls: {"ID": result}, or lines of {"id", "result"}.'
        ),
    ] = None,
    changes: Changes,
    output: Destination,
    as_json: AsJson = False,
) -> None:
    """Go on with a job that is paused or was interrupted, and wait for it."""
    results = _read_tool_results(tool_results) if tool_results else None
    _go_on(job_id, lambda handle: handle.resume(tool_results=results, **changes.given()), output, as_json)


@with_options
def retry(
    job_id: JobId,
    *,
    max_tokens: Annotated[int | None, typer.Option(metavar="N", help="Short for --query maxTokens=N.")] = None,
    query: Annotated[list[str] | None, typer.Option(metavar="NAME=JSON", help="Change a query option.")] = None,
    changes: Changes,
    output: Destination,
    as_json: AsJson = False,
) -> None:
    """Run a job's failed rows again, paying only for queries that have no good answer, and wait for it."""
    options = named_values("--query", query or ()) | ({} if max_tokens is None else {"maxTokens": max_tokens})
    _go_on(job_id, lambda handle: handle.retry(query=options, **changes.given()), output, as_json)


async def _submit(
    client: AsyncClient,
    job: Path,
    inputs: list[str] | None,
    options: JobOptions,
    output: Destination,
    other_inputs: list[str],
    as_json: bool,
) -> AsyncJobHandle:
    from fanfold.cli.destination import check_streams, remember_destination
    from fanfold.client.draft import Draft
    from fanfold.client.inputs import Files
    from fanfold.client.submission import start

    draft = Draft(job, Files(inputs or ()), options, client.settings)
    draft.report.inputs += other_inputs
    check_streams(output, as_json=as_json)
    draft.write_to(output)
    handle = await start(client, draft)
    await remember_destination(client, handle.id, output, draft.report.inputs)
    return handle


def _go_on(
    job_id: str, control: Callable[[AsyncJobHandle], Awaitable[None]], output: Destination, as_json: bool
) -> None:
    from fanfold.cli.destination import choose_destination

    async def start(client: AsyncClient) -> tuple[AsyncJobHandle, Destination]:
        chosen = await choose_destination(client, job_id, output, as_json=as_json)
        await control(handle := client.job(job_id))
        return handle, chosen

    _start_and_follow(start, as_json)


def _start_and_follow(
    start: Callable[[AsyncClient], Awaitable[tuple[AsyncJobHandle, Destination]]], as_json: bool
) -> None:
    from fanfold.cli.follow import follow

    async def work(client: AsyncClient) -> int:
        return await follow(client, *await start(client), as_json=as_json)

    allow_many_connections()
    raise typer.Exit(with_client(work))


def _read_tool_results(path: Path) -> dict[str, Any]:
    import json

    from fanfold.core.datafile import load_text

    text, decoder, values, at = load_text(path).strip(), json.JSONDecoder(), [], 0
    try:
        while at < len(text):
            value, at = decoder.raw_decode(text, at)
            values += value if isinstance(value, list) else [value]
            while text[at : at + 1].isspace():
                at += 1
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}.") from error
    results: dict[str, Any] = {}
    for value in values:
        if not isinstance(value, dict) or ("id" in value and "result" not in value):
            raise InputError(f'{path}: give each call as {{"id": "ID", "result": ...}}, or all as {{"ID": result}}.')
        results |= {str(value["id"]): value["result"]} if "id" in value else value
    if not results:
        raise InputError(f"{path}: it holds no results.")
    return results
