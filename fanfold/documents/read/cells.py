"""A sheet's cell as a plain value that means what the sheet shows. Number formats are written as Excel writes them."""

from __future__ import annotations

import datetime
import functools
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from fanfold.documents.parse import marks
from fanfold.documents.read import grids

GENERAL = "General"

_TOKEN = re.compile(r'"[^"]*"?|\[[^\]]*\]?|[\\_*].|general|E[-+]|.', re.IGNORECASE | re.DOTALL)
_DIGIT = re.compile(r"[0#?@]|general|E[-+]", re.IGNORECASE)
_CONDITION = re.compile(r"\[[<>=]")


@dataclass(frozen=True, slots=True)
class _Section:
    """What a format does to positive numbers, to negative ones, or to zero."""

    is_percentage: bool = False
    before: str = ""
    after: str = ""
    padding: tuple[str, ...] = ()
    """Of postcodes and account numbers, such as "INV-"0000: the text before, between and after the digits."""
    word: str = ""
    """Shown in place of the number, as "Yes";;"No" does."""
    has_digits: bool = True


def plain_value(value: Any, form: str, with_unit: bool) -> Any:
    if value is None:
        return ""
    if isinstance(value, str):
        return grids.tidy(value.replace("\r\n", "\n"))
    if isinstance(value, float):
        # Excel shows 15 digits; the rest is the noise of binary arithmetic.
        value = int(value) if value.is_integer() and abs(value) < 1e15 else float(f"{value:.15g}")
    if type(value) in (int, float) and form != GENERAL:
        return _as_shown(value, form, with_unit)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(abs(round(value.total_seconds())), 60)
        return f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return value


def marked_text(runs: Iterable[tuple[str, int, bool]]) -> str:
    """Of a cell whose parts differ: each one's text, 1 if it is raised or -1 if lowered, and whether it is struck."""
    whole = ""
    for text, shift, is_struck in runs:
        shown = marks.shifted(text, shift, whole)
        whole += marks.struck(shown) if is_struck else shown
    return whole.replace("~~~~", "").replace("</sup><sup>", "")


def unit_of(form: str) -> str | None:
    """The currency or unit that a format puts beside a number, or "". None if its numbers become text anyway."""
    first = _sections(form)[0]
    if first.is_percentage or first.padding or first.word:
        return None
    return f"{first.before}{first.after}".strip()


def _as_shown(number: float, form: str, with_unit: bool) -> float | str:
    """Text where the bare number would mean something else than the sheet shows."""
    sections = _sections(form)
    index = 1 if number < 0 else 2 if number == 0 else 0
    section = sections[index] if index < len(sections) else sections[0]
    if section.word and not sections[0].has_digits:
        # This is how LibreOffice saves a boolean in Excel's formats.
        return {"TRUE": True, "FALSE": False}.get(section.word, section.word)
    if not section.has_digits:
        section = sections[0]
    if section.is_percentage:
        return f"{number * 100:.15g}%"
    if section.padding and type(number) is int and number >= 0:
        digits = str(number).zfill(len(section.padding) - 1)
        surplus = len(digits) - len(section.padding) + 2
        places = [digits[:surplus], *digits[surplus:], ""]
        return "".join(text + place for text, place in zip(section.padding, places, strict=True)).strip()
    if (with_unit and (section.before or section.after)) or section.after.strip() == "%":
        return f"{'-' * (number < 0)}{section.before}{abs(number)}{section.after}"
    return number


@functools.lru_cache(maxsize=1024)
def _sections(form: str) -> list[_Section]:
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(form):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    if not _CONDITION.search(form):
        return list(map(_section, sections))
    # Conditions choose among ways to show one kind of number, and the last is for all others.
    return [last if (last := _section(sections[-1])).has_digits else _Section()]


def _section(tokens: list[str]) -> _Section:
    texts, digits = [""], ""
    for token in tokens:
        if _DIGIT.fullmatch(token):
            texts.append("")
        else:
            texts[-1] += _literal(token)
        digits += token if _DIGIT.fullmatch(token) or token in ".,%" else ""
    if len(texts) == 1:
        return _Section(word=_unit(texts[0]).strip(), has_digits=False)
    before, after = _unit(texts[0]).lstrip(), _unit(texts[-1]).rstrip()
    if re.fullmatch("00+", digits):
        return _Section(padding=tuple(texts))
    # A comma after the digits divides by a thousand, and then "k" or "M" is not the unit of the value itself.
    if re.search(r",(\.|$)", digits):
        after = "".join(sign for sign in after if unicodedata.category(sign) == "Sc")
    return _Section("%" in digits, before, after)


def _literal(token: str) -> str:
    if token.startswith("[$"):
        return token[2:-1].partition("-")[0]
    if token[0] in "[_*.,%":
        return ""
    return token.strip('"') if token[0] == '"' else token[-1]


def _unit(text: str) -> str:
    """Without the signs and brackets of a negative number. Punctuation alone is no unit."""
    is_unit = any(sign.isalpha() or sign in "%‰°" or unicodedata.category(sign) == "Sc" for sign in text)
    if text.count("(") != text.count(")"):
        text = re.sub("[()]", "", text)
    return re.sub(r"^\s*[-+]|[-+]\s*$", "", text).replace("\xa0", " ") if is_unit else ""
