"""JSON in and out of HTTP."""

import orjson
from aiohttp import web


async def read_json(request):
    """The body, or None if it is not JSON."""
    try:
        return orjson.loads(await request.read())
    except orjson.JSONDecodeError:
        return None


def json_response(data, status=200, headers=None):
    body = orjson.dumps(data, option=orjson.OPT_NON_STR_KEYS)
    return web.Response(body=body, status=status, headers=headers, content_type="application/json")


def error_response(protocol, refusal, headers=None):
    status, body = protocol.error(refusal)
    return json_response(body, status, {**(headers or {}), **protocol.error_headers(refusal), **refusal.headers})
