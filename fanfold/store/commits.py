"""Group commit: every operation that is ready shares one transaction or round trip."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from fanfold.core.errors import StoreError

Operation = tuple[Any, ...]
"""A name, then its arguments: numbers, strings, bytes and lists of those."""

READS = frozenset(
    {"job", "spec", "job_ids", "running_jobs", "load_rows", "outcomes", "tallies", "failed_rows", "definition"}
    | {"counters", "asks", "runners", "get_record", "scan_records"}
)
_MOST_OPERATIONS = 2000
_CLOSING_SECONDS = 5

log = logging.getLogger("fanfold")


class Unavailable(StoreError):
    """The commit may be tried again: it has either not happened, or will be recognised as a repeat."""


class GroupCommitter(ABC):
    def __init__(self) -> None:
        self._patience = 0
        self.outage = ""
        """Why the store is not answering, while it is being waited for."""
        self._queue: deque[tuple[Operation, asyncio.Future[Any]]] = deque()
        self._committing: asyncio.Task[None] | None = None
        self._listeners: list[Callable[[str], None]] = []

    @property
    def patient(self) -> bool:
        return self._patience > 0

    @contextlib.contextmanager
    def waiting_out_outages(self) -> Iterator[None]:
        """Meanwhile, an operation waits for a store that is away, instead of raising StoreError."""
        self._patience += 1
        try:
            yield
        finally:
            self._patience -= 1

    @abstractmethod
    async def _commit(self, operations: list[Operation]) -> list[Any]:
        """Apply the operations in order, atomically and once, and give their results."""

    def _submit(self, *operation: Any) -> asyncio.Future[Any]:
        """Queue an operation. It is applied even if whoever awaits it is cancelled."""
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        self._queue.append((operation, future))
        if self._committing is None:
            self._committing = loop.create_task(self._commit_all())
        return future

    async def _commit_all(self) -> None:
        try:
            while self._queue:
                group = [self._queue.popleft() for _ in range(min(len(self._queue), _MOST_OPERATIONS))]
                try:
                    results = await self._commit_patiently([operation for operation, _ in group])
                except Exception as error:  # noqa: BLE001 - raised again in each caller
                    for _, future in group:
                        if not future.done():
                            future.set_exception(error)
                    continue
                for (_, future), result in zip(group, results, strict=True):
                    if not future.done():
                        future.set_result(result)
        finally:
            self._committing = None

    async def _commit_patiently(self, operations: list[Operation]) -> list[Any]:
        pause = 0.05
        while True:
            try:
                results = await self._commit(operations)
            except Unavailable as error:
                if not self.patient:
                    raise
                if not self.outage:
                    log.warning("%s Answers are kept and nothing new is sent until it is back.", error)
                self.outage = str(error)
                await asyncio.sleep(pause)
                pause = min(pause * 2, 0.5)
            else:
                if self.outage:
                    log.warning("The store is back.")
                    self.outage = ""
                return results

    def listen(self, listener: Callable[[str], None]) -> Callable[[], None]:
        """Call `listener` with a job's id when its state changes, and with "" when a permit is freed.

        News is a hint that may be lost, so a listener also looks by itself now and then.
        Returns the function that stops the listening.
        """
        self._listeners.append(listener)
        return lambda: self._listeners.remove(listener)

    def _tell(self, news: str) -> None:
        for listener in tuple(self._listeners):
            listener(news)

    async def close(self) -> None:
        """Finish the commits that are queued, unless the store is away."""
        if self._committing:
            await asyncio.wait([self._committing], timeout=0 if self.outage else _CLOSING_SECONDS)
        if self._committing:
            self._committing.cancel()
