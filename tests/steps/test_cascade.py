"""`cascade`: a cheap model's answers stand as far as a sample proves them."""

import json
import math
from collections import Counter

import pytest

import fanfold
from benchmarks.simulation import CONFIDENCES, simulate
from fanfold.steps.confidence import choices_of, confidence_of
from tests.harness import marker
from tests.steps.support import assert_steps_sum_to_the_bill, write_rows
from tests.steps.test_sharing import assert_lines_sum_to_the_bill

PRICES = """
[providers.openai.models.strong]
prices = {input = 10, output = 10}
[providers.openai.models.cheap]
prices = {input = 1, output = 1}
[providers.openai.models.dear]
prices = {input = 50, output = 50}
[providers.openai.models.wordy]
accepts = {logprobs = false}
"""
MOOD = {"model": "openai/strong", "prompt": "Mood?", "output": {"fields": {"mood": ["glad", "sad"]}}}


def cascade(model="cheap", **keys):
    return MOOD | {"cascade": {"model": f"openai/{model}", **keys}}


def moods(count):
    """The cheap model is wrong, and unsure, about the hard quarter."""
    return [{"id": n, "text": f"{marker(n)} {('sunny', 'rainy', 'sunny', 'hard')[n % 4]}"} for n in range(count)]


def truth(count):
    return [{"mood": "sad" if n % 2 else "glad"} for n in range(count)]


def rules(cheap="cheap"):
    drafts = [("sunny", "glad", 0.99), ("rainy", "sad", 0.95), ("hard", "glad", 0.55)]
    return [
        *(
            {
                "model": cheap,
                "contains": [text, "`confidence`"],
                "json": {"answer": {"mood": mood}, "confidence": int(100 * sure)},
            }
            for text, mood, sure in drafts
        ),
        *(
            {
                "model": cheap,
                "contains": text,
                "json": {"mood": mood},
                "confidence": {"glad": 1 - sure, "sad": 1 - sure, mood: sure},
            }
            for text, mood, sure in drafts
        ),
        {"contains": "sunny", "json": {"mood": "glad"}},
        {"json": {"mood": "sad"}},
    ]


def ended(client, job, rows, **options):
    handle = client.submit(job, rows, **{"cache": False} | options)
    handle.wait(100)
    return handle


def agreement(job, count):
    return sum(each.data == right for each, right in zip(job.results(), truth(count), strict=True)) / count


@pytest.fixture
def client(embedded, provider):
    embedded.settings_file.write_text(PRICES)
    provider.configure(rules=rules())
    return embedded.client()


def test_sure_drafts_stand_and_the_report_tells_what_was_saved(site, provider):
    site.settings_file.write_text(PRICES)
    provider.configure(rules=rules())
    site.start_workers(2)

    job = ended(site.client(), cascade(), moods(200))

    report, bill = job.status().steps[0].cascade, provider.bill().by_model
    models = Counter(each.model for each in job.results())
    assert agreement(job, 200) >= 0.9
    assert report["answered"] == {"cheap": models["openai/cheap"], "own": models["openai/strong"]}
    assert (bill["cheap"].requests, bill["strong"].requests) == (200, models["openai/strong"])
    assert (models["openai/cheap"] > 50, report["confidenceFrom"], report["warnings"]) == (True, "logprobs", [])
    assert sum(each["sampled"] for each in report["classes"]) == report["sampled"] > 0
    alone = 200 * 10e-6 * bill["strong"].total_tokens / bill["strong"].requests
    assert report["saved"] == pytest.approx(alone - job.status().cost)
    assert_lines_sum_to_the_bill(job, provider)


@pytest.mark.parametrize("model", ["wordy", "cheap"])
def test_without_log_probabilities_the_models_own_word_counts(client, provider, model):
    given = rules(model)
    provider.configure(rules=[*given[:3], {"model": model, "fault": "bad_request"}, *given[3:]])

    job = ended(client, cascade(model), moods(120))

    report = job.status().steps[0].cascade
    assert (report["confidenceFrom"], report["answered"]["cheap"] > 25) == ("own word", True)
    assert agreement(job, 120) >= 0.9


def test_a_loss_is_reported_as_one_and_invalid_drafts_go_to_the_own_model(embedded, client, provider):
    provider.configure(rules=[{"model": "dear", "contains": "hard", "fault": "invalid"}, *rules("dear")])
    embedded.write("job.json", json.dumps(cascade("dear")))

    said = embedded.fanfold("run", "job.json", write_rows(embedded, moods(80)), "--out", "out.jsonl").stderr

    assert "It saved nothing, and lost $" in said
    assert "openai/dear gave no valid answer for 20 of 80 records" in said
    assert "With 90% confidence, at least 90% of the answers" in said
    assert provider.bill().by_model["dear"].requests == 80


def test_on_too_few_rows_only_the_own_model_is_asked(client, provider):
    job = ended(client, cascade(), moods(30))

    assert (list(provider.bill().by_model), agreement(job, 30)) == (["strong"], 1)
    assert "too few to prove anything" in job.status().steps[0].cascade["warnings"][0]


def test_a_filter_with_few_positives_is_warned_and_duplicates_are_drafted_once(client, provider):
    provider.configure(
        rules=[{"contains": "needle", "json": {"value": "yes"}}, {"has_schema": True, "json": {"value": "no"}}]
    )
    rows = [{"text": f"{marker(n % 100)} {'hay' if n % 100 else 'needle'}"} for n in range(300)]
    steps = [{"filter": "Sharp?", "dedupe": True, "cascade": {"model": "openai/cheap"}}, {"prompt": "Describe."}]

    status = ended(client, {"model": "openai/strong", "steps": steps}, rows).status()

    [warning] = status.steps[0].cascade["warnings"]
    assert "few records are `yes`. Agreement says little" in warning
    assert (status.steps[0].entered, status.steps[0].out, provider.bill().by_model["cheap"].requests) == (300, 3, 100)
    assert sum(step.consumed_usage.total_tokens for step in status.steps) == provider.bill().total_tokens


