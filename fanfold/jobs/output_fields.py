"""`output.fields`: a short form of `output.schema`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictBool, field_validator

from fanfold.core.errors import suggest
from fanfold.prompts.output_format import Keys

_TYPES: dict[str, dict[str, str]] = {
    "text": {"type": "string"},
    "number": {"type": "number"},
    "integer": {"type": "integer"},
    "boolean": {"type": "boolean"},
    "date": {"type": "string", "format": "date"},
    "quote": {"type": "string", "format": "quote"},
}
_CHOICE_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}

_Type = Annotated[Any, Field(json_schema_extra={"anyOf": [{"enum": [*_TYPES]}, {"type": "array", "minItems": 1}]})]


class OutputField(Keys):
    type: _Type = "text"
    """The name of a type, or a list of choices."""
    description: str | None = None
    """What the model is told about the field."""
    optional: StrictBool = False
    """Whether it may be null."""

    @field_validator("type")
    @classmethod
    def _is_known(cls, given: Any) -> Any:
        if isinstance(given, list):
            if not given or not all(type(choice) in _CHOICE_TYPES for choice in given):
                raise ValueError("list one choice or more, each a text or a number. To allow null, add `optional`")
        elif not isinstance(given, str) or given not in _TYPES:
            raise ValueError(
                f"'{given}' is not a type.{suggest(str(given), _TYPES)} The types are {', '.join(_TYPES)}, and a list "
                "of choices. To describe a field, write {description: ...}"
            )
        return given

    def as_schema(self) -> dict[str, Any]:
        schema: dict[str, Any]
        if isinstance(self.type, list):
            types = list(dict.fromkeys(_CHOICE_TYPES[type(choice)] for choice in self.type))
            schema = {"type": types[0] if len(types) == 1 else types, "enum": self.type}
        else:
            schema = _TYPES[self.type]
        if self.optional:
            schema = {"anyOf": [schema, {"type": "null"}]}
        return schema | ({"description": self.description} if self.description else {})


def _in_full(fields: Any) -> Any:
    if isinstance(fields, list) and all(isinstance(name, str) for name in fields):
        if twice := [name for position, name in enumerate(fields) if name in fields[:position]]:
            raise ValueError(f"the field '{twice[0]}' is given twice")
        fields = dict.fromkeys(fields)
    if not isinstance(fields, dict) or not fields or not all(map(str.strip, fields)):
        raise ValueError(
            "list the fields' names, as [name, city], or map each to its type, as {name: text, age: integer}"
        )
    return {
        name: given if isinstance(given, dict) else {"type": "text" if given is None else given}
        for name, given in fields.items()
    }


OutputFields = Annotated[
    dict[str, OutputField],
    BeforeValidator(_in_full, json_schema_input_type=list[str] | dict[str, OutputField | _Type | None]),
]


def schema_of(fields: Mapping[str, OutputField], *, many: bool) -> dict[str, Any]:
    one = {
        "type": "object",
        "properties": {name: field.as_schema() for name, field in fields.items()},
        "required": [name for name, field in fields.items() if not field.optional],
        "additionalProperties": False,
    }
    return {"type": "array", "items": one} if many else one
