"""The schedule commands."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from fanfold.cli.connecting import with_client
from fanfold.cli.console import (
    allow_many_connections,
    on_stop_signals,
    print_json,
    print_table,
    printable,
    run_async,
    say,
)
from fanfold.cli.flags import AsJson, JobFile, with_options
from fanfold.core.options import Destination, JobOptions

if TYPE_CHECKING:
    from fanfold.client.connection import AsyncClient
    from fanfold.schedules.manager import Schedules

Name = Annotated[str, Argument(metavar="NAME", help="The schedule's name.")]

commands = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Start jobs at set times.")
log = logging.getLogger("fanfold")


@commands.command()
@with_options
def add(
    name: Name,
    job: JobFile,
    inputs: Annotated[
        list[str] | None,
        Argument(metavar="[INPUT]...", help="Files, folders, quoted globs, s3:// URLs or a URL#TABLE."),
    ] = None,
    *,
    cron: Annotated[str | None, Option(metavar="EXPRESSION", help='When to run, such as "0 2 * * *".')] = None,
    every: Annotated[str | None, Option(metavar="PERIOD", help="How often to run, such as 30s, 10m or 1h.")] = None,
    timezone: Annotated[str, Option(metavar="ZONE", help="The zone of --cron, and of the date in --out.")] = "UTC",
    only_new: Annotated[bool, Option("--only-new", help="Take only rows that are new, changed or failed.")] = False,
    from_now: Annotated[bool, Option("--from-now", help="As --only-new, counting what is there as seen.")] = False,
    overlap: Annotated[bool, Option("--overlap", help="Start a slot even while the previous job runs.")] = False,
    catch_up: Annotated[bool, Option("--catch-up/--no-catch-up", help="Run once for the slots missed.")] = True,
    replace: Annotated[bool, Option("--replace", help="Change the schedule of this name, if there is one.")] = False,
    options: JobOptions,
    output: Destination,
    as_json: AsJson = False,
) -> None:
    """Check a job and its input, and schedule it.

    --out may hold {date}, {time}, {name} and {job}. --budget is for each run. The cache is off unless --cache is given.
    """
    given = {"cron": cron, "every": every, "timezone": timezone, "overlap": overlap, "catch_up": catch_up}
    given |= {"only_new": only_new, "from_now": from_now, **options.given(), **output.given()}
    added = _manage(lambda schedules: schedules.add(name, job, inputs or (), replace=replace, **given), starts=True)
    for note in added["notes"]:
        say(note)
    if as_json:
        print_json(added)
    say(f"Schedule '{name}' is saved. {_next_slot(added)}")


@commands.command("list")
def list_schedules(as_json: AsJson = False) -> None:
    """Show each schedule's next time and last result, and what holds it back."""
    found = _manage(lambda schedules: schedules.list(), starts=True)
    if as_json:
        print_json(found)
        return
    rows = [
        [
            each["name"],
            f"{each['cron']} ({each['timezone']})" if each["cron"] else f"every {each['every']}",
            each["status"],
            ", ".join(each["nextTimes"][:2]) or "-",
            _last_result(each["lastResult"]),
        ]
        for each in found
    ]
    print_table(["NAME", "WHEN", "STATUS", "NEXT", "LAST RESULT"], rows)
    for each in found:
        last = each["lastResult"] or {}
        if each["heldBack"]:
            print(printable(f"{each['name']}: later slots are held back. {each['heldBack']}"))
        if last.get("reason"):
            print(printable(f"{each['name']}, last run: {last['reason']}"))
        if last.get("givenUp"):
            print(f"{each['name']}: rows left out until they change, having failed in three runs: {last['givenUp']:,}.")


@commands.command()
def remove(name: Name) -> None:
    """Remove a schedule, and its record of the rows it has seen. Its jobs stay, and a run under way is finished."""
    removed = _manage(lambda schedules: schedules.remove(name))
    say(f"Schedule '{name}' is removed.")
    for note in removed["notes"]:
        say(note)
    if removed["declaredIn"]:
        say(f"It comes back when {removed['declaredIn']} is next applied, unless you remove it there too.")


