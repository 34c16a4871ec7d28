import asyncio
import base64
import gzip
import json
import socket
import ssl
import subprocess
import sys

import h2.config
import h2.connection
import h2.events
import httpx
import pytest
import trustme

from fanfold.core.errors import DriverError
from fanfold.drivers.openai import OpenAIDriver
from fanfold.drivers.pool import Pool
from fanfold.drivers.transport import pool_in_use, shared_transport
from tests.drivers.support import KEY, Stub, ask, completion, failure, request_of


def at(url, **settings):
    return OpenAIDriver("m", api_key=KEY, base_url=url, settings=settings)


def certified(authority_file):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(authority_file)
    return context


async def relay(reader, writer, port):
    async def copy(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
    await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer), return_exceptions=True)


@pytest.fixture
def closed_url():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"


@pytest.fixture
async def secure(pool, tmp_path):
    async with Stub(certified(tmp_path / "authority.pem")) as stub:
        stub.authority = str(tmp_path / "authority.pem")
        yield stub


async def test_a_failed_connect_is_known_to_be_free(pool, closed_url):
    error = await failure(at(closed_url))
    assert (error.fault, error.kind, error.unknown) == ("unreachable", "connection", False)
    assert closed_url in str(error)


async def test_a_handshake_that_never_ends_is_a_failed_connect(stub, monkeypatch):
    monkeypatch.setattr("fanfold.drivers.pool.CONNECT_SECONDS", 0.05)
    error = await failure(at(stub.url.replace("http", "https")))
    assert (error.fault, error.unknown) == ("unreachable", False)


@pytest.mark.parametrize(
    "raw",
    [
        b"",
        b"not HTTP\r\n\r\n",
        b"HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n{",
        b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n1\r\n{\r\nzz\r\n",
        b"HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\ncontent-length: 2\r\n\r\n{}",
    ],
)
async def test_a_broken_connection_is_unknown_and_not_tried_again_unseen(stub, raw, monkeypatch):
    monkeypatch.setattr("fanfold.drivers.pool._HANDSHAKE_SECONDS", 0.05)
    stub.send(raw, then_close=True)
    error = await failure(at(stub.url))
    assert (error.fault, error.kind, error.unknown, len(stub.heads)) == ("transient", "connection", True, 1)


def chunked(body, size):
    pieces = [body[at : at + size] for at in range(0, len(body), size)]
    return b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in pieces) + b"0\r\nx-trailer: 1\r\n\r\n"


@pytest.mark.parametrize("size", [5, 3_000_000])
@pytest.mark.parametrize("framing", ["length", "chunked", "interim", "close", "http/1.0"])
@pytest.mark.parametrize("server", ["stub", "secure"])
async def test_a_body_is_read_whole_however_it_is_framed(stub, secure, monkeypatch, server, framing, size):
    server = secure if server == "secure" else stub
    monkeypatch.setenv("SSL_CERT_FILE", secure.authority)
    body, ok = json.dumps(completion({"content": "x" * size})).encode(), b"HTTP/1.1 200 OK\r\n"
    sized = ok + b"content-length: %d\r\n\r\n%b" % (len(body), body)
    closes = framing in ("close", "http/1.0")
    raw = {
        "length": sized,
        "chunked": ok + b"Transfer-Encoding: chunked\r\n\r\n" + chunked(body, size // 3),
        "interim": b"HTTP/1.1 103 Early Hints\r\ncontent-encoding: gzip\r\n\r\n" + sized,
        "close": ok + b"connection: close\r\n\r\n" + body,
        "http/1.0": sized.replace(b"1.1", b"1.0", 1),
    }
    server.send(raw[framing], then_close=closes)

    assert [len((await ask(at(server.url))).content) for _ in range(2)] == [size, size]
    assert server.connections == (2 if closes else 1)


async def test_bytes_after_a_response_are_never_taken_for_the_next_one(stub):
    answers = [json.dumps(completion({"content": text})).encode() for text in ("own", "stray")]
    stub.send(b"".join(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(each), each) for each in answers))
    assert [(await ask(at(stub.url))).content for _ in range(2)] == ["own", "own"]


async def test_endless_headers_are_given_up(stub, monkeypatch):
    monkeypatch.setattr("fanfold.drivers.pool._HANDSHAKE_SECONDS", 0.05)
    stub.send(b"HTTP/1.1 200 OK\r\n" + b"x: y\r\n" * 200_000)
    assert "too long" in str(await failure(at(stub.url)))


async def test_a_header_cannot_hold_another(stub):
    with pytest.raises(httpx.UnsupportedProtocol):
        await shared_transport().handle_async_request(httpx.Request("GET", stub.url, headers={"a": "b\r\nc: d"}))
    assert stub.connections == 0


