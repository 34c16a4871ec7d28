"""What an agent is, and the agents that a graph can name."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from fanfold.core.codec import UNDEFINED
from fanfold.core.errors import NodeError
from fanfold.core.values import is_missing, to_number

if TYPE_CHECKING:
    from fanfold.graph.model import Node
    from fanfold.graph.program import Program

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(slots=True)
class Task:
    """What one attempt of a node asks of its agent. An agent never changes the inputs or params: others share them."""

    inputs: dict[str, Any]
    params: dict[str, Any]
    node: Node
    program: Program
    depth: int
    child: Any
    """The node's child graph: compiled if it is written inline, else the value that its source gave."""

    def input(self, name: str) -> Any:
        return self.inputs.get(name, UNDEFINED)

    def param(self, name: str) -> Any:
        return self.params.get(name, UNDEFINED)

    def array(self, name: str = "array") -> list[Any]:
        value = self.input(name)
        if not isinstance(value, list):
            raise bad_input(f"the input '{name}' must be an array, but is {kind_of(value)}.")
        return value

    def text(self, name: str = "text") -> str:
        value = self.input(name)
        if not isinstance(value, str):
            raise bad_input(f"the input '{name}' must be text, but is {kind_of(value)}.")
        return value

    def number(self, name: str, default: float) -> float:
        """A param as a number."""
        value = self.param(name)
        number = default if is_missing(value) else to_number(value)
        if number != number:
            raise bad_input(f"the param '{name}' must be a number.")
        return number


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


def built_in(name: str, *, nests: bool = False, queries: bool = False) -> Callable[[Function], Function]:
    def add(function: Function) -> Function:
        BUILT_IN[name] = Agent(function, not inspect.iscoroutinefunction(function), nests, queries)
        return function

    return add
