"""The commands that stop or remove."""

from __future__ import annotations

import typer

from fanfold.cli.connecting import with_client
from fanfold.cli.console import say
from fanfold.cli.flags import JobId

cache = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Manage the cache of good answers.")


def pause(job_id: JobId) -> None:
    """Send nothing new for a job. Its calls in flight finish and are saved."""
    with_client(lambda client: client.job(job_id).pause())
    say(f"Job {job_id} is paused. To go on: fanfold resume {job_id}")


def cancel(job_id: JobId) -> None:
    """End a job for good. Its results so far stay available."""
    with_client(lambda client: client.job(job_id).cancel())
    say(f"Job {job_id} is cancelled. For the rows that had ended: fanfold results {job_id}")


def delete(job_id: JobId) -> None:
    """Stop a job, and remove its rows, results, usage and cached answers."""
    with_client(lambda client: client.job(job_id).delete())
    say(f"Job {job_id} is deleted.")


@cache.command()
def clear() -> None:
    """Remove every cached answer. The results of jobs are not touched."""
    say(f"Cached answers removed: {with_client(lambda client: client.clear_cache()):,}.")
