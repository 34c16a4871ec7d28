"""The courier: carries the requests of parked queries to a provider's Batch API, and the replies back.

A batch is recorded before it is created, so that one whose id was lost in a crash is found instead of paid for twice.
Every step can be done again: attempts settle once, and an ask is answered once.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import secrets
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

from fanfold.core import codec
from fanfold.core.errors import DriverError, InputError
from fanfold.core.messages import Reply, Request
from fanfold.core.usage import NO_USAGE
from fanfold.drivers.base import Driver
from fanfold.engine.attempts.servers import PATIENCE_IF_NEVER_HEARD
from fanfold.engine.host.journal import OUTDATED, batch_answer
from fanfold.engine.host.plan import Stored
from fanfold.engine.host.runner import Runner
from fanfold.store.interface import Store
from fanfold.store.types import FINISHED, NO_BUDGET, UNPRICED, Attempt, Bill, Claim, JobRecord, Verdict

if TYPE_CHECKING:
    from fanfold.drivers.batch import Batches

_BATCHES, _ITEMS = "batches", "batch items"
_TURN_SECONDS = 4.0
# How long a creation that was cut off may take to show at the provider.
_CREATION_SECONDS = 5.0
_LONGEST_POLL_SECONDS = 60.0
_RETRY_SECONDS = 5.0
_PAGE = 500
_NOT_SENT = Bill(NO_USAGE, 0, "batch: not sent")

log = logging.getLogger("fanfold")


@dataclass(frozen=True)
class Batch(Stored):
    tag: str
    job: str
    model: str
    since: float
    size: int = 0
    id: str = ""
    status: str = "reserving"
    """Then "creating", then the provider's own word."""
    done: int = 0
    polled: float = 0.0
    cancelled: bool = False


class _Item(NamedTuple):
    ask: str
    top: int
    reserve: int
    request: dict[str, Any]
    cache_key: str


async def open_batches(store: Store) -> list[Batch]:
    return list({tag: Batch.decode(stored) async for tag, stored in store.scan_records(_BATCHES)}.values())


