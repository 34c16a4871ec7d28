import contextlib
from types import SimpleNamespace

import httpx
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from fanfold.core.errors import NodeError, WorkflowExecutionError
from fanfold.core.settings import Settings
from fanfold.engine.run.context import Run
from fanfold.graph.agents import fetch
from tests.graph.building import node, result_of


@contextlib.asynccontextmanager
async def serving():
    async def respond(request):
        server.seen.append(request)
        if request.path == "/go":
            raise web.HTTPFound(request.query.get("to", "/go"))
        if request.path == "/text":
            return web.Response(text="grüß", charset="latin-1")
        shown = {"method": request.method, "query": dict(request.query), "body": await request.text()}
        return web.json_response(shown, status=404 if request.path == "/missing" else 200)

    async with RawTestServer(respond, host="127.0.0.1") as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.port}"
        yield server


@pytest.fixture
async def site():
    async with serving() as server:
        yield server


def fetched(url, inputs=None, **params):
    return result_of(node("vanillaFetchAgent", {"url": url, **(inputs or {})}, params=params))


async def test_a_request_carries_its_query_body_and_headers(site):
    inputs = {"queryParams": {"q": "a&b=ü"}, "body": {"n": 1.0}, "headers": {"X-B": 2}}
    result = await fetched(site.url, inputs, headers={"X-A": "1"})
    assert result == {"method": "POST", "query": {"q": "a&b=ü"}, "body": '{"n":1}'}
    assert [site.seen[0].headers[name] for name in ("X-A", "X-B", "Content-Type")] == ["1", "2", "application/json"]
    assert await fetched(f"{site.url}/text", type="text", flatResponse=False) == {"data": "grüß"}


async def test_an_http_error_fails_the_node_unless_it_is_suppressed(site):
    with pytest.raises(WorkflowExecutionError, match="HTTP error: 404"):
        await fetched(f"{site.url}/missing")
    error = (await fetched(f"{site.url}/missing", supressError=True))["onError"]
    assert (error["message"], error["status"], error["error"]["method"]) == ("HTTP error: 404", 404, "GET")


async def test_a_bad_request_or_response_is_named(site, monkeypatch):
    for url, inputs, cause in [
        (f"ftp://127.0.0.1:{site.port}/", {}, "must start with http"),
        ("http://[", {}, "not a valid URL"),
        (site.url, {"method": "put"}, "needs a 'body'"),
        (site.url, {"headers": {"X-A": "1\r\nX-B: 2"}}, "line break"),
        (f"{site.url}/text", {}, "not JSON"),
        (f"{site.url}/go", {}, "more than 20 times"),
    ]:
        with pytest.raises(WorkflowExecutionError, match=cause):
            await fetched(url, inputs)
    monkeypatch.setattr(fetch, "MAX_TEXT", 10)
    with pytest.raises(WorkflowExecutionError, match="more than 10 bytes"):
        await fetched(site.url)


async def test_a_key_reaches_its_server_and_nothing_else(site):
    result = await fetched(site.url, queryParams={"apiKey": "own-secret-0123"})
    assert site.seen[0].query["apiKey"] == "own-secret-0123"
    assert "own-secret" not in str(result)
    async with serving() as other:
        await fetched(f"{site.url}/go?to={other.url}", headers={"Authorization": "Bearer token"})
        assert "Authorization" not in other.seen[0].headers


async def test_a_confined_fetch_reaches_only_allowed_hosts_also_by_redirect(site, monkeypatch):
    monkeypatch.setattr(Run, "confined", True)
    with pytest.raises(WorkflowExecutionError, match="fetch_hosts"):
        await fetched(site.url)
    assert not site.seen

    monkeypatch.setenv("FANFOLD_FETCH_HOSTS", f"127.0.0.1:{site.port}")
    assert (await fetched(f"{site.url}/go?to=/here"))["method"] == "GET"
    async with serving() as other:
        for url in (f"{site.url}/go?to={other.url}", f"http://127.0.0.1:{site.port}@127.0.0.1:{other.port}/"):
            with pytest.raises(WorkflowExecutionError, match=f"127.0.0.1:{other.port} is not allowed"):
                await fetched(url, supressError=True)
        assert not other.seen


@pytest.mark.parametrize(
    ("entry", "url", "is_allowed"),
    [
        ("*.example.test", "https://a.b.example.test/", True),
        ("*.Example.test:8000", "http://A.example.test:8000/", True),
        ("*.example.test:8000", "http://a.example.test/", False),
        ("*.example.test", "http://example.test/", False),
        ("*.example.test", "http://badexample.test/", False),
        ("*.example.test", "http://a.example.test.other.test/", False),
        ("example.test", "http://a.example.test/", False),
    ],
)
def test_a_wildcard_allows_only_the_hosts_below_its_domain(entry, url, is_allowed):
    run = SimpleNamespace(confined=True, settings=Settings(fetch_hosts=[entry]))
    with contextlib.nullcontext() if is_allowed else pytest.raises(NodeError, match="not allowed"):
        fetch._check_host(run, httpx.URL(url))
