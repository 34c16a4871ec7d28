"""Idempotency-Key: a request that is sent again, to any server of the deployment, starts no second job."""

from __future__ import annotations

import asyncio
import time
from typing import NamedTuple

from starlette.exceptions import HTTPException

from fanfold.client.deployment import Deployment
from fanfold.core import codec

KEY_LIFE_SECONDS = 24 * 3600
# A key is taken once the rows are staged, one write before the job starts. Past this, its server has died.
_SEALING_SECONDS = 60
_WAITING_SECONDS = 5
_TABLE = "idempotency"


class _Use(NamedTuple):
    request: str
    job: str
    time: float
    is_sealed: bool


class IdempotencyKey:
    """Call `earlier_job`. If there is none, stage the rows, `take` the key, seal the job, and `confirm` it."""

    def __init__(self, client: Deployment, key: str, request_digest: str) -> None:
        self.name = codec.digest(key)
        self._client = client
        self._uses = client.records(_TABLE)
        self._request = request_digest
        self._seen = b""

    async def earlier_job(self) -> str | None:
        deadline = time.monotonic() + _WAITING_SECONDS
        while True:
            self._seen = await self._uses.get(self.name)
            use = _Use(*codec.decode(self._seen)) if self._seen else None
            if use is None or (age := time.time() - use.time) > KEY_LIFE_SECONDS:
                return None
            if use.request != self._request:
                raise HTTPException(409, "This Idempotency-Key was used with another body. Use a new key for each job.")
            if await self._client.record(use.job):
                return use.job
            if use.is_sealed:
                raise HTTPException(409, f"The job of this Idempotency-Key, {use.job}, is deleted. Use a new key.")
            if age > _SEALING_SECONDS:
                return None
            if time.monotonic() > deadline:
                raise HTTPException(409, "A request with this Idempotency-Key is under way. Try again in a minute.")
            await asyncio.sleep(0.05)

    async def take(self, job: str) -> bool:
        """False if another request has taken it since `earlier_job`."""
        return await self._replace(codec.encode(_Use(self._request, job, time.time(), False)))

    async def confirm(self, job: str) -> None:
        await self._replace(codec.encode(_Use(self._request, job, time.time(), True)))

    async def give_back(self) -> None:
        await self._replace(b"")

    async def _replace(self, value: bytes) -> bool:
        if is_replaced := await self._uses.put(self.name, value, replacing=self._seen):
            self._seen = value
        return is_replaced


async def forget_old_keys(client: Deployment) -> None:
    uses = client.records(_TABLE)
    async for name, stored in uses.scan():
        if time.time() - _Use(*codec.decode(stored)).time > KEY_LIFE_SECONDS:
            await uses.put(name, b"", replacing=stored)
