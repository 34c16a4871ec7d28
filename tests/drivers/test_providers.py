import base64
import json
from pathlib import Path

import pytest

from fanfold.core.errors import InputError
from fanfold.core.settings import (
    Accepts,
    Limits,
    ModelSettings,
    Prices,
    ProviderSettings,
    Settings,
    Webhook,
    load_settings,
)
from fanfold.drivers.anthropic import AnthropicDriver
from fanfold.drivers.openai import OpenAIDriver
from fanfold.drivers.options import OPTION_NAMES, check_options
from fanfold.drivers.providers import check_model_name, is_priced, open_driver, provider_for_url
from tests.drivers.support import KEY, Stub, ask, request_of

ROOT = Path(__file__).parents[2]


def named(**config):
    return Settings(providers={"own": config})


@pytest.mark.parametrize(("name", "header"), [("openai", "authorization"), ("anthropic", "x-api-key")])
async def test_the_vendors_variables_work(loopback, monkeypatch, name, header):
    for variable, value in loopback.env_for(KEY).items():
        monkeypatch.setenv(variable, value + "/" * variable.endswith("URL"))
    monkeypatch.setenv("OPENAI_ORG_ID", "org")
    await ask(open_driver(f"{name}/team/model", Settings(providers={name: {"base_url": f"{loopback.url}/other"}})))
    (received,) = loopback.requests()
    assert (received.model, received.key) == ("team/model", KEY)
    assert received.headers.keys() & {"authorization", "x-api-key"} == {header}
    assert ("openai-organization" in received.headers) == (name == "openai")


