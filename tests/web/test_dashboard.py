"""The main ways through the dashboard. The full tests take them behind nginx too."""

import csv
import json
import re

import pytest
from playwright.sync_api import expect

from tests.harness import MODEL, marker
from tests.web.browsing import ask, card, confirm, press, sign_in, visit
from tests.web.proxy import Proxy
from tests.web.serving import rows

MARKUP = '<img id="planted" src="x" onerror="document.title=1"><b>bold</b>'


@pytest.fixture(params=["direct", pytest.param("behind nginx", marks=pytest.mark.full)])
def url(request, server):
    if request.param == "direct":
        yield server.url
    else:
        with Proxy(server) as proxy:
            yield proxy.url


def test_a_person_asks_a_question_tries_it_reads_the_answers_and_retries_the_failures(page, server, url, provider):
    unique = marker(len(url))
    given = [
        {"id": MARKUP if at == 5 else f"t{at}", "text": f"😀 {MARKUP} The lid broke. {marker(at)}"} for at in range(8)
    ]
    answer = {"json": {"kind": "complaint", "the words": "The lid broke."}}
    provider.configure(
        rules=[*({"contains": given[at]["text"], "status": 400, "message": f"No {MARKUP}"} for at in (5, 7)), answer]
    )
    table = server.site.write("tickets.jsonl", "\n".join(map(json.dumps, given)))

    page.goto(f"{url}/")
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("not this server's token")
    sign_in(page)
    page.get_by_role("link", name="New job").click()
    ask(page, f"<i>Kind</i>: what? {unique}", MODEL)
    for number, (name, kind) in enumerate([("kind", "choice"), ("the words", "quote")], 1):
        press(page, "Add a field")
        page.keyboard.type(name)
        page.get_by_label(f"Type of field {number}").select_option(kind)
    page.get_by_label("Choices of field 1").fill("complaint, no, 7")
    page.get_by_label("Files").set_input_files(table)
    press(page, "Preview")
    expect(card(page, "The prompt for the first row")).to_contain_text(given[0]["text"])
    assert provider.bill().requests == 0
    press(page, "Try it on 5 rows")
    expect(card(page, "Trial").get_by_role("cell", name="complaint")).to_have_count(5)
    expect(page.get_by_text("The job reuses these answers")).to_be_visible()
    assert '["complaint", "no", "7"]' in json.dumps(provider.requests()[0].body)

    provider.hold()
    press(page, "Start the job on 8 rows")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"<i>Kind</i>: what? {unique}")
    expect(page.locator(".summary")).to_contain_text("5 of 8 rows")
    provider.release()
    expect(page.get_by_text("done, with failures")).to_be_visible()
    answers = card(page, "Answers")
    expect(answers.get_by_role("columnheader")).to_have_text(["Id", "Input", "kind", "the words", "Cost"])
    expect(page.locator("main :is(img, b, i)")).to_have_count(0)

    page.get_by_role("searchbox").fill(f"LID {marker(6)}")
    page.keyboard.press("Enter")
    expect(answers.locator("tbody a")).to_have_text(["t6"])
    answers.get_by_role("link", name="t6").click()
    expect(card(page, "Input").locator("mark")).to_have_text("The lid broke.")
    page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value(f"LID {marker(6)}")

    card(page, "Failures").get_by_role("link").click()
    expect(card(page, "Attempts")).to_contain_text(f"No {MARKUP}")
    page.goto(re.sub(r"rows/\d", "rows/5", page.url))
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    expect(page.locator("main :is(img, b, i)")).to_have_count(0)
    press(page, "Next failed")
    expect(page.get_by_role("heading", level=1)).to_have_text("t7")
    provider.configure(rules=[answer])
    confirm(page, "Retry failed rows", "Retry")
    expect(card(page, "Answer")).to_contain_text("complaint")

    job_id = re.search(r"jobs/(\w+)", page.url)[1]
    server.finish(job_id)
    page.get_by_role("link", name="<i>Kind</i>").click()
    press(page, "Download results")
    page.get_by_label("Format").select_option("CSV")
    with page.expect_download() as download:
        press(page.get_by_role("dialog"), "Download")
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        assert [(line["id"], line["status"]) for line in csv.DictReader(file)] == [(row["id"], "ok") for row in given]
    assert provider.bill().requests == 10

    confirm(page, "Delete", "Delete the job")
    expect(page.get_by_role("heading", level=1)).to_have_text("Jobs")
    assert server.get(f"/v1/jobs/{job_id}").status_code == 404
    press(page, "Sign out")
    page.reload()
    expect(page.get_by_label("Token")).to_be_visible()
    assert "Kind" not in page.evaluate("JSON.stringify(sessionStorage)")


