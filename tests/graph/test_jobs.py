"""Graphs as jobs: through the command and the client, embedded and on real workers."""

import json

import pytest

from fanfold.core.errors import GraphError
from fanfold.graph.own_agents import own_agent
from fanfold.graph.registry import REGISTERED
from tests.graph.building import graph, llm, mapped, node
from tests.graph.cases import GRAPHAI_CASES, LANGUAGE_CASES, as_json
from tests.harness import ROOT, Site, marker, read_lines

KEY = "own-secret-0123456789"


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, shared_provider, redis_server):
    """Two workers that the tests of this file share."""
    with Site(tmp_path_factory.mktemp("fleet"), shared_provider, redis_server) as site:
        site.start_workers(2, concurrency=8)
        yield site


def answer_of(job):
    job.wait(120)
    (row,) = job.results()
    return row


def map_of_maps(width):
    inner = mapped(list(range(width)), graph(ask=llm("<<${:outer}-${:row}>>")), {"outer": ":row"})
    expected = [{"inner": [{"ask": {"text": f"<<{outer}-{row}>>"}} for row in range(width)]} for outer in range(3)]
    return graph(all=mapped([0, 1, 2], graph(inner=inner))), {"all": expected}


@pytest.mark.parametrize(
    "cases", [GRAPHAI_CASES, pytest.param(LANGUAGE_CASES, marks=pytest.mark.full)], ids=["graphai", "own"]
)
def test_every_case_gives_the_same_answer_on_workers(fleet, cases):
    client, jobs = fleet.client(), []
    for case in cases:
        try:
            jobs.append((case, client.submit(case["graph"], inputs=case.get("inject"))))
        except GraphError:
            assert "error" in case, case["name"]
    for case, job in jobs:
        row = answer_of(job)
        assert (row.status, as_json(row.data)) == ("failed" if "error" in case else "ok", as_json(case.get("expected")))


@pytest.mark.parametrize("width", [20, pytest.param(100, marks=pytest.mark.full)])
def test_a_map_of_maps_finishes_on_one_worker_with_one_slot(cluster, provider, width):
    cluster.worker(concurrency=1)
    written, expected = map_of_maps(width)
    done = cluster.client().submit(written).wait(120).to_json()
    bill = provider.bill()
    assert (done["data"], done["consumedUsage"], done["unknownAttempts"]) == (expected, bill.usage, 0)
    assert (bill.requests, bill.peak_in_flight) == (3 * width, 1)


@pytest.mark.parametrize("width", [30, pytest.param(100, marks=pytest.mark.full)])
def test_a_map_of_maps_spreads_over_the_workers_and_reports_their_bill(fleet, provider, width):
    written, expected = map_of_maps(width)
    provider.hold()
    job = fleet.client().submit(written, cache=False)
    provider.wait_for(held=16)
    provider.release()
    status = job.wait(120)
    bill = provider.bill()
    assert (status.data, status.consumed_usage.to_json(), bill.requests) == (expected, bill.usage, 3 * width)
    assert bill.by_key.keys() == {worker.key for worker in fleet.workers}


def test_a_graphs_concurrency_caps_queries_across_the_workers(fleet, provider):
    provider.configure(delay=0.02)
    written, expected = map_of_maps(20)
    assert answer_of(fleet.client().submit({**written, "concurrency": 3}, cache=False)).data == expected
    assert provider.bill().peak_in_flight <= 3


def test_a_loop_that_parks_on_a_map_in_each_round_repeats_nothing(fleet, provider):
    written = graph(
        seen={"value": [], "update": ":note.array", "isResult": True},
        each=mapped(list(range(20)), graph(ask=llm("<<${:n}-${:row}-${:at}>>")), {"n": "@loop", "at": "@now"}),
        first=llm("<<first-${@loop}>>"),
        second=llm("${:first.text} <<second>>"),
        race=node("copyAgent", {"won": [":each.length()", ":second.text"]}, anyInput=True),
        note=node("pushAgent", {"array": ":seen", "item": ":race.won.length()", "after": ":each.length()"}),
    )
    row = answer_of(fleet.client().submit({**written, "loop": {"count": 3}}, cache=False))
    assert (row.data["seen"], provider.bill().requests) == ([1, 1, 1], 3 * 22)


