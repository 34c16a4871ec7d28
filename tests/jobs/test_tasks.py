"""Each example in tasks/ that runs a linear workflow or the plug-in, on the input that its comment names."""

import json
import re
from pathlib import Path

import pytest

from fanfold.documents.read.rows import ReadOptions, ReadReport, read_rows
from fanfold.jobs.plugins import load_plugins
from tests.jobs.running import MODEL, load, run_job

ROOT = Path(__file__).parents[2]
TAGGED = '<reply>Sorry.</reply><labels>["late"]</labels>'
NEWS = {"place": "bridge", "event": "closed"}
LEASE = {"monthlyRent": 900, "obligations": ["Pay."]}


@pytest.mark.parametrize(
    ("name", "reply", "queries", "data", "shown"),
    [
        ("summarize", "Short.", 3, None, "The bakery"),
        ("extract", json.dumps(NEWS), 3, NEWS, "footbridge"),
        ("digest", "Short.", 4, None, "digest of the town's news"),
        ("triage", TAGGED, 5, {"reply": "Sorry.", "labels": ["late"]}, "From: Customer 102"),
        ("translate", "Bail.", 2, None, "landlord, tenant, deposit"),
        ("obligations", json.dumps(LEASE), 3, LEASE, "Give null"),
        ("timeline", "June.", 2, None, "## State\nJune."),
        ("long-summary", "Plain.", 4, None, "no legal training"),
        ("reply", "Yes.", 4, None, '<material id="prices"'),
        ("review", "Why?", 9, {"questions": ["Why?", "Why?"], "advice": "Why?"}, "You are a child"),
        ("mood", "<mood>good</mood>", 3, {"mood": "good"}, "at most.\n- <mood>"),
    ],
)
async def test_the_example_runs_on_its_sample(name, reply, queries, data, shown):
    path = ROOT / "tasks" / f"{name}.yaml"
    sample = re.search(rf"fanfold run tasks/{name}\.yaml (\S+)", path.read_text())[1]
    load_plugins([str(ROOT / "tasks/plugin.py")])
    rows = list(read_rows([str(ROOT / sample)], ReadOptions(), ReadReport()))
    ran = await run_job(load(path, model=MODEL), rows, lambda *_: reply)
    assert [value.get("data") for value in ran.values] == [data] * len(rows)
    assert ran.closing.ok
    assert len(ran.prompts) == queries
    assert any(shown in prompt for prompt in ran.prompts)
