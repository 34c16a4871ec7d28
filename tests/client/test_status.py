"""What status, the list of workers and the logs say."""

import json

import pytest

from tests.faults.support import submit
from tests.harness import eventually, marker


def waits_for(job, reason):
    eventually(lambda: reason in job.status().waiting_for, 60)


def test_status_says_what_each_job_waits_for(site, provider):
    site.start_workers(1)
    client = site.client()
    provider.configure(
        rules=[
            {"model": "slow", "hold": True},
            {"model": "shaky", "status": 500, "headers": {"retry-after": "50"}},
            {"model": "down", "status": 503},
            {"model": "limited", "status": 429, "headers": {"retry-after": "50"}},
            {"model": "broke", "fault": "no_credit"},
            {"tool": "approve", "tool_calls": [{"name": "approve"}]},
        ]
    )
    reasons = {"slow": "replies", "shaky": "backoff", "limited": "rate limit", "broke": "credit"}
    jobs = {reason: submit(client, 1, {"model": f"openai/{model}"}) for model, reason in reasons.items()}
    jobs["provider outage"] = submit(client, 20, {"model": "openai/down"})
    tool = {"name": "approve", "description": "Ask a manager.", "parameters": {"type": "object", "properties": {}}}
    jobs["tools"] = submit(client, 1, {"workflow": "tool-agent", "options": {"tools": [tool]}})

    for reason, job in jobs.items():
        waits_for(job, reason)

    assert "Waiting for: backoff." in site.fanfold("status", jobs["backoff"].id).stdout
    provider.release()


def test_status_says_no_workers_once_the_last_one_is_dead_or_stopped(cluster, provider):
    worker = cluster.worker(concurrency=4)
    provider.hold()
    job = submit(cluster.client(), 20)
    provider.wait_for(held=4)
    client = cluster.client()
    eventually(lambda: client.workers()[0]["inFlight"] == 4)
    assert cluster.fanfold("workers").stdout.splitlines()[1].split()[2:4] == [str(worker.pid), "4/4"]

    worker.signal().wait_for("Stopping once")
    provider.release()
    worker.wait(0)

    assert (job.status().waiting_for, client.workers()) == (["no workers"], [])


def test_failures_are_grouped_by_cause_with_an_example_row(site, provider):
    site.start_workers(1)
    too_long = [{"contains": marker(number), "fault": "context_length"} for number in (2, 4, 6)]
    provider.configure(rules=[*too_long, {"contains": marker(7), "fault": "cut_off"}])
    job = submit(site.client(), 10)

    commonest, other = job.wait().errors

    assert (commonest["count"], commonest["row"] in ("doc-2", "doc-4", "doc-6")) == (3, True)
    assert (other["kind"], other["count"], other["row"]) == ("cut-off", 1, "doc-7")
    shown = site.fanfold("status", job.id).stdout
    assert "Failed (cut-off): 1, such as row doc-7" in shown
    assert f"fanfold retry {job.id}" in shown


@pytest.mark.parametrize("as_json", [False, True])
def test_logs_name_the_job_row_and_attempt(cluster, provider, as_json):
    worker = cluster.worker(*["--log-json"] * as_json)
    provider.configure(rules=[{"contains": marker(2), "status": 500, "message": "Out of luck.", "times": 2}])
    job = submit(cluster.client(), 3)
    job.wait()
    worker.signal().wait(0)

    if as_json:
        lines = [line for line in map(json.loads, worker.stderr.splitlines()) if "Out of luck." in line["message"]]
        assert [(line["job"], line["row"], line["attempt"]) for line in lines] == [(job.id, 2, 1), (job.id, 2, 2)]
    else:
        _, second = [line for line in worker.stderr.splitlines() if "Out of luck." in line]
        assert {f"job={job.id}", "row=2", "attempt=2"} <= set(second.split())
    assert worker.key not in worker.stderr
