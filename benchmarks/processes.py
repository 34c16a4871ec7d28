"""Child processes, with the CPU and memory that each one used."""

import json
import socket
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

import psutil

LAUNCHER = Path(__file__).with_name("launcher.py")


class BenchmarkFailed(Exception):
    pass


class Process:
    """Once it has ended it has `seconds`, `cpu_seconds` and `peak_mb`, as the kernel counted them."""

    def __init__(self, command, folder, env=None):
        self.command = [str(word) for word in command]
        name = uuid.uuid4().hex[:8]
        self.stdout, self.stderr = folder / f"{name}.out", folder / f"{name}.err"
        self._report = folder / f"{name}.used"
        self.ended = threading.Event()
        with self.stdout.open("w") as stdout, self.stderr.open("w") as stderr:
            self._launcher = subprocess.Popen(
                [sys.executable, "-I", "-S", LAUNCHER, self._report, *self.command],
                cwd=folder,
                env=env,
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        threading.Thread(target=self._reap, daemon=True).start()

    def _reap(self):
        self.status = self._launcher.wait()
        # A launcher that could not start the command has no report, and has said why in `stderr`.
        if not self.status:
            self.status, self.seconds, self.cpu_seconds, peak = json.loads(self._report.read_text())
            self.peak_mb = peak / 1e6
        self.ended.set()

    def cpu_so_far(self):
        return sum(cpu_of(command.pid) for command in psutil.Process(self._launcher.pid).children())

    def wait_until_ready(self, word="ready", *, in_stdout=False):
        deadline = time.monotonic() + 120
        while word not in (self.stdout if in_stdout else self.stderr).read_text():
            if self.ended.wait(0.01) or time.monotonic() > deadline:
                raise self.failure("did not become ready")

    def kill(self):
        self._launcher.stdin.close()
        self.ended.wait()

    def failure(self, what):
        output = self.stdout.read_text()[-1000:] + self.stderr.read_text()[-3000:]
        return BenchmarkFailed(f"`{' '.join(self.command)}` {what}. It last said:\n{output}")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()


def run_to_end(command, folder, env=None, patience=None):
    """Gives the process once it has ended well. After `patience` seconds it is killed, which is a failure."""
    with Process(command, folder, env) as process:
        if not process.ended.wait(patience) or process.status:
            raise process.failure("did not end well")
    return process


def cpu_of(pid):
    root = psutil.Process(pid)
    return sum(sum(process.cpu_times()[:4]) for process in (root, *root.children(recursive=True)))


class Redis(Process):
    """An empty Redis that keeps an append-only file, as a fanfold cluster's should."""

    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self.port = spare.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        options = ["--bind", "127.0.0.1", "--port", self.port, "--appendonly", "yes", "--save", ""]
        super().__init__(["redis-server", *options], folder)
        self.wait_until_ready("Ready to accept", in_stdout=True)

    def counters(self):
        text = subprocess.check_output(["redis-cli", "-p", str(self.port), "info"], text=True)
        info = dict(line.split(":", 1) for line in text.splitlines() if ":" in line)
        return {
            "cpu": sum(float(info[f"used_cpu_{kind}"]) for kind in ("sys", "user", "sys_children", "user_children")),
            "traffic": int(info["total_net_input_bytes"]) + int(info["total_net_output_bytes"]),
            "commands": int(info["total_commands_processed"]),
            "memory": int(info["used_memory"]),
            "peak_memory": int(info["used_memory_peak"]),
        }
