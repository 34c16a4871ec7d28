import pytest

from tests.harness import MODEL, eventually, marker
from tests.web.serving import JOB, refused, rows

TEXTS = ["Die STRASSE ist naß", 'He said "it\'s\\fine"\nreally', "plain words", "請求書 42", "words, not plain"]
STEPS = [
    {"name": "items", "prompt": "List.", "output": {"fields": {"kinds": "text"}}},
    {"name": "split", "explode": "parts"},
    {"name": "kept", "where": {"parts": {"not": "skip"}}},
    {"name": "report", "reduce": {"by": "parts", "fields": ["text"], "prompt": "Report."}},
]


def found(server, job_id, **query):
    """All the pages' rows."""
    lines, start = [], 0
    while start is not None:
        page = server.read(f"/v1/jobs/{job_id}/rows", start=start, **query)
        lines, start = lines + page["rows"], page["next"]
    return lines


def ids(server, job_id, **query):
    return [row["id"] for row in found(server, job_id, **query)]


def test_a_search_finds_every_word_in_the_id_the_input_the_answer_or_the_error(either_server, provider):
    server = either_server
    provider.configure(rules=[{"contains": "42", "status": 400, "message": "No invoices"}, {"text": "Zebra."}])
    job_id = server.submit(rows=[{"id": 700 + number, "text": text} for number, text in enumerate(TEXTS)])
    server.finish(job_id)
    cases = {
        "straße NASS": [700],
        '"it\'s\\fine"': [701],
        "plain words": [702, 704],
        "words,": [704],
        "請求": [703],
        "invoices": [703],
        "zebra 704": [704],
        "701": [701],
        # These are stored with every row, and are no part of it.
        "text": [],
        "output": [],
        "  ": [700, 701, 702, 703, 704],
    }
    assert {search: ids(server, job_id, search=search, limit=1) for search in cases} == cases
    assert ids(server, job_id, status="ok", search="70") == [700, 701, 702, 704]
    assert ids(server, job_id, status="failed", search="zebra") == []


def test_a_search_sees_numbers_booleans_and_compressed_texts_as_they_read(server):
    values = [123456, -2.5, 1e21, True, 2**70, "Ünïcode " * 50 + "Ωmega", ["in", {"a": "nest"}]]
    server.finish(job_id := server.submit(rows=[{"text": "x", "v": each} for each in values], model="echo"))
    searches = ["2345", "-2.5", "1e+21", "TRUE", str(2**70), "ünï ωMEGA", "nest"]
    assert [ids(server, job_id, search=search) for search in searches] == [[at] for at in range(len(values))]


@pytest.mark.parametrize(
    ("names", "is_at_once"),
    [
        (list(range(120)), True),
        ([f"T-{number}" for number in range(120)], True),
        (sorted(f"scans/{number}.pdf" for number in range(120)), True),
        ([f"T-{number}" for number in reversed(range(120))], False),
    ],
)
def test_a_whole_id_is_found_ahead_of_the_rows_that_mention_it(server, names, is_at_once):
    wanted = names[110]
    job_id = server.submit(rows=[{"id": name, "text": f"See {wanted}."} for name in names], model="echo")
    server.finish(job_id)

    def ahead(**query):
        return [row["id"] for row in server.read(f"/v1/jobs/{job_id}/rows", search=wanted, **query)["withId"]]

    assert ahead(limit=5) == [wanted] * is_at_once
    assert ahead(limit=5, start=5) == ahead(limit=5, status="failed") == []
    assert ids(server, job_id, search=wanted) == names


