"""The next model answers when the one before cannot."""

import pytest

from tests.faults.support import submit
from tests.harness import MODEL, marker
from tests.provider import Provider

SPARE = "spare/test"
WITH_SPARE = {"fallback": [SPARE]}


@pytest.fixture(scope="module")
def shared_spare():
    with Provider() as spare:
        yield spare


@pytest.fixture
def spare(shared_spare):
    shared_spare.reset()
    return shared_spare


def add_spare(site, spare):
    site.settings_file.write_text(f'[providers.spare]\nbase_url = "{spare.openai_url}"\nkey_env = "OPENAI_API_KEY"\n')


def models(job):
    return [result.model for result in job.results()]


@pytest.mark.parametrize("count", [300, pytest.param(2000, marks=pytest.mark.full)])
def test_rows_go_to_the_spare_while_the_first_is_down_and_then_back(cluster, provider, spare, count):
    add_spare(cluster, spare)
    cluster.start_workers(2, concurrency=4)
    provider.hold(after=count // 4)
    job = submit(cluster.client(), count, WITH_SPARE)
    provider.wait_for(held=8)
    provider.configure(rules=[{"status": 503}])
    provider.release()
    spare.wait_for(good=1)
    provider.wait_for(idle=True)
    provider.stop_listening()
    spare.wait_for(good=count // 8)
    spare.configure(delay=0.25)
    before = provider.bill().good
    provider.configure(rules=[])
    provider.listen()

    status = job.wait()

    assert status.rows == (count, count, 0)
    assert provider.bill().good > before
    assert [status.usage_by_model[name].to_json() for name in (MODEL, SPARE)] == [
        provider.bill().usage,
        spare.bill().usage,
    ]
    assert models(job).count(SPARE) == spare.bill().requests


@pytest.mark.parametrize(
    "rule", [{"fault": "no_credit"}, {"status": 429, "headers": {"retry-after": "3600"}}], ids=["credit", "quota"]
)
def test_a_model_that_is_out_of_credit_or_quota_does_not_pause_the_job(embedded, provider, spare, rule):
    add_spare(embedded, spare)
    provider.configure(rules=[rule])

    job = submit(embedded.client(), 100, WITH_SPARE, concurrency=4)

    assert (job.wait(60).rows, set(models(job))) == ((100, 100, 0), {SPARE})
    assert provider.bill().requests < 30


def test_a_row_that_is_refused_or_too_long_goes_on_alone_and_a_bad_prompt_does_not(embedded, provider, spare):
    add_spare(embedded, spare)
    faults = ["content_filter", "context_length", "server_error", "cut_off"]
    provider.configure(rules=[{"contains": marker(n), "fault": fault} for n, fault in enumerate(faults)])

    job = submit(embedded.client(), 5, WITH_SPARE | {"retry": {"attempts": 1}})

    assert (job.wait().rows, models(job)) == ((5, 4, 1), [SPARE, SPARE, SPARE, None, MODEL])
    assert job.status().usage_by_model[MODEL].to_json() == provider.bill().usage


def test_the_job_pauses_when_every_model_is_out_of_credit(embedded, provider, spare):
    add_spare(embedded, spare)
    provider.configure(credit=0), spare.configure(credit=0)

    assert submit(embedded.client(), 20, WITH_SPARE).wait().waiting_for == ["credit"]


def test_a_refusal_is_not_paid_for_again_after_a_kill(embedded, provider, spare):
    add_spare(embedded, spare)
    provider.configure(faults={"content_filter": 1})
    spare.hold()
    command = ["run", embedded.job(**WITH_SPARE), embedded.rows(1), "--no-cache", "--json"]
    first = embedded.start(*command)
    spare.wait_for(held=1)
    first.kill()
    spare.release()

    assert embedded.fanfold(*command).json["output"] == marker(0)
    assert provider.bill().requests == 1


def test_resume_and_retry_take_a_model_for_what_remains(embedded, provider, spare):
    add_spare(embedded, spare)
    provider.configure(credit=3)
    row = embedded.write("row.jsonl", '{"chunks": ["<<doc-0>>", "<<doc-1>>", "<<doc-2>>", "<<doc-3>>", "<<doc-4>>"]}')
    job = embedded.fanfold("run", embedded.job(workflow="concat"), row, "--concurrency", 1, "--json", expect=4).json[
        "id"
    ]
    assert "nowhere" in embedded.fanfold("resume", job, "--model", "nowhere/x", expect=2).stderr
    spare.configure(rules=[{"contains": marker(4), "fault": "bad_request"}])

    embedded.fanfold("resume", job, "--model", SPARE, expect=3)
    provider.configure(credit=None)
    status = embedded.fanfold("retry", job, "--model", MODEL, "--json").json

    assert status["output"].split() == [marker(n) for n in range(5)]
    assert (provider.bill().good, spare.bill().good) == (4, 1)
