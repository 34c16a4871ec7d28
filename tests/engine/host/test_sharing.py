"""Jobs share the workers, and a worker's size does not grow with a job's."""

import resource
import time
from collections import Counter
from datetime import datetime

import psutil
import pytest

from tests.faults.support import assert_complete, assert_exact, start_job, submit
from tests.harness import eventually


def test_a_small_job_does_not_wait_for_a_large_one(cluster, provider):
    provider.configure(delay=0.05)
    cluster.worker(concurrency=8)
    client = cluster.client()
    large = submit(client, 5000)
    provider.wait_for(answered=20)

    assert submit(client, range(5000, 5010)).wait().rows.ok == 10

    assert large.status().rows.ok < 2500


@pytest.mark.full
def test_ten_rows_pass_fifty_thousand(cluster, provider):
    provider.configure(delay=0.2, record=False)
    cluster.worker(concurrency=50)
    large = submit(cluster.client(), range(100, 50_100))
    provider.wait_for(answered=500)

    started = time.monotonic()
    times = start_job(cluster, 10).wait(0).json["metadata"]

    in_store = datetime.fromisoformat(times["finishedAt"]) - datetime.fromisoformat(times["createdAt"])
    print(f"Ten rows took {time.monotonic() - started:.1f} s, {in_store.total_seconds():.1f} s of it after start-up")
    assert_complete(cluster, 10)
    assert large.status().rows.ok < 25_000


@pytest.mark.parametrize(
    ("priority", "least", "most"), [pytest.param(0, 0.3, 0.7, marks=pytest.mark.full), (3, 0.7, 0.99)]
)
def test_priority_sets_a_jobs_share_and_starves_no_other(cluster, provider, priority, least, most):
    provider.configure(delay=0.05)
    client = cluster.client()
    submit(client, 2000, {"model": "openai/usual"})
    submit(client, 2000, {"model": "openai/urgent"}, priority=priority)
    cluster.worker(concurrency=20)

    provider.wait_for(requests=500)

    shares = Counter(request.model for request in provider.requests()[:500])
    assert least < shares["urgent"] / 500 < most


# A 429 slows every job on its model, since they share the provider's limit.
@pytest.mark.parametrize(("status", "model"), [(429, "other"), (503, "test")])
def test_a_job_whose_every_call_is_refused_neither_fills_a_worker_nor_starves_others(cluster, provider, status, model):
    provider.configure(rules=[{"contains": "Refuse", "status": status}])
    cluster.worker(concurrency=8)
    client = cluster.client()
    refused = submit(client, 3000, {"prompt": "Refuse this.", "model": f"openai/{model}"})
    provider.wait_for(requests=8)
    eventually(lambda: refused.status().metadata["waitingQueries"])

    assert submit(client, 100).wait().rows.ok == 100

    assert client.workers()[0]["rows"] <= 2 * 3 * 8
    assert refused.status().status == "running"


@pytest.mark.full
def test_twenty_thousand_calls_leave_descriptors_and_memory_flat(cluster, provider):
    provider.configure(delay=(0.01, 0.05), record=False, faults={"server_error": 0.02})
    limit = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))  # noqa: E731
    worker = psutil.Process(cluster.worker(concurrency=100, preexec_fn=limit).pid)
    run, samples = start_job(cluster, 20_000), []

    for good in (5000, 10_000, 15_000, 19_500):
        provider.wait_for(good=good, timeout=200)
        samples.append((worker.num_fds(), worker.memory_info().rss // 2**20))

    print(f"Descriptors and MB after each quarter: {samples}")
    assert_exact(run.wait(0).json, provider.bill())
    assert_complete(cluster, 20_000)
    assert max(descriptors for descriptors, _ in samples) < 160
    assert samples[-1][1] < 1.25 * samples[0][1]
