import asyncio
import copy

import pytest
from pydantic import BaseModel

from fanfold import InputError, tool_agent_process, tool_agent_process_sync
from tests.jobs.running import run_job
from tests.workflows.scripting import (
    APPROVE,
    BILLED,
    CUT_OFF,
    REFUSED,
    call,
    calls,
    failure_of,
    model,
    through_json,
    times,
    tool_messages,
)


@pytest.fixture
def add():
    def add(a: int, b: int):
        add.ran.append((a, b))
        return a + b

    add.ran = []
    return add


def test_calls_run_in_order_and_the_model_answers_from_their_results(add):
    driver = model(calls(call("add", a=1, b=2), call("add", a=3, b=4)), calls(call("add", a=3, b=7)), "Ten.")
    result = tool_agent_process_sync(driver, "Add them.", tools=[add])
    assert (result.output, result.finish_reason) == ("Ten.", "stop")
    assert add.ran == [(1, 2), (3, 4), (3, 7)]
    assert tool_messages(driver.requests[2]) == ["3", "7", "10"]
    assert (result.consumed_usage, result.response_usage) == (times(3), BILLED)
    assert result.metadata["iterations"] == 3
    assert result.metadata["toolCallLog"][2] == {"name": "add", "arguments": {"a": 3, "b": 7}, "result": 10}
    assert [each["role"] for each in result.context["messages"]] == ["assistant", "tool", "tool", "assistant", "tool"]


async def test_an_unknown_tool_is_answered_with_the_valid_names(add):
    driver = model(calls(call("sum")), "Sorry.")
    result = await tool_agent_process(driver, "Go.", tools=[add, APPROVE])
    assert "The tools are: add, approve." in result.metadata["toolCallLog"][0]["error"]
    assert driver.requests[1].messages[-1]["isError"]


async def test_the_tool_choice_holds_for_the_first_turn_and_other_options_for_all(add):
    default, chat = model(), model(calls(call("add", a=1, b=1)), "Two.", name="chat")
    options = {"tool_choice": {"name": "add"}, "max_tokens": 50, "driver_role": "chat", "query": {"temperature": 0}}
    await tool_agent_process({"default": default, "chat": chat}, "Go.", tools=[add], **options)
    sent = [[each.options[name] for name in ("toolChoice", "maxTokens", "temperature")] for each in chat.requests]
    assert sent == [[{"name": "add"}, 50, 0], ["auto", 50, 0]]


async def test_a_tool_choice_among_the_query_options_does_not_force_calls_for_ever(add):
    driver = model(calls(call("add", a=1, b=1)), "Two.")
    await tool_agent_process(driver, "Go.", tools=[add], query={"toolChoice": "required"})
    assert [each.options["toolChoice"] for each in driver.requests] == ["required", "auto"]


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"tool_choice": "approve", "tools": [APPROVE]}, "must be auto, none, required"),
        ({"tool_choice": {"name": "aprove"}, "tools": [APPROVE]}, "Did you mean 'approve'"),
        ({"tool_choice": "required"}, "there are no `tools`"),
        ({"max_turns": 0}, "greater than 0"),
    ],
)
async def test_bad_options_are_refused(options, told):
    with pytest.raises(InputError, match=told):
        await tool_agent_process(model(), "Go.", **options)


async def test_the_history_follows_the_prompt_and_the_callers_own_is_left_alone(add):
    given = {"messages": [{"role": "user", "content": "One and one?"}]}
    before = copy.deepcopy(given)
    module = {"objective": "Do sums.", "cue": "Be brief."}
    first = await tool_agent_process(model(calls(call("add", a=1, b=1)), "Two."), module, given, tools=[add])
    assert given == before
    driver = model("Still two.")
    await tool_agent_process(driver, module, through_json(first.context), tools=[add])
    sent = [(message["role"], message["content"]) for message in driver.requests[0].messages]
    assert sent[1:] == [("user", "Be brief."), ("user", "One and one?"), ("assistant", ""), ("tool", "2")]


