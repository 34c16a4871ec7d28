"""The dashboard when its reader, its input, the network or the workers go wrong. All of it is behind nginx."""

import json
import os
import re
import signal
import subprocess
import time

import pytest
from playwright.sync_api import expect

from tests.harness import MODEL, ROOT, RedisServer, Site, eventually, marker
from tests.web.browsing import ask, card, confirm, press, visit
from tests.web.proxy import Proxy
from tests.web.serving import JOB, TOKEN, Server, rows, workbook

pytestmark = pytest.mark.full

PRICED = "openai/priced"
LONG = "Quarterly_complaints_of_the_northern_and_southern_regions_v2"
# Gives what sticks out of the window or of a box that cuts it off, or has been shortened with an ellipsis.
CUT_OFF = """() => [...document.querySelectorAll("a, button, h1, td, .pill, input, select")].filter((each) => {
    if (!each.checkVisibility()) return false;
    const right = each.getBoundingClientRect().right;
    const edge = each.closest(".card")?.getBoundingClientRect().right ?? innerWidth;
    return right > Math.min(edge, innerWidth) + 1 || (each.tagName === "TD" && each.scrollWidth > each.clientWidth + 1);
}).map((each) => each.outerHTML.slice(0, 200))"""


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, shared_provider):
    folder = tmp_path_factory.mktemp("proxied")
    with RedisServer(folder) as redis, Site(folder, shared_provider, redis, lease_seconds=3) as site:
        site.write("fanfold.toml", "[providers.openai.models.priced]\nprices = {input = 1000, output = 1000}\n")
        site.worker()
        with Server(site) as server, Proxy(server) as proxy:
            server.proxy = proxy
            yield server


@pytest.fixture
def server(deployment, provider):
    return deployment


@pytest.fixture
def url(server):
    return server.proxy.url


def tab_to(page, name):
    for _ in range(80):
        page.keyboard.press("Tab")
        focused = page.locator(":focus")
        if focused.count() and re.match(rf"""- '?(\w+:? )"?{re.escape(name)}""", focused.aria_snapshot()):
            assert focused.evaluate("each => getComputedStyle(each).outlineStyle") != "none", name
            return
    raise AssertionError(f"Tab does not reach {name}")


