import csv
import gzip
import io
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import MODEL, ROOT, eventually, marker
from tests.web.serving import JOB, TOKEN, refused, rows, succeeded


def upload(server, *files, job=JOB, headers=None, **fields):
    parts = [("job", ("job.yaml", json.dumps(job))), *(("files", file) for file in files)]
    return server.post("/v1/jobs", data={"cache": "false", **fields}, files=parts, headers=headers)


def test_a_job_goes_in_and_its_results_come_out_with_curl_alone(either_server, provider):
    def curl(path, *arguments):
        command = ["curl", "-sS", "--fail", "--noproxy", "*", "-H", f"Authorization: Bearer {TOKEN}", *arguments]
        return subprocess.check_output([*command, either_server.url + path], cwd=ROOT, text=True)

    job_id = json.loads(curl("/v1/jobs", "-d", json.dumps({"job": JOB, "rows": rows(3), "cache": False})))["id"]
    job = json.loads(curl(f"/v1/jobs/{job_id}?wait=100"))
    lines = [json.loads(line) for line in curl(f"/v1/jobs/{job_id}/results").splitlines()]

    assert (job["status"], job["consumedUsage"]) == ("succeeded", provider.bill().usage)
    assert [(line["id"], line["output"]) for line in lines] == [(row["id"], row["text"]) for row in rows(3)]
    assert job == either_server.site.fanfold("status", job_id, "--json").json

    form = ["-F", "job=@tasks/summarize.yaml", "-F", "files=@tasks/documents/bridge.md", "-F", "model=echo"]
    job_id = json.loads(curl("/v1/jobs", *form))["id"]
    curl(f"/v1/jobs/{job_id}?wait=100")
    [line] = csv.DictReader(io.StringIO(curl(f"/v1/jobs/{job_id}/results?format=csv").removeprefix("\ufeff")))
    assert (line["id"], line["status"]) == ("bridge.md", "ok")


def test_uploads_are_read_as_the_command_reads_files(server):
    table = gzip.compress(f"Key,text\nk1,café {marker(1)}\nk2,{marker(2)}\n".encode("cp1252"))
    job = succeeded(upload(server, ("t.csv.gz", table), encoding="cp1252", idColumn="Key", ids="k1"))
    server.finish(job["id"])
    [line] = server.results(job["id"], keep="text")
    assert (line["id"], line["output"], line["input"]) == ("k1", marker(1), {"text": f"café {marker(1)}"})


def test_documents_keep_their_names_as_ids(server):
    names = ["a/notes.md", "b/notes.md", "[draft] *.txt", "-"]
    job = succeeded(upload(server, *((name, marker(number)) for number, name in enumerate(names))))
    server.finish(job["id"])
    assert [(line["id"], line["output"]) for line in server.results(job["id"])] == [
        (name, marker(number)) for number, name in enumerate(names)
    ]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"{", "not valid JSON"),
        (b"[]", "must be a JSON object"),
        (b"\xff", "UTF-8"),
        (b"", "job: Field required"),
        (b"[" * 100_000, "nested"),
        (b'{"job": {}, "job": {}}', "given twice"),
        ({"job": JOB, "row": []}, "Did you mean 'rows'?"),
        ({"job": JOB, "rows": [{"id": 1}, {"id": 1}]}, "duplicate id"),
        ({"job": JOB, "budget": "5"}, "budget"),
        ({"job": JOB, "concurrency": 0}, "concurrency"),
        ({"job": {**JOB, "promt": "x"}}, "Did you mean 'prompt'?"),
        ({"job": {**JOB, "prompt": "${:row.title}"}, "rows": rows(1)}, "title"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_is_refused_with_its_cause_and_starts_nothing(server, body, cause):
    before = server.job_count()
    content = body if isinstance(body, bytes) else json.dumps(body)
    assert cause in refused(server.post("/v1/jobs", content=content), 400)
    assert server.job_count() == before


def test_a_bad_upload_is_refused_by_its_own_name_and_line(server, provider):
    message = refused(upload(server, ("rows.jsonl", '{"id": 1}\n{"id": \n')), 400)
    assert message.startswith("rows.jsonl, line 2")
    assert "Two files are named a.md" in refused(upload(server, ("a.md", "1"), ("a.md", "2")), 400)
    misnamed = {"job": (None, json.dumps(JOB)), "file": ("a.md", "1")}
    assert "as `files`" in refused(server.post("/v1/jobs", files=misnamed), 400)
    assert provider.bill().requests == 0


def test_jobs_are_paged_newest_first(server):
    made = [server.submit(rows=rows(1, start), model="echo") for start in range(3)]
    first = server.read("/v1/jobs", limit=2)
    second = server.read("/v1/jobs", limit=500, offset=first["next"])
    assert [job["id"] for job in first["jobs"] + second["jobs"][:1]] == made[::-1]
    assert second["next"] is None
    assert "limit" in refused(server.get("/v1/jobs?limit=0"), 400)


def test_a_key_starts_one_job_however_often_and_closely_it_is_sent(either_server, provider):
    def send(count):
        body = {"job": JOB, "rows": rows(count), "cache": False}
        return either_server.post("/v1/jobs", json=body, headers={"idempotency-key": "nightly-1"})

    before = either_server.job_count()
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(send, [2] * 8))
    [job_id] = {succeeded(answer)["id"] for answer in answers}
    assert sorted(answer.status_code for answer in answers) == [200] * 7 + [201]
    either_server.finish(job_id)

    assert succeeded(send(2))["id"] == job_id
    assert "another body" in refused(send(3), 409)
    assert (provider.bill().requests, either_server.job_count()) == (2, before + 1)
    assert either_server.delete(f"/v1/jobs/{job_id}").status_code == 204
    assert "is deleted" in refused(send(2), 409)


