"""From a graph as the user gave it to one that is checked, whole and safe to store."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fanfold.core.datafile import load_data
from fanfold.core.errors import GraphError, InputError
from fanfold.core.values import is_missing
from fanfold.graph.compiler import compile_graph, inside_node
from fanfold.graph.limits import MAX_NESTING, MAX_NODES
from fanfold.graph.model import Graph
from fanfold.graph.plain import plain
from fanfold.graph.secrets import lift_secrets

PrepareNode = Callable[[dict[str, Any], Path | None], None]
"""Gets each node as written, with the file that holds it, and may change it or raise InputError."""


@dataclass(frozen=True, slots=True)
class Loaded:
    graph: Graph
    inject: dict[str, Any]
    secrets: dict[str, str] = field(repr=False)


def load_graph(
    written: Any,
    inject: Any,
    *,
    origin: Path | None,
    agents: Collection[str],
    reads_files: bool,
    prepare_node: PrepareNode,
) -> Loaded:
    """Raises GraphError, which does not name `origin`. Neither `written` nor `inject` is changed."""
    written = _data(written, "the graph")
    inject = _data(inject, "an injected value")
    inliner = _Inliner(reads_files, prepare_node)
    inliner.inline(written, origin, depth=0)
    written = _data(written, "the graph with the files that it loads")
    try:
        graph = compile_graph(written, agents)
    except GraphError:
        _blame_a_file(inliner.children, agents)
        raise
    if secrets := lift_secrets(written, inject):
        graph = compile_graph(written, agents)
    return Loaded(graph, inject, secrets)


def _blame_a_file(children: dict[Path, Any], agents: Collection[str]) -> None:
    """Raises a GraphError that names the loaded file, if the fault is in one."""
    for path, child in children.items():
        try:
            compile_graph(child, agents)
        except GraphError as error:
            raise GraphError(f"in {path}, {error}") from None


def _data(value: Any, what: str) -> Any:
    try:
        return plain(value)
    except ValueError as error:
        raise GraphError(f"{what} cannot be used: {error}.") from None


class _Inliner:
    """Puts each `graphLoader` file in its node's `graph`. What is malformed is left for the compiler to name."""

    def __init__(self, reads_files: bool, prepare_node: PrepareNode) -> None:
        self.children: dict[Path, Any] = {}
        """The graphs that were loaded, each after those that it loads."""
        self._reads_files = reads_files
        self._prepare_node = prepare_node
        self._files: dict[Path, Any] = {}
        self._open_files: list[Path] = []
        self._node_count = 0

    def inline(self, graph: Any, origin: Path | None, depth: int) -> None:
        if not isinstance(graph, dict) or not isinstance(graph.get("nodes"), dict):
            return
        self._node_count += len(graph["nodes"])
        if depth > MAX_NESTING or self._node_count > MAX_NODES:
            raise GraphError(f"the graph passes the limit of {MAX_NODES:,} nodes, or of graphs {MAX_NESTING} deep.")
        for name, node in graph["nodes"].items():
            if not isinstance(node, dict) or "agent" not in node:
                continue
            try:
                self._prepare_node(node, origin)
                if is_missing(loader := node.pop("graphLoader", None)):
                    self.inline(node.get("graph"), origin, depth + 1)
                else:
                    node["graph"] = self._load(loader, origin, depth + 1)
            except InputError as error:
                raise inside_node(name, error) from None

    def _load(self, loader: Any, origin: Path | None, depth: int) -> Any:
        if not self._reads_files:
            raise GraphError("'graphLoader' cannot name a file on the server. Write the child graph under 'graph'.")
        if not isinstance(loader, dict) or not isinstance(loader.get("fileName"), str) or "\0" in loader["fileName"]:
            raise GraphError("'graphLoader' needs a 'fileName'.")
        path = (origin.parent if origin else Path()) / loader["fileName"]
        file = path.resolve()
        if file in self._open_files:
            raise GraphError(f"{path} loads itself, directly or through other files.")
        if file not in self._files:
            self._files[file] = load_data(path)
        child = plain(self._files[file])
        if not isinstance(child, dict) or "nodes" not in child:
            raise GraphError(f"{path} is not a graph: it has no 'nodes'.")
        self._open_files.append(file)
        self.inline(child, path, depth)
        self._open_files.pop()
        self.children.setdefault(path, child)
        return child
