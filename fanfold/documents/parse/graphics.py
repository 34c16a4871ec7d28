"""Office's charts, SmartArt and embedded objects, which Word and PowerPoint store alike."""

from __future__ import annotations

import datetime
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from fanfold.documents.parse import Options, marks
from fanfold.documents.parse.attachments import embedded_text
from fanfold.documents.parse.equations import office_math
from fanfold.documents.parse.glyphs import PRIVATE, as_shown, symbol_font
from fanfold.documents.parse.package import attribute, parse_xml, tag_of

_DAY_ZERO = datetime.date(1899, 12, 30)
_MOST_POINTS = 100_000


def graphic_text(graphic: Any, part: Callable[[str], bytes], options: Options) -> str:
    """Of a `graphicData` element. `part` gives the content that a reference's id stands for."""
    kind = graphic.get("uri", "").rpartition("/")[2]
    if kind == "chart" and (content := part(attribute(graphic.find("{*}chart"), "id"))):
        return _chart(parse_xml(content))
    if kind == "diagram" and (content := part(attribute(graphic.find("{*}relIds"), "dm"))):
        return _diagram(parse_xml(content))
    if kind == "ole":
        return embedded_text(part(attribute(graphic.find(".//{*}oleObj"), "id")), options)
    return marks.not_read("chart" if kind.startswith("chart") else "drawing")


def paragraph_text(paragraph: Any) -> str:
    text = ""
    for piece in paragraph:
        name = tag_of(piece)
        if name == "br":
            text += "\n"
        elif name == "m":
            text += office_math(piece)
        elif name in ("r", "fld"):
            text += _run_text(piece, text)
    return text.replace("~~~~", "").replace("</sup><sup>", "")


def _run_text(run: Any, before: str) -> str:
    look = run.find("{*}rPr")
    text: str = run.findtext("{*}t") or ""
    if PRIVATE.search(text) or symbol_font(attribute(run.find("{*}rPr/{*}latin"), "typeface")):
        fonts = (attribute(run.find(f"{{*}}rPr/{{*}}{kind}"), "typeface") for kind in ("latin", "sym"))
        text = as_shown(text, next(filter(symbol_font, fonts), None))
    shift = float(attribute(look, "baseline", "0").rstrip("%"))
    text = marks.shifted(text, shift, before)
    return marks.struck(text) if attribute(look, "strike", "noStrike") != "noStrike" else text


def _words(element: Any) -> str:
    return "" if element is None else "\n".join(map(paragraph_text, element.iter("{*}p"))).strip()


def _chart(space: Any) -> str:
    title = space.find("{*}chart/{*}title")
    name = _words(None if title is None else title.find("{*}tx")) or "".join(map(str, _points(title)))
    blocks = [f"[Chart: {name}]" if name else "[Chart]"]
    area = space.find("{*}chart/{*}plotArea")
    # An axis's title often holds the unit.
    if axes := [
        words for axis in area if tag_of(axis).endswith("Ax") and (words := _words(axis.find("{*}title/{*}tx")))
    ]:
        blocks.append(f"Axes: {'; '.join(axes)}")
    tables = [table for plot in area if tag_of(plot).endswith("Chart") for table in _plot_tables(plot)]
    return "\n\n".join(blocks + (tables or [marks.not_read("chart")]))


def _plot_tables(plot: Any) -> Iterator[str]:
    rows: list[list[Any]] = []
    for series in sorted(plot.iterfind("{*}ser"), key=lambda each: int(attribute(each.find("{*}order"), "val", "0"))):
        name = " ".join(map(str, _points(series.find("{*}tx"))))
        if heights := _points(series.find("{*}yVal")):
            sizes = _points(series.find("{*}bubbleSize"))
            places = _points(series.find("{*}xVal")) or range(1, len(heights) + 1)
            yield marks.table([["x", *places], [name or "y", *heights], *[["size", *sizes]] * bool(sizes)])
        elif values := _points(series.find("{*}val")):
            rows = rows or [["", *(_points(series.find("{*}cat"), as_labels=True) or [""] * len(values))]]
            rows.append([name, *values])
    if rows:
        yield marks.table(rows)


def _points(source: Any, *, as_labels: bool = False) -> list[Any]:
    if source is None:
        return []
    if (literal := source.findtext("{*}v")) is not None:
        return [literal]
    form = source.findtext(".//{*}formatCode") or ""
    are_numbers = source.find("{*}numRef") is not None or source.find("{*}numLit") is not None
    points: list[Any] = [""] * min(int(attribute(source.find(".//{*}ptCount"), "val", "0")), _MOST_POINTS)
    # Labels may have levels, such as quarters within years. An outer one holds until the next.
    for depth, level in enumerate(source.findall(".//{*}lvl") or [source]):
        found = {int(point.get("idx")): point.findtext("{*}v") or "" for point in level.iter("{*}pt")}
        label = ""
        for index in range(len(points)):
            label = found.get(index, label if depth else "")
            points[index] = f"{label} {points[index]}".strip()
    return [shown_number(point, form, is_label=as_labels) for point in points] if are_numbers else points


def shown_number(text: str, form: str, *, is_label: bool) -> Any:
    if not re.fullmatch(r"-?[\d.]+(e[-+]?\d+)?", text, re.IGNORECASE):
        return text
    codes = re.sub(r'"[^"]*"|\\.|\[[^\]]*\]', "", form)
    if "%" in codes:
        return f"{float(text) * 100:.12g}%"
    if re.search("yy|mmm|d", codes, re.IGNORECASE) and 0 < float(text) < 200_000:
        return _DAY_ZERO + datetime.timedelta(float(text))
    return text if is_label else float(text)


def _diagram(model: Any) -> str:
    points = {point.get("modelId"): point for point in model.iterfind("{*}ptLst/{*}pt")}
    links = [link for link in model.iterfind("{*}cxnLst/{*}cxn") if link.get("type", "parOf") == "parOf"]
    below: defaultdict[str, list[str]] = defaultdict(list)
    for link in sorted(links, key=lambda link: int(link.get("srcOrd", 0))):
        below[link.get("srcId")].append(link.get("destId"))

    def outline(key: str, depth: int) -> Iterator[str]:
        if (point := points.pop(key, None)) is not None:
            if words := " ".join(_words(point.find("{*}t")).split()):
                yield f"{'  ' * depth}- {words}"
            for inner in below[key]:
                yield from outline(inner, depth + bool(words))

    keys = sorted(points, key=lambda key: points[key].get("type") != "doc")
    lines = [line for key in keys for line in outline(key, 0)]
    return "\n".join(["[Diagram]", *lines]) if lines else marks.not_read("drawing")
