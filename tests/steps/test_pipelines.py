"""Whole pipelines, embedded and on workers."""

import json

import pytest

import fanfold
from tests.harness import MODEL, eventually, marker, read_lines
from tests.steps.support import (
    KIND,
    PRODUCTS,
    TICKETS,
    assert_steps_sum_to_the_bill,
    complaints,
    counts,
    run,
    tickets,
    triage_rules,
    write_rows,
)

CLAUSES = {"name": "clauses", "prompt": "List.", "output": {"many": True, "fields": ["party", "duty"]}}
TWO_CLAUSES = {
    "contains": "List.",
    "json": {"value": [{"party": "buyer", "duty": "pay {markers}"}, {"party": "seller", "duty": "ship {markers}"}]},
}


def test_tickets_become_a_report_for_each_product(site, provider):
    provider.configure(rules=triage_rules())
    site.start_workers(2)

    done = site.fanfold(
        "run", site.job(prompt=None, steps=TICKETS), write_rows(site, tickets(60)), "--out", "r/{id}.md", "--json"
    )

    assert {path.stem: path.read_text().strip() for path in (site.folder / "r").glob("*.md")} == {
        product: complaints(60, product) for product in PRODUCTS
    }
    assert done.json["rows"] == {"total": 60, "ok": 60, "failed": 0}
    assert done.json["output"].startswith(f"## kettle\n\n{complaints(60, 'kettle')}")
    assert [[step[key] for key in ("name", "in", "out", "dropped", "failed")] for step in done.json["steps"]] == [
        ["triage", 60, 60, 0, 0],
        ["step2", 60, 45, 15, 0],
        ["report", 45, 3, 0, 0],
    ]
    assert_steps_sum_to_the_bill(site.client().job(done.json["id"]).status(), provider.bill())
    assert "report: 45 in, 3 out" in done.stderr
    for step, size in (("triage", 60), ("step2", 45)):
        site.fanfold("results", done.json["id"], "--step", step, "--keep", "text", "--out", "step.jsonl")
        lines = read_lines(site.folder / "step.jsonl")
        assert (len(lines), lines[1]["data"], lines[1]["model"]) == (
            size,
            {"kind": "complaint", "product": "toaster"},
            MODEL,
        )
    assert (
        "Its steps are triage, step2, report"
        in site.fanfold("results", done.json["id"], "--step", "x", expect=2).stderr
    )


def test_a_retry_pays_only_for_the_failed_record_and_its_group(site, provider):
    provider.configure(rules=[{"contains": ["Classify", marker(4)], "fault": "bad_request"}, *triage_rules()])
    site.start_workers(1)
    steps = [*TICKETS[:2], {**TICKETS[2], "reduce": {**TICKETS[2]["reduce"], "tokens": 30}}, {"prompt": "Shorten."}]
    job = run(site.client(), steps, tickets(120))
    assert [(each.id, each.step) for each in job.results()] == [
        ("kettle", None),
        ("toaster", None),
        ("blender", None),
        ("t4", "triage"),
    ]
    assert (job.status().rows, counts(job.status())["triage"]) == ((120, 119, 1), (120, 119, 0, 1))
    before = provider.bill().requests
    provider.configure(rules=triage_rules())

    job.retry()

    status, toasters = job.wait(), complaints(120, "toaster")
    paid = {each for request in provider.requests()[before:] for each in request.markers}
    assert marker(4) in paid
    assert paid <= set(toasters.split())
    assert [each.output for each in job.results()] == [complaints(120, product) for product in PRODUCTS]
    assert counts(status) == {
        "triage": (120, 120, 0, 0),
        "step2": (120, 90, 30, 0),
        "report": (90, 3, 0, 0),
        "step4": (3, 3, 0, 0),
    }
    assert_steps_sum_to_the_bill(status, provider.bill())


