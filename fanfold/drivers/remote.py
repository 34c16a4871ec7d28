"""What the drivers that speak HTTP share: one attempt, from a request to a Reply or a DriverError."""

from __future__ import annotations

import dataclasses
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing
from typing import Any, ClassVar

import httpx
from pydantic import ValidationError

from fanfold.core.errors import DriverError, InputError, explain
from fanfold.core.messages import Message, Reply, Request
from fanfold.core.settings import Accepts, Prices, ProviderSettings
from fanfold.core.usage import Usage
from fanfold.drivers import faults, overflow, schemas, wire
from fanfold.drivers.accepts import accepted_by
from fanfold.drivers.access import Access
from fanfold.drivers.base import Call, Driver
from fanfold.drivers.batch import Batches
from fanfold.drivers.channel import Channel
from fanfold.drivers.credentials import Credentials
from fanfold.drivers.options import add_extra, check_options
from fanfold.drivers.prices import pricer_for
from fanfold.drivers.streams import Stream
from fanfold.drivers.transport import close_unused_pool
from fanfold.drivers.turns import is_blank, with_instruction
from fanfold.drivers.vendors import VENDORS

REASONING_ROOM = 16_000

Billing = dict[str, Any] | None


class _Metered(httpx.AsyncByteStream):
    def __init__(self, stream: Any, call: Call) -> None:
        self._stream, self._call = stream, call

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            size += len(chunk)
            if self._call.intake:
                await self._call.intake.hold(self._call, size)
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


