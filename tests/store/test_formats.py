"""What an earlier release stored opens whole, and what a later one stored is left alone."""

import contextlib
import sqlite3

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
