"""OpenAI's chat completions and embeddings, and the many servers that copy them."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from fanfold.core.messages import FinishReason, Message, Part, Reply, Request, TokenLogprob, ToolCall, message_text
from fanfold.core.usage import Usage
from fanfold.drivers import schemas, wire
from fanfold.drivers.attachments import file_text, inline_data, is_text
from fanfold.drivers.batch import OpenAIBatches
from fanfold.drivers.embeddings import embedded
from fanfold.drivers.options import add_extra, chosen_tool, plain_tool
from fanfold.drivers.remote import RemoteDriver
from fanfold.drivers.streams import OpenAIStream, parse_arguments

_FIELDS = {
    "temperature": "temperature",
    "topP": "top_p",
    "topK": "top_k",
    "stop": "stop",
    "seed": "seed",
    "presencePenalty": "presence_penalty",
    "frequencyPenalty": "frequency_penalty",
    "reasoningEffort": "reasoning_effort",
    "responseFormat": "response_format",
}
_FINISH_REASONS: dict[str, FinishReason] = {
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "content_filter": "refusal",
    "safety": "refusal",
    "recitation": "refusal",
    "prohibited_content": "refusal",
    "error": "error",
    "abort": "error",
    "malformed_function_call": "error",
    "insufficient_system_resource": "error",
}
# A server refuses the turn after a tool call unless it gets these back.
_THOUGHT_FIELDS = ("reasoning_content", "reasoning_details", "extra_content")
_OPENAI_HOST = re.compile(r"(^|\.)(api\.openai\.com|azure\.com|azure-api\.net)$")
_REASONING_MODEL = re.compile(r"gpt-([5-9]|\d\d(?!-turbo))|o\d")


class OpenAIDriver(RemoteDriver):
    """A model behind OpenAI's API or a compatible one. The key is OPENAI_API_KEY unless given."""

    protocol = "openai"
    chat_path = "/chat/completions"
    stream_fields = b',"stream":true,"stream_options":{"include_usage":true}}'
    stream_type = OpenAIStream
    batches_type = OpenAIBatches
    has_logprobs = True

    @functools.cached_property
    def _at_openai(self) -> bool:
        return bool(_OPENAI_HOST.search(urlsplit(self.servers[0]).hostname or ""))

    @functools.cached_property
    def counts_max_tokens(self) -> bool:  # type: ignore[override]
        return self._at_openai

    @functools.cached_property
    def _cap_field(self) -> str:
        # OpenAI's newer models refuse the old name, and Ollama silently ignores the new one.
        newer = self._at_openai or _REASONING_MODEL.match(self.model)
        return self.config.max_tokens_field or ("max_completion_tokens" if newer else "max_tokens")

    def _path(self, request: Request) -> str:
        return self.chat_path if request.embed is None else "/embeddings"

    def _body(self, request: Request, options: Mapping[str, Any]) -> dict[str, Any]:
        body: dict[str, Any] = {"model": self.model}
        if request.embed is not None:
            body["input"] = request.embed
            if options.get("dimensions"):
                body["dimensions"] = options["dimensions"]
            return add_extra(body, options)
        body["messages"] = [write_message(message) for message in request.messages]
        for name, value in options.items():
            if value is not None and name in _FIELDS:
                body[_FIELDS[name]] = value
        if self._at_openai:
            body.pop("top_k", None)
        if options.get("maxTokens"):
            body[self._cap_field] = options["maxTokens"]
        if options.get("logprobs") is not None:
            body |= {"logprobs": True, "top_logprobs": options["logprobs"]}
        if options.get("tools"):
            body |= _tool_fields(options)
        if request.schema is not None:
            adapted = schemas.adapt(request.schema, schemas.OPENAI)
            asked = {"name": "answer", "schema": adapted.schema, "strict": adapted.strict}
            body["response_format"] = {"type": "json_schema", "json_schema": asked}
        return add_extra(body, options)

    def _usage(self, response: Any) -> tuple[Usage | None, dict[str, Any] | None]:
        usage = read_usage(response)
        if usage is None:
            return None, None
        billing: dict[str, Any] = {}
        if type(tier := response.get("service_tier")) is str:
            billing["service_tier"] = tier
        given = response["usage"]
        if _is_money(given.get("cost")):
            # With the user's own upstream key, OpenRouter's `cost` is only its fee.
            upstream = wire.table(given, "cost_details").get("upstream_inference_cost") if given.get("is_byok") else 0
            billing["dollars"] = given["cost"] + (upstream if _is_money(upstream) else 0)
        return usage, billing or None

    def _reply(self, response: Any, request: Request) -> Reply:
        if request.embed is not None:
            data = sorted(response["data"], key=lambda item: item.get("index") or 0)
            return embedded([item["embedding"] for item in data], len(request.embed))
        choice = response["choices"][0]
        reply = read_choice(choice, len(request.messages))
        if choice.get("logprobs"):
            reply.logprobs = read_logprobs(wire.table(choice, "logprobs").get("content"))
        schemas.restore_reply(reply, request.schema, self._options(request), schemas.OPENAI)
        return reply


def _is_money(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value) and 0 <= value < 1e6


