"""What the drivers that speak HTTP share: one attempt, from the encoded request to a Reply or a DriverError."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing
from typing import Any, ClassVar

import httpx
from pydantic import ValidationError

from fanfold.core.errors import DriverError, InputError, explain
from fanfold.core.messages import Reply, Request
from fanfold.core.settings import Prices, ProviderSettings
from fanfold.core.usage import Usage
from fanfold.drivers import faults, wire
from fanfold.drivers.access import VENDOR_URLS, Access
from fanfold.drivers.base import Call, Driver
from fanfold.drivers.batch import Batches
from fanfold.drivers.options import check_options
from fanfold.drivers.pool import HopelessConnect
from fanfold.drivers.prices import pricer_for
from fanfold.drivers.streams import Stream, events
from fanfold.drivers.transport import close_unused_pool, shared_transport

MOST_RESPONSE_BYTES = 128 * 2**20
_MOST_QUOTED_CHARACTERS = 600
_NOT_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError)


def _is_compressed(response: httpx.Response) -> bool:
    # A look-up by name would first decode every header.
    return b"content-encoding" in [name.lower() for name, _ in response.headers.raw]


class RemoteDriver(Driver):
    protocol: ClassVar[str]
    chat_path: ClassVar[str]
    protocol_headers: ClassVar[Mapping[str, str]] = {}
    stream_fields: ClassVar[bytes]
    stream_type: ClassVar[type[Stream]]
    batches_type: ClassVar[type[Batches]]

    def __init__(
        self,
        model: str,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        default_options: Mapping[str, Any] | None = None,
        provider: str | None = None,
        settings: ProviderSettings | Mapping[str, Any] | None = None,
    ) -> None:
        """`settings` is what `[providers.NAME]` holds in fanfold.toml, and `provider` is that NAME.

        The key and base URL come from the environment unless given. A given `base_url` gets only a given `api_key`.
        """
        if not isinstance(model, str) or not model.strip():
            raise InputError("A driver needs the name of a model.")
        try:
            config = ProviderSettings.model_validate(settings or {})
        except ValidationError as error:
            known = [*ProviderSettings.model_fields, *Prices.model_fields]
            raise InputError(f"The driver's settings: {explain(error, known)}") from None
        check_options(default_options or {})
        self.model = model
        self.provider = provider or self.protocol
        self.config = config
        self._default_options = dict(default_options or {})
        self._access = Access(self.provider, self.protocol, config, base_url, api_key)
        self._servers = {server.base: server for server in self._access.servers}
        self._targets: dict[tuple[str, str], tuple[httpx.URL, httpx.Headers]] = {}
        self.name = f"{self.provider}/{model}"
        self.servers = tuple(self._servers)
        self.account = f"{self.name} at {self.servers[0]}" if base_url else self.name
        self.limits = config.limits_of(model)
        self.timeout = config.timeout
        self.most_embedded = self.most_embedded and (config.most_embedded or self.most_embedded)
        self._batches = self.batches_type(self)
        self._pricer = pricer_for(self.provider, model, config, self.servers[0])
        try:
            for server in self.servers:
                self._targets[server, self.chat_path] = self.target(self.chat_path, server)
        except (httpx.InvalidURL, UnicodeError):
            raise InputError(f"The base URL of the provider '{self.provider}' is not a valid URL.") from None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name} at {', '.join(self.servers)}>"

    @property
    def batches(self) -> Batches | None:
        at_vendor = self.provider == self.protocol or self.servers[0] == VENDOR_URLS[self.protocol]
        offered = at_vendor if self.config.batch is None else self.config.batch
        return self._batches if offered else None

    @abstractmethod
    def _body(self, request: Request, options: Mapping[str, Any]) -> dict[str, Any]: ...

    @abstractmethod
    def _usage(self, response: Any) -> tuple[Usage | None, dict[str, Any] | None]:
        """The usage and `Reply.billing` of any JSON at all."""

    @abstractmethod
    def _reply(self, response: Any, request: Request) -> Reply:
        """May raise any of `wire.MISSHAPEN`."""

    def _path(self, request: Request) -> str:
        return self.chat_path

    def _options(self, request: Request) -> Mapping[str, Any]:
        return {**self._default_options, **request.options} if self._default_options else request.options

    def encode(self, request: Request) -> bytes:
        return wire.dumps(self._body(request, self._options(request)))

    def cost(self, reply: Reply, *, batch: bool = False) -> int | None:
        return self._pricer.cost(reply, batch)

    def worst_cost(self, request: Request, body: bytes, *, batch: bool = False) -> int | None:
        return self._pricer.worst_cost(request, body, self._options(request), batch)

    async def close(self) -> None:
        await close_unused_pool()

    def target(self, path: str, server: str = "") -> tuple[httpx.URL, httpx.Headers]:
        """The URL and headers of a JSON request."""
        chosen = self._servers[server or self.servers[0]]
        # Compression would cost more CPU than replies of this size are worth.
        headers = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": "fanfold"}
        headers |= {**self.protocol_headers, **self._access.headers(chosen)}
        return httpx.URL(chosen.url(path)), httpx.Headers(headers)

    async def send(self, call: Call) -> Reply:
        request, body = call.request, call.body
        server, path = call.server or self.servers[0], self._path(request)
        if (server, path) not in self._targets:
            self._targets[server, path] = self.target(path, server)
        url, headers = self._targets[server, path]
        streaming = (call.on_text or self._options(request).get("stream")) and request.embed is None
        if streaming:
            body = body[:-1] + self.stream_fields
        response = await self.open(httpx.Request("POST", url, headers=headers, stream=httpx.ByteStream(body)), server)
        if streaming and "event-stream" in response.headers.get("content-type", ""):
            reply = self.read_reply(await self._read_stream(response, call.on_text), request)
        else:
            reply = self.read_reply(await self.read_json(response), request)
            if call.on_text and reply.content:
                call.on_text(reply.content)
        reply.limits = faults.rate_limits(response.headers.raw)
        return reply

    async def open(self, request: httpx.Request, server: str = "") -> httpx.Response:
        """Send a request. The response is a success whose body is still to be read."""
        server = server or self.servers[0]
        try:
            response = await shared_transport().handle_async_request(request)
        except (HopelessConnect, httpx.UnsupportedProtocol) as error:
            raise DriverError(f"Cannot connect to {server}: {error}.", fault="account", kind="connection") from None
        except _NOT_SENT as error:
            message = f"Cannot connect to {server}: {error}. Check that the server is up and its URL is right."
            raise DriverError(message, fault="unreachable", kind="connection") from None
        except httpx.TransportError as error:
            raise self._broken(error) from None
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
        refused = self.failure(response.status_code, body, response.headers, server)
        refused.limits = faults.rate_limits(response.headers.raw)
        raise refused

    async def read_json(self, response: httpx.Response) -> Any:
        body = await self._read(response)
        try:
            return wire.loads(body)
        except ValueError:
            start = self._quote(body.decode(errors="replace"))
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
            raise self._broken(error) from None
        finally:
            await response.aclose()

    async def _read_stream(self, response: httpx.Response, on_text: Callable[[str], None] | None) -> Any:
        """The response that the stream adds up to."""
        stream = self.stream_type()
        try:
            async with aclosing(events(self.chunks(response))) as arriving:
                async for event in arriving:
                    try:
                        text = stream.add(event)
                    except wire.MISSHAPEN:
                        raise self._malformed(None) from None
                    if text and on_text:
                        on_text(text)
        except DriverError:
            # A connection that breaks after the last event has lost nothing.
            if not stream.ended:
                raise
        finally:
            await response.aclose()
        whole = stream.response()
        if not stream.ended and not whole.get("error"):
            raise self._broken("the stream ended before the answer did")
        return whole

    def read_reply(self, response: Any, request: Request) -> Reply:
        """Read the JSON of a 200."""
        usage, billing = self._usage(response)
        if type(response) is dict and response.get("error"):
            error = self.failure(None, response, {})
            error.usage, error.unknown = usage, usage is None
            raise error
        try:
            reply = self._reply(response, request)
        except (*wire.MISSHAPEN, DriverError):
            raise self._malformed(usage) from None
        reply.usage, reply.billing = usage, billing
        if reply.detail:
            reply.detail = self._quote(reply.detail)
        if request.embed is not None:
            self._check_dimensions(reply, self._options(request).get("dimensions"))
        elif request.keep_raw:
            reply.raw = response
        return reply

    def _check_dimensions(self, reply: Reply, wanted: int | None) -> None:
        if wanted and (given := {len(vector) for vector in reply.embeddings} - {wanted}):
            message = f"{self.name} ignored `dimensions` and gave vectors of {min(given)}. Take that option out."
            raise DriverError(message, fault="account", kind="setting", usage=reply.usage, unknown=not reply.usage)

    def failure(self, status: int | None, body: Any, headers: Mapping[str, str], server: str = "") -> DriverError:
        complaint = faults.read_complaint(status, body, headers)
        fault, kind = faults.classify(complaint, headers)
        advice = faults.advice(kind, complaint).format(
            key_source=self._access.key_source,
            server=server or self.servers[0],
            table=f"[providers.{self.provider}] in fanfold.toml",
        )
        if kind == "model" and (server or self.servers[0]).endswith("/v1") and self.chat_path.startswith("/v1/"):
            advice = "Take /v1 off the end of the base URL: for this protocol it is added."
        what = f"answered HTTP {status}" if status else "reported an error"
        words = self._quote(complaint.words).rstrip(".") or "no reason given"
        message = f"{self.name} {what}: {words}. {advice}".rstrip()
        wait = None if complaint.wait is None else min(complaint.wait, faults.LONGEST_WAIT_SECONDS)
        error = DriverError(message, fault=fault, kind=kind, retry_after=wait, unknown=status in faults.GAVE_UP_WAITING)
        if request_id := headers.get("x-request-id") or headers.get("request-id"):
            # Kept out of the message, where it would make every failure of one cause look different.
            error.add_note(f"The provider's request id: {self._quote(request_id)}")
        return error

    def _quote(self, words: str) -> str:
        """The provider's words, fit for a terminal and a log."""
        shown = re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", self._access.redact(words[:100_000])).strip()
        return shown if len(shown) <= _MOST_QUOTED_CHARACTERS else shown[:_MOST_QUOTED_CHARACTERS] + "…"

    def _broken(self, cause: object) -> DriverError:
        return DriverError(f"{self.name}: {cause}. The attempt may have been billed.", kind="connection", unknown=True)

    def _malformed(self, usage: Usage | None) -> DriverError:
        message = f"{self.name} sent a reply that does not follow the {self.protocol} protocol."
        return DriverError(message, kind="malformed", usage=usage, unknown=usage is None)
