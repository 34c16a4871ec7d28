import os
import signal
import sys

import pytest
from typer.testing import CliRunner

from fanfold.cli.app import app
from tests.harness import RedisServer, Site, eventually

# A worker that heartbeats, but never takes anything from the queue.
DEAF_WORKER = """
from fanfold.cli import main
from fanfold.cluster.worker import Worker
Worker._is_below_load = lambda self: False
main()
"""


def probe(site, *arguments):
    with site.environment():
        result = CliRunner().invoke(app, ["health", *arguments], catch_exceptions=False)
    assert result.exit_code == result.output.startswith("Unhealthy")
    return result.output


@pytest.mark.parametrize(("role", "command"), [("worker", ["worker"]), ("scheduler", ["schedule", "run"])])
def test_a_process_is_healthy_only_while_it_heartbeats(cluster, role, command):
    cluster.set(lease_seconds=1.5)
    assert "Unhealthy" in probe(cluster)
    process = cluster.start(*command).wait_for(" ready")
    eventually(lambda: probe(cluster, role) == probe(cluster) == "Healthy.\n")
    assert "Unhealthy" in probe(cluster, role, "--processes", "2")
    assert "Unhealthy" in probe(cluster, {"worker": "scheduler", "scheduler": "worker"}[role])
    process.signal(signal.SIGSTOP)
    eventually(lambda: "Heartbeats" in probe(cluster, role, "--liveness"))


def test_a_worker_that_takes_none_of_the_waiting_work_is_unhealthy(cluster):
    cluster.spawn([sys.executable, "-c", DEAF_WORKER, "worker"]).wait_for("Worker ready")
    assert [probe(cluster, "--stall", "0") for _ in range(2)] == ["Healthy.\n"] * 2
    cluster.client().submit(cluster.job(), cluster.rows(3))
    assert probe(cluster, "--stall", "0") == "Healthy.\n"
    assert "while rows wait" in probe(cluster, "--stall", "0")
    assert probe(cluster) == "Healthy.\n"


def test_workers_that_a_limit_or_a_provider_holds_up_stay_healthy(cluster, provider):
    cluster.set(lease_seconds=5)
    cluster.start_workers(2, concurrency=4)
    client, job_file, rows = cluster.client(), cluster.job(), cluster.rows(200)

    def stays_healthy(reason, **options):
        job = client.submit(job_file, rows, cache=False, **options)
        eventually(lambda: reason in job.status().waiting_for and job.status().metadata["waitingQueries"])
        assert [probe(cluster, "--stall", "0") for _ in range(3)] == ["Healthy.\n"] * 3
        job.cancel()
        eventually(lambda: provider.release() or not any(worker["rows"] for worker in client.workers()))

    stays_healthy("rate limit", rpm=1)
    provider.hold()
    stays_healthy("concurrency limit", concurrency=1)
    provider.stop_listening()
    stays_healthy("provider outage")


def test_a_scheduler_stuck_on_its_input_is_unhealthy_and_still_serves_the_others(cluster):
    cluster.set(lease_seconds=5, grace_seconds=0.1)
    rows = cluster.rows(1)
    schedules = "{stuck: {job: job.json, input: rows.jsonl, cron: '@yearly'}, other: {job: job.json, every: 1s}}"
    cluster.job()
    scheduler = cluster.start("schedule", "run", "--file", cluster.write("s.yaml", f"schedules: {schedules}"))
    scheduler.wait_for("Scheduler ready")
    rows.unlink()
    os.mkfifo(rows)
    cluster.fanfold("schedule", "trigger", "stuck")
    eventually(lambda: "read and written nothing" in probe(cluster, "--stall", "0.5"))
    scheduler.wait_for("schedule=other", scheduler.stderr.count("schedule=other") + 1)
    scheduler.signal().wait(0)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (RedisServer.kill, "Unhealthy: Cannot reach Redis"),
        (lambda redis: redis.client.config_set("requirepass", "another"), "refused the login"),
    ],
)
def test_a_liveness_probe_does_not_restart_workers_that_wait_for_redis(tmp_path, provider, fault, message):
    with RedisServer(tmp_path) as redis, Site(tmp_path, provider, redis) as site:
        fault(redis)
        assert (said := probe(site)).startswith("Unhealthy")
        assert message in said
        assert probe(site, "--liveness").startswith("Unknown")
