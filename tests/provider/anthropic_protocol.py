"""Anthropic's messages: what is accepted, and how replies and errors look."""

import hashlib
import math
import re
import time
from datetime import UTC, datetime

import orjson

from tests.provider import schemas
from tests.provider.calls import (
    TOKENS_PER_ATTACHMENT,
    Call,
    Protocol,
    Refusal,
    count_tokens,
    is_count,
    objects,
    pieces,
    require,
)

CURRENT_VERSION, EARLIER_VERSION = "2026-10-21", "2023-06-01"
FIELDS = {
    *("model", "messages", "max_tokens", "system", "metadata", "stop_sequences", "stream", "thinking", "tools"),
    *("tool_choice", "output_config", "service_tier", "cache_control", "container", "inference_geo", "speed"),
    "diagnostics",
}
SAMPLING = {"temperature", "top_p", "top_k"}
NAME = re.compile(r"[A-Za-z0-9_-]{1,128}")
STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}
ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
ERRORS = {
    "no_credit": (400, "Your credit balance is too low to access the Anthropic API."),
    "context_length": (400, "prompt is too long"),
}


def timestamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Messages(Protocol):
    name = "anthropic"
    request_id_header = "request-id"
    server_errors = (500, 529)

    def key(self, headers):
        return headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")

    def check_headers(self, headers):
        version = headers.get("anthropic-version")
        require(version, "anthropic-version: header is required")
        require(version in (CURRENT_VERSION, EARLIER_VERSION), f"anthropic-version: {version!r} is not a valid version")

    def read(self, body, headers, strict):
        require(is_count(body.get("max_tokens")), "max_tokens: Field required, as an integer from 1")
        require(objects(body.get("messages"), "messages"), "messages: at least one message is required")
        if strict:
            unknown = body.keys() - FIELDS - (SAMPLING if headers["anthropic-version"] == EARLIER_VERSION else set())
            require(not unknown, f"{', '.join(sorted(unknown))}: Extra inputs are not permitted")
        check_for_claude(body["model"], body, body["max_tokens"])
        call = Call(body["model"], [], cap=body["max_tokens"], writes_cache=True)
        _read_messages(body, call)
        if body.get("tools"):
            _read_tools(body, call, strict)
        if form := (body.get("output_config") or {}).get("format"):
            call.schema = form.get("schema")
            require(
                form.get("type") == "json_schema" and isinstance(call.schema, dict), "output_config.format: invalid"
            )
            if strict:
                require(form.keys() == {"type", "schema"}, "output_config.format: Extra inputs are not permitted")
                schemas.check_for_anthropic(call.schema)
            call.other_tokens += count_tokens(orjson.dumps(call.schema))
        return call

    def limited_tokens(self, call, usage):
        return usage.input + usage.cache_write + usage.output

    def limit_headers(self, unit, limit, remaining, reset):
        return {
            f"anthropic-ratelimit-{unit}-limit": str(limit),
            f"anthropic-ratelimit-{unit}-remaining": str(remaining),
            f"anthropic-ratelimit-{unit}-reset": timestamp(math.ceil(time.time() + reset)),
        }

    def wait_headers(self, seconds):
        return {"retry-after": str(math.ceil(seconds))}

    def error(self, refusal):
        """The status and the body."""
        status, message = ERRORS.get(refusal.kind, (refusal.status, refusal.message))
        kind = ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        details = {"details": {"error_code": refusal.code}} if refusal.code else {}
        return status, {"type": "error", "error": {"type": kind, "message": message, **details}, "request_id": "req_0"}

    def response(self, verdict, body, batched=False):
        reply, content = verdict.reply, []
        if reply.thinking:
            content.append({"type": "thinking", "thinking": reply.thinking, "signature": _signature(reply.thinking)})
        if reply.text:
            content.append({"type": "text", "text": reply.text})
        for call in reply.tool_calls:
            content.append(
                {"type": "tool_use", "id": f"toolu_{call['id']}", "name": call["name"], "input": call["arguments"]}
            )
        usage = reply.usage
        return {
            "id": f"msg_{verdict.number}",
            "type": "message",
            "role": "assistant",
            "model": verdict.call.model,
            "content": content,
            "stop_reason": STOP_REASONS.get(reply.finish, reply.finish),
            "stop_sequence": None,
            "stop_details": {"type": "refusal", "category": "cyber"} if reply.finish == "content_filter" else None,
            "usage": {
                "input_tokens": usage.input,
                "cache_read_input_tokens": usage.cache_read,
                "cache_creation_input_tokens": usage.cache_write,
                "cache_creation": {"ephemeral_5m_input_tokens": usage.cache_write, "ephemeral_1h_input_tokens": 0},
                "output_tokens": usage.output,
                "output_tokens_details": {"thinking_tokens": usage.reasoning},
                "service_tier": "batch" if batched else "standard",
            },
        }

    def events(self, verdict, body):
        message = self.response(verdict, body)
        usage = message.pop("usage")
        stop = {name: message[name] for name in ("stop_reason", "stop_sequence", "stop_details")}
        opening = {**message, **dict.fromkeys(stop), "content": []}
        closing = {"type": "message_delta", "delta": stop}
        if verdict.fault != "no_usage":
            opening["usage"] = {**usage, "output_tokens": 1, "output_tokens_details": None}
            closing["usage"] = {name: count for name, count in usage.items() if "_tokens" in name}
        events = [{"type": "message_start", "message": opening}, {"type": "ping"}]
        for index, block in enumerate(message["content"]):
            start, deltas = _split_block(block)
            events.append({"type": "content_block_start", "index": index, "content_block": start})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        if verdict.fault == "stream_error":
            events = [*events[:4], self.error(Refusal(529, "Overloaded"))[1]]
        else:
            events += [closing, {"type": "message_stop"}]
        return [b"event: %b\ndata: %b\n\n" % (event["type"].encode(), orjson.dumps(event)) for event in events]


