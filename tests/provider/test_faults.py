import http.client
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from tests.provider.test_protocols import SEARCH


def failing(vendor, texts):
    failed = set()
    for text in texts:
        try:
            vendor.ask(text)
        except vendor.sdk.APIStatusError as error:
            assert error.status_code >= 500
            failed.add(text)
    return failed


def test_chance_follows_the_seed_and_not_the_order_of_arrival(provider, vendor):
    texts = [f"<<{number}>>" for number in range(20)]
    runs = []
    for seed, order in ((1, texts), (1, texts[::-1]), (2, texts)):
        provider.reset(seed=seed, faults={"server_error": 0.4})
        runs.append(failing(vendor, order))
        assert provider.bill().billed == 20 - len(runs[-1])
    assert runs[0] == runs[1] != runs[2]


def test_bad_luck_ends_after_a_streak_but_a_certain_fault_does_not(provider, gpt):
    provider.configure(faults={"server_error": 0.999_999}, fault_streak=2)
    assert failing(gpt, [f"<<a>> try {n}" for n in range(3)]) == {"<<a>> try 0", "<<a>> try 1"}
    provider.configure(faults={"server_error": 1})
    assert len(failing(gpt, [f"<<a>> try {n}" for n in range(4)])) == 4


def test_unusable_replies_are_billed_but_only_good_ones_count_as_repeats(provider, vendor):
    faults = ["invalid", "cut_off", "empty", "content_filter"]
    provider.configure(rules=[{"fault": fault, "times": 1} for fault in faults])
    said = [vendor.ask("<<a>>", schema=SEARCH) for _ in range(6)]
    assert [one.stop for one in said[:4]] == [vendor.complete, vendor.cut_off, vendor.complete, vendor.filtered]
    assert [one.text == '{"q":"<<a>>"}' for one in said] == [False] * 4 + [True] * 2
    bill = provider.bill()
    assert (bill.billed, bill.good, bill.paid_repeats, bill.faults) == (6, 2, 1, dict.fromkeys(faults, 1))
    assert bill.completion_tokens == sum(one.completion_tokens for one in said)


def test_a_rule_applies_only_where_and_as_often_as_it_says(provider, vendor):
    provider.configure(
        rules=[
            {"contains": "<<bad>>", "fault": "bad_request"},
            {"matches": r"<<\d>>", "skip": 1, "times": 1, "json": {"seen": "{markers}"}},
        ]
    )
    with pytest.raises(vendor.sdk.BadRequestError):
        vendor.ask("<<bad>>")
    assert [vendor.ask(f"<<{name}>>").text for name in "a123"] == ["<<a>>", "<<1>>", '{"seen":"<<2>>"}', "<<3>>"]


def test_a_mistyped_setting_is_an_error(provider):
    with pytest.raises(TypeError):
        provider.configure(dealy=1)
    with pytest.raises(ValueError, match="contain"):
        provider.configure(rules=[{"contain": "x"}])


def test_calls_whose_usage_is_lost_are_still_billed(provider, vendor):
    provider.configure(rules=[{"fault": fault, "times": 1} for fault in ("drop", "stream_error", "no_usage")])
    with pytest.raises(vendor.sdk.APIConnectionError):
        vendor.ask("one")
    with pytest.raises(vendor.sdk.APIError):
        vendor.stream("two")
    assert "usage" not in vendor.api.with_raw_response.create(**vendor.body("three")).http_response.json()
    bill = provider.wait_for(idle=True)
    assert (bill.billed, bill.unreported) == (3, 3)


def test_a_hung_call_stays_in_flight_until_its_client_goes(provider, gpt):
    provider.configure(faults={"hang": 1})
    connection = http.client.HTTPConnection("127.0.0.1", provider.port)
    connection.request("POST", "/v1/chat/completions", json.dumps(gpt.body("hi")), {"authorization": "Bearer own"})
    provider.wait_for(in_flight=1, key="own")
    connection.close()
    bill = provider.wait_for(idle=True)
    assert (bill.billed, bill.answered, bill.unreported) == (1, 0, 1)


def test_credit_runs_out_and_can_be_refilled(provider, vendor):
    provider.configure(credit=1)
    vendor.ask("one")
    with pytest.raises(vendor.sdk.APIStatusError, match=r"quota|credit balance is too low") as refusal:
        vendor.ask("two")
    signal = (refusal.value.status_code, refusal.value.response.json()["error"]["type"])
    assert signal in {(429, "insufficient_quota"), (400, "invalid_request_error")}
    provider.configure(credit=None)
    vendor.ask("two")
    assert provider.bill().billed == 2


@pytest.mark.parametrize("told", [True, False])
def test_a_request_limit_allows_its_burst_and_no_more(provider, vendor, told):
    provider.configure(rpm=0.1, burst_seconds=1200, limit_headers=told, retry_after=told)
    vendor.ask("one")
    vendor.ask("two")
    with pytest.raises(vendor.sdk.RateLimitError) as refusal:
        vendor.ask("three")
    headers = refusal.value.response.headers
    assert (vendor.limit_header in headers, "retry-after" in headers) == (told, told)
    assert vendor.ask("<<a>>", model="other").text == "<<a>>"


def test_only_openai_counts_the_cap_against_a_token_limit(provider, gpt, claude):
    provider.configure(tpm=1000)
    with pytest.raises(gpt.sdk.RateLimitError, match="Request too large"):
        gpt.ask("hi", cap=2000)
    said = claude.ask("hi", cap=2000)
    assert provider.bill().limited_tokens == said.prompt_tokens + said.completion_tokens


def test_held_calls_wait_for_release(provider, gpt):
    provider.hold(after=1)
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(gpt.ask, f"<<{number}>>") for number in range(4)]
        assert provider.wait_for(held=3, answered=1).billed == 4
        provider.release(1)
        assert provider.wait_for(answered=2).held == 2
        with pytest.raises(TimeoutError):
            provider.wait_for(answered=3, timeout=0.05)
        provider.release()
    assert [call.result().text for call in calls] == [f"<<{number}>>" for number in range(4)]
    assert provider.bill().peak_in_flight >= 3


def test_an_outage_cuts_calls_and_ends_on_the_same_port(provider, gpt):
    provider.hold()
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(gpt.ask, "cut")
        provider.wait_for(held=1)
        provider.stop_listening()
    assert isinstance(call.exception(), gpt.sdk.APIConnectionError)
    with pytest.raises(gpt.sdk.APIConnectionError):
        gpt.ask("refused")
    provider.release()
    provider.listen()
    gpt.ask("back")
    assert [one.prompt for one in provider.requests()] == ["cut", "back"]


def test_the_provider_ends_when_its_parent_is_killed():
    script = "from tests.provider import Provider; p = Provider().start(); print(p.pid, flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=Path(__file__).parents[2], **pipes) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        assert child.is_running()
        parent.kill()
        # The child shares the parent's standard error, so that pipe closes only when both have ended.
        assert parent.communicate(timeout=60)[1] == b""
