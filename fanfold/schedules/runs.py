"""One claimed slot, from reading its input to writing its output.

A scheduler may be killed or frozen between any two writes, and another goes on from what the store holds:

1. The rows are staged under a new job id. A staged job is not listed, never runs, and expires.
2. That id is put in the run by compare-and-set. Only the scheduler that wins may seal its job.
3. The job is sealed. Whoever finds an id that is not sealed disowns it by compare-and-set, and then deletes the
   staged job, so that it never can be.
4. When the job has ended, the output is written, its rows are entered as seen, and the run is closed.
   Each of these can be repeated.
"""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Callable
from typing import Any

from fanfold.client.connection import AsyncClient
from fanfold.client.destination import write_reduced
from fanfold.client.draft import Draft
from fanfold.client.errand import Errand
from fanfold.client.status import JobStatus, timestamp
from fanfold.client.submission import Submission
from fanfold.core.errors import InputError, JobNotFound, StoreError
from fanfold.schedules.destinations import fill, make_folders, stand_ins
from fanfold.schedules.seen import SeenRows
from fanfold.schedules.state import CUT_SHORT, NOTHING_NEW, Run, Schedule, ScheduleTable
from fanfold.store.types import FINISHED, JobRecord

BUDGET_REACHED = "It reached its budget. The rest is left to the schedule's next slot."
_BUDGET_TOO_SMALL = (
    "It reached its budget before anything could be sent, so the schedule makes no progress. "
    "Raise --budget with `fanfold schedule add --replace`, or lower the job's maxTokens."
)
_MOST_TRIES = 5
_RETRY_SECONDS = 2.0

log = logging.getLogger("fanfold")


class Superseded(Exception):
    """Someone else has changed the run or removed its schedule. The next look starts from what they left."""


def has_ended(job: JobRecord) -> bool:
    return job.status in FINISHED or (job.status == "paused" and job.reason_kind == "budget")


def prepare(client: AsyncClient, schedule: Schedule, slot: float, errand: Errand) -> Draft:
    """On the errand's thread: load and check the job of one slot."""
    definition = schedule.definition
    draft = definition.draft(client.settings, errand)
    draft.name, draft.distinct = schedule.name, f"{schedule.id} {slot!r}"
    draft.write_to(stand_ins(schedule, slot))
    if definition.budget is not None and not definition.cache:
        # The answers of rows that a budget left half done must reach the next run, and no run after it has caught up.
        draft.options = draft.options.changed(cache=True)
        draft.cache_scope = f"{schedule.id} {schedule.cut_short_since or slot!r}"
    return draft


