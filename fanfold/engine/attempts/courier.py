"""The courier: carries the requests of parked queries to a provider's Batch API, and the replies back.

A batch is recorded before it is created, so that one whose id was lost in a crash is found instead of paid for twice.
Every step can be done again: attempts settle once, and an ask is answered once.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import math
import secrets
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TYPE_CHECKING, TypeGuard

from fanfold.core import codec
from fanfold.core.errors import DriverError, InputError, RowError
from fanfold.core.messages import Reply, Request
from fanfold.drivers.base import Driver
from fanfold.engine.attempts.batches import Batch, Item, QueueRoom, open_batches, queued
from fanfold.engine.attempts.billing import NOT_SENT, reservation, settle
from fanfold.engine.attempts.servers import PATIENCE_IF_NEVER_HEARD
from fanfold.engine.host.duties import Duty, turn
from fanfold.engine.host.host import Host
from fanfold.engine.host.journal import OUTDATED, batch_answer, reply_to_data
from fanfold.store.types import FINISHED, NO_BUDGET, Bill, JobRecord, Verdict, batches_table

if TYPE_CHECKING:
    from fanfold.drivers.batch import Batches

_ITEMS, _QUEUE_ROOM = "batch items", "batch queue"
_LOOK_SECONDS = 0.5
_TURN_SECONDS = 4.0
# How long a creation that was cut off may take to show at the provider.
_CREATION_SECONDS = 5.0
_RETRY_SECONDS = 5.0
_MOST_TENDED = 32
_PAGE = 500

log = logging.getLogger("fanfold")


class Courier:
    def __init__(self, host: Host) -> None:
        self.duty = Duty(self._answer_alarms, _LOOK_SECONDS, rest=0.02)
        self._host = host
        self._store = host.store
        self.tending: set[str] = set()
        self._not_before: dict[str, float] = {}
        self._failing_since: dict[str, float] = {}
        self._revisions: dict[str, int] = {}
        """Of each job's controls at its last round."""
        self._heard = False

    async def _answer_alarms(self) -> None:
        now = time.monotonic()
        self._not_before = {job: then for job, then in self._not_before.items() if then > now}
        for job, due in await self._store.alarms():
            if job not in self.tending and job not in self._not_before and len(self.tending) < _MOST_TENDED:
                self.tending.add(job)
                self._host.spawn(self.tend(job, due))

    async def tend(self, job: str, due: float = 0.0) -> None:
        """Follow a job's batches, send the next round when all its rows are waiting, and set its alarm again."""
        rest = _LOOK_SECONDS
        try:
            async with turn(self._store, f"batches of {job}", self._host.name, _TURN_SECONDS) as is_mine:
                # A round that is for another process to send must go on ringing for it.
                if is_mine and await self._tend(job):
                    waits = [max(batch.seconds_to_poll(), _LOOK_SECONDS) for batch in await self._batches(job)]
                    await self._store.reset_alarm(job, due, min(waits, default=0))
                    self.duty.prompt()
                    rest = 0.1
        except (DriverError, InputError, RowError) as error:
            rest, is_ours = _RETRY_SECONDS, self._host.serves(job)
            level = logging.WARNING if is_ours and job not in self._failing_since else logging.INFO
            if is_ours and (not isinstance(error, DriverError) or self._is_hopeless(job, error)):
                level = logging.INFO
                self._failing_since.pop(job, None)
                await self._store.pause_job(job, getattr(error, "kind", "key"), str(error))
            log.log(level, "The Batch API: %s", error, extra={"where": {"job": job}})
        finally:
            self._not_before[job] = time.monotonic() + rest
            self.tending.discard(job)

    def _is_hopeless(self, job: str, error: DriverError) -> bool:
        seconds = time.monotonic() - self._failing_since.setdefault(job, time.monotonic())
        patience = self._host.settings.outage_seconds
        if error.fault == "unreachable" and not self._heard:
            patience = min(patience, PATIENCE_IF_NEVER_HEARD)
        # An account's queue can be full for as long as a batch takes.
        return error.fault == "account" or (error.fault != "rate-limit" and seconds >= patience)

    def _answered(self, job: str) -> None:
        self._heard = True
        self._failing_since.pop(job, None)

    def _batches(self, job: str) -> Awaitable[list[Batch]]:
        return open_batches(self._store, job)

    async def _tend(self, job: str) -> bool:
        """Gives whether all is done that can be done for now."""
        batches = await self._batches(job)
        for batch in batches:
            try:
                await self._follow(batch, [each.id for each in batches if each.id])
            except DriverError as error:
                record = await self._store.job(job)
                if error.kind != "batch-missing" or (record and record.status not in FINISHED):
                    raise
                await self._release(batch, Bill(None, 0, "unknown: the provider has lost its batch"))
        record, batches = await self._store.job(job), await self._batches(job)
        if record is None or record.status != "running" or record.ready or record.running:
            return True
        # Under a budget, what did not fit waits until it is raised or the batches that hold it have settled.
        has_room = record.budget == NO_BUDGET or not batches or self._revisions.get(job) != record.revision
        if has_room and record.batch_asks > sum(batch.size for batch in batches):
            if not self._host.serves(job) or self._host.stopping:
                return False
            self._revisions[job] = record.revision
            await self._send_round(record, batches)
            return bool(await self._batches(job))
        return True

    def _api(self, job: str, model: str) -> tuple[Driver, Batches]:
        driver = self._host.driver(job, model)
        if driver.batches is None:
            raise InputError(f"{model} has no Batch API. If its provider does offer one, set `batch = true` for it.")
        return driver, driver.batches

    async def _items(self, batch: Batch) -> list[Item]:
        stored = await self._store.get_record(_ITEMS, batch.tag, job=batch.job)
        return [Item(*item) for item in codec.decode(stored)] if stored else []

    async def _save(self, batch: Batch) -> Batch:
        await self._store.put_record(batches_table(batch.job), batch.tag, batch.encode())
        return batch

    async def _update_room(self, job: str, model: str, change: Callable[[QueueRoom, list[Batch]], QueueRoom]) -> float:
        """Gives the requests that may be added to the provider's queue now."""
        if not (stored := await self._store.get_record(_QUEUE_ROOM, model, job=job)):
            return math.inf
        own = [batch for batch in await self._batches(job) if batch.model == model]
        room = change(QueueRoom.decode(stored), own)
        await self._store.put_record(_QUEUE_ROOM, model, room.encode(), job=job)
        return room.requests - sum(batch.size for batch in own)

    def _ask_anew(self, job: str, ask: str) -> Awaitable[object]:
        """Its row makes the request again, with the present model, budget and settings. That costs no attempt."""
        outdated = DriverError("The job may have changed, so the request is made anew.", kind=OUTDATED)
        return self._store.answer(job, "batch", ask, batch_answer(outdated))

    # Sending

    async def _send_round(self, record: JobRecord, batches: list[Batch]) -> None:
        sent = {item.ask for batch in batches for item in await self._items(batch)}
        groups: dict[str, list[tuple[Item, bytes]]] = defaultdict(list)
        sizes: dict[str, int] = defaultdict(int)
        rooms: dict[str, float] = {}
        async for ask in self._store.asks(record.id, "batch"):
            if ask.id in sent:
                continue
            sent.add(ask.id)
            if codec.is_lost(ask.request):
                lost = DriverError(str(codec.loss_of(ask.request)), fault="permanent", kind=codec.LOST_OBJECT)
                await self._store.answer(record.id, "batch", ask.id, batch_answer(lost))
                continue
            asked = codec.decode(ask.request)
            if asked.get("revision", 0) < record.revision:
                await self._ask_anew(record.id, ask.id)
                # It has not had its chance at a budget that was raised.
                self._revisions.pop(record.id, None)
                continue
            model, body = asked["model"], asked["body"]
            driver, api = self._api(record.id, model)
            if model not in rooms:
                rooms[model] = await self._update_room(record.id, model, QueueRoom.grown)
            # A request for another endpoint waits for a batch of its own.
            if rooms[model] <= 0 or (groups[model] and api.kind_of(body) != api.kind_of(groups[model][0][1])):
                continue
            reserve = reservation(record, driver, asked["reserve"])
            rooms[model] -= 1
            is_full = len(groups[model]) >= api.most_requests or sizes[model] + api.size_of(body) > api.most_bytes
            if groups[model] and is_full:
                sizes[model] = 0
                if not await self._send(record, model, groups.pop(model)):
                    return
            groups[model].append(
                (
                    Item(ask.id, asked["top"], reserve, asked["request"], asked["cacheKey"], *asked.get("shares", ())),
                    body,
                )
            )
            sizes[model] += api.size_of(body)
        for model, group in groups.items():
            if not await self._send(record, model, group):
                return

    async def _send(self, record: JobRecord, model: str, group: list[tuple[Item, bytes]]) -> bool:
        """Gives whether the whole group went."""
        store, (_, api) = self._store, self._api(record.id, model)
        behind = queued([each for each in await self._batches(record.id) if each.model == model])
        batch = await self._save(Batch(secrets.token_hex(8), record.id, model, time.time(), behind=behind))
        await store.put_record(_ITEMS, batch.tag, codec.encode([item for item, _ in group]), job=record.id)
        admitted = []
        for start in range(0, len(group), _PAGE):
            page = group[start : start + _PAGE]
            begun = (store.begin_attempt(batch.claim, batch.attempt(item), record.revision) for item, _ in page)
            verdicts = [admission.verdict for admission in await asyncio.gather(*begun)]
            admitted += [each for each, verdict in zip(page, verdicts, strict=True) if verdict is Verdict.ADMITTED]
        if not admitted:
            await self._close(batch)
            return False
        await store.put_record(_ITEMS, batch.tag, codec.encode([item for item, _ in admitted]), job=record.id)
        creating = replace(batch, size=len(admitted), status="creating", since=time.time())
        # If this process was frozen and another has given the batch up meanwhile, it must not be created.
        if not await store.put_record(batches_table(batch.job), batch.tag, creating.encode(), replacing=batch.encode()):
            return False
        try:
            bodies = [(f"{batch.tag}-{index}", body) for index, (_, body) in enumerate(admitted)]
            await self._save(replace(creating, id=await api.submit(bodies, batch.tag), status="created"))
        except DriverError as error:
            # After a server error or a timeout the batch may exist, and `_follow` looks for it.
            if error.fault == "transient":
                raise
            await self._fail(creating, error)
            return False
        self._answered(record.id)
        return len(admitted) == len(group)

    # Following

    async def _follow(self, batch: Batch, known: list[str]) -> None:
        if batch.status == "reserving":
            return await self._release(batch)
        _, api = self._api(batch.job, batch.model)
        if batch.status == "collected":
            return await self._clean_up(batch)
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
        if batch.seconds_to_poll() > 0:
            return None
        state = await api.poll(batch.id)
        self._answered(batch.job)
        # One that has ended is due at once, for whoever must take over its collection.
        polled = 0.0 if state.ended else time.time()
        batch = await self._save(
            replace(batch, status=state.status, done=state.succeeded + state.failed, polled=polled)
        )
        if state.error:
            await self._fail(batch, state.error)
        elif state.ended:
            with self._host.tracing.in_job(record) if self._host.tracing else contextlib.nullcontext():
                await self._collect(batch)

    async def _collect(self, batch: Batch) -> None:
        driver, api = self._api(batch.job, batch.model)
        items = {f"{batch.tag}-{index}": item for index, item in enumerate(await self._items(batch))}
        saving: list[Awaitable[object]] = []
        stop, stopped = None, []

        def request_for(custom_id: str) -> Request:
            return Request(**items[custom_id].request) if custom_id in items else Request([])

        async def save(item: Item, result: Reply | DriverError) -> None:
            await settle(self._host, batch.claim, batch.attempt(item), driver, result, None)
            if batch.cancelled and item.cache_key and _is_whole(result):
                # No row will take it, but it is paid for. A job that finds it there checks it first.
                await self._host.cache(batch.job, item.cache_key, reply_to_data(result))
            if isinstance(result, Reply) or result.fault != "account":
                await self._store.answer(batch.job, "batch", item.ask, batch_answer(result))

        async with contextlib.aclosing(api.results(batch.id, request_for)) as results:
            async for custom_id, result in results:
                if (item := items.pop(custom_id, None)) is None:
                    continue
                saving.append(asyncio.ensure_future(save(item, result)))
                if isinstance(result, DriverError) and result.fault == "account":
                    stop = result
                    stopped.append(item.ask)
                if len(saving) >= _PAGE:
                    await asyncio.gather(*saving)
                    saving = []
        missing = DriverError("The batch ended with no result for this request.", kind="expired", unknown=True)
        await asyncio.gather(*saving, *(save(item, missing) for item in items.values()))
        if stop:
            await self._store.pause_job(batch.job, stop.kind, str(stop))
            # Only now, so that their rows wait for the user to mend the cause.
            await asyncio.gather(*(self._ask_anew(batch.job, ask) for ask in stopped))
        await self._update_room(batch.job, batch.model, QueueRoom.after_ending)
        await self._clean_up(await self._save(replace(batch, status="collected", size=0)))

    async def _fail(self, batch: Batch, error: DriverError) -> None:
        """The batch was refused as a whole, and cost nothing. Raises the error, unless the next round can do better."""
        can_do_better = False
        if error.fault == "permanent":
            answer, items = batch_answer(error), await self._items(batch)
            await asyncio.gather(*(self._store.answer(batch.job, "batch", item.ask, answer) for item in items))
        elif error.kind == "queue-full":
            others = [each for each in await self._batches(batch.job) if each.model == batch.model and each != batch]
            room = QueueRoom.after_refusal(batch, others)
            await self._store.put_record(_QUEUE_ROOM, batch.model, room.encode(), job=batch.job)
            can_do_better = batch.size > 1
        await self._release(batch)
        if not can_do_better:
            raise error

    async def _release(self, batch: Batch, bill: Bill = NOT_SENT) -> None:
        items = await self._items(batch)
        await asyncio.gather(*(self._store.settle_attempt(batch.claim, batch.attempt(item), bill) for item in items))
        await self._clean_up(await self._save(replace(batch, status="collected", size=0)) if batch.id else batch)

    async def _clean_up(self, batch: Batch) -> None:
        """Documents and answers must not stay with the provider for ever, nor fill the account's storage."""
        if batch.id:
            await self._api(batch.job, batch.model)[1].clean_up(batch.id)
        await self._close(batch)

    async def _close(self, batch: Batch) -> None:
        await asyncio.gather(
            self._store.put_record(batches_table(batch.job), batch.tag, b""),
            self._store.put_record(_ITEMS, batch.tag, b"", job=batch.job),
        )


def _is_whole(result: Reply | DriverError) -> TypeGuard[Reply]:
    return isinstance(result, Reply) and result.finish_reason in ("stop", "tool_calls")
