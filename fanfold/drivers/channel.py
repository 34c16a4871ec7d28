"""HTTP to one provider: its servers and credentials, and its failures as DriverErrors."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Mapping
from typing import Any

import httpx

from fanfold.core.errors import DriverError, InputError
from fanfold.drivers import faults, wire
from fanfold.drivers.access import Access, table_of
from fanfold.drivers.pool import HopelessConnect
from fanfold.drivers.transport import shared_transport
from fanfold.drivers.vendors import need_extra

MOST_RESPONSE_BYTES = 128 * 2**20
_MOST_QUOTED_CHARACTERS = 600
_MOST_KEPT_TARGETS = 64
_MOST_RENEWALS = 3
_NOT_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError)
_REQUEST_IDS = ("x-request-id", "request-id", "x-amzn-requestid")


def _is_compressed(response: httpx.Response) -> bool:
    # A look-up by name would first decode every header.
    return b"content-encoding" in [name.lower() for name, _ in response.headers.raw]


class Channel:
    def __init__(self, name: str, access: Access, headers: Mapping[str, str], transport: str) -> None:
        """`name` is PROVIDER/MODEL."""
        self.name = name
        self._provider = name.partition("/")[0]
        self._access = access
        self._servers = {server.base: server for server in access.servers}
        self.servers = tuple(self._servers)
        # Compression would cost more CPU than replies of this size are worth.
        self._headers = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": "fanfold"}
        self._headers |= headers
        self._transport = transport
        self._targets: dict[tuple[str, str], tuple[httpx.URL, httpx.Headers]] = {}
        if transport == "httpx":
            need_extra("httpx", '`transport = "httpx"`', "h2", "socksio")
        try:
            for server in self.servers:
                self._target(server, "/")
        except (httpx.InvalidURL, UnicodeError):
            raise InputError(f"The base URL of the provider '{self._provider}' is not a valid URL.") from None

    def _target(self, server: str, path: str) -> tuple[httpx.URL, httpx.Headers]:
        if (server, path) not in self._targets:
            if len(self._targets) >= _MOST_KEPT_TARGETS * len(self.servers):
                self._targets.clear()
            chosen = self._servers[server]
            headers = httpx.Headers(self._headers | self._access.headers(chosen))
            self._targets[server, path] = httpx.URL(chosen.url(path)), headers
        return self._targets[server, path]

    async def open(
        self, method: str, path: str, body: bytes = b"", server: str = "", content_type: str = ""
    ) -> httpx.Response:
        """Send a request. The response is a success whose body is still to be read."""
        server = server or self.servers[0]
        url, headers = self._target(server, path)
        request = httpx.Request(method, url, headers=headers, stream=httpx.ByteStream(body))
        if content_type:
            request.headers["content-type"] = content_type
        if (credentials := self._access.credentials) is None:
            return await self._send(request, server)
        token, renewals = await credentials.current(), 0
        while True:
            signed = httpx.Request(method, url, headers=request.headers, stream=request.stream)
            signed.headers.update(credentials.headers(token, method, str(url), body))
            try:
                return await self._send(signed, server)
            except DriverError as error:
                # A refusal at the door is free, so sending again with a new token is still the same attempt.
                renewals += 1
                if error.kind != "key" or renewals > _MOST_RENEWALS:
                    raise
                if (renewed := await credentials.instead_of(token)) is None:
                    raise
                token = renewed

    async def _send(self, request: httpx.Request, server: str) -> httpx.Response:
        try:
            response = await shared_transport(self._transport).handle_async_request(request)
        except (HopelessConnect, httpx.UnsupportedProtocol) as error:
            raise DriverError(f"Cannot connect to {server}: {error}.", fault="account", kind="connection") from None
        except _NOT_SENT as error:
            cause = self.quote(str(error)) or "no connection was made"
            message = f"Cannot connect to {server}: {cause}. Check that the server is up and its URL is right."
            raise DriverError(message, fault="unreachable", kind="connection") from None
        except httpx.TransportError as error:
            raise self.broken(error) from None
        if 200 <= response.status_code < 300:
            return response
        body: Any = ""
        try:
            body = await self._read(response)
            body = wire.loads(body)
        except ValueError:
            body = body.decode(errors="replace")
        except DriverError:
            pass  # The status alone says enough, and an HTTP error is not billed however it ends.
        refused = self.failure(response.status_code, body, response.headers, server, request.url.path)
        refused.limits = faults.rate_limits(response.headers.raw)
        raise refused

    async def read_json(self, response: httpx.Response) -> Any:
        body = await self._read(response)
        try:
            return wire.loads(body)
        except ValueError:
            start = self.quote(body.decode(errors="replace"))
            message = f"{self.name} answered with something other than JSON; check its base URL. It began: {start}"
            raise DriverError(message, kind="malformed", unknown=True) from None

    async def _read(self, response: httpx.Response) -> bytes:
        if type(response.stream) is httpx.ByteStream and not _is_compressed(response):
            return b"".join(response.stream)
        return b"".join([chunk async for chunk in self.chunks(response)])

    async def chunks(self, response: httpx.Response, most_bytes: int = MOST_RESPONSE_BYTES) -> AsyncIterator[bytes]:
        size = 0
        # httpx's decoding layers cost more than parsing the reply does, and are seldom needed.
        source: Any = response.aiter_bytes() if _is_compressed(response) else response.stream
        try:
            async for chunk in source:
                size += len(chunk)
                if size > most_bytes:
                    message = f"{self.name} sent a response of over {most_bytes // 2**20} MB, which is the limit."
                    raise DriverError(message, fault="permanent", kind="too-large", unknown=True)
                yield chunk
        except httpx.RequestError as error:
            raise self.broken(error) from None
        finally:
            await response.aclose()

    def failure(
        self, status: int | None, body: Any, headers: Mapping[str, str], server: str = "", path: str = ""
    ) -> DriverError:
        complaint = faults.read_complaint(status, body, headers)
        fault, kind = faults.classify(complaint, headers)
        advice = faults.advice(kind, complaint).format(
            key_source=self._access.key_source,
            server=server or self.servers[0],
            table=table_of(self._provider),
        )
        if kind == "model" and "/v1/v1/" in path:
            advice = "Take /v1 off the end of the base URL: for this protocol it is added."
        what = f"answered HTTP {status}" if status else "reported an error"
        words = self.quote(complaint.words).rstrip(".") or "no reason given"
        message = f"{self.name} {what}: {words}. {advice}".rstrip()
        wait = None if complaint.wait is None else min(complaint.wait, faults.LONGEST_WAIT_SECONDS)
        error = DriverError(message, fault=fault, kind=kind, retry_after=wait, unknown=status in faults.GAVE_UP_WAITING)
        if request_id := next(filter(None, map(headers.get, _REQUEST_IDS)), None):
            # Kept out of the message, where it would make every failure of one cause look different.
            error.add_note(f"The provider's request id: {self.quote(request_id)}")
        return error

    def quote(self, words: str) -> str:
        """The provider's words, fit for a terminal and a log."""
        shown = re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", self._access.redact(words[:100_000])).strip()
        return shown if len(shown) <= _MOST_QUOTED_CHARACTERS else shown[:_MOST_QUOTED_CHARACTERS] + "…"

    def broken(self, cause: object) -> DriverError:
        cause = self.quote(str(cause)).rstrip(".") or "the connection broke"
        return DriverError(f"{self.name}: {cause}. The attempt may have been billed.", kind="connection", unknown=True)
