"""What every command shares: its event loop, signals, exit statuses and the two output streams."""

from __future__ import annotations

import asyncio
import enum
import json
import re
import signal
import sys
from collections.abc import Callable, Coroutine
from types import FrameType
from typing import Any, TypeVar

from fanfold.core.blocking import new_event_loop

Result = TypeVar("Result")

_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class Exit(enum.IntEnum):
    DONE = 0
    FAILED = 1
    BAD_INPUT = 2
    FAILED_ROWS = 3
    PAUSED = 4
    INTERRUPTED = 130


def printable(text: str) -> str:
    """Documents and models must not be able to send commands to a terminal."""
    return _CONTROL_CHARACTERS.sub("\N{REPLACEMENT CHARACTER}", text.replace("\r\n", "\n"))


def say(message: str) -> None:
    """Tell the user something on standard error, which leaves standard output to results."""
    print(printable(message), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, default=str), flush=True)


def print_table(header: list[str], rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        print(printable("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()))


def run_async(coroutine: Coroutine[Any, Any, Result]) -> Result:
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        try:
            return runner.run(_interruptible(coroutine))
        except asyncio.CancelledError:
            # Only a stop signal cancels a command.
            raise KeyboardInterrupt from None


async def _interruptible(coroutine: Coroutine[Any, Any, Result]) -> Result:
    """asyncio holds Ctrl-C back until the next await, which is far off while a pipe or a folder of PDFs is read."""
    command, loop, cancel = asyncio.current_task(), asyncio.get_running_loop(), signal.getsignal(signal.SIGINT)
    if not callable(cancel):
        return await coroutine

    def interrupt(number: int, frame: FrameType | None) -> None:
        if asyncio.current_task(loop) is command:
            raise KeyboardInterrupt
        cancel(number, frame)

    signal.signal(signal.SIGINT, interrupt)
    try:
        return await coroutine
    finally:
        if signal.getsignal(signal.SIGINT) is interrupt:
            signal.signal(signal.SIGINT, cancel)


def on_stop_signals(first: Callable[[], object], second: Callable[[], object]) -> None:
    """Call `first` at SIGINT, SIGTERM or SIGHUP, and `second` at each further SIGINT or SIGTERM."""
    handlers = [first]

    def handle() -> None:
        (handlers.pop() if handlers else second)()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, handle)
    # nohup has it ignored. A terminal that closes may send it twice, which asks for no haste.
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, lambda: handle() if handlers else None)


def allow_many_connections() -> None:
    """Each call in flight is a socket, and the usual soft limit is lower than a usual --concurrency."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10_240 if hard == resource.RLIM_INFINITY else min(hard, 1_048_576)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
