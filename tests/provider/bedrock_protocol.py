"""Bedrock's Converse and embeddings: what is accepted, and how replies, streams and errors look."""

import struct
import zlib

import orjson

from tests.provider import schemas
from tests.provider.anthropic_protocol import check_for_claude
from tests.provider.calls import (
    TOKENS_PER_ATTACHMENT,
    Call,
    Protocol,
    Refusal,
    count_tokens,
    objects,
    only,
    pieces,
    require,
    seal,
    vector_of,
)
from tests.provider.signatures import SIGNED, is_well_signed

FIELDS = """model messages system inferenceConfig toolConfig outputConfig additionalModelRequestFields serviceTier
    guardrailConfig requestMetadata performanceConfig"""
BLOCKS = "text image document toolUse toolResult reasoningContent cachePoint"
STOP_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "content_filtered",
}
ERROR_NAMES = {400: "Validation", 403: "AccessDenied", 429: "Throttling", 503: "ServiceUnavailable"}
ERRORS = {
    "wrong_key": (403, "UnrecognizedClient", None),
    "expired_key": (403, "ExpiredToken", None),
    "wrong_signature": (403, "InvalidSignature", None),
    "wrong_model": (400, "Validation", "The provided model identifier is invalid."),
    "no_credit": (429, "Throttling", "Too many tokens per day, please wait before trying again."),
    "context_length": (400, "Validation", "Input is too long for requested model."),
}


class Converse(Protocol):
    name = "bedrock"
    request_id_header = "x-amzn-requestid"
    stream_type = "application/vnd.amazon.eventstream"
    server_errors = (500, 503, 424)

    def __init__(self, streams=False):
        self.streams = streams

    def key(self, headers):
        given = headers.get("authorization", "")
        return signed[1] if (signed := SIGNED.fullmatch(given)) else given.removeprefix("Bearer ")

    def denial(self, request, raw_body):
        if request.headers.get("authorization", "").startswith("Bearer ") or is_well_signed(request, raw_body):
            return None
        # AWS quotes the request as it saw it, session token and all.
        seen = f"x-amz-security-token:{request.headers.get('x-amz-security-token')}"
        return Refusal(
            403, f"The request signature we calculated does not match. It had {seen}", kind="wrong_signature"
        )

    def read(self, body, headers, strict):
        only(body, FIELDS, "the request")
        config = body.get("inferenceConfig", {})
        only(config, "maxTokens temperature topP stopSequences", "inferenceConfig")
        call = Call(body["model"], [], cap=config.get("maxTokens"), writes_cache=True)
        check_for_claude(call.model, config | body.get("additionalModelRequestFields", {}), call.cap or 4096)
        if "system" in body:
            _read_blocks(body["system"], call)
        _read_messages(body, call)
        for tool in objects(body.get("toolConfig", {}).get("tools", []), "toolConfig.tools"):
            require(tool["toolSpec"]["inputSchema"]["json"].get("type") == "object", "A tool's input is an object.")
            call.tools.append(tool["toolSpec"]["name"])
            call.other_tokens += count_tokens(orjson.dumps(tool))
        if form := body.get("outputConfig", {}).get("textFormat"):
            require("nova" not in call.model, "This model doesn't support the outputConfig field.")
            text = form["structure"]["jsonSchema"]["schema"]
            require(isinstance(text, str), "The schema must be a string.")
            call.schema = orjson.loads(text)
            schemas.check_for_anthropic(call.schema)
        return call

    def _error(self, refusal):
        named = (refusal.status, ERROR_NAMES.get(refusal.status, "InternalServer"), None)
        status, name, message = ERRORS.get(refusal.kind, named)
        return status, f"{name}Exception", message or refusal.message

    def error(self, refusal):
        status, _, message = self._error(refusal)
        return status, {"message": message}

    def error_headers(self, refusal):
        return {"x-amzn-errortype": f"{self._error(refusal)[1]}:http://internal.amazon.com/coral/com.amazon.bedrock/"}

    def response(self, verdict, body, batched=False):
        reply, usage = verdict.reply, verdict.reply.usage
        thought = {"reasoningText": {"text": reply.thinking, "signature": seal(reply.thinking)}}
        content = [{"reasoningContent": thought}] * bool(reply.thinking) + [{"text": reply.text}] * bool(reply.text)
        for call in reply.tool_calls:
            call_id = f"tooluse_{'reasoned' * bool(reply.thinking)}{call['id']}"
            content.append({"toolUse": {"toolUseId": call_id, "name": call["name"], "input": call["arguments"]}})
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": STOP_REASONS.get(reply.finish, reply.finish),
            "usage": {
                "inputTokens": usage.input,
                "outputTokens": usage.output,
                "totalTokens": usage.prompt + usage.output,
                "cacheReadInputTokens": usage.cache_read,
                "cacheWriteInputTokens": usage.cache_write,
            },
            "metrics": {"latencyMs": 1},
        }

    def events(self, verdict, body):
        whole, events = self.response(verdict, body), [("messageStart", {"role": "assistant"})]
        for index, block in enumerate(whole["output"]["message"]["content"]):
            place = {"contentBlockIndex": index}
            if call := block.get("toolUse"):
                text = orjson.dumps(call.pop("input")).decode()
                events.append(("contentBlockStart", {**place, "start": {"toolUse": call}}))
                deltas = [{"toolUse": {"input": piece}} for piece in pieces(text)]
            elif thought := block.get("reasoningContent", {}).get("reasoningText"):
                deltas = [{"reasoningContent": {"text": piece}} for piece in pieces(thought["text"])]
                deltas.append({"reasoningContent": {"signature": thought["signature"]}})
            else:
                deltas = [{"text": piece} for piece in pieces(block["text"])]
            events += [("contentBlockDelta", {**place, "delta": delta}) for delta in deltas]
            events.append(("contentBlockStop", place))
        frames = [frame("event", name, event) for name, event in events]
        if verdict.fault == "stream_error":
            return [*frames[:2], frame("exception", "modelStreamErrorException", {"message": "The stream broke."})]
        frames.append(frame("event", "messageStop", {"stopReason": whole["stopReason"]}))
        counts = {"usage": whole["usage"], "metrics": whole["metrics"]}
        return frames + [frame("event", "metadata", counts)] * (verdict.fault != "no_usage")


