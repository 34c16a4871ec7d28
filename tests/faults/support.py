"""What the fault tests and the chaos run share."""

import contextlib
import json
import socket
import threading
from pathlib import Path

from tests.harness import MODEL, marker, read_lines

PLUGINS = Path(__file__).with_name("plugins")
LEASE = 2
"""For tests in which a lease must run out. Where none may, the default leaves room for a loaded machine."""


def start_job(site, count, *flags, **keys):
    """With no cache, which would hide a repeat."""
    job = site.job(**keys)
    return site.start("run", job, site.rows(count), "--no-cache", "--out", "out.jsonl", "--json", *flags)


def submit(client, numbers, job=None, **options):
    numbers = range(numbers) if isinstance(numbers, int) else numbers
    rows = [{"id": f"doc-{number}", "text": marker(number)} for number in numbers]
    return client.submit(
        {"model": MODEL, "prompt": "Summarise this.", **(job or {})}, rows, **{"cache": False} | options
    )


def chunked_row(site, count):
    return site.write("row.jsonl", json.dumps({"id": "book", "chunks": [marker(n) for n in range(count)]}))


def assert_complete(site, count):
    lines = read_lines(site.folder / "out.jsonl")
    assert [(line["id"], line["status"], line["output"]) for line in lines] == [
        (f"doc-{number}", "ok", marker(number)) for number in range(count)
    ]


def assert_exact(status, bill):
    """Nothing was paid for twice, and the books balance."""
    assert (bill.paid_repeats, status["unknownAttempts"]) == (0, 0)
    assert status["consumedUsage"] == bill.usage


def queue_key(site):
    return f"{site.namespace}:celery:queue"


def delete_chord_keys(site):
    keys = site.redis.client.keys(f"{site.namespace}:celery:celery-taskset-*")
    return site.redis.client.delete(*keys) if keys else 0


def lose_last_writes(redis, size):
    """Kill Redis and cut its log back to `size` bytes, as a power cut does. Gives the bytes lost."""
    redis.kill()
    lost = log_size(redis) - size
    with _log(redis).open("r+b") as log:
        log.truncate(size)
    return lost


def log_size(redis):
    return _log(redis).stat().st_size


def _log(redis):
    [path] = redis.folder.glob("appendonlydir/*.incr.aof")
    return path


class Proxy:
    """A way to Redis whose connections can go silent, as when a firewall forgets them: open, but passing nothing."""

    def __init__(self, redis):
        self._target = ("127.0.0.1", redis.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"
        self._sockets = []
        self._silent = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def silence(self, *, requests=True):
        """For the connections that are open now. Without `requests`, only Redis's replies are lost."""
        self._silent |= set(self._sockets if requests else self._sockets[1::2])

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection(self._target)
                except OSError:
                    client.close()
                    continue
                self._sockets += [client, server]
                for source, sink in ((client, server), (server, client)):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pass_on, args=[source, sink], daemon=True).start()

    def _pass_on(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if source not in self._silent:
                    sink.sendall(data)
        if source not in self._silent:
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for each in (self._listener, *self._sockets):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
