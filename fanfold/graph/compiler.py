"""Checks a graph as written, and turns it into a Graph."""

from __future__ import annotations

import graphlib
import math
from collections.abc import Collection, Mapping
from typing import Any

from fanfold.core.codec import UNDEFINED
from fanfold.core.errors import GraphError, suggest
from fanfold.core.sources import Source, parse_source
from fanfold.core.values import is_missing, is_number, is_truthy, or_default, ordered_keys, to_number, to_text
from fanfold.graph.limits import MAX_NESTING, MAX_NODES, MAX_RETRIES, MAX_ROUNDS
from fanfold.graph.model import MAP_INDEX, Concurrency, Console, Graph, Loop, Node, StaticNode
from fanfold.graph.resolvers import Reads, Resolver, compile_output, compile_result_path
from fanfold.graph.schema import COMPUTED_NODE_KEYS, GRAPH_KEYS, STATIC_NODE_KEYS

NESTING_AGENTS = ("nestedAgent", "mapAgent")
Written = Mapping[str, Any]


def compile_graph(written: Any, agents: Collection[str]) -> Graph:
    """Raises GraphError. Whether the names that the graph leaves open are given is for `check_given` to say."""
    return _Compiler(agents).graph(written, depth=0)


def check_given(graph: Graph, given: Collection[str]) -> None:
    """Raises GraphError unless the graph can start with values for these names, and its inline children with theirs."""
    if fault := graph.fault_if_given(given):
        raise GraphError(fault)
    for node in graph.nodes.values():
        names = _names_given_to_child(node)
        if names is not None and isinstance(node.child, Graph):
            try:
                check_given(node.child, names)
            except GraphError as error:
                hint = " A child graph sees only the inputs of its node." if "names no node" in str(error) else ""
                raise inside_node(node.name, str(error).removesuffix(hint) + hint) from None


def inside_node(name: str, fault: object) -> GraphError:
    return GraphError(f"node '{name}'{',' if str(fault).startswith('node ') else ':'} {fault}")


def _names_given_to_child(node: Node) -> set[str] | None:
    """None if they are not known yet, or if a child that lacks one need not fail the graph."""
    inputs = node.written.get("inputs") or {}
    if node.when or node.unless or is_truthy(node.params.get("supressError")) or not isinstance(node.child, Graph):
        return None
    if node.agent == "nestedAgent":
        return set(inputs)
    if node.agent != "mapAgent" or "params" in inputs:
        return None
    shared = set(inputs) - {"rows"} - set(node.child.nodes)
    expanded = node.params.get("expandKeys")
    shared.update(map(to_text, expanded if isinstance(expanded, list) else []))
    return shared | {to_text(or_default(node.params.get("rowKey"), "row")), MAP_INDEX}


