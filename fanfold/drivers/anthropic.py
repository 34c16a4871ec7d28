"""Anthropic's messages."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from fanfold.core.messages import FinishReason, Message, Part, Reply, Request
from fanfold.core.usage import Usage
from fanfold.drivers import schemas, wire
from fanfold.drivers.attachments import file_text, inline_data, is_text
from fanfold.drivers.base import ANTHROPIC_MAX_TOKENS
from fanfold.drivers.batch import AnthropicBatches
from fanfold.drivers.options import add_extra, chosen_tool, plain_tool
from fanfold.drivers.remote import RemoteDriver
from fanfold.drivers.streams import AnthropicStream

_MOST_CACHE_MARKS = 4
_FIELDS = {"temperature": "temperature", "topP": "top_p", "topK": "top_k"}
_FINISH_REASONS: dict[str, FinishReason] = {
    "pause_turn": "pause",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
    "schema_enforcement_failed": "error",
}

Block = dict[str, Any]


class AnthropicDriver(RemoteDriver):
    """A model behind Anthropic's API. The key is ANTHROPIC_API_KEY unless given."""

    protocol = "anthropic"
    chat_path = "/v1/messages"
    # The later version refuses `temperature` on every model, and compatible servers know only this one.
    protocol_headers: ClassVar[Mapping[str, str]] = {"anthropic-version": "2023-06-01"}
    stream_fields = b',"stream":true}'
    stream_type = AnthropicStream
    batches_type = AnthropicBatches
    most_embedded = 0

    def _options(self, request: Request) -> Mapping[str, Any]:
        options = super()._options(request)
        return options if options.get("maxTokens") else {**options, "maxTokens": ANTHROPIC_MAX_TOKENS}

    def _body(self, request: Request, options: Mapping[str, Any]) -> dict[str, Any]:
        if request.embed is not None:
            raise wire.unsendable(f"{self.name} cannot embed text: Anthropic's API has no embeddings.")
        system, turns = _write_messages(request.messages, options.get("promptCache") is not False)
        body: dict[str, Any] = {"model": self.model, "max_tokens": options["maxTokens"], "messages": turns}
        for name, field in _FIELDS.items():
            if options.get(name) is not None:
                body[field] = options[name]
        if stop := options.get("stop"):
            body["stop_sequences"] = [stop] if isinstance(stop, str) else stop
        if options.get("tools"):
            body |= _tool_fields(options)
        effort = options.get("reasoningEffort")
        if effort == "none":
            body["thinking"] = {"type": "disabled"}
        elif effort:
            body["thinking"] = {"type": "adaptive"}
            body["output_config"] = {"effort": "low" if effort == "minimal" else effort}
        _ask_for_json(body, system, request, options)
        if system:
            body["system"] = _compact(system)
        return add_extra(body, options)

    def _usage(self, response: Any) -> tuple[Usage | None, dict[str, Any] | None]:
        usage = wire.table(response, "usage")
        fresh, output = wire.tokens(usage, "input_tokens"), wire.tokens(usage, "output_tokens")
        if fresh is None or output is None:
            return None, None
        read = wire.tokens(usage, "cache_read_input_tokens") or 0
        written = wire.tokens(usage, "cache_creation_input_tokens") or 0
        thinking = wire.tokens(wire.table(usage, "output_tokens_details"), "thinking_tokens") or 0
        billing: dict[str, Any] = {key: usage[key] for key in ("service_tier", "speed") if type(usage.get(key)) is str}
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
        for block in blocks:
            if block["type"] == "tool_use" and finish == "stop":
                name, arguments = wire.string(block["name"]), block["input"]
                reply.tool_calls.append({"id": wire.string(block["id"]), "name": name, "arguments": arguments})
                reply.finish_reason = "tool_calls"
            elif block["type"] not in ("text", "tool_use"):
                reply.thinking_content += wire.string(block.get("thinking"))
                reply.native = {"anthropic": blocks}
        schemas.restore_reply(
            reply, _schema(request, self._options(request)), self._options(request), schemas.ANTHROPIC
        )
        return reply


def _schema(request: Request, options: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """The request's schema, or what `responseFormat`, which is in OpenAI's form, asks for."""
    asked = options.get("responseFormat")
    if request.schema is not None or not asked or asked["type"] == "text":
        return request.schema
    return asked.get("json_schema", asked).get("schema") or {"type": "object"}


def _ask_for_json(body: dict[str, Any], system: list[Block], request: Request, options: Mapping[str, Any]) -> None:
    schema = _schema(request, options)
    if schema is None:
        return
    adapted = schemas.adapt(schema, schemas.ANTHROPIC)
    if adapted.strict:
        body.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": adapted.schema}
    else:
        shown = wire.dumps(adapted.schema).decode()
        system.append({"type": "text", "text": f"Answer with JSON alone, valid against this JSON Schema:\n{shown}"})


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


def _write_messages(messages: list[Message], caching: bool) -> tuple[list[Block], list[dict[str, Any]]]:
    """The system blocks, and the turns with neighbours of one role joined."""
    system: list[Block] = []
    turns: list[dict[str, Any]] = []
    marked: list[Block] = []
    for message in messages:
        blocks = _write_blocks(message, marked)
        role = "user" if message["role"] == "tool" else message["role"]
        if role == "system":
            system += blocks
        elif turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})
    if not turns:
        if not system:
            raise wire.unsendable("The prompt is empty.")
        system, turns = [], [{"role": "user", "content": system}]
    if caching:
        # The first mark is the one that all rows share; the latest save the most within a conversation.
        for block in marked[:1] + marked[1 - _MOST_CACHE_MARKS :]:
            block["cache_control"] = {"type": "ephemeral"}
    for turn in turns:
        turn["content"] = _compact(turn["content"])
    return system, turns


def _compact(blocks: list[Block]) -> str | list[Block]:
    plain = len(blocks) == 1 and blocks[0].keys() == {"type", "text"}
    return blocks[0]["text"] if plain else blocks


def _write_blocks(message: Message, marked: list[Block]) -> list[Block]:
    if native := message.get("native", {}).get("anthropic"):
        return list(native)
    content = message["content"]
    parts: list[Part] = [{"type": "text", "text": content}] if isinstance(content, str) else content
    blocks: list[Block] = []
    for part in parts:
        # A blank text block is refused.
        if part["type"] != "text" or (part["text"] and not part["text"].isspace()):
            blocks.append(_write_part(part))
        if part.get("cache") and blocks and message["role"] != "tool":
            marked.append(blocks[-1])
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": message.get("toolCallId", ""), "content": _compact(blocks)}
        blocks = [result | {"is_error": True} if message.get("isError") else result]
    for call in message.get("toolCalls", ()):
        arguments = call["arguments"] if isinstance(call["arguments"], dict) else {}
        blocks.append({"type": "tool_use", "id": call["id"], "name": call["name"], "input": arguments})
    if message.get("cache") and blocks:
        marked.append(blocks[-1])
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
