"""The httpx transport that every request goes through: a pool of connections, with proxies and TLS.

httpx's own pool scans all its connections for every request, and aiohttp's client takes a quarter of the CPU of a
whole query, and longer to import than a short job takes to run.
"""

from __future__ import annotations

import asyncio
import base64
import contextlib
import functools
import ipaddress
import os
import socket
import ssl
import time
import urllib.request
from collections import defaultdict, deque
from typing import Any, NamedTuple

import aiohappyeyeballs
import httpx

from fanfold.drivers.connection import Connection

CONNECT_SECONDS = 15.0
# Under the 5 s after which common servers hang up: a request sent as they do so could not be told from a billed one.
IDLE_SECONDS = 4.0
_PROBE_AFTER_SECONDS = 60
_ADDRESS_SECONDS = 10.0
_HANDSHAKE_SECONDS = 2.0
_FRAMING_HEADERS = (b"host", b"content-length", b"transfer-encoding")


class HopelessConnect(httpx.ConnectError):
    """No connection can be made until a setting changes, so waiting will not help."""


class _Origin(NamedTuple):
    host: str
    port: int
    secure: bool

    @staticmethod
    def of(url: httpx.URL) -> _Origin:
        return _Origin(url.raw_host.decode(), url.port or (443 if url.scheme == "https" else 80), url.scheme == "https")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class _Route(NamedTuple):
    origin: _Origin
    opening: bytes
    """What follows the method: the target, the version, and the headers that the route itself needs."""
    proxy: _Origin | None
    proxy_login: bytes


