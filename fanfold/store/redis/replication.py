"""Which commits are safe: old enough to be on the disk, and confirmed by every replica."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

# With `appendfsync everysec` Redis can lose two seconds of writes.
_DISK_SECONDS = 5.0
# A replica whose link has broken is no longer listed, but can still be promoted.
_MISSED_SECONDS = 600.0
_MOST_MARKS = 600


class _Mark(NamedTuple):
    number: int
    offset: int
    time: float


class Replication:
    def __init__(self) -> None:
        self.replicated = 0
        """The number of the last commit that every replica has."""
        self.is_missing_replicas = False
        self._marks: deque[_Mark] = deque(maxlen=_MOST_MARKS)
        self._stream = ""
        self._replicas, self._counted = 0, 0.0

    def safe_number(self, number: int, info: Mapping[str, Any]) -> int:
        """`info` is what INFO has said of replication after the commit `number`. Gives 0 if nothing new is safe."""
        now, marks = time.monotonic(), self._marks
        if info.get("role") != "master":
            return 0
        if (stream := info.get("master_replid", "")) != self._stream:
            self._stream = stream
            marks.clear()
        marks.append(_Mark(number, info.get("master_repl_offset", 0), now))
        listed = (each for name, each in info.items() if name.startswith("slave") and isinstance(each, dict))
        # `redis-cli --rdb` is listed too, with no port.
        offsets = [each.get("offset", 0) for each in listed if each.get("port") != 0]
        if len(offsets) >= self._replicas or now - self._counted > _MISSED_SECONDS:
            self._replicas, self._counted = len(offsets), now
        # A primary keeps a backlog only if it has had a replica, or been one.
        self.is_missing_replicas = len(offsets) < max(self._replicas, info.get("repl_backlog_active", 0))
        if self.is_missing_replicas:
            return 0
        confirmed = [mark for mark in marks if all(mark.offset <= offset for offset in offsets)]
        self.replicated = confirmed[-1].number if confirmed else self.replicated
        safe = 0
        for mark in confirmed:
            if mark.time < now - _DISK_SECONDS:
                safe = marks.popleft().number
        return safe
