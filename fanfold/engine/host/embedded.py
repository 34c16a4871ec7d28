"""Running one job in this process: the same runner as on a worker, taking its slices straight from the store."""

from __future__ import annotations

import asyncio
import contextlib

from fanfold.engine.host.runner import Runner
from fanfold.engine.host.sweep import Sweeper

# Another process may be running the same job, and its news does not reach this one.
_LOOK_SECONDS = 0.25


async def run_embedded(runner: Runner, job_id: str) -> None:
    """Return when the job is no longer running and no row of it is held here. Cancelling abandons calls in flight."""
    runner.only_job = job_id
    async with runner.running():
        if not runner.direct:
            await Sweeper(runner).start()
        await runner.until(_feed(runner, job_id))


async def _feed(runner: Runner, job_id: str) -> None:
    changed = asyncio.Event()
    runner.on_change = lambda _: changed.set()
    slots = runner.slots.count
    # Rows are claimed in slices, and before the slots run dry. Throttled rows do not count as load, but take memory.
    least, most_load, most_rows = slots // 4 + 1, slots + slots // 2 + 1, 4 * slots + 64
    while True:
        changed.clear()
        room = min(most_load - runner.load, most_rows - runner.row_count)
        if room >= least and await runner.run_slice(job_id, room):
            continue
        if not runner.row_count:
            record = await runner.store.job(job_id)
            if record is None or record.status != "running" or runner.stopping:
                return
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LOOK_SECONDS):
                await changed.wait()
