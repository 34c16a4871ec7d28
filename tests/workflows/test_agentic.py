import datetime
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanfold import ScriptedDriver, agentic_process, agentic_process_sync
from fanfold.workflows.agentic_tasks import Task, in_order
from tests.jobs.running import run_job
from tests.workflows.scripting import (
    APPROVE,
    BILLED,
    COUNT,
    CUT_OFF,
    call,
    calls,
    failure_of,
    model,
    offered,
    through_json,
    times,
    tool_messages,
)

WORKING_TYPES = ["think", "act", "verify", "extractContext", "recall", "determine"]
MODULE = {
    "objective": "@objective",
    "terms": "@terms",
    "instructions": "@instructions",
    "inputs": "@inputs",
    "materials": [{"id": "m", "content": "@materials"}],
    "messages": [{"role": "user", "content": "@messages"}],
}


def task(task_type, name, **more):
    return call(task_type, name=name, instruction=f"Do {name}.", **more)


def names(result):
    return [entry["taskName"] for entry in result.context["executionLog"]]


def sections_in(request):
    return {name for name in MODULE if request.text.count(f"@{name}") == 1}


def test_every_type_of_task_runs_on_its_role_and_is_logged():
    used = []
    plan = calls(*(task(each, each) for each in [*WORKING_TYPES, "output"]), task("think", "own", driverRole="default"))

    def driver(role):
        def script(prompt, options):
            used.append((role, options["maxTokens"]))
            reply = plan if role == "plan" else {"content": f"@{len(used)}"}
            return {**reply, "usage": BILLED, "thinkingContent": role[0]}

        return ScriptedDriver(script, name=role)

    drivers = {role: driver(role) for role in ("default", "thinking", "instruct", "chat", "plan")}
    result = agentic_process_sync(drivers, "Go.", query={"maxTokens": 99}, task_max_tokens={"act": 7})
    roles = ["plan", "thinking", "instruct", "thinking", "thinking", "instruct", "thinking", "default", "chat"]
    assert used == list(zip(roles, [99, 99, 7, *[99] * 6], strict=True))
    assert names(result) == ["planning", *WORKING_TYPES, "own", "output"]
    assert (result.output, result.consumed_usage) == ("@9", times(9))
    assert result.thinking_content == "\n\n".join("ptittitdc")
    assert all(f"@{number}" in drivers["chat"].requests[0].text for number in range(2, 9))
    assert result.context["executionLog"][2] == {
        "taskName": "act",
        "taskType": "act",
        "instruction": "Do act.",
        "result": "@3",
        "thinkingContent": "i",
        "toolCallLog": [],
        "metadata": {"consumedUsage": BILLED.to_json(), "responseUsage": BILLED.to_json()},
    }
    counts = [result.metadata[name] for name in ("planTasks", "executedTasks", "toolCallsUsed", "iterations")]
    assert counts == [9, 9, 0, 9]
    assert "agentic:task:2:think" in {entry["context"] for entry in result.log_entries}


async def test_each_task_sees_its_own_share_of_the_prompt_and_the_tools():
    blind = task("think", "b", withoutInputs=True, withoutMessages=True, withoutMaterials=True)
    driver = model(calls(task("think", "a"), blind), "A.", "B.", '{"count": 2}')
    result = await agentic_process(driver, MODULE, tools=[APPROVE], returns=COUNT)
    planner, seeing, not_seeing, output = driver.requests
    assert sections_in(planner) == sections_in(output) == set(MODULE)
    assert "@objective" not in planner.messages[0]["content"]
    assert sections_in(seeing) == {"terms", "inputs", "materials", "messages"}
    assert sections_in(not_seeing) == {"terms"}
    assert offered(planner) == [*WORKING_TYPES, "output", "approve"]
    assert (offered(seeing), offered(output)) == (["__time", "__replan", "approve"], ["approve"])
    assert [request.schema for request in driver.requests] == [None, None, None, COUNT]
    assert result.data == {"count": 2}


@pytest.mark.parametrize(
    "prompt",
    ["Go.", "Judge ${:row.text}.", {"objective": "Judge ${:row.text}."}, {"cue": "Judge ${:row.text}."}],
)
async def test_a_jobs_row_reaches_every_task_once_wherever_the_prompt_names_it(prompt):
    job = {"workflow": "agentic", "prompt": prompt}
    ran = await run_job(job, [{"text": "@row"}], [calls(task("think", "a")), "A.", "Answer."])
    assert [text.count("@row") for text in ran.prompts] == [1, 1, 1]
    assert ran.values[0]["metadata"]["executionLog"][1]["result"] == "A."


