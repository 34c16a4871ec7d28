"""Writing results, in the format that the path's extension names, whole or not at all."""

from __future__ import annotations

import contextlib
import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import orjson

from fanfold.documents.rows import ReadReport
from fanfold.errors import InputError


class Output:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.notes: list[str] = []

    def write(self, line: Mapping[str, Any], fields: Mapping[str, Any] | None = None) -> None:
        self._stream.write(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE))


def check_output(path: str | Path, report: ReadReport | None = None) -> None:
    """Refuse a path that cannot be written or is an input. Call it after `read_rows`, before anything is sent."""
    target = Path(path)
    if target.suffix != ".jsonl":
        raise InputError(f"{path}: cannot write this format. Use .jsonl.")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"{path}: cannot write in the folder {target.parent}.")
    if report and any(Path(given).resolve() == target.resolve() for given in report.inputs):
        raise InputError(f"{path}: this is an input. Choose another path for --out.")


@contextlib.contextmanager
def open_output(path: str | Path, *, carry: Sequence[str] | None = None) -> Iterator[Output]:
    draft = Path(path).with_name(f".fanfold-{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("xb") as stream:
            yield Output(stream)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
