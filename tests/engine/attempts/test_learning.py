"""Learning a limit from 429s alone, against each way that providers count, on a simulated clock."""

import collections
import heapq
import itertools
import math
import random
from types import SimpleNamespace

import pytest

from fanfold.core.errors import DriverError
from fanfold.core.options import Controls
from fanfold.drivers.echo import EchoDriver
from fanfold.engine.attempts import limiter
from fanfold.store.sqlite import gates
from fanfold.store.sqlite.transaction import GateState
from fanfold.store.types import Gate, Verdict

START, SLOTS = 1e6, 64


# Each gives the seconds until a call would be accepted, or 0 having accepted it.
def sliding_window(count, seconds):
    accepted = collections.deque([-math.inf], count)

    def wait(now):
        if len(accepted) == count and accepted[0] + seconds > now:
            return accepted[0] + seconds - now
        accepted.append(now)
        return 0

    return wait


def fixed_window(count, seconds):
    calls = collections.Counter()

    def wait(now):
        calls[now // seconds] += 1
        return seconds - now % seconds if calls[now // seconds] > count else 0

    return wait


def token_bucket(count, seconds):
    full_at = 0

    def wait(now):
        nonlocal full_at
        if (short := full_at + seconds / count - seconds - now) > 0:
            return short
        full_at = max(full_at, now) + seconds / count
        return 0

    return wait


class Fleet:
    """The real limiter and gate. It stands in for their clock, event loop and transaction."""

    def __init__(self, monkeypatch):
        self.now, self.state, self.events, self.order = START, GateState(), [], itertools.count()
        self.accepted = self.refused = self.in_flight = 0
        monkeypatch.setattr(limiter, "time", SimpleNamespace(monotonic=lambda: self.now))
        monkeypatch.setattr(limiter, "asyncio", SimpleNamespace(get_running_loop=lambda: self))
        store = SimpleNamespace(
            hold_gate=lambda key, seconds: gates.hold_gate(self, key, seconds),
            slow_gate=lambda key, paced: gates.slow_gate(self, key, paced),
        )
        self.limiter = limiter.Limiter(store, EchoDriver())

    def gate(self, key):
        return self.state

    def call_later(self, seconds, function, *arguments):
        heapq.heappush(self.events, (self.now + seconds, next(self.order), function, arguments))
        return True

    def refuse(self, retry_after=None):
        return self.limiter.refused(DriverError("No.", fault="rate-limit", retry_after=retry_after), Controls())

    def answer(self, wait, hints):
        self.in_flight -= 1
        if wait:
            self.refuse(math.ceil(wait) if hints else None)
        else:
            self.limiter.settled(limiter.Passage([], [], 0, 0), None, None)

    def run(self, provider, seconds, *, hints):
        chance, wakes = random.Random(0), 0
        while self.now < START + seconds:
            while self.in_flight < SLOTS and self.now >= wakes:
                verdict, amount, _ = gates.pass_gates(self, [Gate("account", 0)])
                if verdict is Verdict.PACED:
                    wakes = self.now + (amount + 0.001)
                    self.call_later(amount + 0.001, int)
                    break
                wait = provider(self.now - START)
                self.in_flight += 1
                self.refused += bool(wait)
                self.accepted += not wait
                self.call_later(0.01 if wait else chance.uniform(0.05, 0.15), self.answer, wait, hints)
            self.now, _, function, arguments = heapq.heappop(self.events)
            function(*arguments)


@pytest.mark.parametrize("hints", [False, True])
@pytest.mark.parametrize(("count", "seconds"), [(35, 1), (50, 1), (100, 1), (500, 10), (1000, 60), (3000, 60)])
@pytest.mark.parametrize("kind", [sliding_window, fixed_window, token_bucket])
def test_most_of_an_unstated_limit_is_reached_with_few_refusals(monkeypatch, kind, count, seconds, hints):
    fleet, windows = Fleet(monkeypatch), max(60 // seconds, 10)

    fleet.run(kind(count, seconds), windows * seconds, hints=hints)

    assert fleet.accepted > 0.8 * count * windows
    assert fleet.refused < 0.05 * (fleet.accepted + fleet.refused)


def test_a_provider_that_refuses_everything_is_asked_ever_less_often(monkeypatch):
    fleet = Fleet(monkeypatch)
    fleet.run(lambda now: 1, 600, hints=False)
    assert fleet.refused < SLOTS + 150
    assert fleet.refuse() > 590


def test_an_old_refusal_does_not_make_a_new_one_an_outage(monkeypatch):
    fleet = Fleet(monkeypatch)
    fleet.refuse(600)
    fleet.now += 601
    assert fleet.refuse() == 601
    fleet.now += 3600
    assert fleet.refuse() == 0