async def test_an_anthropic_auth_token_goes_as_a_bearer(loopback, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", loopback.anthropic_url)
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", KEY)
    await ask(AnthropicDriver("m"))
    assert loopback.requests()[0].headers["authorization"] == f"Bearer {KEY}"


async def test_a_named_provider_never_gets_openais_key(stub, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_ORG_ID", KEY)
    await ask(open_driver("own/m", named(base_url=stub.url)))
    assert KEY not in str(stub.heads)


async def test_a_callers_base_url_gets_only_the_callers_key(stub, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    settings = Settings(providers={"openai": {"headers": {"x-gateway": KEY}}})
    await ask(open_driver("openai/m", settings, base_url=stub.url))
    await ask(open_driver("openai/m", settings, base_url=stub.url, api_key="theirs"))
    assert [head.get("authorization") for head in stub.heads] == [None, "Bearer theirs"]
    assert KEY not in str(stub.heads)


async def test_azure_has_its_own_header_and_a_query(stub, monkeypatch):
    monkeypatch.setenv("AZURE_KEY", KEY)
    url = f"{stub.url}/openai/deployments/d?api-version=1"
    await ask(open_driver("own/d", named(base_url=url, key_env="AZURE_KEY", key_header="api-key", headers={"A": "b"})))
    (head,) = stub.heads
    assert head["line"] == "POST /openai/deployments/d/chat/completions?api-version=1 HTTP/1.1"
    assert (head["api-key"], head["a"], head.get("authorization")) == (KEY, "b", None)


async def test_a_password_in_a_url_is_sent_but_never_shown(stub):
    driver = open_driver("own/m", named(base_url=f"http://me:p%40ss@127.0.0.1:{stub.port}"))
    await ask(driver)
    assert stub.heads[0]["authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    assert driver.servers == (stub.url,)


async def test_an_attempt_goes_to_the_server_that_the_engine_chose(stub):
    async with Stub() as second:
        driver = open_driver("own/m", named(base_url=[stub.url, second.url]))
        await ask(driver, server=driver.servers[1])
        assert (len(stub.heads), len(second.heads)) == (0, 1)


def test_a_models_limits_lie_over_its_providers():
    settings = named(
        base_url="http://127.0.0.1", protocol="anthropic", rpm=5, tpm=6, timeout=7, models={"m": {"rpm": 1}}
    )
    driver = open_driver("own/m", settings)
    assert (type(driver), driver.limits, driver.timeout) == (AnthropicDriver, Limits(rpm=1, tpm=6), 7)
    assert open_driver("own/other", settings).limits == Limits(rpm=5, tpm=6)


@pytest.mark.parametrize(
    ("name", "table", "variables", "url"),
    [
        ("gemini/m", {"rpm": 1}, {}, "https://generativelanguage.googleapis.com/v1beta/models/m:generateContent"),
        ("gemini/m", {"base_url": "http://a/v1beta/openai"}, {}, "http://a/v1beta/openai/chat/completions"),
        ("own/m", {"protocol": "gemini", "base_url": "http://a/v1"}, {}, "http://a/v1/models/m:generateContent"),
        (
            "vertex/m",
            {"project": "p"},
            {},
            "https://aiplatform.googleapis.com/v1beta1/projects/p/locations/global/publishers/google/models/m:generateContent",
        ),
        (
            "vertex/claude-m@1",
            {"region": "eu"},
            {"GOOGLE_CLOUD_PROJECT": "p"},
            "https://aiplatform.eu.rep.googleapis.com/v1/projects/p/locations/eu/publishers/anthropic/models/claude-m@1:rawPredict",
        ),
        (
            "own/endpoints/7",
            {"protocol": "vertex", "project": "p"},
            {"GOOGLE_CLOUD_LOCATION": "us-east5"},
            "https://us-east5-aiplatform.googleapis.com/v1beta1/projects/p/locations/us-east5/endpoints/7:generateContent",
        ),
        (
            "bedrock/arn:aws:bedrock:a:1:inference-profile/m",
            {},
            {"AWS_DEFAULT_REGION": "us-east-1"},
            "https://bedrock-runtime.us-east-1.amazonaws.com/model/arn%3Aaws%3Abedrock%3Aa%3A1%3Ainference-profile%2Fm/converse",
        ),
        ("bedrock/m", {"base_url": "http://a/v1"}, {}, "http://a/v1/chat/completions"),
        ("bedrock/m", {"base_url": "http://a", "region": "r"}, {}, "http://a/model/m/converse"),
    ],
)
def test_a_cloud_is_where_its_sdk_looks_unless_a_table_gives_its_name_to_a_url(
    monkeypatch, name, table, variables, url
):
    for variable, value in {"GEMINI_API_KEY": KEY, **variables}.items():
        monkeypatch.setenv(variable, value)
    driver = open_driver(name, Settings(providers={name.partition("/")[0]: table}))
    assert driver.servers[0] + driver._path(request_of(), streaming=False) == url
    assert driver.batches is None


async def test_a_table_that_takes_a_clouds_name_gets_none_of_its_keys(stub, reach):
    for name in ("gemini", "bedrock"):
        await ask(reach(f"{name}/m", base_url=stub.url))
    assert len(stub.heads) == 2 and KEY not in str(stub.heads)


@pytest.mark.parametrize(
    ("name", "table", "variables", "words"),
    [
        ("gemini/m", {}, {}, "GOOGLE_API_KEY or GEMINI_API_KEY"),
        ("vertex/m", {}, {}, "Set GOOGLE_CLOUD_PROJECT"),
        ("bedrock/m", {}, {}, "Set AWS_REGION"),
        ("bedrock/m", {}, {"AWS_REGION": "a.b/"}, "only lower-case"),
        ("bedrock/m", {"region": "r", "batch": True}, {}, "no --batch yet"),
        ("own/m", {"protocol": "gemni"}, {}, "Did you mean 'gemini'"),
        ("openai/m", {"key_env": "A", "key_command": "b"}, {}, "not both"),
    ],
)
def test_a_provider_that_lacks_something_says_what(monkeypatch, name, table, variables, words):
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    with pytest.raises(InputError, match=words):
        open_driver(name, Settings(providers={name.partition("/")[0]: table}))


@pytest.mark.parametrize(
    ("name", "table", "extra"),
    [
        ("bedrock/m", {}, "aws"),
        ("vertex/m", {"key_env": None}, "google"),
        ("openai/m", {"transport": "httpx"}, "httpx"),
    ],
)
async def test_a_missing_extra_is_named(reach, monkeypatch, name, table, extra):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(InputError, match=rf'pip install "\.\[{extra}\]"'):
        reach(name, **table)


def test_a_plug_in_adds_a_protocol(embedded):
    plugin = """
import fanfold
@fanfold.protocol("shouting")
class Shouting(fanfold.OpenAIDriver):
    async def send(self, call):
        reply = await super().send(call)
        reply.content = reply.content.upper()
        return reply
"""
    table = {"protocol": "shouting", "base_url": embedded.provider.openai_url, "key_env": "OPENAI_API_KEY"}
    embedded.set(plugins=embedded.write("shouting.py", plugin), providers=json.dumps({"own": table}))
    assert "<<DOC-0>>" in embedded.fanfold("run", embedded.job(model="own/m"), embedded.rows(1)).stdout


def test_a_server_of_ones_own_may_be_called_local():
    settings = Settings(providers={"local": {"base_url": "http://127.0.0.1"}})
    assert isinstance(open_driver("local/m", settings), OpenAIDriver)


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({}, "Set the environment variable OPENAI_API_KEY"),
        ({"OPENAI_API_KEY": " "}, "needs a key"),
        ({"OPENAI_API_KEY": f"{KEY}\n"}, "OPENAI_API_KEY contains a line break"),
        ({"OPENAI_API_KEY": f"“{KEY}”"}, "not printable ASCII"),
        *[
            ({"OPENAI_API_KEY": "k", "OPENAI_BASE_URL": url}, "not a valid URL")
            for url in (
                "localhost:8000",
                f"http://me:{KEY}@host:port",
                "ftp://host",
                "http://[",
                "http://a b",
                "http://\x01",
            )
        ],
        ({"OPENAI_API_KEY": "k", "OPENAI_BASE_URL": "http://host/v1/chat/completions"}, "Take /chat/completions off"),
    ],
)
def test_a_bad_key_or_url_is_explained_without_being_repeated(monkeypatch, variables, words):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=words) as raised:
        open_driver("openai/m", Settings())
    assert KEY not in str(raised.value)


def test_a_key_pasted_in_place_of_its_variable_is_not_repeated():
    with pytest.raises(InputError, match="name of the environment variable") as raised:
        OpenAIDriver("m", settings={"key_env": KEY})
    assert KEY not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("gpt-5.5", "Did you mean 'openai/gpt-5.5'"),
        ("Echo", "Did you mean 'echo'"),
        ("openai/", "PROVIDER/MODEL"),
        ("openai/m\n", "PROVIDER/MODEL"),
        ("opnai/m", "Did you mean 'openai'"),
        ("ollama/m", r"\[providers.ollama\]"),
        ("own/m", "has no base_url"),
    ],
)
def test_a_bad_model_name_says_what_to_do(name, words):
    with pytest.raises(InputError, match=words):
        open_driver(name, named())


