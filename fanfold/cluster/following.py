"""Celery's connections, which go wherever the store has last found the primary.

The store writes with every heartbeat and asks the Sentinels, so it is the first to learn of a failover.
"""

from __future__ import annotations

from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from fanfold.store.redis.primary import CONNECT_SECONDS, Primary

_CONNECTIONS = {"redis": redis.Connection, "rediss": redis.SSLConnection, "unix": redis.UnixDomainSocketConnection}


def connection_following(primary: Primary) -> type[Any]:
    base: Any = _CONNECTIONS[primary.address.scheme]

    class Following(base):  # type: ignore[misc]
        def __init__(self, **_: Any) -> None:
            """What Celery has made of its own URL is of no use."""
            timeouts = {"socket_timeout": CONNECT_SECONDS, "socket_connect_timeout": CONNECT_SECONDS}
            super().__init__(**{"retry": Retry(NoBackoff(), 0), **timeouts, **primary.options})
            self._finds = primary.finds

        def connect(self) -> None:
            if self._finds != primary.finds:
                self.disconnect()
            super().connect()

        def _connect(self) -> Any:
            self._finds = primary.finds
            if primary.address.sentinels:
                self.host, self.port = primary.options["host"], primary.options["port"]
            return super()._connect()

        def send_packed_command(self, *arguments: Any, **options: Any) -> None:
            # The consumer never gives its connection back to the pool, and needs an error to make it start again.
            if self._sock and self._finds != primary.finds:
                self.disconnect()
                raise redis.ConnectionError("The primary may have moved.")
            super().send_packed_command(*arguments, **options)

    return Following
