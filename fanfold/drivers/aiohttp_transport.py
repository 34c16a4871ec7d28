"""An httpx transport over aiohttp. httpx's own pool scans all its connections for every request."""

from __future__ import annotations

import functools
import io
import socket
import ssl
import urllib.request
from collections.abc import AsyncIterator
from typing import Any

import aiohttp
import httpx
from yarl import URL

CONNECT_SECONDS = 15.0
# Under the 5 s after which common servers hang up: a request sent as they do so could not be told from a billed one.
_IDLE_SECONDS = 4.0
_PROBE_AFTER_SECONDS = 60
_LARGE_BODY_BYTES = 2**20


class HopelessConnect(httpx.ConnectError):
    """No connection can be made until a setting changes, so waiting will not help."""


class AiohttpTransport(httpx.AsyncBaseTransport):
    """Raises httpx.ConnectError, ConnectTimeout or ProxyError only if none of the request was sent.

    It has no cap on connections and no deadline after connecting: callers bound both.
    """

    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS, socket_factory=_probing_socket),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS),
            auto_decompress=False,
        )
        self._proxies = urllib.request.getproxies()
        self._route = functools.lru_cache(maxsize=256)(self._find_route)

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        try:
            return httpx.create_ssl_context()
        except OSError as error:
            raise HopelessConnect(f"the certificates that SSL_CERT_FILE names cannot be read: {error}") from None

    def _find_route(self, address: str) -> tuple[URL, URL | None, ssl.SSLContext | bool]:
        url = URL(address, encoded=True)
        if url.scheme not in ("http", "https"):
            raise httpx.UnsupportedProtocol("the URL must start with http:// or https://")
        named = self._proxies.get(url.scheme) or self._proxies.get("all")
        proxy = None
        if named and not urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
            try:
                proxy = URL(named if "://" in named else f"http://{named}")
            except ValueError:
                raise httpx.UnsupportedProtocol("HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not a URL") from None
            if proxy.scheme not in ("http", "https"):
                raise httpx.UnsupportedProtocol(f"{proxy.scheme} proxies are not supported; name an HTTP proxy")
        secure = url.scheme == "https" or (proxy is not None and proxy.scheme == "https")
        return url, proxy, self._tls if secure else True

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url, proxy, tls = self._route(str(request.url))
        stream = request.stream
        body = b"".join(stream) if type(stream) is httpx.ByteStream else await request.aread()
        try:
            response = await self._session.request(
                request.method,
                url,
                headers=[(name.decode(), value.decode()) for name, value in request.headers.raw],
                # aiohttp writes a file-like body in pieces, which keeps the loop responsive.
                data=io.BytesIO(body) if len(body) > _LARGE_BODY_BYTES else body or None,
                allow_redirects=False,
                proxy=proxy,
                ssl=tls,
            )
        except (aiohttp.ClientError, OSError) as error:
            # Not chained: aiohttp's errors carry the request's headers, and so the key.
            raise _translate(error) from None
        return httpx.Response(response.status, headers=response.raw_headers, stream=_Body(response))

    async def aclose(self) -> None:
        """Does nothing, so that a client wrapped around the shared transport cannot close it for the others."""

    async def close_connections(self) -> None:
        await self._session.close()


class _Body(httpx.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        content = self._response.content
        try:
            while not content.at_eof():
                yield await content.readany()
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
            raise httpx.ReadError("the connection broke before the response was complete") from None

    async def aclose(self) -> None:
        # aiohttp has already taken back the connection of a body that arrived whole.
        self._response.close()


def _translate(error: Exception) -> httpx.TransportError:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        cause = getattr(error.certificate_error, "verify_message", "it could not be verified")
        return HopelessConnect(f"its certificate is not trusted ({cause}); SSL_CERT_FILE can name your own authority")
    if isinstance(error, aiohttp.ClientHttpProxyError):
        kind = HopelessConnect if error.status in (403, 407) else httpx.ProxyError
        return kind(f"the proxy answered HTTP {error.status}")
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return httpx.ProxyError(f"the proxy at {error.host}:{error.port} cannot be reached")
    if isinstance(error, aiohttp.ClientConnectorError):
        return httpx.ConnectError(error.os_error.strerror or type(error.os_error).__name__)
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return httpx.ConnectTimeout(f"no connection within {CONNECT_SECONDS:g} s")
    if isinstance(error, aiohttp.InvalidURL):
        return httpx.UnsupportedProtocol("the URL is not valid")
    if isinstance(error, aiohttp.ClientResponseError):
        return httpx.RemoteProtocolError("the response is not valid HTTP")
    return httpx.ReadError("the connection broke before a response came")


def _probing_socket(address: tuple[Any, ...]) -> socket.socket:
    """Routers drop a connection that is silent for minutes, as one is while a model writes a long answer."""
    family, kind, protocol, _, _ = address
    made = socket.socket(family, kind, protocol)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if idle := getattr(socket, "TCP_KEEPIDLE", None) or getattr(socket, "TCP_KEEPALIVE", None):
        made.setsockopt(socket.IPPROTO_TCP, idle, _PROBE_AFTER_SECONDS)
    return made
