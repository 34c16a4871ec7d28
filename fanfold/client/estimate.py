"""What a job would send, cost and take, before it is run."""

from __future__ import annotations

import datetime
import math
import random
import statistics
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from fanfold.client.deployment import Deployment
from fanfold.client.draft import Draft
from fanfold.client.handle import AsyncJobHandle
from fanfold.client.rehearsal import USUAL_REPLY_TOKENS, Sent, for_one_row, rehearse
from fanfold.client.results import RowResult
from fanfold.client.status import JobStatus, money
from fanfold.client.submission import start
from fanfold.core import codec
from fanfold.core.errors import FanfoldError, InputError
from fanfold.core.messages import Reply
from fanfold.core.options import JobOptions
from fanfold.core.settings import Settings
from fanfold.core.usage import Usage, estimate_tokens, to_dollars
from fanfold.drivers.base import Driver
from fanfold.drivers.providers import open_driver
from fanfold.engine.host.plan import BUDGET_MAX_TOKENS, EMBEDDED_CONCURRENCY, Plan
from fanfold.store.types import Tally

_REHEARSED_ROWS = 300
# Four characters to a token is right for English prose. Code, numbers and other scripts take more.
_FEWEST_PROMPT, _MOST_PROMPT = 0.75, 1.5
_TOKENS_PER_ATTACHMENT = 1000


@dataclass
class Estimate:
    rows: int
    queries: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost: tuple[float, float] | None = (0.0, 0.0)
    """The least and most US dollars to expect, or None if a model is unpriced."""
    seconds: float | None = None
    """None for a batch, or if no limit is known and nothing was measured."""
    sampled_rows: int = 0
    notes: list[str] = field(default_factory=list)
    _characters: int = field(default=0, repr=False)
    """In the text of all the rows."""

    def to_json(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "queries": self.queries,
            "promptTokens": self.prompt_tokens,
            "completionTokens": self.completion_tokens,
            "totalTokens": self.prompt_tokens + self.completion_tokens,
            "cost": self.cost and {"low": self.cost[0], "high": self.cost[1]},
            "seconds": self.seconds,
            "sampledRows": self.sampled_rows,
            "notes": self.notes,
        }


async def estimate(
    client: Deployment, draft: Draft, wait: Callable[[AsyncJobHandle], Awaitable[JobStatus]] = AsyncJobHandle.wait
) -> Estimate:
    """With the option `sample`, those rows are really run, and measured once `wait` has returned."""
    whole = draft if draft.options.sample is None else draft.again(sample=None)
    found = await _rehearsed(whole)
    if whole is not draft and found.rows:
        sample = draft.again(batch=False)
        sample.plan = for_one_row(sample.plan)
        status = await wait(handle := await start(client, sample))
        if status.status != "succeeded":
            raise FanfoldError(f"The sample, job {status.id}, is {status.status}. {status.reason}")
        found = await _measured(found, handle, whole)
    found.notes[:0] = whole.report.notes
    return found


async def _rehearsed(draft: Draft) -> Estimate:
    """Check every row, rehearse a random few, and scale up. Sends nothing."""
    chosen: list[bytes] = []
    chance, rows, size = random.Random(0), 0, 0
    async for page in draft.pages():
        for stored in page:
            rows += 1
            size += _text_size(stored)
            if len(chosen) < _REHEARSED_ROWS:
                chosen.append(stored)
            elif (place := chance.randrange(rows)) < _REHEARSED_ROWS:
                chosen[place] = stored
    found = Estimate(rows, _characters=size)
    if not rows:
        return found
    rehearsal = await rehearse(draft.plan, chosen, draft.settings)
    # The rows that were not rehearsed may be longer or shorter than those that were.
    scale, prompts = rows / len(chosen), sum(map(_prompt_tokens, rehearsal.sent))
    missed = (size - scale * sum(map(_text_size, chosen))) / 4
    length = max(0.1, 1 + missed / (scale * prompts)) if prompts else 1.0
    by_model: dict[str, list[Sent]] = defaultdict(list)
    for sent in rehearsal.sent:
        by_model[sent.model].append(sent)
    for model, queries in by_model.items():
        driver = draft.job.live_drivers.get(model) or _priced_driver(model, draft.settings)
        _add_model(found, driver, queries, scale, length, draft.options)
    if any("maxTokens" not in sent.request.options for sent in rehearsal.sent):
        found.notes.append(
            f"With no maxTokens, the high cost assumes replies of {BUDGET_MAX_TOKENS:,} tokens, plus any reasoning."
        )
    if rehearsal.cut_short:
        found.notes.append(
            f"{rehearsal.cut_short:,} of the {len(chosen):,} rows rehearsed did not get to their end, so the job may "
            f"send more; --sample measures it. {rehearsal.first_error}".rstrip()
        )
    return _concluded(found, draft.options)


def _concluded(found: Estimate, options: JobOptions) -> Estimate:
    if options.batch:
        found.seconds = None
    if options.budget is not None and found.cost and found.cost[1] > options.budget:
        verb = "will" if found.cost[0] > options.budget else "may"
        found.notes.append(f"The job {verb} pause at its budget of {money(options.budget)}.")
    return found


def _text_size(stored: bytes) -> int:
    return sum(len(value) for value in (codec.decode(stored)["fields"] or {}).values() if isinstance(value, str))


def _priced_driver(model: str, settings: Settings) -> Driver:
    return open_driver(model, settings, api_key="never-sent")


