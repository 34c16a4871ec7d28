"""LLM nodes and workflow nodes, over HTTP to the loopback provider."""

import json

import pytest

from fanfold.core.errors import InputError, WorkflowExecutionError
from fanfold.jobs.graphs import run_graph
from tests.graph.building import graph, llm, mapped, node, result_of

BOTH = pytest.mark.parametrize("agent", ["openAIAgent", "anthropicAgent"])
TOOL = {
    "type": "function",
    "function": {"name": "search", "parameters": {"type": "object", "properties": {"q": {"type": "string"}}}},
}


def user(content):
    return {"role": "user", "content": content}


async def test_openai_gets_system_messages_prompt_and_image_in_order(provider):
    history = [{"role": "developer", "content": "Be kind.", "name": "ops"}, user("Earlier")]
    inputs = {"system": ["One", "", None, "Two"], "messages": history, "prompt": "<<a>>", "model": "ignored"}
    inputs["images"] = ["data:image/png;base64,AAAA", "unused"]
    result = await result_of(node("openAIAgent", inputs, params={"prompt": "loses", "stream": True, "max_tokens": 50}))

    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA", "detail": "high"}}
    sent = [{"role": "system", "content": "One\nTwo"}, *history, user("<<a>>"), user([image])]
    (request,) = provider.requests()
    assert (request.body["messages"], request.model, request.body["temperature"]) == (sent, "gpt-6.1-terra", 0.7)
    assert request.body["reasoning_effort"] == "none"
    assert request.body.get("max_completion_tokens", request.body.get("max_tokens")) == 50
    reply = {"role": "assistant", "content": "<<a>>"}
    assert (result["text"], result["message"], result["messages"]) == ("<<a>>", reply, [*sent, reply])
    assert (result["tool_calls"], result["responseFormat"], "tool" in result) == ([], None, False)
    assert result["object"] == "chat.completion"
    assert result["metadata"]["timing"].keys() == {"start", "end", "totalElapsed"}


async def test_openai_prefers_message_to_prompt_and_sends_temperature_only_to_gpt_4(provider):
    inputs = {"prompt": "unused", "message": user("<<m>>"), "temperature": 0, "params": {"model": "gpt-5"}}
    await result_of(node("openAIAgent", inputs))
    assert provider.requests()[0].body == {"model": "gpt-5", "messages": [user("<<m>>")]}


async def test_anthropic_gets_its_default_temperature_if_the_model_takes_one(provider):
    await result_of(node("anthropicAgent", {"prompt": "<<a>>"}, params={"model": "claude-haiku-4-5"}))
    assert provider.requests()[0].body["temperature"] == 0.7


async def test_anthropics_text_is_the_answer_after_any_thinking(provider):
    provider.configure(rules=[{"thinking": "Hm.", "text": "Paris"}])
    assert (await result_of(node("anthropicAgent", {"prompt": "Where?"})))["text"] == "Paris"


async def test_anthropic_has_its_defaults_and_leaves_the_reply_out_of_messages(provider):
    history = [{"role": "system", "content": "Lead"}, user("Hi"), {"role": "assistant", "content": "Yes?"}]
    result = await result_of(node("anthropicAgent", {"messages": history, "prompt": "<<a>>"}))
    assert provider.requests()[0].body == {
        "model": "claude-sonnet-5-5",
        "max_tokens": 8192,
        "system": "Lead",
        "messages": [*history[1:], user("<<a>>")],
    }
    assert (result["text"], result["messages"]) == ("<<a>>", [*history, user("<<a>>")])
    assert result["content"] == [{"type": "text", "text": "<<a>>"}]


