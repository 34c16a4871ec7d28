"""What an agent is, and the agents that a graph can name."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from fanfold.core.errors import NodeError
from fanfold.core.values import is_missing

Function = TypeVar("Function", bound=Callable[..., Any])


def bad_input(message: str) -> NodeError:
    return NodeError(message, kind="bad-input")


def kind_of(value: Any) -> str:
    """A value's type, for a message."""
    if is_missing(value):
        return "null" if value is None else "undefined"
    kinds = ((str, "text"), (bool, "a boolean"), (list, "an array"), (dict, "an object"))
    return next((name for kind, name in kinds if isinstance(value, kind)), "a number")


@dataclass(frozen=True, slots=True)
class Agent:
    function: Callable[..., Any]
    """`function(task)` if the agent is pure, else `await function(run, task)`."""
    is_pure: bool
    """A pure agent answers at once and always alike, so it needs neither an asyncio task nor the journal."""
    nests: bool = False
    """Whether the agent only waits for a child graph, and so takes up no room."""
    queries: bool = False
    """Whether the agent chats with a model, and so under --batch only waits, taking up no room."""


BUILT_IN: dict[str, Agent] = {}
REGISTERED: dict[str, Agent] = {}
"""Users' own."""


def built_in(name: str, *, nests: bool = False, queries: bool = False) -> Callable[[Function], Function]:
    def add(function: Function) -> Function:
        BUILT_IN[name] = Agent(function, not inspect.iscoroutinefunction(function), nests, queries)
        return function

    return add