def test_a_job_is_started_searched_and_deleted_by_keyboard_alone(page, url, provider):
    def enter(name, keys="Enter"):
        tab_to(page, name)
        page.keyboard.press(keys)

    def write(name, text):
        tab_to(page, name)
        page.keyboard.type(text)

    page.goto(f"{url}/")
    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.type(f"{TOKEN}\n")
    expect(page.get_by_role("heading", level=1)).to_have_text("Jobs")
    enter("New job")
    expect(page.get_by_label("Question")).to_be_visible()
    write("Question", "By keys?")
    enter("Add a field")
    page.keyboard.type("topic")
    write("Model", "openai/p")
    write("Or paste text", "Apples are late\nPears are early")
    enter("Preview")
    expect(page.get_by_role("button", name="Start the job on 2 rows")).to_be_visible()
    enter("Start the job")
    expect(page.get_by_text("succeeded")).to_be_visible()
    write("Search", "pears\n")
    expect(card(page, "Answers").locator("tbody a")).to_have_text(["2"])
    expect(page.get_by_role("searchbox")).to_be_focused()
    enter('2"')
    expect(card(page, "Input")).to_contain_text("Pears are early")
    enter("By keys?")
    expect(card(page, "Answers")).to_be_visible()
    enter("Delete")
    expect(page.get_by_role("dialog")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_have_count(0)
    expect(page.get_by_role("button", name="Delete")).to_be_focused()
    page.keyboard.press("Enter")
    enter("Delete the job")
    expect(page.get_by_role("heading", level=1)).to_have_text("Jobs")
    assert provider.bill().requests == 2


def test_the_form_keeps_what_was_typed_and_its_job_file_says_just_that(page, server, url, provider):
    question = ' no: "yes" # \\n\n\n  - [a]: {b}\u2028\ttrue 請 \n---'
    visit(page, url, "new")
    ask(page, question, MODEL)
    press(page, "Add a field")
    page.keyboard.type("null: #1")
    page.get_by_label("Or paste text").fill("Late again\nBroken, twice")
    page.get_by_label("Budget").fill("2")
    press(page, "Preview")
    expect(page.get_by_role("alert")).to_contain_text("“Budget” cannot hold")
    page.get_by_label("Budget").fill("")
    page.reload()
    page.get_by_role("link", name="Workers").click()
    page.go_back()
    press(page, "Preview")
    press(page, "Start the job on 2 rows")
    expect(page.get_by_text("succeeded")).to_be_visible()
    assert all(
        question.strip() in sent.prompt and '"null: #1"' in json.dumps(sent.body) for sent in provider.requests()
    )

    page.go_back()
    page.get_by_text("The job file, for steps").click()
    page.get_by_role("textbox", name="Job file").fill("promt: Summarise.")
    press(page, "Preview")
    expect(page.get_by_role("alert")).to_contain_text("Did you mean 'prompt'?")
    page.get_by_role("textbox", name="Job file").fill("prompt: Summarise.")
    press(page, "Preview")
    expect(page.get_by_role("alert")).to_contain_text("Choose one under “Model”")
    page.reload()
    with page.expect_download() as download:
        press(page, "Download the job file")
    assert download.value.path().read_text() == "prompt: Summarise."
    confirm(page, "Back to the question", "Discard it")
    expect(page.get_by_label("Question")).to_have_value(question)


def test_no_input_is_misread_or_started_in_silence(page, server, url, provider):
    folder, alert, start = (
        server.site.folder,
        page.get_by_role("alert"),
        page.get_by_role("button", name="Start the job"),
    )
    visit(page, url, "new")
    ask(page, "What?", MODEL)
    press(page, "Preview")
    expect(page.get_by_role("button", name="Ask once, with no input")).to_be_visible()
    page.get_by_label("Or paste text").fill("Late\tMonday\nBroken\tFriday")
    press(page, "Preview")
    expect(
        page.get_by_text("The first pasted line is taken as the names of the columns (Late, Monday)")
    ).to_be_visible()
    page.get_by_label("The pasted text is").select_option("lines")
    expect(start).to_have_count(0)
    press(page, "Preview")
    expect(start).to_have_text("Start the job on 2 rows")

    def upload(name, content):
        for button in page.locator(".files button").all():
            button.click()
        (folder / name).write_bytes(content)
        page.get_by_label("Files").set_input_files(folder / name)
        press(page, "Preview")

    upload("empty.csv", b"id,text\n")
    expect(page.get_by_text("The input has no rows")).to_be_visible()
    expect(start).to_have_count(0)
    upload("excel.csv", "id,text\n1,Café\n".encode("cp1252"))
    expect(alert).to_contain_text("choose its “Encoding”")
    page.get_by_label("Encoding").select_option("cp1252")
    expect(page.get_by_role("cell", name="Café")).to_be_visible()
    upload(
        "book.xlsx", workbook(May=[["id", "ref", "text"], [1, "a", "One."], [1, "b", "Two."]], June=[["text"], ["x"]])
    )
    expect(alert).to_contain_text("Choose one under “Sheet”")
    page.get_by_label("Sheet").select_option("May")
    expect(alert).to_contain_text("under “Id column”")
    page.get_by_label("Id column").select_option("ref")
    expect(start).to_have_text("Start the job on 2 rows")
    upload("large.csv", b"text\n" + b"Some words.\n" * 100_000)
    expect(alert).to_contain_text("too large for the proxy")

    upload("twice.csv", b"id,text\n1,One\n1,Two\n")
    expect(alert).to_contain_text("under “Id column”")
    (folder / "twice.csv").write_bytes(b"id,text\n1,One\n2,Two\n3,Three\n")
    os.utime(folder / "twice.csv", (time.time() + 5,) * 2)
    press(page, "Preview")
    expect(alert).to_contain_text("twice.csv has been changed or moved since you chose it")
    page.reload()
    press(page, "Preview")
    expect(alert).to_contain_text("has not kept twice.csv")
    page.get_by_label("Files").set_input_files(folder / "twice.csv")
    press(page, "Preview")
    expect(start).to_have_text("Start the job on 3 rows")
    assert provider.bill().requests == 0


def test_columns_and_the_longest_answer_are_chosen_without_a_job_file(page, url, provider):
    odd = ["Price (USD)", "No. #", "Größe, cm", "a.b", "2024", "What's wrong?", "length"]
    visit(page, url, "new")
    ask(page, "Which?", PRICED)
    lines = [["text", "truth", *odd], ["Late.", "SECRET", *map(marker, range(len(odd)))]]
    page.get_by_label("Or paste text").fill("\n".join(map("\t".join, lines)))
    page.get_by_label("Budget").fill("100")
    for _ in range(2):
        press(page, "Add a field")
        page.keyboard.type("kind")
    press(page, "Preview")
    expect(page.get_by_role("alert")).to_contain_text("Two of the “Fields to extract” are named kind")
    press(page, "Remove field 2")
    press(page, "Preview")
    outlook = page.locator("[data-key=outlook]")
    expect(outlook).to_contain_text(re.compile("tick them under “Columns to send”.*fill in “Longest answer”"))
    expect(outlook).not_to_contain_text(re.compile(r"[`$]\{|`"))
    expect(page.get_by_role("checkbox", name="text")).to_be_disabled()
    for name in odd:
        page.get_by_role("checkbox", name=name).check()
    page.get_by_label("Longest answer").fill("77")
    page.reload()
    press(page, "Preview")
    press(page, "Start the job on 1 row")
    expect(page.get_by_text("succeeded")).to_be_visible()
    [sent] = provider.requests()
    assert all(f"{name}: {marker(at)}" in sent.prompt for at, name in enumerate(odd))
    assert "text: Late." in sent.prompt and "SECRET" not in sent.prompt and 77 in sent.body.values()


def test_a_way_to_pay_less_is_offered_in_plain_words_and_can_be_taken(page, url, provider):
    visit(page, url, "new")
    ask(page, "Less?", PRICED)
    page.get_by_label("Or paste text").fill("Late again\nBroken\n" * 10)
    press(page, "Preview")
    ways = card(page, "Ways to pay less")
    expect(ways).to_be_visible()
    expect(page.locator("main")).not_to_contain_text("--")
    now, *offered = (
        [float(each.replace(",", "")) for each in costs.replace("$", "").split(" to ")]
        for costs in re.findall(r"\$[\d.,]+ to \$[\d.,]*\d", page.locator("[data-key=outlook]").inner_text())
    )
    assert offered and all(low <= now[0] and high <= now[1] for low, high in offered)
    press(ways.get_by_role("row", name="Ask once for rows that are the same").first, "Use")
    expect(ways).to_contain_text("in use")
    expect(page.get_by_text("2 calls to a model")).to_be_visible()
    press(page, "Start the job on 20 rows")
    expect(page.get_by_text("succeeded")).to_be_visible()
    expect(card(page, "Answers").get_by_text("duplicate")).to_have_count(18)
    assert provider.bill().requests == 2


def test_a_dialog_says_what_it_will_spend_and_a_budget_that_slows_a_job_says_so(page, server, url, provider):
    usage = {"usage": {"input": 5, "output": 5}}
    provider.configure(rules=[{"contains": marker(0), "fault": "bad_request"}, usage])
    provider.hold(after=4)
    job_id = server.submit({**JOB, "query": {"maxTokens": 1000}}, rows=rows(30), model=PRICED, budget=1.5)
    provider.wait_for(held=1)
    visit(page, url, "jobs")
    expect(page.get_by_role("row", name=job_id)).to_contain_text("slowed by its budget")
    page.get_by_role("row", name=job_id).get_by_role("link").click()
    expect(page.get_by_text("The budget slows this job")).to_be_visible()
    page.get_by_role("button", name="Pause").dblclick()
    expect(page.get_by_text("Resume it to go on")).to_be_visible()
    provider.release()
    job = server.finish(job_id)
    left, dialog = 30 - job["rows"]["ok"] - 1, page.get_by_role("dialog")
    assert (job["status"], job["rows"]["failed"]) == ("paused", 1)

    press(page, "Retry failed rows")
    expect(dialog).to_contain_text(f"Retry 1 failed row and run {left} more rows?")
    expect(dialog).to_contain_text(f"will spend about ${(left + 1) * job['cost'] / job['rows']['ok']:.2f}")
    press(dialog, "Go back")
    page.get_by_role("button", name="Resume").dblclick()
    expect(dialog).to_contain_text(f"{left} rows will be sent to the model")
    assert server.read(f"/v1/jobs/{job_id}")["status"] == "paused"
    press(dialog, "Resume")
    expect(page.get_by_text("done, with failures")).to_be_visible()


def test_a_schedule_s_controls_keep_their_meaning_and_its_runs_are_listed(page, server, url):
    site = server.site
    for name in ("a", "b", "c"):
        site.fanfold(
            "schedule", "add", name, site.job(), site.rows(1), "--cron", "0 2 1 1 *", "--out", f"{name}-{{job}}.csv"
        )

    def paused():
        return [each["name"] for each in server.read("/v1/schedules")["schedules"] if each["paused"]]

    def line(name):
        return page.locator(f"tr[data-key={name}]")

    visit(page, url, "schedules")
    line("b").get_by_role("button", name="Pause").focus()
    server.delete("/v1/schedules/a")
    expect(line("a")).to_have_count(0)
    page.keyboard.press("Enter")
    expect(line("b").get_by_role("button", name="Resume")).to_be_visible()
    assert paused() == ["b"]
    # Slowly enough for the second click to land on Resume.
    line("c").get_by_role("button", name="Pause").click()
    expect(line("c").get_by_role("button", name="Resume")).to_be_visible()
    page.mouse.down(click_count=2), page.mouse.up(click_count=2)
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert paused() == ["b", "c"]

    line("c").get_by_role("link", name="c", exact=True).click()
    expect(page.get_by_text("No runs yet")).to_be_visible()
    confirm(page, "Run now", "Run now")
    expect(page.get_by_text("when a scheduler runs")).to_be_visible()
    scheduler = site.start("schedule", "run")
    expect(card(page, "Runs")).to_contain_text(re.compile(r"succeeded.*c-\w+\.csv"))
    scheduler.signal().wait()
    confirm(page, "Remove", "Remove")
    press(line("b"), "Remove")
    press(page.get_by_role("dialog"), "Remove")
    expect(page.get_by_text("No schedules")).to_be_visible()


@pytest.mark.parametrize("fault", ["cut", "not JSON", "429", "404", "offline", "frozen server", "frozen Redis"])
def test_a_page_says_when_it_is_out_of_date_and_catches_up_by_itself(page, server, url, provider, fault):
    provider.hold()
    job_id = server.submit(rows=rows(2))
    visit(page, url, f"jobs/{job_id}")
    expect(page.locator(".summary")).to_contain_text("0 of 2 rows")
    frozen = {"frozen server": server.process, "frozen Redis": server.site.redis.process}.get(fault)
    if frozen:
        frozen.signal(signal.SIGSTOP)
    elif fault.isdigit():
        refusing = server.proxy.refuse(fault)
    elif fault == "offline":
        page.context.set_offline(True)
    else:
        body = '{"id": "ab' if fault == "cut" else "<html>Sign in to this network</html>"
        page.route("**/v1/jobs/*", lambda route: route.fulfill(body=body, content_type="application/json"))
    try:
        expect(page.locator("#offline")).to_contain_text("What you see is from", timeout=14_000)
        expect(page.locator(".summary")).to_contain_text("0 of 2 rows")
    finally:
        if frozen:
            frozen.signal(signal.SIGCONT)
        elif fault.isdigit():
            refusing.unlink()
        page.context.set_offline(False)
        page.unroute_all()
        provider.release()
    expect(page.locator(".summary")).to_contain_text("2 of 2 rows")
    expect(page.locator("#offline")).to_be_hidden()


def test_the_lists_say_when_the_last_worker_is_gone(page, server, url, provider):
    provider.hold()
    job_id = server.submit(rows=rows(2))
    provider.wait_for(held=2)
    visit(page, url, "jobs")
    line = page.get_by_role("row", name=job_id)
    expect(line).to_contain_text("running")
    server.site.workers[-1].kill()
    try:
        expect(line).to_contain_text("no worker")
        line.get_by_role("link").click()
        expect(page.get_by_text("No worker is running. Start one")).to_be_visible()
    finally:
        provider.release()
        server.site.worker()
    expect(page.get_by_text("succeeded")).to_be_visible()


def test_time_in_which_a_job_could_not_run_is_no_part_of_its_pace(page, url):
    page.goto(f"{url}/docs")
    paces = page.evaluate("""async () => {
        const { Pace } = await import(new URL("static/pace.js", location.href));
        const waits = [["paused", ["resume"]], ["queued", ["no workers"]], ["running", ["a free worker"]], null];
        return waits.map((wait) => {
            const pace = new Pace();
            let [time, ok, latest] = [0, 0];
            const look = (status, waitingFor) => {
                latest = pace.see({ status, waitingFor, rows: { ok, failed: 0 } }, ++time);
            };
            while (time < 10) (ok += 20), look("running", ["replies"]);
            // With no wait to see, the page was hidden meanwhile.
            while (time < 100) wait ? look(...wait) : time++;
            while (time < 106) (ok += 20), look("running", ["replies"]);
            return latest;
        });
    }""")
    assert paces == [20] * 4


def test_a_graph_s_picture_counts_each_node_s_failures_and_traces_its_edges(page, server, url, provider):
    provider.configure(
        rules=[
            {"contains": words, "fault": "bad_request"} for words in ("one <<doc-0>>", "two <<doc-1>>", "two <<doc-2>>")
        ]
    )

    def asking(word):
        return {"agent": "openAIAgent", "inputs": {"prompt": f"{word} ${{:row.text}}"}, "isResult": True}

    inner = {"agent": "nestedAgent", "inputs": {"row": ":row"}, "graph": {"nodes": {"n1": asking("two")}}}
    job_id = server.submit(
        {"version": 0.5, "nodes": {"n1": asking("one"), "n2": inner, LONG: asking("three")}}, rows=rows(4), model=MODEL
    )
    assert [cause["count"] for cause in server.finish(job_id)["errors"]] == [2, 1]
    visit(page, url, f"jobs/{job_id}")
    expect(page.locator(".graph .failing")).to_have_text(["n1openAIAgent1 failed", "n1openAIAgent2 failed"])
    expect(page.locator(".graph")).to_contain_text(LONG)
    page.get_by_role("img", name=f"{LONG}, reads row").focus()
    expect(page.locator(".graph .traced title")).to_have_text([f"row to {LONG}"])
    page.set_viewport_size({"width": 300, "height": 3000})
    page.reload()
    expect(page.locator(".graph .failing").first).to_be_in_viewport(ratio=0.9)


def test_the_api_page_s_examples_run(page, server, url):
    page.goto(f"{url}/docs")
    expect(page.locator("details[open] .mono")).to_have_text(["Job", "ResultLine"])
    assert "" not in page.locator(".route td.fills").all_text_contents()
    server.site.write("job.yaml", "{model: echo, prompt: Say.}"), server.site.write("tickets.csv", "text\nHello.\n")
    start, *others = (
        text.replace(url, server.url) for text in card(page, "A job with curl").locator("pre").all_text_contents()
    )

    def run(script):
        env = {"PATH": os.environ["PATH"], "FANFOLD_API_TOKEN": TOKEN}
        return json.loads(
            subprocess.run(["sh", "-c", script], env=env, cwd=server.site.folder, capture_output=True).stdout
        )

    job_id = run(start)["id"]
    uploaded, waited, line, found = (
        run(f"{start.splitlines()[0]}\n{each.replace('/ID', f'/{job_id}')}") for each in others
    )
    assert (uploaded["rows"]["total"], waited["status"], line["status"], len(found["rows"])) == (
        1,
        "succeeded",
        "ok",
        1,
    )


def test_no_name_or_button_is_cut_off_on_any_page(page, server, url, provider):
    site = server.site
    provider.configure(rules=[{"contains": marker(1), "status": 400, "message": LONG}])
    given = [{"id": 2**63 + 1, "text": LONG * 3}, {"id": LONG, "text": marker(1)}]
    steps = [{"name": LONG, "prompt": "Say."}, {"where": {"text": {"not": "x"}}}]
    job_id = server.submit({"model": f"openai/{LONG}", "steps": steps}, rows=given, name=LONG * 3)
    graph = server.submit((ROOT / "tasks/graph-map-reduce.yaml").read_text(encoding="utf-8"), rows=given, model="echo")
    pdf = ("scan.pdf", (ROOT / "tests/documents/parse/cases/scan-first-page.pdf").read_bytes())
    scan = server.post("/v1/jobs", data={"job": json.dumps(JOB)}, files={"files": pdf}).json()["id"]
    site.fanfold("schedule", "add", LONG, site.job(), site.rows(1), "--cron", "0 2 1 1 *")
    eventually(lambda: not server.read("/v1/overview")["runningJobs"])
    visit(page, url, "jobs")
    for address, text in [
        ("jobs", job_id),
        (f"jobs/{job_id}", str(2**63 + 1)),
        (f"jobs/{job_id}/rows/0", f"Row {2**63 + 1}"),
        (f"jobs/{job_id}/rows/1", marker(1)),
        (f"jobs/{graph}", "mapAgent"),
        (f"jobs/{scan}", "partly unread"),
        (f"jobs/{scan}/rows/0", "This page is a picture"),
        (f"compare?first={job_id}&second={graph}", "Scores"),
        ("jobs/missing", "There is no job missing"),
        ("workers", "pid"),
        ("schedules", "No scheduler is running"),
        (f"schedules/{LONG}", "No runs yet"),
        ("new", "Preview"),
        ("api", "A job with curl"),
    ]:
        page.goto(f"{url}/#/{address}")
        expect(page.locator("main")).to_contain_text(text)
        for width in (1280, 820, 360):
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate(CUT_OFF) == [], (address, width)
    server.delete(f"/v1/schedules/{LONG}")
