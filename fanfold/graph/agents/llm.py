"""openAIAgent, anthropicAgent and stringEmbeddingsAgent, with GraphAI's inputs and result shapes."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from fanfold.core.codec import UNDEFINED
from fanfold.core.errors import InputError, InvalidReply
from fanfold.core.messages import Reply, Request
from fanfold.core.sources import fenced_block
from fanfold.core.templates import read_clock
from fanfold.core.values import as_object, is_missing, is_truthy, or_default, to_json_text, to_json_value, to_text
from fanfold.drivers.base import Driver
from fanfold.drivers.options import check_options
from fanfold.graph.agents import chat
from fanfold.graph.agents.models import choose_model
from fanfold.graph.registry import bad_input, built_in, kind_of
from fanfold.graph.task import Task

if TYPE_CHECKING:
    from fanfold.engine.run.context import Run
    from fanfold.engine.run.query import Answer

_TEMPERATURE = 0.7
_ANTHROPIC_MAX_TOKENS = 8192
_OPTIONS = {
    "temperature": "temperature",
    "tools": "tools",
    "tool_choice": "toolChoice",
    "response_format": "responseFormat",
    "max_tokens": "maxTokens",
    "max_completion_tokens": "maxTokens",
    "dimensions": "dimensions",
}


def query_options(asked: Mapping[str, Any]) -> dict[str, Any]:
    """A node's settings as the options of a query. Raises InputError."""
    options = {
        option: to_json_value(asked[name]) for name, option in _OPTIONS.items() if not is_missing(asked.get(name))
    }
    try:
        check_options(options)
    except InputError as error:
        message = str(error).removeprefix("query.")
        for name, option in _OPTIONS.items():
            message = name + message.removeprefix(option) if message.startswith(option) else message
        raise InputError(message) from None
    return options


@built_in("openAIAgent", queries=True)
async def openai(run: Run, task: Task) -> Any:
    asked = {**task.params, **task.inputs}
    system, prompt = _text(task, "mergeableSystem", asked.get("system")), _prompt(task, asked)
    messages = ([{"role": "system", "content": system}] if system else []) + _messages(asked)
    if is_truthy(asked.get("message")):
        messages.append(asked["message"])
    elif prompt:
        messages.append({"role": "user", "content": prompt})
    if isinstance(images := asked.get("images"), list) and images:
        image = {"type": "image_url", "image_url": {"url": images[0], "detail": "high"}}
        messages.append({"role": "user", "content": [image]})

    model, options = choose_model(run, task, "openAIAgent"), _options(asked)
    # Graphs that name no model were written for one that takes a temperature, and spends none of its cap on reasoning.
    if is_default := not is_truthy(task.params.get("model")) and not task.program.model:
        options["reasoningEffort"] = "none"
    if is_default or _name(model).partition("/")[2].startswith("gpt-4"):
        options.setdefault("temperature", _TEMPERATURE)
    else:
        options.pop("temperature", None)
    wants_json = options.get("responseFormat", {"type": "text"})["type"] != "text"
    answer, timing = await _ask(run, task, model, "openai", messages, options, _formatted if wants_json else None)

    response = chat.openai_response(answer)
    was_empty_text = as_object(response["choices"][0].get("message")).get("content") == ""
    message = chat.assistant_message(answer, answer.content or ("" if was_empty_text else None))
    return (
        response
        | _common(answer, message, timing, answer.data)
        | {
            "text": answer.content or None,
            "messages": [*messages, message],
        }
    )


@built_in("anthropicAgent", queries=True)
async def anthropic(run: Run, task: Task) -> Any:
    asked = {**task.params, **task.inputs}
    messages, prompt = _messages(asked), _prompt(task, asked)
    if prompt:
        messages = [*messages, {"role": "user", "content": prompt}]
    system = _text(task, "mergeableSystem", asked.get("system"))
    sent = [{"role": "system", "content": system}] if system else [m for m in messages[:1] if _is_system(m)]
    wanted = asked.pop("response_format", None)
    if is_truthy(wanted):
        sent.append({"role": "system", "content": f"Reply with JSON alone, in this format:\n{to_json_text(wanted)}"})
    sent += [message for message in messages if not _is_system(message)]

    asked.pop("max_completion_tokens", None)
    model, options = choose_model(run, task, "anthropicAgent"), _options(asked)
    # Another vendor's model, put in by --model, may refuse these.
    if not task.program.model or _name(model).startswith("anthropic/"):
        options = {"temperature": _TEMPERATURE, "maxTokens": _ANTHROPIC_MAX_TOKENS} | options
    answer, timing = await _ask(run, task, model, "anthropic", sent, options, None)

    response = chat.anthropic_response(answer)
    blocks = response["content"]
    text = next((block["text"] for block in blocks if block["type"] == "text"), UNDEFINED)
    message = chat.assistant_message(answer, " ".join(block["text"] for block in blocks if block["type"] == "text"))
    formatted = _loose_json(text) if is_truthy(wanted) and text else None
    return (
        response
        | _common(answer, message, timing, formatted)
        | {
            "text": text,
            "messages": messages,
            "choices": [{"message": message}],
            "usage": as_object(response.get("usage")) | chat.openai_usage(answer),
        }
    )


