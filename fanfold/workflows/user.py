"""Users' own workflows: `@fanfold.workflow`."""

from __future__ import annotations

import copy
import dataclasses
import inspect
import typing
from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, overload

from pydantic import BaseModel, TypeAdapter, ValidationError

from fanfold.core.errors import InputError, RowError, explain, suggest
from fanfold.core.results import WorkflowResult
from fanfold.engine.run import registry
from fanfold.engine.run.query import Answer
from fanfold.prompts.elements import as_text
from fanfold.workflows.base import BUILT_IN
from fanfold.workflows.setup import output_of

if TYPE_CHECKING:
    from fanfold.engine.run.context import Run

Function = TypeVar("Function", bound=Callable[..., Awaitable[Any]])


class UserWorkflow:
    def __init__(self, name: str, function: Callable[..., Awaitable[Any]]) -> None:
        parameters = list(inspect.signature(function).parameters.values())
        if not inspect.iscoroutinefunction(function) or len(parameters) < 2:
            raise InputError(f"The workflow '{name}' must be defined as `async def {name}(run, row, ...)`.")
        self.name = name
        self.function = function
        self._row_parameter = parameters[1]
        self._options = {each.name: each for each in parameters[2:] if each.kind != each.VAR_KEYWORD}
        self._takes_any_option = parameters[-1].kind == inspect.Parameter.VAR_KEYWORD

    @cached_property
    def _row_type(self) -> TypeAdapter[Any] | None:
        """Read at the first use, when a type that is defined further down the user's file exists too."""
        annotation = self._row_parameter.annotation
        if isinstance(annotation, str):
            # Only this one annotation is resolved: `Run` may have been imported for type checkers alone.
            holder = type("Row", (), {"__annotations__": {"row": annotation}})
            try:
                annotation = typing.get_type_hints(holder, vars(inspect.getmodule(self.function)))["row"]
            except NameError as error:
                raise InputError(f"The row's type in the workflow '{self.name}' cannot be found: {error}.") from None
        is_model = isinstance(annotation, type) and (
            issubclass(annotation, BaseModel) or dataclasses.is_dataclass(annotation)
        )
        return TypeAdapter(annotation) if is_model else None

    def check_options(self, options: Mapping[str, Any]) -> None:
        for name in options:
            if name not in self._options and not self._takes_any_option:
                raise InputError(f"the workflow '{self.name}' has no option '{name}'.{suggest(name, self._options)}")
        for name, parameter in self._options.items():
            if parameter.default is parameter.empty and name not in options:
                raise InputError(f"the workflow '{self.name}' needs the option '{name}'.")

    def checked_row(self, row: Any) -> Any:
        """The row as the type that the function declares. Raises InputError."""
        try:
            return self._row_type.validate_python(row) if self._row_type else row
        except ValidationError as error:
            raise InputError(f"the row does not suit the workflow '{self.name}': {explain(error, ())}") from None

    async def __call__(self, run: Run, row: Any, options: Mapping[str, Any] | None) -> Any:
        try:
            row = self.checked_row(row)
        except InputError as error:
            raise RowError(str(error), kind="input") from None
        return await self.function(run, row, **(options or {}))


_WORKFLOWS: dict[str, UserWorkflow] = {}


def user_workflows() -> Mapping[str, UserWorkflow]:
    return _WORKFLOWS


def _without_answers(value: Any) -> Any:
    """An answer stands for its data, or else its text. The rest of it, such as the raw reply, is not a result."""
    if isinstance(value, Answer):
        return value.content if value.data is None else value.data
    if type(value) in (list, tuple):
        return type(value)(map(_without_answers, value))
    if type(value) is dict:
        return {key: _without_answers(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(value, field.name, _without_answers(getattr(value, field.name)))
    return value


def as_result(value: Any) -> WorkflowResult:
    """A function's text is the output. An answer gives its text and data, and anything else is the data."""
    if isinstance(value, WorkflowResult):
        return value
    if isinstance(value, Answer):
        return WorkflowResult(output_of(value.content, value.data), value.data, response_usage=value.usage)
    value = _without_answers(value)
    return WorkflowResult(value) if isinstance(value, str) else WorkflowResult(as_text(value), value)


def _register(name: str, function: Callable[..., Awaitable[Any]]) -> None:
    if name in BUILT_IN or name == "graph" or name.startswith("fanfold."):
        raise InputError(
            f"'{name}' is the name of a built-in workflow. Use @fanfold.workflow(name=...) to choose another."
        )
    user = _WORKFLOWS[name] = UserWorkflow(name, function)

    async def in_a_map(run: Run, row: Any, options: Mapping[str, Any] | None) -> Any:
        return _without_answers(await user(run, row, options))

    registry.register(name, in_a_map)


@overload
def workflow(function: Function, /) -> Function: ...
@overload
def workflow(*, name: str | None = None) -> Callable[[Function], Function]: ...
def workflow(function: Function | None = None, /, *, name: str | None = None) -> Any:
    """Register `async def f(run, row, **options)` as a workflow, under its own name unless another is given.

    It can then be named in a job file and in `run.map`, or be run with `run_workflow`. It is run again to continue a
    row, so all that costs money or may differ between runs must go through `run.query`, `run.map` or `run.step`.
    """

    def register(function: Function) -> Function:
        _register(name or function.__name__, function)
        # This is how `run.map` and `run.call` know the function itself, as well as its name.
        vars(function)["workflow_name"] = name or function.__name__
        return function

    return register(function) if function else register
