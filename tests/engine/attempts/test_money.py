"""Cost, budgets, estimates and the cache, through the command."""

from decimal import Decimal

import pytest

from tests.harness import eventually, marker, read_lines

PRICES = "[providers.openai]\nprices = {input = 3, output = 15}\n"


def billed(provider):
    return provider.bill().cost(input=3, output=15)


def test_cached_and_cache_write_tokens_are_priced_per_row_model_and_job(embedded, provider):
    embedded.settings_file.write_text("[providers.anthropic]\nprices = {input = 3, cache_write = 3.75, output = 15}\n")
    provider.configure(usage={"input": 3, "cache_write": 12_304, "output": 550})

    job = embedded.job(model="anthropic/test")
    status = embedded.fanfold("run", job, embedded.rows(1), "--out", "out.jsonl", "--json").json

    [line] = read_lines(embedded.folder / "out.jsonl")
    assert line["cost"] == status["cost"] == status["usageByModel"]["anthropic/test"]["cost"] == 0.054399
    assert status["consumedUsage"] == {
        "promptTokens": 12_307,
        "completionTokens": 550,
        "totalTokens": 12_857,
        "cacheWriteTokens": 12_304,
    }


def test_an_unknown_model_is_unpriced_and_takes_no_budget(embedded, provider):
    assert "unpriced" in embedded.fanfold("run", embedded.job(), embedded.rows(1), "--budget", 1, expect=2).stderr
    assert provider.bill().requests == 0

    run = embedded.fanfold("run", embedded.job(), embedded.rows(1), "--json")

    assert run.json["cost"] is None
    assert "Cost: unpriced" in run.stderr


@pytest.mark.parametrize("count", [300, pytest.param(2000, marks=pytest.mark.full)])
def test_a_budget_is_nearly_used_never_passed_and_the_job_resumes_without_a_repeat(site, provider, count):
    site.settings_file.write_text(PRICES)
    provider.configure(delay=(0.005, 0.05), reply_tokens=20)
    site.start_workers(2, concurrency=50)
    job = site.job(query={"maxTokens": 50})

    run = site.fanfold("run", job, site.rows(count), "--budget", 0.05, "--out", "out.jsonl", "--json", expect=4)

    print(f"\nbilled ${billed(provider)} of $0.05")
    assert Decimal("0.04") <= billed(provider) <= Decimal("0.05")
    assert Decimal(str(run.json["cost"])) == billed(provider)
    assert f"fanfold resume {run.json['id']} --budget" in run.stderr

    status = site.fanfold("resume", run.json["id"], "--budget", 5, "--json").json

    assert (status["rows"]["ok"], provider.bill().billed) == (count, count)
    assert Decimal(str(status["cost"])) == billed(provider)


def test_the_budget_holds_across_a_killed_worker(cluster, provider):
    cluster.settings_file.write_text(PRICES)
    cluster.set(lease_seconds=3)
    provider.configure(reply_tokens=50)
    doomed = cluster.worker(concurrency=10)
    provider.hold()
    job = cluster.job(query={"maxTokens": 50})
    run = cluster.start("run", job, cluster.rows(300), "--budget", 0.05, "--json")
    provider.wait_for(in_flight=10)

    doomed.kill()
    provider.release()
    cluster.worker(concurrency=10)

    status = run.wait(4).json
    assert status["unknownAttempts"] == 10
    assert Decimal(str(status["cost"])) < billed(provider) <= Decimal("0.05")


def test_a_budget_sets_a_stated_output_cap_where_there_is_none(embedded, provider):
    embedded.settings_file.write_text(PRICES)
    assert "1,024" in embedded.fanfold("run", embedded.job(), embedded.rows(1), "--budget", 1).stderr
    assert provider.requests()[0].body["max_tokens"] == 1024


def test_rows_put_in_front_of_finished_ones_are_all_that_is_paid_for(site, provider):
    site.start_workers(1, concurrency=50)
    first = site.fanfold("run", site.job(), site.rows(range(5, 505)), "--json").json
    provider.reset()

    run = site.fanfold("run", site.job(), site.rows(505), "--out", "out.jsonl", "--json")

    assert [line["output"] for line in read_lines(site.folder / "out.jsonl")] == [marker(n) for n in range(505)]
    assert (provider.bill().requests, run.json["consumedUsage"]) == (5, provider.bill().usage)
    assert run.json["cachedUsage"] == first["consumedUsage"]
    assert "from the cache, not paid for again: 500" in run.stderr


