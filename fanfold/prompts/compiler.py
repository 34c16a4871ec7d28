"""Compiling: a module and a context become three lists of elements, with no function left in them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fanfold.core.errors import InputError, InvalidReply
from fanfold.prompts import modules
from fanfold.prompts.elements import Element, check_element
from fanfold.prompts.expand import context_for, expand_for_python
from fanfold.prompts.json_text import decode_json
from fanfold.prompts.modules import Context, Module, ModuleLike, UnlessShown, is_dynamic, is_subsection
from fanfold.prompts.output_format import SECTIONS_PRIORITY


@dataclass(slots=True)
class CompiledPrompt:
    """Each section is an element of type "section", then its text, its subsections and its other elements.

    Every element has a `cacheHint`: "contextual" if a function made it, else "static".
    """

    instructions: list[Element]
    data: list[Element]
    output: list[Element]
    schema: Any = None
    """The JSON Schema or Python type of the reply."""


def _static(item: str | Element) -> Element:
    if isinstance(item, str):
        return {"type": "text", "content": item, "cacheHint": "static"}
    return {"cacheHint": "static", **item}


def _contextual(made: Any, section: str) -> list[Element]:
    elements: list[Element] = []
    for item in made if isinstance(made, list | tuple) else (made,):
        if isinstance(item, str):
            if item:
                elements.append({"type": "text", "content": item, "cacheHint": "contextual"})
        elif isinstance(item, Mapping) and item.get("type") not in ("section", "subsection"):
            elements.append({"type": modules.ELEMENT_TYPES.get(section), "cacheHint": "contextual", **item})
            check_element(elements[-1])
        elif item is not None:
            raise InputError(
                f"a function in section '{section}' must return text, an element, a list of those or None."
            )
    return elements


class _Section:
    __slots__ = ("_fixed", "_items", "_subsections", "is_static", "name")

    def __init__(self, name: str, items: list[Any]) -> None:
        self.name = name
        plain = sorted((item for item in items if not is_subsection(item)), key=lambda i: isinstance(i, UnlessShown))
        self._items = [item if callable(item) else _static(item) for item in plain]
        self._subsections = [
            (item["title"], [line if callable(line) else _static(line) for line in item["items"]])
            for item in filter(is_subsection, items)
        ]
        self.is_static = not any(map(is_dynamic, items))
        self._fixed = self._evaluate({}) if self.is_static else None

    def elements(self, context: Context) -> list[Element]:
        return self._evaluate(context) if self._fixed is None else self._fixed

    def _resolve(self, items: list[Any], context: Context) -> list[Element]:
        resolved: list[Element] = []
        for item in items:
            if not callable(item):
                resolved.append(item)
                continue
            made = _contextual(item(context), self.name)
            if resolved and isinstance(item, UnlessShown):
                shown = (element.get("content") for element in resolved)
                if all(element.get("content") in shown for element in made):
                    continue
            resolved += made
        return resolved

    def _evaluate(self, context: Context) -> list[Element]:
        resolved = self._resolve(self._items, context)
        elements = [element for element in resolved if element["type"] == "text"]
        for title, items in self._subsections:
            if lines := self._resolve(items, context):
                elements += [{"type": "subsection", "title": title, "cacheHint": lines[0]["cacheHint"]}, *lines]
        return elements + [element for element in resolved if element["type"] != "text"]


def _with_headings(sections: list[tuple[str, list[Element]]], *, bare: bool = False) -> list[Element]:
    elements: list[Element] = []
    for name, body in sections:
        title = "" if bare or body[0]["type"] == "message" else modules.SECTIONS[name]
        elements.append({"type": "section", "name": name, "title": title, "cacheHint": body[0]["cacheHint"]})
        elements += body
    return elements


def _schema(elements: list[Element]) -> Any:
    schema = next((element["content"] for element in elements if element["type"] == "json"), None)
    try:
        return decode_json(schema) if isinstance(schema, str) else schema
    except InvalidReply as error:
        raise InputError(f"prompt section 'schema': {error}") from None


class Prompt:
    """A checked module, made ready once and compiled for each query. Its strings are not templates."""

    __slots__ = ("_data", "_instructions", "_output", "_schema")

    def __init__(self, module: Module) -> None:
        def sections(names: Mapping[str, str]) -> list[_Section]:
            return [_Section(name, module[name]) for name in names if module.get(name)]

        self._instructions = sections(modules.INSTRUCTIONS)
        if "outputFormat" in module and module["outputFormat"].priority > SECTIONS_PRIORITY:
            self._instructions.sort(key=lambda each: each.name != "format")
        # What is the same for every row goes first, where a provider can cache it.
        self._data = sorted(sections(modules.DATA), key=lambda each: not (each.is_static or each.name == "request"))
        self._output = sections(modules.OUTPUT)
        self._schema = next((section for section in self._output if section.name == "schema"), None)

    def schema(self, context: Context) -> Any:
        return _schema(self._schema.elements(context)) if self._schema else None

    @property
    def fixed_schema(self) -> Any:
        """The schema, unless a function makes it: that may need what only a query's context has."""
        return self.schema({}) if self._schema and self._schema.is_static else None

    def compile(self, context: Context) -> CompiledPrompt:
        instructions, data, output = (
            [(section.name, body) for section in group if (body := section.elements(context))]
            for group in (self._instructions, self._data, self._output)
        )
        schema = None
        if output and output[-1][0] == "schema":
            body = output.pop()[1]
            schema = _schema(body)
            if rest := [element for element in body if element["type"] != "json"]:
                output.append(("schema", rest))
        has_request = bool(data) and data[0][0] == "request"
        if has_request and any(name == "messages" for name, _ in data):
            # Among the turns of a conversation, it would read as one of them.
            instructions.insert(0, data.pop(0))
            has_request = False
        return CompiledPrompt(
            _with_headings(instructions),
            _with_headings(data, bare=has_request and len(data) == 2),
            _with_headings(output),
            schema,
        )


def compile_prompt(module: ModuleLike, context: Context | None = None) -> CompiledPrompt:
    """Run a module's functions and fill its templates. With no context, the module's `createContext` makes one."""
    merged = modules.merge(module)
    context = context_for(merged, context)
    return Prompt(expand_for_python(merged, context)[0]).compile(context)
