import asyncio
import json
import re

import pytest

from fanfold.client.connection import AsyncClient
from fanfold.core.errors import InputError
from fanfold.schedules.declared import read_declared
from fanfold.schedules.manager import ScheduleNotFound
from tests.harness import PATIENCE, marker, read_lines
from tests.schedules.bench import HOUR, Bench


async def add(bench, site, inputs=("rows.jsonl",), job=None, **options):
    return await bench.schedules.add("s", job or site.job(), inputs, **{"every": "1h", **options})


def paid_for(provider):
    return sorted(int(re.search(r"<<doc-(\d+)>>", call.prompt)[1]) for call in provider.requests())


async def test_each_slot_reads_afresh_pays_again_and_writes_a_dated_output(bench, embedded, provider, monkeypatch):
    embedded.rows(2)
    await add(bench, embedded, out="{date}/{name}-{time}.jsonl", keep="text", timezone="America/New_York")
    monkeypatch.chdir("/")
    await bench.next_slot()
    embedded.rows(3)
    result = await bench.next_slot()
    assert paid_for(provider) == [0, 0, 1, 1, 2]
    assert len(read_lines(embedded.folder / "2027-01-09/s-200000.jsonl")) == 2
    assert result["out"] == str(embedded.folder / "2027-01-09/s-210000.jsonl")
    assert [(line["output"], line["input"]["text"]) for line in read_lines(result["out"])] == [
        (marker(number), marker(number)) for number in range(3)
    ]


async def test_the_cache_is_used_if_asked_for(bench, embedded, provider):
    embedded.rows(2)
    await add(bench, embedded, cache=True)
    assert [(await bench.next_slot())["rows"]["ok"] for _ in range(2)] == [2, 2]
    assert paid_for(provider) == [0, 1]


async def test_the_reduce_steps_answer_is_written(bench, embedded):
    embedded.rows(2)
    await add(bench, embedded, job=embedded.job(reduce={"prompt": "Merge."}), reduce_out="report-{date}.md")
    await bench.next_slot()
    assert (embedded.folder / "report-2027-01-10.md").read_text() == f"{marker(0)} {marker(1)}\n"


@pytest.mark.parametrize(("catch_up", "jobs"), [(True, 1), (False, 0)])
async def test_downtime_is_caught_up_once_or_not_at_all(bench, embedded, catch_up, jobs):
    await add(bench, embedded, (), catch_up=catch_up)
    await bench.next_slot(500 * HOUR)
    await bench.next_slot(1)
    assert await bench.job_count() == jobs
    await bench.next_slot(HOUR / 2)
    assert await bench.job_count() == jobs + 1


@pytest.mark.parametrize(("overlap", "jobs"), [(False, 1), (True, 3)])
async def test_a_slot_is_skipped_while_the_previous_job_runs(bench, embedded, provider, overlap, jobs):
    await add(bench, embedded, (), overlap=overlap)
    provider.hold()
    for _ in range(3):
        found = await bench.look(HOUR)
    assert (len(found["runs"]), found["skippedSlots"]) == (jobs, 3 - jobs)
    provider.release()
    await bench.next_slot(1)
    await bench.next_slot(1)
    assert await bench.job_count() == jobs


async def test_a_paused_schedule_runs_only_if_triggered_and_does_not_catch_up(bench, embedded):
    await add(bench, embedded, ())
    assert (await bench.schedules.pause("s"))["nextTimes"] == []
    assert await bench.next_slot(5 * HOUR) is None
    await bench.schedules.trigger("s")
    assert (await bench.next_slot(1))["status"] == "succeeded"
    assert (await bench.schedules.resume("s"))["nextTimes"][0] == "2027-01-10T06:00:00+00:00"
    await bench.next_slot(1)
    assert await bench.job_count() == 1
    await bench.schedules.remove("s")
    with pytest.raises(ScheduleNotFound):
        await bench.schedules.trigger("s")


async def test_a_run_that_cannot_start_fails_with_the_reason_and_the_next_goes_on(bench, embedded, provider):
    rows = embedded.rows(1)
    await add(bench, embedded)
    rows.write_text('{"id": 1}\n{"id": 1}\n')
    result = await bench.next_slot()
    assert (result["status"], await bench.job_count(), provider.bill().requests) == ("failed", 0, 0)
    assert "rows.jsonl, line 2" in result["reason"]
    embedded.rows(1)
    assert (await bench.next_slot())["status"] == "succeeded"


