"""Whole jobs over HTTP in both protocols, with a provider that misbehaves or workers that go away."""

import json

import pytest

from tests.harness import PATIENCE, ROOT, Site, eventually, marker, read_lines

MODELS = ["openai/gpt", "anthropic/claude"]
SUMMARY = {"type": "object", "properties": {"summary": {"type": "string"}}, "required": ["summary"]}


@pytest.fixture(scope="module")
def workers(tmp_path_factory, shared_provider, redis_server):
    with Site(tmp_path_factory.mktemp("cluster"), shared_provider, redis_server) as site:
        site.start_workers(2, concurrency=64)
        yield site.client()


def rows(count):
    return [{"id": number, "text": marker(number)} for number in range(count)]


def assert_billed_as_counted(status, bill):
    assert bill.usage.items() <= status.consumed_usage.to_json().items()
    assert (status.status, status.rows.failed, status.unknown_attempts, bill.paid_repeats) == ("succeeded", 0, 0, 0)


def submit_for_each_model(client, job, given):
    """Gives the handles by the name that the provider bills."""
    return {model.split("/")[1]: client.submit(job, given, model=model, cache=False) for model in MODELS}


def test_with_one_reply_in_five_invalid_every_row_gets_valid_data_and_the_bill_is_counted(workers, provider):
    provider.configure(faults={"invalid": 0.2}, fault_streak=2, seed=2)
    job = {"prompt": "Summarise.", "output": {"schema": SUMMARY}}
    for model, handle in submit_for_each_model(workers, job, rows(500)).items():
        status, bill = handle.wait(PATIENCE), provider.bill().by_model[model]
        assert [row.data for row in handle.results()] == [{"summary": marker(number)} for number in range(500)]
        assert bill.billed - 500 == bill.faults["invalid"] > 80
        assert_billed_as_counted(status, bill)


@pytest.mark.parametrize(
    ("workflow", "options", "queries"), [("stream", {"maxChunk": 1}, 30), ("summarize", {"targetTokens": 500}, 20)]
)
def test_server_errors_make_a_fold_skip_no_chunk(workers, provider, workflow, options, queries):
    # Five percent of so few queries may be none, so one error in the middle of each fold is certain.
    certain = [{"model": model.split("/")[1], "skip": 7, "times": 1, "fault": "server_error"} for model in MODELS]
    provider.configure(faults={"server_error": 0.05}, rules=certain, seed=3)
    chunks = [marker(number) for number in range(30)]
    job = {"workflow": workflow, "prompt": "Keep every mark.", "options": options}
    for model, handle in submit_for_each_model(workers, job, [{"chunks": chunks}]).items():
        status, bill = handle.wait(PATIENCE), provider.bill().by_model[model]
        # The provider repeats marks from the state too, so the output alone would not show which query read a chunk.
        answered = [each.prompt for each in provider.requests() if each.model == model and each.status == 200]
        read = [chunk for prompt in answered for chunk in chunks if f"\n{chunk}\n</chunk>" in prompt]
        assert read == chunks * (2 if workflow == "summarize" else 1)
        assert sorted(status.output.split()) == sorted(chunks)
        assert bill.requests > bill.good == queries
        assert_billed_as_counted(status, bill)


def test_server_errors_make_reduce_skip_no_row(workers, provider):
    provider.configure(faults={"server_error": 0.05}, seed=3)
    job = {"prompt": "Summarise.", "reduce": {"prompt": "Keep every mark.", "tokens": 400}}
    for model, handle in submit_for_each_model(workers, job, rows(300)).items():
        status, bill = handle.wait(PATIENCE), provider.bill().by_model[model]
        assert status.output.split() == [marker(number) for number in range(300)]
        assert bill.requests > bill.good > 302
        assert_billed_as_counted(status, bill)


def test_a_suspended_agentic_job_outlives_its_workers_and_finishes_from_the_supplied_result(cluster, provider):
    refund = {"dollars": 184.5, "reason": "Warm crates."}
    tool_calls = [{"name": "refund_limit"}, {"name": "approve_refund", "arguments": refund}]
    rules = [
        {"tool": "verify", "tool_calls": [{"name": "act", "arguments": {"instruction": "Settle it."}}]},
        {"tool": "__replan", "contains": "Millbrook", "has_tool_result": False, "tool_calls": tool_calls},
    ]
    provider.configure(rules=rules)
    cluster.set(plugins=ROOT / "tasks/tools.py")
    first = cluster.start_workers(2)
    example = [ROOT / "tasks/refund.yaml", ROOT / "tasks/samples/tables/tickets.jsonl"]
    runs = [cluster.start("run", *example, "--model", model, "--json") for model in MODELS]
    paused = [run.wait(expect=4).json for run in runs]
    assert [(job["status"], job["rows"]["ok"]) for job in paused] == [("paused", 4)] * 2
    client = cluster.client()
    eventually(lambda: [worker["rows"] for worker in client.workers()] == [0, 0])
    for worker in first:
        worker.kill()
    billed = provider.bill().billed
    cluster.start_workers(1)

    for model, job in zip(MODELS, paused, strict=True):
        pending = cluster.fanfold("tools", job["id"]).json
        assert (pending["row"], pending["name"], pending["arguments"]) == ("T-001", "approve_refund", refund)
        results = cluster.write("calls.jsonl", json.dumps({**pending, "result": "<<approved>>"}))
        out = cluster.folder / f"{job['id']}.jsonl"
        done = cluster.fanfold("resume", job["id"], "--tool-results", results, "--out", out, "--json").json
        assert done["rows"] == {"total": 5, "ok": 5, "failed": 0}
        assert read_lines(out)[0]["output"] == "<<approved>>"
        assert provider.bill().by_model[model.split("/")[1]].usage.items() <= done["consumedUsage"].items()
    # For each job, the rest of the suspended task and the output.
    assert (provider.bill().billed - billed, provider.bill().paid_repeats) == (4, 0)
