"""The run context: all that a workflow sees of the engine."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import inspect
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from typing import Any, NoReturn, TypeVar

from fanfold.core import codec
from fanfold.core.errors import FanfoldError, MissingPlugin, RowError, StepError, TimedOut
from fanfold.core.messages import Message, Reply, Request
from fanfold.core.settings import Settings
from fanfold.core.usage import NO_USAGE, Usage
from fanfold.drivers.base import Driver
from fanfold.engine.attempts.clock import Clock
from fanfold.engine.attempts.fallback import Fallback
from fanfold.engine.host.job import HandBack, OpenJob
from fanfold.engine.host.journal import Entry
from fanfold.engine.host.row import Row
from fanfold.engine.run import maps, registry, regrouping
from fanfold.engine.run.assignment import UNASSIGNED, Assignment
from fanfold.engine.run.maps import Outcomes, StoredOutcomes
from fanfold.engine.run.query import Answer, AwaitBatch, Query, QueryDefaults
from fanfold.engine.run.threads import in_thread
from fanfold.store.types import Attempt, Claim

Value = TypeVar("Value")

# A map runs in place if it is this small, and so is its product with the in-place maps around it. The choice depends on
# nothing else, so a replay makes the same one. Changing these numbers needs a new format version.
_IN_PLACE_ROWS, _IN_PLACE_PRODUCT = 16, 64
_WITH_DEFAULTS = "fanfold.with-defaults"

# The operations that the current task is inside, and that keep its row from parking.
_holds: contextvars.ContextVar[tuple[Row, int] | None] = contextvars.ContextVar("fanfold_holds", default=None)


class Run:
    """Journaled operations return at once when a row is run again, so a workflow needs no code for resuming."""

    __slots__ = (
        *("_assignment", "_clock", "_defaults", "_names", "_outer", "_path", "_row", "_width"),
        *("model", "position", "usage"),
    )

    def __init__(self, row: Row, path: str = "", outer: Run | None = None) -> None:
        self._row = row
        self._path = path
        self._outer = outer
        self._clock: Clock | None = outer._clock if outer else None
        self._defaults: QueryDefaults | None = outer._defaults if outer else None
        self._assignment: Assignment = outer._assignment if outer else UNASSIGNED
        self._width: int = outer._width if outer else 1
        self._names: dict[str, int] = {}
        self.usage = NO_USAGE
        """Of every query and map that has ended in this scope."""
        self.model = ""
        """The last that has answered in this scope."""
        self.position: int = outer.position if outer else 0
        """Of the stored row that this is a part of, in its map."""

    async def query(
        self,
        prompt: str | list[Message] | Request,
        *,
        name: str | None = None,
        role: str = "default",
        model: str | Driver | None = None,
        options: Mapping[str, Any] | None = None,
        returns: Any = None,
        check: Callable[[Reply], Any] | None = None,
        allow_empty: bool = False,
        attempts: int | None = None,
        limits: Mapping[str, int] | None = None,
        on_text: Callable[[str], None] | None = None,
    ) -> Answer:
        """Ask a model, with retries. Raises QueryError; a cut-off, refused, empty or invalid reply never returns.

        `returns` is a JSON Schema or a Python type, and `check` a function that raises InvalidReply: either fills
        the answer's `data`. `limits` caps, by label, the job's queries in flight.
        """
        row, job = self._row, self._row.job
        request = _as_request(prompt, options)
        if returns is not None:
            request.schema, check = _expecting(returns, check)
        if defaults := self._defaults:
            model = defaults.model or model or defaults.models.get(role) or defaults.models.get("default")
            request.options = {**defaults.options, **request.options}
            attempts, limits = attempts or defaults.attempts, {**defaults.limits, **(limits or {})}
        if limits or attempts is not None:
            _check_counts(limits or {}, attempts)
        model = model or job.model(role)
        model_name = model if isinstance(model, str) else model.name
        request_hash = codec.digest([model_name, request.messages, request.options, request.schema, request.embed])
        path = self._place(name or request_hash[:16])
        assignment, query, answered_by = self._assignment, None, ""
        row.enter()
        try:
            # The journal knows the query by the model that the job names, so what is answered stays answered.
            models = [model] if request.embed else [job.controls.model or model, *assignment.fallback]
            with self.queued() if self._clock else contextlib.nullcontext():
                # A process's first driver imports its libraries, which can take longer than the time limit.
                drivers = [await job.driver(each) if isinstance(each, str) else each for each in models]
            if assignment.kept_as:
                await assignment.restore(row, path, request_hash)
            most = attempts or job.plan.attempts
            query = Query(
                row,
                path,
                request_hash,
                drivers[0],
                request,
                check,
                allow_empty,
                most,
                limits or {},
                on_text,
                clock=self._clock,
                assignment=assignment,
                fallback=Fallback(job, drivers) if len(drivers) > 1 else None,
            )
            answer = await query.answer()
            answered_by = answer.model
            assignment.keep(row, path, request_hash)
            return answer
        except HandBack:
            row.ready = True
        except AwaitBatch:
            pass
        finally:
            row.leave()
            if query:
                self._count(query.consumed, answered_by)
        await self._park()

    async def map(self, workflow: Any, rows: Iterable[Any], shared: Any = None, *, name: str | None = None) -> Outcomes:
        """Run a registered workflow for each row, in parallel. A row that fails is an outcome, not an exception."""
        row, rows, workflow = self._row, list(rows), getattr(workflow, "workflow_name", workflow)
        if len(rows) > maps.MOST_ROWS:
            raise RowError(f"A map of {len(rows):,} rows is past the limit of {maps.MOST_ROWS:,}.", kind="too-large")
        place = self.scope(name or maps.name_for(workflow, rows))
        place._width *= len(rows)
        if row.job.host.direct or (len(rows) <= _IN_PLACE_ROWS and place._width <= _IN_PLACE_PRODUCT):
            found = registry.lookup(workflow)
            scopes = [Run(row, f"{place._path}/{index}", place) for index in range(len(rows))]
            return await maps.map_in_place(scopes, found.function, rows, found.prepared(shared))
        if self._defaults or self._assignment is not UNASSIGNED:
            saved = shared.to_json() if hasattr(shared, "to_json") else shared
            workflow, shared = _WITH_DEFAULTS, [self._defaults and list(self._defaults), workflow, saved]
            shared += [] if self._assignment is UNASSIGNED else [list(self._assignment)]
        record = await self._or_hand_back(maps.spread(row, place._path, workflow, rows, shared))
        if record.ended < record.size:
            await self._park()
        outcomes = maps.StoredOutcomes(row, record.first, record.size, record.failed)
        async for outcome in outcomes:
            self._count(outcome.usage, outcome.model)
        return outcomes

    async def call(self, workflow: Any, row: Any, shared: Any = None, *, name: str | None = None) -> Any:
        """Run one registered workflow in place."""
        workflow = getattr(workflow, "workflow_name", workflow)
        found = registry.lookup(workflow)
        return await found.function(self.scope(name or workflow), row, found.prepared(shared))

    async def step(self, name: str, function: Callable[[], Any], *, request: Any = None, harmless: bool = False) -> Any:
        """Do something that must not be repeated or may differ, and save its value or failure.

        A function that is not async runs on a thread. The step is done again if `request` has changed, or if its
        process died before it was saved. `fanfold estimate` does only the steps that are `harmless`.
        """
        if self._row.job.host.rehearsing and not harmless:
            raise StepError(f"The step '{name}' is not done in a rehearsal, since it may have an effect.", kind="step")
        path, request_hash = self._place(name), "" if request is None else codec.digest(request)
        if self._assignment.kept_as:
            await self._or_hand_back(self._assignment.restore(self._row, path, request_hash))
        entry = self._standing_entry(path, request_hash)
        if entry is None:
            entry = await self._or_hand_back(self._do_step(path, request_hash, function))
        if entry.kind == "failure":
            raise RowError.from_json(entry.body)
        self._assignment.keep(self._row, path, request_hash)
        return entry.body

    async def _do_step(self, path: str, request_hash: str, function: Callable[[], Any]) -> Entry:
        row = self._row
        if row.stopping:
            raise HandBack
        outer = _holds.get()
        token = _holds.set((row, outer[1] + 1 if outer and outer[0] is row else 1))
        row.working += 1
        if self._clock:
            self._clock.shift(working=1)
        try:
            try:
                value = function() if inspect.iscoroutinefunction(function) else await in_thread(function)
                value = await value if inspect.isawaitable(value) else value
                entry = Entry.decode(Entry("value", request_hash, row.generation, value).encode())
            except MissingPlugin:
                raise
            except Exception as error:  # noqa: BLE001 - saved, and raised again by `step`
                entry = Entry("failure", request_hash, row.generation, _as_step_error(error).to_json())
            await row.save(path, entry)
            return entry
        finally:
            _holds.reset(token)
            row.working -= 1
            if self._clock:
                self._clock.shift(working=-1)

    async def ask(self, name: str, request: Mapping[str, Any]) -> Any:
        """Wait for the user to supply a tool's result, however long that takes. The row holds no worker meanwhile."""
        row, assignment, path, request_hash = self._row, self._assignment, self._place(name), codec.digest(request)
        ask_id = codec.digest([row.claim.row, path, request])[:16]
        if assignment.kept_as:
            await self._or_hand_back(assignment.restore(row, path, request_hash))
            if entry := row.entry(path, request_hash):
                return entry.body
        if (answer := row.journal.get(f"?{ask_id}")) is not None:
            if assignment.kept_as:
                row.journal[path] = Entry("value", request_hash, row.generation, codec.decode(answer)).encode()
                assignment.keep(row, path, request_hash)
            return codec.decode(answer)
        if assignment.record is not None:
            request = {**request, "row": assignment.record, "step": assignment.step}
        with self.busy():
            asked = {"row": row.top, "order": time.time_ns(), "request": request}
            await row.job.store.ask(row.claim, "tool", ask_id, codec.encode(asked))
        await self._park()

    def recall(self, name: str, default: Any = None) -> Any:
        """What was last remembered under this name, in this run of the row or an earlier one."""
        entry = self._row.entry(f"{self._path}={name}", "")
        return default if entry is None else entry.body

    async def remember(self, name: str, value: Any) -> None:
        await self._or_hand_back(self._row.save(f"{self._path}={name}", Entry("value", "", 0, value)))

    def scope(self, name: str, defaults: QueryDefaults | None = None) -> Run:
        """A context whose operations have their paths under `name`. `defaults` also hold in its maps, on any worker."""
        scope = Run(self._row, self._place(name), self)
        if defaults:
            scope._defaults = defaults
        return scope

    async def within(self, name: str, seconds: float, work: Callable[[Run], Awaitable[Value]]) -> Value:
        """Raise TimedOut if `work` takes longer than `seconds`, not counting waits for admission or time parked."""
        scope, row = self.scope(name), self._row
        path = f"{scope._path}=time"
        if entry := self._standing_entry(path, ""):
            if entry.kind == "failure":
                raise RowError.from_json(entry.body)
            return await work(scope)
        try:
            async with asyncio.timeout(None) as timeout:
                scope._clock = clock = Clock(timeout, seconds, self._clock)
                try:
                    value = await work(scope)
                finally:
                    clock.stop()
        except TimeoutError:
            if not timeout.expired():
                raise
            error = TimedOut("Timeout", kind="timeout")
            await self._or_hand_back(row.save(path, Entry("failure", "", row.generation, error.to_json())))
            raise error from None
        await self._or_hand_back(row.save(path, Entry("value", "", row.generation, None)))
        return value

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        """Keep the row from parking during work that is not journaled. Do not query, map or ask inside it."""
        self._row.enter()
        try:
            with self._timed(working=1):
                yield
        finally:
            self._row.leave()

    def queued(self) -> contextlib.AbstractContextManager[None]:
        """For a wait in a queue of the workflow's own, which `within` does not count."""
        return self._timed(waiting=1)

    @contextlib.contextmanager
    def _timed(self, *, waiting: int = 0, working: int = 0) -> Iterator[None]:
        if self._clock:
            self._clock.shift(waiting=waiting, working=working)
        try:
            yield
        finally:
            if self._clock:
                self._clock.shift(waiting=-waiting, working=-working)

    def log(self, level: str, message: str, context: str = "") -> None:
        self._row.log(level, message, context)

    @property
    def log_entries(self) -> list[dict[str, Any]]:
        return list(self._row.log_entries or ())

    @property
    def settings(self) -> Settings:
        return self._row.job.host.settings

    @property
    def confined(self) -> bool:
        """Whether the job may come from someone who has no rights on this machine."""
        return self._row.job.store.on_cluster or self._row.job.controls.confined

    @property
    def job(self) -> OpenJob:
        """For fanfold's own workflows: the job as this process has it open."""
        return self._row.job

    @property
    def claim(self) -> Claim:
        """For fanfold's own workflows: what fences a write that must not outlive this run of the row."""
        return self._row.claim

    @property
    def row_number(self) -> int:
        """The position of the job's row that this is a part of, from 0."""
        return self._assignment.accounts[0] if self._assignment.accounts else self._row.top

    @property
    def generation(self) -> int:
        """Rises with each `retry`. A failure stands only in the generation that met it."""
        return self._row.generation

    @property
    def job_rows(self) -> StoredOutcomes:
        """For a job's closing workflow and its maps: the outcomes of the job's own rows."""
        record = self._row.job.record
        return maps.StoredOutcomes(self._row, 0, record.total, record.failed)

    # For fanfold's own steps

    def declare_harmless(self) -> None:
        """From here on the stored row runs no user's code, and acts only through queries and the store."""
        self._row.is_harmless = True

    def assigned(self, path: str, assignment: Assignment, defaults: QueryDefaults | None = None) -> Run:
        """A scope at `path`, which the caller keeps apart from all others in the stored row."""
        scope = Run(self._row, path, self)
        scope._assignment, scope._defaults = assignment, defaults
        return scope

    async def regroup(self, name: str, workflow: str, shared: Any, plan: regrouping.Planner) -> StoredOutcomes:
        """A map whose rows are planned afresh at each retry, and never run in place."""
        found, ended, failed = await self._or_hand_back(regrouping.regroup(self._row, name, workflow, shared, plan))
        if ended < found.size:
            await self._park()
        return StoredOutcomes(self._row, found.first, found.size, failed)

    def outcomes_from(self, first: int, size: int = 0) -> StoredOutcomes:
        """To read by position those of the map whose `first` row this is."""
        return StoredOutcomes(self._row, first, size, 0)

    async def driver(self, model: str) -> Driver:
        return await self._or_hand_back(self.job.driver(model))

    async def cache_keys(self, model: str, requests: Iterable[str]) -> list[str]:
        """For answers that are cached apart from the query that brought them. Empty ones if the cache is off."""
        controls = self.job.controls
        driver = await self.driver(controls.model or model)
        key = (controls.cache_scope, driver.name, sorted(driver.servers), controls.query)
        return [codec.digest((*key, request)) if controls.cache else "" for request in requests]

    async def from_cache(self, key: str) -> Any:
        """What `to_cache` was given in another job, or None. A replay finds the same, whatever the cache holds then."""
        row = self._row
        if not (key or row.journal):
            return None

        async def look_up() -> Entry:
            store, assignment = row.job.store, self._assignment
            if not (cached := key and await store.get_cached(row.job.id, key)):
                await row.save(self._path, entry := Entry("value", "", 0, None))
                return entry
            value, model, counts = codec.decode(cached)
            entry, attempt = Entry("value", "", 0, value), Attempt("", self.row_number, model, 0, assignment.step)
            if not await store.record_hit(row.claim, attempt, Usage(*counts), self._path, entry.encode()):
                raise HandBack
            return entry

        return (row.entry(self._path, "") or await self._or_hand_back(look_up())).body

    def to_cache(self, key: str, value: Any, usage: Usage) -> None:
        if key:
            self.job.host.cache(self.job.id, key, [value, self.model, usage.counts()])

    def _place(self, name: str) -> str:
        repeats = self._names.get(name, 0)
        self._names[name] = repeats + 1
        if not name.isalnum():
            name = name.replace("%", "%25").replace("/", "%2F").replace("#", "%23").replace("=", "%3D")
        return f"{self._path}/{name}#{repeats}" if repeats else f"{self._path}/{name}"

    def _count(self, usage: Usage, model: str) -> None:
        scope: Run | None = self
        while scope is not None:
            scope.model = model or scope.model
            scope.usage = usage if scope.usage is NO_USAGE else scope.usage + usage
            scope = scope._outer

    def _standing_entry(self, path: str, request_hash: str) -> Entry | None:
        entry = self._row.entry(path, request_hash)
        is_forgotten = entry is not None and entry.kind == "failure" and entry.generation != self._row.generation
        return None if is_forgotten else entry

    async def _or_hand_back(self, operation: Awaitable[Value]) -> Value:
        row = self._row
        if row.halted and inspect.iscoroutine(operation):
            operation.close()
        row.enter()
        try:
            return await operation
        except HandBack:
            row.ready = True
        finally:
            row.leave()
        await self._park()

    async def _check_claim(self) -> None:
        """Hand the row back if its claim is lost. What it has read may then be missing for no fault of its own."""
        store, claim = self._row.job.store, self._row.claim

        async def write_nothing() -> None:
            if not await store.put_rows(claim.job, 0, [], claim):
                raise HandBack

        if store.on_cluster:
            await self._or_hand_back(write_nothing())

    async def _park(self) -> NoReturn:
        row, holds = self._row, _holds.get()
        # The steps that this is inside cannot end before it does, so they must not keep the row running.
        steps = holds[1] if holds and holds[0] is row else 0
        row.release_steps(steps)
        try:
            with self._timed(waiting=1, working=-steps):
                await row.park()
        finally:
            row.release_steps(-steps)


