"""What every request passes before it reaches a route: its token, where it comes from, and its size."""

from __future__ import annotations

import hashlib
import hmac
import ipaddress
import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fanfold.web.responses import refusal

# Everything else needs the token, so a new route is closed unless it is listed here.
_OPEN_PATHS = frozenset({"/", "/docs", "/openapi.json", "/favicon.ico", "/healthz", "/healthz/progress"})
_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::\d+)?")
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
}


def is_open(path: str) -> bool:
    return path in _OPEN_PATHS or path.startswith("/static/")


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _digest(token: str) -> bytes:
    """Digests are compared in place of tokens, so that the time taken does not tell the length either."""
    return hashlib.sha256(token.encode()).digest()


def _is_from_another_site(headers: Headers) -> bool:
    # A browser's own verdict comes first, because behind a proxy Host may not be what the browser asked for.
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2].lower() != headers.get("host", "").lower()


class Guard:
    def __init__(self, app: ASGIApp, token: str | None, most_body_bytes: int) -> None:
        self._app = app
        self._token = _digest(token) if token else None
        self._most_bytes = most_body_bytes
        self._too_large = (
            f"The body is larger than the limit of {most_body_bytes / 2**20:g} MB. "
            "Split the input, gzip its files, or raise --max-body-mb on the server."
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        needs_token, received = not is_open(scope["path"]), 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > self._most_bytes:
                raise HTTPException(413, self._too_large)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                caching = "no-store" if needs_token else headers.get("cache-control", "no-cache")
                headers.update(_HEADERS | {"cache-control": caching})
            await send(message)

        answer = self._refusal(Headers(scope=scope), needs_token) or self._app
        await answer(scope, receive_within_limit, send_with_headers)

    def _refusal(self, headers: Headers, needs_token: bool) -> Response | None:
        if self._token is None:
            # Another site can point its own name at this machine, and would then count as the same origin.
            host = _HOST.fullmatch(headers.get("host", ""))
            if not (host and is_loopback(host[1] or host[2])):
                return refusal(403, "With no FANFOLD_API_TOKEN, this server answers only as localhost or 127.0.0.1.")
        elif needs_token:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if not (scheme.lower() == "bearer" and hmac.compare_digest(_digest(given.strip()), self._token)):
                message = "The token is missing or wrong. Send FANFOLD_API_TOKEN as `Authorization: Bearer TOKEN`."
                return refusal(401, message, {"www-authenticate": "Bearer"})
        if needs_token and _is_from_another_site(headers):
            return refusal(403, "A page of another site cannot use this server.")
        if int(headers.get("content-length", 0)) > self._most_bytes:
            return refusal(413, self._too_large)
        return None
