"""OpenAI's Responses: what is accepted, and how replies look. Its errors and limits are those of chat completions."""

import time

import orjson

from tests.provider import schemas
from tests.provider.calls import TOKENS_PER_ATTACHMENT, Call, count_tokens, objects, only, pieces, require, seal
from tests.provider.openai_protocol import NAME, NEWER_MODEL, Chat, logprobs, read_cache_marks

FIELDS = """model input instructions include max_output_tokens metadata parallel_tool_calls prompt_cache_key
    prompt_cache_options reasoning service_tier store stream temperature text tool_choice tools top_logprobs top_p
    truncation user"""
UNFINISHED = {"length": "max_output_tokens"}


class Responses(Chat):
    def read(self, body, headers, strict):
        only(body, FIELDS, "the request")
        items = (
            [{"role": "user", "content": body["input"]}] if isinstance(body.get("input"), str) else body.get("input")
        )
        require(objects(items, "input"), "'input' must not be empty.", "input")
        call = Call(body["model"], [body["instructions"]] if body.get("instructions") else [])
        call.cap = body.get("max_output_tokens")
        require(call.cap is None or call.cap >= 16, "Expected a value >= 16.", "max_output_tokens")
        _read_items(items, call)
        if NEWER_MODEL.match(call.model):
            read_cache_marks(body, [item.get("content") for item in items], call)
        for tool in objects(body.get("tools", []), "tools"):
            require(tool.get("type") == "function" and NAME.fullmatch(tool.get("name", "")), "Invalid tool.", "tools")
            if strict and tool.get("strict", True):
                schemas.check_for_openai(tool.get("parameters") or {})
            call.tools += [tool["name"]] * (body.get("tool_choice") != "none")
            call.other_tokens += count_tokens(orjson.dumps(tool))
        form = body.get("text", {}).get("format", {"type": "text"})
        if form["type"] == "json_object":
            require("json" in "".join(call.texts).lower(), "The input must contain the word 'json'.")
            call.schema = {"type": "object", "properties": {"answer": {"type": "string"}}}
        elif form["type"] == "json_schema":
            require(NAME.fullmatch(form.get("name", "")), "Missing 'text.format.name'.", "text.format.name")
            call.schema = form["schema"]
            if strict and form.get("strict"):
                schemas.check_for_openai(call.schema)
        return call

    def response(self, verdict, body, batched=False):
        reply, usage, output = verdict.reply, verdict.reply.usage, []
        if reply.thinking:
            summary = [{"type": "summary_text", "text": reply.thinking}]
            output.append(
                {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": seal(reply.thinking)}
            )
        if reply.text:
            part = {"type": "output_text", "text": reply.text, "annotations": []}
            if "message.output_text.logprobs" in body.get("include", ()):
                part["logprobs"] = logprobs(reply, body)
            output.append(
                {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}
            )
        for call in reply.tool_calls:
            # As at OpenAI, the id ties the call to the reasoning before it.
            ids = {"id": f"fc_{'reasoned' * bool(reply.thinking)}{call['id']}", "call_id": f"call_{call['id']}"}
            arguments = (
                call["arguments"] if isinstance(call["arguments"], str) else orjson.dumps(call["arguments"]).decode()
            )
            output.append({"type": "function_call", **ids, "name": call["name"], "arguments": arguments})
        is_whole = reply.finish in ("stop", "tool_calls")
        return {
            "id": f"resp_{verdict.number}",
            "object": "response",
            "created_at": int(time.time()),
            "model": verdict.call.model,
            "status": "completed" if is_whole else "incomplete",
            "incomplete_details": None if is_whole else {"reason": UNFINISHED.get(reply.finish, reply.finish)},
            "error": None,
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "service_tier": "default",
            "usage": {
                "input_tokens": usage.prompt,
                "input_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
                "output_tokens": usage.output,
                "output_tokens_details": {"reasoning_tokens": usage.reasoning},
                "total_tokens": usage.prompt + usage.output,
            },
        }

    def events(self, verdict, body):
        whole = self.response(verdict, body)
        opening = whole | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
        events = [{"type": "response.created", "response": opening}]
        for index, item in enumerate(whole["output"]):
            empty = {"content": []} if item["type"] == "message" else {}
            events.append({"type": "response.output_item.added", "output_index": index, "item": item | empty})
            if item["type"] == "message":
                place, (part,) = {"item_id": item["id"], "output_index": index, "content_index": 0}, item["content"]
                events.append({"type": "response.content_part.added", **place, "part": part | {"text": ""}})
                for piece in pieces(part["text"]):
                    events.append({"type": "response.output_text.delta", **place, "delta": piece, "logprobs": []})
            events.append({"type": "response.output_item.done", "output_index": index, "item": item})
        if verdict.fault == "stream_error":
            failed = opening | {"status": "failed", "error": {"code": "server_error", "message": "The stream broke."}}
            events = [*events[:3], {"type": "response.failed", "response": failed}]
        else:
            output = [{key: item[key] for key in item if key != "encrypted_content"} for item in whole["output"]]
            closing = whole | {"output": output} | ({"usage": None} if verdict.fault == "no_usage" else {})
            events.append({"type": f"response.{whole['status']}", "response": closing})
        return [
            b"event: %b\ndata: %b\n\n" % (event["type"].encode(), orjson.dumps(event | {"sequence_number": number}))
            for number, event in enumerate(events)
        ]


def _read_items(items, call):
    unanswered, has_reasoned = set(), False
    for item in items:
        match item.get("type", "message"):
            case "message":
                require(item.get("role") in ("system", "developer", "user", "assistant"), "Invalid role.", "input")
                call.texts.append(_read_content(item.get("content"), item["role"], call))
            case "reasoning":
                thought = "".join(part["text"] for part in item["summary"])
                require(item.get("encrypted_content") == seal(thought), "The reasoning could not be verified.", "input")
                has_reasoned = True
            case "function_call":
                require(isinstance(item.get("arguments"), str), "'arguments' must be a string.", "input")
                require(has_reasoned or "reasoned" not in item.get("id", ""), "A call lacks its reasoning.", "input")
                unanswered.add(item["call_id"])
            case "function_call_output":
                require(item.get("call_id") in unanswered, "No tool call found for this output.", "input")
                unanswered.remove(item["call_id"])
                call.tool_results.append(_read_content(item.get("output"), "user", call))
                call.texts.append(call.tool_results[-1])
            case other:
                require(False, f"Invalid item type: {other!r}.", "input")
    require(not unanswered, f"No tool output found for {sorted(unanswered)}.", "input")


def _read_content(content, role, call):
    if isinstance(content, str):
        return content
    kinds = ("output_text", "refusal") if role == "assistant" else ("input_text", "input_image", "input_file")
    for part in objects(content, "content"):
        require(part.get("type") in kinds, f"Invalid content type: {part.get('type')!r}.", "input")
        call.other_tokens += TOKENS_PER_ATTACHMENT * ("text" not in part)
    return "\n".join(part["text"] for part in content if "text" in part)


RESPONSES = Responses()
