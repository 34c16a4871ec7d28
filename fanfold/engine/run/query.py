"""A query: attempts until one brings a reply that passes its checks."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import logging
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from fanfold.core import codec
from fanfold.core.errors import DriverError, InvalidReply, QueryError, RowError
from fanfold.core.messages import Message, Reply, Request, ToolCall
from fanfold.core.usage import NO_USAGE, Usage
from fanfold.drivers.base import Call, Driver
from fanfold.engine.attempts.clock import Clock
from fanfold.engine.attempts.exchange import Exchange
from fanfold.engine.attempts.fallback import Fallback, PassOn
from fanfold.engine.attempts.servers import Spell
from fanfold.engine.host.job import HandBack
from fanfold.engine.host.journal import OUTDATED, Entry, batch_result, reply_from_data, reply_to_data
from fanfold.engine.host.plan import BUDGET_MAX_TOKENS
from fanfold.engine.host.row import Row
from fanfold.engine.run.assignment import Assignment
from fanfold.store.types import CLOSING_ROW, NO_BUDGET, UNPRICED, Attempt

if TYPE_CHECKING:
    from tenacity import RetryCallState

_FIRST_BACKOFF, _LONGEST_BACKOFF, _JITTER = 0.5, 8.0, 0.25

log = logging.getLogger("fanfold")


@dataclass(slots=True)
class Answer:
    """A query's good reply."""

    reply: Reply
    data: Any
    """What `returns` or `check` made of it."""
    consumed_usage: Usage
    """Of all the query's attempts."""
    model: str

    @property
    def content(self) -> str:
        return self.reply.content

    @property
    def tool_calls(self) -> list[ToolCall]:
        return self.reply.tool_calls

    @property
    def finish_reason(self) -> str:
        return self.reply.finish_reason

    @property
    def thinking_content(self) -> str:
        return self.reply.thinking_content

    @property
    def raw(self) -> Any:
        return self.reply.raw

    @property
    def usage(self) -> Usage | None:
        """Of the last reply alone."""
        return self.reply.usage

    def as_message(self) -> Message:
        return self.reply.as_message()

    def __str__(self) -> str:
        return self.content


class QueryDefaults(NamedTuple):
    """What a job sets once for all its queries, set for one scope: in a graph, each node has its own."""

    model: str | None
    """Replaces every other, even one that a query names."""
    models: Mapping[str, str]
    """By role."""
    options: Mapping[str, Any]
    attempts: int | None
    limits: Mapping[str, int]


class TryAgain(Exception):
    def __init__(self, error: QueryError, retry_after: float | None = None, *, held: bool = False) -> None:
        self.error = error
        self.retry_after = retry_after
        self.held = held
        """Admission will make the next attempt wait, so it needs no backoff."""


class AwaitBatch(BaseException):
    """Inside the engine: the query's request is with a provider batch, and its row must wait."""


