"""What each scheduler says of itself, for `fanfold health` and for telling users that none is running."""

from __future__ import annotations

import os
import socket
import time
from typing import NamedTuple

from fanfold.client.deployment import Deployment
from fanfold.core import codec

_TABLE = "schedulers"
_FORGOTTEN_SECONDS = 3600


class Heartbeat(NamedTuple):
    host: str
    pid: int
    time: float
    progressed: float
    """When the slowest of its runs last read or wrote anything."""


async def send_heartbeat(client: Deployment, scheduler: str, progressed: float) -> None:
    beat = Heartbeat(socket.gethostname(), os.getpid(), time.time(), progressed)
    await client.records(_TABLE).put(scheduler, codec.encode(beat))


async def end_heartbeats(client: Deployment, scheduler: str) -> None:
    await client.records(_TABLE).put(scheduler, b"")


async def live_schedulers(client: Deployment) -> list[Heartbeat]:
    beats = {name: Heartbeat(*codec.decode(stored)) async for name, stored in client.records(_TABLE).scan()}
    for name, beat in beats.items():
        if beat.time < time.time() - _FORGOTTEN_SECONDS:
            await end_heartbeats(client, name)
    return [beat for beat in beats.values() if beat.time > time.time() - client.settings.lease_seconds]
