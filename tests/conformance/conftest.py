"""The models that the suite runs against: the one that LIVE_MODEL names, or else all that can be run here."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest

from fanfold.core.settings import load_settings
from fanfold.jobs.plugins import load_plugins
from tests.conformance import llama
from tests.drivers.support import EVERY_PROTOCOL
from tests.harness import Site

LIVE_MODEL = os.environ.get("LIVE_MODEL")
# Read now, before the tests hide the user's own keys and settings.
USERS_VARIABLES = dict(os.environ)
USERS_SETTINGS = load_settings() if LIVE_MODEL else None
LLAMA = ["llama/smol", "llama-responses/smol", "llama-anthropic/smol"]
RULES = [
    {"has_tool_result": True, "text": "There are {tool_results}."},
    {"tool": "stock", "thinking": "Look it up.", "tool_calls": [{"name": "stock", "arguments": {"item": "fan"}}]},
    {"has_schema": True},
    {"contains": "capital of France", "text": "The capital of France is Paris."},
]


@dataclass
class Model:
    name: str
    site: Site
    too_many_words: int
    provider: object = None
    """The loopback provider, if it is that which answers, and so has a bill to compare."""


def pytest_generate_tests(metafunc):
    if "model" in metafunc.fixturenames:
        name = metafunc.function.__name__
        # The small model calls no tools, and llama-server enforces a schema only in chat completions.
        real = [] if "tool" in name else LLAMA[:1] if "schema" in name else LLAMA
        own = [pytest.param(each, marks=pytest.mark.full) for each in (*EVERY_PROTOCOL, "openai/gpt-6-sol", *real)]
        metafunc.parametrize("model", [LIVE_MODEL] if LIVE_MODEL else own, indirect=True)


@pytest.fixture(scope="package")
def llama_url(tmp_path_factory):
    with llama.llama_server(tmp_path_factory.mktemp("llama") / "log") as url:
        yield url


def llama_tables(url):
    return {
        "llama": {"base_url": f"{url}/v1"},
        "llama-responses": {"protocol": "responses", "base_url": f"{url}/v1"},
        "llama-anthropic": {"protocol": "anthropic", "base_url": url},
    }


@pytest.fixture
def model(request, tmp_path, provider):
    with Site(tmp_path, provider) as site:
        if LIVE_MODEL:
            users = {name: value for name, value in USERS_VARIABLES.items() if not name.startswith("FANFOLD_")}
            site.env = users | {name: value for name, value in site.env.items() if name.startswith("FANFOLD_")}
            tables = USERS_SETTINGS.model_dump(include={"providers"}, exclude_defaults=True).get("providers", {})
            site.set(plugins=",".join(map(absolute, USERS_SETTINGS.plugins)))
            found = Model(LIVE_MODEL, site, int(os.environ.get("LIVE_WORDS") or 2_500_000))
        elif request.param in LLAMA:
            tables, found = llama_tables(request.getfixturevalue("llama_url")), Model(request.param, site, 3000)
        else:
            provider.configure(rules=RULES, context_tokens=2000)
            site.env |= provider.cloud_env() | provider.google_login(tmp_path)
            responses = {"protocol": "responses", "base_url": provider.openai_url, "key_env": "OPENAI_API_KEY"}
            tables, found = {"responses": responses}, Model(request.param, site, 3000, provider)
        site.set(providers=json.dumps(tables))
        site.afresh = True
        with mock.patch.dict(os.environ, site.env):
            load_plugins(load_settings().plugins)
            yield found


def absolute(plugin):
    return str(Path(plugin).expanduser().resolve()) if plugin.endswith(".py") else plugin
