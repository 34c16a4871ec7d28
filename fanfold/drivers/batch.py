"""The providers' Batch APIs. Like a driver's, each call is a single attempt that may raise DriverError."""

from __future__ import annotations

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar
from urllib.parse import quote

import httpx

from fanfold.core.errors import DriverError
from fanfold.core.messages import Reply, Request
from fanfold.drivers import wire
from fanfold.drivers.channel import Channel
from fanfold.drivers.streams import lines

Item = tuple[str, bytes]
"""A custom id (1 to 64 of A-Z a-z 0-9 _ -, never used in another batch) and what `Driver.encode` made."""

_CLOCK_SKEW_SECONDS = 900
_MOST_RESULT_BYTES = 2**36
# At least a request's id, and what either API wraps around it and the body.
_ENVELOPE_BYTES = 170
_EMBEDDING = re.compile(rb'{"model":"(?:[^"\\]|\\.)*","input":')


@dataclass(frozen=True)
class BatchState:
    id: str
    status: str
    """The provider's own word."""
    ended: bool
    total: int
    succeeded: int
    failed: int
    error: DriverError | None = None
    """Why the batch failed as a whole. Such a batch has no results and cost nothing."""


@dataclass(frozen=True)
class Found:
    id: str
    confirmed: bool
    """If not, it may be someone else's: neither cancel it nor submit again, but look again later."""


class Batches(ABC):
    vendor: ClassVar[str]
    most_requests: int
    most_bytes: int
    _path: ClassVar[str]
    _after: ClassVar[str]

    def __init__(self, channel: Channel, read: Callable[[Any, Request], Reply], timeout: float) -> None:
        self._channel, self._timeout = channel, timeout
        self.read = read
        """Makes a reply of the JSON that `responses` gives. May raise DriverError."""

    def kind_of(self, body: bytes) -> str:
        """Requests of different kinds cannot share a batch."""
        return ""

    def size_of(self, body: bytes) -> int:
        """What a request adds to a batch's bytes, at most."""
        return len(body) + _ENVELOPE_BYTES

    @abstractmethod
    async def submit(self, items: Sequence[Item], tag: str) -> str:
        """Create a batch of one kind of request, and return its id.

        After a transient error it may exist all the same: `find` it first.
        A full queue is an error of the kind "queue-full": raised here or, at OpenAI, later as `BatchState.error`.
        """

    @abstractmethod
    async def find(
        self, tag: str, custom_ids: Collection[str], since: float, *, known: Collection[str] = ()
    ) -> Found | None:
        """The batch of a submission begun at the time `since`, whose id was lost. `known` ids are passed over."""

    async def poll(self, batch_id: str) -> BatchState:
        shown = await self._show(batch_id)
        with self._understood():
            return self._state(shown)

    async def cancel(self, batch_id: str) -> None:
        """What had finished stays billed, and comes with the results once the batch has ended."""
        try:
            await self._call("POST", f"{self._path}/{quote(batch_id)}/cancel")
        except DriverError:
            if not (await self.poll(batch_id)).ended:
                raise

    async def clean_up(self, batch_id: str) -> None:
        """Delete what the provider keeps of an ended batch, once its results are saved. It may be done again."""
        try:
            paths = self._kept(await self._show(batch_id))
        except DriverError as error:
            if error.kind != "batch-missing":
                raise
            return
        for path in paths:
            await self._delete(path)

    async def _delete(self, path: str) -> None:
        try:
            await self._call("DELETE", path)
        except DriverError as error:
            # What is gone is a 404. A key that may not delete must not pause a job that has its results.
            if error.fault not in ("account", "permanent"):
                raise

    @abstractmethod
    def _kept(self, shown: Any) -> list[str]:
        """The paths of what holds a batch's requests and results."""

    @abstractmethod
    def responses(self, batch_id: str) -> AsyncGenerator[tuple[str, Any]]:
        """For each custom id of an ended batch, in any order: a DriverError, or the JSON to give to `read`."""

    async def results(
        self, batch_id: str, request_for: Callable[[str], Request]
    ) -> AsyncGenerator[tuple[str, Reply | DriverError]]:
        """`responses`, read. A request that expired or was cancelled has a transient error of that kind."""
        async with aclosing(self.responses(batch_id)) as responses:
            async for custom_id, response in responses:
                try:
                    result = (
                        response if isinstance(response, DriverError) else self.read(response, request_for(custom_id))
                    )
                except DriverError as error:
                    result = error
                yield custom_id, result

    @abstractmethod
    def _state(self, shown: Any) -> BatchState: ...

    @abstractmethod
    def _created(self, shown: Any) -> float: ...

    async def _show(self, batch_id: str) -> Any:
        try:
            return await self._call("GET", f"{self._path}/{quote(batch_id)}")
        except DriverError as error:
            if error.kind != "model":
                raise
            message = (
                f"The provider has no batch {batch_id}: it is too old, or belongs to another key's account. "
                "If no key can reach it, cancel the job and run it again."
            )
            raise DriverError(message, fault="account", kind="batch-missing") from None

    async def _recent(self, since: float) -> AsyncIterator[Any]:
        """The batches created since then, newest first."""
        cursor = ""
        while True:
            page = await self._call("GET", f"{self._path}?limit=100{cursor}")
            with self._understood():
                recent = [shown for shown in page["data"] if self._created(shown) >= since - _CLOCK_SKEW_SECONDS]
                more = recent and len(recent) == len(page["data"]) and page.get("has_more")
                cursor = f"&{self._after}={quote(recent[-1]['id'])}" if more else ""
            for shown in recent:
                yield shown
            if not more:
                return

    async def _call(self, method: str, path: str, body: bytes = b"", content_type: str = "") -> Any:
        async with self._deadline():
            response = await self._channel.open(method, path, body, content_type=content_type)
            return await self._channel.read_json(response)

    async def _lines(self, path: str) -> AsyncGenerator[Any]:
        async with self._deadline():
            response = await self._channel.open("GET", path)
        async with aclosing(response), aclosing(lines(self._channel.chunks(response, _MOST_RESULT_BYTES))) as arriving:
            while True:
                async with self._deadline():
                    line = await anext(arriving, None)
                if line is None:
                    return
                if line.strip():
                    with self._understood():
                        parsed = wire.loads(line)
                    yield parsed

    @asynccontextmanager
    async def _deadline(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._timeout):
                yield
        except TimeoutError:
            message = f"The Batch API of {self._channel.name} was silent for {self._timeout:g} s."
            raise DriverError(message, kind="timeout", unknown=True) from None

    @contextmanager
    def _understood(self) -> Iterator[None]:
        try:
            yield
        except wire.MISSHAPEN:
            message = f"The Batch API of {self._channel.name} sent a response that does not follow its protocol."
            raise DriverError(message, kind="malformed", unknown=True) from None


