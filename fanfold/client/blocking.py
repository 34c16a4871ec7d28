"""The client for code that is not async. It also works inside a notebook, since it has an event loop of its own."""

from __future__ import annotations

import weakref
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from fanfold.client.connection import AsyncClient, JobSource
from fanfold.client.handle import AsyncJobHandle
from fanfold.client.results import RowResult
from fanfold.client.status import JobStatus
from fanfold.core.blocking import LoopThread

Item = TypeVar("Item")


async def _connect(redis_url: str | None) -> AsyncClient:
    return AsyncClient(redis_url)


async def _next(items: AsyncIterator[Item]) -> Item | None:
    return await anext(items, None)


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

    def submit(
        self,
        job: JobSource,
        rows: Any = None,
        *,
        model: str | None = None,
        inputs: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> JobHandle:
        """See `AsyncClient.submit`."""
        submission, report = self._client._prepare(job, rows, model, inputs, options)
        try:
            self._run(submission.open())
            # The rows are read on the caller's thread, to which a database cursor may be tied.
            for page in submission.pages():
                self._run(submission.put(page))
            handle = self._run(self._client._seal(submission))
        except BaseException:
            self._run(self._client._abandon(submission))
            raise
        handle.notes += report.notes
        return JobHandle(self, handle)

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

    def results(self) -> Iterator[RowResult]:
        pages = self._handle._pages()
        while (page := self._run(_next(pages))) is not None:
            yield from page

    def write(self, path: str | Path, *, keep: Sequence[str] = ()) -> list[str]:
        return self._run(self._handle.write(path, keep=keep))

    def table(self, kind: Literal["pandas", "polars", "arrow"] = "pandas", *, keep: Sequence[str] = ()) -> Any:
        return self._run(self._handle.table(kind, keep=keep))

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
