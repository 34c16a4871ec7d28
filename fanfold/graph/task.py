"""What a node hands to its agent."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from fanfold.core.codec import UNDEFINED
from fanfold.core.values import is_missing, to_number
from fanfold.graph.model import Node
from fanfold.graph.program import Program
from fanfold.graph.registry import bad_input, kind_of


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
