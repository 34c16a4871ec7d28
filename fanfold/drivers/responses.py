"""OpenAI's Responses. Nothing is stored there: each request carries the whole conversation."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fanfold.core.errors import DriverError
from fanfold.core.messages import FinishReason, Message, Part, Reply, Request, ToolCall, message_text
from fanfold.core.usage import Usage
from fanfold.drivers import schemas, wire
from fanfold.drivers.attachments import file_text, inline_data, is_text
from fanfold.drivers.base import Call
from fanfold.drivers.chat import EXPLICIT, ChatDriver, breakpoint_of, read_logprobs
from fanfold.drivers.options import chosen_tool, plain_tool
from fanfold.drivers.remote import Billing
from fanfold.drivers.streams import Stream, parse_arguments
from fanfold.drivers.turns import Block, with_parts

_FIELDS = {"temperature": "temperature", "topP": "top_p", "maxTokens": "max_output_tokens"}
_UNFINISHED: dict[str, FinishReason] = {"max_output_tokens": "length", "content_filter": "refusal"}


class ResponsesStream(Stream):
    def __init__(self) -> None:
        self._response: dict[str, Any] = {}
        self._items: list[Any] = []

    def add(self, data: bytes) -> str:
        event: Any = {"type": ""} if data == b"[DONE]" else wire.loads(data)
        match event.get("type", "error"):
            case "response.output_text.delta":
                return wire.string(event["delta"])
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self._response, self.ended = dict(event["response"]), True
            case "error":
                self._response["error"] = event.get("error") or event
        return ""

    def response(self) -> dict[str, Any]:
        # Only the items' own events are sure to hold the encrypted reasoning.
        return self._response | ({"output": self._items} if self._items else {})


class ResponsesDriver(ChatDriver):
    """Its embeddings and batches are those of chat completions."""

    protocol = "responses"
    stream_fields = b',"stream":true}'
    stream_type = ResponsesStream

    def _path(self, request: Request, *, streaming: bool) -> str:
        return "/responses" if request.embed is None else "/embeddings"

    async def send(self, call: Call) -> Reply:
        if call.request.embed is None and self._options(call.request).get("stop"):
            message = f"{self.name} is reached through Responses, which has no `stop`. Take that option out."
            raise DriverError(message, fault="account", kind="setting")
        return await super().send(call)

    def _body(self, request: Request, options: Mapping[str, Any], schema: schemas.Adapted | None) -> dict[str, Any]:
        messages = with_parts(request.messages, marking=self.accepted.marks_cache(options))
        items = [item for message, parts in messages for item in _write_items(message, parts)]
        body: dict[str, Any] = {"input": items, "model": self.model, "store": False}
        body |= {field: options[name] for name, field in _FIELDS.items() if options.get(name) is not None}
        if self.accepted.cache_marks:
            body["prompt_cache_options"] = EXPLICIT
        if effort := options.get("reasoningEffort"):
            body["reasoning"] = {"effort": effort}
        if options.get("tools"):
            body |= _tool_fields(options)
            if self.accepted.is_reasoning(options):
                body["include"] = ["reasoning.encrypted_content"]
        if options.get("logprobs") is not None:
            body["include"] = [*body.get("include", ()), "message.output_text.logprobs"]
            body["top_logprobs"] = options["logprobs"]
        if schema:
            asked = {"type": "json_schema", "name": "answer", "schema": schema.schema, "strict": schema.strict}
            body["text"] = {"format": asked}
        elif form := options.get("responseFormat"):
            body["text"] = {"format": {"type": form["type"], **form.get("json_schema", form)}}
        return body

    def _check(self, reply: Reply, request: Request, options: Mapping[str, Any]) -> None:
        # llama.cpp calls a response completed even when it was cut off.
        cap = None if self._at_openai else options.get("maxTokens")
        if cap and reply.finish_reason == "stop" and reply.usage and reply.usage.completion_tokens >= cap:
            reply.finish_reason = "length"
        super()._check(reply, request, options)

    def _usage(self, response: Any) -> tuple[Usage | None, Billing]:
        usage = wire.table(response, "usage")
        if "input_tokens" not in usage:
            return super()._usage(response)
        renamed = {key.replace("input_", "prompt_").replace("output_", "completion_"): usage[key] for key in usage}
        return super()._usage({"usage": renamed, "service_tier": response.get("service_tier")})

    def _reply(self, response: Any, request: Request) -> Reply:
        if request.embed is not None:
            return super()._reply(response, request)
        status, items = wire.string(response.get("status")) or "completed", response["output"]
        reason = wire.string(wire.table(response, "incomplete_details").get("reason"))
        finish = "stop" if status == "completed" else _UNFINISHED.get(reason, "error")
        said = [item for item in items if item["type"] == "message"]
        # Commentary is what a model says on its way to the answer.
        said = [item for item in said if item.get("phase") != "commentary"] or said
        parts = [part for item in said for part in item["content"]]
        if refusals := [wire.string(part["refusal"]) for part in parts if part["type"] == "refusal"]:
            return Reply(finish_reason="refusal", detail=" ".join(refusals))
        if finish in ("refusal", "error"):
            return Reply(finish_reason=finish, detail=reason or status)
        texts = [part for part in parts if part["type"] == "output_text"]
        reply = Reply("".join(part["text"] for part in texts), finish)
        reply.logprobs = read_logprobs([token for part in texts for token in part.get("logprobs") or ()])
        thoughts = [item.get("content") or item.get("summary") or () for item in items if item["type"] == "reasoning"]
        reply.thinking_content = "\n\n".join(part["text"] for thought in thoughts for part in thought)
        if finish == "stop" and (calls := [_read_call(item) for item in items if item["type"] == "function_call"]):
            reply.tool_calls, reply.finish_reason = calls, "tool_calls"
            reply.native = {"responses": items} if thoughts else None
        return reply


def _read_call(item: Any) -> ToolCall:
    arguments = parse_arguments(wire.string(item.get("arguments")))
    return {"id": wire.string(item["call_id"]), "name": wire.string(item["name"]), "arguments": arguments}


def _tool_fields(options: Mapping[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {"tools": [_write_tool(tool) for tool in options["tools"]]}
    if choice := options.get("toolChoice"):
        mode, name = chosen_tool(choice)
        named = {"type": "function", "name": name} if name else choice
        fields["tool_choice"] = mode if mode in ("auto", "none", "required") else named
    if options.get("parallelToolCalls") is not None:
        fields["parallel_tool_calls"] = options["parallelToolCalls"]
    return fields


def _write_tool(tool: Mapping[str, Any]) -> Mapping[str, Any]:
    plain = plain_tool(tool)
    if plain is None:
        return tool
    # Here a tool is strict unless it says otherwise.
    return {"type": "function", "parameters": None, "strict": False, **schemas.adapt_tool(plain, schemas.OPENAI)}


def _write_items(message: Message, parts: list[Part]) -> list[Block]:
    if native := message.get("native", {}).get("responses"):
        return list(native)
    role = message["role"]
    is_plain = role == "assistant" or all(part["type"] == "text" and not part["cache"] for part in parts)
    content = message_text(message) if is_plain else [_write_part(part) | breakpoint_of(part) for part in parts]
    if role == "tool":
        return [{"type": "function_call_output", "call_id": message.get("toolCallId", ""), "output": content}]
    items: list[Block] = [{"type": "message", "role": role, "content": content}] if content or role == "user" else []
    for call in message.get("toolCalls", ()):
        text = call["arguments"] if isinstance(call["arguments"], str) else wire.dumps(call["arguments"]).decode()
        items.append({"type": "function_call", "call_id": call["id"], "name": call["name"], "arguments": text})
    return items


def _write_part(part: Part) -> Block:
    if part["type"] == "text":
        return {"type": "input_text", "text": part["text"]}
    inline = inline_data(part)
    url = f"data:{inline[0]};base64,{inline[1]}" if inline else part["url"]
    if part["type"] == "image" or (inline and inline[0].startswith("image/")):
        return {"type": "input_image", "image_url": url, "detail": part.get("detail") or "auto"}
    if inline is None:
        return {"type": "input_file", "file_url": url}
    if is_text(inline[0]):
        return {"type": "input_text", "text": file_text(part, inline[1])}
    return {"type": "input_file", "filename": part.get("name") or "document.pdf", "file_data": url}
