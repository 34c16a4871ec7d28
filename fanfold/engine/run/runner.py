"""The whole engine in a process: the runner, with workflows to run and the duties that go with them."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import Any

from fanfold.core import exact
from fanfold.core.errors import MissingPlugin
from fanfold.engine.attempts.courier import Courier
from fanfold.engine.host.job import OpenMap
from fanfold.engine.host.outcome import Outcome, as_row_error, id_of
from fanfold.engine.host.row import Row
from fanfold.engine.host.runner import Runner
from fanfold.engine.host.sweep import start_sweeping
from fanfold.engine.run import registry
from fanfold.engine.run.context import Run
from fanfold.engine.run.maps import run_to_outcome


class WorkflowRunner(Runner):
    workflows: Mapping[str, registry.Workflow] = {}
    """Live objects that stand in for names."""

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with super().running():
            if not (self.direct or self.rehearsing):
                await start_sweeping(self)
                self.spawn(self.part(Courier).duty.keep())
            yield

    async def _perform(self, row: Row, opened: OpenMap, stored: bytes) -> Outcome:
        given: Any = None
        try:
            given = exact.decode(stored) if stored else None
            if opened.prepared is None:
                workflow = self.workflows.get(opened.workflow) or registry.lookup(opened.workflow)
                opened.prepared = workflow.function, workflow.prepared(exact.revived(opened.shared))
        except Exception as error:
            if isinstance(error, MissingPlugin):
                raise
            return Outcome(id_of(given), error=as_row_error(error))
        function, shared = opened.prepared
        position = row.claim.row - opened.first
        run = Run(row, f"{opened.path}/{position}" if opened.path else "")
        run.position = position
        return await run_to_outcome(run, function, given, shared)
