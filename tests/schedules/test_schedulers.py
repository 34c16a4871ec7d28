"""Several schedulers on one Redis, which are killed or frozen."""

import asyncio
import itertools
import signal

import pytest

from fanfold.client.connection import AsyncClient
from fanfold.store.operations import READS
from tests.harness import RedisServer, Site, eventually, marker, read_lines
from tests.schedules.bench import HOUR, Bench, Clock, instant


def test_two_schedulers_start_one_job_a_slot_also_when_one_is_killed(cluster, provider):
    schedulers = [cluster.start("schedule", "run") for _ in range(2)]
    cluster.worker()
    for scheduler in schedulers:
        scheduler.wait_for("Scheduler ready")
    cluster.write("inbox/1.md", marker(1))
    job, client = cluster.job(), cluster.client()
    cluster.fanfold("schedule", "add", "all", cluster.job("echo.json", model="echo"), "--every", "4s")
    cluster.fanfold("schedule", "add", "new", job, "inbox", "--every", "1s", "--only-new", "--out", "{job}.jsonl")

    def started(name):
        return [each for each in client.jobs() if each.metadata["name"] == name]

    eventually(lambda: len(started("all")) >= 2 and started("new"))
    schedulers.sort(key=lambda scheduler: scheduler.stderr.count("Started job"))
    schedulers[1].kill()
    cluster.write("2.md", marker(2)).rename(cluster.folder / "inbox/2.md")
    count = len(started("all"))
    eventually(lambda: len(started("all")) > count and len(list(cluster.folder.glob("*.jsonl"))) == 2)
    cluster.fanfold("schedule", "pause", "all")

    def settled():
        found = cluster.fanfold("schedule", "list", "--json").json
        return not any(each["runs"] for each in found) and found

    every, new = eventually(settled)
    jobs = [each["id"] for each in cluster.fanfold("jobs", "--json").json if each["metadata"]["name"] == "all"]
    slots = [instant(result["slot"]) for result in every["recentResults"]]
    assert [result["job"] for result in every["recentResults"]] == jobs[:10]
    assert len(set(slots)) == len(slots) >= 3
    assert {slot % 4 for slot in slots} == {0}
    assert [call.reply for call in provider.requests()] == [marker(1), marker(2)]
    latest = next(result for result in new["recentResults"] if result["job"])
    assert [line["id"] for line in read_lines(latest["out"])] == ["inbox/2.md"]
    assert "Scheduler stopped" in schedulers[0].signal(signal.SIGTERM).wait(0).stderr


class Freeze:
    """Stops a client dead just before its nth write, as a kill does, and can let it go on unaware."""

    def __init__(self, store, nth):
        self.reached, self.thawed = asyncio.Event(), asyncio.Event()
        commit, writes = store._commit, itertools.count(1)

        async def one_by_one(operations):
            results = []
            for operation in operations:
                if operation[0] not in {*READS, "take_turn", "reap"} and next(writes) == nth:
                    self.reached.set()
                    await self.thawed.wait()
                results += await commit([operation])
            return results

        store._commit = one_by_one


async def test_a_scheduler_stopped_before_any_of_its_writes_leaves_one_job_and_its_output(cluster, provider):
    cluster.worker()
    cluster.set(lease_seconds=0.2)
    job, rows = cluster.job(), cluster.rows(2)
    for nth in itertools.count(1):
        provider.reset(rules=[{"contains": marker(1), "fault": "bad_request"}])
        out, clock = cluster.folder / f"{nth}.jsonl", Clock()
        with cluster.environment():
            doomed, survivor = Bench(AsyncClient(), clock), Bench(AsyncClient(), clock)
        async with doomed.client, survivor.client:
            await survivor.schedules.add("s", job, [rows], every="1h", only_new=True, out=out)
            freeze = Freeze(doomed.client._store, nth)
            running, frozen = asyncio.create_task(doomed.next_slot()), asyncio.create_task(freeze.reached.wait())
            await asyncio.wait([running, frozen], return_when=asyncio.FIRST_COMPLETED)
            frozen.cancel()

            await survivor.until(lambda schedule: schedule["lastResult"])
            assert [line["status"] for line in read_lines(out)] == ["ok", "failed"]
            freeze.thawed.set()
            await running
            [only] = await survivor.client.jobs()
            assert provider.bill().requests == 2, nth

            # The good row was entered as seen, and the bad one's failure was counted once.
            for _ in range(3):
                await survivor.next_slot(HOUR)
            assert provider.bill().requests == 4, nth
            for each in await survivor.client.jobs():
                await survivor.client.job(each.id).delete()
            assert (await survivor.schedules.remove("s"))["recentResults"][-1]["job"] == only.id
        if not freeze.reached.is_set():
            break
    assert nth > 10
    assert not cluster.redis.client.keys(f"{cluster.namespace}:records:s*")


def test_the_commands_say_what_is_wrong_and_what_will_happen(cluster):
    job = cluster.job()
    refused = cluster.fanfold("schedule", "add", "s", job, "--cron", "0 2 * * *", "--timezone", "Berlin", expect=2)
    assert "Europe/Berlin" in refused.stderr
    added = cluster.fanfold("schedule", "add", "night", job, cluster.rows(1), "--cron", "0 2 1 1 *")
    assert "No scheduler is running" in added.stderr
    assert "Did you mean 'night'" in cluster.fanfold("schedule", "trigger", "nigth", expect=2).stderr
    (cluster.folder / "rows.jsonl").unlink()
    cluster.fanfold("schedule", "trigger", "night")
    cluster.start("schedule", "run").wait_for("Run ended")
    listed = cluster.fanfold("schedule", "list")
    assert not listed.stderr
    for text in ("-01-01T02:00:00+00:00", "failed", "rows.jsonl: no such file"):
        assert text in listed.stdout


@pytest.mark.full
def test_a_job_that_ends_while_no_scheduler_runs_is_written_later_and_redis_may_restart(tmp_path, provider):
    with RedisServer(tmp_path, appendfsync="always") as redis, Site(tmp_path, provider, redis) as site:
        site.fanfold("schedule", "add", "s", site.job(), site.rows(2), "--cron", "@yearly", "--out", "out.jsonl")
        site.fanfold("schedule", "trigger", "s")
        site.start("schedule", "run").wait_for("Started job").kill()
        site.worker()
        site.fanfold("wait", site.client().jobs()[0].id)
        assert not (tmp_path / "out.jsonl").exists()
        scheduler = site.start("schedule", "run").wait_for("Run ended: succeeded")
        assert (len(read_lines(tmp_path / "out.jsonl")), provider.bill().requests) == (2, 2)

        redis.kill()
        scheduler.wait_for("Cannot reach Redis")
        redis.start()
        site.fanfold("schedule", "trigger", "s")
        scheduler.wait_for("Run ended: succeeded", 2)
        redis.kill()
        scheduler.wait_for("Cannot reach Redis", 2).signal().wait(0)
