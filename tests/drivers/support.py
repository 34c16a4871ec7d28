"""A server that answers with given bytes, and short ways to make one attempt."""

import asyncio
import json

import pytest

from fanfold.core.errors import DriverError
from fanfold.core.messages import Request
from fanfold.drivers.base import Call

KEY = "secret-0123456789"
EVERY_PROTOCOL = [
    *("openai/test", "responses/test", "anthropic/test", "gemini/test"),
    *("vertex/gemini-test", "vertex/claude-test", "bedrock/us.anthropic.claude-test-v1:0"),
]
USAGE = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}


def user(content):
    return {"role": "user", "content": content}


def request_of(prompt="Hello <<a>>", *, schema=None, embed=None, keep_raw=False, **options):
    return Request([user(prompt)] if isinstance(prompt, str) else prompt, options, schema, embed, keep_raw)


def body_of(driver, *prompt, **options):
    return json.loads(driver.encode(request_of(*prompt, **options)))


async def ask(driver, *prompt, on_text=None, server="", **options):
    request = request_of(*prompt, **options)
    return await driver.send(Call(request, driver.encode(request), server, on_text))


async def failure(driver, *prompt, **options):
    with pytest.raises(DriverError) as raised:
        await ask(driver, *prompt, **options)
    return raised.value


def completion(message=None, finish="stop", **fields):
    return {"choices": [{"message": message or {"content": "Hi"}, "finish_reason": finish}], "usage": USAGE, **fields}


class Stub:
    def __init__(self, tls=None):
        self.heads = []
        self.connections = 0
        self.hung_up = asyncio.Event()
        self.received = asyncio.Event()
        self._tls = tls
        self._writers = []
        self.answer(completion())

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=self._tls)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for writer in self._writers:
            writer.transport.abort()
        await asyncio.sleep(0)

    def answer(self, body, status=200, headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        fields = {"content-length": len(body), **(headers or {})}
        head = f"HTTP/1.1 {status} X\r\n" + "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        self.send(head.encode() + b"\r\n" + body)

    def stream(self, *events):
        texts = [event if isinstance(event, str) else json.dumps(event, ensure_ascii=False) for event in events]
        body = ": a comment\r\n\r\n" + "".join(f"data: {text}\r\n\r\n" for text in texts)
        self.answer(body.encode(), headers={"content-type": "text/event-stream"})

    def send(self, raw, *, then_close=False):
        self.raw, self._then_close = raw, then_close

    async def _serve(self, reader, writer):
        self.connections += 1
        self._writers.append(writer)
        try:
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                head = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
                await reader.readexactly(int(head.get("content-length", 0)))
                self.heads.append({"line": first, **head})
                self.received.set()
                writer.write(self.raw)
                await writer.drain()
                if self._then_close:
                    break
        except (asyncio.IncompleteReadError, OSError):
            self.hung_up.set()
        writer.close()
