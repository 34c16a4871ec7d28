"""Where results go, in the first command and in later ones."""

import contextlib
import csv
import os
import sqlite3

import pytest

import fanfold
from tests.harness import eventually, marker, read_lines


@pytest.fixture
def reducing(embedded):
    return embedded.job(model="echo", reduce={"prompt": "Merge."}), embedded.rows(2)


def test_the_reduced_answer_goes_through_links_pipes_and_standard_output_without_replacing_them(embedded, reducing):
    (link := embedded.folder / "link.txt").symlink_to(report := embedded.write("report.txt", "Old."))
    job = embedded.fanfold("run", *reducing, "--reduce-out", link).job_id
    assert link.is_symlink()
    assert "Merge." in report.read_text()

    os.mkfifo(pipe := embedded.folder / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        embedded.fanfold("results", job, "--reduce-out", pipe)
        assert reader.read() == report.read_text()
    assert pipe.is_fifo()

    assert embedded.fanfold("wait", job, "--reduce-out", "-").stdout == report.read_text()
    assert not (embedded.folder / "-").exists()


def test_a_reduced_answer_that_does_not_come_is_mentioned(embedded, reducing):
    done = embedded.fanfold("run", reducing[0], embedded.rows(0), "--reduce-out", "report.txt")
    assert "Nothing is written to report.txt" in done.stderr


def test_a_stream_does_not_take_the_place_of_the_remembered_file(embedded):
    job = embedded.fanfold("run", embedded.job(), embedded.rows(2), "--out", "out.jsonl").job_id
    (embedded.folder / "out.jsonl").unlink()
    assert len(embedded.fanfold("wait", job, "--out", "-").stdout.splitlines()) == 2

    assert embedded.fanfold("wait", job, "--json").json["id"] == job
    assert len(read_lines(embedded.folder / "out.jsonl")) == 2


@pytest.mark.parametrize("command", ["results", "wait", "resume", "retry"])
def test_a_mistyped_column_to_keep_is_refused_by_later_commands_too(embedded, command):
    job = embedded.client().submit(embedded.job(), [{"text": "Words."}]).wait().id
    done = embedded.fanfold(command, job, "--keep", "txet", "--out", "out.csv", expect=2)
    assert "Did you mean 'text'?" in done.stderr
    assert not (embedded.folder / "out.csv").exists()


@pytest.mark.parametrize("keep", [["txet"], "text"])
def test_python_refuses_columns_that_would_be_left_out(embedded, keep):
    handle = embedded.client().submit(embedded.job(), [{"text": "Words."}])
    with pytest.raises(fanfold.InputError, match="'text'"):
        handle.write(embedded.folder / "out.csv", keep=keep)
    with pytest.raises(fanfold.InputError, match="'text'"):
        handle.table(keep=keep)


def test_a_cancelled_job_says_where_its_rows_are(embedded, provider):
    embedded.fanfold("run", embedded.job(), embedded.rows(1))
    provider.hold()
    run = embedded.start("run", embedded.job(), embedded.rows(2), "--out", "out.jsonl")
    handle = embedded.client().job(run.job_id)
    eventually(lambda: handle.status().rows.ok)
    handle.cancel()
    provider.release()
    assert f"fanfold results {handle.id}" in run.wait(1).stderr


def test_a_table_a_folder_or_a_pattern_gets_the_reduced_answer_of_each_group(embedded):
    rows = embedded.write("in.csv", f"team,text\nNorth,{marker(0)}\n../South,{marker(1)}\nNorth,{marker(2)}\n")
    job = embedded.job(reduce={"by": "team", "prompt": "Merge."})
    job_id = embedded.fanfold("run", job, rows, "--reduce-out", "r.csv").job_id
    answers = {"North": f"{marker(0)} {marker(2)}", "../South": marker(1)}
    with (embedded.folder / "r.csv").open(encoding="utf-8-sig") as table:
        assert {row["id"]: row["output"] for row in csv.DictReader(table)} == answers
    for path, files in (("reports/", "reports/*.txt"), ("named/{id}.md", "named/*.md")):
        embedded.fanfold("results", job_id, "--reduce-out", path)
        assert sorted(each.read_text() for each in embedded.folder.glob(files)) == sorted(answers.values())


def test_an_ungrouped_answer_is_the_one_file_of_its_folder(embedded, reducing):
    embedded.fanfold("run", *reducing, "--reduce-out", "reports/")
    assert "Merge." in (embedded.folder / "reports/all.txt").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--reduce-out rows.jsonl", "overwrite the input"),
        ("--reduce-out r.csv --out r.csv", "lies within it"),
        ("--reduce-out r/ --out r/", "lies within it"),
        ("--reduce-out r/{path}", "takes {id}"),
    ],
)
def test_the_reduced_answer_may_replace_no_input_or_output(embedded, reducing, flags, message):
    assert message in embedded.fanfold("run", *reducing, *flags.split(), expect=2).stderr


def test_a_tree_is_mirrored_also_by_a_later_command(embedded, provider):
    for number, name in enumerate(("en/a.md", "en/guide/b.md")):
        embedded.write(name, marker(number))
    assert "txet" in embedded.fanfold("run", embedded.job(), "en", "--out", "fr/{row.txet}", expect=2).stderr
    assert provider.requests() == []
    job = embedded.fanfold("run", embedded.job(), "en", "--out", "fr/{path}").job_id
    embedded.fanfold("results", job, "--out", "de/{stem}.txt")
    assert (embedded.folder / "fr/guide/b.md").read_text() == marker(1)
    assert (embedded.folder / "de/guide/b.txt").read_text() == marker(1)


def test_a_query_is_read_and_a_table_written_by_the_command_python_and_a_schedule(embedded):
    url, query = f"sqlite:///{embedded.folder}/shop.db", "SELECT id, note AS text FROM notes WHERE id > 1"
    with contextlib.closing(sqlite3.connect(embedded.folder / "shop.db", isolation_level=None)) as database:
        database.execute("CREATE TABLE notes (id, note)")
        database.executemany("INSERT INTO notes VALUES (?, ?)", [(number, marker(number)) for number in (1, 2)])
        embedded.fanfold("run", embedded.job(), url, "--sql", query, "--out", f"{url}#a")
        handle = embedded.client().submit(embedded.job(), url, sql=query)
        handle.wait()
        handle.write(f"{url}#b")
        flags = ["--sql", query, "--cron", "@yearly", "--out", "sqlite:///shop.db#c"]
        embedded.fanfold("schedule", "add", "s", embedded.job(), "sqlite:///shop.db", *flags)
        embedded.fanfold("schedule", "trigger", "s")
        embedded.start("schedule", "run").wait_for("Run ended: succeeded")
        for table in "abc":
            assert database.execute(f"SELECT output FROM {table}").fetchall() == [(marker(2),)]


@pytest.mark.parametrize(
    "arguments",
    [
        "run URL job.json",
        "run job.json URL",
        "run job.json rows.jsonl --out URL",
        "run job.json rows.jsonl --reduce-out URL",
        "estimate job.json URL",
        "schedule add s job.json URL --every 1h",
        "schedule add s job.json rows.jsonl --every 1h --reduce-out URL",
    ],
)
def test_no_message_shows_a_databases_password(embedded, reducing, arguments):
    url = "nosuchdialect+driver://me:open-sesame@localhost/shop#notes"
    done = embedded.fanfold(*arguments.replace("URL", url).split(), expect=2)
    assert "open-sesame" not in done.stdout + done.stderr
