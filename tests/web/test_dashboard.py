import csv
import json
import re

import pytest
from playwright.sync_api import expect

from tests.harness import PATIENCE, ROOT, marker
from tests.web.browsing import chromium
from tests.web.serving import JOB, TOKEN, rows

MARKUP = '<img id="planted" src="x" onerror="document.title=1"><b>bold</b>'

expect.set_options(timeout=PATIENCE * 500)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Fails the test if a script throws, the content policy refuses anything, or a request goes to another host."""
    faults = []
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE * 500)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent.url))
        yield page
    assert not faults


def sign_in(page, token=TOKEN):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()


def confirm(page, button, verb):
    page.get_by_role("button", name=button, exact=True).click()
    page.get_by_role("dialog").get_by_role("button", name=verb).click()


def test_a_person_submits_a_job_watches_it_retries_a_failed_row_and_downloads_the_results(page, server, provider):
    refusal = {"contains": marker(2), "status": 400, "message": f"Refused {MARKUP}"}
    provider.configure(rules=[refusal, {"text": f"{MARKUP} {{markers}}"}])
    provider.hold()
    given = [*rows(2), {"id": MARKUP, "text": f"{MARKUP} {marker(2)}"}, *rows(1, 3)]
    table = server.site.write("tickets.jsonl", "\n".join(map(json.dumps, given)))

    page.goto(server.url)
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("not this server's token")
    sign_in(page)
    page.get_by_role("link", name="New job").click()
    page.get_by_label("Files").set_input_files(table)
    page.get_by_label("Job file or graph").fill("model: echo\npromt: Summarise.")
    page.get_by_role("button", name="Start the job").click()
    expect(page.get_by_role("alert")).to_contain_text("Did you mean 'prompt'?")
    page.get_by_label("Job file or graph").fill(json.dumps(JOB))
    page.get_by_label("Name", exact=True).fill("<i>tickets</i>")
    page.get_by_role("button", name="Start the job").click()

    expect(page.get_by_role("heading", level=1)).to_have_text("<i>tickets</i>")
    provider.wait_for(held=4)
    expect(page.locator(".summary")).to_contain_text("0 of 4 rows")
    provider.release(2)
    expect(page.locator(".summary")).to_contain_text("2 of 4 rows")
    provider.release()
    expect(page.get_by_text("done, with failures")).to_be_visible()
    expect(page.get_by_role("img", name="Attempts a minute")).to_be_visible()
    expect(page.locator(".card", has=page.get_by_role("heading", name="Failures"))).to_contain_text(f"Refused {MARKUP}")
    expect(page.get_by_text(f"{MARKUP} {marker(0)}")).to_be_visible()
    expect(page.locator("main :is(img, b, i)")).to_have_count(0)

    page.get_by_role("link", name="Failed", exact=True).click()
    expect(page.get_by_role("link", name="doc-0")).to_have_count(0)
    page.get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    expect(page.locator(".card", has=page.get_by_role("heading", name="Prompt"))).to_contain_text(given[2]["text"])
    expect(page.locator(".attempts li")).to_have_count(1)
    provider.configure(rules=[{"text": f"{MARKUP} mended"}])
    confirm(page, "Retry failed rows", "Retry")
    expect(page.get_by_text(f"{MARKUP} mended")).to_be_visible()
    expect(page.locator(".attempts li")).to_have_count(2)
    expect(page.locator("main :is(img, b, i)")).to_have_count(0)

    page.get_by_role("link", name="<i>tickets</i>").click()
    page.get_by_role("button", name="Download results").click()
    page.get_by_label("Format").select_option("CSV")
    with page.expect_download() as download:
        page.get_by_role("dialog").get_by_role("button", name="Download").click()
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        assert [(line["id"], line["status"]) for line in csv.DictReader(file)] == [(row["id"], "ok") for row in given]
    assert provider.bill().requests == 5

    job_id = re.search(r"jobs/(\w+)", page.url)[1]
    confirm(page, "Delete", "Delete the job")
    expect(page.get_by_role("heading", level=1)).to_have_text("Jobs")
    assert server.get(f"/v1/jobs/{job_id}").status_code == 404
    page.get_by_role("button", name="Sign out").click()
    page.reload()
    expect(page.get_by_label("Token")).to_be_visible()


def test_the_other_pages_show_a_cluster_and_fit_a_phone(page, cluster_server, provider):
    server, site = cluster_server, cluster_server.site
    graph = (ROOT / "tasks/graph-map-reduce.yaml").read_text(encoding="utf-8")
    job_id = server.submit(graph, rows=[{"id": 2**63 + 1, "text": "One."}, *rows(24)], model="echo")
    site.fanfold("schedule", "add", "yearly", site.job(), site.rows(1), "--cron", "0 2 1 1 *")
    server.finish(job_id)
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(f"{server.url}/docs")
    page.get_by_text("/v1/jobs/{job_id}/retry").click()
    expect(page.get_by_text("Query options to change")).to_be_visible()
    page.get_by_role("link", name="Workers").click()
    sign_in(page)

    for address, text in [
        ("workers", f"pid {site.workers[0].pid}"),
        ("jobs", job_id),
        ("jobs/missing", "There is no job missing"),
        ("new", "Start the job"),
        (f"jobs/{job_id}/rows/0", f"Row {2**63 + 1}"),
        (f"jobs/{job_id}/rows/1", marker(0)),
        ("schedules", "No scheduler is running"),
        (f"jobs/{job_id}", str(2**63 + 1)),
    ]:
        page.goto(f"{server.url}/#/{address}")
        expect(page.locator("main")).to_contain_text(text)
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, address
    expect(page.locator(".graph .group")).to_contain_text("mapAgent")
    page.get_by_role("link", name="Next").click()
    expect(page.locator("tr.linked a")).to_have_text([f"doc-{number}" for number in range(19, 24)])

    page.get_by_role("link", name="Schedules").click()
    page.get_by_role("button", name="Pause").click()
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    confirm(page, "Remove", "Remove")
    expect(page.get_by_text("No schedules")).to_be_visible()

    page.context.set_offline(True)
    expect(page.get_by_text("The server does not answer")).to_be_visible()
    page.context.set_offline(False)
    expect(page.get_by_text("The server does not answer")).to_be_hidden()


def test_the_schedules_page_promises_no_work_that_was_not_done_or_will_not_start(page, server):
    slot, soon = "2020-01-01T00:00:00+00:00", ["2999-01-01T00:00:00+00:00"]
    plain = {"status": "waiting", "every": "1h", "nextTimes": soon, "runs": [], "lastResult": None}
    run = {"slot": slot, "job": "a", "status": "running", "rows": {"total": 10, "ok": 4, "failed": 1}}
    cases = {
        "5 of 10 rows, 1 failed": {"lastResult": {**run, "status": "budget reached"}},
        "2 rows left out": {"lastResult": {"slot": slot, "status": "nothing new", "givenUp": 2}},
        "on hold": {"runs": [run], "heldBack": "Job a is paused.", "triggered": True},
        "after this run": {"runs": [run], "triggered": True},
    }
    schedules = [{**plain, "name": f"s{number}", **case} for number, case in enumerate(cases.values())]
    page.route("**/v1/schedules", lambda route: route.fulfill(json={"schedules": schedules, "hasScheduler": True}))
    page.goto(f"{server.url}/#/schedules")
    expect(page.locator("tbody tr")).to_contain_text(list(cases))