@BOTH
@pytest.mark.parametrize("model", [None, "openai/other", "anthropic/other"])
async def test_the_common_paths_work_whichever_model_answers(provider, agent, model):
    inputs = {"mergeablePrompts": ["<<a>>", "b"], "prompt": "replaced", "mergeableSystem": "S1"}
    params = {"mergeablePrompts": "c", "mergeableSystem": "S2", "system": "replaced", "model": "own"}
    result = await run_graph(graph(it=node(agent, inputs, params=params)), model=model)
    (request,), answer, bill = provider.requests(), result.data["it"], provider.bill()
    assert (request.prompt, request.model) == ("S1\nS2\n<<a>>\nb\nc", "other" if model else "own")
    assert answer["choices"][0]["message"]["content"] == answer["text"] == result.output == "<<a>>"
    usage = [answer["usage"][f"{kind}_tokens"] for kind in ("prompt", "completion", "total")]
    assert usage == [bill.prompt_tokens, bill.completion_tokens, bill.total_tokens]
    assert result.consumed_usage.to_json() == bill.usage


@BOTH
async def test_a_tool_call_and_its_result_go_round(provider, agent):
    call = {"tool": "search", "has_tool_result": False, "tool_calls": [{"name": "search", "arguments": {"q": "x"}}]}
    provider.configure(rules=[call, {"has_tool_result": True, "text": "Found {tool_results}"}])
    answer = {"role": "tool", "tool_call_id": ":ask.tool.id", "content": "for ${:ask.tool.arguments.q}"}
    written = graph(
        ask=node(agent, {"prompt": "Look"}, params={"tools": [TOOL], "tool_choice": "required"}),
        tell=node(agent, {"messages": [user("Look"), ":ask.message", answer], "tools": [TOOL]}),
    )
    results = (await run_graph(written)).data
    assert results["ask"]["tool_calls"] == [results["ask"]["tool"]]
    assert results["ask"]["message"]["tool_calls"][0]["function"] == {"name": "search", "arguments": '{"q":"x"}'}
    assert results["tell"]["text"] == "Found for x"


@pytest.mark.parametrize(
    ("agent", "reply", "parsed"),
    [
        ("openAIAgent", '{"a": 1}', {"a": 1}),
        ("openAIAgent", "5", None),
        ("anthropicAgent", 'Here:\n```json\n{"a": 1}\n```', {"a": 1}),
        ("anthropicAgent", "```[1]```", [1]),
        ("anthropicAgent", "prose", None),
    ],
)
async def test_a_formatted_reply_is_parsed(provider, agent, reply, parsed):
    provider.configure(rules=[{"text": reply}])
    result = await result_of(node(agent, {"prompt": "In JSON", "response_format": {"type": "json_object"}}))
    assert result["responseFormat"] == parsed
    assert "json_object" in str(
        provider.requests()[0].body["system" if agent == "anthropicAgent" else "response_format"]
    )


async def test_openai_is_asked_again_for_unparsable_json_and_every_attempt_is_counted(provider):
    provider.configure(rules=[{"text": "prose"}])
    with pytest.raises(WorkflowExecutionError, match=r"node 'it': .*not JSON") as failure:
        await result_of(
            node("openAIAgent", {"prompt": "In JSON", "response_format": {"type": "json_object"}}), attempts=2
        )
    assert (provider.bill().requests, failure.value.consumed_usage.to_json()) == (2, provider.bill().usage)


async def test_an_empty_reply_is_null_and_a_cut_off_one_fails(provider):
    provider.configure(rules=[{"contains": "nothing", "fault": "empty"}, {"fault": "cut_off"}])
    assert await result_of(llm("nothing")) == {"text": None}
    with pytest.raises(WorkflowExecutionError) as failure:
        await result_of(llm("everything"))
    assert (failure.value.kind, failure.value.where) == ("cut-off", "node 'it'")


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({}, "nothing to send"),
        ({"prompt": {"text": "x"}}, "holds an object"),
        ({"messages": ["x"]}, "must be an object"),
    ],
)
async def test_a_prompt_that_would_be_nonsense_is_not_sent(provider, inputs, cause):
    with pytest.raises(WorkflowExecutionError, match=cause):
        await result_of(node("openAIAgent", inputs))
    assert provider.bill().requests == 0