def test_a_key_covers_the_content_of_uploads_and_is_not_used_up_by_a_refusal(server):
    key = {"idempotency-key": "upload-1"}
    refused(upload(server, ("a.jsonl", "{"), headers=key, model="echo"), 400)
    first, again = (upload(server, ("a.md", "one"), headers=key, model="echo") for _ in range(2))
    assert succeeded(first)["id"] == succeeded(again)["id"]
    refused(upload(server, ("a.md", "two"), headers=key, model="echo"), 409)


def test_a_job_is_paused_resumed_cancelled_and_deleted(either_server, provider):
    server = either_server
    provider.hold(after=2)
    job_id = server.submit(rows=rows(6), concurrency=1)
    provider.wait_for(held=1)
    assert "is running" in refused(server.post(f"/v1/jobs/{job_id}/retry"), 409)
    assert server.control(job_id, "pause")["status"] == "paused"
    provider.release(1)
    assert server.finish(job_id)["consumedUsage"] == provider.bill().usage
    assert server.get(f"/v1/jobs/{job_id}/results").headers["fanfold-job-status"] == "paused"
    assert "budget" in refused(server.post(f"/v1/jobs/{job_id}/resume", json={"budget": -1}), 400)

    assert server.control(job_id, "resume")["status"] == "running"
    provider.wait_for(requests=4)
    assert server.control(job_id, "cancel")["status"] == "cancelled"
    provider.release()
    assert "is cancelled" in refused(server.post(f"/v1/jobs/{job_id}/resume"), 409)
    assert server.finish(job_id)["consumedUsage"] == provider.bill().usage

    assert server.delete(f"/v1/jobs/{job_id}").status_code == 204
    for path in ("", "/results", "/rows", "/rows/0", "/rows/0/prompts", "/timeline", "/definition", "/tool-calls"):
        assert "There is no job" in refused(server.get(f"/v1/jobs/{job_id}{path}"), 404)


def test_failed_rows_are_found_shown_and_retried_without_paying_for_the_rest(either_server, provider):
    server = either_server
    provider.configure(rules=[{"contains": marker(number), "fault": "bad_request"} for number in (1, 4, 5)])
    job_id = server.submit(rows=rows(7))
    assert [cause["count"] for cause in server.finish(job_id)["errors"]] == [3]

    first = server.read(f"/v1/jobs/{job_id}/rows", status="failed", limit=2)
    rest = server.read(f"/v1/jobs/{job_id}/rows", status="failed", start=first["next"])
    assert ([row["id"] for row in first["rows"] + rest["rows"]], rest["next"]) == (["doc-1", "doc-4", "doc-5"], None)
    row = server.read(f"/v1/jobs/{job_id}/rows/4")
    assert (row["status"], row["input"], len(row["attempts"])) == ("failed", rows(5)[4], 1)
    [prompt] = server.read(f"/v1/jobs/{job_id}/rows/4/prompts")["prompts"]
    [sent] = [request for request in provider.requests() if marker(4) in request.prompt]
    assert (prompt["model"], prompt["messages"]) == (MODEL, sent.body["messages"])
    refused(server.get(f"/v1/jobs/{job_id}/rows/7"), 404)

    provider.configure(rules=[])
    server.control(job_id, "retry", query={"maxTokens": 77})
    job = server.finish(job_id)
    assert (job["rows"], provider.bill().requests) == ({"total": 7, "ok": 7, "failed": 0}, 10)
    assert 77 in provider.requests()[-1].body.values()
    periods = server.read(f"/v1/jobs/{job_id}/timeline")["periods"]
    assert sum(period["tokens"] for period in periods) == job["consumedUsage"]["totalTokens"]


