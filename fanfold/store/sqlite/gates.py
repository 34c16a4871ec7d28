"""Gates on SQLite: caps on calls in flight, even pacing, and the rate learned from a provider's refusals."""

from __future__ import annotations

from collections.abc import Sequence

from fanfold.store.sqlite.process_gates import GateState
from fanfold.store.sqlite.transaction import Transaction, operation
from fanfold.store.types import Gate, Verdict

# A gate that opened no longer ago than this keeps its rhythm, so a late waiter loses no throughput.
# One that has lain idle starts afresh, so nothing is saved up for a burst.
_CATCH_UP_SECONDS = 0.2
# Nothing more is sent until the refusals have been counted.
_LEAST_HOLD = 0.25
_MARK_SECONDS = 2
# Refusals that keep coming below the measured rate are not about the rate, and slowing down for them only loses time.
_MOST_STRAYS, _UNPACED_SECONDS = 3, 30


def _learned_rate(state: GateState, now: float) -> float:
    """Attempts a second, or 0 for no limit. It rises for as long as nothing is refused."""
    passed = state.accepted - state.accepted_then
    if not state.is_measured:
        # Only a guess so far: double about once a second, until the provider objects.
        rate = state.rate + max(passed, 0)
    else:
        # Stay long near the rate that was measured, then look for a higher one ever faster.
        progress = min(now - state.slowed, passed / 20)
        rate = state.rate * (0.95 + 0.005 * progress + (progress / 16) ** 3)
    return rate if rate < 100_000 else 0


def pass_gates(tx: Transaction, gates: Sequence[Gate]) -> tuple[Verdict, float, list[str]]:
    """The verdict, its amount, and the keys of the permits taken."""
    states, now, opens = [tx.gate(gate.key) for gate in gates], tx.now, 0.0
    for gate, state in zip(gates, states, strict=True):
        if 0 < gate.most_in_flight <= state.in_flight:
            tx.refused.add(gate.key)
            return Verdict.FULL, 0, []
        opens = max(opens, state.opens)
    if opens > now:
        return Verdict.PACED, opens - now, []
    spare, permits = 2, []
    for (key, most_in_flight, seconds), state in zip(gates, states, strict=True):
        if now - state.marked > _MARK_SECONDS:
            is_recent = now - state.marked < 2 * _MARK_SECONDS
            state.old_marked, state.old_mark = (state.marked, state.mark) if is_recent else (now, state.accepted)
            state.marked, state.mark = now, state.accepted
        state.accepted += 1
        if state.rate:
            rate = _learned_rate(state, now)
            seconds, state.rate = (max(seconds, 1 / rate), state.rate) if rate else (seconds, 0)
        if seconds:
            state.opens = (state.opens if now - state.opens < _CATCH_UP_SECONDS else now) + seconds
        if most_in_flight:
            state.in_flight += 1
            spare = min(spare, most_in_flight - state.in_flight)
            permits.append(key)
    return Verdict.ADMITTED, spare, permits


def free_permits(tx: Transaction, permits: str) -> None:
    for key in permits.split("\n") if permits else ():
        state = tx.gate(key)
        state.in_flight = max(0, state.in_flight - 1)
        tx.freed.add(key)


@operation
def hold_gate(tx: Transaction, key: str, seconds: float) -> int:
    state = tx.gate(key)
    state.opens = max(state.opens, tx.now + max(seconds, _LEAST_HOLD))
    state.accepted -= 1
    return 1


@operation
def slow_gate(tx: Transaction, key: str, paced: bool) -> int:
    state, now = tx.gate(key), tx.now
    if now - state.slowed < 0.5 or now < state.unpaced_until:
        return 0
    if now - state.slowed < 120:
        rate, passed = _learned_rate(state, now) if state.rate else 0, max(state.accepted - state.accepted_then, 0)
        state.strays = state.strays + 1 if state.is_measured and rate < state.rate else 0
        # The provider's allowance was used up then and is again now, so it accepts at least what it did between.
        # It may accept far more, since a hold wastes allowance and a window gives it back in lumps. So a part of the
        # present rate is kept: most of it after a long run, and none if the refusals go on.
        kept = 0 if state.strays > 1 else 0.9 if state.is_measured and not state.strays else 0.5
        rate = max(passed / (now - state.slowed), kept * rate * passed / (passed + 2))
        state.rate, state.is_measured = (rate, 1) if passed else (2, 0)
        if state.strays == _MOST_STRAYS:
            state.rate, state.is_measured, state.unpaced_until = 0, 0, now + _UNPACED_SECONDS
    elif not paced:
        state.rate, state.is_measured = max(2, (state.accepted - state.old_mark) / max(1, now - state.old_marked)), 0
    state.slowed, state.accepted_then = now, state.accepted
    return 1