_WithDefaults = tuple[QueryDefaults | None, Assignment, registry.Function, Any]


def _prepare_with_defaults(saved: list[Any]) -> _WithDefaults:
    defaults, workflow, shared, *assigned = saved
    found, assignment = registry.lookup(workflow), Assignment(*assigned[0]) if assigned else UNASSIGNED
    return defaults and QueryDefaults(*defaults), assignment, found.function, found.prepared(shared)


async def _run_with_defaults(run: Run, row: Any, prepared: _WithDefaults) -> Any:
    run._defaults, run._assignment, function, shared = prepared
    return await function(run, row, shared)


registry.register(_WITH_DEFAULTS, _run_with_defaults, _prepare_with_defaults)


def _check_counts(limits: Mapping[str, int], attempts: int | None) -> None:
    for name, count in [("attempts", attempts or 0), *((f"limits[{label!r}]", most) for label, most in limits.items())]:
        if type(count) is not int or count < 0:
            raise RowError(f"A query's {name} must be a whole number, not {count!r}.", kind="input")


def _as_request(prompt: str | list[Message] | Request, options: Mapping[str, Any] | None) -> Request:
    if isinstance(prompt, Request):
        merged = {**prompt.options, **options} if options else prompt.options
        return Request(prompt.messages, merged, prompt.schema, prompt.embed, prompt.keep_raw)
    return Request([{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt, options or {})


def _expecting(returns: Any, check: Callable[[Reply], Any] | None) -> tuple[Mapping[str, Any], Callable[[Reply], Any]]:
    from fanfold.prompts.structured import expect

    expected = expect(returns)

    def parse(reply: Reply) -> Any:
        data = None if reply.tool_calls else expected.parse(reply.content)
        checked = check(reply) if check else None
        return data if checked is None else checked

    return expected.provider_schema, parse


def _as_step_error(error: Exception) -> RowError:
    if isinstance(error, RowError):
        return error
    return StepError(str(error) if isinstance(error, FanfoldError) else f"{type(error).__name__}: {error}", kind="step")
