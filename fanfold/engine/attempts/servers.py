"""The health of a provider's servers, as one process sees it. An outage is all of them being set aside."""

from __future__ import annotations

import time
from dataclasses import dataclass

from fanfold.core.errors import DriverError

# So many queries in a row, in the order sent, whose first attempts fail: the fault is then the server's, not theirs.
_FAILURES_IN_A_ROW = 5
_FIRST_PROBE_SECONDS, _LONGEST_PROBE_SECONDS = 0.5, 4.0
# A server that has never answered is more likely mistyped than down.
PATIENCE_IF_NEVER_HEARD = 30.0


@dataclass(slots=True)
class Spell:
    """The failures of one server since it last answered. If they prove to be an outage, none costs an attempt."""

    server: Server
    outage: bool = False


class Server:
    def __init__(self, url: str) -> None:
        self.url = url
        self.in_flight = 0
        self.heard = False
        self.answers = 0
        self.spell = Spell(self)
        self.down_since = 0.0
        self.next_probe = 0.0
        self._probe_seconds = _FIRST_PROBE_SECONDS
        self._sent = 0
        self._last_answered = 0
        self._failed: set[int] = set()

    def number(self) -> int:
        """Number a query's first attempt."""
        self._sent += 1
        return self._sent

    def probe(self, now: float) -> None:
        self.next_probe = now + self._probe_seconds
        self._probe_seconds = min(self._probe_seconds * 2, _LONGEST_PROBE_SECONDS)

    def answered(self, number: int) -> None:
        self.heard = True
        self.answers += 1
        self._last_answered = max(self._last_answered, number)
        if self._failed or self.down_since:
            self._failed = {failed for failed in self._failed if failed > self._last_answered}
            self.spell, self.down_since, self._probe_seconds = Spell(self), 0.0, _FIRST_PROBE_SECONDS

    def failed(self, number: int, error: DriverError) -> Spell:
        self.heard |= error.fault != "unreachable"
        if number > self._last_answered:
            self._failed.add(number)
        if not self.down_since and (error.fault == "unreachable" or self._ends_a_run(number)):
            self.spell.outage = True
            self.down_since = time.monotonic()
            self.probe(self.down_since)
        return self.spell

    def _ends_a_run(self, number: int) -> bool:
        run = 0
        for near in range(number - _FAILURES_IN_A_ROW + 1, number + _FAILURES_IN_A_ROW):
            run = run + 1 if near in self._failed else 0
            if run == _FAILURES_IN_A_ROW:
                return True
        return False


class Servers:
    def __init__(self, urls: tuple[str, ...], patience: float) -> None:
        self._all = [Server(url) for url in urls]
        self._patience = patience

    def take(self, spells: list[Spell]) -> Server | None:
        """One that is due a probe, else the healthy one with the fewest calls in flight. None in an outage.

        A query that has met `spells` goes first to the healthy servers that it has not tried.
        """
        best = None
        for server in (spells and self._untried(spells)) or self._all:
            if not server.down_since:
                best = server if best is None or server.in_flight < best.in_flight else best
            elif (now := time.monotonic()) >= server.next_probe or self.given_up():
                server.probe(now)
                best = server
                break
        if best:
            best.in_flight += 1
        return best

    def blame(self, spell: Spell, earlier: list[Spell]) -> Spell:
        """A query's failure is the server's own, and so free, while a healthy one remains for it to try."""
        return Spell(spell.server, outage=True) if self._untried([*earlier, spell]) else spell

    def _untried(self, spells: list[Spell]) -> list[Server]:
        tried = {spell.server for spell in spells}
        return [server for server in self._all if not server.down_since and server not in tried]

    def has_healthy(self) -> bool:
        return any(not server.down_since for server in self._all)

    def has_one_to_try(self) -> bool:
        return self.has_healthy() or self.seconds_to_probe() <= 0

    def has_healthy_besides(self, server: Server) -> bool:
        return bool(self._untried([server.spell]))

    def seconds_to_probe(self) -> float:
        return min(server.next_probe for server in self._all) - time.monotonic()

    def given_up(self) -> bool:
        """Whether every server has been down for too long to wait on."""
        now = time.monotonic()
        return all(
            server.down_since
            and now - server.down_since
            >= min(self._patience, self._patience if server.heard else PATIENCE_IF_NEVER_HEARD)
            for server in self._all
        )
