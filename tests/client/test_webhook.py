import asyncio
import base64
import http.server
import json
import queue
import threading
import time

import pytest
from standardwebhooks import Webhook

from fanfold.client.connection import AsyncClient
from fanfold.core.errors import InputError
from tests.harness import PATIENCE, eventually, marker

KEY = b"thirty-two bytes of secret, here"
SECRET = f"whsec_{base64.b64encode(KEY).decode()}"


class Receiver(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.calls, self.statuses, self.status = queue.Queue(), [], 204

    def next(self, key=SECRET):
        """The next notice's id and body, checked by the standard's own library."""
        path, headers, body = self.calls.get(timeout=PATIENCE)
        assert path == "/hook/private-part"
        return headers["webhook-id"], Webhook(key).verify(body, headers)

    def serve(self, site, secret=SECRET):
        site.settings_file.write_text(f'[webhook]\nurl = "http://127.0.0.1:{self.server_port}/hook/private-part"\n')
        site.set(webhook_secret=secret)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        status = self.server.statuses.pop(0) if self.server.statuses else self.server.status
        self.server.calls.put((self.path, dict(self.headers), self.rfile.read(int(self.headers["content-length"]))))
        self.send_response(status)
        self.send_header("location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def test_an_embedded_run_delivers_its_status_before_it_exits_and_follows_no_redirect(embedded, receiver):
    receiver.serve(embedded)
    receiver.statuses = [307]
    done = embedded.fanfold("run", embedded.job(), embedded.rows(2), "--json")
    first = receiver.next()
    assert first[1] == done.json
    if receiver.calls.empty():
        # On a slow machine the retry falls to the next command.
        embedded.fanfold("jobs")
    assert receiver.next() == first
    assert "answered 307" in done.stderr
    assert "private-part" not in done.stderr


def test_workers_alone_deliver_a_pause_and_an_end_and_retries_survive_them(cluster, provider, receiver):
    receiver.serve(cluster)
    receiver.status = 500
    provider.configure(credit=0)
    first, job = cluster.worker(), cluster.client().submit(cluster.job(), [{"text": marker(1)}])
    refused_id, refused = receiver.next()
    assert (refused["id"], refused["status"]) == (job.id, "paused")
    first.wait_for("due again in 1 s").kill()

    workers = cluster.start_workers(2)
    eventually(lambda: any("due again" in worker.stderr for worker in workers))
    assert not any("due again in 1 s" in worker.stderr for worker in workers)
    receiver.status = 204
    eventually(lambda: not cluster.redis.client.exists(f"{cluster.namespace}:records:notices"))
    while not receiver.calls.empty():
        assert receiver.next()[0] == refused_id

    provider.configure(credit=None)
    job.resume()
    ended_id, ended = receiver.next()
    assert (ended_id != refused_id, ended) == (True, job.wait().to_json())
    eventually(lambda: not cluster.redis.client.exists(f"{cluster.namespace}:records:notices"))
    assert receiver.calls.empty()


async def test_a_new_webhook_does_not_hear_of_jobs_that_ended_long_before(embedded, receiver):
    job = {"model": "echo", "prompt": "Hello."}
    async with AsyncClient() as client:
        old = await (await client.submit(job)).wait()
        await client._store.put_record("notices", old.id, str(time.time() - 3600).encode())
    receiver.serve(embedded, KEY.decode())
    with embedded.environment():
        async with AsyncClient() as client:
            new = await client.submit(job)
            assert (await asyncio.to_thread(receiver.next, KEY))[1]["id"] == new.id
    assert receiver.calls.empty()


@pytest.mark.parametrize(
    ("url", "secret", "message"),
    [
        ("http://127.0.0.1/private-part", "", "Set FANFOLD_WEBHOOK_SECRET"),
        ("http://127.0.0.1/private-part", "whsec_a", "base64"),
        ("127.0.0.1/private-part", "secret", "must be an address"),
    ],
)
def test_a_webhook_that_cannot_work_is_refused_at_the_start(embedded, url, secret, message):
    embedded.settings_file.write_text(f"[webhook]\nurl = {json.dumps(url)}\n")
    embedded.set(webhook_secret=secret)
    with embedded.environment(), pytest.raises(InputError, match=message) as refusal:
        AsyncClient()
    assert "private-part" not in str(refusal.value)