def _not_run(kind: str) -> DriverError:
    return DriverError(f"The request was not run before its batch ended ({kind}).", kind=kind)


class OpenAIBatches(Batches):
    vendor = "openai"
    most_requests = 50_000
    most_bytes = 200_000_000
    _path = "/batches"
    _after = "after"
    _NOT_RUN: ClassVar[dict[str, str]] = {"batch_expired": "expired", "batch_cancelled": "cancelled"}

    def kind_of(self, body: bytes) -> str:
        """Its endpoint, told by the fields that each driver writes first."""
        if body.startswith(b'{"input":'):
            return "/v1/responses"
        return "/v1/embeddings" if _EMBEDDING.match(body) else "/v1/chat/completions"

    async def submit(self, items: Sequence[Item], tag: str) -> str:
        endpoint = self.kind_of(items[0][1])
        line = b'{"custom_id":%b,"method":"POST","url":"' + endpoint.encode() + b'","body":%b}\n'
        content = b"".join([line % (wire.dumps(custom_id), body) for custom_id, body in items])
        file = ("fanfold.jsonl", content, "application/jsonl")
        form = httpx.Request("POST", "/files", data={"purpose": "batch"}, files={"file": file})
        uploaded = await self._call("POST", "/files", form.read(), form.headers["content-type"])
        with self._understood():
            order = {"input_file_id": uploaded["id"], "endpoint": endpoint, "completion_window": "24h"}
        try:
            created = await self._call("POST", self._path, wire.dumps(order | {"metadata": {"fanfold": tag}}))
        except DriverError as error:
            # After a transient error the batch may exist, and need its file.
            if error.fault != "transient":
                with suppress(DriverError):
                    await self._delete(f"/files/{quote(str(order['input_file_id']))}")
            raise
        with self._understood():
            return wire.string(created["id"])

    async def find(
        self, tag: str, custom_ids: Collection[str], since: float, *, known: Collection[str] = ()
    ) -> Found | None:
        async for shown in self._recent(since):
            with self._understood():
                if wire.table(shown, "metadata").get("fanfold") == tag and shown["id"] not in known:
                    return Found(shown["id"], confirmed=True)
        return None

    async def responses(self, batch_id: str) -> AsyncGenerator[tuple[str, Any]]:
        shown = await self._show(batch_id)
        with self._understood():
            paths = [
                f"/files/{quote(shown[key])}/content" for key in ("output_file_id", "error_file_id") if shown.get(key)
            ]
        for path in paths:
            async with aclosing(self._lines(path)) as results:
                async for line in results:
                    with self._understood():
                        result = line["custom_id"], self._response(line)
                    yield result

    def _response(self, line: Any) -> Any:
        if response := line.get("response"):
            status, body = response["status_code"], response.get("body")
            return body if status == 200 else self._channel.failure(int(status), body or line, {})
        kind = self._NOT_RUN.get(wire.table(line, "error").get("code", ""))
        return _not_run(kind) if kind else self._channel.failure(None, line, {})

    def _state(self, shown: Any) -> BatchState:
        status, counts = shown["status"], wire.table(shown, "request_counts")
        total, succeeded, failed = (wire.tokens(counts, name) or 0 for name in ("total", "completed", "failed"))
        error = None
        if status == "failed":
            first = (wire.table(shown, "errors").get("data") or [{"message": "the batch failed"}])[0]
            error = self._channel.failure(400, first, {})
        ended = status in ("completed", "failed", "expired", "cancelled")
        return BatchState(shown["id"], status, ended, total, succeeded, failed, error)

    def _created(self, shown: Any) -> float:
        return float(shown["created_at"])

    def _kept(self, shown: Any) -> list[str]:
        with self._understood():
            files = [shown.get(f"{name}_file_id") for name in ("input", "output", "error")]
            return [f"/files/{quote(file)}" for file in files if file]


