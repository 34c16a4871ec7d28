"""Scores are those of scikit-learn and SciPy, and the intervals keep their promise."""

import random

import numpy
import pytest
from scipy import stats
from sklearn import metrics

import fanfold
from fanfold.client import intervals
from fanfold.client.answers import kind_of, meaning
from tests.harness import marker, read_lines
from tests.steps.support import TICKETS, run, tickets, triage_rules
from tests.web.serving import Server, refused, succeeded

KINDS = ["complaint", "question", "praise"]
JOB = {"model": "openai/gpt-4o", "prompt": "Classify.", "output": {"fields": {"kind": KINDS}}}
SMALL = "openai/gpt-4o-mini"


@fanfold.workflow
async def recite(run, row, column):
    if row[column] is None:
        raise fanfold.RowError("No answer.")
    return {"kind": row[column]}


def recited(client, rows, column):
    return client.submit(recite, rows, inputs={"column": column}, max_failure_rate=1).wait().id


@pytest.mark.parametrize("seed", range(3))
def test_the_scores_are_those_of_the_libraries(embedded, seed):
    chance, client = random.Random(seed), embedded.client()
    truth = chance.choices(KINDS, [6, 3, 1], k=120)
    said = [[each if chance.random() < p else chance.choice([*KINDS, None]) for each in truth] for p in (0.4, 0.9)]
    rows = [{"id": n, "truth": f" {truth[n].title()}", "a": said[0][n], "b": said[1][n]} for n in range(120)]
    rows.append({"id": "open", "truth": " ", "a": "praise", "b": "praise"})
    first, second = recited(client, rows, "a"), recited(client, rows[::-1], "b")

    found = client.compare(first, second, label="kind=truth")

    assert (found.rows, found.unlabelled, found.verdict, found.notes) == (120, 1, "better", [])
    for job, answers in zip(found.jobs, ([each or "failed" for each in one] for one in said), strict=True):
        assert job["accuracy"] == metrics.accuracy_score(truth, answers)
        exact = stats.binomtest(round(job["accuracy"] * 120), 120).proportion_ci()
        assert (job["low"], job["high"]) == pytest.approx(exact)
        classes = [each["label"].lower() for each in job["classes"]]
        precision, recall, _, count = metrics.precision_recall_fscore_support(truth, answers, labels=classes)
        assert sorted(classes) == sorted(KINDS)
        for name, expected in (("precision", precision), ("recall", recall), ("rows", count)):
            assert [each[name] for each in job["classes"]] == pytest.approx(expected)
        matrix = metrics.confusion_matrix(truth, answers, labels=[*KINDS, "failed"])
        mistakes = matrix - numpy.diag(matrix.diagonal())
        assert [each["rows"] for each in job["confusions"]] == sorted(mistakes[mistakes > 0], reverse=True)
    assert found.difference["value"] == pytest.approx(found.jobs[1]["accuracy"] - found.jobs[0]["accuracy"])
    assert client.compare(second, first, label="kind=truth").verdict == "worse"
    assert client.compare(first, second).changed == sum(a != b for a, b in zip(*said, strict=True))


@pytest.mark.parametrize(("count", "total"), [(0, 1), (1, 1), (0, 30), (29, 30), (500_000, 10**6), (3, 10**6)])
def test_an_accuracys_interval_is_scipys(count, total):
    assert intervals.share_interval(count, total) == pytest.approx(stats.binomtest(count, total).proportion_ci())


@pytest.mark.parametrize("total", [30, 200])
def test_an_accuracys_interval_covers_every_truth(total):
    low, high = numpy.array([intervals.share_interval(count, total) for count in range(total + 1)]).T
    for share in numpy.linspace(0, 1, 201):
        assert stats.binom.pmf(range(total + 1), total, share)[(low <= share) & (share <= high)].sum() >= 0.95


@pytest.mark.parametrize("total", [30, 300])
@pytest.mark.parametrize("shares", [(0, 0), (0.002, 0.001), (0.01, 0), (0.02, 0.02), (0.06, 0.03), (0.1, 0.02)])
def test_a_differences_interval_covers_the_truth(total, shares):
    trials = numpy.random.default_rng(0).multinomial(total, [*shares, 1 - sum(shares)], 20_000).tolist()
    found = [intervals.difference_interval(gained, lost, total) for gained, lost, _ in trials]
    assert sum(low <= shares[0] - shares[1] <= high for low, high in found) >= 0.95 * len(trials)


