"""What a schedule is to run, and when: the same keys from a command, a file or Python."""

from __future__ import annotations

import dataclasses
import glob
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from fanfold.client.options import RunOptions
from fanfold.core.errors import InputError, explain
from fanfold.core.settings import Settings
from fanfold.documents import databases
from fanfold.documents.files import STANDARD_INPUT, is_pattern
from fanfold.documents.read.rows import ReadOptions, ReadReport, Row, read_rows
from fanfold.documents.remote import is_url
from fanfold.graph.secrets import STAND_IN
from fanfold.jobs import Job, load_job
from fanfold.schedules.timing import Timing


def _paths(value: Any) -> Any:
    listed = [value] if isinstance(value, str | Path) else value
    return [_path(each) for each in listed] if isinstance(listed, list | tuple) else listed


def _path(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value


def _names(value: Any) -> Any:
    return [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value


def _text(value: Any) -> Any:
    """`every: 60` is then refused for its missing unit, not for its type."""
    return str(value) if isinstance(value, int | float) else value


class Definition(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, alias_generator=to_camel, populate_by_name=True)

    job: Annotated[str, BeforeValidator(_path)]
    """A job file, which is read for each run."""
    input: Annotated[list[str], BeforeValidator(_paths)] = Field(default_factory=list)
    cron: str | None = None
    every: Annotated[str | None, BeforeValidator(_text)] = None
    timezone: str = "UTC"
    overlap: bool = False
    catch_up: bool = True
    only_new: bool = False
    from_now: bool = False
    paused: bool = False

    model: str | None = None
    values: dict[str, Any] = Field(default_factory=dict, alias="set")
    id_column: str | None = Field(default=None, alias="id")
    limit: int | None = None
    sample: int | None = None
    ids: Annotated[list[str | int] | None, BeforeValidator(_names)] = None
    encoding: str | None = None
    sheet: str | None = None

    concurrency: int | None = None
    rpm: float | None = None
    tpm: float | None = None
    budget: float | None = None
    priority: int | None = None
    max_failure_rate: float | None = None
    cache: bool = False
    batch: bool = False

    out: Annotated[str | None, BeforeValidator(_path)] = None
    keep: Annotated[list[str], BeforeValidator(_names)] = Field(default_factory=list)
    reduce_out: Annotated[str | None, BeforeValidator(_path)] = None

    folder: Annotated[str, BeforeValidator(_path)] = ""
    """What relative paths start from, wherever the scheduler runs."""

    @staticmethod
    def parse(given: Mapping[str, Any]) -> Definition:
        """A key whose value is None counts as not given."""
        try:
            definition = Definition.model_validate({key: value for key, value in given.items() if value is not None})
        except ValidationError as error:
            known = [field.alias or name for name, field in Definition.model_fields.items()]
            raise InputError(explain(error, known)) from None
        definition = definition.model_copy(update={"only_new": definition.only_new or definition.from_now})
        definition._check()
        return definition

    def _check(self) -> None:
        _ = self.timing, self.run_options, self._read_options(self.limit)
        paths = [path for path in (self.job, *self.input, self.out, self.reduce_out) if path is not None]
        if any(path in (STANDARD_INPUT, "/dev/stdin", "/dev/stdout") or not path or "\0" in path for path in paths):
            raise InputError("A schedule needs real paths: nobody is there to feed it or to read what it prints.")
        for path in paths:
            if (shown := databases.without_password(path)) != path:
                raise InputError(f"{shown}: leave the password out of a schedule's URL. {databases.NO_STORED_PASSWORD}")
        if self.only_new and not self.input:
            raise InputError("--only-new chooses among the rows of an INPUT, and there is none.")
        if self.only_new and self.overlap:
            raise InputError("--only-new cannot go with --overlap: two runs would pay for the same rows.")

    @property
    def timing(self) -> Timing:
        return Timing.parse(self.cron, self.every, self.timezone)

    @property
    def run_options(self) -> RunOptions:
        return RunOptions(**{field.name: getattr(self, field.name) for field in dataclasses.fields(RunOptions)})

    @property
    def remembers_rows(self) -> bool:
        """A run that a budget cuts short leaves the rest to the next, which must know what that is."""
        return bool(self.input) and (self.only_new or self.budget is not None)

    def locate(self, path: str) -> str:
        # Not pathlib, which drops the final slash that marks an output folder.
        if is_url(path):
            return databases.located(path, self.folder or ".")
        return os.path.join(self.folder, os.path.expanduser(path))  # noqa: PTH111, PTH118

    def load(self, settings: Settings, *, on_cluster: bool) -> Job:
        path = Path(self.locate(self.job))
        job = load_job(path, settings=settings, model=self.model, values=self.values, on_cluster=on_cluster)
        if STAND_IN.search(repr(job.spec.get("inject"))):
            raise InputError(
                "--set gives the graph a key or a base URL, and a schedule's values are stored. "
                "Name a provider in fanfold.toml instead."
            )
        return job

    def read(self, report: ReadReport, *, on_cluster: bool) -> Iterator[Row] | None:
        """The rows as they are now. With `only_new`, the limit is left to whoever has picked out the new ones."""
        options = self._read_options(None if self.only_new else self.limit, extracts_here=not on_cluster)
        return read_rows([self._locate_input(path) for path in self.input], options, report) if self.input else None

    def _locate_input(self, path: str) -> str:
        located = self.locate(path)
        if located.startswith(self.folder) and is_pattern(located) and is_pattern(located[len(self.folder) :]):
            return glob.escape(self.folder) + located[len(self.folder) :]
        return located

    def _read_options(self, limit: int | None, *, extracts_here: bool = False) -> ReadOptions:
        # Ids are then the paths as they were typed, as `fanfold run` gives them.
        are_relative = all(is_url(path) or not path.startswith(("/", "~")) for path in self.input)
        root = Path(self.folder) if are_relative and self.input else None
        return ReadOptions(
            id_column=self.id_column,
            limit=limit,
            sample=self.sample,
            ids=self.ids,
            encoding=self.encoding,
            sheet=self.sheet,
            root=root,
            extracts_here=extracts_here,
        )


def check_name(name: object) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"\w[\w.-]{0,63}", name)):
        raise InputError(f"A schedule's name is up to 64 letters, digits, '_', '.' and '-', so {name!r} cannot be one.")
