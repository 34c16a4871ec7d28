import asyncio
import datetime
import functools
import json
import runpy
import sys
import threading
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

import fanfold
from fanfold.core.errors import InputError, MissingPlugin
from fanfold.jobs.prepared import prepare_job
from fanfold.workflows import tools
from tests.harness import ROOT, read_lines
from tests.jobs.running import MODEL, load, run_job
from tests.workflows.scripting import APPROVE, REFUSED, call, calls, failure_of, model, through_json, tool_messages


@pytest.fixture(autouse=True)
def registry(monkeypatch):
    monkeypatch.setattr(tools, "_TOOLS", {})
    return tools._TOOLS


class Address(BaseModel):
    city: str


def ship(to: Address, day: "datetime.date", json: Annotated[int, Field(description="Boxes.", ge=1)] = 1):
    """Book a delivery."""
    return f"{json} to {to.city} on {day:%A}"


async def results_of(offered, *tool_calls, context=None):
    driver = model(calls(*tool_calls), "Done.")
    await fanfold.tool_agent_process(driver, "Go.", context, tools=offered)
    return tool_messages(driver.requests[1])


async def test_a_signature_gives_the_schema_and_the_handler_gets_its_own_types():
    driver = model(calls(call("ship", to={"city": "Oslo"}, day="2026-03-02", json=2)), "Done.")
    await fanfold.tool_agent_process(driver, "Go.", tools=[ship])
    [shown] = driver.requests[0].options["tools"]
    assert (shown["name"], shown["description"]) == ("ship", "Book a delivery.")
    assert shown["parameters"]["required"] == ["to", "day"]
    assert shown["parameters"]["properties"]["json"]["description"] == "Boxes."
    assert tool_messages(driver.requests[1]) == ["2 to Oslo on Monday"]


async def test_the_decorator_can_give_the_name_description_and_schema():
    schema = {"type": "object", "properties": {"n": {"type": "integer", "maximum": 9}}, "required": ["n"]}

    @fanfold.tool(name="twice", description="Double it.", parameters=schema, strict=True)
    async def double(n):
        return n * 2

    assert await double(1) == 2
    for entry in ("twice", double):
        driver = model(calls(call("twice", n=4), call("twice", n=10)), "Done.")
        await fanfold.tool_agent_process(driver, "Go.", tools=[entry])
        shown = {"name": "twice", "description": "Double it.", "parameters": schema, "strict": True}
        assert driver.requests[0].options["tools"] == [shown]
        good, bad = tool_messages(driver.requests[1])
        assert (good, "maximum" in bad) == ("8", True)


@pytest.mark.parametrize("arguments", [{}, {"n": "4"}, {"n": 4.5}, {"n": 4, "more": 1}, '{"n": 4', [4], None])
async def test_arguments_that_break_the_schema_reach_neither_a_handler_nor_the_user(arguments):
    ran = []

    def count(n: int):
        ran.append(n)

    unhandled = {**tools.toolbox([count], "tools")["count"].definition, "name": "ask"}
    told = await results_of([count, unhandled], *({"name": name, "arguments": arguments} for name in ("count", "ask")))
    assert [json.loads(text)["error"].startswith("The call was not made.") for text in told] == [True, True]
    assert not ran


async def test_many_rows_can_wait_in_a_blocking_handler_at_once():
    everyone = threading.Barrier(40, timeout=60)

    def meet():
        return everyone.wait()

    told = await asyncio.gather(*(results_of([meet], call("meet")) for _ in range(40)))
    assert sorted(int(text) for [text] in told) == list(range(40))


async def test_what_a_partial_has_bound_is_hidden_from_the_model():
    def search(query: str, key: str):
        """Search."""
        return query + key

    driver = model(calls(call("search", query="a"), call("search", query="a", key="x")), "Done.")
    await fanfold.tool_agent_process(driver, "Go.", tools=[functools.partial(search, key="secret")])
    assert "secret" not in json.dumps(driver.requests[0].options)
    good, bad = tool_messages(driver.requests[1])
    assert (good, "error" in json.loads(bad)) == ("asecret", True)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("as it is", "as it is"),
        (None, "null"),
        ({"é": [2**70, True]}, f'{{"é": [{2**70}, true]}}'),
        (Address(city="Oslo"), '{"city": "Oslo"}'),
        ({datetime.date(2026, 3, 2)}, '["2026-03-02"]'),
    ],
)
async def test_a_result_reaches_the_model_as_text_or_json(value, text):
    assert await results_of({"give": lambda: value}, call("give")) == [text]


@pytest.mark.parametrize(
    ("handler", "told"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: next(iter(())), "StopIteration"),
        (lambda: sys.exit(1), "SystemExit"),
        (lambda: object(), "the tool ran, but"),
    ],
)
async def test_whatever_goes_wrong_in_a_handler_is_told_to_the_model(handler, told):
    [text] = await results_of({"work": handler}, call("work"))
    assert told in json.loads(text)["error"]


async def test_a_handler_that_raised_is_not_run_again_when_a_later_failure_is_retried():
    ran = []

    def pay():
        ran.append(1)
        raise TimeoutError("The bank did not answer.")

    error = await failure_of(fanfold.tool_agent_process(model(calls(call("pay")), REFUSED), "Go.", tools=[pay]))
    driver = model("It failed.")
    await fanfold.tool_agent_process(driver, "Go.", error.context, tools=[pay])
    assert ran == [1]
    assert "did not answer" in tool_messages(driver.requests[0])[0]


