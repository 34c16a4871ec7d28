"""Google's generateContent, embeddings and tokens, for the Gemini API and for Vertex."""

import base64
import math
import uuid

import orjson

from tests.provider.calls import (
    TOKENS_PER_ATTACHMENT,
    Call,
    Protocol,
    count_tokens,
    likelihoods,
    objects,
    only,
    pieces,
    require,
    seal,
    vector_of,
)
from tests.provider.wire import json_response

FIELDS = "model contents systemInstruction generationConfig tools toolConfig safetySettings serviceTier labels"
CONFIG = """temperature topP topK seed presencePenalty frequencyPenalty maxOutputTokens stopSequences candidateCount
    responseMimeType responseSchema responseJsonSchema responseLogprobs logprobs thinkingConfig"""
PART = "text thought thoughtSignature inlineData fileData functionCall functionResponse"
FINISH_REASONS = {"stop": "STOP", "tool_calls": "STOP", "length": "MAX_TOKENS", "content_filter": "SAFETY"}
STATUSES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}
ERRORS = {
    "no_credit": (429, "Your prepayment credits are depleted."),
    "context_length": (400, "The input token count exceeds the maximum number of tokens allowed."),
}


class Generate(Protocol):
    server_errors = (500, 503)
    usage_field = "usageMetadata"

    def __init__(self, name, streams=False):
        self.name, self.streams = name, streams

    def key(self, headers):
        if self.name == "gemini":
            return headers.get("x-goog-api-key", "")
        return headers.get("authorization", "").removeprefix("Bearer ")

    def read(self, body, headers, strict):
        only(body, FIELDS, "the request")
        config = body.get("generationConfig", {})
        only(config, CONFIG, "'generation_config'")
        call = Call(body["model"], [], cap=config.get("maxOutputTokens"), schema=config.get("responseJsonSchema"))
        is_json = config.get("responseMimeType") == "application/json"
        require(is_json or not call.schema, "A response schema needs the mime type application/json.")
        if is_json and not call.schema:
            call.schema = {"type": "object", "properties": {"answer": {"type": "string"}}}
        if "systemInstruction" in body:
            call.cacheable = _read_parts(body["systemInstruction"].get("parts"), call)
        _read_contents(body.get("contents"), call)
        offered = body.get("toolConfig", {}).get("functionCallingConfig", {}).get("mode") != "NONE"
        for tool in objects(body.get("tools", []), "tools"):
            call.tools += [function["name"] for function in tool.get("functionDeclarations", ()) if offered]
            call.other_tokens += count_tokens(orjson.dumps(tool))
        return call

    def wait_headers(self, seconds):
        """`error` moves this into the body."""
        return {"retry-delay": f"{math.ceil(seconds)}s"}

    def error(self, refusal):
        status, message = ERRORS.get(refusal.kind, (refusal.status, refusal.message))
        if refusal.kind == "wrong_key" and self.name == "gemini":
            status, message = 400, f"API key not valid. {message}"
        error = {"code": status, "message": message, "status": STATUSES.get(status, "INTERNAL")}
        if delay := refusal.headers.get("retry-delay"):
            error["details"] = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}]
        return status, {"error": error}

    def response(self, verdict, body, batched=False):
        reply, usage, config = verdict.reply, verdict.reply.usage, body.get("generationConfig", {})
        parts = [{"text": reply.thinking, "thought": True}] * bool(reply.thinking)
        parts += [{"text": reply.text}] * bool(reply.text)
        for index, call in enumerate(reply.tool_calls):
            function = {"name": call["name"], "args": call["arguments"]}
            function |= {"id": call["id"]} if self.name == "gemini" else {}
            parts.append({"functionCall": function} | ({} if index else {"thoughtSignature": seal(call["name"])}))
        candidate = {"content": {"role": "model"} | ({"parts": parts} if parts else {})}
        candidate["finishReason"] = FINISH_REASONS.get(reply.finish, reply.finish)
        if config.get("responseLogprobs"):
            tokens = list(likelihoods(reply, config.get("logprobs", 0)))
            candidate["logprobsResult"] = {
                "chosenCandidates": [_likelihood(token, logprob) for token, logprob, _ in tokens],
                "topCandidates": [{"candidates": [_likelihood(*other) for other in top]} for _, _, top in tokens],
            }
        counts = {
            "promptTokenCount": usage.prompt,
            "cachedContentTokenCount": usage.cache_read,
            "candidatesTokenCount": usage.output - usage.reasoning,
            "thoughtsTokenCount": usage.reasoning,
            "totalTokenCount": usage.prompt + usage.output,
        }
        counts = {name: count for name, count in counts.items() if count}
        return {"candidates": [candidate], "usageMetadata": counts, "modelVersion": verdict.call.model}

    def events(self, verdict, body):
        last = self.response(verdict, body)
        (candidate,), chunks = last["candidates"], []
        so_far = {"usageMetadata": {"promptTokenCount": verdict.reply.usage.prompt}}
        for part in candidate["content"].get("parts", ()):
            for each in [part | {"text": text} for text in pieces(part["text"])] if "text" in part else [part]:
                chunks.append({"candidates": [{"content": {"role": "model", "parts": [each]}}], **so_far})
        candidate["content"]["parts"] = [{"text": ""}]
        if verdict.fault == "no_usage":
            del last["usageMetadata"]
        if verdict.fault == "stream_error":
            last = {"error": {"code": 503, "message": "The model is overloaded.", "status": "UNAVAILABLE"}}
        return [b"data: %b\r\n\r\n" % orjson.dumps(chunk) for chunk in (*chunks, last)]


