"""A model from Hugging Face, or from a folder, run on this machine by mistralrs.

The model lives in a child process. Loading one holds Python's global lock, which in a thread would still freeze the
event loop and its leases; the library also logs to standard output and cannot be interrupted.
"""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import importlib.util
import itertools
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fanfold.core.errors import DriverError, InputError
from fanfold.core.messages import Reply, Request, message_text
from fanfold.core.settings import Limits, ProviderSettings
from fanfold.core.usage import Usage
from fanfold.drivers import wire
from fanfold.drivers.base import Call, FreeDriver
from fanfold.drivers.options import add_extra

LOCAL_MAX_TOKENS = 512
LOCAL_CONCURRENCY = 4
# The first attempts wait for the download.
_TIMEOUT_SECONDS = 3600.0
_FIELDS = {
    "maxTokens": "max_tokens",
    "temperature": "temperature",
    "topP": "top_p",
    "topK": "top_k",
    "presencePenalty": "presence_penalty",
    "frequencyPenalty": "frequency_penalty",
}
_QUIET = {"RUST_LOG": "off", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_HUB_VERBOSITY": "error"}

Event = dict[str, Any]


class LocalDriver(FreeDriver):
    """Text in, text out. The model is loaded at the first query, once for the whole process."""

    most_embedded = 0

    def __init__(self, model: str, settings: ProviderSettings | None = None) -> None:
        if not all(map(importlib.util.find_spec, ("mistralrs", "huggingface_hub"))):
            raise InputError(
                f'The model local/{model} needs an extra. In a clone of fanfold, run: pip install ".[local]"'
            )
        settings = settings or ProviderSettings()
        given = settings.limits_of(model)
        self.model = model
        self.name = f"local/{model}"
        self.limits = Limits(rpm=given.rpm, tpm=given.tpm, concurrency=given.concurrency or LOCAL_CONCURRENCY)
        self.timeout = settings.timeout if "timeout" in settings.model_fields_set else _TIMEOUT_SECONDS

    def encode(self, request: Request) -> bytes:
        options = request.options
        parts = [
            part for message in request.messages if isinstance(message["content"], list) for part in message["content"]
        ]
        if request.embed is not None or options.get("tools") or any(part["type"] != "text" for part in parts):
            raise wire.unsendable(
                f"{self.name} takes only text: no tools, images, files or embeddings. "
                "For those, serve the model with vLLM, Ollama or llama.cpp."
            )
        messages = [{"role": message["role"], "content": message_text(message)} for message in request.messages]
        fields: dict[str, Any] = {"messages": messages, "max_tokens": LOCAL_MAX_TOKENS, "temperature": 0}
        fields |= {field: options[name] for name, field in _FIELDS.items() if options.get(name) is not None}
        if stop := options.get("stop"):
            fields["stop_seqs"] = [stop] if isinstance(stop, str) else stop
        if request.schema is not None:
            # Left free, a small model pads its JSON with white space until the cap.
            compact = {**request.schema, "x-guidance": {"whitespace_pattern": " ?", "lenient": True}}
            fields |= {"grammar_type": "json_schema", "grammar": wire.dumps(compact).decode()}
        return wire.dumps(add_extra(fields, options))

    async def send(self, call: Call) -> Reply:
        loop = asyncio.get_running_loop()
        events: asyncio.Queue[Event] = asyncio.Queue()
        child = _child_for(self.model)
        number = child.ask(call, lambda event: loop.call_soon_threadsafe(events.put_nowait, event))
        try:
            while "text" in (event := await events.get()):
                if call.on_text:
                    call.on_text(event["text"])
        finally:
            child.abandon(number)
        if "failed" in event:
            raise DriverError(
                f"Cannot run {self.name}: {event['failed'].rstrip('.')}. Check the model's name, the network and the "
                "free memory, or use the model `echo` to try the job without a real one.",
                fault="account",
                kind="model",
            )
        if "error" in event:
            raise self._refusal(event["error"])
        usage = Usage(*event["usage"]) if event["usage"] else None
        reply = Reply(event["content"], usage=usage, thinking_content=event["thinking"])
        if event["finish"] != "stop":
            reply.finish_reason = "length" if event["finish"] == "length" else "error"
        if call.request.keep_raw:
            reply.raw = {"choices": [{"message": reply.as_message(), "finish_reason": event["finish"]}]}
        return reply

    def _refusal(self, words: str) -> DriverError:
        if "sequence length" in words:
            message = f"{self.name}: {words.partition(',')[0]} tokens. Cut the input into smaller chunks."
            return DriverError(message, fault="permanent", kind="context-length")
        return DriverError(f"{self.name}: {words}", fault="permanent", kind="rejected")


class _Child:
    """One model's process, shared by every thread and event loop."""

    def __init__(self, model: str) -> None:
        self.failure: Event | None = None
        self._process = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("local_process.py"), model],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=_QUIET | dict(os.environ),
            # Ctrl-C is for the parent, which may want to let the queries under way finish.
            start_new_session=True,
        )
        self._numbers = itertools.count()
        self._listeners: dict[int, Callable[[Event], object]] = {}
        self._lock = threading.Lock()
        # The child reads nothing while it loads, so a write to its pipe may wait for long.
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._write, daemon=True).start()
        threading.Thread(target=self._listen, daemon=True).start()
        atexit.register(self._process.kill)

    def ask(self, call: Call, listener: Callable[[Event], object]) -> int:
        with self._lock:
            number = next(self._numbers)
            if self.failure:
                listener(self.failure)
            else:
                self._listeners[number] = listener
                stream = b"true" if call.on_text else b"false"
                self._outbox.put(b'{"number":%d,"stream":%b,"fields":%b}\n' % (number, stream, call.body))
        return number

    def abandon(self, number: int) -> None:
        """Stop the work on a request, unless it has ended."""
        with self._lock:
            if self._listeners.pop(number, None):
                self._outbox.put(b'{"abandon":%d}\n' % number)

    def _write(self) -> None:
        assert self._process.stdin
        # If the pipe breaks the child has ended, which `_listen` reports.
        with contextlib.suppress(OSError), self._process.stdin as pipe:
            while line := self._outbox.get():
                pipe.write(line)
                pipe.flush()

    def _listen(self) -> None:
        assert self._process.stdout
        failure = None
        with self._process.stdout as pipe:
            for line in pipe:
                if not line.endswith(b"\n"):
                    break
                event = wire.loads(line)
                if "failed" in event:
                    failure = event
                    break
                self._deliver(event["number"], event)
        self._outbox.put(b"")
        status = self._process.wait()
        with self._lock:
            self.failure = failure or {"failed": f"its process ended with status {status}"}
        for number in list(self._listeners):
            self._deliver(number, self.failure)

    def _deliver(self, number: int, event: Event) -> None:
        with self._lock:
            listener = self._listeners.get(number) if "text" in event else self._listeners.pop(number, None)
        # The listener's event loop may have closed.
        with contextlib.suppress(RuntimeError):
            if listener:
                listener(event)


_children: dict[str, _Child] = {}
_starting = threading.Lock()


def _child_for(model: str) -> _Child:
    with _starting:
        if model not in _children or _children[model].failure:
            _children[model] = _Child(model)
        return _children[model]
