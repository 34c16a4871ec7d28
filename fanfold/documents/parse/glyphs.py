"""Characters of symbol fonts. A file stores "m" or "þ" where its reader sees μ or a ticked box."""

from __future__ import annotations

import re

from fanfold.documents.parse.marks import UNKNOWN_GLYPH

PRIVATE = re.compile("[\ue000-\uf8ff]")

_FONT = re.compile(r"(?:[A-Z]{6}\+)?(symbol|webdings|wingdings)[ -]?([23]?)(?:MT|-?regular)?", re.IGNORECASE)
# The table's own boxes and ticks are rare characters, which models know less well.
_FAMILIAR = str.maketrans("🗹🗷⮽🗵⌧🞎🞏🞐🗆🗸🗶🗴⮚", "☑☒☒☒☒☐☐☐☐✓✗✗➢")
# Programs that have lost the font's name still write Word's bullets and boxes with these codes.
_CUSTOMARY = {"\uf0b7": "•", "\uf0a7": "▪", "\uf0fe": "☑", "\uf0fd": "☒", "\uf0fc": "✓"}


def symbol_font(name: str | None) -> str | None:
    found = _FONT.fullmatch((name or "").strip("'\" "))
    return f"{found[1].title()} {found[2]}".strip() if found else None


def as_shown(text: str, font_name: str | None = None) -> str:
    """A glyph whose meaning is known only to its font becomes the mark for that."""
    if (font := symbol_font(font_name)) is None:
        return PRIVATE.sub(lambda code: _CUSTOMARY.get(code[0], UNKNOWN_GLYPH), text)
    return "".join(_symbol(character, font) for character in text).translate(_FAMILIAR)


def _symbol(character: str, font: str) -> str:
    # Most documents never get here, and the import takes as long as ten pages of a PDF.
    from mammoth.docx.dingbats import dingbats

    code = ord(character) - 0xF000 * ("\uf000" <= character <= "\uf0ff")
    if character.isspace() or (code > 0xFF and not PRIVATE.match(character)):
        return character
    return chr(dingbats.get((font, code), ord(UNKNOWN_GLYPH)))
