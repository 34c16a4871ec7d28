"""What is refused before anything runs, graph files, and graphs as jobs."""

import json

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanfold.core import codec
from fanfold.core.datafile import parse_data
from fanfold.core.errors import FanfoldError, GraphError, InputError
from fanfold.core.settings import Settings
from fanfold.documents.read.rows import InputRow
from fanfold.drivers.scripted import ScriptedDriver
from fanfold.graph.registry import BUILT_IN
from fanfold.graph.schema import COMPUTED_NODE_KEYS
from fanfold.jobs import load_job
from fanfold.jobs.graphs import describe_graph_job, graph_schema, run_graph, run_graph_sync
from tests.graph.building import graph, llm, mapped, node
from tests.graph.cases import GRAPHAI_CASES

BAD_NODES = [
    ("{agent: copyAgnet}", "no agent 'copyAgnet'. Did you mean 'copyAgent'?"),
    ("{agent: 5}", "'agent' must be"),
    ("{agent: copyAgent, input: {}}", "unknown key 'input' in a computed node. Did you mean 'inputs'?"),
    ("{agent: copyAgent, value: 0}", "not both"),
    ("{agent: copyAgent, update: :paid}", "unknown key 'update'"),
    ("{agnet: copyAgent}", "Did you mean 'agent'?"),
    ("{inputs: {a: 1}}", "has no 'agent'"),
    ("text", "must be an object"),
    ("{}", "has no value"),
    ("{agent: copyAgent, inputs: [:paid]}", "older GraphAI syntax. Name each input, as in inputs: {text: :node}"),
    ("{agent: copyAgent, inputs: :paid}", "must name each input"),
    ("{agent: copyAgent, inputs: {a: [{b: :piad.text}]}}", "':piad' names no node. Did you mean 'paid'?"),
    ("{agent: copyAgent, passThrough: {a: '${:nobody}'}}", "':nobody' names no node"),
    ("{agent: :nobody}", "':nobody' names no node"),
    ("{agent: nestedAgent, graph: :nobody}", "':nobody' names no node"),
    ("{agent: copyAgent, unless: :nobody}", "':nobody' names no node"),
    ("{value: 1, update: :nobody}", "':nobody' names no node"),
    ("{agent: copyAgent, if: paid}", "'if' must be a source"),
    ("{agent: copyAgent, unless: true}", "'unless' must be a source"),
    ("{agent: nestedAgent, graph: child.yaml}", "'graph' must be a source"),
    ("{agent: mapAgent, inputs: {rows: []}}", "needs a 'graph'"),
    ("{agent: copyAgent, anyInput: true, inputs: {a: :bad, b: :paid}}", "cycle bad -> bad"),
    ("{agent: copyAgent, label: 1}", "'label' must be text"),
    ("{agent: copyAgent, timeout: 5s}", "'timeout' must be a number"),
    ("{agent: copyAgent, retry: 5000}", "limit of 1,000"),
    ("{agent: copyAgent, repeatUntil: {exists: text}}", "needs a path"),
    ("{agent: copyAgent, params: []}", "'params' must be an object"),
    ("{agent: openAIAgent, params: {max_tokens: many}}", "must be a whole number"),
    ("{agent: openAIAgent, params: {baseURL: 'localhost:80'}}", "not a valid URL"),
    ("{agent: workflowAgent, params: {model: echo, promt: Hi}}", "Did you mean 'prompt'?"),
    ("{agent: nestedAgent, graphLoader: {fileName: absent.yaml}}", "absent.yaml: cannot read"),
    ("{agent: nestedAgent, graphLoader: {fileName: graph.yaml}}", "loads itself"),
]


async def refusal(tmp_path, text):
    (tmp_path / "graph.yaml").write_text(text)
    driver = ScriptedDriver()
    with pytest.raises(GraphError) as refused:
        await run_graph(tmp_path / "graph.yaml", **({} if "baseURL" in text else {"driver": driver}))
    assert not driver.requests
    assert str(refused.value).startswith(f"{tmp_path / 'graph.yaml'}: ")
    return str(refused.value)