def test_a_budget_a_fallback_and_a_retry_pay_for_nothing_twice(client, provider):
    refused = {"model": "strong", "contains": "sunny", "fault": "content_filter"}
    provider.configure(rules=[{"model": "strong", "contains": "hard", "fault": "bad_request"}, refused, *rules()])
    spec = cascade() | {"fallback": "openai/dear", "query": {"maxTokens": 20}}
    job = ended(client, spec, moods(100), budget=0.003, max_failure_rate=1)
    assert job.status().status == "paused"
    job.resume(budget=10)
    assert job.wait().rows.failed > 10
    provider.configure(rules=[refused, *rules()])

    job.retry()

    assert (job.wait().rows, agreement(job, 100) >= 0.9) == ((100, 100, 0), True)
    models = Counter(each.model for each in job.results())
    assert (models["openai/dear"] > 0, provider.bill().by_model["cheap"].requests) == (True, 100)
    assert job.status().steps[0].cascade["answered"]["cheap"] == models["openai/cheap"]
    assert_steps_sum_to_the_bill(job.status(), provider.bill())


def test_a_killed_job_makes_the_same_test_and_a_rerun_is_free(embedded, client, provider):
    whole = [each.model for each in ended(client, cascade(), moods(100), cache=True).results()]
    provider.reset(rules=rules())
    ended(client, cascade(), moods(100), cache=True)
    assert provider.bill().requests == 0
    embedded.write("job.json", json.dumps(cascade()))
    command = ("run", "job.json", write_rows(embedded, moods(100)), "--no-cache", "--out", "out.jsonl")
    provider.hold(after=112)
    running = embedded.start(*command)
    provider.wait_for(held=1)
    running.kill()
    provider.release()

    embedded.fanfold(*command)

    assert [json.loads(line)["model"] for line in (embedded.folder / "out.jsonl").read_text().splitlines()] == whole
    assert provider.bill().by_model["cheap"].requests == 100


@pytest.mark.parametrize(
    ("keys", "options", "reason"),
    [
        ({}, {"pack": 5}, "cannot be used with `pack`"),
        ({}, {"batch": True}, "cannot be used with --batch"),
        ({"output": None}, {}, "the answer is free text"),
        ({"output": {"fields": {"mood": ["glad", "sad"], "why": "text"}}}, {}, "`why` is not a choice"),
        ({"workflow": "concat"}, {}, "the default workflow"),
        ({"model": "openai/cheap"}, {}, "is the step's own model"),
        ({"cascade": {"model": "openai/cheap", "agreement": 90}}, {}, "cascade.agreement"),
    ],
)
def test_what_cannot_be_proved_is_refused(client, provider, keys, options, reason):
    with pytest.raises(fanfold.InputError, match=reason):
        client.submit(cascade() | keys, moods(100), **options)
    assert provider.bill().requests == 0


def tokens(*places):
    """Each is a certain token, or the chances of several, of which the first was chosen."""
    shares = [{place: 1} if isinstance(place, str) else place for place in places]
    logs = [{token: math.log(chance) for token, chance in each.items()} for each in shares]
    return [{"token": next(iter(each)), "logprob": next(iter(each.values())), "top": each} for each in logs]


@pytest.mark.parametrize(
    ("allowed", "own", "reply", "expected"),
    [
        (["yes", "no"], "yes", tokens({"yes": 0.4, " Yes": 0.2, "No": 0.2, "Well": 0.2}), 0.75),
        (["yes", "no"], "no", tokens({"{": 0.1, "I": 0.9}, '"value":', {' "no': 0.6, ' "yes': 0.4}, '"}'), 0.6),
        (["pay in", "pay out"], "pay in", tokens({"pay": 1}, {" in": 0.7, " out": 0.3}), 0.7),
        (["billing", "bug"], "billing", tokens({"bill": 0.8, "bug": 0.2}, {"ing": 0.1, "s": 0.9}), 0.8),
        (["yes", "no"], "yes", tokens({"yes": 0.6, "maybe": 0.4}), 0.6),
        (["yes", "no"], "yes", [], None),
    ],
)
def test_confidence_is_the_chosen_words_share_of_those_allowed(allowed, own, reply, expected):
    assert confidence_of(reply, choices_of({"enum": allowed}), [own]) == pytest.approx(expected)


def test_each_field_has_its_own_tokens():
    choices = choices_of({"properties": {"a": {"type": "boolean"}, "b": {"type": ["boolean", "null"]}}})
    reply = tokens('{"a":', {" true": 0.5, " false": 0.5}, ', "b":', {" true": 0.8, " null": 0.2}, "}")
    assert confidence_of(reply, choices, ["true", "true"]) == pytest.approx(0.4)


@pytest.mark.parametrize("confidence", CONFIDENCES)
@pytest.mark.parametrize("agrees", [0.7, 0.89])
def test_the_promise_is_broken_no_more_often_than_its_confidence_allows(confidence, agrees):
    assert simulate(confidence, agrees, rows=400, jobs=100)["missed"] <= 0.1


def test_a_model_that_mostly_agrees_spares_most_queries():
    assert simulate("useless", 0.95, rows=5000, jobs=20)["spared"] >= 0.85
