"""What every workflow promises, over HTTP in both protocols, embedded and on workers.

All the jobs of a scenario run at once. Each has a model name of its own, by which the provider's bill tells them apart.
"""

import json
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.harness import PATIENCE, Site, eventually

PLUGIN = Path(__file__).with_name("plugin.py")
ROWS = [{"id": name, "text": " ".join(f"<<{name}-part-{part}>>" for part in range(3))} for name in ("a", "b")]
PROMPT = {"prompt": "Repeat the marks."}
CHUNKED = {**PROMPT, "chunk": {"tokens": 4}}
# Each workflow's job, and its queries for one row.
WORKFLOWS = {
    "default": (PROMPT, 1),
    "concat": ({**CHUNKED, "combine": {"prompt": "Merge."}}, 4),
    "stream": ({**CHUNKED, "options": {"maxChunk": 1}}, 3),
    "summarize": ({**CHUNKED, "options": {"targetTokens": 100, "maxChunk": 2}}, 4),
    "dialogue": ({**PROMPT, "options": {"twoPass": True}}, 2),
    "agent": ({**PROMPT, "options": {"actions": ["look_up"]}}, 4),
    "agentic": ({**PROMPT, "options": {"tools": ["look_up"]}}, 5),
    "tool-agent": ({**PROMPT, "options": {"tools": ["look_up"]}}, 2),
    "word_by_word": ({}, 4),
}
USE_A_TOOL = ("agent", "agentic", "tool-agent")
JOBS = {
    f"{protocol}-{name}": {"workflow": name, "model": f"{protocol}/{protocol}-{name}", **keys}
    | {"inputs": {"job": f"{protocol}-{name}"}}
    for name, (keys, _) in WORKFLOWS.items()
    for protocol in ("openai", "anthropic")
}
STEPS = [{"description": "Look it up.", "action": "look_up", "params": {"word": "found"}}, {"description": "Check."}]
TASKS = [
    {"name": "think", "arguments": {"name": "judge", "instruction": "Judge it.", "dep": ["fetch"]}},
    {"name": "act", "arguments": {"name": "fetch", "instruction": "Look it up."}},
]
RULES = [
    {"contains": "Do not do the work yet", "json": {"steps": STEPS}},
    {"tool": "verify", "tool_calls": TASKS},
    {"tool": "look_up", "lacks": "<<found>>", "tool_calls": [{"name": "look_up", "arguments": {"word": "found"}}]},
]
SUBMIT_AND_STAY = """
import json, sys, threading, fanfold
client = fanfold.Client()
jobs, rows = json.loads(sys.argv[1])
print(json.dumps({name: client.submit(job, rows, cache=False).id for name, job in jobs.items()}), flush=True)
threading.Event().wait()
"""

each_job = pytest.mark.parametrize("name", JOBS)
each_place = pytest.fixture(scope="module", params=["embedded", "cluster"])


@dataclass
class Ran:
    status: object
    answers: list
    bill: object
    tool_runs: int


def queries(name):
    return WORKFLOWS[JOBS[name]["workflow"]][1]


def finish(site, handles):
    statuses = {name: handle.wait(PATIENCE) for name, handle in handles.items()}
    bills = site.provider.bill().by_model
    tool_runs = Counter(line.split()[0] for line in (site.folder / "tool-runs").read_text().splitlines())
    return {
        name: Ran(
            statuses[name],
            [(row.id, row.status, row.output, row.data, row.error) for row in handle.results()],
            bills[name],
            tool_runs[name],
        )
        for name, handle in handles.items()
    }


def run_all(site):
    with site.environment():
        client = site.client()
        return finish(site, {name: client.submit(job, ROWS, cache=False) for name, job in JOBS.items()})


@pytest.fixture(scope="module")
def new_site(tmp_path_factory, shared_provider, redis_server):
    def make(place, **settings):
        redis = redis_server if place == "cluster" else None
        return Site(tmp_path_factory.mktemp(place), shared_provider, redis, plugins=PLUGIN, **settings)

    return make


@pytest.fixture(scope="module")
def undisturbed(new_site, shared_provider):
    shared_provider.reset(rules=RULES)
    with new_site("embedded") as site:
        return run_all(site)


@each_place
def faulty(request, new_site, shared_provider):
    # Chance may spare a short job, so each also meets one free fault and one billed fault for certain.
    certain = [{"model": name, "fault": fault, "times": 1} for name in JOBS for fault in ("server_error", "empty")]
    shared_provider.reset(rules=certain + RULES, faults={"server_error": 0.08, "empty": 0.08}, fault_streak=1, seed=4)
    with new_site(request.param) as site:
        site.start_workers(2, afresh=True)
        return run_all(site)


@each_place
def interrupted(request, new_site, shared_provider):
    """Every process is killed when each job has ended row a, and has the last query of row b in flight."""
    last = [{"model": name, "contains": "<<b-", "skip": queries(name) - 1, "times": 1, "hold": True} for name in JOBS]
    shared_provider.reset(rules=last + RULES)
    with new_site(request.param, lease_seconds=6) as site, site.environment():
        workers = site.start_workers(2, afresh=True, concurrency=32)
        submitter = site.spawn([sys.executable, "-c", SUBMIT_AND_STAY, json.dumps([JOBS, ROWS])]).wait_for("\n")
        client = site.client()
        handles = {name: client.job(job_id) for name, job_id in submitter.json.items()}
        shared_provider.wait_for(held=len(JOBS))
        eventually(lambda: all(handle.status().rows.ok == 1 for handle in handles.values()))
        for process in (submitter, *workers):
            process.kill()
        shared_provider.release()
        site.start_workers(1, afresh=True)
        return finish(site, handles)


@each_job
def test_the_answer_rests_on_the_whole_row_and_on_the_tools_result(undisturbed, name):
    ran, found = undisturbed[name], ["<<found>>"] * (JOBS[name]["workflow"] in USE_A_TOOL)
    assert [(row_id, status) for row_id, status, *_ in ran.answers] == [("a", "ok"), ("b", "ok")]
    for row, (_, _, output, *_) in zip(ROWS, ran.answers, strict=True):
        assert sorted(output.split()) == sorted(row["text"].split() + found)
    assert (ran.bill.requests, ran.tool_runs) == (len(ROWS) * queries(name), len(ROWS) * len(found))


@each_job
def test_faults_change_no_answer_and_the_usage_equals_the_bill(undisturbed, faulty, name):
    ran, clean = faulty[name], undisturbed[name]
    assert ran.answers == clean.answers
    assert ran.bill.requests > ran.bill.billed > ran.bill.good == clean.bill.good
    assert ran.bill.usage.items() <= ran.status.consumed_usage.to_json().items()
    assert (ran.status.unknown_attempts, ran.tool_runs) == (0, clean.tool_runs)


@each_job
def test_after_a_crash_only_the_query_in_flight_is_repeated(undisturbed, interrupted, name):
    ran, clean = interrupted[name], undisturbed[name]
    assert ran.answers == clean.answers
    assert (ran.bill.billed, ran.bill.paid_repeats) == (clean.bill.billed + 1, 1)
    assert (ran.status.consumed_usage, ran.status.unknown_attempts) == (clean.status.consumed_usage, 1)
    assert ran.tool_runs == clean.tool_runs
