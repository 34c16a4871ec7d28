"""When an answer and a label that a person has typed mean the same."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import Any

from fanfold.client.results import RowResult
from fanfold.steps.fields import find_key

ABSENT: Any = object()
_NUMBER = re.compile(r"[+-]?(\d+|\d{1,3}(,\d{3})+)?(\.\d+)?(?<=\d)(e[+-]?\d{1,3})?")
_SYNONYMS = {"yes": "true", "no": "false"}
_SHORT_BOOLEANS = {"y": "true", "t": "true", "1": "true", "1.0": "true", "n": "false", "f": "false", "0": "false"}
_SHORT_BOOLEANS["0.0"] = "false"
_NULLS = frozenset({"null", "none", "n/a"})
# What pandas makes of a column of whole numbers that has a gap.
_WHOLE_FLOAT = re.compile(r"(-?\d+)\.0")


def value_at(holder: Any, path: str) -> Any:
    """ABSENT if there is none. Dots lead into objects, unless a key has them."""
    if not isinstance(holder, Mapping):
        return ABSENT
    if (key := find_key(holder, path)) is not None:
        return holder[key]
    outer, _, inner = path.partition(".")
    return value_at(value_at(holder, outer), inner) if inner else ABSENT


def answer_of(result: RowResult, field: str | None) -> Any:
    """An answer that is not an object has no fields, so any name means the whole of it."""
    if field is None or not isinstance(result.data, Mapping):
        return result.output if result.data is None else result.data
    found = value_at(result.data, field)
    return result.output if found is ABSENT and field == "output" else found


def is_empty(label: Any) -> bool:
    return label is ABSENT or label is None or (isinstance(label, str) and not label.strip())


def kind_of(answer: Any) -> type:
    """A choice of yes or no is labelled as a boolean is."""
    return bool if isinstance(answer, str) and meaning(answer, ()) in _SYNONYMS.values() else type(answer)


def meaning(value: Any, kinds: Collection[type]) -> str:
    """Equal for values that mean the same. `kinds` are the types among the answers, which say how to read a text."""
    if isinstance(value, Mapping):
        return json.dumps({key: meaning(part, {type(part)}) for key, part in value.items()}, sort_keys=True)
    if isinstance(value, str) and list in kinds:
        value = [part.strip(" '\"") for part in re.split("[,;|\n]", value.strip().strip("[]"))]
    if isinstance(value, list):
        return "; ".join(sorted({meaning(part, {int}) for part in value} - {""}))
    text = "" if value is None else " ".join(unicodedata.normalize("NFKC", str(value)).casefold().split()).rstrip(".")
    if bool in kinds or isinstance(value, bool):
        text = _SHORT_BOOLEANS.get(text, text)
    if type(None) in kinds and text in _NULLS:
        return ""
    if whole := _WHOLE_FLOAT.fullmatch(text):
        text = whole[1]
    if (int in kinds or float in kinds or not isinstance(value, str)) and _NUMBER.fullmatch(text):
        text = f"{Decimal(text.replace(',', '')):f}"
        text = text.rstrip("0").rstrip(".") if "." in text else text
    return _SYNONYMS.get(text, text)
