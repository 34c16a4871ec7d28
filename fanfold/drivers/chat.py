"""OpenAI's chat completions and embeddings, and the many servers that copy them."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, ClassVar
from urllib.parse import urlsplit

from fanfold.core.messages import FinishReason, Message, Part, Reply, Request, TokenLogprob, ToolCall, message_text
from fanfold.core.usage import Usage
from fanfold.drivers import schemas, wire
from fanfold.drivers.attachments import file_text, inline_data, is_text
from fanfold.drivers.batch import OpenAIBatches
from fanfold.drivers.embeddings import embedded
from fanfold.drivers.options import chosen_tool, plain_tool
from fanfold.drivers.overflow import prompt_was_cut
from fanfold.drivers.remote import Billing, RemoteDriver
from fanfold.drivers.streams import Stream, given, parse_arguments
from fanfold.drivers.turns import with_parts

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
_THINKING_FIRST = re.compile(r"\s*<think>(.*?)(?:</think>\s*|\Z)", re.DOTALL)
EXPLICIT = {"mode": "explicit"}
"""Left to itself, OpenAI writes each whole prompt to its cache, at a surcharge that no later row earns back."""


class ChatStream(Stream):
    def __init__(self) -> None:
        self._response: dict[str, Any] = {}
        self._choice: dict[str, Any] = {}
        self._message: dict[str, Any] = {"role": "assistant", "content": None}
        self._pieces: defaultdict[str, list[str]] = defaultdict(list)
        self._logprobs: list[Any] = []
        self._held: str | None = ""
        self._calls: list[tuple[dict[str, Any], list[str]]] = []
        self._call_at: dict[Any, tuple[dict[str, Any], list[str]]] = {}

    def add(self, data: bytes) -> str:
        if data == b"[DONE]":
            self.ended = True
            return ""
        chunk = wire.loads(data)
        text = ""
        for choice in chunk.pop("choices", None) or ():
            if not choice.get("index"):
                text += self._add_delta(choice.pop("delta", None) or {})
                self._logprobs += wire.table(choice, "logprobs").get("content") or ()
                self._choice |= given(choice)
        self._response |= given(chunk)
        self.ended |= "finish_reason" in self._choice and "usage" in chunk and bool(chunk["usage"])
        return self._past_thinking(text)

    def _past_thinking(self, text: str) -> str:
        """Hold the text back for as long as it may be thinking in tags."""
        if self._held is None:
            return text
        self._held = held = self._held + text
        start = held.lstrip()
        if start.startswith("<think>"):
            held = held.partition("</think>")[2].lstrip()
        elif "<think>".startswith(start) and "finish_reason" not in self._choice:
            return ""
        if held:
            self._held = None
        return held

    def _add_delta(self, delta: dict[str, Any]) -> str:
        if type(delta.get("content")) is list:
            delta["content"], thinking = _text_and_thinking(delta["content"])
            delta["reasoning"] = thinking or delta.get("reasoning")
        for name, value in given(delta).items():
            if name == "tool_calls":
                for call in value:
                    self._add_call(call)
            elif name in ("content", "refusal", "reasoning", "reasoning_content"):
                self._pieces[name].append(wire.string(value))
            elif name == "reasoning_details":
                self._message.setdefault(name, []).extend(value)
            else:
                self._message[name] = value
        return wire.string(delta.get("content"))

    def _add_call(self, piece: dict[str, Any]) -> None:
        index, function = piece.pop("index", None), piece.pop("function", None) or {}
        known = self._call_at.get(index)
        # Some servers give every call the same index, or none, and only its id shows a new one.
        if known is None or (piece.get("id") and known[0].get("id") not in (None, piece["id"])):
            known = self._call_at[index] = ({"function": {}}, [])
            self._calls.append(known)
        call, arguments = known
        call |= {name: value for name, value in piece.items() if value}
        if function.get("name"):
            call["function"]["name"] = function["name"]
        arguments.append(wire.string(function.get("arguments")))

    def response(self) -> dict[str, Any]:
        message: dict[str, Any] = self._message | {name: "".join(pieces) for name, pieces in self._pieces.items()}
        for call, arguments in self._calls:
            call["function"]["arguments"] = "".join(arguments)
            message.setdefault("tool_calls", []).append(call)
        if self._logprobs:
            self._choice["logprobs"] = {"content": self._logprobs}
        return self._response | {"object": "chat.completion", "choices": [self._choice | {"message": message}]}


class ChatDriver(RemoteDriver):
    protocol = "openai"
    stream_fields = b',"stream":true,"stream_options":{"include_usage":true}}'
    stream_type: ClassVar[type[Stream]] = ChatStream
    batches_type = OpenAIBatches
    most_embedded = 256
    has_logprobs = True

    def _prepare(self) -> None:
        self._at_openai = bool(_OPENAI_HOST.search(urlsplit(self.servers[0]).hostname or ""))
        self.counts_max_tokens = self._at_openai
        # OpenAI's newer models refuse the old name, and Ollama silently ignores the new one.
        newer = self._at_openai or _REASONING_MODEL.match(self.model)
        self._cap_field = self.config.max_tokens_field or ("max_completion_tokens" if newer else "max_tokens")

    def _path(self, request: Request, *, streaming: bool) -> str:
        return "/chat/completions" if request.embed is None else "/embeddings"

    def _schema(self, request: Request, options: Mapping[str, Any]) -> Mapping[str, Any] | None:
        # Where schemas are taken, `responseFormat` goes as it is written.
        return request.schema if self.accepted.structured == "schema" else super()._schema(request, options)

    def _embedding_body(self, texts: list[str], dimensions: int | None) -> dict[str, Any]:
        return {"model": self.model, "input": texts} | ({"dimensions": dimensions} if dimensions else {})

    def _body(self, request: Request, options: Mapping[str, Any], schema: schemas.Adapted | None) -> dict[str, Any]:
        body: dict[str, Any] = {"model": self.model, "messages": [write_message(each) for each in request.messages]}
        if self.accepted.cache_marks:
            body["prompt_cache_options"] = EXPLICIT
            marked = with_parts(request.messages, marking=self.accepted.marks_cache(options))
            for written, (message, parts) in zip(body["messages"], marked, strict=True):
                if "native" not in message and any(part["cache"] for part in parts):
                    written["content"] = [_write_part(part) | breakpoint_of(part) for part in parts]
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
        if schema:
            asked = {"name": "answer", "schema": schema.schema, "strict": schema.strict}
            body["response_format"] = {"type": "json_schema", "json_schema": asked}
        return body

    def _check(self, reply: Reply, request: Request, options: Mapping[str, Any]) -> None:
        if reply.usage and not self._at_openai and prompt_was_cut(request.messages, reply.usage):
            counted = f"{reply.usage.prompt_tokens:,} tokens of a prompt of {len(request.text):,} characters"
            raise self._too_long(f"the server read only {counted}, and answered all the same")
        super()._check(reply, request, options)

    def _usage(self, response: Any) -> tuple[Usage | None, Billing]:
        usage = read_usage(response)
        if usage is None:
            return None, None
        billing: dict[str, Any] = {}
        if type(tier := response.get("service_tier")) is str:
            billing["service_tier"] = tier
        counts = response["usage"]
        if _is_money(counts.get("cost")):
            # With the user's own upstream key, OpenRouter's `cost` is only its fee.
            upstream = wire.table(counts, "cost_details").get("upstream_inference_cost") if counts.get("is_byok") else 0
            billing["dollars"] = counts["cost"] + (upstream if _is_money(upstream) else 0)
        return usage, billing or None

    def _reply(self, response: Any, request: Request) -> Reply:
        if request.embed is not None:
            data = sorted(response["data"], key=lambda item: item.get("index") or 0)
            return embedded([item["embedding"] for item in data], len(request.embed))
        choice = response["choices"][0]
        reply = read_choice(choice, len(request.messages))
        if choice.get("logprobs"):
            reply.logprobs = read_logprobs(wire.table(choice, "logprobs").get("content"))
        return reply


def breakpoint_of(part: Part) -> dict[str, Any]:
    return {"prompt_cache_breakpoint": EXPLICIT} if part["cache"] else {}


def _text_and_thinking(content: Any) -> tuple[str, str]:
    """Mistral sends parts, some of them thinking, where others send a text."""
    if type(content) is not list:
        return wire.string(content), ""
    thoughts = [part["thinking"] for part in content if part["type"] == "thinking"]
    thinking = "".join(each if type(each) is str else _text_and_thinking(each)[0] for each in thoughts)
    return "".join(part["text"] for part in content if part["type"] == "text"), thinking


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
    content, among_parts = _text_and_thinking(message.get("content"))
    thinking = message.get("reasoning_content") or message.get("reasoning") or among_parts
    # A server with no parser for the model's reasoning leaves it at the start of the answer.
    if inline := _THINKING_FIRST.match(content):
        content, thinking = content[inline.end() :], inline[1].strip()
    reply = Reply(content, finish, thinking_content=thinking if type(thinking) is str else "")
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