async def test_a_handlers_changes_to_its_context_show_in_the_next_prompt_and_survive_a_suspension():
    def note(text: str, context: dict[str, list]):
        context["notes"].append(text)
        del context["draft"]

    module = {"objective": "Go.", "state": [lambda context: f"Notes: {context['notes']}"]}
    given = {"notes": [], "draft": "x"}
    driver = model(calls(call("note", text="@1"), call("approve")), "Done.")
    waiting = await fanfold.tool_agent_process(driver, module, given, tools=[note, APPROVE])
    assert "context" not in driver.requests[0].options["tools"][0]["parameters"]["properties"]
    supplied = {waiting.pending_tool_calls[0]["id"]: "yes"}
    done = await fanfold.tool_agent_process(
        driver, module, through_json(waiting.context), tools=[note, APPROVE], tool_results=supplied
    )
    assert "Notes: ['@1']" in driver.requests[1].text
    assert (done.context["notes"], "draft" in done.context) == (["@1"], False)
    assert given == {"notes": [], "draft": "x"}


async def test_the_model_can_still_be_asked_for_an_argument_named_context():
    def typed(context: str):
        return context

    listed = {"name": "listed", "parameters": {"properties": {"context": {}}}, "handler": lambda context: context}
    assert await results_of([typed, listed], call("typed", context="a"), call("listed", context="b")) == ["a", "b"]


async def test_a_handler_can_use_a_live_object_in_the_context():
    lock = threading.Lock()

    def check(context):
        return context["lock"] is lock

    assert await results_of([check], call("check"), context={"lock": lock}) == ["true"]


@pytest.mark.parametrize(
    ("given", "told"),
    [
        ("search", "must be a list"),
        ({"name": "search"}, "must be a list"),
        ([3], "item 1: expected the name"),
        ([{"description": "x"}], "1 to 64 letters"),
        ([{"name": "two words"}], "1 to 64 letters"),
        ([lambda: 1], "1 to 64 letters"),
        ([{"name": "a", "paramters": {}}], "Did you mean 'parameters'"),
        ([{"name": "a", "parameters": {"city": "string"}}], "type: object, properties"),
        ([{"name": "a", "parameters": {"type": "string"}}], "type: object, properties"),
        ([{"name": "a", "parameters": {"properties": {"b": {"type": "text"}}}}], "Not a valid JSON Schema"),
        ([{"name": "a", "strict": "yes"}], "true or false"),
        ([APPROVE, APPROVE], "item 2: an earlier tool is named 'approve'"),
        ([{**APPROVE, "handler": lambda arguments, context: 1}], "no parameter 'amount'"),
        ([{**APPROVE, "handler": lambda amount, to: 1}], "needs 'to'"),
        ({"a": lambda *values: 1}, "by name"),
    ],
)
async def test_a_bad_tool_is_refused_before_anything_is_sent(given, told):
    driver = model()
    with pytest.raises(InputError, match=told):
        await fanfold.tool_agent_process(driver, "Go.", tools=given)
    assert not driver.requests


@pytest.mark.parametrize(("workflow", "option"), [("agent", "actions"), ("agentic", "tools"), ("tool-agent", "tools")])
@pytest.mark.parametrize("entry", ["ship", {"name": "send", "handler": "ship"}])
def test_a_process_that_lacks_a_jobs_handler_says_so_instead_of_suspending(registry, workflow, option, entry):
    job = {"workflow": workflow, "prompt": "Go.", "options": {option: [entry]}}
    fanfold.tool(ship)
    spec = load(job).spec
    registry.clear()
    with pytest.raises(MissingPlugin, match="No plug-in has the tool 'ship'"):
        prepare_job(spec)
    with pytest.raises(InputError, match="FANFOLD_PLUGINS"):
        load(job)


async def test_a_definition_suspends_even_where_a_handler_has_its_name():
    fanfold.tool(name="approve")(lambda amount: "handled")
    result = await fanfold.tool_agent_process(model(calls(call("approve", amount=1))), "Go.", tools=[APPROVE])
    assert result.finish_reason == "tool_calls"


async def test_a_job_gives_a_handler_its_row_and_named_values():
    @fanfold.tool
    def price(context):
        return context["row"]["boxes"] * context["values"]["each"]

    job = {"workflow": "tool-agent", "prompt": "Go.", "inputs": {"each": 7}, "options": {"tools": ["price"]}}
    ran = await run_job(job, [{"boxes": 3}], [calls(call("price")), "Done."])
    assert ran.values[0]["metadata"]["toolCallLog"] == [{"name": "price", "arguments": {}, "result": 21}]


@pytest.mark.parametrize(
    ("name", "replies", "shown"),
    [
        ("lookup", [calls(call("last_delivery", customer="Millbrook Dairy")), "Answer."], "cooling failed"),
        ("investigate", ["A refund.", "All of it.", "Answer."], "184.5"),
        ("refund", [calls(call("act", instruction="Go.")), calls(call("refund_limit")), "Done.", "Answer."], "184.5"),
    ],
)
async def test_the_example_runs_on_its_sample(name, replies, shown):
    runpy.run_path(str(ROOT / "tasks/tools.py"))
    row = read_lines(ROOT / "tasks/samples/tables/tickets.jsonl")[0]
    ran = await run_job(load(ROOT / f"tasks/{name}.yaml", model=MODEL), [row], replies)
    assert ran.values[0]["output"] == "Answer."
    assert shown not in ran.prompts[0]
    assert any(shown in prompt for prompt in ran.prompts)