async def test_an_image_reaches_the_planner_and_the_tasks():
    image = {"type": "image", "url": "https://example.com/a.png"}
    driver = model(calls(task("think", "a")), "A.", "Answer.")
    await agentic_process(driver, {"objective": "Describe it.", "inputs": [image]})
    assert [json.dumps(request.messages).count(image["url"]) for request in driver.requests] == [1, 1, 1]


@pytest.mark.parametrize(
    ("needs", "order", "warning"),
    [
        ({"a": ["c"], "b": [], "c": []}, "bca", None),
        ({"a": ["nobody"], "b": ["a"]}, "ab", "depends on 'nobody'"),
        ({"a": ["b"], "b": ["a"], "c": []}, "abc", "cycle"),
    ],
)
async def test_tasks_run_after_those_they_depend_on_and_the_output_runs_last(needs, order, warning):
    plan = calls(task("output", "end"), *(task("think", name, dep=dep) for name, dep in needs.items()))
    result = await agentic_process(model(plan, *["Done."] * 4), "Go.")
    assert names(result) == ["planning", *order, "end"]
    warnings = [entry["message"] for entry in result.log_entries if entry["level"] == "warn"]
    assert [warning in text for text in warnings] == ([True] if warning else [])


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.lists(st.integers(0, 7), max_size=2), max_size=7))
def test_ordering_keeps_every_task_and_honours_every_dependency_unless_it_warns_of_a_cycle(needs):
    tasks = [Task("think", "x", str(number), [str(each) for each in dep]) for number, dep in enumerate(needs)]
    warnings = []
    ordered = in_order(tasks, (), warnings.append)
    place = {each.name: position for position, each in enumerate(ordered)}
    assert sorted(ordered, key=lambda each: each.name) == tasks
    if any("cycle" in text for text in warnings):
        assert ordered == tasks
    else:
        assert all(place.get(name, 0) <= place[each.name] for each in tasks for name in each.dep)


async def test_a_new_plan_replaces_the_remaining_tasks_and_sees_why():
    first = calls(task("think", "draft"), task("verify", "check"), task("act", "send"), task("output", "end"))
    second = calls(task("think", "redo", dep=["draft"]))
    driver = model(first, "@draft", calls(call("__replan", reason="@why")), second, "Better.", "Answer.")
    result = await agentic_process(driver, "Go.")
    assert names(result) == ["planning", "draft", "check", "planning-4", "redo", "output"]
    assert all(text in driver.requests[3].text for text in ("@draft", "@why", "reusing the finished work"))
    assert "Do send." not in driver.requests[3].text
    assert not [entry for entry in result.log_entries if entry["level"] == "warn"]


async def test_calls_made_together_with_a_request_to_replan_are_not_dropped():
    both = calls(call("__replan"), call("approve", amount=1))
    driver = model(calls(task("act", "a"), task("act", "b")), both, "Refused.", "No more tasks.", "Answer.")
    waiting = await agentic_process(driver, "Go.", tools=[APPROVE])
    supplied = {waiting.pending_tool_calls[0]["id"]: "@no"}
    result = await agentic_process(driver, "Go.", waiting.context, tools=[APPROVE], tool_results=supplied)
    assert tool_messages(driver.requests[2])[1] == "@no"
    assert names(result) == ["planning", "a", "planning-3", "output"]


async def test_a_task_sees_the_time_that_it_asked_for_and_a_replay_sees_the_same(monkeypatch):
    driver = model(calls(task("recall", "now")), calls(call("__time")), "Noted.", CUT_OFF, "Answer.")
    start = datetime.datetime.now(datetime.UTC).replace(microsecond=0)
    error = await failure_of(agentic_process(driver, "Go."))
    clock = json.loads(tool_messages(driver.requests[2])[0])
    assert start <= datetime.datetime.fromisoformat(clock["utc"]) == datetime.datetime.fromisoformat(clock["local"])
    monkeypatch.setattr("locale.getlocale", lambda: ("another", None))
    result = await agentic_process(driver, "Go.", error.context)
    assert result.context["executionLog"][1]["toolCallLog"][0]["result"] == clock
    assert clock["utc"] in driver.requests[4].text


@pytest.mark.parametrize("second", [[task("think", "a"), task("act", "b")], [task("act", "b")]])
async def test_a_planner_that_corrects_itself_registers_each_task_once(second):
    driver = model(calls(task("think", "a"), call("act", name="b")), calls(*second), "A.", "B.", "Answer.")
    result = await agentic_process(driver, "Go.")
    assert "instruction" in tool_messages(driver.requests[1])[1]
    assert names(result) == ["planning", "a", "b", "output"]


