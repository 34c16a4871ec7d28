"""vanillaFetchAgent."""

from __future__ import annotations

import asyncio
import re
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import quote_plus, urlencode, urlsplit, urlunsplit

from fanfold.core import values
from fanfold.core.codec import UNDEFINED
from fanfold.core.errors import NodeError
from fanfold.core.values import as_object, is_truthy, or_default, to_text
from fanfold.drivers.transport import pool_in_use, shared_transport
from fanfold.graph.limits import MAX_TEXT
from fanfold.graph.plain import plain
from fanfold.graph.registry import bad_input, built_in
from fanfold.graph.secrets import conceal, reveal
from fanfold.graph.task import Task

if TYPE_CHECKING:
    import httpx

    from fanfold.engine.run.context import Run

FETCH_SECONDS = 300
MAX_REDIRECTS = 20
_METHODS = ("GET", "HEAD", "POST", "OPTIONS", "PUT", "DELETE", "PATCH")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
# These frame the request or choose the server behind an address, so they are not a graph's to set.
_OWN_HEADERS = ("host", "content-length", "transfer-encoding", "connection", "upgrade", "accept-encoding")


@built_in("vanillaFetchAgent")
async def fetch(run: Run, task: Task) -> Any:
    asked = {**task.params, **task.inputs}
    asked["headers"] = {**as_object(task.param("headers")), **as_object(task.input("headers"))}
    request = _request(asked)
    if is_truthy(task.param("debug")):
        return request
    kind = or_default(task.param("type"), "json")
    if kind not in ("json", "text"):
        raise bad_input("the param 'type' must be json or text.")
    send = partial(_send, run, asked, task.program.secrets(run), kind, is_truthy(task.param("supressError")))
    response = await run.step("fetch", send, request=[request, kind])
    if "onError" in response or task.param("flatResponse") is False:
        return response
    return response["data"]


def _request(asked: dict[str, Any]) -> dict[str, Any]:
    url, body, method = asked.get("url"), asked.get("body"), asked.get("method")
    if not url or not isinstance(url, str):
        raise bad_input("the agent needs a 'url'.")
    has_body = is_truthy(body)
    method = to_text(method).upper() if is_truthy(method) else "POST" if has_body else "GET"
    if method not in _METHODS:
        raise bad_input(f"'method' must be one of {', '.join(_METHODS)}.")
    if (method in ("POST", "PUT", "PATCH") and not has_body) or (method in ("GET", "HEAD") and has_body):
        raise bad_input(f"the method {method} {'cannot have' if has_body else 'needs'} a 'body'.")
    return {
        "url": _with_query(url.strip(), asked.get("queryParams")),
        "method": method,
        "headers": asked["headers"] | ({"Content-Type": "application/json"} if has_body else {}),
        "body": values.to_json_text(body, indent=False) if has_body else UNDEFINED,
    }


def _with_query(url: str, query: Any) -> str:
    try:
        parts = urlsplit(url)
        if isinstance(query, str) and query:
            parts = parts._replace(query=quote_plus(query.removeprefix("?"), safe="=&%+"))
        elif is_truthy(query):
            pairs = query if isinstance(query, list) else as_object(query).items()
            parts = parts._replace(query=urlencode([(to_text(name), to_text(value)) for name, value in pairs]))
    except (ValueError, TypeError):
        raise bad_input("'url' is not a valid URL, or 'queryParams' is not an object of names and values.") from None
    return urlunsplit(parts._replace(path=parts.path or "/"))


def _headers(written: dict[str, Any]) -> dict[str, str]:
    headers = {"user-agent": "fanfold", "accept-encoding": "identity"}
    for name, value in written.items():
        text = to_text(value).strip()
        if not _HEADER_NAME.fullmatch(name) or not (text.isascii() and text.isprintable()):
            raise bad_input(f"the header {name[:80]!r} has a line break or another character that headers cannot hold.")
        if name.lower() not in _OWN_HEADERS:
            headers[name.lower()] = text
    return headers


async def _send(run: Run, asked: dict[str, Any], secrets: dict[str, str], kind: str, suppress: bool) -> dict[str, Any]:
    status, text = await _exchange(run, _request(reveal(asked, secrets)))
    text = conceal(text, secrets)
    succeeded = 200 <= status < 300
    if not succeeded and not suppress:
        raise NodeError(f"HTTP error: {status}", kind="fetch")
    try:
        data = plain(values.parse_json(text)) if kind == "json" else text
    except ValueError as error:
        if succeeded:
            raise NodeError(f"the response is not JSON: {error}. For text, set type: text.", kind="invalid") from None
        data = text
    if succeeded:
        return {"data": data}
    return {"onError": {"message": f"HTTP error: {status}", "status": status, "error": data}}


async def _exchange(run: Run, request: dict[str, Any]) -> tuple[int, str]:
    """No message repeats the URL, which may hold a key."""
    import httpx

    try:
        async with asyncio.timeout(FETCH_SECONDS), pool_in_use():
            client = httpx.AsyncClient(transport=shared_transport())
            sent = client.build_request(
                request["method"], request["url"], headers=_headers(request["headers"]), content=request["body"] or None
            )
            for _ in range(MAX_REDIRECTS + 1):
                _check_host(run, sent.url)
                response = await client.send(sent, stream=True)
                try:
                    if response.next_request is None:
                        return response.status_code, await _read(response)
                finally:
                    await response.aclose()
                sent = response.next_request
    except TimeoutError:
        raise NodeError(f"the fetch took more than {FETCH_SECONDS} s, which is the limit.", kind="timeout") from None
    except (httpx.InvalidURL, UnicodeError):
        raise bad_input("'url', or where it redirects to, is not a valid URL.") from None
    except httpx.HTTPError as error:
        raise NodeError(f"the fetch failed: {error}.", kind="fetch") from None
    raise NodeError(f"the fetch was redirected more than {MAX_REDIRECTS} times.", kind="fetch")


def _check_host(run: Run, url: httpx.URL) -> None:
    if url.scheme not in ("http", "https") or not url.host:
        raise bad_input("'url' must start with http:// or https://.")
    if not run.confined:
        return
    host = f"[{url.host}]" if ":" in url.host else url.host
    port = url.port or (443 if url.scheme == "https" else 80)
    for allowed_host in map(str.lower, run.settings.fetch_hosts):
        name = allowed_host.removesuffix(f":{port}")
        if name in (host, url.host) or (name.startswith("*.") and host.endswith(name[1:])):
            return
    raise NodeError(
        f"fetching from {host}:{port} is not allowed here. Add the host to fetch_hosts in the settings of the workers.",
        kind="forbidden",
    )


async def _read(response: httpx.Response) -> str:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > MAX_TEXT:
            raise NodeError(f"the response has more than {MAX_TEXT:,} bytes, which is the limit.", kind="limit")
    return body.decode(response.encoding or "utf-8", "replace").removeprefix("\ufeff")
