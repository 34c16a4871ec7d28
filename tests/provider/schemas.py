"""JSON Schema: a value that fits one, and each vendor's rules on which they take."""

import math

from tests.provider.calls import require

FORMATS = {
    "date": "2026-01-02",
    "date-time": "2026-01-02T03:04:05Z",
    "time": "03:04:05Z",
    "duration": "P1D",
    "email": "someone@example.com",
    "hostname": "example.com",
    "uri": "https://example.com/",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uuid": "00000000-0000-4000-8000-000000000000",
}
# Past this depth arrays are empty and unions are null, which ends a recursive schema.
FULL_DEPTH = 6

OPENAI_REFUSES = {"allOf", "oneOf", "not", "if", "then", "else", "dependentRequired", "dependentSchemas"}
ANTHROPIC_REFUSES = {
    *("oneOf", "not", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "maxItems", "uniqueItems", "contains", "minContains", "maxContains"),
}


def example(schema, text, root=None, depth=0):
    """A value for the schema whose free strings are `text`. It does not follow `pattern`: script such a reply."""
    root = schema if root is None else root
    if not isinstance(schema, dict):
        return text
    if "$ref" in schema:
        return example(_resolve(schema["$ref"], root), text, root, depth)
    if "const" in schema:
        return schema["const"]
    if "enum" in schema:
        return schema["enum"][0]
    if "allOf" in schema:
        parts = [example(part, text, root, depth) for part in schema["allOf"]]
        return {key: part[key] for part in parts for key in part} if isinstance(parts[0], dict) else parts[0]
    options = schema.get("anyOf") or schema.get("oneOf")
    if isinstance(schema.get("type"), list):
        options = [{**schema, "type": name} for name in schema["type"]]
    if options:
        options = sorted(options, key=lambda option: (option.get("type") == "null") != (depth > FULL_DEPTH))
        return example(options[0], text, root, depth)
    return _typed_example(schema, text, root, depth)


def _typed_example(schema, text, root, depth):
    match schema.get("type", "object" if "properties" in schema else "string"):
        case "object":
            return {
                name: example(member, text, root, depth + 1)
                for name, member in schema.get("properties", {}).items()
                if depth <= FULL_DEPTH or name in schema.get("required", ())
            }
        case "array":
            count = max(schema.get("minItems", 0), min(schema.get("maxItems", 1), int(depth <= FULL_DEPTH)))
            members = schema.get("prefixItems") or [schema.get("items", {})] * count
            return [example(member, text, root, depth + 1) for member in members]
        case "integer" | "number":
            return _number(schema)
        case "boolean":
            return True
        case "null":
            return None
    return FORMATS.get(schema.get("format")) or text.ljust(schema.get("minLength", 0), ".")[: schema.get("maxLength")]


def _number(schema):
    step = schema.get("multipleOf", 1)
    low = max(schema.get("minimum", -math.inf), schema.get("exclusiveMinimum", -math.inf))
    high = min(schema.get("maximum", math.inf), schema.get("exclusiveMaximum", math.inf))
    near = math.floor(min(max(1, low), high) / step)
    for value in (near * step, (near + 1) * step, (near - 1) * step):
        if low <= value <= high and value not in (schema.get("exclusiveMinimum"), schema.get("exclusiveMaximum")):
            return value
    return (low + high) / 2


def _resolve(reference, root):
    require(reference.startswith("#"), f"Invalid schema: only local references are supported, not {reference}.")
    target = root
    for step in reference.split("/")[1:]:
        name = step.replace("~1", "/").replace("~0", "~")
        require(isinstance(target, dict) and name in target, f"Invalid schema: {reference} leads nowhere.")
        target = target[name]
    return target


def _walk(schema, level=0, definitions=True):
    """Each subschema, with the number of objects around it."""
    if not isinstance(schema, dict):
        return
    yield schema, level
    for member in schema.get("properties", {}).values():
        yield from _walk(member, level + 1)
    inner = [schema.get("items"), *(part for key in ("anyOf", "allOf", "prefixItems") for part in schema.get(key, ()))]
    if definitions:
        inner += [*schema.get("$defs", {}).values(), *schema.get("definitions", {}).values()]
    for member in inner:
        yield from _walk(member, level)


def _is_object(schema):
    kind = schema.get("type")
    return kind == "object" or (isinstance(kind, list) and "object" in kind) or "properties" in schema


def _check_common(node, root, refused):
    found = sorted(refused & node.keys())
    require(not found, f"Invalid schema: {found} is not supported.")
    require(node.keys() & {"type", "$ref", "anyOf", "allOf", "enum", "const"}, "Invalid schema: 'type' is missing.")
    if _is_object(node):
        require(node.get("additionalProperties") is False, "Invalid schema: 'additionalProperties' must be false.")
    if "$ref" in node:
        _resolve(node["$ref"], root)


def check_for_openai(schema):
    require(schema.get("type") == "object" and "anyOf" not in schema, "Invalid schema: the root must be an object.")
    properties = enum_values = 0
    for node, level in _walk(schema):
        _check_common(node, schema, OPENAI_REFUSES)
        require("$ref" not in node or len(node) == 1, "Invalid schema: $ref cannot have other keywords.")
        require(level <= 10, "Invalid schema: more than 10 levels of nesting.")
        require(node.get("type") != "array" or "items" in node, "Invalid schema: an array lacks 'items'.")
        names = set(node.get("properties", ()))
        require(names == set(node.get("required", ())), "Invalid schema: 'required' must list every property.")
        properties += len(names)
        enum_values += len(node.get("enum", ()))
    require(properties <= 5000, "Invalid schema: more than 5000 properties.")
    require(enum_values <= 1000, "Invalid schema: more than 1000 enum values.")


def check_for_anthropic(schema):
    optional = unions = 0
    for node, _ in _walk(schema):
        _check_common(node, schema, ANTHROPIC_REFUSES)
        require(node.get("minItems", 0) <= 1, "Invalid schema: 'minItems' may only be 0 or 1.")
        scalar = not any(isinstance(value, dict | list) for value in node.get("enum", ()))
        require(scalar, "Invalid schema: enum values must be scalars.")
        optional += len(set(node.get("properties", ())) - set(node.get("required", ())))
        unions += "anyOf" in node or isinstance(node.get("type"), list)
    require(optional <= 24, "Invalid schema: more than 24 optional properties.")
    require(unions <= 16, "Invalid schema: more than 16 unions.")
    _refuse_recursion(schema, schema, ("#",))


def _refuse_recursion(schema, root, trail):
    for node, _ in _walk(schema, definitions=False):
        if reference := node.get("$ref"):
            require(reference not in trail, "Invalid schema: recursive schemas are not supported.")
            _refuse_recursion(_resolve(reference, root), root, (*trail, reference))