class MessagesOnVertex(Messages):
    name = "vertex"

    def check_headers(self, headers):
        require("x-api-key" not in headers, "API keys are not supported by this API.")

    def read(self, body, headers, strict):
        version = body.pop("anthropic_version", None)
        require(version in ("vertex-2023-10-16", CURRENT_VERSION), "anthropic_version: Field required")
        return super().read(body, {"anthropic-version": EARLIER_VERSION}, strict)


def check_for_claude(model, fields, cap):
    """What two generations of Claude refuse."""
    thinking = fields.get("thinking") or {}
    if "claude-sonnet-5-5" in model:
        require(not SAMPLING & fields.keys(), "`temperature` is deprecated for this model.")
        kind = thinking.get("type", "adaptive")
        require(kind == "adaptive", f'"thinking.type.{kind}" is not supported for this model.')
    elif "claude-haiku-4-5" in model:
        require(thinking.get("type") != "adaptive", "adaptive thinking is not supported on this model")
        require(thinking.get("budget_tokens", 1024) >= 1024, "thinking.budget_tokens: must be 1024 or more")
        require(thinking.get("budget_tokens", 0) < cap, "`max_tokens` must be greater than `thinking.budget_tokens`")


def _split_block(block):
    if block["type"] == "text":
        return {**block, "text": ""}, [{"type": "text_delta", "text": piece} for piece in pieces(block["text"])]
    if block["type"] == "thinking":
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(block["thinking"])]
        signature = {"type": "signature_delta", "signature": block["signature"]}
        return {**block, "thinking": "", "signature": ""}, [*deltas, signature]
    text = orjson.dumps(block["input"]).decode()
    return {**block, "input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in pieces(text)]


def _signature(thinking):
    return hashlib.sha256(thinking.encode()).hexdigest()[:24]


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else objects(content, "content")


def _read_messages(body, call):
    for message in body["messages"]:
        require(message.get("role") in ("user", "assistant"), f"messages: Unexpected role {message.get('role')!r}")
        require(message.keys() == {"role", "content"}, "messages: a message has only 'role' and 'content'")
        require(message["content"], "messages: all messages must have non-empty content")
    system = [{"content": body["system"]}] if body.get("system") else []
    unanswered, breakpoints = set(), 0
    for message in (*system, *body["messages"]):
        blocks, texts = _blocks(message["content"]), []
        for block in blocks:
            require("role" in message or block.get("type") == "text", "system: only text blocks are allowed")
            texts.append(_read_block(block, call))
            if block.get("cache_control"):
                breakpoints += 1
                call.cacheable = "".join((*call.texts, *texts))
        answered = {block.get("tool_use_id") for block in blocks if block["type"] == "tool_result"}
        require(answered == unanswered, "messages: each tool_use needs its tool_result in the very next message")
        unanswered = {block["id"] for block in blocks if block["type"] == "tool_use"}
        call.texts.append("\n".join(filter(None, texts)))
    require(not unanswered, "messages: each tool_use needs its tool_result in the very next message")
    require(breakpoints <= 4, "A maximum of 4 blocks with cache_control may be provided.")


def _read_block(block, call):
    match block.get("type"):
        case "text":
            text = block.get("text")
            require(isinstance(text, str) and text.strip(), "messages: text blocks must contain non-whitespace text")
            return text
        case "tool_result":
            text = "\n".join(_read_block(inner, call) for inner in _blocks(block.get("content") or []))
            call.tool_results.append(text)
            return text
        case "tool_use":
            require(NAME.fullmatch(block.get("id", "")) and block.get("name"), "tool_use: needs a valid id and name")
            require(isinstance(block.get("input"), dict), "tool_use.input: Input should be a valid dictionary")
            call.other_tokens += count_tokens(orjson.dumps(block["input"]))
        case "image" | "document":
            require(isinstance(block.get("source"), dict) and "type" in block["source"], "source: Field required")
            call.other_tokens += TOKENS_PER_ATTACHMENT
        case "thinking":
            require(block.get("signature") == _signature(block.get("thinking", "")), "Invalid signature in thinking")
        case other:
            require(other == "redacted_thinking", f"messages: unexpected block type {other!r}")
    return ""


def _read_tools(body, call, strict):
    choice = body.get("tool_choice") or {"type": "auto"}
    require(isinstance(choice, dict) and choice.get("type") in ("auto", "any", "tool", "none"), "tool_choice: invalid")
    for tool in objects(body["tools"], "tools"):
        require(NAME.fullmatch(tool.get("name", "")), "tools: invalid or missing name")
        require((tool.get("input_schema") or {}).get("type") == "object", "tools: input_schema must be of type object")
        if strict and tool.get("strict"):
            schemas.check_for_anthropic(tool["input_schema"])
        if choice["type"] != "none":
            call.tools.append(tool["name"])
    call.other_tokens += count_tokens(orjson.dumps(body["tools"]))


MESSAGES, MESSAGES_ON_VERTEX = Messages(), MessagesOnVertex()