class SlotRun:
    def __init__(self, client: AsyncClient, schedule: Schedule, slot: float, clock: Callable[[], float]) -> None:
        self.errand = Errand()
        self._client = client
        self._table = ScheduleTable(client)
        self._schedule = schedule
        self._slot = slot
        self._clock = clock
        self._where = {"where": {"schedule": schedule.name, "slot": self._local(slot)}}

    async def advance(self) -> None:
        """Do whatever the run is ready for. Raises Superseded."""
        run = await self._read()
        job = await self._client.record(run.job) if run.job else None
        if job is None and run.sealed:
            await self._close(run.job, "failed", "Its job was deleted before the output was written.", job=run.job)
        elif job is None:
            await self._start(run)
        elif has_ended(job):
            await self._finish(job)
        elif not run.sealed:
            await self._update(run.job, sealed=True)

    # Starting

    async def _start(self, run: Run) -> None:
        run.job, run.disowned, run.tries = "", run.job or run.disowned, run.tries + 1
        if not await self._table.save(self._schedule):
            raise Superseded
        if run.disowned:
            await self._client.discard(run.disowned)
        if self._schedule.is_removed:
            await self._close("", "cancelled", "The schedule was removed before this run had started.")
            return
        if run.tries > _MOST_TRIES:
            await self._close("", "failed", f"A scheduler was stopped {_MOST_TRIES} times while it started this run.")
            return
        seen = self._seen()
        async with contextlib.AsyncExitStack() as stack:
            try:
                draft = await self.errand.run(lambda: self._draft(seen))
                submission = await stack.enter_async_context(Submission(self._client, draft))
            except Exception as error:
                # Not even a fault of our own may stop the other schedules, or bring this slot round for ever.
                if not isinstance(error, InputError | StoreError):
                    log.exception("The run could not start.", extra=self._where)
                await self._close("", "failed", str(error) or repr(error))
                return
            self._tell(draft.report.notes)
            if draft.total or not self._schedule.definition.only_new:
                await self._seal(submission, seen.given_up)
            else:
                await self._close("", NOTHING_NEW, "", givenUp=seen.given_up)

    def _draft(self, seen: SeenRows) -> Draft:
        definition, draft = self._schedule.definition, prepare(self._client, self._schedule, self._slot, self.errand)
        if definition.remembers_rows:
            limit = definition.limit if definition.only_new else None
            draft.rows = seen.unseen(draft.rows or (), draft.id, limit, self.errand)
        return draft

    async def _seal(self, submission: Submission, given_up: int) -> None:
        draft = submission.draft
        await self._update("", job=draft.id, given_up=given_up)
        try:
            handle = await submission.seal()
        except InputError as error:
            await self._close(draft.id, "failed", str(error))
        else:
            await self._update(draft.id, job=handle.id, sealed=True)
            log.info("Started job %s. Rows: %s.", handle.id, f"{draft.total:,}", extra=self._where)

    # Finishing

    async def _finish(self, job: JobRecord) -> None:
        handle, began = self._client.job(job.id), time.monotonic()
        if job.status == "paused":
            # It may have been resumed meanwhile, and have ended.
            with contextlib.suppress(InputError):
                await handle.cancel(BUDGET_REACHED)
        try:
            status = await handle.status()
            if status.status not in FINISHED:
                return
            written = await self._deliver(status)
        except JobNotFound:
            await self._update(job.id, sealed=True)
        except (Superseded, StoreError):
            raise
        except Exception as error:
            # The answers are paid for, so the run stays open until they are written.
            if str(error) != (await self._read()).trouble:
                log.error("%s", error, exc_info=not isinstance(error, InputError), extra=self._where)
            pause = max(_RETRY_SECONDS, 10 * (time.monotonic() - began))
            await self._update(job.id, sealed=True, trouble=str(error) or repr(error), not_before=self._clock() + pause)
        else:
            outcome, reason = status.status, status.reason
            if reason == BUDGET_REACHED:
                outcome = CUT_SHORT
                has_gone_on = status.cost or 0 < status.rows.ok + status.rows.failed < status.rows.total
                reason = reason if has_gone_on else _BUDGET_TOO_SMALL
            facts = {"job": job.id, "rows": status.rows._asdict(), "cost": status.cost, "out": written}
            await self._close(job.id, outcome, reason, **facts)

    async def _deliver(self, status: JobStatus) -> str | None:
        """Gives the path that was written."""
        definition, errand, written = self._schedule.definition, self.errand, None
        ran_out, is_cut_short = status.status != "cancelled", status.reason == BUDGET_REACHED
        is_kept = definition.only_new or is_cut_short
        if definition.out and (ran_out or (is_kept and status.rows.ok + status.rows.failed)):
            written = await self._path(definition.out, status.id)
            # A scheduler that was frozen meanwhile must not replace a later run's output.
            notes = await self._client.job(status.id).write(
                written,
                keep=definition.keep or (),
                adding=definition.remembers_rows,
                last_check=self._read,
                errand=errand,
            )
            self._tell(notes)
        if definition.reduce_out and status.metadata.get("reduced"):
            path = await self._path(definition.reduce_out, status.id)
            self._tell(await errand.run(lambda: write_reduced(status, path)))
        await self._read()
        if is_kept and not self._schedule.is_removed:
            await self._seen().enter(status.id, errand.advance)
        elif ran_out:
            await self._seen().forget()
        return written

    async def _path(self, template: str, job: str) -> str:
        path = fill(template, self._schedule, self._slot, job)
        await self.errand.run(lambda: make_folders(path))
        return path

    def _tell(self, notes: list[str]) -> None:
        for note in notes:
            log.info("%s", note, extra=self._where)

    # The run's record

    def _seen(self) -> SeenRows:
        return SeenRows(self._client, self._schedule.id, self._schedule.definition.id_column)

    def _local(self, instant: float) -> str:
        return self._schedule.definition.timing.local(instant).isoformat(timespec="seconds")

    async def _read(self, job: str | None = None) -> Run:
        """The run as it is now, which must still name this `job`."""
        schedule = await self._table.latest(self._schedule)
        run = schedule.run(self._slot) if schedule else None
        if schedule is None or run is None or job not in (None, run.job):
            raise Superseded
        self._schedule = schedule
        return run

    async def _update(self, named: str, **changes: Any) -> None:
        while True:
            run = await self._read(named)
            for name, value in changes.items():
                setattr(run, name, value)
            if await self._table.save(self._schedule):
                return

    async def _close(self, named: str, status: str, reason: str, **facts: Any) -> None:
        while True:
            run = await self._read(named)
            result = {
                "slot": self._local(run.slot),
                "status": status,
                "reason": reason,
                "endedAt": timestamp(self._clock()),
            }
            absent = {"job": None, "rows": None, "cost": 0.0, "out": None, "givenUp": run.given_up}
            self._schedule.close(run, {**result, **absent, **facts})
            if await self._table.save(self._schedule):
                break
        level = {"failed": logging.ERROR, NOTHING_NEW: logging.DEBUG}.get(status, logging.INFO)
        counts = facts.get("rows") and "Rows: {ok:,} ok, {failed:,} failed, of {total:,}.".format_map(facts["rows"])
        told = (f"Run ended: {status}.", reason, counts, facts.get("out") and f"Wrote {facts['out']}")
        log.log(level, "%s", " ".join(filter(None, told)), extra=self._where)
