"""A bulk job from the command line, embedded and on workers."""

import json

import pytest

from tests.harness import marker, read_lines


def assert_complete(path, count):
    lines = read_lines(path)
    assert [(line["id"], line["status"], line["output"]) for line in lines] == [
        (f"doc-{number}", "ok", marker(number)) for number in range(count)
    ]
    return lines


def total_usage(lines):
    return {name: sum(line["consumedUsage"][name] for line in lines) for name in lines[0]["consumedUsage"]}


@pytest.mark.parametrize("count", [150, pytest.param(1000, marks=pytest.mark.full)])
@pytest.mark.parametrize("model", ["openai/test", "anthropic/test"])
def test_documents_come_back_in_order_with_the_true_bill_despite_server_errors(embedded, provider, model, count):
    provider.configure(delay=(0.005, 0.15), faults={"server_error": 0.1})
    for number in range(count):
        embedded.write(f"reports/{number:04}.md", f"# Report\n\n{marker(number)}")

    status = embedded.fanfold("run", embedded.job(), "reports", "--model", model, "--out", "out.jsonl", "--json").json

    lines, bill = read_lines(embedded.folder / "out.jsonl"), provider.bill()
    assert [(line["id"], line["output"]) for line in lines] == [(f"reports/{n:04}.md", marker(n)) for n in range(count)]
    assert status["consumedUsage"] == total_usage(lines) == bill.usage
    assert (status["status"], status["unknownAttempts"]) == ("succeeded", 0)
    assert bill.faults["server_error"] > 0
    assert bill.paid_repeats == 0


@pytest.mark.parametrize(("count", "slots"), [(400, 20), pytest.param(3000, 100, marks=pytest.mark.full)])
@pytest.mark.parametrize("model", ["openai/test", "anthropic/test"])
def test_two_workers_share_a_job_within_their_slots_and_pay_once(cluster, provider, model, count, slots):
    provider.configure(delay=(0.02, 0.2), faults={"server_error": 0.1})
    workers = cluster.start_workers(2, concurrency=slots)

    status = cluster.fanfold("run", cluster.job(model=model), cluster.rows(count), "--out", "out.jsonl", "--json").json

    bill = provider.bill()
    assert status["consumedUsage"] == total_usage(assert_complete(cluster.folder / "out.jsonl", count)) == bill.usage
    assert all(bill.by_key[worker.key].good > 0 for worker in workers)
    assert bill.peak_in_flight <= 2 * slots
    assert (bill.paid_repeats, status["unknownAttempts"]) == (0, 0)


def test_one_row_of_many_chunks_keeps_both_workers_busy_and_is_joined_in_order(cluster, provider):
    workers = cluster.start_workers(2, concurrency=50)
    rows = cluster.write("row.jsonl", json.dumps({"id": "book", "chunks": [marker(n) for n in range(400)]}))
    provider.hold()

    run = cluster.start("run", cluster.job(workflow="concat"), rows, "--json")
    for worker in workers:
        provider.wait_for(in_flight=50, key=worker.key)
    provider.release()

    status = run.wait(0).json
    assert status["output"] == "\n".join(marker(n) for n in range(400))
    assert status["consumedUsage"] == provider.bill().usage
    assert provider.bill().requests == 400


def test_a_refused_row_is_sent_once_and_fails_alone(site, provider):
    provider.configure(rules=[{"contains": marker(123), "fault": "bad_request"}])
    site.start_workers(1, concurrency=50)

    status = site.fanfold("run", site.job(), site.rows(500), "--out", "out.jsonl", "--json", expect=3).json

    lines = read_lines(site.folder / "out.jsonl")
    [failed] = [line for line in lines if line["status"] == "failed"]
    assert (len(lines), failed["id"], failed["output"]) == (500, "doc-123", None)
    assert "400" in failed["error"]
    assert status["rows"] == {"total": 500, "ok": 499, "failed": 1}
    assert [(error["row"], error["count"]) for error in status["errors"]] == [("doc-123", 1)]
    assert provider.bill().requests == 500


def test_the_jobs_concurrency_holds_across_workers(cluster, provider):
    provider.configure(delay=(0.01, 0.05))
    cluster.start_workers(2, concurrency=50)
    provider.hold()

    run = cluster.start("run", cluster.job(), cluster.rows(150), "--concurrency", 7, "--out", "out.jsonl")
    provider.wait_for(in_flight=7)
    provider.release()
    run.wait(0)

    assert_complete(cluster.folder / "out.jsonl", 150)
    assert provider.bill().peak_in_flight == 7