async def test_a_job_paused_for_credit_holds_later_slots_back_and_list_says_so(bench, embedded, provider):
    await add(bench, embedded, (), overlap=True)
    provider.configure(credit=0)
    await bench.look(HOUR)
    job = (await bench.until(lambda schedule: schedule["heldBack"]))["runs"][0]["job"]
    found = await bench.look(HOUR)
    assert (found["status"], await bench.job_count()) == ("held back", 1)
    assert f"fanfold resume {job}" in found["heldBack"]
    provider.configure(credit=None)
    await bench.client.job(job).resume()
    assert (await bench.next_slot(1))["job"] == job
    assert (await bench.next_slot())["job"] != job


async def test_an_output_that_cannot_be_written_is_kept_until_it_can(bench, embedded, provider):
    embedded.rows(2)
    await add(bench, embedded, out="out.jsonl", only_new=True)
    provider.hold()
    await bench.look(HOUR)
    (blocker := embedded.folder / "out.jsonl").mkdir()
    provider.release()
    assert "out.jsonl" in (await bench.until(lambda schedule: schedule["heldBack"]))["heldBack"]
    await bench.look(HOUR)
    blocker.rmdir()
    await bench.next_slot(600)
    assert (len(read_lines(blocker)), paid_for(provider)) == (2, [0, 1])


@pytest.mark.parametrize("control", ["cancel", "delete"])
async def test_a_cancelled_or_deleted_job_ends_its_run_and_leaves_the_last_output(bench, embedded, provider, control):
    embedded.rows(3)
    await add(bench, embedded, out="out.jsonl")
    await bench.next_slot()
    provider.hold(after=1)
    await bench.look(HOUR)
    found = await bench.until(lambda schedule: schedule["runs"][0]["rows"]["ok"])
    await getattr(bench.client.job(found["runs"][0]["job"]), control)()
    provider.release()
    assert (await bench.next_slot(1))["status"] == {"cancel": "cancelled", "delete": "failed"}[control]
    assert len(read_lines(embedded.folder / "out.jsonl")) == 3


async def test_only_new_takes_new_and_changed_rows_even_after_the_jobs_are_gone(bench, embedded, provider):
    for number in (1, 2):
        embedded.write(f"inbox/{number}.md", marker(number))
    added = await add(bench, embedded, ["inbox"], only_new=True, out="out.jsonl")
    assert "{job}" in added["notes"][0]
    await bench.client.job((await bench.next_slot())["job"]).delete()
    assert (await bench.next_slot())["status"] == "nothing new"
    assert (await bench.job_count(), len(read_lines(embedded.folder / "out.jsonl"))) == (0, 2)
    embedded.write("inbox/1.md", marker(1))
    embedded.write("inbox/2.md", marker(20))
    embedded.write("inbox/3.md", marker(3))
    await add(bench, embedded, ["inbox"], only_new=True, out="out.jsonl", every="30m", replace=True)
    await bench.next_slot()
    assert paid_for(provider) == [1, 2, 3, 20]
    assert [line["id"] for line in read_lines(embedded.folder / "out.jsonl")] == ["inbox/2.md", "inbox/3.md"]


async def test_only_new_knows_rows_without_ids_when_a_second_table_joins_the_folder(bench, embedded, provider):
    embedded.write("inbox/b.csv", f"text\n{marker(1)}\n{marker(2)}\n")
    await add(bench, embedded, ["inbox/*.csv"], only_new=True)
    await bench.next_slot()
    embedded.write("inbox/a.csv", f"text\n{marker(1)}\n")
    await bench.next_slot()
    assert paid_for(provider) == [1, 1, 2]


async def test_only_new_gives_up_after_three_failed_runs_until_the_row_changes(bench, embedded, provider):
    provider.configure(rules=[{"contains": marker(1), "fault": "bad_request"}])
    embedded.rows(2)
    await add(bench, embedded, only_new=True)
    for _ in range(5):
        result = await bench.next_slot()
    assert (paid_for(provider), result["givenUp"]) == ([0, 1, 1, 1], 1)
    embedded.write("rows.jsonl", json.dumps({"id": "doc-1", "text": marker(5)}))
    assert (await bench.next_slot())["rows"]["ok"] == 1


