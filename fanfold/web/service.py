"""The server's client. Embedded, it runs the jobs itself."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Annotated

from fastapi import Depends, Request

from fanfold.client.connection import AsyncClient
from fanfold.core.errors import StoreError
from fanfold.engine.host.measures import Measures
from fanfold.engine.host.plan import Controls
from fanfold.store.types import JobRecord
from fanfold.web.idempotency import forget_old_keys

_LOOK_SECONDS = 0.5
_UPKEEP_SECONDS = 600

log = logging.getLogger("fanfold")


class Service(AsyncClient):
    def __init__(self) -> None:
        super().__init__()
        self.store = self._store
        self.measures = Measures()
        """Of all the jobs that this process has run. A runner's own would go when its job ends."""

    async def running_records(self) -> list[JobRecord]:
        records = await asyncio.gather(*map(self.store.job, await self.store.running_jobs()))
        return [record for record in records if record and record.status == "running"]

    def is_responsible_for(self, record: JobRecord) -> bool:
        """Embedded, a job that someone stopped with Ctrl-C in a terminal must not start to spend again unasked."""
        return self.store.on_cluster or record.id in self._running or Controls.decode(record.controls).confined

    async def keep_up(self) -> None:
        """Runs until it is cancelled, or meets a fault of fanfold's own."""
        upkeep_due, trouble = 0.0, ""
        while True:
            try:
                if not self.store.on_cluster:
                    await self._run_own_jobs()
                if time.monotonic() > upkeep_due:
                    await forget_old_keys(self.store)
                    upkeep_due = time.monotonic() + _UPKEEP_SECONDS
                trouble = ""
            except StoreError as error:
                if trouble != str(error):
                    log.warning("%s", trouble := str(error))
            await asyncio.sleep(_LOOK_SECONDS)

    async def _run_own_jobs(self) -> None:
        # This also catches a job that was resumed just as its runner was leaving.
        for record in filter(self.is_responsible_for, await self.running_records()):
            await self._keep_running(record)
        for job_id, (_, task) in list(self._running.items()):
            if task.done():
                del self._running[job_id]
                task.result()

    async def _keep_running(self, record: JobRecord, on_end: Callable[[], None] | None = None) -> bool:
        if is_running_here := await super()._keep_running(record, on_end):
            self._running[record.id][0].measures = self.measures
        return is_running_here


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Served = Annotated[Service, Depends(_service)]
