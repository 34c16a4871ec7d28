"""A cascade whose cheap model is a real one, ranked by its real log probabilities."""

import json

import pytest

from fanfold.core.settings import Settings
from fanfold.drivers.providers import open_driver
from fanfold.drivers.transport import pool_in_use
from fanfold.steps.confidence import confidence_of
from tests.conformance.conftest import LLAMA, llama_tables
from tests.drivers.support import ask
from tests.harness import MODEL, Site, read_lines
from tests.steps.support import write_rows

pytestmark = pytest.mark.full
THINGS = {"animal": "dog cat horse cow lion", "fruit": "apple pear banana mango cherry"}
JOB = {
    "model": MODEL,
    "prompt": "Is ${:row.text} an animal or a fruit?",
    "query": {"temperature": 0, "maxTokens": 30},
    "output": {"fields": {"kind": list(THINGS)}},
    "cascade": {"model": LLAMA[0], "agreement": 0.6, "confidence": 0.75},
}


async def test_a_real_model_is_surer_of_the_right_word(llama_url):
    async with pool_in_use():
        driver = open_driver(LLAMA[0], Settings(providers=llama_tables(llama_url)))
        reply = await ask(driver, "What is the capital of France?", temperature=0, maxTokens=30, logprobs=5)
    assert 0.5 < confidence_of(reply.logprobs, {"": ["Paris", "Rome"]}, ["Paris"]) < 1


def test_a_real_models_drafts_are_ranked_and_checked(tmp_path, provider, llama_url):
    kinds = {f"({word})": kind for kind in THINGS for word in THINGS[kind].split()}
    provider.configure(rules=[{"contains": text, "json": {"kind": kind}} for text, kind in kinds.items()])
    with Site(tmp_path, provider, providers=json.dumps(llama_tables(llama_url))) as site:
        job, rows = site.write("job.json", json.dumps(JOB)), write_rows(site, [{"text": text} for text in kinds])
        ran = site.fanfold("run", job, rows, "--out", "out.jsonl", "--json", "--concurrency", 2, timeout=300)

    report, lines = ran.json["steps"][0]["cascade"], read_lines(tmp_path / "out.jsonl")
    right = [line["data"]["kind"] == kind for line, kind in zip(lines, kinds.values(), strict=True)]
    assert (report["confidenceFrom"], report["agreed"] > 0, sum(right) >= 6) == ("logprobs", True, True)
    assert report["answered"]["own"] == provider.bill().requests