@dataclass(slots=True)
class Query:
    row: Row
    path: str
    request_hash: str
    driver: Driver
    request: Request
    check: Callable[[Reply], Any] | None
    allow_empty: bool
    most_attempts: int
    limits: Mapping[str, int]
    on_text: Callable[[str], None] | None
    clock: Clock | None
    assignment: Assignment
    fallback: Fallback | None

    attempts: int = 0
    spells: list[Spell] = dataclasses.field(default_factory=list)
    """One for each server error, which costs an attempt unless its spell turns out to be an outage."""
    exchanges: int = 0
    consumed: Usage = NO_USAGE
    revision: int = 0
    cache_key: str = ""
    rejected: str = ""
    """Why the latest reply could not be used."""
    _follow_up: list[Message] | None = None
    _cache_is_stale: bool = False
    _asked: str = ""
    """The model that was last asked, which after a replay may be none of the present ones."""

    async def answer(self) -> Answer:
        """Raises QueryError."""
        saved = self.row.entry(self.path, self.request_hash)
        while True:
            is_replay = saved is not None
            try:
                if saved is not None and (answer := self._replay(saved)):
                    return answer
                is_replay = False
                try:
                    return await self._attempt()
                except TryAgain as failure:
                    return await self._retry(failure)
            except QueryError as error:
                is_final = is_replay and saved is not None and saved.kind == "failure"
                if is_final or not (self.fallback and self.fallback.pass_on(self._asked, error.kind)):
                    if not is_replay:
                        await self.row.save(self.path, self._entry("failure", error.to_json()))
                    raise
                self._report(f"{error} The next model is asked.")
                saved, self.attempts, self.spells, self._follow_up = None, 0, [], None

    def _replay(self, saved: Entry) -> Answer | None:
        self.exchanges, self.consumed, self._asked = (
            saved.exchanges,
            Usage(*saved.usage),
            saved.model or self.driver.name,
        )
        is_current = saved.generation == self.row.generation
        if saved.kind == "failure":
            if is_current:
                raise RowError.from_json(saved.body)
            return None
        self.attempts = saved.attempts
        if self.fallback and is_current:
            self.fallback.passed = list(saved.passed)
        try:
            return self._judge(reply_from_data(saved.body))
        except (QueryError, TryAgain) as failure:
            if not is_current:
                self.attempts, self._follow_up = 0, None
            elif isinstance(failure, QueryError):
                raise
            elif self._is_spent():
                raise self._last_failure(failure) from None
            return None

    async def _retry(self, first: TryAgain) -> Answer:
        # Most queries never get here, and need not pay for setting tenacity up.
        from tenacity import AsyncRetrying, retry_if_exception_type

        retrying = AsyncRetrying(
            retry=retry_if_exception_type(TryAgain),
            stop=lambda _: self._is_spent(),
            wait=self._backoff,
            sleep=self._sleep,
            reraise=True,
        )
        try:
            async for attempt in retrying:
                with attempt:
                    if attempt.retry_state.attempt_number == 1:
                        raise first
                    answer = await self._attempt()
        except TryAgain as last:
            raise self._last_failure(last) from None
        return answer

    def _used(self) -> int:
        # A caller in Python is waiting, with nobody to see a status, so there an outage is not waited out.
        counts_outages = self.row.job.host.direct
        return self.attempts + sum(counts_outages or not spell.outage for spell in self.spells)

    def _is_spent(self) -> bool:
        return self._used() >= self.most_attempts

    def _last_failure(self, failure: TryAgain) -> QueryError:
        if self.most_attempts > 1:
            failure.error.message += f" Gave up after {self.most_attempts} attempts."
        return failure.error

    def _backoff(self, state: RetryCallState) -> float:
        failure = state.outcome and state.outcome.exception()
        assert isinstance(failure, TryAgain)
        if failure.held or (self.fallback and self.fallback.choose(self.driver) is not self.driver):
            return 0.0
        doubled: float = min(_FIRST_BACKOFF * 2 ** min(max(self._used() - 1, 0), 10), _LONGEST_BACKOFF)
        if failure.retry_after is not None:
            return failure.retry_after + random.uniform(0, _JITTER * _FIRST_BACKOFF)
        return doubled * random.uniform(1 - _JITTER, 1)

    async def _sleep(self, seconds: float) -> None:
        job = self.row.job
        job.backing_off += 1
        try:
            with job.host.throttling():
                await asyncio.sleep(0 if job.plan.batch else seconds)
        finally:
            job.backing_off -= 1

    def call(self) -> Call:
        """The next attempt, under the job's present controls."""
        job, request = self.row.job, self.request
        # The closing step has options of its own, and inherits none.
        inherited = job.plan.query if self.row.top != CLOSING_ROW else {}
        options = {**inherited, **request.options, **job.controls.query}
        self.revision = job.record.revision
        request = Request(request.messages, options, request.schema, request.embed, request.keep_raw)
        body = self.driver.encode(request)
        key = (job.controls.cache_scope, self.driver.name, sorted(self.driver.servers), self.path, request.keep_raw)
        self.cache_key = codec.digest((*key, body)) if job.controls.cache else ""
        # A budget's own cap stays out of the key: a reply that it did not cut off is the same without it.
        needs_cap = job.record.budget != NO_BUDGET and request.embed is None and "maxTokens" not in options
        if needs_cap:
            options["maxTokens"] = BUDGET_MAX_TOKENS + self.driver.reasoning_room(options)
        if is_shared := len(self.assignment.accounts) > 1 and "maxTokens" in options:
            # A cap that suits one word leaves no room for that word's key in a shared reply.
            options["maxTokens"] = max(options["maxTokens"], 16) * len(self.assignment.accounts)
        if self._follow_up:
            request.messages = [*request.messages, *self._follow_up]
        if needs_cap or is_shared or self._follow_up:
            body = self.driver.encode(request)
        step, accounts = self.assignment[:2]
        is_closing = not accounts and self.row.top == CLOSING_ROW
        return Call(request, body, "", self.on_text, step, len(accounts) or 1, is_closing)

    async def _attempt(self) -> Answer:
        job = self.row.job
        try:
            reply = await self._exchange()
        except DriverError as error:
            self._report(str(error))
            failure = QueryError(str(error), kind=error.kind)
            if error.fault == "permanent":
                raise failure from None
            raise TryAgain(failure, error.retry_after, held=error.fault == "rate-limit") from None
        if isinstance(reply, bytes):
            return await self._from_cache(reply)
        try:
            answer = self._judge(reply)
        except TryAgain as failure:
            self.rejected = failure.error.message
            self._report(self.rejected)
            raise
        if self.cache_key:
            job.host.cache(job.id, self.cache_key, reply_to_data(reply))
        return answer

    async def _exchange(self) -> Reply | bytes:
        while True:
            if self.fallback and (chosen := self.fallback.choose()) is not self.driver:
                self.driver, self._follow_up = chosen, None
            self._asked = self.driver.name
            call = self.call()
            cache_key = "" if self._cache_is_stale or self.exchanges else self.cache_key
            if self.row.job.plan.batch and call.request.embed is None:
                return await self._through_batch(call, cache_key)
            with contextlib.suppress(PassOn):
                return await Exchange(self, call).make(cache_key)

    def attempt(self, attempt_id: str, reserve: int = 0) -> Attempt:
        step, accounts = self.assignment.step, self.assignment.accounts
        return Attempt(
            attempt_id, accounts[0] if accounts else self.row.top, self.driver.name, reserve, step, accounts[1:]
        )

    def received(self, reply: Reply) -> bytes:
        """Count a reply, and give its journal entry."""
        self.attempts += 1
        self.exchanges += 1
        if reply.usage:
            self.consumed += reply.usage
        return self._entry("reply", reply_to_data(reply)).encode()

    def _entry(self, kind: Any, body: Any) -> Entry:
        effort = self._used(), self.exchanges, self.consumed.counts()
        passed = self.fallback.passed if self.fallback else ()
        return Entry(kind, self.request_hash, self.row.generation, body, *effort, self._asked, passed)

    async def _from_cache(self, cached: bytes) -> Answer:
        data = codec.decode(cached)
        reply = reply_from_data(data)
        try:
            answer = self._judge(reply)
        except TryAgain:
            # The request is the same, but this job checks the reply more strictly than the one that cached it.
            self._cache_is_stale, self._follow_up = True, None
            return await self._attempt()
        entry, attempt = self._entry("reply", data).encode(), self.attempt("")
        if not await self.row.job.store.record_hit(self.row.claim, attempt, reply.usage or NO_USAGE, self.path, entry):
            raise HandBack
        self.row.saved(self.path, entry)
        return answer

    async def _through_batch(self, call: Call, cache_key: str) -> Reply | bytes:
        row, store = self.row, self.row.job.store
        ask_id = codec.digest([row.claim.job, row.claim.row, self.path, self.request_hash, self.exchanges])
        if (answer := row.journal.get(f"?{ask_id}")) is None:
            if cache_key and (cached := await store.get_cached(row.claim.job, cache_key)):
                return cached
            # The body holds the messages already. The rest of the request is needed to read the reply.
            request = dataclasses.replace(call.request, messages=[])
            attempt = self.attempt("")
            worst = self.driver.worst_cost(call.request, call.body, batch=True)
            asked = {"model": self.driver.name, "top": attempt.top, "body": call.body, "request": request}
            asked["shares"] = [attempt.step, attempt.sharers]
            asked["reserve"] = UNPRICED if worst is None else worst
            asked |= {"revision": self.revision, "cacheKey": self.cache_key}
            if not await store.ask(row.claim, "batch", ask_id, codec.encode(asked)):
                raise HandBack
            raise AwaitBatch
        result = batch_result(codec.decode(answer))
        if isinstance(result, DriverError):
            self.attempts += result.kind != OUTDATED
            self.exchanges += 1
            raise result
        await row.save(self.path, Entry.decode(self.received(result)))
        return result

    def _judge(self, reply: Reply) -> Answer:
        """Raises QueryError if the same request would fare no better, else TryAgain."""
        reason, detail = reply.finish_reason, f" ({reply.detail})" if reply.detail else ""
        if reason == "length":
            message = f"The reply was cut off at the token limit{detail}. Raise maxTokens, or ask for less."
            raise QueryError(message, kind="cut-off", partial_output=reply.content)
        if reason == "refusal":
            raise QueryError(f"The model refused to answer{detail}.", kind="refusal")
        if reason == "error":
            raise TryAgain(QueryError(f"The provider broke off the reply{detail}.", kind="provider-error"))
        if reason == "pause":
            self._follow_up = [*(self._follow_up or ()), reply.as_message()]
            raise TryAgain(QueryError("The model did not finish its turn.", kind="cut-off"), held=True)
        if not (reply.content.strip() or reply.tool_calls or self.allow_empty or self.request.embed is not None):
            raise TryAgain(QueryError("The reply was empty.", kind="empty"))
        try:
            data = self.check(reply) if self.check else None
        except InvalidReply as problem:
            self._follow_up = [
                {"role": "assistant", "content": reply.content or "(a tool call)"},
                {"role": "user", "content": f"That reply cannot be used. {problem}\nReply again, corrected, in full."},
            ]
            error = QueryError(f"The reply is invalid. {problem}", kind="invalid", partial_output=reply.content)
            raise TryAgain(error) from None
        return Answer(reply, data, self.consumed, self._asked)

    def _report(self, message: str) -> None:
        self.row.log("error", message, self.path)
        where = {"job": self.row.claim.job, "row": self.row.top, "path": self.path, "attempt": max(self._used(), 1)}
        log.info("%s", message, extra={"where": where})
