"""What a job has done, what it has cost, and what it is waiting for."""

from __future__ import annotations

import asyncio
import datetime
import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fanfold.client.results import only_answer
from fanfold.client.steps import StepStatus, cost_of, outline_of, read_steps
from fanfold.core import codec
from fanfold.core.errors import JobNotFound
from fanfold.core.options import Controls
from fanfold.core.usage import NO_USAGE, Usage, to_dollars
from fanfold.core.values import to_json_value
from fanfold.engine.attempts.batches import open_batches
from fanfold.engine.host.outcome import Outcome
from fanfold.steps.documents import count_unread
from fanfold.steps.quotes import count_quotes
from fanfold.store.interface import Store
from fanfold.store.types import CLOSING_ROW, FINISHED, NO_BUDGET, JobRecord

_MOST_TOOL_CALLS_SHOWN = 100
NO_WORKERS = "no workers"


class RowCounts(NamedTuple):
    total: int
    ok: int
    failed: int


@dataclass(slots=True)
class JobStatus:
    id: str
    status: str
    """queued, running, paused, succeeded, failed or cancelled. A job that succeeded may have failed rows."""
    rows: RowCounts
    consumed_usage: Usage = NO_USAGE
    cached_usage: Usage = NO_USAGE
    usage_by_model: dict[str, Usage] = field(default_factory=dict)
    cost_by_model: dict[str, float | None] = field(default_factory=dict)
    unknown_attempts: int = 0
    cost: float | None = 0.0
    """US dollars, or None if a model is unpriced."""
    output: str | None = None
    """The reduce step's, or the one row's if there is only one."""
    data: Any = None
    response_usage: Usage | None = None
    errors: list[dict[str, Any]] = field(default_factory=list)
    """The causes of failed rows, commonest first: `kind`, `count`, and an example `row` with its `message`."""
    waiting_for: list[str] = field(default_factory=list)
    reason: str = ""
    """Why the job is paused, failed or cancelled, and how to go on."""
    pending_tool_calls: list[dict[str, Any]] = field(default_factory=list)
    """Up to a hundred of them."""
    metadata: dict[str, Any] = field(default_factory=dict)
    unread: dict[str, Any] = field(default_factory=dict)
    """If documents held more than the model was given: how many `rows`, and their `parts` by kind."""
    steps: list[StepStatus] = field(default_factory=list)
    quotes: dict[str, int] = field(default_factory=dict)
    """If its answers have quotes: how many are `exact`, `close` and `missing`."""

    @property
    def has_failures(self) -> bool:
        """Of a row, or of a record or group at any step."""
        return bool(self.rows.failed or self.errors)

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "status": self.status,
            "rows": self.rows._asdict(),
            "output": self.output,
            "data": self.data,
            "consumedUsage": self.consumed_usage.to_json(),
            "responseUsage": self.response_usage.to_json() if self.response_usage else {},
            "cachedUsage": self.cached_usage.to_json(),
            "usageByModel": {
                model: {**usage.to_json(), "cost": self.cost_by_model[model]}
                for model, usage in self.usage_by_model.items()
            },
            "unknownAttempts": self.unknown_attempts,
            "cost": self.cost,
            "errors": self.errors,
            "waitingFor": self.waiting_for,
            "reason": self.reason,
            "pendingToolCalls": self.pending_tool_calls,
            "steps": [step.to_json() for step in self.steps],
            "metadata": self.metadata,
            **({"unread": self.unread} if self.unread else {}),
            **({"quotes": self.quotes} if self.quotes else {}),
        }


def money(dollars: float | None) -> str:
    if dollars is None:
        return "unpriced"
    if 0 < dollars < 1e-6:
        return "under $0.000001"
    return f"${dollars:,.2f}" if dollars >= 10 or dollars == round(dollars, 2) else f"${dollars:.6f}".rstrip("0")


def timestamp(seconds: float) -> str | None:
    return (
        datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat(timespec="milliseconds") if seconds else None
    )


