"""From a request to a job. All that reads or checks runs on a thread, so that the jobs and the pages go on."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import tempfile
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from typing import NamedTuple

from starlette.requests import Request

from fanfold.client.options import RunOptions
from fanfold.client.submission import Submission
from fanfold.core import codec
from fanfold.core.datafile import parse_data
from fanfold.core.errors import InputError
from fanfold.core.settings import ProviderSettings, Settings
from fanfold.documents.read.rows import ReadOptions, ReadReport, Row, python_rows, read_rows
from fanfold.jobs import load_job
from fanfold.web.bodies import Limits, NewJob, Selection, UploadedJob, read_json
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
            key = IdempotencyKey(service.store, key_text, await asyncio.to_thread(codec.digest, dict(body)))
            if earlier := await key.earlier_job():
                return Submitted(earlier, False, [])
        report = ReadReport()
        submission = await asyncio.to_thread(_prepare, service, body, folder, report, key.name if key else "")
        try:
            await submission.open()
            pages = submission.pages()
            while page := await asyncio.to_thread(next, pages, None):
                await submission.put(page)
            if not submission.total:
                report.notes.append("The input has no rows, so no query is made.")
            return await _seal(service, submission, key, report)
        except BaseException:
            await service._abandon(submission)
            raise


async def _seal(service: Service, submission: Submission, key: IdempotencyKey | None, report: ReadReport) -> Submitted:
    while key and not await key.take(submission.id):
        if earlier := await key.earlier_job():
            await submission.abandon()
            return Submitted(earlier, False, [])
    try:
        handle = await service._seal(submission)
    except InputError:
        if key:
            await key.give_back()
        raise
    if key:
        await key.confirm(handle.id)
    return Submitted(handle.id, handle.id == submission.id, report.notes + handle.notes)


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


def _prepare(
    service: Service, body: NewJob | UploadedJob, folder: Path | None, report: ReadReport, distinct: str
) -> Submission:
    store, settings = service.store, service.settings
    content = parse_data(body.job, "job") if isinstance(body.job, str) else body.job
    if not isinstance(content, dict):
        raise InputError("`job` must be a job file's content, and not its path. With curl: -F job=@PATH")
    job = load_job(
        content, settings=settings, model=body.model, values=body.inputs, on_cluster=store.on_cluster, confined=True
    )
    _check_local_models(job.model_names, settings)
    if body.name:
        job = dataclasses.replace(job, name=body.name)
    rows: Iterable[Row] | None = None
    if isinstance(body, NewJob) and body.rows is not None:
        rows = python_rows(body.rows, ReadOptions(**body.only(Selection)))
    elif isinstance(body, UploadedJob) and body.files and folder:
        reading = ReadOptions(
            **body.only(Selection),
            encoding=body.encoding,
            sheet=body.sheet,
            root=folder,
            extracts_here=not store.on_cluster,
        )
        rows = read_rows([str(folder / name) for name, _ in body.files], reading, report)
    options = RunOptions(**body.only(Limits), batch=body.batch)
    return Submission(store, settings, job, rows, options, confined=True, distinct=distinct)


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
