"""The child process that extracts documents, one at a time, and the messages that it exchanges with its parent."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from typing import IO, Any

import msgpack

from fanfold.documents import limits
from fanfold.documents.parse import OverLimit, Unreadable, parse

_BLOATED_BYTES = 256 * limits.MEGABYTE
_BLOATED_WITH_OCR_BYTES = 1536 * limits.MEGABYTE


def send(pipe: IO[bytes], message: dict[str, Any]) -> None:
    packed = msgpack.packb(message)
    pipe.write(len(packed).to_bytes(8))
    pipe.write(packed)
    pipe.flush()


def receive(pipe: IO[bytes]) -> dict[str, Any] | None:
    """None if the other end has gone."""
    size = int.from_bytes(pipe.read(8))
    packed = pipe.read(size)
    return msgpack.unpackb(packed) if size and len(packed) == size else None


def serve() -> None:
    # Nothing that a library prints may end up among the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    warnings.simplefilter("ignore")
    # A service manager signals every process of a worker, which then wants to finish its rows.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, args=(os.getppid(),), daemon=True).start()
    while request := receive(sys.stdin.buffer):
        _set_limits(request["memory"], int(request["seconds"]) + 10)
        try:
            before_ocr = functools.partial(_ask_for_time, replies, request, itertools.count(1))
            options = {"page_images": request["pageImages"], "ocr": request["ocr"], "before_ocr": before_ocr}
            reply = parse(request["format"], request["data"], **options)
        except Unreadable as error:
            reply = {"error": str(error)}
        except MemoryError:
            memory = limits.megabytes(request["memory"])
            reply = {"error": f"Reading the file needs more than the limit of {memory} of memory."}
        _set_limits(request["memory"], 0)
        most = _BLOATED_WITH_OCR_BYTES if request["ocr"] else _BLOATED_BYTES
        try:
            send(replies, reply | {"bloated": _peak_memory() > most})
        except BrokenPipeError:
            os._exit(0)
        del request, reply


def _ask_for_time(replies: IO[bytes], request: dict[str, Any], count: Iterator[int]) -> None:
    """Before each page or picture that goes through OCR."""
    if (number := next(count)) > request["ocrPictures"]:
        raise OverLimit(
            f"The document has over {request['ocrPictures']} pages or pictures for OCR, which is the limit."
        )
    send(replies, {"ocr": number})
    _set_limits(request["memory"], int(request["seconds"] + number * request["ocrSeconds"]) + 10)


def _end_with_parent(parent: int) -> None:
    """An idle child sees its pipe close. A busy one needs this."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)


def _set_limits(memory: int, seconds: int) -> None:
    if sys.platform != "win32":
        import resource

        # The parent keeps the time. This is for an orphan that is stuck in code that lets no other thread run.
        signal.alarm(seconds)
        # macOS refuses this limit, and so does a system whose own is lower.
        with contextlib.suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_AS, (memory, resource.getrlimit(resource.RLIMIT_AS)[1]))


def _peak_memory() -> int:
    """Linux alone tells this process's own peak: `getrusage` would give the parent's, from before the exec."""
    with contextlib.suppress(OSError), open("/proc/self/status") as status:  # noqa: PTH123
        return next((int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM")), 0)
    return 0
