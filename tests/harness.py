"""Real parts for tests: a redis-server, worker processes, and the installed `fanfold` command.

    with RedisServer(folder) as redis, Provider() as provider, Site(folder, provider, redis) as site:
        site.worker(concurrency=8)
        done = site.fanfold("run", site.job(prompt="Summarise."), site.rows(10), "--json")

A Site with no Redis is embedded. The fixtures in conftest.py make one for a test. To share workers among the tests
of a module, make a Site in a module-scoped fixture from the session's `redis_server` and `shared_provider`.
"""

import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from unittest import mock

import redis

import fanfold
from tests.forking import Fork, can_fork

COMMAND = str(Path(sys.executable).with_name("fanfold"))
ROOT = Path(__file__).parents[1]
MODEL = "openai/test"
PATIENCE = 120


def eventually(condition, timeout=PATIENCE):
    """For states that announce themselves in no other way. Gives the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{condition} did not come true in {timeout} s"
        time.sleep(0.03)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def marker(number):
    return f"<<doc-{number}>>"


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").split("\n") if line]


class Process:
    """A child whose output is collected, so that a test can wait for a line of it."""

    def __init__(self, arguments, fork=False, **options):
        self.arguments = [str(each) for each in arguments]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        if fork:
            self.popen = Fork(self.arguments, **options)
        else:
            self.popen = subprocess.Popen(self.arguments, encoding="utf-8", **(pipes | options))
        self.pid = self.popen.pid
        self._lines = {"stdout": [], "stderr": []}
        self._open_pipes = 2
        self._changed = threading.Condition()
        for name in self._lines:
            threading.Thread(target=self._collect, args=[name], daemon=True).start()

    def _collect(self, name):
        with getattr(self.popen, name) as pipe:
            for line in pipe:
                with self._changed:
                    self._lines[name].append(line)
                    self._changed.notify_all()
        with self._changed:
            self._open_pipes -= 1
            self._changed.notify_all()

    @property
    def stdout(self):
        return "".join(self._lines["stdout"])

    @property
    def stderr(self):
        return "".join(self._lines["stderr"])

    @property
    def returncode(self):
        return self.popen.poll()

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def job_id(self):
        """Of the job that a `run` is following."""
        return self.wait_for("Following job ").stderr.split("Following job ")[1].split(".")[0]

    def wait_for(self, text, times=1, timeout=PATIENCE):
        def is_there():
            return (self.stdout + self.stderr).count(text) >= times

        with self._changed:
            self._changed.wait_for(lambda: is_there() or not self._open_pipes, timeout)
        assert is_there(), f"{text!r} was not printed by {self}"
        return self

    def wait(self, expect=None, timeout=PATIENCE):
        try:
            self.popen.wait(timeout)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"Still running after {timeout} s: {self}") from None
        with self._changed:
            self._changed.wait_for(lambda: not self._open_pipes, 10)
        assert expect is None or self.returncode == expect, str(self)
        return self

    def signal(self, number=signal.SIGTERM):
        self.popen.send_signal(number)
        return self

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def __str__(self):
        return f"{self.arguments}, status {self.returncode}\n{self.stdout[-2000:]}\n{self.stderr[-6000:]}"


class RedisServer:
    def __init__(self, folder, **config):
        """`config` is redis.conf's, with _ for -."""
        self.folder = Path(folder) / f"redis-{secrets.token_hex(3)}"
        self.folder.mkdir(parents=True)
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.config = {"bind": "127.0.0.1", "save": "", "appendonly": "yes", "dir": self.folder, **config}
        self.client = redis.Redis(host="127.0.0.1", port=self.port, password=config.get("requirepass"))

    def start(self):
        """Also after `kill`: it comes back on the same port, with what it had saved."""
        options = [word for name, value in self.config.items() for word in (f"--{name.replace('_', '-')}", value)]
        self.process = Process(["redis-server", "--port", self.port, *options]).wait_for("eady to accept connections")
        return self

    def kill(self):
        self.process.kill()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.client.close()
        self.kill()


