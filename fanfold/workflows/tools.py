"""What a tool is, the `@fanfold.tool` registry, and how a job or a call names its tools.

How a tool is written decides whether it has a handler: a name or a `handler` key has one, and a bare definition has
none. A job's spec therefore means the same in every process, whichever plug-ins that process has.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, TypeVar, get_origin, overload

import orjson
import pydantic
from pydantic.json_schema import GenerateJsonSchema

from fanfold.core.errors import InputError, InvalidReply, MissingPlugin, explain, suggest
from fanfold.prompts.structured import Expectation, expect

Function = TypeVar("Function", bound=Callable[..., Any])

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_KEYS = {"name": "string", "description": "string", "parameters": "object", "strict": "boolean", "handler": "string"}
_NO_PARAMETERS: dict[str, Any] = {"type": "object", "properties": {}}
_DEFINITION_SCHEMA = {
    "type": "object",
    "properties": {key: {"type": kind} for key, kind in _KEYS.items()},
    "required": ["name"],
    "additionalProperties": False,
}

ToolList = Annotated[
    Any, pydantic.WithJsonSchema({"type": "array", "items": {"anyOf": [{"type": "string"}, _DEFINITION_SCHEMA]}})
]
"""An option that `toolbox` reads."""


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _is_context(parameter: inspect.Parameter) -> bool:
    """Whether this takes the workflow's context. With a type such as str, it is an argument like any other."""
    kind = get_origin(parameter.annotation) or parameter.annotation
    return parameter.name == "context" and kind in (parameter.empty, Any, dict, Mapping)


class _Signature:
    """The arguments that a handler takes from the model."""

    def __init__(self, handler: Callable[..., Any], listed: Collection[str]) -> None:
        try:
            found = list(inspect.signature(handler, eval_str=True).parameters.values())
        except (NameError, ValueError) as error:
            raise InputError(f"its handler's signature cannot be read: {error}.") from None
        if any(each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL) for each in found):
            raise InputError("its handler must take every argument by name.")
        self.takes_context = "context" not in listed and any(map(_is_context, found))
        self.takes_any = any(each.kind == each.VAR_KEYWORD for each in found)
        # What a partial has bound, a key perhaps, is not for the model to see or replace.
        hidden = set(handler.keywords if isinstance(handler, functools.partial) else ())
        if self.takes_context:
            hidden.add("context")
        self.named = {each.name: each for each in found if each.kind != each.VAR_KEYWORD and each.name not in hidden}

    @cached_property
    def model(self) -> type[pydantic.BaseModel]:
        # Fields go by alias, since a parameter may have a name that pydantic keeps for itself.
        fields: dict[str, Any] = {
            f"argument_{index}": (
                Annotated[Any if each.annotation is each.empty else each.annotation, pydantic.Field(alias=name)],
                ... if each.default is each.empty else each.default,
            )
            for index, (name, each) in enumerate(self.named.items())
        }
        config = pydantic.ConfigDict(extra="allow" if self.takes_any else "forbid")
        return pydantic.create_model("Arguments", __config__=config, **fields)

    def schema(self) -> dict[str, Any]:
        try:
            schema = self.model.model_json_schema(schema_generator=_WithoutTitles)
        except pydantic.PydanticUserError:
            raise InputError("a parameter's type has no JSON form. Use JSON types, or give `parameters`.") from None
        del schema["title"]
        return schema

    def check_fits(self, schema: Mapping[str, Any]) -> None:
        properties = schema.get("properties", {})
        for name in properties:
            if name not in self.named and not self.takes_any:
                raise InputError(f"its handler has no parameter '{name}'. A handler gets each argument by its name.")
        for name, each in self.named.items():
            if each.default is each.empty and name not in properties:
                raise InputError(f"its handler needs '{name}', which `parameters` does not list.")

    def converted(self, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            values = dict(self.model.model_validate_json(orjson.dumps(arguments)))
        except pydantic.ValidationError as error:
            raise InvalidReply(explain(error, self.named)) from None
        named = {name: values.pop(f"argument_{index}") for index, name in enumerate(self.named)}
        return named | values


@dataclass(frozen=True)
class Tool:
    name: str
    description: str = ""
    parameters: Mapping[str, Any] | None = None
    """A JSON Schema. If there is none, the handler's signature gives it."""
    strict: bool = False
    handler: Callable[..., Any] | None = None
    receipt: str = ""
    """Set for a signal: a tool by which the model tells the workflow something. This is its result."""

    @cached_property
    def signature(self) -> _Signature | None:
        """Read at the first use, when a type that is defined further down the user's file exists too."""
        listed = (self.parameters or {}).get("properties", ())
        return _Signature(self.handler, listed) if self.handler else None

    @cached_property
    def definition(self) -> dict[str, Any]:
        """What the model is shown. Raises InputError."""
        if not isinstance(self.name, str) or not _NAME.fullmatch(self.name):
            raise InputError("a tool's name must be 1 to 64 letters, digits, underscores or hyphens.")
        if not isinstance(self.description, str) or not isinstance(self.strict, bool):
            raise InputError("`description` must be text, and `strict` true or false.")
        schema = self.parameters
        if schema is None:
            schema = self.signature.schema() if self.signature else _NO_PARAMETERS
        elif not isinstance(schema, Mapping) or not _describes_an_object(schema):
            raise InputError("write `parameters` as {type: object, properties: {NAME: {type: string}}}.")
        schema = expect({"type": "object", **schema}).schema
        if self.signature:
            self.signature.check_fits(schema)
        shown = {"name": self.name, "description": self.description, "parameters": schema, "strict": self.strict}
        return {key: value for key, value in shown.items() if value}

    @cached_property
    def _expectation(self) -> Expectation:
        return expect(self.definition["parameters"])

    def checked(self, arguments: Any) -> dict[str, Any]:
        """The arguments as the handler takes them. Raises InvalidReply, whose message is meant for the model."""
        if not isinstance(arguments, dict):
            raise InvalidReply("The arguments are not a JSON object.")
        self._expectation.check(arguments)
        return self.signature.converted(arguments) if self.signature and self.parameters is None else arguments


def _describes_an_object(schema: Mapping[str, Any]) -> bool:
    # Unknown keywords are valid JSON Schema, so {city: string} would let every call pass.
    return schema.get("type") == "object" or ("type" not in schema and (not schema or "properties" in schema))


_TOOLS: dict[str, Tool] = {}


def _tool_for(function: Callable[..., Any]) -> Tool:
    own = function.func if isinstance(function, functools.partial) else function
    return Tool(getattr(own, "__name__", ""), inspect.getdoc(own) or "", handler=function)


@overload
def tool(function: Function, /) -> Function: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    parameters: Mapping[str, Any] | None = None,
    strict: bool = False,
) -> Callable[[Function], Function]: ...
def tool(function: Function | None = None, /, **given: Any) -> Any:
    """Register a function, sync or async, as a tool that job files can name.

    The name, description and `parameters` (a JSON Schema) come from the function unless they are given. Each call is
    a step: once its result is saved, it is not run again. A parameter named `context` gets a copy of the workflow's
    context, and what the function changes in that is kept.
    """
    _check_keys(given, ("name", "description", "parameters", "strict"))

    def register(function: Function) -> Function:
        if not callable(function):
            raise InputError('Give a tool\'s name as a keyword: @fanfold.tool(name="...").')
        made = _with(_tool_for(function), given)
        _TOOLS[made.name] = made
        return function

    return register if function is None else register(function)


