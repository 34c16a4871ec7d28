"""Jobs through both providers' Batch APIs."""

import json
from decimal import Decimal

import pytest

from tests.harness import eventually, free_port, marker, read_lines

PROTOCOLS = pytest.mark.parametrize("protocol", ["openai", "anthropic"])


def summarize_job(site, protocol, count=12):
    site.settings_file.write_text(f"[providers.{protocol}]\nprices = {{input = 3, output = 15}}\n")
    rows = ({"id": n, "chunks": [marker(f"{n}-{part}") for part in range(4)]} for n in range(count))
    job = site.job(
        model=f"{protocol}/test", workflow="summarize", options={"targetTokens": 100}, query={"maxTokens": 200}
    )
    return job, site.write("rows.jsonl", "\n".join(map(json.dumps, rows)))


def assert_complete_at_half_price(site, provider, status, count=12):
    outputs = [set(line["output"].split()) for line in read_lines(site.folder / "out.jsonl")]
    assert outputs == [{marker(f"{n}-{part}") for part in range(4)} for n in range(count)]
    bill = provider.bill()
    assert (bill.requests, bill.paid_repeats, status["unknownAttempts"]) == (0, 0, 0)
    assert status["consumedUsage"] == bill.usage
    assert Decimal(str(status["cost"])) == bill.cost(input=3, output=15) / 2


@PROTOCOLS
def test_a_workflow_of_several_rounds_finishes_despite_failed_and_expired_results(site, provider, protocol):
    provider.configure(batch_faults={"failed": 0.1, "expired": 0.1})
    job, rows = summarize_job(site, protocol)
    site.start_workers(2)

    run = site.fanfold("run", job, rows, "--batch", "--out", "out.jsonl", "--json")

    assert_complete_at_half_price(site, provider, run.json)
    assert "may take a day" in run.stderr
    batches = provider.batches()
    assert len(batches[0]["custom_ids"]) == 12
    assert sum(len(batch["custom_ids"]) for batch in batches) > provider.bill().billed


@PROTOCOLS
def test_a_batch_whose_creator_was_killed_is_found_and_not_paid_for_twice(embedded, provider, protocol):
    command = ["run", *summarize_job(embedded, protocol), "--batch", "--out", "out.jsonl", "--json"]
    provider.hold_batch_creation()
    doomed = embedded.start(*command)
    provider.wait_for(batches=1)
    doomed.kill()
    provider.release_batch_creation()

    assert_complete_at_half_price(embedded, provider, embedded.fanfold(*command).json)


@pytest.mark.parametrize("control", ["cancel", "delete"])
def test_status_shows_the_providers_state_and_giving_up_cancels_there(site, provider, control):
    provider.configure(batch_delay=None)
    site.start_workers(1)
    run = site.start("run", site.job(), site.rows(5), "--batch")
    job = site.client().job(run.job_id)
    eventually(lambda: [batch["status"] for batch in job.status().metadata.get("batches", ())] == ["in_progress"])
    assert "in_progress, 0 of 5 done" in site.fanfold("status", job.id).stdout
    run.kill()

    site.fanfold(control, job.id)

    eventually(lambda: provider.batches()[0]["state"] == "cancelled")


def test_a_budget_holds_through_batches(embedded, provider):
    embedded.settings_file.write_text("[providers.openai]\nprices = {input = 3, output = 15}\n")
    provider.configure(reply_tokens=50)
    job = embedded.job(query={"maxTokens": 50})

    paused = embedded.fanfold("run", job, embedded.rows(60), "--batch", "--budget", 0.01, "--json", expect=4).json

    assert Decimal("0.008") < provider.bill().cost(input=3, output=15) / 2 <= Decimal("0.01")
    assert embedded.fanfold("resume", paused["id"], "--budget", 1, "--json").json["rows"]["ok"] == 60
    assert provider.bill().billed == 60


@pytest.mark.parametrize(("limit", "value"), [("most_requests", 4), ("most_bytes", 1200)])
def test_a_round_is_split_at_the_providers_limits(embedded, provider, monkeypatch, limit, value):
    monkeypatch.setattr(f"fanfold.drivers.batch.OpenAIBatches.{limit}", value)
    provider.configure(batch_limit=4)

    job = embedded.client().submit({"model": "openai/test", "prompt": "Go."}, list(map(marker, range(10))), batch=True)

    assert job.wait().rows.ok == 10
    assert [len(batch["custom_ids"]) for batch in provider.batches()] == [4, 4, 2]


