"""What all the jobs of a process share: the store, slots, lines, drivers and background work."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import secrets
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterator, Mapping
from typing import Any, Self, TypeVar

from fanfold.core import codec
from fanfold.core.settings import Settings
from fanfold.drivers.base import Driver
from fanfold.drivers.intake import Intake
from fanfold.engine.host.measures import Measures
from fanfold.engine.host.tracing import open_tracing
from fanfold.engine.host.waiting import Line, Slots
from fanfold.store.interface import Store

Part = TypeVar("Part")


class Host:
    def __init__(
        self,
        store: Store,
        settings: Settings,
        slots: int,
        *,
        direct: bool = False,
        stand_in: Callable[[str], Driver] | None = None,
    ) -> None:
        """`direct` runs every map in place. `stand_in` makes the driver of every model, for a rehearsal."""
        self.store = store
        self.settings = settings
        self.slots = Slots(slots)
        self.intake = Intake()
        self.direct = direct
        self.rehearsing = stand_in is not None
        """Whether the replies are stand-ins, so that no step may have an effect outside."""
        self.name = secrets.token_hex(6)
        self.measures = Measures()
        self.tracing = None if self.rehearsing else open_tracing(direct=direct)
        self.stopping = False
        self.hosted: Collection[str] | None = None
        """The jobs that an embedded host serves. A worker serves all."""
        self.live_drivers: dict[str, Mapping[str, Driver]] = {}
        """By job: objects that stand for its models' names."""
        self.default_concurrency = 0
        """The cap on a job that sets none, if the slots are not that cap already."""
        self.on_change: Callable[[], None] = lambda: None
        """Called when there may be new ready rows."""
        self.on_room: Callable[[], None] = lambda: None
        """Called when the load has dropped."""
        self.lines: defaultdict[tuple[str, ...], Line] = defaultdict(Line)
        self.throttled = 0
        self.closing = contextlib.AsyncExitStack()
        self._stand_in = stand_in
        self._drivers: dict[str, Driver] = {}
        self._parts: dict[Callable[[Self], Any], Any] = {}
        self._attempt_numbers = itertools.count(1)
        self._chores: set[asyncio.Task[Any]] = set()
        self._failure: asyncio.Future[None]

    def serves(self, job_id: str) -> bool:
        return self.hosted is None or job_id in self.hosted

    def part(self, make: Callable[[Self], Part]) -> Part:
        """The one object of this kind that the layers above keep for a host."""
        if make not in self._parts:
            self._parts[make] = make(self)
        part: Part = self._parts[make]
        return part

    def driver(self, job_id: str, name: str) -> Driver:
        if (live := self.live_drivers.get(job_id)) and name in live:
            return live[name]
        if name not in self._drivers:
            from fanfold.drivers.providers import open_driver

            driver = self._drivers[name] = self._stand_in(name) if self._stand_in else open_driver(name, self.settings)
            self.closing.push_async_callback(driver.close)
        return self._drivers[name]

    def cache(self, job_id: str, key: str, answer: Any) -> Awaitable[int]:
        most_bytes = int(self.settings.cache_megabytes * 2**20)
        return self.store.put_cached(job_id, key, codec.encode(answer), most_bytes)

    def next_attempt_id(self) -> str:
        return f"{self.name}.{next(self._attempt_numbers)}"

    @contextlib.contextmanager
    def throttling(self) -> Iterator[None]:
        """For a wait for a limit or a backoff, during which a row is no load."""
        self.throttled += 1
        self.on_room()
        try:
            yield
        finally:
            self.throttled -= 1

    def spawn(self, chore: Coroutine[Any, Any, Any]) -> None:
        """Run background work for as long as the host does. If it raises, so does `until`."""
        task = asyncio.create_task(chore)
        self._chores.add(task)
        task.add_done_callback(self._forget)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._chores.discard(task)
        if not task.cancelled() and (error := task.exception()) and not (self._failure.done() or self.stopping):
            self._failure.set_exception(error)

    async def until(self, work: Coroutine[Any, Any, Any]) -> None:
        """Await `work`, unless the host meets a fault of its own first, such as a store that refuses it."""
        task = asyncio.create_task(work)
        try:
            done, _ = await asyncio.wait([task, self._failure], return_when=asyncio.FIRST_COMPLETED)
        finally:
            task.cancel()
        done.pop().result()
