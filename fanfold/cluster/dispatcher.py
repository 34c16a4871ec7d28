"""The dispatcher: keeps a bounded window of each job's ready rows on the queue, as chords of slices."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import math
import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from kombu.exceptions import OperationalError
from redis.exceptions import RedisError

from fanfold.cluster.app import queue_key
from fanfold.core import codec
from fanfold.core.options import Controls
from fanfold.engine.host.runner import Runner
from fanfold.store.redis import RedisStore

SendChord = Callable[[str, dict[str, int]], None]

_LARGEST_SLICE = 256
_PAUSE_SECONDS = 0.01
_SURVEY_SECONDS = 1.0
# A slice that nobody has taken is sent again: soon if the queue is empty, late if it may only be waiting its turn.
_LOST_IF_QUEUE_EMPTY, _LOST_AT_LAST = 2.0, 30.0
# Chords are sent one by one. Slices that were listed too far ahead of that would be taken for lost before they left.
_MOST_UNSENT_CHORDS = 16

log = logging.getLogger("fanfold")


class Window(NamedTuple):
    most_queued: int
    most_out: int
    """Rows queued and running together."""
    largest_slice: int
    spread: int
    """The slices that a job's last rows are cut into, so that they reach every worker."""


def window_for(controls: Controls, share: float, slots: list[int]) -> Window:
    """The queue is served in order, so the jobs' shares of it are their shares of the workers."""
    usable = min(sum(slots), controls.concurrency or sum(slots))
    queued = max(1, min(usable, math.ceil(sum(slots) * share)))
    largest = max(1, min(_LARGEST_SLICE, min(slots) // 2, math.ceil(usable / len(slots))))
    return Window(queued, 3 * usable, largest, 2 * len(slots))


class Dispatcher:
    def __init__(self, runner: Runner, store: RedisStore, send_chord: SendChord) -> None:
        self._runner = runner
        self._store = store
        self._send_chord = send_chord
        self._sender = ThreadPoolExecutor(1, "fanfold-dispatch")
        self._unsent = asyncio.Semaphore(_MOST_UNSENT_CHORDS)
        self._slots = [runner.slots.count]
        self._controls: dict[str, Controls] = {}
        self._due: set[str] = set()
        self._prompted = asyncio.Event()

    def start(self) -> None:
        self._runner.spawn(self._keep_dispatching())
        self._runner.spawn(self._keep_surveying())

    def prompt(self, job: str) -> None:
        if job not in self._due:
            self._due.add(job)
            self._prompted.set()

    async def _keep_dispatching(self) -> None:
        while True:
            await self._prompted.wait()
            self._prompted.clear()
            due, self._due = self._due, set()
            if not due <= self._controls.keys():
                await self._survey()
            weights = sum(2.0**controls.priority for controls in self._controls.values())
            await asyncio.gather(*(self._dispatch(job, weights) for job in due))
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _dispatch(self, job: str, weights: float) -> None:
        if (controls := self._controls.get(job)) is None:
            return
        window = window_for(controls, 2.0**controls.priority / weights, self._slots)
        async with self._unsent:
            await self._send_slices(job, window)

    async def _send_slices(self, job: str, window: Window) -> None:
        name = secrets.token_hex(6)
        if not (sizes := await self._store.offer_slices(job, name, *window)):
            return
        slices = {f"{name}.{number}": size for number, size in enumerate(sizes, 1)}
        try:
            await asyncio.get_running_loop().run_in_executor(self._sender, self._send_chord, job, slices)
        except (OperationalError, RedisError, OSError) as error:
            log.info("A chord could not be sent, and its rows go out again: %s", error, extra={"where": {"job": job}})
            await asyncio.gather(*(self._store.take_slice(job, slice_id) for slice_id in slices))
            await asyncio.sleep(10 * _PAUSE_SECONDS)

    async def _survey(self) -> None:
        reports, jobs = await asyncio.gather(self._store.runners(), self._store.running_jobs())
        records = await asyncio.gather(*map(self._store.job, jobs))
        workers = [codec.decode(report) for report in reports]
        self._slots = [worker["slots"] for worker in workers if not worker["stopping"]] or self._slots
        self._controls = {record.id: Controls.decode(record.controls) for record in records if record}

    async def _keep_surveying(self) -> None:
        queue = queue_key(self._runner.settings.namespace)
        while True:
            await self._survey()
            if await self._store.take_turn("dispatch", self._runner.lease.id, 1.5 * _SURVEY_SECONDS):
                for job in self._controls:
                    self._store.forget_slices(job, queue, _LOST_IF_QUEUE_EMPTY, _LOST_AT_LAST)
                    self.prompt(job)
            await asyncio.sleep(_SURVEY_SECONDS)

    async def close(self) -> None:
        """Send out the rows that this worker has handed back, since the others have not heard of them."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*(self._dispatch(job, 1.0) for job in self._due)), 1)
        self._sender.shutdown(wait=False)
