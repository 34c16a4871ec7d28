import json

import pytest

from fanfold import InputError, agent_process, agent_process_sync
from tests.jobs.running import load, run_job
from tests.workflows.scripting import APPROVE, BILLED, COUNT, CUT_OFF, REFUSED, failure_of, model, through_json, times

READ = {"id": "read", "description": "Read it."}
LOOK = {"id": "look", "description": "Look it up.", "action": "look_up", "params": {"word": "fan"}}


def plan(*steps):
    return json.dumps({"steps": steps})


@pytest.fixture
def look_up():
    def look_up(word: str):
        """Find a word's meaning."""
        look_up.ran.append(word)
        if look_up.is_down:
            raise ConnectionError("The dictionary is down.")
        return {"meaning": "@meaning"}

    look_up.ran, look_up.is_down = [], False
    return look_up


def test_each_phase_has_its_role_and_sees_the_work_so_far(look_up):
    planner, worker, writer = model(plan(READ, LOOK), name="p"), model("@one", "@two", name="i"), model("Answer.")
    drivers = {"plan": planner, "instruct": worker, "default": writer}
    context = {"objective": "@objective", "inputs": {"text": "@input"}}
    result = agent_process_sync(drivers, {"guidelines": "@guide"}, context, actions=[look_up])

    prompts = [request.text for driver in drivers.values() for request in driver.requests]
    assert [[text.count(mark) for mark in ("@objective", "@input", "@guide")] for text in prompts] == [[1, 1, 1]] * 4
    assert "Find a word's meaning." in prompts[0]
    assert all(text in prompts[2] for text in ("@one", "@meaning", "1. [done] Read it.", "2. [now] Look it up."))
    assert all(text in prompts[3] for text in ("@one", "@two"))
    assert (result.output, result.consumed_usage, result.response_usage) == ("Answer.", times(4), BILLED)
    assert result.usage_by_model == {"p": BILLED, "i": times(2), "scripted": BILLED}
    assert [result.metadata[name] for name in ("planSteps", "executedSteps", "actionsUsed")] == [2, 2, 1]
    acted = {"usage": BILLED.to_json(), "action": "look_up", "actionResult": {"meaning": "@meaning"}}
    assert result.context["executionLog"][1] == {"stepId": "look", "result": "@two", "metadata": acted}


@pytest.mark.parametrize(
    ("bad", "told"),
    [
        ("I would start by reading.", "JSON"),
        (plan(), "steps"),
        (plan(READ, READ, READ), "maxSteps allows 2"),
        (plan({**LOOK, "action": "search"}), "The actions are: look_up"),
        (plan({**LOOK, "params": {"word": 1}}), "bad `params`"),
    ],
)
async def test_a_plan_that_cannot_be_carried_out_whole_is_never_started(look_up, bad, told):
    error = await failure_of(agent_process(model(bad), "Go.", actions=[look_up], max_steps=2, attempts=1))
    assert (error.phase, error.consumed_usage) == ("planning", BILLED)
    assert told in str(error)


async def test_a_plan_that_is_too_long_is_asked_for_again():
    driver = model(plan(READ, READ), plan(READ), "Read.", "Answer.")
    result = await agent_process(driver, "Go.", max_steps=1)
    assert (result.output, result.metadata["planSteps"]) == ("Answer.", 1)


@pytest.mark.parametrize(
    ("fails_at", "phase", "partial"),
    [(0, "planning", ""), (1, "execution", ""), (2, "execution", "One."), (3, "integration", "One.\n\nTwo.")],
)
async def test_a_failure_continues_with_the_same_plan_and_repeats_no_action(look_up, fails_at, phase, partial):
    replies = [plan(READ, LOOK), "One.", "Two.", "Answer."]
    driver = model(*replies[:fails_at], {**CUT_OFF, "content": ""}, *replies[fails_at:])
    error = await failure_of(agent_process(driver, "Go.", actions=[look_up]))
    assert (error.phase, error.partial_result, error.finish_reason) == (phase, partial, "length")
    assert error.consumed_usage == times(fails_at + 1)
    result = await agent_process(driver, "Go.", through_json(error.context), actions=[look_up])
    assert (result.output, result.consumed_usage, look_up.ran) == ("Answer.", times(5), ["fan"])


async def test_an_action_that_raises_fails_its_step_and_is_tried_again_on_continuing(look_up):
    driver, look_up.is_down = model(plan(READ, LOOK), "One.", "Two.", "Answer."), True
    error = await failure_of(agent_process(driver, "Go.", actions={"look_up": look_up}))
    assert str(error) == "step 2 of 2, action look_up: ConnectionError: The dictionary is down."
    look_up.is_down = False
    assert (await agent_process(driver, "Go.", error.context, actions={"look_up": look_up})).output == "Answer."


async def test_an_action_with_no_handler_suspends_and_its_step_sees_the_result():
    driver = model(plan({**READ, "action": "approve", "params": {"amount": 5}}), "Approved.", "Answer.")
    waiting = await agent_process(driver, "Go.", actions=[APPROVE])
    [pending] = waiting.pending_tool_calls
    assert (waiting.finish_reason, pending["name"], pending["arguments"]) == ("tool_calls", "approve", {"amount": 5})
    context = through_json(waiting.context)
    result = await agent_process(driver, "Go.", context, actions=[APPROVE], tool_results={pending["id"]: "@yes"})
    assert (result.output, "@yes" in driver.requests[1].text) == ("Answer.", True)


async def test_a_contexts_plan_is_used_only_when_planning_is_off():
    first = await agent_process(model(plan(READ), "One.", "Answer."), "Go.")
    again = await agent_process(model("Other.", "Again."), "Go.", first.context, enable_planning=False)
    assert (again.output, again.context["executionLog"][0]["result"]) == ("Again.", "Other.")
    anew = await agent_process(model(plan(READ, READ), "A.", "B.", "Anew."), "Go.", first.context)
    assert [entry["result"] for entry in anew.context["executionLog"]] == ["A.", "B."]


async def test_only_the_final_answer_has_the_jobs_output_form():
    output = {"schema": COUNT, "guide": ["@guide"]}
    job = {"workflow": "agent", "prompt": "Count.", "output": output}
    ran = await run_job(job, [{"text": "@row"}], [plan(READ), "Three.", '{"count": 3}'])
    assert ran.values[0]["data"] == {"count": 3}
    assert [(text.count("@row"), text.count("@guide")) for text in ran.prompts] == [(1, 0), (1, 0), (1, 1)]
    assert [request.schema == COUNT for request in ran.driver.requests] == [False, False, True]


async def test_a_job_can_fix_the_plan_and_a_failed_row_keeps_its_partial_result():
    job = {"workflow": "agent", "prompt": "Go.", "options": {"plan": ["Read it.", "Judge it."]}}
    [row] = (await run_job(job, [{"text": "x"}], ["One.", REFUSED])).rows
    assert (row.error.where, row.error.partial_output) == ("step 2 of 2", "One.")


@pytest.mark.parametrize(
    ("given", "told"),
    [
        ("Read it.", "must be a list"),
        (["x"] * 6, "maxSteps allows 5"),
        ([{"description": "x", "acton": "a"}], "Did you mean 'action'"),
        ([LOOK], "unknown action 'look_up'"),
    ],
)
def test_a_bad_plan_in_a_job_file_is_refused(given, told):
    with pytest.raises(InputError, match=told):
        load({"workflow": "agent", "prompt": "Go.", "options": {"plan": given}})
