"""Calling a workflow from Python: a job of one row on a store in memory, whose journal the caller keeps."""

from __future__ import annotations

import base64
import binascii
import secrets
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from fanfold.core import codec
from fanfold.core.errors import InputError, QueryError, RowError, suggest
from fanfold.core.options import Controls
from fanfold.core.results import WorkflowResult
from fanfold.core.settings import load_settings
from fanfold.core.usage import NO_USAGE, Usage, to_dollars
from fanfold.drivers.base import Driver
from fanfold.engine.host.plan import EMBEDDED_CONCURRENCY, Plan
from fanfold.engine.run.context import Run
from fanfold.engine.run.embedded import run_embedded
from fanfold.engine.run.registry import Workflow
from fanfold.engine.run.runner import WorkflowRunner
from fanfold.engine.run.tool_results import match_results, pending_calls
from fanfold.store.sqlite import SqliteStore
from fanfold.store.sqlite.process_gates import ProcessGates
from fanfold.store.types import FORMAT_VERSION, Terms, newer_format

ROLES = ("default", "thinking", "instruct", "chat", "plan")
_WORKFLOW = "direct"
_GATES = ProcessGates()


@dataclass
class Direct:
    value: Any = None
    error: RowError | None = None
    pending: list[dict[str, Any]] = field(default_factory=list)
    log_entries: list[dict[str, Any]] = field(default_factory=list)
    usage_by_model: dict[str, Usage] = field(default_factory=dict)
    unknown_attempts: int = 0
    cost: int | None = 0
    generation: int = 0
    entries: dict[str, bytes] = field(default_factory=dict)

    @property
    def journal(self) -> str:
        """Pass this back to continue. A failure's journal starts the next generation, as `retry` does for a job."""
        usage = {model: each.counts() for model, each in self.usage_by_model.items()}
        generation = self.generation + (self.error is not None)
        saved = [FORMAT_VERSION, generation, self.entries, self.pending, usage, self.unknown_attempts, self.cost]
        return base64.b64encode(codec.encode(saved)).decode()

    @staticmethod
    def continuing(journal: str) -> Direct:
        from zstandard import ZstdError

        try:
            version, *saved = codec.decode(base64.b64decode(journal, validate=True))
            if version > FORMAT_VERSION:
                raise newer_format("The context's journal", version)
            generation, entries, pending, usage, unknown, cost = saved
            by_model = {model: Usage(*counts) for model, counts in usage.items()}
        except (binascii.Error, ZstdError, ValueError, TypeError, AttributeError) as error:
            raise InputError("The context's journal is damaged. Pass the context back as it was returned.") from error
        return Direct(None, None, pending, [], by_model, unknown, cost, generation, entries)

    def result(self, **fields: Any) -> WorkflowResult:
        return WorkflowResult(
            consumed_usage=sum(self.usage_by_model.values(), NO_USAGE) if self.usage_by_model else None,
            usage_by_model=dict(self.usage_by_model),
            unknown_attempts=self.unknown_attempts,
            cost=None if self.cost is None else to_dollars(self.cost),
            log_entries=self.log_entries,
            errors=[entry for entry in self.log_entries if entry["level"] == "error"],
            **fields,
        )


async def run_direct(
    work: Callable[[Run], Awaitable[Any]],
    *,
    drivers: Driver | str | Mapping[str, Driver | str] | None = None,
    journal: str | None = None,
    tool_results: Mapping[str, Any] | None = None,
    concurrency: int = EMBEDDED_CONCURRENCY,
    attempts: int = 6,
    options: Mapping[str, Any] | None = None,
    live_drivers: Mapping[str, Driver] | None = None,
) -> Direct:
    """A RowError is returned in the result. Any other exception of `work` is raised."""
    if concurrency < 1 or attempts < 1:
        raise InputError("`concurrency` and `attempts` must be at least 1.")
    direct = Direct.continuing(journal) if journal else Direct()
    answers = match_results(direct.pending, tool_results or {})
    direct.entries |= {f"?{ask_id}": answer for ask_id, answer in answers.items()}
    models, live = _name_drivers(drivers)
    raised: list[Exception] = []

    async def workflow(run: Run, _row: Any, _shared: Any) -> None:
        row = run._row
        row.journal, row.generation = direct.entries, direct.generation
        try:
            direct.value = await work(run)
        except Exception as error:  # noqa: BLE001 - raised again below, in the caller's task
            raised.append(error)
        finally:
            direct.log_entries += run.log_entries

    store, job = SqliteStore(None, _GATES), secrets.token_hex(8)
    try:
        runner = WorkflowRunner(store, load_settings(), concurrency, direct=True)
        runner.workflows, runner.live_drivers[job] = {_WORKFLOW: Workflow(workflow)}, {**(live_drivers or {}), **live}
        for name in models.values():
            runner.driver(job, name)
        plan = Plan(_WORKFLOW, models=models, query=dict(options or {}), attempts=attempts)
        await store.create_job(job, _WORKFLOW, plan.encode())
        await store.seal_job(job, job, 1, Terms.of(Controls(cache=False)))
        await run_embedded(runner, job)
        await _read_back(store, job, direct)
    finally:
        _GATES.forget(job)
        await store.close()
    if raised:
        if not isinstance(raised[0], RowError):
            raise raised[0]
        direct.error = raised[0]
    return direct


def _name_drivers(
    drivers: Driver | str | Mapping[str, Driver | str] | None,
) -> tuple[dict[str, str], dict[str, Driver]]:
    if drivers is None:
        return {}, {}
    by_role = drivers if isinstance(drivers, Mapping) else {"default": drivers}
    models: dict[str, str] = {}
    live: dict[str, Driver] = {}
    for role, driver in by_role.items():
        if role not in ROLES:
            raise InputError(f"A driver set has no role '{role}'.{suggest(role, ROLES)}")
        if isinstance(driver, Driver):
            # Two live drivers may have one name.
            is_taken = live.get(driver.name, driver) is not driver
            models[role] = f"{driver.name} ({role})" if is_taken else driver.name
            live[models[role]] = driver
        elif isinstance(driver, str):
            models[role] = driver
        else:
            raise InputError(f"A driver must be a fanfold.Driver or a model's name, not a {type(driver).__name__}.")
    if "default" not in models:
        raise InputError("A driver set needs a 'default'.")
    return models, live


async def _read_back(store: SqliteStore, job: str, direct: Direct) -> None:
    record = await store.job(job)
    assert record is not None
    for model, tally in (await store.usage_by_model(job)).items():
        if tally.usage != NO_USAGE:
            direct.usage_by_model[model] = direct.usage_by_model.get(model, NO_USAGE) + tally.usage
        direct.cost = None if direct.cost is None or tally.unpriced else direct.cost + tally.cost
    direct.unknown_attempts += record.unknown
    direct.pending = []
    if record.reason_kind == "tools":
        direct.pending = [call for _, call in await pending_calls(store, job)]
    elif record.status == "paused":
        direct.error = QueryError(record.reason, kind=record.reason_kind)
