"""Which of a query's models is asked next."""

from __future__ import annotations

from collections.abc import Sequence

from fanfold.drivers.base import Driver
from fanfold.engine.attempts.providers import Providers
from fanfold.engine.attempts.servers import Servers
from fanfold.engine.host.job import OpenJob

# Failures after which another model may do better. An invalid or cut-off reply is the prompt's to mend.
_PASSED_ON = frozenset(
    {"refusal", "context-length", "too-large"}
    | {"server-error", "timeout", "connection", "malformed", "provider-error"}
)
LONGEST_WAIT_SECONDS = 5.0
"""A provider that refuses calls for longer than this is out of quota, and not merely busy."""


class PassOn(Exception):
    """Nothing was sent, since another model is now the one to ask."""


class Fallback:
    def __init__(self, job: OpenJob, drivers: Sequence[Driver]) -> None:
        self._job = job
        self._drivers = drivers
        self.passed: list[str] = []
        """The models that have failed this query for good."""

    def _left(self) -> list[Driver]:
        return [driver for driver in self._drivers if driver.name not in self.passed] or [self._drivers[-1]]

    def _servers(self, driver: Driver) -> Servers:
        return self._job.host.part(Providers).of(self._job.id, driver).servers

    def choose(self, present: Driver | None = None) -> Driver:
        """The first that is up or due a probe, which is how the job goes back to a model that has recovered."""
        left = self._left()
        return next((driver for driver in left if self._servers(driver).has_one_to_try()), present or left[0])

    def has_healthy_besides(self, present: Driver) -> bool:
        return any(driver is not present and self._servers(driver).has_healthy() for driver in self._left())

    def pass_on(self, model: str, kind: str) -> bool:
        """Whether another model is left for a query that this one has failed."""
        if kind not in _PASSED_ON or all(driver.name == model for driver in self._left()):
            return False
        self.passed.append(model)
        return True
