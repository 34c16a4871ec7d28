import json
import re

import pytest

from tests.harness import Site
from tests.web.serving import JOB, TOKEN, Server, refused, rows, succeeded

SECRET = "the server's own words"


@pytest.fixture(scope="module")
def open_server(tmp_path_factory, shared_provider):
    with Site(tmp_path_factory.mktemp("open"), shared_provider) as site, Server(site, token=None) as server:
        yield server


def test_every_route_but_the_health_checks_needs_the_token(server):
    job_id = server.submit(rows=rows(1), model="echo")
    paths = succeeded(server.bare("GET", "/openapi.json"))["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if not path.startswith("/healthz")]
    assert {("get", "/metrics"), ("post", "/v1/jobs"), ("delete", "/v1/schedules/{name}")} <= set(routes)
    wrong = ["", "Bearer", "Bearer wrong", f"Bearer {TOKEN}x", f"Bearer {TOKEN[:-1]}", f"Basic {TOKEN}", "Bearer é"]
    for method, path in routes:
        assert paths[path][method]["security"] == [{"token": []}]
        address = re.sub(r"{\w+}", "0", path.replace("{job_id}", job_id))
        for given in wrong:
            request = server.build_request(method, address, headers={"authorization": given.encode()})
            if not given:
                del request.headers["authorization"]
            answer = server.send(request)
            assert (answer.status_code, answer.headers["www-authenticate"]) == (401, "Bearer"), (method, path, given)
    assert server.finish(job_id)["status"] == "succeeded"


@pytest.mark.parametrize("path", ["/", "/docs", "/static/main.js", "/healthz", "/healthz/progress"])
def test_pages_and_health_checks_are_open_and_may_load_nothing_from_elsewhere(server, path):
    answer = server.bare("GET", path)
    assert answer.status_code == 200
    assert answer.headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")


@pytest.mark.parametrize("folder", ["/static", "/static/at/any"])
@pytest.mark.parametrize("path", ["/%2e%2e/guard.py", "/..%2fguard.py", "/%2e%2e/v1/jobs"])
def test_the_open_folder_leads_nowhere_else(server, folder, path):
    refused(server.bare("GET", folder + path), 404)


def test_no_other_address_than_loopback_is_served_without_a_token(embedded):
    assert "needs a token" in embedded.fanfold("serve", "--host", "0.0.0.0", "--port", 0, expect=2).stderr
    blank = embedded.fanfold("serve", "--port", 0, env={"FANFOLD_API_TOKEN": " "}, expect=2)
    assert "not blank" in blank.stderr


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://other.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
        {"host": "other.example", "origin": "http://other.example", "sec-fetch-site": "same-origin"},
        {"host": "127.0.0.1.other.example"},
        {"host": "localhost:80@other.example"},
    ],
)
def test_another_sites_page_cannot_use_a_server_that_has_no_token(open_server, headers):
    body = json.dumps({"job": JOB, "model": "echo"})
    refused(open_server.post("/v1/jobs", content=body, headers={"content-type": "text/plain", **headers}), 403)
    refused(open_server.get("/v1/jobs", headers=headers), 403)
    assert open_server.job_count() == 0


def test_its_own_pages_links_to_it_and_proxies_are_let_in(open_server, server):
    for headers in ({"origin": open_server.url}, {"host": "localhost:9"}, {"host": "[::1]"}):
        succeeded(open_server.get("/v1/jobs", headers=headers))
    assert open_server.get("/", headers={"sec-fetch-site": "cross-site"}).status_code == 200
    proxied = {"host": "fanfold:8000", "origin": "https://jobs.example", "sec-fetch-site": "same-origin"}
    answer = server.get("/v1/jobs", headers=proxied)
    assert "access-control-allow-origin" not in answer.headers
    succeeded(answer)


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize("kind", ["application/json", "multipart/form-data; boundary=b"])
def test_a_body_past_the_limit_is_refused(server, kind, is_chunked):
    blocks = [b'--b\r\nContent-Disposition: form-data; name="files"; filename="a.txt"\r\n\r\n', *[b"x" * 2**16] * 33]
    content = iter(blocks) if is_chunked else b"".join(blocks)
    assert "limit of 2 MB" in refused(server.post("/v1/jobs", content=content, headers={"content-type": kind}), 413)


def graph(agent, **node):
    return {"version": 0.5, "nodes": {"only": {"agent": agent, "isResult": True, **node}}}


