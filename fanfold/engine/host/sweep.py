"""The upkeep that all runners share: dead runners' rows, and what has outlived its retention."""

from __future__ import annotations

from fanfold.engine.host.duties import Duty
from fanfold.engine.host.host import Host

_DAY = 86_400
_EXPIRY_SECONDS = 60.0


async def start_sweeping(host: Host) -> None:
    store, settings = host.store, host.settings
    seconds = max(0.5, min(_EXPIRY_SECONDS, settings.retention_days * _DAY / 2))

    async def reap() -> None:
        await store.reap(settings.lease_seconds)

    async def expire() -> None:
        await store.expire(settings.retention_days * _DAY, settings.cache_days * _DAY)

    async def expire_in_turn() -> None:
        if await store.take_turn("expiry", host.name, seconds):
            await expire()

    # Before the first claim, so that a job that was killed goes on at once, and no answer past its age is reused.
    await reap()
    await expire()
    host.spawn(Duty(reap, min(1.0, settings.lease_seconds / 4)).keep(at_once=False))
    host.spawn(Duty(expire_in_turn, seconds).keep(at_once=False))
