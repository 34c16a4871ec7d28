"""Whatever becomes of a command's streams, and whenever Ctrl-C comes, it ends with its own status and no traceback."""

import json
import os
import shlex
import signal
import subprocess
import sys

import pytest

from tests.harness import COMMAND, read_lines

MORE_THAN_A_PIPE_HOLDS = " words" * 20_000


def in_shell(site, line, expect=0):
    process = site.spawn(["bash", "-o", "pipefail", "-c", line.replace("fanfold", shlex.quote(COMMAND))]).wait(expect)
    assert "Traceback" not in process.stderr, str(process)
    return process


@pytest.fixture
def long_answers(embedded):
    embedded.job(model="echo")
    embedded.rows(4, padding=MORE_THAN_A_PIPE_HOLDS)
    job = embedded.client().submit(embedded.folder / "job.json", embedded.folder / "rows.jsonl")
    return job.wait().id


@pytest.mark.parametrize("command", ["results ID", "wait ID", "wait ID --out -"])
def test_a_reader_that_leaves_early_is_no_error(embedded, long_answers, command):
    done = in_shell(embedded, f"fanfold {command.replace('ID', long_answers)} | head -c 5")
    assert (len(done.stdout), "Error" in done.stderr) == (5, False)


@pytest.mark.parametrize("streams", ["2>&1 | true", ">&-", "2>&-", "<&- >&- 2>&-"])
def test_a_job_runs_to_its_end_and_its_own_status_with_nobody_listening(embedded, streams):
    embedded.job(), embedded.rows(3)
    in_shell(embedded, f"fanfold run job.json rows.jsonl --out out.jsonl --json {streams}")
    assert len(read_lines(embedded.folder / "out.jsonl")) == 3


@pytest.mark.parametrize(("command", "status"), [("status ID", 2), ("wait ID", 1), ("wait ID --json", 1)])
def test_output_that_is_lost_gets_a_message(embedded, long_answers, command, status):
    embedded.write("read-only", "")
    done = in_shell(embedded, f"fanfold {command.replace('ID', long_answers)} 1< read-only", status)
    assert done.stderr.count("Error: Cannot write to standard output") == 1


def test_an_answer_that_the_terminal_cannot_encode_is_escaped(embedded):
    job = embedded.job(model="echo", prompt="Grüße")
    assert embedded.fanfold("run", job, env={"PYTHONIOENCODING": "ascii"}).stdout == "Gr\\xfc\\xdfe\n"


@pytest.mark.parametrize("command", ["run", "estimate"])
def test_ctrl_c_stops_the_reading_of_input_at_once_and_starts_no_job(embedded, provider, command):
    process = embedded.start(command, embedded.job(), "-", stdin=subprocess.PIPE)
    with process.popen.stdin as pipe:
        # This returns only when the command is reading.
        pipe.write(json.dumps({"text": MORE_THAN_A_PIPE_HOLDS}) + "\n")
        pipe.flush()
        process.signal(signal.SIGINT).wait(130, timeout=30)
    assert (process.stderr.strip(), provider.requests(), embedded.client().jobs()) == ("", [], [])


def test_ctrl_c_during_the_imports_prints_nothing(embedded):
    embedded.write("typer.py", "import signal\nsignal.raise_signal(signal.SIGINT)\n")
    assert embedded.spawn([sys.executable, "-m", "fanfold", "jobs"]).wait(130).stderr == ""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_results_are_written_is_an_interruption(embedded, long_answers, number):
    os.mkfifo(pipe := embedded.folder / "pipe")
    process = embedded.start("wait", long_answers, "--out", pipe)
    with pipe.open("rb") as reader:
        process.signal(number)
        reader.read()
    # The signal is moot if nothing was left to do by the time it was seen.
    assert process.wait().returncode in (0, 130)
    assert "Traceback" not in process.stderr
