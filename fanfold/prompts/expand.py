"""Expanding what a prompt's author wrote: the output format's placeholders, then `${:...}` templates.

This happens once, before any document is seen, so text from a document or a model is never expanded.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from fanfold.core.codec import UNDEFINED
from fanfold.core.errors import InputError, suggest
from fanfold.core.sources import Source
from fanfold.core.templates import Template
from fanfold.prompts.elements import as_text
from fanfold.prompts.modules import INSTRUCTIONS, SECTIONS, Context, Module, is_subsection
from fanfold.prompts.output_format import OutputFormat

_PLACEHOLDER = re.compile(r"\{\{\s*output-format/([\w-]*)\s*\}\}")
_MISSPELT_TEMPLATE = re.compile(r"(?:\$\{|\{\{ ?:?|(?<![${])\{:?(?=row\.))([\w-]+)((?:\.[^{}\n]{1,80}?)?) ?\}")


class _Undefined(Exception):
    pass


def _shown(value: Any) -> str:
    if value is UNDEFINED:
        raise _Undefined
    return as_text(value)


def _fill(template: Template, scope: Context) -> str:
    try:
        return template.render(scope, as_text=_shown)
    except _Undefined:
        source = next(source for source in template.sources if source.resolve(scope) is UNDEFINED)
        raise InputError(no_value(source)) from None


def no_value(source: Source) -> str:
    return (
        f"${{{source.text}}} in the prompt has no value. If it may be missing, write ${{{source.text}.default(none)}}."
    )


def _map_strings(value: Any, change: Callable[[Any], Any], leaf: type = str) -> Any:
    if isinstance(value, dict):
        return {key: _map_strings(item, change, leaf) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_strings(item, change, leaf) for item in value]
    return change(value) if isinstance(value, leaf) else value


@functools.cache
def _no_format() -> OutputFormat:
    """Making one takes longer than all the rest of loading a small job."""
    return OutputFormat.model_construct()


def _place_output_format(module: Module, sections: Collection[str]) -> Module:
    """Put each block of the output format where a placeholder asks for it, or else among the instructions."""
    output_format = module.get("outputFormat") or _no_format()
    blocks = output_format.blocks()
    injected = {"guide": output_format.inject_guide, "example": output_format.inject_example}

    def block(placeholder: re.Match[str]) -> str:
        name = placeholder[1]
        if name not in blocks:
            raise InputError(f"unknown placeholder '{placeholder[0]}'.{suggest(name, blocks)}")
        injected[name] = False
        return str(blocks[name])

    placed = {
        name: _map_strings(items, lambda text: _PLACEHOLDER.sub(block, text)) if name in sections else items
        for name, items in module.items()
    }
    if text := "\n\n".join(blocks[name] for name in blocks if injected[name] and blocks[name]):
        placed["format"] = [*placed.get("format", ()), text]
    return placed


@dataclass(slots=True)
class _Binder:
    """Turns templates into text, or into dynamic content if they name something that differs from query to query."""

    constants: Mapping[str, Any]
    variables: Collection[str]
    """The names that the context will hold."""
    sources: list[Source] = field(default_factory=list)
    """Every source that the bound templates name."""

    def bind(self, module: Module, sections: Collection[str]) -> Module:
        return {name: self._items(items) if name in sections else items for name, items in module.items()}

    def _items(self, items: list[Any]) -> list[Any]:
        bound: list[Any] = []
        for item in items:
            if isinstance(item, str):
                bound += self._lines(item.rstrip("\n"))
            elif is_subsection(item):
                bound.append({**item, "items": self._items(item["items"])})
            else:
                bound.append(self._element(item) if isinstance(item, dict) else item)
        return bound

    def _lines(self, text: str) -> list[Any]:
        template = self._template(text)
        if isinstance(template, str):
            return [template]
        # The lines before the first variable stay static, so that a provider can cache them.
        first = next(source for source in template.sources if source.node in self.variables)
        end = text.rfind("\n", 0, text.find(f"${{{first.text}}}"))
        stable = []
        if end > 0 and text.rfind("${", 0, end) <= text.rfind("}", 0, end):
            stable, template = [_fill(Template(text[:end]), self.constants)], Template(text[end + 1 :])
        return [*stable, lambda context: _fill(template, {**context, **self.constants})]

    def _element(self, element: dict[str, Any]) -> Any:
        before = len(self.sources)
        parsed = _map_strings(element, self._template)
        if not any(source.node in self.variables for source in self.sources[before:]):
            return parsed
        return lambda context: _map_strings(parsed, lambda each: _fill(each, {**context, **self.constants}), Template)

    def _template(self, text: str) -> str | Template:
        names = [*self.variables, *self.constants]
        for found in _MISSPELT_TEMPLATE.finditer(text):
            if found[1] in names:
                raise InputError(
                    f"the prompt names '{found[1]}{found[2]}' in the wrong form. Write ${{:{found[1]}{found[2]}}}."
                )
        template = Template(text)
        if template.uses_clock:
            raise InputError("a prompt cannot read the clock: no saved answer would match it again. Pass the date in.")
        for source in template.sources:
            if source.node not in names:
                hint = suggest(source.node, names) or f" It can name: {', '.join(names) or 'only `inputs`'}."
                if "row" in names and not suggest(source.node, names):
                    hint += f" For a field of the row, write ${{:row.{source.text[1:]}}}."
                    if source.steps:
                        hint += f" If '{source.node}' is a step, its field is ${{:row.{'.'.join(source.steps)}}}."
                raise InputError(f"the prompt names ${{{source.text}}}, but nothing is called '{source.node}'.{hint}")
        self.sources += template.sources
        if any(source.node in self.variables for source in template.sources):
            return template
        return _fill(template, self.constants)


def expand_for_job(
    module: Module, constants: Mapping[str, Any], variables: Collection[str]
) -> tuple[Module, list[Source]]:
    """The module with its placeholders and templates dealt with, and the sources that they name.

    All of a job file is its author's own text. Only a schema is left as it is.
    """
    sections = SECTIONS.keys() - {"schema"}
    binder = _Binder(constants, variables)
    return binder.bind(_place_output_format(module, sections), sections), binder.sources


def expand_for_python(module: Module, context: Context, more: Collection[str] = ()) -> tuple[Module, list[Source]]:
    """The same for a module made in Python, whose templates name the context's keys and `more`.

    A program may well put a document straight into a data section, or into a prompt that has no context, so those
    are left as they are.
    """
    sections = {*INSTRUCTIONS, "request", "cue"}
    if "outputFormat" in module:
        module = _place_output_format(module, sections)
    if not context:
        return module, []
    binder = _Binder({}, [*context, *more])
    return binder.bind(module, sections), binder.sources


def context_for(module: Module, context: Context | None) -> Context:
    if context is None:
        context = module["createContext"]() if "createContext" in module else {}
    if not isinstance(context, Mapping):
        raise InputError(f"The context must be a mapping, not {type(context).__name__}.")
    return context
