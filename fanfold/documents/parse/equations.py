"""Equations on one line, as in `(a+b)/2` and `10^6`, from Office's markup or from MathML."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from fanfold.documents.parse import marks

_SIMPLE = re.compile(r"[\d.,]+|[^\W\d]+|\([^()]*\)|.?")
# By the element's name: its form, in which each name or number is one of its children.
_OFFICE_FORMS = {
    "f": "{num}/{den}",
    "sSup": "{e}^{sup}",
    "sSub": "{e}_{sub}",
    "sSubSup": "{e}_{sub}^{sup}",
    "sPre": "_{sub}^{sup} {e}",
    "limLow": "{e}_{lim}",
    "limUpp": "{e}^{lim}",
    "func": "{fName} {e}",
    "bar": "bar({e})",
}
_MATHML_FORMS = {
    "mfrac": "{0}/{1}",
    "mroot": "{0}^(1/{1})",
    **dict.fromkeys(("msup", "mover"), "{0}^{1}"),
    **dict.fromkeys(("msub", "munder"), "{0}_{1}"),
    **dict.fromkeys(("msubsup", "munderover"), "{0}_{1}^{2} "),
}
_STRIKES = (
    *(f"{{*}}rPr/{{*}}{name}" for name in ("strike", "dstrike")),
    *(f"{{*}}borderBoxPr/{{*}}strike{way}" for way in ("H", "BLTR", "TLBR")),
)
_ROWS = frozenset(("math", "semantics", "mrow", "mstyle", "mpadded", "mtd"))
_COMPOUND = frozenset(("f", "sSup", "sSub", "sSubSup", "rad", "mfrac", "mroot", "msup", "msub", "msubsup"))


def office_math(element: Any) -> str:
    name = _name(element)
    if name == "t":
        return element.text or ""
    if name.endswith("Pr") or name in ("del", "moveFrom"):
        return ""
    if _is_set(element, "{*}rPr/{*}vanish") or _is_set(element, "{*}phantPr/{*}show") is False:
        return ""
    children = [(_name(child), office_math(child)) for child in element.iterchildren("{*}*")]
    parts = dict.fromkeys(("e", "num", "den", "sub", "sup", "lim", "fName", "deg"), "")
    parts |= {child: _grouped(text) for child, text in children}
    items = [text for child, text in children if child in ("e", "mr", "oMath")]

    def setting(key: str, default: str) -> str:
        found = element.find(f"{{*}}{name}Pr/{{*}}{key}")
        return default if found is None else next(iter(found.attrib.values()), "")

    if name == "f" and setting("type", "") == "noBar":
        return f"{parts['num']} over {parts['den']}"
    if name in _OFFICE_FORMS:
        return _OFFICE_FORMS[name].format_map(parts)
    if name == "rad":
        return f"{parts['e']}^(1/{parts['deg']})" if parts["deg"] else f"√{parts['e']}"
    if name == "nary":
        bounds = "".join(sign + parts[key] for sign, key in (("_", "sub"), ("^", "sup")) if parts[key])
        return f"{setting('chr', '∫')}{bounds} {parts['e']}"
    if name == "d":
        return setting("begChr", "(") + setting("sepChr", "|").join(items) + setting("endChr", ")")
    if name == "acc":
        return parts["e"] + setting("chr", "\u0302")
    if name in ("m", "mr", "eqArr", "oMathPara"):
        return (", " if name == "mr" else "; ").join(items)
    if any(_is_set(element, path) for path in _STRIKES):
        return marks.struck(_in_a_row(children))
    return _in_a_row(children)


def _is_set(element: Any, path: str) -> bool | None:
    """None if it is not stated."""
    found = element.find(path)
    return None if found is None else next(iter(found.attrib.values()), "1") not in ("0", "false", "off")


def mathml(element: Any) -> str:
    name = _name(element)
    if name.startswith("annotation") or name == "mphantom":
        return ""
    children = [(_name(child), mathml(child)) for child in _ungrouped(element)]
    texts = [text for _, text in children]
    if not children:
        return (element.text or "").strip()
    if name in _MATHML_FORMS:
        return _MATHML_FORMS[name].format(*map(_grouped, texts), "", "")
    if name == "menclose" and "strike" in element.get("notation", ""):
        return marks.struck(_in_a_row(children))
    if name == "msqrt":
        return f"√{_grouped(_in_a_row(children))}"
    if name == "mfenced":
        return f"{element.get('open', '(')}{', '.join(texts)}{element.get('close', ')')}"
    if name in ("mtable", "mtr"):
        return (", " if name == "mtr" else "; ").join(texts)
    return _in_a_row(children)


def _ungrouped(element: Any) -> Iterator[Any]:
    """Its children. A row within a row only groups, and would hide a fraction from the number before it."""
    for child in element.iterchildren("{*}*"):
        yield from _ungrouped(child) if {_name(element), _name(child)} <= _ROWS else [child]


def _name(element: Any) -> str:
    return str(element.tag).rpartition("}")[2].rpartition(":")[2]


def _grouped(text: str) -> str:
    return text if _SIMPLE.fullmatch(text := text.strip()) else f"({text})"


def _in_a_row(children: list[tuple[str, str]]) -> str:
    """A space keeps 2 and 1/2 from reading as 21/2."""
    line, last = "", ""
    for name, text in children:
        if text:
            line += " " * (line[-1:].isalnum() and text[0].isalnum() and bool(_COMPOUND & {name, last})) + text
            last = name
    return line