class Site:
    """One deployment of fanfold, in a folder and a Redis namespace of its own, pointed at the loopback provider."""

    def __init__(self, folder, provider, redis=None, **settings):
        """`settings` are given as FANFOLD_ variables, such as lease_seconds=2 or plugins="a.py"."""
        self.folder, self.provider, self.redis = Path(folder), provider, redis
        self.namespace = f"test-{secrets.token_hex(4)}"
        self.env = {**clean_environment(), **provider.env}
        self.workers = []
        self.afresh = False
        self._stack = contextlib.ExitStack()
        self.settings_file = self.write("fanfold.toml", "")
        self.set(home=self.folder / "home", config=self.settings_file, namespace=self.namespace, **settings)
        if redis:
            self.set(redis_url=redis.url)

    def set(self, **settings):
        """For the processes and clients that are started from now on."""
        self.env |= {f"FANFOLD_{name.upper()}": str(value) for name, value in settings.items()}

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    def job(self, name="job.json", **keys):
        return self.write(name, json.dumps({"model": MODEL, "prompt": "Summarise this.", **keys}))

    def rows(self, numbers, name="rows.jsonl", padding=""):
        """Rows "doc-N" whose good answer from the provider is marker(N)."""
        numbers = range(numbers) if isinstance(numbers, int) else numbers
        lines = (json.dumps({"id": f"doc-{number}", "text": marker(number) + padding}) for number in numbers)
        return self.write(name, "".join(f"{line}\n" for line in lines))

    def spawn(self, arguments, env=None, **options):
        """Any program, which is killed when the site closes."""
        process = Process(arguments, env=self.env | (env or {}), cwd=self.folder, **options)
        self._stack.callback(process.kill)
        return process

    def start(self, *arguments, env=None, afresh=False, **options):
        """The command, as a fork unless `afresh`, an option of Popen or a variable needs a new interpreter."""
        fork = not (afresh or self.afresh or options) and can_fork(self.env | (env or {}))
        return self.spawn([COMMAND, *arguments], env, fork=fork, **options)

    def fanfold(self, *arguments, expect=0, timeout=PATIENCE, **options):
        """Run the command to its end. `expect=None` accepts any exit status."""
        process = self.start(*arguments, **options).wait(expect, timeout)
        assert "Traceback" not in process.stderr, str(process)
        return process

    def worker(self, *arguments, concurrency=16, wait=True, env=None, **options):
        """Each has a key of its own, `.key`, by which the provider's bill tells the workers apart."""
        key = f"sk-worker-{len(self.workers)}"
        env = self.provider.env_for(key) | (env or {})
        worker = self.start("worker", "--concurrency", concurrency, *arguments, env=env, **options)
        worker.key = key
        self.workers.append(worker)
        return worker.wait_for("Worker ready") if wait else worker

    def start_workers(self, count, *arguments, **options):
        """Embedded, this does nothing."""
        started = [self.worker(*arguments, wait=False, **options) for _ in range(count if self.redis else 0)]
        return [worker.wait_for("Worker ready") for worker in started]

    def environment(self):
        """A context in which this process has the site's variables."""
        return mock.patch.dict(os.environ, self.env)

    def client(self):
        """A fanfold.Client. Embedded, its keys are read from this process's variables: see `environment`."""
        with self.environment():
            return self._stack.enter_context(fanfold.Client())

    def keys(self):
        """This site's keys in Redis, without the namespace."""
        found = self.redis.client.scan_iter(f"{self.namespace}:*", count=1000)
        return sorted(key.decode().removeprefix(f"{self.namespace}:") for key in found)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()
        for worker in self.workers:
            # pytest shows this only if the test failed.
            print(f"--- worker {worker.key}\n{worker.stderr[-3000:]}")


def clean_environment():
    # Without bytecode, each of the many processes would compile everything that it imports.
    outside = ("FANFOLD_", "OPENAI_", "ANTHROPIC_", "CELERY_", "OTEL_", "PYTHONDONTWRITEBYTECODE")
    return {name: value for name, value in os.environ.items() if not name.startswith(outside)}
