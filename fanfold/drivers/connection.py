"""One HTTP/1.1 connection, which carries one request at a time. httptools parses what comes back."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any, cast

import httptools
import httpx

_MOST_HEAD_BYTES = 2**18
_MOST_UNREAD_BYTES = 2**20


class Incoming(httpx.AsyncByteStream):
    """A response as it arrives."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self.status = 0
        self.headers: list[tuple[bytes, bytes]] = []
        self.is_whole = False
        self.error: httpx.TransportError | None = None
        self.unread: list[bytes] = []
        self.unread_bytes = 0
        self._transport = transport
        self._waiter: asyncio.Future[None] | None = None

    def news(self) -> asyncio.Future[None]:
        self._waiter = asyncio.get_running_loop().create_future()
        return self._waiter

    def wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while self.unread or not self.is_whole:
            if self.unread:
                if self.unread_bytes > _MOST_UNREAD_BYTES and not (self.is_whole or self.error):
                    self._transport.resume_reading()
                chunk, self.unread, self.unread_bytes = b"".join(self.unread), [], 0
                yield chunk
            elif self.error:
                raise self.error
            else:
                await self.news()

    async def aclose(self) -> None:
        # The connection of a response that arrived whole is back in the pool already.
        if not self.is_whole:
            self._transport.abort()


class Connection(asyncio.Protocol):
    def __init__(self, on_idle: Callable[[Connection], None]) -> None:
        self.transport: asyncio.Transport
        self.idle_since = 0.0
        self._on_idle = on_idle
        self._parser: Any = None
        self._incoming: Incoming | None = None
        self._has_no_body = False
        self._head_bytes = 0

    async def request(self, head: bytes, body: bytes = b"", *, expects_body: bool = True) -> Incoming:
        """Returns when the status and headers are in. Cancelling closes the connection."""
        self._incoming = incoming = Incoming(self.transport)
        self._parser = self._parser or httptools.HttpResponseParser(cast("Any", self))
        self._has_no_body, self._head_bytes = not expects_body, 0
        try:
            if self.transport.is_closing():
                raise httpx.ConnectError("the server hung up before the request was sent")
            self.transport.write(head + body)
            await incoming.news()
            if not incoming.status:
                raise incoming.error or httpx.ReadError("the connection broke before a response came")
        except BaseException:
            await incoming.aclose()
            raise
        return incoming

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast("asyncio.Transport", transport)

    def data_received(self, data: bytes) -> None:
        if (incoming := self._incoming) is None:
            self.transport.abort()
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._fail(httpx.RemoteProtocolError("the response is not valid HTTP"))
        if not incoming.status:
            self._head_bytes += len(data)
            if self._head_bytes > _MOST_HEAD_BYTES:
                self._fail(httpx.RemoteProtocolError("the response's headers are too long"))
            return
        if self._incoming and incoming.unread_bytes > _MOST_UNREAD_BYTES:
            self.transport.pause_reading()
        incoming.wake()

    def connection_lost(self, error: Exception | None) -> None:
        incoming, self._parser = self._incoming, None
        if incoming is None:
            return
        framing = {name.lower() for name, _ in incoming.headers} & {b"content-length", b"transfer-encoding"}
        incoming.is_whole = bool(incoming.status) and not framing and error is None
        stage = "the response was complete" if incoming.status else "a response came"
        self._fail(httpx.ReadError(f"the connection broke before {stage}"))

    def _fail(self, error: httpx.TransportError) -> None:
        if incoming := self._incoming:
            self._incoming, incoming.error = None, error
            incoming.wake()
        self.transport.abort()

    # What the parser calls

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._incoming and not self._incoming.status:
            self._incoming.headers.append((name, value))

    def on_headers_complete(self) -> None:
        if (incoming := self._incoming) is None:
            self.transport.abort()
        elif (status := self._parser.get_status_code()) < 200:
            incoming.headers.clear()
        else:
            incoming.status = status
            if self._has_no_body:
                # The parser would wait for the body that the headers describe.
                incoming.is_whole, self._incoming, self._parser = True, None, None

    def on_body(self, data: bytes) -> None:
        if incoming := self._incoming:
            incoming.unread.append(data)
            incoming.unread_bytes += len(data)

    def on_message_complete(self) -> None:
        if (incoming := self._incoming) and incoming.status:
            incoming.is_whole, self._incoming = True, None
            # A server may answer before it has read the whole request, whose rest would run into the next one.
            if self._parser.should_keep_alive() and not self.transport.get_write_buffer_size():
                if incoming.unread_bytes > _MOST_UNREAD_BYTES:
                    self.transport.resume_reading()
                self._on_idle(self)
            else:
                self.transport.abort()
