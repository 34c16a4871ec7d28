import json
import math

import pytest

from fanfold.core.errors import DriverError, InputError
from fanfold.core.messages import Reply
from fanfold.core.usage import NO_USAGE, Usage
from fanfold.drivers.echo import EchoDriver
from fanfold.drivers.scripted import ScriptedDriver
from tests.drivers.support import ask, failure, request_of, user


async def test_echo_answers_with_the_prompt_for_nothing():
    driver, pieces = EchoDriver(stream_chunk_size=4), []
    reply = await ask(driver, "Hello \ud83d", on_text=pieces.append)
    assert (reply.content, reply.usage, pieces) == ("Hello \ud83d", Usage(2), ["Hell", "o \ud83d"])
    assert driver.cost(reply) == driver.worst_cost(request_of(), b"") == 0
    assert (await ask(EchoDriver(simulate_usage=False))).usage == NO_USAGE


async def test_echo_can_show_the_request_as_json():
    async def shown(**how):
        return json.loads((await ask(EchoDriver(**how), "Hi", seed=1)).content)

    assert await shown(format="messages") == [user("Hi")]
    assert (await shown(format="raw"))["options"] == {"seed": 1}
    assert (await shown(format="both", include_metadata=True)).keys() == {"text", "messages", "metadata"}
    assert (await shown(format="debug")).keys() == {"raw", "text", "messages", "metadata"}
    with pytest.raises(InputError):
        EchoDriver(format="xml")


async def test_made_up_embeddings_are_close_for_texts_that_share_words():
    reply = await ask(EchoDriver(), [], embed=["red apple", "Red apple pie", "tax law", ""])
    apple, pie, law, _ = (item["embedding"] for item in reply.raw["data"])
    assert math.dist(apple, pie) < math.dist(apple, law)


async def test_a_script_is_followed_in_order_and_records_each_attempt():
    overloaded, cut = DriverError("Busy."), Reply("Ha", "length", Usage(1, 2))
    driver = ScriptedDriver(["One", overloaded, cut, {"toolCalls": [{"name": "f"}]}], prices={"input": 1, "output": 2})
    pieces = []
    first = await ask(driver, "12345", on_text=pieces.append)
    assert (first, pieces, driver.cost(first)) == (Reply("One", usage=Usage(2, 1)), list("One"), 4 * 10**6)
    assert await failure(driver) is overloaded
    assert await ask(driver) == cut
    calling = await ask(driver)
    assert (calling.finish_reason, calling.tool_calls[0].keys()) == ("tool_calls", {"id", "name", "arguments"})
    assert (await failure(driver)).fault == "permanent"
    assert (len(driver.requests), driver.requests[0].text) == (5, "12345")


async def test_a_script_may_be_a_function_sync_or_async():
    async def later(prompt, options):
        return {"content": prompt.upper()}

    assert (
        await ask(ScriptedDriver(lambda prompt, options: f"{prompt}{options['seed']}"), "a", seed=1)
    ).content == "a1"
    assert (await ask(ScriptedDriver(later, delay_ms=1), "a")).content == "A"


async def test_a_mistaken_script_is_explained():
    with pytest.raises(InputError, match="list of responses"):
        ScriptedDriver("One answer")
    assert "Did you mean 'toolCalls'" in str(await failure(ScriptedDriver([{"tool_calls": []}])))
