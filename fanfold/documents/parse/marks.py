"""The signs that stand in a document's text for what is not plain words, the same in every format.

A result's `unread` is made from the marks in the finished text, so the two cannot disagree.
"""

from __future__ import annotations

import bisect
import re
from collections.abc import Iterable, Sequence
from typing import Any

PICTURE_PAGE = "[This page is a picture, which was not read.]"
HIDDEN_SLIDE = "[This slide is hidden when the slides are shown.]"
SHIFTED_HALF_POINTS = 5
"""Text that Word lifts by less than this is only being lined up."""
UNKNOWN_GLYPH = "\ufffd"

_NOT_READ = r"\[Not read: (?P<what>[^\]\n]+)\]"
_UNREAD = re.compile(
    rf"{_NOT_READ}|\[Image: (?P<picture>[^\]]*)\]|\[Attachment: (?P<attachment>[^\n]*?), not read\. "
    rf"|(?P<page>{re.escape(PICTURE_PAGE)})|{UNKNOWN_GLYPH}"
)
_NOT_WORDS = re.compile(rf"{_NOT_READ}|{re.escape(PICTURE_PAGE)}|\[(?:Page|Slide) \d+\]|\| ---|\|")
_ORDINAL = re.compile(r"st|nd|rd|th|e|er|re|[eè]me|\W*", re.IGNORECASE)
_LONGEST_DESCRIPTION = 80


def not_read(what: str) -> str:
    return f"[Not read: {' '.join(what.replace(']', ')').replace('[', '(').split())}]"


def picture(description: str = "") -> str:
    return f"[Image: {description}]" if description.strip() else not_read("picture")


def words_in_picture(words: str, description: str = "") -> str:
    return f"[Words in a picture{f' ({description})' * bool(description.strip())}: {words}]"


def attachment_not_read(name: str, reason: str) -> str:
    return f"[Attachment: {' '.join(name.split())}, not read. {reason}]"


def box(is_ticked: bool) -> str:
    return "☒" if is_ticked else "☐"


def struck(text: str) -> str:
    return _between("~~", text, "~~")


def shifted(text: str, shift: float, before: str) -> str:
    """Text that is raised, if `shift` is above 0, or lowered. "1st" and "H2O" read rightly with no mark."""
    follows_digit = before[-1:].isdigit()
    if shift > 0 and (re.search(r"\d", text) or (follows_digit and not _ORDINAL.fullmatch(text.strip()))):
        return _between("<sup>", text, "</sup>")
    return _between("<sub>", text, "</sub>") if shift < 0 and follows_digit and text[:1].isdigit() else text


def _between(opening: str, text: str, closing: str) -> str:
    return text.replace(inner, opening + inner + closing, 1) if (inner := text.strip()) else text


def table(rows: Iterable[Iterable[object]]) -> str:
    cells = [["" if cell is None else " ".join(str(cell).split()).replace("|", r"\|") for cell in row] for row in rows]
    cells[1:1] = [["---"] * len(row) for row in cells[:1]]
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def margins(kind: str, lines: Iterable[str]) -> list[str]:
    """Each distinct line of the page headers or footers, where a letter keeps its sender and its reference."""
    return [f"[Page {kind}: {line}]" for line in dict.fromkeys(map(str.strip, lines)) if line and not line.isdigit()]


class Inserts:
    """Finished text, held back while a library converts the document around it."""

    def __init__(self) -> None:
        self._held: list[str] = []

    def hold(self, text: str) -> str:
        """What to put in the document meanwhile."""
        self._held.append(text)
        return f"\ufdd0{len(self._held) - 1}\ufdd1"

    def fill(self, text: str) -> str:
        def held(place: re.Match[str]) -> str:
            insert = self._held[int(place[1])]
            if text.startswith("|", text.rfind("\n", 0, place.start()) + 1):
                return insert.replace("\n", " ").replace("|", r"\|")
            is_apart = text[max(place.start() - 1, 0) : place.start()] in "\n"
            ends_line = text[place.end() : place.end() + 1] in "\n"
            return "\n\n" * (not is_apart) + insert + "\n\n" * (not ends_line) if "\n" in insert else insert

        return re.sub(r"\ufdd0(\d+)\ufdd1", held, text)


def has_words(text: str) -> bool:
    return bool(_NOT_WORDS.sub("", text).strip())


def unread_parts(text: str, page_starts: Sequence[int]) -> list[dict[str, Any]]:
    parts, pages_with_glyphs = [], set()
    for mark in _UNREAD.finditer(text):
        page = bisect.bisect_right(page_starts, mark.start()) or None
        if mark["what"]:
            what = mark["what"]
        elif mark["picture"] is not None:
            what = f"picture: {' '.join(mark['picture'].split())[:_LONGEST_DESCRIPTION]}"
        elif mark["attachment"] is not None:
            what = f"attachment: {mark['attachment']}"
        elif mark["page"]:
            what = "scanned page or picture"
        elif page in pages_with_glyphs:
            continue
        else:
            what = "glyphs with no meaning"
            pages_with_glyphs.add(page)
        parts.append({"what": what, "page": page})
    return parts
