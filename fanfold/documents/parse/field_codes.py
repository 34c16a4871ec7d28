"""Word's fields that store no result, since their code is what they show. DOCX, DOC and RTF have the same codes."""

from __future__ import annotations

import re

from fanfold.documents.parse import marks
from fanfold.documents.parse.glyphs import as_shown

_SYMBOL = re.compile(r'SYMBOL\s+(0x[\dA-F]{1,4}|\d{1,5})\b(?:.*?\\f\s*(?:"([^"]+)"|(\w+)))?.*', re.IGNORECASE)
_BUTTON = re.compile(r"(?:MACRO|GOTO)BUTTON\s+\S+\s*(.*)", re.IGNORECASE)
# A word with its pronunciation above it, or a character in a circle.
_OVERLAID = re.compile(
    r"EQ\s.*\\o\s*\\a[cdlr]\s*\((?:\\s\\(?:up|do) ?\d+\([^()]*\)|[○□])[,;]([^()\\]+)\)", re.IGNORECASE
)
_FRACTION = re.compile(r"EQ\s+\\f\s*\((\w+)[,;]\s*(\w+)\)", re.IGNORECASE)


def shown_by(code: str) -> str | None:
    """None for any other field."""
    code = code.strip()
    if symbol := _SYMBOL.fullmatch(code):
        number = int(symbol[1], 16 if symbol[1].lower().startswith("0x") else 10)
        return as_shown(chr(number), symbol[2] or symbol[3]) if number >= ord(" ") else marks.UNKNOWN_GLYPH
    if words := _BUTTON.fullmatch(code) or _OVERLAID.fullmatch(code):
        return words[1]
    if fraction := _FRACTION.fullmatch(code):
        return f" {fraction[1]}/{fraction[2]} "
    return marks.not_read("equation") if re.match(r"EQ\b", code, re.IGNORECASE) else None
