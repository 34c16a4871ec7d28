"""Signals, and clients that come and go."""

import signal
import sys

import psutil
import pytest

from tests.faults.support import assert_complete, assert_exact, start_job, submit
from tests.harness import eventually

FREEZES_AS_IT_SAYS_SO = """
import logging, os, signal
from fanfold.cli import main
def freeze(record):
    return not str(record.msg).startswith("Stopping once") or not os.kill(os.getpid(), signal.SIGSTOP)
logging.getLogger("fanfold").addFilter(freeze)
main()
"""


@pytest.mark.parametrize(("count", "slots"), [(100, 4), pytest.param(3000, 100, marks=pytest.mark.full)])
def test_a_rolling_restart_repeats_no_call(cluster, provider, count, slots):
    # No lease can run out, so rows that were not handed back would never end.
    cluster.set(lease_seconds=600)
    workers = cluster.start_workers(2, concurrency=slots)
    provider.hold(after=count // 10)
    run = start_job(cluster, count)

    for old in workers:
        provider.wait_for(held=2 * slots)
        old.signal().wait_for("Stopping once")
        provider.release(2 * slots)
        old.wait(0)
        cluster.worker(concurrency=slots)
    provider.release()

    assert_exact(run.wait(0).json, provider.bill())
    assert_complete(cluster, count)


def test_a_worker_that_has_said_it_is_stopping_starts_no_call(cluster, provider):
    provider.hold()
    submit(cluster.client(), range(20))
    worker = cluster.spawn(
        [sys.executable, "-c", FREEZES_AS_IT_SAYS_SO, "worker", "--concurrency", 4, "--log-level", "info"]
    )
    provider.wait_for(held=4)
    eventually(lambda: any(each["rows"] > 4 for each in cluster.client().workers()))
    worker.signal()
    eventually(lambda: psutil.Process(worker.pid).status() == psutil.STATUS_STOPPED)
    provider.release()
    provider.wait_for(answered=4)

    worker.signal(signal.SIGCONT).wait(0)

    assert provider.bill().requests == 4


@pytest.mark.parametrize("grace", [0.2, 600], ids=["the grace period ends", "a second signal"])
def test_a_worker_that_cannot_wait_counts_its_calls_as_unknown_and_hands_its_rows_back(cluster, provider, grace):
    cluster.set(lease_seconds=600, grace_seconds=grace)
    worker = cluster.worker(concurrency=4)
    provider.hold()
    job = submit(cluster.client(), 20)
    provider.wait_for(held=4)

    worker.signal(signal.SIGINT).wait_for("Stopping once")
    if grace > 1:
        worker.signal(signal.SIGINT)
    worker.wait(0)

    assert "Traceback" not in worker.stderr
    provider.release()
    cluster.worker()
    status = job.wait()
    assert (status.rows.ok, status.unknown_attempts, provider.bill().paid_repeats) == (20, 4, 4)


def test_ctrl_c_on_a_client_leaves_the_job_running_and_says_how_to_follow_or_cancel_it(cluster, provider):
    cluster.worker()
    provider.hold()
    run = start_job(cluster, 20)
    job_id = run.job_id

    run.signal(signal.SIGINT).wait(130)

    assert f"fanfold wait {job_id}" in run.stderr
    assert f"fanfold cancel {job_id}" in run.stderr
    provider.release()
    assert_exact(cluster.fanfold("wait", job_id, "--json").json, provider.bill())
    assert_complete(cluster, 20)


@pytest.mark.parametrize(("number", "twice"), [(signal.SIGTERM, False), (signal.SIGINT, True)])
def test_an_embedded_run_saves_its_calls_at_one_signal_and_abandons_them_at_two(embedded, provider, number, twice):
    embedded.set(grace_seconds=600)
    provider.hold(after=10)
    run = start_job(embedded, 40, "--concurrency", 4).wait_for("Following job")
    provider.wait_for(held=4)

    run.signal(number).wait_for("Stopping once")
    if twice:
        run.signal(number).wait(130, timeout=60)
    provider.release()
    run.wait(130)

    assert f"fanfold resume {run.job_id}" in run.stderr
    assert "Traceback" not in run.stderr
    assert provider.bill().requests == 14
    status = start_job(embedded, 40).wait(0).json
    assert_complete(embedded, 40)
    assert provider.bill().paid_repeats == status["unknownAttempts"] == 4 * twice


def start_with_hangups(site, provider, handling):
    """The handling is set here, since the tests themselves may run under nohup."""
    provider.hold(after=10)
    command = ("run", site.job(), site.rows(40), "--no-cache", "--out", "out.jsonl", "--json", "--concurrency", 4)
    run = site.start(*command, preexec_fn=lambda: signal.signal(signal.SIGHUP, handling)).wait_for("Following job")
    provider.wait_for(held=4)
    return run


def test_a_run_under_nohup_outlasts_its_terminal(embedded, provider):
    run = start_with_hangups(embedded, provider, signal.SIG_IGN)

    run.signal(signal.SIGHUP)
    provider.release()

    assert_exact(run.wait(0).json, provider.bill())
    assert_complete(embedded, 40)


def test_a_terminal_that_closes_lets_an_embedded_run_save_its_calls(embedded, provider):
    embedded.set(grace_seconds=600)
    run = start_with_hangups(embedded, provider, signal.SIG_DFL)

    run.signal(signal.SIGHUP).wait_for("Stopping once")
    run.signal(signal.SIGHUP)
    provider.release()
    run.wait(130)

    assert_exact(start_job(embedded, 40).wait(0).json, provider.bill())


def test_two_identical_runs_at_once_share_one_job(site, provider):
    site.start_workers(1)
    provider.hold()
    command = ("run", site.job(), site.rows(80), "--no-cache", "--out", "out.jsonl", "--json")
    runs = [site.start(*command) for _ in range(2)]

    assert runs[0].job_id == runs[1].job_id
    provider.release()

    for run in runs:
        assert_exact(run.wait(0).json, provider.bill())
    assert_complete(site, 80)


SUBMIT_FOR_EVER = """
import fanfold, threading
def rows():
    yield from ({"text": f"Row {number}"} for number in range(4500))
    print("staged", flush=True)
    threading.Event().wait()
fanfold.Client().submit({"model": "openai/test", "prompt": "Summarise."}, rows())
"""


def test_a_client_killed_while_submitting_leaves_no_half_job(site, provider):
    site.start_workers(1)
    site.spawn([sys.executable, "-c", SUBMIT_FOR_EVER]).wait_for("staged").kill()

    client = site.client()
    done = submit(client, 1).wait()

    assert [job.id for job in client.jobs()] == [done.id]
    assert provider.bill().requests == 1


def test_workers_stop_when_their_supervisor_is_killed(cluster):
    supervisor = cluster.worker("--processes", 2).wait_for("Worker ready", times=2)

    supervisor.kill()

    supervisor.wait_for("Worker stopped", times=2)
    assert cluster.client().workers() == []


def test_a_supervisor_outlasts_a_worker_that_dies_while_redis_is_away(own_cluster):
    site = own_cluster()
    supervisor = site.worker("--processes", 2).wait_for("Worker ready", times=2)
    site.redis.kill()

    psutil.Process(supervisor.pid).children()[0].kill()
    supervisor.wait_for("ended with status 2")
    site.redis.start()

    supervisor.wait_for("Worker ready", times=3)
