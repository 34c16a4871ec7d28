import os

import pytest

from fanfold.drivers.anthropic import AnthropicDriver
from fanfold.drivers.openai import OpenAIDriver
from fanfold.drivers.transport import pool_in_use
from tests.drivers.support import KEY, Stub
from tests.provider import Provider


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "FANFOLD_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache" / name)


@pytest.fixture
async def pool():
    async with pool_in_use():
        yield


@pytest.fixture(scope="package")
def running_provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def loopback(running_provider, pool):
    running_provider.reset()
    return running_provider


@pytest.fixture
def openai(loopback):
    return OpenAIDriver("test", api_key=KEY, base_url=loopback.openai_url)


@pytest.fixture
def anthropic(loopback):
    return AnthropicDriver("test", api_key=KEY, base_url=loopback.anthropic_url)


@pytest.fixture(params=["openai", "anthropic"])
def driver(request, openai, anthropic):
    return openai if request.param == "openai" else anthropic


@pytest.fixture
async def stub(pool):
    async with Stub() as stub:
        yield stub
