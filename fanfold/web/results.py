"""The routes that give a job's results, in any format that `--out` writes, and that score them."""

from __future__ import annotations

import tempfile
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path
from typing import IO, Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from starlette.responses import StreamingResponse

from fanfold.client.comparison import compare
from fanfold.client.handle import AsyncJobHandle
from fanfold.client.inspection import Inspector
from fanfold.core.errors import InputError
from fanfold.core.options import split_names
from fanfold.documents import formats
from fanfold.documents.write import to_json
from fanfold.web import shapes
from fanfold.web.bodies import Compared, documented, read_json
from fanfold.web.responses import Json
from fanfold.web.service import Served
from fanfold.web.shapes import refusals

Format = Literal["jsonl", "json", "csv", "tsv", "xlsx", "parquet"]

_MEDIA_TYPES = {
    "jsonl": "application/x-ndjson",
    "json": "application/json",
    "csv": "text/csv",
    "tsv": "text/tab-separated-values",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "parquet": "application/vnd.apache.parquet",
}

router = APIRouter(tags=["Rows"], responses=refusals(400, 404))


@router.get(
    "/v1/jobs/{job_id}/results",
    response_class=Response,
    responses={
        200: {
            "model": list[shapes.ResultLine],
            "description": "As jsonl, a ResultLine on each line. A table has a column for each field of `data`.",
            "content": {media_type: {} for media_type in _MEDIA_TYPES.values()},
        }
    },
)
async def download_results(
    service: Served,
    job_id: str,
    kind: Annotated[Format, Query(alias="format", description="Only jsonl starts to arrive at once.")] = "jsonl",
    keep: Annotated[str, Query(description="Columns of the input to copy, separated by commas, or * for all.")] = "",
    step: Annotated[
        str | None, Query(description="An earlier step, whose records are given in place of the last's.")
    ] = None,
) -> Response:
    """The rows that have ended, in input order. The header `Fanfold-Job-Status` tells whether more may follow."""
    record = await Inspector(service, job_id).record()
    if problem := formats.missing_extra(kind):
        raise InputError(problem)
    handle, columns = service.job(job_id), split_names(keep)
    await handle.check_keep(columns, step)
    headers = {"content-disposition": f'attachment; filename="{job_id}.{kind}"', "fanfold-job-status": record.status}
    if kind == "jsonl":
        return StreamingResponse(_lines(handle, columns, step), headers=headers, media_type=_MEDIA_TYPES[kind])
    # A table's columns are known only after its last row. The file has no name left, so it goes when it is closed.
    with tempfile.TemporaryDirectory(prefix="fanfold-results-") as folder:
        await handle.write(path := Path(folder, f"results.{kind}"), keep=columns, step=step)
        return StreamingResponse(_blocks(path.open("rb")), headers=headers, media_type=_MEDIA_TYPES[kind])


@router.post(
    "/v1/comparisons",
    response_model=shapes.Comparison,
    responses=refusals(413),
    openapi_extra=documented(Compared, required=True),
)
async def compare_jobs(request: Request, service: Served) -> Response:
    """The object that `fanfold compare --json` prints. Nothing is sent or stored."""
    body = await read_json(request, Compared)
    return Json((await compare(service, body.jobs, label=body.label, labels=body.labels, confined=True)).to_json())


async def _lines(handle: AsyncJobHandle, columns: Sequence[str], step: str | None) -> AsyncIterator[bytes]:
    async for page in handle.pages(step, with_inputs=bool(columns)):
        yield b"".join(to_json(result.to_json(columns)) + b"\n" for result in page)


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        while block := file.read(1 << 20):
            yield block
