"""The numbers that Word puts before clauses and headings. The file holds only the rules for counting them.

A text says "subject to 4.2(b)", so each paragraph must have the label that its reader sees.
"""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any

from lxml import etree  # type: ignore[import-untyped]

from fanfold.documents.parse.glyphs import as_shown
from fanfold.documents.parse.package import attribute

HIDDEN = "hidden"
"""The attribute of a paragraph that is counted but not shown."""

_NAMESPACE = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
_W = f"{{{_NAMESPACE}}}"
_NAMES = {"w": _NAMESPACE}
_LEVELS = 9
_LARGEST_IN_LETTERS = 3999
_ROMAN = (
    *((1000, "M"), (900, "CM"), (500, "D"), (400, "CD"), (100, "C"), (90, "XC")),
    *((50, "L"), (40, "XL"), (10, "X"), (9, "IX"), (5, "V"), (4, "IV"), (1, "I")),
)


def add_labels(body: Any, rules: Any, styles: Any) -> None:
    """Type each numbered paragraph's label at its start. Bullets stay lists."""
    counter = _Counter(rules, styles)
    for paragraph in body.iter(f"{_W}p"):
        if (properties := paragraph.find("w:pPr", _NAMES)) is None or properties.find(
            "w:rPr/w:del", _NAMES
        ) is not None:
            continue
        if (label := counter.label(properties)) and HIDDEN not in paragraph.attrib:
            run = etree.Element(f"{_W}r")
            etree.SubElement(run, f"{_W}t").text = f"{label} "
            properties.addnext(run)
            etree.strip_elements(properties, f"{_W}numPr")
            # The list 0 is none, and overrides the style's.
            unnumbered = etree.SubElement(properties, f"{_W}numPr")
            for name in ("ilvl", "numId"):
                etree.SubElement(unnumbered, _W + name, {f"{_W}val": "0"})


def _value(element: Any, path: str) -> str | None:
    found = None if element is None else element.find(path, _NAMES)
    return None if found is None else found.get(f"{_W}val")


class _Counter:
    def __init__(self, rules: Any, styles: Any) -> None:
        self._styles = {style.get(f"{_W}styleId"): style for style in styles.iter(f"{_W}style")}
        self._lists = {each.get(f"{_W}numId"): each for each in rules.iter(f"{_W}num")}
        self._schemes = {each.get(f"{_W}abstractNumId"): each for each in rules.iter(f"{_W}abstractNum")}
        self._by_style = {_value(scheme, "w:styleLink"): scheme for scheme in self._schemes.values()}
        # Lists of one scheme count together, unless one says where to start again.
        self._counts: defaultdict[Any, dict[int, int]] = defaultdict(dict)
        self._begun: set[tuple[str | None, int]] = set()

    def label(self, properties: Any) -> str | None:
        """Call it once for each paragraph, in order."""
        list_id = self._inherited(properties, "numId")
        if (own := self._lists.get(list_id)) is None:
            return None
        scheme = self._schemes.get(_value(own, "w:abstractNumId"))
        if link := _value(scheme, "w:numStyleLink"):
            scheme = self._by_style.get(link)
        if scheme is None:
            return None
        levels = {int(each.get(f"{_W}ilvl", 0)): each for part in (scheme, own) for each in part.iter(f"{_W}lvl")}
        style = _value(properties, "w:pStyle")
        of_style = next((at for at, level in levels.items() if style and _value(level, "w:pStyle") == style), 0)
        if (depth := int(self._inherited(properties, "ilvl") or of_style)) not in levels:
            return None

        counts = self._counts[scheme]
        restart = _value(own, f"w:lvlOverride[@w:ilvl='{depth}']/w:startOverride")
        if restart is not None and (list_id, depth) not in self._begun:
            counts[depth] = int(restart) - 1
        self._begun.add((list_id, depth))
        for at in range(_LEVELS):
            start = int(_value(levels.get(at), "w:start") or 0)
            if at < depth:
                counts.setdefault(at, start)
            elif at == depth:
                counts[at] = counts.get(at, start - 1) + 1
            elif depth < int(_value(levels.get(at), "w:lvlRestart") or at):
                counts.pop(at, None)

        if _value(levels[depth], "w:numFmt") == "bullet":
            font = levels[depth].find("w:rPr/w:rFonts", _NAMES)
            bullet = as_shown(_value(levels[depth], "w:lvlText") or "", attribute(font, "ascii"))
            # In a checklist, the bullet is the answer.
            return bullet if bullet in ("☐", "☑", "☒") else None
        is_legal = levels[depth].find("w:isLgl", _NAMES) is not None

        def number(place: re.Match[str]) -> str:
            at = int(place[1]) - 1
            return spelled(counts.get(at, 1), None if is_legal else _value(levels.get(at), "w:numFmt"))

        return re.sub("%([1-9])", number, _value(levels[depth], "w:lvlText") or "").strip()

    def _inherited(self, properties: Any, name: str) -> str | None:
        value, style_id, seen = _value(properties, f"w:numPr/w:{name}"), _value(properties, "w:pStyle"), set()
        while value is None and style_id is not None and style_id not in seen:
            seen.add(style_id)
            style = self._styles.get(style_id)
            value, style_id = _value(style, f"w:pPr/w:numPr/w:{name}"), _value(style, "w:basedOn")
        return value


def spelled(count: int, form: str | None) -> str:
    if form == "none":
        return ""
    if form in ("lowerLetter", "upperLetter") and 0 < count <= _LARGEST_IN_LETTERS:
        letters = chr(ord("A") + (count - 1) % 26) * ((count + 25) // 26)
    elif form in ("lowerRoman", "upperRoman") and 0 < count <= _LARGEST_IN_LETTERS:
        letters = ""
        for worth, sign in _ROMAN:
            times, count = divmod(count, worth)
            letters += sign * times
    else:
        return f"{count:02}" if form == "decimalZero" else str(count)
    return letters.lower() if form.startswith("lower") else letters
