"""The worker command."""

from __future__ import annotations

import asyncio
import gc
import logging
import os
import sys
from typing import Annotated

import typer

from fanfold.cli.console import Exit, allow_many_connections, on_stop_signals, run_async
from fanfold.core.errors import FanfoldError, InputError

log = logging.getLogger("fanfold")


def worker(
    concurrency: Annotated[int, typer.Option(metavar="N", min=1, help="Queries in flight, over all processes.")] = 64,
    processes: Annotated[int, typer.Option(metavar="N", min=1, help="Processes to run, to use more cores.")] = 1,
    plugin: Annotated[
        list[str] | None, typer.Option(metavar="MODULE|FILE", help="Load a plug-in, besides those in the settings.")
    ] = None,
    log_level: Annotated[str | None, typer.Option(metavar="LEVEL", help="debug, info, warning or error.")] = None,
    log_json: Annotated[bool, typer.Option("--log-json", help="Log a JSON object to a line.")] = False,
    supervised: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """Run jobs from Redis until stopped. SIGTERM or Ctrl-C lets calls in flight finish; a second one does not."""
    from fanfold.cli.logs import show_logs
    from fanfold.core.settings import load_settings

    show_logs(service=True, level=log_level, as_json=log_json)
    if not load_settings().redis_url:
        raise InputError("`worker` needs Redis. Set FANFOLD_REDIS_URL, such as redis://localhost:6379/0.")
    if processes > concurrency:
        raise InputError("--concurrency is shared among the processes, so it must be at least --processes.")
    allow_many_connections()
    if processes == 1:
        run_async(_serve(concurrency, plugin or [], supervised))
        return
    from fanfold.cluster.processes import supervise

    shared = ["worker", "--supervised", *(f"--plugin={name}" for name in plugin or ())]
    shared += [f"--log-level={log_level}"] * bool(log_level) + ["--log-json"] * log_json
    shares = [(concurrency + index) // processes for index in range(processes)]
    raise typer.Exit(run_async(supervise([[*shared, f"--concurrency={share}"] for share in shares])))


async def _serve(slots: int, plugins: list[str], supervised: bool) -> None:
    from fanfold.cluster.worker import Worker
    from fanfold.core.settings import load_settings
    from fanfold.jobs.plugins import load_plugins

    settings, stop, loop = load_settings(), asyncio.Event(), asyncio.get_running_loop()
    load_plugins([*settings.plugins, *plugins])
    worker, notifier = Worker(settings, slots), None
    if settings.webhook:
        from fanfold.client.notices import Notifier

        notifier = Notifier(worker.store, settings.webhook)

    def begin_to_stop() -> None:
        worker.runner.stop()
        log.info("Stopping once the calls in flight are saved, within %g s.", settings.grace_seconds)
        stop.set()

    def outlive_no_supervisor() -> None:
        loop.remove_reader(0)
        begin_to_stop()

    def ready() -> None:
        gc.freeze()
        if notifier:
            worker.runner.spawn(notifier.watch())
        log.info("Worker ready on %s, with %s slots.", worker.store.place, slots)

    serving = asyncio.create_task(worker.serve(stop, ready))
    on_stop_signals(begin_to_stop, serving.cancel)
    if supervised:
        loop.add_reader(0, outlive_no_supervisor)
    # Celery's threads wait for the interpreter's lock at each step, and the busy event loop seldom lets go of it.
    sys.setswitchinterval(0.001)
    await asyncio.wait([serving])
    status = Exit.DONE
    if not serving.cancelled() and (error := serving.exception()):
        if not worker.runner.lease.id:
            raise error
        log.error("The worker stops: %s", error, exc_info=None if isinstance(error, FanfoldError) else error)
        status = Exit.FAILED
    log.info("Worker stopped.")
    # Everything is saved. Python would now wait for the threads of Celery and of users' steps, which may be stuck.
    sys.stdout.flush()
    os._exit(status)