def test_steps_open_to_their_records_and_two_jobs_are_compared(page, server, url, provider):
    provider.configure(
        rules=[{"contains": marker(0), "model": "other", "json": {"kind": "b"}}, {"json": {"kind": "a"}}]
    )
    steps = [
        {"name": "sort", "prompt": "Sort.", "output": {"fields": {"kind": ["a", "b"]}}},
        {"name": "early", "where": {"id": {"not": "doc-1"}}},
    ]
    given = [{**row, "truth": "a"} for row in rows(23)]
    first, second = (server.submit({"steps": steps}, rows=given, model=model) for model in (MODEL, "openai/other"))
    server.finish(first), server.finish(second)

    visit(page, url, f"jobs/{first}")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Job {first[:6]}")
    expect(card(page, "Steps").get_by_role("row", name="early").locator("td")).to_contain_text(["23", "22", "1", "0"])
    page.get_by_role("link", name="Next").click()
    expect(card(page, "Answers").locator("tbody a")).to_have_text(["doc-21", "doc-22"])
    page.get_by_role("link", name="sort").click()
    expect(page.get_by_role("link", name="doc-1", exact=True)).to_be_visible()

    page.locator("main").get_by_role("link", name="Compare").click()
    page.get_by_label("Second job").select_option(second)
    expect(page.get_by_text("The answers differ on 1 of 22 rows")).to_be_visible()
    page.get_by_label("Column with the right answers").select_option("truth")
    expect(card(page, "Scores").locator("tbody tr")).to_contain_text(["100.0%", "95.7%"])
    expect(page.get_by_text("The second's accuracy is 4.3 points lower")).to_be_visible()
    expect(card(page, "The first rows that differ").locator("td")).to_have_text(["doc-0", marker(0), "a", "a", "b"])


def test_the_schedules_page_promises_no_work_that_was_not_done_or_will_not_start(page, server, url):
    page.clock.set_fixed_time("2030-01-01T00:00:00Z")
    slot, soon = "2020-01-01T00:00:00+00:00", ["2030-01-03T00:00:00+01:00"]
    plain = {"status": "waiting", "every": "1h", "nextTimes": soon, "runs": [], "lastResult": None}
    run = {"slot": slot, "job": "a", "status": "running", "rows": {"total": 10, "ok": 4, "failed": 1}}
    cases = {
        "5 of 10 rows, 1 failed": {"lastResult": {**run, "status": "budget reached"}},
        "2 rows left out": {"lastResult": {"slot": slot, "status": "nothing new", "givenUp": 2}},
        "on hold": {"runs": [run], "heldBack": "Job a is paused.", "triggered": True},
        "after this run": {"runs": [run], "triggered": True},
        "no worker": {"runs": [{**run, "waitingFor": ["no workers"]}]},
        "every day at 02:00": {"cron": "0 2 * * *"},
        "Monday to Friday at 18:30": {"cron": "30 18 * * 1-5"},
        "every Sunday at 06:05": {"cron": "5 6 * * 7"},
        "on day 3 of each month at 00:00": {"cron": "0 0 3 * *"},
        "0 2 3 * 1": {"cron": "0 2 3 * 1"},
        "0:00 CETin 47 hours": {"cron": "0 0 3 1 *", "timezone": "Europe/Berlin"},
    }
    schedules = [{**plain, "name": f"s{number}", **case} for number, case in enumerate(cases.values())]
    page.route("**/v1/schedules", lambda route: route.fulfill(json={"schedules": schedules, "hasScheduler": True}))
    page.goto(f"{url}/#/schedules")
    expect(page.locator("tbody tr")).to_contain_text(list(cases))


def test_a_browser_may_keep_only_the_files_whose_address_goes_with_their_content(server):
    index = server.bare("GET", "/").text
    assert re.search(r'"static/at/\w+/pages/job\.js"', index)
    paths = ["/", f"/{re.search(r'static/at/[^.]+/main.js', index)[0]}", "/static/at/older/main.js"]
    caching = [server.bare("GET", path).raise_for_status().headers["cache-control"] for path in paths]
    assert caching == ["no-cache", "max-age=31536000, immutable", "no-cache"]


def test_the_row_with_the_id_that_is_searched_for_comes_first(page, server):
    given = [{"id": f"T-{number}", "text": "See T-3 and T-55."} for number in range(60)]
    server.finish(job_id := server.submit(rows=given, model="echo"))
    for wanted in ("T-55", "T-3"):
        visit(page, server.url, f"jobs/{job_id}?search={wanted}")
        others = [row["id"] for row in given[:20] if row["id"] != wanted]
        expect(card(page, "Answers").locator("tbody a")).to_have_text([wanted, *others])


def test_a_job_s_answers_do_not_wait_for_the_figures_that_grow_with_it(page, server, url, provider):
    provider.configure(faults={"bad_request": 1})
    server.finish(job_id := server.submit(rows=rows(2)))
    held = []
    page.route(re.compile(f"/v1/jobs/{job_id}(/timeline)?$"), lambda route: held.append(route))
    visit(page, url, f"jobs/{job_id}")
    expect(card(page, "Answers")).to_contain_text("doc-1")
    expect(page.get_by_text("every row failed")).to_be_visible()
    assert len(held) == 2
    for route in held:
        route.continue_()
    expect(card(page, "Attempts a minute")).to_be_visible()