async def test_a_users_tool_may_be_named_like_a_built_in_one():
    tools = {"think": lambda: "@mine", "__time": lambda: "@my-time"}
    driver = model(calls(call("think")), calls(task("think_", "a")), calls(call("__time")), "A.", "Answer.")
    result = await agentic_process(driver, "Go.", tools=tools)
    assert [tool_messages(driver.requests[number]) for number in (1, 3)] == [["@mine"], ["@my-time"]]
    assert offered(driver.requests[2]) == ["__time_", "__replan", "think", "__time"]
    assert [entry["taskType"] for entry in result.context["executionLog"]] == ["planning", "think", "output"]
    assert result.metadata["toolCallsUsed"] == 2


@pytest.mark.parametrize("asks_at", range(3), ids=["planning", "act", "output"])
async def test_a_suspended_task_waits_for_its_result_and_then_sees_it(asks_at):
    replies = [calls(task("act", "a"), task("output", "end")), "A.", "Answer."]
    driver = model(*replies[:asks_at], calls(call("approve", amount=5)), *replies[asks_at:])
    waiting = await agentic_process(driver, "Go.", tools=[APPROVE])
    [pending] = waiting.pending_tool_calls
    assert (waiting.finish_reason, waiting.consumed_usage) == ("tool_calls", times(asks_at + 1))
    context = through_json(waiting.context)
    assert (await agentic_process(driver, "Go.", context, tools=[APPROVE])).pending_tool_calls == [pending]
    result = await agentic_process(driver, "Go.", context, tools=[APPROVE], tool_results={pending["id"]: "@yes"})
    assert tool_messages(driver.requests[asks_at + 1]) == ["@yes"]
    assert (result.output, result.finish_reason, result.consumed_usage) == ("Answer.", "stop", times(4))
    assert context == waiting.context


async def test_tasks_beyond_the_limit_are_shown_as_skipped_and_the_run_fails_with_a_partial_answer():
    driver = model(calls(task("think", "a"), task("act", "b")), "A.", "Only A.", "B.", "Answer.")
    error = await failure_of(agentic_process(driver, "Go.", max_tasks=2))
    assert (error.kind, error.phase, error.partial_result) == ("max-tasks", "act", "Only A.")
    assert "not run: b." in str(error)
    assert "[skipped] b" in driver.requests[2].text
    result = await agentic_process(driver, "Go.", error.context, max_tasks=3)
    assert (result.output, result.consumed_usage) == ("Answer.", times(5))


async def test_a_model_that_replans_or_calls_tools_for_ever_is_stopped():
    def replanning(prompt, options):
        tools = [tool["name"] for tool in options.get("tools", ())]
        return calls(task("verify", "v")) if "verify" in tools else calls(call("__replan")) if tools else "So far."

    assert (await failure_of(agentic_process(ScriptedDriver(replanning), "Go."))).kind == "max-tasks"
    error = await failure_of(agentic_process(model(*[calls(call("nothing"))] * 3), "Go.", max_turns=3))
    assert (error.kind, error.phase, error.consumed_usage) == ("max-turns", "planning", times(3))


async def test_a_cut_off_task_fails_with_the_work_so_far_and_only_it_is_asked_again():
    driver = model(calls(task("think", "a"), task("determine", "b")), "A.", CUT_OFF, "B.", "Answer.")
    error = await failure_of(agentic_process(driver, "Go."))
    assert (error.phase, error.where, error.partial_result) == ("determine", "task 3 (determine)", "A.")
    assert (error.finish_reason, error.consumed_usage) == ("length", times(3))
    result = await agentic_process(driver, "Go.", through_json(error.context))
    assert (result.output, result.consumed_usage) == ("Answer.", times(5))


async def test_without_planning_the_prompt_is_sent_as_it_is():
    driver = model("Answer.")
    result = await agentic_process(driver, "Go.", enable_planning=False)
    assert (names(result), driver.requests[0].text) == (["output"], "Go.")


async def test_several_output_tasks_become_one_and_included_thinking_leaves_the_data_alone():
    driver = model(calls(task("output", "x"), task("think", "a"), task("output", "y")), "A.", '{"count": 1}')
    result = await agentic_process(driver, "Go.", include_thinking=True, returns=COUNT)
    assert "Your task: Do x.\nDo y." in driver.requests[2].text
    assert (result.output, result.data) == ('<think>\n[a (think)]\nA.\n</think>\n\n{"count": 1}', {"count": 1})
