"""The benchmarks' figures are those of the measured command, and not of the harness."""

import signal
import sys

from benchmarks.processes import Process


def python(script, folder):
    return Process([sys.executable, "-S", "-c", script], folder)


def test_peak_memory_is_the_commands_own_however_large_the_harness(tmp_path):
    ballast = b"x" * 200_000_000
    with python("pass", tmp_path) as small, python("b'x' * 100_000_000", tmp_path) as large:
        small.ended.wait()
        large.ended.wait()
    assert small.peak_mb < 100 < large.peak_mb < len(ballast) / 1e6


def test_a_killed_command_still_has_its_figures(tmp_path):
    with python("import signal; print('ready', flush=True); signal.pause()", tmp_path) as run:
        run.wait_until_ready(in_stdout=True)
    assert run.status == -signal.SIGKILL
    assert min(run.seconds, run.cpu_seconds, run.peak_mb) > 0


def test_a_command_that_cannot_start_fails_with_the_reason(tmp_path):
    with Process(["no-such-program"], tmp_path) as run:
        run.ended.wait()
    assert run.status
    assert "No such file or directory: 'no-such-program'" in str(run.failure("failed"))
