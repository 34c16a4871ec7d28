"""A graph's own apiKey and baseURL."""

import base64
import contextlib
import sqlite3

import pytest

from fanfold.core import codec
from fanfold.core.errors import GraphError, WorkflowExecutionError
from fanfold.core.settings import Settings
from fanfold.drivers.scripted import ScriptedDriver
from fanfold.jobs import load_job
from fanfold.jobs.graphs import run_graph
from tests.graph.building import graph, llm, mapped, node, result_of
from tests.provider import Provider

KEY = "own-secret-0123456789"


def asking(params):
    return node("openAIAgent", {"prompt": "x", "params": params})


PLACES = {
    "params": (graph(it=llm("x", params={"apiKey": KEY})), {}),
    "inputs.params": (graph(it=asking({"apiKey": KEY})), {}),
    "a static node": (graph(token={"value": KEY, "isResult": True}, it=asking({"apiKey": ":token.trim()"})), {}),
    "a template": (graph(c={"value": {"t": [KEY]}}, it=asking({"apiKey": "${:c.t.$0}"})), {}),
    "an injected value": (graph(token={}, it=asking({"apiKey": ":token"})), {"token": KEY}),
    "injected params": (graph(c={"isResult": True}, it=asking(":c")), {"c": {"apiKey": KEY}}),
    "a copy": (graph(t={"value": KEY}, c=node("copyAgent", {"k": ":t"}), it=asking({"apiKey": ":c.k"})), {}),
    "a dictionary": (
        graph(c=node("lookupDictionaryAgent", {"namedKey": "a"}, params={"a": {"apiKey": KEY}}), it=asking(":c")),
        {},
    ),
    "a parent's node": (graph(t={"value": KEY}, m=mapped([1], graph(it=asking({"apiKey": ":k"})), {"k": ":t"})), {}),
    "a map's rows": (graph(m=mapped([{"k": KEY}], graph(it=asking({"apiKey": ":row.k"})))), {}),
    "a graph in a value": (
        graph(g={"value": graph(it=llm("x", params={"apiKey": KEY}))}, n=node("nestedAgent", graph=":g")),
        {},
    ),
}


@pytest.fixture(scope="module")
def other_server():
    with Provider() as server:
        yield server


@pytest.mark.parametrize("place", PLACES)
async def test_a_key_is_used_but_never_kept_wherever_it_is_written(provider, place):
    written, inject = PLACES[place]
    assert KEY not in repr(await run_graph(written, inject))
    assert [request.key for request in provider.requests()] == [KEY]
    for on_cluster in (False, True):
        job = load_job(written, settings=Settings(), values=inject, on_cluster=on_cluster)
        assert KEY not in repr(job) + job.mermaid()
        assert bool(job.live_drivers) != on_cluster

    failing = {"nodes": {**written["nodes"], "stop": node("copyAgent")}}
    with pytest.raises(WorkflowExecutionError) as failure:
        await run_graph(failing, inject)
    assert KEY not in repr(codec.decode(base64.b64decode(failure.value.context["journal"])))


def test_a_job_stays_the_same_job_when_its_key_is_replaced():
    first, second = (load_job(graph(it=llm("x", params={"apiKey": key})), settings=Settings()) for key in "ab")
    assert first.spec == second.spec


@pytest.mark.parametrize("source", [":row.key", ":row.apiKey", ":fetched.token", ":text.jsonParse().apiKey"])
def test_a_key_that_could_not_be_kept_out_of_the_store_is_refused(source):
    written = graph(text={"value": "{}"}, fetched=node("sleeperAgent"), it=asking({"apiKey": source}))
    with pytest.raises(GraphError, match="node 'it': an apiKey must be written in the graph or injected"):
        load_job(written, settings=Settings())


async def test_a_function_gets_the_key_but_cannot_leak_it_by_accident():
    def complain(inputs, params):
        raise ValueError(f"{params['apiKey']} is {len(params['apiKey'])} long")

    with pytest.raises(WorkflowExecutionError, match=f"is {len(KEY)} long") as failure:
        await result_of(node("complain", params={"apiKey": KEY}), agents={"complain": complain})
    assert KEY not in str(failure.value)
    assert KEY not in str(await result_of(node("tell", params={"apiKey": KEY}), agents={"tell": lambda _, p: p}))


