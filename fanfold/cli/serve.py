"""The serve command."""

from __future__ import annotations

import asyncio
import importlib.util
import logging
import os
import sys
from typing import Annotated

import typer

from fanfold.cli.console import Exit, allow_many_connections, on_stop_signals, run_async
from fanfold.core.errors import InputError

_EXTRA_MODULES = ("fastapi", "uvicorn", "python_multipart", "prometheus_client")

log = logging.getLogger("fanfold")


def serve(
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65_535, help="0 takes any free port.")] = 8000,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but loopback needs FANFOLD_API_TOKEN.")
    ] = "127.0.0.1",
    max_body_mb: Annotated[int, typer.Option(metavar="N", min=1, help="The largest request, with its files.")] = 100,
    stall_seconds: Annotated[
        float, typer.Option(metavar="N", min=0, help="Report ill health when waiting rows have not moved for so long.")
    ] = 900,
    log_level: Annotated[str | None, typer.Option(metavar="LEVEL", help="debug, info, warning or error.")] = None,
    log_json: Annotated[bool, typer.Option("--log-json", help="Log a JSON object to a line.")] = False,
) -> None:
    """Serve the HTTP API and the dashboard. Without Redis, jobs run in this process."""
    if not all(map(importlib.util.find_spec, _EXTRA_MODULES)):
        raise InputError(
            "`serve` is in the extra 'web', which is not installed. In a clone of fanfold, run: pip install \".[web]\""
        )
    from fanfold.cli.logs import show_logs
    from fanfold.web import server

    async def until_stopped() -> None:
        stop = asyncio.Event()
        serving = asyncio.create_task(
            server.serve(stop, host=host, port=port, most_body_bytes=max_body_mb * 2**20, stall_seconds=stall_seconds)
        )

        def begin_to_stop() -> None:
            log.info("Stopping once the requests and calls in flight have finished.")
            stop.set()

        on_stop_signals(begin_to_stop, serving.cancel)
        await asyncio.wait([serving])
        if not serving.cancelled():
            serving.result()
        log.info("Server stopped.")
        # Everything is saved. Python would now wait for the threads of users' steps, which may be stuck.
        os._exit(Exit.DONE)

    show_logs(service=True, level=log_level, as_json=log_json)
    allow_many_connections()
    # While a thread reads an upload, the event loop has to win the interpreter's lock back after each system call.
    sys.setswitchinterval(0.001)
    run_async(until_stopped())
