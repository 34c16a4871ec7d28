"""What a process has written that Redis may yet lose, and the operations that repair such a loss.

A commit is kept until the replicas and the disk have it. Past the bounds on memory it loses first its replies, and
then its usage, after which only the number of its attempts is known.
"""

from __future__ import annotations

import logging
import time
from collections import Counter, deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from fanfold.store.operations import Operation
from fanfold.store.types import Verdict

MOST_REPLY_BYTES = 64 * 2**20
MOST_OPERATIONS = 100_000
"""Two for each attempt."""
_MOST_REPAIRS_AT_ONCE = 2000
_SECONDS_COUNTED = 3600
# After a loss the numbers go on in a new branch, so that none is used twice.
_BRANCH = 2**32
_ADMITTED = int(Verdict.ADMITTED)

log = logging.getLogger("fanfold")


@dataclass(slots=True)
class _Commit:
    numbers: tuple[int, ...]
    """Its own, and those of the commits that have repaired it."""
    operations: list[Operation]
    reply_bytes: int = 0


@dataclass(slots=True)
class _Second:
    """The attempts of a second's commits that are no longer kept."""

    began: float
    last_number: int
    attempts: dict[tuple[str, str], list[int]] = field(default_factory=dict)
    """By job and model: how many, and the sum of their reservations."""


def _repairs(operation: Operation) -> Iterator[Operation]:
    name, given = operation
    if name == "begin_attempt":
        yield Operation("relist_attempt", {"claim": given["claim"], "attempt": given["attempt"]})
    elif name == "settle_attempt":
        yield Operation(name, {**given, "path": "", "entry": b"", "corrections": ()})
        if given["entry"]:
            yield Operation("restore_reply", {"claim": given["claim"], "path": given["path"], "entry": given["entry"]})
    else:
        yield operation