async def test_from_now_counts_what_is_there_as_seen_and_a_limit_counts_new_rows(bench, embedded):
    embedded.rows(1100)
    await add(bench, embedded, model="echo", from_now=True, limit=600, out="{job}.jsonl")
    assert (await bench.next_slot())["status"] == "nothing new"
    embedded.rows(1800)
    taken = [line["id"] for _ in range(2) for line in read_lines((await bench.next_slot())["out"])]
    assert taken == [f"doc-{number}" for number in range(1100, 1800)]


@pytest.mark.parametrize("only_new", [True, False])
async def test_a_run_that_reaches_its_budget_leaves_the_rest_to_the_next_slot(embedded, provider, only_new):
    embedded.settings_file.write_text("[providers.openai]\nprices = {input = 1000, output = 1000}\n")
    rows, results = embedded.rows(30), []
    async with AsyncClient() as client:
        bench, job = Bench(client), embedded.job(query={"maxTokens": 10})
        out = embedded.folder / "{job}.jsonl"
        await add(bench, embedded, [rows], job, budget=0.3, only_new=only_new, out=out)
        while not results or results[-1]["status"] == "budget reached":
            results.append(await bench.next_slot())
            assert 0 < results[-1]["cost"] <= 0.3
        assert len(results) > 1
        assert sorted(line["id"] for result in results for line in read_lines(result["out"])) == sorted(
            f"doc-{number}" for number in range(30)
        )
        assert paid_for(provider) == list(range(30))
        assert (await bench.next_slot())["status"] == ("nothing new" if only_new else "budget reached")


async def test_steps_that_a_budget_left_half_done_are_paid_for_once_and_a_new_pass_pays_again(embedded, provider):
    embedded.settings_file.write_text("[providers.openai]\nprices = {input = 1000, output = 1000}\n")
    lines = (json.dumps({"id": n, "chunks": [marker(f"{n}-{part}") for part in range(3)]}) for n in range(12))
    rows = embedded.write("rows.jsonl", "\n".join(lines))
    async with AsyncClient() as client:
        bench = Bench(client)
        await add(bench, embedded, [rows], embedded.job(workflow="concat", query={"maxTokens": 10}), budget=0.4)
        for passes in (1, 2):
            results = [await bench.next_slot()]
            while results[-1]["status"] == "budget reached" and len(results) < 36:
                results.append(await bench.next_slot())
            assert len(results) > 2
            assert (sum(result["rows"]["ok"] for result in results), provider.bill().billed) == (12, 36 * passes)


@pytest.mark.parametrize("only_new", [True, False])
async def test_a_budget_that_no_row_fits_in_does_not_pass_for_progress(bench, embedded, only_new):
    embedded.rows(2)
    await add(bench, embedded, model="openai/gpt-4o-mini", budget=1e-7, only_new=only_new)
    result = await bench.next_slot()
    assert (result["status"], result["rows"]["ok"]) == ("budget reached", 0)
    assert "Raise --budget" in result["reason"]


@pytest.mark.parametrize(
    ("out", "timing", "is_warned"),
    [
        ("{date}.jsonl", {"every": None, "cron": "0 2 * * *"}, True),
        ("{time}.jsonl", {"every": "1h"}, True),
        ("{date:%d}-{time}.jsonl", {"every": None, "cron": "@monthly"}, True),
        ("{date}-{time}.jsonl", {"every": "1s"}, False),
        ("{job}.jsonl", {"every": "1d"}, False),
    ],
)
async def test_add_warns_if_any_run_could_replace_anothers_rows(bench, embedded, out, timing, is_warned):
    embedded.rows(1)
    notes = (await add(bench, embedded, only_new=True, out=out, **timing))["notes"]
    assert any("replaces an earlier run's" in note for note in notes) == is_warned


@pytest.mark.parametrize("budget", [None, 1])
async def test_add_warns_that_a_budget_can_split_the_rows_of_a_reduce(bench, embedded, budget):
    embedded.rows(2)
    job = embedded.job(model="openai/gpt-4o-mini", reduce={"prompt": "Merge."})
    notes = (await add(bench, embedded, job=job, budget=budget))["notes"]
    assert any("reduces only the rows" in note for note in notes) == bool(budget)


async def test_the_log_tells_of_failed_rows_and_names_the_output(bench, embedded, provider, caplog):
    provider.configure(rules=[{"contains": marker(1), "fault": "bad_request"}])
    embedded.rows(2)
    await add(bench, embedded, out="{job}.csv")
    with caplog.at_level("INFO", "fanfold"):
        result = await bench.next_slot()
    assert f"Rows: 1 ok, 1 failed, of 2. Wrote {result['out']}" in caplog.text


