"""A graph's `concurrency`: room for running nodes, shared by all of one job's graphs in one process."""

from __future__ import annotations

import asyncio
import heapq
import itertools
from collections import Counter

from fanfold.graph.model import Concurrency


class Ticket:
    """A node's place in the queue, and then its room."""

    __slots__ = ("_wake", "admitted", "label", "returned")

    def __init__(self, label: str | None) -> None:
        self.label = label
        self.admitted = False
        self.returned = False
        self._wake: asyncio.Future[None] | None = None

    async def wait(self) -> None:
        self._wake = asyncio.get_running_loop().create_future()
        await self._wake

    def admit(self) -> None:
        self.admitted = True
        if self._wake and not self._wake.done():
            self._wake.set_result(None)


class Room:
    def __init__(self, concurrency: Concurrency) -> None:
        self._caps = concurrency.labels
        self._free = concurrency.total
        self._running: Counter[str | None] = Counter()
        # A queue for each capped label, so that a full label holds up nobody else.
        self._queues: dict[str | None, list[tuple[float, int, Ticket]]] = {}
        self._arrivals = itertools.count()

    def ask(self, label: str | None, priority: float) -> Ticket:
        """Join the queue. Every ticket must be given back, admitted or not."""
        ticket = Ticket(label if label in self._caps else None)
        if self._has_room(ticket.label):
            self._admit(ticket)
        else:
            heapq.heappush(self._queues.setdefault(ticket.label, []), (-priority, next(self._arrivals), ticket))
        return ticket

    def give_back(self, ticket: Ticket) -> None:
        """Leave the room or the queue. Doing so twice is harmless."""
        if ticket.returned:
            return
        ticket.returned = True
        if not ticket.admitted:
            return
        self._free += 1
        self._running[ticket.label] -= 1
        while queues := [queue for label, queue in self._queues.items() if queue and self._has_room(label)]:
            waiting = heapq.heappop(min(queues, key=lambda queue: queue[0]))[2]
            if not waiting.returned:
                self._admit(waiting)

    def _has_room(self, label: str | None) -> bool:
        return self._free > 0 and (label is None or self._running[label] < self._caps[label])

    def _admit(self, ticket: Ticket) -> None:
        self._free -= 1
        self._running[ticket.label] += 1
        ticket.admit()
