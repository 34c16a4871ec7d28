"""Submitting a job: its rows are checked and staged, and nothing runs until it is sealed in one write."""

from __future__ import annotations

import contextlib
from typing import Self

from fanfold.client.deployment import Deployment
from fanfold.client.draft import Draft
from fanfold.client.handle import ROOTS, AsyncJobHandle, limited
from fanfold.client.status import find_job
from fanfold.core import codec
from fanfold.core.errors import InputError, StoreError
from fanfold.core.options import Controls, Limits
from fanfold.engine.host.plan import EMBEDDED_CONCURRENCY
from fanfold.steps.outline import Outline
from fanfold.store.types import NO_BUDGET

DEFAULT_MAX_FAILURE_RATE = 0.5
_LOST = "The store lost the job while its rows were being staged. Submit it again."


async def start(client: Deployment, draft: Draft) -> AsyncJobHandle:
    async with Submission(client, draft) as submission:
        return await submission.seal()


class Submission:
    """Entering it stages the rows. Leaving it removes them, unless `seal` has made a job of them."""

    def __init__(self, client: Deployment, draft: Draft) -> None:
        self.draft = draft
        self._client = client
        self._store = client._store
        self._notes: list[str] = []
        self._is_started = False

    async def __aenter__(self) -> Self:
        self._notes = self.draft.check_models(self._client._has_batches) + await self._client.warnings()
        try:
            await self._stage()
        except BaseException:
            await self._abandon()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        if not self._is_started:
            await self._abandon()

    async def _stage(self) -> None:
        draft, store, size, room = self.draft, self._store, 0, None
        await store.create_job(draft.id, draft.name, draft.plan.encode())
        batched, sharing_steps = bool(draft.options.batch), Outline.of(draft.plan.shared).last_row_stage
        async for page in draft.pages():
            first = draft.total - len(page)
            size += store.memory_for(page, batched=batched, sharing_steps=sharing_steps)
            if not first:
                room = await self._client._room_for(size)
            if room is not None and size > room:
                # The rest is only measured, so that the refusal can give the job's size.
                await store.delete_job(draft.id)
            elif not await store.put_rows(draft.id, first, page):
                room = await self._client._room_for(size, afresh=True)
                if room is None or room > size:
                    raise StoreError(_LOST)
        if room is not None and size > room:
            raise InputError(
                f"The job's {draft.total:,} rows need about {size / 2**20:,.1f} MB of Redis's memory, and "
                f"{room / 2**20:,.1f} MB can be spared. Raise maxmemory, delete old jobs, or split the input."
                + ("" if store.has_objects else " Or keep rows in an object store, with FANFOLD_BLOB_URL.")
            )
        if draft.report.roots:
            await self._client.records(ROOTS, job=draft.id).put(ROOTS, codec.encode(draft.report.roots))

    async def seal(self) -> AsyncJobHandle:
        """The draft's own job, or the unfinished one with the same content, which is continued."""
        draft, client = self.draft, self._client
        controls = Controls(
            concurrency=None if client.on_cluster else EMBEDDED_CONCURRENCY,
            confined=draft.confined,
            cache_scope=draft.cache_scope,
        )
        limits = limited(draft.options, controls, NO_BUDGET, DEFAULT_MAX_FAILURE_RATE)
        if not (job_id := await self._store.seal_job(draft.id, draft.fingerprint, draft.total, limits)):
            raise StoreError(_LOST)
        self._is_started = job_id == draft.id
        handle = AsyncJobHandle(client, job_id, draft.index)
        client.hosting.use_drivers(job_id, draft.job.live_drivers)
        if not self._is_started:
            rows = (await handle.status(with_result=False)).rows
            await handle.resume(**draft.options.given(Limits))
            done = f"{rows.ok + rows.failed:,} of {rows.total:,} rows are already saved"
            self._notes.append(f"Continuing job {job_id}: {done}.")
        elif not client.on_cluster:
            await client.keep_running(await find_job(self._store, job_id))
        if not draft.total:
            self._notes.append("The input has no rows, so no query is made.")
        handle.notes = list(dict.fromkeys(draft.report.notes + self._notes + handle.notes))
        return handle

    async def _abandon(self) -> None:
        # What cannot be removed now expires by itself. A seal whose answer was not heard may still have been made.
        with contextlib.suppress(StoreError):
            if await self._store.job(self.draft.id) is None:
                await self._store.delete_job(self.draft.id)
