"""The flags that several commands share. Those of a job's options are made from their models."""

import functools
import inspect
import itertools
import json
import typing
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

from pydantic.fields import FieldInfo
from typer import Argument, Context, Option

from fanfold.cli.console import say
from fanfold.core.errors import InputError
from fanfold.core.options import Options, flag_of

JobFile = Annotated[Path, Argument(metavar="JOB", help="A job file or GraphAI graph, in YAML or JSON.")]
Inputs = Annotated[
    list[str] | None,
    Argument(
        metavar="[INPUT]...", help="Files, folders, globs, s3:// URLs, a database's URL#TABLE, or - for standard input."
    ),
]
JobId = Annotated[str, Argument(metavar="ID", help="The job's id.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON, alone, on standard output.")]


def files_of_values(context: Context) -> list[str]:
    """Those that --set NAME=@FILE has named, which no output may overwrite."""
    texts = (assignment.partition("=")[2] for assignment in context.params["values"] or ())
    return [text[1:] for text in texts if text.startswith("@")]


def named_values(flag: str, assignments: Iterable[str]) -> dict[str, Any]:
    values = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not (name.strip() and equals):
            raise InputError(f"{flag} {assignment}: write it as NAME=VALUE.")
        values[name.strip()] = _file_value(Path(text[1:])) if text.startswith("@") else _typed_value(flag, name, text)
    return values


def _typed_value(flag: str, name: str, text: str) -> Any:
    """JSON, or else plain text. Text that JSON would change, such as the version 3.10, stays text."""
    try:
        value = json.loads(text, parse_constant=str)
    except ValueError as error:
        if text.lstrip().startswith(("{", "[")):
            raise InputError(f'{flag} {name}: not valid JSON ({error}). To mean text, put it in "quotes".') from error
        return text
    return text if isinstance(value, float) and text.strip() != repr(value) else value


def _file_value(path: Path) -> Any:
    from fanfold.core.datafile import load_data, load_text

    if path.suffix.lower() in (".json", ".yaml", ".yml"):
        return load_data(path)
    if not (text := load_text(path)).strip():
        raise InputError(f"{path} is empty. To mean no text, write NAME= with nothing after it.")
    return text


def _parameter(name: str, declared: FieldInfo) -> inspect.Parameter:
    flag = flag_of(name, declared)
    kind: Any = next((each for each in (bool, int, float) if declared.annotation in (each, each | None)), str)
    spelling = f"{flag.name}/--no-{flag.name[2:]}" if kind is bool and declared.default is None else flag.name
    option = Option(spelling, metavar=flag.placeholder or None, help=declared.description)
    # Every value is collected, so that one which is given twice does not vanish in silence.
    annotation = Annotated[(bool if kind is bool else list[kind]) | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _value(name: str, declared: FieldInfo, given: Any) -> Any:
    flag = flag_of(name, declared)
    if not isinstance(given, list):
        return given
    if flag.repeats:
        return named_values(flag.name, given) if typing.get_origin(declared.annotation) is dict else given
    if len(set(given)) > 1:
        say(f"Warning: {flag.name} is given {len(given)} times, and only the last counts.")
    return given[-1]


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show each parameter whose type is a model of options as that model's flags."""
    hints = typing.get_type_hints(command, include_extras=True)
    groups = {name: hint for name, hint in hints.items() if isinstance(hint, type) and issubclass(hint, Options)}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if name in groups:
            parameters += itertools.starmap(_parameter, groups[name].model_fields.items())
        else:
            parameters.append(parameter.replace(annotation=hints[name]))

    @functools.wraps(command)
    def regrouped(**given: Any) -> None:
        for name, group in groups.items():
            values = {key: _value(key, declared, given.pop(key)) for key, declared in group.model_fields.items()}
            given[name] = group.parse(values, as_flags=True)
        command(**given)

    vars(regrouped).pop("__wrapped__")
    vars(regrouped)["__signature__"] = inspect.Signature(parameters)
    regrouped.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return regrouped
