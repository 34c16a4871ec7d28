"""Word's text as its reader sees it, rewritten in the few forms that mammoth reads."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import Any

from lxml import etree  # type: ignore[import-untyped]

from fanfold.documents.parse import marks
from fanfold.documents.parse.equations import office_math
from fanfold.documents.parse.field_codes import shown_by
from fanfold.documents.parse.glyphs import as_shown, symbol_font
from fanfold.documents.parse.numbering import HIDDEN
from fanfold.documents.parse.package import attribute, tag_of

W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"

_LOOKS = ("vanish", "strike", "dstrike", "vertAlign", "position", "color", "highlight")
_OFF = ("0", "false", "off")
_MOST_COLUMNS = 63


def text_run(text: str) -> Any:
    run = etree.Element(f"{W}r")
    etree.SubElement(run, f"{W}t").text = text
    return run


def replace(element: Any, *others: Any) -> None:
    for other in others:
        element.addprevious(other)
    element.getparent().remove(element)


class Styles:
    def __init__(self, styles: Any) -> None:
        self._styles = {attribute(style, "styleId"): style for style in styles.iter(f"{W}style")}
        self._of_style = functools.cache(self._inherit)

    def look(self, properties: Any, paragraph: Any) -> dict[str, str]:
        """Of a run with these properties."""
        own = None if properties is None else properties.find(f"{W}rStyle")
        around = None if paragraph is None else paragraph.find(f"{W}pPr/{W}pStyle")
        return self._of_style(attribute(around, "val")) | self._of_style(attribute(own, "val")) | _stated(properties)

    def _inherit(self, style_id: str) -> dict[str, str]:
        look: dict[str, str] = {}
        seen = set()
        while style_id not in seen and (style := self._styles.get(style_id)) is not None:
            seen.add(style_id)
            look = _stated(style.find(f"{W}pPr")) | _stated(style.find(f"{W}rPr")) | look
            style_id = attribute(style.find(f"{W}basedOn"), "val")
        return look


def _stated(properties: Any) -> dict[str, str]:
    look = {}
    for setting in () if properties is None else properties:
        if (name := tag_of(setting)) in _LOOKS:
            look[name] = attribute(setting, "val", "1")
        elif name == "rFonts" and (font := attribute(setting, "ascii")):
            look["font"] = font
        elif name == "shd" and (
            attribute(setting, "fill", "auto").upper() not in ("AUTO", "FFFFFF")
            or attribute(setting, "val", "clear") not in ("clear", "nil")
        ):
            look["highlight"] = "shaded"
    return look


def _is_on(look: dict[str, str], name: str) -> bool:
    return look.get(name, "0") not in _OFF


def has_backdrop(root: Any) -> bool:
    """Whether white letters may lie on a picture, a shape or a coloured page."""
    return next(root.iter("{*}anchor", "{*}pict", f"{W}background"), None) is not None


def show_runs(root: Any, styles: Styles, *, is_plain_paper: bool) -> None:
    _unwrap(root)
    _show_fields(root)
    emptied: set[Any] = set()
    for run in list(root.iter(f"{W}r")):
        paragraph = next(run.iterancestors(f"{W}p"), None)
        look = styles.look(run.find(f"{W}rPr"), paragraph)
        if _is_on(look, "vanish") or (is_plain_paper and _is_white_on_white(look, paragraph)):
            replace(run)
            emptied.add(paragraph)
        else:
            _show_run(run, look)
    for paragraph in emptied - {None}:
        if _is_on(styles.look(paragraph.find(f"{W}pPr/{W}rPr"), paragraph), "vanish") and _is_blank(paragraph):
            # It stays, since it still takes a number in its list.
            paragraph.set(HIDDEN, "")
            row = next(paragraph.iterancestors(f"{W}tr"), None)
            if row is not None and _is_blank(row) and row.getparent() is not None:
                replace(row)
    for row in list(root.iter(f"{W}tr")):
        _fill_row(row)


def _is_blank(element: Any) -> bool:
    return next(element.iter(f"{W}t", f"{W}drawing", f"{W}pict"), None) is None


def _is_white_on_white(look: dict[str, str], paragraph: Any) -> bool:
    return (
        look.get("color", "").upper() == "FFFFFF"
        and paragraph is not None
        and "highlight" not in look | _stated(paragraph.find(f"{W}pPr"))
        and next(paragraph.iterancestors(f"{W}tc", f"{W}txbxContent"), None) is None
    )


def _unwrap(root: Any) -> None:
    for forms in reversed(root.findall(".//{*}AlternateContent")):
        # The form for older programs has only a picture of a chart or an equation.
        is_newer_read = len(forms) and next(forms[0].iter(f"{W}drawing", "{*}oMath"), None) is not None
        replace(forms, *(forms[0 if is_newer_read else -1] if len(forms) else ()))
    for change in [*root.iter(f"{W}del", f"{W}moveFrom")]:
        if len(change):
            replace(change)
    for equation in list(root.iter("{*}oMathPara", "{*}oMath")):
        if tag_of(equation.getparent()) != "oMathPara":
            run = text_run(office_math(equation))
            replace(equation, run if next(equation.iterancestors(f"{W}p"), None) is not None else _paragraph(run))
    for ruby in list(root.iter(f"{W}ruby")):
        replace(ruby, *ruby.iterfind(f"{W}rubyBase/{W}r/{W}t"))
    for field in root.findall(f".//{W}fldSimple"):
        if _is_blank(field) and (shown := shown_by(attribute(field, "instr"))):
            field.append(text_run(shown))
    etree.strip_tags(root, f"{W}fldSimple", f"{W}dir", f"{W}bdo")


def _paragraph(run: Any) -> Any:
    paragraph = etree.Element(f"{W}p")
    paragraph.append(run)
    return paragraph


def _show_fields(root: Any) -> None:
    for tick in root.findall(f".//{W}sdtPr/{{*}}checkbox"):
        control = tick.getparent().getparent()
        shown = marks.box(attribute(tick.find("{*}checked"), "val", "0") not in _OFF)
        tick.getparent().remove(tick)
        for run in control.findall(f"{W}sdtContent//{W}r"):
            run[:], shown = [*run.iterfind(f"{W}rPr"), *text_run(shown)], ""
    for settings in root.findall(f".//{W}fldChar/{W}ffData"):
        start = settings.getparent()
        code, *result = _field_parts(start)
        if (tick := settings.find(f"{W}checkBox")) is not None:
            state = next((found for name in ("checked", "default") for found in tick.iterfind(W + name)), None)
            shown = marks.box(state is not None and attribute(state, "val", "1") not in _OFF)
        elif (menu := settings.find(f"{W}ddList")) is not None:
            chosen = attribute(menu.find(f"{W}result"), "val") or attribute(menu.find(f"{W}default"), "val", "0")
            entries = dict(enumerate(menu.iterfind(f"{W}listEntry")))
            shown = attribute(entries.get(int(chosen)), "val")
        else:
            continue
        for piece in [*code, *(piece for pieces in result for piece in pieces)]:
            piece.text = ""
        start.addprevious(text_run(shown)[0])
    for start in root.findall(f".//{W}fldChar[@{W}fldCharType='begin']"):
        code, *result = _field_parts(start)
        if not any(result) and (own := shown_by("".join(piece.text or "" for piece in code))):
            start.addprevious(text_run(own)[0])
    for paragraph in {mark.getparent().getparent() for mark in root.iter(f"{W}fldChar")}:
        _drop_results_in_codes(paragraph)


def _drop_results_in_codes(paragraph: Any) -> None:
    """A field within another's code, as in a mail merge's IF, has a result that is never shown."""
    in_code: list[bool] = []
    for piece in paragraph.iterfind(f"{W}r/*"):
        if (kind := attribute(piece, "fldCharType")) == "begin":
            in_code.append(True)
        elif kind:
            in_code[-1:] = [False] * (kind == "separate")
        elif piece.tag == f"{W}t" and any(in_code[:-1]):
            piece.text = ""


def _field_parts(start: Any) -> list[list[Any]]:
    """The pieces of a field's code, and then those of its result if it has one."""

    def following() -> Iterator[Any]:
        yield from start.itersiblings()
        for run in start.getparent().itersiblings():
            yield from run

    parts: list[list[Any]] = [[]]
    for piece in following():
        if (kind := attribute(piece, "fldCharType")) == "separate":
            parts.append([])
        elif kind:
            break
        elif tag_of(piece) in ("t", "instrText"):
            parts[-1].append(piece)
    return parts