def test_tool_results_let_a_waiting_job_go_on(either_server, provider):
    call = {"name": "look_up", "arguments": {"q": "x"}}
    provider.configure(rules=[{"has_tool_result": False, "tool_calls": [call]}, {"text": "Got {tool_results}"}])
    tool = {"name": "look_up", "description": "Finds things.", "parameters": {"type": "object"}}
    job_id = either_server.submit({**JOB, "workflow": "tool-agent", "options": {"tools": [tool]}}, rows=rows(1))
    assert either_server.finish(job_id)["waitingFor"] == ["tools"]
    [pending] = either_server.read(f"/v1/jobs/{job_id}/tool-calls")["toolCalls"]
    assert pending.items() >= {**call, "row": "doc-0"}.items()
    wrong = either_server.post(f"/v1/jobs/{job_id}/resume", json={"toolResults": {"other": 1}})
    assert "No pending tool call" in refused(wrong, 400)

    either_server.control(job_id, "resume", toolResults={pending["id"]: "forty-two"})
    assert "forty-two" in either_server.finish(job_id)["output"]


@pytest.mark.parametrize("kind", ["jsonl", "json", "csv", "tsv"])
def test_a_download_is_the_file_that_the_client_writes(server, kind, tmp_path):
    job_id = server.submit(rows=[{"id": 2**70, "text": "=1+1\n", "team": "é"}, {"text": "b", "team": ""}], model="echo")
    server.finish(job_id)
    server.site.client().job(job_id).write(tmp_path / f"out.{kind}", keep=["team"])
    download = server.get(f"/v1/jobs/{job_id}/results", params={"format": kind, "keep": "team"})
    assert download.content == (tmp_path / f"out.{kind}").read_bytes()
    assert "Did you mean 'team'?" in refused(server.get(f"/v1/jobs/{job_id}/results?keep=taem"), 400)


def test_workbooks_and_parquet_are_downloaded(server):
    import openpyxl
    import pyarrow.parquet

    job_id = server.submit(rows=rows(510), model="echo")
    server.finish(job_id)
    workbook, table = (
        io.BytesIO(server.get(f"/v1/jobs/{job_id}/results?format={kind}").content) for kind in ("xlsx", "parquet")
    )
    ids = [row["id"] for row in rows(510)]
    assert [cell.value for cell in openpyxl.load_workbook(workbook).active["A"]] == ["id", *ids]
    assert pyarrow.parquet.read_table(table)["id"].to_pylist() == ids


def test_a_document_row_is_shown_by_its_size_and_a_graph_by_its_nodes(server):
    pdf = (ROOT / "tasks/samples/mixed/invoice.pdf").read_bytes()
    graph = (ROOT / "tasks/graph-map-reduce.yaml").read_text(encoding="utf-8")
    form = {"data": {"job": graph, "model": "echo"}, "files": {"files": ("invoice.pdf", pdf)}}
    job_id = succeeded(server.post("/v1/jobs", **form))["id"]
    assert server.finish(job_id)["rows"]["ok"] == 1
    assert server.read(f"/v1/jobs/{job_id}/rows/0")["input"]["$document"] == {"format": "pdf", "bytes": len(pdf)}
    nodes = server.read(f"/v1/jobs/{job_id}/definition")["picture"]["nodes"]
    assert {"parts", "notes", "note", "report"} <= {node["name"] for node in nodes}


def test_schedules_are_listed_and_controlled(cluster_server, provider):
    server, site = cluster_server, cluster_server.site
    site.fanfold("schedule", "add", "nightly", site.job(), site.rows(2), "--cron", "0 2 1 1 *")
    listed = server.read("/v1/schedules")
    assert ([each["name"] for each in listed["schedules"]], listed["hasScheduler"]) == (["nightly"], False)
    assert succeeded(server.post("/v1/schedules/nightly/pause"))["status"] == "paused"
    assert succeeded(server.post("/v1/schedules/nightly/resume"))["nextTimes"]
    assert succeeded(server.post("/v1/schedules/nightly/trigger"))["triggered"]
    scheduler = site.start("schedule", "run")
    result = eventually(lambda: server.read("/v1/schedules/nightly")["lastResult"])
    scheduler.kill()
    assert (result["status"], provider.bill().requests) == ("succeeded", 2)
    assert server.post("/v1/schedules", json={}).status_code == 405
    assert server.delete("/v1/schedules/nightly").status_code == 204
    assert "There is no schedule" in refused(server.post("/v1/schedules/nightly/pause"), 404)


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [("GET", "/v1/job", 404), ("GET", "/v1/jobs/a/cancel", 405), ("POST", "/v1/schedules", 405)],
)
def test_a_wrong_path_or_method_is_named(server, method, path, status):
    assert f"no route {method} {path}. The page /docs" in refused(server.request(method, path), status)
