"""OpenAI's files and batches."""

import time
import uuid

import orjson
from aiohttp import web

from tests.provider.calls import Refusal, require
from tests.provider.openai_protocol import CHAT, EMBEDDINGS
from tests.provider.responses_protocol import RESPONSES
from tests.provider.wire import json_response, read_json

ENDPOINTS = {"/v1/chat/completions": CHAT, "/v1/embeddings": EMBEDDINGS, "/v1/responses": RESPONSES}
MOST_REQUESTS, MOST_BYTES = 50_000, 200 * 2**20


async def upload_file(batches, request):
    form = await request.post()
    file = form.get("file")
    require(isinstance(file, web.FileField), "'file' is a required property.", "file")
    require(form.get("purpose") == "batch", "Invalid value for 'purpose'.", "purpose")
    require(file.filename.endswith(".jsonl"), "Invalid file format for Batch API. Must be .jsonl", "file")
    content = file.file.read()
    require(0 < len(content) <= MOST_BYTES, "The file is empty or too large.", "file")
    return json_response(_store(batches, f"file-{uuid.uuid4().hex}", file.filename, "batch", content))


async def show_file(batches, request):
    return json_response(_file(batches, request.match_info["id"])[0])


async def file_content(batches, request):
    return web.Response(body=_file(batches, request.match_info["id"])[1], content_type="application/octet-stream")


async def delete_file(batches, request):
    file_id = _file(batches, request.match_info["id"])[0]["id"]
    del batches.files[file_id]
    return json_response({"id": file_id, "object": "file", "deleted": True})


async def create(batches, request):
    body = await read_json(request)
    require(isinstance(body, dict), "The body must be a JSON object.")
    require(body.get("endpoint") in ENDPOINTS, "Invalid value for 'endpoint'.", "endpoint")
    require(body.get("completion_window") == "24h", "'completion_window' must be '24h'.", "completion_window")
    metadata = body.get("metadata") or {}
    fits = all(len(name) <= 64 and isinstance(value, str) and len(value) <= 512 for name, value in metadata.items())
    require(fits and len(metadata) <= 16, "'metadata' takes up to 16 short strings.", "metadata")
    content = _file(batches, body.get("input_file_id"))[1]
    requests, errors = _read_lines(content, body["endpoint"], batches.account.behaviour.batch_limit or MOST_REQUESTS)
    if not batches.has_room("openai", len(requests)):
        full = {"code": "token_limit_exceeded", "message": "Enqueued token limit reached. Try again later."}
        if batches.account.behaviour.batch_queue_refuses:
            raise Refusal(400, full["message"], code=full["code"])
        errors.append(full)
    details = {name: body.get(name) for name in ("endpoint", "input_file_id", "completion_window", "metadata")}
    batch = batches.create("batch", ENDPOINTS[body["endpoint"]], request.headers, requests, details)
    shown = {**_show(batches, batch), "status": "validating"}
    if errors:
        # A bad file is accepted at first, and the batch then fails as a whole.
        batch.state, batch.ended_at = "failed", time.time()
        details["errors"] = {"object": "list", "data": errors}
    await batches.creation_open.wait()
    return json_response(shown)


async def show(batches, request):
    return json_response(_show(batches, batches.find("openai", request.match_info["id"])))


async def list_all(batches, request):
    page, more = batches.page("openai", request.query.get("after"), int(request.query.get("limit", 20)))
    ends = {"first_id": page[0].id if page else None, "last_id": page[-1].id if page else None}
    return json_response({"object": "list", "data": [_show(batches, one) for one in page], "has_more": more, **ends})


async def cancel(batches, request):
    batch = batches.find("openai", request.match_info["id"])
    shown = {**_show(batches, batch), "status": "cancelling"}
    batches.cancel(batch)
    return json_response(shown)


def _store(batches, file_id, name, purpose, content):
    shown = {"id": file_id, "object": "file", "bytes": len(content), "created_at": int(time.time())}
    shown |= {"filename": name, "purpose": purpose, "status": "processed"}
    batches.files[file_id] = shown, content
    return shown


def _file(batches, file_id):
    if file_id not in batches.files:
        raise Refusal(404, f"No such File object: {file_id}")
    return batches.files[file_id]


def _read_lines(content, endpoint, most):
    requests, errors, model = {}, [], None
    for number, text in enumerate(content.splitlines(), 1):
        try:
            line = orjson.loads(text)
        except orjson.JSONDecodeError:
            line = None
        match line:
            case {"custom_id": str(custom_id), "method": "POST", "url": url, "body": dict(body)}:
                model = model or body.get("model")
                problems = {
                    "duplicate_custom_id": custom_id in requests,
                    "mismatched_endpoint": url != endpoint,
                    "mismatched_model": body.get("model") != model,
                    "request_limit_exceeded": number == most + 1,
                }
                requests[custom_id] = body
            case _:
                problems = {"invalid_json_line": True}
        for code in filter(problems.get, problems):
            errors.append({"code": code, "message": code.replace("_", " ").capitalize() + ".", "line": number})
    return requests, errors


def _result_line(number, custom_id, outcome, status, body):
    line = {"id": f"batch_req_{number}", "custom_id": custom_id, "response": None, "error": None}
    if status:
        line["response"] = {"status_code": status, "request_id": f"req_{number}", "body": body}
    else:
        code = "batch_expired" if outcome == "expired" else "batch_cancelled"
        line["error"] = {"code": code, "message": "This request was not run before the batch ended."}
    return orjson.dumps(line) + b"\n"


def _write_results(batches, batch):
    for name, succeeded in (("output_file_id", True), ("error_file_id", False)):
        lines = [_result_line(n, *one) for n, one in enumerate(batch.results) if (one[1] == "succeeded") == succeeded]
        if lines and name not in batch.details:
            batch.details[name] = file_id = f"file-{batch.id}-{name[:3]}"
            _store(batches, file_id, f"{file_id}.jsonl", "batch_output", b"".join(lines))


def _show(batches, batch):
    _write_results(batches, batch)
    outcomes = [result[1] for result in batch.results]
    ended = "expired" if "expired" in outcomes else "completed"
    status = {"running": "in_progress", "ended": ended}.get(batch.state, batch.state)
    completed = outcomes.count("succeeded")
    return {
        "id": batch.id,
        "object": "batch",
        "status": status,
        "created_at": int(batch.created_at),
        "expires_at": int(batch.created_at) + 86_400,
        f"{status}_at": int(batch.ended_at or batch.created_at),
        "request_counts": {"total": len(batch.requests), "completed": completed, "failed": len(outcomes) - completed},
        **dict.fromkeys(("output_file_id", "error_file_id", "errors")),
        **batch.details,
    }


ROUTES = [
    ("POST", "/v1/files", upload_file),
    ("GET", "/v1/files/{id}", show_file),
    ("DELETE", "/v1/files/{id}", delete_file),
    ("GET", "/v1/files/{id}/content", file_content),
    ("POST", "/v1/batches", create),
    ("GET", "/v1/batches", list_all),
    ("GET", "/v1/batches/{id}", show),
    ("POST", "/v1/batches/{id}/cancel", cancel),
]