def test_a_job_never_hits_its_own_entries_and_the_cache_can_be_left_or_emptied(embedded, provider):
    twins = embedded.write("rows.jsonl", '{"text": "same"}\n' * 3)

    def paid(*flags):
        before = provider.bill().requests
        job_id = embedded.fanfold("run", embedded.job(), twins, "--concurrency", 1, "--json", *flags).json["id"]
        return provider.bill().requests - before, job_id

    count, writer = paid()
    assert (count, paid()[0], paid("--no-cache")[0]) == (3, 0, 3)
    embedded.fanfold("delete", writer)
    assert paid()[0] == 3
    embedded.fanfold("cache", "clear")
    assert paid()[0] == 3


@pytest.mark.parametrize("fault", ["cut_off", "empty", "content_filter", "invalid", "bad_request"])
def test_only_good_answers_are_cached(embedded, provider, fault):
    job = {"model": "openai/test", "prompt": "Go.", "retry": {"attempts": 1}}
    job["output"] = {"schema": {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}}
    client = embedded.client()
    provider.configure(faults={fault: 1})
    assert client.submit(job, [{"text": "x"}]).wait().rows.failed == 1
    provider.reset()

    assert client.submit(job, [{"text": "x"}]).wait().rows.ok == 1
    assert provider.bill().requests == 1


def test_an_estimate_sends_nothing_needs_no_key_and_brackets_the_bill(embedded, provider):
    embedded.settings_file.write_text(PRICES + "rpm = 60000\n")
    provider.configure(reply_tokens=30)
    job = embedded.job(workflow="concat", chunk={"tokens": 100}, query={"maxTokens": 60})
    rows = embedded.rows(400, padding=" Some words here." * 60)

    found = embedded.fanfold("estimate", job, rows, "--json", env={"OPENAI_API_KEY": ""}).json

    assert provider.bill().requests == 0
    embedded.fanfold("run", job, rows, "--out", "out.jsonl")
    bill = provider.bill()
    assert (found["rows"], found["queries"], found["seconds"]) == (400, bill.requests, bill.requests / 1000)
    assert found["promptTokens"] == pytest.approx(bill.prompt_tokens, rel=0.1)
    assert found["cost"]["low"] < billed(provider) < found["cost"]["high"]


def test_an_estimate_counts_combine_and_reduce_and_does_no_step_of_the_user(embedded, provider):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    merges = {"combine": {"prompt": "Merge."}, "reduce": {"prompt": "Report."}}
    job = embedded.job(workflow="concat", output={"schema": schema}, **merges)
    rows = embedded.write("rows.jsonl", '{"chunks": ["a", "b"]}\n' * 4)
    assert embedded.fanfold("estimate", job, rows, "--json").json["queries"] == 4 * 3 + 1

    plugin = "import fanfold, pathlib\n@fanfold.workflow\nasync def mail(run, row):\n"
    embedded.set(
        plugins=embedded.write("plugin.py", plugin + "    await run.step('send', pathlib.Path('sent').touch)\n")
    )
    job = embedded.write("mail.json", '{"workflow": "mail", "model": "echo"}')
    assert "'send' is not done" in embedded.fanfold("estimate", job, rows).stdout
    assert not (embedded.folder / "sent").exists()


def test_a_sampled_estimate_is_measured_and_its_answers_are_reused(site, provider):
    site.settings_file.write_text(PRICES)
    site.start_workers(1)
    job, rows = site.job(), site.rows(range(100, 300))

    found = site.fanfold("estimate", job, rows, "--sample", 10, "--json").json

    assert (provider.bill().requests, found["sampledRows"], found["queries"]) == (10, 10, 200)
    site.fanfold("run", job, rows, "--out", "out.jsonl")
    assert (provider.bill().requests, provider.bill().paid_repeats) == (200, 0)
    assert found["cost"]["low"] == pytest.approx(float(billed(provider)))


def test_the_status_of_a_throttled_job_names_the_limit(cluster):
    cluster.worker()
    job = cluster.client().submit({"model": "openai/test", "prompt": "Go."}, ["a", "b", "c"], rpm=1)
    eventually(lambda: "rate limit" in job.status().waiting_for)
    assert job.status().rows.ok <= 2
