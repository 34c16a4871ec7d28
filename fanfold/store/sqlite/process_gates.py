"""Gates that the stores in one process's memory share, so that a provider's limits hold across direct calls."""

from __future__ import annotations

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class GateState:
    in_flight: int = 0
    opens: float = 0.0
    accepted: int = 0
    """Attempts that passed and were not refused by the provider."""
    mark: int = 0
    marked: float = 0.0
    old_mark: int = 0
    old_marked: float = 0.0
    """`accepted` at two recent times, for a first guess at the provider's rate."""
    accepted_then: int = 0
    slowed: float = 0.0
    """The same at the latest refusals."""
    rate: float = 0.0
    """The learned rate, in attempts a second."""
    is_measured: int = 0
    strays: int = 0
    unpaced_until: float = 0.0


class ProcessGates:
    """Entered for the length of a commit, since the stores may be on several threads."""

    def __init__(self) -> None:
        self.states: defaultdict[str, GateState] = defaultdict(GateState)
        self._lock = threading.Lock()
        self._waiting: defaultdict[str, dict[Callable[[str], None], asyncio.AbstractEventLoop]] = defaultdict(dict)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def pass_on(self, refused: set[str], freed: set[str], tell: Callable[[str], None]) -> None:
        """Tell the stores that have waited longest of the permits that are free."""
        with self:
            for key in refused:
                self._waiting[key][tell] = asyncio.get_running_loop()
            for key in freed & self._waiting.keys():
                # Two, since a commit may free several and the first may have gone.
                for waiting in list(self._waiting[key])[:2]:
                    if not (loop := self._waiting[key].pop(waiting)).is_closed():
                        loop.call_soon_threadsafe(waiting, "")

    def forget(self, job: str) -> None:
        """Drop the gates that are one job's own."""
        with self:
            for table in (self.states, self._waiting):
                for key in [key for key in table if key.startswith(f"{job} ")]:
                    del table[key]
