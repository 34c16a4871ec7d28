"""The server's client. Embedded, it runs the jobs itself."""

from __future__ import annotations

import logging
import time
from typing import Annotated

from fastapi import Depends, Request

from fanfold.client.connection import AsyncClient
from fanfold.core.errors import StoreError
from fanfold.core.options import Controls
from fanfold.engine.host.duties import Duty
from fanfold.store.types import JobRecord
from fanfold.web.idempotency import forget_old_keys

_LOOK_SECONDS = 0.5
_UPKEEP_SECONDS = 600

log = logging.getLogger("fanfold")


class Service(AsyncClient):
    def is_responsible_for(self, record: JobRecord) -> bool:
        """Embedded, a job that someone stopped with Ctrl-C in a terminal must not start to spend again unasked."""
        return self.on_cluster or self.hosting.runs(record.id) or Controls.decode(record.controls).confined

    async def keep_up(self) -> None:
        """Runs until it is cancelled, or meets a fault of fanfold's own."""
        upkeep_due, trouble = 0.0, ""

        async def look() -> None:
            nonlocal upkeep_due, trouble
            try:
                if not self.on_cluster:
                    await self._run_own_jobs()
                if time.monotonic() > upkeep_due:
                    await forget_old_keys(self)
                    upkeep_due = time.monotonic() + _UPKEEP_SECONDS
                trouble = ""
            except StoreError as error:
                if trouble != str(error):
                    log.warning("%s", trouble := str(error))

        await Duty(look, _LOOK_SECONDS).keep()

    async def _run_own_jobs(self) -> None:
        # This also catches a job that was resumed just as its runner was leaving.
        for record in filter(self.is_responsible_for, await self.running_records()):
            await self.keep_running(record)
        self.hosting.raise_faults()


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Served = Annotated[Service, Depends(_service)]
