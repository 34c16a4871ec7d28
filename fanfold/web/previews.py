"""The routes that help to write a job, and send nothing to a model."""

from __future__ import annotations

from fastapi import APIRouter, Request, Response

from fanfold.client.finding import without_bytes
from fanfold.client.models import usable_models
from fanfold.core.values import to_json_value
from fanfold.web import shapes
from fanfold.web.bodies import NewJob, UploadedJob, documented
from fanfold.web.excerpts import excerpt
from fanfold.web.responses import Json
from fanfold.web.service import Served
from fanfold.web.shapes import refusals
from fanfold.web.submitting import look_ahead

router = APIRouter(tags=["Jobs"])


@router.post(
    "/v1/previews",
    response_model=shapes.Preview,
    responses=refusals(400, 413),
    openapi_extra=documented(NewJob, UploadedJob, required=True),
)
async def preview_job(request: Request, service: Served) -> Response:
    """How the input is read, the first prompts and the estimate, for the body that would submit the job."""
    found = await look_ahead(service, request)
    prompts = [{"step": sent.step, "model": sent.model, "messages": sent.request.messages} for sent in found.sent]
    return Json(
        {
            "columns": list(dict.fromkeys(name for row in found.rows if not row.is_document for name in row.fields)),
            "rows": [{"id": row.id, "input": excerpt(without_bytes(row.fields))} for row in found.rows],
            "prompts": to_json_value(prompts),
            "estimate": found.estimate and found.estimate.to_json(),
            "notes": found.notes,
            "problem": found.problem,
            "sheets": found.sheets,
        }
    )


@router.get("/v1/models", response_model=shapes.Models)
async def list_models(service: Served) -> Response:
    """What the workers have keys for. No provider is asked, so a key may still turn out to be wrong."""
    return Json(await usable_models(service))
