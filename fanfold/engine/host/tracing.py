"""OpenTelemetry spans for jobs, rows and attempts. Nothing of OpenTelemetry is imported unless tracing is on.

A job's trace id, and the id of its own span, follow from the job's id, so workers agree on them with nothing stored.
"""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import copy
import functools
import hashlib
import json
import logging
import os
import sys
import threading
import time
from collections.abc import Awaitable, Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from fanfold.core.errors import DriverError
from fanfold.core.messages import Message, Reply, message_text
from fanfold.core.usage import to_dollars
from fanfold.drivers.base import Call
from fanfold.store.types import CLOSING_ROW, UNPRICED, Attempt, Bill, Claim, JobRecord

if TYPE_CHECKING:
    from opentelemetry.context import Context

_TURNED_ON_BY = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_TRACES_EXPORTER")
_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
# A provider batch ends thousands of attempts at once, and the SDK drops what its queue of 2,048 cannot hold.
_QUEUED_SPANS = 65_536
_FLUSH_SECONDS = 5
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex": "gcp.vertex_ai",
    "xai": "x_ai",
}
_OPTIONS = {"maxTokens": "max_tokens", "temperature": "temperature", "topP": "top_p", "topK": "top_k", "seed": "seed"}
_COUNTS = (
    "input_tokens",
    "output_tokens",
    "cache_read.input_tokens",
    "cache_creation.input_tokens",
    "reasoning.output_tokens",
)

log = logging.getLogger("fanfold")


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


@functools.cache
def _own_provider() -> Any:
    """It is not made the global one, which belongs to the host program."""
    from importlib.metadata import entry_points

    try:
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        # The variables may be meant for other programs, so this stops no job.
        log.warning('No traces are sent, since that needs an extra. In a clone of fanfold, run: pip install ".[otel]"')
        return None
    protocol = _variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or _variable("OTEL_EXPORTER_OTLP_PROTOCOL")
    exporters = entry_points(group="opentelemetry_traces_exporter")
    is_named = _variable("OTEL_SERVICE_NAME") or "service.name=" in _variable("OTEL_RESOURCE_ATTRIBUTES")
    try:
        provider = TracerProvider(resource=Resource.create({} if is_named else {"service.name": "fanfold"}))
        for name in map(str.strip, (_variable("OTEL_TRACES_EXPORTER") or "otlp").split(",")):
            name = f"otlp_proto_{'grpc' if protocol == 'grpc' else 'http'}" if name == "otlp" else name
            if name not in exporters.names:
                raise ValueError(
                    f"the exporter {name} is not installed. There are {', '.join(sorted(exporters.names))}"
                )
            size = None if _variable("OTEL_BSP_MAX_QUEUE_SIZE") else _QUEUED_SPANS
            provider.add_span_processor(BatchSpanProcessor(exporters[name].load()(), max_queue_size=size))
    except ValueError as error:
        log.warning("No traces are sent. Check the OTEL_ variables: %s", error)
        return None
    return provider


def open_tracing(*, direct: bool) -> Tracing | None:
    """Through the host program's tracer provider if it has set one, or else as the OTEL_ variables say."""
    if _variable("OTEL_SDK_DISABLED") == "true":
        return None
    # A program that has not imported it has set none.
    if api := sys.modules.get("opentelemetry.trace"):
        provider = api.get_tracer_provider()
        if not isinstance(provider, api.ProxyTracerProvider):
            return None if isinstance(provider, api.NoOpTracerProvider) else Tracing(provider, direct=direct)
    if not any(map(_variable, _TURNED_ON_BY)) or _variable("OTEL_TRACES_EXPORTER") == "none":
        return None
    return Tracing(provider, direct=direct, is_own=True) if (provider := _own_provider()) else None


def _ids(job: str, generation: int) -> tuple[int, int]:
    """Each `retry` has a span of its own in the job's trace."""
    trace, span = (hashlib.sha256(text.encode()).digest() for text in (job, f"{job} {generation}"))
    return int.from_bytes(trace[:16]), int.from_bytes(span[:8])


def _as_parts(message: Message) -> dict[str, Any]:
    """Pictures and files are left out."""
    text = message_text(message)
    parts: list[dict[str, Any]] = [{"type": "text", "content": text}] if text else []
    if message["role"] == "tool":
        parts = [{"type": "tool_call_response", "id": message.get("toolCallId"), "response": text}]
    for call in message.get("toolCalls", ()):
        parts.append({"type": "tool_call", "id": call["id"], "name": call["name"], "arguments": call["arguments"]})
    return {"role": message["role"], "parts": parts}


def _of_call(call: Call) -> dict[str, Any]:
    request, server = call.request, urlsplit(call.server)
    return {
        **{f"gen_ai.request.{name}": request.options.get(option) for option, name in _OPTIONS.items()},
        "gen_ai.output.type": None if request.schema is None else "json",
        "server.address": server.hostname,
        "server.port": server.port or {"http": 80, "https": 443}.get(server.scheme),
    }


