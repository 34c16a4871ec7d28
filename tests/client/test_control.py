"""Pause, resume, cancel, retry and delete, and what is kept for how long."""

import contextlib
import json
import sqlite3

import pytest

import fanfold
from tests.faults.support import assert_complete, assert_exact, chunked_row, start_job, submit
from tests.harness import eventually, marker, read_lines


def test_pause_saves_the_calls_in_flight_and_resume_sends_only_the_rest(site, provider):
    site.start_workers(1)
    provider.hold(after=10)
    run = start_job(site, 40, "--concurrency", 4)
    provider.wait_for(held=4)

    site.fanfold("pause", run.job_id)
    provider.release()

    paused = run.wait(4).json
    assert (paused["status"], provider.bill().requests) == ("paused", 14)
    assert_exact(paused, provider.bill())
    so_far = site.fanfold("results", run.job_id)
    assert 10 <= len(so_far.stdout.splitlines()) == paused["rows"]["ok"] <= 14
    assert "of its 40 rows had ended" in so_far.stderr
    assert_exact(site.fanfold("resume", run.job_id, "--json").json, provider.bill())
    assert_complete(site, 40)


def test_cancel_ends_a_job_for_good_with_its_bill_settled(site, provider):
    site.start_workers(1)
    provider.hold(after=10)
    run = start_job(site, 40, "--concurrency", 4)
    provider.wait_for(held=4)

    site.fanfold("cancel", run.job_id)
    provider.release()

    cancelled = run.wait(1).json
    assert (cancelled["status"], provider.bill().requests) == ("cancelled", 14)
    assert_exact(cancelled, provider.bill())
    job = site.client().job(run.job_id)
    assert len(list(job.results())) == cancelled["rows"]["ok"] >= 10
    for control in (job.resume, job.retry, job.pause):
        with pytest.raises(fanfold.InputError, match="is cancelled"):
            control()


def test_the_controls_work_from_python(site, provider):
    site.start_workers(1)
    provider.configure(rules=[{"contains": marker(3), "fault": "bad_request", "times": 1}])
    provider.hold(after=10)
    client = site.client()
    job = submit(client, 30, concurrency=4)
    provider.wait_for(held=4)
    with pytest.raises(TimeoutError):
        job.wait(0.05)
    with pytest.raises(fanfold.InputError, match="is running"):
        job.retry()

    job.pause()
    provider.release()
    assert (job.wait().status, provider.bill().requests) == ("paused", 14)
    job.resume()
    assert job.wait().rows == (30, 29, 1)
    job.retry()
    assert job.wait().rows == (30, 30, 0)

    assert [result.output for result in job.results()] == [marker(number) for number in range(30)]
    assert_exact(job.status().to_json(), provider.bill())
    provider.hold()
    other = submit(client, [99])
    other.cancel()
    provider.release()
    assert other.wait().status == "cancelled"
    job.delete()
    assert [each.id for each in client.jobs()] == [other.id]
    with pytest.raises(fanfold.JobNotFound):
        job.status()


def test_retry_with_more_tokens_pays_for_the_one_chunk_that_was_cut_off(site, provider):
    site.start_workers(1, concurrency=50)
    long_answer = "A long answer. " * 20 + "End."
    provider.configure(rules=[{"contains": marker(123), "text": long_answer}])
    job = site.job(workflow="concat", query={"maxTokens": 20})
    flags = ("--no-cache", "--out", "out.jsonl", "--json")
    failed = site.fanfold("run", job, chunked_row(site, 400), *flags, expect=3).json
    [line] = read_lines(site.folder / "out.jsonl")
    assert "chunk 124" in line["error"]
    assert "cut off" in line["error"]
    assert marker(122) in line["partialOutput"]
    assert provider.bill().requests == 400

    status = site.fanfold("retry", failed["id"], "--max-tokens", 200, "--json").json

    assert provider.bill().requests == 401
    [line] = read_lines(site.folder / "out.jsonl")
    assert line["output"] == "\n".join(long_answer if number == 123 else marker(number) for number in range(400))
    assert line["consumedUsage"] == status["consumedUsage"] == provider.bill().usage