def batch_states(job):
    return [batch["status"] for batch in job.status().metadata.get("batches", ())]


def test_a_provider_that_cannot_be_reached_pauses_the_job(embedded):
    embedded.set(outage_seconds=1)
    env = {"OPENAI_BASE_URL": f"http://127.0.0.1:{free_port()}/v1"}

    run = embedded.fanfold("run", embedded.job(), embedded.rows(3), "--batch", "--json", env=env, expect=4)

    assert "Cannot connect" in run.json["reason"]
    assert embedded.fanfold("resume", run.json["id"], "--json").json["rows"]["ok"] == 3


def test_status_names_the_budget_that_would_end_further_rounds(site, provider):
    site.settings_file.write_text("[providers.openai]\nprices = {input = 3, output = 15}\n")
    provider.configure(batch_delay=None)
    site.start_workers(1)
    job = site.client().submit({"model": "openai/test", "prompt": "Go."}, list("abcdefghij"), batch=True, budget=0.04)
    eventually(lambda: batch_states(job) == ["in_progress"])

    note = job.status().metadata["note"]
    assert "5 of 10 requests" in note
    job.resume(budget=float(note.rpartition("--budget ")[2]))

    provider.wait_for(batches=2)
    assert [len(batch["custom_ids"]) for batch in provider.batches()] == [5, 5]


def test_a_budget_that_is_given_later_caps_the_requests_that_were_waiting(embedded, provider):
    embedded.settings_file.write_text("[providers.openai]\nprices = {input = 3, output = 15}\n")
    provider.configure(credit=0)
    job = embedded.job(retry={"attempts": 1})
    paused = embedded.fanfold("run", job, embedded.rows(10), "--batch", "--json", expect=4).json
    provider.configure(credit=None)

    assert embedded.fanfold("resume", paused["id"], "--budget", 0.5, "--json").json["rows"]["ok"] == 10
    assert [len(batch["custom_ids"]) for batch in provider.batches()] == [10]


def interrupted_batch(site, provider):
    provider.configure(batch_delay=None)
    run = site.start("run", site.job(), site.rows(5), "--batch")
    job = site.client().job(run.job_id)
    eventually(lambda: batch_states(job) == ["in_progress"])
    run.kill()
    return job


def test_answers_that_were_billed_before_a_cancel_are_not_paid_for_again(embedded, provider):
    job = interrupted_batch(embedded, provider)
    provider.finish_batches()

    eventually(lambda: job.cancel() or job.status().consumed_usage.total_tokens)

    assert embedded.fanfold("run", embedded.job(), embedded.rows(5), "--json").json["rows"]["ok"] == 5
    assert provider.bill().billed == 5


def test_a_batch_that_the_provider_has_lost_says_what_to_do_and_can_be_given_up(embedded, provider):
    job = interrupted_batch(embedded, provider)
    provider.reset()

    assert "cancel the job" in embedded.fanfold("resume", job.id, expect=4).stderr
    embedded.fanfold("cancel", job.id)

    assert (job.status().metadata["inFlight"], job.status().unknown_attempts) == (0, 5)


def test_another_model_takes_the_requests_that_were_waiting(site, provider):
    provider.configure(credit=0)
    site.start_workers(1)
    paused = site.fanfold("run", site.job(retry={"attempts": 1}), site.rows(5), "--batch", "--json", expect=4).json
    provider.configure(credit=None)

    site.fanfold("resume", paused["id"], "--model", "anthropic/test", "--out", "out.jsonl")

    assert [(batch["protocol"], len(batch["custom_ids"])) for batch in provider.batches()] == [("anthropic", 5)]
    assert {line["model"] for line in read_lines(site.folder / "out.jsonl")} == {"anthropic/test"}


def test_a_setting_that_was_refused_is_not_sent_again_once_it_is_mended(embedded, provider):
    provider.configure(rules=[{"status": 400, "message": "Unsupported parameter: 'temperature'."}])
    job = embedded.job(query={"temperature": 0.2}, retry={"attempts": 1})
    paused = embedded.fanfold("run", job, embedded.rows(5), "--batch", "--json", expect=4).json
    assert paused["waitingFor"] == ["setting"]
    embedded.settings_file.write_text("[providers.openai]\naccepts = {sampling = false}\n")
    provider.configure(rules=[])

    assert embedded.fanfold("resume", paused["id"], "--json").json["rows"]["ok"] == 5
    assert ["temperature" in request.body for request in provider.requests()] == [True] * 5 + [False] * 5
