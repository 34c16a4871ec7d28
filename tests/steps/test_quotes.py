"""Quotes in jobs: checked, asked about once more, placed, counted and written."""

import json

import openpyxl
import pytest
from reportlab.pdfgen.canvas import Canvas

from fanfold.core.errors import InputError
from fanfold.prompts.quote_fields import quotes_in, spelled
from tests.drivers.test_local import MODEL as LOCAL_MODEL
from tests.harness import MODEL, ROOT, marker
from tests.steps.support import assert_steps_sum_to_the_bill, run
from tests.web.serving import Server, succeeded

QUOTE = {"type": "string", "format": "quote"}
ONE = {"output": {"fields": {"words": "quote"}}}
AGAIN = "These quotes are not in the text"
TEXT = "Preamble.\nThe Tenant shall promptly pay 900 euros.\nThe Landlord shall not enter."
PAY, ENTER = TEXT.split("\n")[1:]
FALSE = "The Tenant shall promptly pay 800 euros."
CONTRACTS = ROOT / "tasks" / "contract-obligations.yaml"


def ask(client, job, rows, **options):
    handle = client.submit({"model": MODEL, "prompt": "Find.", **job}, rows, **{"cache": False} | options)
    handle.wait(100)
    return handle


def placed(path, words, match="exact", text=TEXT):
    start = text.index(words)
    return {"path": path, "match": match, "start": start, "end": start + len(words), "page": None}


def missing(path):
    return {"path": path, "match": "missing", "start": None, "end": None, "page": None}


def write_pdf(path, pages):
    canvas = Canvas(str(path))
    for page in pages:
        for number, line in enumerate(page):
            canvas.drawString(72, 740 - 14 * number, line)
        canvas.showPage()
    canvas.save()


def table(path):
    names, *rows = openpyxl.load_workbook(path).active.values
    return [dict(zip(names, row, strict=True)) for row in rows]


def test_a_folder_of_contracts_gives_each_obligation_its_own_words_and_page(site, provider):
    (site.folder / "contracts").mkdir()
    write_pdf(
        site.folder / "contracts" / "lease.pdf",
        [
            ["Lease of a flat", "The Tenant shall pay the rent of 900", "euros monthly."],
            ["The Tenant shall not sublet."],
        ],
    )
    (site.folder / "contracts" / "hosting.md").write_text("# Hosting\n\nThe **Host** shall always keep daily backups.")
    said = {
        "Lease of a flat": [
            "the tenant shall pay the rent of 900 euros monthly.",
            "The Tenant shall not sublet.",
            "The Tenant shall pay the rent of 950 euros monthly.",
            "The Tenant shall sublet.",
        ],
        "# Hosting": ["The Host shall keep daily backups.", "The Host shall refund all fees on request."],
    }
    provider.configure(
        rules=[
            {"contains": title, "json": [{"party": "P", "obligation": "O", "wording": each} for each in quotes]}
            for title, quotes in said.items()
        ]
    )
    site.start_workers(1)

    done = site.fanfold("run", CONTRACTS, "contracts", "--model", MODEL, "--out", "out.xlsx")

    rows = [
        (" ".join(row["wording"].split()), row["wording.page"], row["wording.match"])
        for row in table(site.folder / "out.xlsx")
    ]
    assert rows == [
        ("The **Host** shall always keep daily backups.", None, "close"),
        ("The Host shall refund all fees on request.", None, "missing"),
        ("The Tenant shall pay the rent of 900 euros monthly.", 1, "exact"),
        ("The Tenant shall not sublet.", 2, "exact"),
        ("The Tenant shall pay the rent of 950 euros monthly.", None, "missing"),
        ("The Tenant shall sublet.", None, "missing"),
    ]
    assert "Quotes: 2 exact, 1 close, 3 missing." in done.stdout + done.stderr
    assert provider.bill().requests == 4


@pytest.mark.parametrize("workflow", ["default", "stream", "summarize", "dialogue", "tool-agent", "concat"])
def test_every_workflow_asks_once_more_and_gives_the_sources_words(embedded, provider, workflow):
    better = {"words": "the tenant shall pay 900 euros."}
    provider.configure(rules=[{"last_contains": AGAIN, "json": better}, {"has_schema": True, "json": {"words": FALSE}}])

    options = {"targetTokens": 100} if workflow == "summarize" else {}

    job = ask(embedded.client(), ONE | {"workflow": workflow, "options": options}, [{"text": TEXT}])

    [result] = job.results()
    data, path = ([{"words": PAY}], "[0].words") if workflow == "concat" else ({"words": PAY}, "words")
    assert (result.data, json.loads(result.output)) == (data, {"words": PAY})
    assert result.to_json()["quotes"] == result.quotes == [placed(path, PAY, "close")]
    assert job.status().to_json()["quotes"] == {"exact": 0, "close": 1, "missing": 0}
    assert sum(AGAIN in json.dumps(each.body) for each in provider.requests()) == 1
    assert result.consumed_usage.total_tokens == provider.bill().total_tokens


