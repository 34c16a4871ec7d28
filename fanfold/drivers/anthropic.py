"""Anthropic's messages."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, ClassVar

from fanfold.core.messages import FinishReason, Message, Part, Reply, Request
from fanfold.core.usage import Usage
from fanfold.drivers import schemas, wire
from fanfold.drivers.accepts import Accepted, thinking_budget
from fanfold.drivers.attachments import file_text, inline_data, is_text
from fanfold.drivers.base import ANTHROPIC_MAX_TOKENS
from fanfold.drivers.batch import AnthropicBatches, Batches
from fanfold.drivers.options import chosen_tool, plain_tool, stop_texts
from fanfold.drivers.overflow import CONTEXT_FULL
from fanfold.drivers.remote import Billing, RemoteDriver
from fanfold.drivers.streams import Stream, given, parse_arguments
from fanfold.drivers.turns import Block, is_blank, system_and_turns, with_parts

_PRICED_BY = ("service_tier", "speed", "inference_geo")
_CACHE_MARK = {"cache_control": {"type": "ephemeral"}}
_FIELDS = {"temperature": "temperature", "topP": "top_p", "topK": "top_k"}
_FINISH_REASONS: dict[str, FinishReason] = {
    "pause_turn": "pause",
    "max_tokens": "length",
    CONTEXT_FULL: "length",
    "refusal": "refusal",
    "schema_enforcement_failed": "error",
}


class AnthropicStream(Stream):
    def __init__(self) -> None:
        self._message: dict[str, Any] = {}
        self._usage: dict[str, Any] = {}
        self._counted = False
        self._blocks: dict[int, dict[str, Any]] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)

    def add(self, data: bytes) -> str:
        event = wire.loads(data)
        match event["type"]:
            case "message_start":
                self._message = dict(event["message"])
                self._usage = dict(self._message.pop("usage", None) or {})
            case "content_block_start":
                block = self._blocks[event["index"]] = dict(event["content_block"])
                return wire.string(block.get("text"))
            case "content_block_delta":
                return self._add_delta(event["index"], event["delta"])
            case "message_delta":
                self._message |= given(event["delta"])
                # The counts are running totals.
                self._usage |= given(event.get("usage") or {})
                self._counted = "output_tokens" in (event.get("usage") or {})
                self.ended = "stop_reason" in given(event["delta"])
            case "error":
                self._message["error"] = event["error"]
        return ""

    def _add_delta(self, index: int, delta: dict[str, Any]) -> str:
        block = self._blocks[index]
        for name in ("text", "thinking", "signature", "partial_json"):
            if name in delta:
                self._pieces[index, name].append(wire.string(delta[name]))
                block[name] = wire.string(block.get(name))
        if "citation" in delta:
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        return wire.string(delta.get("text"))

    def response(self) -> dict[str, Any]:
        for (index, name), pieces in self._pieces.items():
            block = self._blocks[index]
            text = block.pop(name, "") + "".join(pieces)
            if name != "partial_json":
                block[name] = text
            elif text:
                block["input"] = parse_arguments(text)
        # The first event's count leaves out the answer, so alone it would understate the bill.
        return self._message | {"content": list(self._blocks.values()), "usage": self._usage if self._counted else None}


class AnthropicDriver(RemoteDriver):
    """A model behind Anthropic's API. The key is ANTHROPIC_API_KEY unless given."""

    protocol = "anthropic"
    key_header = "x-api-key"
    dialect = schemas.ANTHROPIC
    # The later version refuses `temperature` on every model, and compatible servers know only this one.
    protocol_headers: ClassVar[Mapping[str, str]] = {"anthropic-version": "2023-06-01"}
    stream_fields = b',"stream":true}'
    stream_type = AnthropicStream
    batches_type: ClassVar[type[Batches] | None] = AnthropicBatches

    def _options(self, request: Request) -> Mapping[str, Any]:
        options = super()._options(request)
        return options if options.get("maxTokens") else {**options, "maxTokens": ANTHROPIC_MAX_TOKENS}

    def _path(self, request: Request, *, streaming: bool) -> str:
        return "/v1/messages"

    def _instructed(self, request: Request, text: str) -> list[Message]:
        messages = request.messages
        if all(message["role"] == "system" or is_blank(message) for message in messages):
            messages = [{**message, "role": "user"} for message in messages]
        return [*messages, {"role": "system", "content": text}]

    def _body(self, request: Request, options: Mapping[str, Any], schema: schemas.Adapted | None) -> dict[str, Any]:
        messages = with_parts(request.messages, marking=self.accepted.marks_cache(options))
        system, turns = system_and_turns(messages, _write_blocks)
        written = [{"role": role, "content": _compact(blocks)} for role, blocks in turns]
        body: dict[str, Any] = {"model": self.model, "max_tokens": options["maxTokens"], "messages": written}
        for name, field in _FIELDS.items():
            if options.get(name) is not None:
                body[field] = options[name]
        if stop := stop_texts(options):
            body["stop_sequences"] = stop
        if options.get("tools"):
            body |= _tool_fields(options)
        thinking, effort = claude_thinking(self.accepted, options)
        if thinking:
            body["thinking"] = thinking
        if effort:
            body["output_config"] = {"effort": effort}
        if schema:
            body.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": schema.schema}
        if system:
            body["system"] = _compact(system)
        return body

    def _usage(self, response: Any) -> tuple[Usage | None, Billing]:
        usage = wire.table(response, "usage")
        fresh, output = wire.tokens(usage, "input_tokens"), wire.tokens(usage, "output_tokens")
        if fresh is None or output is None:
            return None, None
        read = wire.tokens(usage, "cache_read_input_tokens") or 0
        written = wire.tokens(usage, "cache_creation_input_tokens") or 0
        thinking = wire.tokens(wire.table(usage, "output_tokens_details"), "thinking_tokens") or 0
        billing: dict[str, Any] = {key: usage[key] for key in _PRICED_BY if type(usage.get(key)) is str}
        if for_an_hour := wire.tokens(wire.table(usage, "cache_creation"), "ephemeral_1h_input_tokens"):
            billing["cache_write_1h_tokens"] = min(for_an_hour, written)
        return Usage(fresh + read + written, output, read, written, min(thinking, output)), billing or None

    def _reply(self, response: Any, request: Request) -> Reply:
        reason = wire.string(response.get("stop_reason"))
        finish = _FINISH_REASONS.get(reason, "stop")
        if finish in ("refusal", "error"):
            details = wire.table(response, "stop_details")
            words = [str(details[key]) for key in ("category", "explanation") if details.get(key)]
            return Reply(finish_reason=finish, detail=": ".join(words) or reason)
        blocks = response["content"]
        if type(blocks) is not list:
            raise TypeError("expected a list of blocks")
        reply = Reply("".join([block["text"] for block in blocks if block["type"] == "text"]), finish)
        reply.detail = reason if reason == CONTEXT_FULL else ""
        for block in blocks:
            if block["type"] == "tool_use" and finish == "stop":
                name, arguments = wire.string(block["name"]), block["input"]
                reply.tool_calls.append({"id": wire.string(block["id"]), "name": name, "arguments": arguments})
                reply.finish_reason = "tool_calls"
            elif block["type"] not in ("text", "tool_use"):
                reply.thinking_content += wire.string(block.get("thinking"))
                reply.native = {"anthropic": blocks}
        return reply