@pytest.mark.parametrize(("bad", "cause"), BAD_NODES)
async def test_a_bad_node_is_named_before_any_cost_also_in_a_child(tmp_path, bad, cause):
    nodes = f"{{paid: {{agent: openAIAgent, inputs: {{prompt: Hi}}}}, bad: {bad}}}"
    message = await refusal(tmp_path, f"nodes: {nodes}")
    assert "node 'bad'" in message
    assert cause in message
    message = await refusal(
        tmp_path, f"nodes: {{outer: {{agent: mapAgent, inputs: {{rows: [1]}}, graph: {{nodes: {nodes}}}}}}}"
    )
    assert "node 'outer', node 'bad'" in message
    assert cause in message


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("lop: {count: 1}", "Did you mean 'loop'?"),
        ("loop: {}", "either 'count' or 'while'"),
        ("loop: {cuont: 1}", "Did you mean 'count'?"),
        ("loop: {while: a}", "'while' must be a source"),
        ("loop: {count: 1e9}", "limit of 100,000 rounds"),
        *((f"concurrency: {bad}", "whole number") for bad in ("1.5", "true", "'2'", "null", "{labels: {}}", ".inf")),
        ("concurrency: {global: 1, labels: {a: 0}}", "concurrency.labels.a"),
        ("concurrency: {global: 1, label: {}}", "Did you mean 'labels'?"),
    ],
)
async def test_a_bad_key_of_the_graph_is_named(tmp_path, key, cause):
    assert cause in await refusal(tmp_path, f"{key}\nnodes: {{a: {{agent: echoAgent}}}}")


@pytest.mark.parametrize("written", [None, [], {}, {"nodes": []}, {"nodes": {"a": {"agent": print}}}, "nodes:\n a:"])
async def test_what_is_no_graph_is_refused(written):
    with pytest.raises(InputError):
        await run_graph(written)


async def test_only_a_static_node_can_be_injected():
    written = graph(topic={}, out=node("copyAgent", {"v": ":topic"}))
    assert (await run_graph(written, inject={"topic": (1, {2: None})})).data == {"out": {"v": [1, {"2": None}]}}
    with pytest.raises(GraphError, match="Did you mean 'topic'"):
        await run_graph(written, inject={"topik": 1})
    with pytest.raises(GraphError, match="not JSON data"):
        await run_graph(written, inject={"topic": object()})


junk = st.recursive(
    st.sampled_from([None, True, 0, 2, -1.5, float("nan"), 10**400, "", "a", ":s", ":s.a", ".a", "${:s}", "user"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["a", "nodes", "role", "content", "type", "from", "apiKey"]), inner, max_size=3
        )
    ),
    max_leaves=5,
)
NAMES = (
    "array item items text data rows matrix vector values namedKey count depth key template chunkSize overlap operator "
    "include alter inject inspect swap imageType prompt messages message images tools tool_choice response_format "
    "model limit rowKey expandKeys loopCount params"
)
named_junk = st.dictionaries(st.sampled_from(NAMES.split()), junk, max_size=8)


@pytest.mark.parametrize("examples", [30, pytest.param(500, marks=pytest.mark.full)])
def test_whatever_a_node_holds_it_gives_json_or_one_of_our_errors(examples):
    agents = st.sampled_from(sorted(BUILT_IN.keys() - {"vanillaFetchAgent"}))
    keys = st.dictionaries(st.sampled_from(sorted(COMPUTED_NODE_KEYS)), junk, max_size=1)
    tried = given(agents, named_junk, named_junk, keys, junk)(run_junk)
    settings(derandomize=True, deadline=None, max_examples=examples)(tried)()


def run_junk(agent, inputs, params, keys, value):
    child = {"graph": graph(x=node("echoAgent"))} if agent in ("mapAgent", "nestedAgent") else {}
    written = graph(s={"value": value}, it={**node(agent, inputs, params=params, **child), **keys})
    try:
        json.dumps(run_graph_sync(written, model="echo", attempts=1).data, allow_nan=False)
    except FanfoldError as error:
        assert getattr(error, "kind", "") != "exception"


