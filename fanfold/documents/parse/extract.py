"""Turning a document's bytes into text and images, in child processes that are kept for the next document.

Parsers of these formats can hang, crash or eat all memory, and only a process can be stopped. The children are plain
subprocesses, served by threads, so they need no `__main__` guard and belong to no event loop.
"""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import functools
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from fanfold.core.errors import RowError
from fanfold.documents import formats, limits
from fanfold.documents.parse.extractor import receive, send

_MOST_PROCESSES = 8
_OCR_BYTES = 1024 * limits.MEGABYTE
_IDLE_SECONDS = 30.0
_START = "import sys; sys.path[:] = sys.argv[1:]; from fanfold.documents.parse.extractor import serve; serve()"
# A parser that a hostile file takes over should find no keys.
_INHERITED = ("PATH", "HOME", "LANG", "LC_", "TMP", "TEMP", "SYSTEMROOT", "PYTHON", "LD_", "DYLD_")


def needs_extraction(fields: Mapping[str, Any] | None) -> bool:
    return fields is not None and "$document" in fields


async def extract(fields: Mapping[str, Any], *, page_images: bool = False, ocr: bool = False) -> dict[str, Any]:
    """The fields with `text`, and perhaps `pages`, `images` and `unread`, in place of the file. Raises RowError.

    `pages` holds the offset in `text` at which each page starts. `page_images` adds a picture of each page of a PDF.
    `unread` lists `{"what", "page"}` for each part that the text marks as not read.
    """
    kept = dict(fields)
    if (document := kept.pop("$document", None)) is None:
        return kept
    if problem := document.get("error") or formats.missing_extra(document["format"]) or _missing_ocr(ocr):
        raise RowError(problem, kind="document")
    request = {
        "format": document["format"],
        "data": document["data"],
        "pageImages": page_images,
        "ocr": ocr,
        "seconds": limits.EXTRACTION_SECONDS,
        "memory": limits.OCR_MEMORY_BYTES if ocr else limits.EXTRACTION_MEMORY_BYTES,
        "ocrSeconds": limits.OCR_SECONDS,
        "ocrPictures": limits.OCR_PICTURES,
    }
    reply = await _pool(os.getpid()).ask(request)
    if "error" in reply:
        raise RowError(reply["error"], kind="document")
    return kept | reply


def _missing_ocr(is_wanted: bool) -> str | None:
    return formats.missing_extra("ocr") if is_wanted else None


async def close_extractors() -> None:
    """End the idle extraction processes now, rather than after a while. More start when they are needed."""
    if (pool := _pool(os.getpid())).idle:
        await asyncio.to_thread(pool.close)


class _Child:
    def __init__(self, is_for_ocr: bool) -> None:
        self.is_for_ocr = is_for_ocr
        environment = {name: value for name, value in os.environ.items() if name.upper().startswith(_INHERITED)}
        self.process = subprocess.Popen(
            [sys.executable, "-c", _START, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # Each thread of NumPy's, which some parsers import, reserves address space.
            env=environment | {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"},
            # Ctrl-C is for the parent, which may want to finish the rows that it has started.
            start_new_session=True,
        )

    def ask(self, request: dict[str, Any], on_ocr: Callable[[], None]) -> dict[str, Any] | None:
        """None if the process ended instead of replying."""
        assert self.process.stdin
        assert self.process.stdout
        try:
            send(self.process.stdin, request)
        except BrokenPipeError:
            return None
        while (reply := receive(self.process.stdout)) and "ocr" in reply:
            on_ocr()
        return reply

    def end(self) -> None:
        self.process.kill()
        with contextlib.suppress(BrokenPipeError), self.process:
            pass


class _Pool:
    def __init__(self) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        most = min(cores, _MOST_PROCESSES)
        self._threads = ThreadPoolExecutor(most, thread_name_prefix="fanfold-extract")
        # OCR takes minutes, so it has a queue of its own, and other jobs' documents do not wait behind it.
        self._ocr_threads = ThreadPoolExecutor(min(most, _room_for_ocr()), thread_name_prefix="fanfold-ocr")
        self._lock = threading.Lock()
        self.idle: list[_Child] = []
        self._closing: threading.Timer | None = None
        self._owner = os.getpid()
        atexit.register(self.close)

    async def ask(self, request: dict[str, Any]) -> dict[str, Any]:
        abandoned: Future[None] = Future()
        threads = self._ocr_threads if request["ocr"] else self._threads
        try:
            return await asyncio.wrap_future(threads.submit(self._ask, request, abandoned))
        except asyncio.CancelledError:
            abandoned.set_result(None)
            raise

    def _ask(self, request: dict[str, Any], abandoned: Future[None]) -> dict[str, Any]:
        child = self._take(request["ocr"])
        # Whoever takes this first decides: either the child is killed, or it may serve another document.
        settled = threading.Lock()

        def interrupt(*_: object) -> None:
            if settled.acquire(blocking=False):
                child.process.kill()

        abandoned.add_done_callback(interrupt)
        started, seconds = time.monotonic(), request["seconds"]
        timer = _after(seconds, interrupt)

        def allow_more() -> None:
            nonlocal timer, seconds
            timer.cancel()
            seconds += request["ocrSeconds"]
            timer = _after(started + seconds - time.monotonic(), interrupt)

        reply = child.ask(request, allow_more)
        timer.cancel()
        interrupted = not settled.acquire(blocking=False)
        if reply is None or interrupted or reply.pop("bloated"):
            child.end()
        else:
            self._keep(child)
        if interrupted:
            return {"error": f"Reading the file took longer than the limit of {seconds:g} seconds."}
        return reply or {
            "error": f"The file stopped the process that read it (status {child.process.returncode}). It is damaged, "
            f"or needs more than the limit of {limits.megabytes(request['memory'])} of memory."
        }

    def _keep(self, child: _Child) -> None:
        """A server that read documents once should not hold their parsers' memory for ever."""
        with self._lock:
            self.idle.append(child)
            if self._closing:
                self._closing.cancel()
            self._closing = _after(_IDLE_SECONDS, self.close)

    def _take(self, is_for_ocr: bool) -> _Child:
        with self._lock:
            for child in [child for child in reversed(self.idle) if child.is_for_ocr == is_for_ocr]:
                self.idle.remove(child)
                if child.process.poll() is None:
                    return child
                child.end()
        return _Child(is_for_ocr)

    def close(self) -> None:
        # A forked process inherits the call at exit, but not the children.
        if os.getpid() != self._owner:
            return
        with self._lock:
            while self.idle:
                self.idle.pop().end()


def _after(seconds: float, call: Callable[[], None]) -> threading.Timer:
    timer = threading.Timer(seconds, call)
    timer.daemon = True
    timer.start()
    return timer


def _room_for_ocr() -> int:
    """How many processes that have loaded OCR fit in half of the memory of this machine or container."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 0
    with contextlib.suppress(OSError, ValueError):
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return max(memory // 2 // _OCR_BYTES, 1)


@functools.cache
def _pool(process_id: int) -> _Pool:
    """A forked process has neither its parent's threads nor its children, so it gets a pool of its own."""
    return _Pool()
