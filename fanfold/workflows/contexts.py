"""Checking the keys that a workflow reads from a caller's context or a job's row, before anything is sent."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fanfold.core.errors import InputError
from fanfold.prompts.elements import check_element
from fanfold.prompts.modules import Context
from fanfold.workflows.chunks import checked_chunks


def check_elements(items: Any, name: str, kind: str) -> None:
    if not isinstance(items, list | tuple):
        raise InputError(f"`{name}` must be a list.")
    for position, each in enumerate(items, 1):
        try:
            check_element({**(each if isinstance(each, Mapping) else {}), "type": kind})
        except InputError as error:
            raise InputError(f"`{name}`, item {position}: {error}") from None


def _span(context: Context) -> Mapping[str, int]:
    span = context.get("range") or {}
    if not isinstance(span, Mapping) or not all(isinstance(span.get(key, 0), int) for key in ("start", "end")):
        raise InputError("The context's `range` must be {start, end}, in whole numbers.")
    return span


def _check_progress(context: Context) -> None:
    """Going on from a wrong place would leave chunks out of the output, or put them in twice."""
    count, results = context.get("processedCount") or 0, context.get("results") or []
    if not isinstance(count, int) or not 0 <= count <= len(context["chunks"]):
        raise InputError(f"The context's `processedCount` must be from 0 to {len(context['chunks'])}, its chunks.")
    if count and not (isinstance(results, list | tuple) and all(isinstance(each, str) for each in results)):
        raise InputError("The context's `results` must be a list of texts.")


def checked_context(name: str, given: Context, *, has_messages: bool) -> dict[str, Any]:
    """A Python caller's context for the workflow `name`. `has_messages` says that the prompt has its own."""
    context = dict(given)
    if name in ("concat", "stream", "summarize"):
        context["chunks"] = checked_chunks(context.get("chunks", ()))
        if not context["chunks"]:
            raise InputError(f"The {name} workflow needs `chunks` in its context, with at least one chunk.")
        if name == "concat":
            _check_progress(context)
        elif not 0 <= _span(context).get("end", 0) < len(context["chunks"]):
            raise InputError("The context's `range` says what has been read, so it must leave a chunk to read.")
    elif name == "dialogue":
        messages, span = context.get("messages") or (), _span(context)
        check_elements(messages, "messages", "message")
        check_elements(context.get("materials") or (), "materials", "material")
        if not (has_messages or messages[span.get("start") : span.get("end")]):
            raise InputError("The dialogue workflow needs `messages` in its context, and one at least in its `range`.")
    return context
