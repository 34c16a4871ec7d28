"""The routes that show a job's rows."""

from __future__ import annotations

import asyncio
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from starlette.exceptions import HTTPException

from fanfold.client.estimate import preview_prompts
from fanfold.client.results import RowResult, row_result
from fanfold.client.status import find_job
from fanfold.core import codec
from fanfold.core.values import to_json_value
from fanfold.store.interface import Store
from fanfold.web import shapes
from fanfold.web.responses import Json
from fanfold.web.service import Served
from fanfold.web.shapes import refusals

_EXCERPT_CHARACTERS = 300

router = APIRouter(prefix="/v1/jobs/{job_id}/rows", tags=["Rows"], responses=refusals(400, 404))


async def _read_row(store: Store, job_id: str, position: int) -> RowResult:
    [outcome], [tally] = await asyncio.gather(
        store.outcomes(job_id, position, position + 1), store.tallies(job_id, position, position + 1)
    )
    return row_result(position, outcome, tally)


def _summary(row: RowResult, characters: int | None = None) -> dict[str, Any]:
    return {
        "position": row.position,
        "id": row.id,
        "status": row.status,
        "output": row.output and row.output[:characters],
        "error": row.error and row.error[:characters],
        "consumedUsage": row.consumed_usage.to_json(),
        "cost": row.cost,
    }


async def _check_position(store: Store, job_id: str, position: int) -> None:
    total = (await find_job(store, job_id)).total
    if not 0 <= position < total:
        raise HTTPException(404, f"Job {job_id} has no row at position {position}. It has {total:,}, counted from 0.")


@router.get("", response_model=shapes.RowPage)
async def list_rows(
    service: Served,
    job_id: str,
    start: Annotated[int, Query(ge=0, le=2**40, description="The first position to look at.")] = 0,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
    status: Literal["any", "failed"] = "any",
) -> Response:
    """In input order, with each output and error cut to 300 characters."""
    store = service.store
    total = (await find_job(store, job_id)).total
    if status == "failed":
        positions = await store.failed_rows(job_id, start, total, limit + 1)
    else:
        positions = list(range(start, min(start + limit + 1, total)))
    rows = await asyncio.gather(*(_read_row(store, job_id, position) for position in positions[:limit]))
    later = positions[limit] if len(positions) > limit else None
    return Json({"rows": [_summary(row, _EXCERPT_CHARACTERS) for row in rows], "next": later})


@router.get("/{position}", response_model=shapes.WholeRow)
async def show_row(service: Served, job_id: str, position: int) -> Response:
    """Its input, output, attempts and usage. A document that travels as bytes is shown by its format and size."""
    store = service.store
    await _check_position(store, job_id, position)
    row, [(stored, _)] = await asyncio.gather(_read_row(store, job_id, position), store.load_rows(job_id, [position]))
    given: dict[str, Any] = codec.decode(stored) if stored else {"id": row.id, "fields": None}
    if document := (given["fields"] or {}).get("$document"):
        given["fields"]["$document"] = {"format": document["format"], "bytes": len(document.get("data", b""))}
    details = {
        "id": given["id"],
        "input": given["fields"],
        "data": row.data,
        "partialOutput": row.partial_output,
        "attempts": row.attempts,
        "cachedUsage": row.cached_usage.to_json(),
        "unknownAttempts": row.unknown_attempts,
        "metadata": to_json_value(row.metadata),
    }
    return Json(_summary(row) | details)


@router.get("/{position}/prompts", response_model=shapes.Prompts)
async def show_prompts(service: Served, job_id: str, position: int) -> Response:
    """Prompts are not stored. They are rebuilt from the job and the row, and nothing is sent."""
    await _check_position(service.store, job_id, position)
    return Json({"prompts": to_json_value(await preview_prompts(service, job_id, position))})
