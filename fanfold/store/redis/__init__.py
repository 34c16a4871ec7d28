"""The cluster's store."""

from __future__ import annotations

import asyncio
import contextlib
import secrets
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from importlib import resources
from typing import Any, NamedTuple

import msgpack
from redis import exceptions as redis_errors
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from fanfold.core.errors import InputError, StoreError
from fanfold.store.commits import OlderFormat, Unavailable
from fanfold.store.interface import Store
from fanfold.store.operations import READS, Operation, OperationFailed
from fanfold.store.types import ANY_JOB, FORMAT_VERSION, Verdict, Window, as_text, newer_format

_SCRIPTS = ("common", "rows", "claims", "gates", "attempts", "jobs", "leases", "slices", "commit")
_AWAY = ("BUSY", "MISCONF", "LOADING", "READONLY", "MASTERDOWN", "NOREPLICAS")
# With `appendfsync everysec` Redis can lose two seconds of writes.
_REPEATABLE_SECONDS = 5.0
_FIRST_TIMEOUT, _LONGEST_TIMEOUT = 3.0, 60.0
_USABLE_SHARE_OF_MEMORY = 0.8
COLLECTOR = "collector"


class _Committed(NamedTuple):
    number: int
    time: float
    repairs: list[Operation]
    """What saves its attempts again."""


class Offer(NamedTuple):
    sizes: list[int]
    has_closing_rows: bool
    needs_collector: bool
    """No chord's callback has come for the closing rows. `take_slice(COLLECTOR)` lets another be sent."""


def _for_lua(value: Any) -> Any:
    if hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    return str.__str__(value) if isinstance(value, str) else list(value)


def _as_result(operation: Operation, result: Any) -> Any:
    if type(result) is dict and b"failure" in result:
        return OperationFailed(f"The store could not do `{operation.name}`: {as_text(result[b'failure'])}.")
    return result