@pytest.mark.parametrize(
    "fields", [{"text": "@1"}, {"messages": [{"role": "user", "content": "@1"}]}, {"messages": "@1"}]
)
async def test_a_jobs_row_reaches_the_model_once(fields):
    ran = await run_job({"workflow": "tool-agent", "prompt": "Go."}, [fields])
    assert ran.values[0]["output"] == "@1"


async def test_the_final_answer_is_validated_and_asked_for_again(add):
    class Sum(BaseModel):
        total: int

    driver = model(calls(call("add", a=1, b=1)), '{"total": "two"}', '{"total": 2}')
    result = await tool_agent_process(driver, "Go.", tools=[add], returns=Sum)
    assert (result.data, result.consumed_usage, add.ran) == (Sum(total=2), times(3), [(1, 1)])


async def test_running_out_of_turns_is_a_failure_that_a_higher_limit_continues(add):
    driver = model(calls(call("add", a=1, b=1), content="First this."), calls(call("add", a=2, b=2)), "Four.")
    error = await failure_of(tool_agent_process(driver, "Go.", tools=[add], max_turns=2))
    assert (error.kind, error.phase, error.partial_result) == ("max-turns", "tool-agent-loop", "First this.")
    assert add.ran == [(1, 1)]
    result = await tool_agent_process(driver, "Go.", error.context, tools=[add], max_turns=3)
    assert (result.output, result.consumed_usage, add.ran) == ("Four.", times(3), [(1, 1), (2, 2)])


@pytest.mark.parametrize(("bad", "reason", "billed"), [(CUT_OFF, "length", 2), (REFUSED, "error", 1)])
async def test_a_bad_reply_fails_with_its_usage_and_continues_without_repeating_a_tool(add, bad, reason, billed):
    driver = model(calls(call("add", a=1, b=1)), bad, "Two.")
    error = await failure_of(tool_agent_process(driver, "Go.", tools=[add]))
    assert (error.finish_reason, error.consumed_usage) == (reason, times(billed))
    result = await tool_agent_process(driver, "Go.", through_json(error.context), tools=[add])
    assert (result.output, result.consumed_usage, add.ran) == ("Two.", times(billed + 1), [(1, 1)])


async def test_a_turns_unhandled_calls_wait_together_and_its_handled_ones_run_once(add):
    driver = model(calls(call("approve", amount=1), call("add", a=1, b=1), call("approve", amount=2)), "Done.")

    async def go(context=None, **results):
        return await tool_agent_process(driver, "Go.", through_json(context), tools=[add, APPROVE], **results)

    waiting = await go()
    first, second = waiting.pending_tool_calls
    assert (waiting.finish_reason, waiting.consumed_usage) == ("tool_calls", BILLED)
    assert [first["arguments"], second["arguments"]] == [{"amount": 1}, {"amount": 2}]
    assert (await go(waiting.context)).pending_tool_calls == [first, second]
    half = await go(waiting.context, tool_results={second["id"]: {"ok": False}})
    assert half.pending_tool_calls == [first]
    done = await go(half.context, tool_results={first["callId"]: None})
    assert (done.output, done.consumed_usage, add.ran) == ("Done.", times(2), [(1, 1)])
    assert tool_messages(driver.requests[1]) == ["null", "2", '{"ok": false}']


async def test_runs_at_the_same_time_keep_their_own_logs(add):
    drivers = [model(calls(call("add", a=number, b=0)), "Done.") for number in range(3)]
    results = await asyncio.gather(*(tool_agent_process(driver, "Go.", tools=[add]) for driver in drivers))
    logged = [[each["message"] for each in result.log_entries if "[tool:r" in each["message"]] for result in results]
    assert logged == [[f"[tool:result] add {number}"] for number in range(3)]
