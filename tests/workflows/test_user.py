import dataclasses
import enum
import json

import pytest
from pydantic import BaseModel

from fanfold.core.errors import DriverError, InputError, WorkflowExecutionError
from fanfold.drivers.scripted import ScriptedDriver
from fanfold.workflows.process import run_workflow
from fanfold.workflows.user import workflow


class Ticket(BaseModel):
    body: str


@workflow
async def two_questions(run, ticket: Ticket, first="Sort"):
    topic = await run.query(f"{first}: {ticket.body}", name="topic")
    return Ticket(body=(await run.query(f"Answer: {topic}", name="reply")).content)


@workflow(name="needs-approval")
async def approve(run, row):
    draft = await run.query("Draft.")
    return f"{draft}: {await run.ask('approval', {'name': 'approve', 'arguments': {'draft': draft.content}})}"


async def test_a_users_workflow_gets_its_own_type_and_gives_data():
    result = await run_workflow("echo", two_questions, {"body": "hi"})
    assert (result.data, result.output) == (Ticket(body="Answer: Sort: hi"), '{"body":"Answer: Sort: hi"}')
    with pytest.raises(InputError, match="body: Field required"):
        await run_workflow("echo", two_questions, {})


@pytest.mark.parametrize(("first", "sent"), [("Sort", 1), ("Classify", 2)])
async def test_a_saved_answer_is_reused_only_if_its_request_is_the_same(first, sent):
    with pytest.raises(WorkflowExecutionError) as raised:
        await run_workflow(ScriptedDriver(["a", DriverError("No.", fault="permanent")]), two_questions, {"body": "hi"})
    driver = ScriptedDriver(["b", "c"])
    await run_workflow(driver, two_questions, {"body": "hi"}, context=raised.value.context, first=first)
    assert len(driver.requests) == sent


async def test_a_suspended_call_continues_from_its_context_and_tool_results():
    driver = ScriptedDriver(["text"])
    waiting = await run_workflow(driver, "needs-approval")
    [call] = waiting.pending_tool_calls
    assert (waiting.finish_reason, call["arguments"]) == ("tool_calls", {"draft": "text"})
    context = json.loads(json.dumps(waiting.context))
    result = await run_workflow(driver, approve, context=context, tool_results={call["id"]: "yes"})
    assert (result.output, result.consumed_usage, result.context) == ("text: yes", waiting.consumed_usage, {})


def test_a_function_that_cannot_be_a_workflow_is_refused():
    async def concat(run, row): ...

    with pytest.raises(InputError, match="built-in"):
        workflow(concat)
    with pytest.raises(InputError, match="async def"):
        workflow(lambda run, row: None)


class Topic(enum.Enum):
    BILLING = "billing"


@dataclasses.dataclass(frozen=True)
class Triage:
    topic: Topic
    replies: list


@workflow
async def whole_answers(run, row):
    return Triage(await run.query("Sort.", returns=Topic), [{"text": await run.query("Reply.")}])


@workflow
async def whole_answers_in_a_map(run, row):
    [outcome] = await (await run.map(whole_answers, [row])).load()
    return outcome.value


@pytest.mark.parametrize("function", [whole_answers, whole_answers_in_a_map])
async def test_an_answer_anywhere_in_a_result_stands_for_its_data_or_text(function):
    result = await run_workflow(ScriptedDriver(["billing", "Sorry."]), function)
    assert json.loads(result.output) == {"topic": "billing", "replies": [{"text": "Sorry."}]}