def test_run_says_that_no_worker_listens_and_ends_when_one_comes(cluster):
    run = cluster.start("run", cluster.job(), cluster.rows(3), "--json").wait_for("No worker is listening")
    status = cluster.fanfold("status", run.job_id, "--json").json
    assert (status["status"], status["waitingFor"]) == ("queued", ["no workers"])

    cluster.worker()

    assert run.wait(0).json["rows"]["ok"] == 3


def test_submit_does_not_wait_and_wait_writes_its_output(cluster):
    job_id = cluster.fanfold("submit", cluster.job(), cluster.rows(5), "--out", "out.jsonl").stdout.strip()
    assert not (cluster.folder / "out.jsonl").exists()
    cluster.worker()

    cluster.fanfold("wait", job_id)

    lines = assert_complete(cluster.folder / "out.jsonl", 5)
    assert [json.loads(line) for line in cluster.fanfold("results", job_id).stdout.splitlines()] == lines
    assert [job["id"] for job in cluster.fanfold("jobs", "--json").json] == [job_id]


@pytest.mark.parametrize("fault", ["cut_off", "empty", "content_filter"])
def test_an_unusable_reply_is_never_an_ok_row_and_is_still_billed(embedded, provider, fault):
    provider.configure(rules=[{"contains": marker(1), "fault": fault}])
    job = embedded.job(retry={"attempts": 2})

    status = embedded.fanfold("run", job, embedded.rows(3), "--out", "out.jsonl", "--json", expect=3).json

    lines = read_lines(embedded.folder / "out.jsonl")
    assert [line["status"] for line in lines] == ["ok", "failed", "ok"]
    assert lines[1]["consumedUsage"]["totalTokens"] > 0
    assert status["consumedUsage"] == total_usage(lines) == provider.bill().usage
    assert provider.bill().requests == (4 if fault == "empty" else 3)


@pytest.mark.parametrize(
    ("env", "model", "cause"),
    [({"OPENAI_API_KEY": "wrong-key-123456"}, "openai/test", "key"), ({}, "openai/missing", "model")],
)
def test_a_wrong_key_or_model_pauses_at_once_and_fails_no_row(embedded, provider, env, model, cause):
    run = embedded.fanfold(
        "run", embedded.job(model=model), embedded.rows(500), "--concurrency", 4, "--json", env=env, expect=4
    )

    assert (run.json["status"], run.json["waitingFor"]) == ("paused", [cause])
    assert run.json["rows"] == {"total": 500, "ok": 0, "failed": 0}
    assert provider.bill().requests <= 4
    assert "wrong-key-123456" not in run.stdout + run.stderr


def test_credit_running_out_pauses_and_resume_sends_only_the_rest(site, provider):
    provider.configure(credit=40)
    site.start_workers(1)
    paused = site.fanfold("run", site.job(), site.rows(100), "--out", "out.jsonl", "--json", expect=4).json
    assert (paused["waitingFor"], paused["rows"]["failed"]) == (["credit"], 0)
    assert not (site.folder / "out.jsonl").exists()

    provider.configure(credit=None)
    status = site.fanfold("resume", paused["id"], "--json").json

    assert_complete(site.folder / "out.jsonl", 100)
    assert (provider.bill().billed, status["consumedUsage"]) == (100, provider.bill().usage)


def test_a_job_most_of_whose_rows_fail_pauses_with_the_commonest_cause(site, provider):
    provider.configure(rules=[{"status": 400, "message": "No such parameter."}])
    site.start_workers(1)
    run = site.fanfold("run", site.job(), site.rows(600), "--concurrency", 16, "--json", expect=4)
    assert "No such parameter." in run.json["reason"]
    assert provider.bill().requests < 300

    status = site.fanfold("resume", run.json["id"], "--max-failure-rate", 1, "--json", expect=3).json

    assert (status["rows"]["failed"], provider.bill().requests) == (600, 600)


def test_without_out_the_results_are_shown_and_selection_and_values_apply(embedded, provider):
    job = embedded.job(prompt="In ${:language}: ${:row.text}", inputs={"language": "English"})

    shown = embedded.fanfold("run", job, embedded.rows(20), "--ids", "doc-3, doc-7", "--set", "language=Welsh").stdout

    assert shown.split() == ["##", "doc-3", marker(3), "##", "doc-7", marker(7)]
    assert sorted(request.prompt for request in provider.requests()) == [f"In Welsh: {marker(n)}" for n in (3, 7)]


def test_input_with_no_rows_succeeds_and_says_so(site, provider):
    site.start_workers(1)
    run = site.fanfold("run", site.job(), site.rows(0), "--out", "out.jsonl")
    assert "no rows" in run.stderr
    assert (read_lines(site.folder / "out.jsonl"), provider.bill().requests) == ([], 0)
