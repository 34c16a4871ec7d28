"""The bodies of requests: their shapes, and reading them without holding up the event loop."""

from __future__ import annotations

import asyncio
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel
from starlette.requests import Request

from fanfold.core.datafile import parse_data
from fanfold.core.errors import InputError, explain


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", alias_generator=to_camel, use_attribute_docstrings=True)

    def only(self, part: type[Body]) -> dict[str, Any]:
        return {name: getattr(self, name) for name in part.model_fields}


Shape = TypeVar("Shape", bound=Body)


class Limits(Body):
    concurrency: int | None = None
    """The job's queries in flight."""
    rpm: float | None = None
    """Requests a minute."""
    tpm: float | None = None
    """Tokens a minute."""
    budget: float | None = None
    """The job's total, in US dollars."""
    priority: int | None = None
    """From -10 to 10. Higher goes first."""
    max_failure_rate: float | None = None
    """The job pauses when more than this share of its last 100 rows has failed."""
    cache: bool | None = None
    """False reuses no answer of another job."""


class Selection(Body):
    id_column: str | None = None
    """The field that holds each row's id."""
    limit: int | None = Field(None, le=2**53)
    """Only the first rows."""
    sample: int | None = Field(None, le=2**53)
    """Only this many rows, chosen at random and the same each time."""
    ids: list[str | int] | None = None
    """Only the rows with these ids. In a form, separate them with commas."""


class _Submitted(Limits, Selection):
    name: str | None = Field(None, max_length=200)
    """What to call the job in lists, in place of its own name."""
    model: str | None = None
    """PROVIDER/MODEL or echo, in place of every model that the job names."""
    inputs: dict[str, Any] | None = None
    """Named values, laid over the job's own. In a form, give them as JSON."""
    batch: bool = False
    """Use the provider's Batch API."""


class NewJob(_Submitted):
    job: dict[str, Any] | str = Field(examples=[{"model": "echo", "prompt": "Summarise this."}])
    """A job file or a graph: its content, or its text in YAML or JSON."""
    rows: list[Any] | None = Field(None, examples=[[{"id": "a", "text": "The bridge reopens in May."}]])
    """Objects or texts. Without them the job runs once."""


class UploadedJob(_Submitted):
    job: str = Field(examples=["{model: echo, prompt: Summarise this.}"])
    """A job file or a graph, as a file or as text."""
    files: list[Any] = Field([], json_schema_extra={"items": {"type": "string", "format": "binary"}})
    """Tables or documents. Each one's extension tells its format, and a document's name is its id."""
    encoding: str | None = None
    """Of text files that are not in UTF-8."""
    sheet: str | None = None
    """Of an .xlsx file."""


class Resumption(Limits):
    tool_results: dict[str, Any] | None = None
    """The results of pending tool calls, by id."""


class Retry(Limits):
    query: dict[str, Any] | None = None
    """Query options to change, such as maxTokens."""


def documented(json: type[Body], form: type[Body] | None = None, *, required: bool = False) -> dict[str, Any]:
    """What the OpenAPI document says of a body that a route reads by itself."""
    shapes = {"application/json": json, "multipart/form-data": form}
    content = {kind: {"schema": shape.model_json_schema()} for kind, shape in shapes.items() if shape}
    return {"requestBody": {"required": required, "content": content}}


def as_text(content: bytes, origin: str) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{origin} is not in the UTF-8 encoding. Save it as UTF-8.") from None


def checked(shape: type[Shape], data: Any, *, strict: bool) -> Shape:
    if not isinstance(data, dict):
        raise InputError("The body must be a JSON object.")
    try:
        return shape.model_validate(data, strict=strict)
    except ValidationError as error:
        raise InputError(f"The body: {explain(error, map(to_camel, shape.model_fields))}") from None


async def read_json(request: Request, shape: type[Shape]) -> Shape:
    """Whatever its Content-Type, because `curl -d` calls JSON a form."""
    content = await request.body()

    def read() -> Shape:
        return checked(shape, parse_data(as_text(content, "The body").strip() or "{}", "body.json"), strict=True)

    return await asyncio.to_thread(read)
