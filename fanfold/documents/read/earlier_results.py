"""Telling fanfold's own results from input, so that they can be written into the folder that a job reads."""

from __future__ import annotations

import zipfile
import zlib

from fanfold.core.errors import InputError
from fanfold.documents import formats
from fanfold.documents.files import InputFile
from fanfold.documents.read.streams import open_bytes
from fanfold.documents.read.tables import table_records


def holds_results(file: InputFile) -> bool:
    """Whether a file that a folder brought in is an earlier job's output. One that is named is meant to be read."""
    if file.named or file.format not in formats.TABLES.values() or file.format in ("xls", "ods"):
        return False
    try:
        if file.format == "xlsx" and not _has_results_sheet(file):
            return False
        fields, _ = next(table_records(file, "utf-8", "1", []), ({}, ""))
    except InputError:
        # Reading it as input says what is wrong with it.
        return False
    return {"id", "status"} <= fields.keys() and bool(fields.keys() & {"consumedUsage", "totalTokens"})


def _has_results_sheet(file: InputFile) -> bool:
    """Taking a workbook's first row means going through the whole sheet, so others are ruled out first."""
    with open_bytes(file) as stream:
        try:
            with zipfile.ZipFile(stream) as archive, archive.open("xl/workbook.xml") as part:
                return b'<sheet name="Results"' in part.read(1 << 16)
        except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, RuntimeError, EOFError):
            return False
