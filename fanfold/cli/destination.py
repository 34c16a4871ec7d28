"""Where a job's results go. It is remembered, so that `wait`, `resume` and `retry` write where `run` would have."""

from __future__ import annotations

import os
import socket
from pathlib import Path
from typing import Any

from fanfold.cli.console import printable
from fanfold.cli.flags import OutputFlags
from fanfold.client.handle import AsyncJobHandle
from fanfold.client.results import reduced_text
from fanfold.client.status import JobStatus, find_job
from fanfold.core import codec
from fanfold.core.errors import InputError
from fanfold.documents import databases
from fanfold.documents.read.rows import ReadReport
from fanfold.documents.write.output import check_output, is_stream, write_text

_TABLE = "destinations"


def check_destination(output: OutputFlags, report: ReadReport, *, as_json: bool = False) -> None:
    if as_json and {output.out, output.reduce_out} & {"-", "/dev/stdout"}:
        raise InputError("--json prints one object, alone, on standard output. Write the results to a file instead.")
    if output.out is not None:
        check_output(output.out, report)
    if output.reduce_out is not None and not is_stream(output.reduce_out):
        path = Path(output.reduce_out)
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise InputError(f"{path}: cannot write there. Choose a file in a folder that exists for --reduce-out.")
        for other in map(Path, filter(None, [output.out, *report.inputs])):
            if path.resolve() == other.resolve() or other.resolve() in path.resolve().parents:
                raise InputError(f"{path}: this is {other}, or lies within it. Choose another path for --reduce-out.")


def _absolute(path: str | None) -> str | None:
    if path is None or "://" in path:
        return path and databases.located(databases.without_password(path), str(Path.cwd()))
    return str(Path(path).absolute()) + "/" * path.endswith("/")


async def remember_destination(handle: AsyncJobHandle, output: OutputFlags, report: ReadReport) -> None:
    # A path means nothing on another machine, nor a stream to another command.
    paths, _ = await recall_destination(handle)
    for name, path in (("out", output.out), ("reduce_out", output.reduce_out)):
        if path is None or not is_stream(path):
            paths[name] = _absolute(path)
    inputs = [_absolute(path) for path in report.inputs if path != "-"]
    saved = codec.encode({**paths, "keep": output.keep, "inputs": inputs})
    await handle._store.put_record(_TABLE, socket.gethostname(), saved, job=handle.id)


async def recall_destination(handle: AsyncJobHandle) -> tuple[dict[str, Any], ReadReport]:
    await find_job(handle._store, handle.id)
    stored = await handle._store.get_record(_TABLE, socket.gethostname(), job=handle.id)
    saved = codec.decode(stored) if stored else {}
    return saved, ReadReport(inputs=[path for path in saved.pop("inputs", ()) if Path(path).exists()])


async def choose_destination(handle: AsyncJobHandle, output: OutputFlags, *, as_json: bool) -> None:
    """Fill in what the flags leave open from the job's earlier commands, and check the whole."""
    saved, report = await recall_destination(handle)
    for name, path in saved.items():
        if getattr(output, name) is None:
            setattr(output, name, path)
    check_destination(output, report, as_json=as_json)
    await handle._check_keep(output.columns)
    await remember_destination(handle, output, report)


def write_reduced(status: JobStatus, path: str) -> None:
    text = reduced_text(status, path)
    write_text(path, printable(text) if path == "-" else text)
