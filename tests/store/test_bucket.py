"""An S3 server that fails a request now and then, as a healthy one does."""

import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from fanfold.store.blobs.bucket import Bucket


class FailingOnce(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        seen = self.server.seen
        seen.append(self.command)
        is_first, value = seen.count(self.command) == 1, b"value" if self.command == "GET" else b""
        status, body = (self.server.status, b"<Error></Error>") if is_first else (200, value)
        self.send_response(status)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = answer

    def log_message(self, *_):
        pass


@pytest.mark.parametrize("status", [500, 503])
async def test_one_failed_request_is_no_outage(monkeypatch, status):
    with ThreadingHTTPServer(("127.0.0.1", 0), FailingOnce) as server:
        server.seen, server.status = [], status
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        variables = {"ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}", "EC2_METADATA_DISABLED": "true"}
        variables |= {"ACCESS_KEY_ID": "id", "SECRET_ACCESS_KEY": "key", "DEFAULT_REGION": "us-east-1"}
        for name, value in (variables | dict.fromkeys(["CONFIG_FILE", "SHARED_CREDENTIALS_FILE"], os.devnull)).items():
            monkeypatch.setenv(f"AWS_{name}", value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        bucket = Bucket("s3://work/fanfold")

        await bucket.write("name", b"value")
        assert await bucket.read("name", 0, 5) == b"value"

        server.shutdown()
    assert server.seen == ["PUT", "PUT", "GET", "GET"]
