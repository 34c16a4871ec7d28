"""Where queries wait inside a process: for a slot, and in line for a gate."""

from __future__ import annotations

import asyncio
from collections import deque

# The head of a line looks again this often even if no news comes, since news can be lost.
_LONGEST_WAIT = 1.0


class Slots:
    """Each slot carries one attempt, from its admission until its reply is saved."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.taken = 0
        self.wanted = 0
        self._waiters: deque[asyncio.Future[None]] = deque()

    async def take(self) -> None:
        if self.taken < self.count:
            self.taken += 1
            return
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        self.wanted += 1
        try:
            await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled():
                self.free()
            raise
        finally:
            self.wanted -= 1

    def free(self) -> None:
        while self._waiters:
            if not (waiter := self._waiters.popleft()).done():
                waiter.set_result(None)
                return
        self.taken -= 1


class Line:
    """Queries that the same gates turned away. Only the head asks the store again, so a long line costs nothing.

    Those of rows that have `begun` go first, so that a budget or a limit is spent on finishing rows.
    """

    def __init__(self) -> None:
        self.reason = ""
        self._begun: deque[asyncio.Future[None]] = deque()
        self._fresh: deque[asyncio.Future[None]] = deque()
        self._timer: asyncio.TimerHandle | None = None

    def __bool__(self) -> bool:
        return bool(self._begun or self._fresh)

    def __len__(self) -> int:
        return sum(not waiter.done() for waiter in (*self._begun, *self._fresh))

    def join(self, *, begun: bool) -> asyncio.Future[None]:
        waiter = asyncio.get_running_loop().create_future()
        (self._begun if begun else self._fresh).append(waiter)
        return waiter

    def turn_back(self, reason: str, seconds: float, *, begun: bool) -> asyncio.Future[None]:
        """Wait at the head, to try again in `seconds` or when the line is advanced."""
        waiter = asyncio.get_running_loop().create_future()
        (self._begun if begun else self._fresh).appendleft(waiter)
        self.reason = reason
        self._wake_in(seconds)
        return waiter

    def advance(self, count: int = 1) -> None:
        while count and self:
            if not (waiter := (self._begun or self._fresh).popleft()).done():
                waiter.set_result(None)
                count -= 1
        if self and self._timer is None:
            self._wake_in(_LONGEST_WAIT)

    def _wake_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        # Timers have a grain of a millisecond, and one that fires early would only be turned back again.
        self._timer = asyncio.get_running_loop().call_later(min(seconds + 0.001, _LONGEST_WAIT), self._ring)

    def _ring(self) -> None:
        self._timer = None
        self.advance()