class _Compiler:
    def __init__(self, agents: Collection[str]) -> None:
        self._agents = agents
        self._node_count = 0

    def graph(self, written: Any, depth: int) -> Graph:
        listed = self._listed_nodes(written, depth)
        retry = _retry(written, 0)
        statics: dict[str, StaticNode] = {}
        nodes: dict[str, Node] = {}
        for name, node in listed.items():
            if not isinstance(node, dict):
                raise GraphError(f"node '{name}': a node must be an object. For a constant, write {{value: ...}}.")
            try:
                if "agent" in node:
                    nodes[name] = self._computed(name, node, retry, depth)
                else:
                    statics[name] = _static(name, node)
            except GraphError as error:
                raise inside_node(name, error) from None
        if not nodes:
            raise GraphError("the graph has no computed node. Give at least one node an 'agent'.")

        dependents: dict[str, list[Node]] = {}
        for node in nodes.values():
            for name in node.awaited:
                dependents.setdefault(name, []).append(node)
        wait_counts = {node.name: sum(name in nodes for name in node.awaited) for node in nodes.values()}
        _refuse_cycles(nodes)
        users = {static.update.node: static.name for static in statics.values() if static.update}
        users |= {name: waiting[0].name for name, waiting in dependents.items()}
        return Graph(
            written=written,
            statics=statics,
            nodes=nodes,
            names=list(listed),
            result_names=[name for name, node in listed.items() if is_truthy(node.get("isResult"))],
            loop=_loop(written.get("loop")),
            concurrency=compile_concurrency(written.get("concurrency", UNDEFINED)),
            dependents=dependents,
            wait_counts=wait_counts,
            undeclared={name: user for name, user in users.items() if name not in listed},
        )

    def _listed_nodes(self, written: Any, depth: int) -> dict[str, Any]:
        if depth > MAX_NESTING:
            raise GraphError(f"graphs are nested more than {MAX_NESTING} deep, which is the limit.")
        if not isinstance(written, dict):
            raise GraphError("a graph must be an object with the key 'nodes'.")
        _refuse_unknown_keys(written, GRAPH_KEYS, "a graph")
        listed = written.get("nodes")
        if not isinstance(listed, dict) or not listed:
            raise GraphError("'nodes' must be an object that gives at least one node by its name.")
        self._node_count += len(listed)
        if self._node_count > MAX_NODES:
            raise GraphError(f"there are more than {MAX_NODES:,} nodes, which is the limit. Use mapAgent for rows.")
        return {name: listed[name] for name in ordered_keys(listed)}

    def _computed(self, name: str, written: Written, retry: int, depth: int) -> Node:
        if "value" in written:
            raise GraphError("a node has either an 'agent' or a 'value', not both.")
        _refuse_unknown_keys(written, COMPUTED_NODE_KEYS, "a computed node")
        _refuse_positional_inputs(written.get("inputs"))
        if "label" in written and not isinstance(written["label"], str):
            raise GraphError("'label' must be text.")
        reads = Reads()
        inputs = reads.compile(_object(written, "inputs") or {})
        pass_through, output = _object(written, "passThrough"), _object(written, "output")
        resolve_pass_through = None if pass_through is None else reads.compile(pass_through)
        agent, child = self._agent(written["agent"]), self._child(written, depth)
        when, unless = _source(written, "if"), _source(written, "unless")
        sources = reads.sources + [part for part in (agent, child, when, unless) if isinstance(part, Source)]
        return Node(
            name=name,
            written=written,
            agent=agent,
            params=_object(written, "params") or {},
            inputs=inputs,
            pass_through=resolve_pass_through,
            output=None if output is None else compile_output(output),
            when=when,
            unless=unless,
            default=written.get("defaultValue", UNDEFINED),
            any_input=is_truthy(written.get("anyInput")),
            retry=_retry(written, retry),
            timeout_ms=max(_number(written, "timeout"), 0),
            repeat_until=_repeat_until(_object(written, "repeatUntil")),
            priority=_number(written, "priority"),
            label=written.get("label"),
            console=_console(written.get("console")),
            child=child,
            awaited=tuple(dict.fromkeys(source.node for source in sources)),
            uses_clock=reads.uses_clock,
        )

    def _agent(self, agent: Any) -> str | Source:
        if not isinstance(agent, str):
            raise GraphError("'agent' must be an agent's name, or a source that gives one.")
        source = parse_source(agent)
        if not source and agent not in self._agents:
            raise GraphError(unknown_agent(agent, self._agents))
        return source or agent

    def _child(self, written: Written, depth: int) -> Graph | Source | None:
        if not is_missing(written.get("graphLoader")):
            raise GraphError("'graphLoader' works only in a graph that is written in place, not one held in a value.")
        child = written.get("graph")
        if is_missing(child):
            if written["agent"] in NESTING_AGENTS:
                raise GraphError(f"{written['agent']} needs a 'graph' or a 'graphLoader'.")
            return None
        return _source(written, "graph") if isinstance(child, str) else self.graph(child, depth + 1)


def unknown_agent(name: str, agents: Collection[str]) -> str:
    advice = " Register your own with @fanfold.agent, in a plug-in."
    return f"there is no agent '{name}'.{suggest(name, agents) or advice}"


def _static(name: str, written: Written) -> StaticNode:
    for key in written:
        if key in COMPUTED_NODE_KEYS and key not in STATIC_NODE_KEYS and written.keys() <= _NODE_KEYS:
            raise GraphError(f"'{key}' belongs to a computed node, but this node has no 'agent'.")
    _refuse_unknown_keys(written, _NODE_KEYS, "a node")
    return StaticNode(
        name=name,
        value=written.get("value", UNDEFINED),
        update=_source(written, "update"),
        console=_console(written.get("console")),
    )


_NODE_KEYS = {*STATIC_NODE_KEYS, *COMPUTED_NODE_KEYS}


def _refuse_unknown_keys(written: Written, known: Collection[str], holder: str) -> None:
    for key in written:
        if key not in known:
            raise GraphError(f"unknown key '{key}' in {holder}.{suggest(key, known)}")


