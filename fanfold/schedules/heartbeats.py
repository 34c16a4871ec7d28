"""What each scheduler says of itself, for `fanfold health` and for telling users that none is running."""

from __future__ import annotations

import os
import socket
import time
from typing import NamedTuple

from fanfold.core import codec
from fanfold.store.interface import Store

_TABLE = "schedulers"
_FORGOTTEN_SECONDS = 3600


class Heartbeat(NamedTuple):
    host: str
    pid: int
    time: float
    progressed: float
    """When the slowest of its runs last read or wrote anything."""


async def send_heartbeat(store: Store, scheduler: str, progressed: float) -> None:
    beat = Heartbeat(socket.gethostname(), os.getpid(), time.time(), progressed)
    await store.put_record(_TABLE, scheduler, codec.encode(beat))


async def end_heartbeats(store: Store, scheduler: str) -> None:
    await store.put_record(_TABLE, scheduler, b"")


async def live_schedulers(store: Store, lease_seconds: float) -> list[Heartbeat]:
    beats = {name: Heartbeat(*codec.decode(stored)) async for name, stored in store.scan_records(_TABLE)}
    for name, beat in beats.items():
        if beat.time < time.time() - _FORGOTTEN_SECONDS:
            await end_heartbeats(store, name)
    return [beat for beat in beats.values() if beat.time > time.time() - lease_seconds]
