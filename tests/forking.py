"""Starts the command as a real process, by a fork of one that has done its imports, which are most of a start's cost.

Forks share a hash seed and cannot show a missing import, so the docs' commands and the workers that
run every kind of job start afresh.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import json
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

READ_AT_START = ("PYTHON", "LC_", "LANG", "TZ", "LD_", "MALLOC_")
# Their libraries are seldom needed, and some start threads, which a fork would lose.
NOT_PRELOADED = ("fanfold.__main__", "fanfold.documents.", "fanfold.drivers.local")
PRELOADED_LIBRARIES = ("genai_prices.data", "jsonschema_rs", "kombu.transport.redis", "rich.progress", "uvloop")


class Fork:
    """As much of subprocess.Popen as the harness uses."""

    def __init__(self, arguments, env, cwd):
        self.returncode = None
        self._line, theirs = socket.socketpair()
        (stdout, their_stdout), (stderr, their_stderr) = os.pipe(), os.pipe()
        self.stdout, self.stderr = (open(each, encoding="utf-8") for each in (stdout, stderr))  # noqa: PTH123, SIM115
        with theirs:
            socket.send_fds(_parent(), [b"."], [theirs.fileno(), their_stdout, their_stderr])
        os.close(their_stdout)
        os.close(their_stderr)
        self._line.sendall(json.dumps([arguments, env, str(cwd)]).encode())
        self._line.shutdown(socket.SHUT_WR)
        self.pid = self._read_number()
        self._ended = threading.Event()
        threading.Thread(target=self._await_status, daemon=True).start()

    def _read_number(self):
        number = self._line.recv(4, socket.MSG_WAITALL)
        assert number, "The process that forks the commands has died."
        return int.from_bytes(number, signed=True)

    def _await_status(self):
        with self._line:
            self.returncode = self._read_number()
        self._ended.set()

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        if not self._ended.wait(timeout):
            raise subprocess.TimeoutExpired("fanfold", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def can_fork(env):
    """Not if the variables would have set Python or the C library up in another way."""
    return _read_at_start(env) == _read_at_start(_PARENT_ENV)


def _read_at_start(env):
    return {name: value for name, value in env.items() if name.startswith(READ_AT_START)}


# Without bytecode, each of the many processes would compile everything that it imports.
_PARENT_ENV = {name: value for name, value in _read_at_start(os.environ).items() if name != "PYTHONDONTWRITEBYTECODE"}


@functools.cache
def _parent():
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", Path(__file__), str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            env=_PARENT_ENV,
        )
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours


def _preload(package):
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        if not module.name.startswith(NOT_PRELOADED):
            imported = importlib.import_module(module.name)
            if module.ispkg:
                _preload(imported)


def _fork_on_request(requests):
    """Returns only in a fork, once that is set up to be the command."""
    lines = {}

    def report_ends(*_):
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                with lines.pop(ended[0]) as line:
                    _send_number(line, os.waitstatus_to_exitcode(ended[1]))

    signal.signal(signal.SIGCHLD, report_ends)
    while descriptors := socket.recv_fds(requests, 1, 3)[1]:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        line, streams = socket.socket(fileno=descriptors[0]), descriptors[1:]
        with line.makefile() as request:
            arguments, env, cwd = json.load(request)
        if pid := os.fork():
            lines[pid] = line
            _send_number(line, pid)
        else:
            for each in (requests, line, *lines.values()):
                each.close()
            _become(arguments, env, cwd, *streams)
        for stream in streams:
            os.close(stream)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        if not pid:
            return
    os._exit(0)


def _send_number(line, number):
    with contextlib.suppress(BrokenPipeError):
        line.sendall(number.to_bytes(4, signed=True))


def _become(arguments, env, cwd, stdout, stderr):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = arguments


def _run_command():
    """Ends as Python does, without freeing each preloaded object, which would copy every page of the parent."""
    try:
        importlib.import_module("fanfold.cli").main()
    except SystemExit as leaving:
        threading._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(int(leaving.code or 0))


if __name__ == "__main__":
    gc.disable()
    for library in PRELOADED_LIBRARIES:
        importlib.import_module(library)
    _preload(importlib.import_module("fanfold"))
    gc.freeze()
    gc.enable()
    _fork_on_request(socket.socket(fileno=int(sys.argv[1])))
    _run_command()
