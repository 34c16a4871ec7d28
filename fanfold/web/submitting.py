"""From a request to a job. All that reads or checks runs on a thread, so that the jobs and the pages go on."""

from __future__ import annotations

import asyncio
import contextlib
import tempfile
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from starlette.requests import Request

from fanfold.client.draft import Draft
from fanfold.client.inputs import Files
from fanfold.client.preview import Preview, preview
from fanfold.client.submission import Submission
from fanfold.core import codec
from fanfold.core.datafile import parse_data
from fanfold.core.errors import InputError
from fanfold.core.settings import ProviderSettings, Settings
from fanfold.web.bodies import NewJob, UploadedJob, read_json
from fanfold.web.idempotency import IdempotencyKey
from fanfold.web.service import Service
from fanfold.web.uploads import MOST_FIELD_BYTES, MOST_FILES, read_form


class Submitted(NamedTuple):
    job_id: str
    is_new: bool
    notes: list[str]


async def submit(service: Service, request: Request, key_text: str | None) -> Submitted:
    async with _received(request) as (body, folder):
        key = None
        if key_text:
            key = IdempotencyKey(service, key_text, await asyncio.to_thread(codec.digest, body.given()))
            if earlier := await key.earlier_job():
                return Submitted(earlier, False, [])
        draft = await asyncio.to_thread(_draft, service, body, folder)
        draft.distinct = key.name if key else ""
        async with Submission(service, draft) as submission:
            return await _seal(submission, key)


async def look_ahead(service: Service, request: Request) -> Preview:
    async with _received(request) as (body, folder):
        return await preview(service, await asyncio.to_thread(_draft, service, body, folder))


async def _seal(submission: Submission, key: IdempotencyKey | None) -> Submitted:
    while key and not await key.take(submission.draft.id):
        if earlier := await key.earlier_job():
            return Submitted(earlier, False, [])
    try:
        handle = await submission.seal()
    except InputError:
        if key:
            await key.give_back()
        raise
    if key:
        await key.confirm(handle.id)
    return Submitted(handle.id, handle.id == submission.draft.id, handle.notes)


@contextlib.asynccontextmanager
async def _received(request: Request) -> AsyncIterator[tuple[NewJob | UploadedJob, Path | None]]:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        yield await read_json(request, NewJob), None
        return
    folder = tempfile.TemporaryDirectory(prefix="fanfold-upload-")
    try:
        async with request.form(max_files=MOST_FILES, max_part_size=MOST_FIELD_BYTES) as form:
            body = await asyncio.to_thread(read_form, form, Path(folder.name))
        yield body, Path(folder.name)
    finally:
        await asyncio.to_thread(folder.cleanup)


def _draft(service: Service, body: NewJob | UploadedJob, folder: Path | None) -> Draft:
    content = parse_data(body.job, "job") if isinstance(body.job, str) else body.job
    if not isinstance(content, dict):
        raise InputError("`job` must be a job file's content, and not its path. With curl: -F job=@PATH")
    if isinstance(body, NewJob):
        rows: Any = body.rows
    else:
        rows = Files([str(Path(folder or "", name)) for name, _ in body.files], folder)
    draft = Draft(content, rows, body, service.settings, confined=True, reader=asyncio.to_thread)
    _check_local_models(draft.job.model_names, service.settings)
    draft.name = body.name or draft.name
    return draft


def _check_local_models(names: Iterable[str], settings: Settings) -> None:
    """What follows `local/` is a folder to load, or a repository to download."""
    local = settings.providers.get("local", ProviderSettings())
    for name in names:
        provider, _, model = name.partition("/")
        if provider == "local" and not local.base_url and model not in local.models:
            raise InputError(
                f"A job that is sent to a server can use {name} only if the server's fanfold.toml lists it, "
                f'as [providers.local.models."{model}"].'
            )
