import asyncio
import json

import psutil
import pytest

from fanfold.core.errors import InputError
from fanfold.core.settings import Settings
from fanfold.drivers.providers import open_driver
from tests.drivers.support import ask, failure

MODEL = "local/HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "What is the capital of France?"


@pytest.fixture
def no_outside_settings():
    """The download needs the user's own proxy settings."""


@pytest.fixture
def local():
    return open_driver(MODEL, Settings())


def model_processes():
    children = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in children if MODEL.removeprefix("local/") in child.cmdline()]


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r'In a clone of fanfold, run: pip install "\.\[local\]"'):
        open_driver(MODEL, Settings())


@pytest.mark.full
def test_one_quiet_model_serves_every_driver_and_event_loop(local, capfd):
    async def several():
        return await asyncio.gather(*(ask(local, QUESTION, maxTokens=cap) for cap in (2, 40)))

    (cut, whole), pieces = asyncio.run(several()), []
    streamed = asyncio.run(ask(open_driver(MODEL, Settings()), QUESTION, maxTokens=40, on_text=pieces.append))
    assert (cut.finish_reason, cut.usage.completion_tokens) == ("length", 2)
    assert "Paris" in whole.content
    assert cut.usage.prompt_tokens == whole.usage.prompt_tokens > 7
    assert len(pieces) > 1 and "".join(pieces) == streamed.content
    assert (local.cost(whole), len(model_processes()), capfd.readouterr().out) == (0, 1, "")


@pytest.mark.full
async def test_a_schema_and_a_stop_text_constrain_the_answer(local):
    city = {"enum": ["Paris", "Rome"]}
    schema = {"type": "object", "properties": {"city": city}, "required": ["city"], "additionalProperties": False}
    assert json.loads((await ask(local, QUESTION, schema=schema)).content)["city"] in city["enum"]
    stopped = await ask(local, QUESTION, stop=" Paris")
    assert (stopped.finish_reason, "Paris" in stopped.content) == ("stop", False)
    assert (await ask(local, QUESTION, schema={"not": {"type": "null"}}, maxTokens=3)).usage


@pytest.mark.full
async def test_what_the_model_cannot_take_fails_only_its_row(local):
    assert (await failure(local, "word " * 9000)).kind == "context-length"
    assert (await failure(local, tools=[{"name": "f"}])).fault == "permanent"
    assert (await failure(local, extra={"nonsense": 1})).fault == "permanent"
    assert (await ask(local, QUESTION, maxTokens=1)).usage.completion_tokens == 1


@pytest.mark.full
async def test_the_model_outlives_a_cancelled_query_and_comes_back_after_a_kill(local):
    async def under_way():
        began = asyncio.Event()
        query = asyncio.create_task(
            failure(
                local, "Tell a long story.", maxTokens=4000, extra={"ignore_eos": True}, on_text=lambda _: began.set()
            )
        )
        await began.wait()
        return query

    (await under_way()).cancel()
    query = await under_way()
    (process,) = model_processes()
    process.kill()
    assert (await query).fault == "account"
    assert (await ask(local, QUESTION, maxTokens=1)).usage.completion_tokens == 1


@pytest.mark.full
async def test_a_failed_download_or_load_pauses_the_job_and_suggests_echo(stub, monkeypatch, tmp_path):
    stub.answer(b"", 404)
    monkeypatch.setenv("HF_ENDPOINT", stub.url)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    for name in ("local/nobody/nothing", f"local/{tmp_path}"):
        error = await failure(open_driver(name, Settings()))
        assert (error.fault, "`echo`" in str(error), "\n" in str(error)) == ("account", True, False)
    assert stub.heads
