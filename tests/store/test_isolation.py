"""An operation that fails does so alone, and both back ends do the same with any run of operations."""

import asyncio
import dataclasses
import random
import secrets

import msgpack
import pytest

from fanfold.core.usage import Usage
from fanfold.store.operations import OperationFailed
from fanfold.store.redis import RedisStore
from fanfold.store.sqlite import SqliteStore
from fanfold.store.types import Attempt, Bill, Claim, Correction, Gate, Terms
from tests.store.test_contract import USAGE, begin, claim, new_job, settle

ATTEMPT = Attempt("bad", 0, "m")
FAILING = {
    "a cap of None": lambda store, held: store.begin_attempt(held, ATTEMPT, 1, [Gate("a", 1), Gate("b", None)]),
    "a cap in words": lambda store, held: store.begin_attempt(held, ATTEMPT, 1, [Gate("a", "2")]),
    "no pace": lambda store, held: store.begin_attempt(held, ATTEMPT, 1, [Gate("a", 0, float("nan"))]),
    "a huge reserve": lambda store, held: store.begin_attempt(held, ATTEMPT._replace(reserve=2**70), 1),
    "no model": lambda store, held: store.begin_attempt(held, ATTEMPT._replace(model=None), 1),
    "usage in words": lambda store, held: settle(store, held, "first", Usage("1", 2)),
    "a broken correction": lambda store, held: store.settle_attempt(
        held, Attempt("first", 0, "m"), Bill(USAGE, 1, ""), corrections=[Correction("a", None)]
    ),
    "half a character": lambda store, held: store.write_journal(held, "\ud800", b"entry"),
    "an outcome that is no bytes": lambda store, held: store.end_row(held, {"a": 1}),
    "a row that is no bytes": lambda store, held: store.put_rows("j", 0, [b"replaced", None]),
    "a job that exists": lambda store, held: store.create_job("j", "again", b"other"),
}


@pytest.mark.parametrize("failing", FAILING.values(), ids=FAILING)
async def test_a_failing_operation_changes_nothing_and_its_neighbours_are_saved(store, failing):
    await new_job(store, 1)
    await new_job(store, 1, "k")
    held, other = await claim(store, 2)
    await asyncio.gather(begin(store, held, "first"), begin(store, other, "second"))
    before = await store.job("j")

    async def fail():
        with pytest.raises(OperationFailed):
            await failing(store, held)

    async def neighbour(operation):
        assert await operation()

    await asyncio.gather(
        neighbour(lambda: settle(store, other, "second")), fail(), neighbour(lambda: store.end_row(other, b"done"))
    )

    assert (await store.job("j"), await store.spec("j")) == (before, b"spec")
    assert await store.load_rows("j", [0]) == [(b"row 0", {})]
    job = await store.job("k")
    assert (job.ok, job.in_flight, job.spent) == (1, 0, 7)
    assert (await begin(store, held, "third", gates=[Gate("a", 1)])).verdict == 0


@pytest.fixture
async def both(redis_server, tmp_path):
    stores = SqliteStore(tmp_path), RedisStore(redis_server.url, f"test-{secrets.token_hex(4)}")
    yield stores
    for store in stores:
        await store.close()


async def test_a_job_with_a_damaged_key_pauses_and_those_behind_it_are_served(both, redis_server):
    store = both[1]
    await store.take_lease("a", 600, b"")
    await new_job(store, 1, "damaged")
    await new_job(store, 1, "sound")
    redis_server.client.set(f"{store._prefix}job:damaged:ready", "text")

    assert [each.job for each in await claim(store, 5)] == ["sound"]
    assert (await store.job("damaged")).reason_kind == "store"


async def test_a_receipt_holds_no_copy_of_what_was_read_and_a_repeat_reads_again(both, redis_server):
    store = both[1]
    await new_job(store, 1)
    large = secrets.token_bytes(100_000)
    await store.put_record("t", "large", large)

    def commit():
        return asyncio.gather(store.get_record("t", "large"), store.put_record("t", "k", b"v", replacing=b""))

    assert await commit() == [large, 1]
    assert msgpack.unpackb(redis_server.client.hget(f"{store._prefix}receipt:{store._writer}", "results")) == [0, 1]
    store._history.number -= 1
    assert await commit() == [large, 1]