def test_the_form_of_a_name_is_checked_without_knowing_its_provider():
    check_model_name("elsewhere/org/model:7b")
    with pytest.raises(InputError):
        check_model_name("elsewhere")


def test_only_a_configured_url_names_a_provider():
    settings = named(base_url=["http://a:1/v1", "http://b:1/v1"])
    urls = ["http://B:1/v1/", "https://api.openai.com/v1", "http://b:1/v1/x", "http://b:1@c/v1", "nonsense"]
    assert [provider_for_url(url, settings) for url in urls] == ["own", "openai", None, None, None]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_tokens": 5}, "Did you mean 'maxTokens'"),
        ({"verbosity": "low"}, "under `extra`"),
        *[({"maxTokens": bad}, "whole number above 0") for bad in (0, "5", True, 1.5)],
        ({"temperature": float("nan")}, "from 0 to 2"),
        ({"stop": ["a", 1]}, "list of texts"),
        ({"reasoningEffort": "hard"}, "one of none"),
        ({"toolChoice": "search"}, "name: TOOL"),
        ({"tools": [{"name": "a b"}]}, r"tools\[0\].name"),
        ({"tools": [{"name": "a", "params": {}}]}, "Did you mean 'parameters'"),
        ({"extra": {"max_tokens": 5}}, "Use the option maxTokens"),
        ([], "must be an object"),
    ],
)
def test_a_bad_option_is_named(options, words):
    check_options({"maxTokens": 5, "temperature": None, "tools": [{"name": "a"}], "extra": {"n": 1}})
    with pytest.raises(InputError, match=words):
        check_options(options)


def test_the_manual_lists_every_option():
    manual = (ROOT / "docs/providers.md").read_text(encoding="utf-8")
    assert [name for name in OPTION_NAMES if f"`{name}`" not in manual] == []


@pytest.mark.parametrize("uncommented", [False, True])
def test_the_example_settings_load_and_each_provider_opens(monkeypatch, tmp_path, uncommented):
    text = (ROOT / "config/fanfold.toml").read_text(encoding="utf-8")
    if uncommented:
        text = "\n".join(line if line.startswith("# ") else line.removeprefix("#") for line in text.splitlines())
    (tmp_path / "fanfold.toml").write_text(text, encoding="utf-8")
    monkeypatch.setenv("FANFOLD_CONFIG", str(tmp_path / "fanfold.toml"))
    settings = load_settings()
    assert settings.providers.keys() >= {"vllm", "ollama", "llamacpp", "openrouter", "bedrock", "azure"}
    for name, config in settings.providers.items():
        monkeypatch.setenv(config.key_env or f"{name.upper()}_API_KEY", KEY)
        monkeypatch.setenv("AWS_REGION", "eu-west-1")
        monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "mine")
        assert name == "local" or open_driver(f"{name}/m", settings).name == f"{name}/m"
    assert is_priced("vllm/m", settings)


def test_the_example_shows_every_provider_setting():
    text = (ROOT / "config/fanfold.toml").read_text(encoding="utf-8")
    names = {
        name for table in (ProviderSettings, ModelSettings, Accepts, Prices, Webhook) for name in table.model_fields
    }
    assert [name for name in names if f"{name} =" not in text and f".{name}." not in text] == []
