"""A prompt's messages as parts and turns, for the protocols that want them so."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fanfold.core.messages import Message, Part
from fanfold.drivers import wire

MOST_CACHE_MARKS = 4

Block = dict[str, Any]


def with_parts(messages: list[Message], *, marking: bool) -> list[tuple[Message, list[Part]]]:
    """Each message's parts, without blank text, which is refused. Only what is to be marked for caching says `cache`.

    A message's mark goes to its last part, unless the message ends in a call or is a tool's result.
    """
    found: list[tuple[Message, list[Part]]] = []
    marked: list[Part | Message] = []
    for message in messages:
        content, is_result = message["content"], message["role"] == "tool"
        given: list[Part] = [{"type": "text", "text": content}] if isinstance(content, str) else content
        parts: list[Part] = []
        for part in given:
            if part["type"] != "text" or part["text"].strip():
                parts.append({**part, "cache": False})
            if part.get("cache") and parts and not is_result:
                marked.append(parts[-1])
        found.append(({**message, "cache": False}, parts))
        if message.get("cache"):
            marked += [found[-1][0]] if is_result or message.get("toolCalls") else parts[-1:]
    # The first mark is the one that all rows share; the latest save the most within a conversation.
    for each in marked[:1] + marked[1 - MOST_CACHE_MARKS :]:
        each["cache"] = marking
    return found


def system_and_turns(
    messages: list[tuple[Message, list[Part]]], write: Callable[[Message, list[Part]], list[Block]]
) -> tuple[list[Block], list[tuple[str, list[Block]]]]:
    """The system's blocks, and the user's and assistant's turns with neighbours of one role joined."""
    system: list[Block] = []
    turns: list[tuple[str, list[Block]]] = []
    for message, parts in messages:
        blocks = write(message, parts)
        role = "user" if message["role"] == "tool" else message["role"]
        if role == "system":
            system += blocks
        elif turns and turns[-1][0] == role:
            turns[-1][1].extend(blocks)
        elif blocks:
            turns.append((role, list(blocks)))
    if not turns and not system:
        raise wire.unsendable("The prompt is empty.")
    return (system, turns) if turns else ([], [("user", system)])


def is_blank(message: Message) -> bool:
    ((_, parts),) = with_parts([message], marking=False)
    return not (parts or message.get("toolCalls") or message.get("native") or message["role"] == "tool")


def with_instruction(messages: list[Message], text: str) -> list[Message]:
    """The text at the end of the system prompt, since many chat templates allow only one."""
    if not messages or messages[0]["role"] != "system" or "native" in messages[0]:
        return [{"role": "system", "content": text}, *messages]
    first = messages[0]
    content = first["content"]
    if isinstance(content, str):
        return [{**first, "content": f"{content}\n\n{text}"}, *messages[1:]]
    return [{**first, "content": [*content, {"type": "text", "text": text}]}, *messages[1:]]
