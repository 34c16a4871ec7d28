"""A user's JSON Schema in the form that a provider enforces, and the reply put back into the user's form.

The engine validates against the original, so a rule that a provider refuses need only be told to the model in words.
"""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from fanfold.core.messages import Reply
from fanfold.drivers import wire
from fanfold.drivers.options import plain_tool

Schema = dict[str, Any]
_WRAPPER = "value"
_FORMATS = frozenset({"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"})
_BOUNDS = frozenset(
    {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems"}
)
_TOLD_IN_WORDS = _BOUNDS | {
    *("minLength", "maxLength", "pattern", "format", "uniqueItems", "contains", "minContains", "maxContains"),
    *("minProperties", "maxProperties", "propertyNames", "dependentRequired", "not", "default", "examples"),
}
# Closing an object or a list under these could forbid what the original allows, or even requires.
_NEVER_STRICT = frozenset(
    {"allOf", "if", "dependentSchemas", "dependencies", "patternProperties", "prefixItems", "$dynamicRef"}
)
_SHAPING = frozenset({"properties", "required", "items", "enum", "const", "anyOf", "oneOf", "$ref"})
_HARD_PATTERN = re.compile(r"\(\?[^:]|\\[1-9bBkpP]")
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


@dataclass(frozen=True, eq=False)
class Dialect:
    """What a provider's strict mode takes."""

    requires_every_property: bool
    allows_recursion: bool
    bounds: frozenset[str]
    formats: frozenset[str]
    most: Mapping[str, int]
    patterns: bool = True
    takes_loose: bool = False
    """Whether a schema that cannot be made strict may still be sent as a schema."""


OPENAI = Dialect(
    True,
    True,
    _BOUNDS,
    _FORMATS,
    {"properties": 5000, "depth": 10, "enum": 1000, "characters": 120_000},
    takes_loose=True,
)
ANTHROPIC = Dialect(False, False, frozenset(), _FORMATS | {"uri"}, {"optional": 24, "unions": 16})
GEMINI = Dialect(
    False,
    False,
    frozenset({"minimum", "maximum", "minItems", "maxItems"}),
    frozenset({"date-time", "date", "time"}),
    {},
    patterns=False,
)


@dataclass(frozen=True)
class Adapted:
    original: Schema
    schema: Schema
    strict: bool
    wrapped: bool
    added_nulls: bool

    def restore(self, value: Any) -> Any:
        # A server that enforces nothing may have followed the prompt instead, and not wrapped its answer.
        if self.wrapped and isinstance(value, dict) and value.keys() == {_WRAPPER}:
            value = value[_WRAPPER]
        return _without_added_nulls(value, self.original, self.original) if self.added_nulls else value


def adapt(schema: Mapping[str, Any], dialect: Dialect) -> Adapted:
    return _adapt(wire.dumps(schema), dialect)


@functools.lru_cache(maxsize=256)
def _adapt(text: bytes, dialect: Dialect) -> Adapted:
    original = json.loads(text)
    try:
        top = _flatten(original, original, follow=True)
        wrapped = not _is_object(top)
        rewriter = _Rewriter(original, dialect)
        schema = rewriter.rewrite(_wrap(top) if wrapped else top, 0)
        if rewriter.definitions:
            schema["$defs"] = rewriter.definitions
        return Adapted(original, schema, True, wrapped, rewriter.added_nulls)
    except (_NotStrict, *wire.MISSHAPEN):
        if isinstance(original, dict) and original.get("type") == "object":
            return Adapted(original, original, False, False, False)
        moved = re.sub(rb'(?<!\\)"\$ref":"#(?=["/])', b'"$ref":"#/properties/' + _WRAPPER.encode(), text)
        return Adapted(original, _wrap(json.loads(moved)), False, True, False)


def adapt_tool(tool: Mapping[str, Any], dialect: Dialect) -> dict[str, Any]:
    if not tool.get("strict"):
        return dict(tool)
    adapted = adapt(
        tool.get("parameters") or {"type": "object", "properties": {}, "additionalProperties": False}, dialect
    )
    return {**tool, "parameters": adapted.schema, "strict": adapted.strict}


def restore_reply(reply: Reply, schema: Mapping[str, Any] | None, options: Mapping[str, Any], dialect: Dialect) -> None:
    """Undo the adaptation in the reply's content, and in its calls of strict tools."""
    for call in reply.tool_calls:
        for tool in map(plain_tool, options.get("tools") or ()):
            if tool and tool.get("strict") and tool.get("parameters") and tool["name"] == call["name"]:
                call["arguments"] = adapt(tool["parameters"], dialect).restore(call["arguments"])
    if schema is None or reply.finish_reason != "stop":
        return
    adapted = adapt(schema, dialect)
    if adapted.wrapped or (adapted.added_nulls and "null" in reply.content):
        fenced = re.fullmatch(r"```(?:json)?(.*)```", reply.content.strip(), re.DOTALL)
        try:
            value = json.loads(fenced[1] if fenced else reply.content)
            restored = adapted.restore(value)
        except (ValueError, RecursionError):
            return  # The engine's parser repairs it or asks again.
        if restored != value:
            reply.content = wire.dumps(restored).decode()


class _NotStrict(Exception):
    """No strict schema allows all that this one does."""


def _wrap(schema: Any) -> Schema:
    return {"type": "object", "properties": {_WRAPPER: schema}, "required": [_WRAPPER]}


def _is_object(node: Schema) -> bool:
    return bool(node.get("type", "object" if "properties" in node else None) == "object")


def _resolve(reference: Any, root: Schema) -> Any:
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        raise _NotStrict
    node: Any = root
    try:
        for step in unquote(reference).split("/")[1:]:
            node = node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        raise _NotStrict from None
    return node


def _flatten(node: Any, root: Schema, *, follow: bool = False) -> Schema:
    """Take the wrapping off a lone `allOf` and, if told to, off a `$ref`."""
    if not isinstance(node, dict):
        raise _NotStrict
    if len(node.get("allOf", ())) == 1:
        key, inner = "allOf", node["allOf"][0]
    elif follow and "$ref" in node:
        key, inner = "$ref", _resolve(node["$ref"], root)
    else:
        return node
    rest = {name: value for name, value in node.items() if name != key}
    if _SHAPING & rest.keys():
        raise _NotStrict
    return _flatten(inner, root, follow=follow) | rest


class _Rewriter:
    def __init__(self, root: Schema, dialect: Dialect) -> None:
        self.definitions: dict[str, Schema] = {}
        self.added_nulls = False
        self._root = root
        self._dialect = dialect
        self._names: dict[str, str] = {}
        self._open: set[str] = set()
        self._counts: dict[str, int] = {}

    def _count(self, what: str, more: int) -> None:
        self._counts[what] = self._counts.get(what, 0) + more
        if self._counts[what] > self._dialect.most.get(what, self._counts[what]):
            raise _NotStrict

    def rewrite(self, given: Any, depth: int) -> Schema:
        node = _flatten(given, self._root)
        if _NEVER_STRICT & node.keys() or depth > self._dialect.most.get("depth", depth):
            raise _NotStrict
        pointing = node.keys() & {"$ref", "anyOf", "oneOf"}
        if pointing and len(_SHAPING & node.keys()) > 1:
            raise _NotStrict
        if "$ref" in node:
            made = self._reference(node["$ref"], depth)
        elif pointing:
            self._count("unions", 1)
            made = {"anyOf": [self.rewrite(branch, depth) for branch in node[pointing.pop()]]}
        else:
            made = self._typed(node, depth)
        notes = []
        for key, value in node.items():
            if key in _TOLD_IN_WORDS:
                if "type" in made and self._enforces(key, value):
                    made[key] = value
                else:
                    notes.append(f"{key}: {json.dumps(value, ensure_ascii=False)}")
        description = f"{node.get('description', '')} {'(' + ', '.join(notes) + ')' if notes else ''}".strip()
        if description:
            # A $ref may have no siblings.
            made = ({"anyOf": [made]} if "$ref" in made else made) | {"description": description}
        return made

    def _enforces(self, key: str, value: Any) -> bool:
        if key == "format":
            return value in self._dialect.formats
        if key == "pattern":
            return self._dialect.patterns and not _HARD_PATTERN.search(value)
        return key in self._dialect.bounds or (key == "minItems" and value in (0, 1))

    def _reference(self, reference: str, depth: int) -> Schema:
        target = _resolve(reference, self._root)
        if reference in self._open and not self._dialect.allows_recursion:
            raise _NotStrict
        if reference not in self._names:
            name = re.sub(r"[^A-Za-z0-9_]", "", reference.rpartition("/")[2]) or "root"
            while name in self._names.values():
                name += "_"
            self._names[reference] = name
            self._open.add(reference)
            self.definitions[name] = self.rewrite(target, depth)
            self._open.remove(reference)
        return {"$ref": f"#/$defs/{self._names[reference]}"}

    def _typed(self, node: Schema, depth: int) -> Schema:
        values = [node["const"]] if "const" in node else node.get("enum")
        made: Schema = {"type": node.get("type")}
        if values is not None:
            if not values or not all(type(value) in _JSON_TYPES for value in values):
                raise _NotStrict
            self._count("enum", len(values))
            self._count("characters", sum(len(str(value)) for value in values))
            found = list(dict.fromkeys(_JSON_TYPES[type(value)] for value in values))
            made = {"type": made["type"] or (found[0] if len(found) == 1 else found), "enum": values}
        made["type"] = made["type"] or ("object" if "properties" in node else "array" if "items" in node else None)
        if made["type"] is None:
            raise _NotStrict
        types = made["type"] if isinstance(made["type"], list) else [made["type"]]
        self._count("unions", len(types) > 1)
        if "array" in types:
            made["items"] = self.rewrite(node.get("items"), depth + 1)
        return made | self._closed(node, depth + 1) if "object" in types else made

    def _closed(self, node: Schema, depth: int) -> Schema:
        given, required = node.get("properties", {}), node.get("required", [])
        # An object that lists its properties and is silent on others is taken to want just those.
        others = node.get("additionalProperties", node.get("unevaluatedProperties", not given))
        if others is not False or not set(required) <= given.keys():
            raise _NotStrict
        self._count("properties", len(given))
        self._count("characters", sum(map(len, given)))
        properties = {}
        for name, schema in given.items():
            properties[name] = self.rewrite(schema, depth)
            if name not in required:
                self._count("optional", 1)
                if self._dialect.requires_every_property and not _takes_null(schema, self._root):
                    properties[name] = {"anyOf": [properties[name], {"type": "null"}]}
                    self.added_nulls = True
        listed = list(given) if self._dialect.requires_every_property else required
        return {"properties": properties, "required": listed, "additionalProperties": False}


def _branches(schema: Any, root: Schema) -> Iterator[Schema]:
    """The plain schemas that a value under this one may follow."""
    waiting, seen = [schema], set()
    while waiting:
        given = waiting.pop()
        if id(given) not in seen:
            seen.add(id(given))
            node = _flatten(given, root)
            if "$ref" in node:
                waiting.append(_resolve(node["$ref"], root))
            elif options := node.get("anyOf") or node.get("oneOf"):
                waiting += options
            else:
                yield node


def _without_added_nulls(value: Any, schema: Any, root: Schema) -> Any:
    if not isinstance(value, dict | list):
        return value
    nodes = [node for node in _branches(schema, root) if _has_type(value, node)]
    if len(nodes) > 1:
        nodes = [node for node in nodes if _fits(value, node, root)]
    if not nodes:
        return value
    if isinstance(value, list):
        return [_without_added_nulls(item, nodes[0]["items"], root) for item in value]
    properties, required = nodes[0].get("properties", {}), nodes[0].get("required", ())
    return {
        name: _without_added_nulls(item, properties[name], root) if name in properties else item
        for name, item in value.items()
        if item is not None or name in required or name not in properties or _takes_null(properties[name], root)
    }


def _takes_null(schema: Any, root: Schema) -> bool:
    return any(_has_type(None, node) for node in _branches(schema, root))


def _has_type(value: Any, node: Schema) -> bool:
    if "const" in node or "enum" in node:
        return value in ([node["const"]] if "const" in node else node["enum"]) and (
            value is not None or "null" in node.get("type", "null")
        )
    types = node.get("type") or ("object" if "properties" in node else "array")
    kind = "object" if isinstance(value, dict) else "array" if isinstance(value, list) else _JSON_TYPES[type(value)]
    return kind in types or (kind == "integer" and "number" in types)


def _fits(value: Any, node: Schema, root: Schema) -> bool:
    """Whether a value was written for this branch of a union."""

    def follows(item: Any, schema: Any) -> bool:
        return any(_has_type(item, branch) and _fits(item, branch, root) for branch in _branches(schema, root))

    if isinstance(value, list):
        return all(follows(item, node["items"]) for item in value)
    if not isinstance(value, dict):
        return True
    properties, required = node.get("properties", {}), node.get("required", ())
    # Tags come first, which rules out a wrong branch without descending into it.
    members = sorted(value.items(), key=lambda member: isinstance(member[1], dict | list))
    return value.keys() == properties.keys() and all(
        (item is None and name not in required) or follows(item, properties[name]) for name, item in members
    )
