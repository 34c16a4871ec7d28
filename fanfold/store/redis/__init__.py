"""The cluster's store."""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import itertools
import logging
import secrets
import time
from collections.abc import Awaitable, Callable
from importlib import resources
from typing import Any, NamedTuple

import msgpack
from redis.asyncio import Redis
from redis.exceptions import NoScriptError

from fanfold.core.codec import LARGEST_KEPT_BUFFER
from fanfold.core.errors import StoreError
from fanfold.store.commits import OlderFormat, Unavailable
from fanfold.store.interface import Store
from fanfold.store.operations import READS, Operation, OperationFailed
from fanfold.store.redis.history import History
from fanfold.store.redis.primary import CONNECT_SECONDS, Forbidden, Gone, Primary
from fanfold.store.redis.replication import Replication
from fanfold.store.types import ANY_JOB, FORMAT_VERSION, Window, as_text, newer_format

_SCRIPTS = ("common", "rows", "repairs", "claims", "gates", "attempts", "jobs", "leases", "slices", "pages", "commit")
_FIRST_TIMEOUT, _LONGEST_TIMEOUT, _IMPATIENT_TIMEOUT = 3.0, 60.0, 10.0
_REPLICATION_LOOK_SECONDS, _LAST_LOOK_SECONDS, _LAST_LOOKS = 1.0, 0.25, 20
_SLOWEST_BYTES_A_SECOND = 5 * 2**20
_USABLE_SHARE_OF_MEMORY = 0.8
COLLECTOR = "collector"

log = logging.getLogger("fanfold")


class Offer(NamedTuple):
    sizes: list[int]
    has_closing_rows: bool
    needs_collector: bool
    """No chord's callback has come for the closing rows. `take_slice(COLLECTOR)` lets another be sent."""


def _for_lua(value: Any) -> Any:
    if hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    return str.__str__(value) if isinstance(value, str) else list(value)


def _new_packer() -> msgpack.Packer:
    return msgpack.Packer(use_bin_type=False, strict_types=True, default=_for_lua)


def _as_result(operation: Operation, result: Any) -> Any:
    if type(result) is dict and b"failure" in result:
        return OperationFailed(f"The store could not do `{operation.name}`: {as_text(result[b'failure'])}.")
    return result


