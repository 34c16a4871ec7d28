"""A graph as a picture: plain nodes and edges for any renderer, and Mermaid text made from them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from fanfold.core.sources import Source
from fanfold.core.values import or_default, to_text
from fanfold.graph.model import MAP_INDEX, Graph, Node
from fanfold.graph.resolvers import Reads

_NOT_PLAIN = re.compile(r"[^\w .,-]|(?<![^\W_])_|_(?![^\W_])")
_SHAPES = {"static": ('(["', '"])'), "input": ('[/"', '"/]'), "computed": ('["', '"]')}


def describe(graph: Graph) -> dict[str, Any]:
    """`{"nodes", "edges", "loop"}`, flat, with the nodes of child graphs after their parent.

    A node is `{"id", "name", "kind", "agent", "isResult", "parent", "loop"}`: `kind` is static, computed or input
    (given from outside), `parent` the id of the node whose child graph holds it, and `loop` that of its own child.
    An edge is `{"from", "to", "kind", "label"}`, where `kind` is input, condition or update.
    """
    picture: dict[str, Any] = {"nodes": [], "edges": [], "loop": _loop_text(graph)}
    _add_graph(picture, graph, None)
    return picture


def _add_graph(picture: dict[str, Any], graph: Graph, parent: str | None) -> dict[str, str]:
    ids: dict[str, str] = {}
    inner_ids: dict[str, dict[str, str]] = {}
    results = set(graph.result_names)
    for name in [*graph.undeclared, *graph.names]:
        node = graph.nodes.get(name)
        child = node.child if node and isinstance(node.child, Graph) else None
        ids[name] = f"n{len(picture['nodes'])}"
        picture["nodes"].append(
            {
                "id": ids[name],
                "name": name,
                "kind": "computed" if node else "static" if name in graph.statics else "input",
                "agent": node.written["agent"] if node else None,
                "isResult": name in results,
                "parent": parent,
                "loop": _loop_text(child) if child else None,
            }
        )
        if child:
            inner_ids[name] = _add_graph(picture, child, ids[name])

    edges = [
        (ids[source.node], inner_ids.get(node.name, {}).get(inner, ids[node.name]), kind, _label(source, key))
        for node in graph.nodes.values()
        for source, kind, key, inner in _reads(node)
    ]
    edges += [
        (ids[static.update.node], ids[static.name], "update", _label(static.update, "update"))
        for static in graph.statics.values()
        if static.update
    ]
    picture["edges"] += [dict(zip(("from", "to", "kind", "label"), edge, strict=True)) for edge in dict.fromkeys(edges)]
    return {name: ids[name] for name in ids if name not in graph.nodes and name != MAP_INDEX}


def _reads(node: Node) -> list[tuple[Source, str, str, Any]]:
    """Each source with its kind of edge, the key to show, and the node that it becomes in a child graph."""
    found: list[tuple[Source, str, str, Any]] = []
    row_key = to_text(or_default(node.params.get("rowKey"), "row"))
    for key, shape in [*(node.written.get("inputs") or {}).items(), (None, node.written.get("passThrough"))]:
        reads = Reads()
        reads.compile(shape)
        inner = row_key if key == "rows" and node.agent == "mapAgent" else key
        found += [(source, "input", "", inner) for source in reads.sources]
    for key, part in (("agent", node.agent), ("graph", node.child), ("if", node.when), ("unless", node.unless)):
        if isinstance(part, Source):
            found.append((part, "condition" if key in ("if", "unless") else "input", key, None))
    return found


def _label(source: Source, key: str) -> str:
    return f"{key} {'.'.join(source.steps)}".strip()


def _loop_text(graph: Graph) -> str | None:
    if graph.loop is None:
        return None
    if graph.loop.count is not None:
        return f"{to_text(graph.loop.count)} rounds"
    return f"while {graph.loop.condition.text if graph.loop.condition else 'true'}"


def mermaid(graph: Graph) -> str:
    picture = describe(graph)
    children: dict[str | None, list[dict[str, Any]]] = {}
    for node in picture["nodes"]:
        children.setdefault(node["parent"], []).append(node)
    lines = _node_lines(children, None)
    if picture["loop"]:
        lines = [f'subgraph rounds ["loop, {_escape(picture["loop"])}"]', *(f"  {line}" for line in lines), "end"]
    for edge in picture["edges"]:
        label = f'|"{_escape(edge["label"])}"|' if edge["label"] else ""
        lines.append(f"{edge['from']} {'-->' if edge['kind'] == 'input' else '-.->'}{label} {edge['to']}")
    if results := [node["id"] for node in picture["nodes"] if node["isResult"]]:
        lines += ["classDef result stroke-width:3px", f"class {','.join(results)} result"]
    return "flowchart TD\n" + "".join(f"  {line}\n" for line in lines)


def _node_lines(children: Mapping[str | None, list[dict[str, Any]]], parent: str | None) -> list[str]:
    lines = []
    for node in children[parent]:
        texts = [_escape(text) for text in (node["name"] or " ", node["agent"], node["loop"]) if text]
        if node["id"] in children:
            lines.append(f'subgraph {node["id"]} ["{", ".join(texts)}"]')
            lines += [*(f"  {line}" for line in _node_lines(children, node["id"])), "end"]
        else:
            opening, closing = _SHAPES[node["kind"]]
            lines.append(f"{node['id']}{opening}{'<br/>'.join(texts)}{closing}")
    return lines


def _escape(text: str) -> str:
    """Whatever Mermaid, Markdown or HTML could take for syntax becomes a numeric character reference."""
    return _NOT_PLAIN.sub(lambda found: f"#{ord(found[0])};", text)
