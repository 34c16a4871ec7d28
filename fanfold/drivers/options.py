"""The options of a query, as written under `query:` in a job file."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from fanfold.core.errors import InputError, suggest
from fanfold.core.settings import EFFORTS

_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_TOOL_KEYS = ("name", "description", "parameters", "strict")
# Set behind fanfold's back, these would break the bill, the budget or the reading of the reply.
_NOT_EXTRA = {
    "model": "`model`",
    "messages": "`prompt`",
    "max_tokens": "the option maxTokens",
    "max_completion_tokens": "the option maxTokens",
    "max_output_tokens": "the option maxTokens",
    "generationConfig.maxOutputTokens": "the option maxTokens",
    "inferenceConfig.maxTokens": "the option maxTokens",
    "contents": "`prompt`",
    "generationConfig.candidateCount": "a query for each answer",
    "background": "--batch",
    "stream": "the option stream",
    "stream_options": "the option stream",
}

_Rule = tuple[str, Callable[[Any], bool]]


def _number(low: float, high: float) -> _Rule:
    return f"a number from {low} to {high}", lambda value: type(value) in (int, float) and low <= value <= high


def _whole(wanted: str, low: float) -> _Rule:
    return wanted, lambda value: type(value) is int and low <= value < 2**63


def _is_stop(value: Any) -> bool:
    return all(isinstance(item, str) and item for item in (value if isinstance(value, list | tuple) else [value]))


def _is_tool_choice(value: Any) -> bool:
    if isinstance(value, Mapping):
        return isinstance(value.get("name"), str) or "type" in value
    return value in ("auto", "none", "required")


_FLAG: _Rule = ("true or false", lambda value: isinstance(value, bool))
_RULES: dict[str, _Rule] = {
    "maxTokens": _whole("a whole number above 0", 1),
    "temperature": _number(0, 2),
    "topP": _number(0, 1),
    "topK": _whole("a whole number, -1 or more", -1),
    "presencePenalty": _number(-2, 2),
    "frequencyPenalty": _number(-2, 2),
    "seed": _whole("a whole number", -math.inf),
    "stop": ("a text or a list of texts, none of them empty", _is_stop),
    "reasoningEffort": (f"one of {', '.join(EFFORTS)}", lambda value: value in EFFORTS),
    "tools": ("a list of tools", lambda value: isinstance(value, list | tuple)),
    "toolChoice": ("auto, none, required or {name: TOOL}", _is_tool_choice),
    "parallelToolCalls": _FLAG,
    "responseFormat": (
        "an object such as {type: json_object}",
        lambda value: isinstance(value, Mapping) and isinstance(value.get("type"), str),
    ),
    "dimensions": _whole("a whole number above 0", 1),
    "logprobs": ("a number of alternatives from 0 to 20", lambda value: type(value) is int and 0 <= value <= 20),
    "stream": _FLAG,
    "promptCache": _FLAG,
    "extra": ("an object of the provider's own request fields", lambda value: isinstance(value, Mapping)),
}
OPTION_NAMES = tuple(_RULES)


def check_options(options: Mapping[str, Any]) -> None:
    """Raises InputError for a mistyped or bad option. One that is null counts as not given."""
    if not isinstance(options, Mapping):
        raise InputError("query: the options must be an object, such as {maxTokens: 500}.")
    for name, value in options.items():
        if name not in _RULES:
            advice = suggest(str(name), _RULES) or " A field of the provider's own goes under `extra`."
            raise InputError(f"query: unknown option '{name}'.{advice}")
        wanted, holds = _RULES[name]
        if value is not None and not holds(value):
            raise InputError(f"query.{name} must be {wanted}.")
    for position, tool in enumerate(options.get("tools") or ()):
        _check_tool(tool, f"query.tools[{position}]")
    for field, value in (options.get("extra") or {}).items():
        for name in (field, *(f"{field}.{inner}" for inner in (value if isinstance(value, Mapping) else ()))):
            if name in _NOT_EXTRA:
                raise InputError(f"query.extra cannot set '{name}'. Use {_NOT_EXTRA[name]}.")


def _check_tool(tool: Any, place: str) -> None:
    if not isinstance(tool, Mapping):
        raise InputError(f"{place} must be an object with a name, a description and parameters.")
    if "type" in tool or "input_schema" in tool:
        return  # Written in a provider's own form, which is the provider's to judge.
    for key in tool:
        if key not in _TOOL_KEYS:
            raise InputError(f"{place}: unknown key '{key}'.{suggest(str(key), _TOOL_KEYS)}")
    if not (isinstance(tool.get("name"), str) and _TOOL_NAME.fullmatch(tool["name"])):
        raise InputError(f"{place}.name must be 1 to 64 letters, digits, underscores or hyphens.")
    if not isinstance(tool.get("parameters") or {}, Mapping):
        raise InputError(f"{place}.parameters must be a JSON Schema object.")


def plain_tool(tool: Mapping[str, Any]) -> dict[str, Any] | None:
    """A function tool in fanfold's form, whichever form it came in; None for a tool that the provider runs."""
    if tool.get("type", "function") != "function" and "input_schema" not in tool:
        return None
    plain = {key: value for key, value in tool.get("function", tool).items() if value is not None and key != "type"}
    if "input_schema" in plain:
        plain["parameters"] = plain.pop("input_schema")
    return plain


def chosen_tool(choice: Any) -> tuple[str, str | None]:
    """A toolChoice in any provider's form, as auto, none, required or tool, with the tool's name."""
    if isinstance(choice, str):
        return choice, None
    if name := choice.get("function", choice).get("name"):
        return "tool", name
    return ("required" if choice["type"] == "any" else choice["type"]), None


def stop_texts(options: Mapping[str, Any]) -> list[str]:
    stop = options.get("stop") or []
    return [stop] if isinstance(stop, str) else list(stop)


def add_extra(body: dict[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Lay `extra` over a request. Objects merge one level deep, so that a schema survives beside an added field."""
    for name, value in (options.get("extra") or {}).items():
        ours = body.get(name)
        body[name] = {**ours, **value} if isinstance(ours, dict) and isinstance(value, Mapping) else value
    return body
