"""A workbook within another document: each visible sheet as a table, with its numbers as they are shown."""

from __future__ import annotations

from typing import Any

import anydoc

from fanfold.documents.parse import Options, marks
from fanfold.documents.parse.converted import converted_text
from fanfold.documents.parse.package import Package

_NOT_CELLS = {"xl/charts/chart": "chart", "xl/media/": "picture", "xl/comments": "comments"}


def read(data: bytes, options: Options) -> dict[str, Any]:
    missing = []
    if data.startswith(b"PK"):
        package = Package(data)
        missing = [what for start, what in _NOT_CELLS.items() if any(name.startswith(start) for name in package.names)]
        if _has_uncalculated_formulas(package):
            missing.append("formulas that were never calculated")
    text = converted_text(data, anydoc.format_from_bytes(data) or "xlsx", options)
    return {"text": "\n\n".join([text, *map(marks.not_read, missing)])}


def _has_uncalculated_formulas(package: Package) -> bool:
    """Programs that write formulas store no value for them, or 0 for all and a request to calculate on opening."""
    sheets = (package.xml(name) for name in package.names if name.startswith("xl/worksheets/sheet"))
    cells = [formula.getparent() for sheet in sheets for formula in sheet.iterfind(".//{*}c/{*}f")]
    values = {cell.findtext("{*}v") or "" for cell in cells if cell.get("t") != "str"}
    return "" in values or (values == {"0"} and b"fullCalcOnLoad" in package.read("xl/workbook.xml"))
