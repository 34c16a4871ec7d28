import json
from pathlib import Path

import jsonschema_rs
import pytest

from fanfold.core.datafile import load_data
from fanfold.jobs.schema import job_schema

ROOT = Path(__file__).parents[2]
PUBLISHED = json.loads((ROOT / "docs/job.schema.json").read_text())
validator = jsonschema_rs.validator_for(PUBLISHED, offline=True)


def test_the_published_schema_is_the_generated_one():
    assert job_schema() == PUBLISHED, "Run: python -m fanfold.jobs.schema > docs/job.schema.json"


@pytest.mark.parametrize("path", sorted((ROOT / "tasks").rglob("*.yaml")), ids=lambda path: path.name)
def test_an_editor_accepts_every_example(path):
    assert [error.message for error in validator.iter_errors(load_data(path))] == []


@pytest.mark.parametrize(
    "job",
    [
        {"promt": "x"},
        {"prompt": {"objectve": "x"}},
        {"model": {"plan": "echo"}},
        {"query": {"max_tokens": 1}},
        {"options": {"separator": ""}},
        {"workflow": "concat", "options": {"batchSize": 0}},
        {"output": {"extra_rules": []}},
        {"reduce": {}},
        {"nodes": {"a": {"agnet": "x"}}},
    ],
    ids=str,
)
def test_an_editor_marks_a_mistake(job):
    assert not validator.is_valid(job)
