import asyncio

import pytest

from fanfold.core.errors import DriverError, WorkflowExecutionError
from fanfold.core.messages import Reply
from fanfold.core.usage import Usage
from fanfold.drivers.base import Driver
from fanfold.drivers.scripted import ScriptedDriver
from fanfold.workflows.streaming import stream_query


async def test_a_stream_gives_its_pieces_and_then_its_usage():
    stream = stream_query(
        ScriptedDriver([DriverError("Busy.", retry_after=0), {"content": "hi", "usage": Usage(3, 2)}]), "Go."
    )
    assert [piece async for piece in stream] == ["h", "i"]
    assert (stream.result.output, stream.result.consumed_usage) == ("hi", Usage(3, 2))


def test_a_stream_can_be_read_without_an_event_loop():
    stream = stream_query("echo", "Say ${:word}.", {"word": "hi"})
    assert "".join(stream) == stream.result.output == "Say hi."


async def test_text_that_was_shown_is_never_shown_twice():
    driver = ScriptedDriver([{"content": "ab", "finishReason": "error", "usage": Usage(3, 2)}, "abc"])
    pieces = []
    with pytest.raises(WorkflowExecutionError, match="not started again") as raised:
        async for piece in stream_query(driver, "Go."):
            pieces.append(piece)
    assert (pieces, len(driver.requests), raised.value.consumed_usage) == (["a", "b"], 1, Usage(3, 2))


class Stalling(Driver):
    def __init__(self):
        self.was_cancelled = asyncio.Event()

    async def send(self, call):
        call.on_text("first")
        try:
            await asyncio.Event().wait()
        finally:
            self.was_cancelled.set()


async def test_a_piece_arrives_before_the_reply_ends_and_leaving_ends_the_call():
    driver = Stalling()
    pieces = aiter(stream_query(driver, "Go."))
    assert await anext(pieces) == "first"
    await pieces.aclose()
    await driver.was_cancelled.wait()


async def test_a_driver_that_cannot_stream_gives_one_piece():
    class Whole(Driver):
        async def send(self, call):
            return Reply("all")

    assert [piece async for piece in stream_query(Whole(), "Go.")] == ["all"]