def claude_thinking(accepted: Accepted, options: Mapping[str, Any]) -> tuple[dict[str, Any] | None, str | None]:
    """`reasoningEffort` as the field `thinking`, and the effort to send beside it."""
    effort = options.get("reasoningEffort")
    if not effort or accepted.thinking not in ("adaptive", "budget"):
        return None, None if effort == "none" else effort
    if effort == "none":
        return {"type": "disabled"}, None
    if accepted.thinking == "budget":
        return {"type": "enabled", "budget_tokens": thinking_budget(options)}, None
    return {"type": "adaptive"}, effort


def _tool_fields(options: Mapping[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {"tools": [_write_tool(tool) for tool in options["tools"]]}
    if choice := options.get("toolChoice"):
        mode, name = chosen_tool(choice)
        fields["tool_choice"] = {"type": "any" if mode == "required" else mode} | ({"name": name} if name else {})
    if (
        options.get("parallelToolCalls") is False
        and fields.setdefault("tool_choice", {"type": "auto"})["type"] != "none"
    ):
        fields["tool_choice"]["disable_parallel_tool_use"] = True
    return fields


def _write_tool(tool: Mapping[str, Any]) -> Mapping[str, Any]:
    plain = plain_tool(tool)
    if plain is None:
        return tool
    written = schemas.adapt_tool(plain, schemas.ANTHROPIC)
    written["input_schema"] = {"type": "object", **written.pop("parameters", {"properties": {}})}
    return written


def _compact(blocks: list[Block]) -> str | list[Block]:
    plain = len(blocks) == 1 and blocks[0].keys() == {"type", "text"}
    return blocks[0]["text"] if plain else blocks


def _write_blocks(message: Message, parts: list[Part]) -> list[Block]:
    if native := message.get("native", {}).get("anthropic"):
        return list(native)
    blocks = [_write_part(part) | (_CACHE_MARK if part["cache"] else {}) for part in parts]
    if message["role"] == "tool":
        result: Block = {
            "type": "tool_result",
            "tool_use_id": message.get("toolCallId", ""),
            "content": _compact(blocks),
        }
        blocks = [result | {"is_error": True} if message.get("isError") else result]
    for call in message.get("toolCalls", ()):
        arguments = call["arguments"] if isinstance(call["arguments"], dict) else {}
        blocks.append({"type": "tool_use", "id": call["id"], "name": call["name"], "input": arguments})
    if message["cache"]:
        blocks[-1] |= _CACHE_MARK
    return blocks


def _write_part(part: Part) -> Block:
    if part["type"] == "text":
        return {"type": "text", "text": part["text"]}
    inline = inline_data(part)
    if inline is None:
        source = {"type": "url", "url": part["url"]}
    elif part["type"] == "file" and is_text(inline[0]):
        source = {"type": "text", "media_type": "text/plain", "data": file_text(part, inline[1])}
    else:
        source = {"type": "base64", "media_type": inline[0], "data": inline[1]}
    if part["type"] == "image" or source.get("media_type", "").startswith("image/"):
        return {"type": "image", "source": source}
    return {"type": "document", "source": source} | ({"title": part["name"]} if part.get("name") else {})
