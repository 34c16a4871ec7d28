"""The values of an answer that its schema calls quotes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from fanfold.core.errors import InputError, InvalidReply
from fanfold.prompts.structured import expect

Path = tuple[str | int, ...]

HOW_TO_QUOTE = 'A string with the format "quote" is one unbroken passage of the text, copied word for word.'


def spelled(path: Path) -> str:
    """Such as `terms[0].wording`."""
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")


def _target(reference: str, root: Any) -> Any:
    for step in unquote(reference).split("/")[1:]:
        step = step.replace("~1", "/").replace("~0", "~")
        root = root[int(step)] if isinstance(root, list) else root.get(step, {})
    return root


def _fits(branch: Any, value: Any, root: Mapping[str, Any]) -> bool:
    try:
        expect({**{key: root[key] for key in ("$defs", "definitions") if key in root}, "allOf": [branch]}).check(value)
    except InvalidReply:
        return False
    except InputError:
        pass  # It points to a part of the schema that it cannot be given by itself.
    return True


def _applying(schemas: list[Any], value: Any, root: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """These schemas, and all that they bring in for this value."""
    found: dict[int, Mapping[str, Any]] = {}
    while schemas:
        if not isinstance(schema := schemas.pop(), Mapping) or id(schema) in found:
            continue
        found[id(schema)] = schema
        schemas += [_target(schema["$ref"], root)] if "$ref" in schema else []
        schemas += schema.get("allOf", ())
        if "if" in schema:
            schemas.append(schema.get("then" if _fits(schema["if"], value, root) else "else"))
        branches = [each for each in (*schema.get("anyOf", ()), *schema.get("oneOf", ())) if each != {"type": "null"}]
        schemas += [each for each in branches if len(branches) == 1 or _fits(each, value, root)]
    return list(found.values())


def _of_part(schema: Mapping[str, Any], step: str | int) -> list[Any]:
    if isinstance(step, int):
        items = schema.get("items")
        first = items if isinstance(items, list) else schema.get("prefixItems", ())
        return [first[step] if step < len(first) else items]
    named = [each for pattern, each in schema.get("patternProperties", {}).items() if _matches(pattern, step)]
    named += [schema["properties"][step]] if step in schema.get("properties", ()) else []
    return named or [schema.get("additionalProperties")]


def _matches(pattern: str, key: str) -> bool:
    try:
        return bool(re.search(pattern, key))
    except re.error:
        return True  # JSON Schema has patterns that Python lacks, and a quote must not go unchecked.


def quotes_in(schema: Mapping[str, Any], data: Any) -> list[tuple[Path, str]]:
    """In the answer's order."""

    def walk(schemas: list[Any], value: Any, path: Path) -> Iterator[tuple[Path, str]]:
        if not isinstance(value, str | list | dict) or not (applying := _applying(schemas, value, schema)):
            return
        if isinstance(value, str):
            if any(each.get("format") == "quote" for each in applying):
                yield path, value
            return
        for step, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk([inner for each in applying for inner in _of_part(each, step)], part, (*path, step))

    return list(walk([schema], data, ()))