@built_in("stringEmbeddingsAgent")
async def embeddings(run: Run, task: Task) -> Any:
    texts = [task.text("item")] if is_missing(task.input("array")) else task.array()
    if not all(isinstance(text, str) for text in texts):
        raise bad_input("the input 'array' must hold only text.")
    if not texts:
        return []
    model = choose_model(run, task, "stringEmbeddingsAgent")
    limits = task.program.query_limits(task.node)
    options = _options({"dimensions": task.params.get("dimensions")})
    answer = await run.query(Request([], options, embed=texts), name="query", model=model, limits=limits)
    return answer.reply.embeddings


def _name(model: str | Driver) -> str:
    return model if isinstance(model, str) else model.name


def _is_system(message: Any) -> bool:
    return isinstance(message, dict) and message.get("role") == "system"


def _flat(value: Any, name: str) -> str:
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, dict) for item in items):
        raise bad_input(f"'{name}' must be text, but holds an object. Name one of its keys, or add .toJSON().")
    if isinstance(value, list):
        return "\n".join(to_text(item) for item in value if is_truthy(item))
    return to_text(value) if is_truthy(value) else ""


def _text(task: Task, mergeable: str, otherwise: Any) -> str:
    parts = task.input(mergeable), task.param(mergeable)
    if is_truthy(parts[0]) or is_truthy(parts[1]):
        return "\n".join(filter(None, (_flat(part, mergeable) for part in parts)))
    return _flat(otherwise, "system" if mergeable == "mergeableSystem" else "prompt")


def _prompt(task: Task, asked: Mapping[str, Any]) -> str:
    return _text(task, "mergeablePrompts", asked.get("prompt"))


def _messages(asked: Mapping[str, Any]) -> list[Any]:
    messages = or_default(asked.get("messages"), [])
    if not isinstance(messages, list):
        raise bad_input(f"'messages' must be an array, but is {kind_of(messages)}.")
    return messages


def _options(asked: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return query_options(asked)
    except InputError as error:
        raise bad_input(str(error)) from None


async def _ask(
    run: Run,
    task: Task,
    model: str | Driver,
    protocol: str,
    messages: list[Any],
    options: dict[str, Any],
    check: Callable[[Reply], Any] | None,
) -> tuple[Answer, list[int]]:
    if not messages:
        raise bad_input("there is nothing to send: 'prompt' and 'messages' are both empty or undefined.")
    request = Request([chat.to_message(message, protocol) for message in messages], options, keep_raw=True)
    start = read_clock()
    limits = task.program.query_limits(task.node)
    answer = await run.query(request, name="query", model=model, check=check, allow_empty=True, limits=limits)
    # A later prompt may quote this whole result. If a replay showed other times, that prompt would be paid for again.
    if (timing := run.recall("timing")) is None:
        await run.remember("timing", timing := [start, read_clock()])
    return answer, timing


def _common(answer: Answer, message: dict[str, Any], timing: list[int], formatted: Any) -> dict[str, Any]:
    calls, (start, end) = chat.calls_for_graph(answer), timing
    return {
        "tool": calls[0] if calls else UNDEFINED,
        "tool_calls": calls,
        "message": message,
        "metadata": {"timing": {"start": _iso(start), "end": _iso(end), "totalElapsed": end - start}},
        "responseFormat": formatted if isinstance(formatted, dict | list) else None,
    }


def _iso(milliseconds: int) -> str:
    moment = datetime.datetime.fromtimestamp(milliseconds / 1000, datetime.UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _formatted(reply: Reply) -> Any:
    data = _loose_json(reply.content) if reply.content else None
    if data is UNDEFINED:
        raise InvalidReply("It is not JSON.")
    return data


def _loose_json(text: str) -> Any:
    """The JSON that a text is, or that it holds between backticks; else undefined."""
    if (data := chat.parsed(text)) is not UNDEFINED:
        return data
    inline = text.partition("```")[2].partition("```")[0].removeprefix("json")
    return chat.parsed(or_default(fenced_block(text), inline))
