"""A claimed row while it runs: its journal, and the rule for when it parks."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Iterable
from typing import Any, NoReturn

from fanfold.core import codec
from fanfold.core.errors import RowError
from fanfold.engine.host.job import HandBack, OpenJob
from fanfold.engine.host.journal import Entry
from fanfold.store.types import Claim

# Turns of the event loop with no operation starting or ending, after which a row's other branches have had their say.
_QUIET_TURNS = 12
_MOST_LOG_ENTRIES = 500


class Row:
    __slots__ = (
        *("_activity", "_parked", "_under_way", "_watching", "claim", "crashes", "generation", "halted", "job"),
        *("is_harmless", "journal", "log_entries", "ready", "stopping", "task", "top", "trial", "working"),
    )

    def __init__(self, job: OpenJob, claim: Claim, top: int, journal: dict[str, bytes], crashes: int) -> None:
        self.job = job
        self.claim = claim
        self.top = top
        self.journal = journal
        self.crashes = crashes
        self.trial: contextlib.ExitStack | None = None
        """What it holds while it is suspected of killing runners."""
        self.generation = job.record.generation
        self.log_entries: deque[dict[str, Any]] | None = None
        self.task: asyncio.Task[None] | None = None
        self.halted = False
        """The workflow has returned or was cancelled: nothing more may start."""
        self.is_harmless = False
        """What it does with a reply is all fanfold's, with no effect outside, so it need not wait for the save."""
        self.stopping = False
        self.ready = False
        """Whether the row, once given up, should run again without waiting to be woken."""
        self.working = 0
        """Attempts and steps in progress, which must be allowed to finish."""
        self._under_way = 0
        self._parked: list[asyncio.Future[NoReturn]] = []
        self._activity = 0
        self._watching = False

    def entry(self, path: str, request: str) -> Entry | None:
        if (stored := self.journal.get(path)) is None:
            return None
        entry = Entry.decode(stored)
        return entry if entry.request == request else None

    async def save(self, path: str, entry: Entry) -> None:
        stored = entry.encode()
        if not await self.job.store.write_journal(self.claim, path, stored):
            raise HandBack
        self.saved(path, stored)

    async def face_losses(self) -> RowError | None:
        """An entry whose object is lost fails the row. If it is still lost at a retry, its work is done again."""
        loss = None
        for path, stored in [each for each in self.journal.items() if codec.is_lost(each[1])]:
            if (noted := self.entry(f"!{path}", "")) and noted.generation < self.generation:
                del self.journal[path]
            else:
                note = Entry("failure", "", self.generation, None)
                await self.job.store.write_journal(self.claim, f"!{path}", note.encode())
                loss = codec.loss_of(stored)
        return loss

    def saved(self, path: str, stored: bytes) -> None:
        self.journal[path] = stored
        if self.crashes:
            # It got further than last time, so it is not what stopped that runner.
            self.crashes = 0
            self.job.store.set_crashes(self.claim, 0)
            if self.trial:
                self.trial.close()

    def log(self, level: str, message: str, context: str) -> None:
        if self.log_entries is None:
            self.log_entries = deque(maxlen=_MOST_LOG_ENTRIES)
        entry = {"timestamp": time.time(), "level": level, "prefix": "fanfold", "context": context}
        self.log_entries.append({**entry, "message": message[:2000]})

    def enter(self) -> None:
        """An operation is under way, which keeps the row from parking."""
        if self.halted:
            raise asyncio.CancelledError
        self._under_way += 1
        self._activity += 1

    def leave(self) -> None:
        self._under_way -= 1
        self._activity += 1
        if self._parked or self.stopping:
            self._watch()

    def release_steps(self, count: int) -> None:
        self._under_way -= count
        self.working -= count

    async def park(self) -> NoReturn:
        """Neither return nor raise, until the row is cancelled."""
        if self.halted:
            raise asyncio.CancelledError
        future: asyncio.Future[NoReturn] = asyncio.get_running_loop().create_future()
        self._parked.append(future)
        self._activity += 1
        self._watch()
        try:
            await future
        finally:
            if not self.halted:
                self._parked.remove(future)

    def stop(self) -> None:
        """Start nothing new, and hand the row back when its attempts and steps have been saved."""
        self.stopping = self.ready = True
        self._watch()

    def halt(self) -> None:
        """Cancel the workflow where it stands."""
        if not self.halted and self.task:
            self.task.cancel()
        self.close()

    def close(self) -> None:
        self.halted = True
        for future in self._parked:
            future.cancel()

    def _is_still(self) -> bool:
        if self.halted:
            return False
        return self.working <= 0 if self.stopping else bool(self._parked) and self._under_way <= 0

    def _watch(self) -> None:
        if not self._watching and self._is_still():
            self._watching = True
            self._count_down(self._activity, _QUIET_TURNS)

    def _count_down(self, activity: int, turns: int) -> None:
        if not self._is_still():
            self._watching = False
        elif activity == self._activity and not turns:
            self.halt()
        else:
            turns = turns - 1 if activity == self._activity else _QUIET_TURNS
            asyncio.get_running_loop().call_soon(self._count_down, self._activity, turns)


async def hand_back(rows: Iterable[Row], seconds: float | None = None) -> None:
    """Give rows up once their attempts and steps in flight are saved, and wait for that."""
    rows = list(rows)
    for row in rows:
        row.stop()
    if tasks := {row.task for row in rows if row.task}:
        await asyncio.wait(tasks, timeout=seconds)
