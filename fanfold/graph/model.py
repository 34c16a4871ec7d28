"""A graph after checking. It is made once and shared by every run of it, so nothing here changes while it runs."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from fanfold.core.codec import UNDEFINED
from fanfold.core.errors import suggest
from fanfold.core.sources import Source
from fanfold.graph.resolvers import Resolver

MAP_INDEX = "__mapIndex"


@dataclass(frozen=True, slots=True)
class Console:
    """What a node prints. Each part is True for the inputs or the result, a text, or for `after` a resolver."""

    before: Any = None
    after: Any = None


@dataclass(slots=True, eq=False, kw_only=True)
class StaticNode:
    name: str
    value: Any
    update: Source | None
    console: Console | None


@dataclass(slots=True, eq=False, kw_only=True)
class Node:
    """A computed node."""

    name: str
    written: Mapping[str, Any]
    agent: str | Source
    params: dict[str, Any]
    inputs: Resolver
    pass_through: Resolver | None
    output: Resolver | None
    when: Source | None
    unless: Source | None
    default: Any
    any_input: bool
    retry: int
    timeout_ms: float
    repeat_until: Resolver | None
    priority: float
    label: str | None
    console: Console | None
    child: Graph | Source | None
    awaited: tuple[str, ...]
    uses_clock: bool


@dataclass(frozen=True, slots=True)
class Loop:
    count: float | None = None
    condition: Source | None = None
    """With neither a count nor a condition, the loop goes on until a node fails."""


@dataclass(frozen=True, slots=True)
class Concurrency:
    total: int
    labels: Mapping[str, int] = field(default_factory=dict)


@dataclass(slots=True, eq=False, kw_only=True)
class Graph:
    written: Mapping[str, Any]
    statics: dict[str, StaticNode]
    nodes: dict[str, Node]
    names: list[str]
    """All nodes, as listed."""
    result_names: list[str]
    loop: Loop | None
    concurrency: Concurrency | None
    dependents: dict[str, list[Node]]
    """The nodes that wait for each name."""
    wait_counts: dict[str, int]
    """How many computed nodes each computed node waits for."""
    undeclared: dict[str, str]
    """Names that are used but not declared, and so must be given from outside, each with a node that uses it."""

    def fault_if_given(self, given: Collection[str]) -> str | None:
        """Why the graph cannot start with values for these names, if it cannot."""
        for name in given:
            if name in self.nodes:
                return f"node '{name}': it is a computed node, so it cannot be given a value."
        for name, user in self.undeclared.items():
            if name not in given:
                return f"node '{user}': ':{name}' names no node.{suggest(name, [*self.names, *given])}"
        for static in self.statics.values():
            if static.value is UNDEFINED and static.update is None and static.name not in given:
                return f"node '{static.name}': it has no value. Give it a 'value', or an 'agent', or inject one."
        return None

    def walk(self) -> Iterator[Node]:
        """Every computed node, those of the child graphs that are written inline included."""
        for node in self.nodes.values():
            yield node
            if isinstance(node.child, Graph):
                yield from node.child.walk()