class RedisStore(Store):
    on_cluster = True

    def __init__(self, url: str, namespace: str) -> None:
        super().__init__()
        try:
            self._redis = Redis.from_url(url, retry=Retry(NoBackoff(), 0), socket_timeout=None, socket_keepalive=True)
        except ValueError:
            raise InputError("FANFOLD_REDIS_URL is not a Redis URL. It should look like redis://HOST:6379/0.") from None
        address = self._redis.connection_pool.connection_kwargs
        self.place = f"Redis at {address.get('path') or address.get('host', 'localhost')}"
        self.place += "" if "path" in address else f":{address.get('port', 6379)}"
        self._prefix = f"{namespace}:"
        # Channels are shared by all the databases of a server.
        self._channel = f"{namespace}:news:{address.get('db', 0)}"
        folder = resources.files(__name__)
        source = "\n".join(folder.joinpath(f"{name}.lua").read_text(encoding="utf-8") for name in _SCRIPTS)
        self._script = self._redis.register_script(source)
        self._pack = msgpack.Packer(use_bin_type=False, strict_types=True, default=_for_lua).pack
        self._writer = secrets.token_hex(8)
        self._number = 0
        self._recent: deque[_Committed] = deque()
        self._repairs: list[Operation] = []
        self._leases: set[str] = set()
        self._timeout = _FIRST_TIMEOUT
        self._subscription: asyncio.Task[None] | None = None

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (redis_errors.AuthenticationError, redis_errors.NoPermissionError) as error:
            raise StoreError(f"{self.place} refused the login: {error} Check FANFOLD_REDIS_URL.") from None
        except (
            redis_errors.ConnectionError,
            redis_errors.TimeoutError,
            redis_errors.InvalidResponse,
            OSError,
        ) as error:
            raise Unavailable(f"Cannot reach {self.place}: {str(error).rstrip('.') or 'no answer'}.") from None
        except redis_errors.ResponseError as error:
            if isinstance(error, redis_errors.ReadOnlyError) or any(word in str(error) for word in _AWAY):
                raise Unavailable(f"{self.place} takes no writes: {str(error).rstrip('.')}.") from None
            raise StoreError(f"{self.place} refused a command: {error}") from error

    async def _ask(self, command: Awaitable[Any]) -> Any:
        with self._translating_errors():
            try:
                async with asyncio.timeout(self._timeout if self.patient else _LONGEST_TIMEOUT / 4):
                    answer = await command
            except TimeoutError:
                # The connection may have gone silent, or the commit may be large and the line slow.
                self._timeout = min(self._timeout * 2, _LONGEST_TIMEOUT)
                raise
        self._timeout = _FIRST_TIMEOUT
        return answer

    async def _call(self, operations: list[Operation], writer: str, number: int) -> list[Any] | int:
        """The results, or the number of the last commit that Redis knows of if it has forgotten later ones."""
        packed = self._pack([[name, arguments, name in READS] for name, arguments in operations])
        state, answer = await self._ask(self._script(args=[self._prefix, writer, number, packed, self._channel]))
        if state == b"format":
            raise newer_format(self.place, answer) if answer > FORMAT_VERSION else OlderFormat()
        if state == b"behind":
            return int(answer)
        return list(map(_as_result, operations, msgpack.unpackb(answer, raw=True)))

    async def _commit(self, operations: list[Operation]) -> list[Any]:
        while True:
            group = self._repairs or operations
            reads_only = all(operation.name in READS for operation in group)
            try:
                answer = await self._call(group, "" if reads_only else self._writer, self._number + 1)
            except StoreError as error:
                if not (self.patient and isinstance(error, Unavailable)):
                    # This commit is abandoned but may have happened, so its number must not be used for another.
                    self._writer, self._number, self._repairs = secrets.token_hex(8), 0, []
                    self._recent.clear()
                raise
            if not isinstance(answer, list):
                self._plan_repairs(answer)
                continue
            if not reads_only:
                self._remember(group, answer)
            if group is operations:
                return answer
            self._repairs = []

    def _remember(self, operations: list[Operation], results: list[Any]) -> None:
        self._number += 1
        now = time.monotonic()
        repairs = []
        for operation, result in zip(operations, results, strict=True):
            name, arguments = operation
            if name == "begin_attempt" and isinstance(result, list) and result[0] == Verdict.ADMITTED:
                repairs.append(Operation("relist_attempt", arguments))
            elif name in ("settle_attempt", "relist_attempt"):
                repairs.append(operation)
        if repairs:
            self._recent.append(_Committed(self._number, now, repairs))
        while self._recent and self._recent[0].time < now - _REPEATABLE_SECONDS:
            self._recent.popleft()

    def _plan_repairs(self, last_known: int) -> None:
        """Save again the usage and replies that Redis lost. Rows are then run again from their journals."""
        # A row may rely on a map or an ask that is now forgotten, so it must write nothing more under its claim.
        repairs = [Operation("void_claims", {"runner": runner}) for runner in self._leases]
        repairs += [each for committed in self._recent if committed.number > last_known for each in committed.repairs]
        self._recent = deque(committed for committed in self._recent if committed.number <= last_known)
        self._repairs, self._number = repairs + self._repairs, last_known
        self.losses += 1

    async def take_lease(self, runner: str, seconds: float, report: bytes) -> None:
        self._leases.add(runner)
        await super().take_lease(runner, seconds, report)

    async def release_lease(self, runner: str) -> None:
        await super().release_lease(runner)
        self._leases.discard(runner)

    async def warnings(self) -> list[str]:
        await super().warnings()
        info = await self._ask(self._redis.info())
        found = []
        if info.get("maxmemory") and (policy := info.get("maxmemory_policy")) != "noeviction":
            found.append(f"{self.place} may evict keys ({policy}) and so lose jobs. Set maxmemory-policy noeviction.")
        if not info.get("aof_enabled", True):
            found.append(f"{self.place} keeps no AOF, so a restart loses paid answers. Set appendonly yes.")
        return found

    async def room(self) -> int | None:
        info = await self._ask(self._redis.info("memory"))
        limit = info.get("maxmemory") or info.get("total_system_memory")
        return max(0, int(limit * _USABLE_SHARE_OF_MEMORY) - info["used_memory"]) if limit else None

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
            with contextlib.suppress(StoreError), self._translating_errors():
                async with self._redis.pubsub() as subscription:
                    await asyncio.wait_for(subscription.subscribe(self._channel), _FIRST_TIMEOUT)
                    # A second quiet spell, with the ping unanswered, means that the connection has gone silent.
                    quiet_spells = 0
                    while quiet_spells < 2:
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
        if self._subscription:
            self._subscription.cancel()
            await asyncio.wait([self._subscription], timeout=1)
        if self._number and not self.outage:
            with contextlib.suppress(StoreError):
                await self._ask(self._redis.delete(f"{self._prefix}receipt:{self._writer}"))
        await self._redis.aclose()
