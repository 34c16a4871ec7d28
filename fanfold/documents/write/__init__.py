"""One writer for each format of output. Each fills a draft, which `output` then puts in place."""

from __future__ import annotations

import gzip
import json
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, Protocol, cast

import orjson

FORMATS = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "tsv",
    ".xlsx": "xlsx",
    ".parquet": "parquet",
}


class Writer(Protocol):
    def write(self, line: Mapping[str, Any], carried: Mapping[str, Any], fields: Mapping[str, Any]) -> None:
        """`fields` are all those of the line's input row, and `carried` those of them to copy."""

    def finish(self) -> None:
        """Complete the draft."""

    def close(self) -> None:
        """Release the files, finished or not. It may be called twice."""


def create(draft: Path, gzipped: bool) -> IO[bytes]:
    return cast("IO[bytes]", gzip.GzipFile(draft, "wb", compresslevel=4)) if gzipped else draft.open("wb", 1 << 16)


def to_json(value: Any, *, indent: bool = False) -> bytes:
    try:
        return orjson.dumps(value, option=orjson.OPT_INDENT_2 if indent else None)
    except TypeError:
        # orjson refuses integers past 64 bits and half characters. A model may write either, and has been paid.
        return json.dumps(value, indent=2 if indent else None, ensure_ascii=False).encode(errors="backslashreplace")


class JsonWriter:
    def __init__(self, stream: IO[bytes], *, as_array: bool) -> None:
        self._stream, self._as_array = stream, as_array
        self._started = False

    def write(self, line: Mapping[str, Any], carried: Mapping[str, Any], fields: Mapping[str, Any]) -> None:
        encoded = to_json({**line, "input": carried} if carried else line)
        if self._as_array:
            self._stream.write((b",\n" if self._started else b"[\n") + encoded)
            self._started = True
        else:
            self._stream.write(encoded + b"\n")

    def finish(self) -> None:
        if self._as_array:
            self._stream.write(b"\n]\n" if self._started else b"[]\n")

    def close(self) -> None:
        self._stream.close()