def test_retry_pays_only_for_the_row_of_a_map_that_failed(fleet, provider):
    provider.configure(rules=[{"contains": "<<1-7>>", "fault": "bad_request", "times": 1}])
    written, expected = map_of_maps(20)
    job = fleet.client().submit(written, cache=False)
    assert answer_of(job).error.startswith("node 'all', row 1, node 'inner', row 7, node 'ask': ")
    job.retry()
    assert (answer_of(job).data, provider.bill().requests) == (expected, 61)


def test_a_workflow_nodes_model_and_options_follow_its_chunks_to_the_workers(fleet, provider):
    params = {"workflow": "concat", "model": "anthropic/m", "prompt": "List.", "query": {"maxTokens": 77}}
    chunks = [{"content": marker(number)} for number in range(40)]
    row = answer_of(fleet.client().submit(graph(it=node("workflowAgent", {"chunks": chunks}, params=params))))
    assert row.output.split() == [chunk["content"] for chunk in chunks]
    assert {(each.model, each.body["max_tokens"]) for each in provider.requests()} == {("m", 77)}


def test_a_worker_uses_its_own_key_and_fetches_from_no_host_that_is_not_allowed(fleet, provider):
    client = fleet.client()
    written = graph(it=llm("<<a>>", params={"apiKey": KEY, "baseURL": provider.openai_url}))
    with fleet.environment():
        assert answer_of(client.submit(written)).output == "<<a>>"
    assert provider.requests()[0].key in {worker.key for worker in fleet.workers}
    fetching = graph(it=node("vanillaFetchAgent", {"url": provider.url}))
    assert "fetch_hosts" in answer_of(client.submit(fetching)).error


def test_a_job_waits_for_a_worker_that_has_its_plug_in(cluster, monkeypatch):
    plugin = cluster.write(
        "mine.py", "import fanfold\n\n@fanfold.agent\ndef double(inputs):\n    return inputs['n'] * 2\n"
    )
    monkeypatch.setitem(REGISTERED, "double", own_agent("double", lambda: "the client's"))
    lacking = cluster.worker()
    job = cluster.client().submit(graph(all=mapped(list(range(20)), graph(x=node("double", {"n": ":row"})))))
    assert "the agent 'double'" in job.wait(120).reason
    lacking.signal().wait()
    cluster.worker(env={"FANFOLD_PLUGINS": str(plugin)})
    job.resume()
    assert answer_of(job).data == {"all": [{"x": 2 * n} for n in range(20)]}


@pytest.mark.full
def test_a_worker_that_is_killed_in_a_loop_of_maps_costs_only_its_calls_in_flight(cluster, provider):
    cluster.set(lease_seconds=2)
    doomed = cluster.worker(concurrency=3)
    each = mapped(list(range(20)), graph(ask=llm("<<${:n}-${:row}>>")), {"n": "@loop"}, isResult=False)
    note = node("pushAgent", {"array": ":seen", "item": ":each.$last.ask.text"}, isResult=False)
    written = graph(seen={"value": [], "update": ":note.array", "isResult": True}, each=each, note=note)
    provider.hold(after=25)
    job = cluster.client().submit({**written, "loop": {"count": 3}})
    provider.wait_for(held=3)
    doomed.kill()
    provider.release()
    cluster.worker()
    status = job.wait(120)
    assert status.data == {"seen": ["<<0-19>>", "<<1-19>>", "<<2-19>>"]}
    assert (provider.bill().requests, status.unknown_attempts) == (63, 3)


def test_a_graphs_concurrency_does_not_cut_a_batch_into_rounds(embedded, provider):
    written = graph(all=mapped([0, 1, 2], graph(ask=llm("<<${:row}>>")), params={"compositeResultKey": "ask"}))
    status = embedded.client().submit({**written, "concurrency": 1}, batch=True).wait(120)
    assert status.data == {"all": [{"text": f"<<{row}>>"} for row in range(3)]}
    assert (len(provider.batches()), status.consumed_usage.to_json()) == (1, provider.bill().usage)


