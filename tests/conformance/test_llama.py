"""What only a real server shows."""

import math

import pytest

from fanfold.core.settings import Settings
from fanfold.drivers.providers import open_driver
from fanfold.drivers.transport import pool_in_use
from tests.conformance.conftest import LLAMA, llama_tables
from tests.conformance.llama import CONTEXT
from tests.drivers.support import ask, failure, user

pytestmark = pytest.mark.full
QUESTION = "What is the capital of France?"


@pytest.fixture
async def reach(llama_url):
    async with pool_in_use():
        yield lambda name: open_driver(name, Settings(providers=llama_tables(llama_url)))


@pytest.mark.parametrize("name", LLAMA)
async def test_a_conversation_goes_on_from_its_own_turn(reach, name):
    first = await ask(reach(name), QUESTION, temperature=0, maxTokens=30)
    turns = [user(QUESTION), first.as_message(), user("What is the capital of Italy?")]
    assert "Rome" in (await ask(reach(name), turns, temperature=0, maxTokens=30)).content


@pytest.mark.parametrize("cap", [None, 500])
async def test_an_answer_that_the_context_has_no_room_for_is_blamed_on_the_prompt(reach, cap):
    driver = reach(LLAMA[0])
    framing = (await ask(driver, "a", maxTokens=1)).usage.prompt_tokens
    error = await failure(driver, "a" + " a" * (CONTEXT - framing - 4), maxTokens=cap, extra={"ignore_eos": True})
    assert (error.kind, error.usage.total_tokens) == ("context-length", CONTEXT)


@pytest.mark.parametrize("name", LLAMA)
async def test_an_answer_that_reaches_its_cap_is_cut_off(reach, name):
    assert (await ask(reach(name), QUESTION, temperature=0, maxTokens=2)).finish_reason == "length"


@pytest.mark.parametrize("stream", [False, True])
async def test_logprobs_are_those_of_the_answer(reach, stream):
    reply = await ask(reach(LLAMA[0]), QUESTION, temperature=0, maxTokens=30, logprobs=3, stream=stream)
    assert "".join(token["token"] for token in reply.logprobs) == reply.content
    assert all(0 < sum(map(math.exp, token["top"].values())) < 1.001 for token in reply.logprobs)
