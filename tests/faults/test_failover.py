"""A primary that is replaced by its replica, under jobs with steps."""

import time

import pytest

from tests.faults.chaos_jobs import CALL_USAGE, Job
from tests.faults.replicated import BehindOneAddress, WithSentinels, await_heartbeats
from tests.faults.support import PLUGINS, submit
from tests.harness import MODEL, RedisServer, Site, eventually, marker

SLOTS, LEASE = 8, 10
full = pytest.mark.full


def stock_sentinels(folder):
    return WithSentinels(folder, hurried=False, down_after=2000)


@pytest.mark.parametrize(
    ("setup", "fault", "seconds_behind"),
    [
        (BehindOneAddress, "switch_over", 0),
        (WithSentinels, "kill_primary", 1),
        pytest.param(BehindOneAddress, "freeze_primary", 0, marks=full),
        pytest.param(BehindOneAddress, "kill_primary", 10, marks=full),
        pytest.param(stock_sentinels, "switch_over", 0, marks=full),
        pytest.param(stock_sentinels, "kill_primary", 10, marks=full),
    ],
)
def test_jobs_end_whole_with_an_exact_bill_through_a_failover(tmp_path, provider, setup, fault, seconds_behind):
    with setup(tmp_path) as pair, Site(tmp_path, provider, pair) as site:
        workers, client = site.start_workers(2, concurrency=SLOTS), site.client()
        provider.reset(delay=(0.01, 0.05), usage=CALL_USAGE)
        provider.hold(after=20)
        jobs = [Job(client, workflow, 1) for workflow in ("steps", "shared", "concat")]
        waiting = site.start("wait", jobs[0].handle.id, "--json")
        provider.wait_for(held=1)
        pair.catch_up()
        if seconds_behind:
            pair.hold_replica()
        before = provider.bill().requests
        provider.release()
        provider.hold(after=170)
        provider.wait_for(requests=before + 170, held=1)
        time.sleep(seconds_behind)
        provider.release(SLOTS)

        getattr(pair, fault)()
        seconds = await_heartbeats(site, workers, LEASE)
        provider.release()

        assert waiting.wait(0).json["status"] == "succeeded"
        for job in jobs:
            assert job.finish() == 0
            job.check_rows()
            job.await_exact_bill(provider)
        repeats = provider.bill().paid_repeats
        print(f"Workers moved in {seconds:.1f} s. Of {provider.bill().billed} calls, {repeats} were paid repeats.")
        assert repeats <= 2 * SLOTS
        if seconds_behind:
            assert any("is saved again" in worker.stderr for worker in workers)

        # Every worker takes slices from the new primary, where their chords are counted.
        pair.client.config_resetstat()
        provider.hold()
        later = submit(client, range(1000, 1060))
        for worker in workers:
            provider.wait_for(held=SLOTS, key=worker.key)
        provider.release()
        assert later.wait().rows.ok == 60
        eventually(lambda: "cmdstat_exec" in pair.client.info("commandstats"))
        assert not any("Traceback" in process.stderr for process in (*workers, waiting))


@full
def test_an_idle_worker_quietly_waits_out_an_address_that_lags_behind_the_failover(tmp_path, provider):
    with BehindOneAddress(tmp_path) as pair, Site(tmp_path, provider, pair) as site:
        worker, client = site.worker(), site.client()
        submit(client, 1).wait()
        pair.catch_up()

        pair.switch_over_slowly()

        assert submit(client, [1, 2]).wait().rows.ok == 2
        assert "it is a replica" in worker.stderr
        assert "Traceback" not in worker.stderr


def test_a_client_that_starts_during_a_failover_waits_for_the_sentinels(tmp_path, provider):
    with WithSentinels(tmp_path) as pair, Site(tmp_path, provider, pair) as site:
        job = submit(site.client(), 1)
        pair.catch_up()

        pair.primary.kill()

        assert site.client().job(job.id).status().rows.total == 1


def test_a_wait_that_begins_while_redis_is_away_waits(tmp_path, provider):
    with RedisServer(tmp_path) as server, Site(tmp_path, provider, server) as site:
        job = submit(site.client(), 1)
        server.kill()

        with pytest.raises(TimeoutError):
            job.wait(0.5)


def test_a_worker_that_stops_says_what_its_replica_lacks(tmp_path, provider):
    with WithSentinels(tmp_path) as pair, Site(tmp_path, provider, pair) as site:
        worker, client = site.worker(), site.client()
        submit(client, 3).wait()
        assert "lacks" not in worker.signal().wait(0).stderr

        worker = site.worker()
        pair.hold_replica()
        submit(client, range(3, 8)).wait()
        assert "A replica lacks the last 5 calls" in worker.signal().wait(0).stderr


def test_a_row_that_stumbles_over_what_redis_has_lost_runs_again_and_reports_nothing(tmp_path, provider):
    with BehindOneAddress(tmp_path) as pair, Site(tmp_path, provider, pair, plugins=PLUGINS / "noting.py") as site:
        worker = site.worker()
        provider.hold()
        job = site.client().submit({"model": MODEL, "workflow": "noting"}, [{"text": marker(1)}])
        provider.wait_for(held=1)
        pair.catch_up()
        pair.hold_replica()
        provider.release()
        worker.wait_for("noted")

        pair.kill_primary()

        assert job.wait().rows.ok == 1
        assert "Traceback" not in worker.stderr
