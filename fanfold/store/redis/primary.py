"""The way to the Redis that takes writes, which a failover replaces with another."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Iterator
from typing import Any

from redis import exceptions as redis_errors
from redis.asyncio import Connection, ConnectionPool, Redis, SSLConnection, UnixDomainSocketConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from fanfold.core.errors import InputError, StoreError
from fanfold.store.commits import LoginRefused, Unavailable
from fanfold.store.redis.address import HostAndPort, read_address
from fanfold.store.types import as_text

CONNECT_SECONDS = 3.0
_SENTINEL_SECONDS, _LOOK_SECONDS = 2.0, 0.5
_CONNECTIONS = {"redis": Connection, "rediss": SSLConnection, "unix": UnixDomainSocketConnection}
_BUSY = ("BUSY", "MISCONF", "LOADING", "NOREPLICAS")
_DEMOTED = ("READONLY", "MASTERDOWN")
_UNFIT = {
    "cluster": "runs in cluster mode, which fanfold cannot use: each of its writes is one script over keys that a "
    "cluster would put on different nodes. Use one primary, with replicas if you like.",
    "sentinel": "is a Sentinel. Give FANFOLD_REDIS_URL as redis+sentinel://HOST:PORT/NAME/0.",
    "old": "is too old. fanfold needs Redis 6.2 or newer, or Valkey.",
}

log = logging.getLogger("fanfold")


class Forbidden(StoreError):
    """The user has logged in, but its ACL lacks a command, a key or a channel."""


class Gone(Unavailable):
    """The primary may be another server by now."""


def _fields(reply: Any) -> dict[str, str]:
    """A map comes as a list over the older protocol."""
    pairs = reply.items() if isinstance(reply, dict) else zip(reply[::2], reply[1::2], strict=True)
    return {as_text(name): as_text(value) for name, value in pairs if isinstance(value, bytes | str)}


class Primary:
    def __init__(self, url: str) -> None:
        self.address = read_address(url)
        self.place = self.address.place
        self.options = self.address.options
        """Of a connection to where it was last found."""
        self.finds = 0
        """How often it was found anew. A connection from before that may lead to a server that has been demoted."""
        self._redis: Redis | None = None
        self._sentinels = [self._client(options) for options in self.address.sentinels]
        self._epoch, self._named = -1, ("", 0)
        self._finding = asyncio.Lock()
        self._watching: asyncio.Task[None] | None = None
        try:
            self._client(self.options).connection_pool.make_connection()  # type: ignore[no-untyped-call]
        except (TypeError, redis_errors.RedisError):
            raise InputError("FANFOLD_REDIS_URL has an option after its `?` that is unknown or wrong.") from None

    def _client(self, options: dict[str, Any]) -> Redis:
        fixed = {"retry": Retry(NoBackoff(), 0), "socket_timeout": None, "socket_connect_timeout": CONNECT_SECONDS}
        fixed |= {} if "path" in options else {"socket_keepalive": True}
        kind = _CONNECTIONS[self.address.scheme]
        return Redis.from_pool(ConnectionPool(connection_class=kind, **{**fixed, **options}))

    @contextlib.asynccontextmanager
    async def connected(self, seconds: float = CONNECT_SECONDS) -> AsyncIterator[Redis]:
        """Raises StoreError for whatever goes wrong with Redis in the block. A new connection may take `seconds`."""
        redis = self._redis or await self._find(seconds)
        try:
            with self._translating_errors():
                yield redis
        except Gone:
            self._redis = None if self._redis is redis else self._redis
            raise
        finally:
            if self._redis is not redis:
                await _hang_up(redis)

    def is_current(self, redis: Redis) -> bool:
        return self._redis is redis

    @property
    def is_found(self) -> bool:
        return self._redis is not None

    @property
    def is_watched(self) -> bool:
        """Whether Sentinels have named it, and so will replace it."""
        return bool(self._named[0])

    async def _find(self, seconds: float) -> Redis:
        async with self._finding:
            if self._redis:
                return self._redis
            options = self.address.options
            if self._sentinels:
                await self._ask_sentinels()
                options = {**options, "host": self._named[0], "port": self._named[1]}
                self._watching = self._watching or asyncio.create_task(self._watch())
            redis = self._client(options)
            try:
                with self._translating_errors():
                    async with asyncio.timeout(seconds):
                        await self._check(redis)
            except BaseException:
                # Sentinels that were set up anew count their epochs from zero.
                self._epoch = -1
                await _hang_up(redis)
                raise
            if self.finds and options != self.options:
                log.warning("The primary is now at %s:%s.", *self._named)
            self._redis, self.options, self.finds = redis, options, self.finds + 1
            return redis

    async def _check(self, redis: Redis) -> None:
        try:
            # No ACL can forbid this command.
            hello = _fields(await redis.execute_command("HELLO"))  # type: ignore[no-untyped-call]
        except redis_errors.ResponseError as error:
            # The first is how Redis before 6.2 answers, the others how it refuses a database's number.
            signs = {"hello": "old", "cluster mode": "cluster", "unknown command 'select'": "sentinel"}
            if not (mode := next((mode for sign, mode in signs.items() if sign in str(error).lower()), "")):
                raise
            hello = {"mode": mode}
        if unfit := _UNFIT.get(hello.get("mode", "")):
            raise StoreError(f"{self.place} {unfit}")
        if hello.get("role") == "replica":
            raise redis_errors.ReadOnlyError

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except redis_errors.AuthenticationError as error:
            cause = "it needs a password." if "HELLO" in str(error) else error
            # One that has worked is waited for: a restarted or promoted Redis may lack the user, and answers are held.
            kind = Gone if self.finds else LoginRefused
            raise kind(f"{self.place} refused the login: {cause} Check FANFOLD_REDIS_URL.") from None
        except redis_errors.NoPermissionError as error:
            advice = "docs/operations.md says what its ACL must allow."
            raise Forbidden(f"{self.place} forbids this user something: {str(error).rstrip('.')}. {advice}") from None
        except (
            redis_errors.ConnectionError,
            redis_errors.TimeoutError,
            redis_errors.InvalidResponse,
            OSError,
        ) as error:
            raise Gone(f"Cannot reach {self.place}: {str(error).rstrip('.') or 'no answer'}.") from None
        except redis_errors.ResponseError as error:
            is_demoted = isinstance(error, redis_errors.ReadOnlyError | redis_errors.MasterDownError)
            if is_demoted or any(word in str(error) for word in _DEMOTED):
                raise Gone(f"{self.place} takes no writes: it is a replica.") from None
            if any(word in str(error) for word in _BUSY):
                raise Unavailable(f"{self.place} takes no writes: {str(error).rstrip('.')}.") from None
            raise StoreError(f"{self.place} refused a command: {error}") from error

    # Sentinel

    async def _opinion(self, sentinel: Redis) -> tuple[int, HostAndPort] | StoreError:
        name = self.address.name
        try:
            with self._translating_errors():
                async with asyncio.timeout(_SENTINEL_SECONDS), sentinel.pipeline(transaction=False) as both:
                    both.execute_command("SENTINEL", "MASTER", name)
                    # During a failover, only this names the replica that has been promoted.
                    both.execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", name)
                    state, address = await both.execute(raise_on_error=False)
                    if address is None:
                        return StoreError(f"There is no {self.place}. Check the name in FANFOLD_REDIS_URL.")
                    if "unknown command" in str(state):
                        return StoreError(f"There is no {self.place}: that is no Sentinel. Check the ports.")
                    for reply in (state, address):
                        if isinstance(reply, Exception):
                            raise reply
        except StoreError as error:
            return error
        return int(_fields(state)["config-epoch"]), (as_text(address[0]), int(address[1]))

    async def _ask_sentinels(self) -> None:
        """One that is cut off from the others still names the old primary, but under an older epoch."""
        opinions = await asyncio.gather(*map(self._opinion, self._sentinels))
        if answers := [each for each in opinions if not isinstance(each, StoreError)]:
            if max(answers)[0] > self._epoch:
                self._epoch, self._named = max(answers)
        elif not self._named[0]:
            for each in opinions:
                if isinstance(each, StoreError) and not isinstance(each, Unavailable):
                    raise each
            opening = f"Cannot reach {self.place}: "
            raise Gone(opening + " ".join(dict.fromkeys(str(each).removeprefix(opening) for each in opinions)))

    async def _watch(self) -> None:
        """After a planned failover the old primary goes on taking writes for a while, all of which are lost."""
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            await self._ask_sentinels()
            if (redis := self._redis) and self._named != (self.options["host"], self.options["port"]):
                self._redis = None
                await _hang_up(redis)

    async def close(self) -> None:
        if self._watching:
            self._watching.cancel()
            await asyncio.wait([self._watching], timeout=1)
        for redis in filter(None, (self._redis, *self._sentinels)):
            await _hang_up(redis)


async def _hang_up(redis: Redis) -> None:
    """Whoever is still using a connection closes it afterwards."""
    with contextlib.suppress(redis_errors.RedisError, OSError):
        await redis.connection_pool.disconnect(inuse_connections=False)
