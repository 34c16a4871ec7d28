"""PPTX, as Markdown, with one page for each slide."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from typing import Any

import pptx
from pptx.shapes.group import GroupShape

from fanfold.documents import limits
from fanfold.documents.archives import archive_problem
from fanfold.documents.parse import Unreadable, paged


def read(data: bytes) -> dict[str, Any]:
    stream = io.BytesIO(data)
    if problem := archive_problem(stream, limits.UNPACKED_BYTES):
        raise Unreadable(problem)
    return paged(map(_slide_text, pptx.Presentation(stream).slides), "Slide")


def _slide_text(slide: Any) -> str:
    title = slide.shapes.title
    blocks = [f"# {' '.join(title.text.split())}"] if title is not None and title.text.strip() else []
    blocks += _blocks(shape for shape in slide.shapes if shape != title)
    notes = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
    if notes is not None and notes.text.strip():
        blocks.append(f"Speaker's notes: {notes.text}")
    return "\n\n".join(block for block in blocks if block.strip()).replace("\v", "\n")


def _blocks(shapes: Iterable[Any]) -> Iterator[str]:
    # Shapes are stored in the order in which they were drawn, which is not the order in which they are read.
    for shape in sorted(shapes, key=lambda shape: (shape.top or 0, shape.left or 0)):
        if isinstance(shape, GroupShape):
            yield from _blocks(shape.shapes)
        elif shape.has_text_frame:
            yield "\n".join("  " * line.level + line.text for line in shape.text_frame.paragraphs if line.text.strip())
        elif getattr(shape, "has_table", False):
            yield _table([[cell.text for cell in row.cells] for row in shape.table.rows])
        elif getattr(shape, "has_chart", False):
            yield from _chart(shape.chart)


def _chart(chart: Any) -> Iterator[str]:
    titled = chart.has_title and chart.chart_title.has_text_frame
    yield f"[Chart: {chart.chart_title.text_frame.text}]" if titled else "[Chart]"
    try:
        tables = [
            [["", *plot.categories], *([series.name, *series.values] for series in plot.series)] for plot in chart.plots
        ]
    except (ValueError, NotImplementedError):
        yield "[The data of this kind of chart is not read.]"
    else:
        yield from map(_table, tables)


def _table(rows: list[list[Any]]) -> str:
    cells = [["" if cell is None else " ".join(str(cell).split()).replace("|", r"\|") for cell in row] for row in rows]
    cells[1:1] = [["---"] * len(row) for row in cells[:1]]
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)