@pytest.mark.parametrize("total", [30, 100])
def test_a_differences_interval_covers_every_truth_however_one_sided(total):
    counts = numpy.array([(up, down, total - up - down) for up in range(total + 1) for down in range(total + 1 - up)])
    low, high = numpy.array([intervals.difference_interval(up, down, total) for up, down, _ in counts]).T
    for up in numpy.arange(0, 0.52, 0.03):
        for down in (0, 0.02, 0.2, 0.48):
            covering = counts[(low <= up - down) & (up - down <= high)]
            assert stats.multinomial.pmf(covering, total, [up, down, 1 - up - down]).sum() >= 0.95


@pytest.mark.parametrize(
    ("answer", "same", "other"),
    [
        (True, ["Yes", " TRUE", "y", "1", 1, 1.0], ["No", "0", "maybe"]),
        ("No.", ["no", "FALSE", False, "n", "0"], ["1", "none"]),
        (None, ["None", "N/A", "null"], ["no", "0"]),
        ("4", ["4", "4.0", 4.0], ["4.5", "40", "N/A"]),
        (1200, ["1,200", "1200.00", 1200.0, "1.2e3"], ["1,2", "12", "120", "-1200"]),
        ("007", ["007"], ["7"]),
        ("Late  Delivery", ["late delivery ", "ＬＡＴＥ delivery"], ["late"]),
        (["b", "A"], ["a; b", "B,a", '["a", "b"]', ["a", "b"]], ["a", "a; b; c"]),
    ],
)
def test_labels_are_read_as_people_type_them(answer, same, other):
    kinds = {kind_of(answer)}
    assert [label for label in same + other if meaning(label, kinds) == meaning(answer, kinds)] == same


def test_the_command_compares_two_models_fairly_and_sends_nothing(embedded, provider):
    wrong = {"model": "gpt-4o-mini", "contains": marker(1), "json": {"kind": "praise"}}
    provider.configure(rules=[wrong, {"json": {"kind": "complaint"}}])
    client = embedded.client()
    rows = [{"id": n, "text": marker(n) + "." * 3 * n} for n in range(7)]
    paid, cached, small = (client.submit(JOB, rows, model=model).wait() for model in (None, None, SMALL))
    labels = embedded.write("labels.csv", "Key,Right\n" + "".join(f"{n},Complaint\n" for n in range(8)))
    compare = ["compare", cached.id, small.id, "--label", "kind=right", "--labels", labels, "--id", "key"]

    found = embedded.fanfold(*compare, "--json", "--out", "out.jsonl").json

    assert cached.cost == 0
    assert [job["cost"] for job in found["jobs"]] == pytest.approx([paid.cost, small.cost])
    assert [job["accuracy"] for job in found["jobs"]] == [1, 6 / 7]
    assert (found["verdict"], found["rowsToDecide"]) == ("undecided", 55)
    assert found["notes"] == ["Labels whose id is that of no ended row are left out: 1."]
    [line] = read_lines(embedded.folder / "out.jsonl")
    assert (line["id"], line["data"]["first"], line["data"]["second"]) == (1, "complaint", "praise")
    assert "Undecided: -14.3 points" in embedded.fanfold(*compare).stdout
    assert SMALL in embedded.fanfold("jobs").stdout
    assert provider.bill().requests == 14


def test_unfair_comparisons_are_named_and_mistakes_refused(embedded):
    client = embedded.client()
    rows = [{"id": n, "body": marker(n), "truth": "praise"} for n in range(3)]
    leaking = client.submit(JOB, rows).wait().id
    honest = client.submit({**JOB, "prompt": "${:row.body}"}, [{**rows[0], "body": "Other."}, rows[1]]).wait().id
    assert client.compare(leaking, honest, label="kind=truth").notes == [
        "The jobs' inputs differ in 1 rows of one id, so this may not be fair.",
        "The jobs' inputs differ: 1 rows ended in only one, and are left out of the scores, but not of the costs.",
        f"Job {leaking} sent the column 'truth' to the model, so its score means little.",
    ]
    for options, message in [
        ({}, "--label FIELD=COLUMN"),
        ({"label": "kind="}, "write it as"),
        ({"label": "knid=truth"}, "Did you mean 'kind'"),
        ({"label": "kind=trth"}, "Did you mean 'truth'"),
        ({"label": "kind=truth", "labels": [{"id": "x", "truth": "praise"}]}, "No row has a label"),
    ]:
        with pytest.raises(fanfold.InputError, match=message):
            client.compare(leaking, **options)


