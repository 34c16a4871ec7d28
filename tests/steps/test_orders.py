"""Steps in any order keep their accounts, through failures and a retry."""

import itertools
import json
import random

import pytest

from tests.harness import marker
from tests.steps.support import assert_steps_sum_to_the_bill, run

NODE = {"agent": "openAIAgent", "inputs": {"prompt": "Check ${:row.id}"}, "output": {"text": ".text"}, "isResult": True}
PARTS = {"type": "array", "items": {"type": "string"}}
LISTED = {"schema": {"type": "object", "properties": {"team": {"type": "string"}, "parts": PARTS}}}
KINDS = {
    "ask": [{"prompt": "Ask ${:row.id}."}],
    "graph": [{"graph": {"version": 0.5, "nodes": {"checked": NODE}}}],
    "where": [{"where": {"team": {"not": "dropped"}}}],
    "filter": [{"filter": "Is ${:row.id} good?"}],
    "explode": [{"prompt": "List ${:row.id}.", "output": LISTED}, {"explode": "parts"}],
    "embed": [{"embed": "${:row.id}"}],
    "dedupe": [{"prompt": "Share ${:row.team}.", "dedupe": True}],
    "match": [{"match": {"with": {"rows": [{"team": "red"}]}, "on": "team", "prompt": "Same as ${:row.id}?"}}],
    "reduce": [{"reduce": {"by": "team", "prompt": "Merge ${:group}."}}],
}
ROWS = [{"id": f"r{n}", "team": team, "text": marker(n)} for n, team in enumerate(["red", "blue", "dropped", "red"])]
LISTS = {"contains": "List", "json": {"team": "red", "parts": ["lid", "base"]}}


def orders(seed):
    """Each kind comes first once, and last once."""
    chance, kinds = random.Random(seed), list(KINDS)
    for first, last in zip(kinds, chance.sample(kinds, len(kinds)), strict=True):
        yield [first, *chance.choices(kinds, k=2), last]


def outcome(job):
    status = job.wait(100)
    assert status.status == "succeeded"
    assert status.rows.ok + status.rows.failed == len(ROWS)
    for before, step in itertools.pairwise(status.steps):
        assert step.entered == before.out
    failed = 0
    for step in status.steps:
        statuses, failed = [each.status for each in job.results(step=step.name)], failed + step.failed
        assert (statuses.count("ok"), statuses.count("failed")) == (step.out, failed), step.name
    assert status.has_failures == bool(failed)
    assert not [cause for cause in status.errors if cause["kind"] != "rejected"]
    return [(each.id, each.status, each.data) for each in job.results()]


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(1, 6))])
def test_a_retry_ends_where_a_run_without_failures_does(embedded, provider, seed):
    client = embedded.client()
    for kinds in orders(seed):
        # Equal requests of two steps would look like one that was paid for twice.
        written = (json.dumps(KINDS[kind]).replace("${", f"{at} ${{") for at, kind in enumerate(kinds))
        steps = [step for each in written for step in json.loads(each)]
        print(kinds)
        provider.reset(rules=[LISTS])
        expected = outcome(run(client, steps, ROWS))
        provider.reset(rules=[LISTS], faults={"bad_request": 0.25}, seed=seed)

        job = run(client, steps, ROWS)
        outcome(job)
        provider.configure(faults={})
        job.retry()

        assert outcome(job) == expected
        assert_steps_sum_to_the_bill(job.status(), provider.bill())
