"""What is sent to a model depends on what it accepts."""

import json

import jsonschema_rs
import pytest

from tests.drivers.support import EVERY_PROTOCOL, ask, body_of, failure, request_of, user

SEARCH = {"name": "search", "parameters": {"type": "object", "properties": {"q": {"type": "string"}}}}
RULES = {"role": "system", "content": "rule " * 2000, "cache": True}
LOW = {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}}


@pytest.mark.parametrize(
    ("name", "effort", "is_sent"),
    [
        *[(f"openai/{model}", None, True) for model in ("gpt-4.1", "gpt-5.4-mini", "gpt-35-turbo", "gpt-oss-20b")],
        *[(f"openai/{model}", None, False) for model in ("o3", "gpt-5-mini", "gpt-5.5", "gpt-6-luna", "gpt-7")],
        ("openai/gpt-6-luna", "none", True),
        ("openai/gpt-6-astra", "none", False),
        ("openai/gpt-5.4", "low", False),
        ("openai/openai/gpt-6-luna", None, True),
        *[
            (f"anthropic/claude-{m}", None, True)
            for m in ("haiku-4-5", "sonnet-4-6", "sonnet-4-20250514", "3-7-sonnet")
        ],
        *[(f"anthropic/claude-{m}", None, False) for m in ("opus-4-7", "sonnet-5", "fable-5-2", "opus-6")],
        ("anthropic/claude-haiku-4-5", "low", False),
        ("bedrock/global.anthropic.claude-sonnet-5-5", None, False),
        ("bedrock/us.amazon.nova-pro-v1:0", None, True),
        ("vertex/claude-sonnet-5-5", None, False),
        ("gemini/gemini-3.5-flash", None, True),
        ("gemini/gemini-3.8-flash", None, False),
    ],
)
async def test_sampling_goes_only_to_a_model_that_takes_it(reach, name, effort, is_sent):
    assert (b"temperature" in reach(name).encode(request_of(temperature=0, reasoningEffort=effort))) == is_sent


@pytest.mark.parametrize(
    ("name", "effort", "fields"),
    [
        ("anthropic/claude-sonnet-5-5", "none", LOW),
        ("anthropic/claude-sonnet-5", "none", {"thinking": {"type": "disabled"}}),
        ("anthropic/claude-sonnet-4-6", "xhigh", {"output_config": {"effort": "max"}}),
        ("anthropic/claude-haiku-4-5", "max", {"thinking": {"type": "enabled", "budget_tokens": 6144}}),
        ("anthropic/other", "minimal", LOW),
        ("bedrock/eu.anthropic.claude-sonnet-5-5", "none", {"outputConfig": {"effort": "low"}}),
        (
            "bedrock/eu.anthropic.claude-haiku-4-5-20251001-v1:0",
            "low",
            {"additionalModelRequestFields": {"thinking": {"type": "enabled", "budget_tokens": 1024}}},
        ),
        ("openai/gpt-6-sol", "minimal", {"reasoning_effort": "low"}),
        ("openai/gpt-6.2-sol", "none", {"reasoning_effort": "low"}),
        ("openai/other", "minimal", {"reasoning_effort": "minimal"}),
        ("openai/gpt-5.5-pro", "low", {"reasoning": {"effort": "medium"}}),
        ("gemini/gemini-3.5-flash", "none", {"generationConfig": {"thinkingConfig": {"thinkingLevel": "MINIMAL"}}}),
        ("gemini/gemini-3.8-flash", "max", {"generationConfig": {"thinkingConfig": {"thinkingLevel": "HIGH"}}}),
        ("gemini/gemini-2.5-flash", "none", {"generationConfig": {"thinkingConfig": {"thinkingBudget": 0}}}),
    ],
)
async def test_an_effort_goes_in_the_form_that_the_model_takes(reach, loopback, name, effort, fields):
    await ask(reach(name), reasoningEffort=effort)
    assert loopback.requests()[0].body.items() >= fields.items()


async def test_a_providers_table_lies_over_fanfolds_and_a_models_over_that(reach):
    table = {
        "accepts": {"sampling": True, "thinking": "none"},
        "models": {"gpt-6-sol": {"accepts": {"sampling": False}}},
    }
    bodies = [
        body_of(reach(f"openai/gpt-6-{m}", **table), temperature=0, reasoningEffort="low") for m in ("luna", "sol")
    ]
    assert [body.keys() & {"temperature", "reasoning_effort"} for body in bodies] == [{"temperature"}, set()]


