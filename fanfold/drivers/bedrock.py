"""Amazon Bedrock's Converse, and the embeddings of its Titan and Cohere models."""

from __future__ import annotations

import functools
import struct
import zlib
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from typing import Any
from urllib.parse import quote

import httpx

from fanfold.core.errors import DriverError
from fanfold.core.messages import FinishReason, Message, Part, Reply, Request, message_text
from fanfold.core.settings import ProviderSettings
from fanfold.core.usage import Usage
from fanfold.drivers import schemas, wire
from fanfold.drivers.anthropic import claude_thinking
from fanfold.drivers.attachments import file_text, inline_data, is_text
from fanfold.drivers.base import ANTHROPIC_MAX_TOKENS
from fanfold.drivers.cloud_credentials import AwsCredentials
from fanfold.drivers.embeddings import embedded
from fanfold.drivers.options import chosen_tool, plain_tool, stop_texts
from fanfold.drivers.overflow import CONTEXT_FULL
from fanfold.drivers.remote import Billing, RemoteDriver
from fanfold.drivers.streams import Stream, given, parse_arguments
from fanfold.drivers.turns import Block, system_and_turns, with_parts
from fanfold.drivers.vendors import aws_region

_FINISH_REASONS: dict[str, FinishReason] = {
    **dict.fromkeys(("end_turn", "stop_sequence", "tool_use"), "stop"),
    **dict.fromkeys(("max_tokens", CONTEXT_FULL), "length"),
    **dict.fromkeys(("guardrail_intervened", "content_filtered", "refusal"), "refusal"),
}
_IMAGES = {f"image/{name}": name for name in ("png", "jpeg", "gif", "webp")} | {"image/jpg": "jpeg"}
_DOCUMENTS = {
    "application/pdf": "pdf",
    "application/msword": "doc",
    "application/vnd.ms-excel": "xls",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "docx",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "xlsx",
}
_PRELUDE = struct.Struct(">III")
_STRING_HEADER = 7


class BedrockStream(Stream):
    """AWS's binary event stream. A frame is its length, its headers' length, a checksum, both parts, a checksum."""

    def __init__(self) -> None:
        self._response: dict[str, Any] = {}
        self._tools: dict[int, Block] = {}
        self._pieces: defaultdict[int, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))

    async def events(self, chunks: AsyncIterator[bytes]) -> AsyncGenerator[bytes]:
        unread = bytearray()
        async for chunk in chunks:
            unread += chunk
            while len(unread) >= _PRELUDE.size:
                length, _, checksum = _PRELUDE.unpack_from(unread)
                if checksum != zlib.crc32(unread[:8]) or length <= _PRELUDE.size:
                    raise DriverError("Bedrock's stream is damaged.", kind="malformed", unknown=True)
                if len(unread) < length:
                    break
                yield bytes(unread[:length])
                del unread[:length]

    def add(self, data: bytes) -> str:
        headers, payload = _read_frame(data)
        if failed := headers.get(":exception-type") or headers.get(":error-code"):
            message = headers.get(":error-message") or wire.loads(payload).get("message")
            self._response["error"] = {"code": failed, "message": message}
            return ""
        event = wire.loads(payload)
        match headers[":event-type"]:
            case "contentBlockStart" if "toolUse" in event["start"]:
                self._tools[event["contentBlockIndex"]] = dict(event["start"]["toolUse"])
                self._pieces[event["contentBlockIndex"]]["input"].append("")
            case "contentBlockDelta":
                delta = event["delta"]
                inner = delta.get("toolUse") or delta.get("reasoningContent") or {"answer": delta.get("text")}
                for name, piece in inner.items():
                    self._pieces[event["contentBlockIndex"]][name].append(wire.string(piece))
                return wire.string(delta.get("text"))
            case "messageStop" | "metadata":
                self._response |= event
                self.ended = "stopReason" in self._response
        return ""

    def response(self) -> dict[str, Any]:
        blocks: list[Block] = []
        for index, pieces in self._pieces.items():
            whole = {name: "".join(texts) for name, texts in pieces.items()}
            if index in self._tools:
                blocks.append({"toolUse": self._tools[index] | {"input": parse_arguments(whole["input"])}})
            elif "answer" in whole:
                blocks.append({"text": whole["answer"]})
            elif "redactedContent" in whole:
                blocks.append({"reasoningContent": whole})
            else:
                blocks.append({"reasoningContent": {"reasoningText": {"text": "", **whole}}})
        return self._response | {"output": {"message": {"role": "assistant", "content": blocks}}}


