"""What a job would send, cost and take, before it is run."""

from __future__ import annotations

import dataclasses
import datetime
import math
import random
import statistics
from collections import defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fanfold import codec
from fanfold.client.options import RunOptions
from fanfold.client.rehearsal import USUAL_REPLY_TOKENS, Sent, rehearse
from fanfold.client.status import find_job
from fanfold.client.submission import Submission
from fanfold.drivers.base import Driver
from fanfold.drivers.providers import open_driver
from fanfold.engine.plan import BUDGET_MAX_TOKENS, EMBEDDED_CONCURRENCY, Controls, Plan
from fanfold.errors import InputError
from fanfold.messages import Reply
from fanfold.settings import Settings
from fanfold.usage import Usage, estimate_tokens, to_dollars

if TYPE_CHECKING:
    from fanfold.client.connection import AsyncClient
    from fanfold.client.handle import AsyncJobHandle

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
    """None if no limit is known and nothing was measured."""
    sampled_rows: int = 0
    notes: list[str] = field(default_factory=list)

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


async def estimate(submission: Submission, settings: Settings) -> Estimate:
    """Check every row, rehearse a random few, and scale up. Sends nothing."""
    chosen: list[bytes] = []
    chance, rows, size = random.Random(0), 0, 0
    for page in submission.pages():
        for stored in page:
            rows += 1
            size += _text_size(stored)
            if len(chosen) < _REHEARSED_ROWS:
                chosen.append(stored)
            elif (place := chance.randrange(rows)) < _REHEARSED_ROWS:
                chosen[place] = stored
    found = Estimate(rows)
    if not rows:
        return found
    rehearsal = await rehearse(submission.plan, chosen, settings)
    # The rows that were not rehearsed may be longer or shorter than those that were.
    scale, prompts = rows / len(chosen), sum(map(_prompt_tokens, rehearsal.sent))
    missed = (size - scale * sum(map(_text_size, chosen))) / 4
    length = max(0.1, 1 + missed / (scale * prompts)) if prompts else 1.0
    by_model: dict[str, list[Sent]] = defaultdict(list)
    for sent in rehearsal.sent:
        by_model[sent.model].append(sent)
    for model, queries in by_model.items():
        driver = submission.job.live_drivers.get(model) or _priced_driver(model, settings)
        _add_model(found, driver, queries, scale, length, submission.options)
    if any("maxTokens" not in sent.request.options for sent in rehearsal.sent):
        found.notes.append(f"With no maxTokens, the high cost assumes replies of {BUDGET_MAX_TOKENS:,} tokens.")
    if rehearsal.cut_short:
        found.notes.append(
            f"{rehearsal.cut_short:,} of the {len(chosen):,} rows rehearsed did not get to their end, so the job may "
            f"send more; --sample measures it. {rehearsal.first_error}".rstrip()
        )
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
    found: Estimate, driver: Driver, queries: list[Sent], scale: float, length: float, options: RunOptions
) -> None:
    prompts = [_prompt_tokens(sent) * length for sent in queries]
    caps = [0 if sent.request.embed else sent.request.options.get("maxTokens", BUDGET_MAX_TOKENS) for sent in queries]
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


def _cost(driver: Driver, usages: list[Usage], options: RunOptions) -> float | None:
    costs = [driver.cost(Reply(usage=usage), batch=options.batch) for usage in usages]
    return None if None in costs else to_dollars(sum(filter(None, costs)))


def _add_time(found: Estimate, queries: int, tokens: int, rpm: float | None, tpm: float | None) -> None:
    for amount, per_minute in ((queries, rpm), (tokens, tpm)):
        if per_minute:
            found.seconds = max(found.seconds or 0, 60 * amount / per_minute)


async def measure(rehearsed: Estimate, sample: AsyncJobHandle, submission: Submission, settings: Settings) -> Estimate:
    """Scale a sample that has run up to the whole job."""
    status, results = await sample.status(), [result async for result in sample.results()]
    scale, options = rehearsed.rows / len(results), submission.options
    usage = status.consumed_usage + status.cached_usage
    queries = status.metadata["attempts"] + status.metadata["cacheHits"]
    found = Estimate(rehearsed.rows, round(queries * scale), sampled_rows=len(results))
    found.prompt_tokens, found.completion_tokens = (
        round(usage.prompt_tokens * scale),
        round(usage.completion_tokens * scale),
    )
    driver = _priced_driver(submission.job.model_names[0], settings) if submission.job.model_names else None
    reused = [_cost(driver, [each.cached_usage], RunOptions()) if driver else 0.0 for each in results]
    if status.cost is None or None in reused:
        found.cost = None
    else:
        costs = [(each.cost or 0) + (saved or 0) for each, saved in zip(results, reused, strict=True)]
        total = sum(costs) * scale * (0.5 if options.batch else 1)
        # Two standard errors, of the rows that were not sampled.
        spread = statistics.stdev(costs) if len(costs) > 1 else costs[0] / 2
        margin = 2 * spread * math.sqrt(rehearsed.rows * (scale - 1)) * (0.5 if options.batch else 1)
        found.cost = max(0.0, total - margin), total + margin
    if driver:
        _add_time(found, found.queries, round(usage.total_tokens * scale), driver.limits.rpm, driver.limits.tpm)
    _add_time(found, found.queries, round(usage.total_tokens * scale), options.rpm, options.tpm)
    if not status.metadata["cacheHits"]:
        started, finished = (datetime.datetime.fromisoformat(status.metadata[at]) for at in ("startedAt", "finishedAt"))
        slots = options.concurrency or EMBEDDED_CONCURRENCY
        waves = math.ceil(rehearsed.rows / slots) / math.ceil(len(results) / slots)
        found.seconds = max(found.seconds or 0, (finished - started).total_seconds() * waves)
        found.notes.append(f"The time assumes {slots:,} queries in flight.")
    if status.rows.failed:
        found.notes.append(f"{status.rows.failed:,} of the sampled rows failed: {status.errors[0]['message']}")
    if submission.job.has_reduce:
        found.notes.append("The reduce step was not run, and is not included.")
    return found


async def preview_prompts(client: AsyncClient, job_id: str, position: int) -> list[dict[str, Any]]:
    """A row's prompts, made again, since they are not stored. One that quotes an earlier reply shows a stand-in."""
    store = client._store
    record = await find_job(store, job_id)
    if not 0 <= position < record.total:
        raise InputError(f"Job {job_id} has no row at position {position}.")
    plan = dataclasses.replace(Plan.decode(await store.spec(job_id)), closing_workflow="")
    [(stored, _)] = await store.load_rows(job_id, [position])
    rehearsal = await rehearse(plan, [stored], client.settings, Controls.decode(record.controls).query)
    return [
        {"path": f"query {number}", "model": sent.model, "messages": sent.request.messages}
        for number, sent in enumerate(rehearsal.sent[:100], 1)
    ]
