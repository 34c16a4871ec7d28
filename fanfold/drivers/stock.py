"""httpx's own client behind the transport's face: slower, but with SOCKS, HTTP/2 and whatever instruments httpx."""

from __future__ import annotations

import ssl

import httpx
from socksio import SOCKSError

from fanfold.drivers.pool import CONNECT_SECONDS, IDLE_SECONDS, HopelessConnect, hopeless_tls


class Stock(httpx.AsyncBaseTransport):
    def __init__(self) -> None:
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=IDLE_SECONDS)
        try:
            self._client = httpx.AsyncClient(http2=True, limits=limits)
        except (OSError, ValueError, httpx.InvalidURL):
            raise HopelessConnect("httpx cannot use what SSL_CERT_FILE or a proxy variable holds") from None
        self._extensions = {"timeout": httpx.Timeout(None, connect=CONNECT_SECONDS).as_dict()}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        # Made anew, because only a request that is given its content gets the headers for its host and length.
        body = await request.aread()
        whole = httpx.Request(
            request.method, request.url, headers=request.headers, content=body, extensions=dict(self._extensions)
        )
        try:
            return await self._client.send(whole, stream=True)
        except SOCKSError:
            raise HopelessConnect("the proxy does not speak SOCKS") from None
        except httpx.ConnectError as error:
            cause: BaseException | None = error
            while cause and not isinstance(cause, ssl.SSLError):
                cause = cause.__cause__ or cause.__context__
            raise hopeless_tls(cause) or error from None

    async def close_connections(self) -> None:
        await self._client.aclose()
