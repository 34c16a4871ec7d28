"""Where results go, in the first command and in later ones."""

import os

import pytest

import fanfold
from tests.harness import eventually, read_lines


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