def _tool_fields(options: Mapping[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {"tools": [_write_tool(tool) for tool in options["tools"]]}
    if choice := options.get("toolChoice"):
        mode, name = chosen_tool(choice)
        named = {"type": "function", "function": {"name": name}} if name else choice
        fields["tool_choice"] = mode if mode in ("auto", "none", "required") else named
    if options.get("parallelToolCalls") is not None:
        fields["parallel_tool_calls"] = options["parallelToolCalls"]
    return fields


def _write_tool(tool: Mapping[str, Any]) -> Mapping[str, Any]:
    plain = plain_tool(tool)
    return tool if plain is None else {"type": "function", "function": schemas.adapt_tool(plain, schemas.OPENAI)}


def write_message(message: Message) -> dict[str, Any]:
    content = message["content"]
    written: dict[str, Any] = {"role": message["role"], "content": content}
    if len(message) == 2 and type(content) is str:
        return written
    if native := message.get("native", {}).get("openai"):
        return dict(native)
    if not isinstance(content, str):
        # Many servers take only a string, so parts are kept for prompts that need them.
        only_text = all(part["type"] == "text" for part in content)
        written["content"] = message_text(message) if only_text else [_write_part(part) for part in content]
    if message["role"] == "tool":
        written["tool_call_id"] = message.get("toolCallId", "")
    elif name := re.sub(r"[^A-Za-z0-9_-]", "_", message.get("name", ""))[:64]:
        written["name"] = name
    if calls := message.get("toolCalls"):
        written["tool_calls"] = [_write_call(call) for call in calls]
        written["content"] = written["content"] or None
    return written


def _write_call(call: ToolCall) -> dict[str, Any]:
    arguments = call["arguments"]
    text = arguments if isinstance(arguments, str) else wire.dumps(arguments).decode()
    function = {"name": call["name"], "arguments": text}
    return {**call.get("metadata", {}), "id": call["id"], "type": "function", "function": function}


def _write_part(part: Part) -> dict[str, Any]:
    if part["type"] == "text":
        return {"type": "text", "text": part["text"]}
    inline = inline_data(part)
    url = f"data:{inline[0]};base64,{inline[1]}" if inline else part["url"]
    if part["type"] == "image" or (inline and inline[0].startswith("image/")):
        detail = {"detail": part["detail"]} if part.get("detail") else {}
        return {"type": "image_url", "image_url": {"url": url, **detail}}
    if inline is None:
        raise wire.unsendable("OpenAI's protocol cannot take a file by URL. Attach the file's data instead.")
    if is_text(inline[0]):
        return {"type": "text", "text": file_text(part, inline[1])}
    return {"type": "file", "file": {"filename": part.get("name") or "document.pdf", "file_data": url}}


def read_usage(response: Any) -> Usage | None:
    usage = wire.table(response, "usage")
    prompt, completion = wire.tokens(usage, "prompt_tokens"), wire.tokens(usage, "completion_tokens")
    total = wire.tokens(usage, "total_tokens")
    if prompt is None or (completion is None and total is None):
        return None
    completion = completion or 0
    # Gemini's thinking can show in the total alone.
    hidden = max((total or 0) - prompt - completion, 0)
    details = wire.table(usage, "prompt_tokens_details")
    read = min(wire.tokens(details, "cached_tokens") or 0, prompt)
    written = min(wire.tokens(details, "cache_write_tokens") or 0, prompt - read)
    reasoning = wire.tokens(wire.table(usage, "completion_tokens_details"), "reasoning_tokens") or hidden
    return Usage(prompt, completion + hidden, read, written, min(reasoning, completion + hidden))


def read_choice(choice: Any, turn: int) -> Reply:
    """`turn` keeps apart the ids made up for the tool calls of a server that gives none."""
    reason = wire.string(choice.get("finish_reason"))
    finish = _FINISH_REASONS.get(reason.lower().partition(":")[0], "stop")
    if choice.get("error"):
        return Reply(finish_reason="error", detail=str(wire.table(choice, "error").get("message") or choice["error"]))
    message = choice["message"] if finish == "stop" else choice.get("message") or {}
    if message.get("refusal") or finish == "refusal":
        return Reply(finish_reason="refusal", detail=wire.string(message.get("refusal")) or reason)
    if finish == "error":
        return Reply(finish_reason="error", detail=str(choice.get("native_finish_reason") or reason))
    content = message.get("content")
    if type(content) is list:
        content = "".join(part["text"] for part in content if part["type"] == "text")
    thinking = message.get("reasoning_content") or message.get("reasoning")
    reply = Reply(wire.string(content), finish, thinking_content=thinking if type(thinking) is str else "")
    calls = message.get("tool_calls") or (message.get("function_call") and [{"function": message["function_call"]}])
    if calls and finish == "stop":
        reply.finish_reason = "tool_calls"
        reply.tool_calls = [_read_call(call, f"call_{turn}_{position}") for position, call in enumerate(calls)]
        if thoughts := {name: message[name] for name in _THOUGHT_FIELDS if message.get(name)}:
            reply.native = {"openai": write_message(reply.as_message()) | thoughts}
    return reply


def _read_call(call: Any, spare_id: str) -> ToolCall:
    arguments = call["function"].get("arguments")
    read: ToolCall = {
        "id": wire.string(call.get("id")) or spare_id,
        "name": wire.string(call["function"]["name"]),
        "arguments": arguments if type(arguments) is dict else parse_arguments(wire.string(arguments)),
    }
    if call.get("extra_content"):
        read["metadata"] = {"extra_content": call["extra_content"]}
    return read


def read_logprobs(tokens: Any) -> list[TokenLogprob] | None:
    """A reply that was paid for is not lost over its probabilities."""
    try:
        return [
            {
                "token": wire.string(token["token"]),
                "logprob": float(token["logprob"]),
                "top": {wire.string(other["token"]): float(other["logprob"]) for other in _alternatives(token)},
            }
            for token in tokens
        ] or None
    except wire.MISSHAPEN:
        return None


def _alternatives(token: Any) -> list[Any]:
    # llama.cpp writes a probability of 0 as null.
    return [other for other in token.get("top_logprobs") or () if other["logprob"] is not None]
