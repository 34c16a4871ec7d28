"""Where a job's results go. It is remembered, so that `wait`, `resume` and `retry` write where `run` would have."""

from __future__ import annotations

import socket
from pathlib import Path
from typing import Any

from fanfold.cli.console import printable, say
from fanfold.client import destination
from fanfold.client.connection import AsyncClient
from fanfold.client.inspection import Inspector
from fanfold.client.status import JobStatus
from fanfold.core import codec
from fanfold.core.errors import InputError
from fanfold.core.options import Destination
from fanfold.documents import databases
from fanfold.documents.read.rows import ReadReport
from fanfold.documents.write.output import is_stream, write_text

_TABLE = "destinations"


def check_streams(output: Destination, *, as_json: bool) -> None:
    if as_json and {output.out, output.reduce_out} & {"-", "/dev/stdout"}:
        raise InputError("--json prints one object, alone, on standard output. Write the results to a file instead.")


def _absolute(path: str | None) -> str | None:
    if path is None or "://" in path:
        return path and databases.located(databases.without_password(path), str(Path.cwd()))
    return str(Path(path).absolute()) + "/" * path.endswith("/")


async def remember_destination(client: AsyncClient, job_id: str, output: Destination, inputs: list[str]) -> None:
    # A path means nothing on another machine, nor a stream to another command.
    paths, _ = await recall_destination(client, job_id)
    for name, path in (("out", output.out), ("reduce_out", output.reduce_out)):
        if path is None or not is_stream(path):
            paths[name] = _absolute(path)
    saved = {**paths, "keep": output.keep, "inputs": [_absolute(path) for path in inputs if path != "-"]}
    await client.records(_TABLE, job=job_id).put(socket.gethostname(), codec.encode(saved))


async def recall_destination(client: AsyncClient, job_id: str) -> tuple[dict[str, Any], ReadReport]:
    await Inspector(client, job_id).record()
    stored = await client.records(_TABLE, job=job_id).get(socket.gethostname())
    saved = codec.decode(stored) if stored else {}
    return saved, ReadReport(inputs=[path for path in saved.pop("inputs", ()) if Path(path).exists()])


async def choose_destination(client: AsyncClient, job_id: str, given: Destination, *, as_json: bool) -> Destination:
    """Fill in what the flags leave open from the job's earlier commands, and check the whole."""
    saved, report = await recall_destination(client, job_id)
    output = Destination.parse({name: saved.get(name) for name in Destination.model_fields} | given.given())
    check_streams(output, as_json=as_json)
    destination.check_destination(output, report)
    await client.job(job_id).check_keep(output.keep or ())
    await remember_destination(client, job_id, output, report.inputs)
    return output


def write_reduced(status: JobStatus, path: str) -> None:
    if path == "-":
        write_text(path, printable(status.output or ""))
        return
    for note in destination.write_reduced(status, path):
        say(note)
