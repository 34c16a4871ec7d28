"""An ask or a filter with `cascade`: a cheap model drafts every answer, and a sample shows how many drafts may stand.

The closing row regroups for a few first drafts, which show whether log probabilities come; for all drafts; for each
round of the sample; and for the records that are left to the step's own model.
"""

from __future__ import annotations

import asyncio
from array import array
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from typing import Any, NamedTuple

from fanfold.core import codec
from fanfold.core.errors import RowError
from fanfold.core.values import to_json_value
from fanfold.engine.host.outcome import Outcome
from fanfold.engine.run.assignment import Assignment
from fanfold.engine.run.context import Run
from fanfold.engine.run.maps import StoredOutcomes
from fanfold.steps.agreement import NO_DRAFT, Candidate, Promise, rank
from fanfold.steps.ask import Ask
from fanfold.steps.base import Spread, Stage
from fanfold.steps.confidence import choices_of, chosen
from fanfold.steps.draft import ask_for_draft
from fanfold.steps.outline import CASCADES, drafts_of
from fanfold.steps.pooled_ask import PooledAsk
from fanfold.steps.pooling import Member, Result, unless_lost
from fanfold.steps.records import Record
from fanfold.store.types import SHARED_ANSWERS, Progress

_FIRST_DRAFTS = 3
_BY_LOGPROBS, _BY_OWN_WORD, _CHECK = "logprobs", "own word", "check"


class _Test(NamedTuple):
    """All that the rounds of the sample need, so that a replay does not read every draft again."""

    total: int
    candidates: list[Candidate]
    visited: list[tuple[int, int, int, list[str]]]
    """Each draft that may be checked: its number, its record's position and index, and its words."""


