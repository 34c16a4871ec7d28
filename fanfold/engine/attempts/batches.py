"""What the store keeps about a job's provider batches."""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from fanfold.engine.host.plan import Stored
from fanfold.store.interface import Store
from fanfold.store.types import Attempt, Claim, batches_table

_LONGEST_POLL_SECONDS = 60.0
_NOT_YET_ACCEPTED = ("reserving", "creating", "created", "validating")
_BATCHES_BETWEEN_TRIALS = 3


class Item(NamedTuple):
    ask: str
    top: int
    reserve: int
    request: dict[str, Any]
    cache_key: str
    step: str = ""
    sharers: Sequence[int] = ()


@dataclass(frozen=True)
class Batch(Stored):
    tag: str
    job: str
    model: str
    since: float
    size: int = 0
    id: str = ""
    status: str = "reserving"
    """Then "creating", then the provider's own word, and "collected" once its results are saved."""
    done: int = 0
    polled: float = 0.0
    cancelled: bool = False
    behind: int = 0
    """The job's own requests that were in the queue when it was sent. They may end before its refusal is seen."""

    @property
    def claim(self) -> Claim:
        return Claim(self.job, 0, "", 0)

    def attempt(self, item: Item) -> Attempt:
        return Attempt(f"{self.tag}.{item.ask}", item.top, self.model, item.reserve, item.step, item.sharers)

    def seconds_to_poll(self) -> float:
        """The longer it has taken, the less often it is looked at."""
        now = time.time()
        return self.polled + min((now - self.since) / 10, _LONGEST_POLL_SECONDS) - now if self.id else 0.0


async def open_batches(store: Store, job: str) -> list[Batch]:
    return list({tag: Batch.decode(stored) async for tag, stored in store.scan_records(batches_table(job))}.values())


@dataclass(frozen=True)
class QueueRoom(Stored):
    """How many of a job's requests the provider's queue is thought to hold, once it has refused a batch."""

    requests: int
    patience: int = 0
    """The batches that must end before more is tried, since each refusal wastes an upload."""
    was_shut: bool = False
    """Even one request was refused, so others had filled the queue and its size is not known."""

    @staticmethod
    def after_refusal(refused: Batch, others: list[Batch]) -> QueueRoom:
        """If the job's own batches fill the queue, that is its size. Else the batch may be too large."""
        if own := max(queued(others), refused.behind):
            return QueueRoom(own, _BATCHES_BETWEEN_TRIALS)
        return QueueRoom(max(1, refused.size // 2), was_shut=refused.size == 1)

    def after_ending(self, batches: list[Batch]) -> QueueRoom:
        """`batches` still has the one that ended."""
        return replace(self, patience=self.patience - 1) if self.patience else self.grown(batches)

    def grown(self, batches: list[Batch]) -> QueueRoom:
        """More room, if the provider has accepted all that was thought to fit."""
        if self.patience or queued(batches) < self.requests:
            return self
        return QueueRoom(sys.maxsize if self.was_shut else 2 * self.requests)


def queued(batches: list[Batch]) -> int:
    return sum(batch.size for batch in batches if batch.status not in _NOT_YET_ACCEPTED)