def naming(path, url):
    """Bodies that name a file, a module or a URL, each with a word of its refusal."""
    file = {"file": path}
    jobs = [
        (path, "not its path"),
        ({**JOB, "prompt": file}, "cannot name a file"),
        ({**JOB, "inputs": {"a": file}}, "cannot name a file"),
        ({**JOB, "output": {"schema": file}}, "cannot name a file"),
        ({**JOB, "output": {"schema": {"$ref": f"file://{path}"}}}, "$ref"),
        ({**JOB, "output": {"schema": {"$ref": url}}}, "$ref"),
        ({**JOB, "reduce": {"prompt": file}}, "cannot name a file"),
        ({**JOB, "prompt": {"objective": "Look.", "inputs": [{"type": "file", **file}]}}, "cannot name a file"),
        ({**JOB, "prompt": {"objective": "Look.", "inputs": [{"type": "image", "url": url}]}}, "cannot name a URL"),
        ({**JOB, "workflow": path}, "unknown workflow"),
        ({**JOB, "plugins": [path]}, "plugins"),
        ({**JOB, "modules": [path]}, "module"),
        ({**JOB, "query": {"baseURL": url}}, "baseURL"),
        ({**JOB, "model": f"local/{path}"}, "lists it"),
        ({**JOB, "reduce": {"prompt": "Merge.", "model": f"local/{path}"}}, "lists it"),
        (graph("nestedAgent", graphLoader={"fileName": path}), "graphLoader"),
        (graph("openAIAgent", params={"baseURL": url}, inputs={"prompt": "Hello."}), "baseURL"),
        (graph("workflowAgent", params={**JOB, "prompt": file}), "cannot name a file"),
        (graph("workflowAgent", params={**JOB, "model": f"local/{path}"}), "lists it"),
    ]
    return [
        *(({"job": job}, word) for job, word in jobs),
        ({"job": {**JOB, "prompt": "${:a}"}, "inputs": {"a": file}}, "cannot name a file"),
        ({"job": graph("openAIAgent", inputs={"prompt": "Hello."}), "model": f"local/{path}"}, "lists it"),
        ({"job": JOB, "rows": path}, "rows"),
        ({"job": JOB, "rows": [{"$document": {"format": "pdf", "path": path}}]}, "reserved"),
        ({"job": JOB, "out": path}, "unknown key"),
    ]


def test_a_request_cannot_name_a_path_a_module_or_a_url(either_server, provider):
    path = str(either_server.site.write("private.json", json.dumps({"type": "object", "title": SECRET})))
    for body, word in naming(path, provider.openai_url):
        message = refused(either_server.post("/v1/jobs", json=body), 400)
        assert word in message and SECRET not in message, body
    assert provider.bill().requests == 0


def test_nor_can_a_graph_come_by_one_while_it_runs(either_server, provider):
    path = str(either_server.site.write("private.json", json.dumps(graph("copyAgent", inputs={"text": SECRET}))))
    loads = graph("nestedAgent", graphLoader={"fileName": path})
    elsewhere = {"baseURL": f"{provider.url}/other/v1"}
    for job, row in [
        (graph("vanillaFetchAgent", inputs={"url": ":row.value"}), f"{provider.openai_url}/models"),
        (graph("workflowAgent", inputs={"params": ":row.value"}), {**JOB, "prompt": {"file": path}}),
        (graph("nestedAgent", graph=":row.value"), loads),
        (graph("openAIAgent", inputs={"prompt": "Hello.", "params": ":row.value"}), elsewhere),
    ]:
        done = either_server.finish(either_server.submit(job, rows=[{"value": row}]))
        assert done["rows"]["failed"] == 1, done
        assert re.search("not allowed here|cannot name a file|graphLoader|baseURL", done["errors"][0]["message"]), done
    assert provider.bill().requests == 0


def test_an_upload_cannot_be_saved_outside_its_folder(server, tmp_path):
    for name in (str(tmp_path / "planted.md"), f"../../../../../..{tmp_path}/planted.md", "..", "a//b.md"):
        answer = server.post("/v1/jobs", data={"job": json.dumps(JOB)}, files={"files": (name, "text")})
        assert "cannot be a file's name" in refused(answer, 400)
    assert not list(tmp_path.iterdir())
    by_name = {"job": (None, json.dumps(JOB)), "files": (None, str(server.site.settings_file))}
    assert "not its name" in refused(server.post("/v1/jobs", files=by_name), 400)
