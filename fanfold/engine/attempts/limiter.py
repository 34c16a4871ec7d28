"""The limits of one provider account and model, as the gates that an attempt must pass.

The store keeps the gates, so they hold across the fleet. A limit comes from the settings, from the job, or from the
provider's headers. If the provider refuses attempts all the same, the store slows the account's gate to the rate that
it has seen accepted.
"""

from __future__ import annotations

import asyncio
import time
from typing import NamedTuple

from fanfold.core.errors import DriverError
from fanfold.core.messages import RateLimits, Request
from fanfold.core.options import Controls
from fanfold.core.usage import Usage, estimate_tokens
from fanfold.drivers.base import Driver
from fanfold.store.interface import Store
from fanfold.store.types import Correction, Gate

# Long enough for the refusals of a burst to come back, and shorter than the store's least hold.
_SECONDS_TO_COUNT_REFUSALS = 0.15
# A provider that refuses everything and names no wait is left alone for this share of the time that it has done so.
_HOLD_SHARE, _LONGEST_HOLD_SECONDS = 0.2, 5.0
# Refusals further apart than this, beyond the hold, are not one spell: the work had stopped in between.
_SPELL_GAP_SECONDS = 60.0
# The weight of the newest attempt in the running averages.
_LEARNING_RATE = 0.05


class _TokenLimit(NamedTuple):
    key: str
    per_minute: float
    counts: str
    """input, output or both."""


class Passage(NamedTuple):
    """What one attempt is charged at admission."""

    gates: list[Gate]
    token_limits: list[_TokenLimit]
    estimate: int
    """Of its prompt, from the characters alone."""
    least: int
    """What the provider counts for it, however few tokens it uses."""


class Limiter:
    def __init__(self, store: Store, driver: Driver) -> None:
        self._store = store
        self._driver = driver
        self._key = f"account {driver.account or driver.name}"
        self._told = RateLimits()
        self._rpm = driver.limits.rpm
        self._token_limits: list[_TokenLimit] = []
        self._learn(self._told)
        self._refused_since = self._spell_ends = 0.0
        self._slowing: asyncio.TimerHandle | None = None
        # A reservation close to the truth keeps the pace even: a large refund would come as a burst, or be lost.
        self._tokens_per_estimated = 1.0
        self._usual_output: float | None = None

    def _learn(self, told: RateLimits) -> None:
        given, self._told = self._driver.limits, told
        self._rpm = min(filter(None, (given.rpm, told.requests)), default=None)
        tpm = min(filter(None, (given.tpm, told.tokens)), default=None)
        limits = (tpm, told.input_tokens, told.output_tokens)
        self._token_limits = [
            _TokenLimit(f"{self._key} {counts} tokens", limit, counts)
            for limit, counts in zip(limits, ("both", "input", "output"), strict=True)
            if limit
        ]

    def passage(self, job: str, controls: Controls, request: Request) -> Passage:
        """Raises a permanent DriverError for a request that is larger than a whole limit."""
        limits, gates, estimate, least = self._token_limits, [], 0, 0
        if controls.tpm:
            limits = [*limits, _TokenLimit(f"{job} tokens", controls.tpm, "both")]
        if limits:
            estimate = estimate_tokens(request.text or "".join(request.embed or ()))
            cap = request.options.get("maxTokens") or 0
            least = cap if self._driver.counts_max_tokens else 0
            output = min(cap, 256) if self._usual_output is None else self._usual_output
            for limit in limits:
                _check_fits(max(estimate, least), limit)
                tokens = _counted(limit, estimate * self._tokens_per_estimated, output, least)
                gates.append(Gate(limit.key, 0, 60 * tokens / limit.per_minute))
        gates.append(Gate(self._key, self._driver.limits.concurrency or 0, 60 / self._rpm if self._rpm else 0.0))
        if controls.concurrency or controls.rpm:
            gates.append(Gate(f"{job} requests", controls.concurrency or 0, 60 / controls.rpm if controls.rpm else 0.0))
        return Passage(gates, limits, estimate, least)

    def settled(self, passage: Passage, usage: Usage | None, told: RateLimits | None) -> list[Correction]:
        """Learn from an attempt that was not refused. Gives the seconds by which each gate was charged too little."""
        self._spell_ends = 0.0
        if told and told != self._told:
            self._learn(told)
        if usage is None or not passage.token_limits:
            return []
        if usage.prompt_tokens and passage.estimate:
            ratio = min(usage.prompt_tokens / passage.estimate, 4.0)
            self._tokens_per_estimated += _LEARNING_RATE * (ratio - self._tokens_per_estimated)
            usual = usage.completion_tokens if self._usual_output is None else self._usual_output
            self._usual_output = usual + _LEARNING_RATE * (usage.completion_tokens - usual)
        corrections = []
        for limit, gate in zip(passage.token_limits, passage.gates, strict=False):
            # Anthropic, the one provider with a limit on input alone, does not count what it reads from its cache.
            prompt = usage.prompt_tokens - (usage.cache_read_tokens if self._told.input_tokens else 0)
            tokens = _counted(limit, prompt, usage.completion_tokens, passage.least)
            corrections.append(Correction(gate.key, 60 * tokens / limit.per_minute - gate.seconds))
        return corrections

    def refused(self, error: DriverError, controls: Controls) -> float:
        """Hold the fleet after a 429. Gives the seconds for which the provider has accepted nothing."""
        if error.limits:
            self._learn(error.limits)
        now = time.monotonic()
        if now > self._spell_ends:
            self._refused_since = now
        hold = error.retry_after or min((now - self._refused_since) * _HOLD_SHARE, _LONGEST_HOLD_SECONDS)
        self._spell_ends = max(self._spell_ends, now + hold + _SPELL_GAP_SECONDS)
        self._store.hold_gate(self._key, hold)
        if self._slowing is None:
            is_paced = bool(self._rpm or self._token_limits or controls.rpm or controls.tpm)
            self._slowing = asyncio.get_running_loop().call_later(_SECONDS_TO_COUNT_REFUSALS, self._slow, is_paced)
        return now - self._refused_since

    def _slow(self, is_paced: bool) -> None:
        self._slowing = None
        self._store.slow_gate(self._key, paced=is_paced)

    def close(self) -> None:
        if self._slowing:
            self._slowing.cancel()


def _counted(limit: _TokenLimit, prompt: float, output: float, least: int) -> float:
    if limit.counts == "both":
        return max(prompt + output, least)
    return prompt if limit.counts == "input" else output


def _check_fits(tokens: int, limit: _TokenLimit) -> None:
    if tokens > limit.per_minute and limit.counts != "output":
        raise DriverError(
            f"The request counts as about {tokens:,} tokens, more than the whole limit of {limit.per_minute:,.0f} "
            "tokens a minute. Cut it into chunks, or raise the limit.",
            fault="permanent",
            kind="too-large",
        )
