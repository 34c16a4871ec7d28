"""The routes that show a job's rows."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response

from fanfold.client.inspection import Inspector
from fanfold.client.results import RowResult
from fanfold.core.values import to_json_value
from fanfold.web import shapes
from fanfold.web.responses import Json
from fanfold.web.service import Served
from fanfold.web.shapes import refusals

_EXCERPT_CHARACTERS = 300

router = APIRouter(prefix="/v1/jobs/{job_id}/rows", tags=["Rows"], responses=refusals(400, 404))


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


@router.get("", response_model=shapes.RowPage)
async def list_rows(
    service: Served,
    job_id: str,
    start: Annotated[int, Query(ge=0, le=2**40, description="The first position to look at.")] = 0,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
    status: Literal["any", "failed"] = "any",
) -> Response:
    """In input order, with each output and error cut to 300 characters."""
    rows, later = await Inspector(service, job_id).rows(start, limit, only_failed=status == "failed")
    return Json({"rows": [_summary(row, _EXCERPT_CHARACTERS) for row in rows], "next": later})


@router.get("/{position}", response_model=shapes.WholeRow)
async def show_row(service: Served, job_id: str, position: int) -> Response:
    """Its input, output, attempts and usage. A document that travels as bytes is shown by its format and size."""
    row = await Inspector(service, job_id).row(position)
    if row.input and (document := row.input.get("$document")):
        row.input["$document"] = {"format": document["format"], "bytes": len(document.get("data", b""))}
    details = {
        "input": row.input,
        "data": row.data,
        "partialOutput": row.partial_output,
        "attempts": row.attempts,
        "quotes": row.quotes,
        "cachedUsage": row.cached_usage.to_json(),
        "unknownAttempts": row.unknown_attempts,
        "metadata": to_json_value(row.metadata),
    }
    return Json(_summary(row) | details)


@router.get("/{position}/prompts", response_model=shapes.Prompts)
async def show_prompts(service: Served, job_id: str, position: int) -> Response:
    """Prompts are not stored. They are rebuilt from the job and the row, and nothing is sent."""
    return Json({"prompts": to_json_value(await Inspector(service, job_id).prompts(position))})
