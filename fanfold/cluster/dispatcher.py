"""The dispatcher: keeps a bounded window of all jobs' ready rows on the queue, as chords of slices.

A slice is a number of rows. Whose they are is decided when a worker claims them, so a job that arrives late need not
wait behind the slices that are already out.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from kombu.exceptions import OperationalError
from redis.exceptions import RedisError

from fanfold.cluster.app import queue_key
from fanfold.core import codec
from fanfold.engine.host.duties import Duty
from fanfold.engine.host.host import Host
from fanfold.store.redis import COLLECTOR, RedisStore
from fanfold.store.types import Window

SendChord = Callable[[dict[str, int]], None]

_LARGEST_SLICE = 256
_REST_SECONDS = 0.01
_SURVEY_SECONDS = 1.0
_CLOSING_LOOK_SECONDS = 0.06
# A slice that nobody has taken is sent again: soon if the queue is empty, late if it may only be waiting its turn.
_LOST_IF_QUEUE_EMPTY, _LOST_AT_LAST = 2.0, 30.0

log = logging.getLogger("fanfold")


class Dispatcher:
    def __init__(self, host: Host, store: RedisStore, send_chord: SendChord) -> None:
        self._host = host
        self._store = store
        self._send_chord = send_chord
        self._sender = ThreadPoolExecutor(1, "fanfold-dispatch")
        self._slots = [host.slots.count]
        self._dispatching = Duty(self._dispatch, 60 * _SURVEY_SECONDS, rest=_REST_SECONDS)
        self.prompt = self._dispatching.prompt

    @property
    def most_out(self) -> int:
        """The rows that one job may have running. Those that wait for a limit must leave room for other jobs."""
        return 3 * sum(self._slots)

    def start(self) -> None:
        self._host.spawn(Duty(self._survey, _SURVEY_SECONDS).keep())
        self._host.spawn(self._dispatching.keep())

    async def _dispatch(self) -> None:
        slots, name = self._slots, secrets.token_hex(6)
        window = Window(sum(slots), max(1, min(_LARGEST_SLICE, min(slots) // 2)), 2 * len(slots))
        offer = await self._store.offer_slices(name, window)
        if offer.needs_collector:
            await self._send({}, [COLLECTOR])
        elif offer.has_closing_rows:
            asyncio.get_running_loop().call_later(_CLOSING_LOOK_SECONDS, self.prompt)
        if slices := {f"{name}.{number}": size for number, size in enumerate(offer.sizes, 1)}:
            await self._send(slices, list(slices))

    async def _send(self, slices: dict[str, int], listed: list[str]) -> None:
        try:
            await asyncio.get_running_loop().run_in_executor(self._sender, self._send_chord, slices)
        except (OperationalError, RedisError, OSError) as error:
            log.info("A chord could not be sent, and its rows go out again: %s", error)
            await asyncio.gather(*map(self._store.take_slice, listed))
            await asyncio.sleep(10 * _REST_SECONDS)
            self.prompt()

    async def _survey(self) -> None:
        workers = [codec.decode(report) for report in await self._store.runners()]
        before = self.most_out
        self._slots = [worker["slots"] for worker in workers if not worker["stopping"]] or self._slots
        if self.most_out > before:
            await self._store.raise_caps(self.most_out)
            self.prompt()
        if await self._store.take_turn("dispatch", self._host.name, 1.5 * _SURVEY_SECONDS):
            self._store.forget_slices(queue_key(self._host.settings.namespace), _LOST_IF_QUEUE_EMPTY, _LOST_AT_LAST)
            self.prompt()

    async def close(self) -> None:
        """Send out the rows that this worker has handed back, since the others have not heard of them."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._dispatch(), 1)
        self._sender.shutdown(wait=False)
