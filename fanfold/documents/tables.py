"""A table file's records, whatever its format."""

from __future__ import annotations

from collections.abc import Iterator

from fanfold.documents.files import InputFile
from fanfold.documents.json_tables import PIECE_CHARACTERS, Record, json_records, jsonl_records
from fanfold.documents.streams import read_lines
from fanfold.errors import InputError


def table_records(file: InputFile, encoding: str, sheet: str | None, notes: list[str]) -> Iterator[Record]:
    if file.format == "jsonl":
        return jsonl_records(read_lines(file, encoding), file.name)
    if file.format == "json":
        return json_records(read_lines(file, encoding, PIECE_CHARACTERS), file.name)
    raise InputError(f"{file.name}: fanfold does not read this format. Use JSONL or JSON.")
