"""The application: its routes, its pages, and how errors become answers."""

from __future__ import annotations

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from fanfold.client.inspection import RowNotFound
from fanfold.core.errors import InputError, JobNotFound, RowError, StoreError
from fanfold.schedules.manager import ScheduleNotFound
from fanfold.web import health, jobs, operations, previews, results, rows, schedules
from fanfold.web.guard import Guard, is_open
from fanfold.web.pages import add_pages
from fanfold.web.responses import refusal
from fanfold.web.service import Service
from fanfold.web.shapes import refusals

_PATH_PARTS = {
    "job_id": "The job's `id`.",
    "position": "The row's place in the input, or after a reduce the group's, from 0.",
    "name": "The schedule's name.",
}
_SUCCESSES = {"200": "The answer.", "201": "The job is new.", "204": "It is done."}


def _explain(operation: dict[str, Any]) -> None:
    """What many routes have in common."""
    for parameter in operation.get("parameters", ()):
        if parameter["in"] == "path":
            parameter["description"] = _PATH_PARTS[parameter["name"]]
    for status, answer in operation["responses"].items():
        if answer["description"] == "Successful Response":
            answer["description"] = _SUCCESSES[status]


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        for path, operations_of_path in document["paths"].items():
            for operation in operations_of_path.values():
                # A bad parameter is a 400 here, like any other bad input.
                operation["responses"].pop("422", None)
                _explain(operation)
                operation["security"] = [] if is_open(path) else [{"token": []}]
        for unused in ("HTTPValidationError", "ValidationError"):
            document["components"]["schemas"].pop(unused, None)
        return document


async def _refuse(request: Request, error: Exception) -> Response:
    match error:
        case HTTPException(detail="Not Found" | "Method Not Allowed"):
            message = f"There is no route {request.method} {request.scope['path']}. The page /docs lists them."
            return refusal(error.status_code, message, error.headers)
        case HTTPException():
            return refusal(error.status_code, error.detail, error.headers)
        case RequestValidationError():
            return refusal(400, " ".join(f"{each['loc'][-1]}: {each['msg']}." for each in error.errors()))
        case JobNotFound() | RowNotFound() | ScheduleNotFound():
            return refusal(404, str(error))
        case StoreError():
            return refusal(503, str(error), {"retry-after": "5"})
    return refusal(400, str(error))


def create_app(service: Service, *, token: str | None, most_body_bytes: int, stall_seconds: float) -> ASGIApp:
    app = _Api(
        title="fanfold",
        version=version("fanfold"),
        description="Submit bulk LLM jobs, follow them, and fetch their results.",
        # FastAPI's own pages load their scripts from another site.
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    app.state.progress = health.Progress(service, stall_seconds)
    for router in (jobs.router, previews.router, results.router, rows.router, schedules.router, operations.router):
        app.include_router(router, responses=refusals(401, 403, 503))
    app.include_router(health.router)
    add_pages(app)
    for kind in (HTTPException, RequestValidationError, InputError, StoreError, RowError, ClientDisconnect):
        app.add_exception_handler(kind, _refuse)
    return Guard(app, token, most_body_bytes)
