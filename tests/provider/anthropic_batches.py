"""Anthropic's message batches."""

import re
from collections import Counter

import orjson
from aiohttp import web

from tests.provider.anthropic_protocol import MESSAGES, timestamp
from tests.provider.calls import Refusal, objects, require
from tests.provider.wire import json_response, read_json

CUSTOM_ID = re.compile(r"[a-zA-Z0-9_-]{1,64}")
MOST_REQUESTS = 100_000


async def create(batches, request):
    body = await read_json(request)
    require(isinstance(body, dict) and body.keys() == {"requests"}, "The body must hold 'requests' and nothing else.")
    requests = {}
    for item in objects(body["requests"], "requests"):
        custom_id = item.get("custom_id")
        require(isinstance(custom_id, str) and CUSTOM_ID.fullmatch(custom_id), f"custom_id: {custom_id!r} is invalid")
        require(custom_id not in requests, f"custom_id: {custom_id!r} is not unique")
        require(isinstance(item.get("params"), dict), "params: Field required")
        requests[custom_id] = item["params"]
    most = batches.account.behaviour.batch_limit or MOST_REQUESTS
    require(0 < len(requests) <= most, f"requests: a batch holds from 1 to {most}")
    if not batches.has_room("anthropic", len(requests)):
        raise Refusal(429, "This would exceed your organization's limit of batch requests in the processing queue.")
    shown = _show(batches.create("msgbatch", MESSAGES, request.headers, requests, {}), request)
    await batches.creation_open.wait()
    return json_response(shown)


async def show(batches, request):
    return json_response(_show(batches.find("anthropic", request.match_info["id"]), request))


async def list_all(batches, request):
    page, more = batches.page("anthropic", request.query.get("after_id"), int(request.query.get("limit", 20)))
    ends = {"first_id": page[0].id if page else None, "last_id": page[-1].id if page else None}
    return json_response({"data": [_show(batch, request) for batch in page], "has_more": more, **ends})


async def cancel(batches, request):
    batch = batches.find("anthropic", request.match_info["id"])
    shown = {**_show(batch, request), "processing_status": "canceling"}
    batches.cancel(batch)
    return json_response({**shown, "cancel_initiated_at": timestamp(batch.ended_at)})


async def delete(batches, request):
    batch = batches.find("anthropic", request.match_info["id"])
    require(batch.state != "running", "A batch can be deleted only once it has ended.")
    batch.deleted = True
    return json_response({"id": batch.id, "type": "message_batch_deleted"})


async def results(batches, request):
    batch = batches.find("anthropic", request.match_info["id"])
    require(batch.state != "running", "The batch has not ended, so it has no results yet.")
    lines = []
    for custom_id, outcome, _, body in batch.results:
        content = {"succeeded": {"message": body}, "errored": {"error": body}}.get(outcome, {})
        lines.append(orjson.dumps({"custom_id": custom_id, "result": {"type": outcome, **content}}) + b"\n")
    return web.Response(body=b"".join(lines), content_type="application/x-jsonl")


def _show(batch, request):
    running, outcomes = batch.state == "running", Counter(result[1] for result in batch.results)
    return {
        "id": batch.id,
        "type": "message_batch",
        "processing_status": "in_progress" if running else "ended",
        "request_counts": {
            "processing": len(batch.requests) if running else 0,
            **{outcome: outcomes[outcome] for outcome in ("succeeded", "errored", "canceled", "expired")},
        },
        "created_at": timestamp(batch.created_at),
        "expires_at": timestamp(batch.created_at + 86_400),
        "ended_at": None if running else timestamp(batch.ended_at),
        "cancel_initiated_at": timestamp(batch.ended_at) if batch.state == "cancelled" else None,
        "archived_at": None,
        "results_url": None if running else f"http://{request.host}/v1/messages/batches/{batch.id}/results",
    }


ROUTES = [
    ("POST", "/v1/messages/batches", create),
    ("GET", "/v1/messages/batches", list_all),
    ("GET", "/v1/messages/batches/{id}", show),
    ("DELETE", "/v1/messages/batches/{id}", delete),
    ("POST", "/v1/messages/batches/{id}/cancel", cancel),
    ("GET", "/v1/messages/batches/{id}/results", results),
]
