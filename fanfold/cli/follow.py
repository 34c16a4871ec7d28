"""Waiting for a job, then writing or showing its results."""

from __future__ import annotations

import asyncio
import gc
import json

from fanfold.cli.console import Exit, on_stop_signals, print_json, printable, say
from fanfold.cli.destination import write_reduced
from fanfold.cli.progress import Progress
from fanfold.cli.report import describe
from fanfold.client.connection import AsyncClient
from fanfold.client.handle import AsyncJobHandle
from fanfold.client.status import JobStatus
from fanfold.core.errors import InputError, JobNotFound, StoreError
from fanfold.core.options import Destination
from fanfold.documents.databases import without_password

_MOST_ROWS_SHOWN = 50


async def follow(client: AsyncClient, handle: AsyncJobHandle, output: Destination, *, as_json: bool) -> int:
    """Gives the exit status."""
    for note in handle.notes:
        say(note)
    gc.freeze()
    try:
        with client.waiting_out_outages():
            status = await _wait(client, handle)
            if status is None:
                return Exit.INTERRUPTED
            if status.status in ("succeeded", "failed"):
                await _deliver(handle, status, output, as_json=as_json)
        if as_json:
            print_json(status.to_json())
    except asyncio.CancelledError:
        say(f"Interrupted. What is saved stays available: fanfold results {handle.id} --out FILE")
        raise
    except JobNotFound:
        say(f"Error: Job {handle.id} is gone: it was deleted, or Redis came back without its data. Run it again.")
        return Exit.FAILED
    except (InputError, StoreError) as error:
        say(f"Error: {error} What is saved stays available: fanfold results {handle.id} --out FILE")
        return Exit.FAILED
    say(describe(status))
    if status.status == "succeeded":
        return Exit.FAILED_ROWS if status.has_failures else Exit.DONE
    return Exit.PAUSED if status.status == "paused" else Exit.FAILED


async def _wait(client: AsyncClient, handle: AsyncJobHandle) -> JobStatus | None:
    """None if the user interrupted."""
    on_cluster, following = client.on_cluster, asyncio.current_task()
    assert following is not None
    progress = Progress(handle.id, on_cluster=on_cluster)
    waiting = asyncio.create_task(handle.wait(on_progress=progress.show))
    on_stop_signals(lambda: waiting.cancel() or following.cancel(), following.cancel)
    with progress:
        await asyncio.wait([waiting])
    if not waiting.cancelled():
        return waiting.result()
    if on_cluster:
        say(f"The job runs on. To follow it: fanfold wait {handle.id}\nTo stop it: fanfold cancel {handle.id}")
        return None
    say("Stopping once the calls in flight are saved. Press Ctrl-C again to stop at once.")
    try:
        await client.hosting.drain(client.settings.grace_seconds)
    except asyncio.CancelledError:
        following.uncancel()
    say(f"To go on, run the same command, or: fanfold resume {handle.id}\nTo give it up: fanfold cancel {handle.id}")
    return None


async def _deliver(handle: AsyncJobHandle, status: JobStatus, output: Destination, *, as_json: bool) -> None:
    is_reduced = status.metadata.get("reduced", False)
    if output.out is not None:
        for note in await handle.write(output.out, keep=output.keep or ()):
            say(note)
    if is_reduced and output.reduce_out:
        write_reduced(status, output.reduce_out)
    elif output.reduce_out:
        say(f"Nothing is written to {without_password(output.reduce_out)}, since no reduce step has answered.")
    if as_json or output.out == "-":
        return
    if is_reduced:
        if not output.reduce_out:
            print(printable(status.output or ""), flush=True)
    elif output.out is None:
        await _show_rows(handle, status)


async def _show_rows(handle: AsyncJobHandle, status: JobStatus) -> None:
    total, shown = status.steps[-1].out + sum(step.failed for step in status.steps), 0
    async for result in handle.results():
        if (shown := shown + 1) > _MOST_ROWS_SHOWN:
            say(f"These are the first {_MOST_ROWS_SHOWN} of {total:,} rows. For all: fanfold results {handle.id}")
            break
        if total > 1 or status.rows.total > 1:
            text = result.output or (json.dumps(result.data, ensure_ascii=False)[:2000] if result.data else "")
            print(printable(f"## {result.id}\n{text if result.error is None else f'Failed: {result.error}'}\n"))
        elif result.output is not None:
            print(printable(result.output))
    print(end="", flush=True)