def test_a_failed_group_gives_status_3_and_is_all_that_a_retry_pays_for(embedded, provider):
    provider.configure(rules=[{"contains": "Report on toaster", "fault": "bad_request"}, *triage_rules()])
    job = embedded.job(prompt=None, steps=TICKETS)

    failed = embedded.fanfold(
        "run", job, write_rows(embedded, tickets(12)), "--no-cache", "--out", "o.jsonl", "--json", expect=3
    ).json

    assert [(line["id"], line["status"], line.get("step")) for line in read_lines(embedded.folder / "o.jsonl")] == [
        ("kettle", "ok", None),
        ("toaster", "failed", "report"),
        ("blender", "ok", None),
    ]
    assert (failed["rows"]["failed"], failed["errors"][0]["row"]) == (0, "toaster")
    provider.reset(rules=triage_rules())
    assert embedded.fanfold("retry", failed["id"], "--json").json["errors"] == []
    assert provider.bill().requests == 1


def test_a_group_is_told_only_of_its_own_missing_records(embedded, provider):
    provider.configure(rules=[{"contains": ["Ask.", marker(1)], "fault": "bad_request"}])
    rows = [{"text": marker(n), "team": team} for n, team in enumerate("aabb")]

    run(embedded.client(), [{"prompt": "Ask."}, {"reduce": {"by": "team", "prompt": "Merge ${:group}."}}], rows)

    merges = {
        request.prompt.split("Merge ")[1][0]: request.prompt
        for request in provider.requests()
        if "Merge" in request.prompt
    }
    assert "have no note: 1." in merges["a"]
    assert "any group" not in merges["a"]
    assert "have no note" not in merges["b"]


def test_exploded_records_go_on_alone_without_the_source_text(site, provider):
    provider.configure(rules=[TWO_CLAUSES, {"contains": ["Rate.", f"ship {marker(1)}"], "fault": "bad_request"}])
    site.start_workers(1)
    rows = [{"id": f"c{n}", "text": f"{marker(n)} the whole contract"} for n in range(3)]

    job = run(site.client(), [CLAUSES, {"explode": "clauses"}, {"name": "risk", "prompt": "Rate."}], rows)

    results = list(job.results())
    assert [(each.id, each.status) for each in results] == [
        (f"c{n}#{at}", "failed" if (n, at) == (1, 1) else "ok") for n in range(3) for at in (0, 1)
    ]
    assert results[2].data == {"party": "buyer", "duty": f"pay {marker(1)}", "risk": marker(1)}
    assert not any("whole contract" in each.prompt for each in provider.requests() if "Rate." in each.prompt)
    assert (job.status().rows, counts(job.status())["step2"]) == ((3, 2, 1), (3, 6, 0, 0))
    assert sum(each.consumed_usage.total_tokens for each in results) == provider.bill().total_tokens
    assert len(list(job.results("step2"))) == 6


def test_a_prompt_that_names_no_field_gets_the_text_and_then_what_was_added(embedded, provider):
    provider.configure(rules=[{"contains": ["Is it", marker(1)], "json": {"value": "no"}}, *triage_rules()])
    steps = [TICKETS[0], {"filter": "Is it urgent?"}, {"name": "reply", "prompt": "Reply about ${:row.Product}."}]

    job = run(embedded.client(), steps, tickets(2))

    [result] = job.results()
    assert (result.id, list(result.data)) == ("t0", ["kind", "product", "reply"])
    asked = next(each.prompt for each in provider.requests() if "Is it" in each.prompt and marker(0) in each.prompt)
    assert asked.index("a complaint of the kettle") < asked.index('{"kind":"complaint","product":"kettle"}')
    assert marker(0) not in provider.requests()[-1].prompt


def test_a_job_needs_no_ask_and_no_records_need_no_query(embedded, provider):
    client, rows = embedded.client(), [{"id": "a", "tags": '["x", "y"]', "n": "5"}, {"id": "b", "tags": "", "n": "6"}]

    job = client.submit({"steps": [{"where": {"n": {"above": 1}}}, {"explode": "tags"}]}, rows)
    empty = run(client, [{"where": {"n": 9}}, {"reduce": {"prompt": "Merge."}}], rows)

    assert job.wait().rows == (2, 2, 0)
    assert [(each.id, each.data) for each in job.results()] == [("a#0", {"tags": "x"}), ("a#1", {"tags": "y"})]
    assert (empty.status().status, list(empty.results()), provider.bill().requests) == ("succeeded", [], 0)


