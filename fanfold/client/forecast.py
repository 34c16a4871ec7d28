"""From a rehearsal of some rows to the queries, tokens, cost and time of them all."""

from __future__ import annotations

import dataclasses
import math
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fanfold.client.rehearsal import USUAL_REPLY_TOKENS, Rehearsal, Sent, stand_in_json
from fanfold.core.messages import Reply, Request
from fanfold.core.options import JobOptions
from fanfold.core.usage import Usage, estimate_tokens, to_dollars
from fanfold.drivers.base import Driver
from fanfold.engine.host.plan import BUDGET_MAX_TOKENS, Plan
from fanfold.steps.agreement import Promise
from fanfold.steps.outline import STEPS, first_asking, steps_of
from fanfold.workflows.setup import DEFAULT_MERGE_TOKENS

# Four characters to a token is right for English prose. Code, numbers and other scripts take more.
FEWEST_PROMPT, MOST_PROMPT = 0.75, 1.5
_TOKENS_PER_ATTACHMENT = 1000
_SHORTEST_CACHED_PREFIX = 1024
# For the model's own word on its confidence, where it has no log probabilities.
_TOKENS_FOR_A_DRAFT = 80

Drivers = Callable[[str], Driver]


@dataclass(kw_only=True)
class Forecast:
    queries: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost: tuple[float, float] | None = (0.0, 0.0)
    """The least and most US dollars to expect, or None if a model is unpriced."""
    seconds: float | None = None
    """None for a batch, or if no limit is known and nothing was measured."""
    cached_answers: int = 0
    """Those that the cache has already, which are not among the queries."""
    cache_read_tokens: int = 0
    """Those of the prompt tokens that the provider's prompt cache can serve."""
    notes: list[str] = field(default_factory=list)

    def add_time(self, queries: int, tokens: int, rpm: float | None, tpm: float | None) -> None:
        for amount, per_minute in ((queries, rpm), (tokens, tpm)):
            if per_minute:
                self.seconds = max(self.seconds or 0, 60 * amount / per_minute)

    def add_cost(self, low: float | None, high: float | None) -> None:
        self.cost = (
            None if self.cost is None or low is None or high is None else (self.cost[0] + low, self.cost[1] + high)
        )


class Extent(NamedTuple):
    """Rows, and the characters of their text."""

    rows: int
    characters: float


class Sample(NamedTuple):
    stored: Sequence[bytes]
    own: Extent
    whole: Extent
    distinct: Extent
    """What is left of the whole for the first step that asks, if it has `dedupe`."""


def for_rehearsal(plan: Plan) -> Plan:
    """Stand-in replies are all alike, so they would pass for duplicates, and for drafts that always agree."""

    def plain(keys: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in keys.items() if key not in ("dedupe", "cascade")}

    spec = plain(plan.shared) | ({"steps": [*map(plain, plan.shared["steps"])]} if "steps" in plan.shared else {})
    return dataclasses.replace(plan, shared=spec)


def price(driver: Driver, usages: Sequence[Usage], *, batch: bool) -> float | None:
    costs = [driver.cost(Reply(usage=usage), batch=batch) for usage in usages]
    return None if None in costs else to_dollars(sum(filter(None, costs)))


def _prompt_tokens(request: Request) -> int:
    parts = (
        part for message in request.messages if isinstance(message["content"], list) for part in message["content"]
    )
    attachments = sum(part["type"] != "text" for part in parts)
    extras = f"{request.schema or ''}{request.options.get('tools') or ''}{''.join(request.embed or ())}"
    return estimate_tokens(request.text + extras) + attachments * _TOKENS_PER_ATTACHMENT


def _reply_tokens(driver: Driver, sent: Sent) -> tuple[int, int]:
    """The usual, and the most."""
    request, records = sent.request, sent.records
    if request.embed:
        return 0, 0
    room = driver.reasoning_room(request.options)
    cap = request.options.get("maxTokens") or BUDGET_MAX_TOKENS * records + room
    if request.schema and (longest := stand_in_json(request.schema, only_choices=True)):
        # At worst a token for each character, and some white space.
        return min(cap, estimate_tokens(longest)), min(cap, len(longest) + 10 * records + (room and cap))
    return min(cap, USUAL_REPLY_TOKENS * records), cap


def is_uncapped(sent: Sent) -> bool:
    request = sent.request
    has_choices = request.schema and stand_in_json(request.schema, only_choices=True)
    return not ("maxTokens" in request.options or request.embed or has_choices)


class _Load(NamedTuple):
    """How a step's rehearsed queries stand for its real ones."""

    scale: float
    length: float = 1.0
    """Of the prompts."""
    least: float = 1.0
    """The share of them that is sure to be made."""


