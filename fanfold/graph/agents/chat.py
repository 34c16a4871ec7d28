"""Graphs write and read chats in OpenAI's format. This converts them to fanfold's messages, and replies back."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fanfold.core.codec import UNDEFINED
from fanfold.core.messages import Message, Part, ToolCall
from fanfold.core.usage import NO_USAGE
from fanfold.core.values import as_object, is_missing, or_default, parse_json, to_json_text, to_json_value, to_text
from fanfold.graph.registry import bad_input, kind_of

if TYPE_CHECKING:
    from fanfold.engine.run.query import Answer

_ROLES: dict[str, Any] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
}


def to_message(written: Any, protocol: str) -> Message:
    """The message also carries itself as written, for a model of the protocol that its node was written for."""
    if not isinstance(written, dict):
        raise bad_input(f"a message must be an object with a role and content, but one is {kind_of(written)}.")
    role, content = written.get("role"), written.get("content")
    if not isinstance(role, str) or role not in _ROLES:
        raise bad_input(f"a message's role must be one of {', '.join(_ROLES)}.")
    if isinstance(content, str) and len(written) == 2 and role == _ROLES[role]:
        return {"role": _ROLES[role], "content": content}
    if not is_missing(content) and not isinstance(content, str | list):
        raise bad_input(f"a message's content must be text or an array of parts, but is {kind_of(content)}.")

    written = to_json_value(written)
    content = written.get("content") or ""
    message: Message = {
        "role": _ROLES[role],
        "content": content if isinstance(content, str) else [*map(_part, content)],
    }
    if isinstance(calls := written.get("tool_calls"), list) and calls:
        message["toolCalls"] = [_tool_call(as_object(call)) for call in calls]
    if role == "tool":
        message["toolCallId"] = to_text(written.get("tool_call_id", ""))
    if protocol == "openai":
        message["native"] = {"openai": written}
    elif isinstance(content, list) and role != "tool" and not calls and all(map(_is_anthropic_block, content)):
        message["native"] = {"anthropic": content}
    return message


def _is_anthropic_block(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") not in ("image_url", "file")


def _part(written: Any) -> Part:
    part = as_object(written)
    if part.get("type") == "image_url":
        image = part.get("image_url")
        return {"type": "image", "url": to_text(image.get("url") if isinstance(image, dict) else image)}
    if isinstance(data := as_object(part.get("file")).get("file_data"), str):
        return {"type": "file", "url": data}
    source = as_object(part.get("source"))
    if source.get("type") in ("base64", "url"):
        url = source.get("url") or f"data:{source.get('media_type')};base64,{source.get('data')}"
        return {"type": "image" if part.get("type") == "image" else "file", "url": to_text(url)}
    return {"type": "text", "text": to_text(part["text"]) if "text" in part else to_json_text(written, indent=False)}


def _tool_call(written: dict[str, Any]) -> ToolCall:
    function = as_object(written.get("function"))
    arguments = function.get("arguments", {})
    return {
        "id": to_text(written.get("id", "")),
        "name": to_text(function.get("name", "")),
        "arguments": or_default(parsed(arguments), arguments) if isinstance(arguments, str) else arguments,
    }


def parsed(text: str) -> Any:
    """The JSON in a text, or undefined."""
    try:
        return parse_json(text)
    except ValueError:
        return UNDEFINED


def calls_for_graph(answer: Answer) -> list[dict[str, Any]]:
    return [
        {
            "id": call["id"],
            "name": call["name"],
            "arguments": parsed(call["arguments"]) if isinstance(call["arguments"], str) else call["arguments"],
        }
        for call in answer.tool_calls
    ]


def assistant_message(answer: Answer, content: str | None) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": content}
    if answer.tool_calls:
        message["tool_calls"] = [
            {
                **call.get("metadata", {}),
                "id": call["id"],
                "type": "function",
                "function": {"name": call["name"], "arguments": _arguments_text(call["arguments"])},
            }
            for call in answer.tool_calls
        ]
    return message


def _arguments_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else to_json_text(arguments, indent=False)


def openai_usage(answer: Answer) -> dict[str, int]:
    usage = answer.usage or NO_USAGE
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.total_tokens,
    }


def openai_response(answer: Answer) -> dict[str, Any]:
    """The provider's response, or one in its shape if the model that answered speaks another protocol."""
    if isinstance(answer.raw, dict) and "choices" in answer.raw:
        return answer.raw
    choice = {
        "index": 0,
        "message": assistant_message(answer, answer.content or None),
        "finish_reason": answer.finish_reason,
    }
    return {"object": "chat.completion", "model": answer.model, "choices": [choice], "usage": openai_usage(answer)}


def anthropic_response(answer: Answer) -> dict[str, Any]:
    """As `openai_response`."""
    if isinstance(answer.raw, dict) and isinstance(answer.raw.get("content"), list):
        return answer.raw
    blocks: list[dict[str, Any]] = [{"type": "text", "text": answer.content}] if answer.content else []
    blocks += [
        {"type": "tool_use", "id": call["id"], "name": call["name"], "input": call["arguments"]}
        for call in answer.tool_calls
    ]
    usage = answer.usage or NO_USAGE
    return {
        "type": "message",
        "role": "assistant",
        "model": answer.model,
        "content": blocks,
        "stop_reason": "tool_use" if answer.tool_calls else "end_turn",
        "usage": {"input_tokens": usage.prompt_tokens, "output_tokens": usage.completion_tokens},
    }
