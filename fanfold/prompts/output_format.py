"""The output format: one description of the reply, put together from the fragments that modules contribute."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from fanfold.core.errors import InputError, explain

SECTIONS_PRIORITY = 50


class Keys(BaseModel):
    """A mapping that a user writes: camelCase keys, or snake_case ones from Python, and no unknown ones."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        alias_generator=to_camel,
        validate_by_name=True,
        defer_build=True,
    )


class Fragment(Keys):
    content: str
    priority: Annotated[float, Field(allow_inf_nan=False)] = 0
    """Higher comes first. About 100 suits rules for the whole reply, 40 to 60 a field, and 0 a closing remark."""
    id: str | None = None
    """A later fragment with the same id replaces this one."""


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | Mapping) else value


def _as_fragments(value: Any) -> Any:
    value = _as_list(value)
    return (
        [{"content": item} if isinstance(item, str) else item for item in value] if isinstance(value, list) else value
    )


Lines = Annotated[list[str], BeforeValidator(_as_list, json_schema_input_type=str | list[str])]
Fragments = Annotated[
    list[Fragment], BeforeValidator(_as_fragments, json_schema_input_type=str | Fragment | list[str | Fragment])
]


class OutputFormat(Keys):
    guide: Fragments = Field(default_factory=list)
    """Rules for the reply: each field's name, type and meaning, and whether it is required."""
    example: Fragments = Field(default_factory=list)
    """Samples for the model to imitate."""
    extra_rules: Lines = Field(default_factory=list)
    """Lines that close the guide."""
    priority: Annotated[float, Field(allow_inf_nan=False)] = 0
    """The rank of the two blocks among the instructions, which have 50. Above that, the blocks go first."""
    inject_guide: bool = True
    """Whether the guide is added to the instructions when no placeholder places it."""
    inject_example: bool = True
    """The same for the example."""
    guide_heading: str = "## Output format"
    example_heading: str = "## Output example"

    def blocks(self) -> dict[str, str]:
        """The guide and the example, each with its heading; empty if it has nothing to say."""
        return {
            "guide": _block(self.guide_heading, [*_ranked(self.guide), *self.extra_rules]),
            "example": _block(self.example_heading, _ranked(self.example)),
        }


def _ranked(fragments: list[Fragment]) -> list[str]:
    latest = {position if fragment.id is None else fragment.id: fragment for position, fragment in enumerate(fragments)}
    return [fragment.content.rstrip("\n") for fragment in sorted(latest.values(), key=lambda each: -each.priority)]


def _block(heading: str, lines: list[str]) -> str:
    body = "\n".join(lines)
    return f"{heading}\n\n{body}" if heading and body else body


def merge_formats(formats: Iterable[Any]) -> OutputFormat:
    """Fragments and rules add up. For a switch or a heading, the last format that sets it wins."""
    merged: dict[str, Any] = {}
    for given in formats:
        try:
            each = OutputFormat.model_validate(given)
        except ValidationError as error:
            known = map(to_camel, [*OutputFormat.model_fields, *Fragment.model_fields])
            raise InputError(f"outputFormat: {explain(error, list(known))}") from None
        for name in each.model_fields_set:
            value = getattr(each, name)
            merged[name] = merged.get(name, []) + value if isinstance(value, list) else value
    return OutputFormat(**merged)