def test_labels_without_ids_are_not_given_to_other_rows_and_the_input_is_not_overwritten(embedded):
    client, table = embedded.client(), "text,truth\nfirst,praise\nsecond,question\n"
    job = client.submit(JOB, path := embedded.write("in.csv", table)).wait().id

    in_order = client.compare(job, label="kind=truth", labels=path)

    assert in_order.notes == ["Labels with no id were taken to be in the input's order, from its first row: 2."]
    with pytest.raises(fanfold.InputError, match="line 2: this label has no id"):
        client.compare(job, label="kind=truth", labels=embedded.write("some.csv", "text,truth\nsecond,question\n"))
    with pytest.raises(fanfold.InputError, match="would overwrite the input"):
        client.compare(job, label="kind=truth", out=path)
    assert path.read_text() == table


def test_a_field_is_scored_at_the_step_that_gives_it_and_a_filter_by_what_it_keeps(embedded, provider):
    provider.configure(
        rules=[{"contains": ["Urgent?", marker(n)], "json": "yes"} for n in (0, 1, 3)]
        + [{"contains": "Urgent?", "json": "no"}, *triage_rules()]
    )
    client = embedded.client()
    rows = [row | {"truth": "complaint", "urgent": "Y" if n < 3 else "N"} for n, row in enumerate(tickets(8))]
    urgent = {"name": "pressing", "filter": "Urgent?"}
    whole = run(client, [*TICKETS[:2], urgent, TICKETS[2]], rows).id
    first = run(client, [urgent], rows).id

    kinds = client.compare(whole, label="kind=truth")
    assert (kinds.rows, kinds.jobs[0]["accuracy"], kinds.notes) == (8, 6 / 8, [])
    kept = client.compare(first, label="pressing=urgent")
    assert [(row["id"], row["answer"]) for row in kept.examples] == [("t2", False), ("t3", True)]
    later = client.compare(whole, label="pressing=urgent")
    assert (later.rows, later.jobs[0]["accuracy"]) == (6, 5 / 6)
    assert later.notes == [f"Job {whole} dropped 2 records on the way to the step 'pressing'. They are left out."]


def test_a_label_that_only_some_rows_have_or_only_a_later_step_sends_is_noticed(embedded, provider):
    provider.configure(rules=[{"json": {"kind": "praise"}}])
    client = embedded.client()
    rows = [{"id": 0, "body": "a"}, {"id": 1, "body": "b", "truth": "praise"}]
    asking = {"prompt": "${:row.body}", "output": JOB["output"]}
    steps = [asking, {"where": {"kind": "praise"}}, {"prompt": "${:row}", "output": JOB["output"]}]
    for job in (client.submit(JOB, rows).wait(), run(client, steps, rows)):
        assert "sent the column 'truth'" in client.compare(job.id, label="kind=truth").notes[-1]
    afterwards = run(client, [asking, {"name": "reply", "prompt": "${:row}"}], rows)
    assert client.compare(afterwards.id, label="kind=truth").notes == []


def test_a_packed_trial_costs_the_same_from_the_cache_and_exploded_records_are_warned_of(embedded, provider):
    client, job = embedded.client(), {**JOB, "output": {"fields": ["label"]}}
    rows = [{"id": n, "text": marker(n), "tags": ["a", "b"]} for n in range(10)]
    single, packed, cached = (client.submit(job, rows, **pack).wait() for pack in ({}, {"pack": 5}, {"pack": 5}))

    found = client.compare(single.id, cached.id)

    assert (found.rows, found.changed, cached.cost) == (10, 0, 0)
    assert [each["cost"] for each in found.jobs] == pytest.approx([single.cost, packed.cost])
    exploded = run(client, [{"explode": "tags"}, {"prompt": "${:row.tags}"}], rows).id
    assert "too narrow" in client.compare(exploded, exploded).notes[0]


def test_a_server_compares_too(embedded, provider):
    provider.configure(rules=[{"json": {"kind": "praise"}}])
    with Server(embedded) as server:
        server.finish(job := server.submit(JOB, rows=["a", "b"]))
        body = {"jobs": [job], "label": "kind", "labels": [{"kind": "praise"}, {"kind": "question"}]}
        assert succeeded(server.post("/v1/comparisons", json=body))["jobs"][0]["accuracy"] == 0.5
        assert "labels" in refused(server.post("/v1/comparisons", json={**body, "labels": "labels.csv"}), 400)
        refused(server.post("/v1/comparisons", json={**body, "jobs": ["missing"]}), 404)