def test_embeddings_go_many_to_a_request_and_reach_parquet_as_floats(site, provider):
    import pyarrow.parquet

    site.start_workers(1)
    steps = [{"embed": "${:row.text}", "model": "openai/embedder"}, {"name": "label", "prompt": "Label."}]

    job = run(site.client(), steps, [{"text": marker(n % 29)} for n in range(30)] + [{"text": " "}])

    job.write(site.folder / "out.parquet")
    table = pyarrow.parquet.read_table(site.folder / "out.parquet").to_pylist()
    assert table[0]["embedding"] == table[29]["embedding"] != table[1]["embedding"]
    assert isinstance(table[0]["embedding"][0], float)
    assert (table[30]["status"], table[30]["step"], job.status().rows) == ("failed", "step1", (31, 30, 1))
    assert provider.bill().by_model["embedder"].requests == 1
    assert not any("embedding" in each.prompt for each in provider.requests() if "Label" in each.prompt)
    assert job.status().consumed_usage.to_json() == provider.bill().usage


def test_match_finds_candidates_and_a_model_picks_among_them(site, provider):
    provider.configure(
        rules=[{"contains": "PS-LX350H", "json": {"matches": [2]}}, {"contains": "Same?", "json": {"matches": []}}]
    )
    site.start_workers(1)
    other = site.write("other.csv", "sku;Title\n7;pslx350h turntable belt\n8;turntable PSLX350H\n9;kettles\n")
    keys = {"with": {"file": str(other), "id": "sku"}, "on": {"name": "title"}, "candidates": 2}
    rows = [{"name": "Turntable PS-LX350H"}, {"name": "Kettles"}, {"name": "zzz"}]

    def found(match):
        return [
            [row["id"] for row in each.data["matches"]]
            for each in run(site.client(), [{"match": match}], rows).results()
        ]

    assert found(keys) == [["8", "7"], ["9"], []]
    assert found(keys | {"prompt": "Same?"}) == [["7"], [], []]
    assert provider.bill().requests == 2


def test_a_graph_and_a_large_concat_are_steps_and_count_for_their_own(site, provider):
    site.start_workers(1)
    node = {
        "agent": "openAIAgent",
        "inputs": {"prompt": "Check ${:row.notes}"},
        "output": {"text": ".text"},
        "isResult": True,
    }
    steps = [
        {"name": "notes", "workflow": "concat", "prompt": "Note."},
        {"graph": {"version": 0.5, "nodes": {"checked": node}}},
    ]
    chunks = [marker(n) for n in range(20)]

    job = run(site.client(), steps, [{"chunks": chunks}])

    assert next(job.results()).data["checked"]["text"].split() == chunks
    assert all(step.consumed_usage.total_tokens for step in job.status().steps)
    assert_steps_sum_to_the_bill(job.status(), provider.bill())


def test_a_killed_pipeline_goes_on_in_its_later_stage(embedded, provider):
    provider.configure(rules=[{"contains": "Report on blender", "hold": True}, *triage_rules()])
    command = [
        "run",
        embedded.job(prompt=None, steps=TICKETS),
        write_rows(embedded, tickets(24)),
        "--no-cache",
        "--json",
    ]
    first = embedded.start(*command)
    provider.wait_for(held=1, good=26)
    job = embedded.client().job(first.job_id)
    assert len(list(job.results("triage"))) == 24
    eventually(lambda: counts(job.status())["report"][1] == 2)
    first.kill()
    provider.configure(rules=triage_rules())

    status = embedded.fanfold(*command).json

    assert (status["id"], list(status["data"]), status["unknownAttempts"]) == (job.id, list(PRODUCTS), 1)
    assert provider.bill().requests == 24 + 3 + 1


def test_steps_go_through_batches_under_a_budget(embedded, provider):
    provider.configure(rules=triage_rules())
    embedded.settings_file.write_text("[providers.openai]\nprices = {input = 1, output = 2}\n")

    job = run(embedded.client(), TICKETS, tickets(12), batch=True, budget=5)

    assert [each.output for each in job.results()] == [complaints(12, product) for product in PRODUCTS]
    assert (len(provider.batches()), job.status().cost) == (
        2,
        pytest.approx(sum(step.cost for step in job.status().steps)),
    )
    assert_steps_sum_to_the_bill(job.status(), provider.bill())


