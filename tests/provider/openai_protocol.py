"""OpenAI's chat completions and embeddings: what is accepted, and how replies and errors look."""

import base64
import math
import re
import struct
import time

import orjson

from tests.provider import schemas
from tests.provider.calls import (
    TOKENS_PER_ATTACHMENT,
    Call,
    Protocol,
    Refusal,
    count_tokens,
    is_count,
    likelihoods,
    objects,
    pieces,
    require,
    vector_of,
)

FIELDS = {
    *("model", "messages", "audio", "frequency_penalty", "function_call", "functions", "logit_bias", "logprobs"),
    *("max_completion_tokens", "max_tokens", "metadata", "modalities", "n", "parallel_tool_calls", "prediction"),
    *("presence_penalty", "prompt_cache_key", "prompt_cache_retention", "reasoning_effort", "response_format"),
    *("safety_identifier", "seed", "service_tier", "stop", "store", "stream", "stream_options", "temperature"),
    *("tool_choice", "tools", "top_logprobs", "top_p", "user", "verbosity", "web_search_options"),
    *("moderation", "prompt_cache_options"),
}
ROLES = ("system", "developer", "user", "assistant", "tool")
NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
REASONING_MODEL = re.compile(r"o\d|gpt-[5-9]")
NEWER_MODEL = re.compile(r"gpt-(5\.[6-9]|[6-9])")
ERRORS = {
    "wrong_key": (401, "invalid_request_error", "invalid_api_key", None),
    "wrong_model": (404, "invalid_request_error", "model_not_found", None),
    "no_credit": (429, "insufficient_quota", "insufficient_quota", "You exceeded your current quota."),
    "context_length": (400, "invalid_request_error", "context_length_exceeded", "Over the maximum context length."),
}