class Player:
    """Chooses operations that make sense often enough to reach every state, and some that do not."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.jobs, self.claims, self.attempts, self.number = [], [Claim("none", 0, "a", 0)], [], 0

    def next(self):
        choose, self.number = self.random.choice, self.number + 1
        number, job, held = self.number, choose(self.jobs or ["none"]), choose(self.claims[-12:])
        runner, size, cause = choose("ab"), choose([0, 1, 3, 9]), choose(["", "", "cause", "other"])
        terms = Terms(b"c", choose([-1, -1, 60]), 1.0, choose([0, 0, 2]), choose([0, 0, 1]))
        gates, ask = choose([[], [Gate("g", 3)], [Gate("g", None)]]), (choose(["tool", "batch"]), choose("xy"))
        begun = choose(self.attempts[-6:] or [(held, Attempt("none", 0, "m"))])
        bill, ready, count = Bill(choose([USAGE, USAGE, None]), choose([5, -1]), "n"), choose([True, False]), size + 1

        async def create(store):
            await store.create_job(f"job{number}", "name", b"spec")
            await store.put_rows(f"job{number}", 0, [b"row"] * size)
            self.jobs += [f"job{number}"] * store.on_cluster
            return await store.seal_job(f"job{number}", f"f{number % 7}", size, terms)

        async def take(store):
            rows = await store.claim_rows(runner, number, count, closing=size, most_out=8, most_bytes=20)
            self.claims += [Claim(each.job, each.row, runner, number) for each in rows if store.on_cluster]
            return rows

        async def admit(store):
            record, attempt = await store.job(held.job), Attempt(f"attempt{number}", max(held.row, 0), "m", 20)
            self.attempts += [(held, attempt)] * store.on_cluster
            return await store.begin_attempt(held, attempt, record.revision if record else 0, gates, f"key{size}")

        async def nest(store):
            found = await store.open_map(held, f"map{held.row}", 2, b"definition")
            return found, found and await store.start_map(held, f"map{held.row}")

        async def lose(store):
            await store.release_lease(runner)
            await store.take_lease(runner, 600, b"")

        operations = [
            *[create, nest, admit, admit, admit] * 2,
            *[take, lambda store: store.end_row(held, b"outcome", cause, b"example")] * 7,
            *[lambda store: store.settle_attempt(*begun, bill, "path", b"entry")] * 4,
            *[lambda store: store.resume_job(job), lambda store: store.retry_job(job)] * 2,
            lambda store: store.park_row(held, ready=ready),
            lambda store: store.ask(held, *ask, b"request"),
            lambda store: store.answer(job, *ask, b"answer"),
            lambda store: store.put_cached(job, f"key{number % 20}", b"reply", 10**6),
            lambda store: store.configure_job(job, terms),
            choose([lose, lambda store: store.delete_job(job)]),
            choose([lambda store: store.pause_job(job, "kind", "why"), lambda store: store.cancel_job(job, "why")]),
        ]
        return choose(operations), job


async def view(store, job):
    if (record := await store.job(job)) is None:
        return None
    counts = {**dataclasses.asdict(record), "created": 0, "started": bool(record.started)}
    reads = [store.outcomes(job, -1, 20), store.tallies(job, 0, 9), store.usage_by_model(job), store.causes(job)]
    return counts | {"finished": bool(record.finished)}, await asyncio.gather(*reads, store.load_rows(job, [0, 1]))


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(4, 40))])
async def test_both_stores_do_the_same_with_the_same_operations(both, seed):
    player = Player(seed)
    for store in both:
        await asyncio.gather(*(store.take_lease(runner, 600, b"") for runner in "ab"))

    async def play(operation, job, store):
        try:
            result = await operation(store)
        except OperationFailed as error:
            result = str(error)
        return result, await view(store, job)

    for step in range(400):
        operation, job = player.next()
        assert await play(operation, job, both[0]) == await play(operation, job, both[1]), f"step {step}"
    assert len(player.claims) > 20