def test_check_shows_each_steps_prompt_and_estimate_counts_them(embedded, provider):
    job, rows = embedded.job(prompt=None, steps=TICKETS), write_rows(embedded, tickets(8))

    shown = embedded.fanfold("check", job, rows).stdout

    assert shown.index("at step 'triage'") < shown.index("at step 'report'") < shown.index("Report on")
    assert 'n2["step2: where kind"]' in embedded.fanfold("check", job, "--mermaid").stdout
    assert json.loads(embedded.fanfold("estimate", job, rows, "--json").stdout)["queries"] == 9
    assert "after a reduce" in embedded.fanfold("run", job, rows, "--keep", "text", "--out", "o.csv", expect=2).stderr
    assert provider.bill().requests == 0


ASK = TICKETS[0]
TYPED = {"prompt": "Ask.", "output": {"fields": {"stars": {"type": "integer", "optional": True}, "due": "date"}}}
LISTING = {"name": "parts", "prompt": "List.", "output": {"fields": ["part"], "many": True}}
WHO = {"type": "object", "properties": {"plan": {"enum": ["free", "pro"]}, "tags": {"type": "array"}}}
NESTED = {"prompt": "Nest.", "output": {"schema": {"type": "object", "properties": {"who": WHO}}}}
MISTAKES = [
    ([NESTED, {"where": {"who.pln": "pro"}}], "who has no field 'pln'. Did you mean 'plan'"),
    ([NESTED, {"where": {"who.plan": "gold"}}], "it is never 'gold'"),
    ([NESTED, {"explode": "who.tags"}], "who.tags lies within who"),
    ([LISTING, {"reduce": {"by": "parts.part", "prompt": "Merge."}}], "parts is a list.*Explode it first"),
    ([{"where": {"text.length": 3}}], "names the field 'text.length'"),
    ([TYPED, {"where": {"stars": ">3"}}], "where.stars: it is a number, and so never '>3'. To compare, write"),
    ([TYPED, {"where": {"stars": {"above": "2025-01-01"}}}], "where.stars: .* is not a date"),
    ([TYPED, {"where": {"due": {"not": {"below": 2025}}}}], "where.due: .* is not a number"),
    ([ASK, {"where": {"kind": {"above": 3}}}], "where.kind: .* is not a number"),
    ([LISTING, {"where": {"parts": "lid"}}], "where.parts: .* Explode it first"),
    ([ASK, {"where": "kind == complaint"}], "step2.where: this must map fields to tests"),
    ([ASK, {"where": {}}], "`step2.where` is empty"),
    ([ASK, {"filter": {"kind": "complaint"}}], "To test a field, write `where"),
    ([ASK, {"prompt": "${:triage.kind}"}], r"its field is \${:row.kind}"),
    ([ASK, {"reduce": {"group_by": "kind", "prompt": "Merge."}}], "grouped by `reduce: {by: FIELD}`"),
    ([ASK, {"reduce": {"by": ["kind", "product"], "prompt": "Merge."}}], "the name of one field"),
    ([ASK, {"reduce": {"prompt": "${:group}"}}], "step 'step2': reduce: the prompt names"),
    ([{"match": {"with": {"rows": [{"text": 1}]}, "on": "text"}, "prompt": "Same?"}], "Indent `prompt` under `match`"),
    (ASK, "Start each step with a dash"),
    (None, "`steps` is empty"),
    ([ASK, {"where": {"knd": "praise"}}], "step 'step2' names the field 'knd'.*Did you mean 'kind'"),
    ([ASK, {"where": {"kind": "complaints"}}], "where.kind: it is never 'complaints'"),
    ([ASK, {"where": {"kind": {"not": ["x"]}}}], "it is never 'x'"),
    ([{"where": {"text": {"over": 3}}}], "'over' is not a test"),
    ([{"prompt": "${:row.kind}"}, ASK], "step 'step1' names the field 'kind'"),
    ([*TICKETS, {"prompt": "${:row.text}"}], "After a reduce"),
    ([ASK, {"explode": "product"}], "product is not a list"),
    ([ASK, {"reduce": {"by": "prodct", "prompt": "Merge."}}], "'prodct'"),
    ([ASK, ASK], "two steps have this name"),
    ([{"prompt": "Ask.", "where": {"text": "a"}}], "both `where` and `prompt`"),
    ([{"name": "idle"}], "it does nothing"),
    ([ASK, {"promt": "Ask."}], "unknown key 'step2.promt'"),
    ([{"explode": "text", "model": MODEL}], "`model` does nothing for `explode`"),
    ([{"embed": "text"}], "names no field"),
    ([{"match": {"with": {"rows": [{"a": 1}]}, "on": ["text"]}}], "in the table under `with`"),
    ([{"workflow": "concat", "prompt": "Ask.", "pack": 5}], "only the default workflow"),
]