class Forecaster:
    def __init__(self, plan: Plan, sample: Sample, rehearsal: Rehearsal, drivers: Drivers, options: JobOptions) -> None:
        self._spec, self._sample, self._rehearsal = plan.shared, sample, rehearsal
        self._drivers, self._options = drivers, options
        self._found = Forecast()
        self._by_model: defaultdict[str, list[int]] = defaultdict(lambda: [0, 0])

    def forecast(self) -> Forecast:
        found, options, rehearsal = self._found, self._options, self._rehearsal
        is_plain, steps = self._spec["workflow"] != STEPS, steps_of(self._spec)
        # What follows a reduce grows with its groups, and not with the rows.
        groups: float | None = None
        least, is_after_model = 1.0, False
        for step in steps:
            sent = [each for each in rehearsal.sent if (not each.is_closing if is_plain else each.step == step["name"])]
            hits = rehearsal.hits.get("" if is_plain else step["name"], 0)
            load = self._load(step, sent, hits, reads_input=not is_after_model) if groups is None else _Load(groups)
            if step["kind"] == "reduce":
                groups, load = self._reduced(step, sent, load)
            self._add_step(step, sent, hits, load._replace(least=least))
            if step["kind"] == "filter" or (step["kind"] == "where" and is_after_model):
                least = 0.0
            is_after_model |= "job" in step
        if is_plain:
            # The job's own `reduce` gets every row's answer, duplicates too.
            closing = [each for each in rehearsal.sent if each.is_closing]
            self._add_step({}, closing, 0, _Load(self._sample.whole.rows / self._sample.own.rows))
        if any(step["kind"] in ("explode", "reduce") for step in steps) or not least:
            found.notes.append(
                "Real answers decide how many records reach a later step. The high cost takes every filter to keep "
                "all, every list to have one element, and each answered field to make one group; --sample measures it."
            )
        for model, (queries, tokens) in self._by_model.items():
            limits = self._drivers(model).limits
            found.add_time(queries, tokens, limits.rpm, limits.tpm)
        found.add_time(found.queries, found.prompt_tokens + found.completion_tokens, options.rpm, options.tpm)
        if options.batch:
            found.seconds = None
        return found

    def _load(self, step: Mapping[str, Any], sent: Sequence[Sent], hits: int, *, reads_input: bool) -> _Load:
        sample = self._sample
        is_deduplicated = "dedupe" in step and step["name"] == first_asking(self._spec).get("name")
        if "dedupe" in step and not is_deduplicated:
            self._found.notes.append(f"Duplicates at step '{step['name']}' show only as it runs, so none is counted.")
        whole = sample.distinct if is_deduplicated else sample.whole
        scale, prompts = whole.rows / sample.own.rows, sum(_prompt_tokens(each.request) for each in sent)
        # The rows that were not rehearsed may be longer or shorter than those that were.
        missed = (whole.characters - scale * sample.own.characters) / 4 * len(sent) / (len(sent) + hits or 1)
        return _Load(scale, max(0.1, 1 + missed / (scale * prompts)) if prompts and reads_input else 1.0)

    def _reduced(self, step: Mapping[str, Any], sent: Sequence[Sent], load: _Load) -> tuple[float, _Load]:
        """How the groups grow, and the step's own load. Few groups among many records are taken to be all there are."""
        records, groups = self._rehearsal.counts.get(step["name"], (0, 0))[:2]
        growth: float = load.scale ** (groups / records) if records > 1 and "by" in step["job"]["reduce"] else 1.0
        if not sent or load.scale <= 1:
            return growth, load
        tokens = load.scale * sum(_prompt_tokens(each.request) for each in sent)
        queries = groups * growth + tokens // step["job"]["reduce"].get("tokens", DEFAULT_MERGE_TOKENS)
        scale = min(load.scale, max(1.0, queries / len(sent)))
        return growth, _Load(scale, load.scale / scale)

    def _add_step(self, step: Mapping[str, Any], sent: Sequence[Sent], hits: int, load: _Load) -> None:
        found = self._found
        found.cached_answers += round(hits * load.scale)
        if (cascade := step.get("cascade")) and sent:
            fewest = Promise(cascade["agreement"], cascade["confidence"]).fewest_records
            if (queries := (len(sent) + hits) * load.scale) >= fewest:
                self._add_queries(cascade["model"], sent, load, extra_tokens=_TOKENS_FOR_A_DRAFT)
                load = load._replace(least=load.least * fewest / 3 / queries)
                found.notes.append(
                    f"The cascade's low cost has {cascade['model']} answer nearly all. Its high cost, the queries and "
                    "the time have both models answer all."
                )
        by_model: defaultdict[str, list[Sent]] = defaultdict(list)
        for each in sent:
            by_model[each.model].append(each)
        for model, queries_of_model in by_model.items():
            self._add_queries(model, queries_of_model, load)

    def _add_queries(self, model: str, sent: Sequence[Sent], load: _Load, extra_tokens: int = 0) -> None:
        found, driver, batch = self._found, self._drivers(model), self._options.batch
        prompts = [_prompt_tokens(each.request) * load.length for each in sent]
        replies = [_reply_tokens(driver, each) for each in sent]
        count, prompt = round(len(sent) * load.scale), round(sum(prompts) * load.scale)
        completion = round(sum(usual for usual, _ in replies) * load.scale)
        found.queries += count
        found.prompt_tokens += prompt
        found.completion_tokens += completion
        self._by_model[model][0] += count
        self._by_model[model][1] += prompt + completion

        def least(prefix: float) -> float | None:
            usages = [Usage(int(each * FEWEST_PROMPT), 1, int(min(prefix, each) * FEWEST_PROMPT)) for each in prompts]
            return price(driver, usages, batch=batch)

        low = least(0)
        if low and (prefix := _cached_prefix(sent)) and (reading := least(prefix)) is not None and reading < low:
            # The first query finds nothing there.
            low = reading + (low - reading) / max(count, 1)
            found.cache_read_tokens += min(prompt, prefix * max(count - 1, 0))
        most = [
            Usage(math.ceil(each * MOST_PROMPT) + extra_tokens, cap + extra_tokens // 4)
            for each, (_, cap) in zip(prompts, replies, strict=True)
        ]
        high = price(driver, most, batch=batch)
        found.add_cost(low and low * load.scale * load.least, high and high * load.scale)


def _cached_prefix(sent: Sequence[Sent]) -> int:
    """The tokens with which all the prompts begin, if they are enough for a provider to cache."""
    if len(sent) < 2 or sent[0].request.options.get("promptCache") is False:
        return 0
    tokens = estimate_tokens(os.path.commonprefix([each.request.text for each in sent]))  # noqa: RUF071
    return tokens if tokens >= _SHORTEST_CACHED_PREFIX else 0