def _check_keys(given: Mapping[str, Any], known: Collection[str]) -> None:
    for key in given:
        if key not in known:
            raise InputError(f"unknown key '{key}'.{suggest(str(key), known)} A tool has {', '.join(known)}.")


def _with(base: Tool, given: Mapping[str, Any]) -> Tool:
    return dataclasses.replace(base, **{key: value for key, value in given.items() if value is not None})


def _handled_by(handler: Any) -> Tool:
    if callable(handler):
        return next((each for each in _TOOLS.values() if each.handler is handler), None) or _tool_for(handler)
    if not isinstance(handler, str):
        raise InputError("expected the name of a plug-in's tool, or a definition with a `name`.")
    if handler not in _TOOLS:
        raise MissingPlugin(
            f"No plug-in has the tool '{handler}'.{suggest(handler, _TOOLS)} Name its module or file in "
            "FANFOLD_PLUGINS, on every worker too. To supply the results yourself, write the tool's definition instead."
        )
    return _TOOLS[handler]


def _read(given: Any) -> Tool:
    if not isinstance(given, Mapping):
        return _handled_by(given)
    _check_keys(given, _KEYS)
    base = Tool("") if given.get("handler") is None else _handled_by(given["handler"])
    return _with(base, {key: value for key, value in given.items() if key != "handler"})


def toolbox(listed: Any, option: str) -> dict[str, Tool]:
    """The tools that an option lists, by name. Raises InputError or MissingPlugin."""
    if isinstance(listed, Mapping) and all(map(callable, listed.values())):
        listed = [{"name": name, "handler": handler} for name, handler in listed.items()]
    if not isinstance(listed, list | tuple | None):
        raise InputError(f"options.{option}: this must be a list of tools' names or definitions.")
    tools: dict[str, Tool] = {}
    for position, given in enumerate(listed or (), 1):
        try:
            each = _read(given)
            if each.definition["name"] in tools:
                raise InputError(f"an earlier tool is named '{each.name}' too.")
        except InputError as error:
            raise type(error)(f"options.{option}, item {position}: {error}") from None
        tools[each.name] = each
    return tools