class Invoke(Converse):
    def read(self, body, headers, strict):
        if "cohere" not in body["model"]:
            only(body, "model inputText dimensions normalize", "the request")
            return Call(body["model"], [body["inputText"]], generates=False)
        only(body, "model texts input_type truncate output_dimension", "the request")
        require(body.get("input_type") and 0 < len(body["texts"]) <= 96, "Malformed input request.")
        return Call(body["model"], body["texts"], generates=False)

    def reply_headers(self, verdict):
        return {"x-amzn-bedrock-input-token-count": str(verdict.reply.usage.prompt)}

    def response(self, verdict, body, batched=False):
        vectors = [
            vector_of(text, body.get("dimensions") or body.get("output_dimension")) for text in verdict.call.texts
        ]
        if "texts" in body:
            return {"embeddings": {"float": vectors} if "v4" in verdict.call.model else vectors}
        return {"embedding": vectors[0], "inputTextTokenCount": verdict.reply.usage.prompt}


def frame(kind, name, event):
    fields = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    headers = b"".join(
        struct.pack(f">B{len(key)}sBH{len(value)}s", len(key), key.encode(), 7, len(value), value.encode())
        for key, value in fields.items()
    )
    payload = orjson.dumps(event)
    made = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    made += struct.pack(">I", zlib.crc32(made)) + headers + payload
    return made + struct.pack(">I", zlib.crc32(made))


def _read_messages(body, call):
    messages, called = objects(body.get("messages"), "messages"), set()
    roles = [message.get("role") for message in messages]
    require(roles and roles == (["user", "assistant"] * len(roles))[: len(roles)], "messages: roles must alternate.")
    for message in messages:
        blocks = message["content"]
        _read_blocks(blocks, call)
        answered = {block["toolResult"]["toolUseId"] for block in blocks if "toolResult" in block}
        require(answered == called, "messages: Expected toolResult blocks for each toolUse.")
        called = {block["toolUse"]["toolUseId"] for block in blocks if "toolUse" in block}
        require(not called or "toolConfig" in body, "The toolConfig field must be defined when using toolUse.")
        if any("reasoned" in call_id for call_id in called):
            thought = blocks[0].get("reasoningContent", {}).get("reasoningText", {"text": ""})
            require(thought.get("signature") == seal(thought["text"]), "messages: Invalid `signature` in thinking.")


def _read_blocks(blocks, call):
    texts = []
    require(objects(blocks, "content"), "messages: the content field is empty.")
    for block in blocks:
        only(block, BLOCKS, "a content block")
        require(len(block) == 1 and block.get("text", "-").strip(), "messages: a content block is blank.")
        if result := block.get("toolResult"):
            call.tool_results.append(" ".join(part.get("text", "") for part in result["content"]))
            texts.append(call.tool_results[-1])
        elif "cachePoint" in block:
            call.cacheable = "".join([*call.texts, *texts])
        texts += [block["text"]] if "text" in block else []
        call.other_tokens += TOKENS_PER_ATTACHMENT * ("image" in block or "document" in block)
    call.texts.append("\n".join(texts))


ROUTES = {
    "/model/{model:.+}/converse": Converse(),
    "/model/{model:.+}/converse-stream": Converse(streams=True),
    "/model/{model:.+}/invoke": Invoke(),
}
