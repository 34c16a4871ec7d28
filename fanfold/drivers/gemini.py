"""Google's generateContent and embeddings, as the Gemini API serves them."""

from __future__ import annotations

import base64
import functools
import mimetypes
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, urlsplit

from fanfold.core.messages import FinishReason, Message, Part, Reply, Request, ToolCall, message_text
from fanfold.core.usage import Usage
from fanfold.drivers import schemas, wire
from fanfold.drivers.accepts import thinking_budget
from fanfold.drivers.attachments import file_text, inline_data, is_text
from fanfold.drivers.chat import read_logprobs
from fanfold.drivers.embeddings import embedded
from fanfold.drivers.options import chosen_tool, plain_tool, stop_texts
from fanfold.drivers.remote import Billing, RemoteDriver
from fanfold.drivers.streams import Stream, given
from fanfold.drivers.turns import Block, system_and_turns, with_parts

_FIELDS = {
    **{name: name for name in ("temperature", "topP", "topK", "seed", "presencePenalty", "frequencyPenalty")},
    "maxTokens": "maxOutputTokens",
}
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY", "tool": "ANY"}
_FINISH_REASONS: dict[str, FinishReason] = {"STOP": "stop", "MAX_TOKENS": "length"}
_REFUSALS = re.compile("SAFETY|RECITATION|BLOCKLIST|PROHIBITED_CONTENT|SPII|MODEL_ARMOR|LANGUAGE")
# Google's stand-in for a call that another model made, or whose signature a graph did not keep.
_NO_SIGNATURE = base64.b64encode(b"skip_thought_signature_validator").decode()


class GeminiStream(Stream):
    def __init__(self) -> None:
        self._response: dict[str, Any] = {}
        self._candidate: dict[str, Any] = {}
        self._parts: list[Block] = []
        self._logprobs: dict[str, list[Any]] = {"chosenCandidates": [], "topCandidates": []}

    def add(self, data: bytes) -> str:
        chunk = wire.loads(data)
        candidate = (chunk.pop("candidates", None) or [{}])[0]
        parts = [dict(part) for part in wire.table(candidate, "content").get("parts") or ()]
        for name, tokens in self._logprobs.items():
            tokens += wire.table(candidate, "logprobsResult").get(name) or ()
        self._parts += parts
        self._candidate |= given(candidate)
        blocked = "blockReason" in wire.table(chunk, "promptFeedback")
        self.ended |= blocked or "finishReason" in self._candidate
        # The counts before the end leave out part of the answer, so alone they would understate the bill.
        self._response |= given(chunk | ({} if self.ended else {"usageMetadata": None}))
        return "".join(wire.string(part.get("text")) for part in parts if not part.get("thought"))

    def response(self) -> dict[str, Any]:
        whole = {"content": {"role": "model", "parts": self._parts}, "logprobsResult": self._logprobs}
        return self._response | ({"candidates": [self._candidate | whole]} if self._candidate else {})


class GeminiDriver(RemoteDriver):
    protocol = "gemini"
    key_header = "x-goog-api-key"
    dialect = schemas.GEMINI
    stream_type = GeminiStream
    most_embedded = 100
    has_logprobs = True

    def _prepare(self) -> None:
        self._resource = self.model if self.model.startswith(("models/", "tunedModels/")) else f"models/{self.model}"
        self._address = f"{version_for(self.servers[0], '/v1beta')}/{quote(self._resource)}"

    def _path(self, request: Request, *, streaming: bool) -> str:
        if request.embed is not None:
            return f"{self._address}:batchEmbedContents"
        return f"{self._address}:{'streamGenerateContent?alt=sse' if streaming else 'generateContent'}"

    def _embedding_body(self, texts: list[str], dimensions: int | None) -> dict[str, Any]:
        each = given({"model": self._resource, "outputDimensionality": dimensions})
        return {"requests": [{"content": {"parts": [{"text": text}]}, **each} for text in texts]}

    def _body(self, request: Request, options: Mapping[str, Any], schema: schemas.Adapted | None) -> dict[str, Any]:
        write = functools.partial(_write_parts, {})
        system, turns = system_and_turns(with_parts(request.messages, marking=False), write)
        contents = [{"role": "user" if role == "user" else "model", "parts": parts} for role, parts in turns]
        config = given({field: options.get(name) for name, field in _FIELDS.items()})
        if stop := stop_texts(options):
            config["stopSequences"] = stop
        if options.get("logprobs") is not None:
            config |= given({"responseLogprobs": True, "logprobs": options["logprobs"] or None})
        if effort := options.get("reasoningEffort"):
            by_budget = self.accepted.thinking == "budget"
            config["thinkingConfig"] = (
                {"thinkingBudget": thinking_budget(options)} if by_budget else {"thinkingLevel": effort.upper()}
            )
        if schema or (options.get("responseFormat") or {}).get("type") == "json_object":
            config |= given({"responseMimeType": "application/json", "responseJsonSchema": schema and schema.schema})
        body = {"contents": contents, "systemInstruction": {"parts": system} if system else None}
        return given(body | {"generationConfig": config or None}) | _tool_fields(options)

    def _usage(self, response: Any) -> tuple[Usage | None, Billing]:
        usage = wire.table(response, "usageMetadata")
        prompt = wire.tokens(usage, "promptTokenCount")
        if prompt is None:
            return None, None
        # A count of 0 is left out.
        cached, tools, answer, thoughts = (
            wire.tokens(usage, f"{name}TokenCount") or 0
            for name in ("cachedContent", "toolUsePrompt", "candidates", "thoughts")
        )
        tier = re.search("flex|priority", f"{usage.get('serviceTier')} {usage.get('trafficType')}".lower())
        counted = Usage(prompt + tools, answer + thoughts, min(cached, prompt), 0, thoughts)
        return counted, {"service_tier": tier[0]} if tier else None

    def _reply(self, response: Any, request: Request) -> Reply:
        if request.embed is not None:
            return embedded([item["values"] for item in response["embeddings"]], len(request.embed))
        if blocked := wire.table(response, "promptFeedback").get("blockReason"):
            return Reply(finish_reason="refusal", detail=f"the prompt was blocked as {blocked}")
        candidate = response["candidates"][0]
        reason = wire.string(candidate.get("finishReason")) or "no finishReason"
        finish = _FINISH_REASONS.get(reason) or ("refusal" if _REFUSALS.search(reason) else "error")
        if finish in ("refusal", "error"):
            words = wire.string(candidate.get("finishMessage"))
            return Reply(finish_reason=finish, detail=f"{reason}: {words}" if words else reason)
        parts = wire.table(candidate, "content").get("parts") or []
        reply = Reply("".join(part.get("text", "") for part in parts if not part.get("thought")), finish)
        reply.thinking_content = "".join(part.get("text", "") for part in parts if part.get("thought"))
        reply.logprobs = read_logprobs(_tokens(wire.table(candidate, "logprobsResult")))
        if finish == "stop" and (calls := [part["functionCall"] for part in parts if "functionCall" in part]):
            turn = len(request.messages)
            reply.tool_calls = [_read_call(call, f"call_{turn}_{position}") for position, call in enumerate(calls)]
            reply.finish_reason = "tool_calls"
            # A stream may end with an empty text, which is refused when it is sent back.
            reply.native = {"gemini": [part for part in parts if part != {"text": ""}]}
        return reply


