"""The flags that several commands share, in groups."""

import dataclasses
import functools
import inspect
import json
import typing
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fanfold.core.errors import InputError

JobFile = Annotated[Path, Argument(metavar="JOB", help="A job file or GraphAI graph, in YAML or JSON.")]
Inputs = Annotated[
    list[str] | None,
    Argument(metavar="[INPUT]...", help="Files, folders, globs, s3:// URLs, or - for standard input."),
]
JobId = Annotated[str, Argument(metavar="ID", help="The job's id.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON, alone, on standard output.")]


@dataclass
class JobFlags:
    """What the job is."""

    model: Annotated[str | None, Option(metavar="PROVIDER/NAME", help="The model, or echo.")] = None
    values: Annotated[
        list[str] | None, Option("--set", metavar="NAME=JSON|@FILE", help="Set a named value or static node.")
    ] = None

    def inputs(self) -> dict[str, Any]:
        return named_values("--set", self.values or ())

    def files(self) -> list[str]:
        texts = (assignment.partition("=")[2] for assignment in self.values or ())
        return [text[1:] for text in texts if text.startswith("@")]


@dataclass
class RowFlags:
    """Which rows are read, and how."""

    id_column: Annotated[str | None, Option("--id", metavar="COLUMN", help="The column that holds ids.")] = None
    limit: Annotated[int | None, Option(metavar="N", help="Take the first N rows.")] = None
    sample: Annotated[int | None, Option(metavar="N", help="Take N rows at random, the same each time.")] = None
    ids: Annotated[str | None, Option(metavar="A,B", help="Take the rows with these ids.")] = None
    encoding: Annotated[str | None, Option(metavar="NAME", help="The input's encoding, if not UTF-8.")] = None
    sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet of an .xlsx input.")] = None

    def options(self) -> dict[str, Any]:
        return {**dataclasses.asdict(self), "ids": None if self.ids is None else names(self.ids)}


@dataclass
class LimitFlags:
    """How fast a job runs and how much it may spend. They can be changed until it ends."""

    concurrency: Annotated[
        int | None, Option(metavar="N", help="Queries in flight: by default 64 embedded, uncapped on a cluster.")
    ] = None
    rpm: Annotated[float | None, Option(metavar="N", help="Requests a minute, across all workers.")] = None
    tpm: Annotated[float | None, Option(metavar="N", help="Tokens a minute, across all workers.")] = None
    budget: Annotated[float | None, Option(metavar="USD", help="A hard cap on the job's total cost.")] = None
    priority: Annotated[
        int | None, Option(metavar="N", help="From -10 to 10. Each step doubles the job's share of the workers.")
    ] = None
    max_failure_rate: Annotated[
        float | None,
        Option(metavar="SHARE", help="Pause if more of the last 100 rows fail. Default 0.5; 1 never pauses."),
    ] = None
    cache: Annotated[
        bool | None, Option("--cache/--no-cache", help="Reuse and keep the good answers of other jobs. On by default.")
    ] = None

    def options(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


Batch = Annotated[bool, Option("--batch", help="Use the provider's Batch API: half the price, up to a day a round.")]


@dataclass
class OutputFlags:
    out: Annotated[
        str | None, Option(metavar="FILE", help="Write the results: .jsonl, .csv, .xlsx, .parquet, or a folder/.")
    ] = None
    keep: Annotated[
        str | None, Option(metavar="A,B", help="Copy these columns of the input into the results, or * for all.")
    ] = None
    reduce_out: Annotated[str | None, Option(metavar="FILE", help="Write the reduce step's answer.")] = None

    @property
    def columns(self) -> list[str]:
        return names(self.keep or "")


def names(listed: str) -> list[str]:
    return [name.strip() for name in listed.split(",") if name.strip()]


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


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show each keyword parameter whose type is a group above as that group's flags, which Typer cannot do itself."""
    hints = typing.get_type_hints(command, include_extras=True)
    groups = {name: hint for name, hint in hints.items() if isinstance(hint, type) and dataclasses.is_dataclass(hint)}
    parameters = []
    for name, parameter in inspect.signature(command).parameters.items():
        if name in groups:
            flags = inspect.signature(groups[name]).parameters.values()
            parameters += [flag.replace(kind=inspect.Parameter.KEYWORD_ONLY) for flag in flags]
        else:
            parameters.append(parameter.replace(annotation=hints[name]))

    @functools.wraps(command)
    def regrouped(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in dataclasses.fields(group)})
        command(**given)

    vars(regrouped).pop("__wrapped__")
    vars(regrouped)["__signature__"] = inspect.Signature(parameters)
    regrouped.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return regrouped