class Courier:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._store = runner.store
        self._tending: set[str] = set()
        self._not_before: dict[str, float] = {}
        self._most_requests: dict[str, int] = {}
        self._failing_since: dict[str, float] = {}
        self._revisions: dict[str, int] = {}
        """Of each job's controls at its last round."""
        self._heard = False

    async def keep_going(self) -> None:
        only = self._runner.only_job
        while True:
            running, batches = await asyncio.gather(self._store.running_jobs(), open_batches(self._store))
            records = await asyncio.gather(*(self._store.job(job) for job in running if only in ("", job)))
            jobs = {record.id for record in records if record and record.batch_asks} | {each.job for each in batches}
            for job in jobs - self._tending:
                if time.monotonic() >= self._not_before.get(job, 0):
                    self._tending.add(job)
                    self._runner.spawn(self.tend(job))
            await asyncio.sleep(0.5 if jobs else 1.0)

    async def tend(self, job: str) -> None:
        """Follow a job's batches, and send the next round when all its rows are waiting."""
        self._not_before.pop(job, None)
        try:
            async with self._turn(job) as is_mine:
                if is_mine:
                    await self._tend(job)
        except (DriverError, InputError) as error:
            self._not_before[job] = time.monotonic() + _RETRY_SECONDS
            is_ours = self._runner.only_job in ("", job)
            level = logging.WARNING if is_ours and job not in self._failing_since else logging.INFO
            if is_ours and (isinstance(error, InputError) or self._is_hopeless(job, error)):
                level = logging.INFO
                self._failing_since.pop(job, None)
                await self._store.pause_job(job, getattr(error, "kind", "key"), str(error))
            log.log(level, "The Batch API: %s", error, extra={"where": {"job": job}})
        finally:
            self._tending.discard(job)

    def _is_hopeless(self, job: str, error: DriverError) -> bool:
        seconds = time.monotonic() - self._failing_since.setdefault(job, time.monotonic())
        patience = self._runner.settings.outage_seconds
        if error.fault == "unreachable" and not self._heard:
            patience = min(patience, PATIENCE_IF_NEVER_HEARD)
        # An account's queue can be full for as long as a batch takes.
        return error.fault == "account" or (error.fault != "rate-limit" and seconds >= patience)

    def _answered(self, job: str) -> None:
        self._heard = True
        self._failing_since.pop(job, None)

    @contextlib.asynccontextmanager
    async def _turn(self, job: str) -> AsyncIterator[bool]:
        duty, holder = f"batches of {job}", self._runner.lease.id

        async def prolong() -> None:
            while await self._store.take_turn(duty, holder, _TURN_SECONDS):
                await asyncio.sleep(_TURN_SECONDS / 4)

        if not await self._store.take_turn(duty, holder, _TURN_SECONDS):
            yield False
            return
        prolonging = asyncio.create_task(prolong())
        try:
            yield True
        finally:
            prolonging.cancel()
            await self._store.take_turn(duty, holder, 0)

    async def _tend(self, job: str) -> None:
        batches = [batch for batch in await open_batches(self._store) if batch.job == job]
        for batch in batches:
            try:
                await self._follow(batch, [each.id for each in batches if each.id])
            except DriverError as error:
                record = await self._store.job(job)
                if error.kind != "batch-missing" or (record and record.status not in FINISHED):
                    raise
                await self._release(batch, Bill(None, 0, "unknown: the provider has lost its batch"))
        record, batches = (
            await self._store.job(job),
            [each for each in await open_batches(self._store) if each.job == job],
        )
        if record is None or record.status != "running" or record.ready or record.running:
            return
        # Under a budget, what did not fit waits until it is raised or the batches that hold it have settled.
        has_room = record.budget == NO_BUDGET or not batches or self._revisions.get(job) != record.revision
        is_ours = self._runner.only_job in ("", job) and not self._runner.stopping
        if is_ours and has_room and record.batch_asks > sum(batch.size for batch in batches):
            self._revisions[job] = record.revision
            await self._send_round(record, batches)

    def _api(self, model: str) -> tuple[Driver, Batches]:
        driver = self._runner.driver(model)
        if driver.batches is None:
            raise InputError(f"{model} has no Batch API. If its provider does offer one, set `batch = true` for it.")
        return driver, driver.batches

    async def _items(self, batch: Batch) -> list[_Item]:
        stored = await self._store.get_record(_ITEMS, batch.tag, job=batch.job)
        return [_Item(*item) for item in codec.decode(stored)] if stored else []

    async def _save(self, batch: Batch) -> Batch:
        await self._store.put_record(_BATCHES, batch.tag, batch.encode())
        return batch

    # Sending

    async def _send_round(self, record: JobRecord, batches: list[Batch]) -> None:
        sent = {item.ask for batch in batches for item in await self._items(batch)}
        groups: dict[str, list[tuple[_Item, bytes]]] = defaultdict(list)
        sizes: dict[str, int] = defaultdict(int)
        async for ask in self._store.asks(record.id, "batch"):
            if ask.id in sent:
                continue
            sent.add(ask.id)
            asked = codec.decode(ask.request)
            model, body = asked["model"], asked["body"]
            driver, api = self._api(model)
            reserve = 0
            if record.budget != NO_BUDGET and not asked["hasBudget"]:
                outdated = DriverError("The job has a budget now, so the request is made anew.", kind=OUTDATED)
                await self._store.answer(record.id, "batch", ask.id, batch_answer(outdated))
                continue
            if record.budget != NO_BUDGET and (reserve := asked["reserve"]) == UNPRICED:
                raise InputError(f"The job has a budget, but {driver.name} is unpriced. Set its prices.")
            most = self._most_requests.get(record.id, api.most_requests)
            if groups[model] and (len(groups[model]) >= most or sizes[model] + api.size_of(body) > api.most_bytes):
                sizes[model] = 0
                if not await self._send(record, model, groups.pop(model)):
                    return
            groups[model].append((_Item(ask.id, asked["top"], reserve, asked["request"], asked["cacheKey"]), body))
            sizes[model] += api.size_of(body)
        for model, group in groups.items():
            if not await self._send(record, model, group):
                return

    async def _send(self, record: JobRecord, model: str, group: list[tuple[_Item, bytes]]) -> bool:
        """Gives whether the whole group went."""
        store, (_, api) = self._store, self._api(model)
        batch = await self._save(Batch(secrets.token_hex(8), record.id, model, time.time()))
        await store.put_record(_ITEMS, batch.tag, codec.encode([item for item, _ in group]), job=record.id)
        admitted = []
        for start in range(0, len(group), _PAGE):
            page = group[start : start + _PAGE]
            begun = (store.begin_attempt(_claim(batch), _attempt(batch, item), record.revision) for item, _ in page)
            verdicts = [admission.verdict for admission in await asyncio.gather(*begun)]
            admitted += [each for each, verdict in zip(page, verdicts, strict=True) if verdict is Verdict.ADMITTED]
        if not admitted:
            await self._close(batch)
            return False
        await store.put_record(_ITEMS, batch.tag, codec.encode([item for item, _ in admitted]), job=record.id)
        creating = replace(batch, size=len(admitted), status="creating", since=time.time())
        # If this process was frozen and another has given the batch up meanwhile, it must not be created.
        if not await store.put_record(_BATCHES, batch.tag, creating.encode(), replacing=batch.encode()):
            return False
        try:
            bodies = [(f"{batch.tag}-{index}", body) for index, (_, body) in enumerate(admitted)]
            await self._save(replace(creating, id=await api.submit(bodies, batch.tag), status="created"))
        except DriverError as error:
            # After a server error or a timeout the batch may exist, and `_follow` looks for it.
            if error.fault != "transient":
                await self._fail(creating, error)
            raise
        self._answered(record.id)
        return len(admitted) == len(group)

    # Following

    async def _follow(self, batch: Batch, known: list[str]) -> None:
        if batch.status == "reserving":
            return await self._release(batch)
        _, api = self._api(batch.model)
        if not batch.id:
            custom_ids = {f"{batch.tag}-{index}" for index in range(batch.size)}
            asked = time.time()
            found = await api.find(batch.tag, custom_ids, batch.since, known=known)
            if found is None and not batch.polled:
                await self._save(replace(batch, polled=asked))
            elif found is None and asked - batch.polled > _CREATION_SECONDS:
                await self._release(batch)
            if found is None or not found.confirmed:
                return None
            batch = await self._save(replace(batch, id=found.id, status="created", polled=0.0))
        record = await self._store.job(batch.job)
        if (record is None or record.status in FINISHED) and not batch.cancelled:
            await api.cancel(batch.id)
            batch = await self._save(replace(batch, cancelled=True, polled=0.0))
        if record is None:
            return await self._close(batch)
        now = time.time()
        if now - batch.polled < min((now - batch.since) / 10, _LONGEST_POLL_SECONDS):
            return None
        state = await api.poll(batch.id)
        self._answered(batch.job)
        batch = await self._save(replace(batch, status=state.status, done=state.succeeded + state.failed, polled=now))
        if state.error:
            await self._fail(batch, state.error)
            raise state.error
        if state.ended:
            await self._collect(batch)

    async def _collect(self, batch: Batch) -> None:
        driver, api = self._api(batch.model)
        items = {f"{batch.tag}-{index}": item for index, item in enumerate(await self._items(batch))}
        saving: list[Awaitable[int]] = []
        stop = None

        def request_for(custom_id: str) -> Request:
            return Request(**items[custom_id].request) if custom_id in items else Request([])

        async with contextlib.aclosing(api.results(batch.id, request_for)) as results:
            async for custom_id, result in results:
                if (item := items.pop(custom_id, None)) is None:
                    continue
                saving.append(self._settle(batch, item, _bill(driver, result)))
                if batch.cancelled and item.cache_key and _is_whole(result):
                    # No row will take it, but it is paid for. A job that finds it there checks it first.
                    saving.append(self._runner.cache(batch.job, item.cache_key, result))
                if isinstance(result, DriverError) and result.fault == "account":
                    # The ask stays open, and goes out again once the job is resumed.
                    stop = result
                else:
                    saving.append(self._store.answer(batch.job, "batch", item.ask, batch_answer(result)))
                if len(saving) >= _PAGE:
                    await asyncio.gather(*saving)
                    saving = []
        missing = DriverError("The batch ended with no result for this request.", kind="expired", unknown=True)
        for item in items.values():
            saving.append(self._settle(batch, item, _bill(driver, missing)))
            saving.append(self._store.answer(batch.job, "batch", item.ask, batch_answer(missing)))
        await asyncio.gather(*saving)
        if stop:
            await self._store.pause_job(batch.job, stop.kind, str(stop))
        await self._close(batch)

    async def _fail(self, batch: Batch, error: DriverError) -> None:
        """The batch was refused as a whole, and cost nothing."""
        if error.fault == "permanent":
            answer, items = batch_answer(error), await self._items(batch)
            await asyncio.gather(*(self._store.answer(batch.job, "batch", item.ask, answer) for item in items))
        elif error.fault != "account":
            # Most likely it is more than the account may have queued.
            self._most_requests[batch.job] = max(1, batch.size // 2)
        await self._release(batch)

    async def _release(self, batch: Batch, bill: Bill = _NOT_SENT) -> None:
        await asyncio.gather(*(self._settle(batch, item, bill) for item in await self._items(batch)))
        await self._close(batch)

    def _settle(self, batch: Batch, item: _Item, bill: Bill) -> Awaitable[int]:
        return self._store.settle_attempt(_claim(batch), _attempt(batch, item), bill)

    async def _close(self, batch: Batch) -> None:
        await asyncio.gather(
            self._store.put_record(_BATCHES, batch.tag, b""),
            self._store.put_record(_ITEMS, batch.tag, b"", job=batch.job),
        )


def _claim(batch: Batch) -> Claim:
    return Claim(batch.job, 0, "", 0)


def _attempt(batch: Batch, item: _Item) -> Attempt:
    return Attempt(f"{batch.tag}.{item.ask}", item.top, batch.model, item.reserve)


def _is_whole(result: Reply | DriverError) -> TypeGuard[Reply]:
    return isinstance(result, Reply) and result.finish_reason in ("stop", "tool_calls")


def _bill(driver: Driver, result: Reply | DriverError) -> Bill:
    if isinstance(result, Reply):
        reply, note = result, str(result.finish_reason)
    else:
        reply, note = Reply(usage=None if result.unknown else result.usage or NO_USAGE), result.kind
    cost = driver.cost(reply, batch=True) if reply.usage and reply.usage != NO_USAGE else 0
    return Bill(reply.usage, UNPRICED if cost is None else cost, f"batch: {note}")
