"""An estimate holds the true cost, and says how to pay less."""

import json
import tracemalloc

import pytest

from fanfold.client.duplicates import Duplicates
from tests.harness import MODEL, marker
from tests.steps.support import write_rows

PRICES = "[providers.openai]\nprices = {input = 1, output = 4, cache_read = 0.1}\n"
RULES = "Say what kind of message this is, by the house rules. " * 100
KIND = {"model": MODEL, "prompt": "Classify.", "output": {"fields": {"kind": ["complaint", "praise"]}}}


def texts(count, distinct):
    return [{"id": n, "text": f"{marker(n % distinct)} It broke.", "team": n % 3} for n in range(count)]


@pytest.fixture
def client(embedded):
    embedded.settings_file.write_text(PRICES)
    return embedded.client()


def test_each_alternative_is_the_estimate_of_its_flags_and_holds_the_true_cost(client, provider):
    job, rows = KIND | {"prompt": RULES}, texts(1200, 40)

    found = client.estimate(job, rows, rpm=600)

    assert (found.queries, found.duplicates, found.seconds) == (1200, 1160, 120)
    assert {flags: (each.queries, each.seconds) for flags, each in found.alternatives.items()} == {
        "--dedupe": (40, 4),
        "--pack 5": (240, 24),
        "--batch": (1200, None),
        "--dedupe --pack 5 --batch": (8, None),
    }
    together = {"dedupe": True, "pack": 5, "batch": True}
    for flags, options in (("--dedupe", {"dedupe": True}), ("--dedupe --pack 5 --batch", together)):
        low, high = found.alternatives[flags].cost
        assert client.estimate(job, rows, **options).cost == (low, high)
        assert low < client.submit(job, rows[:80], **options).wait().cost < high
    assert provider.bill().requests + provider.bill().batch.requests >= 48


@pytest.mark.parametrize("options", [{}, {"dedupe": True}, {"pack": 4}])
@pytest.mark.parametrize("job", [KIND, {"model": MODEL, "steps": [{"filter": "Keep?"}, {"prompt": "Note."}]}])
def test_cached_answers_are_not_counted_as_queries(client, provider, job, options):
    steps = len(job.get("steps", [job]))
    client.submit(job, texts(20, 20), **options).wait()

    found = client.estimate(job, texts(21, 21), **options)

    assert (found.queries, found.cached_answers) == (steps, 20 * steps)
    assert client.estimate(job, texts(21, 21), cache=False, **options).cached_answers == 0
    assert found.cost[0] < client.submit(job, texts(21, 21), **options).wait().cost < found.cost[1]


def test_a_few_new_rows_among_many_cached_ones_are_within_the_high_cost(client):
    client.submit(KIND, texts(700, 700)).wait()
    found = client.estimate(KIND, texts(702, 702))
    assert (
        client.submit(KIND, texts(702, 702)).wait().cost
        < found.cost[1]
        < client.estimate(KIND, texts(702, 702), cache=False).cost[0]
    )


@pytest.mark.parametrize("options", [{}, {"pack": 2}])
def test_the_providers_prompt_cache_is_counted(client, options):
    job, rows = (
        KIND | {"model": "anthropic/claude-sonnet-5-5", "prompt": RULES, "query": {"maxTokens": 20}},
        texts(20, 20),
    )

    found = client.estimate(job, rows, **options)

    status = client.submit(job, rows, concurrency=1, **options).wait()
    assert found.cache_read_tokens == pytest.approx(status.consumed_usage.cache_read_tokens, rel=0.1)
    assert found.cost[0] < status.cost < min(found.cost[1], 2 * found.cost[0])


def test_a_reduces_groups_do_not_grow_with_the_rows_and_a_filter_may_keep_nothing(client):
    reduce = {"reduce": {"by": "team", "fields": ["team"], "prompt": "Merge."}}
    found = client.estimate({"model": MODEL, "steps": [reduce, {"prompt": "Shorten."}]}, texts(3000, 3000))
    assert 6 <= found.queries < 20

    only, more = (
        client.estimate({"model": MODEL, "steps": [{"filter": "Keep?"}, *rest]}, texts(9, 9))
        for rest in ([], [{"prompt": "Note."}])
    )
    assert (more.queries, more.cost[0], more.cost[1] > only.cost[1]) == (18, only.cost[0], True)


def test_a_cascades_estimate_spans_its_best_and_worst_cases(client):
    job, rows = KIND | {"cascade": {"model": "openai/cheap"}}, texts(100, 100)
    found = client.estimate(job, rows)
    assert (found.queries, found.alternatives) == (200, {})
    assert found.cost[0] < client.submit(job, rows).wait().cost < found.cost[1]


def test_a_sample_of_a_deduplicated_job_is_scaled_by_its_distinct_rows(client):
    assert client.estimate(KIND, texts(600, 30), dedupe=True, sample=20).queries == 30


def test_a_sample_of_steps_is_scaled_by_its_rows_and_not_by_its_groups(client):
    job = {"model": MODEL, "steps": [{"prompt": "Note."}, {"reduce": {"by": "team", "prompt": "Merge."}}]}
    found = client.estimate(job, texts(30, 30), sample=10, cache=False)
    assert found.sampled_rows == 10
    assert found.cost[0] < client.submit(job, texts(30, 30)).wait().cost < found.cost[1]


@pytest.mark.parametrize(
    ("prompt", "flags", "said"),
    [
        ("Classify.", (), "10 of the 15 rows (66%) are duplicates"),
        ("Rate team ${:row.team}.", (), "12 of the 15 rows (80%) are duplicates"),
        ("Classify ${:row.id}: ${:row.text}", (), None),
        ("Rate ${:row.text} of ${:row.team}.", (), None),
        ("Classify.", ("--dedupe",), None),
    ],
)
def test_run_says_once_that_many_rows_are_duplicates(embedded, prompt, flags, said):
    job = embedded.write("job.json", json.dumps({"model": "echo", "prompt": prompt}))
    told = embedded.fanfold("run", job, write_rows(embedded, texts(15, 5)), *flags).stderr
    assert told.count(said or "duplicates") == bool(said)


@pytest.mark.full
@pytest.mark.parametrize("distinct", [150_000, 300_000])
def test_duplicates_are_counted_in_bounded_memory(distinct):
    duplicates = Duplicates()
    tracemalloc.start()
    for number in range(300_000):
        duplicates.add(number % distinct)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (duplicates.count, peak < 10e6) == (pytest.approx(300_000 - distinct, rel=0.02), True)