class Cascade(PooledAsk):
    def __init__(self, ask: Ask) -> None:
        super().__init__(ask)
        keys = self.spec["cascade"]
        self._model: str = keys["model"]
        self._promise = Promise(keys["agreement"], keys["confidence"])
        self._choices = choices_of(ask.asker.setup.prompt().fixed_schema)
        self._bounds: dict[tuple[int, int], int] = {}
        """By generation, and by the store's losses, after which a bound is worked out again."""

    def _words(self, result: Result) -> list[str]:
        return chosen(self._choices, to_json_value(result["data"]))

    # In the closing row

    async def gather(self, run: Run, before: Stage, spread: Spread) -> None:
        report = await unless_lost(self._load(run, CASCADES, self.name))
        if report and report["generation"] == run.generation:
            await spread("groups", lambda: self._plan_the_rest(run, before, report))
            return
        report = {"generation": run.generation, "model": self._model, **self._promise._asdict(), "bound": 0}
        fewest, first = self._promise.fewest_records, list[Member]()
        async for member in self.distinct(before):
            first.append(member)
            if len(first) == fewest:
                report |= await self._test(run, before, spread, first[:_FIRST_DRAFTS])
                break
        await spread("groups", lambda: self._plan_the_rest(run, before, report))

    async def _test(self, run: Run, before: Stage, spread: Spread, first: Sequence[Member]) -> dict[str, Any]:
        async def groups(task: str, places: Sequence[Sequence[Any]]) -> list[bytes]:
            return [codec.encode([task, *place[:2]]) for place in places]

        source = _BY_OWN_WORD
        if (await run.driver(self._model)).has_logprobs:
            tried = await (await spread("first drafts", lambda: groups(_BY_LOGPROBS, first))).load()
            source = _BY_LOGPROBS if any(each.value and each.value[2] for each in tried) else source

        async def every_draft() -> list[bytes]:
            return [codec.encode([source, at, index]) async for at, index, _ in self.distinct(before)]

        drafts = await spread("drafts", every_draft)
        if (saved := run.recall(name := f"test of {self.name} in {run.generation}")) is None:
            await run.remember(name, saved := await self._plan_test(before, drafts))
        test = _Test(saved[0], [Candidate(*each) for each in saved[1]], saved[2])
        places = {number: (position, index) for number, position, index, _ in test.visited}
        drafted = {number: words for number, _, _, words in test.visited}
        checked: dict[int, list[str] | None] = {}
        rounds = 0
        while True:
            agrees = {number: words == drafted[number] for number, words in checked.items()}
            bound, wanted = self._promise.verdict(test.candidates, test.total, agrees)
            if not wanted:
                break
            rounds += 1
            asked = [places[number] for number in wanted]
            outcomes = await spread(f"sample {rounds}", lambda asked=asked: groups(_CHECK, asked))  # type: ignore[misc]
            checked.update(zip(wanted, (each.value for each in await outcomes.load()), strict=True))
        sample = [[drafted[number], words] for number, words in checked.items() if words is not None]
        return {"bound": bound, "source": source, "sample": sample, "drafts": [drafts.first, len(drafts)]}

    async def _plan_test(self, before: Stage, drafts: StoredOutcomes) -> _Test:
        # Of the step's content and the records' ids, so that a rerun finds its sample in the cache.
        seed = codec.digest(self.spec)
        numbers: dict[int, int] = {}
        places, lots = array("i"), list[int]()
        async for position, index, record in before.records():
            if not record.failure:
                number = numbers.setdefault(int(record.brief[0], 16), len(numbers))
                if 2 * number == len(places):
                    places.extend((position, index))
                lots.append(int(codec.digest([seed, record.id, record.brief[0]])[:12], 16) << 32 | number)
        numbers.clear()
        ranks = array("q", [each.value[0] if each.value else NO_DRAFT async for each in drafts])
        lots.sort()
        drawn = array("i", (lot % 2**32 for lot in lots))
        candidates = await asyncio.to_thread(self._promise.candidates, ranks, drawn)
        visited = sorted({number for each in candidates for number in each.visits})
        found = zip(visited, await drafts.at(visited), strict=True)
        return _Test(len(drawn), candidates, [(n, places[2 * n], places[2 * n + 1], it.value[1]) for n, it in found])

    async def _plan_the_rest(self, run: Run, before: Stage, report: dict[str, Any]) -> list[bytes]:
        """Also saves the report, now that it is known which model answers which record."""
        with run.busy():
            kept = run.job.store.scan_records(self._table, job=run.job.id)
            whole = (each async for each in kept if not codec.is_lost(each[1]))
            answered = {int(key, 16) async for key, stored in whole if codec.decode(stored)[1] is not None}
        copies = Counter([int(each.brief[0], 16) async for _, _, each in before.records() if not each.failure])
        first, size = report.get("drafts", (0, 0))
        drafts = aiter(run.outcomes_from(first, size))
        said: Counter[tuple[str, str]] = Counter()
        standing: Counter[str] = Counter()

        async def left() -> AsyncIterator[Member]:
            async for member in self.distinct(before):
                key, draft = int(member[2].key, 16), (await anext(drafts)).value if size else None
                said.update(dict.fromkeys(zip(self._choices, draft[1], strict=True) if draft else (), copies[key]))
                if key in answered:
                    continue
                if draft and draft[0] < report["bound"]:
                    standing.update(records=copies[key], queries=1)
                else:
                    yield member

        groups = await self.grouped(run, left())
        report |= {"records": copies.total(), "queries": len(copies), "fewest": self._promise.fewest_records}
        report |= {"standingRecords": standing["records"], "standingQueries": standing["queries"]}
        report["choices"] = [
            [[field, word, said[field, word]] for word in words] for field, words in self._choices.items()
        ]
        with run.busy():
            await run.job.store.put_record(CASCADES, self.name, codec.encode(report), job=run.job.id, claim=run.claim)
        return groups

    # On any worker

    @property
    def _drafts_table(self) -> str:
        return SHARED_ANSWERS + drafts_of(self.name)

    async def work(self, run: Run, before: Stage, group: list[Any]) -> Outcome:
        if not isinstance(group[0], str):
            return await super().work(run, before, group)
        task, position, index = group
        record = (await before.bundles([position], with_input=True))[position].records[index]
        try:
            value = await (self._check(run, record) if task == _CHECK else self._draft(run, record, task))
        except RowError:
            # It is no failure yet: a record that is left without an answer is asked for with the rest.
            value = None
        return Outcome(None, value, progress=Progress())

    async def _draft(self, run: Run, record: Record, source: str) -> list[Any]:
        """Gives its rank, its words, and whether its confidence is known."""
        table, key, asker = self._drafts_table, record.brief[0], self.ask.asker
        if (kept := await unless_lost(self._load(run, table, key))) is None:
            scope = run.assigned(
                f"/{self.name}", Assignment(drafts_of(self.name), [record.origin.account]), self._defaults
            )
            context = asker.context(record, self.ask.shown(record))
            result, confidence = await ask_for_draft(
                scope, asker.setup, context, self._model, self._choices, by_logprobs=source == _BY_LOGPROBS
            )
            place = rank(confidence or 0.0, int(key[:8], 16))
            kept = [record.id, result, [place, self._words(result), confidence is not None]]
            run.job.store.put_record(table, key, codec.encode(kept), job=run.job.id, claim=run.claim)
        return list(kept[2])

    async def _check(self, run: Run, record: Record) -> list[str]:
        kept = await unless_lost(self._load(run, self._table, record.brief[0]))
        if (result := kept and kept[1]) is None:
            [result] = await self.answer_all(run, [record])
            if isinstance(result, RowError):
                raise result
            self.keep(run, record, result)
        return self._words(result)

    async def answer_of(self, run: Run, key: str) -> Any:
        if (plan := (run.generation, run.job.store.losses)) not in self._bounds:
            self._bounds[plan] = (await self._load(run, CASCADES, self.name))["bound"]
        own, draft = await asyncio.gather(super().answer_of(run, key), self._load(run, self._drafts_table, key))
        stands = draft and draft[2][0] < self._bounds[plan] and not (own and own[1] is not None)
        return [*draft[:2], None] if stands else own
