"""Following and controlling one job."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from fanfold.client.budget import budget_notes, check_priced, uncounted_notes
from fanfold.client.options import RunOptions
from fanfold.client.results import RowResult, result_pages
from fanfold.client.status import JobStatus, find_job, read_status, read_tool_calls
from fanfold.core import codec
from fanfold.core.errors import InputError
from fanfold.documents.read.rows import Row
from fanfold.documents.write.output import carried, check_carry, open_output
from fanfold.drivers.options import check_options
from fanfold.engine.host.plan import Plan
from fanfold.engine.run.tool_results import match_results
from fanfold.store.types import FINISHED, NO_BUDGET, JobRecord

if TYPE_CHECKING:
    from fanfold.client.connection import AsyncClient

_LOOK_SECONDS = 0.25


class AsyncJobHandle:
    def __init__(self, client: AsyncClient, job_id: str) -> None:
        self.id = job_id
        self.notes: list[str] = []
        """What the user should know about the latest submission or control, in sentences."""
        self._client = client
        self._store = client._store

    async def status(self) -> JobStatus:
        await self._client.hosting.count_crashes()
        return await read_status(self._store, self.id)

    async def wait(
        self, timeout: float | None = None, *, on_progress: Callable[[JobStatus], None] | None = None
    ) -> JobStatus:
        """Wait until the job has ended or paused and its bill is settled. Raises TimeoutError after `timeout` seconds.

        Embedded, this runs the job if this client is not running it yet.
        """
        store, changed = self._store, asyncio.Event()
        await find_job(store, self.id)
        stop_listening = store.listen(lambda news: changed.set() if news == self.id else None)
        try:
            async with asyncio.timeout(timeout):
                with store.waiting_out_outages():
                    await self._follow(changed, on_progress)
                    return await read_status(store, self.id)
        finally:
            stop_listening()

    async def _follow(self, changed: asyncio.Event, on_progress: Callable[[JobStatus], None] | None) -> None:
        store, last_reaped, lease_seconds = self._store, time.monotonic(), self._client.settings.lease_seconds
        while True:
            changed.clear()
            record = await find_job(store, self.id)
            is_running_here = await self._client._keep_running(record, changed.set)
            if record.status != "running" and not is_running_here and self._is_settled(record):
                return
            if time.monotonic() - last_reaped > min(1, lease_seconds / 4):
                # With no worker left, nobody else would find that the calls in flight are lost.
                await store.reap(lease_seconds)
                last_reaped = time.monotonic()
            if on_progress:
                on_progress(await read_status(store, self.id, with_result=False))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_SECONDS):
                    await changed.wait()

    @staticmethod
    def _is_settled(record: JobRecord) -> bool:
        return not record.running and (not record.in_flight or bool(record.batch_asks))

    async def results(self) -> AsyncIterator[RowResult]:
        """The rows that have ended, in input order."""
        async for page in self._pages():
            for result in page:
                yield result

    async def _pages(self, *, with_inputs: bool = False) -> AsyncIterator[list[RowResult]]:
        record = await find_job(self._store, self.id)
        async for page in result_pages(self._store, self.id, 0, record.total, with_inputs=with_inputs):
            yield page
        # A job that was deleted meanwhile must not pass for one with fewer rows.
        await find_job(self._store, self.id)

    async def _check_keep(self, keep: Sequence[str]) -> None:
        if isinstance(keep, str):
            raise InputError(f"keep is a list of columns: keep=[{keep!r}].")
        if keep and (await find_job(self._store, self.id)).total:
            [(stored, _)] = await self._store.load_rows(self.id, [0])
            if stored and (fields := codec.decode(stored)["fields"]):
                check_carry(keep, Row(0, fields, "The first row"))

    async def write(self, path: str | Path, *, keep: Sequence[str] = ()) -> list[str]:
        """Write the results in the format that the extension names, with the input's columns `keep`. Gives notes."""
        await self._check_keep(keep)
        with open_output(path, carry=keep) as output:
            async for page in self._pages(with_inputs=output.needs_inputs):
                for result in page:
                    output.write(result.to_json(), result.input)
        return output.notes

    async def table(self, kind: Literal["pandas", "polars", "arrow"] = "pandas", *, keep: Sequence[str] = ()) -> Any:
        """The results as a table, with `data` as columns."""
        from fanfold.documents.frames import to_table

        await self._check_keep(keep)
        results = [result async for page in self._pages(with_inputs=bool(keep)) for result in page]
        return to_table(({**each.to_json(), "input": carried(each.input or {}, keep)} for each in results), kind)

    async def pending_tool_calls(self) -> list[dict[str, Any]]:
        await find_job(self._store, self.id)
        return await read_tool_calls(self._store, self.id)

    async def pause(self) -> None:
        """Calls in flight finish and are saved. Nothing new is sent."""
        record = await find_job(self._store, self.id)
        if record.status != "paused" and not await self._store.pause_job(
            self.id, "resume", "It was paused by request."
        ):
            raise self._cannot("paused", await find_job(self._store, self.id))

    async def cancel(self) -> None:
        """End the job for good. Its results so far stay available."""
        record = await find_job(self._store, self.id)
        if record.status != "cancelled" and not await self._store.cancel_job(self.id, "It was cancelled by request."):
            raise self._cannot("cancelled", await find_job(self._store, self.id))
        await self._client.hosting.cancel_batches(record)

    async def resume(self, *, tool_results: Mapping[str, Any] | None = None, **options: Any) -> None:
        """Go on with a job that is paused or was interrupted. `options` are those of `submit` that limit a job."""
        record = await find_job(self._store, self.id)
        if record.status == "cancelled":
            raise self._cannot("resumed", record)
        answers = match_results(await self.pending_tool_calls(), tool_results) if tool_results else {}
        if record.status in FINISHED:
            return
        await self._configure(record, RunOptions.from_keywords(options))
        await asyncio.gather(*(self._store.answer(self.id, "tool", *answer) for answer in answers.items()))
        await self._store.resume_job(self.id)
        await self._client._keep_running(await find_job(self._store, self.id))

    async def retry(self, *, query: Mapping[str, Any] | None = None, **options: Any) -> None:
        """Run the failed rows again, keeping every good answer. `query` overrides options such as maxTokens."""
        check_options(query or {})
        record = await find_job(self._store, self.id)
        if record.status in ("running", "cancelled"):
            raise self._cannot("retried", record)
        if record.status == "succeeded" and not record.failed:
            self.notes = [f"Job {self.id} has no failed rows."]
            return
        await self._configure(record, RunOptions.from_keywords(options), query)
        if not await self._store.retry_job(self.id):
            raise self._cannot("retried", await find_job(self._store, self.id))
        await self._client._keep_running(await find_job(self._store, self.id))

    async def delete(self) -> None:
        """Stop the job, and remove its rows, results, usage and cached answers."""
        record = await find_job(self._store, self.id)
        await self._store.delete_job(self.id)
        await self._client.hosting.cancel_batches(record)

    async def _configure(self, record: JobRecord, options: RunOptions, query: Mapping[str, Any] | None = None) -> None:
        self.notes = []
        if options.budget is not None and record.budget == NO_BUDGET:
            plan = Plan.decode(await self._store.spec(self.id))
            check_priced(plan.model_names, self._client.settings)
            self.notes = budget_notes(plan, query or {}) + await uncounted_notes(self._store, record)
        await self._store.configure_job(self.id, *options.for_job(record, query))

    def _cannot(self, done: str, record: JobRecord) -> InputError:
        advice = {
            "running": "Wait for it, or pause it first.",
            "paused": f"Resume it first: fanfold resume {self.id}",
            "cancelled": "Run it again: answers that are in the cache are not paid for twice.",
        }
        state = f"is {record.status}" if record.status in advice else "has ended"
        return InputError(f"Job {self.id} {state}, so it cannot be {done}. {advice.get(record.status, '')}".rstrip())
