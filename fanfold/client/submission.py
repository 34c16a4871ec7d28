"""Submitting a job: its rows are checked and staged, and nothing runs until it is sealed in one write."""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Iterable, Iterator, Sequence

from fanfold.client.budget import budget_notes, check_priced
from fanfold.client.options import RunOptions
from fanfold.core import codec
from fanfold.core.errors import InputError, StoreError
from fanfold.core.settings import Settings
from fanfold.documents.read.rows import Row
from fanfold.documents.write.output import check_carry
from fanfold.drivers.providers import open_driver
from fanfold.engine.host.plan import Plan
from fanfold.jobs import Job
from fanfold.store.interface import Store

_PAGE_ROWS, _PAGE_BYTES = 2000, 2 * 2**20
# Redis's bookkeeping for a row, its usage, and an answer of a few hundred characters.
_BYTES_PER_ROW = 700


def _no_batches(name: str) -> InputError:
    return InputError(f"--batch needs OpenAI's or Anthropic's Batch API, which {name} is not known to have.")


class Submission:
    """Call `open`, `put` each of `pages`, then `seal`; or `abandon`. Only `pages` reads the input."""

    def __init__(
        self,
        store: Store,
        settings: Settings,
        job: Job,
        rows: Iterable[Row] | None,
        options: RunOptions,
        *,
        confined: bool = False,
        distinct: str = "",
    ) -> None:
        """With no `rows` the job runs once. Submissions that differ in `distinct` never share a job."""
        self.id = secrets.token_hex(6)
        self.job = job
        self.options = options
        self.total = 0
        self.carry: Sequence[str] = ()
        """Columns that the results will copy from the input. The first row must have them."""
        self.cache_scope = ""
        self.notes: list[str] = []
        """Sentences for the user."""
        self._store = store
        self._settings = settings
        self._rows = rows
        self._confined = confined
        self.plan = Plan(
            "fanfold.row",
            "fanfold.finish" if job.has_reduce else "",
            job.spec,
            dict(job.models),
            dict(job.query),
            job.attempts,
            options.batch,
            list(job.model_names),
        )
        self._distinct = distinct
        self._rows_hash = hashlib.sha256()
        self._room: int | None = None
        self._bytes = 0

    def _check_models(self) -> None:
        settings = self._settings
        names = [name for name in self.job.model_names if name not in self.job.live_drivers]
        if not self._store.on_cluster:
            # On a cluster the keys and providers are the workers' affair, and a job that lacks one pauses.
            for name in names:
                if open_driver(name, settings).batches is None and self.options.batch:
                    raise _no_batches(name)
        if self.options.batch:
            for name in self.job.model_names:
                if name == "echo" or (name.startswith("local/") and "local" not in settings.providers):
                    raise _no_batches(name)
            self.notes.append("The job goes through the provider's Batch API. Each round of queries may take a day.")
        if self.options.budget is not None:
            check_priced(names, settings)
            self.notes += budget_notes(self.plan, {})

    async def open(self) -> None:
        self._check_models()
        self.notes += await self._store.warnings()
        self._room = await self._store.room()
        await self._store.create_job(self.id, self.job.name, self.plan.encode())

    def pages(self) -> Iterator[list[bytes]]:
        page: list[bytes] = []
        size = 0
        for row in (None,) if self._rows is None else self._rows:
            self.job.check_row(row)
            if row and not (self.total or page):
                check_carry(self.carry, row)
            given = {"id": 0, "fields": None} if row is None else {"id": row.id, "fields": row.fields}
            try:
                page.append(codec.encode(given))
            except (TypeError, ValueError) as error:
                raise InputError(f"{row and row.origin}: {error}.") from error
            self._rows_hash.update(codec.digest(given).encode())
            size += len(page[-1])
            if len(page) == _PAGE_ROWS or size >= _PAGE_BYTES:
                yield page
                page, size = [], 0
        if page:
            yield page

    async def put(self, page: list[bytes]) -> None:
        first = self.total
        self.total += len(page)
        self._bytes += sum(map(len, page)) + _BYTES_PER_ROW * len(page)
        if self._room is not None and self._bytes > self._room:
            # The rest is only measured, so that the refusal can give the job's size.
            await self._store.delete_job(self.id)
        elif not await self._store.put_rows(self.id, first, page):
            self._room = await self._store.room()
            if self._room is None or self._room > self._bytes:
                raise StoreError("The store lost the job while its rows were being staged. Submit it again.")

    async def seal(self) -> str:
        """The job's id: this submission's own, or that of an unfinished job with the same content."""
        if self._room is not None and self._bytes > self._room:
            raise InputError(
                f"The job's {self.total:,} rows need about {self._bytes / 2**20:,.1f} MB of Redis's memory, and "
                f"{self._room / 2**20:,.1f} MB can be spared. Raise maxmemory, delete old jobs, or split the input."
            )
        controls = self.options.for_new_job(
            on_cluster=self._store.on_cluster, confined=self._confined, cache_scope=self.cache_scope
        )
        fingerprint = codec.digest([self.plan, self._confined, self._distinct, self._rows_hash.digest()])
        job_id = await self._store.seal_job(self.id, fingerprint, self.total, *controls)
        if not job_id:
            raise StoreError("The store lost the job while its rows were being staged. Submit it again.")
        if job_id != self.id:
            await self.abandon()
        return job_id

    async def abandon(self) -> None:
        await self._store.delete_job(self.id)