class Pool(httpx.AsyncBaseTransport):
    """Raises httpx.ConnectError, ConnectTimeout or ProxyError only if none of the request was sent.

    It has no cap on connections and no deadline after connecting: callers bound both.
    """

    def __init__(self) -> None:
        self._proxies = urllib.request.getproxies()
        self._route = functools.lru_cache(maxsize=256)(self._find_route)
        self._headers = functools.lru_cache(maxsize=256)(_write_headers)
        self._idle: dict[_Origin, deque[Connection]] = defaultdict(deque)
        self._addresses: dict[_Origin, tuple[float, asyncio.Task[Any]]] = {}
        self._answering: set[_Origin] = set()
        self._tls_checks: dict[_Origin, asyncio.Task[bool]] = {}
        self._tidying: asyncio.TimerHandle | None = None
        self._is_closed = False

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        method, stream = request.method, request.stream
        route, headers = self._route(str(request.url)), self._headers(*request.headers.raw)
        body = b"".join(stream) if type(stream) is httpx.ByteStream else await request.aread()
        length = b"content-length: %d\r\n" % len(body) if body or method == "POST" else b""
        connection = self._take_idle(route.origin) or await self._connect(route)
        head = b"%b %b%b%b\r\n" % (method.encode(), route.opening, headers, length)
        try:
            incoming = await connection.request(head, body, expects_body=method != "HEAD")
        except (httpx.ReadError, httpx.RemoteProtocolError):
            if await self._wants_tls(route):
                raise HopelessConnect("that port speaks TLS, so its URL must start with https://") from None
            raise
        self._answering.add(route.origin)
        if method == "HEAD":
            connection.transport.abort()
        # Most responses arrive in one piece, which can be read without asynchronous generators.
        content = httpx.ByteStream(b"".join(incoming.unread)) if incoming.is_whole else incoming
        return httpx.Response(incoming.status, headers=incoming.headers, stream=content)

    async def aclose(self) -> None:
        """Does nothing, so that a client wrapped around the shared transport cannot close it for the others."""

    async def close_connections(self) -> None:
        self._is_closed = True
        self._tidy()
        await asyncio.sleep(0)

    def _find_route(self, address: str) -> _Route:
        url = httpx.URL(address)
        if url.scheme not in ("http", "https") or not url.host:
            raise httpx.UnsupportedProtocol("the URL must start with http:// or https://")
        origin, target, proxy, login = _Origin.of(url), url.raw_path, None, b""
        named = self._proxies.get(url.scheme) or self._proxies.get("all")
        if named and not _goes_direct(origin, self._proxies.get("no", "")):
            proxy, login = _read_proxy(named)
        if proxy and not origin.secure:
            return _Route(
                origin, b"http://%b%b HTTP/1.1\r\nhost: %b\r\n%b" % (url.netloc, target, url.netloc, login), proxy, b""
            )
        return _Route(origin, b"%b HTTP/1.1\r\nhost: %b\r\n" % (target, url.netloc), proxy, login)

    # Idle connections

    def _take_idle(self, origin: _Origin) -> Connection | None:
        idle = self._idle[origin]
        while idle:
            connection = idle.pop()
            if time.monotonic() - connection.idle_since < IDLE_SECONDS and not connection.transport.is_closing():
                return connection
            connection.transport.abort()
        return None

    def _keep_idle(self, origin: _Origin, connection: Connection) -> None:
        connection.idle_since = time.monotonic()
        self._idle[origin].append(connection)
        if self._is_closed:
            self._tidy()
        elif self._tidying is None:
            self._tidying = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._tidy)

    def _tidy(self) -> None:
        now = time.monotonic()
        for origin, idle in list(self._idle.items()):
            while idle and (self._is_closed or now - idle[0].idle_since >= IDLE_SECONDS):
                idle.popleft().transport.abort()
            if not idle:
                del self._idle[origin]
        self._addresses = {origin: found for origin, found in self._addresses.items() if found[0] > now}
        if self._tidying:
            self._tidying.cancel()
        self._tidying = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._tidy) if self._idle else None

    # New connections

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        try:
            return httpx.create_ssl_context()
        except OSError as error:
            raise HopelessConnect(f"the certificates that SSL_CERT_FILE names cannot be read: {error}") from None

    async def _connect(self, route: _Route) -> Connection:
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                connection = await self._open(route.proxy or route.origin, route.origin)
                if route.proxy and route.origin.secure:
                    await self._tunnel(connection, route)
                return connection
        except TimeoutError:
            raise httpx.ConnectTimeout(f"no connection within {CONNECT_SECONDS:g} s") from None
        except (OSError, UnicodeError, httpx.ReadError, httpx.RemoteProtocolError) as error:
            if hopeless := hopeless_tls(error):
                raise hopeless from None
            if route.proxy:
                raise httpx.ProxyError(f"the proxy at {route.proxy} cannot be reached") from None
            raise httpx.ConnectError(_cause(error)) from None

    async def _wants_tls(self, route: _Route) -> bool:
        """A TLS server hangs up on plain HTTP just as one that crashed does. A handshake tells them apart."""
        origin = route.origin
        if origin.secure or route.proxy or origin in self._answering:
            return False
        if origin not in self._tls_checks:
            self._tls_checks[origin] = asyncio.create_task(_shakes_hands(origin))
        return await asyncio.shield(self._tls_checks[origin])

    async def _open(self, peer: _Origin, origin: _Origin) -> Connection:
        tls, loop = self._tls if peer.secure else None, asyncio.get_running_loop()
        if self._addresses.get(peer, (0.0,))[0] < time.monotonic():
            lookup = loop.create_task(loop.getaddrinfo(peer.host, peer.port, type=socket.SOCK_STREAM))
            self._addresses[peer] = time.monotonic() + _ADDRESS_SECONDS, lookup
        addresses = await asyncio.shield(self._addresses[peer][1])
        connected = await aiohappyeyeballs.start_connection(
            addresses, happy_eyeballs_delay=0.25, socket_factory=_probing_socket
        )
        connection = Connection(functools.partial(self._keep_idle, origin))
        await loop.create_connection(
            lambda: connection, sock=connected, ssl=tls, server_hostname=peer.host if tls else None
        )
        return connection

    async def _tunnel(self, connection: Connection, route: _Route) -> None:
        target = str(route.origin).encode()
        try:
            head = b"CONNECT %b HTTP/1.1\r\nhost: %b\r\n%b\r\n" % (target, target, route.proxy_login)
            if (status := (await connection.request(head, expects_body=False)).status) != 200:
                raise (HopelessConnect if status in (403, 407) else httpx.ProxyError)(
                    f"the proxy answered HTTP {status}"
                )
            loop = asyncio.get_running_loop()
            secured = await loop.start_tls(
                connection.transport, connection, self._tls, server_hostname=route.origin.host
            )
        except BaseException:
            connection.transport.abort()
            raise
        assert secured is not None
        connection.connection_made(secured)