def _show_run(run: Any, look: dict[str, str]) -> None:
    font = look.get("font")
    for piece in run:
        name = tag_of(piece)
        if name == "sym":
            piece.tag, piece.text = f"{W}t", as_shown(chr(int(attribute(piece, "char"), 16)), attribute(piece, "font"))
        elif name == "t" and symbol_font(font):
            piece.text = as_shown(piece.text or "", font)
        elif name in ("cr", "ptab"):
            piece.tag = W + ("br" if name == "cr" else "tab")
    settings = {}
    if _is_on(look, "strike") or _is_on(look, "dstrike"):
        settings["strike"] = "1"
    if run.find(f"{W}t") is not None:
        if "vertAlign" in look:
            settings["vertAlign"] = look["vertAlign"]
        elif (lift := re.fullmatch(r"(-?)(\d+(?:\.\d+)?)(pt)?", look.get("position", ""))) and (
            float(lift[2]) * (2 if lift[3] else 1) >= marks.SHIFTED_HALF_POINTS
        ):
            settings["vertAlign"] = "subscript" if lift[1] else "superscript"
    if settings and run.find(f"{W}rPr") is None:
        run.insert(0, etree.Element(f"{W}rPr"))
    for name, value in settings.items():
        run.find(f"{W}rPr").insert(0, etree.Element(W + name, {f"{W}val": value}))


def _fill_row(row: Any) -> None:
    """A row may start late or end early, with no cells for the columns that it leaves out."""
    hidden = row.find(f"{W}trPr/{W}hidden")
    if hidden is not None and attribute(hidden, "val", "1") not in _OFF:
        replace(row)
        return
    for name, place in (("gridAfter", len(row)), ("gridBefore", 0)):
        for _ in range(min(int(attribute(row.find(f"{W}trPr/{W}{name}"), "val", "0")), _MOST_COLUMNS)):
            row.insert(place, etree.Element(f"{W}tc"))
