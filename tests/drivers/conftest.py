import os

import pytest

from fanfold.core.settings import Settings
from fanfold.drivers.anthropic import AnthropicDriver
from fanfold.drivers.openai import OpenAIDriver
from fanfold.drivers.providers import open_driver
from fanfold.drivers.transport import pool_in_use
from tests.drivers.support import EVERY_PROTOCOL, KEY, Stub
from tests.provider import Provider
from tests.provider.handle import NO_INSTANCE_METADATA


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(
            ("OPENAI_", "ANTHROPIC_", "FANFOLD_", "AWS_", "GOOGLE_", "GEMINI_")
        ) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    absent = dict.fromkeys(
        ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "GOOGLE_APPLICATION_CREDENTIALS"),
        str(tmp_path / "absent"),
    )
    for name, value in (absent | NO_INSTANCE_METADATA).items():
        monkeypatch.setenv(name, value)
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


@pytest.fixture
def reach(loopback, monkeypatch):
    """Opens a model by name, with the built-in providers pointed at the loopback provider."""
    for name, value in (loopback.env_for(KEY) | loopback.cloud_env(KEY)).items():
        monkeypatch.setenv(name, value)

    def opened(name, **table):
        provider = name.partition("/")[0]
        usual = {
            "responses": {"protocol": "responses", "base_url": loopback.openai_url, "key_env": "OPENAI_API_KEY"},
            "vertex": {"key_env": "GEMINI_API_KEY"},
        }
        return open_driver(name, Settings(providers={provider: usual.get(provider, {}) | table}))

    return opened


@pytest.fixture(params=EVERY_PROTOCOL)
def driver(request, reach):
    return reach(request.param)


@pytest.fixture
async def stub(pool):
    async with Stub() as stub:
        yield stub
