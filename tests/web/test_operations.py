import signal
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

import fanfold
from fanfold.web import idempotency
from fanfold.web.idempotency import KEY_LIFE_SECONDS, IdempotencyKey, forget_old_keys
from tests.harness import RedisServer, Site, eventually, marker
from tests.web.serving import JOB, Server, refused, rows

PRICED = '[providers.openai.models."priced"]\nprices = {input = 1000, output = 2000}\n'


def metric(server, name, **labels):
    samples = (
        each for family in text_string_to_metric_families(server.get("/metrics").text) for each in family.samples
    )
    return sum(each.value for each in samples if each.name == name and each.labels.items() >= labels.items())


def health(server, path="/healthz/progress"):
    answer = server.bare("GET", path)
    return answer.status_code, answer.json()["status"]


def test_metrics_and_health_follow_the_work(site, provider):
    site.write("fanfold.toml", PRICED)
    provider.configure(rules=[{"contains": marker(0), "fault": "bad_request"}])
    provider.hold()
    with Server(site, "--stall-seconds", 0.3) as server:
        assert health(server) == (200, "ok")
        job_id = server.submit(rows=rows(10), concurrency=3, model="openai/priced")
        assert metric(server, "fanfold_backlog_rows") >= 9
        if site.redis:
            eventually(lambda: health(server) == (503, "no workers"))
            site.start_workers(1)
        provider.wait_for(held=3)
        eventually(lambda: metric(server, "fanfold_calls_in_flight") == 3)
        assert [worker["inFlight"] for worker in server.read("/v1/workers")["workers"]] == [3]
        eventually(lambda: health(server) == (503, "stalled"))
        assert health(server, "/healthz") == (200, "ok")
        assert metric(server, "fanfold_stalled_seconds") > 0

        provider.release()
        job = server.finish(job_id)
        eventually(lambda: metric(server, "fanfold_attempts_total") == 10)
        assert metric(server, "fanfold_attempts_total", model="openai/priced", result="ok") == 9
        assert metric(server, "fanfold_attempt_seconds_bucket", le="+Inf") == 10
        assert metric(server, "fanfold_tokens_total", kind="prompt") == provider.bill().usage["promptTokens"]
        assert 0 < metric(server, "fanfold_cost_dollars_total") == pytest.approx(job["cost"])
        assert (metric(server, "fanfold_backlog_rows"), health(server)) == (0, (200, "ok"))


def test_what_batches_spend_is_in_the_metrics(site, provider):
    site.write("fanfold.toml", PRICED)
    site.start_workers(1)
    with Server(site) as server:
        job = server.finish(server.submit(rows=rows(5), model="openai/priced", batch=True))

        eventually(lambda: metric(server, "fanfold_attempts_total", result="ok") == 5)
        bill = provider.bill()
        assert (bill.requests, metric(server, "fanfold_tokens_total", kind="prompt")) == (0, bill.usage["promptTokens"])
        assert 0 < metric(server, "fanfold_cost_dollars_total") == pytest.approx(job["cost"])


def test_the_server_outlives_its_redis(tmp_path, provider):
    with RedisServer(tmp_path) as redis, Site(tmp_path, provider, redis) as site, Server(site) as server:
        redis.kill()
        assert health(server, "/healthz") == health(server) == (503, "store unreachable")
        assert "Cannot reach Redis" in refused(server.post("/v1/jobs", json={"job": JOB}), 503)
        redis.start()
        eventually(lambda: health(server, "/healthz") == (200, "ok"))
        assert server.job_count() == 0
        assert server.process.signal().wait().returncode == 0


def test_a_stopped_server_saves_its_calls_in_flight_and_goes_on_with_its_own_jobs_only(embedded, provider):
    embedded.set(grace_seconds=600)
    provider.hold()
    command = embedded.start("run", embedded.job(), embedded.rows([99]))
    provider.wait_for(held=1)
    interrupted = command.job_id
    command.kill()
    provider.reset()
    provider.hold(after=4)
    with Server(embedded) as server:
        job_id = server.submit(rows=rows(20), concurrency=2)
        provider.wait_for(held=2)
        server.process.signal().wait_for("Stopping")
        provider.release()
        server.process.wait(expect=0)
    assert provider.bill().requests < 20

    with Server(embedded) as server:
        job = server.finish(job_id)
        bill = provider.bill()
        assert (job["rows"]["ok"], job["unknownAttempts"], job["consumedUsage"]) == (20, 0, bill.usage)
        assert bill.requests == 20
        assert server.read(f"/v1/jobs/{interrupted}")["waitingFor"] == ["no workers"]
        server.control(interrupted, "resume")
        assert server.finish(interrupted)["output"] == marker(99)

        provider.hold()
        server.submit(rows=rows(1, 50))
        provider.wait_for(held=1)
        server.process.signal(signal.SIGINT).wait_for("Stopping").signal(signal.SIGINT)
        server.process.wait(expect=0)


def test_a_port_in_use_is_explained(server):
    port = server.url.rpartition(":")[2]
    assert "Choose another --host or --port" in server.site.fanfold("serve", "--port", port, expect=2).stderr


async def test_a_key_is_free_again_when_its_server_died_or_its_day_is_over(embedded, monkeypatch):
    client, now = fanfold.AsyncClient(), time.time()
    first, second = (IdempotencyKey(client, "key", "body") for _ in range(2))
    assert await first.earlier_job() is await second.earlier_job() is None
    assert await first.take("neversealed")
    assert not await second.take("another")

    monkeypatch.setattr(idempotency.time, "time", lambda: now + 100)
    assert await second.earlier_job() is None
    assert await second.take("another")
    await forget_old_keys(client)
    assert await client.records("idempotency").get(first.name)

    monkeypatch.setattr(idempotency.time, "time", lambda: now + 200 + KEY_LIFE_SECONDS)
    assert await IdempotencyKey(client, "key", "another body").earlier_job() is None
    await forget_old_keys(client)
    assert not await client.records("idempotency").get(first.name)
    await client.close()
