import json

from tests.harness import MODEL, marker
from tests.web.serving import JOB, Server, refused, rows, succeeded, workbook


def test_a_preview_shows_the_rows_the_prompt_and_the_estimate_and_sends_and_stores_nothing(either_server, provider):
    server, before = either_server, either_server.job_count()
    shown = succeeded(server.post("/v1/previews", json={"job": JOB, "rows": rows(8)}))
    assert shown["columns"] == ["id", "text"] and [row["input"] for row in shown["rows"]] == rows(5)
    assert marker(0) in json.dumps(shown["prompts"]) and shown["problem"] is None
    assert (shown["estimate"]["rows"], shown["estimate"]["queries"]) == (8, 8)
    assert succeeded(server.post("/v1/previews", json={"job": JOB, "rows": []}))["estimate"]["rows"] == 0
    assert "sends nothing" in refused(server.post("/v1/previews", json={"job": JOB, "rows": rows(8), "sample": 2}), 400)
    assert (server.job_count(), provider.bill().requests) == (before, 0)


def test_a_preview_that_meets_a_problem_gives_what_is_needed_to_mend_it(server):
    book = workbook(May=[["id", "ref", "text"], [1, "a", "One."], [1, "b", "Two."]], June=[["text"], ["Three."]])

    def shown(**options):
        form = {"data": {"job": json.dumps(JOB), **options}, "files": {"files": ("tickets.xlsx", book)}}
        return succeeded(server.post("/v1/previews", **form))

    assert shown()["sheets"] == ["May", "June"]
    twice = shown(sheet="May")
    assert "id" in twice["problem"] and twice["columns"] == ["id", "ref", "text"] and twice["estimate"] is None
    assert [row["id"] for row in shown(sheet="May", idColumn="ref")["rows"]] == ["a", "b"]


def test_the_models_on_offer_are_those_that_every_worker_has_a_key_for(cluster, provider):
    cluster.write("fanfold.toml", "[providers.anthropic.models.large]\nrpm = 1000\n")
    with Server(cluster, env={"OPENAI_API_KEY": ""}) as server:
        assert server.read("/v1/models") == {"providers": None, "models": []}
        cluster.worker()
        server.finish(server.submit(rows=rows(1)))
        server.finish(server.submit(rows=rows(1), model="openai/missing"))
        assert server.read("/v1/models") == {"providers": ["openai", "anthropic"], "models": [MODEL, "anthropic/large"]}
        cluster.worker(env={"ANTHROPIC_API_KEY": ""})
        assert server.read("/v1/models") == {"providers": ["openai"], "models": [MODEL]}
