"""A job's options, and the controls in which the store keeps those that may change.

An option is declared here alone. Its flag, its Python argument, its key in a request's body and its key in a schedule
all follow from its field.
"""

from __future__ import annotations

import dataclasses
import io
import numbers
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from fanfold.core import codec
from fanfold.core.errors import InputError, suggest

_WORDING = {
    "bool_type": "this must be a boolean, True or False",
    "int_type": "this must be a whole number",
    "float_type": "this must be a number",
    "greater_than": "this must be more than zero",
    "greater_than_equal": "this must be at least {ge:,g}",
    "less_than": "this must be under {lt:,.0f}",
    "less_than_equal": "this must be at most {le:,.0f}",
    "too_short": "this must list at least one",
}


@dataclass(frozen=True)
class Flag:
    """How an option is typed in a command."""

    placeholder: str = ""
    name: str = ""
    """If it is not the field's."""
    repeats: bool = False
    """It is given once for each element."""


def flag_of(name: str, declared: FieldInfo) -> Flag:
    flag = next((each for each in declared.metadata if isinstance(each, Flag)), Flag())
    return dataclasses.replace(flag, name=flag.name or f"--{name.replace('_', '-')}")


def split_names(value: Any) -> Any:
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return [_plain(each) for each in value] if isinstance(value, Iterable) and not isinstance(value, dict) else value


