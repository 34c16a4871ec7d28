"""The routes that start, show and control jobs."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Collection
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from starlette.exceptions import HTTPException

from fanfold.client.handle import AsyncJobHandle
from fanfold.client.inspection import Inspector
from fanfold.client.status import is_settled
from fanfold.core.errors import InputError
from fanfold.core.options import Changes
from fanfold.core.usage import to_dollars
from fanfold.core.values import to_json_value
from fanfold.store.types import FINISHED
from fanfold.web import shapes
from fanfold.web.bodies import NewJob, Resumption, Retry, UploadedJob, documented, read_json
from fanfold.web.responses import Json
from fanfold.web.service import Served, Service
from fanfold.web.shapes import refusals
from fanfold.web.submitting import submit

_STORED_PERIOD_SECONDS = 10
_MOST_PERIODS = 90

router = APIRouter(prefix="/v1/jobs", tags=["Jobs"], responses=refusals(400, 404))


@router.post(
    "",
    status_code=201,
    response_model=shapes.NotedJob,
    responses={200: {"model": shapes.NotedJob, "description": "The job was there already."}, **refusals(409, 413)},
    openapi_extra=documented(NewJob, UploadedJob, required=True),
)
async def submit_job(
    request: Request,
    service: Served,
    key: Annotated[
        str | None,
        Header(alias="Idempotency-Key", max_length=255, description="For a day, the same key gives the same job."),
    ] = None,
) -> Response:
    """Send JSON with `job` and `rows`, or a form with `job` and `files`.

    Without a key, the same content continues a job that is unfinished.
    """
    job_id, is_new, notes = await submit(service, request, key)
    shown = (await service.job(job_id).status()).to_json()
    return Json({**shown, "notes": notes}, 201 if is_new else 200, {"location": f"/v1/jobs/{job_id}"})


@router.get("", response_model=shapes.JobPage)
async def list_jobs(
    service: Served,
    offset: Annotated[int, Query(ge=0, le=10**9, description="How many newer jobs to pass over.")] = 0,
    limit: Annotated[int, Query(ge=1, le=500, description="The most jobs to give.")] = 50,
) -> Response:
    """Newest first, without their outputs."""
    jobs, later = await asyncio.gather(service.jobs(offset=offset, limit=limit), service.job_ids(offset + limit, 1))
    return Json({"jobs": [job.to_json() for job in jobs], "next": offset + limit if later else None})


@router.get("/{job_id}", response_model=shapes.Job)
async def show_job(
    service: Served,
    job_id: str,
    wait: Annotated[float, Query(ge=0, le=300, description="Seconds to wait for the job to end or pause.")] = 0,
    unread: Annotated[bool, Query(description="False leaves out `unread`, which is slow for many documents.")] = True,
) -> Response:
    """The object that `fanfold status --json` prints."""
    deadline = time.monotonic() + wait
    while time.monotonic() < deadline and not service.hosting.is_closing:
        record = await Inspector(service, job_id).record()
        if record.status != "running" and is_settled(record):
            break
        await asyncio.sleep(0.1)
    return Json((await Inspector(service, job_id).status(with_unread=unread)).to_json())


@router.delete("/{job_id}", status_code=204)
async def delete_job(service: Served, job_id: str) -> None:
    """Stop the job, and remove its rows, results, usage and cached answers."""
    await service.job(job_id).delete()


async def _control(
    service: Service, job_id: str, act: Callable[[AsyncJobHandle], Awaitable[None]], impossible_when: Collection[str]
) -> Response:
    handle = service.job(job_id)
    try:
        await act(handle)
    except InputError as error:
        if (await Inspector(service, job_id).record()).status in impossible_when:
            raise HTTPException(409, str(error)) from None
        raise
    return Json({**(await handle.status()).to_json(), "notes": handle.notes})


@router.post("/{job_id}/pause", response_model=shapes.NotedJob, responses=refusals(409))
async def pause_job(service: Served, job_id: str) -> Response:
    """Calls in flight finish and are saved. Nothing new is sent."""
    return await _control(service, job_id, AsyncJobHandle.pause, FINISHED)


@router.post("/{job_id}/cancel", response_model=shapes.NotedJob, responses=refusals(409))
async def cancel_job(service: Served, job_id: str) -> Response:
    """End the job for good. Its results so far stay available."""
    return await _control(service, job_id, AsyncJobHandle.cancel, FINISHED)


@router.post(
    "/{job_id}/resume",
    response_model=shapes.NotedJob,
    responses=refusals(409, 413),
    openapi_extra=documented(Resumption),
)
async def resume_job(request: Request, service: Served, job_id: str) -> Response:
    """Go on with a paused job, with new limits or the results of its tool calls."""
    body = await read_json(request, Resumption)
    return await _control(
        service, job_id, lambda job: job.resume(tool_results=body.tool_results, **body.given(Changes)), {"cancelled"}
    )


@router.post(
    "/{job_id}/retry", response_model=shapes.NotedJob, responses=refusals(409, 413), openapi_extra=documented(Retry)
)
async def retry_job(request: Request, service: Served, job_id: str) -> Response:
    """Run the failed rows again, paying only for queries that have no good answer."""
    body = await read_json(request, Retry)
    return await _control(
        service, job_id, lambda job: job.retry(query=body.query, **body.given(Changes)), {"running", "cancelled"}
    )


@router.get("/{job_id}/tool-calls", response_model=shapes.ToolCalls)
async def list_tool_calls(service: Served, job_id: str) -> Response:
    """The calls that wait for a result. Give results to `resume`."""
    return Json({"toolCalls": await service.job(job_id).pending_tool_calls()})


@router.get("/{job_id}/definition", response_model=shapes.Definition)
async def show_definition(service: Served, job_id: str) -> Response:
    """What the job does, and a graph's nodes and edges."""
    return Json(to_json_value(await Inspector(service, job_id).definition()))


@router.get("/{job_id}/timeline", response_model=shapes.Timeline)
async def show_timeline(service: Served, job_id: str) -> Response:
    """Attempts, tokens and cost from the job's first attempt to its latest, in at most 90 periods."""
    if not (stored := await Inspector(service, job_id).timeline()):
        return Json({"seconds": _STORED_PERIOD_SECONDS, "periods": []})
    first, span = stored[0][0], stored[-1][0] - stored[0][0]
    seconds = _STORED_PERIOD_SECONDS * math.ceil((span / _STORED_PERIOD_SECONDS + 1) / _MOST_PERIODS)
    sums = [[0, 0, 0] for _ in range(span // seconds + 1)]
    for start, *counts in stored:
        for index, count in enumerate(counts):
            sums[(start - first) // seconds][index] += count
    periods = [
        {"time": first + index * seconds, "attempts": attempts, "tokens": tokens, "cost": to_dollars(cost)}
        for index, (attempts, tokens, cost) in enumerate(sums)
    ]
    return Json({"seconds": seconds, "periods": periods})
