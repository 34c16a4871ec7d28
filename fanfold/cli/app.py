"""The list of commands."""

from __future__ import annotations

from typing import Annotated

import typer

from fanfold.cli import compare, control, estimate, health, inspect, run, schedule, serve, worker

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"fanfold {version('fanfold')}")
        raise typer.Exit


@app.callback()
def fanfold(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Run an LLM workflow over many documents, in this process or, with FANFOLD_REDIS_URL set, on workers."""


for command in (
    *(run.run, run.submit, run.wait, run.resume, run.retry, estimate.estimate, compare.compare),
    *(inspect.check, inspect.status, inspect.results, inspect.tools, inspect.jobs, inspect.workers),
    *(control.pause, control.cancel, control.delete),
    worker.worker,
    health.health,
    serve.serve,
):
    app.command()(command)
app.add_typer(control.cache, name="cache")
app.add_typer(schedule.commands, name="schedule")
