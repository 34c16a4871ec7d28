"""Prompt modules: mappings from section names to items, and how they merge.

An item is a string, an element, a subsection, or dynamic content: a function of the context. A module may also have
`createContext`, a function that makes its default context, and `outputFormat` (see output_format.py).
"""

from __future__ import annotations

import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from fanfold.core.errors import InputError, suggest
from fanfold.prompts import elements
from fanfold.prompts.output_format import merge_formats

Context = Mapping[str, Any]
Module = dict[str, Any]
"""A module in its checked form, where each section is a list."""
ModuleLike = str | Mapping[str, Any]

# The sections of each group in the order in which they are rendered, with their headings.
INSTRUCTIONS = {
    "objective": "Objective",
    "persona": "Persona",
    "terms": "Terms",
    "methodology": "Method",
    "instructions": "Instructions",
    "guidelines": "Guidelines",
    "preparationNote": "Preparation note",
    "format": "",
}
DATA = {
    "request": "",
    "inputs": "Inputs",
    "materials": "Materials",
    "messages": "Messages",
    "chunks": "Chunks",
    "state": "State",
}
OUTPUT = {"cue": "", "schema": ""}
SECTIONS = INSTRUCTIONS | DATA | OUTPUT

ELEMENT_TYPES = {"materials": "material", "messages": "message", "chunks": "chunk"}
"""What an element with no `type` is, by section."""


@dataclass(frozen=True, slots=True)
class UnlessShown:
    """Dynamic content that is left out if the section's other items show all of it already."""

    function: Callable[[Context], Any]

    def __call__(self, context: Context) -> Any:
        return self.function(context)


def _is_schema(item: Any) -> bool:
    if isinstance(item, Mapping):
        return item.get("type") not in ("json", "text", "subsection")
    return isinstance(item, type) or typing.get_origin(item) is not None


def _checked_subsection(subsection: Mapping[str, Any]) -> dict[str, Any]:
    title, items = subsection.get("title"), subsection.get("items")
    items = list(items) if isinstance(items, list | tuple) else [items]
    if not isinstance(title, str) or subsection.keys() - {"type", "title", "items"}:
        raise InputError("a subsection has a `title` and `items`, and nothing else.")
    if not all(isinstance(item, str) or callable(item) for item in items):
        raise InputError(f"subsection '{title}' may hold only text. Put a line that has a colon in quotes.")
    return {"type": "subsection", "title": title, "items": items}


def _checked_item(item: Any, section: str) -> Any:
    if section == "schema" and _is_schema(item):
        return {"type": "json", "content": item}
    if isinstance(item, str) or callable(item):
        return item
    if not isinstance(item, Mapping):
        raise InputError(f"expected text or an element, not {elements.as_text(item)[:40] or 'null'}. Put it in quotes.")
    if item.get("type") == "subsection" or ("type" not in item and "items" in item):
        return _checked_subsection(item)
    if "type" not in item and not (section in ELEMENT_TYPES and item.keys() & {"content", "role"}):
        raise InputError("an element needs a `type`. If this is a line of text that has a colon, put it in quotes.")
    element = {"type": ELEMENT_TYPES.get(section), **item}
    elements.check_element(element)
    known = (*elements.KEYS[element["type"]], "type", "cacheHint")
    # A chunk that was cut from a document carries more than is shown.
    if element["type"] != "chunk" and (unknown := [key for key in element if key not in known]):
        raise InputError(f"unknown key '{unknown[0]}'.{suggest(str(unknown[0]), known)}")
    return element


def checked(module: ModuleLike) -> Module:
    """A copy in which every section is a list of valid items. A string is a module with only a `request`."""
    if isinstance(module, str):
        return {"request": [module.strip()]} if module.strip() else {}
    if not isinstance(module, Mapping):
        raise InputError("A prompt must be text, or a mapping from section names to their items.")
    result: Module = {}
    for name, value in module.items():
        if name in ("createContext", "outputFormat"):
            result[name] = value
            continue
        if name not in SECTIONS:
            hint = suggest(str(name), [*SECTIONS, "outputFormat"]) or f" The sections are {', '.join(SECTIONS)}."
            raise InputError(f"unknown prompt section '{name}'.{hint}")
        items = value if isinstance(value, list | tuple) else [] if value is None else [value]
        result[name] = []
        for position, item in enumerate(items, 1):
            try:
                result[name].append(_checked_item(item, name))
            except InputError as error:
                raise InputError(f"prompt section '{name}', item {position}: {error}") from None
    return result


def is_subsection(item: Any) -> bool:
    return isinstance(item, dict) and item["type"] == "subsection"


def is_dynamic(item: Any) -> bool:
    return callable(item) or (is_subsection(item) and any(map(callable, item["items"])))


def _fused(items: list[Any]) -> list[Any]:
    by_title: dict[str, list[Any]] = {}
    for subsection in filter(is_subsection, items):
        by_title.setdefault(subsection["title"], []).extend(subsection["items"])
    subsections = [{"type": "subsection", "title": title, "items": lines} for title, lines in by_title.items()]
    return [item for item in items if not is_subsection(item)] + subsections


def merge(*modules: ModuleLike) -> Module:
    """One module with the items of all, from left to right. Nothing is evaluated, and no module is changed.

    Subsections go behind a section's other items, and those with the same title become one.
    """
    parts = [checked(module) for module in modules]
    merged: Module = {
        name: _fused(items) for name in SECTIONS if (items := [item for part in parts for item in part.get(name, ())])
    }
    if factories := [part["createContext"] for part in parts if "createContext" in part]:
        merged["createContext"] = lambda: {key: value for factory in factories for key, value in factory().items()}
    if formats := [part["outputFormat"] for part in parts if "outputFormat" in part]:
        merged["outputFormat"] = merge_formats(formats)
    return merged


def without(module: Module, *sections: str) -> Module:
    return {name: items for name, items in module.items() if name not in sections}