async def test_an_http_error_that_breaks_off_is_still_free(stub):
    stub.send(b"HTTP/1.1 503 X\r\ncontent-length: 99\r\n\r\n{", then_close=True)
    error = await failure(at(stub.url))
    assert (error.kind, error.unknown) == ("server-error", False)


async def test_a_redirect_is_not_followed(stub):
    async with Stub() as elsewhere:
        stub.answer(b"", 307, {"location": elsewhere.url})
        assert (await failure(at(stub.url))).fault == "account"
        assert elsewhere.connections == 0


async def test_a_connection_is_reused_and_keeps_no_cookies(stub):
    stub.answer(completion(), headers={"set-cookie": "a=b"})
    for _ in range(3):
        await ask(at(stub.url))
    assert stub.connections == 1
    assert "cookie" not in stub.heads[-1]


async def test_connections_are_not_capped(openai, loopback):
    loopback.hold()
    replies = asyncio.gather(*(ask(openai, f"<<{n}>>") for n in range(150)))
    await asyncio.to_thread(loopback.wait_for, in_flight=150)
    loopback.release()
    assert [reply.content for reply in await replies] == [f"<<{n}>>" for n in range(150)]


@pytest.mark.parametrize("raw", [b"", b"HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n{"])
async def test_cancelling_an_attempt_closes_its_connection(stub, raw):
    stub.send(raw)
    attempt = asyncio.create_task(ask(at(stub.url)))
    await stub.received.wait()
    attempt.cancel()
    await stub.hung_up.wait()
    await asyncio.wait([attempt])
    assert attempt.cancelled()


async def test_a_large_request_arrives_whole(openai, loopback):
    await ask(openai, "x" * 3_000_000)
    assert len(loopback.requests()[0].prompt) == 3_000_000


async def test_a_reply_that_is_compressed_unasked_is_read(stub):
    stub.answer(gzip.compress(json.dumps(completion()).encode()), headers={"content-encoding": "gzip"})
    assert (await ask(at(stub.url))).content == "Hi"


async def test_a_response_past_the_size_limit_is_given_up(stub):
    stub.answer(b" " * 3 * 2**20)
    driver = at(stub.url)
    response = await driver.channel.open("GET", "/")
    with pytest.raises(DriverError, match="over 1 MB") as raised:
        async for _ in driver.channel.chunks(response, 2**20):
            pass
    assert raised.value.unknown


async def test_the_last_user_closes_the_pool():
    async with Stub() as stub:
        driver = at(stub.url)
        async with pool_in_use():
            async with pool_in_use(), httpx.AsyncClient(transport=shared_transport()) as client:
                assert (await client.get(stub.url)).json() == completion()
            await driver.close()
            await ask(driver)
            assert stub.connections == 1
        await stub.hung_up.wait()
        assert (await ask(driver)).content == "Hi"
        await driver.close()


async def test_an_unknown_certificate_pauses_the_job_before_the_key_is_sent(secure):
    error = await failure(at(secure.url))
    assert (error.fault, error.unknown, secure.heads) == ("account", False, [])
    assert "SSL_CERT_FILE" in str(error)


