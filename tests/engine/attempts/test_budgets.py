"""Budgets that meet several steps, a job's past, or an estimate."""

import json

import pytest

from tests.harness import marker

PRICES = "[providers.openai]\nprices = {input = 3, output = 15}\n"


def test_queries_that_wait_are_let_through_to_finish_rows_before_beginning_others(site, provider):
    site.start_workers(1, concurrency=100)
    rows = site.write("rows.jsonl", "".join(json.dumps({"chunks": [marker(n)] * 2}) + "\n" for n in range(20)))

    site.fanfold("run", site.job(workflow="concat", combine={"prompt": "Merge."}), rows, "--rpm", 1200)

    is_merge = ["Merge." in call.prompt for call in provider.requests()]
    assert (len(is_merge), any(is_merge[:30])) == (60, True)


def test_a_pause_names_the_amount_that_did_not_fit(site):
    site.settings_file.write_text(PRICES)
    site.start_workers(1)
    run = site.fanfold("run", site.job(query={"maxTokens": 100_000}), site.rows(1), "--budget", 1, expect=4)
    assert "the next query, $1.50" in run.stderr


@pytest.mark.parametrize("past", ["killed", "unpriced"])
def test_a_budget_that_is_given_later_says_what_it_cannot_cover(embedded, provider, past):
    command = ["run", embedded.job(), embedded.rows(10), "--concurrency", 3]
    if past == "killed":
        provider.hold()
        doomed = embedded.start(*command)
        provider.wait_for(in_flight=3)
        doomed.kill()
        provider.release()
    else:
        provider.configure(credit=3)
        embedded.fanfold(*command, expect=4)
        provider.configure(credit=None)
    embedded.settings_file.write_text(PRICES)

    assert "does not cover 3 earlier attempts" in embedded.fanfold(*command, "--budget", 1).stderr


@pytest.mark.parametrize(("query", "is_told"), [({}, True), ({"maxTokens": 90}, False)])
def test_the_cap_on_a_reduce_step_is_stated(embedded, query, is_told):
    embedded.settings_file.write_text(PRICES)
    job = embedded.job(query={"maxTokens": 50}, reduce={"prompt": "Report.", "query": query})
    assert ("1,024" in embedded.fanfold("run", job, embedded.rows(2), "--budget", 1).stderr) == is_told


def test_a_run_with_a_budget_reuses_the_answers_of_a_sample_without_one(embedded, provider):
    embedded.settings_file.write_text(PRICES)
    embedded.fanfold("estimate", embedded.job(), embedded.rows(30), "--sample", 10)
    embedded.fanfold("run", embedded.job(), embedded.rows(30), "--budget", 1)
    assert provider.bill().billed == 30


def sampled(site, job, rows, *flags):
    return site.fanfold("estimate", job, rows, "--sample", 5, "--json", *flags).json


def test_a_sample_from_the_cache_prices_each_model_as_itself(embedded):
    embedded.settings_file.write_text(PRICES + "[providers.anthropic]\nprices = {input = 100, output = 100}\n")
    job = embedded.job(workflow="concat", combine={"prompt": "Merge.", "model": "anthropic/test"})
    rows = embedded.write("rows.jsonl", "".join(json.dumps({"chunks": [marker(n)] * 2}) + "\n" for n in range(10, 60)))

    paid, cached = sampled(embedded, job, rows), sampled(embedded, job, rows)

    assert cached["cost"] == pytest.approx(paid["cost"], rel=0.02)


@pytest.mark.parametrize("trouble", ["a long row", "no usage"])
def test_a_sample_that_cannot_tell_the_cost_does_not_understate_it(embedded, provider, trouble):
    embedded.settings_file.write_text(PRICES)
    job, rows = embedded.job(query={"maxTokens": 50}), embedded.rows(200)
    if trouble == "no usage":
        provider.configure(faults={"no_usage": 1}, fault_streak=None)
    else:
        rows.write_text(json.dumps({"id": "long", "text": "word " * 20_000}) + "\n" + rows.read_text())

    found = sampled(embedded, job, rows)

    provider.reset()
    embedded.fanfold("run", job, rows, "--no-cache", "--out", "out.jsonl")
    assert found["cost"]["low"] <= provider.bill().cost(input=3, output=15) <= found["cost"]["high"]


def test_an_estimate_tells_of_a_budget_that_is_too_small_and_of_a_batchs_days(embedded):
    embedded.settings_file.write_text(PRICES)
    told = embedded.fanfold("estimate", embedded.job(), embedded.rows(200), "--budget", 0.001, "--batch", "--rpm", 10)
    assert "will pause at its budget of $0.001" in told.stdout
    assert "up to a day for each round" in told.stdout
