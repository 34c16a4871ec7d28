"""Several workers on one machine, one to a process, so that they use its cores."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import signal
import subprocess
import sys
from collections.abc import Sequence

_BAD_SETUP = 2

log = logging.getLogger("fanfold")


async def supervise(commands: Sequence[Sequence[str]]) -> int:
    """Run `fanfold` with each list of arguments, start again any that dies, and pass signals on."""
    children: set[asyncio.subprocess.Process] = set()
    stopping = asyncio.Event()

    def stop() -> None:
        stopping.set()
        for child in children:
            with contextlib.suppress(ProcessLookupError):
                child.terminate()

    async def keep(arguments: Sequence[str]) -> int:
        status, is_first = 0, True
        while not stopping.is_set():
            # A session of its own, or Ctrl-C would reach it twice. It stops when its standard input closes.
            child = await asyncio.create_subprocess_exec(
                sys.executable, "-m", "fanfold", *arguments, stdin=subprocess.PIPE, start_new_session=True
            )
            children.add(child)
            if stopping.is_set():
                child.terminate()
            status = await child.wait()
            children.remove(child)
            # Later on, this status only means that Redis was away just then.
            if status == _BAD_SETUP and is_first and not stopping.is_set():
                stop()
            is_first = False
            if not stopping.is_set():
                log.warning("Worker process %s ended with status %s, and is started again.", child.pid, status)
                await asyncio.sleep(1)
        return max(status, 0)

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop)
    return max(await asyncio.gather(*map(keep, commands)))