async def find_job(store: Store, job_id: str) -> JobRecord:
    if not (job_id.isascii() and job_id.isalnum()) or (record := await store.job(job_id)) is None:
        raise JobNotFound(f"There is no job {job_id}. `fanfold jobs` lists them.")
    return record


def is_settled(record: JobRecord) -> bool:
    """Whether its bill is final for now: no row is held, and no call but a provider batch's is in flight."""
    return not record.running and (not record.in_flight or bool(record.batch_asks))


async def live_runners(store: Store) -> list[dict[str, Any]]:
    return [codec.decode(report) for report in await store.runners()]


async def read_status(store: Store, job_id: str, *, with_result: bool = True, with_unread: bool = True) -> JobStatus:
    record, models = await asyncio.gather(find_job(store, job_id), store.usage_by_model(job_id))
    tallies = list(models.values())
    controls, outline = Controls.decode(record.controls), await outline_of(store, record)
    steps, ok, failed = await read_steps(store, record, outline, tallies)
    status = JobStatus(
        record.id,
        "queued" if record.status == "running" and not record.started else record.status,
        RowCounts(record.total, ok, failed),
        sum((tally.usage for tally in tallies), NO_USAGE),
        sum((tally.cached_usage for tally in tallies), NO_USAGE),
        {model: tally.usage for model, tally in models.items()},
        {model: cost_of(tally) for model, tally in models.items()},
        # A cancelled provider batch that has not been collected may have been billed in part.
        record.unknown + (record.in_flight if record.status in FINISHED and record.batch_asks else 0),
        cost_of(*tallies),
        steps=steps,
        metadata={
            "name": record.name,
            "createdAt": timestamp(record.created),
            "startedAt": timestamp(record.started),
            "finishedAt": timestamp(record.finished),
            "attempts": sum(tally.attempts for tally in tallies),
            "inFlight": record.in_flight,
            "cacheHits": sum(tally.cache_hits for tally in tallies),
            "budget": None if record.budget == NO_BUDGET else to_dollars(record.budget),
            "priority": controls.priority,
        },
    )
    if with_result:
        status.quotes = await count_quotes(store, job_id)
        status.unread = await count_unread(store, job_id) if with_unread else {}
    if record.failed or outline.last_stage:
        status.errors = [{**codec.decode(example), "count": count} for _, count, example in await store.causes(job_id)]
    if record.status in ("succeeded", "failed") and (with_result or record.status == "failed"):
        await _add_result(store, record, status)
    if record.status not in FINISHED:
        status.waiting_for = await _waiting_for(store, record, status)
        if record.tool_asks and with_result:
            status.pending_tool_calls = await read_tool_calls(store, job_id, _MOST_TOOL_CALLS_SHOWN)
    if record.status in ("paused", "cancelled"):
        status.reason = _why_paused(record, status) if record.status == "paused" else record.reason
    return status


async def _add_result(store: Store, record: JobRecord, status: JobStatus) -> None:
    [closing] = await store.outcomes(status.id, CLOSING_ROW, 0)
    if not closing:
        return
    outcome = Outcome.decode(closing)
    if outcome.error:
        status.reason = f"{outcome.error} The rows' answers are saved. To try again: fanfold retry {status.id}"
        status.errors.insert(0, {"kind": outcome.error.kind, "row": None, "message": str(outcome.error), "count": 1})
        return
    status.metadata["reduced"] = outcome.value is not None
    value = outcome.value or (await only_answer(store, record) if status.rows.total == 1 else None) or {}
    if outcome.value and (await outline_of(store, record)).is_plain:
        status.steps[-1].out = value["metadata"].get("groups", 1)
    status.output, status.data = value.get("output"), to_json_value(value.get("data"))
    status.response_usage = Usage.from_json(value["responseUsage"]) if value.get("responseUsage") else None
    status.metadata = {**to_json_value(value.get("metadata") or {}), **status.metadata}


