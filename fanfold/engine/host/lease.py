"""A runner's lease, and what it says of itself with each heartbeat."""

from __future__ import annotations

import secrets
from collections.abc import Callable

from fanfold.store.interface import Store


class Lease:
    def __init__(self, store: Store, seconds: float, report: Callable[[], bytes]) -> None:
        self._store = store
        self._seconds = seconds
        self._report = report
        self._losses = store.losses
        self.id = ""

    async def take(self) -> None:
        """Take a new lease. The claims made under the last one, if any, stay with that."""
        lease_id, self._losses = secrets.token_hex(6), self._store.losses
        await self._store.take_lease(lease_id, self._seconds, self._report())
        self.id = lease_id

    async def renew(self) -> bool:
        """False if it has expired, or if the store has forgotten writes and so disagrees on which rows are held."""
        renewed = await self._store.renew_lease(self.id, self._seconds, self._report())
        return renewed and self._losses == self._store.losses
