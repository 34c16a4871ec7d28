"""Structured output: what a reply must look like, and the local check of it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

import orjson

from fanfold.errors import InputError, InvalidReply
from fanfold.prompts.json_text import json_candidates

_PROBLEMS_SHOWN = 5
_PROBLEM_CHARACTERS = 300


def _problem(path: Sequence[str | int], message: str) -> str:
    # A validator quotes the whole value first and gives the rule last, so the middle is what can go.
    if len(message) > _PROBLEM_CHARACTERS:
        message = f"{message[: _PROBLEM_CHARACTERS // 3]} ... {message[-2 * _PROBLEM_CHARACTERS // 3 :]}"
    return f"{'.'.join(map(str, path))}: {message}" if path else message


def _mismatch(problems: Iterable[str]) -> InvalidReply:
    return InvalidReply(f"The JSON does not match the schema: {'; '.join(islice(problems, _PROBLEMS_SHOWN))}.")


class Expectation(ABC):
    schema: dict[str, Any]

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
        if self.schema.get("type") == "string" and not text.lstrip().startswith(("{", "[", '"', "```")):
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
    if isinstance(returns, str | list | set):
        raise InputError("A schema must be a JSON Schema object or a Python type.")
    if not isinstance(returns, Mapping):
        return _expect_type(returns)
    try:
        return _expect_schema(orjson.dumps(returns, default=dict))
    except orjson.JSONEncodeError as error:
        raise InputError(f"Not a valid JSON Schema: {error}.") from None


def with_nullable_fields(schema: Any) -> Any:
    """The schema for a part of the input: any field may be null, and a list may be short."""
    if isinstance(schema, list):
        return [with_nullable_fields(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    relaxed = {key: value for key, value in schema.items() if key not in ("minItems", "contains", "minContains")}
    for key in relaxed.keys() & {"items", "prefixItems", "anyOf", "allOf", "oneOf", "additionalProperties"}:
        relaxed[key] = with_nullable_fields(relaxed[key])
    # With nulls allowed, a value can match several branches.
    if "oneOf" in relaxed and "anyOf" not in relaxed:
        relaxed["anyOf"] = relaxed.pop("oneOf")
    for key in relaxed.keys() & {"$defs", "definitions"}:
        relaxed[key] = {name: with_nullable_fields(each) for name, each in relaxed[key].items()}
    if "properties" in relaxed:
        relaxed["properties"] = {
            name: _or_null(with_nullable_fields(each)) for name, each in schema["properties"].items()
        }
    return relaxed


def _or_null(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    if "type" not in schema or schema.keys() & {"enum", "const", "$ref", "anyOf", "allOf", "oneOf", "not"}:
        return {"anyOf": [schema, {"type": "null"}]}
    types = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    return schema if "null" in types else {**schema, "type": [*types, "null"]}