def _refuse_positional_inputs(inputs: Any) -> None:
    if isinstance(inputs, list):
        sources = ", ".join(item if parse_source(item) else "..." for item in inputs[:3])
        raise GraphError(
            "'inputs' as an array is older GraphAI syntax. "
            f"Name each input, as in inputs: {{text: :node}} or inputs: {{array: [{sources}]}}."
        )
    if isinstance(inputs, str):
        raise GraphError("'inputs' must name each input, as in inputs: {text: :node}.")


def _refuse_cycles(nodes: Mapping[str, Node]) -> None:
    # Most graphs list each node after those that it reads, and then there can be no cycle.
    places = {name: place for place, name in enumerate(nodes)}
    if all(places.get(name, -1) < places[node.name] for node in nodes.values() for name in node.awaited):
        return
    try:
        graphlib.TopologicalSorter({node.name: node.awaited for node in nodes.values()}).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        shown = " -> ".join(cycle if len(cycle) <= 12 else [*cycle[:10], "...", cycle[-1]])
        raise GraphError(
            f"node '{cycle[0]}': it waits for itself through the cycle {shown}. "
            "To feed a result back, use 'loop' and a static node with 'update'."
        ) from None


def _object(written: Written, key: str) -> dict[str, Any] | None:
    value = or_default(written.get(key), None)
    if value is not None and not isinstance(value, dict):
        raise GraphError(f"'{key}' must be an object.")
    return value


def _source(written: Written, key: str) -> Source | None:
    value = or_default(written.get(key), None)
    source = parse_source(value)
    if value is not None and not (source and source.node):
        raise GraphError(f"'{key}' must be a source: a colon and a node's name, as in {key}: :node.")
    return source


def _number(written: Written, key: str) -> float:
    value = written.get(key)
    number = to_number(or_default(value, 0))
    if isinstance(value, bool | list) or not math.isfinite(number):
        raise GraphError(f"'{key}' must be a number.")
    return number


def _retry(written: Written, default: int) -> int:
    if is_missing(written.get("retry")):
        return default
    retry = _number(written, "retry")
    if retry > MAX_RETRIES:
        raise GraphError(f"'retry' is above the limit of {MAX_RETRIES:,}.")
    return max(math.ceil(retry), 0)


def _repeat_until(written: Written | None) -> Resolver | None:
    if not written:
        return None
    _refuse_unknown_keys(written, ("exists",), "'repeatUntil'")
    path = written["exists"]
    if not isinstance(path, str) or not path.startswith("."):
        raise GraphError("'repeatUntil' needs a path into the result, as in repeatUntil: {exists: .text}.")
    return compile_result_path(path, functions=False)


def _console(written: Any) -> Console | None:
    if written is True:
        return Console(before=True, after=True)
    if not isinstance(written, dict):
        return None
    after = written.get("after")
    return Console(written.get("before"), compile_output(after) if isinstance(after, dict | list) else after)


def _loop(written: Any) -> Loop | None:
    if not is_truthy(written):
        return None
    if not isinstance(written, dict) or ("count" in written) == ("while" in written):
        mistyped = "".join(suggest(key, ("count", "while")) for key in written) if isinstance(written, dict) else ""
        hint = mistyped if mistyped and len(written) == 1 else ""
        raise GraphError(f"'loop' needs either 'count' or 'while', and not both.{hint}")
    if "count" in written:
        count = _number(written, "count")
        if count > MAX_ROUNDS:
            raise GraphError(f"the loop's 'count' is above the limit of {MAX_ROUNDS:,} rounds.")
        return Loop(count=count)
    if written["while"] is True:
        return Loop()
    return Loop(condition=_source(written, "while")) if written["while"] else Loop(count=1)


def compile_concurrency(written: Any) -> Concurrency | None:
    if written is UNDEFINED:
        return None
    if not isinstance(written, dict):
        return Concurrency(_cap(written, "concurrency"))
    _refuse_unknown_keys(written, ("global", "labels"), "'concurrency'")
    labels = written.get("labels", {})
    if not isinstance(labels, dict):
        raise GraphError("'concurrency.labels' must be an object that gives a number for each label.")
    return Concurrency(
        _cap(written.get("global"), "concurrency.global"),
        {label: _cap(cap, f"concurrency.labels.{label}") for label, cap in labels.items()},
    )


def _cap(value: Any, key: str) -> int:
    if not is_number(value) or not 1 <= value < 2**53 or value != int(value):
        raise GraphError(f"'{key}' must be a whole number, 1 or more.")
    return int(value)
