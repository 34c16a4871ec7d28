"""The model: which rule a call matches, and what it says."""

import re
import zlib

import orjson

from tests.provider import schemas
from tests.provider.calls import CHARACTERS_PER_TOKEN, Reply, count_tokens


def matches(rule, call, prompt, key):
    def listed(name):
        value = rule.get(name, ())
        return [value] if isinstance(value, str) else value

    facts = {
        "model": call.model,
        "key": key,
        "has_tools": bool(call.tools),
        "has_tool_result": bool(call.tool_results),
        "has_schema": call.schema is not None,
    }
    return (
        all(rule.get(name, fact) == fact for name, fact in facts.items())
        and all(text in prompt for text in listed("contains"))
        and not any(text in prompt for text in listed("lacks"))
        and all(text in call.texts[-1] for text in listed("last_contains"))
        and all(name in call.tools for name in listed("tool"))
        and re.search(rule.get("matches", ""), prompt) is not None
    )


def compose(call, prompt, markers, rule, fault, reply_tokens):
    """The reply, with its output tokens counted."""
    if not call.generates:
        return Reply()
    digest = f"{zlib.crc32(prompt.encode()):08x}"
    reply = Reply(_text(call, " ".join(markers) or f"Answer {digest}.", rule, reply_tokens, prompt))
    reply.confidence = rule.get("confidence", reply.confidence)
    reply.thinking = rule.get("thinking", "")
    for index, tool_call in enumerate(rule.get("tool_calls", ())):
        reply.tool_calls.append({"id": f"{digest}{len(call.texts)}_{index}", "arguments": {}, **tool_call})
    reply.finish = rule.get("finish", "tool_calls" if reply.tool_calls else "stop")
    _spoil(reply, fault, call, digest)
    usage = reply.usage
    usage.reasoning = count_tokens(reply.thinking)
    tool_tokens = count_tokens(orjson.dumps(reply.tool_calls)) if reply.tool_calls else 0
    usage.output = max(1, usage.reasoning + count_tokens(reply.text) + tool_tokens)
    if call.cap is not None and usage.output > call.cap:
        usage.output, usage.reasoning = call.cap, min(usage.reasoning, call.cap)
        reply.text = reply.text[: (call.cap - usage.reasoning) * CHARACTERS_PER_TOKEN]
        reply.tool_calls, reply.finish = [], "length"
    return reply


def _text(call, answer, rule, reply_tokens, prompt):
    def filled(text, escape=str):
        return text.replace("{markers}", escape(answer)).replace("{tool_results}", escape(" ".join(call.tool_results)))

    if "text" in rule:
        return filled(rule["text"])
    if "json" in rule:
        return filled(orjson.dumps(rule["json"]).decode(), lambda text: orjson.dumps(text).decode()[1:-1])
    if "tool_calls" in rule:
        return ""
    if call.schema is not None:
        value = schemas.example(call.schema, answer)
        # Where a line of the prompt gives a key of the schema its own material, that key is answered from it alone.
        for key, material in re.findall(r'(?m)^"(\w+)": (.*)', prompt):
            if key in call.schema.get("properties", ()):
                value[key] = schemas.example(call.schema, " ".join(re.findall(r"<<.+?>>", material)) or answer)[key]
        return orjson.dumps(value).decode()
    return answer + " and" * (reply_tokens - count_tokens(answer))


def _spoil(reply, fault, call, digest):
    match fault:
        case "invalid":
            # Neither form can be repaired into the object that was asked for.
            wrong_shape = call.schema is not None and int(digest, 16) % 2
            reply.text, reply.finish = "[[false]]" if wrong_shape else "Sorry, I lost my train of thought.", "stop"
        case "cut_off":
            reply.text, reply.finish = reply.text[: len(reply.text) // 2], "length"
        case "empty":
            reply.text, reply.finish = "", "stop"
        case "content_filter":
            reply.text, reply.finish = "", "content_filter"
        case _:
            return
    reply.tool_calls = []
