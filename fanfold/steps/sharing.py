"""One query for several records, whose answers are checked, cached and billed one by one."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from fanfold.core.errors import RowError
from fanfold.core.usage import Usage
from fanfold.engine.run.context import Run
from fanfold.steps.pooling import Brief, Pool, Result
from fanfold.steps.records import Record

# Half as many records would meet these all the same.
_NOT_FROM_A_RECORD = frozenset({"server-error", "connection", "rate-limit"})

AskTogether = Callable[[Run, Sequence[Record]], Awaitable[Sequence[Result | None]]]
"""None for a record whose answer is missing or invalid. One record alone gets an answer, or RowError is raised."""


async def share_query(step: Pool, run: Run, records: Sequence[Record], ask: AskTogether) -> list[Result | RowError]:
    """A group that fails is halved, and a missing answer is asked for alone."""
    model = step.spec["job"]["model"]["default"]
    scopes = [step.scope(run, f"/cached/{at}", [record.origin.account]) for at, record in enumerate(records)]
    cache_keys = await step.cache_keys(run, [Brief(*record.brief) for record in records])
    first_model = (await run.driver(run.job.controls.model or model)).name
    results: dict[int, Result | RowError] = {}

    async def look_up(at: int) -> None:
        if (cached := await scopes[at].from_cache(cache_keys[at])) is not None:
            results[at] = cached

    async def ask_for(members: Sequence[int]) -> None:
        scope = step.scope(run, f"/{members[0]}-{members[-1]}", [records[at].origin.account for at in members])
        try:
            answers = await ask(scope, [records[at] for at in members])
        except RowError as error:
            if len(members) == 1 or error.kind in _NOT_FROM_A_RECORD:
                results.update({at: RowError.from_json(error.to_json()) for at in members})
            else:
                await asyncio.gather(ask_for(members[: len(members) // 2]), ask_for(members[len(members) // 2 :]))
            return
        for turn, (at, answer) in enumerate(zip(members, answers, strict=True)):
            if answer is not None:
                # The shares sum to the whole, so that a job from the cache knows what it would have cost.
                share = Usage(*((count + turn) // len(members) for count in scope.usage.counts()))
                results[at] = answer
                # A fallback's answer must not pass for the first model's in a later job.
                scope.to_cache(cache_keys[at] if scope.model == first_model else "", answer, share)
        await asyncio.gather(*(ask_for([at]) for at in members if at not in results))

    await asyncio.gather(*map(look_up, range(len(records))))
    if missing := [at for at in range(len(records)) if at not in results]:
        await ask_for(missing)
    return [results[at] for at in range(len(records))]
