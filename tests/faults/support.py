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

    def __init__(self, server, host="127.0.0.1"):
        self.server = server
        """Where new connections go. Those that are open stay where they are."""
        self._listener = socket.create_server((host, 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self._servers = {}
        """By the client's socket."""
        self._silent = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def silence(self, *, requests=True):
        """For the connections that are open now. Without `requests`, only Redis's replies are lost."""
        connections = self._servers.copy()
        self._silent |= {*connections.values(), *(connections if requests else ())}

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client):
        with contextlib.suppress(OSError), client, socket.create_connection(("127.0.0.1", self.server.port)) as server:
            self._servers[client] = server
            replies = threading.Thread(target=self._pass_on, args=[server, client], daemon=True)
            replies.start()
            self._pass_on(client, server)
            replies.join()
        self._servers.pop(client, None)

    def _pass_on(self, source, sink):
        with contextlib.suppress(OSError):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                if source not in self._silent:
                    sink.sendall(data)
        if source not in self._silent:
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        connections = self._servers.copy()
        for each in (self._listener, *connections, *connections.values()):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