def test_graph_files_load_each_other_relative_to_themselves(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/leaf.json").write_text(json.dumps(graph(v=node("copyAgent", {"n": ":n.add(1)"}))))
    middle = graph(v=node("nestedAgent", {"n": ":row"}, graphLoader={"fileName": "leaf.json"}))
    (tmp_path / "parts/middle.json").write_text(json.dumps(middle))
    top = graph(all=node("mapAgent", {"rows": [1]}, graphLoader={"fileName": "parts/middle.json", "option": {}}))
    (tmp_path / "top.json").write_text(json.dumps(top))

    assert run_graph_sync(str(tmp_path / "top.json")).data == {"all": [{"v": {"v": {"n": 2}}}]}
    assert "graphLoader" not in json.dumps(load_job(tmp_path / "top.json", settings=Settings()).spec)
    with pytest.raises(GraphError, match="cannot name a file on the server"):
        load_job(top, settings=Settings(), confined=True)

    (tmp_path / "parts/leaf.json").write_text(json.dumps(graph(v=node("copyAgnet"))))
    with pytest.raises(GraphError, match=r"top\.json: in \S*leaf\.json, node 'v': there is no agent 'copyAgnet'"):
        load_job(tmp_path / "top.json", settings=Settings())


def test_a_stored_spec_loads_again_as_the_same_job():
    written = graph(
        topic={"value": "a"},
        ask=llm(":topic", params={"apiKey": "sk-own-0123456789"}),
        flow=node("workflowAgent", {"text": ":ask.text"}, params={"model": "echo", "prompt": "Shorten."}),
    )
    job = load_job(written, settings=Settings(), model="openai/other", values={"topic": "b"})
    assert load_job(codec.decode(codec.encode(job.spec)), settings=Settings()).spec == job.spec
    assert job.model_names == ("openai/other",)


def test_a_job_knows_the_models_of_its_nodes_at_every_depth():
    written = graph(a=llm("x"), b=mapped([1], graph(c=node("anthropicAgent", {"prompt": "x"}, params={"model": "m"}))))
    assert load_job(written, settings=Settings()).model_names == ("openai/gpt-6.1-terra", "anthropic/m")


def test_a_row_that_lacks_a_field_of_a_template_is_refused():
    job = load_job(graph(a=llm("${:row.title} ${:row.note.default(none)} ${:row.id}")), settings=Settings())
    job.check_row(InputRow("1", {" Title": "x"}, "a.csv, line 2"))
    with pytest.raises(InputError, match=r"a\.csv, line 3: .*no field 'title'. Did you mean 'titel'"):
        job.check_row(InputRow("2", {"titel": "x"}, "a.csv, line 3"))
    with pytest.raises(InputError, match="the job has no input"):
        job.check_row(None)


def test_the_schema_takes_every_working_case_and_catches_slips():
    validator = jsonschema_rs.validator_for(graph_schema())
    assert [
        case["name"] for case in GRAPHAI_CASES if "expected" in case and not validator.is_valid(case["graph"])
    ] == []
    for slip in ("{agent: a, input: {}}", "{agent: a, inputs: []}", "{agent: a, if: b}", "{agent: a, value: 1}"):
        assert not validator.is_valid(parse_data(f"nodes: {{n: {{agent: a, graph: {{nodes: {{m: {slip}}}}}}}}}", "a"))


def test_a_graph_is_drawn_with_its_children_conditions_and_updates():
    written = graph(
        rows={"value": [], "update": ":each"},
        each=mapped(":rows", graph(ask=llm(":row.text")), if_=":rows.length()"),
    )
    job = load_job({**written, "loop": {"count": 2}}, settings=Settings())
    picture = describe_graph_job(job.spec)
    names = {each["id"]: each["name"] for each in picture["nodes"]}
    assert [(each["name"], each["kind"], names.get(each["parent"])) for each in picture["nodes"]] == [
        ("rows", "static", None),
        ("each", "computed", None),
        ("row", "input", "each"),
        ("ask", "computed", "each"),
    ]
    assert {(names[edge["from"]], names[edge["to"]], edge["label"]) for edge in picture["edges"]} == {
        ("rows", "row", ""),
        ("row", "ask", "text"),
        ("rows", "each", "if length()"),
        ("each", "rows", "update"),
    }
    assert job.mermaid().startswith('flowchart TD\n  subgraph rounds ["loop, 2 rounds"]\n')


def test_a_name_stays_text_in_a_drawing():
    name = 'end"]; click n0 "x" <b>`%%{\n'
    drawn = load_job({"nodes": {name: node("echoAgent")}}, settings=Settings()).mermaid()
    assert drawn.splitlines()[1] == (
        '  n0["end#34;#93;#59; click n0 #34;x#34; #60;b#62;#96;#37;#37;#123;#10;<br/>echoAgent"]'
    )
