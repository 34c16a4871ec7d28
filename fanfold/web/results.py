"""The route that gives a job's results, in any format that `--out` writes."""

from __future__ import annotations

import asyncio
import tempfile
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path
from typing import IO, Annotated, Literal

from fastapi import APIRouter, Query, Response
from starlette.responses import StreamingResponse

from fanfold.client.results import RowResult
from fanfold.client.status import find_job
from fanfold.core import codec
from fanfold.core.errors import InputError
from fanfold.documents import formats
from fanfold.documents.read.rows import Row
from fanfold.documents.write import to_json
from fanfold.documents.write.output import carried, check_carry, open_output
from fanfold.web.service import Served
from fanfold.web.shapes import refusals

Format = Literal["jsonl", "json", "csv", "tsv", "xlsx", "parquet"]
Pages = AsyncIterator[list[RowResult]]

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
    responses={200: {"content": {media_type: {} for media_type in _MEDIA_TYPES.values()}}},
)
async def download_results(
    service: Served,
    job_id: str,
    kind: Annotated[Format, Query(alias="format")] = "jsonl",
    keep: Annotated[str, Query(description="Columns of the input to copy, separated by commas, or * for all.")] = "",
) -> Response:
    """The rows that have ended, in input order. The header `Fanfold-Job-Status` tells whether more may follow."""
    record = await find_job(service.store, job_id)
    if problem := formats.missing_extra(kind):
        raise InputError(problem)
    columns = [name.strip() for name in keep.split(",") if name.strip()]
    if columns and record.total:
        [(stored, _)] = await service.store.load_rows(job_id, [0])
        check_carry(columns, Row(0, (stored and codec.decode(stored)["fields"]) or {}, "The first row"))
    pages = service.job(job_id)._pages(with_inputs=bool(columns))
    headers = {"content-disposition": f'attachment; filename="{job_id}.{kind}"', "fanfold-job-status": record.status}
    if kind == "jsonl":
        return StreamingResponse(_lines(pages, columns), headers=headers, media_type=_MEDIA_TYPES[kind])
    file = await asyncio.to_thread(_written, pages, kind, columns, asyncio.get_running_loop())
    return StreamingResponse(_blocks(file), headers=headers, media_type=_MEDIA_TYPES[kind])


async def _lines(pages: Pages, columns: Sequence[str]) -> AsyncIterator[bytes]:
    def line(result: RowResult) -> bytes:
        kept = carried(result.input or {}, columns) if columns else None
        return to_json({**result.to_json(), "input": kept} if kept else result.to_json()) + b"\n"

    async for page in pages:
        yield b"".join(map(line, page))


def _written(pages: Pages, kind: str, columns: Sequence[str], loop: asyncio.AbstractEventLoop) -> IO[bytes]:
    """A table's columns are known only after its last row. The file has no name left, so it goes when it is closed."""

    async def next_page() -> list[RowResult] | None:
        return await anext(pages, None)

    with tempfile.TemporaryDirectory(prefix="fanfold-results-") as folder:
        path = Path(folder, f"results.{kind}")
        with open_output(path, carry=columns) as output:
            while (page := asyncio.run_coroutine_threadsafe(next_page(), loop).result()) is not None:
                for result in page:
                    output.write(result.to_json(), result.input)
        return path.open("rb")


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        while block := file.read(1 << 20):
            yield block