class AnthropicBatches(Batches):
    vendor = "anthropic"
    most_requests = 100_000
    most_bytes = 256_000_000
    _path = "/v1/messages/batches"
    _after = "after_id"

    async def submit(self, items: Sequence[Item], tag: str) -> str:
        requests = [b'{"custom_id":%b,"params":%b}' % (wire.dumps(custom_id), body) for custom_id, body in items]
        created = await self._call("POST", self._path, b'{"requests":[%b]}' % b",".join(requests))
        with self._understood():
            return wire.string(created["id"])

    async def find(
        self, tag: str, custom_ids: Collection[str], since: float, *, known: Collection[str] = ()
    ) -> Found | None:
        # A batch carries no tag here, and shows its custom ids only once it has ended.
        possible = None
        async for shown in self._recent(since):
            with self._understood():
                state = self._state(shown)
            if state.total != len(custom_ids) or state.id in known:
                continue
            if not state.ended:
                possible = Found(state.id, confirmed=False)
                continue
            async with aclosing(self.responses(state.id)) as responses:
                first = await anext(responses, None)
            if first and first[0] in custom_ids:
                return Found(state.id, confirmed=True)
        return possible

    async def responses(self, batch_id: str) -> AsyncGenerator[tuple[str, Any]]:
        # Not the batch's `results_url`: the key goes only to the configured server.
        async with aclosing(self._lines(f"{self._path}/{quote(batch_id)}/results")) as results:
            async for line in results:
                with self._understood():
                    result = line["custom_id"], self._response(line["result"])
                yield result

    def _response(self, result: Any) -> Any:
        if result["type"] == "succeeded":
            return result["message"]
        if result["type"] == "errored":
            return self._channel.failure(None, result["error"], {})
        return _not_run("cancelled" if result["type"] == "canceled" else "expired")

    def _state(self, shown: Any) -> BatchState:
        status, counts = shown["processing_status"], shown["request_counts"]
        total, succeeded = sum(counts.values()), counts["succeeded"]
        failed = total - succeeded - counts["processing"]
        return BatchState(shown["id"], status, status == "ended", total, succeeded, failed)

    def _created(self, shown: Any) -> float:
        return datetime.fromisoformat(shown["created_at"]).timestamp()

    def _kept(self, shown: Any) -> list[str]:
        with self._understood():
            return [f"{self._path}/{quote(shown['id'])}"]