def _prompt_tokens(sent: Sent) -> int:
    request = sent.request
    parts = (
        part for message in request.messages if isinstance(message["content"], list) for part in message["content"]
    )
    attachments = sum(part["type"] != "text" for part in parts)
    extras = f"{request.schema or ''}{request.options.get('tools') or ''}{''.join(request.embed or ())}"
    return estimate_tokens(request.text + extras) + attachments * _TOKENS_PER_ATTACHMENT


def _add_model(
    found: Estimate, driver: Driver, queries: list[Sent], scale: float, length: float, options: JobOptions
) -> None:
    prompts = [_prompt_tokens(sent) * length for sent in queries]
    caps = [0 if sent.request.embed else _cap(driver, sent) for sent in queries]
    count, prompt = round(len(queries) * scale), round(sum(prompts) * scale)
    completion = round(sum(min(cap, USUAL_REPLY_TOKENS) for cap in caps) * scale)
    found.queries += count
    found.prompt_tokens += prompt
    found.completion_tokens += completion
    low = _cost(driver, [Usage(int(each * _FEWEST_PROMPT), 1) for each in prompts], options)
    high = _cost(
        driver, [Usage(math.ceil(each * _MOST_PROMPT), cap) for each, cap in zip(prompts, caps, strict=True)], options
    )
    if found.cost is None or low is None or high is None:
        found.cost = None
    else:
        found.cost = found.cost[0] + low * scale, found.cost[1] + high * scale
    _add_time(found, count, prompt + completion, driver.limits.rpm, driver.limits.tpm)
    _add_time(found, found.queries, found.prompt_tokens + found.completion_tokens, options.rpm, options.tpm)


def _cap(driver: Driver, sent: Sent) -> int:
    return sent.request.options.get("maxTokens") or BUDGET_MAX_TOKENS + driver.reasoning_room(sent.request.options)


def _cost(driver: Driver, usages: list[Usage], options: JobOptions) -> float | None:
    costs = [driver.cost(Reply(usage=usage), batch=options.batch) for usage in usages]
    return None if None in costs else to_dollars(sum(filter(None, costs)))


def _add_time(found: Estimate, queries: int, tokens: int, rpm: float | None, tpm: float | None) -> None:
    for amount, per_minute in ((queries, rpm), (tokens, tpm)):
        if per_minute:
            found.seconds = max(found.seconds or 0, 60 * amount / per_minute)


async def _measured(rehearsed: Estimate, sample: AsyncJobHandle, draft: Draft) -> Estimate:
    """Scale a sample that has run up to the whole job."""
    status, results = await sample.status(), [result async for result in sample.results()]
    scale, options = rehearsed.rows / len(results), draft.options
    usage = status.consumed_usage + status.cached_usage
    queries = status.metadata["attempts"] + status.metadata["cacheHits"]
    found = Estimate(rehearsed.rows, round(queries * scale), sampled_rows=len(results))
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
        found.cost = await _measured_cost(rehearsed, sample, results, draft)
    driver = _priced_driver(draft.job.model_names[0], draft.settings) if draft.job.model_names else None
    if driver:
        _add_time(found, found.queries, round(usage.total_tokens * scale), driver.limits.rpm, driver.limits.tpm)
    _add_time(found, found.queries, round(usage.total_tokens * scale), options.rpm, options.tpm)
    if not status.metadata["cacheHits"] and not options.batch:
        started, finished = (datetime.datetime.fromisoformat(status.metadata[at]) for at in ("startedAt", "finishedAt"))
        slots = options.concurrency or EMBEDDED_CONCURRENCY
        waves = math.ceil(rehearsed.rows / slots) / math.ceil(len(results) / slots)
        found.seconds = max(found.seconds or 0, (finished - started).total_seconds() * waves)
        found.notes.append(f"The time assumes {slots:,} queries in flight.")
    if status.rows.failed:
        found.notes.append(f"{status.rows.failed:,} of the sampled rows failed: {status.errors[0]['message']}")
    if "reduce" in draft.job.spec:
        found.notes.append("The reduce step was not run, and is not included.")
    return _concluded(found, options)


async def _measured_cost(
    rehearsed: Estimate, sample: AsyncJobHandle, results: list[RowResult], draft: Draft
) -> tuple[float, float] | None:
    store, scale = sample._store, rehearsed.rows / len(results)
    reused = reused_tokens = dearest_token = 0.0
    for model, tally in (await store.usage_by_model(sample.id)).items():
        driver = draft.job.live_drivers.get(model) or _priced_driver(model, draft.settings)
        hits, thousand = _cost_of_hits(driver, tally, JobOptions()), _cost(driver, [Usage(1000, 0)], JobOptions())
        if tally.unpriced or hits is None or thousand is None:
            return None
        reused, reused_tokens = reused + hits, reused_tokens + tally.cached_usage.total_tokens
        dearest_token = max(dearest_token, thousand / 1000)
    costs = [(each.cost or 0) + reused * each.cached_usage.total_tokens / (reused_tokens or 1) for each in results]
    # Two standard errors, of the rows that were not sampled.
    spread = statistics.stdev(costs) if len(costs) > 1 else costs[0] / 2
    total, margin = sum(costs) * scale, 2 * spread * math.sqrt(rehearsed.rows * (scale - 1))
    # A sample's spread says nothing of a few long rows that it missed, but their length is known.
    sampled = sum(
        _text_size(stored) for stored, _ in await store.load_rows(sample.id, [each.position for each in results])
    )
    missed = max(0, rehearsed._characters - scale * sampled) / 4 * _MOST_PROMPT * dearest_token
    share = 0.5 if draft.options.batch else 1
    return share * max(0.0, total - margin), share * (total + max(margin, missed))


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
    costs = [_cost(driver, [Usage(*tokens)], options) for tokens in counts]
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
