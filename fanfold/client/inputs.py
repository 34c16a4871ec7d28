"""Rows from whatever a caller gives: paths, URLs, a table or an iterable."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fanfold.core.errors import InputError
from fanfold.core.options import RowOptions
from fanfold.documents.databases import is_database, without_password
from fanfold.documents.read.rows import InputRow, ReadOptions, ReadReport, python_rows, read_rows


@dataclass(frozen=True)
class Files:
    """Inputs as a command takes them: files, folders, globs and URLs."""

    paths: Sequence[str]
    root: Path | None = None
    """Ids and messages give paths relative to it."""


def open_rows(
    source: Any, options: RowOptions, report: ReadReport, *, on_cluster: bool, confined: bool
) -> Iterator[InputRow] | None:
    """None if there is no input. The texts of a `confined` caller are never compared with this machine's files."""
    if isinstance(source, str | Path):
        source = Files([str(source)])
    elif isinstance(source, Sequence) and source and all(isinstance(each, Path) for each in source):
        source = Files([str(each) for each in source])
    elif isinstance(source, Sequence) and source and not confined and _names_an_input(source[0]):
        raise InputError(
            f"A list of strings is a list of texts, but {without_password(source[0])!r} names a file or table. "
            'To read it, give it alone, or give pathlib.Path objects. To send this as text, give {"text": ...}.'
        )
    root = source.root if isinstance(source, Files) else None
    reading = ReadOptions(**options.given(RowOptions), root=root, extracts_here=not on_cluster)
    if isinstance(source, Files) and source.paths:
        return read_rows(source.paths, reading, report)
    if reading.sql is not None:
        raise InputError("--sql is read from a database, so INPUT must be one, such as sqlite:///shop.db.")
    return None if source is None or isinstance(source, Files) else python_rows(source, reading)


def _names_an_input(item: Any) -> bool:
    if not isinstance(item, str) or len(item) >= 1000:
        return False
    return (is_database(item) and " " not in item) or (not set("./").isdisjoint(item) and os.path.exists(item))  # noqa: PTH110
