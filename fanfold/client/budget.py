"""What to refuse, and what to tell the user, when a job is given a budget."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from fanfold.core.errors import InputError
from fanfold.core.settings import Settings
from fanfold.drivers.providers import is_priced
from fanfold.engine.host.plan import BUDGET_MAX_TOKENS, Plan
from fanfold.steps.outline import steps_of
from fanfold.store.interface import Store
from fanfold.store.types import JobRecord


def check_priced(model_names: Iterable[str], settings: Settings) -> None:
    for name in model_names:
        if not is_priced(name, settings):
            provider, _, model = name.partition("/")
            raise InputError(
                f"--budget cannot hold, because {name} is unpriced. In fanfold.toml, under "
                f'[providers.{provider}.models."{model}"], '
                "set prices = {input = USD, output = USD} per million tokens."
            )


def budget_notes(plan: Plan, overrides: Mapping[str, Any]) -> list[str]:
    notes = []
    cap = f"{BUDGET_MAX_TOKENS:,}, or more if the model reasons"
    needs = f"A budget needs a worst case for each query, so any without maxTokens is sent with {cap}."
    asking = [step["job"] for step in steps_of(plan.shared) if "job" in step and step["kind"] != "embed"]
    if any("maxTokens" not in {**job.get("query", {}), **overrides} for job in asking):
        notes.append(f"{needs} Set `query: {{maxTokens: N}}` in the job file to change that.")
    elif "reduce" in plan.shared and "maxTokens" not in {**plan.shared["reduce"].get("query", {}), **overrides}:
        notes.append(f"{needs} The reduce step has none: set `query: {{maxTokens: N}}` under `reduce` to change that.")
    if plan.batch:
        notes.append(
            "A round holds only the requests whose worst cases fit the budget together, so a tight budget means "
            "more rounds. `fanfold status` says when it does."
        )
    return notes


async def uncounted_notes(store: Store, record: JobRecord) -> list[str]:
    """For a job that has run without a budget, whose attempts therefore reserved nothing."""
    unpriced = sum(tally.unpriced for tally in (await store.usage_by_model(record.id)).values())
    count = unpriced + record.unknown + record.in_flight
    told = (
        f"The budget does not cover {count:,} earlier attempts that were unpriced, lost or still in flight. "
        "The bill can pass it by their cost."
    )
    return [told] if count else []