class History:
    def __init__(self) -> None:
        self.previous = 0
        """The number of the last commit that Redis is known to have made."""
        self.number = 1
        """That of the next."""
        self._forks: list[int] = []
        """For each branch but the first, the commit that it goes on from."""
        self._lost: deque[_Commit] = deque()
        self._whole: deque[_Commit] = deque()
        self._without_replies: deque[_Commit] = deque()
        self._seconds: deque[_Second] = deque(maxlen=_SECONDS_COUNTED)
        self._reply_bytes = self._operations = 0
        self._repairing = 0

    def add(self, operations: list[Operation], results: list[Any]) -> None:
        """The next commit has been made."""
        kept, reply_bytes = [], 0
        for operation, result in zip(operations, results, strict=True):
            name, given = operation
            if name == "settle_attempt":
                kept.append(operation)
                reply_bytes += len(given["entry"])
            elif name == "begin_attempt":
                if type(result) is list and result[0] == _ADMITTED:
                    kept.append(operation)
            elif name == "open_map" and type(result) is list and result:
                place = {"claim": given["claim"], "map_id": given["map_id"], "first": result[0], "size": result[1]}
                kept.append(Operation("reserve_map", place))  # type: ignore[arg-type]
        if kept:
            self._keep(_Commit((self.number,), kept, reply_bytes))
        self.previous, self.number = self.number, self.number + 1

    def abandon(self) -> None:
        """The next commit may have been made or not, so its number must not be used for another."""
        self.number += 1

    @property
    def unsafe_attempts(self) -> int:
        kept = (*self._without_replies, *self._whole, *self._lost)
        return sum(name == "begin_attempt" for commit in kept for name, _ in commit.operations)

    def __bool__(self) -> bool:
        return self._operations > 0

    def release(self, safe_number: int) -> None:
        for commits in (self._without_replies, self._whole):
            while commits and commits[0].numbers[-1] <= safe_number:
                self._count(commits.popleft())

    def _keep(self, commit: _Commit) -> None:
        self._whole.append(commit)
        self._reply_bytes += commit.reply_bytes
        self._operations += len(commit.operations)
        while self._reply_bytes > MOST_REPLY_BYTES:
            oldest = self._whole.popleft()
            self._reply_bytes -= oldest.reply_bytes
            bare = [
                Operation(name, {**given, "entry": b""} if "entry" in given else given)
                for name, given in oldest.operations
            ]
            self._without_replies.append(_Commit(oldest.numbers, bare))
        while self._operations > MOST_OPERATIONS:
            self._count((self._without_replies or self._whole).popleft())

    def _count(self, commit: _Commit) -> None:
        """Also of a commit that seemed safe: a service may hide its replicas, or be restored from a backup."""
        self._reply_bytes -= commit.reply_bytes
        self._operations -= len(commit.operations)
        now, number = time.monotonic(), commit.numbers[-1]
        second = self._seconds[-1] if self._seconds else None
        if not second or second.began < now - 1 or second.last_number // _BRANCH != number // _BRANCH:
            self._seconds.append(second := _Second(now, number))
        second.last_number = number
        for name, given in commit.operations:
            if name == "begin_attempt" and (claim := given["claim"]):
                sums = second.attempts.setdefault((claim.job, given["attempt"].model), [0, 0])
                sums[0] += 1
                sums[1] += given["attempt"].reserve
            elif name == "count_lost_attempts":
                sums = second.attempts.setdefault((given["job_id"], given["name"]), [0, 0])
                sums[0] += given["count"]
                sums[1] += given["cost"]

    def _leads_to(self, number: int, last: int) -> bool:
        while last // _BRANCH > number // _BRANCH:
            last = self._forks[last // _BRANCH - 1]
        return last // _BRANCH == number // _BRANCH and number <= last

    def go_on_from(self, last: int, leases: Collection[str]) -> bool:
        """Redis's last commit is not the one expected. Gives whether it has lost any, which must then be repaired."""
        if last // _BRANCH == self.number // _BRANCH and last > self.previous:
            self.previous = last
            return False
        commits, seconds = [*self._without_replies, *self._whole, *self._lost], list(self._seconds)
        for each in (self._without_replies, self._whole, self._lost, self._seconds):
            each.clear()
        self._reply_bytes = self._operations = 0
        # A row may rely on a map or an ask that is now forgotten, so it must write nothing more under its claim.
        first = [Operation("void_claims", {"runner": runner}) for runner in leases]
        first += [Operation("await_repairs", {})] if leases else []
        uncounted: Counter[str] = Counter()
        for second in seconds:
            if self._leads_to(second.last_number, last):
                self._seconds.append(second)
                continue
            for (job, model), (count, reserve) in second.attempts.items():
                uncounted[job] += count
                lost = Operation("count_lost_attempts", {"job_id": job, "name": model, "count": count, "cost": reserve})
                commits.append(_Commit((), [lost]))
        for commit in commits:
            if any(self._leads_to(number, last) for number in commit.numbers):
                self._keep(commit)
            elif commit.operations[0].name != "void_claims":
                self._lost.append(commit)
        _report(self._lost, uncounted)
        self._lost.extendleft([_Commit((), first)] if first else [])
        self._forks.append(last)
        self.previous, self.number = last, len(self._forks) * _BRANCH + 1
        return True

    def next_repairs(self) -> list[Operation]:
        """What must be committed before anything else, and then reported as `repaired`."""
        group: list[Operation] = []
        self._repairing = 0
        for commit in self._lost:
            if len(group) >= _MOST_REPAIRS_AT_ONCE:
                break
            group += [repair for operation in commit.operations for repair in _repairs(operation)]
            self._repairing += 1
        return group

    def repaired(self) -> None:
        for _ in range(self._repairing):
            commit = self._lost.popleft()
            commit.numbers += (self.number,)
            self._keep(commit)
        self.previous, self.number = self.number, self.number + 1


def _report(lost: deque[_Commit], uncounted: Counter[str]) -> None:
    if saved := sum(name == "settle_attempt" for commit in lost for name, _ in commit.operations):
        log.warning("Redis has lost its last writes. The usage of %s calls is saved again.", f"{saved:,}")
    for job, count in uncounted.items():
        message = "Redis has lost more than this process had kept. Up to %s calls count as unknown, and are made again."
        log.warning(message, f"{count:,}", extra={"where": {"job": job}})
