"""What a host knows of each provider: its limits, and the health of its servers."""

from __future__ import annotations

from typing import NamedTuple

from fanfold.drivers.base import Driver
from fanfold.engine.attempts.limiter import Limiter
from fanfold.engine.attempts.servers import Servers
from fanfold.engine.host.host import Host


class Provider(NamedTuple):
    limiter: Limiter
    servers: Servers


class Providers:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._known: dict[tuple[object, ...], Provider] = {}

    def of(self, job_id: str, driver: Driver) -> Provider:
        host = self._host
        # Two jobs' live drivers may have one name, and other limits.
        key = (driver.name, driver.servers, job_id in host.live_drivers and job_id)
        if key not in self._known:
            patience = 0.0 if host.direct else host.settings.outage_seconds
            self._known[key] = Provider(Limiter(host.store, driver), Servers(driver.servers, patience))
            host.closing.callback(self._known[key].limiter.close)
        return self._known[key]
