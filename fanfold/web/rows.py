"""The routes that find and show a job's rows."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response

from fanfold.client.inspection import Inspector, RowNotFound
from fanfold.client.results import RowResult
from fanfold.core.values import to_json_value
from fanfold.web import shapes
from fanfold.web.excerpts import excerpt
from fanfold.web.responses import Json
from fanfold.web.service import Served
from fanfold.web.shapes import refusals

Step = Annotated[str | None, Query(description="A step, whose records are given in place of the input rows.")]

router = APIRouter(prefix="/v1/jobs/{job_id}/rows", tags=["Rows"], responses=refusals(400, 404))


def _summary(row: RowResult) -> dict[str, Any]:
    long = {"output": row.output, "data": row.data, "error": row.error, "input": row.input, "unread": row.unread}
    return {
        "position": row.position,
        "id": row.id,
        "status": row.status,
        "step": row.step,
        "missingQuotes": sum(quote["match"] == "missing" for quote in row.quotes),
        **{name: excerpt(value) for name, value in long.items()},
        "consumedUsage": row.consumed_usage.to_json(),
        "cost": row.cost,
        "reused": "duplicate" if row.duplicate_of is not None else "cache" if row.cached_usage.total_tokens else None,
    }


@router.get("", response_model=shapes.RowPage)
async def list_rows(
    service: Served,
    job_id: str,
    search: Annotated[
        str, Query(max_length=500, description="Words that must all occur in the id, input, answer or error.")
    ] = "",
    status: Annotated[Literal["any", "ok", "failed", "pending"], Query(description="Only rows in this state.")] = "any",
    step: Step = None,
    start: Annotated[int, Query(ge=0, le=2**40, description="The first position to look at.")] = 0,
    limit: Annotated[int, Query(ge=1, le=200, description="The most rows. One row's records stay together.")] = 50,
) -> Response:
    """In input order, with texts cut to 300 characters.

    A search answers within two seconds with what it has found, perhaps nothing. Go on from `next` until it is null.
    """
    found = await Inspector(service, job_id).rows(start, limit, step, status, search)
    rows, with_id = [_summary(row) for row in found.rows], [_summary(row) for row in found.with_id]
    return Json({"rows": rows, "next": found.next, "positions": found.positions, "withId": with_id})


@router.get("/{position}", response_model=shapes.WholeRow)
async def show_row(
    service: Served,
    job_id: str,
    position: int,
    step: Step = None,
    record: Annotated[str | None, Query(description="With `step`, the id of one of several records.")] = None,
) -> Response:
    """Its input, output, attempts and usage. A document that travels as bytes is shown by its format and size."""
    results = await Inspector(service, job_id).row(position, step)
    row = next((each for each in results if record in (None, str(each.id)) or each.status == "pending"), None)
    if row is None:
        raise RowNotFound(f"The step '{step}' has no such record at position {position}.")
    whole = {"output": row.output, "data": row.data, "error": row.error, "input": row.input, "unread": row.unread}
    # The first record carries the usage of them all.
    billed = results[0]
    details = {
        "model": row.model,
        "quotes": row.quotes,
        "partialOutput": row.partial_output,
        "attempts": billed.attempts,
        "consumedUsage": billed.consumed_usage.to_json(),
        "cost": billed.cost,
        "cachedUsage": billed.cached_usage.to_json(),
        "unknownAttempts": billed.unknown_attempts,
        "metadata": to_json_value(row.metadata),
    }
    return Json(_summary(row) | whole | details)


@router.get("/{position}/text", response_model=shapes.Text)
async def show_text(service: Served, job_id: str, position: int) -> Response:
    """The text in which the row's quotes are placed. That of a PDF or an office file is read from it again."""
    return Json({"text": await Inspector(service, job_id).text(position)})


@router.get("/{position}/prompts", response_model=shapes.Prompts)
async def show_prompts(service: Served, job_id: str, position: int) -> Response:
    """Prompts are not stored. They are rebuilt from the job and the row, and nothing is sent."""
    return Json({"prompts": to_json_value(await Inspector(service, job_id).prompts(position))})