async def test_a_missing_key_is_found_before_any_node_runs(provider, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.delenv("ANTHROPIC_AUTH_TOKEN", raising=False)
    with pytest.raises(InputError, match="ANTHROPIC_API_KEY"):
        await run_graph(graph(first=llm("x"), then=node("anthropicAgent", {"prompt": ":first.text"})))
    assert provider.bill().requests == 0


async def test_embeddings_are_counted_and_keep_their_own_model(provider):
    written = graph(
        many=node("stringEmbeddingsAgent", {"array": ["a", "b"]}), one=node("stringEmbeddingsAgent", {"item": "b"})
    )
    result = await run_graph(written, model="openai/chat-model")
    assert result.data["many"][0] != result.data["many"][1] == result.data["one"][0]
    assert {request.model for request in provider.requests()} == {"text-embedding-3-small"}
    assert result.consumed_usage.to_json() == provider.bill().usage
    await run_graph(written, model="echo")
    assert provider.bill().requests == 2


async def test_embeddings_go_to_the_provider_that_the_model_names(provider, monkeypatch):
    monkeypatch.setenv("FANFOLD_PROVIDERS", json.dumps({"vllm": {"base_url": provider.openai_url, "key_env": "OWN"}}))
    monkeypatch.setenv("OWN", "own-key")
    params = {"model": "vllm/BAAI/bge", "dimensions": 5}
    (vector,) = await result_of(node("stringEmbeddingsAgent", {"item": "a"}, params=params))
    assert [(request.key, request.model, len(vector)) for request in provider.requests()] == [
        ("own-key", "BAAI/bge", 5)
    ]


async def test_a_map_of_maps_reports_the_providers_bill(provider):
    provider.configure(faults={"server_error": 0.05}, seed=1)
    inner = mapped(list(range(20)), graph(ask=llm("<<${:outer}-${:row}>>")), {"outer": ":row"})
    result = await run_graph(graph(all=mapped([0, 1, 2], graph(inner=inner))))
    texts = [[each["ask"]["text"] for each in outer["inner"]] for outer in result.data["all"]]
    assert texts == [[f"<<{outer}-{row}>>" for row in range(20)] for outer in range(3)]
    assert result.consumed_usage.to_json() == provider.bill().usage


async def test_each_workflow_node_has_its_own_model_and_options(provider):
    chunked = {"workflow": "concat", "model": "anthropic/b", "prompt": "List.", "query": {"maxTokens": 77}}
    schema = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
    written = graph(
        parts=node("workflowAgent", {"chunks": [{"content": "<<1>>"}, {"content": "<<2>>"}]}, params=chunked),
        named=node(
            "workflowAgent",
            {"note": ":parts.text"},
            params={"model": "openai/a", "prompt": "Name ${:row.note}", "output": {"schema": schema}},
        ),
    )
    result = await run_graph(written)
    assert result.data["named"]["data"] == {"name": "<<1>> <<2>>"}
    assert [(each.model, each.body.get("max_tokens")) for each in provider.requests()] == [("b", 77)] * 2 + [
        ("a", None)
    ]
    assert result.consumed_usage.to_json() == provider.bill().usage

    provider.reset()
    await run_graph(written, model="openai/c")
    assert list(provider.bill().by_model) == ["c"]


async def test_a_workflow_node_reads_files_beside_its_graph_but_not_those_that_a_value_names(tmp_path):
    (tmp_path / "prompt.md").write_text("From the file.")
    (tmp_path / "g.yaml").write_text(
        "nodes: {it: {agent: workflowAgent, params: {prompt: {file: prompt.md}}, isResult: true}}"
    )
    assert "From the file." in (await run_graph(tmp_path / "g.yaml", model="echo")).output
    dynamic = node("workflowAgent", {"params": {"prompt": {"file": str(tmp_path / "prompt.md")}}})
    with pytest.raises(WorkflowExecutionError, match="cannot name a file"):
        await result_of(dynamic, model="echo")
