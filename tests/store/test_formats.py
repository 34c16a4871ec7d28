"""What an earlier release stored opens whole, and what a later one stored is left alone."""

import contextlib
import fcntl
import sqlite3
import time

import pytest

from fanfold.store.types import FORMAT_VERSION
from tests.harness import marker, read_lines
from tests.store.format_samples import PARTS, PLUGIN, restore


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_kept_sample_opens_and_goes_on_without_paying_again(site, provider, version):
    restore(site, version)
    site.set(plugins=site.write("plugin.py", PLUGIN), retention_days=1e6, cache_days=1e6)
    site.start_workers(1)

    paused, finished = site.client().jobs()
    assert (paused.status, tuple(paused.rows), finished.status) == ("paused", (3, 1, 1), "succeeded")
    assert [result.output for result in site.client().job(finished.id).results()] == [marker("finished")]

    site.fanfold("resume", paused.id, "--tool-results", site.write("results.json", '{"call": "seen"}'), expect=3)
    status = site.fanfold("retry", paused.id, "--out", "out.jsonl", "--json").json

    outputs = [line["output"].split() for line in read_lines(site.folder / "out.jsonl")]
    assert outputs == [[marker(0), "none"], [marker(1), *PARTS, "none"], [marker(2), "seen"]]
    assert [request.markers for request in provider.requests()] == [[PARTS[7]]]
    assert status["consumedUsage"]["totalTokens"] == paused.consumed_usage.total_tokens + provider.bill().total_tokens


def test_a_newer_format_is_refused_and_not_touched(site, provider):
    restore(site, FORMAT_VERSION)
    database = site.folder / "home/fanfold.db"
    if site.redis:
        site.redis.client.set(f"{site.namespace}:format", FORMAT_VERSION + 1)
    else:
        with contextlib.closing(sqlite3.connect(database)) as connection:
            connection.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    content = site.keys if site.redis else database.read_bytes
    before = content()

    for command in (["run", site.job(), site.rows(1)], *[["worker"]] * bool(site.redis)):
        assert f"format version {FORMAT_VERSION + 1}" in site.fanfold(*command, expect=2).stderr

    assert (content(), provider.bill().requests) == (before, 0)


def test_an_upgrade_waits_for_the_last_older_process_and_then_shuts_older_ones_out(site):
    restore(site, 1)
    site.set(plugins=site.write("plugin.py", PLUGIN), retention_days=1e6, cache_days=1e6)
    database, leases = site.folder / "home/fanfold.db", site.folder / "home/leases"
    with contextlib.ExitStack() as older:
        if site.redis:
            site.redis.client.zadd(f"{site.namespace}:leases", {"older": time.time() + 600})
            site.redis.client.hset(f"{site.namespace}:reports", "older", b"\x80")
            older.callback(site.redis.client.zrem, f"{site.namespace}:leases", "older")
        else:
            connection = sqlite3.connect(database, isolation_level=None)
            connection.execute("INSERT INTO leases VALUES ('older', x'80')")
            leases.mkdir(exist_ok=True)
            fcntl.flock(older.enter_context((leases / "older").open("wb")), fcntl.LOCK_EX)

        def version():
            if site.redis:
                return int(site.redis.client.get(f"{site.namespace}:format"))
            return connection.execute("PRAGMA user_version").fetchone()[0]

        newer = site.worker(wait=False) if site.redis else site.start("run", site.job(), site.rows(1))
        newer.wait_for("older fanfold is at work")
        assert version() == 1

    newer.wait_for("Worker ready") if site.redis else newer.wait(0)
    assert version() == 2
    if not site.redis:
        # Format 1 writes a job back whole. On Redis its script reads the version at every commit.
        columns = [each[0] for each in connection.execute("SELECT * FROM jobs").description]
        with contextlib.closing(connection), pytest.raises(sqlite3.OperationalError, match="generated column"):
            connection.execute(f"UPDATE jobs SET {', '.join(f'{name} = {name}' for name in columns)}")
