"""A scheduler in this process, on a clock that the test moves."""

import asyncio
import datetime

from fanfold.schedules.manager import Schedules
from fanfold.schedules.scheduler import Scheduler
from tests.harness import PATIENCE

HOUR = 3600


def instant(text):
    return datetime.datetime.fromisoformat(text).timestamp()


class Clock:
    def __init__(self, start="2027-01-10T00:30:00Z"):
        self.now = instant(start)

    def __call__(self):
        return self.now


class Bench:
    def __init__(self, client, clock=None):
        self.client, self.clock = client, clock or Clock()
        self.schedules = Schedules(client, self.clock)
        self.restart()

    def restart(self):
        self.scheduler = Scheduler(self.client, self.clock)

    async def look(self, later=0.3):
        self.clock.now += later
        await self.scheduler.look()
        await self.scheduler.settle()
        return await self.schedules.get("s")

    async def until(self, condition):
        async with asyncio.timeout(PATIENCE):
            while not condition(found := await self.look(0.001)):
                await asyncio.sleep(0.005)
        return found

    async def next_slot(self, later=HOUR):
        """Move the clock, and give the result of the run that this starts."""
        await self.look(later)
        return (await self.until(lambda schedule: not schedule["runs"]))["lastResult"]

    async def job_count(self):
        return len(await self.client.jobs())
