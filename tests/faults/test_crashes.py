"""Processes that are killed or frozen."""

import json
import signal
import time

import pytest

from tests.faults.support import LEASE, PLUGINS, assert_complete, assert_exact, start_job, submit
from tests.harness import MODEL, eventually, marker, read_lines


@pytest.mark.parametrize(
    ("count", "slots", "lease"), [(120, 8, LEASE), pytest.param(3000, 100, None, marks=pytest.mark.full)]
)
def test_a_killed_worker_costs_at_most_its_calls_in_flight(cluster, provider, count, slots, lease):
    cluster.set(lease_seconds=lease or "")
    provider.configure(delay=0.02 if lease else 0.2)
    victim, _ = cluster.start_workers(2, concurrency=slots)
    provider.hold(after=count // 3)
    run = start_job(cluster, count)
    provider.wait_for(held=2 * slots)

    victim.kill()
    killed = time.monotonic()
    provider.release()

    status, bill = run.wait(0).json, provider.bill()
    print(f"Ended {time.monotonic() - killed:.1f} s after the kill: {bill.paid_repeats=}, {status['unknownAttempts']=}")
    assert_complete(cluster, count)
    assert 0 < bill.paid_repeats <= status["unknownAttempts"] <= slots


@pytest.mark.parametrize(("count", "slots"), [(100, 8), pytest.param(3000, 64, marks=pytest.mark.full)])
def test_a_killed_embedded_run_goes_on_without_waiting_for_a_lease(embedded, provider, count, slots):
    embedded.set(lease_seconds=3600)
    provider.hold(after=count // 3)
    first = start_job(embedded, count, "--concurrency", slots)
    sent = provider.wait_for(held=slots).requests
    first.kill()
    provider.release()

    again = time.time()
    second = start_job(embedded, count, "--concurrency", slots).wait(0)

    status, bill = second.json, provider.bill()
    print(f"Sending again after {provider.requests()[sent].at - again:.1f} s: {bill.paid_repeats=}")
    assert f"Continuing job {first.job_id}" in second.stderr
    assert_complete(embedded, count)
    assert 0 < bill.paid_repeats <= status["unknownAttempts"] <= slots


def test_a_frozen_worker_that_wakes_changes_no_outcome_and_its_usage_counts(cluster, provider):
    cluster.set(lease_seconds=LEASE)
    frozen = cluster.worker(concurrency=4)
    provider.configure(rules=[{"key": frozen.key, "text": "Late.", "hold": True, "times": 4}])
    client = cluster.client()
    job = submit(client, 20)
    provider.wait_for(held=4)
    frozen.signal(signal.SIGSTOP)
    provider.release()
    other = cluster.worker()
    assert job.wait().unknown_attempts == 4

    frozen.signal(signal.SIGCONT).wait_for("lost its lease")
    eventually(lambda: not job.status().unknown_attempts)

    assert [result.output for result in job.results()] == [marker(number) for number in range(20)]
    assert job.status().to_json()["consumedUsage"] == provider.bill().usage
    assert provider.bill().by_key[frozen.key].requests == 4
    other.signal().wait(0)
    assert submit(client, [99]).wait().rows.ok == 1


def test_a_call_or_backoff_that_outlasts_the_lease_is_not_sent_twice(cluster, provider):
    cluster.set(lease_seconds=3)
    slow = {"contains": marker(0), "delay": 7}
    backoff = {"contains": marker(1), "status": 500, "headers": {"retry-after": "7"}, "times": 1}
    provider.configure(rules=[slow, backoff])
    cluster.start_workers(2)

    status = submit(cluster.client(), 2).wait().to_json()

    first, second = [request.at for request in provider.requests() if request.markers == [marker(1)]]
    assert second - first >= 7
    assert provider.bill().requests == 3
    assert_exact(status, provider.bill())


def poisoned_job(site, victims, late=False):
    site.set(plugins=PLUGINS / "poison.py")
    options = {"victims": [f"doc-{number}" for number in victims], "late": late}
    job = site.write("job.json", json.dumps({"workflow": "poisoned", "model": MODEL, "options": options}))
    return "run", job, site.rows(30), "--out", "out.jsonl", "--json"


def assert_only_victims_failed(site, status, victims):
    lines = read_lines(site.folder / "out.jsonl")
    assert [line["output"] for line in lines] == [None if number in victims else marker(number) for number in range(30)]
    assert [(error["kind"], error["count"]) for error in status["errors"]] == [("crash", len(victims))]
    assert site.provider.bill().paid_repeats <= status["unknownAttempts"]


def test_a_row_that_kills_its_worker_fails_alone_and_the_supervisor_starts_workers_again(cluster, provider):
    cluster.set(lease_seconds=LEASE)
    provider.configure(delay=0.05)
    command = poisoned_job(cluster, [5])
    supervisor = cluster.worker("--processes", 2, concurrency=8)

    assert_only_victims_failed(cluster, cluster.fanfold(*command, expect=3).json, [5])

    supervisor.wait_for("is started again", times=4).wait_for("Worker ready", times=6)
    supervisor.signal().wait(0)
    assert cluster.client().workers() == []


@pytest.mark.parametrize(
    ("victims", "late"),
    [
        ([5, 15], False),
        pytest.param([5], True, marks=pytest.mark.full),
        pytest.param([0, 1, 29], False, marks=pytest.mark.full),
    ],
)
def test_rows_that_kill_an_embedded_run_are_the_only_ones_to_fail(embedded, provider, victims, late):
    provider.configure(delay=0.05)
    command = poisoned_job(embedded, victims, late)

    for _ in range(5 * len(victims) + 1):
        if (run := embedded.fanfold(*command, "--concurrency", 8, expect=None)).returncode != -signal.SIGKILL:
            break

    assert run.returncode == 3, str(run)
    assert_only_victims_failed(embedded, run.json, victims)


def test_a_waiting_client_settles_a_cancelled_job_whose_only_worker_died(cluster, provider):
    cluster.set(lease_seconds=LEASE)
    worker = cluster.worker(concurrency=4)
    provider.hold()
    job = submit(cluster.client(), 20)
    provider.wait_for(held=4)
    worker.kill()

    job.cancel()

    status = job.wait(60)
    assert (status.status, status.unknown_attempts) == ("cancelled", 4)
