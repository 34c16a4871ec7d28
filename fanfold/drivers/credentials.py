"""What lets a request in: a fixed key, or a token that is fetched and renewed off the event loop."""

from __future__ import annotations

import asyncio
import re
import subprocess
import time
from abc import ABC, abstractmethod
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from fanfold.core.errors import DriverError, InputError

COMMAND_SECONDS = 60.0
_RETRY_SECONDS = 10.0
_KEPT_SECRETS = 32


class Token(NamedTuple):
    secrets: tuple[str, ...]
    headers: dict[str, str]


class Credentials(ABC):
    """One fetch serves all who wait for it. A token is used until a newer one has come, or it is refused."""

    source: str
    """Where a user should look when the provider refuses them."""
    fresh_seconds = 60.0
    """How long until `fetch` is asked again."""

    def __init__(self) -> None:
        self.secrets: deque[str] = deque(maxlen=_KEPT_SECRETS)
        self._token: Token | None = None
        self._due = 0.0
        self._fetching: Future[Token] | None = None

    @abstractmethod
    def fetch(self, *, anew: bool) -> Token:
        """Runs in a thread, and may raise DriverError. With `anew`, a token that was kept will not do."""

    def headers(self, token: Token, method: str, url: str, body: bytes) -> dict[str, str]:
        return token.headers

    async def current(self) -> Token:
        if self._token is None:
            return await self._fetched(anew=False)
        if time.monotonic() >= self._due:
            self._start(anew=False)
        return self._token

    async def instead_of(self, refused: Token) -> Token | None:
        """Another token than one that the provider refused, if there is another to be had."""
        if self._token == refused and self._fetching and not self._fetching.done():
            await self._fetched(anew=True)
        if self._token == refused:
            await self._fetched(anew=True)
        return None if self._token == refused else self._token

    async def _fetched(self, *, anew: bool) -> Token:
        try:
            return await asyncio.shield(asyncio.wrap_future(self._start(anew=anew)))
        except DriverError as error:
            # The engine amends the error that it is given, so each attempt needs its own.
            raise DriverError(str(error), fault=error.fault, kind=error.kind) from None

    def _start(self, *, anew: bool) -> Future[Token]:
        if self._fetching is None or self._fetching.done():
            self._due = time.monotonic() + _RETRY_SECONDS
            # The loop's own threads look up addresses, which must not queue behind a slow login.
            thread = ThreadPoolExecutor(1, "fanfold-credentials")
            self._fetching = thread.submit(self._renew, anew)
            thread.shutdown(wait=False)
        return self._fetching

    def _renew(self, anew: bool) -> Token:
        token = self.fetch(anew=anew)
        if token != self._token:
            self.secrets.extend(token.secrets)
        self._token, self._due = token, time.monotonic() + self.fresh_seconds
        return token


def key_headers(key: str, header: str) -> dict[str, str]:
    return {header: f"Bearer {key}" if header == "authorization" else key}


def header_safe(value: str, what: str) -> str:
    value = value.strip(" \t")
    if "\n" in value or "\r" in value:
        raise InputError(f"{what} contains a line break. Set it again without one.")
    if not (value.isascii() and value.isprintable()):
        raise InputError(f"{what} contains a character that is not printable ASCII, such as a curly quote. Retype it.")
    return value


def without_tokens(words: object) -> str:
    """The end of what a tool said as it failed, less anything long enough to be a secret."""
    return re.sub(r"[\w+/=.~-]{24,}", "[…]", re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", str(words))).strip(" .")[-400:]


class KeyCommand(Credentials):
    """A command that prints a token. Messages quote neither the command nor its output."""

    fresh_seconds = 300.0

    def __init__(self, command: str | list[str], header: str, table: str) -> None:
        super().__init__()
        self.source = f"`key_command` under {table}"
        self._command, self._header = command, header

    def fetch(self, *, anew: bool) -> Token:
        try:
            done = subprocess.run(
                self._command,
                shell=isinstance(self._command, str),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=COMMAND_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise self._failed(f"did not end within {COMMAND_SECONDS:g} s") from None
        except (OSError, ValueError) as error:
            raise self._failed(f"could not be started ({getattr(error, 'strerror', 'it holds a NUL')})") from None
        key = done.stdout.strip().removeprefix("Bearer ")
        if done.returncode:
            said = without_tokens(done.stderr.replace(key, "[key]") if key else done.stderr)
            raise self._failed(f"ended with status {done.returncode}: {said or 'no reason given'}")
        if not re.fullmatch("[!-~]+", key):
            raise self._failed("must print one token and nothing else")
        return Token((key,), key_headers(key, self._header))

    def _failed(self, what: str) -> DriverError:
        return DriverError(f"The {self.source} {what}. Run it by hand to see why.", fault="account", kind="key")
