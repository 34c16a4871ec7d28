"""What a job would send, cost and take, before it is run."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import functools
import heapq
import math
import random
import statistics
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from fanfold.client.deployment import Deployment
from fanfold.client.draft import Draft
from fanfold.client.duplicates import Duplicates
from fanfold.client.forecast import (
    MOST_PROMPT,
    Extent,
    Forecast,
    Forecaster,
    Sample,
    for_rehearsal,
    is_uncapped,
    price,
)
from fanfold.client.handle import AsyncJobHandle
from fanfold.client.input_rows import input_rows
from fanfold.client.rehearsal import RealCache, Rehearsal, for_one_row, rehearse
from fanfold.client.results import RowResult
from fanfold.client.status import JobStatus, find_job, money
from fanfold.client.submission import start
from fanfold.core import codec
from fanfold.core.errors import FanfoldError, InputError, StoreError
from fanfold.core.options import JobOptions
from fanfold.core.settings import Settings
from fanfold.core.usage import Usage, to_dollars
from fanfold.documents.parse.extract import needs_extraction
from fanfold.drivers.base import Driver
from fanfold.drivers.providers import open_driver
from fanfold.engine.host.plan import BUDGET_MAX_TOKENS, EMBEDDED_CONCURRENCY, Plan
from fanfold.steps.outline import first_asking, steps_of
from fanfold.store.types import Tally

_REHEARSED_ROWS = 300
_ADVISED_PACK = 5


@dataclass
class Estimate(Forecast):
    rows: int
    sampled_rows: int = 0
    duplicates: int = 0
    """The rows that send what an earlier one sends."""
    alternatives: dict[str, Forecast] = field(default_factory=dict)
    """What the job would come to with more flags, by those flags."""
    _characters: float = field(default=0, repr=False)
    """In the text of all the rows that are paid for."""

    def to_json(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            **_figures(self),
            "duplicates": self.duplicates,
            "cachedAnswers": self.cached_answers,
            "cacheReadTokens": self.cache_read_tokens,
            "alternatives": [{"flags": flags, **_figures(each)} for flags, each in self.alternatives.items()],
            "sampledRows": self.sampled_rows,
            "notes": self.notes,
        }


def _figures(found: Forecast) -> dict[str, Any]:
    return {
        "queries": found.queries,
        "promptTokens": found.prompt_tokens,
        "completionTokens": found.completion_tokens,
        "totalTokens": found.prompt_tokens + found.completion_tokens,
        "cost": found.cost and {"low": found.cost[0], "high": found.cost[1]},
        "seconds": found.seconds,
    }


async def estimate(
    client: Deployment, draft: Draft, wait: Callable[[AsyncJobHandle], Awaitable[JobStatus]] = AsyncJobHandle.wait
) -> Estimate:
    """With the option `sample`, those rows are really run, and measured once `wait` has returned."""
    whole = draft if draft.options.sample is None else draft.again(sample=None)
    found = await _Rehearser(client, whole).estimate(advises=whole is draft)
    if whole is not draft and found.rows:
        sample = draft.again(batch=False)
        sample.plan = for_one_row(sample.plan)
        status = await wait(handle := await start(client, sample))
        if status.status != "succeeded":
            raise FanfoldError(f"The sample, job {status.id}, is {status.status}. {status.reason}")
        found = await _measured(found, handle, whole)
    found.notes[:0] = whole.report.notes
    return found


class _Rehearser:
    """Checks every row, rehearses a random few, and scales up. It sends nothing."""

    def __init__(self, client: Deployment, draft: Draft) -> None:
        self._draft = draft
        self._driver = functools.cache(
            lambda model: draft.job.live_drivers.get(model) or _priced_driver(model, draft.settings)
        )
        self._cache = (
            None if draft.options.cache is False else RealCache(client._store, draft.cache_scope, self._driver)
        )
        self._duplicates = Duplicates()
        self._rehearsals: list[tuple[Plan, Sample, Rehearsal]] = []
        self._has_documents = False

    async def _read(self) -> tuple[Sample, Sample]:
        """Some of the rows, and some of the distinct ones."""
        chosen: list[bytes] = []
        lowest: dict[int, bytes] = {}
        highest_first: list[int] = []
        chance, rows, characters, compared = random.Random(0), 0, 0, self._draft.job.compared
        async for page in self._draft.pages():
            for stored in page:
                row = codec.decode(stored)
                fields = row["fields"] or {}
                rows, characters = rows + 1, characters + (size := _text_size(fields))
                if len(chosen) < _REHEARSED_ROWS:
                    chosen.append(stored)
                    self._has_documents |= needs_extraction(fields)
                elif (place := chance.randrange(rows)) < _REHEARSED_ROWS:
                    chosen[place] = stored
                if compared and (key := self._duplicates.add(compared(row["id"], fields), size)) not in lowest:
                    lowest[key] = stored
                    heapq.heappush(highest_first, -key)
                    if len(lowest) > _REHEARSED_ROWS:
                        del lowest[-heapq.heappop(highest_first)]
        whole = Extent(rows, characters)
        plain = Sample(chosen, _extent(chosen), whole, whole)
        if not (count := self._duplicates.count):
            return plain, plain
        distinct = Extent(rows - count, (rows - count) * self._duplicates.mean_size)
        return plain, Sample(list(lowest.values()), _extent(list(lowest.values())), whole, distinct)

    async def estimate(self, *, advises: bool) -> Estimate:
        """An estimate that does not advise is for scaling a sample by, so it takes no answer as cached."""
        draft, options = self._draft, self._draft.options
        self._samples = await self._read()
        if not (rows := self._samples[0].whole.rows):
            return Estimate(0)
        for model in draft.job.model_names:
            # One that cannot be opened must be refused here, and not pause the rehearsal.
            self._driver(model)
        notes = []
        try:
            if self._cache and advises:
                await self._cache.store.get_cached("", "")
            else:
                self._cache = None
        except StoreError as error:
            notes.append(f"No answer is counted as cached, since the cache could not be read. {error}")
            self._cache = None
        sample, rehearsal, forecast = await self._forecast(draft.plan, options)
        found = Estimate(
            rows, duplicates=self._duplicates.count, _characters=sample.distinct.characters, **vars(forecast)
        )
        found.notes += notes
        if found.cache_read_tokens:
            found.notes.append(
                f"About {found.cache_read_tokens:,} of the prompt tokens are a repeated beginning, which the "
                "provider's prompt cache bills for less. Only the low cost counts on that."
            )
        if any(map(is_uncapped, rehearsal.sent)):
            found.notes.append(
                f"With no maxTokens, the high cost assumes replies of {BUDGET_MAX_TOKENS:,} tokens, plus any reasoning."
            )
        if rehearsal.cut_short:
            found.notes.append(
                f"{rehearsal.cut_short:,} of the {sample.own.rows:,} rows rehearsed did not get to their end, so the "
                f"job may send more; --sample measures it. {rehearsal.first_error}".rstrip()
            )
        if advises and found.queries > 1:
            found.alternatives = await self._alternatives()
        return _concluded(found, options)

    async def _forecast(self, plan: Plan, options: JobOptions) -> tuple[Sample, Rehearsal, Forecast]:
        sample, played = self._samples["dedupe" in first_asking(plan.shared)], for_rehearsal(plan)
        rehearsal = next((done for one, rows, done in self._rehearsals if one == played and rows is sample), None)
        if rehearsal is None:
            rehearsal = await rehearse(played, sample.stored, self._draft.settings, cache=self._cache)
            self._rehearsals.append((played, sample, rehearsal))
        found = Forecaster(plan, sample, rehearsal, self._driver, options).forecast()
        if (hits := rehearsal.hits[""]) and (unseen := sample.distinct.rows / sample.own.rows - 1) > 0:
            # A few new rows among many that are cached are easily missed.
            misses = sum(each.records for each in rehearsal.sent)
            doubt = min(1, (4 + 2 * math.sqrt(misses)) / hits) * unseen
            for model, tally in rehearsal.by_model.items():
                cost = _cost_of_hits(self._driver(model), tally, options)
                found.add_cost(0, cost and cost * doubt * MOST_PROMPT)
        return sample, rehearsal, found

    async def _alternatives(self) -> dict[str, Forecast]:
        draft, options = self._draft, self._draft.options
        steps = steps_of(draft.plan.shared)
        changes: dict[str, dict[str, Any]] = {}
        if self._duplicates.count and "dedupe" not in first_asking(draft.plan.shared):
            changes["--dedupe"] = {"dedupe": True}
        # Documents are too long to gain by it, and would all have to be read again.
        if not (self._has_documents or any("pack" in step for step in steps)):
            with contextlib.suppress(InputError):
                if draft.plan_with(pack=_ADVISED_PACK) != draft.plan:
                    changes[f"--pack {_ADVISED_PACK}"] = {"pack": _ADVISED_PACK}
        has_batches = draft.job.model_names and all(self._driver(model).batches for model in draft.job.model_names)
        if has_batches and not (options.batch or any("cascade" in step for step in steps)):
            changes["--batch"] = {"batch": True}
        if len(changes) > 1:
            changes[" ".join(changes)] = {key: value for change in changes.values() for key, value in change.items()}
        found = {}
        for flags, change in changes.items():
            plan = draft.plan if flags == "--batch" else draft.plan_with(**change)
            found[flags] = dataclasses.replace((await self._forecast(plan, options.changed(**change)))[2], notes=[])
        return found


def _concluded(found: Estimate, options: JobOptions) -> Estimate:
    if options.batch:
        found.seconds = None
    if options.budget is not None and found.cost and found.cost[1] > options.budget:
        verb = "will" if found.cost[0] > options.budget else "may"
        found.notes.append(f"The job {verb} pause at its budget of {money(options.budget)}.")
    return found


def _text_size(fields: dict[str, Any] | None) -> int:
    return sum(len(value) for value in (fields or {}).values() if isinstance(value, str))


def _extent(stored: Sequence[bytes]) -> Extent:
    return Extent(len(stored), sum(_text_size(codec.decode(each)["fields"]) for each in stored))


def _priced_driver(model: str, settings: Settings) -> Driver:
    return open_driver(model, settings, api_key="never-sent")


async def _measured(rehearsed: Estimate, sample: AsyncJobHandle, draft: Draft) -> Estimate:
    """Scale a sample that has run up to the whole job."""
    status, options = await sample.status(), draft.options
    sampled = await input_rows(sample._store, await find_job(sample._store, sample.id))
    rows = [row for [row] in await sampled.at(range(status.rows.total))]
    # Under `dedupe`, the sample's distinct rows stand for the input's.
    paid = rehearsed.rows - rehearsed.duplicates * (
        len(steps := steps_of(draft.job.spec)) == 1 and "dedupe" in steps[0]
    )
    results = [each for each in rows if each.duplicate_of is None or paid == rehearsed.rows]
    scale = max(1, paid / len(results))
    usage = status.consumed_usage + status.cached_usage
    queries = status.metadata["attempts"] + status.metadata["cacheHits"]
    found = Estimate(rehearsed.rows, len(rows), rehearsed.duplicates, queries=round(queries * scale))
    found.prompt_tokens, found.completion_tokens = (
        round(usage.prompt_tokens * scale),
        round(usage.completion_tokens * scale),
    )
    if status.unknown_attempts:
        found.cost = rehearsed.cost
        found.notes.append(
            f"{status.unknown_attempts:,} of the sample's attempts brought back no usage, so the tokens are too few "
            "and the cost is not measured."
        )
    else:
        found.cost = await _measured_cost(rehearsed, sample, results, scale, draft)
    driver = _priced_driver(draft.job.model_names[0], draft.settings) if draft.job.model_names else None
    if driver:
        found.add_time(found.queries, round(usage.total_tokens * scale), driver.limits.rpm, driver.limits.tpm)
    found.add_time(found.queries, round(usage.total_tokens * scale), options.rpm, options.tpm)
    if not status.metadata["cacheHits"] and not options.batch:
        started, finished = (datetime.datetime.fromisoformat(status.metadata[at]) for at in ("startedAt", "finishedAt"))
        slots = options.concurrency or EMBEDDED_CONCURRENCY
        waves = math.ceil(paid / slots) / math.ceil(len(results) / slots)
        found.seconds = max(found.seconds or 0, (finished - started).total_seconds() * waves)
        found.notes.append(f"The time assumes {slots:,} queries in flight.")
    if status.rows.failed:
        found.notes.append(f"{status.rows.failed:,} of the sampled rows failed: {status.errors[0]['message']}")
    if "reduce" in draft.job.spec:
        found.notes.append("The reduce step was not run, and is not included.")
    if any(step["kind"] == "reduce" for step in steps):
        found.notes.append(
            "From the reduce on, the low cost is the sample's own, and the high one grows with the rows."
        )
    if any("cascade" in step for step in steps):
        found.notes.append("A cascade saves more of a large job than of a sample, so the job may well cost less.")
    return _concluded(found, options)


async def _measured_cost(
    rehearsed: Estimate, sample: AsyncJobHandle, results: list[RowResult], scale: float, draft: Draft
) -> tuple[float, float] | None:
    store = sample._store
    spent = reused = reused_tokens = dearest_token = 0.0
    for model, tally in (await store.usage_by_model(sample.id)).items():
        driver = draft.job.live_drivers.get(model) or _priced_driver(model, draft.settings)
        hits, thousand = _cost_of_hits(driver, tally, JobOptions()), price(driver, [Usage(1000, 0)], batch=False)
        if tally.unpriced or hits is None or thousand is None:
            return None
        reused, reused_tokens = reused + hits, reused_tokens + tally.cached_usage.total_tokens
        dearest_token, spent = max(dearest_token, thousand / 1000), spent + to_dollars(tally.cost)
    costs = [(each.cost or 0) + reused * each.cached_usage.total_tokens / (reused_tokens or 1) for each in results]
    # Two standard errors, of the rows that were not sampled.
    spread = statistics.stdev(costs) if len(costs) > 1 else costs[0] / 2
    total, margin = sum(costs) * scale, 2 * spread * math.sqrt(len(results) * scale * (scale - 1))
    # A sample's spread says nothing of a few long rows that it missed, but their length is known.
    loaded = await store.load_rows(sample.id, [each.position for each in results])
    sampled = _extent([stored for stored, _ in loaded]).characters
    missed = max(0, rehearsed._characters - scale * sampled) / 4 * MOST_PROMPT * dearest_token
    share = 0.5 if draft.options.batch else 1
    of_groups = max(0.0, spent + reused - sum(costs))
    return share * (max(0.0, total - margin) + of_groups), share * (total + max(margin, missed) + of_groups * scale)


def _cost_of_hits(driver: Driver, tally: Tally, options: JobOptions) -> float | None:
    """A price can depend on a request's size, so the average hit is priced, and then the tokens left over."""
    cached, hits = tally.cached_usage, tally.cache_hits or 1
    (prompt, more_prompt), (reply, more_reply) = (
        divmod(cached.prompt_tokens, hits),
        divmod(cached.completion_tokens, hits),
    )
    counts = {
        (prompt, reply): tally.cache_hits - more_prompt - more_reply,
        (prompt + 1, reply): more_prompt,
        (prompt, reply + 1): more_reply,
    }
    costs = [price(driver, [Usage(*tokens)], batch=options.batch) for tokens in counts]
    return (
        None if None in costs else sum((cost or 0) * count for cost, count in zip(costs, counts.values(), strict=True))
    )


async def uncached_cost(client: Deployment, job_id: str) -> float | None:
    """What a job would have cost if the cache had answered nothing. None if a model is unpriced."""
    store, total = client._store, 0.0
    options = JobOptions(batch=Plan.decode(await store.spec(job_id)).batch)
    for model, tally in (await store.usage_by_model(job_id)).items():
        try:
            hits = _cost_of_hits(_priced_driver(model, client.settings), tally, options) if tally.cache_hits else 0.0
        except InputError:
            # Only the workers know this provider.
            return None
        if tally.unpriced or hits is None:
            return None
        total += to_dollars(tally.cost) + hits
    return round(total, 12)
