"""Following and controlling one job."""

from __future__ import annotations

import asyncio
import dataclasses
import shlex
import warnings
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from fanfold.client.budget import budget_notes, check_priced, uncounted_notes
from fanfold.client.deployment import Deployment
from fanfold.client.errand import Errand
from fanfold.client.input_rows import input_rows
from fanfold.client.results import KEEP_AFTER_REDUCE, Results, RowResult
from fanfold.client.status import JobStatus, find_job, is_settled, read_status, read_tool_calls
from fanfold.core import codec
from fanfold.core.errors import InputError
from fanfold.core.options import Changes, Controls, Limits
from fanfold.core.usage import to_picodollars
from fanfold.documents.read.rows import InputRow
from fanfold.documents.write.output import check_carry, open_output
from fanfold.drivers.options import check_options
from fanfold.drivers.providers import check_model_name, open_driver
from fanfold.engine.host.plan import Plan
from fanfold.engine.run.tool_results import match_results
from fanfold.store.types import FINISHED, NO_BUDGET, JobRecord, Terms

ROOTS = "roots"
"""The record of a job's input folders, from which `{path}` in an output is counted."""


def limited(limits: Limits, controls: Controls, budget: int, max_failure_rate: float) -> Terms:
    """What the store keeps of a job's limits, once those that are given have replaced the present ones."""
    return Terms.of(
        controls.under(limits),
        budget if limits.budget is None else to_picodollars(limits.budget),
        max_failure_rate if limits.max_failure_rate is None else limits.max_failure_rate,
    )


