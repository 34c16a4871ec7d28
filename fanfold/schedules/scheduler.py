"""The scheduler. Any number may run: there is no leader, and a slot belongs to whoever first writes its claim."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import Callable

from fanfold.client.connection import AsyncClient
from fanfold.client.status import is_settled
from fanfold.core.errors import StoreError
from fanfold.engine.host.duties import Duty
from fanfold.schedules.beat import LOOK_SECONDS, Beat
from fanfold.schedules.heartbeats import end_heartbeats, send_heartbeat
from fanfold.schedules.runs import SlotRun, Superseded, has_ended
from fanfold.schedules.state import Run, Schedule, ScheduleTable
from fanfold.store.types import JobRecord

_MOST_OVERLAPPING = 10
# Without catching up, a slot is given up once it is this late.
_LATE_SECONDS = 60
_TURNS_PER_LEASE, _HEARTBEATS_PER_LEASE = 4, 10

log = logging.getLogger("fanfold")


class Scheduler:
    def __init__(self, client: AsyncClient, clock: Callable[[], float] = time.time) -> None:
        self._id = secrets.token_hex(6)
        self._client = client
        self._table = ScheduleTable(client)
        self._clock = clock
        self._beat = Beat(clock)
        self._lease_seconds = client.settings.lease_seconds
        self._working: dict[str, tuple[SlotRun, asyncio.Task[None]]] = {}
        self._looking = Duty(self._look_and_report, LOOK_SECONDS)
        self._reported = time.monotonic()

    async def serve(self, stop: asyncio.Event, on_ready: Callable[[], None] = lambda: None) -> None:
        """Work until `stop` is set, then give the runs in hand a while to be started or written."""
        await send_heartbeat(self._client, self._id, time.time())
        on_ready()
        with self._client.waiting_out_outages():
            looking, stopping = asyncio.create_task(self._looking.keep()), asyncio.create_task(stop.wait())
            try:
                await asyncio.wait([looking, stopping], return_when=asyncio.FIRST_COMPLETED)
                if looking.done():
                    looking.result()
                looking.cancel()
                if not self._client.outage:
                    await self.settle(self._client.settings.grace_seconds)
            finally:
                for task in (looking, stopping, *(task for _, task in self._working.values())):
                    task.cancel()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(end_heartbeats(self._client, self._id), 1)

    async def look(self) -> float:
        """Claim the slots that are due, and take up the runs that need something. Gives the seconds to wait."""
        for duty, (_, task) in list(self._working.items()):
            if task.done():
                del self._working[duty]
                task.result()
        schedules, removed = await asyncio.gather(self._table.all(), self._table.all(removed=True))
        due, delay = self._beat.look(schedules)
        await asyncio.gather(*(self._tend(schedule, schedule.name in due) for schedule in schedules))
        await asyncio.gather(*(self._tend(schedule, False) for schedule in removed))
        return delay

    async def settle(self, timeout: float | None = None) -> None:
        """Wait for the reading and writing that is in hand."""
        if self._working:
            await asyncio.wait([task for _, task in self._working.values()], timeout=timeout)

    async def _look_and_report(self) -> None:
        if (delay := await self.look()) < LOOK_SECONDS:
            asyncio.get_running_loop().call_later(delay, self._looking.prompt)
        # In one duty with the looking, so that a heartbeat also says that slots are being looked for.
        if time.monotonic() - self._reported > self._lease_seconds / _HEARTBEATS_PER_LEASE:
            progressed = min((run.errand.progressed for run, _ in self._working.values()), default=time.time())
            await send_heartbeat(self._client, self._id, progressed)
            self._reported = time.monotonic()

    async def _tend(self, schedule: Schedule, is_due: bool) -> None:
        jobs = [await self._client.record(run.job) if run.job else None for run in schedule.runs]
        for run, job in zip(schedule.runs, jobs, strict=True):
            if await self._needs_work(run, job):
                self._take_up(schedule, run)
        if (is_due or schedule.triggered) and not schedule.is_removed:
            await self._claim(schedule, jobs, is_due)

    async def _needs_work(self, run: Run, job: JobRecord | None) -> bool:
        if job is None:
            return True
        if await self._client.keep_running(job) or not has_ended(job):
            return not run.sealed and not has_ended(job)
        if not is_settled(job):
            await self._client.find_lost_calls()
            return False
        return run.not_before <= self._clock()

    async def _claim(self, schedule: Schedule, jobs: list[JobRecord | None], is_due: bool) -> None:
        definition, now = schedule.definition, self._clock()
        unfinished = [job for job in jobs if job and not has_ended(job)]
        is_held = any(job.status == "paused" for job in unfinished) or any(run.trouble for run in schedule.runs)
        most = _MOST_OVERLAPPING if definition.overlap else 1
        is_blocked = is_held or len(unfinished) >= most
        if not is_blocked and len(schedule.runs) >= most:
            # An earlier run is only being started or written. The slot stays due until that is done.
            return
        slot = definition.timing.latest_slot(schedule.after, now) if is_due else None
        if slot is None and (is_blocked or not schedule.triggered):
            return
        passed_over = ""
        if is_blocked:
            passed_over = "an earlier run holds it back" if is_held else "the previous job is still running"
        elif slot is not None and not definition.catch_up and now - slot > _LATE_SECONDS:
            passed_over = "it was missed, and this schedule does not catch up"
        schedule.after = schedule.after if slot is None else slot
        if passed_over:
            schedule.skipped += 1
        elif schedule.run(slot or now) is None:
            schedule.runs.append(Run(slot=slot or now))
            schedule.triggered = False
        # If this fails, another scheduler or a user was first, and the next look starts from what they wrote.
        if not await self._table.save(schedule):
            return
        if passed_over:
            log.info("A slot is skipped: %s.", passed_over, extra={"where": {"schedule": schedule.name}})
        else:
            self._take_up(schedule, schedule.runs[-1])

    def _take_up(self, schedule: Schedule, run: Run) -> None:
        duty = f"schedule:{schedule.id}:{run.slot!r}"
        if duty not in self._working:
            slot_run = SlotRun(self._client, schedule, run.slot, self._clock)
            self._working[duty] = slot_run, asyncio.create_task(self._in_turn(duty, slot_run))

    async def _in_turn(self, duty: str, run: SlotRun) -> None:
        """The turn only saves work. That a slot has one job rests on the run's record alone."""
        seconds = self._lease_seconds / _TURNS_PER_LEASE
        async with self._client.turn(duty, self._id, seconds) as is_ours:
            try:
                if is_ours:
                    await run.advance()
            except Superseded:
                pass
            except StoreError as error:
                log.warning("%s The run is taken up again.", error)
                await asyncio.sleep(seconds / 2)
