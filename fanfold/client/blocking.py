"""The client for code that is not async. It also works inside a notebook, since it has an event loop of its own."""

from __future__ import annotations

import asyncio
import concurrent.futures
import queue
import weakref
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from fanfold.client.comparison import Comparison
from fanfold.client.connection import AsyncClient
from fanfold.client.deployment import Deployment
from fanfold.client.draft import Draft, JobSource
from fanfold.client.errand import next_of
from fanfold.client.estimate import Estimate, estimate
from fanfold.client.handle import AsyncJobHandle
from fanfold.client.results import RowResult
from fanfold.client.status import JobStatus
from fanfold.client.submission import start
from fanfold.core.blocking import LoopThread

Result = TypeVar("Result")


async def _connect(redis_url: str | None) -> AsyncClient:
    return AsyncClient(redis_url)


def _close(thread: LoopThread, client: AsyncClient) -> None:
    thread.close(after=client.close())


class Client:
    """`AsyncClient`, blocking. Embedded jobs run in the background until they end or the client is closed."""

    def __init__(self, redis_url: str | None = None) -> None:
        self._thread = LoopThread()
        self._run = self._thread.run
        try:
            self._client = self._run(_connect(redis_url))
        except BaseException:
            self._thread.close()
            raise
        self._close = weakref.finalize(self, _close, self._thread, self._client)

    def submit(self, job: JobSource, rows: Any = None, **options: Any) -> JobHandle:
        """See `AsyncClient.submit`."""
        return JobHandle(self, self._reading_here(start, job, rows, options))

    def estimate(self, job: JobSource, rows: Any = None, **options: Any) -> Estimate:
        """See `AsyncClient.estimate`."""
        return self._reading_here(estimate, job, rows, options)

    def compare(self, first: str, second: str | None = None, **options: Any) -> Comparison:
        """See `AsyncClient.compare`."""
        return self._run(self._client.compare(first, second, **options))

    def _reading_here(
        self,
        act: Callable[[Deployment, Draft], Coroutine[Any, Any, Result]],
        job: JobSource,
        rows: Any,
        options: Mapping[str, Any],
    ) -> Result:
        """The rows are read on the caller's thread, to which a database cursor may be tied."""
        asked: queue.SimpleQueue[tuple[Callable[[], Any], concurrent.futures.Future[Any]] | None] = queue.SimpleQueue()

        async def reader(read: Callable[[], Any]) -> Any:
            asked.put((read, answer := concurrent.futures.Future[Any]()))
            return await asyncio.wrap_future(answer)

        draft = self._client._draft(job, rows, options, reader)
        acting = asyncio.run_coroutine_threadsafe(act(self._client, draft), self._thread.loop)
        acting.add_done_callback(lambda _: asked.put(None))
        try:
            for read, answer in iter(asked.get, None):
                try:
                    answer.set_result(read())
                except Exception as error:  # noqa: BLE001 - raised again below, once the staged rows are removed
                    answer.set_exception(error)
            return acting.result()
        finally:
            # Only an interrupt leaves it unfinished.
            acting.cancel()

    def job(self, job_id: str) -> JobHandle:
        return JobHandle(self, self._client.job(job_id))

    def jobs(self, *, offset: int = 0, limit: int = 100) -> list[JobStatus]:
        return self._run(self._client.jobs(offset=offset, limit=limit))

    def workers(self) -> list[dict[str, Any]]:
        return self._run(self._client.workers())

    def clear_cache(self) -> int:
        return self._run(self._client.clear_cache())

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class JobHandle:
    """`AsyncJobHandle`, blocking."""

    def __init__(self, client: Client, handle: AsyncJobHandle) -> None:
        self.id = handle.id
        self._client = client
        self._run = client._thread.run
        self._handle = handle

    @property
    def notes(self) -> list[str]:
        return self._handle.notes

    def status(self) -> JobStatus:
        return self._run(self._handle.status())

    def wait(
        self, timeout: float | None = None, *, on_progress: Callable[[JobStatus], None] | None = None
    ) -> JobStatus:
        return self._run(self._handle.wait(timeout, on_progress=on_progress))

    def results(self, step: str | None = None) -> Iterator[RowResult]:
        pages = self._handle.pages(step)
        while (page := self._run(next_of(pages))) is not None:
            yield from page

    def write(self, path: str | Path, *, keep: Sequence[str] = (), step: str | None = None) -> list[str]:
        return self._run(self._handle.write(path, keep=keep, step=step))

    def table(
        self,
        kind: Literal["pandas", "polars", "arrow"] = "pandas",
        *,
        keep: Sequence[str] = (),
        step: str | None = None,
    ) -> Any:
        return self._run(self._handle.table(kind, keep=keep, step=step))

    def pending_tool_calls(self) -> list[dict[str, Any]]:
        return self._run(self._handle.pending_tool_calls())

    def pause(self) -> None:
        self._run(self._handle.pause())

    def cancel(self) -> None:
        self._run(self._handle.cancel())

    def resume(self, *, tool_results: Mapping[str, Any] | None = None, **options: Any) -> None:
        self._run(self._handle.resume(tool_results=tool_results, **options))

    def retry(self, *, query: Mapping[str, Any] | None = None, **options: Any) -> None:
        self._run(self._handle.retry(query=query, **options))

    def delete(self) -> None:
        self._run(self._handle.delete())
