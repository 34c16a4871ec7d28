"""The keys of a graph, as a JSON Schema for editors. The compiler takes the keys that it knows from here."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from fanfold.graph.limits import MAX_RETRIES, MAX_ROUNDS


def _key(description: str, **schema: Any) -> dict[str, Any]:
    return {"description": description, **schema}


def _object(properties: dict[str, Any], *required: str) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


_SOURCE = {"type": "string", "pattern": "^:"}
_CAP = {"type": "integer", "minimum": 1}
_RETRY = {"type": "integer", "minimum": 0, "maximum": MAX_RETRIES}
_EVERY_NODE = {
    "isResult": _key("Whether the run returns this node's result.", type="boolean"),
    "console": _key("Print the node's inputs and result, or as {before, after} says.", type=["boolean", "object"]),
}
STATIC_NODE_KEYS = {
    "value": _key("Plain data. Sources in it are not resolved."),
    "update": _key("Where the node takes its next value from, after each round of the loop.", **_SOURCE),
    **_EVERY_NODE,
}
COMPUTED_NODE_KEYS = {
    "agent": _key("The agent's name, or a source that gives it.", type="string"),
    "inputs": _key("The agent's inputs by name. Sources and templates are resolved at any depth.", type="object"),
    "params": _key("The agent's literal parameters. An object in inputs.params is merged over them.", type="object"),
    "graph": _key("The child graph, or a source that gives it.", anyOf=[_SOURCE, {"$ref": "#/$defs/graph"}]),
    "graphLoader": _key(
        "A file that holds the child graph, relative to this one.",
        **_object({"fileName": {"type": "string"}, "option": {}}, "fileName"),
    ),
    "if": _key("Run only if this is true.", **_SOURCE),
    "unless": _key("Run only if this is false.", **_SOURCE),
    "defaultValue": _key("The result when 'if' or 'unless' keeps the node from running."),
    "anyInput": _key("Start as soon as any input has a value.", type="boolean"),
    "passThrough": _key("Resolved like inputs, and merged over the result.", type="object"),
    "output": _key("Replaces the result. A string that starts with a dot is a path into it.", type="object"),
    "retry": _key("Extra attempts after a failure.", **_RETRY),
    "repeatUntil": _key(
        "Fail the attempt unless this path into the result has a value.",
        **_object({"exists": {"type": "string", "pattern": "^\\."}}, "exists"),
    ),
    "timeout": _key("Milliseconds for each attempt.", type="number"),
    "priority": _key("A higher one leaves the queue first.", type="number"),
    "label": _key("The name under which concurrency.labels caps this node.", type="string"),
    "filterParams": _key("Data for GraphAI's agent filters. Only echoAgent reads it.", type="object"),
    **_EVERY_NODE,
}
GRAPH_KEYS = {
    "nodes": _key(
        "The nodes by name. One with an agent is computed; any other is static.",
        type="object",
        minProperties=1,
        additionalProperties={"anyOf": [{"$ref": "#/$defs/computedNode"}, {"$ref": "#/$defs/staticNode"}]},
    ),
    "loop": _key(
        "Run all nodes again, a number of times or while a source is true.",
        oneOf=[
            _object({"count": {"type": "number", "maximum": MAX_ROUNDS}}, "count"),
            _object({"while": {"anyOf": [_SOURCE, {"type": "boolean"}]}}, "while"),
        ],
    ),
    "concurrency": _key(
        "The most nodes that run at once in a process, and the most queries across all workers.",
        anyOf=[_CAP, _object({"global": _CAP, "labels": {"type": "object", "additionalProperties": _CAP}}, "global")],
    ),
    "retry": _key("The default for the nodes' retry.", **_RETRY),
    **{key: _key("Accepted, and changes nothing.") for key in ("version", "metadata", "verbose", "agentId")},
}


def graph_definitions(agents: Iterable[str] = ()) -> dict[str, Any]:
    """The `$defs` of a schema in which `#/$defs/graph` is a graph. Editors offer the `agents` as completions."""
    agent = {**COMPUTED_NODE_KEYS["agent"], "examples": sorted(agents)}
    return {
        "graph": _object(GRAPH_KEYS, "nodes"),
        "computedNode": _object({**COMPUTED_NODE_KEYS, "agent": agent}, "agent"),
        "staticNode": _object(STATIC_NODE_KEYS),
    }