async def test_a_key_is_never_stored_as_a_schedules_value(bench, embedded):
    ask = {"agent": "openAIAgent", "inputs": {"prompt": "Hello.", "apiKey": ":key"}, "params": {"model": "test"}}
    graph = embedded.write("graph.json", json.dumps({"version": 0.5, "nodes": {"key": {"value": ""}, "ask": ask}}))
    with pytest.raises(InputError, match="values are stored"):
        await add(bench, embedded, (), graph, values={"key": "sk-secret"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": ["rows.json"]}, "no such file"),
        ({"inputs": ["-"]}, "real paths"),
        ({"job": "body.json"}, r"row\.body|'body'"),
        ({"out": "rows.jsonl"}, "overwrite the input"),
        ({"out": "missing/{date}/out.jsonl"}, "does not exist"),
        ({"out": "{data}.jsonl"}, "Did you mean 'date'"),
        ({"out": "%Y-%m-%d.jsonl"}, "date:%Y"),
        ({"reduce_out": "report.md"}, "no `reduce` step"),
        ({"keep": "txet"}, "no column 'txet'"),
        ({"budget": 1}, "unpriced"),
        ({"only_new": True, "overlap": True}, "cannot go with"),
        ({"only_new": True, "inputs": []}, "there is none"),
    ],
)
async def test_add_refuses_at_once_what_a_run_would_refuse(bench, embedded, options, message):
    embedded.rows(1)
    embedded.job("body.json", prompt="${:row.body}")
    with pytest.raises(InputError, match=message):
        await add(bench, embedded, **options)
    assert await bench.schedules.list() == []


async def test_a_name_is_given_to_one_schedule_only(bench, embedded):
    job = embedded.job()
    both = await asyncio.gather(*(add(bench, embedded, (), job) for _ in range(2)), return_exceptions=True)
    assert [str(each) for each in both if isinstance(each, Exception)] == [
        "There is already a schedule 's'. Choose another name, or pass --replace to change it."
    ]


