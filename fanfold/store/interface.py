"""The one interface to the store. Each method is one atomic operation, which both back ends implement."""

from __future__ import annotations

import asyncio
import dataclasses
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Sequence
from typing import Any, Literal, Unpack

from fanfold.core import codec
from fanfold.core.errors import StoreError
from fanfold.core.usage import Usage
from fanfold.store.commits import GroupCommitter
from fanfold.store.operations import Arguments
from fanfold.store.types import (
    BINDING,
    LASTING_COUNTS,
    OBJECT_JOBS,
    PASSING_COUNTS,
    Admission,
    Ask,
    Attempt,
    Bill,
    Claim,
    ClaimedRow,
    Correction,
    Gate,
    JobRecord,
    MapRecord,
    Progress,
    Tally,
    Terms,
    Verdict,
    as_text,
)

AskKind = Literal["tool", "batch"]

_JOB_FIELDS = [(field.name, field.type == "str") for field in dataclasses.fields(JobRecord)]
_VERDICTS = tuple(Verdict)
TALLY_NUMBERS = 12
CLAIM_BYTES = 16 * 2**20
_MORE_ROUNDS = 2
# Redis's bookkeeping for a row, its usage, and an answer of a few hundred characters.
BYTES_PER_ROW = 700


def _pairs(flat: Sequence[Any]) -> dict[str, Any]:
    return {as_text(key): value for key, value in zip(flat[::2], flat[1::2], strict=True)}


def _tally(numbers: Sequence[int], notes: str | bytes = "") -> Tally:
    cost, unpriced, attempts, unknown, cached_prompt, cached_completion, hits = numbers[5:TALLY_NUMBERS]
    cached = Usage(cached_prompt, cached_completion)
    # The notes are cut from the front, so only what follows a line break is whole.
    return Tally(Usage(*numbers[:5]), cost, unpriced, attempts, unknown, cached, hits, as_text(notes).split("\n")[1:])


def as_loaded(loaded: Sequence[Any]) -> list[tuple[bytes, dict[str, bytes]]]:
    return [(stored, _pairs(journal) if journal else {}) for stored, journal in loaded]


def _unset(bound: bytes) -> StoreError:
    place = codec.decode(bound)[1] if bound else "an object store"
    return StoreError(
        f"This store keeps its large values in {place}, and FANFOLD_BLOB_URL is not set here. Set it for every process."
    )


