"""A worker: Celery's thread pool in front of one runner, with one event loop and one HTTP pool."""

from __future__ import annotations

import asyncio
import logging
import secrets
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

from celery import bootsteps, chord, signals
from celery.worker import state as celery_state

from fanfold.cluster.app import ThreadPool, make_app
from fanfold.cluster.dispatcher import Dispatcher
from fanfold.core.errors import StoreError
from fanfold.core.settings import Settings
from fanfold.engine.run.runner import WorkflowRunner
from fanfold.store.opening import as_configured
from fanfold.store.redis import COLLECTOR, RedisStore

SLICE_TASK, COLLECT_TASK = "fanfold.slice", "fanfold.collect"
_THREADS = 16
_MOST_COLLECTED = 256
# When more slices than this wait for stragglers, the oldest task ends. Its rows run on, under the worker's lease.
_MOST_OPEN_SLICES = _THREADS - 4

log = logging.getLogger("fanfold")


class Worker:
    def __init__(self, settings: Settings, slots: int) -> None:
        assert settings.redis_url is not None
        self.store = as_configured(RedisStore, settings)(settings.redis_url.get_secret_value(), settings.namespace)
        self.runner = WorkflowRunner(self.store, settings, slots)
        self._dispatcher = Dispatcher(self.runner, self.store, self._send_chord)
        self.runner.on_change, self.runner.on_room = self._dispatcher.prompt, self._take_more
        self._loop = asyncio.get_running_loop()
        self._open_slices: deque[asyncio.Future[None]] = deque()
        # Rows of slices that have arrived but are not yet claimed. Each count is written by one thread alone.
        self._rows_arrived = self._rows_claimed = 0
        self._is_refusing = False
        self._wake_consumer: Callable[[], object] = lambda: None
        self._is_consuming = asyncio.Event()

        self._app = make_app(self.store.primary, settings.namespace)
        self._slice = self._app.task(name=SLICE_TASK, shared=False, typing=False)(_as_task(self._slice_task))
        self._collect = self._app.task(name=COLLECT_TASK, shared=False, typing=False)(_as_task(self._collect_task))
        self._app.steps["consumer"].add(_intake_step(self._attach))
        signals.task_received.connect(self._received)

    async def serve(self, stop: asyncio.Event, on_ready: Callable[[], None]) -> None:
        """Work until `stop` is set, then let calls in flight finish. Cancelling abandons them."""
        for warning in await self.store.warnings():
            log.warning("%s", warning)
        try:
            async with self.runner.running():
                self._dispatcher.start()
                consumer_ended = self._loop.create_future()
                threading.Thread(target=self._consume, args=[consumer_ended], name="celery", daemon=True).start()
                self.runner.spawn(self._announce(on_ready, consumer_ended))
                await self.runner.until(stop.wait())
                await self.runner.drain(self.runner.settings.grace_seconds)
                await self._dispatcher.close()
        finally:
            vars(celery_state)["should_stop"] = 0
            self._wake_consumer()
            await self.store.close()

    async def _announce(self, on_ready: Callable[[], None], consumer_ended: asyncio.Future[None]) -> None:
        consumer_ended.add_done_callback(lambda _: self._is_consuming.set())
        await self._is_consuming.wait()
        if not consumer_ended.done():
            on_ready()
        await consumer_ended
        raise StoreError("The worker can no longer take tasks from the queue; the log above says why.")

    # On Celery's threads

    def _consume(self, ended: asyncio.Future[None]) -> None:
        try:
            self._app.WorkController(
                hostname=f"fanfold-{secrets.token_hex(4)}",
                pool_cls=ThreadPool,
                concurrency=_THREADS,
                without_mingle=True,
                without_gossip=True,
                without_heartbeat=True,
            ).start()
        finally:
            if not self._loop.is_closed():
                self._loop.call_soon_threadsafe(lambda: None if ended.done() else ended.set_result(None))

    def _attach(self, consumer: Any) -> None:
        """Take a message only while there is room for its rows, so that the rest stays open to other workers."""
        consumer.task_consumer.channel.qos.can_consume = self._has_room
        self._wake_consumer = lambda: consumer.hub.call_soon(lambda: None)
        self._loop.call_soon_threadsafe(self._is_consuming.set)

    def _has_room(self) -> bool:
        # Set first: if the load drops just after it is read, the event loop must already know to wake this thread.
        self._is_refusing = True
        self._is_refusing = not self._is_below_load()
        return not self._is_refusing

    def _is_below_load(self) -> bool:
        return self.runner.room > self._rows_arrived - self._rows_claimed and not self.store.outage

    def _received(self, request: Any, **_: Any) -> None:
        if request.name == SLICE_TASK:
            self._rows_arrived += request.args[-1]

    # Messages of format 1, which may still be on the queue after an upgrade, name a job first.

    def _slice_task(self, *arguments: Any) -> None:
        self._on_loop(self._claim_slice(*arguments[-2:]))

    def _collect_task(self, *_: Any) -> None:
        self._on_loop(self._claim_closing_rows())

    def _on_loop(self, claiming: Coroutine[Any, Any, list[asyncio.Task[None]]]) -> None:
        """The task lasts as long as the rows that it claims."""
        ended = threading.Event()

        async def run() -> None:
            try:
                rows = await claiming
                self._dispatcher.prompt()
                self._take_more()
                if rows:
                    await self._outlast(rows)
            finally:
                ended.set()

        self._loop.call_soon_threadsafe(lambda: self.runner.spawn(run()))
        ended.wait()

    def _send_chord(self, slices: dict[str, int]) -> None:
        if header := [self._slice.si(slice_id, size) for slice_id, size in slices.items()]:
            chord(header, self._collect.si(), app=self._app).apply_async()
        else:
            self._collect.apply_async()

    # On the event loop

    async def _claim_slice(self, slice_id: str, size: int) -> list[asyncio.Task[None]]:
        try:
            is_new = await self.store.take_slice(slice_id)
        finally:
            self._rows_claimed += size
        return await self.runner.claim(size, closing=0, most_out=self._dispatcher.most_out) if is_new else []

    async def _claim_closing_rows(self) -> list[asyncio.Task[None]]:
        self.store.take_slice(COLLECTOR)
        return await self.runner.claim(0, closing=_MOST_COLLECTED, most_out=self._dispatcher.most_out)

    async def _outlast(self, rows: list[asyncio.Task[None]]) -> None:
        evicted = self._loop.create_future()
        self._open_slices.append(evicted)
        if len(self._open_slices) > _MOST_OPEN_SLICES:
            self._open_slices.popleft().set_result(None)
        while rows and not evicted.done():
            if not (row := rows.pop()).done():
                await asyncio.wait([row, evicted], return_when=asyncio.FIRST_COMPLETED)
        if not evicted.done():
            self._open_slices.remove(evicted)

    def _take_more(self) -> None:
        if self._is_refusing and self._is_below_load():
            self._is_refusing = False
            self._wake_consumer()


def _as_task(method: Callable[..., None]) -> Callable[..., None]:
    """Celery takes a function, not a bound method."""

    def task(*arguments: Any) -> None:
        method(*arguments)

    return task


def _intake_step(attach: Callable[[Any], None]) -> type[bootsteps.StartStopStep]:
    class Intake(bootsteps.StartStopStep):
        """Runs each time Celery connects."""

        requires = ("celery.worker.consumer.tasks:Tasks",)

        def start(self, parent: Any) -> None:
            attach(parent)

    return Intake