def test_mistakes_are_refused_before_anything_is_sent(embedded, provider):
    client = embedded.client()
    for steps, message in MISTAKES:
        with pytest.raises(fanfold.InputError, match=message):
            run(client, steps, tickets(3))
    with pytest.raises(fanfold.InputError, match="`prompt` cannot stand beside `steps`"):
        run(client, [ASK], tickets(3), {"prompt": "Ask."})
    assert (provider.bill().requests, client.jobs()) == (0, [])


def test_an_added_field_hides_a_column_with_one_warning_but_never_the_id(embedded, provider):
    provider.configure(rules=[{"contains": "First", "json": {"id": "theirs", "kind": "new"}}])
    steps = [{"prompt": "First.", "output": {"fields": ["id", "kind"]}}, {"prompt": "Then ${:row.id} ${:row.kind}."}]

    job = run(embedded.client(), steps, [{"id": "ours", "kind": "old"}])

    assert "Then ours new." in provider.requests()[-1].prompt
    assert sum("hides the input's column" in note for note in job.notes) == 1


def test_a_hidden_column_is_not_sent(embedded, provider):
    provider.configure(rules=[{"contains": "Redact", "json": {"text": "[name] called", "city": "[city]"}}])
    steps = [{"prompt": "Redact.", "output": {"fields": ["text", "city"]}}, {"prompt": "Then."}]
    client, sent = embedded.client(), []

    for row in ({"Text": "Ada called"}, {"name": "kept", "City": "Oslo"}):
        run(client, steps, [row])
        sent.append(provider.requests()[-1].prompt)

    assert sent[0] == 'Then.\n\n[name] called\n{"city":"[city]"}'
    assert ("kept" in sent[1], "[city]" in sent[1], "Oslo" in sent[1]) == (True, True, False)


LOOSE = {"type": "object", "properties": {"a": True, "c": {"type": "array", "items": True}}}
CUTTING = {"workflow": "concat", "prompt": "Translate."}


@pytest.mark.parametrize(
    ("steps", "warning"),
    [
        ([{"name": "clean", "prompt": "Clean."}, CUTTING], "and not the answer of 'clean'"),
        ([LISTING, {"explode": "parts"}, CUTTING], "whole `text` again for each element"),
        ([ASK, {"prompt": "Again.", "output": {"fields": ["product"]}}], "replaces `product`"),
        ([ASK, {"where": {"text": ">= 3"}}], "looks for the very text '>= 3'"),
        ([LISTING, {"explode": "parts"}, {"reduce": {"by": "id", "prompt": "Merge."}}], "a group of each element"),
        ([ASK, TICKETS[1], CUTTING], None),
        ([{"prompt": "Ask.", "output": {"schema": LOOSE}}, {"where": {"a": 1, "a.b": 1}}, {"explode": "c"}], None),
        ([*TICKETS[:2], {"reduce": {"by": "kind", "prompt": "Merge.", "output": KIND}}], None),
        ([TYPED, {"where": {"stars": [None, "3", 4], "due": {"above": "2025-01-01"}}}], None),
    ],
)
def test_a_step_that_may_not_do_what_was_meant_gets_a_warning(embedded, steps, warning):
    notes = run(embedded.client(), steps, []).notes

    assert [warning in note for note in notes if note.startswith("Warning")] == [True] * bool(warning)


def test_rows_with_no_value_and_with_the_text_none_share_one_group(embedded, provider):
    rows = [{"team": team, "text": marker(n)} for n, team in enumerate(["", "(none)", None])]

    job = run(embedded.client(), [{"reduce": {"by": "team", "prompt": "On ${:group}."}}], rows)

    assert [(each.id, each.output) for each in job.results()] == [("(none)", " ".join(map(marker, range(3))))]
    assert provider.requests()[-1].prompt.endswith("On (none).")


