"""A store that goes away, forgets or fills up."""

import asyncio
import resource
import time

import pytest

from fanfold.store.redis import RedisStore
from fanfold.store.types import Claim, Terms
from tests.faults.support import assert_complete, assert_exact, log_size, lose_last_writes, start_job, submit
from tests.harness import Process, RedisServer, eventually

UNLIMITED = resource.RLIM_INFINITY


@pytest.mark.parametrize(
    ("fsync", "count", "slots", "seconds"),
    [
        ("always", 120, 8, 0),
        pytest.param("always", 3000, 100, 3, marks=pytest.mark.full),
        pytest.param("everysec", 3000, 100, 3, marks=pytest.mark.full),
    ],
)
def test_answers_that_arrive_while_redis_is_dead_are_saved_and_nothing_new_is_sent(
    own_cluster, provider, fsync, count, slots, seconds
):
    site = own_cluster(appendfsync=fsync)
    workers = site.start_workers(2, concurrency=slots)
    provider.configure(delay=(0.01, 0.3 if seconds else 0.03))
    run = start_job(site, count).wait_for("Following job")
    provider.wait_for(answered=count // 3)
    if not seconds:
        provider.hold()
        provider.wait_for(held=2 * slots)

    site.redis.kill()
    provider.release()
    for process in (*workers, run):
        process.wait_for("Cannot reach Redis")
    sent = provider.wait_for(idle=True).requests
    time.sleep(seconds)
    assert provider.bill().requests == sent < count
    site.redis.start()

    assert_exact(run.wait(0).json, provider.bill())
    assert_complete(site, count)


@pytest.mark.parametrize(("count", "slots"), [(200, 8), pytest.param(3000, 100, marks=pytest.mark.full)])
def test_the_bill_stays_exact_when_redis_loses_its_last_writes(own_cluster, provider, count, slots):
    site = own_cluster(appendfsync="everysec")
    site.start_workers(2, concurrency=slots)
    provider.configure(delay=0.02 if slots < 100 else 0.2)
    run = start_job(site, count).wait_for("Following job")
    provider.wait_for(answered=count // 5)
    size = log_size(site.redis)
    provider.hold(after=count // 5)
    provider.wait_for(held=1)

    assert lose_last_writes(site.redis, size) > 0
    provider.release()
    site.redis.start()

    job = site.client().job(run.wait(0).json["id"])
    assert_complete(site, count)
    eventually(lambda: job.status().to_json()["consumedUsage"] == provider.bill().usage, 30)
    print(f"The writes of {count // 5} calls were lost: {provider.bill().paid_repeats=}")
    assert job.status().unknown_attempts == 0


async def test_a_row_cannot_build_on_a_map_that_redis_forgot(own_cluster):
    redis = own_cluster(appendfsync="always").redis
    store = RedisStore(redis.url, "test")
    await store.create_job("job", "name", b"")
    await store.put_rows("job", 0, [b"row"])
    await store.seal_job("job", "fingerprint", 1, Terms(b""))
    await store.take_lease("runner", 600, b"")
    await store.claim_rows("runner", 1, 1, closing=0, most_out=1)
    claim, size = Claim("job", 0, "runner", 1), log_size(redis)
    opened = await store.open_map(claim, "map", 1, b"")

    lose_last_writes(redis, size)
    redis.start()

    with store.waiting_out_outages():
        # The first would overwrite the next map's rows, and the second would wait for ever.
        assert not await store.put_rows("job", opened.first, [b"chunk"], claim)
        assert not await store.park_row(claim, ready=False)
    await store.release_lease("runner")
    assert (await store.job("job")).ready == 1
    await store.close()


async def test_what_a_worker_asks_besides_its_operations_waits_out_an_outage_too(own_cluster):
    redis = own_cluster(maxmemory=10**8).redis
    store = RedisStore(redis.url, "test")
    await store.warnings()
    redis.kill()

    with store.waiting_out_outages():
        asking = asyncio.gather(store.memory_limit(), store.room())
        assert not (await asyncio.wait([asking], timeout=0.5))[0]
        redis.start()
        limit, room = await asking

    assert 0 < room < limit == 10**8
    await store.close()


def test_five_restarts_leave_every_worker_taking_work(own_cluster, provider):
    site = own_cluster(appendfsync="always")
    workers = site.start_workers(2, concurrency=4)
    provider.hold()
    run = start_job(site, 100).wait_for("Following job")
    provider.wait_for(held=8)

    for restart in range(1, 6):
        site.redis.kill()
        provider.release(8)
        site.redis.start()
        provider.wait_for(requests=8 * restart + 8, held=8)
    provider.release()

    assert_exact(run.wait(0).json, provider.bill())
    assert_complete(site, 100)
    provider.hold()
    submit(site.client(), range(100, 150))
    for worker in workers:
        provider.wait_for(held=4, key=worker.key)
        assert "Traceback" not in worker.stderr


def test_a_job_fails_with_a_message_when_redis_comes_back_empty(own_cluster, provider):
    site = own_cluster(appendonly="no")
    worker = site.worker(concurrency=4)
    provider.hold(after=10)
    run = start_job(site, 100).wait_for("Following job")
    provider.wait_for(held=4)

    site.redis.kill()
    site.redis.start()
    provider.release()

    assert "came back without its data" in run.wait(1).stderr
    assert "keeps no AOF" in worker.stderr
    assert "keeps no AOF" in run.stderr
    assert submit(site.client(), [500]).wait().rows.ok == 1
    assert provider.bill().requests == 15
    assert not site.redis.client.keys(f"*{run.job_id}*")


def test_a_redis_that_may_evict_is_warned_of(own_cluster):
    site = own_cluster(maxmemory="100mb", maxmemory_policy="allkeys-lru")
    assert "may evict keys (allkeys-lru)" in site.worker().stderr
    assert any("may evict keys" in note for note in submit(site.client(), 1).notes)


def test_a_full_redis_pauses_the_job_with_every_paid_answer_saved(own_cluster, provider):
    site = own_cluster()
    first = site.worker(concurrency=4)
    provider.hold(after=10)
    run = start_job(site, 60).wait_for("Following job")
    provider.wait_for(held=4)

    site.redis.client.config_set("maxmemory", 1)
    provider.release()

    paused = run.wait(4).json
    assert (paused["waitingFor"], provider.bill().requests) == (["store-full"], 14)
    assert "Redis is full" in paused["reason"]
    assert_exact(paused, provider.bill())
    # A worker that starts meanwhile must be of use afterwards.
    first.signal().wait(0)
    site.worker(wait=False)
    client = site.client()
    eventually(client.workers)
    site.redis.client.config_set("maxmemory", 0)
    assert_exact(site.fanfold("resume", paused["id"], "--json").json, provider.bill())
    assert_complete(site, 60)


def test_a_job_too_large_for_redis_is_refused_whole(own_cluster, provider):
    site = own_cluster(maxmemory="4mb")

    refused = site.fanfold("submit", site.job(), site.rows(5000), expect=2)

    assert "5,000 rows need about" in refused.stderr
    assert not site.redis.client.keys("*:job*")


def test_a_full_disk_stops_an_embedded_run_spending_until_there_is_room(embedded, provider):
    provider.hold(after=10)
    run = start_job(embedded, 60, "--concurrency", 4)
    provider.wait_for(held=4)

    resource.prlimit(run.pid, resource.RLIMIT_FSIZE, (1, UNLIMITED))
    provider.release()
    run.wait_for("Cannot write to")
    assert provider.wait_for(idle=True).requests == 14
    resource.prlimit(run.pid, resource.RLIMIT_FSIZE, (UNLIMITED, UNLIMITED))

    assert_exact(run.wait(0).json, provider.bill())
    assert_complete(embedded, 60)


class RedisThatOutlivesAFileLimit(RedisServer):
    def start(self):
        """Past the limit its writes then fail, as on a full disk, and no signal ends it."""
        options = [word for name, value in self.config.items() for word in (f"--{name}", value)]
        command = ["redis-server", "--port", self.port, *options]
        self.process = Process(command, restore_signals=False).wait_for("eady to accept connections")
        return self


def test_a_full_disk_under_redis_stops_the_spending_until_there_is_room(own_cluster, provider):
    site = own_cluster(RedisThatOutlivesAFileLimit)
    worker = site.worker(concurrency=4)
    provider.hold(after=10)
    run = start_job(site, 60).wait_for("Following job")
    provider.wait_for(held=4)

    resource.prlimit(site.redis.process.pid, resource.RLIMIT_FSIZE, (log_size(site.redis), UNLIMITED))
    worker.wait_for("takes no writes")
    provider.release()
    assert provider.wait_for(idle=True).requests == 14
    resource.prlimit(site.redis.process.pid, resource.RLIMIT_FSIZE, (UNLIMITED, UNLIMITED))

    assert_exact(run.wait(0).json, provider.bill())
    assert_complete(site, 60)
