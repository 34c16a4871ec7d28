"""The bodies of requests: their shapes, and reading them without holding up the event loop."""

from __future__ import annotations

import asyncio
from typing import Any, TypeVar

from pydantic import ConfigDict, Field
from pydantic.alias_generators import to_camel
from starlette.requests import Request

from fanfold.core.datafile import parse_data
from fanfold.core.errors import InputError
from fanfold.core.options import Changes, JobOptions, Options


def _key(name: str) -> str:
    return "inputs" if name == "values" else to_camel(name)


class Body(Options):
    model_config = ConfigDict(alias_generator=_key, use_attribute_docstrings=True)


Shape = TypeVar("Shape", bound=Body)


class _Submitted(JobOptions, Body):
    name: str | None = Field(None, max_length=200)
    """What to call the job in lists, in place of its own name."""


class NewJob(_Submitted):
    job: dict[str, Any] | str = Field(examples=[{"model": "echo", "prompt": "Summarise this."}])
    """A job file or a graph: its content, or its text in YAML or JSON."""
    rows: list[Any] | None = Field(None, examples=[[{"id": "a", "text": "The bridge reopens in May."}]])
    """Objects or texts. Without them the job runs once."""


class UploadedJob(_Submitted):
    job: str = Field(examples=["{model: echo, prompt: Summarise this.}"])
    """A job file or a graph, as a file or as text. Give `inputs` as JSON, and `ids` separated by commas."""
    files: list[Any] = Field([], json_schema_extra={"items": {"type": "string", "format": "binary"}})
    """Tables or documents. Each one's extension tells its format, and a document's name is its id."""


class Resumption(Changes, Body):
    tool_results: dict[str, Any] | None = None
    """The results of pending tool calls, by id."""


class Retry(Changes, Body):
    query: dict[str, Any] | None = None
    """Query options to change, such as maxTokens."""


class Compared(Body):
    jobs: list[str] = Field(min_length=1, max_length=2)
    """One job's id, or two. The second is judged against the first."""
    label: str | None = Field(None, examples=["kind=truth"])
    """FIELD=COLUMN: a field of the answers, and the input's column that holds the right ones."""
    labels: list[dict[str, Any]] | None = None
    """Rows that hold the column instead, each with its `id`."""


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
        return shape.parse(data, as_texts=not strict)
    except InputError as error:
        raise InputError(f"The body: {error}") from None


async def read_json(request: Request, shape: type[Shape]) -> Shape:
    """Whatever its Content-Type, because `curl -d` calls JSON a form."""
    content = await request.body()

    def read() -> Shape:
        return checked(shape, parse_data(as_text(content, "The body").strip() or "{}", "body.json"), strict=True)

    return await asyncio.to_thread(read)
