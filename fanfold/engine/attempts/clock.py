"""A time limit that does not run while its work only waits for admission or is parked."""

from __future__ import annotations

import asyncio


class Clock:
    def __init__(self, timeout: asyncio.Timeout, seconds: float, outer: Clock | None) -> None:
        self._timeout: asyncio.Timeout | None = timeout
        self._left = seconds
        self._outer = outer
        self._waiting = self._working = 0
        self.shift()

    def shift(self, *, waiting: int = 0, working: int = 0) -> None:
        """Count operations that begin (1) or cease (-1) to wait, or to work."""
        if self._outer:
            self._outer.shift(waiting=waiting, working=working)
        self._waiting += waiting
        self._working += working
        if self._timeout is None or self._timeout.expired():
            return
        now, due = asyncio.get_running_loop().time(), self._timeout.when()
        if self._waiting and not self._working:
            if due is not None:
                self._left = due - now
                self._timeout.reschedule(None)
        elif due is None:
            self._timeout.reschedule(now + self._left)

    def stop(self) -> None:
        self._timeout = None