async def test_a_declared_file_adds_changes_and_removes_only_its_own(bench, embedded, provider):
    async def apply(text):
        path = embedded.write("config/schedules.yaml", f"schedules: {text}")
        return await bench.schedules.declare(str(path), read_declared(path))

    embedded.rows(1)
    await bench.schedules.add("mine", embedded.job(), cron="@yearly")
    keys = "job: ../job.json, input: ../rows.jsonl, fromNow: true"
    assert await apply(f"{{s: {{{keys}, every: 1d}}}}") == ["Schedule 's' is added."]
    embedded.rows(2).rename("away")
    assert await apply(f"{{s: {{{keys}, every: 1d}}}}") == []
    embedded.rows(2)
    assert await apply(f"{{s: {{{keys}, every: 1h}}}}") == ["Schedule 's' is changed."]
    await bench.next_slot()
    assert paid_for(provider) == [1]
    with pytest.raises(InputError, match=r"schedules\.yaml, schedule 'b'"):
        await apply("{a: {job: ../job.json, every: 1h}, b: {job: missing.yaml, every: 1h}}")
    assert [each["name"] for each in await bench.schedules.list()] == ["mine", "s"]
    await apply("{}")
    assert [each["name"] for each in await bench.schedules.list()] == ["mine"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds `schedules:`"),
        ("schedule: {}", "Did you mean 'schedules'"),
        ("schedules: [a]", "holds `schedules:`"),
        ("schedules: {a b: {}}", "name"),
        ("schedules: {a: }", "'a': give it keys"),
        ("schedules: {a: {every: 1h}}", "'a': job"),
        ("schedules: {a: {job: j, every: 60}}", "a unit"),
        ("schedules: {a: {job: j, every: 1h, only-new: true}}", "Did you mean 'onlyNew'"),
        ("schedules: {a: {job: j, every: 1h, cache: no}}", "cache: .*boolean"),
        ("schedules: {a: {job: j, every: 1h, budget: -1}}", "more than zero"),
    ],
)
def test_a_mistake_in_the_declared_file_is_named(tmp_path, text, message):
    (path := tmp_path / "schedules.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"schedules\.yaml.*{message}"):
        read_declared(path)


@pytest.mark.parametrize(("out", "files"), [("fr/", "fr/*.txt"), ("fr/{path}", "fr/**/*.md")])
async def test_only_new_keeps_the_results_of_unchanged_files(bench, embedded, provider, out, files):
    for number, name in enumerate(("en/a.md", "en/guide/b.md")):
        embedded.write(name, marker(number))
    assert (await add(bench, embedded, ["en"], only_new=True, out=out))["notes"] == []
    await bench.next_slot()
    embedded.write("en/a.md", marker(2))
    await bench.next_slot()
    assert paid_for(provider) == [0, 1, 2]
    assert sorted(path.read_text() for path in embedded.folder.glob(files)) == [marker(1), marker(2)]
    assert (embedded.folder / "fr/guide/b.md").exists() == ("{path}" in out)


@pytest.mark.parametrize("is_declared", [False, True])
async def test_a_run_outlives_its_removed_schedule_and_the_name_is_free(bench, embedded, provider, is_declared):
    embedded.rows(2)
    keys = {"job": str(embedded.job()), "input": "rows.jsonl", "every": "1h", "onlyNew": True, "out": "{name}.jsonl"}
    file = embedded.write("schedules.json", json.dumps({"schedules": {"s": keys}}))
    await bench.schedules.declare("file", read_declared(file))
    provider.hold()
    job = (await bench.look(HOUR))["runs"][0]["job"]
    told = await bench.schedules.declare("file", {}) if is_declared else (await bench.schedules.remove("s"))["notes"]
    assert f"Job {job} goes on" in told[-1]
    assert await bench.schedules.list() == []

    await add(bench, embedded, out="other.jsonl", paused=True)
    provider.release()
    left = bench.client.records("removed-schedules")
    async with asyncio.timeout(PATIENCE):
        while [each async for each in left.scan()]:
            await bench.look(HOUR)
    assert len(read_lines(embedded.folder / "s.jsonl")) == 2
    assert (paid_for(provider), (await bench.look())["lastResult"]) == ([0, 1], None)


SHORT = {"query": {"maxTokens": 10}}
BY_TEAM = [{"prompt": "Note.", **SHORT}, {"reduce": {"by": "team", "prompt": "Report on ${:group}.", **SHORT}}]
TEAMS = ["C", "C#", "all", ""]


def team_job(site, *later):
    rows = (json.dumps({"id": n, "team": team, "text": marker(n)}) for n, team in enumerate(TEAMS))
    site.write("rows.jsonl", "\n".join(rows))
    return site.write("job.json", json.dumps({"model": "openai/test", "steps": [*BY_TEAM, *later]}))


@pytest.mark.parametrize("failing", [1, 2, 3], ids=TEAMS[1:])
async def test_only_the_rows_of_a_group_that_failed_after_its_reduce_are_new_again(bench, embedded, provider, failing):
    listing = {"name": "points", "prompt": "List.", "output": {"fields": ["point"], "many": True}}
    job = team_job(embedded, listing, {"explode": "points"}, {"prompt": "Expand."})
    provider.configure(rules=[{"contains": ["Expand.", marker(failing)], "fault": "bad_request"}])
    await add(bench, embedded, job=job, only_new=True)
    await bench.next_slot()
    provider.reset()

    await bench.next_slot()

    assert set(paid_for(provider)) == {failing}
    assert (await bench.next_slot())["status"] == "nothing new"


async def test_rows_whose_group_a_budget_left_out_are_not_taken_for_done(embedded, provider):
    embedded.settings_file.write_text("[providers.openai]\nprices = {input = 1000, output = 1000}\n")
    job = team_job(embedded)
    async with AsyncClient() as client:
        bench, results = Bench(client), []
        out = embedded.folder / "reports/{id}.md"
        rows, options = [embedded.folder / "rows.jsonl"], {"only_new": True, "out": out}
        await add(bench, embedded, rows, job, budget=0.15, **options)
        reasons = [(await bench.next_slot())["reason"] for _ in range(2)]
        await add(bench, embedded, rows, job, budget=0.25, replace=True, **options)
        while len(results) < 12 and "nothing new" not in results:
            results.append((await bench.next_slot())["status"])

    assert (["Raise --budget" in reason for reason in reasons], results[-1]) == ([False, True], "nothing new")
    assert sorted(path.read_text().strip() for path in out.parent.iterdir()) == list(map(marker, range(4)))