async def test_only_the_requests_that_need_responses_go_there(reach, loopback):
    driver = reach("openai/gpt-6-sol")
    for options in ({}, {"tools": [SEARCH]}, {"tools": [SEARCH], "reasoningEffort": "none"}):
        assert (await ask(driver, **options)).content == "<<a>>"
    await ask(reach("openai/gpt-5.5"), tools=[SEARCH])
    chat = "/v1/chat/completions"
    assert [each.path for each in loopback.requests()] == [chat, "/v1/responses", chat, chat]
    assert loopback.requests()[1].body["store"] is False

    error = await failure(reach("openai/gpt-6-sol", accepts={"responses": "never"}), tools=[SEARCH])
    assert (error.kind, '`responses = "tools"`' in str(error)) == ("setting", True)
    assert (await failure(driver, tools=[SEARCH], stop="END")).kind == "setting"
    assert loopback.bill().requests == 5


def test_a_batch_job_sends_each_endpoint_its_own_requests(embedded):
    plugin = """
import fanfold
@fanfold.workflow
async def either(run, row):
    options = {"tools": [{"name": "search"}]} if row["text"] < "<<doc-3" else {}
    return (await run.query(row["text"], options=options)).content
"""
    embedded.set(plugins=embedded.write("either.py", plugin))
    job = embedded.write("job.json", json.dumps({"model": "openai/gpt-6-sol", "workflow": "either"}))
    done = embedded.fanfold("run", job, embedded.rows(5), "--batch", "--json").json
    assert (done["rows"]["ok"], done["consumedUsage"]) == (5, embedded.provider.bill().usage)
    assert sorted(len(batch["custom_ids"]) for batch in embedded.provider.batches()) == [2, 3]


@pytest.mark.parametrize("name", ["gemini/m", "vertex/claude-m", "bedrock/m"])
def test_a_cloud_refuses_a_batch_job_before_anything_is_sent(embedded, name):
    embedded.env |= embedded.provider.cloud_env() | embedded.provider.google_login(embedded.folder)
    refused = embedded.fanfold("run", embedded.job(model=name), embedded.rows(1), "--batch", expect=2)
    assert ("Batch API" in refused.stderr, embedded.provider.bill().requests) == (True, 0)


@pytest.mark.parametrize(
    "name", ["openai/gpt-6-sol", "responses/gpt-6-sol", "vertex/claude-test", "bedrock/us.anthropic.claude-test"]
)
async def test_only_the_shared_prefix_is_written_to_the_cache(reach, name):
    first, second = [(await ask(reach(name), [RULES, user(f"<<{n}>> " * 999)])).usage for n in range(2)]
    assert (first.cache_write_tokens, second.cache_read_tokens, second.cache_write_tokens) == (2500, 2500, 0)
    unmarked = (await ask(reach(name), [RULES, user("x")], promptCache=False)).usage
    assert (unmarked.cache_read_tokens, unmarked.cache_write_tokens) == (0, 0)


@pytest.mark.parametrize("name", EVERY_PROTOCOL)
@pytest.mark.parametrize("structured", ["schema", "json", "prompt"])
async def test_a_schema_is_enforced_or_told_and_its_answer_is_put_back(reach, loopback, name, structured):
    schema = {"type": "array", "items": {"type": "string", "minLength": 2}}
    if structured != "schema":
        loopback.configure(rules=[{"json": {"value": ["<<a>>"]}}])
    reply = await ask(reach(name, structured=structured), [RULES, user("<<a>>")], schema=schema)
    jsonschema_rs.validate(schema, json.loads(reply.content))
    (received,) = loopback.requests()
    assert ("JSON Schema" in received.prompt) == (structured != "schema")
    asks_for_json = any(
        word in json.dumps(received.body) for word in ("json_object", "json_schema", "application/json")
    )
    assert asks_for_json == (
        structured == "schema" or (structured == "json" and "claude" not in name and "anth" not in name)
    )


async def test_only_a_model_that_will_reason_is_given_room_for_it(reach):
    asked = [("gpt-6-sol", None), ("gpt-6-sol", "none"), ("gpt-6-astra", "none"), ("other", None), ("other", "low")]
    rooms = [reach(f"openai/{model}").reasoning_room({"reasoningEffort": effort}) for model, effort in asked]
    assert [room > 0 for room in rooms] == [True, False, True, False, True]
