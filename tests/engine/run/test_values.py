"""What a workflow hands to the engine."""

import asyncio
import threading
from pathlib import Path

import pytest

import fanfold
from tests.faults.support import assert_exact, submit
from tests.harness import MODEL, marker


@pytest.fixture
def client(site):
    site.set(plugins=Path(__file__).with_name("plugin.py"))
    site.start_workers(1)
    return site.client()


def test_a_maps_values_arrive_as_they_were_or_are_named_at_any_size(client):
    sizes = [{"size": 16}, {"size": 17}]

    typed = client.submit({"workflow": "typed_map"}, sizes)
    unstorable = client.submit({"workflow": "unstorable_map"}, sizes)

    typed.wait(), unstorable.wait()
    assert [result.output for result in typed.results()] == ["16", "17"]
    for result, last in zip(unstorable.results(), (15, 16), strict=True):
        assert f"rows[{last}]['handle'] is a object, which cannot be stored" in result.error


def test_a_bad_limit_fails_its_own_rows_and_no_others(client, provider):
    neighbour = submit(client, 40)
    rows = [{"text": marker(f"own-{n}"), "most": most} for n, most in enumerate([2, None, "2", 1.5, -1, [], 2])]

    job = client.submit({"workflow": "limited", "model": MODEL}, rows)

    assert (job.wait().rows, neighbour.wait().rows) == ((7, 2, 5), (40, 40, 0))
    assert all("limits['crm'] must be a whole number" in each.error for each in job.results() if each.error)
    assert job.status().metadata["inFlight"] == 0
    both = (job.status().consumed_usage + neighbour.status().consumed_usage).to_json()
    assert_exact({"consumedUsage": both, "unknownAttempts": 0}, provider.bill())


def test_direct_calls_share_a_providers_limit_across_tasks_and_threads(embedded, provider):
    embedded.settings_file.write_text("[providers.openai]\nconcurrency = 2\n")
    provider.configure(delay=0.02)

    async def calls(first):
        gathered = (fanfold.default_process(MODEL, marker(number), {}) for number in range(first, first + 15))
        await asyncio.gather(*gathered)

    threads = [threading.Thread(target=asyncio.run, args=[calls(first)]) for first in (0, 15)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()

    assert (provider.bill().requests, provider.bill().peak_in_flight) == (30, 2)
