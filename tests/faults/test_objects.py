"""Whole jobs with an object store, which is a folder here, and an S3 server in the full run."""

import base64
import json
import os
import random

import pytest

from fanfold.core import codec
from fanfold.store.blobs.packing import PACKED
from fanfold.store.types import OBJECT_JOBS
from tests.faults.replicated import BehindOneAddress
from tests.faults.support import Proxy, assert_exact
from tests.harness import MODEL, PATIENCE, RedisServer, Site, eventually, marker, read_lines
from tests.store.test_objects import Folder
from tests.web.serving import Server

JOB = {"model": MODEL, "prompt": "Summarise this."}


def words(seed, size):
    """They hardly compress."""
    return base64.b64encode(random.Random(seed).randbytes(size * 3 // 4)).decode()


def rows_of(count, size):
    return [{"id": f"doc-{number}", "text": marker(number), "pad": words(number, size)} for number in range(count)]


def write_rows(site, count, size):
    return site.write("rows.jsonl", "".join(json.dumps(row) + "\n" for row in rows_of(count, size)))


def answers(job):
    return [(each.id, each.output) for each in job.results()]


def expected(count):
    return [(f"doc-{number}", marker(number)) for number in range(count)]


@pytest.fixture
def folder(site, tmp_path):
    folder = Folder(tmp_path / "objects")
    site.set(blob_url=f"file://{folder.path}")
    return folder


def test_a_job_is_packed_retried_read_and_deleted(site, folder, provider):
    site.start_workers(1)
    long = {"contains": marker(3), "text": "{markers} " + words(0, 60_000)}
    provider.configure(rules=[long, {"contains": marker(7), "fault": "bad_request", "times": 1}])
    job = (client := site.client()).submit(JOB, rows_of(200, 200))
    assert job.wait(PATIENCE).rows == (200, 199, 1)
    eventually(lambda: folder.objects("ended"))
    job.retry()
    assert_exact(job.wait(PATIENCE).to_json(), provider.bill())
    site.fanfold("results", job.id, "--out", "out.jsonl", "--keep", "pad")
    lines = read_lines(site.folder / "out.jsonl")
    assert [(line["id"], line["output"].split()[0]) for line in lines] == expected(200)
    assert len(lines[3]["output"]) > 60_000
    assert words(199, 200) in json.dumps(lines[199])
    assert sum(line["consumedUsage"]["totalTokens"] for line in lines) == provider.bill().total_tokens

    with Server(site) as server:
        row = server.read(f"/v1/jobs/{job.id}/rows/150")
        assert (row["output"], row["input"]["pad"], len(row["attempts"])) == (marker(150), words(150, 200), 1)

    again = client.submit(JOB, rows_of(200, 200)[:5])
    assert again.wait(PATIENCE).metadata["cacheHits"] == 5
    assert answers(again)[3][1] == lines[3]["output"]
    for each in (job, again):
        each.delete()
    assert not folder.objects()


def test_a_job_with_steps_reads_and_retries_from_packed_rows_and_archived_answers(site, folder, provider):
    site.start_workers(1)
    steps = [{"name": "label", "prompt": "Label.", "pack": 5}, {"name": "short", "prompt": "Shorten."}]
    provider.configure(rules=[{"contains": ["Shorten.", marker(7)], "fault": "bad_request", "times": 1}])
    job = site.client().submit({"model": MODEL, "steps": steps}, rows_of(150, 200), cache=False)
    assert job.wait(PATIENCE).rows == (150, 149, 1)
    eventually(lambda: len(folder.objects("records")) == 2)
    before = provider.bill().requests
    job.retry()
    assert_exact(job.wait(PATIENCE).to_json(), provider.bill())
    assert provider.bill().requests == before + 1
    assert answers(job) == expected(150)
    assert [(each.id, each.output) for each in job.results(step="label")] == expected(150)
    assert sum(each.consumed_usage.total_tokens for each in job.results()) == provider.bill().total_tokens


def test_lost_shared_answers_fail_their_records_and_a_retry_asks_again(embedded, tmp_path, provider):
    folder = Folder(tmp_path / "objects")
    embedded.set(blob_url=folder.path)
    provider.configure(rules=[{"text": "{markers} " + words(0, 40_000)}])
    provider.hold(after=1)
    job = embedded.client().submit(JOB | {"dedupe": True}, rows_of(2, 0), cache=False, concurrency=1)
    eventually(lambda: any(path.stat().st_size for path in folder.objects("other")))
    provider.wait_for(held=1)
    folder.objects("other")[0].unlink()
    provider.release()
    assert [(each["kind"], each["count"]) for each in job.wait(PATIENCE).errors] == [(codec.LOST_OBJECT, 1)]
    job.retry()
    assert job.wait(PATIENCE).rows == (2, 2, 0)


def test_a_batch_job_keeps_its_large_requests_and_replies_there(site, folder, provider):
    site.start_workers(1)
    provider.configure(rules=[{"text": "{markers} " + words(0, 40_000)}])
    rows = [{"id": f"doc-{number}", "text": f"{marker(number)} {words(number, 40_000)}"} for number in range(3)]
    job = site.client().submit(JOB, rows, batch=True)
    provider.wait_for(batches=1)
    provider.finish_batches()
    assert job.wait(PATIENCE).rows == (3, 3, 0)
    assert [(name, output.split()[0]) for name, output in answers(job)] == expected(3)
    assert len(folder.objects("other")) >= 6


def test_in_an_outage_the_job_waits_says_why_and_loses_no_answer(site, folder, provider):
    site.start_workers(1, concurrency=2)
    provider.configure(rules=[{"text": "{markers} " + words(0, 40_000)}])
    provider.hold()
    job = site.client().submit(JOB, rows_of(16, 200_000), cache=False, concurrency=2)
    provider.wait_for(held=2)
    folder.leave()
    provider.release()
    status = eventually(lambda: "object store" in (found := job.status()).waiting_for and found.rows.ok >= 2 and found)
    assert (status.status, status.rows.failed) == ("running", 0)
    assert str(folder.path) in status.metadata["note"]
    assert "object store" in site.fanfold("status", job.id).stdout
    folder.come_back()
    assert_exact(job.wait(PATIENCE).to_json(), provider.bill())
    assert [(name, output.split()[0]) for name, output in answers(job)] == expected(16)


def test_lost_inputs_fail_their_rows_until_they_are_restored_and_lost_outcomes_are_shown(site, folder, provider):
    site.start_workers(1, concurrency=1)
    provider.hold()
    job = site.client().submit(JOB, rows_of(30, 200_000), cache=False, concurrency=1)
    provider.wait_for(held=1)
    last = max(folder.objects("inputs"), key=lambda path: int(path.name.split(".")[1]))
    first, saved = int(last.name.split(".")[1]), last.read_bytes()
    last.unlink()
    provider.configure(rules=[{"text": "{markers} " + words(0, 2000)}])
    provider.release()
    status = job.wait(PATIENCE)
    [error] = status.errors
    assert (error["kind"], error["count"], provider.bill().requests) == (codec.LOST_OBJECT, 30 - first, first)
    assert last.name in error["message"]
    last.write_bytes(saved)
    eventually(lambda: folder.objects("ended"))
    job.retry()
    assert job.wait(PATIENCE).rows == (30, 30, 0)

    for path in folder.objects("ended"):
        path.write_bytes(b"damaged")
    site.fanfold("results", job.id, "--out", "out.jsonl", expect=None)
    line = read_lines(site.folder / "out.jsonl")[0]
    assert (line["id"], line["status"], line["output"]) == ("doc-0", "failed", None)
    assert "is corrupt" in line["error"]


def test_a_lost_reply_fails_its_row_and_is_asked_for_again_only_by_a_retry(embedded, tmp_path, provider):
    folder = Folder(tmp_path / "objects")
    embedded.set(blob_url=folder.path)
    steps = [{"name": "long", "prompt": "Expand."}, {"prompt": "Shorten."}]
    failing = {"contains": "Shorten.", "fault": "bad_request", "times": 1}
    provider.configure(rules=[failing, {"contains": "Expand.", "text": words(0, 40_000)}])
    job = embedded.client().submit({"model": MODEL, "steps": steps}, rows_of(1, 0), cache=False)
    assert job.wait(PATIENCE).rows.failed
    [reply] = folder.objects("journal")
    reply.unlink()
    job.retry()
    assert ([each["kind"] for each in job.wait(PATIENCE).errors], provider.bill().requests) == ([codec.LOST_OBJECT], 2)
    job.retry()
    assert (job.wait(PATIENCE).rows.ok, provider.bill().requests) == (1, 4)


def test_processes_without_the_fleets_object_store_are_told_and_take_no_row(cluster, tmp_path):
    early = cluster.worker()
    folder, other = Folder(tmp_path / "objects"), Folder(tmp_path / "other")
    cluster.set(blob_url=folder.path)
    job = cluster.client().submit(JOB, rows_of(3, 20_000))
    late = [cluster.worker(wait=False, env={"FANFOLD_BLOB_URL": url}) for url in ("", str(other.path))]
    late += [cluster.start("schedule", "run", env={"FANFOLD_BLOB_URL": url}) for url in ("", str(other.path))]
    for worker in (early, *late):
        assert worker.wait().returncode
        assert str(folder.path) in worker.stderr and "FANFOLD_BLOB_URL" in worker.stderr
        assert "Traceback" not in worker.stderr
    cluster.worker()
    assert job.wait(PATIENCE).rows == (3, 3, 0)


@pytest.mark.full
def test_replies_in_objects_are_not_paid_for_again_when_the_promoted_replica_lacks_their_references(tmp_path, provider):
    folder = Folder(tmp_path / "objects")
    with BehindOneAddress(tmp_path) as pair, Site(tmp_path, provider, pair, blob_url=folder.path) as site:
        site.worker(concurrency=4)
        provider.configure(rules=[{"text": "{markers} " + words(0, 40_000)}])
        provider.hold()
        job = site.client().submit(JOB, rows_of(60, 2000), cache=False)
        provider.wait_for(held=4)
        pair.catch_up()
        pair.hold_replica()
        provider.release()
        job.wait(PATIENCE)
        eventually(lambda: pair.client.hget(f"{site.namespace}:records:{OBJECT_JOBS}", job.id) == PACKED)

        pair.kill_primary()

        assert_exact(job.wait(PATIENCE).to_json(), provider.bill())
        assert "is saved again" in site.workers[0].stderr
        assert [(name, output.split()[0]) for name, output in answers(job)] == expected(60)


def test_a_job_too_large_for_redis_fits_with_an_object_store(tmp_path, provider):
    with RedisServer(tmp_path, maxmemory="8mb") as redis, Site(tmp_path, provider, redis) as site:
        arguments = "run", site.job(), write_rows(site, 100, 200_000), "--json"
        assert "FANFOLD_BLOB_URL" in site.fanfold(*arguments, expect=2).stderr
        site.set(blob_url=Folder(tmp_path / "objects").path)
        many = site.rows(20_000, "many.jsonl")
        for job in (site.job("shared.json", dedupe=True), many), (site.job(), many, "--batch"):
            assert "can be spared" in site.fanfold("run", *job, expect=2).stderr
        site.worker()
        assert site.fanfold(*arguments).json["rows"]["ok"] == 100


@pytest.mark.full
def test_an_s3_server_that_goes_away_and_keys_that_reach_no_message(cluster, provider):
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    server.port = server.get_host_and_port()[1]
    keys = {"aws_access_key_id": "hush-id", "aws_secret_access_key": "hush-key"}
    s3 = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{server.port}", region_name="us-east-1", **keys)
    with Proxy(server) as proxy:
        cluster.env = {name: value for name, value in cluster.env.items() if not name.startswith("AWS_")}
        cluster.env |= {name.upper(): value for name, value in keys.items()} | {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{proxy.port}",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }
        # Every moto server of a process shares its buckets, so no other test may use this name.
        cluster.set(blob_url="s3://objects/fanfold")
        refused = cluster.worker(wait=False).wait(2)
        assert "s3://objects/fanfold: NoSuchBucket" in refused.stderr
        s3.create_bucket(Bucket="objects")
        worker = cluster.worker(concurrency=2)
        provider.configure(rules=[{"text": "{markers} " + words(0, 40_000)}])
        provider.hold()
        run = cluster.start("run", cluster.job(), write_rows(cluster, 16, 200_000), "--json", "--out", "out.jsonl")
        provider.wait_for(held=2)
        server.stop()
        provider.release()
        worker.wait_for("Jobs wait until it is back")
        server = ThreadedMotoServer("127.0.0.1", server.port, verbose=False)
        server.start()
        assert_exact(run.wait(0).json, provider.bill())
        assert [
            (line["id"], line["output"].split()[0]) for line in read_lines(cluster.folder / "out.jsonl")
        ] == expected(16)
        deleted = cluster.fanfold("delete", run.json["id"])
        names = {each["Key"].rpartition("/")[2] for each in s3.list_objects_v2(Bucket="objects")["Contents"]}
        assert names == {"marker", "probe"}
        for process in (refused, worker.signal().wait(0), run, deleted):
            assert "hush" not in process.stderr and "Unclosed" not in process.stderr, str(process)
    server.stop()