class AsyncJobHandle:
    def __init__(self, client: Deployment, job_id: str, index: Any = None) -> None:
        """`index` labels the rows, if they came from a pandas frame."""
        self.id = job_id
        self._index = index
        self.notes: list[str] = []
        """What the user should know about the latest submission or control, in sentences."""
        self._client = client
        self._store = client._store

    async def status(self, *, with_result: bool = True) -> JobStatus:
        await self._client.hosting.count_crashes()
        return await read_status(self._store, self.id, with_result=with_result)

    async def wait(
        self, timeout: float | None = None, *, on_progress: Callable[[JobStatus], None] | None = None
    ) -> JobStatus:
        """Wait until the job has ended or paused and its bill is settled. Raises TimeoutError after `timeout` seconds.

        Embedded, this runs the job if this client is not running it yet.
        """
        client, store = self._client, self._store
        with client._watching(self.id) as changed:
            async with asyncio.timeout(timeout):
                with store.waiting_out_outages():
                    record = await find_job(store, self.id)
                    while (
                        await client.keep_running(record, changed.set)
                        or record.status == "running"
                        or not is_settled(record)
                    ):
                        await client.find_lost_calls()
                        if on_progress:
                            on_progress(await read_status(store, self.id, with_result=False))
                        await client._until_news(changed)
                        changed.clear()
                        record = await find_job(store, self.id)
                    return await read_status(store, self.id)

    async def results(self, step: str | None = None) -> AsyncIterator[RowResult]:
        """The records that have ended, in input order: the last step's, or those of an earlier `step`."""
        async for page in self.pages(step):
            for result in page:
                yield result

    async def _results(self, step: str | None) -> Results:
        return await Results.of(self._store, await find_job(self._store, self.id), step)

    async def pages(self, step: str | None = None, *, with_inputs: bool = False) -> AsyncIterator[list[RowResult]]:
        """The results, some at a time."""
        async for page in (await self._results(step)).pages(with_inputs=with_inputs):
            yield page
        # A job that was deleted meanwhile must not pass for one with fewer rows.
        await find_job(self._store, self.id)

    async def row_statuses(self, positions: Sequence[int]) -> list[str]:
        """ok, failed or pending. Here a row is ok only once the groups that it went into are too."""
        return await (await input_rows(self._store, await find_job(self._store, self.id))).statuses(positions)

    async def shortfall(self, status: JobStatus, step: str | None = None) -> str:
        """Why the results of this step, or of the last, may not be all of them. Empty if they are."""
        rows, results = status.rows, await self._results(step)
        if results.outline.is_plain or not results.stage or status.status == "succeeded":
            ended = rows.ok + rows.failed
            return f"only {ended:,} of its {rows.total:,} rows had ended." if ended < rows.total else ""
        *earlier, own = status.steps[: None if results.step is None else results.step + 1]
        further = [each.name for each in earlier if each.out and not own.out]
        advice = f" To read an earlier step, name it: --step {shlex.quote(further[-1])}" if further else ""
        return f"step '{own.name}' had given {own.out:,} records so far.{advice}"

    async def check_keep(self, keep: Sequence[str], step: str | None = None) -> None:
        """Refuse a column that the input lacks, or a step that the job lacks."""
        if not (await self._results(step)).has_input and keep:
            raise InputError(KEEP_AFTER_REDUCE)
        if isinstance(keep, str):
            raise InputError(f"keep is a list of columns: keep=[{keep!r}].")
        if keep and (await find_job(self._store, self.id)).total:
            [(stored, _)] = await self._store.load_rows(self.id, [0])
            if stored and (fields := codec.decode(stored)["fields"]):
                check_carry(keep, InputRow(0, fields, "The first row"))

    async def write(
        self,
        path: str | Path,
        *,
        keep: Sequence[str] = (),
        step: str | None = None,
        adding: bool = False,
        last_check: Callable[[], Coroutine[Any, Any, object]] | None = None,
        errand: Errand | None = None,
    ) -> list[str]:
        """Write the results in the format that the extension names, with the input's columns `keep`. Gives notes.

        With `adding`, a folder keeps the files of other rows. Nothing appears at `path` if `last_check` raises.
        """
        await self.check_keep(keep, step)
        stored, thread = await self._client.records(ROOTS, job=self.id).get(ROOTS), errand or Errand()

        def write() -> list[str]:
            with open_output(path, carry=keep, roots=codec.decode(stored) if stored else (), adding=adding) as output:
                for page in thread.pull(self.pages(step, with_inputs=output.needs_inputs)):
                    for result in page:
                        output.write(result.to_json(), result.input)
                if last_check:
                    thread.call(last_check)
            return output.notes

        return await thread.run(write)

    async def table(
        self,
        kind: Literal["pandas", "polars", "arrow"] = "pandas",
        *,
        keep: Sequence[str] = (),
        step: str | None = None,
    ) -> Any:
        """The results as a table, with `data` as columns. A pandas table has the index of the submitted frame."""
        from fanfold.documents.frames import to_table

        await self.check_keep(keep, step)
        status = await self.status(with_result=False)
        results = [result async for page in self.pages(step, with_inputs=bool(keep)) for result in page]
        if shortfall := await self.shortfall(status, step):
            warnings.warn(
                f"Job {self.id} has not run to its end, so the table is not whole: "
                f"{shortfall}{' Call wait() first.' * (status.status in ('queued', 'running'))}",
                stacklevel=2,
            )
        table = to_table((result.to_json(keep) for result in results), kind)
        if kind == "pandas" and self._index is not None and (await self._results(step)).has_input:
            index = self._index[[result.position for result in results]]
            # pandas refuses to merge on a name that both a column and a level have.
            table.index = index.set_names([None if name in table.columns else name for name in index.names])
        return table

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

    async def cancel(self, reason: str = "It was cancelled by request.") -> None:
        """End the job for good. Its results so far stay available."""
        record = await find_job(self._store, self.id)
        if record.status != "cancelled" and not await self._store.cancel_job(self.id, reason):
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
        await self._configure(record, Changes.parse(options))
        await asyncio.gather(*(self._store.answer(self.id, "tool", *answer) for answer in answers.items()))
        await self._store.resume_job(self.id)
        await self._client.keep_running(await find_job(self._store, self.id))

    async def retry(self, *, query: Mapping[str, Any] | None = None, **options: Any) -> None:
        """Run the failed rows again, keeping every good answer. `query` overrides options such as maxTokens."""
        check_options(query or {})
        record = await find_job(self._store, self.id)
        if record.status in ("running", "cancelled"):
            raise self._cannot("retried", record)
        if record.status == "succeeded" and not (record.failed or await self._store.causes(self.id)):
            self.notes = [f"Job {self.id} has no failed rows."]
            return
        await self._configure(record, Changes.parse(options), query)
        if not await self._store.retry_job(self.id):
            raise self._cannot("retried", await find_job(self._store, self.id))
        await self._client.keep_running(await find_job(self._store, self.id))

    async def delete(self) -> None:
        """Stop the job, and remove its rows, results, usage and cached answers."""
        record = await find_job(self._store, self.id)
        await self._store.delete_job(self.id)
        await self._client.hosting.cancel_batches(record)

    async def _configure(self, record: JobRecord, limits: Changes, query: Mapping[str, Any] | None = None) -> None:
        self.notes = []
        if limits.model is not None:
            check_model_name(limits.model)
            if not self._store.on_cluster:
                open_driver(limits.model, self._client.settings)
            if limits.budget is not None or record.budget != NO_BUDGET:
                check_priced([limits.model], self._client.settings)
        if limits.budget is not None and record.budget == NO_BUDGET:
            plan = Plan.decode(await self._store.spec(self.id))
            check_priced(plan.model_names, self._client.settings)
            self.notes = budget_notes(plan, query or {}) + await uncounted_notes(self._store, record)
        controls = Controls.decode(record.controls)
        controls = dataclasses.replace(controls, query={**controls.query, **(query or {})})
        await self._store.configure_job(self.id, limited(limits, controls, record.budget, record.max_failure_rate))

    def _cannot(self, done: str, record: JobRecord) -> InputError:
        advice = {
            "running": "Wait for it, or pause it first.",
            "paused": f"Resume it first: fanfold resume {self.id}",
            "cancelled": "Run it again: answers that are in the cache are not paid for twice.",
        }
        state = f"is {record.status}" if record.status in advice else "has ended"
        return InputError(f"Job {self.id} {state}, so it cannot be {done}. {advice.get(record.status, '')}".rstrip())
