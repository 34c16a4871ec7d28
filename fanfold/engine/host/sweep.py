"""The upkeep that every runner shares: dead runners' rows, provider batches, and what has outlived its retention."""

from __future__ import annotations

import asyncio

from fanfold.engine.attempts.batches import Courier
from fanfold.engine.host.runner import Runner

_DAY = 86_400
_EXPIRY_SECONDS = 60.0


class Sweeper:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._store = runner.store
        self._settings = runner.settings

    async def start(self) -> None:
        # Before the first claim, so that a job that was killed goes on at once, and no answer past its age is reused.
        await self._store.reap(self._settings.lease_seconds)
        await self._expire()
        self._runner.spawn(self._keep_reaping())
        self._runner.spawn(self._keep_expiring())
        self._runner.spawn(Courier(self._runner).keep_going())

    async def _keep_reaping(self) -> None:
        while True:
            await asyncio.sleep(min(1.0, self._settings.lease_seconds / 4))
            await self._store.reap(self._settings.lease_seconds)

    async def _keep_expiring(self) -> None:
        seconds = max(0.5, min(_EXPIRY_SECONDS, self._settings.retention_days * _DAY / 2))
        while True:
            await asyncio.sleep(seconds)
            if await self._store.take_turn("expiry", self._runner.lease.id, seconds):
                await self._expire()

    async def _expire(self) -> None:
        await self._store.expire(self._settings.retention_days * _DAY, self._settings.cache_days * _DAY)