def _read_frame(frame: bytes) -> tuple[dict[str, str], bytes]:
    if zlib.crc32(frame[:-4]) != int.from_bytes(frame[-4:]):
        raise ValueError("a damaged frame")
    headers, at, end = {}, _PRELUDE.size, _PRELUDE.size + _PRELUDE.unpack_from(frame)[1]
    while at < end:
        kind_at = at + 1 + frame[at]
        if frame[kind_at] != _STRING_HEADER:
            raise ValueError("a header that is not text")
        value_end = kind_at + 3 + int.from_bytes(frame[kind_at + 1 : kind_at + 3])
        headers[frame[at + 1 : kind_at].decode()] = frame[kind_at + 3 : value_end].decode()
        at = value_end
    return headers, frame[end:-4]


def _credentials(config: ProviderSettings) -> AwsCredentials:
    return AwsCredentials(aws_region(config))


class BedrockDriver(RemoteDriver):
    protocol = "bedrock"
    keyless = _credentials
    dialect = schemas.ANTHROPIC
    stream_type = BedrockStream
    counts_max_tokens = True

    def _prepare(self) -> None:
        self._is_claude = self.accepted.thinking in ("adaptive", "budget")
        self._is_cohere = "cohere.embed" in self.model
        self._address = f"/model/{quote(self.model, safe='')}"
        self.most_embedded = 96 if self._is_cohere else 1 if "titan-embed" in self.model else 0

    def _path(self, request: Request, *, streaming: bool) -> str:
        action = "invoke" if request.embed is not None else "converse-stream" if streaming else "converse"
        return f"{self._address}/{action}"

    def _options(self, request: Request) -> Mapping[str, Any]:
        options = super()._options(request)
        # With no cap, Bedrock holds back the model's largest from the account's quota.
        needs_cap = self._is_claude and not options.get("maxTokens")
        return {**options, "maxTokens": ANTHROPIC_MAX_TOKENS} if needs_cap else options

    def _embedding_body(self, texts: list[str], dimensions: int | None) -> dict[str, Any]:
        if self._is_cohere:
            fields = {"input_type": "search_document", "truncate": "NONE", "output_dimension": dimensions}
            return given({"texts": texts, **fields})
        if not self.most_embedded:
            raise wire.unsendable(f"{self.name} cannot embed text: on Bedrock, use a Titan or Cohere embedding model.")
        if len(texts) != 1:
            raise wire.unsendable(f"{self.name} embeds one text to a request, and was given {len(texts)}.")
        return given({"inputText": texts[0], "dimensions": dimensions})

    def _body(self, request: Request, options: Mapping[str, Any], schema: schemas.Adapted | None) -> dict[str, Any]:
        tools = _tool_config(options)
        messages = with_parts(request.messages, marking=self.accepted.marks_cache(options))
        system, turns = system_and_turns(messages, functools.partial(_write_blocks, bool(tools), []))
        inference = {name: options.get(name) for name in ("maxTokens", "temperature", "topP")}
        thinking, effort = claude_thinking(self.accepted, options)
        own = {"thinking": thinking, "top_k": options.get("topK") if self._is_claude else None}
        output: dict[str, Any] = {"effort": effort}
        if schema:
            asked = {"name": "answer", "schema": wire.dumps(schema.schema).decode()}
            output["textFormat"] = {"type": "json_schema", "structure": {"jsonSchema": asked}}
        body = {
            "messages": [{"role": role, "content": blocks} for role, blocks in turns],
            "system": system,
            "inferenceConfig": given(inference | {"stopSequences": stop_texts(options) or None}),
            "toolConfig": tools,
            "outputConfig": given(output),
            "additionalModelRequestFields": given(own),
        }
        return {name: value for name, value in body.items() if value}

    async def _response(self, response: httpx.Response) -> Any:
        body = await super()._response(response)
        # Cohere's embeddings are counted in this header alone.
        counted = response.headers.get("x-amzn-bedrock-input-token-count", "")
        if self._is_cohere and type(body) is dict and counted.isascii() and counted.isdigit():
            body["inputTextTokenCount"] = int(counted[:15])
        return body

    def _usage(self, response: Any) -> tuple[Usage | None, Billing]:
        if type(response) is dict and (embedding := wire.tokens(response, "inputTextTokenCount")) is not None:
            return Usage(embedding), None
        usage = wire.table(response, "usage")
        fresh, output = wire.tokens(usage, "inputTokens"), wire.tokens(usage, "outputTokens")
        if fresh is None or output is None:
            return None, None
        read, written = (wire.tokens(usage, f"cache{name}InputTokens") or 0 for name in ("Read", "Write"))
        details = usage["cacheDetails"] if type(usage.get("cacheDetails")) is list else ()
        hours = [
            wire.tokens(each, "inputTokens") or 0 for each in details if type(each) is dict and each.get("ttl") == "1h"
        ]
        billing = {"cache_write_1h_tokens": min(sum(hours), written)} if hours else None
        return Usage(fresh + read + written, output, read, written), billing

    def _reply(self, response: Any, request: Request) -> Reply:
        if request.embed is not None:
            vectors = response["embeddings"] if self._is_cohere else [response["embedding"]]
            return embedded(vectors["float"] if type(vectors) is dict else vectors, len(request.embed))
        reason = wire.string(response["stopReason"])
        finish = _FINISH_REASONS.get(reason, "error")
        if finish in ("refusal", "error"):
            return Reply(finish_reason=finish, detail=reason)
        blocks = response["output"]["message"]["content"]
        reply = Reply("".join(block.get("text", "") for block in blocks), finish)
        reply.detail = reason if reason == CONTEXT_FULL else ""
        for block in blocks:
            if (call := block.get("toolUse")) and finish == "stop" and call.get("type") != "server_tool_use":
                name = wire.string(call["name"])
                reply.tool_calls.append(
                    {"id": wire.string(call["toolUseId"]), "name": name, "arguments": call["input"]}
                )
                reply.finish_reason = "tool_calls"
            elif thought := block.get("reasoningContent"):
                reply.thinking_content += wire.string(wire.table(thought, "reasoningText").get("text"))
        if reply.tool_calls and any("reasoningContent" in block for block in blocks):
            reply.native = {"bedrock": [block for block in blocks if block.get("text", "-").strip()]}
        return reply


