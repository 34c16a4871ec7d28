"""Tokens that are fetched, expire and are renewed. Every login here is a file or a command that the test made."""

import asyncio
import json
import os
import shlex
import traceback

import pytest

from fanfold.drivers import credentials
from tests.drivers.support import KEY, ask, failure
from tests.provider.signatures import aws_secret

# Each run takes the next line of a list, and leaves the rest.
NEXT_LINE = "head -n 1 {0} && tail -n +2 {0} > {0}.rest && mv {0}.rest {0}"


def printing(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))
    return NEXT_LINE.format(path)


def logged_in(how, provider, folder):
    """A model, its provider's table and the variables by which it gets one fleeting token after another."""
    keys = [f"fleeting-token-{number}" for number in range(200)]
    if how == "command":
        return "openai/m", {"key_command": printing(folder / "keys", keys)}, {}
    if how == "google":
        return "vertex/gemini-m", {"key_env": None}, provider.google_login(folder)
    logins = [
        {"Version": 1, "AccessKeyId": key, "SecretAccessKey": aws_secret(key), "SessionToken": f"session-of-{key}"}
        for key in keys
    ]
    command = shlex.quote(printing(folder / "logins", map(json.dumps, logins)))
    (folder / "aws").write_text(f"[default]\ncredential_process = sh -c {command}\n")
    return "bedrock/m", {}, {"AWS_CONFIG_FILE": str(folder / "aws"), "AWS_ACCESS_KEY_ID": ""}


@pytest.fixture(params=["command", "google", "aws"])
def renewing(request, reach, loopback, tmp_path, monkeypatch):
    name, table, variables = logged_in(request.param, loopback, tmp_path)
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    return reach(name, **table)


async def test_one_token_serves_all_and_one_renewal_all_that_it_was_refused_to(renewing, loopback):
    loopback.configure(token_uses=30)
    for _ in range(3):
        replies = await asyncio.gather(*(ask(renewing, f"<<{n}>>") for n in range(20)))
        assert [reply.content for reply in replies] == [f"<<{n}>>" for n in range(20)]
    assert (loopback.bill().billed, len(loopback.bill().by_key)) == (60, 2)


async def test_tokens_that_are_all_refused_pause_the_job_and_are_not_shown(renewing, loopback):
    loopback.configure(token_uses=0)
    error = await failure(renewing)
    assert (error.fault, error.kind, error.unknown) == ("account", "key", False)
    assert "[key]" in str(error) and "fleeting" not in "".join(traceback.format_exception(error))
    assert loopback.bill().requests == 4


@pytest.mark.parametrize("how", ["command", "google", "aws"])
def test_tokens_that_expire_all_through_a_job_fail_no_row(embedded, how):
    name, table, variables = logged_in(how, embedded.provider, embedded.folder)
    embedded.env |= embedded.provider.cloud_env() | variables
    embedded.set(providers=json.dumps({name.partition("/")[0]: table}))
    embedded.provider.configure(token_uses=25)
    done = embedded.fanfold("run", embedded.job(model=name), embedded.rows(100), "--concurrency", 8, "--json").json
    bill = embedded.provider.bill()
    assert (done["rows"]["ok"], bill.billed, len(bill.by_key)) == (100, 100, 4)
    assert done["consumedUsage"] == bill.usage


async def test_queries_go_on_while_a_renewal_hangs_and_after_it_fails(reach, loopback, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials.KeyCommand, "fresh_seconds", 0)
    used, gate = tmp_path / "used", tmp_path / "gate"
    os.mkfifo(gate)
    driver = reach("openai/m", key_command=f"test -e {used} && cat {gate} && exit 1; touch {used}; echo first")
    assert [(await ask(driver)).content for _ in range(3)] == ["<<a>>"] * 3
    await asyncio.to_thread(gate.write_text, "")
    assert [(await ask(driver)).content for _ in range(3)] == ["<<a>>"] * 3
    assert loopback.bill().by_key.keys() == {"first"}


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (f"echo {KEY}; echo Please log in, {KEY} >&2; exit 3", "status 3: Please log in"),
        (f"echo Your token is {KEY}", "one token and nothing else"),
        ("true", "one token and nothing else"),
        (["/nowhere/login", KEY], "could not be started"),
        (f"exec sleep 5 # {KEY}", "did not end within"),
    ],
)
async def test_a_command_that_gives_no_token_pauses_the_job_and_is_not_quoted(
    reach, loopback, monkeypatch, command, words
):
    if "sleep" in command:
        monkeypatch.setattr(credentials, "COMMAND_SECONDS", 0.05)
    error = await failure(reach("openai/m", key_command=command))
    assert (error.fault, error.kind, loopback.bill().requests) == ("account", "key", 0)
    assert words in str(error) and KEY not in "".join(traceback.format_exception(error))


async def test_a_token_goes_in_the_providers_own_header_and_to_its_batch_api(reach, loopback):
    driver = reach("openai/m", key_command=["echo", "token"], key_header="api-key")
    await ask(driver)
    assert loopback.requests()[0].headers["api-key"] == "token"
    assert await driver.batches.find("tag", [], 0) is None


async def test_a_wrong_signature_is_refused_and_its_session_token_is_not_shown(reach, loopback, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "session-token")
    assert (await ask(reach("bedrock/arn:aws:bedrock:eu-west-1:1:inference-profile/a.b-v1:0"))).content == "<<a>>"
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another")
    error = await failure(reach("bedrock/m"))
    assert (error.kind, "signature" in str(error), "session-token" in str(error)) == ("key", True, False)
    assert loopback.bill().requests == 2


async def test_a_bedrock_key_needs_no_signature(reach, loopback, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "bearer")
    await ask(reach("bedrock/m"))
    assert loopback.requests()[0].headers["authorization"] == "Bearer bearer"


@pytest.mark.parametrize(
    ("name", "variables", "words"),
    [
        ("bedrock/m", {"AWS_ACCESS_KEY_ID": ""}, "Unable to locate credentials"),
        ("bedrock/m", {"AWS_PROFILE": "nobody"}, "nobody"),
        ("vertex/m", {}, "gcloud auth"),
    ],
)
async def test_no_login_pauses_the_job_and_says_how_to_log_in(reach, loopback, monkeypatch, name, variables, words):
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    error = await failure(reach(name, key_env=None))
    assert (error.fault, words in str(error), loopback.bill().requests) == ("account", True, 0)


async def test_a_token_service_that_is_down_is_waited_for(reach, loopback, tmp_path, monkeypatch):
    for variable, value in loopback.google_login(tmp_path).items():
        monkeypatch.setenv(variable, value)
    driver = reach("vertex/gemini-m", key_env=None)
    loopback.stop_listening()
    error = await failure(driver)
    assert (error.fault, "credentials" in str(error)) == ("unreachable", True)
    loopback.listen()
    assert (await ask(driver)).content == "<<a>>"
