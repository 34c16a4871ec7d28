"""A provider that is down, in whole or in part."""

import re

import pytest

from tests.faults.support import assert_exact, submit
from tests.harness import eventually, marker
from tests.provider import Provider

ONE_ATTEMPT = {"retry": {"attempts": 1}}
TWO_ATTEMPTS = {"retry": {"attempts": 2}}


def break_down(provider, how):
    if how == "refused connections":
        provider.stop_listening()
    else:
        provider.configure(rules=[{"status": 503}])


def mend(provider):
    provider.configure(rules=[])
    provider.listen()


@pytest.mark.parametrize("how", ["refused connections", "503"])
def test_an_outage_is_waited_out_with_probes_and_uses_up_no_attempts(site, provider, how):
    break_down(provider, how)
    site.start_workers(1)
    job = submit(site.client(), 200, TWO_ATTEMPTS, concurrency=16)

    eventually(lambda: "provider outage" in job.status().waiting_for)
    attempts = job.status().metadata["attempts"]
    eventually(lambda: job.status().metadata["attempts"] >= attempts + 1)
    assert job.status().metadata["attempts"] < 60
    mend(provider)

    status = job.wait()
    assert status.rows == (200, 200, 0)
    assert_exact(status.to_json(), provider.bill())


@pytest.mark.parametrize(("how", "most_failed"), [("refused connections", 0), ("503", 200)])
def test_an_outage_past_the_limit_pauses_the_job(embedded, provider, how, most_failed):
    embedded.set(outage_seconds=1)
    break_down(provider, how)
    job = submit(embedded.client(), 300, TWO_ATTEMPTS, concurrency=16)

    paused = job.wait()
    assert paused.status == "paused"
    assert paused.rows.failed <= most_failed
    mend(provider)
    job.retry()

    assert job.wait().rows.ok == 300


def test_a_row_that_always_meets_a_server_error_fails_alone(embedded, provider):
    provider.configure(rules=[{"contains": marker(3), "status": 500}])

    status = submit(embedded.client(), 10, TWO_ATTEMPTS).wait()

    assert (status.rows, provider.bill().requests) == ((10, 9, 1), 11)


@pytest.fixture(scope="module")
def second_provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def servers(embedded, provider, second_provider):
    second_provider.reset()
    urls = [provider.openai_url, second_provider.openai_url]
    embedded.write("fanfold.toml", f'[providers.fleet]\nbase_url = {urls}\nkey_env = "OPENAI_API_KEY"')
    return provider, second_provider


def test_each_attempt_goes_to_the_server_with_the_fewest_calls_in_flight(embedded, servers):
    stuck, quick = servers
    stuck.hold()

    job = submit(embedded.client(), 100, {"model": "fleet/test"}, concurrency=8)

    quick.wait_for(good=95)
    assert 1 <= stuck.bill().requests <= 5
    stuck.release()
    assert job.wait().rows.ok == 100


@pytest.mark.parametrize("how", ["refused connections", "503"])
def test_a_failing_server_is_set_aside_at_no_cost_to_rows_and_used_again_once_mended(embedded, servers, how):
    failing, healthy = servers
    break_down(failing, how)
    client = embedded.client()
    healthy.configure(delay=0.05)

    job = submit(client, 5000, {"model": "fleet/test", **ONE_ATTEMPT}, concurrency=8)
    healthy.wait_for(good=100)
    assert failing.bill().requests < 40
    mend(failing)
    failing.wait_for(good=50)

    job.cancel()
    assert job.wait().rows.failed == 0


def test_a_lone_row_leaves_a_failing_server_but_fails_if_all_refuse_it(embedded, servers):
    break_down(servers[0], "503")
    servers[1].configure(rules=[{"contains": marker(1), "status": 500}])
    client = embedded.client()

    assert submit(client, [0], {"model": "fleet/test", **ONE_ATTEMPT}).wait().rows.ok == 1
    assert submit(client, [1], {"model": "fleet/test", **TWO_ATTEMPTS}).wait().rows.failed == 1


@pytest.mark.parametrize("fault", [{"models": ["other"]}, {"keys": ["other"]}])
def test_a_server_that_is_set_up_wrongly_pauses_the_job_only_if_all_are(embedded, servers, fault):
    client = embedded.client()
    servers[0].configure(**fault)
    assert submit(client, 50, {"model": "fleet/test", **ONE_ATTEMPT}).wait().rows.ok == 50

    servers[1].configure(**fault)
    status = submit(client, range(50, 100), {"model": "fleet/test", **ONE_ATTEMPT}).wait()
    assert (status.status, status.rows.failed) == ("paused", 0)


def test_the_order_of_the_servers_plays_no_part_in_the_cache(embedded, servers):
    for order in (servers, servers[::-1]):
        urls = [each.openai_url for each in order]
        embedded.write("fanfold.toml", f'[providers.fleet]\nbase_url = {urls}\nkey_env = "OPENAI_API_KEY"')
        embedded.fanfold("run", embedded.job(model="fleet/test"), embedded.rows(5))
    assert sum(each.bill().requests for each in servers) == 5


@pytest.mark.parametrize("fault", ["drop", "hang"])
def test_bad_rows_side_by_side_are_no_outage_since_their_calls_may_be_billed(embedded, provider, fault):
    embedded.settings_file.write_text("[providers.openai]\ntimeout = 1\n")
    provider.configure(rules=[{"matches": r"<<doc-2\d>>", "fault": fault}])
    job = submit(embedded.client(), 26, TWO_ATTEMPTS)

    assert job.wait().rows == (26, 20, 6)
    assert sum(bool(re.search(r"<<doc-2\d>>", each.prompt)) for each in provider.requests()) == 12


def test_a_timeout_at_a_server_that_answers_others_advises_less_concurrency(embedded, provider):
    embedded.settings_file.write_text("[providers.openai]\ntimeout = 1\n")
    provider.configure(rules=[{"matches": "<<doc-[0-3]>>", "fault": "hang"}])

    assert "Lower --concurrency" in submit(embedded.client(), 8, ONE_ATTEMPT).wait().errors[0]["message"]