@pytest.mark.parametrize("is_computed", [False, True])
async def test_a_graphs_own_url_never_gets_the_configured_key(provider, other_server, is_computed):
    other_server.reset()
    url = "${:host}/v1" if is_computed else other_server.openai_url
    written = graph(
        host={"value": other_server.url if is_computed else ""},
        keyed=asking({"baseURL": url, "apiKey": KEY}),
        vectors=node("stringEmbeddingsAgent", {"item": "x", "params": {"baseURL": f"{url}/embeddings", "apiKey": KEY}}),
        bare={**asking({"baseURL": url}), "if": ":keyed"},
    )
    try:
        await run_graph(written)
    except WorkflowExecutionError as error:
        assert "401" in str(error)
    assert sorted(request.headers.get("authorization", "") for request in other_server.requests()) == [
        "",
        *[f"Bearer {KEY}"] * 2,
    ]
    assert provider.bill().requests == 0
    assert is_computed or other_server.url not in str(load_job(written, settings=Settings()).spec)


def test_on_a_cluster_the_url_must_be_a_configured_providers(other_server):
    written = graph(it=llm("x", params={"baseURL": other_server.openai_url + "/", "model": "m", "apiKey": KEY}))
    with pytest.raises(GraphError, match=r"node 'it': .*only when the job runs embedded"):
        load_job(written, settings=Settings(), on_cluster=True)
    settings = Settings(providers={"lab": {"base_url": [other_server.openai_url]}})
    assert load_job(written, settings=settings, on_cluster=True).model_names == ("lab/m",)
    assert load_job(written, settings=Settings(), on_cluster=True, model="echo").model_names == ("echo",)
    with pytest.raises(GraphError, match="cannot have a baseURL"):
        load_job(written, settings=settings, confined=True)


@pytest.mark.parametrize("has_url", [False, True])
async def test_a_key_serves_the_jobs_model_at_its_own_provider_and_no_other(provider, monkeypatch, has_url):
    written = graph(it=llm("x", params={"apiKey": KEY, **({"baseURL": provider.openai_url} if has_url else {})}))
    monkeypatch.delenv("OPENAI_API_KEY")
    for model in (None, "openai/other", "anthropic/other"):
        await run_graph(written, model=model)
    assert [request.key for request in provider.requests()] == [KEY, KEY, provider.env["ANTHROPIC_API_KEY"]]
    assert load_job(written, settings=Settings(), model="openai/other").model_names == ()

    live = ScriptedDriver(["live"])
    live.name = "openai/other"
    assert (await run_graph(written, driver=live)).output == "live"


def all_that_is_stored(home):
    def opened(value):
        if isinstance(value, bytes):
            with contextlib.suppress(ValueError):
                return [value, opened(codec.decode(value))]
        if isinstance(value, dict):
            return opened(list(value.items()))
        return [opened(item) for item in value] if isinstance(value, list | tuple) else value

    (file,) = (file for file in home.rglob("*") if file.is_file() and file.read_bytes().startswith(b"SQLite"))
    with contextlib.closing(sqlite3.connect(file)) as database:
        tables = database.execute("select name from sqlite_master where type = 'table'").fetchall()
        return repr([opened(database.execute(f"select * from {name}").fetchall()) for (name,) in tables])


@pytest.mark.parametrize(
    ("rule", "trace"),
    [
        ({"text": "a reply " * 100}, "a reply"),
        ({"status": 404}, "base URL [baseURL]"),
        ({"status": 401}, "the graph's apiKey"),
        ({"status": 400, "message": f"Not with {KEY}"}, "Not with"),
    ],
)
def test_neither_key_nor_url_is_in_the_store_however_the_query_ends(embedded, other_server, rule, trace):
    other_server.reset(rules=[rule])
    written = graph(it=llm("x", params={"apiKey": KEY, "baseURL": other_server.openai_url}), stop=node("copyAgent"))
    embedded.client().submit(written, rpm=1000).wait(120)
    stored = all_that_is_stored(embedded.folder / "home").replace("\\", "")
    assert [request.key for request in other_server.requests()] == [KEY]
    assert trace in stored
    assert KEY not in stored
    assert other_server.url.removeprefix("http://") not in stored
