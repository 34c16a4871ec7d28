"""What a schedule is to run, and when: the same keys from a command, a file or Python."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_camel

from fanfold.client.draft import Draft
from fanfold.client.errand import Errand
from fanfold.client.inputs import Files
from fanfold.core.errors import InputError
from fanfold.core.options import Destination, JobOptions, split_names
from fanfold.core.settings import Settings
from fanfold.documents import databases
from fanfold.documents.files import STANDARD_INPUT, is_pattern
from fanfold.documents.remote import is_url
from fanfold.graph.secrets import STAND_IN
from fanfold.schedules.timing import Timing


def _paths(value: Any) -> Any:
    return split_names([value] if isinstance(value, str) else value)


def _key(name: str) -> str:
    """As its flag, in camelCase."""
    return {"values": "set", "id_column": "id"}.get(name) or to_camel(name)


def _text(value: Any) -> Any:
    """`every: 60` is then refused for its missing unit, not for its type."""
    return str(value) if isinstance(value, int | float) else value


class Definition(Destination, JobOptions):
    # `parse` refuses unknown keys. Those that a later version has stored are kept.
    model_config = ConfigDict(extra="allow", alias_generator=_key, populate_by_name=True)

    job: str
    """A job file, which is read for each run."""
    input: Annotated[list[str], BeforeValidator(_paths)] = Field(default=[])
    cron: str | None = None
    every: Annotated[str | None, BeforeValidator(_text)] = None
    timezone: str = "UTC"
    overlap: bool = False
    catch_up: bool = True
    only_new: bool = False
    from_now: bool = False
    paused: bool = False
    cache: bool = False
    keep: Annotated[list[str], BeforeValidator(split_names)] = Field(default=[])
    folder: str = ""
    """What relative paths start from, wherever the scheduler runs."""

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Definition:
        definition = cls.parse(given)
        definition = definition.changed(only_new=definition.only_new or definition.from_now)
        definition._check()
        return definition

    def _check(self) -> None:
        _ = self.timing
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
    def remembers_rows(self) -> bool:
        """A run that a budget cuts short leaves the rest to the next, which must know what that is."""
        return bool(self.input) and (self.only_new or self.budget is not None)

    def locate(self, path: str) -> str:
        # Not pathlib, which drops the final slash that marks an output folder.
        if is_url(path):
            return databases.located(path, self.folder or ".")
        return os.path.join(self.folder, os.path.expanduser(path))  # noqa: PTH111, PTH118

    def draft(self, settings: Settings, errand: Errand) -> Draft:
        """The job and its rows as they are now. With `only_new`, the limit is left to whoever picks the new ones."""
        # Ids are then the paths as they were typed, as `fanfold run` gives them.
        are_relative = all(is_url(path) or not path.startswith(("/", "~")) for path in self.input)
        files = Files([self._locate_input(path) for path in self.input], Path(self.folder) if are_relative else None)
        options = self.changed(limit=None) if self.only_new else self
        draft = Draft(Path(self.locate(self.job)), files, options, settings, reader=errand.run)
        if STAND_IN.search(repr(draft.job.spec.get("inject"))):
            raise InputError(
                "--set gives the graph a key or a base URL, and a schedule's values are stored. "
                "Name a provider in fanfold.toml instead."
            )
        draft.rows = draft.rows and errand.watch(draft.rows)
        return draft

    def _locate_input(self, path: str) -> str:
        located = self.locate(path)
        if located.startswith(self.folder) and is_pattern(located) and is_pattern(located[len(self.folder) :]):
            return glob.escape(self.folder) + located[len(self.folder) :]
        return located


def check_name(name: object) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"\w[\w.-]{0,63}", name)):
        raise InputError(f"A schedule's name is up to 64 letters, digits, '_', '.' and '-', so {name!r} cannot be one.")