@pytest.mark.parametrize(("workflow", "options"), [("agent", {}), ("agentic", {}), ("default", {"batch": True})])
def test_an_agents_last_answer_and_a_batchs_are_checked_too(embedded, provider, workflow, options):
    asked = {"contains": "copied word for word", "json": {"words": FALSE}}
    provider.configure(rules=[{"last_contains": AGAIN, "json": {"words": PAY}}, asked])
    [result] = ask(embedded.client(), ONE | {"workflow": workflow}, [{"text": TEXT}], **options).results()
    assert (result.error, result.quotes) == (None, [placed("words", PAY)])


def test_a_server_gives_a_rows_quotes_by_their_paths_in_its_data(embedded, provider):
    provider.configure(rules=[{"json": [{"words": PAY}, {"words": ENTER}]}])
    steps = [{"name": "terms", "prompt": "Find.", "output": ONE["output"] | {"many": True}}, {"explode": "terms"}]
    with Server(embedded) as server:
        server.finish(job := server.submit({"model": MODEL, "steps": steps}, rows=[TEXT]))
        row = succeeded(server.get(f"/v1/jobs/{job}/rows/0"))
    assert row["data"] == [{"words": PAY}, {"words": ENTER}]
    assert row["quotes"] == [placed("[0].words", PAY), placed("[1].words", ENTER)]


@pytest.mark.full
def test_a_real_models_quote_is_the_sources_words_or_is_marked(embedded):
    text = (ROOT / "tasks/samples/contracts/cleaning.md").read_text()
    words = {"type": "object", "properties": {"words": QUOTE | {"maxLength": 70}}, "required": ["words"]}
    job = {"model": LOCAL_MODEL, "prompt": "Quote an obligation.", "query": {"temperature": 0, "maxTokens": 90}}
    job["output"] = {"schema": words | {"additionalProperties": False}}

    handle = embedded.client().submit(job, [{"text": text}])
    handle.wait()

    [result] = handle.results()
    print(result.data, result.quotes)
    [quote] = result.quotes
    if quote["match"] == "missing":
        assert (result.data["words"] in text, len(result.attempts)) == (False, 2)
    else:
        assert result.data["words"] == text[quote["start"] : quote["end"]]


@pytest.mark.parametrize("second", [{"json": [FALSE, FALSE]}, {"fault": "bad_request"}, {"fault": "cut_off"}])
def test_a_second_answer_that_is_worse_or_fails_costs_nothing_of_the_first(embedded, provider, second):
    provider.configure(rules=[{"last_contains": AGAIN, **second}, {"json": [ENTER, FALSE]}])

    [result] = ask(
        embedded.client(), {"output": {"schema": {"type": "array", "items": QUOTE}}}, [{"text": TEXT}]
    ).results()

    assert (result.status, result.data) == ("ok", [ENTER, FALSE])
    assert result.quotes == [placed("[0]", ENTER), missing("[1]")]
    assert provider.bill().requests == 2


def test_only_the_chunk_with_a_missing_quote_is_asked_again_and_a_repeat_is_placed_in_its_chunk(embedded, provider):
    text = "".join(f"Part {name} begins. {'Filler words. ' * 8}{ENTER}\n\n" for name in "ABC")
    provider.configure(
        rules=[
            {"contains": "Part A", "json": []},
            {"contains": "Part B", "json": [{"words": FALSE}]},
            {"contains": "Part C", "json": [{"words": ENTER}]},
        ]
    )
    job = {"workflow": "concat", "chunk": {"tokens": 45}, "output": ONE["output"] | {"many": True}}

    [result] = ask(embedded.client(), job, [{"text": text}]).results()

    assert [quote["start"] for quote in result.quotes] == [None, text.rindex(ENTER)]
    assert (provider.bill().requests, "readFrom" in result.metadata) == (4, False)


def test_a_quote_that_combine_invents_is_asked_about_and_offsets_count_the_whole_text(embedded, provider):
    provider.configure(
        rules=[
            {"last_contains": AGAIN, "json": {"words": f"euros.\n{ENTER}".upper()}},
            {"contains": "Merge", "json": {"words": FALSE}},
            {"contains": "Landlord", "json": {"words": f"euros.\n{ENTER}"}},
            {"json": {"words": None}},
        ]
    )
    text = f"{'Filler words. ' * 9}\n\n{TEXT}"
    job = ONE | {"workflow": "concat", "chunk": {"tokens": 35}, "combine": {"prompt": "Merge."}}

    [result] = ask(embedded.client(), job, [{"text": text}]).results()

    assert result.quotes == [placed("words", f"euros.\n{ENTER}", text=text)]
    assert provider.bill().requests == 4


