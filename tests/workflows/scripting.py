"""Scripted replies for the agent workflows."""

import json

import pytest

from fanfold.core.errors import DriverError, WorkflowExecutionError
from fanfold.core.usage import Usage
from fanfold.drivers.scripted import ScriptedDriver

BILLED = Usage(10, 2, 4, 3, 1)
REFUSED = DriverError("Bad request.", fault="permanent", kind="bad-request")
CUT_OFF = {"content": "Half an", "finishReason": "length"}
APPROVE = {"name": "approve", "parameters": {"type": "object", "properties": {"amount": {"type": "number"}}}}
COUNT = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}


def model(*responses, name="scripted"):
    """Each reply is billed as BILLED."""

    def billed(response):
        if isinstance(response, DriverError):
            return response
        return {"usage": BILLED, **({"content": response} if isinstance(response, str) else response)}

    return ScriptedDriver([billed(response) for response in responses], name=name)


def times(count):
    return Usage(*(tokens * count for tokens in BILLED.counts()))


def call(tool, /, **arguments):
    return {"name": tool, "arguments": arguments}


def calls(*tool_calls, **more):
    return {"toolCalls": list(tool_calls), **more}


def tool_messages(request):
    return [message["content"] for message in request.messages if message["role"] == "tool"]


def offered(request):
    return [tool["name"] for tool in request.options.get("tools", ())]


def through_json(context):
    return json.loads(json.dumps(context))


async def failure_of(work):
    with pytest.raises(WorkflowExecutionError) as raised:
        await work
    return raised.value
