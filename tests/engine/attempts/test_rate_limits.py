"""Two workers against a provider that enforces its limits.

The share of a limit that is reached is a speed, so it is printed here under `-m full -s`, and never asserted.
"""

import pytest

from tests.harness import marker

SIZES = pytest.mark.parametrize("count", [300, pytest.param(4000, marks=pytest.mark.full)])
PADDING = " word" * 80


def share_of_limit(bill, *, rpm=None, tpm=None):
    minutes = (bill.last_at - bill.first_at) / 60
    return bill.billed / minutes / rpm if rpm else bill.limited_tokens / minutes / tpm


def refused_share(bill):
    return bill.statuses.get(429, 0) / bill.requests


def report(name, bill, **limit):
    print(f"\n{name}: {share_of_limit(bill, **limit):.1%} of the limit, {refused_share(bill):.2%} refused")


@SIZES
@pytest.mark.parametrize(("unit", "limit"), [("rpm", 6000), ("tpm", 700_000)])
def test_a_jobs_limit_holds_across_workers(cluster, provider, count, unit, limit):
    # The small run allows a longer burst, since a loaded machine can hold admitted calls back and send them together.
    provider.configure(**{unit: limit}, delay=(0.02, 0.2), limit_headers=False, burst_seconds=1 if count > 300 else 2)
    cluster.start_workers(2, concurrency=100)
    rows = cluster.rows(count, padding=PADDING)

    status = cluster.fanfold("run", cluster.job(model="anthropic/test"), rows, f"--{unit}", limit, "--json").json

    bill = provider.bill()
    report(f"--{unit}", bill, **{unit: limit})
    assert status["rows"]["ok"] == count
    assert refused_share(bill) < 0.01
    assert share_of_limit(bill, **{unit: limit}) < 1.25


@SIZES
def test_two_jobs_share_one_configured_limit(cluster, provider, count):
    provider.configure(rpm=6000, delay=(0.02, 0.2), limit_headers=False, burst_seconds=1 if count > 300 else 2)
    cluster.settings_file.write_text("[providers.openai]\nrpm = 6000\n")
    cluster.start_workers(2, concurrency=100)
    halves = [cluster.rows(range(start, count, 2), f"rows-{start}.jsonl") for start in (0, 1)]

    runs = [cluster.start("run", cluster.job(), rows, "--json") for rows in halves]

    assert [run.wait(0).json["rows"]["ok"] for run in runs] == [count // 2] * 2
    report("two jobs", provider.bill(), rpm=6000)
    assert refused_share(provider.bill()) < 0.01


@pytest.mark.parametrize(
    ("count", "slots", "most_refused"), [(500, 20, 0.2), pytest.param(4000, 100, 0.05, marks=pytest.mark.full)]
)
@pytest.mark.parametrize(("headers", "retry_after"), [(True, True), (False, False), (False, 1)])
def test_a_limit_that_nobody_gave_is_learned_and_fails_no_row(
    cluster, provider, count, slots, most_refused, headers, retry_after
):
    provider.configure(rpm=6000, delay=(0.02, 0.2), limit_headers=headers, retry_after=retry_after)
    cluster.start_workers(2, concurrency=slots)

    status = cluster.fanfold("run", cluster.job(retry={"attempts": 1}), cluster.rows(count), "--json").json

    report(f"headers {headers}, Retry-After {retry_after}", provider.bill(), rpm=6000)
    assert status["rows"]["ok"] == count
    assert refused_share(provider.bill()) < most_refused


def test_retry_after_holds_every_worker_and_costs_no_attempt(cluster, provider):
    provider.configure(rules=[{"status": 429, "headers": {"retry-after": "2"}, "times": 1}])
    cluster.start_workers(2)
    job = cluster.job(retry={"attempts": 1})

    cluster.fanfold("run", job, cluster.rows(30), "--concurrency", 1)

    refused, *others = provider.requests()
    assert (refused.status, len(others)) == (429, 30)
    assert min(request.at for request in others) >= refused.at + 1.99


def test_a_row_larger_than_the_whole_limit_fails_at_once_and_alone(embedded, provider):
    rows = embedded.write("rows.jsonl", f'{{"text": "{marker(0)}"}}\n{{"text": "{"word " * 9000}"}}\n')

    status = embedded.fanfold("run", embedded.job(), rows, "--tpm", 10_000, "--json", expect=3).json

    assert (status["rows"]["ok"], provider.bill().requests) == (1, 1)
    assert "more than the whole limit of 10,000" in status["errors"][0]["message"]


@pytest.mark.parametrize("flag", ["--rpm=0", "--tpm=-5", "--concurrency=0", "--budget=0", "--rpm=nan"])
def test_a_limit_of_zero_or_less_is_refused(embedded, provider, flag):
    refusal = embedded.fanfold("run", embedded.job(), embedded.rows(1), flag, expect=2).stderr
    assert flag.partition("=")[0] in refusal
    assert provider.bill().requests == 0
