"""One attempt of a query: admission, the call, and the saving of its reply and usage."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Mapping
from typing import Protocol

from fanfold.core.errors import DriverError, InputError
from fanfold.core.messages import Reply
from fanfold.core.usage import NO_USAGE, Usage
from fanfold.drivers.base import Call, Driver
from fanfold.engine.attempts.billing import NOT_SENT, reservation, settle
from fanfold.engine.attempts.clock import Clock
from fanfold.engine.attempts.fallback import LONGEST_WAIT_SECONDS, Fallback, PassOn
from fanfold.engine.attempts.limiter import Passage
from fanfold.engine.attempts.providers import Providers
from fanfold.engine.attempts.servers import Server, Spell
from fanfold.engine.host.job import HandBack
from fanfold.engine.host.row import Row
from fanfold.store.types import NO_BUDGET, Attempt, Bill, Correction, Gate, Verdict

_WAITS = {Verdict.PACED: "rate limit", Verdict.FULL: "concurrency limit", Verdict.OVER_BUDGET: "budget"}
_LARGE_REPLY_CHARACTERS = 2**16
_ABANDONED = Bill(None, 0, "unknown: abandoned in flight")


class Asker(Protocol):
    """What an attempt needs of its query."""

    row: Row
    path: str
    driver: Driver
    limits: Mapping[str, int]
    clock: Clock | None
    attempts: int
    spells: list[Spell]
    consumed: Usage
    revision: int
    cache_key: str
    rejected: str
    fallback: Fallback | None

    def attempt(self, attempt_id: str, reserve: int = 0) -> Attempt: ...

    def call(self) -> Call: ...

    def received(self, reply: Reply) -> bytes: ...


class Exchange:
    """Makes one attempt of `query`."""

    __slots__ = ("attempt", "call", "host", "job", "line", "passage", "provider", "query", "row", "server")

    def __init__(self, query: Asker, call: Call) -> None:
        self.query = query
        self.call = call
        self.row = query.row
        self.job = job = query.row.job
        self.host = job.host
        self.provider = job.host.part(Providers).of(job.id, query.driver)
        # Jobs that only the provider can hold up share a line, so a thousand of them cost no more than one.
        controls = job.controls
        has_own = query.limits or controls.concurrency or controls.rpm or controls.tpm or job.record.budget != NO_BUDGET
        owner = job.id if has_own or job.id in job.host.live_drivers else ""
        key = (query.driver.name, *query.driver.servers, owner, *query.limits)
        self.line = job.lines[key] = job.host.lines[key]
        self.attempt: Attempt
        self.passage: Passage
        self.server: Server

    async def make(self, cache_key: str) -> Reply | bytes:
        """Gives the saved reply, or what the cache holds. Raises DriverError after saving what the attempt cost."""
        clock, own_slots = self.query.clock, None if self.job.controls.concurrency else self.job.slots
        if clock:
            clock.shift(waiting=1)
        held = None
        try:
            try:
                if own_slots:
                    # Where other jobs have slots of their own, this wait must leave room for their rows.
                    is_capped = own_slots.taken >= own_slots.count < self.host.slots.count
                    await (self._wait(own_slots.take()) if is_capped else own_slots.take())
                    held = own_slots
                cached = await self._admit(cache_key)
            finally:
                if clock:
                    clock.shift(waiting=-1)
            return cached or await self._send()
        finally:
            if held:
                held.free()

    def _let_go(self) -> None:
        self.server.in_flight -= 1
        self.row.working -= 1
        self.host.slots.free()

    async def _admit(self, cache_key: str) -> bytes:
        """Wait until the attempt holds a slot and a server and is marked as in flight, unless the cache answers."""
        line, servers = self.line, self.provider.servers
        begun = bool(self.row.journal) or self.row.top != self.row.claim.row
        if line:
            await self._wait(line.join(self.job.id, begun=begun))
        while True:
            await self.host.slots.take()
            if self.row.stopping or self.row.halted:
                self.host.slots.free()
                raise HandBack
            if (fallback := self.query.fallback) and fallback.choose(self.query.driver) is not self.query.driver:
                self.host.slots.free()
                line.advance()
                raise PassOn
            if (server := servers.take(self.query.spells)) is None:
                self.host.slots.free()
                await self._wait(
                    line.turn_back(self.job.id, "provider outage", servers.seconds_to_probe(), begun=begun)
                )
                continue
            self.server = server
            self.row.working += 1
            verdict = None
            try:
                verdict, amount, cached = await self._begin(cache_key)
            finally:
                if verdict is not Verdict.ADMITTED:
                    self._let_go()
            if verdict in (Verdict.ADMITTED, Verdict.CACHED):
                line.passed(self.job.id, 2 if cached else int(amount))
                return cached
            if verdict in _WAITS:
                await self._wait(line.turn_back(self.job.id, _WAITS[verdict], amount or 1.0, begun=begun))
            else:
                await self.job.refresh()
                if verdict is Verdict.STOPPED:
                    raise HandBack
                self.call, cache_key = self.query.call(), cache_key and self.query.cache_key

    async def _wait(self, turn: Awaitable[None]) -> None:
        with self.host.throttling():
            await turn

    async def _begin(self, cache_key: str) -> tuple[Verdict, float, bytes]:
        job, driver, claim = self.job, self.query.driver, self.row.claim
        worst = None if job.record.budget == NO_BUDGET else driver.worst_cost(self.call.request, self.call.body)
        try:
            reserve = reservation(job.record, driver, worst)
        except InputError as error:
            await job.pause("price", str(error))
        self.passage = self.provider.limiter.passage(job.id, job.controls, self.call.request)
        gates = self.passage.gates + [
            Gate(f"{job.id} label {label}", most) for label, most in self.query.limits.items()
        ]
        self.attempt = self.query.attempt(self.host.next_attempt_id(), reserve)
        try:
            return await job.store.begin_attempt(claim, self.attempt, self.query.revision, gates, cache_key)
        except asyncio.CancelledError:
            # The store may admit it all the same, and would then wait for it for ever.
            job.store.settle_attempt(claim, self.attempt, NOT_SENT)
            raise

    async def _send(self) -> Reply:
        """One function, since every frame that a call waits in is woken again, from cold memory, by its reply."""
        query, job, driver, server = self.query, self.job, self.query.driver, self.server
        self.call.server, self.call.intake = server.url, self.host.intake
        number, answers = 0 if query.spells else server.number(), server.answers
        if clock := query.clock:
            clock.shift(working=1)
        try:
            sent = time.monotonic()
            try:
                async with asyncio.timeout(driver.timeout):
                    reply = await driver.send(self.call)
            except (DriverError, TimeoutError) as error:
                failure = error if isinstance(error, DriverError) else self._timed_out(answers)
                await self._settle_error(failure, number, sent)
                raise failure from failure.__cause__
            except BaseException:
                job.store.settle_attempt(self.row.claim, self.attempt, _ABANDONED)
                raise
            await self._settle_reply(reply, number, time.monotonic() - sent)
            return reply
        finally:
            self._let_go()
            self.host.intake.free(self.call)
            self.line.advance()
            if clock:
                clock.shift(working=-1)

    def _timed_out(self, answers_before: int) -> DriverError:
        driver, server = self.query.driver, self.server
        message = f"{driver.name} gave no answer within {driver.timeout:g} s."
        if server.in_flight > 1 and server.answers > answers_before:
            message += (
                f" It answered others meanwhile and has {server.in_flight} calls from this process, so calls may be"
                " queueing there. Lower --concurrency, or the provider's `concurrency`."
            )
        return DriverError(message, kind="timeout", unknown=True)

    async def _settle_reply(self, reply: Reply, number: int, seconds: float) -> None:
        query, claim = self.query, self.row.claim
        self.server.answered(number)
        corrections = self.provider.limiter.settled(self.passage, reply.usage, reply.limits)
        entry = query.received(reply)
        waits = not self.row.is_harmless or len(reply.content) > _LARGE_REPLY_CHARACTERS
        saved = query.path, entry, corrections, query.rejected
        await settle(self.host, claim, self.attempt, query.driver, reply, seconds, *saved, waits=waits, call=self.call)
        self.row.saved(query.path, entry)

    async def _settle_error(self, error: DriverError, number: int, sent: float) -> None:
        query, job, driver, (limiter, servers) = self.query, self.job, self.query.driver, self.provider
        seconds = time.monotonic() - sent
        query.consumed += error.usage or NO_USAGE
        corrections: list[Correction] = []
        can_fall_back = query.fallback is not None and query.fallback.has_healthy_besides(driver)
        if was_refused := error.fault == "rate-limit":
            refused_for = limiter.refused(error, job.controls)
            if can_fall_back and max(refused_for, error.retry_after or 0) > LONGEST_WAIT_SECONDS:
                error.fault, error.retry_after = "unreachable", None
            else:
                self.server.answered(number)
                error.fault = "account" if refused_for > self.host.settings.outage_seconds else error.fault
        elif error.kind == "setting" and self.call.records > 1 and "`maxTokens`" in str(error):
            # The cap is that of all its records together, so half of them may fit.
            error.fault, error.kind = "permanent", "too-large"
        elif error.fault == "account" and (
            servers.has_healthy_besides(self.server) or (can_fall_back and error.kind == "credit")
        ):
            # It may be this server alone that lacks the model or refuses the key. One that is set aside is probed.
            error.fault = "unreachable"
        if error.fault in ("transient", "unreachable"):
            spell = self.server.failed(number, error)
            if error.unknown or error.usage:
                # It may have been billed, so it counts whether or not the server turns out to be down.
                query.spells.append(Spell(self.server))
            elif self.host.direct or can_fall_back or not servers.given_up():
                query.spells.append(servers.blame(spell, query.spells))
            elif error.fault == "unreachable":
                error.fault = "account"
            else:
                query.attempts += 1
        elif not was_refused:
            self.server.answered(number)
            corrections = limiter.settled(self.passage, error.usage, error.limits)
        # Both before the slot is freed, so that the next query in line is not sent to the same end.
        await settle(
            self.host, self.row.claim, self.attempt, driver, error, seconds, corrections=corrections, call=self.call
        )
        if error.fault == "account":
            await job.pause(error.kind, str(error))
