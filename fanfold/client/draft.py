"""A job with its input and options, checked as far as that can be done without a store."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import os
import re
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fanfold.client.budget import budget_notes, check_priced
from fanfold.client.destination import check_destination
from fanfold.core import codec
from fanfold.core.errors import InputError
from fanfold.core.options import Destination, JobOptions, Overrides, RowOptions
from fanfold.core.settings import Settings
from fanfold.documents.databases import is_database, without_password
from fanfold.documents.read.rows import ReadOptions, ReadReport, Row, python_rows, read_rows
from fanfold.documents.write.output import check_carry, check_names
from fanfold.drivers.providers import open_driver
from fanfold.engine.host.plan import Plan
from fanfold.jobs import load_job

JobSource = str | Path | Mapping[str, Any]
Reader = Callable[[Callable[[], Any]], Awaitable[Any]]
"""Calls a function that reads the input, on whichever thread may do that."""

_PAGE_ROWS, _PAGE_BYTES = 2000, 2 * 2**20


@dataclasses.dataclass(frozen=True)
class Files:
    """Inputs as a command takes them: files, folders, globs and URLs."""

    paths: Sequence[str]
    root: Path | None = None
    """Ids and messages give paths relative to it."""


async def read_here(read: Callable[[], Any]) -> Any:
    return read()


class Draft:
    """Making one loads the job. Only `pages` reads the input, so the attributes can be changed until then."""

    def __init__(
        self,
        source: JobSource,
        rows: Any,
        options: JobOptions,
        settings: Settings,
        *,
        confined: bool = False,
        reader: Reader = read_here,
    ) -> None:
        """With no `rows` the job runs once. A `confined` job may name no path of this machine."""
        # A Path has made one slash of the two.
        if not isinstance(source, Mapping) and is_database(re.sub(":/+", "://", str(source), count=1)):
            raise InputError("A database is an input, not a job file. Give the job file (YAML or JSON) first.")
        self.id = secrets.token_hex(6)
        self.options, self.settings, self.confined, self.reader = options, settings, confined, reader
        self._source, self._given_rows = source, rows
        self._on_cluster = bool(settings.redis_url)
        self.job = load_job(
            source, settings=settings, on_cluster=self._on_cluster, confined=confined, **options.given(Overrides)
        )
        self.name = self.job.name
        self.plan = self._plan()
        self.report = ReadReport()
        self.rows = self._rows(rows)
        if not isinstance(source, Mapping):
            self.report.inputs += [str(source), *self.job.included]
        self._keep: Sequence[str] | None = None
        self.distinct = ""
        """Drafts that differ in this never share a job."""
        self.cache_scope = ""
        self.total = 0
        self._rows_hash = hashlib.sha256()

    def _plan(self) -> Plan:
        job = self.job
        return Plan(
            "fanfold.row",
            "fanfold.finish" if job.has_reduce else "",
            job.spec,
            dict(job.models),
            dict(job.query),
            job.attempts,
            self.options.batch,
            list(job.model_names),
        )

    @property
    def fingerprint(self) -> str:
        """Once the rows are read."""
        return codec.digest([self.plan, self.confined, self.distinct, self._rows_hash.digest()])

    def again(self, **changes: Any) -> Draft:
        """The same job and input, with other options."""
        rows = self._given_rows
        if isinstance(rows, Iterator) or (isinstance(rows, Files) and "-" in rows.paths):
            given = "standard input" if isinstance(rows, Files) else "an iterator"
            raise InputError(f"--sample reads the input twice, which {given} does not allow. Give a file or a list.")
        options = self.options.changed(**changes)
        return Draft(self._source, rows, options, self.settings, confined=self.confined, reader=self.reader)

    def write_to(self, output: Destination) -> None:
        """Refuse, now or as the rows are read, what would keep the results from being written there."""
        if output.reduce_out and not self.job.has_reduce:
            raise InputError("--reduce-out: the job has no `reduce` step.")
        check_destination(output, self.report)
        if output.out:
            check_names(output.out, self.report, self.job.may_add, one_record_a_row=True)
        self._keep = output.keep

    def check_models(self) -> list[str]:
        """Refuse models that cannot run the job as its options ask. Gives notes."""
        settings, notes = self.settings, []
        names = [name for name in self.job.model_names if name not in self.job.live_drivers]
        # On a cluster the keys and providers are the workers' affair, and a job that lacks one pauses.
        for name in () if self._on_cluster else names:
            if open_driver(name, settings).batches is None and self.options.batch:
                raise _no_batches(name)
        if self.options.batch:
            for name in self.job.model_names:
                if name == "echo" or (name.startswith("local/") and "local" not in settings.providers):
                    raise _no_batches(name)
            notes.append("The job goes through the provider's Batch API. Each round of queries may take a day.")
        if self.options.budget is not None:
            check_priced(names, settings)
            notes += budget_notes(self.plan, {})
        return notes

    async def pages(self) -> AsyncIterator[list[bytes]]:
        """The rows, checked and as they are stored. Take them all before acting on any: the last may raise."""
        read, is_last = functools.partial(_next_page, self._stored_rows()), False
        while not is_last:
            page, is_last = await self.reader(read)
            if page:
                yield page

    async def read_through(self) -> bytes:
        """Check every row. Gives the first as it would be stored, if there is one."""
        first = b""
        async for page in self.pages():
            first = first or page[0]
        return first

    def _stored_rows(self) -> Iterator[bytes]:
        for row in (None,) if self.rows is None else self.rows:
            self.job.check_row(row)
            if row and not self.total:
                check_carry(self._keep, row)
            given = {"id": 0, "fields": None} if row is None else {"id": row.id, "fields": row.fields}
            try:
                stored = codec.encode(given)
            except (TypeError, ValueError) as error:
                raise InputError(f"{row and row.origin}: {error}.") from error
            self._rows_hash.update(codec.digest(given).encode())
            self.total += 1
            yield stored

    def _rows(self, source: Any) -> Iterable[Row] | None:
        if isinstance(source, str | Path):
            source = Files([str(source)])
        elif isinstance(source, Sequence) and source and all(isinstance(each, Path) for each in source):
            source = Files([str(each) for each in source])
        elif isinstance(source, Sequence) and source and not self.confined and _names_a_file(source[0]):
            raise InputError(
                f"A list of strings is a list of texts, but {without_password(source[0])!r} names a file or table. "
                'To read it, give it alone, or give pathlib.Path objects. To send this as text, give {"text": ...}.'
            )
        root = source.root if isinstance(source, Files) else None
        options = ReadOptions(**self.options.given(RowOptions), root=root, extracts_here=not self._on_cluster)
        if isinstance(source, Files) and source.paths:
            return read_rows(source.paths, options, self.report)
        if options.sql is not None:
            raise InputError("--sql is read from a database, so INPUT must be one, such as sqlite:///shop.db.")
        return None if source is None or isinstance(source, Files) else python_rows(source, options)


def _next_page(rows: Iterator[bytes]) -> tuple[list[bytes], bool]:
    """Also whether it is the last, which saves a small job a second trip to the reader's thread."""
    page, size = [], 0
    for stored in rows:
        page.append(stored)
        size += len(stored)
        if len(page) == _PAGE_ROWS or size >= _PAGE_BYTES:
            return page, False
    return page, True


def _no_batches(name: str) -> InputError:
    return InputError(f"--batch needs OpenAI's or Anthropic's Batch API, which {name} is not known to have.")


def _names_a_file(item: Any) -> bool:
    if not isinstance(item, str) or len(item) >= 1000:
        return False
    return (is_database(item) and " " not in item) or (not set("./").isdisjoint(item) and os.path.exists(item))  # noqa: PTH110
