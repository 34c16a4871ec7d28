"""Progress on standard error: a live bar on a terminal, else a line now and then."""

from __future__ import annotations

import contextlib
import datetime
import sys
import time
from collections import deque
from typing import TYPE_CHECKING, Self

from fanfold.cli.console import say
from fanfold.client.status import NO_WORKERS, JobStatus, money

if TYPE_CHECKING:
    from rich.progress import Progress as Bar

_RATE_SECONDS = 30
_LINE_SECONDS = 10
_ROUTINE_WAITS = {"replies", "rows at work", "concurrency limit", "a free worker"}


class Progress:
    def __init__(self, job_id: str, *, on_cluster: bool) -> None:
        self._job_id = job_id
        self._warns_of_no_workers = on_cluster
        self._samples: deque[tuple[float, int]] = deque()
        self._last_line = time.monotonic()
        self._stack = contextlib.ExitStack()
        self._bar: Bar | None = None

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import BarColumn, TextColumn
            from rich.progress import Progress as Bar

            columns = (BarColumn(bar_width=16), TextColumn("{task.description}", markup=False))
            bar = Bar(*columns, console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False)
            self._bar = self._stack.enter_context(bar)
            self._bar.add_task("", total=None)
        say(f"Following job {self._job_id}.")
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def show(self, status: JobStatus) -> None:
        now, ended = time.monotonic(), status.rows.ok + status.rows.failed
        if NO_WORKERS in status.waiting_for and self._warns_of_no_workers:
            say("No worker is listening, so the job waits. Start one with the same FANFOLD_REDIS_URL: fanfold worker")
            self._warns_of_no_workers = False
        self._samples.append((now, ended))
        while self._samples[0][0] < now - _RATE_SECONDS:
            self._samples.popleft()
        if self._bar:
            [task] = self._bar.task_ids
            self._bar.update(
                task, total=status.rows.total, completed=ended, description=self._line(status), refresh=True
            )
        elif now - self._last_line >= _LINE_SECONDS:
            self._last_line = now
            say(self._line(status))

    def _line(self, status: JobStatus) -> str:
        (then, ended_then), (now, ended) = self._samples[0], self._samples[-1]
        parts = [f"{ended:,}/{status.rows.total:,} rows", f"{status.rows.failed:,} failed"]
        parts += [f"{status.consumed_usage.total_tokens:,} tokens", money(status.cost)]
        if len(status.steps) > 1:
            parts += [
                f"{step.name} {step.entered:,}>{step.out:,} {money(step.cost)}" for step in status.steps if step.entered
            ]
        if hits := status.metadata["cacheHits"]:
            parts.append(f"{hits:,} cached")
        if ended > ended_then:
            rate = (ended - ended_then) / (now - then)
            left = datetime.timedelta(seconds=round((status.rows.total - ended) / rate))
            parts += [f"{rate:,.{int(rate < 10)}f}/s", f"{left} left"]
        if waits := [wait for wait in status.waiting_for if wait not in _ROUTINE_WAITS]:
            parts.append(f"waiting for: {waits[0]}")
        return ", ".join(parts)
