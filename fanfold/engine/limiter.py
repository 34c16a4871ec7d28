"""The limits of one provider account and model, as the gates that an attempt must pass. The store keeps the gates."""

from __future__ import annotations

import time

from fanfold.drivers.base import Driver
from fanfold.engine.plan import Controls
from fanfold.errors import DriverError
from fanfold.messages import RateLimits, Request
from fanfold.store.interface import Store
from fanfold.store.types import Gate
from fanfold.usage import Usage, estimate_tokens

_HOLD_SECONDS = 1.0


class Limiter:
    def __init__(self, store: Store, driver: Driver) -> None:
        self._store = store
        self._key = f"account {driver.account or driver.name}"
        self._limits = driver.limits
        self._told = RateLimits()
        self._refused_since = 0.0

    def gates(self, job: str, controls: Controls, request: Request) -> list[Gate]:
        """Raises a permanent DriverError for a request that is larger than a whole limit."""
        rpm = min(filter(None, (self._limits.rpm, self._told.requests)), default=None)
        gates = [Gate(self._key, self._limits.concurrency or 0, 60 / rpm if rpm else 0.0)]
        if controls.concurrency or controls.rpm:
            gates.append(Gate(f"{job} requests", controls.concurrency or 0, 60 / controls.rpm if controls.rpm else 0.0))
        for key, tpm in self._token_limits(job, controls):
            if (tokens := estimate_tokens(request.text)) > tpm:
                raise DriverError(
                    f"The request has about {tokens:,} tokens, more than the whole limit of {tpm:,.0f} a minute. "
                    "Cut it into chunks, or raise the limit.",
                    fault="permanent",
                    kind="too-large",
                )
            gates.append(Gate(key, 0, 60 * tokens / tpm))
        return gates

    def _token_limits(self, job: str, controls: Controls) -> list[tuple[str, float]]:
        tpm = min(filter(None, (self._limits.tpm, self._told.tokens)), default=None)
        return [(key, limit) for key, limit in ((f"{self._key} tokens", tpm), (f"{job} tokens", controls.tpm)) if limit]

    def settled(
        self, job: str, controls: Controls, gates: list[Gate], usage: Usage | None, told: RateLimits | None
    ) -> list[tuple[str, float]]:
        """Learn from an attempt that was not refused. Gives the seconds by which each gate was charged too little."""
        self._refused_since = 0.0
        self._told = told or self._told
        if usage is None or len(gates) == 1:
            return []
        limits = dict(self._token_limits(job, controls))
        return [(key, 60 * usage.total_tokens / limits[key] - charged) for key, _, charged in gates if key in limits]

    def refused(self, error: DriverError, sent: float) -> float:
        """Hold the fleet after a 429 to an attempt sent at the monotonic time `sent`.

        Gives the seconds for which the provider has accepted nothing.
        """
        self._told = error.limits or self._told
        self._store.hold_gate(self._key, _HOLD_SECONDS if error.retry_after is None else error.retry_after)
        self._refused_since = self._refused_since or sent
        return time.monotonic() - self._refused_since