def test_pages_of_any_length_give_each_match_once_and_pending_rows_have_their_ids(server, provider):
    provider.configure(faults={"bad_request": 0.2})
    provider.hold(after=150)
    job_id = server.submit(rows=rows(700), concurrency=5)
    provider.wait_for(held=5)
    server.control(job_id, "pause")
    provider.release()
    counts = server.finish(job_id)["rows"]
    everything = found(server, job_id, limit=200)
    assert [row["id"] for row in everything] == [row["id"] for row in rows(700)]
    assert sum(row["status"] == "pending" for row in everything) == 700 - counts["ok"] - counts["failed"] > 0
    for status in ("any", "ok", "failed", "pending"):
        wanted = [row["id"] for row in everything if "9" in row["id"] and status in ("any", row["status"])]
        assert ids(server, job_id, status=status, search="doc- 9", limit=7) == wanted


@pytest.mark.parametrize("answered", [2, 4])
def test_rows_that_wait_for_a_later_stage_are_pending_and_those_that_failed_before_it_are_found(
    server, provider, answered
):
    provider.configure(rules=[{"contains": marker(0), "status": 400, "message": "No zebras"}])
    provider.hold(after=answered)
    steps = [{"name": "one", "prompt": "Say."}, {"name": "two", "prompt": "Again.", "dedupe": True}]
    job_id = server.submit({"model": MODEL, "steps": steps}, rows=rows(4), concurrency=1)
    provider.wait_for(held=1)
    try:
        eventually(lambda: ids(server, job_id, search="zebras") == ids(server, job_id, status="failed") == ["doc-0"])
        assert ids(server, job_id, status="pending") == ["doc-1", "doc-2", "doc-3"]
    finally:
        provider.release()
    server.finish(job_id)
    assert ids(server, job_id, status="pending") == []


def test_each_step_opens_to_its_records_and_a_group_to_its_whole_answer(either_server, provider):
    server, report = either_server, "A long report. " * 40
    provider.configure(rules=[{"contains": marker(2), "fault": "bad_request"}, {"contains": "Report.", "text": report}])
    given = [{**row, "parts": ["bolt", "skip", "nut"]} for row in rows(3)]
    job_id = server.submit({"model": MODEL, "steps": STEPS}, rows=given)
    [cause] = server.finish(job_id)["errors"]
    path = f"/v1/jobs/{job_id}/rows"

    assert (cause["row"], cause["position"]) == ("doc-2", 2)
    assert ids(server, job_id, step="kept", limit=1) == ["doc-0#0", "doc-0#2", "doc-1#0", "doc-1#2", "doc-2"]
    assert ids(server, job_id, step="split", search="doc-1#1") == ["doc-1#1"]
    assert ids(server, job_id, step="kept", status="failed") == ids(server, job_id, status="failed") == ["doc-2"]
    [group] = found(server, job_id, step="report", search="nut")
    assert len(group["output"]) == 300 and group["output"].endswith("…") and group["input"] is None
    assert server.read(f"{path}/{group['position']}", step="report")["output"].strip() == report.strip()
    record = server.read(f"{path}/1", step="split", record="doc-1#2")
    assert record["data"]["parts"] == "nut" and record["consumedUsage"]["totalTokens"] > 0
    assert "Did you mean 'kept'" in refused(server.get(path, params={"step": "kep"}), 400)
    refused(server.get(f"{path}/2", params={"step": "report"}), 404)
    refused(server.get(f"{path}/0", params={"step": "kept", "record": "doc-0#1"}), 404)


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        ({"status": 500, "message": "The disk\nis on fire"}, "The disk is on fire"),
        ({"json": {"kind": "fish"}}, "The reply is invalid"),
        ({"fault": "empty"}, "The reply was empty"),
    ],
)
def test_an_attempt_that_was_of_no_use_gives_its_reason(server, provider, rule, reason):
    provider.configure(rules=[{**rule, "times": 1}])
    job = {**JOB, "retry": {"attempts": 2}, "output": {"fields": {"kind": ["cat", "dog"]}}}
    server.finish(job_id := server.submit(job, rows=rows(1)))
    attempts = server.read(f"/v1/jobs/{job_id}/rows/0")["attempts"]
    assert len(attempts) == 2 and reason in " ".join(attempts)