class RedisStore(Store):
    on_cluster = True

    def __init__(self, url: str, namespace: str) -> None:
        super().__init__()
        self.primary = Primary(url)
        self.place = self.primary.place
        self._prefix = f"{namespace}:"
        # Channels are shared by all the databases of a server.
        self._channel = f"{namespace}:news:{self.primary.options.get('db', 0)}"
        folder = resources.files(__name__)
        self._script = "\n".join(folder.joinpath(f"{name}.lua").read_text(encoding="utf-8") for name in _SCRIPTS)
        self._script_name = hashlib.sha1(self._script.encode(), usedforsecurity=False).hexdigest()
        self._packer = _new_packer()
        self._writer = secrets.token_hex(8)
        self._history = History()
        self._replication = Replication()
        self._leases: dict[str, float] = {}
        """The seconds of each."""
        self._timeout = _FIRST_TIMEOUT
        self._subscription: asyncio.Task[None] | None = None
        self._releasing: asyncio.Task[None] | None = None

    async def _ask(self, command: Callable[[Redis], Awaitable[Any]], extra_seconds: float = 0) -> Any:
        """A failover since the last command is no reason to fail this one, nor is one that Sentinels are making."""
        may_have_moved, deadline = self.primary.is_found, time.monotonic() + _IMPATIENT_TIMEOUT
        while True:
            try:
                return await self._ask_once(command, extra_seconds)
            except Gone:
                if self.patient or not (may_have_moved or (self.primary.is_watched and time.monotonic() < deadline)):
                    raise
            await asyncio.sleep(0 if may_have_moved else 0.25)
            may_have_moved = False

    async def _ask_once(self, command: Callable[[Redis], Awaitable[Any]], extra_seconds: float = 0) -> Any:
        async with self.primary.connected(CONNECT_SECONDS if self.patient else _IMPATIENT_TIMEOUT) as redis:
            try:
                async with asyncio.timeout(extra_seconds + (self._timeout if self.patient else _IMPATIENT_TIMEOUT)):
                    return await command(redis)
            except TimeoutError:
                # The connection may have gone silent, or the commit may be large and the line slow.
                self._timeout = min(self._timeout * 2, _LONGEST_TIMEOUT)
                raise

    async def _call(self, operations: list[Operation], writer: str, leases: dict[str, float]) -> list[Any] | int:
        """The results, or the number of this writer's last commit if that is not the one expected."""
        packed = self._packer.pack([[name, arguments, name in READS] for name, arguments in operations])
        # A view is sent as it is, where bytes would first be copied into the command.
        arguments = [self._prefix, writer, self._history.number, memoryview(packed), self._channel]
        arguments.append(self._history.previous)
        if len(packed) > LARGEST_KEPT_BUFFER:
            self._packer = _new_packer()
            # The heartbeat may wait for long behind commits of this size.
            arguments += itertools.chain(*leases.items())

        async def run_script(redis: Any) -> Any:
            try:
                return await redis.evalsha(self._script_name, 0, *arguments)
            except NoScriptError:
                return await redis.eval(self._script, 0, *arguments)

        state, answer = await self._ask(run_script, len(packed) / _SLOWEST_BYTES_A_SECOND)
        self._timeout = _FIRST_TIMEOUT
        if state == b"format":
            raise newer_format(self.place, answer) if answer > FORMAT_VERSION else OlderFormat()
        if state == b"elsewhere":
            return int(answer)
        return list(map(_as_result, operations, msgpack.unpackb(answer, raw=True)))

    async def _commit(self, operations: list[Operation]) -> list[Any]:
        history = self._history
        while True:
            group = history.next_repairs() or operations
            reads_only = all(operation.name in READS for operation in group)
            try:
                # A lease that is prolonged tells the others that its runner's repairs are made.
                leases = self._leases if group is operations else {}
                answer = await self._call(group, "" if reads_only else self._writer, leases)
            except StoreError as error:
                if not (self.patient and isinstance(error, Unavailable)):
                    history.abandon()
                raise
            if not isinstance(answer, list):
                self.losses += history.go_on_from(answer, self._leases)
            elif group is not operations:
                history.repaired()
            else:
                if not reads_only:
                    history.add(operations, answer)
                if history and not self._releasing:
                    self._releasing = asyncio.create_task(self._release_history())
                return answer

    async def _info(self, *section: str) -> dict[str, Any]:
        """Empty if the user may not ask."""
        try:
            return dict(await self._ask(lambda redis: redis.info(*section)))
        except Forbidden:
            return {}

    async def _look_at_replicas(self) -> bool:
        """Gives whether Redis has said how far they are."""
        number = self._history.previous
        if info := await self._info("replication"):
            self._history.release(self._replication.safe_number(number, info))
        return bool(info)

    async def _release_history(self) -> None:
        while True:
            await asyncio.sleep(_REPLICATION_LOOK_SECONDS)
            with contextlib.suppress(StoreError):
                if self._history and not await self._look_at_replicas():
                    return

    async def _await_replicas(self) -> None:
        """Once this process has ended, nobody can repair what it wrote."""
        replication = self._replication
        for _ in range(_LAST_LOOKS):
            if not await self._look_at_replicas():
                return
            self._history.release(replication.replicated)
            if not self._history or replication.is_missing_replicas:
                break
            await asyncio.sleep(_LAST_LOOK_SECONDS)
        self._warn_of_unsafe("A replica lacks the last %s calls. If it is promoted now, they are lost uncounted.")

    def _warn_of_unsafe(self, message: str) -> None:
        if count := self._history.unsafe_attempts:
            log.warning(message, f"{count:,}")

    async def take_lease(self, runner: str, seconds: float, report: bytes) -> None:
        self._leases[runner] = seconds
        await super().take_lease(runner, seconds, report)

    async def release_lease(self, runner: str) -> None:
        await super().release_lease(runner)
        self._leases.pop(runner, None)

    async def warnings(self) -> list[str]:
        await super().warnings()
        if not (info := await self._info()):
            unseen = "whether jobs fit, whether keys may be evicted, or how far its replicas are"
            return [f"{self.place} forbids this user INFO, so fanfold cannot see {unseen}. Add +info to its ACL."]
        found = []
        if info.get("maxmemory") and (policy := info.get("maxmemory_policy")) != "noeviction":
            found.append(f"{self.place} may evict keys ({policy}) and so lose jobs. Set maxmemory-policy noeviction.")
        if not info.get("aof_enabled", True):
            found.append(f"{self.place} keeps no AOF, so a restart loses paid answers. Set appendonly yes.")
        return found

    async def _memory(self) -> dict[str, Any]:
        """It waits out an outage as an operation does, since a worker asks when it takes a new lease."""
        while True:
            try:
                return await self._info("memory")
            except Unavailable:
                if not self.patient:
                    raise
                await asyncio.sleep(0.25)

    async def room(self) -> int | None:
        info = await self._memory()
        limit = info.get("maxmemory") or info.get("total_system_memory")
        return max(0, int(limit * _USABLE_SHARE_OF_MEMORY) - info["used_memory"]) if limit else None

    async def memory_limit(self) -> int:
        return int((await self._memory()).get("maxmemory", 0))

    async def offer_slices(self, name: str, window: Window) -> Offer:
        """List new slices `name`.1, `name`.2... for the rows that can be claimed."""
        sizes, has_closing_rows, needs_collector = await self._submit("offer_slices", name=name, window=window)
        return Offer(sizes, bool(has_closing_rows), bool(needs_collector))

    def raise_caps(self, most_out: int) -> Awaitable[int]:
        return self._submit("raise_caps", most_out=most_out)

    def take_slice(self, slice_id: str) -> Awaitable[int]:
        return self._submit("take_slice", slice_id=slice_id)

    def forget_slices(self, queue: str, seconds_if_empty: float, seconds: float) -> Awaitable[int]:
        return self._submit("forget_slices", queue=queue, seconds_if_empty=seconds_if_empty, seconds=seconds)

    def listen(self, listener: Callable[[str], None]) -> Callable[[], None]:
        self._subscription = self._subscription or asyncio.create_task(self._subscribe())
        return super().listen(listener)

    async def _subscribe(self) -> None:
        while True:
            with contextlib.suppress(StoreError):
                async with self.primary.connected() as redis, redis.pubsub() as subscription:
                    await asyncio.wait_for(subscription.subscribe(self._channel), _FIRST_TIMEOUT)
                    # A second quiet spell, with the ping unanswered, means that the connection has gone silent.
                    quiet_spells = 0
                    while quiet_spells < 2 and self.primary.is_current(redis):
                        message = await subscription.get_message(timeout=_FIRST_TIMEOUT)
                        quiet_spells = 0 if message else quiet_spells + 1
                        if not message:
                            await subscription.ping()
                        elif message["type"] == "message":
                            self._tell(message["data"].decode())
                        elif message["type"] == "subscribe":
                            self._tell(ANY_JOB)
            await asyncio.sleep(0.25)

    async def close(self) -> None:
        await super().close()
        for task in filter(None, (self._subscription, self._releasing)):
            task.cancel()
            await asyncio.wait([task], timeout=1)
        if self.outage:
            self._warn_of_unsafe("If Redis comes back without its last writes, up to %s calls are lost uncounted.")
        elif self._history.previous:
            with contextlib.suppress(StoreError):
                if self._history:
                    await self._await_replicas()
                await self._ask(lambda redis: redis.delete(f"{self._prefix}receipt:{self._writer}"))
        await self.primary.close()
