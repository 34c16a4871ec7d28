"""Runs a job on the real engine and a store in memory, with a scripted model."""

import contextlib
import re
from dataclasses import dataclass

from fanfold.core import codec
from fanfold.core.options import Controls
from fanfold.core.settings import Settings
from fanfold.documents.read.rows import InputRow
from fanfold.drivers.scripted import ScriptedDriver
from fanfold.engine.host.outcome import Outcome
from fanfold.engine.host.plan import Plan
from fanfold.engine.run.embedded import run_embedded
from fanfold.engine.run.runner import WorkflowRunner
from fanfold.jobs import load_job
from fanfold.store.sqlite import SqliteStore
from fanfold.store.types import CLOSING_ROW, Terms

MODEL = "test/model"


def marks(prompt, options=None):
    """A model that repeats every mark such as @17 in its prompt, so that a loss or a double shows in the output."""
    return " ".join(re.findall(r"@\d+", prompt)) or "nothing"


def load(job, **arguments):
    return load_job({"model": MODEL, **job} if isinstance(job, dict) else job, settings=Settings(), **arguments)


@dataclass
class Ran:
    driver: ScriptedDriver
    rows: list
    closing: Outcome | None

    @property
    def prompts(self):
        return [request.text for request in self.driver.requests]

    @property
    def values(self):
        assert [str(row.error) for row in self.rows if row.error] == []
        return [row.value for row in self.rows]


async def _finish(store, drivers, driver, total):
    runner = WorkflowRunner(store, Settings(), 16)
    runner.live_drivers["job"] = drivers
    await run_embedded(runner, "job")
    rows = [Outcome.decode(stored) for stored in await store.outcomes("job", 0, total)]
    [closing] = await store.outcomes("job", CLOSING_ROW, CLOSING_ROW + 1)
    return Ran(driver, rows, Outcome.decode(closing) if closing else None)


@contextlib.asynccontextmanager
async def started(job, rows, script=marks, drivers=None):
    """Gives how the job ran, and a function that retries it."""
    job = load(job) if isinstance(job, dict) else job
    if rows is None:
        job.check_row(None)
        staged = [{"id": 0, "fields": None}]
    else:
        rows = [
            row if isinstance(row, InputRow) else InputRow(row.get("id", i), row, f"row {i}")
            for i, row in enumerate(rows)
        ]
        for row in rows:
            job.check_row(row)
        staged = [{"id": row.id, "fields": row.fields} for row in rows]
    driver = ScriptedDriver(script, name=MODEL)
    drivers = {MODEL: driver, **(drivers or {})}
    store = SqliteStore(None)

    async def retry():
        driver.requests.clear()
        assert await store.retry_job("job")
        return await _finish(store, drivers, driver, len(staged))

    try:
        plan = Plan("fanfold.row", "fanfold.finish", job.spec, dict(job.models), dict(job.query), job.attempts)
        await store.create_job("job", job.name, plan.encode())
        await store.put_rows("job", 0, [codec.encode(row) for row in staged])
        await store.seal_job("job", "job", len(staged), Terms.of(Controls(cache=False)))
        yield await _finish(store, drivers, driver, len(staged)), retry
    finally:
        await store.close()


async def run_job(job, rows, script=marks, drivers=None):
    async with started(job, rows, script, drivers) as (ran, _):
        return ran
