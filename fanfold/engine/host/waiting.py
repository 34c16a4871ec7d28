"""Where queries wait inside a process: for a slot, and in line for a gate."""

from __future__ import annotations

import asyncio
from collections import OrderedDict, deque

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

    def resize(self, count: int) -> None:
        added, self.count = max(0, count - self.count), count
        for _ in range(min(added, count - self.taken)):
            self.taken += 1
            self.free()

    def free(self) -> None:
        while self._waiters and self.taken <= self.count:
            if not (waiter := self._waiters.popleft()).done():
                waiter.set_result(None)
                return
        self.taken -= 1


class Line:
    """Queries that the same gates turned away. Only the head asks the store again, so a long line costs nothing.

    Jobs take turns. Within one, rows that have `begun` go first, so that a limit is spent on finishing rows.
    """

    def __init__(self) -> None:
        self.reason = ""
        self._jobs: OrderedDict[str, tuple[deque[asyncio.Future[None]], ...]] = OrderedDict()
        """For each job, those that have begun and those that have not."""
        self._timer: asyncio.TimerHandle | None = None

    def __bool__(self) -> bool:
        return bool(self._jobs)

    def lengths(self) -> dict[str, int]:
        counts = {job: sum(not each.done() for part in parts for each in part) for job, parts in self._jobs.items()}
        return {job: count for job, count in counts.items() if count}

    def _place(self, job: str, begun: bool) -> deque[asyncio.Future[None]]:
        if job not in self._jobs:
            self._jobs[job] = deque(), deque()
        return self._jobs[job][not begun]

    def join(self, job: str, *, begun: bool) -> asyncio.Future[None]:
        waiter = asyncio.get_running_loop().create_future()
        self._place(job, begun).append(waiter)
        return waiter

    def turn_back(self, job: str, reason: str, seconds: float, *, begun: bool) -> asyncio.Future[None]:
        """Wait at the head, to try again in `seconds` or when the line is advanced."""
        waiter = asyncio.get_running_loop().create_future()
        was_head = job not in self._jobs
        self._place(job, begun).appendleft(waiter)
        if was_head:
            self._jobs.move_to_end(job, last=False)
        self.reason = reason
        self._wake_in(seconds)
        return waiter

    def passed(self, job: str, count: int) -> None:
        """One of the job's queries has got through, so the next job has its turn."""
        if job in self._jobs:
            self._jobs.move_to_end(job)
        self.advance(count)

    def advance(self, count: int = 1) -> None:
        while count and self:
            job, (begun, fresh) = next(iter(self._jobs.items()))
            if not (waiter := (begun or fresh).popleft()).done():
                waiter.set_result(None)
                count -= 1
            if not (begun or fresh):
                del self._jobs[job]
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
