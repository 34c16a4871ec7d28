"""Looking inside one job: its single rows, its prompts, its definition and its course in time."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from typing import Any

from fanfold.client.deployment import Deployment
from fanfold.client.finding import Finder, Found, read_input, with_input
from fanfold.client.input_rows import rows_or_records
from fanfold.client.rehearsal import for_one_row, rehearse
from fanfold.client.results import Results, RowResult
from fanfold.client.status import JobStatus, find_job, read_status
from fanfold.core import codec
from fanfold.core.errors import InputError, RowError
from fanfold.core.options import Controls
from fanfold.documents.parse.extract import extract
from fanfold.engine.host.plan import Plan
from fanfold.steps.fields import find_key
from fanfold.store.types import JobRecord

_MOST_PROMPTS = 100


class RowNotFound(InputError):
    """A job has no row at this position."""


class Inspector:
    """Each method raises JobNotFound."""

    def __init__(self, client: Deployment, job_id: str) -> None:
        self._id, self._store, self._settings = job_id, client._store, client.settings
        self._hosting = client.hosting

    async def record(self) -> JobRecord:
        return await find_job(self._store, self._id)

    async def status(self, *, with_unread: bool) -> JobStatus:
        """Counting what documents left unread is the one part whose time grows with the job."""
        await self._hosting.count_crashes()
        return await read_status(self._store, self._id, with_unread=with_unread)

    async def rows(
        self, start: int, count: int, step: str | None = None, status: str = "any", search: str = ""
    ) -> Found:
        """Input rows, or a step's records, in which every word of `search` occurs. Pending ones too."""
        return await Finder(await self._results(step), status, search).find(start, count)

    async def row(self, position: int, step: str | None = None) -> list[RowResult]:
        """The row's one result, or its records after a step. After a reduce, `position` is that of a group."""
        results = await self._results(step)
        if not results.has_input:
            if not 0 <= position < (await results.extent())[1]:
                raise RowNotFound(f"The step '{step}' of job {self._id} has no group at position {position}.")
            return (await results.at([position]))[0]
        _, stored = await self._input(position)
        return with_input((await results.at([position]))[0], read_input(stored) if stored else None)

    async def text(self, position: int) -> str | None:
        _, stored = await self._input(position)
        fields = (stored and codec.decode(stored)["fields"]) or {}
        try:
            fields = await extract(fields, ocr=(await self._plan()).shared.get("documents", {}).get("ocr", False))
        except RowError as error:
            raise InputError(str(error)) from error
        text = fields.get(find_key(fields, "text") or "")
        return text if isinstance(text, str) else None

    async def prompts(
        self, position: int, replacing: Mapping[str, Any] | None = None, plan: Plan | None = None
    ) -> list[dict[str, Any]]:
        """They are made again, since they are not stored. One that quotes an earlier reply shows a stand-in.

        `replacing` gives other values to columns that the row has, and `plan` stands in for the job's.
        """
        record, stored = await self._input(position)
        if replacing and (fields := (given := codec.decode(stored))["fields"]):
            fields |= {key: value for name, value in replacing.items() if (key := find_key(fields, name))}
            stored = codec.encode(given)
        plan = for_one_row(plan or await self._plan())
        rehearsal = await rehearse(plan, [stored], self._settings, Controls.decode(record.controls).query)
        return [
            {"path": f"query {number}", "step": sent.step, "model": sent.model, "messages": sent.request.messages}
            for number, sent in enumerate(rehearsal.sent[:_MOST_PROMPTS], 1)
        ]

    async def definition(self) -> dict[str, Any]:
        """The job's `spec`, and a graph's nodes and edges as its `picture`."""
        await self.record()
        spec = (await self._plan()).shared
        if "steps" in spec:
            spec = {**spec, "steps": [{key: step[key] for key in step if key != "table"} for step in spec["steps"]]}
        if spec["workflow"] != "graph":
            return {"spec": spec, "picture": None}
        from fanfold.jobs.graphs import describe_graph_job

        return {"spec": spec["graph"], "picture": await asyncio.to_thread(describe_graph_job, spec)}

    async def timeline(self) -> list[tuple[int, int, int, int]]:
        """Per ten seconds: the epoch second, attempts, tokens and picodollars."""
        await self.record()
        return await self._store.timeline(self._id)

    async def replies(self) -> int:
        """A number that rises with each reply, paid for or cached."""
        tallies = (await self._store.usage_by_model(self._id)).values()
        return sum(tally.usage.total_tokens + tally.cache_hits for tally in tallies)

    async def _results(self, step: str | None) -> Results:
        return await rows_or_records(self._store, await self.record(), step)

    async def _plan(self) -> Plan:
        return Plan.decode(await self._store.spec(self._id))

    async def _input(self, position: int) -> tuple[JobRecord, bytes]:
        record = await self.record()
        if not 0 <= position < record.total:
            raise RowNotFound(
                f"Job {self._id} has no row at position {position}. It has {record.total:,}, counted from 0."
            )
        [(stored, _)] = await self._store.load_rows(self._id, [position])
        return record, stored