@commands.command()
def pause(name: Name) -> None:
    """Start no more slots. A run that is under way goes on."""
    _manage(lambda schedules: schedules.pause(name))
    say(f"Schedule '{name}' is paused. To go on: fanfold schedule resume {name}")


@commands.command()
def resume(name: Name) -> None:
    """Go on from the next slot."""
    say(f"Schedule '{name}' is resumed. {_next_slot(_manage(lambda schedules: schedules.resume(name), starts=True))}")


@commands.command()
def trigger(name: Name) -> None:
    """Have the scheduler start one run now, even if the schedule is paused."""
    found = _manage(lambda schedules: schedules.trigger(name), starts=True)
    say(f"Schedule '{name}' is triggered.{' A run is still open, which it may wait for.' * bool(found['runs'])}")


@commands.command()
def apply(file: Annotated[Path, Argument(metavar="FILE", help="Such as config/schedules.yaml.")]) -> None:
    """Add, change and remove schedules so that they are as a file declares them."""
    for sentence in _manage(lambda schedules: _declare(schedules, file), starts=True) or ["Nothing has changed."]:
        say(sentence)


@commands.command()
def run(
    file: Annotated[Path | None, Option(metavar="FILE", help="First apply the schedules that this declares.")] = None,
    log_level: Annotated[str | None, Option(metavar="LEVEL", help="debug, info, warning or error.")] = None,
    log_json: Annotated[bool, Option("--log-json", help="Log a JSON object to a line.")] = False,
) -> None:
    """Be a scheduler until stopped: read inputs, start jobs and write outputs. Any number may run at once."""
    from fanfold.cli.logs import show_logs

    show_logs(service=True, level=log_level, as_json=log_json)
    allow_many_connections()
    run_async(_serve(file))


async def _serve(file: Path | None) -> None:
    from fanfold.client.connection import AsyncClient
    from fanfold.schedules.manager import Schedules
    from fanfold.schedules.scheduler import Scheduler

    async with AsyncClient() as client:
        for warning in await client.warnings():
            log.warning("%s", warning)
        for sentence in await _declare(Schedules(client), file) if file else ():
            log.info("%s", sentence)
        runs_on = "the workers" if client.on_cluster else "this process, since FANFOLD_REDIS_URL is not set"
        stop = asyncio.Event()
        serving = asyncio.create_task(
            Scheduler(client).serve(stop, lambda: log.info("Scheduler ready. Its jobs run on %s.", runs_on))
        )
        on_stop_signals(stop.set, serving.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await serving
    log.info("Scheduler stopped.")


async def _declare(schedules: Schedules, file: Path) -> list[str]:
    from fanfold.schedules.declared import read_declared

    return await schedules.declare(str(file.absolute()), read_declared(file))


def _manage(work: Callable[[Schedules], Awaitable[Any]], *, starts: bool = False) -> Any:
    """`starts` marks a command after which the user expects runs to start."""
    from fanfold.schedules.manager import Schedules

    async def managed(client: AsyncClient) -> Any:
        found = await work(schedules := Schedules(client))
        if starts and found and not await schedules.has_scheduler():
            say("No scheduler is running, so nothing starts. Start one with: fanfold schedule run")
        return found

    return with_client(managed)


def _next_slot(schedule: dict[str, Any]) -> str:
    return f"Its next slot is {schedule['nextTimes'][0]}." if schedule["nextTimes"] else "It is paused."


def _last_result(result: dict[str, Any] | None) -> str:
    from fanfold.client.status import money

    if result is None:
        return "-"
    summary = f"{result['status']} ({result['slot']})"
    if rows := result["rows"]:
        counts = f"{rows['ok']:,} ok, {rows['failed']:,} failed, of {rows['total']:,}"
        summary += f": job {result['job']}, {counts}, {money(result['cost'])}"
    return summary
