"""The fields that records can have at some step, as far as that is known before a row is read."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fanfold.core.errors import InputError, suggest
from fanfold.core.sources import Source
from fanfold.steps.fields import find_key, no_such_field, ways_in

Schema = Mapping[str, Any]
_SINGLE_VALUES = ("string", "number", "integer", "boolean")


class Need(NamedTuple):
    """A field that only the input can give."""

    step: str
    name: str
    in_every_row: bool
    """So it is for a template, whose dots may also lead to a function or into a list."""
    added: list[str]
    """What the steps before have added, for the message."""


@dataclass
class Shape:
    """Each step in turn says what it needs, and changes this."""

    step: str = ""
    added: dict[str, Schema] = field(default_factory=dict)
    is_open: bool = False
    """A step has added fields whose names are not known."""
    has_input: bool = True
    shows_input: bool = True
    """Whether a prompt that names no field gets the input's text."""
    is_one_a_row: bool = True
    needs: list[Need] = field(default_factory=list)
    ever_added: dict[str, str] = field(default_factory=dict)
    """The step that first adds each field, while there is an input whose column it may hide."""
    unsent: list[Callable[[Mapping[str, Any]], list[str]]] = field(default_factory=list)
    """For each prompt that gets the input: which of a row's columns it leaves out only because there is a `text`."""
    last_text: str = ""
    """The latest step whose answer is plain text, under its own name."""
    warnings: list[str] = field(default_factory=list)

    def warn(self, what: str) -> None:
        self.warnings.append(f"Warning: step '{self.step}' {what}")

    def need(self, name: str, *, in_every_row: bool = False) -> Schema:
        """Gives what is known of the field's values. Raises InputError if nothing can give it."""
        if (key := find_key(self.added, name)) is not None:
            return self.added[key]
        for key, rest in ways_in(self.added, name):
            return _inside(self.added[key], key, rest)
        if not self.is_open and name.strip().casefold() != "id":
            if not self.has_input:
                problem = no_such_field(self.added, name).replace("the row", "a record")
                raise InputError(f"{problem} After a reduce, records have only the group and the answer.")
            self.needs.append(Need(self.step, name, in_every_row, list(self.added)))
        return {}

    def need_sources(self, sources: Iterable[Source]) -> None:
        for source in sources:
            if source.node == "row" and source.steps:
                # A source is cut at its dots, and a column's name may have some.
                names = [".".join(source.steps[:count]) for count in range(1, len(source.steps) + 1)]
                self.need(next((name for name in names if find_key(self.added, name)), names[-1]), in_every_row=True)

    def add(self, fields: Mapping[str, Schema]) -> None:
        if again := [f"`{name}`" for name in fields if name in self.added]:
            self.warn(f"replaces {', '.join(again)}, which an earlier step added. To keep both, give one another name.")
        self.added |= fields
        if self.has_input:
            self.ever_added = dict.fromkeys(fields, self.step) | self.ever_added

    def add_answer(self, schema: Schema | None, name: str) -> None:
        """The keys of an object, and anything else under `name`. None stands for an answer of any form."""
        if schema and (properties := _properties(schema)):
            self.add(properties)
            self.is_open |= bool(schema.get("additionalProperties"))
        elif schema is not None and (schema.get("type", "object") != "object" or "enum" in schema):
            self.add({name: schema})
        else:
            self.is_open = True


def _properties(schema: Schema) -> dict[str, Schema]:
    # `true` is a schema too.
    return {name: each if isinstance(each, Mapping) else {} for name, each in schema.get("properties", {}).items()}


def _inside(schema: Schema, outer: str, name: str) -> Schema:
    properties = _properties(schema)
    if (key := find_key(properties, name)) is not None:
        return properties[key]
    for key, rest in ways_in(properties, name):
        return _inside(properties[key], f"{outer}.{key}", rest)
    if schema.get("type") == "array":
        raise InputError(f"{outer} is a list, so it has no field '{name}'. Explode it first.")
    if (properties and not schema.get("additionalProperties")) or schema.get("type") in _SINGLE_VALUES:
        raise InputError(f"{outer} has no field '{name}'.{suggest(name, properties)}")
    return {}


def choices_of(schema: Schema) -> list[Any] | None:
    if "anyOf" in schema:
        parts = [[None] if part.get("type") == "null" else choices_of(part) for part in schema["anyOf"]]
        return None if None in parts else [choice for part in parts for choice in part or ()]
    return schema.get("enum")
