"""The async client. With a Redis URL its jobs run on the workers; without one they run in this process."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from fanfold.client.handle import AsyncJobHandle
from fanfold.client.hosting import Hosting
from fanfold.client.options import RunOptions
from fanfold.client.status import JobStatus, find_job, live_runners, read_status
from fanfold.client.submission import Submission
from fanfold.core.errors import InputError, JobNotFound, StoreError
from fanfold.core.settings import Settings, load_settings
from fanfold.documents.read.rows import ReadOptions, ReadReport, Row, python_rows, read_rows
from fanfold.jobs import load_job
from fanfold.jobs.plugins import load_plugins
from fanfold.store.interface import Store
from fanfold.store.types import JobRecord

JobSource = str | Path | Mapping[str, Any]
_READ_OPTIONS = ("id_column", "limit", "sample", "ids", "encoding", "sheet")


def open_store(settings: Settings) -> Store:
    if settings.redis_url:
        from fanfold.store.redis import RedisStore

        return RedisStore(settings.redis_url.get_secret_value(), settings.namespace)
    from fanfold.store.sqlite import SqliteStore

    return SqliteStore(settings.home.expanduser())


class AsyncClient:
    """Use it within one event loop, and close it: `async with AsyncClient() as client`."""

    def __init__(self, redis_url: str | None = None) -> None:
        self.settings = load_settings(redis_url=redis_url)
        load_plugins(self.settings.plugins)
        self._store = open_store(self.settings)
        self.hosting = Hosting(self._store, self.settings)
        self._notifier = None
        # On a cluster the workers deliver.
        if self.settings.webhook and not self._store.on_cluster:
            from fanfold.client.notices import Notifier

            self._notifier = Notifier(self._store, self.settings.webhook)

    async def submit(
        self,
        job: JobSource,
        rows: Any = None,
        *,
        model: str | None = None,
        inputs: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> AsyncJobHandle:
        """Start a job, or continue the unfinished one with the same content.

        `job` is a job file's path or content. `rows` is an iterable of dicts, a table, or one or more paths.
        `inputs` sets named values. The `options` are the flags of `fanfold run`: concurrency, rpm, tpm, budget,
        priority, max_failure_rate, cache, batch, id_column, limit, sample, ids, encoding and sheet.
        """
        submission, report = self._prepare(job, rows, model, inputs, options)
        handle = await self._submit(submission)
        handle.notes += report.notes
        return handle

    def job(self, job_id: str) -> AsyncJobHandle:
        return AsyncJobHandle(self, job_id)

    async def jobs(self, *, offset: int = 0, limit: int = 100) -> list[JobStatus]:
        """Newest first, without their outputs."""

        async def status(job_id: str) -> JobStatus | None:
            with contextlib.suppress(JobNotFound):
                return await read_status(self._store, job_id, with_result=False)
            return None

        await self.hosting.count_crashes()
        found = await asyncio.gather(*map(status, await self._store.job_ids(offset, limit)))
        return [each for each in found if each]

    async def workers(self) -> list[dict[str, Any]]:
        """The live workers, each with its `host`, `pid`, `slots`, calls `inFlight` and `rows` held."""
        shown = ("id", "host", "pid", "slots", "inFlight", "rows", "stopping", "started")
        runners = sorted(await live_runners(self._store), key=lambda runner: runner["started"])
        return [{name: runner[name] for name in shown} for runner in runners]

    async def clear_cache(self) -> int:
        """Gives the number of answers removed."""
        return await self._store.clear_cache()

    async def close(self) -> None:
        """Embedded jobs stop once their calls in flight are saved. Submit or resume them to go on."""
        try:
            await self.hosting.drain(self.settings.grace_seconds)
            if self._notifier:
                await self._notifier.close()
        finally:
            await self._store.close()

    async def __aenter__(self) -> Self:
        if self._notifier:
            self._notifier.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _prepare(
        self,
        source: JobSource,
        rows: Any,
        model: str | None,
        inputs: Mapping[str, Any] | None,
        options: Mapping[str, Any],
        *,
        paths: bool = False,
    ) -> tuple[Submission, ReadReport]:
        on_cluster = self._store.on_cluster
        run_options = RunOptions.from_keywords({k: v for k, v in options.items() if k not in _READ_OPTIONS})
        reading = ReadOptions(**{k: v for k, v in options.items() if k in _READ_OPTIONS}, extracts_here=not on_cluster)
        job = load_job(
            Path(source) if isinstance(source, str) else source,
            settings=self.settings,
            model=model,
            values=inputs,
            on_cluster=on_cluster,
        )
        report = ReadReport()
        selected = read_rows(rows, reading, report) if paths and rows else _rows(rows, reading, report)
        return Submission(self._store, self.settings, job, selected, run_options), report

    async def _submit(self, submission: Submission) -> AsyncJobHandle:
        try:
            await submission.open()
            for page in submission.pages():
                await submission.put(page)
            return await self._seal(submission)
        except BaseException:
            await self._abandon(submission)
            raise

    async def _abandon(self, submission: Submission) -> None:
        # What cannot be removed now expires by itself.
        with contextlib.suppress(StoreError):
            if await self._store.job(submission.id) is None:
                await submission.abandon()

    async def _seal(self, submission: Submission) -> AsyncJobHandle:
        handle = self.job(await submission.seal())
        self.hosting.use_drivers(handle.id, submission.job.live_drivers)
        record = await find_job(self._store, handle.id)
        if handle.id == submission.id:
            await self._keep_running(record)
        else:
            await handle.resume(**dataclasses.asdict(submission.options))
            done = f"{record.ok + record.failed:,} of {record.total:,} rows are already saved"
            submission.notes.append(f"Continuing job {handle.id}: {done}.")
        handle.notes = list(dict.fromkeys(submission.notes + handle.notes))
        return handle

    async def _keep_running(self, record: JobRecord, on_end: Callable[[], None] | None = None) -> bool:
        """Embedded, see that a running job has a runner in this process. Gives whether it has."""
        if self._notifier:
            self._notifier.start()
        return await self.hosting.keep_running(record, on_end)


def _rows(source: Any, options: ReadOptions, report: ReadReport) -> Iterable[Row] | None:
    if source is None:
        return None
    if isinstance(source, str | Path):
        return read_rows([str(source)], options, report)
    if isinstance(source, Sequence) and source and all(isinstance(each, Path) for each in source):
        return read_rows([str(each) for each in source], options, report)
    if isinstance(source, Sequence) and source and _names_a_file(source[0]):
        raise InputError(
            f"A list of strings is a list of texts, but {source[0]!r} names a file. "
            'To read files, give pathlib.Path objects. To send this as text, give {"text": ...}.'
        )
    return python_rows(source, options)


def _names_a_file(item: Any) -> bool:
    return isinstance(item, str) and len(item) < 1000 and not set("./").isdisjoint(item) and os.path.exists(item)  # noqa: PTH110