async def _shakes_hands(origin: _Origin) -> bool:
    # With no authority loaded, being shown a certificate ends the handshake, and is proof enough.
    context, loop = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), asyncio.get_running_loop()
    try:
        async with asyncio.timeout(_HANDSHAKE_SECONDS):
            await loop.create_connection(asyncio.Protocol, origin.host, origin.port, ssl=context)
    except OSError as error:
        return isinstance(error, ssl.SSLCertVerificationError)
    return True


def hopeless_tls(error: BaseException | None) -> HopelessConnect | None:
    if isinstance(error, ssl.SSLCertVerificationError):
        advice = "SSL_CERT_FILE can name your own authority"
        return HopelessConnect(f"its certificate is not trusted ({error.verify_message}); {advice}")
    if isinstance(error, ssl.SSLError) and error.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
        return HopelessConnect("that port does not speak TLS, so its URL must start with http://")
    return None


def _goes_direct(origin: _Origin, no_proxy: str) -> bool:
    """Python's own reading of NO_PROXY knows neither ranges nor IPv6 addresses."""
    for entry in no_proxy.split(","):
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(origin.host) in ipaddress.ip_network(entry.strip(" []"), strict=False):
                return True
    return bool(urllib.request.proxy_bypass(str(origin)))


def _write_headers(*headers: tuple[bytes, bytes]) -> bytes:
    lines = [b"%b: %b\r\n" % header for header in headers if header[0].lower() not in _FRAMING_HEADERS]
    written = b"".join(lines)
    if not written.count(b"\n") == written.count(b"\r") == len(lines):
        raise httpx.UnsupportedProtocol("a header holds a line break")
    return written


def _read_proxy(named: str) -> tuple[_Origin, bytes]:
    try:
        url = httpx.URL(named if "://" in named else f"http://{named}")
    except httpx.InvalidURL:
        raise httpx.UnsupportedProtocol("HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not a URL") from None
    if url.scheme not in ("http", "https"):
        raise httpx.UnsupportedProtocol(
            f'{url.scheme} proxies are not supported; name an HTTP proxy, or set `transport = "httpx"` for the provider'
        )
    login = base64.b64encode(f"{url.username}:{url.password}".encode())
    return _Origin.of(url), b"proxy-authorization: Basic %b\r\n" % login if url.username else b""


def _cause(error: Exception) -> str:
    if isinstance(error, socket.gaierror | ssl.SSLError):
        return error.strerror or type(error).__name__
    return os.strerror(error.errno) if isinstance(error, OSError) and error.errno else "the connection failed"


def _probing_socket(address: tuple[Any, ...]) -> socket.socket:
    """Routers drop a connection that is silent for minutes, as one is while a model writes a long answer."""
    family, kind, protocol, _, _ = address
    made = socket.socket(family, kind, protocol)
    made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if idle := getattr(socket, "TCP_KEEPIDLE", None) or getattr(socket, "TCP_KEEPALIVE", None):
        made.setsockopt(socket.IPPROTO_TCP, idle, _PROBE_AFTER_SECONDS)
    return made
