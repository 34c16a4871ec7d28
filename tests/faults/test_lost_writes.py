"""What a process repairs when Redis has lost its writes, and what it counts when it has not kept enough."""

import asyncio
import random

import pytest

from fanfold.core.usage import Usage
from fanfold.store.redis import RedisStore, history
from fanfold.store.redis.replication import Replication
from fanfold.store.types import Attempt, Bill, Claim, Terms
from tests.harness import RedisServer

ROWS = 40


class Forgetful:
    """A Redis that can go back to any state that it has had, as when one replica or another is promoted."""

    def __init__(self, server):
        self.url, self._client = server.url, server.client
        self._client.flushall()

    def state(self):
        return {key: self._client.dump(key) for key in self._client.scan_iter()}

    def return_to(self, state):
        with self._client.pipeline() as at_once:
            at_once.flushall()
            for key, value in state.items():
                at_once.restore(key, 0, value)
            at_once.execute()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis"), appendonly="no") as started:
        yield started


@pytest.fixture
def redis(server):
    return Forgetful(server)


@pytest.fixture
async def store(redis, monkeypatch):
    """Its runner holds all the rows of a job. No commit ever seems safe."""
    monkeypatch.setattr("fanfold.store.redis.replication._DISK_SECONDS", 3600)
    store = RedisStore(redis.url, "test")
    await store.create_job("job", "name", b"")
    await store.put_rows("job", 0, [b"row"] * ROWS)
    await store.seal_job("job", "fingerprint", ROWS, Terms(b""))
    await store.take_lease("runner", 600, b"")
    await store.claim_rows("runner", 1, ROWS, closing=0, most_out=ROWS)
    yield store
    await store.close()


def claim(row, token=1):
    return Claim("job", row, "runner", token)


async def pay(store, row, reply=b"reply", held=None):
    attempt = Attempt(f"{row} {reply[:9]}", row, "model", 7)
    await store.begin_attempt(held or claim(row), attempt, 1)
    await store.settle_attempt(held or claim(row), attempt, Bill(Usage(1, 0), 5, ""), "/query", reply)


async def books(store):
    """The calls whose usage is known, those that are unknown, and the rows that have a reply."""
    await store.renew_lease("runner", 600, b"")
    tally, job = (await store.usage_by_model("job"))["model"], await store.job("job")
    assert (job.spent, job.reserved) == (5 * tally.usage.prompt_tokens, 7 * job.unknown)
    loaded = await store.load_rows("job", list(range(ROWS)))
    return tally.usage.prompt_tokens, job.unknown, sum(bool(journal) for _, journal in loaded)


@pytest.mark.parametrize("seed", range(6))
async def test_each_call_counts_once_whichever_earlier_states_redis_goes_back_to(redis, store, seed):
    chance, states = random.Random(seed), [redis.state()]
    for row in range(ROWS):
        # As for a batch, since a loss voids the runner's claims.
        await pay(store, row, held=Claim("job", row, "", 0))
        states.append(redis.state())
        if chance.random() < 0.3:
            redis.return_to(chance.choice(states))

    assert await books(store) == (ROWS, 0, ROWS)


async def test_past_the_bounds_replies_go_first_and_then_calls_are_counted(redis, store, monkeypatch, caplog):
    monkeypatch.setattr(history, "MOST_REPLY_BYTES", 10 * 1000)
    monkeypatch.setattr(history, "MOST_OPERATIONS", 2 * 25)
    before = redis.state()
    for row in range(ROWS):
        await pay(store, row, bytes(1000))

    redis.return_to(before)

    assert await books(store) == (25, ROWS - 25, 10)
    assert "Up to 15 calls count as unknown" in caplog.text
    redis.return_to(before)
    known, unknown, _ = await books(store)
    assert known + unknown == ROWS


async def test_the_last_of_a_querys_replies_is_the_one_restored(redis, store):
    await pay(store, 0, b"invalid")
    before = redis.state()
    await pay(store, 0, b"valid")

    redis.return_to(before)
    await books(store)

    assert await store.load_rows("job", [0]) == [(b"row", {"/query": b"valid"})]


async def test_no_row_is_claimed_before_every_runner_has_made_its_repairs(redis, store):
    other = RedisStore(redis.url, "test")
    await other.take_lease("other", 600, b"")
    await store.park_row(claim(0), ready=True)
    before = redis.state()
    await other.claim_rows("other", 1, 1, closing=0, most_out=ROWS)
    await pay(other, 0, held=Claim("job", 0, "other", 1))
    await pay(store, 1)

    redis.return_to(before)
    await books(store)

    assert await store.claim_rows("runner", 2, 1, closing=0, most_out=ROWS) == []
    await other.renew_lease("other", 600, b"")
    await store.renew_lease("runner", 600, b"")
    assert len(await store.claim_rows("runner", 3, 1, closing=0, most_out=ROWS)) == 1
    assert await store.load_rows("job", [0]) == [(b"row", {"/query": b"reply"})]
    await other.close()


async def test_lost_maps_get_the_same_rows_in_any_order_and_no_plan_outlives_its_map(redis, store):
    before = redis.state()
    first = [await store.open_map(claim(row), f"map {row}", 20, b"") for row in (0, 1)]

    redis.return_to(before)

    assert not await store.put_record("regroups", "plan", b"of map 0", job="job", claim=claim(0))
    await store.release_lease("runner")
    await store.take_lease("runner", 600, b"")
    await store.claim_rows("runner", 2, ROWS, closing=0, most_out=ROWS)
    again = await asyncio.gather(*(store.open_map(claim(row, 2), f"map {row}", 20, b"") for row in (2, 1, 0)))
    assert [each.first for each in again] == [ROWS + 40, first[1].first, first[0].first]


async def test_a_large_commit_prolongs_the_lease_whose_heartbeat_it_holds_up(store, server):
    before = server.client.zscore("test:leases", "runner")
    await pay(store, 0, bytes(5 * 2**20))
    assert server.client.zscore("test:leases", "runner") > before


def test_a_commit_is_safe_only_once_every_replica_has_it(monkeypatch):
    monkeypatch.setattr("fanfold.store.redis.replication._DISK_SECONDS", -1)
    replication = Replication()

    def look(number, *offsets):
        replicas = {f"slave{index}": {"offset": offset} for index, offset in enumerate(offsets)}
        replicas |= {"slave9": {"port": 0, "offset": 0}} if number == 3 else {}  # A backup is being taken.
        info = {"role": "master", "master_repl_offset": 100 * number, "repl_backlog_active": 1, **replicas}
        return replication.safe_number(number, info)

    assert [look(1), look(2, 200, 50), look(3, 300, 250), look(4, 400), look(5, 500, 400)] == [0, 0, 2, 0, 4]