def _plain(value: Any) -> Any:
    """What Python programs hold in place of a text, a whole number or a dict."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, numbers.Integral) and not isinstance(value, int):
        return int(value)
    return dict(value) if isinstance(value, Mapping) else value


def _known_encoding(name: str | None) -> str | None:
    try:
        io.TextIOWrapper(io.BytesIO(), name or "utf-8")
    except (LookupError, ValueError):
        raise ValueError(f"'{name}' is unknown. Try utf-8, utf-16 or cp1252") from None
    return name


class Options(BaseModel):
    """None leaves an option at its default, or as it is in a job that is continued."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)

    @classmethod
    def parse(cls, given: Mapping[str, Any], *, as_flags: bool = False, as_texts: bool = False) -> Self:
        """Raises InputError. A key whose value is None counts as not given. `as_texts` is for the values of a form."""
        fields = cls.model_fields
        known = [each.alias or name for name, each in fields.items()]
        for key in given:
            if key not in known and not (cls.model_config.get("populate_by_name") and key in fields):
                raise InputError(f"unknown key '{key}'.{suggest(str(key), known)}")
        try:
            values = {key: _plain(value) for key, value in given.items() if value is not None}
            return cls.model_validate(values, strict=False if as_texts else None)
        except ValidationError as error:
            causes: dict[str, str] = {}
            for problem in error.errors():
                # Values are left out, since one may be a key.
                key = str(problem["loc"][0])
                wording = _WORDING.get(problem["type"], "").format_map(problem.get("ctx", {}))
                name = flag_of(key, fields[key]).name if as_flags and key in fields else key
                causes.setdefault(name, wording or problem["msg"].removeprefix("Value error, "))
            raise InputError(" ".join(f"{name}: {cause}." for name, cause in causes.items())) from None

    def given(self, group: type[Options] | None = None) -> dict[str, Any]:
        """The options that are not at their defaults, as arguments: all of them, or those of one group."""
        return {
            name: value
            for name, declared in (group or type(self)).model_fields.items()
            if (value := getattr(self, name)) != declared.default
        }

    def changed(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Overrides(Options):
    """What is laid over the job file. Each is an argument of `load_job`, and so part of the job's identity."""

    model: Annotated[str | None, Flag("PROVIDER/NAME")] = Field(
        default=None, description="The model, or echo, in place of every model that the job names."
    )
    values: Annotated[dict[str, Any], Flag("NAME=JSON|@FILE", "--set", repeats=True)] = Field(
        default={}, description="Set a named value or static node."
    )
    dedupe: bool | None = Field(default=None, description="Pay once for rows whose requests are equal.")
    pack: Annotated[int | None, Flag("N")] = Field(
        default=None, ge=1, le=100, description="Put up to N rows in one prompt. Check the accuracy on a sample first."
    )


class RowOptions(Options):
    """Which rows are read, and how. `ids`, `sample` and `limit` apply in that order."""

    id_column: Annotated[str | None, Flag("COLUMN", "--id")] = Field(
        default=None, description="The column that holds ids."
    )
    limit: Annotated[int | None, Flag("N")] = Field(default=None, ge=1, le=2**53, description="Take the first N rows.")
    sample: Annotated[int | None, Flag("N")] = Field(
        default=None, ge=1, le=2**53, description="Take N rows at random, the same each time."
    )
    ids: Annotated[list[str | int] | None, BeforeValidator(split_names), Flag("A,B")] = Field(
        default=None, min_length=1, description="Take the rows with these ids."
    )
    encoding: Annotated[str | None, AfterValidator(_known_encoding), Flag("NAME")] = Field(
        default=None, description="The input's encoding, if not UTF-8."
    )
    sheet: Annotated[str | None, Flag("NAME")] = Field(default=None, description="The sheet of a workbook.")
    sql: Annotated[str | None, Flag("QUERY")] = Field(
        default=None, description="A query to read from INPUT's database."
    )


class Limits(Options):
    """What can be changed until a job ends. One that has the name of a control sets that control."""

    concurrency: Annotated[int | None, Flag("N")] = Field(
        default=None, ge=1, le=100_000, description="Queries in flight: by default 64 embedded, uncapped on a cluster."
    )
    rpm: Annotated[float | None, Flag("N")] = Field(
        default=None, gt=0, allow_inf_nan=False, description="Requests a minute, across all workers."
    )
    tpm: Annotated[float | None, Flag("N")] = Field(
        default=None, gt=0, allow_inf_nan=False, description="Tokens a minute, across all workers."
    )
    budget: Annotated[float | None, Flag("USD")] = Field(
        default=None, gt=0, lt=9_000_000, description="A hard cap on the job's total cost, in US dollars."
    )
    priority: Annotated[int | None, Flag("N")] = Field(
        default=None, ge=-10, le=10, description="From -10 to 10. Each step doubles the job's share of the workers."
    )
    max_failure_rate: Annotated[float | None, Flag("SHARE")] = Field(
        default=None, ge=0, le=1, description="Pause if more of the last 100 rows fail. Default 0.5; 1 never pauses."
    )
    cache: bool | None = Field(
        default=None, description="Reuse and keep the good answers of other jobs. On by default."
    )


class Changes(Limits):
    """What `resume` and `retry` take."""

    model: Annotated[str | None, Flag("PROVIDER/NAME")] = Field(
        default=None, description="Ask this model for the answers that are still missing."
    )


class JobOptions(Limits, RowOptions, Overrides):
    """All that can be said when a job is submitted."""

    batch: bool = Field(default=False, description="Use the provider's Batch API: half the price, up to a day a round.")


class Destination(Options):
    """Where a command or a schedule writes a job's results."""

    out: Annotated[str | None, Flag("FILE")] = Field(
        default=None,
        description="Write the results: .jsonl, .csv, .xlsx, .parquet, a folder/, out/{id}.md or URL#TABLE.",
    )
    keep: Annotated[list[str] | None, BeforeValidator(split_names), Flag("A,B")] = Field(
        default=None, description="Copy these columns of the input into the results, or * for all."
    )
    reduce_out: Annotated[str | None, Flag("FILE")] = Field(
        default=None,
        description="Write the reduce step's answer. A table or a folder/ gets a line or a file for each group.",
    )


@dataclass(frozen=True)
class Controls:
    concurrency: int | None = None
    rpm: float | None = None
    tpm: float | None = None
    priority: int = 0
    cache: bool = True
    cache_scope: str = ""
    """Only jobs of the same scope share cached answers."""
    confined: bool = False
    query: dict[str, Any] = field(default_factory=dict)
    """Options given to `retry`, which win over all others."""
    model: str | None = None
    """Given to `resume` or `retry`, in place of every model that the job names."""
    unknown: dict[str, Any] = field(default_factory=dict)
    """What a later version of fanfold stored, which goes back as it came."""

    def under(self, limits: Limits) -> Controls:
        given = limits.given(Changes if isinstance(limits, Changes) else Limits)
        return dataclasses.replace(self, **{name: given[name] for name in given.keys() & _DEFAULT_CONTROLS.keys()})

    def encode(self) -> bytes:
        # Defaults are left out, so that an earlier version meets a new control only in a job that uses it.
        own = {name: value for name, default in _DEFAULT_CONTROLS.items() if (value := getattr(self, name)) != default}
        return codec.encode(self.unknown | own)

    @classmethod
    def decode(cls, stored: bytes) -> Self:
        found = codec.decode(stored)
        return cls(**{name: found.pop(name) for name in found.keys() & _DEFAULT_CONTROLS.keys()}, unknown=found)


_DEFAULT_CONTROLS = {name: default for name, default in vars(Controls()).items() if name != "unknown"}