def _given(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


class Tracing:
    """A failure is given by its kind alone, since its message may quote a prompt or a reply."""

    def __init__(self, provider: Any, *, direct: bool, is_own: bool = False) -> None:
        """A `direct` call from Python is no job: its spans go under the caller's own."""
        from opentelemetry import context, trace

        self._api, self._no_parent = trace, context.Context()
        self._provider, self._direct, self._is_own = provider, direct, is_own
        self._tracer = provider.get_tracer("fanfold")
        self._captures = _variable(_CAPTURE) in ("true", "span_only", "span_and_event")

    def _under_job(self, record: JobRecord) -> Context:
        api, (trace_id, span_id) = self._api, _ids(record.id, record.generation)
        # The sampler is asked as for the job's own span, so that a job is traced whole or not at all.
        sampler = getattr(self._tracer, "sampler", None)
        is_sampled = not sampler or sampler.should_sample(self._no_parent, trace_id, "job").decision.is_sampled()
        parent = api.SpanContext(trace_id, span_id, is_remote=True, trace_flags=api.TraceFlags(int(is_sampled)))
        context: Context = api.set_span_in_context(api.NonRecordingSpan(parent), self._no_parent)
        return context

    def _fail(self, span: Any, kind: str) -> None:
        span.set_attribute("error.type", kind)
        span.set_status(self._api.StatusCode.ERROR)

    def in_job(self, record: JobRecord) -> contextlib.AbstractContextManager[Any]:
        """For the attempts of a provider batch, which end while no row is running."""
        return self._api.use_span(
            self._api.get_current_span(self._under_job(record)), record_exception=False, set_status_on_exception=False
        )

    async def row(self, record: JobRecord, claim: Claim, top: int, work: Awaitable[Any]) -> Any:
        """One run of a row, from its claim until it ends or parks. `work` gives its Outcome."""
        if self._direct and claim.row == CLOSING_ROW:
            return await work
        attributes = {"fanfold.job.id": record.id, "fanfold.row.position": top if top >= 0 else None}
        with self._tracer.start_as_current_span(
            "closing row" if claim.row == CLOSING_ROW else "row" if claim.row == top else "nested row",
            None if self._direct else self._under_job(record),
            attributes=_given(attributes) | {"fanfold.row.status": "waiting"},
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            outcome = await work
            span.set_attribute("fanfold.row.status", "failed" if outcome.error else "ok")
            if outcome.error:
                self._fail(span, outcome.error.kind)
        if claim.row == CLOSING_ROW:
            self._end_job(record, outcome.error and outcome.error.kind)
        return outcome

    def _end_job(self, record: JobRecord, failure: str | None) -> None:
        # The API cannot give a span its id. The SDK's tracer can, and a copy leaves the host's provider as it was.
        if not hasattr(self._tracer, "id_generator"):
            return
        tracer, (trace_id, span_id) = copy.copy(self._tracer), _ids(record.id, record.generation)
        tracer.id_generator = SimpleNamespace(
            generate_trace_id=lambda: trace_id, generate_span_id=lambda: span_id, is_trace_id_random=lambda: False
        )
        attributes = {"fanfold.job.id": record.id, "fanfold.job.name": record.name, "fanfold.job.rows": record.total}
        span = tracer.start_span("job", self._no_parent, attributes=attributes, start_time=int(record.created * 1e9))
        if failure:
            self._fail(span, failure)
        span.end()

    def attempt(
        self,
        job: str,
        attempt: Attempt,
        call: Call | None,
        result: Reply | DriverError,
        bill: Bill,
        seconds: float | None,
    ) -> None:
        """One that has just ended, under the current span. In a batch it has neither `call` nor `seconds`."""
        provider, _, model = attempt.model.partition("/")
        operation = "embeddings" if call and call.request.embed is not None else "chat"
        attributes = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
            "gen_ai.request.model": model or provider,
            "fanfold.job.id": job,
            "fanfold.row.position": attempt.top if attempt.top >= 0 else None,
            "fanfold.step": attempt.step or None,
            "fanfold.batch": seconds is None or None,
            "fanfold.cost": to_dollars(bill.cost) if bill.usage and bill.cost != UNPRICED else None,
            **(_of_call(call) if call else {}),
        }
        if bill.usage:
            attributes |= {f"gen_ai.usage.{name}": n for name, n in zip(_COUNTS, bill.usage.counts(), strict=True)}
        span = self._tracer.start_span(
            f"{operation} {model or provider}",
            kind=self._api.SpanKind.CLIENT,
            attributes=_given(attributes),
            start_time=time.time_ns() - int((seconds or 0) * 1e9),
        )
        if isinstance(result, DriverError):
            self._fail(span, result.kind)
        elif operation == "chat":
            span.set_attribute("gen_ai.response.finish_reasons", [result.finish_reason])
        if self._captures and operation == "chat" and span.is_recording():
            said = {"gen_ai.input.messages": list(map(_as_parts, call.request.messages))} if call else {}
            if isinstance(result, Reply):
                reply = _as_parts(result.as_message()) | {"finish_reason": result.finish_reason}
                said["gen_ai.output.messages"] = [reply]
            span.set_attributes({name: json.dumps(each, default=str) for name, each in said.items()})
        span.end()

    async def flush(self) -> None:
        """A worker ends without running the SDK's exit handler."""
        if not self._direct and hasattr(self._provider, "force_flush"):
            # The SDK ignores its own time limit, and a collector that is down must not hold up the end.
            flushing = threading.Thread(target=self._provider.force_flush, daemon=True)
            flushing.start()
            await asyncio.to_thread(flushing.join, _FLUSH_SECONDS)
            if flushing.is_alive() and self._is_own:
                atexit.unregister(self._provider.shutdown)
