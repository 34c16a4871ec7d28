"""Structured output: what a reply must look like, and the local check of it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any

import orjson

from fanfold.core.errors import InputError, InvalidReply
from fanfold.prompts.json_text import json_candidates

_PROBLEMS_SHOWN = 5
_PROBLEM_CHARACTERS = 300
_RULES_FOR_THE_WHOLE = frozenset(
    {"minItems", "contains", "minContains", "minProperties", "if", "then", "else", "dependentSchemas"}
)


def _problem(path: Sequence[str | int], message: str) -> str:
    # A validator quotes the whole value first and gives the rule last, so the middle is what can go.
    if len(message) > _PROBLEM_CHARACTERS:
        message = f"{message[: _PROBLEM_CHARACTERS // 3]} ... {message[-2 * _PROBLEM_CHARACTERS // 3 :]}"
    return f"{'.'.join(map(str, path))}: {message}" if path else message


def _mismatch(problems: Iterable[str]) -> InvalidReply:
    return InvalidReply(f"The JSON does not match the schema: {'; '.join(islice(problems, _PROBLEMS_SHOWN))}.")


def takes_text(schema: Any) -> bool:
    """Whether the schema asks for a string or a label, perhaps among other things."""
    if not isinstance(schema, dict):
        return False
    return (
        "string" in _types(schema)
        or any(isinstance(value, str) for value in (*schema.get("enum", ()), schema.get("const")))
        or any(map(takes_text, (*schema.get("anyOf", ()), *schema.get("oneOf", ()))))
    )


def _types(schema: dict[str, Any]) -> list[str]:
    types = schema.get("type", [])
    return types if isinstance(types, list) else [types]


def _without_quote_format(schema: Any) -> Any:
    if isinstance(schema, dict):
        return {key: _without_quote_format(part) for key, part in schema.items() if (key, part) != ("format", "quote")}
    return list(map(_without_quote_format, schema)) if isinstance(schema, list) else schema


class Expectation(ABC):
    schema: dict[str, Any]

    @cached_property
    def has_quotes(self) -> bool:
        return b'"format":"quote"' in orjson.dumps(self.schema, default=dict)

    @cached_property
    def provider_schema(self) -> dict[str, Any]:
        """Only fanfold knows the format `quote`, and some servers refuse a format that they do not know."""
        return _without_quote_format(self.schema) if self.has_quotes else self.schema

    @abstractmethod
    def check(self, value: Any) -> Any:
        """The data for a JSON value. Raises InvalidReply."""

    def parse(self, text: str) -> Any:
        """The data in a reply. Raises InvalidReply, whose message tells the model what to put right."""
        problem = None
        try:
            for values in json_candidates(text):
                valid: dict[bytes, Any] = {}
                for value in values:
                    try:
                        valid[orjson.dumps(value)] = self.check(value)
                    except InvalidReply as error:
                        problem = problem or error
                if len(valid) > 1:
                    raise InvalidReply("The reply holds several JSON values. Give exactly one.")
                if valid:
                    return valid.popitem()[1]
        except InvalidReply as error:
            problem = error
        # Asked for one label or string, models often leave out the quotes.
        if takes_text(self.schema) and not text.lstrip().startswith(("{", "[", '"', "```")):
            return self.check(text.strip())
        assert problem is not None
        raise problem


class _SchemaExpectation(Expectation):
    def __init__(self, schema: dict[str, Any]) -> None:
        import jsonschema_rs

        self.schema = schema
        try:
            self._validator = jsonschema_rs.validator_for(schema, validate_formats=True, offline=True)
        except jsonschema_rs.ValidationError as error:
            hint = ""
            if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Referencing):
                hint = " A $ref must point inside the schema; others are never fetched."
            raise InputError(
                f"Not a valid JSON Schema: {_problem(error.instance_path, error.message)}.{hint}"
            ) from None
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise InputError(f"Not a valid JSON Schema: {error}.") from None

    def check(self, value: Any) -> Any:
        if self._validator.is_valid(value):
            return value
        raise _mismatch(_problem(error.instance_path, error.message) for error in self._validator.iter_errors(value))


class _TypeExpectation(Expectation):
    def __init__(self, returns: Any) -> None:
        import pydantic

        try:
            self._adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(returns)
            self.schema = self._adapter.json_schema()
        except pydantic.PydanticUserError as error:
            raise InputError(f"{returns!r} is neither a JSON Schema nor a type that pydantic can describe.") from error

    def check(self, value: Any) -> Any:
        import pydantic

        try:
            return self._adapter.validate_json(orjson.dumps(value))
        except pydantic.ValidationError as error:
            raise _mismatch(_problem(problem["loc"], problem["msg"]) for problem in error.errors()) from None


@lru_cache(maxsize=256)
def _expect_schema(schema_json: bytes) -> Expectation:
    return _SchemaExpectation(orjson.loads(schema_json))


_expect_type = lru_cache(maxsize=256)(_TypeExpectation)


def expect(returns: Any) -> Expectation:
    """The expectation for a JSON Schema or a Python type, made once. Raises InputError for a bad one."""
    if isinstance(returns, Expectation):
        return returns
    if isinstance(returns, str) or not isinstance(returns, Mapping | Hashable):
        raise InputError("A schema must be a JSON Schema object or a Python type.")
    if not isinstance(returns, Mapping):
        return _expect_type(returns)
    try:
        return _expect_schema(orjson.dumps(returns, default=dict))
    except orjson.JSONEncodeError as error:
        raise InputError(f"Not a valid JSON Schema: {error}.") from None


def with_nullable_fields(schema: dict[str, Any]) -> dict[str, Any]:
    """The schema for a part of the input: any field may be null, and a list may be short.

    An answer that is a single value has no fields, so it may be null itself.
    """
    relaxed: dict[str, Any] = _relaxed(schema)
    types = _types(schema)
    is_single = not {"object", "array"}.intersection(types) if types else bool(schema.keys() & {"enum", "const"})
    return dict(_or_null(relaxed)) if is_single else relaxed


def _relaxed(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_relaxed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    relaxed = {key: value for key, value in schema.items() if key not in _RULES_FOR_THE_WHOLE}
    for key in relaxed.keys() & {"items", "prefixItems", "anyOf", "allOf", "oneOf"}:
        relaxed[key] = _relaxed(relaxed[key])
    # With nulls allowed, a value can match several branches.
    if "oneOf" in relaxed and "anyOf" not in relaxed:
        relaxed["anyOf"] = relaxed.pop("oneOf")
    for key in relaxed.keys() & {"$defs", "definitions"}:
        relaxed[key] = {name: _relaxed(each) for name, each in relaxed[key].items()}
    for key in relaxed.keys() & {"properties", "patternProperties"}:
        relaxed[key] = {name: _or_null(_relaxed(each)) for name, each in relaxed[key].items()}
    if relaxed.get("additionalProperties"):
        relaxed["additionalProperties"] = _or_null(_relaxed(relaxed["additionalProperties"]))
    return relaxed


def _or_null(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    if "type" not in schema or schema.keys() & {"enum", "const", "$ref", "anyOf", "allOf", "oneOf", "not"}:
        # References to these start at the root, so they must not move down into a branch.
        kept = {key: schema[key] for key in ("$schema", "$defs", "definitions") if key in schema}
        return {**kept, "anyOf": [{key: schema[key] for key in schema if key not in kept}, {"type": "null"}]}
    return schema if "null" in _types(schema) else {**schema, "type": [*_types(schema), "null"]}
