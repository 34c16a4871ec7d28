"""A bound on the bytes of large replies that a process has begun to read and not yet saved."""

from __future__ import annotations

import asyncio

MOST_BYTES = 32 * 2**20
FREE_BYTES = 2**20
"""A connection reads this much of a reply unasked, so only what is beyond it counts."""


class Intake:
    """Past the bound, replies wait unread. The oldest is read on, since none can be saved before it is whole."""

    def __init__(self) -> None:
        self._held: dict[int, int] = {}
        """By the identity of each call, the oldest first."""
        self._total = 0
        self._freed = asyncio.Event()

    async def hold(self, call: object, size: int) -> None:
        """`size` bytes of the call's reply have been read. Returns when more may be."""
        if size <= FREE_BYTES:
            return
        key = id(call)
        self._total += size - self._held.get(key, 0)
        self._held[key] = size
        while self._total > MOST_BYTES and next(iter(self._held)) != key:
            self._freed.clear()
            await self._freed.wait()

    def free(self, call: object) -> None:
        if self._held:
            self._total -= self._held.pop(id(call), 0)
            self._freed.set()
