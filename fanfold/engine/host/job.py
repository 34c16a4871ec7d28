"""A job as one runner has it open: its plan, controls, drivers, maps and lines."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

from fanfold.core import codec
from fanfold.core.errors import InputError, QueryError
from fanfold.core.options import Controls
from fanfold.drivers.base import Driver
from fanfold.engine.host.plan import Plan
from fanfold.engine.host.row import HandBack, Row
from fanfold.engine.host.waiting import Line
from fanfold.engine.run import registry
from fanfold.store.types import CLOSING_MAP, CLOSING_ROW, ROWS_MAP, JobRecord

if TYPE_CHECKING:
    from fanfold.engine.host.runner import Runner

_MOST_OPEN_MAPS = 256


@dataclass(slots=True)
class OpenMap:
    workflow: str
    shared: Any
    first: int = 0
    top: int | None = None
    """The top-level row that it is nested in."""
    path: str = ""
    _prepared: tuple[registry.Function, Any] | None = None

    def prepared(self, live: Mapping[str, registry.Workflow]) -> tuple[registry.Function, Any]:
        if self._prepared is None:
            workflow = live.get(self.workflow) or registry.lookup(self.workflow)
            self._prepared = workflow.function, workflow.prepared(self.shared)
        return self._prepared


class OpenJob:
    def __init__(self, runner: Runner, record: JobRecord, plan: Plan) -> None:
        self.id = record.id
        self.runner = runner
        self.store = runner.store
        self.plan = plan
        self.record = record
        self.controls = Controls.decode(record.controls)
        self.rows: set[Row] = set()
        self.lines: dict[tuple[str, ...], Line] = {}
        self.backing_off = 0
        self._maps: dict[str, OpenMap] = {}
        self._own_maps = {
            ROWS_MAP: OpenMap(plan.row_workflow, plan.shared),
            CLOSING_MAP: OpenMap(plan.closing_workflow, plan.shared, CLOSING_ROW),
        }

    async def refresh(self) -> None:
        record = await self.store.job(self.id)
        if record is not None:
            if record.revision != self.record.revision:
                self.controls = Controls.decode(record.controls)
            self.record = record
        if record is None or record.status != "running":
            for row in self.rows:
                row.stop()

    async def pause(self, kind: str, reason: str) -> NoReturn:
        """Pause the job for a cause that every row would meet, and hand the calling row back."""
        await self.store.pause_job(self.id, kind, reason)
        await self.refresh()
        raise HandBack

    async def map(self, map_id: str) -> OpenMap | None:
        """None if the row that opened it has ended since."""
        if found := self._own_maps.get(map_id) or self._maps.get(map_id):
            return found
        if (stored := await self.store.definition(self.id, map_id)) is None:
            return None
        workflow, shared, top, path = codec.decode(stored[1])
        if len(self._maps) >= _MOST_OPEN_MAPS:
            del self._maps[next(iter(self._maps))]
        return self._maps.setdefault(map_id, OpenMap(workflow, shared, stored[0], top, path))

    def forget_maps(self) -> None:
        """A store that has lost a map gives its rows other numbers when it is opened again."""
        self._maps.clear()

    def model(self, role: str) -> str:
        if name := self.plan.models.get(role) or self.plan.models.get("default"):
            return name
        raise QueryError("No model is set. Give one with --model, or under `model` in the job file.", kind="model")

    async def driver(self, name: str) -> Driver:
        try:
            return self.runner.driver(name)
        except InputError as error:
            await self.pause("key", f"{error} (on a worker)" if self.store.on_cluster else str(error))

    def waits(self) -> dict[str, int]:
        """How many queries wait for what."""
        counts = Counter({"backoff": self.backing_off})
        for line in self.lines.values():
            counts[line.reason] += len(line)
        return dict(+counts)
