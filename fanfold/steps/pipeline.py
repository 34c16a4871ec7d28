"""A job's steps, run in stages.

The first stage is the job's own rows. The closing row starts each later one as a regroup: a row for each group of a
reduce, and otherwise a row for each row of the stage before, once the shared queries have been answered.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fanfold.core.errors import InputError, RowError
from fanfold.documents.parse.extract import needs_extraction
from fanfold.engine.host.outcome import Outcome
from fanfold.engine.run.assignment import Assignment
from fanfold.engine.run.context import Run
from fanfold.engine.run.maps import StoredOutcomes
from fanfold.steps.ask import Ask
from fanfold.steps.base import CrossStep, Pooled, Stage, Step
from fanfold.steps.cascade import Cascade
from fanfold.steps.documents import read_document
from fanfold.steps.flow import IN, Flow
from fanfold.steps.outline import ROWS, Outline, stage_name, steps_of
from fanfold.steps.pooled_ask import PooledAsk
from fanfold.steps.quotes import counted
from fanfold.steps.records import Bundle, Origin, Record
from fanfold.steps.reduce import Reduce
from fanfold.steps.shape import Shape
from fanfold.store.types import Count, Progress

STAGE, GROUP = "fanfold.stage", "fanfold.group"


def _make_step(spec: Mapping[str, Any], prepare: Callable[[Mapping[str, Any]], Any], *, is_plain: bool) -> Step:
    step: Step = importlib.import_module(f"{__package__}.{spec['kind']}").STEP(spec, prepare)
    if isinstance(step, Ask):
        step.is_plain = is_plain
        if "cascade" in spec:
            return Cascade(step)
        if "dedupe" in spec or "pack" in spec:
            return PooledAsk(step)
    return step


class Pipeline:
    def __init__(self, spec: Mapping[str, Any], prepare: Callable[[Mapping[str, Any]], Any]) -> None:
        """`prepare` makes the Asker of a one-step job's spec. Raises InputError or MissingPlugin."""
        self.spec = spec
        self.outline = Outline.of(spec)
        self.shape = Shape()
        self.steps: list[Step] = []
        self._stages: list[list[Step]] = [[] for _ in range(self.outline.last_stage + 1)]
        for each, stage in zip(steps_of(spec), self.outline.stages, strict=True):
            self.shape.step = each["name"]
            try:
                self.steps.append(step := _make_step(each, prepare, is_plain=self.outline.is_plain))
                if not self.outline.is_plain:
                    step.reshape(self.shape)
            except InputError as error:
                raise error if self.outline.is_plain else type(error)(f"step '{each['name']}': {error}") from None
            self._stages[stage].append(step)
        jobs = [step.spec["job"] for step in self._stages[0] if "job" in step.spec]
        self._is_harmless = all(
            job["workflow"] == "default" and not job.keys() & {"validators", "modules"} for job in jobs
        )

    @property
    def only_ask(self) -> Ask:
        """Of a job without `steps`."""
        step = self.steps[0]
        assert isinstance(step, Ask | PooledAsk)
        return step if isinstance(step, Ask) else step.ask

    async def run_row(self, run: Run, row: Mapping[str, Any]) -> Outcome:
        """The first stage."""
        bundle = Bundle(Origin(run.row_number, row["fields"], needs_extraction(row["fields"])), [])
        failure = None
        if bundle.origin.is_document:
            try:
                await self._read_document(run, bundle)
            except RowError as error:
                failure = error
        if self._is_harmless:
            run.declare_harmless()
        record = Record(row["id"], bundle.origin)
        if self.outline.is_plain and not self.outline.last_stage:
            # Its queries have the paths and defaults that they would have with no steps around them.
            if failure:
                raise failure
            fallback = self.spec.get("fallback")
            scope = run.assigned("", Assignment(fallback=fallback)) if fallback else run
            bundle.records = list(await self.steps[0].apply(scope, record))
            counts = counted(bundle.records[0].placed)
            progress = Progress(counts, is_lasting=True) if counts else None
            return Outcome(record.id, self._plain_value(bundle), progress=progress)
        flow = self._flow(run, 0)
        flow.counts[self.steps[0].name][IN] += failure is not None
        bundle.records = await flow.carry([flow.fail_at(record, self.steps[0], failure) if failure else record])
        return self._outcome(0, bundle, flow)

    async def _read_document(self, run: Run, bundle: Bundle) -> None:
        options, name = self.spec.get("documents", {}), "$document" if self.spec["workflow"] == "graph" else "extract"
        fields, unread = await read_document(run, name, bundle.origin.fields or {}, options)
        bundle.with_fields(fields)
        bundle.unread = unread.get("unread", [])

    def _flow(self, run: Run, stage: int) -> Flow:
        following = self._stages[stage + 1][0] if stage < self.outline.last_stage else None
        assert following is None or isinstance(following, CrossStep)
        return Flow(run, self._stages[stage], following, is_first=not stage)

    async def run_stage(self, run: Run, group: Any, stage: int, first: int) -> Outcome:
        """A row of a later stage. `first` is that of the stage before."""
        leading, flow = self._stages[stage][0], self._flow(run, stage)
        if isinstance(leading, Reduce):
            record = leading.record_for(group, first)
            bundle = Bundle(record.origin, [record])
        else:
            before = Stage(run, run.outcomes_from(first))
            found = (await before.bundles([run.position], with_input=True)).get(run.position)
            bundle = found or await self._lost_bundle(run, before, self._stages[stage - 1] or [leading])
        had_failed = any(record.failure for record in bundle.records)
        bundle.records = await flow.carry(bundle.records)
        return self._outcome(stage, bundle, flow, had_failed=had_failed)

    async def _lost_bundle(self, run: Run, before: Stage, steps: Sequence[Step]) -> Bundle:
        """Of a row that the engine has failed, such as one that kills its process."""
        [outcome] = await before.outcomes.at([run.position])
        assert outcome.error is not None
        origin = Origin(run.position)
        return Bundle(origin, [Record(outcome.id, origin, failure=(steps[0].name, outcome.error))])

    async def run_group(self, run: Run, group: Any, stage: int, first: int) -> Any:
        leading = self._stages[stage][0]
        assert isinstance(leading, Pooled)
        outcome = await leading.work(run, Stage(run, run.outcomes_from(first)), group)
        if outcome.error and not self.outline.is_plain:
            outcome.error.inside(leading.name)
        return outcome

    def _plain_value(self, bundle: Bundle) -> dict[str, Any]:
        [record] = bundle.records
        value = record.line | ({"unread": bundle.unread} if bundle.unread else {})
        if by := self.spec.get("reduce", {}).get("by"):
            value["group"] = self.only_ask.asker.group(by, record.fields, value.get("data"))
        return value

    def _outcome(self, stage: int, bundle: Bundle, flow: Flow, *, had_failed: bool = False) -> Outcome:
        outline, failed = self.outline, flow.uncounted
        counts = [Count(name, numbers) for name, numbers in flow.counts.items()] + counted(flow.quotes)
        if stage <= outline.last_row_stage and not had_failed:
            counts.append(
                Count(ROWS, (int(stage == outline.last_row_stage and not flow.failed), int(bool(flow.failed))))
            )
        outcome = Outcome(None, progress=Progress(counts, len(failed), is_lasting=not stage and not failed))
        if outline.is_plain and stage == outline.last_stage:
            [record] = bundle.records
            outcome.id, outcome.error = record.id, record.failure and record.failure[1]
            outcome.value = None if record.failure else self._plain_value(bundle)
            return outcome
        bundle.earlier = {name: sorted(given, key=lambda each: each.place) for name, given in flow.earlier.items()}
        outcome.value = bundle.to_data(with_fields=not stage and outline.last_row_stage > 0)
        if failed and (failure := min(failed, key=lambda each: each.place)).failure:
            step, error = failure.failure
            outcome.id, outcome.error = failure.id, RowError.from_json(error.to_json())
            if not outline.is_plain:
                outcome.error.inside(step)
        return outcome

    async def run_later_stages(self, run: Run) -> StoredOutcomes:
        """In the closing row. Gives the last stage's outcomes."""
        outcomes = run.job_rows
        for stage, (leading, *_) in list(enumerate(self._stages))[1:] if len(self._stages) > 1 else ():
            before, shared = Stage(run, outcomes), [stage, outcomes.first]

            def spread(name: str, plan: Any, stage: int = stage, shared: Sequence[int] = shared) -> Any:
                return run.regroup(f"{stage_name(stage)} {name}", GROUP, shared, plan)

            async def plan(leading: Step = leading, before: Stage = before) -> Sequence[bytes] | int:
                return await leading.plan(before) if isinstance(leading, Reduce) else len(before.outcomes)

            if isinstance(leading, Pooled):
                await leading.gather(run, before, spread)
            outcomes = await run.regroup(stage_name(stage), STAGE, shared, plan)
        return outcomes

    async def reduced(self, outcomes: StoredOutcomes, run: Run) -> dict[str, Any] | None:
        """The job's own output, if its last step is a reduce that has answered."""
        last = self.steps[-1]
        if not isinstance(last, Reduce):
            return None
        records = [record async for _, _, record in Stage(run, outcomes).records() if not record.failure]
        answers = {}
        for record in records:
            data = {key: value for key, value in record.added.items() if key != last.by}
            answers[record.id] = data[last.name] if data.keys() == {last.name} else data
        if not records:
            return None
        if last.by is None:
            output, data = records[0].line["output"], answers["all"]
            return {"output": output} | ({} if data == output else {"data": data})
        output = "\n\n".join(f"## {record.id}\n\n{record.line['output']}" for record in records)
        return {"output": output, "data": answers, "metadata": {"groups": len(records)}}