async def _waiting_for(store: Store, record: JobRecord, status: JobStatus) -> list[str]:
    if record.status == "paused":
        return [record.reason_kind]
    if full := store.full_disk():
        status.metadata["note"] = full
        return ["disk space"]
    runners = [runner for runner in await live_runners(store) if not runner["stopping"]]
    if not store.on_cluster:
        runners = [runner for runner in runners if record.id in runner.get("jobs", [runner.get("job")])]
    waits: Counter[str] = sum((Counter(runner["waits"].get(record.id, {})) for runner in runners), Counter())
    reasons = [reason for reason, _ in waits.most_common()]
    if away := next(filter(None, (runner.get("objectsAway") for runner in runners)), ""):
        reasons.insert(0, "object store")
        status.metadata["note"] = f"{away} The job goes on by itself when it is back."
    if record.batch_asks:
        reasons.append("provider batch")
        status.metadata["batches"] = [
            {
                "id": batch.id or None,
                "model": batch.model,
                "status": batch.status,
                "done": batch.done,
                "size": batch.size,
            }
            for batch in await open_batches(store, record.id)
        ]
        if needed := _budget_for_one_round(record):
            reasons.append("budget")
            status.metadata["note"] = (
                f"The budget has room for the worst cases of {record.in_flight:,} of {record.batch_asks:,} requests. "
                f"The rest wait for further rounds. To send them now: fanfold resume {record.id} --budget {needed:.2f}"
            )
    if record.tool_asks:
        reasons.append("tools")
    if record.in_flight and not record.batch_asks:
        reasons.append("replies")
    status.metadata["waitingQueries"] = dict(waits)
    return reasons or ["a free worker" if store.on_cluster else "rows at work"] if runners else [NO_WORKERS, *reasons]


def _budget_for_one_round(record: JobRecord) -> float:
    """In dollars, if the budget holds batch requests back and they are like those that were sent."""
    if record.budget == NO_BUDGET or not 0 < record.in_flight < record.batch_asks:
        return 0
    needed = record.spent + record.reserved * record.batch_asks // record.in_flight
    return math.ceil(to_dollars(needed) * 105) / 100 if needed > record.budget else 0


def _why_paused(record: JobRecord, status: JobStatus) -> str:
    resume = f"fanfold resume {record.id}"
    saved = f"{status.rows.ok + status.rows.failed:,} of {record.total:,} rows are saved."
    match record.reason_kind:
        case "budget":
            held = f", and {money(to_dollars(record.reserved))} is held for unknown attempts" if record.reserved else ""
            return (
                f"It has spent {money(to_dollars(record.spent))} of its {money(to_dollars(record.budget))} budget"
                f"{held}, and the worst case of the next query, {money(to_dollars(int(record.reason)))}, "
                f"does not fit. {saved} "
                f"To go on: {resume} --budget HIGHER_TOTAL"
            )
        case "tools":
            return (
                f"Tool calls that wait for their results: {record.tool_asks:,}. {saved} "
                f"List them with `fanfold tools {record.id}`. To go on: {resume} --tool-results FILE"
            )
        case "failures" if status.errors:
            commonest = status.errors[0]
            return (
                f"Over {record.max_failure_rate:.0%} of the last 100 rows failed. The commonest cause "
                f"({commonest['count']:,} rows, such as {commonest['row']}): {commonest['message']} "
                f"To go on regardless: {resume} --max-failure-rate 1"
            )
        case "store-full":
            return f"Redis is full. {saved} Raise its maxmemory or delete old jobs, then: {resume}"
    return f"{record.reason} {saved} To go on: {resume}"


async def read_tool_calls(store: Store, job_id: str, most: int | None = None) -> list[dict[str, Any]]:
    from fanfold.engine.run.tool_results import pending_calls

    calls = await pending_calls(store, job_id, most)
    ids = {}
    for row in {row for row, call in calls if "row" not in call}:
        [(stored, _)] = await store.load_rows(job_id, [row])
        ids[row] = codec.decode(stored)["id"] if stored else None
    return [to_json_value({**call, "row": call.get("row", ids.get(row))}) for row, call in calls]
