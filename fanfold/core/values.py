"""JavaScript's rules for values, which graphs and templates follow.

A value is JSON data or UNDEFINED. A tuple counts as nothing special: whatever brings values in turns it into a list.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, TypeGuard

from fanfold.core.codec import UNDEFINED

SPACES = (
    "\t\n\v\f\r \xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
    "\u2028\u2029\u202f\u205f\u3000\ufeff"
)
"""JavaScript's whitespace, which is not quite Python's."""

_LARGEST_EXACT = 2**53
_DECIMAL = re.compile(r"[+-]?(?:(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?|Infinity)")
_PREFIXED = re.compile(r"0(?:[xX][0-9a-fA-F]+|[oO][0-7]+|[bB][01]+)")
_ARRAY_INDEX = re.compile(r"0|[1-9][0-9]{0,9}")


def is_number(value: Any) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)


def is_missing(value: Any) -> bool:
    """Whether the value is null or undefined."""
    return value is None or value is UNDEFINED


def or_default(value: Any, default: Any) -> Any:
    """JavaScript's `value ?? default`."""
    return default if value is None or value is UNDEFINED else value


def is_truthy(value: Any) -> bool:
    """JavaScript's own test, in which `[]` and `{}` are true and NaN is false."""
    return isinstance(value, list | dict) or (bool(value) and value == value)


def is_true(value: Any) -> bool:
    """The test of `if`, `unless` and `while`, in which `[]` is false."""
    return bool(value) if isinstance(value, list) else is_truthy(value)


def strictly_equal(left: Any, right: Any) -> bool:
    if is_number(left) and is_number(right):
        return left == right
    if isinstance(left, str):
        return bool(left == right)
    return left is right


def tidy(number: float) -> float:
    """The number as an int if it is whole, since JavaScript has one kind of number and prints 2.0 as 2."""
    return int(number) if abs(number) <= _LARGEST_EXACT and number == int(number) else number


def to_number(value: Any) -> float:
    """JavaScript's `Number(value)`: NaN if the value is not numeric."""
    if isinstance(value, int | float):
        try:
            return float(value)
        except OverflowError:
            return math.inf if value > 0 else -math.inf
    if value is None:
        return 0.0
    if not isinstance(value, str | list):
        return math.nan
    text = to_text(value).strip(SPACES)
    if _DECIMAL.fullmatch(text):
        return float(text)
    if _PREFIXED.fullmatch(text):
        return to_number(int(text, 0))
    return math.nan if text else 0.0


def add_up(values: Iterable[Any]) -> float:
    """Adds left to right in doubles: newer Pythons' `sum` compensates for rounding, and so gives other digits."""
    total = 0.0
    for value in values:
        total += to_number(value)
    return tidy(total)


def _number_text(number: float) -> str:
    if isinstance(number, int) and abs(number) < 10**21:
        return str(number)
    number = to_number(number)
    if not math.isfinite(number):
        return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"
    if number == 0:
        return "0"
    if 1e-6 <= abs(number) < 1e21:
        return format(Decimal(repr(number)), "f").removesuffix(".0")
    digits, _, exponent = repr(number).partition("e")
    return f"{digits}e{int(exponent):+d}"


def to_text(value: Any) -> str:
    """JavaScript's `String(value)`."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float):
        return _number_text(value)
    if isinstance(value, list):
        return join(value, ",")
    if value is None:
        return "null"
    return "undefined" if value is UNDEFINED else "[object Object]"


def join(values: Iterable[Any], separator: str) -> str:
    return separator.join("" if is_missing(value) else to_text(value) for value in values)


def flatten(values: list[Any], depth: float = 1) -> list[Any]:
    flat: list[Any] = []
    for value in values:
        if depth >= 1 and isinstance(value, list):
            flat += flatten(value, depth - 1)
        else:
            flat.append(value)
    return flat


def ordered_keys(mapping: Mapping[str, Any]) -> list[str]:
    """Keys that are array indexes first, ascending, then the rest as inserted."""
    indexes = {key for key in mapping if key.isdigit() and _ARRAY_INDEX.fullmatch(key) and int(key) < 2**32 - 1}
    if not indexes:
        return list(mapping)
    return sorted(indexes, key=int) + [key for key in mapping if key not in indexes]


def as_object(value: Any) -> dict[str, Any]:
    """JavaScript's `{...value}`. The result may be the value itself."""
    if isinstance(value, dict):
        return value
    return {str(index): item for index, item in enumerate(value)} if isinstance(value, list | str) else {}


def to_json_value(value: Any) -> Any:
    """What JSON makes of a value: undefined vanishes from objects, and elsewhere is null, as NaN and infinity are."""
    if isinstance(value, dict):
        return {key: to_json_value(value[key]) for key in ordered_keys(value) if value[key] is not UNDEFINED}
    if isinstance(value, list):
        return [to_json_value(item) for item in value]
    if isinstance(value, float) or (isinstance(value, int) and not -(2**63) <= value < 2**64):
        number = to_number(value)
        return tidy(number) if math.isfinite(number) else None
    return None if value is UNDEFINED else value


def to_json_text(value: Any, *, indent: bool = True) -> str:
    """JavaScript's `JSON.stringify`, with an indent of two spaces or on one line."""
    return _json_text(value, "\n", "  ") if indent else _json_text(value, "", "")


def _json_text(value: Any, margin: str, indent: str) -> str:
    if isinstance(value, str):
        return json.encoder.encode_basestring(value)
    inner = margin + indent
    if isinstance(value, list):
        brackets, items = "[]", [_json_text(item, inner, indent) for item in value]
    elif isinstance(value, dict):
        colon = ": " if indent else ":"
        keys = [key for key in ordered_keys(value) if value[key] is not UNDEFINED]
        brackets, items = (
            "{}",
            [_json_text(key, "", "") + colon + _json_text(value[key], inner, indent) for key in keys],
        )
    elif isinstance(value, int | float) and math.isfinite(to_number(value)):
        return to_text(value)
    else:
        return "null"
    return f"{brackets[0]}{inner}{(',' + inner).join(items)}{margin}{brackets[1]}" if items else brackets


def _refuse_constant(name: str) -> Any:
    raise ValueError(f"{name} is not JSON")


def parse_json(text: str) -> Any:
    """JavaScript's `JSON.parse`. Raises ValueError."""
    try:
        return json.loads(text, parse_constant=_refuse_constant)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


class Utf16:
    """A string measured and cut in UTF-16 units, as JavaScript's are. A cut inside an emoji moves to its end."""

    def __init__(self, text: str) -> None:
        self._units = text.encode("utf-16-le", "surrogatepass")

    def __len__(self) -> int:
        return len(self._units) // 2

    def slice(self, start: int, stop: int | None = None) -> str:
        start, stop, _ = slice(start, stop).indices(len(self))
        return self._units[self._offset(start) : self._offset(stop)].decode("utf-16-le", "surrogatepass")

    def _offset(self, unit: int) -> int:
        is_second_half = 0 < unit < len(self) and 0xDC <= self._units[2 * unit + 1] <= 0xDF
        return 2 * (unit + is_second_half)
