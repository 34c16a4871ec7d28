"""One attempt of a query: admission, the call, and the saving of its reply and usage."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable
from typing import TYPE_CHECKING

from fanfold.core.errors import DriverError
from fanfold.core.messages import Reply
from fanfold.core.usage import NO_USAGE
from fanfold.drivers.base import Call
from fanfold.engine.attempts.limiter import Passage
from fanfold.engine.attempts.servers import Server
from fanfold.engine.host.row import HandBack
from fanfold.engine.host.waiting import Line
from fanfold.store.types import NO_BUDGET, UNPRICED, Attempt, Bill, Gate, Verdict

if TYPE_CHECKING:
    from fanfold.engine.run.query import Query

_WAITS = {Verdict.PACED: "rate limit", Verdict.FULL: "concurrency limit", Verdict.OVER_BUDGET: "budget"}
_NOT_SENT = Bill(NO_USAGE, 0, "not sent")
_ABANDONED = Bill(None, 0, "unknown: abandoned in flight")


class Exchange:
    """Makes one attempt of `query`."""

    __slots__ = ("attempt", "call", "job", "line", "passage", "provider", "query", "row", "runner", "server")

    def __init__(self, query: Query, call: Call) -> None:
        self.query = query
        self.call = call
        self.row = query.row
        self.job = job = query.row.job
        self.runner = job.runner
        self.provider = job.runner.provider(query.driver)
        key = (query.driver.name, *query.limits)
        if key not in job.lines:
            job.lines[key] = Line()
        self.line = job.lines[key]
        self.attempt: Attempt
        self.passage: Passage
        self.server: Server

    async def make(self, cache_key: str) -> Reply | bytes:
        """Gives the saved reply, or what the cache holds. Raises DriverError after saving what the attempt cost."""
        clock = self.query.clock
        if clock:
            clock.shift(waiting=1)
        try:
            cached = await self._admit(cache_key)
        finally:
            if clock:
                clock.shift(waiting=-1)
        if cached:
            return cached
        if clock:
            clock.shift(working=1)
        try:
            return await self._send()
        finally:
            self._let_go()
            self.line.advance()
            if clock:
                clock.shift(working=-1)

    def _let_go(self) -> None:
        self.server.in_flight -= 1
        self.row.working -= 1
        self.runner.slots.free()

    async def _admit(self, cache_key: str) -> bytes:
        """Wait until the attempt holds a slot and a server and is marked as in flight, unless the cache answers."""
        line, servers = self.line, self.provider.servers
        begun = bool(self.row.journal) or self.row.top != self.row.claim.row
        if line:
            await self._wait(line.join(begun=begun))
        while True:
            await self.runner.slots.take()
            if self.row.stopping or self.row.halted:
                self.runner.slots.free()
                raise HandBack
            if (server := servers.take(self.query.spells)) is None:
                self.runner.slots.free()
                await self._wait(line.turn_back("provider outage", servers.seconds_to_probe(), begun=begun))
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
                line.advance(2 if cached else int(amount))
                return cached
            if verdict in _WAITS:
                await self._wait(line.turn_back(_WAITS[verdict], amount or 1.0, begun=begun))
            else:
                await self.job.refresh()
                if verdict is Verdict.STOPPED:
                    raise HandBack
                self.call, cache_key = self.query.call(), cache_key and self.query.cache_key

    async def _wait(self, turn: Awaitable[None]) -> None:
        with self.runner.throttling():
            await turn

    async def _begin(self, cache_key: str) -> tuple[Verdict, float, bytes]:
        job, driver, claim = self.job, self.query.driver, self.row.claim
        reserve = 0
        if job.record.budget != NO_BUDGET:
            if (worst := driver.worst_cost(self.call.request, self.call.body)) is None:
                await job.pause("price", f"The job has a budget, but {driver.name} is unpriced. Set its prices.")
            reserve = worst
        self.passage = self.provider.limiter.passage(job.id, job.controls, self.call.request)
        gates = self.passage.gates + [
            Gate(f"{job.id} label {label}", most) for label, most in self.query.limits.items()
        ]
        self.attempt = Attempt(self.runner.next_attempt_id(), self.row.top, driver.name, reserve)
        try:
            return await job.store.begin_attempt(claim, self.attempt, self.query.revision, gates, cache_key)
        except asyncio.CancelledError:
            # The store may admit it all the same, and would then wait for it for ever.
            job.store.settle_attempt(claim, self.attempt, _NOT_SENT)
            raise

    async def _send(self) -> Reply:
        query, job, driver, server = self.query, self.job, self.query.driver, self.server
        self.call.server = server.url
        number = 0 if query.spells else server.number()
        sent = time.monotonic()
        try:
            reply = await self._call_in_time()
        except DriverError as error:
            await self._settle_error(error, number, sent)
            raise
        except BaseException:
            job.store.settle_attempt(self.row.claim, self.attempt, _ABANDONED)
            raise
        seconds = time.monotonic() - sent
        server.answered(number)
        usage = reply.usage
        cost = driver.cost(reply) if usage else 0
        note = f"{reply.finish_reason}: {usage.total_tokens} tokens" if usage else "unknown: a reply without usage"
        bill = Bill(usage, UNPRICED if cost is None else cost, f"{note}, {seconds:.2f} s")
        corrections = self.provider.limiter.settled(self.passage, usage, reply.limits)
        self.runner.measures.count(driver.name, "ok", seconds, usage, cost)
        entry = query.received(reply)
        await job.store.settle_attempt(self.row.claim, self.attempt, bill, query.path, entry, corrections)
        self.row.saved(query.path, entry)
        return reply

    async def _call_in_time(self) -> Reply:
        driver = self.query.driver
        try:
            async with asyncio.timeout(driver.timeout):
                return await driver.send(self.call)
        except TimeoutError:
            message = f"{driver.name} gave no answer within {driver.timeout:g} s."
            raise DriverError(message, kind="timeout", unknown=True) from None

    async def _settle_error(self, error: DriverError, number: int, sent: float) -> None:
        query, job, driver, (limiter, servers) = self.query, self.job, self.query.driver, self.provider
        seconds = time.monotonic() - sent
        cost = driver.cost(Reply(usage=error.usage)) if error.usage else 0
        usage = None if error.unknown else error.usage or NO_USAGE
        note = f"{'unknown: ' if error.unknown else ''}{error.kind}, {seconds:.2f} s"
        self.runner.measures.count(driver.name, error.kind, seconds, error.usage, cost)
        query.consumed += error.usage or NO_USAGE
        corrections: list[tuple[str, float]] = []
        if error.fault == "account" and servers.has_healthy_besides(self.server):
            # It may be this server alone that lacks the model or refuses the key.
            error.fault = "unreachable"
        if error.fault == "rate-limit":
            self.server.answered(number)
            if limiter.refused(error, job.controls) > self.runner.settings.outage_seconds:
                error.fault = "account"
        elif error.fault in ("transient", "unreachable"):
            spell = self.server.failed(number, error)
            if self.runner.direct or not servers.given_up():
                query.spells.append(servers.blame(spell, query.spells))
            elif error.fault == "unreachable":
                error.fault = "account"
            else:
                query.attempts += 1
        else:
            self.server.answered(number)
            corrections = limiter.settled(self.passage, error.usage, error.limits)
        bill = Bill(usage, UNPRICED if cost is None else cost, note)
        saved = job.store.settle_attempt(self.row.claim, self.attempt, bill, corrections=corrections)
        if error.fault == "account":
            # Before the slot is freed, so that the next query in line is not sent to the same end.
            await job.pause(error.kind, str(error))
        await saved