def test_each_record_of_a_pack_is_checked_against_its_own_text(site, provider):
    texts = [f"{marker(0)} {PAY}", f"{marker(1)} {ENTER}", f"{marker(2)} Nothing.", f"{marker(0)} {PAY}"]
    provider.configure(
        rules=[
            {"last_contains": AGAIN, "contains": marker(1), "json": {"words": ENTER}},
            {"last_contains": AGAIN, "json": {"words": PAY}},
            {"json": {f"item{number}": {"words": PAY.lower()} for number in (1, 2, 3)}},
        ]
    )
    site.start_workers(1)

    job = ask(site.client(), ONE, [{"text": text} for text in texts], pack=5, dedupe=True)

    pay = [placed("words", PAY, text=texts[0])]
    expected = [pay, [placed("words", ENTER, text=texts[1])], [missing("words")], pay]
    assert [each.quotes for each in job.results()] == expected
    assert (job.status().quotes, provider.bill().requests) == ({"exact": 3, "close": 0, "missing": 1}, 3)
    assert_steps_sum_to_the_bill(job.status(), provider.bill())


def test_quotes_follow_their_fields_through_later_steps_and_are_counted_once_after_a_retry(embedded, provider):
    schema = {"type": "object", "properties": {"title": QUOTE, "terms": {"type": "array", "items": QUOTE}}}
    steps = [
        {"name": "find", "prompt": "Find.", "output": {"schema": schema}},
        {"explode": "terms"},
        {"name": "judge", "prompt": "Judge ${:row.terms}", "output": {"fields": {"why": "quote", "title": "text"}}},
    ]
    provider.configure(
        rules=[
            {"contains": "Find.", "json": {"title": "Preamble", "terms": [PAY, ENTER]}},
            {"contains": f"Judge {ENTER}", "fault": "bad_request", "times": 1},
            {"json": {"why": "900 euros", "title": "New"}},
        ]
    )
    job = run(embedded.client(), steps, [{"text": TEXT}])
    assert [each.quotes for each in job.results()][1] == [placed("title", "Preamble"), placed("terms", ENTER)]

    job.retry()
    job.wait(100)

    why = placed("why", "900 euros")
    assert [each.quotes for each in job.results()] == [[placed("terms", PAY), why], [placed("terms", ENTER), why]]
    assert job.status().quotes == {"exact": 5, "close": 0, "missing": 0}


def test_a_row_without_a_text_is_quoted_from_any_column(embedded, provider):
    provider.configure(rules=[{"json": {"words": ENTER}}])
    [result] = ask(embedded.client(), ONE, [{"title": "Lease", "body": TEXT}]).results()
    assert (result.quotes, provider.bill().requests) == ([placed("words", ENTER) | {"field": "body"}], 1)


@pytest.mark.parametrize("model", [MODEL, "anthropic/test"])
@pytest.mark.parametrize("others", [{}, {"patternProperties": {"^x": QUOTE}}])
def test_no_provider_is_sent_the_format(embedded, provider, model, others):
    provider.configure(rules=[{"json": {"words": ENTER}}])
    schema = {"type": "object", "properties": {"words": QUOTE}, **others}

    [result] = ask(embedded.client(), {"model": model, "output": {"schema": schema}}, [{"text": TEXT}]).results()

    [sent] = provider.requests()
    assert result.quotes == [placed("words", ENTER)]
    assert '"format": "quote"' not in json.dumps(sent.body)
    assert "copied word for word" in json.dumps(sent.body)


def test_a_reduce_cannot_ask_for_a_quote(embedded):
    with pytest.raises(InputError, match="Ask for it in an earlier step"):
        ask(embedded.client(), {"reduce": {"prompt": "Merge.", **ONE}}, [{"text": TEXT}])


def test_quotes_are_found_at_any_depth_of_a_schema():
    def kind(name, words):
        return {"type": "object", "properties": {"kind": {"const": name}, "words": words}}

    node = {"properties": {"q": {"anyOf": [QUOTE, {"type": "null"}]}, "under": {"items": {"$ref": "#/$defs/node"}}}}
    schema = {
        "$defs": {"node": node},
        "properties": {
            "tree": {"allOf": [{"$ref": "#/$defs/node"}]},
            "pair": {"prefixItems": [{"type": "string"}, QUOTE]},
            "mixed": {"items": {"oneOf": [kind("said", QUOTE), kind("thought", {"type": "string"})]}},
            "plain": {"type": "string"},
        },
        "additionalProperties": QUOTE,
    }
    data = {
        "other": "1",
        "plain": "no",
        "tree": {"q": None, "under": [{"q": "2", "under": [{"q": "3"}]}]},
        "pair": ["no", "4", "no"],
        "mixed": [{"kind": "thought", "words": "no"}, {"kind": "said", "words": "5"}],
    }
    paths = ["other", "tree.under[0].q", "tree.under[0].under[0].q", "pair[1]", "mixed[1].words"]
    assert [(spelled(path), words) for path, words in quotes_in(schema, data)] == list(zip(paths, "12345", strict=True))
