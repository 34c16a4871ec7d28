"""The async client. With a Redis URL its jobs run on the workers; without one they run in this process."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

from fanfold.client.comparison import Comparison, compare
from fanfold.client.deployment import Deployment
from fanfold.client.draft import Draft, JobSource, Reader, read_here
from fanfold.client.estimate import Estimate, estimate
from fanfold.client.handle import AsyncJobHandle
from fanfold.client.status import JobStatus, read_status
from fanfold.client.submission import start
from fanfold.core.errors import JobNotFound
from fanfold.core.options import JobOptions
from fanfold.core.settings import load_settings
from fanfold.jobs.plugins import load_plugins
from fanfold.store.types import JobRecord


class AsyncClient(Deployment):
    """Use it within one event loop, and close it: `async with AsyncClient() as client`."""

    def __init__(self, redis_url: str | None = None) -> None:
        settings = load_settings(redis_url=redis_url)
        load_plugins(settings.plugins)
        super().__init__(settings)
        self._notifier = None
        # On a cluster the workers deliver.
        if settings.webhook and not self.on_cluster:
            from fanfold.client.notices import Notifier

            self._notifier = Notifier(self._store, settings.webhook)

    async def submit(self, job: JobSource, rows: Any = None, **options: Any) -> AsyncJobHandle:
        """Start a job, or continue the unfinished one with the same content.

        `job` is a job file's path or content, or a registered workflow. `rows` is an iterable of dicts, a table, or one
        or more paths. `inputs` sets named values, and `returns` is the answers' pydantic model or JSON Schema.
        The other `options` are the flags of `fanfold run`, such as `model` and `budget`.
        """
        return await start(self, self._draft(job, rows, options))

    async def estimate(self, job: JobSource, rows: Any = None, **options: Any) -> Estimate:
        """What `submit` would send and cost. Nothing is sent, unless `sample` rows are to be run and measured."""
        return await estimate(self, self._draft(job, rows, options))

    async def compare(
        self,
        first: str,
        second: str | None = None,
        *,
        label: str | None = None,
        labels: Any = None,
        id_column: str | None = None,
        out: str | Path | None = None,
    ) -> Comparison:
        """As `fanfold compare`, for one or two jobs' ids. `labels` may be whatever `submit` takes as rows."""
        job_ids = [first] if second is None else [first, second]
        return await compare(self, job_ids, label=label, labels=labels, id_column=id_column, out=out)

    def job(self, job_id: str) -> AsyncJobHandle:
        return AsyncJobHandle(self, job_id)

    async def jobs(self, *, offset: int = 0, limit: int = 100) -> list[JobStatus]:
        """Newest first, without their outputs."""

        async def status(job_id: str) -> JobStatus | None:
            with contextlib.suppress(JobNotFound):
                return await read_status(self._store, job_id, with_result=False)
            return None

        await self.hosting.count_crashes()
        found = await asyncio.gather(*map(status, await self.job_ids(offset, limit)))
        return [each for each in found if each]

    async def workers(self) -> list[dict[str, Any]]:
        """The live workers, each with its `host`, `pid`, `slots`, calls `inFlight` and `rows` held."""
        shown = ("id", "host", "pid", "slots", "inFlight", "rows", "stopping", "started")
        runners = sorted(await self.runners(), key=lambda runner: runner["started"])
        return [{name: runner[name] for name in shown} for runner in runners]

    async def clear_cache(self) -> int:
        """Gives the number of answers removed."""
        return await self._store.clear_cache()

    async def keep_running(self, record: JobRecord, on_end: Callable[[], None] | None = None) -> bool:
        if self._notifier:
            self._notifier.start()
        return await super().keep_running(record, on_end)

    async def close(self) -> None:
        """Embedded jobs stop once their calls in flight are saved. Submit or resume them to go on."""
        try:
            await self.hosting.drain(self.settings.grace_seconds)
            if self._notifier:
                await self._notifier.close()
        finally:
            await super().close()

    async def __aenter__(self) -> Self:
        if self._notifier:
            self._notifier.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _draft(self, job: JobSource, rows: Any, options: Mapping[str, Any], reader: Reader = read_here) -> Draft:
        given = {"values" if name == "inputs" else name: value for name, value in options.items()}
        returns = given.pop("returns", None)
        return Draft(job, rows, JobOptions.parse(given), self.settings, returns=returns, reader=reader)
