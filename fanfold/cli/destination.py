"""Where a job's results go. It is remembered, so that `wait`, `resume` and `retry` write where `run` would have."""

from __future__ import annotations

import json
import os
import socket
from pathlib import Path
from typing import Any

from fanfold import codec
from fanfold.cli.flags import OutputFlags
from fanfold.client.handle import AsyncJobHandle
from fanfold.client.status import JobStatus, find_job
from fanfold.documents.output import check_output
from fanfold.documents.rows import ReadReport
from fanfold.errors import InputError

_TABLE = "destinations"


def check_destination(output: OutputFlags, report: ReadReport) -> None:
    if output.out is not None:
        check_output(output.out, report)
    if output.reduce_out is not None:
        path = Path(output.reduce_out)
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise InputError(f"{path}: cannot write there. Choose a file in a folder that exists for --reduce-out.")
        for other in map(Path, filter(None, [output.out, *report.inputs])):
            if path.resolve() == other.resolve() or other.resolve() in path.resolve().parents:
                raise InputError(f"{path}: this is {other}, or lies within it. Choose another path for --reduce-out.")


def _absolute(path: str | None) -> str | None:
    if path is None or path == "-" or "://" in path:
        return path
    return str(Path(path).absolute()) + "/" * path.endswith("/")


async def remember_destination(handle: AsyncJobHandle, output: OutputFlags, report: ReadReport) -> None:
    # A path means nothing on another machine.
    paths = {"out": _absolute(output.out), "keep": output.keep, "reduce_out": _absolute(output.reduce_out)}
    saved = codec.encode({**paths, "inputs": [_absolute(path) for path in report.inputs]})
    await handle._store.put_record(_TABLE, socket.gethostname(), saved, job=handle.id)


async def recall_destination(handle: AsyncJobHandle) -> tuple[dict[str, Any], ReadReport]:
    await find_job(handle._store, handle.id)
    stored = await handle._store.get_record(_TABLE, socket.gethostname(), job=handle.id)
    saved = codec.decode(stored) if stored else {}
    return saved, ReadReport(inputs=[path for path in saved.pop("inputs", ()) if Path(path).exists()])


async def choose_destination(handle: AsyncJobHandle, output: OutputFlags) -> None:
    """Fill in what the flags leave open from the job's earlier commands, and check the whole."""
    saved, report = await recall_destination(handle)
    for name, path in saved.items():
        if getattr(output, name) is None:
            setattr(output, name, path)
    check_destination(output, report)
    await remember_destination(handle, output, report)


def write_reduced(status: JobStatus, path: Path) -> None:
    as_data = path.suffix.lower() == ".json" and status.data is not None
    text = json.dumps(status.data, ensure_ascii=False, indent=2) if as_data else status.output or ""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(f"{text}\n", encoding="utf-8", errors="replace")
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise InputError(f"{path}: cannot write there: {error.strerror}.") from error