class Embed(Generate):
    def read(self, body, headers, strict):
        only(body, "model requests", "the request")
        require(0 < len(objects(body.get("requests"), "requests")) <= 100, "At most 100 requests can be in one batch.")
        for each in body["requests"]:
            own = "model outputDimensionality taskType" if self.name == "gemini" else "embedContentConfig"
            only(each, f"content {own}", "'requests'")
            require(self.name == "vertex" or each.get("model") == f"models/{body['model']}", "model is not specified")
        return Call(body["model"], [each["content"]["parts"][0]["text"] for each in body["requests"]], generates=False)

    def response(self, verdict, body, batched=False):
        first = body["requests"][0]
        dimensions = first.get("embedContentConfig", first).get("outputDimensionality")
        embeddings = [{"values": vector_of(text, dimensions)} for text in verdict.call.texts]
        return {"embeddings": embeddings, "usageMetadata": {"promptTokenCount": verdict.reply.usage.prompt}}


class Predict(Generate):
    def read(self, body, headers, strict):
        only(body, "model instances parameters", "the request")
        only(body.get("parameters", {}), "autoTruncate outputDimensionality", "'parameters'")
        texts = [each["content"] for each in objects(body.get("instances"), "instances")]
        return Call(body["model"], texts, generates=False)

    def response(self, verdict, body, batched=False):
        def prediction(text):
            values = vector_of(text, body.get("parameters", {}).get("outputDimensionality"))
            return {
                "embeddings": {"values": values, "statistics": {"token_count": count_tokens(text), "truncated": False}}
            }

        return {"predictions": [prediction(text) for text in verdict.call.texts]}


def _likelihood(token, logprob):
    return {"token": token} | ({"logProbability": logprob} if logprob else {})


def _read_contents(contents, call):
    require(objects(contents, "contents"), "contents is not specified")
    called = []
    for content in contents:
        require(content.get("role") in ("user", "model"), "contents: Please use a valid role: user, model.")
        _read_parts(content.get("parts"), call)
        results = [part["functionResponse"] for part in content["parts"] if "functionResponse" in part]
        answered = [(result["name"], result.get("id")) for result in results]
        require(answered == called, "contents: each function call needs its response in the next turn.")
        calls = [part for part in content["parts"] if "functionCall" in part]
        called = [(part["functionCall"]["name"], part["functionCall"].get("id")) for part in calls]
        if calls:
            signature = base64.urlsafe_b64decode(calls[0].get("thoughtSignature", ""))
            valid = (base64.b64decode(seal(called[0][0])), b"skip_thought_signature_validator")
            require(signature in valid, "contents: Function call is missing a thought_signature.")


def _read_parts(parts, call):
    texts = []
    require(objects(parts, "parts"), "contents.parts must not be empty.")
    for part in parts:
        only(part, PART, "'contents.parts'")
        require(part != {"text": ""}, "contents: a text parameter is empty.")
        if result := part.get("functionResponse"):
            require(isinstance(result.get("response"), dict), "contents: a function's response must be an object.")
            call.tool_results.append(" ".join(map(str, result["response"].values())))
            texts.append(call.tool_results[-1])
        texts += [part["text"]] if "text" in part and not part.get("thought") else []
        call.other_tokens += TOKENS_PER_ATTACHMENT * ("inlineData" in part or "fileData" in part)
    call.texts.append("\n".join(texts))
    return call.texts[-1]


async def grant_token(request):
    form = await request.post()
    if form.get("grant_type") != "urn:ietf:params:oauth:grant-type:jwt-bearer" or "assertion" not in form:
        return json_response({"error": "invalid_grant"}, 400)
    return json_response({"access_token": f"ya29.fleeting-{uuid.uuid4().hex}", "expires_in": 3600})


_VERTEX = "/v1beta1/projects/{project}/locations/{place}/publishers/google/models/{model}"
ROUTES = {f"{_VERTEX}:predict": Predict("vertex")}
for _name, _path in {"gemini": "/{version:v1|v1beta}/models/{model}", "vertex": _VERTEX}.items():
    ROUTES[f"{_path}:generateContent"] = Generate(_name)
    ROUTES[f"{_path}:streamGenerateContent"] = Generate(_name, streams=True)
    ROUTES[f"{_path}:batchEmbedContents"] = Embed(_name)