class Chat(Protocol):
    name = "openai"
    server_errors = (500, 502, 503)

    def key(self, headers):
        return headers.get("authorization", "").removeprefix("Bearer ") or headers.get("api-key", "")

    def read(self, body, headers, strict):
        messages = objects(body.get("messages"), "messages")
        require(messages, "'messages' must not be empty.", "messages")
        call = Call(body["model"], [], cap=body.get("max_completion_tokens", body.get("max_tokens")))
        require(call.cap is None or is_count(call.cap), "The output cap must be an integer from 1.", "max_tokens")
        if strict:
            _check_options(body)
        _read_messages(messages, call)
        if messages[0]["role"] in ("system", "developer"):
            call.cacheable = call.texts[0]
        if NEWER_MODEL.match(call.model):
            read_cache_marks(body, [message.get("content") for message in messages], call)
        if body.get("tools") is not None:
            _read_tools(body, call, strict)
        if body.get("response_format") is not None:
            _read_format(body["response_format"], call, strict)
        return call

    def limited_tokens(self, call, usage):
        return max(usage.prompt, call.cap or 0)

    def limit_headers(self, unit, limit, remaining, reset):
        return {
            f"x-ratelimit-limit-{unit}": str(limit),
            f"x-ratelimit-remaining-{unit}": str(remaining),
            f"x-ratelimit-reset-{unit}": f"{round(reset * 1000)}ms" if reset < 1 else f"{round(reset, 3):g}s",
        }

    def wait_headers(self, seconds):
        return {"retry-after": str(math.ceil(seconds)), "retry-after-ms": str(math.ceil(seconds * 1000))}

    def error(self, refusal):
        """The status and the body."""
        if refusal.kind in ERRORS:
            status, kind, code, message = ERRORS[refusal.kind]
        elif refusal.status == 429:
            status, kind, code, message = 429, refusal.kind or "requests", "rate_limit_exceeded", None
        else:
            kind = "server_error" if refusal.status >= 500 else "invalid_request_error"
            status, code, message = refusal.status, None, None
        error = {"message": message or refusal.message, "type": kind, "param": refusal.param}
        return status, {"error": {**error, "code": refusal.code or code}}

    def response(self, verdict, body, batched=False):
        reply = verdict.reply
        message = {"role": "assistant", "content": reply.text, "refusal": None, "annotations": []}
        if reply.tool_calls:
            message |= {"content": reply.text or None, "tool_calls": _tool_calls(reply)}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": reply.finish}
        if body.get("logprobs"):
            choice["logprobs"] = {"content": logprobs(reply, body), "refusal": None}
        return {**_envelope(verdict, "chat.completion"), "choices": [choice], "usage": _usage(reply.usage)}

    def events(self, verdict, body):
        reply, envelope = verdict.reply, _envelope(verdict, "chat.completion.chunk")
        deltas = [{"role": "assistant", "content": ""}, *({"content": piece} for piece in pieces(reply.text))]
        for index, tool_call in enumerate(_tool_calls(reply)):
            function = tool_call["function"]
            deltas.append({"tool_calls": [{**tool_call, "index": index, "function": {**function, "arguments": ""}}]})
            for piece in pieces(function["arguments"]):
                deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
        chunks = [{**envelope, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
        if body.get("logprobs"):
            tokens = logprobs(reply, body)
            for chunk, some in ((chunks[0], tokens[:1]), (chunks[-1], tokens[1:])):
                chunk["choices"][0]["logprobs"] = {"content": some, "refusal": None}
        if verdict.fault == "stream_error":
            return [_event(chunk) for chunk in (*chunks[:2], self.error(Refusal(500, "The stream broke."))[1])]
        chunks.append({**envelope, "choices": [{"index": 0, "delta": {}, "finish_reason": reply.finish}]})
        if (body.get("stream_options") or {}).get("include_usage") and verdict.fault != "no_usage":
            chunks = [{**chunk, "usage": None} for chunk in chunks]
            chunks.append({**envelope, "choices": [], "usage": _usage(reply.usage)})
        return [*map(_event, chunks), b"data: [DONE]\n\n"]


class Embeddings(Chat):
    def read(self, body, headers, strict):
        texts = [body["input"]] if isinstance(body.get("input"), str) else body.get("input")
        require(isinstance(texts, list) and 0 < len(texts) <= 2048, "'input' must hold 1 to 2048 texts.", "input")
        require(all(isinstance(text, str) and text for text in texts), "'input' cannot hold an empty text.", "input")
        require(is_count(body.get("dimensions", 8)) and not body.get("stream"), "Invalid embedding options.")
        return Call(body["model"], texts, generates=False)

    def response(self, verdict, body, batched=False):
        data = []
        for index, text in enumerate(verdict.call.texts):
            vector = vector_of(text, body.get("dimensions"))
            if body.get("encoding_format") == "base64":
                vector = base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
            data.append({"object": "embedding", "index": index, "embedding": vector})
        tokens = verdict.reply.usage.prompt
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return {"object": "list", "data": data, "model": verdict.call.model, "usage": usage}


def _check_options(body):
    if unknown := body.keys() - FIELDS:
        raise Refusal(400, f"Unknown parameter: '{min(unknown)}'.", code="unknown_parameter", param=min(unknown))
    require("max_tokens" not in body or "max_completion_tokens" not in body, "Give only one output cap.", "max_tokens")
    require(body.get("stream") or not body.get("stream_options"), "'stream_options' needs 'stream'.", "stream_options")
    require(body.get("tools") or not body.get("tool_choice"), "'tool_choice' needs 'tools'.", "tool_choice")
    temperature = body.get("temperature") or 0
    require(isinstance(temperature, int | float) and 0 <= temperature <= 2, "Must be from 0 to 2.", "temperature")
    if body.get("tools") and NEWER_MODEL.match(body["model"]) and body.get("reasoning_effort") != "none":
        message = "Function tools with reasoning_effort are not supported in /v1/chat/completions. Use /v1/responses."
        raise Refusal(400, message, param="reasoning_effort")
    if "max_tokens" in body and REASONING_MODEL.match(body["model"]):
        message = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
        raise Refusal(400, message, code="unsupported_parameter", param="max_tokens")


def _read_messages(messages, call):
    unanswered = set()
    for message in messages:
        role, tool_calls = message.get("role"), objects(message.get("tool_calls") or [], "tool_calls")
        require(role in ROLES, f"Invalid role: {role!r}.", "messages")
        text = "" if tool_calls and message.get("content") is None else _read_content(message, call)
        if role == "tool":
            require(message.get("tool_call_id") in unanswered, "A tool message must answer a preceding tool call.")
            unanswered.remove(message["tool_call_id"])
            call.tool_results.append(text)
        else:
            require(not unanswered, f"These tool calls have no tool message: {sorted(unanswered)}.")
        for tool_call in tool_calls:
            arguments = tool_call.get("function", {}).get("arguments")
            require(tool_call.get("id") and tool_call.get("type") == "function", "A tool call needs 'id' and 'type'.")
            require(isinstance(arguments, str), "A tool call's 'arguments' must be a string.")
            unanswered.add(tool_call["id"])
            call.other_tokens += count_tokens(arguments)
        call.texts.append(text)
    require(not unanswered, f"These tool calls have no tool message: {sorted(unanswered)}.")


def read_cache_marks(body, contents, call):
    """Newer models charge for writing to the cache: the whole prompt, unless only marked prefixes are asked for."""
    texts, marked = [], []
    for content in contents:
        for part in [{"text": content}] if isinstance(content, str) else content or ():
            texts.append(part.get("text", ""))
            marked = texts.copy() if "prompt_cache_breakpoint" in part else marked
    is_explicit = body.get("prompt_cache_options", {}).get("mode") == "explicit"
    call.cacheable, call.writes_cache = "".join(marked if is_explicit else texts), True


def _read_content(message, call):
    content = message.get("content")
    if isinstance(content, str):
        return content
    texts = []
    for part in objects(content, "content"):
        kind = part.get("type")
        if kind == "text":
            require(isinstance(part.get("text"), str), "A text part needs 'text'.")
            texts.append(part["text"])
        else:
            require(kind in ("image_url", "file", "input_audio"), f"Invalid content type: {kind!r}.")
            require(isinstance(part.get(kind), dict), f"'{kind}' must be an object.")
            require(message["role"] == "user", f"Only a user message may hold '{kind}'.")
            call.other_tokens += TOKENS_PER_ATTACHMENT
    return "\n".join(texts)


def _read_tools(body, call, strict):
    require(objects(body["tools"], "tools"), "'tools' must not be empty.", "tools")
    for tool in body["tools"]:
        function = tool.get("function")
        require(tool.get("type") == "function" and isinstance(function, dict), "A tool needs 'function'.", "tools")
        require(NAME.fullmatch(function.get("name", "")), "Invalid tool name.", "tools")
        if strict and function.get("strict"):
            schemas.check_for_openai(function.get("parameters", {}))
        if body.get("tool_choice") != "none":
            call.tools.append(function["name"])
    call.other_tokens += count_tokens(orjson.dumps(body["tools"]))


def _read_format(form, call, strict):
    kind = form.get("type") if isinstance(form, dict) else None
    require(kind in ("text", "json_object", "json_schema"), "Invalid 'response_format'.", "response_format")
    if kind == "json_object":
        require(not strict or "json" in "".join(call.texts).lower(), "'messages' must contain the word 'json'.")
        call.schema = {"type": "object", "properties": {"answer": {"type": "string"}}}
    elif kind == "json_schema":
        wanted = form.get("json_schema") or {}
        require(NAME.fullmatch(wanted.get("name", "")), "Invalid or missing 'json_schema.name'.", "response_format")
        require(isinstance(wanted.get("schema"), dict), "'json_schema.schema' must be an object.", "response_format")
        call.schema = wanted["schema"]
        if strict and wanted.get("strict"):
            schemas.check_for_openai(call.schema)
        call.other_tokens += count_tokens(orjson.dumps(call.schema))


def logprobs(reply, body):
    def shown(token, logprob):
        return {"token": token, "logprob": logprob, "bytes": list(token.encode())}

    return [
        shown(token, logprob) | {"top_logprobs": [shown(*other) for other in top]}
        for token, logprob, top in likelihoods(reply, body.get("top_logprobs") or 0)
    ]


def _envelope(verdict, kind):
    return {
        "id": f"chatcmpl-{verdict.number}",
        "object": kind,
        "created": int(time.time()),
        "model": verdict.call.model,
        "service_tier": "default",
    }


def _tool_calls(reply):
    def as_text(arguments):
        return arguments if isinstance(arguments, str) else orjson.dumps(arguments).decode()

    return [
        {
            "id": f"call_{call['id']}",
            "type": "function",
            "function": {"name": call["name"], "arguments": as_text(call["arguments"])},
        }
        for call in reply.tool_calls
    ]


def _usage(usage):
    return {
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.output,
        "total_tokens": usage.prompt + usage.output,
        "prompt_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
    }


def _event(data):
    return b"data: " + orjson.dumps(data) + b"\n\n"


CHAT, EMBEDDINGS = Chat(), Embeddings()
