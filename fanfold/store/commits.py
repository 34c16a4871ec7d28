"""Group commit: every operation that is ready shares one transaction or round trip."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Unpack

from fanfold.core.errors import StoreError
from fanfold.store.operations import Arguments, Operation, mark_last_replies, refusal
from fanfold.store.upgrade import WAITING, upgrade

_MOST_OPERATIONS = 2000
_CLOSING_SECONDS = 5

log = logging.getLogger("fanfold")


class Unavailable(StoreError):
    """The commit may be tried again: it has either not happened, or will be recognised as a repeat."""


class LoginRefused(StoreError):
    """Redis refuses a login that has never worked in this process."""


class ObjectsAway(StoreError):
    """The object store does not answer, or refuses this process."""


class OlderFormat(Exception):
    """Nothing was done, since the store must be upgraded before it is written to."""


class GroupCommitter(ABC):
    def __init__(self) -> None:
        self._patience = 0
        self.outage = ""
        """Why the store is not answering, while it is being waited for."""
        self._queue: deque[tuple[Operation, asyncio.Future[Any]]] = deque()
        self._group: list[Operation] = []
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
        """Apply the operations in order, atomically and once, and give their results or OperationFailed."""

    def _submit(self, operation: str, /, **arguments: Unpack[Arguments]) -> asyncio.Future[Any]:
        """Queue an operation. It is applied even if whoever awaits it is cancelled."""
        loop = asyncio.get_running_loop()
        future, named = loop.create_future(), Operation(operation, arguments)
        if refused := refusal(named):
            future.set_exception(refused)
            return future
        self._queue.append((named, future))
        if self._committing is None:
            self._committing = loop.create_task(self._commit_all())
        return future

    async def _commit_all(self) -> None:
        try:
            while self._queue:
                group = [self._queue.popleft() for _ in range(min(len(self._queue), _MOST_OPERATIONS))]
                self._group = [operation for operation, _ in group]
                mark_last_replies(self._group)
                try:
                    results = await self._commit_patiently(self._group)
                except Exception as error:  # noqa: BLE001 - raised again in each caller
                    results = [error] * len(group)
                for (_, future), result in zip(group, results, strict=True):
                    if future.done():
                        continue
                    if isinstance(result, Exception):
                        future.set_exception(result)
                        if isinstance(result, Unavailable):
                            # Some writes are not awaited. Those that are say once what is wrong.
                            future.exception()
                    else:
                        future.set_result(result)
        finally:
            self._committing, self._group = None, []

    async def _commit_patiently(self, operations: list[Operation]) -> list[Any]:
        pause, said = 0.05, ""
        while True:
            try:
                results = await self._commit_upgraded(operations)
            except Unavailable as error:
                if not self.patient:
                    raise
                if str(error) not in said:
                    log.warning("%s Answers are kept and nothing new is sent until it is back.", error)
                    said += str(error)
                self.outage = str(error)
                await asyncio.sleep(pause)
                pause = min(pause * 2, 0.5)
            else:
                if self.outage:
                    log.warning("The store is back.")
                    self.outage = ""
                return results

    async def _commit_upgraded(self, operations: list[Operation]) -> list[Any]:
        try:
            return await self._commit(operations)
        except OlderFormat:
            while not await upgrade(self._commit):
                if self.outage != WAITING:
                    log.warning("%s", WAITING)
                self.outage = WAITING
                await asyncio.sleep(0.25)
            self.outage = ""
        return await self._commit(operations)

    @property
    def unsaved_replies(self) -> int:
        """Those that were paid for, and wait for a store that is away."""
        waiting = (*self._group, *(operation for operation, _ in self._queue))
        return sum(name == "settle_attempt" and bool(arguments["entry"]) for name, arguments in waiting)

    def listen(self, listener: Callable[[str], None]) -> Callable[[], None]:
        """Call `listener` with a job's id when its state changes, and with "" when a permit is freed.

        ANY_JOB says that news may have been lost. Returns the function that stops the listening.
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