class Store(GroupCommitter):
    on_cluster = False
    losses = 0
    """How many times the store was found to have forgotten recent writes."""
    has_objects = False
    objects_away = ""
    """Why the object store cannot be used just now."""

    async def warnings(self) -> list[str]:
        """Check that the store answers and is of a known format, and say what could lose data."""
        await self._check_objects()
        return []

    async def _check_objects(self) -> None:
        """Refuse a store whose object store is in use, and let go of one that no longer is."""
        if bound := await self.get_record(*BINDING):
            if await self.needs_objects():
                raise _unset(bound)
            await self.put_record(*BINDING, b"", replacing=bound)

    async def needs_objects(self) -> bool:
        """Whether a job has objects, or a process is at work that may make some."""
        async for job, _ in self.scan_records(OBJECT_JOBS):
            if await self.spec(job):
                return True
        return bool(await self.runners())

    async def memory_limit(self) -> int:
        """0 if the store has none."""
        return 0

    def memory_for(self, rows: Sequence[bytes], *, batched: bool, sharing_steps: int) -> int:
        """The bytes of `room` that a page of a job's rows will take, at the most."""
        return sum(map(len, rows)) + BYTES_PER_ROW * len(rows)

    async def room(self) -> int | None:
        """The bytes that a new job may take, if the store lives in memory."""
        return None

    def full_disk(self) -> str:
        """What to tell the user if the store's disk has no room left."""
        return ""

    # Jobs

    async def create_job(self, job: str, name: str, spec: bytes) -> None:
        """Begin staging. Nothing runs or is listed before `seal_job`, and a job that is never sealed expires."""
        await self._submit("create_job", job_id=job, name=name, body=spec)

    def put_rows(self, job: str, first: int, rows: Sequence[bytes], claim: Claim | None = None) -> Awaitable[int]:
        """False if the job is gone, the store is full, or the `claim` of a nested map's parent is lost."""
        return self._submit("put_rows", job_id=job, first=first, inputs=rows, claim=claim)

    async def seal_job(self, job: str, fingerprint: str, total: int, terms: Terms) -> str:
        """Start a staged job. Gives its id, that of the unfinished job with this fingerprint, or "" if it is gone."""
        return as_text(await self._submit("seal_job", job_id=job, fingerprint=fingerprint, total=total, terms=terms))

    async def configure_job(self, job: str, terms: Terms) -> None:
        await self._submit("configure_job", job_id=job, terms=terms)

    async def _move_job(self, job: str, allowed: list[str], status: str, kind: str = "", reason: str = "") -> bool:
        reason = reason.encode(errors="replace").decode()
        return bool(
            await self._submit("move_job", job_id=job, allowed=allowed, status=status, kind=kind, reason=reason)
        )

    async def pause_job(self, job: str, kind: str, reason: str) -> bool:
        return await self._move_job(job, ["running"], "paused", kind, reason)

    async def resume_job(self, job: str) -> bool:
        return await self._move_job(job, ["paused"], "running")

    async def cancel_job(self, job: str, reason: str) -> bool:
        return await self._move_job(job, ["running", "paused"], "cancelled", "cancelled", reason)

    async def retry_job(self, job: str) -> bool:
        """Start the next generation of a job that has run to its end, or is paused among its rows."""
        # In rounds, between which the job is paused and whole.
        while (result := await self._submit("retry_job", job_id=job)) == _MORE_ROUNDS:
            pass
        return bool(result)

    async def delete_job(self, job: str, *, with_cache: bool = True) -> None:
        # In rounds, so that a large job never holds the store for long. The sweep ends a deletion that was cut short.
        while await self._submit("delete_job", job_id=job, with_cache=with_cache):
            pass

    async def job(self, job: str) -> JobRecord | None:
        if not (fields := await self._submit("job", job_id=job)):
            return None
        found = {as_text(name): value for name, value in fields.items()}
        if found.get("objects") and not self.has_objects:
            raise _unset(await self.get_record(*BINDING))
        values: list[Any] = [as_text(found[name]) if is_text else found[name] for name, is_text in _JOB_FIELDS]
        return JobRecord(*values)

    async def spec(self, job: str) -> bytes:
        return bytes(await self._submit("spec", job_id=job))

    async def job_ids(self, offset: int, count: int) -> list[str]:
        """Newest first."""
        return [as_text(job) for job in await self._submit("job_ids", offset=offset, count=count)]

    async def running_jobs(self) -> list[str]:
        return [as_text(job) for job in await self._submit("running_jobs")]

    # Rows and maps. A write that takes a claim gives false, and does nothing, if the claim is lost.

    async def claim_rows(
        self, runner: str, token: int, count: int, *, closing: int, most_out: int, most_bytes: int = CLAIM_BYTES
    ) -> list[ClaimedRow]:
        """Take up to `closing` closing rows and `count` others, from the jobs whose turn it is.

        Within a job, rows of nested maps and woken ones come first, then its own in order. A job has at most
        `most_out` rows running. The row that brings the inputs to `most_bytes` is the last.
        """
        claimed = await self._submit(
            "claim_rows",
            runner=runner,
            token=token,
            count=count,
            closing=closing,
            most_out=most_out,
            most_bytes=most_bytes,
        )
        return [ClaimedRow(as_text(job), as_text(map_id), row, crashes) for job, map_id, row, crashes in claimed]

    async def load_rows(self, job: str, rows: Sequence[int]) -> list[tuple[bytes, dict[str, bytes]]]:
        """Each row's input and journal."""
        return as_loaded(await self._submit("load_rows", job_id=job, rows=rows))

    async def load_claimed(self, job: str, rows: Sequence[int]) -> list[tuple[bytes, dict[str, bytes]]]:
        """The same, but it raises ObjectsAway at once, so that the rows need not be held through an outage."""
        return await self.load_rows(job, rows)

    def write_journal(self, claim: Claim, path: str, entry: bytes) -> Awaitable[int]:
        return self._submit("write_journal", claim=claim, path=path, entry=entry)

    def set_crashes(self, claim: Claim, crashes: int) -> Awaitable[int]:
        return self._submit("set_crashes", claim=claim, crashes=crashes)

    def end_row(
        self, claim: Claim, outcome: bytes, cause: str = "", example: bytes = b"", progress: Progress | None = None
    ) -> Awaitable[int]:
        """End a row: failed if it has a `cause`. The last row of a map wakes the map's parent in the same write."""
        return self._submit("end_row", claim=claim, outcome=outcome, cause=cause, example=example, progress=progress)

    def park_row(self, claim: Claim, *, ready: bool) -> Awaitable[int]:
        """Give a row up. It waits, unless it is `ready` or was woken while it ran."""
        return self._submit("park_row", claim=claim, ready=ready)

    async def open_map(self, claim: Claim, map_id: str, size: int, definition: bytes) -> MapRecord | None:
        """Create or find a row's nested map. In a new generation, its failed rows become ready again."""
        while (
            found := await self._submit("open_map", claim=claim, map_id=map_id, size=size, body=definition)
        ) == _MORE_ROUNDS:
            pass
        return MapRecord(*found) if found else None

    def start_map(self, claim: Claim, map_id: str) -> Awaitable[int]:
        return self._submit("start_map", claim=claim, map_id=map_id)

    async def drop_map(self, claim: Claim, map_id: str) -> None:
        """Remove a map whose rows have all ended, in rounds."""
        while await self._submit("drop_map", claim=claim, map_id=map_id):
            pass

    async def definition(self, job: str, map_id: str) -> tuple[int, bytes] | None:
        """A nested map's first row, and what `open_map` was given."""
        found = await self._submit("definition", job_id=job, map_id=map_id)
        return (found[0], found[1]) if found else None

    def outcomes(self, job: str, start: int, stop: int) -> Awaitable[list[bytes]]:
        """Empty for a row that has not ended."""
        return self._submit("outcomes", job_id=job, start=start, stop=stop)

    def outcomes_at(self, job: str, rows: Sequence[int]) -> Awaitable[list[bytes]]:
        return self._submit("outcomes_at", job_id=job, rows=rows)

    def failed_rows(self, job: str, start: int, stop: int, count: int) -> Awaitable[list[int]]:
        return self._submit("failed_rows", job_id=job, start=start, stop=stop, count=count)

    async def causes(self, job: str) -> list[tuple[str, int, bytes]]:
        """The causes of failed top-level rows, commonest first, each with its count and an example."""
        counts = sorted((await self._counters(job, "causes")).items(), key=lambda item: (-item[1], item[0]))
        examples = await asyncio.gather(*(self.get_record("examples", cause, job=job) for cause, _ in counts))
        return [(cause, count, example) for (cause, count), example in zip(counts, examples, strict=True)]

    def ask(self, claim: Claim, kind: AskKind, ask_id: str, request: bytes) -> Awaitable[int]:
        """List what the row is about to park on, unless it is already answered."""
        return self._submit("ask", claim=claim, kind=kind, ask_id=ask_id, request=request)

    def answer(self, job: str, kind: AskKind, ask_id: str, entry: bytes) -> Awaitable[int]:
        """Journal `entry` under "?" and the ask's id, and wake its row. False if no such ask is open."""
        return self._submit("answer", job_id=job, kind=kind, ask_id=ask_id, entry=entry)

    async def asks(self, job: str, kind: AskKind) -> AsyncIterator[Ask]:
        """In no set order. One may come twice if asks are added or answered meanwhile."""
        async for ask_id, row, request in self._pages("asks", job_id=job, kind=kind):
            yield Ask(as_text(ask_id), row, request)

    async def alarms(self) -> list[tuple[str, float]]:
        """The jobs whose provider batches need tending, each with the time at which that fell due."""
        return [(as_text(job), due) for job, due in await self._submit("alarms")]

    def reset_alarm(self, job: str, due: float, seconds: float) -> Awaitable[int]:
        """Put an alarm off, or with zero seconds remove it, unless the job has changed and rung it again."""
        return self._submit("reset_alarm", job_id=job, due=due, seconds=seconds)

    # Attempts

    async def begin_attempt(
        self, claim: Claim, attempt: Attempt, revision: int, gates: Sequence[Gate] = (), cache_key: str = ""
    ) -> Admission:
        """Mark an attempt as in flight, if the cache has no answer and the gates and budget allow it.

        A claim with no runner stands for a provider batch, whose attempts outlive every lease.
        """
        verdict, amount, cached = await self._submit(
            "begin_attempt", claim=claim, attempt=attempt, revision=revision, gates=gates, cache_key=cache_key
        )
        if cached and not (cached := await self._cached_reply(cached)):
            return await self.begin_attempt(claim, attempt, revision, gates)
        return Admission(_VERDICTS[verdict], amount, cached)

    async def _cached_reply(self, stored: bytes) -> bytes:
        """Nothing, if it is in an object that cannot be had."""
        return b"" if stored.startswith(codec.REFERENCE) else stored

    def settle_attempt(
        self,
        claim: Claim,
        attempt: Attempt,
        bill: Bill,
        path: str = "",
        entry: bytes = b"",
        corrections: Sequence[Correction] = (),
    ) -> Awaitable[int]:
        """Save an attempt's usage and reply, once, and move the gates by the difference from its estimate.

        It needs no live claim: a late write makes an unknown attempt known, but replaces no journal entry.
        """
        counts = bill.usage.counts() if bill.usage else ()
        return self._submit(
            "settle_attempt",
            claim=claim,
            attempt=attempt,
            counts=counts,
            cost=bill.cost,
            note=bill.note,
            path=path,
            entry=entry,
            corrections=corrections,
        )

    def hold_gate(self, key: str, seconds: float) -> Awaitable[int]:
        """Shut a gate for everyone because the provider refused an attempt that passed it."""
        return self._submit("hold_gate", key=key, seconds=seconds)

    def slow_gate(self, key: str, *, paced: bool) -> Awaitable[int]:
        """Pace a gate at the rate that the provider has been accepting. A `paced` one gets a second chance first."""
        return self._submit("slow_gate", key=key, paced=paced)

    async def get_cached(self, job: str, key: str) -> bytes:
        """A reply that another job cached, or nothing."""
        return await self._cached_reply(await self._submit("get_cached", job_id=job, key=key))

    def put_cached(self, job: str, key: str, reply: bytes, most_bytes: int) -> Awaitable[int]:
        return self._submit("put_cached", job_id=job, key=key, reply=reply, most_bytes=most_bytes)

    def record_hit(self, claim: Claim, attempt: Attempt, usage: Usage, path: str, entry: bytes) -> Awaitable[int]:
        return self._submit("record_hit", claim=claim, attempt=attempt, counts=usage.counts(), path=path, entry=entry)

    async def clear_cache(self) -> int:
        """Gives the number of answers removed."""
        return int(await self._submit("clear_cache"))

    async def tallies(self, job: str, start: int, stop: int) -> list[Tally]:
        found = await self._submit("tallies", job_id=job, start=start, stop=stop)
        return [_tally(tally, tally[TALLY_NUMBERS]) if tally else Tally() for tally in found]

    async def usage_by_model(self, job: str) -> dict[str, Tally]:
        return {model: _tally(numbers) for model, numbers in (await self._series(job, "models")).items()}

    async def usage_by_step(self, job: str) -> dict[str, Tally]:
        return {step: _tally(numbers) for step, numbers in (await self._series(job, "steps")).items()}

    async def progress(self, job: str) -> dict[str, list[int]]:
        """The sums of the counts that rows have reported, by label. A label that has none gives zeros."""
        sums, passing = await asyncio.gather(self._series(job, LASTING_COUNTS), self._series(job, PASSING_COUNTS))
        for label, numbers in passing.items():
            sums[label] = [sum(pair) for pair in zip(sums[label], numbers, strict=True)]
        return sums

    async def timeline(self, job: str) -> list[tuple[int, int, int, int]]:
        """Per ten seconds: the epoch second, attempts, tokens and picodollars."""
        return sorted((int(time), *numbers[:3]) for time, numbers in (await self._series(job, "timeline")).items())  # type: ignore[misc]

    async def _counters(self, job: str, group: str) -> dict[str, int]:
        return {
            name: int(count) for name, count in _pairs(await self._submit("counters", job_id=job, group=group)).items()
        }

    async def _series(self, job: str, group: str) -> dict[str, list[int]]:
        series: dict[str, list[int]] = defaultdict(lambda: [0] * TALLY_NUMBERS)
        for name, count in (await self._counters(job, group)).items():
            position, _, label = name.partition(" ")
            series[label][int(position)] = count
        return series

    # Leases

    async def take_lease(self, runner: str, seconds: float, report: bytes) -> None:
        await self._submit("renew_lease", runner=runner, seconds=seconds, report=report, new=True)

    async def renew_lease(self, runner: str, seconds: float, report: bytes) -> bool:
        """False if the lease is lost, for good."""
        return bool(await self._submit("renew_lease", runner=runner, seconds=seconds, report=report, new=False))

    async def release_lease(self, runner: str) -> None:
        """Its rows become ready, and its attempts in flight unknown."""
        await self._submit("release_lease", runner=runner)

    async def reap(self, lease_seconds: float) -> int:
        """Release the leases of dead runners, counting a crash against their rows. Gives their number."""
        return int(await self._submit("reap", seconds=lease_seconds))

    def runners(self) -> Awaitable[list[bytes]]:
        """The latest report of each live runner."""
        return self._submit("runners")

    async def expire(self, retention_seconds: float, cache_seconds: float, staging_seconds: float = 3600) -> None:
        """Remove old finished jobs, abandoned stagings, old cached answers and idle gates."""
        for job in await self._submit(
            "expire", retention_seconds=retention_seconds, cache_seconds=cache_seconds, staging_seconds=staging_seconds
        ):
            await self.delete_job(as_text(job), with_cache=False)

    # Records: small tables for what is built on the engine. Those of a `job` go when it goes.
    # The table "notices" gets an entry, under the job's id, each time a job ends or pauses.

    def get_record(self, table: str, key: str, *, job: str = "") -> Awaitable[bytes]:
        """Empty if there is none."""
        return self._submit("get_record", job_id=job, table=table, key=key)

    def put_record(
        self,
        table: str,
        key: str,
        value: bytes,
        *,
        job: str = "",
        replacing: bytes | None = None,
        claim: Claim | None = None,
    ) -> Awaitable[int]:
        """An empty value removes the record. With `replacing`, false unless that is the present value.

        One that describes what a row has written needs its `claim`, since the store may have lost those writes.
        """
        return self._submit(
            "put_record", job_id=job, table=table, key=key, value=value, replacing=replacing, claim=claim
        )

    async def scan_records(self, table: str, *, job: str = "") -> AsyncIterator[tuple[str, bytes]]:
        """In no set order. One may come twice if the table changes meanwhile."""
        async for key, value in self._pages("scan_records", job_id=job, table=table):
            yield as_text(key), value

    async def drop_records(self, table: str, *, job: str = "") -> None:
        await self._submit("drop_records", job_id=job, table=table)

    async def take_turn(self, duty: str, holder: str, seconds: float) -> bool:
        """Take or prolong a duty that one process at a time performs. Zero seconds gives it up."""
        return bool(await self._submit("take_turn", duty=duty, holder=holder, seconds=seconds))

    async def _pages(self, operation: str, **arguments: Unpack[Arguments]) -> AsyncIterator[Any]:
        cursor = ""
        while True:
            arguments["cursor"] = as_text(cursor)
            cursor, page = await self._submit(operation, **arguments)
            for item in page:
                yield item
            if not cursor:
                return
