"""The tool calls that a job waits on, and the results that the user supplies for them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from fanfold.core import codec
from fanfold.core.errors import InputError, suggest
from fanfold.store.interface import Store


async def pending_calls(store: Store, job_id: str, most: int | None = None) -> list[tuple[int, dict[str, Any]]]:
    """Each call with its top-level row, in the order of the rows."""
    asks = {}
    async for ask in store.asks(job_id, "tool"):
        asks[ask.id] = ask.row, codec.decode(ask.request)
        if len(asks) == most:
            break
    ordered = sorted(asks.items(), key=lambda item: (item[1][1]["row"], item[1][0], item[1][1]["order"]))
    return [(asked["row"], {**asked["request"], "id": ask_id}) for ask_id, (_, asked) in ordered]


def match_results(pending: Sequence[Mapping[str, Any]], results: Mapping[str, Any]) -> dict[str, bytes]:
    """The answers to journal, by ask. A result may name its call by the provider's `callId`, if that is unique."""
    ask_ids: dict[str, list[str]] = defaultdict(list)
    for call in pending:
        for name in {call["id"], call.get("callId", call["id"])}:
            ask_ids[name].append(call["id"])
    answers = {}
    for name, result in results.items():
        if name not in ask_ids:
            raise InputError(f"No pending tool call has the id '{name}'.{suggest(str(name), ask_ids)}")
        if len(ask_ids[name]) > 1:
            raise InputError(f"Several pending tool calls have the callId '{name}'. Name each by its `id`.")
        try:
            answers[ask_ids[name][0]] = codec.encode(result)
        except TypeError as error:
            raise InputError(f"The result for tool call '{name}' is not data: {error}.") from error
    return answers