def version_for(server: str, version: str) -> str:
    """Google's SDK takes a base URL without the API's version, and its manuals show one with it."""
    return "" if re.search(r"/v\d[a-z0-9]*(/|$)", urlsplit(server).path) else version


def _read_call(call: Any, spare_id: str) -> ToolCall:
    name = wire.string(call["name"])
    return {"id": wire.string(call.get("id")) or spare_id, "name": name, "arguments": call.get("args") or {}}


def _tokens(result: Any) -> Iterator[dict[str, Any]]:
    """In OpenAI's form, lazily, so that `read_logprobs` meets whatever is misshapen."""

    def renamed(token: Any) -> dict[str, Any]:
        return {"token": token.get("token"), "logprob": token.get("logProbability", 0)}

    tops: Iterator[Any] = iter(result.get("topCandidates") or ())
    for token in result.get("chosenCandidates") or ():
        top: Any = next(tops, {})
        yield renamed(token) | {"top_logprobs": [*map(renamed, top.get("candidates") or ())]}


def _tool_fields(options: Mapping[str, Any]) -> dict[str, Any]:
    declared, others = [], []
    for tool in options.get("tools") or ():
        if (plain := plain_tool(tool)) is None:
            others.append({key: value for key, value in tool.items() if key != "type"} or {tool["type"]: {}})
        else:
            adapted = schemas.adapt_tool(plain, schemas.GEMINI)
            named = {"name": plain["name"], "description": plain.get("description")}
            declared.append(given(named | {"parametersJsonSchema": adapted.get("parameters")}))
    tools = [{"functionDeclarations": declared}] * bool(declared) + others
    fields: dict[str, Any] = {"tools": tools} if tools else {}
    if declared and (choice := options.get("toolChoice")):
        mode, name = chosen_tool(choice)
        config = given({"mode": _MODES.get(mode, mode), "allowedFunctionNames": [name] if name else None})
        fields["toolConfig"] = {"functionCallingConfig": config}
    return fields


def _write_parts(called: dict[str, Block], message: Message, parts: list[Part]) -> list[Block]:
    """`called` gathers how each call so far is known to Gemini: by its name, and by its id if Gemini gave it one."""
    calls, native = message.get("toolCalls", ()), message.get("native", {}).get("gemini")
    ids = {wire.table(part, "functionCall").get("id") for part in native or ()}
    for call in calls:
        called[call["id"]] = {"name": call["name"]} | ({"id": call["id"]} if call["id"] in ids else {})
    if native:
        return list(native)
    if message["role"] == "tool":
        if (known := called.get(message.get("toolCallId", ""))) is None:
            raise wire.unsendable("A tool's result follows no call of that tool.")
        result = {"error" if message.get("isError") else "output": message_text(message)}
        attached = [_write_part(part) for part in parts if part["type"] != "text"]
        return [{"functionResponse": known | {"response": result} | ({"parts": attached} if attached else {})}]
    written = [_write_part(part) for part in parts]
    for position, call in enumerate(calls):
        arguments = call["arguments"] if isinstance(call["arguments"], dict) else {}
        signature = {} if position else {"thoughtSignature": _NO_SIGNATURE}
        written.append({"functionCall": {"name": call["name"], "args": arguments}, **signature})
    return written


def _write_part(part: Part) -> Block:
    if part["type"] == "text":
        return {"text": part["text"]}
    inline = inline_data(part)
    if inline is None:
        media_type = part.get("mimeType") or mimetypes.guess_type(urlsplit(part["url"]).path)[0]
        if not media_type:
            raise wire.unsendable(
                f"Gemini needs the mimeType of an attached {part['type']} whose URL does not show it."
            )
        return {"fileData": {"mimeType": media_type, "fileUri": part["url"]}}
    if part["type"] == "file" and is_text(inline[0]):
        return {"text": file_text(part, inline[1])}
    return {"inlineData": {"mimeType": inline[0], "data": inline[1]}}