@pytest.mark.parametrize("tokens", [pytest.param(100_000, marks=pytest.mark.full), 150], ids=["one merge", "a tree"])
def test_reduce_runs_again_after_retry(site, provider, tokens):
    site.start_workers(1)
    provider.configure(rules=[{"contains": marker(3), "fault": "bad_request", "times": 1}])
    job = submit(site.client(), 120, {"reduce": {"prompt": "Merge the notes.", "tokens": tokens}})
    assert job.wait().output.split() == [marker(number) for number in range(120) if number != 3]

    job.retry()

    status = job.wait()
    assert status.output.split() == [marker(number) for number in range(120)]
    assert sum("Merge the notes." not in request.prompt for request in provider.requests()) == 121
    assert status.to_json()["consumedUsage"] == provider.bill().usage


def test_a_failed_reduce_fails_the_job_and_retry_pays_for_it_alone(site, provider):
    site.start_workers(1)
    provider.configure(rules=[{"contains": "Merge the notes.", "fault": "bad_request", "times": 1}])
    job = submit(site.client(), 10, {"reduce": {"prompt": "Merge the notes."}})
    failed = job.wait()
    assert (failed.status, failed.rows.ok) == ("failed", 10)
    assert f"fanfold retry {job.id}" in failed.reason

    job.retry()

    assert (job.wait().status, provider.bill().requests) == ("succeeded", 12)


def lasting_keys(site):
    redis = site.redis.client
    return [key.decode() for key in redis.scan_iter(f"{site.namespace}:*") if redis.ttl(key) == -1]


def traces(site, *texts):
    """Where the store still holds one of the texts, other than in what expires by itself."""
    texts = [text.encode() for text in texts]
    if not site.redis:
        files = [path for path in (site.folder / "home").rglob("*") if path.is_file()]
        return [path.name for path in files if any(text in path.read_bytes() for text in texts)]
    redis, found = site.redis.client, []
    read = {
        b"string": redis.get,
        b"hash": redis.hgetall,
        b"set": redis.smembers,
        b"list": lambda key: redis.lrange(key, 0, -1),
        b"zset": lambda key: redis.zrange(key, 0, -1),
        b"none": str,
    }
    for key in lasting_keys(site):
        content = f"{key} {read[redis.type(key)](key)}".encode()
        if any(text in content for text in texts):
            found.append(key)
    return found


def tables_with_rows(site):
    with contextlib.closing(sqlite3.connect(site.folder / "home" / "fanfold.db")) as database:
        names = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return {name for name in names if database.execute(f"SELECT 1 FROM {name}").fetchone()}


def test_nothing_is_left_of_a_job_that_is_deleted_midway(site, provider):
    workers = site.start_workers(1)
    provider.configure(rules=[{"contains": marker(3), "fault": "bad_request"}])
    provider.hold(after=60)
    rows = [{"id": f"doc-{row}", "chunks": [marker(40 * row + chunk) for chunk in range(40)]} for row in range(4)]
    rows = site.write("rows.jsonl", "\n".join(map(json.dumps, rows)))
    run = site.start("run", site.job(workflow="concat"), rows, "--concurrency", 4, "--out", "out.jsonl")
    provider.wait_for(held=4)
    assert traces(site, run.job_id)

    site.fanfold("delete", run.job_id)
    provider.release()

    assert "is gone" in run.wait(1).stderr
    assert "Traceback" not in run.stderr
    assert provider.wait_for(idle=True).requests == 64
    eventually(lambda: not traces(site, run.job_id, "doc-", "Summarise"), 30)
    if site.redis:
        workers[0].signal().wait(0)
        lasting = {key.removeprefix(f"{site.namespace}:") for key in lasting_keys(site)}
        assert lasting <= {
            "format",
            "pulse",
            "calm",
            "present-turn",
            "gates",
            *(f"celery:_kombu.{name}.queue" for name in ("binding", "binding_permanent")),
        }
    else:
        assert tables_with_rows(site) <= {"cache_size", "gates", "turns", "present_turn", "news", "sqlite_sequence"}


def test_finished_jobs_expire_and_unfinished_ones_never_do(site, provider):
    client = site.client()
    workers = site.start_workers(1)
    provider.hold()
    unfinished = submit(client, 5)
    unfinished.pause()
    provider.release()
    finished = submit(client, [7])
    finished.wait()
    for worker in workers:
        worker.signal().wait(0)

    site.set(retention_days=1e-9)
    site.start_workers(1)
    if not site.redis:
        site.fanfold("run", site.job())

    with pytest.raises(fanfold.JobNotFound):
        finished.status()
    assert unfinished.status().status == "paused"
