"""A queue message is only a hint: the job ends, and is reduced once, whatever happens to it."""

import re
import signal

import pytest
from celery.local import Proxy as Promise

from fanfold.cluster.app import make_app
from fanfold.store.redis.primary import Primary
from tests.faults.support import (
    LEASE,
    PLUGINS,
    Proxy,
    assert_complete,
    assert_exact,
    delete_chord_keys,
    queue_key,
    start_job,
    submit,
)
from tests.harness import eventually, marker

REDUCE = {"prompt": "Merge the notes."}
COUNT = 60


def assert_collected_once(site, run):
    status = run.wait(0).json
    assert_complete(site, COUNT)
    assert status["output"] == " ".join(marker(number) for number in range(COUNT))
    assert site.provider.bill().requests == COUNT + 1
    assert_exact(status, site.provider.bill())


def test_no_task_is_left_for_two_threads_to_make_at_once(redis_server):
    app = make_app(Primary(redis_server.url), "test")
    assert not issubclass(type(app.task(name="task", shared=False)(marker)), Promise)


def test_every_message_may_be_delivered_twice(cluster):
    workers = cluster.start_workers(2, "--plugin", PLUGINS / "doubling.py", concurrency=4)

    assert_collected_once(cluster, start_job(cluster, COUNT, reduce=REDUCE))
    assert any("doubled" in worker.stdout for worker in workers)


def test_a_backlog_of_jobs_shares_chords_whose_callbacks_close_them(cluster):
    """A chord for each job would cost many times what its row does."""
    client = cluster.client()
    jobs = [submit(client, [number]) for number in range(COUNT)]
    worker = cluster.worker("--plugin", PLUGINS / "counting_claims.py")

    for job in jobs:
        assert job.wait().rows.ok == 1
    worker.wait_for("closing row", times=COUNT)
    assert worker.stdout.count("chord of") <= COUNT / 3
    assert set(re.findall(r"closing row of (\w+)", worker.stdout)) == {"_claim_closing_rows"}


def test_queued_messages_and_the_chords_keys_may_be_deleted(cluster, provider):
    cluster.worker(concurrency=4)
    provider.hold(after=10)
    run = start_job(cluster, COUNT, reduce=REDUCE)
    provider.wait_for(held=4)

    eventually(lambda: cluster.redis.client.delete(queue_key(cluster)))
    eventually(lambda: delete_chord_keys(cluster))
    provider.release()

    assert_collected_once(cluster, run)


def test_the_collector_may_be_killed_in_a_chord_and_in_the_reduce_step(cluster, provider):
    cluster.set(lease_seconds=LEASE)
    provider.configure(rules=[{"contains": REDUCE["prompt"], "hold": True, "times": 1}])
    first = cluster.worker("--plugin", PLUGINS / "dying_collector.py", concurrency=4)
    run = start_job(cluster, COUNT, reduce=REDUCE)
    first.wait(-signal.SIGKILL)
    second = cluster.worker(concurrency=4)
    provider.wait_for(held=1)
    second.kill()
    cluster.worker()

    status = run.wait(0).json

    assert_complete(cluster, COUNT)
    assert status["output"] == " ".join(marker(number) for number in range(COUNT))
    assert sum(REDUCE["prompt"] in request.prompt for request in provider.requests()) == 2
    assert provider.bill().paid_repeats <= status["unknownAttempts"] <= 5


@pytest.mark.parametrize(
    "requests", [pytest.param(True, marks=pytest.mark.full), False], ids=["both ways", "replies only"]
)
def test_every_connection_to_redis_may_go_silent(cluster, provider, requests):
    with Proxy(cluster.redis) as proxy:
        cluster.set(redis_url=proxy.url, lease_seconds=30)
        cluster.worker(concurrency=4)
        provider.hold(after=10)
        run = start_job(cluster, COUNT, reduce=REDUCE).wait_for("Following job")
        provider.wait_for(held=4)

        proxy.silence(requests=requests)
        provider.release()

        assert_collected_once(cluster, run)


@pytest.mark.full
def test_an_idle_worker_whose_connections_went_silent_takes_work_again(cluster):
    client = cluster.client()
    with Proxy(cluster.redis) as proxy:
        cluster.set(redis_url=proxy.url)
        cluster.worker()
        assert submit(client, 3).wait().rows.ok == 3

        proxy.silence()

        assert submit(client, 5).wait(100).rows.ok == 5