async def test_ssl_cert_file_names_an_authority(secure, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", secure.authority)
    assert (await ask(at(secure.url))).content == "Hi"


async def test_a_missing_certificate_file_matters_only_for_https(secure, stub, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent.pem"))
    assert (await ask(at(stub.url))).content == "Hi"
    assert "SSL_CERT_FILE" in str(await failure(at(secure.url)))


async def test_http_goes_through_the_proxy_with_its_password(stub, closed_url, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://me:word@127.0.0.1:{stub.port}")
    await ask(at(closed_url))
    assert stub.heads[0]["line"] == f"POST {closed_url}/chat/completions HTTP/1.1"
    assert stub.heads[0]["proxy-authorization"] == f"Basic {base64.b64encode(b'me:word').decode()}"


async def test_no_proxy_goes_direct(stub, closed_url, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", closed_url)
    monkeypatch.setenv("NO_PROXY", "example.com, 127.0.0.1")
    assert (await ask(at(stub.url))).content == "Hi"


@pytest.mark.parametrize(
    ("host", "listed", "direct"),
    [
        ("127.0.0.1", "10.0.0.0/8, 127.0.0.0/8", True),
        ("127.0.0.1", "10.0.0.0/8,::1,nonsense/99", False),
        *[("[::1]", listed, True) for listed in ("::1", "[::1]", "localhost,::/64")],
        ("[::1]", "127.0.0.0/8", False),
    ],
)
async def test_no_proxy_takes_ranges_and_ipv6_addresses(closed_url, monkeypatch, host, listed, direct):
    monkeypatch.setenv("HTTP_PROXY", closed_url)
    monkeypatch.setenv("NO_PROXY", listed)
    assert (Pool()._find_route(f"http://{host}:8000/v1").proxy is None) == direct


async def test_plain_http_to_a_tls_port_pauses_the_job_and_is_free(secure):
    errors = await asyncio.gather(*(failure(at(secure.url.replace("https", "http"))) for _ in range(5)))
    assert {(error.fault, error.unknown, "https://" in str(error)) for error in errors} == {("account", False, True)}


@pytest.mark.parametrize("transport", ["fanfold", "httpx"])
async def test_tls_to_a_plain_port_pauses_the_job(loopback, transport):
    error = await failure(at(loopback.url.replace("http", "https"), transport=transport))
    assert (error.fault, "must start with http://" in str(error)) == ("account", True)


async def test_the_stock_client_carries_every_kind_of_request(reach, loopback, closed_url, secure, monkeypatch):
    for name in ("openai/m", "bedrock/m"):
        for stream in (False, True):
            assert (await ask(reach(name, transport="httpx"), stream=stream)).content == "<<a>>"
    driver = reach("openai/m", transport="httpx")
    assert await driver.batches.submit([("a", driver.encode(request_of()))], "tag")
    loopback.configure(faults={"drop": 1})
    errors = [
        await failure(each) for each in (driver, *(at(url, transport="httpx") for url in (closed_url, secure.url)))
    ]
    assert [(error.fault, error.unknown) for error in errors] == [
        ("transient", True),
        ("unreachable", False),
        ("account", False),
    ]


async def test_the_stock_client_goes_through_a_socks_proxy(stub, monkeypatch):
    asked = []

    async def socks(reader, writer):
        await reader.readexactly(3)
        writer.write(b"\x05\x00")
        asked.append(await reader.readexactly(10))
        writer.write(b"\x05\x00\x00\x01" + bytes(6))
        await relay(reader, writer, stub.port)

    async with await asyncio.start_server(socks, "127.0.0.1", 0) as proxy:
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        assert (await ask(at(stub.url, transport="httpx"))).content == "Hi"
        await shared_transport("httpx").close_connections()
    assert asked == [b"\x05\x01\x00\x01\x7f\x00\x00\x01" + stub.port.to_bytes(2)]


async def test_the_stock_client_speaks_http2(pool, tmp_path, monkeypatch):
    async def serve(reader, writer):
        connection = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        connection.initiate_connection()
        while data := await reader.read(65536):
            for event in connection.receive_data(data):
                if isinstance(event, h2.events.StreamEnded):
                    connection.send_headers(event.stream_id, [(":status", "200")])
                    connection.send_data(event.stream_id, json.dumps(completion()).encode(), end_stream=True)
            writer.write(connection.data_to_send())
        writer.close()

    context = certified(tmp_path / "authority.pem")
    context.set_alpn_protocols(["h2"])
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=context) as server:
        driver = at(f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}", transport="httpx")
        assert [reply.content for reply in await asyncio.gather(ask(driver), ask(driver))] == ["Hi", "Hi"]
        await shared_transport("httpx").close_connections()


async def test_https_is_tunnelled_so_the_proxy_never_sees_the_key(secure, monkeypatch):
    seen = []

    async def tunnel(reader, writer):
        seen.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await relay(reader, writer, secure.port)

    proxy = await asyncio.start_server(tunnel, "127.0.0.1", 0)
    monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
    monkeypatch.setenv("SSL_CERT_FILE", secure.authority)
    assert (await ask(at(secure.url))).content == "Hi"
    proxy.close()
    assert seen[0].startswith(f"CONNECT 127.0.0.1:{secure.port}".encode())
    assert KEY.encode() not in seen[0]


@pytest.mark.parametrize(("status", "fault"), [(407, "account"), (502, "unreachable")])
async def test_a_proxy_that_refuses_the_tunnel_has_cost_nothing(stub, secure, monkeypatch, status, fault):
    stub.answer(b"", status)
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:word@127.0.0.1:{stub.port}")
    error = await failure(at(secure.url))
    assert (error.fault, error.unknown) == (fault, False)
    assert f"HTTP {status}" in str(error) and "word" not in str(error)


async def test_a_socks_proxy_is_refused_and_not_bypassed(stub, closed_url, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", closed_url.replace("http", "socks5"))
    assert "socks5" in str(await failure(at(stub.url)))
    assert stub.connections == 0


def test_no_heavy_library_is_loaded_until_it_is_needed():
    script = """
import sys
from fanfold.drivers import providers, scripted, transport
from fanfold.core.messages import Reply
from fanfold.core.settings import Settings
from fanfold.core.usage import Usage
settings = Settings(providers={"own": {"base_url": "http://127.0.0.1", "prices": {"input": 1, "output": 1}}})
providers.open_driver("echo", settings)
assert not {"httpx", "httptools"} & sys.modules.keys()
assert providers.open_driver("own/m", settings).cost(Reply(usage=Usage(1, 1)))
assert not {"genai_prices", "mistralrs"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