def _tool_config(options: Mapping[str, Any]) -> dict[str, Any]:
    mode, name = chosen_tool(options.get("toolChoice") or "auto")
    # Converse cannot forbid the tools that it is offered.
    if mode == "none" or not options.get("tools"):
        return {}
    choice = {"tool": {"name": name}} if name else {"any": {}} if mode == "required" else None
    return given({"tools": [_write_tool(tool) for tool in options["tools"]], "toolChoice": choice})


def _write_tool(tool: Mapping[str, Any]) -> Block:
    plain = plain_tool(tool)
    if plain is None:
        return {"systemTool": {"name": tool.get("name") or tool["type"]}}
    adapted = schemas.adapt_tool(plain, schemas.ANTHROPIC)
    schema = {"type": "object", **(adapted.get("parameters") or {"properties": {}})}
    optional = {key: adapted[key] for key in ("description", "strict") if adapted.get(key)}
    return {"toolSpec": {"name": plain["name"], "inputSchema": {"json": schema}, **optional}}


def _write_blocks(has_tools: bool, documents: list[Part], message: Message, parts: list[Part]) -> list[Block]:
    """Calls and their results are refused in a request that offers no tools, so there they are told in words."""
    if has_tools and (native := message.get("native", {}).get("bedrock")):
        return list(native)
    blocks: list[Block] = []
    for part in parts:
        blocks += [_write_part(part, documents), *[{"cachePoint": {"type": "default"}}] * part["cache"]]
    if message["role"] == "tool" and has_tools:
        result = {"toolUseId": message.get("toolCallId", ""), "content": blocks or [{"text": "(empty)"}]}
        return [{"toolResult": result | ({"status": "error"} if message.get("isError") else {})}]
    if message["role"] == "tool":
        told = {"text": f"The tool answered: {message_text(message)}"}
        return [told, *(block for block in blocks if "text" not in block)]
    for call in message.get("toolCalls", ()):
        arguments = call["arguments"] if isinstance(call["arguments"], dict) else {}
        used = {"toolUseId": call["id"], "name": call["name"], "input": arguments}
        told = {"text": f"I called the tool {call['name']} with {wire.dumps(arguments).decode()}."}
        blocks.append({"toolUse": used} if has_tools else told)
    return blocks


def _write_part(part: Part, documents: list[Part]) -> Block:
    if part["type"] == "text":
        return {"text": part["text"]}
    if (inline := inline_data(part)) is None:
        raise wire.unsendable(f"Bedrock cannot take an attached {part['type']} by URL. Attach its data instead.")
    media_type, source = inline[0], {"bytes": inline[1]}
    if media_type in _IMAGES:
        return {"image": {"format": _IMAGES[media_type], "source": source}}
    if is_text(media_type):
        return {"text": file_text(part, inline[1])}
    if media_type not in _DOCUMENTS:
        raise wire.unsendable(f"Bedrock cannot take an attachment of the type {media_type}.")
    # Names must differ and may hold few characters, and the model reads them as part of its prompt.
    documents.append(part)
    return {"document": {"format": _DOCUMENTS[media_type], "name": f"document {len(documents)}", "source": source}}
