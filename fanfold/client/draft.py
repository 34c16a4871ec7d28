"""A job with its input and options, checked as far as that can be done without a store."""

from __future__ import annotations

import functools
import hashlib
import re
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fanfold.client.budget import budget_notes, check_priced
from fanfold.client.destination import check_destination, check_group_names, check_without_answers
from fanfold.client.duplicates import Duplicates
from fanfold.client.inputs import Files, open_rows
from fanfold.client.results import KEEP_AFTER_REDUCE
from fanfold.core import codec
from fanfold.core.errors import InputError
from fanfold.core.options import Destination, JobOptions, Overrides
from fanfold.core.settings import Settings
from fanfold.documents.databases import is_database
from fanfold.documents.read.rows import InputRow, ReadReport
from fanfold.documents.write.output import check_carry, check_names
from fanfold.drivers.providers import open_driver
from fanfold.engine.host.plan import Plan
from fanfold.jobs import load_job
from fanfold.jobs.job import Job
from fanfold.steps.outline import first_asking, steps_of

JobSource = str | Path | Mapping[str, Any] | Callable[..., Any]
Reader = Callable[[Callable[[], Any]], Awaitable[Any]]
"""Calls a function that reads the input, on whichever thread may do that."""

_PAGE_ROWS, _PAGE_BYTES = 2000, 2 * 2**20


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
        returns: Any = None,
        confined: bool = False,
        reader: Reader = read_here,
    ) -> None:
        """With no `rows` the job runs once. A `confined` job may name no path of this machine."""
        # A Path has made one slash of the two.
        if isinstance(source, str | Path) and is_database(re.sub(":/+", "://", str(source), count=1)):
            raise InputError("A database is an input, not a job file. Give the job file (YAML or JSON) first.")
        self.id = secrets.token_hex(6)
        self.options, self.settings, self.confined, self.reader = options, settings, confined, reader
        self._source, self._given_rows, self._returns = source, rows, returns
        self._on_cluster = bool(settings.redis_url)
        self.job = self._load(options)
        if options.batch and any("cascade" in step for step in steps_of(self.job.spec)):
            raise InputError(
                "`cascade` cannot be used with --batch: its sample goes in many rounds, each of which could take a "
                "day. Leave one of them out."
            )
        self.name = self.job.name
        self.plan = self._plan(self.job)
        self.report = ReadReport(list(self.job.notes))
        self.rows: Iterable[InputRow] | None = open_rows(
            rows, options, self.report, on_cluster=self._on_cluster, confined=confined
        )
        if isinstance(source, str | Path):
            self.report.inputs += [str(source), *self.job.included]
        self._keep: Sequence[str] | None = None
        self.distinct = ""
        """Drafts that differ in this never share a job."""
        self.cache_scope = ""
        self.total = 0
        self._places: list[int] | None = [] if hasattr(rows, "itertuples") else None
        self._rows_hash = hashlib.sha256()

    def _load(self, options: JobOptions) -> Job:
        return load_job(
            self._source,
            settings=self.settings,
            on_cluster=self._on_cluster,
            confined=self.confined,
            returns=self._returns,
            **options.given(Overrides),
        )

    def plan_with(self, **overrides: Any) -> Plan:
        """Raises InputError if the job cannot take them."""
        return self._plan(self._load(self.options.changed(**overrides)))

    def _plan(self, job: Job) -> Plan:
        return Plan(
            "fanfold.row",
            "fanfold.finish" if job.has_reduce or job.has_stages else "",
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

    @property
    def index(self) -> Any:
        """Once the rows are read: their labels, if they came from a pandas frame."""
        return None if self._places is None else self._given_rows.index[self._places]

    def again(self, **changes: Any) -> Draft:
        """The same job and input, with other options."""
        rows = self._given_rows
        if isinstance(rows, Iterator) or (isinstance(rows, Files) and "-" in rows.paths):
            given = "standard input" if isinstance(rows, Files) else "an iterator"
            raise InputError(f"--sample reads the input twice, which {given} does not allow. Give a file or a list.")
        options = self.options.changed(**changes)
        return Draft(
            self._source,
            rows,
            options,
            self.settings,
            returns=self._returns,
            confined=self.confined,
            reader=self.reader,
        )

    def write_to(self, output: Destination) -> None:
        """Refuse, now or as the rows are read, what would keep the results from being written there."""
        if output.reduce_out and not self.job.has_reduce:
            raise InputError("--reduce-out: the job has no `reduce` step at its end.")
        if output.keep and not self.job.has_input_at_end:
            raise InputError(KEEP_AFTER_REDUCE)
        check_destination(output, self.report, has_reduce=self.job.has_reduce)
        if output.out and not self.job.has_input_at_end:
            check_group_names(output.out, self.job.may_add)
        elif output.out:
            check_names(output.out, self.report, self.job.may_add, one_record_a_row=self.job.is_one_a_row)
        if not self.job.adds_fields:
            self.report.notes += check_without_answers(output)
        self._keep = output.keep

    def check_models(self, has_batches: dict[str, bool]) -> list[str]:
        """Refuse models that cannot run the job as its options ask. Gives notes.

        `has_batches` remembers the models that were opened, which takes longer than all the rest of a small job.
        """
        settings, notes = self.settings, []
        names = [name for name in self.job.model_names if name not in self.job.live_drivers]
        # On a cluster the keys and providers are the workers' affair, and a job that lacks one pauses.
        for name in () if self._on_cluster else names:
            if name not in has_batches:
                has_batches[name] = open_driver(name, settings).batches is not None
            if self.options.batch and not has_batches[name]:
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

    def check_providers(self) -> list[str]:
        """Refuse a model that could not be opened even with a key. On a cluster that is a note: workers may differ."""
        notes = []
        for name in [name for name in self.job.model_names if name not in self.job.live_drivers]:
            try:
                open_driver(name, self.settings, api_key="never-sent")
            except InputError as error:
                if not self._on_cluster:
                    raise
                notes.append(f"Warning: the job will pause, unless the workers can run {name}. Here: {error}")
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
        is_decided = self.options.dedupe is not None or "dedupe" in first_asking(self.job.spec)
        duplicates, compared = Duplicates(), None if is_decided else self.job.compared
        for row in (None,) if self.rows is None else self.rows:
            self.job.check_row(row)
            if row and not self.total:
                check_carry(self._keep, row)
                self._note_unsent(row)
            if row and self._places is not None:
                self._places.append(row.place)
            given = {"id": 0, "fields": None} if row is None else {"id": row.id, "fields": row.fields}
            try:
                stored = codec.encode(given)
            except (TypeError, ValueError) as error:
                raise InputError(f"{row and row.origin}: {error}.") from error
            self._rows_hash.update(codec.digest(given).encode())
            if row and compared:
                duplicates.add(compared(row.id, row.fields))
            self.total += 1
            yield stored
        self.report.notes += self.job.conclude_rows() + duplicates.advice()

    def _note_unsent(self, row: InputRow) -> None:
        id_column = (self.options.id_column or "id").strip().casefold()
        if unsent := [name for name in self.job.unsent(row) if name.strip().casefold() != id_column]:
            listed = ", ".join(unsent[:20]) + ", ..." * (len(unsent) > 20)
            self.report.notes.append(
                f"Only the column `text` is sent to the model, and not: {listed}. "
                f"To send more, name each in the prompt, as ${{:row.text}} and ${{:row.{unsent[0]}}}."
            )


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