def test_an_output_that_would_disappoint_is_refused_or_explained(embedded, provider):
    rows = write_rows(embedded, tickets(4))
    choosing = embedded.write("choose.json", json.dumps({"steps": [{"where": {"id": "t1"}}]}))
    reports = embedded.write("reports.json", json.dumps({"model": MODEL, "steps": TICKETS}))

    for job, out, message in [
        (choosing, "kept/{id}.txt", "every file would be empty"),
        (reports, "report.md", "--reduce-out report.md"),
        (reports, "reports/{product}.md", "as in {row.product}"),
    ]:
        assert message in embedded.fanfold("run", job, rows, "--out", out, expect=2).stderr
    told = embedded.fanfold("run", choosing, rows, "--out", "kept.csv").stderr

    assert ("--keep COLUMN" in told, "4 in, 1 out, 3 dropped" in told, provider.bill().requests) == (True, True, 0)


def test_results_say_that_a_later_stage_has_not_ended(embedded, provider):
    provider.configure(rules=[{"contains": "Report on", "hold": True}, *triage_rules()])
    job = embedded.client().submit({"model": MODEL, "steps": TICKETS}, tickets(4))
    provider.wait_for(held=3)

    last, earlier = (embedded.fanfold("results", job.id, *step) for step in ((), ("--step", "triage")))
    provider.release()

    assert "step 'report' had given 0 records so far. To read an earlier step, name it: --step step2" in last.stderr
    assert (earlier.stderr, earlier.stdout.count("\n")) == ("", 4)


def test_a_tool_call_names_its_record_and_its_result_outlives_a_retry(site, provider):
    site.start_workers(1)
    tool = {"name": "approve", "description": "Ask.", "parameters": {"type": "object", "properties": {}}}
    calling = {"tool": "approve", "has_tool_result": False, "tool_calls": [{"name": "approve", "arguments": {}}]}
    provider.configure(
        rules=[{"contains": ["Last.", "toaster"], "fault": "bad_request", "times": 1}, calling, *triage_rules()]
    )
    asking = {"name": "settle", "workflow": "tool-agent", "prompt": "Settle.", "options": {"tools": [tool]}}

    job = run(site.client(), [*TICKETS, asking, {"prompt": "Last."}], tickets(2))
    calls = job.pending_tool_calls()
    job.resume(tool_results={call["id"]: "approved" for call in calls})
    assert job.wait(100).has_failures
    before = provider.bill().requests
    job.retry()

    assert sorted((call["row"], call["step"]) for call in calls) == [("kettle", "settle"), ("toaster", "settle")]
    assert (job.wait(100).status, job.status().has_failures) == ("succeeded", False)
    assert provider.bill().requests == before + 1


@pytest.mark.parametrize(
    ("steps", "is_told"),
    [
        ([{"prompt": "${:row.text} ${:row.id}"}, {"reduce": {"prompt": "Merge."}}], True),
        ([{"match": {"with": {"rows": [{"name": "a"}]}, "on": "name", "prompt": "Same?"}}], True),
        ([{"reduce": {"prompt": "Merge."}}, {"prompt": "Shorten."}], False),
    ],
)
def test_a_column_is_called_unsent_if_a_prompt_that_gets_the_input_leaves_it_out(embedded, steps, is_told):
    notes = run(embedded.client(), steps, [{"text": "a", "name": "a"}]).notes

    assert any("and not: name." in note for note in notes) == is_told


def test_a_name_with_dots_leads_into_a_field_of_the_input_or_of_an_answer(embedded, provider):
    provider.configure(rules=[{"contains": "Nest.", "json": {"who": {"plan": "pro", "tags": []}}}])
    rows = [{"text": "-", "user": {"Seats": n, "about": {"land": "no", "mark": marker(n)}}, "v.1": 1} for n in range(3)]
    keeping = {"where": {"user.seats": {"above": 0}, "who.plan": "pro", "v.1": 1}}
    merging = {"reduce": {"by": "user.about.land", "fields": ["user.about.mark"], "prompt": "Merge."}}

    job = run(embedded.client(), [NESTED, keeping, merging], [*rows, {"text": "-", "user": None}])

    assert [(each.id, each.output) for each in job.results()] == [("no", f"{marker(1)} {marker(2)}")]