class RemoteDriver(Driver):
    """A protocol is a subclass, which says how a request is written and how a response is read."""

    protocol: ClassVar[str]
    key_header: ClassVar[str] = "authorization"
    keyless: ClassVar[Callable[[ProviderSettings], Credentials] | None] = None
    """The credentials to use when no key is configured."""
    protocol_headers: ClassVar[Mapping[str, str]] = {}
    dialect: ClassVar[schemas.Dialect] = schemas.OPENAI
    stream_type: ClassVar[type[Stream] | None] = None
    stream_fields: ClassVar[bytes] = b"}"
    """What takes the place of a body's closing brace when the reply is to be streamed."""
    batches_type: ClassVar[type[Batches] | None] = None
    most_embedded = 0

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
            known = [*ProviderSettings.model_fields, *Prices.model_fields, *Accepts.model_fields]
            raise InputError(f"The driver's settings: {explain(error, known)}") from None
        check_options(default_options or {})
        self.model = model
        self.provider = provider or self.protocol
        self.config = config
        self._default_options = dict(default_options or {})
        self.name = f"{self.provider}/{model}"
        keyless = type(self).keyless
        access = Access(
            self.provider,
            self.protocol,
            config,
            base_url=base_url,
            api_key=api_key,
            key_header=self.key_header,
            keyless=(lambda: keyless(config)) if keyless else None,
        )
        self.channel = Channel(self.name, access, self.protocol_headers, config.transport)
        self.servers = self.channel.servers
        self.account = f"{self.name} at {self.servers[0]}" if base_url else self.name
        self.limits = config.limits_of(model)
        self.timeout = config.timeout
        self.accepted = accepted_by(self.protocol, model, config)
        self._is_known = bool(self.accepted.model_fields_set)
        self.has_logprobs = self.has_logprobs and "logprobs" in self.accepted.fit({"logprobs": 0})
        self._pricer = pricer_for(self.provider, self.protocol, model, config, self.servers[0])
        self._prepare()
        self.most_embedded = self.most_embedded and (config.most_embedded or self.most_embedded)
        self._batches = self._open_batches()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name} at {', '.join(self.servers)}>"

    # What a protocol gives

    def _prepare(self) -> None:
        """Work out what depends on the model or the settings. May raise InputError."""

    @abstractmethod
    def _path(self, request: Request, *, streaming: bool) -> str:
        """What follows the base URL."""

    @abstractmethod
    def _body(self, request: Request, options: Mapping[str, Any], schema: schemas.Adapted | None) -> dict[str, Any]:
        """A chat's request. `schema` is for the provider to enforce."""

    def _embedding_body(self, texts: list[str], dimensions: int | None) -> dict[str, Any]:
        raise wire.unsendable(f"{self.name} cannot embed text: the {self.protocol} protocol has no embeddings.")

    @abstractmethod
    def _usage(self, response: Any) -> tuple[Usage | None, Billing]:
        """The usage and `Reply.billing` of any JSON at all."""

    @abstractmethod
    def _reply(self, response: Any, request: Request) -> Reply:
        """May raise any of `wire.MISSHAPEN`."""

    def _options(self, request: Request) -> Mapping[str, Any]:
        options = {**self._default_options, **request.options} if self._default_options else request.options
        return self.accepted.fit(options) if self._is_known else options

    def _schema(self, request: Request, options: Mapping[str, Any]) -> Mapping[str, Any] | None:
        """The request's schema, or what `responseFormat`, which is in OpenAI's form, asks for."""
        asked = options.get("responseFormat")
        if request.schema is not None or not asked or asked["type"] == "text":
            return request.schema
        return asked.get("json_schema", asked).get("schema") or {"type": "object"}

    async def _response(self, response: httpx.Response) -> Any:
        """The JSON of a reply that is not streamed."""
        return await self.channel.read_json(response)

    # What the engine asks

    def _open_batches(self) -> Batches | None:
        if self.batches_type is None:
            if self.config.batch:
                raise InputError(f"providers.{self.provider}.batch: the {self.protocol} protocol has no --batch yet.")
            return None
        vendor = self.batches_type.vendor
        at_vendor = self.provider == vendor or self.servers[0] == VENDORS[vendor].url(self.config)
        offered = at_vendor if self.config.batch is None else self.config.batch
        return self.batches_type(self.channel, self.read_reply, self.timeout) if offered else None

    @property
    def batches(self) -> Batches | None:
        return self._batches

    def reasoning_room(self, options: Mapping[str, Any]) -> int:
        return REASONING_ROOM * self.accepted.is_reasoning(self._options(Request([], options)))

    def encode(self, request: Request) -> bytes:
        options = self._options(request)
        if request.embed is not None:
            return wire.dumps(add_extra(self._embedding_body(request.embed, options.get("dimensions")), options))
        schema, structured = self._schema(request, options), self.accepted.structured
        adapted = None if schema is None else schemas.adapt(schema, self.dialect)
        if adapted and (structured != "schema" or not (adapted.strict or self.dialect.takes_loose)):
            if all(map(is_blank, request.messages)):
                raise wire.unsendable("The prompt is empty.")
            told = f"Answer with JSON alone, valid against this JSON Schema:\n{wire.dumps(adapted.schema).decode()}"
            request = dataclasses.replace(request, messages=self._instructed(request, told))
            options = {**options, "responseFormat": None if structured == "prompt" else {"type": "json_object"}}
            adapted = None
        return wire.dumps(add_extra(self._body(request, options, adapted), options))

    def _instructed(self, request: Request, text: str) -> list[Message]:
        return with_instruction(request.messages, text)

    def cost(self, reply: Reply, *, batch: bool = False) -> int | None:
        return self._pricer.cost(reply, batch)

    def worst_cost(self, request: Request, body: bytes, *, batch: bool = False) -> int | None:
        return self._pricer.worst_cost(request, body, self._options(request), batch)

    async def close(self) -> None:
        await close_unused_pool()

    async def send(self, call: Call) -> Reply:
        request, body = call.request, call.body
        wanted = request.embed is None and (call.on_text or self._options(request).get("stream"))
        stream = self.stream_type() if wanted and self.stream_type else None
        if stream:
            body = body[:-1] + self.stream_fields
        response = await self.channel.open("POST", self._path(request, streaming=bool(stream)), body, call.server)
        if stream and "stream" in response.headers.get("content-type", ""):
            reply = self.read_reply(await self._read_stream(response, stream, call.on_text), request)
        else:
            if type(response.stream) is not httpx.ByteStream:
                response.stream = _Metered(response.stream, call)
            reply = self.read_reply(await self._response(response), request)
            if call.on_text and reply.content:
                call.on_text(reply.content)
        reply.limits = faults.rate_limits(response.headers.raw)
        return reply

    async def _read_stream(
        self, response: httpx.Response, stream: Stream, on_text: Callable[[str], None] | None
    ) -> Any:
        """The response that the stream adds up to."""
        try:
            async with aclosing(stream.events(self.channel.chunks(response))) as arriving:
                async for event in arriving:
                    try:
                        text = stream.add(event)
                    except wire.MISSHAPEN:
                        raise self._malformed() from None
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
            raise self.channel.broken("the stream ended before the answer did")
        return whole

    def read_reply(self, response: Any, request: Request) -> Reply:
        """Read the JSON of a 200."""
        usage, billing = self._usage(response)
        try:
            reply = self._read(response, request, usage)
        except DriverError as error:
            error.usage, error.billing, error.unknown = usage, billing, usage is None
            raise
        reply.billing = billing
        return reply

    def _read(self, response: Any, request: Request, usage: Usage | None) -> Reply:
        if type(response) is dict and response.get("error"):
            raise self.channel.failure(None, response, {})
        options = self._options(request)
        try:
            reply = self._reply(response, request)
            schemas.restore_reply(reply, self._schema(request, options), options, self.dialect)
        except (*wire.MISSHAPEN, DriverError):
            raise self._malformed() from None
        reply.usage = usage
        self._check(reply, request, options)
        if reply.detail:
            reply.detail = self.channel.quote(reply.detail)
        if request.keep_raw and request.embed is None:
            reply.raw = response
        return reply

    def _check(self, reply: Reply, request: Request, options: Mapping[str, Any]) -> None:
        """Raises DriverError for a reply that looks better than it is."""
        if request.embed is not None:
            wanted = options.get("dimensions")
            if wanted and (given := {len(vector) for vector in reply.embeddings} - {wanted}):
                message = f"{self.name} ignored `dimensions` and gave vectors of {min(given)}. Take that option out."
                raise DriverError(message, fault="account", kind="setting")
        elif reply.finish_reason == "length":
            if overflow.filled_context(reply, options.get("maxTokens")):
                raise self._too_long("the prompt left too little of its context for the whole answer")
            reply.detail = overflow.why_cut_off(reply.usage)

    def _too_long(self, what: str) -> DriverError:
        advice = "Use smaller chunks, or a model or server with a larger context."
        return DriverError(f"{self.name}: {what}. {advice}", fault="permanent", kind="context-length")

    def _malformed(self) -> DriverError:
        message = f"{self.name} sent a reply that does not follow the {self.protocol} protocol."
        return DriverError(message, kind="malformed", unknown=True)
