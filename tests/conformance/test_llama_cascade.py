"""A cascade whose cheap model is a real one, ranked by its real log probabilities."""

import json

import pytest

from tests.conformance.conftest import LLAMA, llama_tables
from tests.harness import MODEL, Site, read_lines
from tests.steps.support import write_rows

pytestmark = pytest.mark.full
THINGS = {
    "animal": "dog cat horse cow lion tiger sheep rabbit",
    "fruit": "apple pear banana mango cherry peach grape lemon",
}


def test_the_surest_drafts_stand_and_the_promise_holds(tmp_path, provider, llama_url):
    kinds = {f"({word})": kind for kind in THINGS for word in THINGS[kind].split()}
    provider.configure(rules=[{"contains": text, "json": {"kind": kind}} for text, kind in kinds.items()])
    job = {
        "model": MODEL,
        "prompt": "Is ${:row.text} an animal or a fruit?",
        "query": {"temperature": 0, "maxTokens": 30},
    }
    job |= {
        "output": {"fields": {"kind": list(THINGS)}},
        "cascade": {"model": LLAMA[0], "agreement": 0.7, "confidence": 0.8},
    }
    with Site(tmp_path, provider, providers=json.dumps(llama_tables(llama_url))) as site:
        rows = write_rows(site, [{"text": text} for text in kinds])
        ran = site.fanfold(
            "run",
            site.write("job.json", json.dumps(job)),
            rows,
            "--out",
            "out.jsonl",
            "--json",
            "--concurrency",
            2,
            timeout=300,
        )

    report, lines = ran.json["steps"][0]["cascade"], read_lines(tmp_path / "out.jsonl")
    right = [line["data"]["kind"] == kind for line, kind in zip(lines, kinds.values(), strict=True)]
    assert (report["confidenceFrom"], report["warnings"]) == ("logprobs", [])
    assert sum(right) >= 0.7 * len(right)
    assert report["answered"]["cheap"] == len(lines) - provider.bill().requests > 0