def test_a_workflow_nodes_tool_call_waits_for_its_result_in_each_round(embedded, provider):
    call = {"has_tool_result": False, "tool_calls": [{"name": "approve", "arguments": {}}]}
    provider.configure(rules=[call, {"text": "{tool_results}"}])
    params = {
        "workflow": "tool-agent",
        "model": "openai/m",
        "prompt": "Do.",
        "options": {"tools": [{"name": "approve"}]},
    }
    written = graph(
        seen={"value": "", "update": ":note.text", "isResult": True},
        flow=node("workflowAgent", {"text": "${@loop}"}, params=params, isResult=False),
        note=node("copyAgent", {"text": "${:seen}${:flow.text}"}, isResult=False),
    )
    job = embedded.client().submit({**written, "loop": {"count": 2}})
    for result in "ab":
        (pending,) = job.wait(120).pending_tool_calls
        job.resume(tool_results={pending["id"]: result})
    row = answer_of(job)
    assert (row.output, row.consumed_usage.to_json(), provider.bill().requests) == ("ab", provider.bill().usage, 4)


def test_an_estimate_counts_nodes_with_their_own_key_or_url_and_neither_sends_nor_sleeps(embedded, provider):
    written = graph(
        rest=node("sleeperAgent", params={"duration": 1e9}),
        keyed=llm("x", params={"apiKey": KEY}, if_=":rest"),
        elsewhere=llm("y", params={"apiKey": KEY, "baseURL": f"{provider.url}/own"}),
    )
    found = embedded.fanfold("estimate", embedded.write("graph.json", json.dumps(written)), "--json").json
    assert (found["queries"], provider.bill().requests) == (2, 0)


def test_embedded_a_graphs_key_serves_a_large_map_and_is_never_stored(embedded, provider):
    written = graph(all=mapped(list(range(20)), graph(ask=llm("<<${:row}>>", params={"apiKey": KEY}))))
    path = embedded.write("graph.json", json.dumps(written))
    provider.configure(credit=5)
    paused = embedded.client().submit(path).wait(120)
    assert paused.status == "paused"
    provider.configure(credit=None)
    keyless = embedded.client().job(paused.id)
    keyless.resume()
    assert "give the same `fanfold run` command again" in keyless.wait(120).reason
    again = embedded.client().submit(path).wait(120)
    assert (again.id, again.status) == (paused.id, "succeeded")
    assert (list(provider.bill().by_key), provider.bill().good) == ([KEY], 20)
    assert not any(
        KEY.encode() in file.read_bytes() for file in (embedded.folder / "home").rglob("*") if file.is_file()
    )


def test_with_input_a_graph_runs_once_for_each_row(embedded, provider):
    written = graph(
        tone={"value": "calm"},
        ask=llm("<<${:row.id}-${:__mapIndex}-${:tone}-${:row.full name}>>", params={"model": "unused"}),
    )
    table = embedded.write("people.csv", "Full Name\nAda\nBo\n")
    arguments = ["--set", 'tone="warm"', "--model", "anthropic/m", "--out", "out.jsonl", "--json"]
    done = embedded.fanfold("run", embedded.write("graph.json", json.dumps(written)), table, *arguments)
    assert done.json["consumedUsage"] == provider.bill().usage
    assert [(line["output"], line["data"]) for line in read_lines(embedded.folder / "out.jsonl")] == [
        (text, {"ask": {"text": text}}) for text in ("<<0-0-warm-Ada>>", "<<1-1-warm-Bo>>")
    ]
    assert list(provider.bill().by_model) == ["m"]


def test_the_map_reduce_example_reports_on_each_document(embedded, provider):
    embedded.write("documents/long.txt", "".join(marker(n).ljust(5700) for n in range(3)))
    job = embedded.client().submit(
        ROOT / "tasks/graph-map-reduce.yaml", [ROOT / "tasks/documents", embedded.folder / "documents"]
    )
    assert job.wait(120).status == "succeeded"
    *samples, long = job.results()
    assert all(row.output.startswith("Answer") for row in samples)
    assert long.output == " ".join(map(marker, range(3)))
    assert provider.bill().requests == 2 * len(samples) + 4


@pytest.mark.parametrize(("rejections", "rounds"), [(0, 1), (1, 2), (9, 3)])
def test_the_refining_example_stops_when_approved_or_after_three_rounds(embedded, provider, rejections, rounds):
    review = {"contains": "APPROVED", "skip": rejections, "text": "Approved."}
    provider.configure(rules=[review])
    row = answer_of(embedded.client().submit(ROOT / "tasks/graph-refine.yaml"))
    requests = provider.requests()
    assert (row.output, len(requests)) == (requests[-2].reply, 2 * rounds)
