"""Sources, such as `:reply.items.$0.trim()`: a node's name, then the steps that lead into its value.

A step that does not apply gives undefined, never an error. The one exception is `jsonParse()` on text that is not JSON.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from fanfold.core import values
from fanfold.core.codec import UNDEFINED
from fanfold.core.errors import RowError
from fanfold.core.values import SPACES

Step = Callable[[Any], Any]

_CUT = re.compile(r"(?<!\()\.(?!\))")
_LINE_BREAK = re.compile("[\n\r\u2028\u2029]")
_SEPARATOR_ARGUMENT = re.compile(rf"\.(?:split|join)\([-_:;.,{SPACES}]++\)")
_CALL = re.compile(r"([a-zA-Z]+)\(([^)]*)\)")
_INDEX = re.compile(r"\$([0-9]{1,18})")
_WORD = r"[A-Za-z0-9!#$%&(*+,\-./:;<=>?@]+"
_INTEGER = r"-?[0-9]{1,300}"
_FENCE = re.compile(r"\n```[a-zA-Z]*")


def fenced_block(text: str) -> Any:
    """What follows the first opening fence, its line break included, up to the closing one; or undefined."""
    text = "\n" + text
    opening = _FENCE.search(text)
    end = text.find("\n```", opening.end()) if opening else -1
    return text[opening.end() : end] if opening and end >= 0 else UNDEFINED


def _json_parse(text: str) -> Any:
    try:
        return values.or_default(values.parse_json(text), UNDEFINED)
    except ValueError as error:
        raise RowError(f"jsonParse() was given text that is not JSON: {error}.", kind="invalid") from error


def _to_number(text: str) -> Any:
    number = values.to_number(text)
    return UNDEFINED if math.isnan(number) else values.tidy(number)


def _extreme(pick: Callable[[list[float]], float], items: list[Any]) -> float:
    numbers = [values.to_number(item) for item in items] or [0]
    return math.nan if any(map(math.isnan, numbers)) else values.tidy(pick(numbers))


def _average(items: list[Any]) -> float:
    return values.tidy(values.add_up(items) / len(items)) if items else 0


def _values(container: Any) -> list[Any]:
    return list(container) if isinstance(container, list) else [container[k] for k in values.ordered_keys(container)]


def _equal(value: Any, word: str) -> Any:
    if isinstance(value, str):
        return value == word
    return value == values.to_number(word) if _is_finite(value) else UNDEFINED


def _default(value: Any, word: str) -> Any:
    if value is not UNDEFINED:
        return value
    return int(word) if re.fullmatch(_INTEGER, word) else word


def _is_finite(value: Any) -> bool:
    return values.is_number(value) and math.isfinite(values.to_number(value))


def _is(kind: Any) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kind)


_is_array, _is_string, _is_container, _is_anything = _is(list), _is(str), _is(list | dict), _is(object)

# For each function: what it applies to, the form of its argument, and what it does with the value and the argument.
_FUNCTIONS: dict[str, tuple[Callable[[Any], bool], str, Callable[[Any, str], Any]]] = {
    "length": (_is_array, "", lambda items, _: len(items)),
    "isEmpty": (_is_array, "", lambda items, _: not items),
    "flat": (_is_array, "", lambda items, _: values.flatten(items)),
    "sum": (_is_array, "", lambda items, _: values.add_up(items)),
    "average": (_is_array, "", lambda items, _: _average(items)),
    "mean": (_is_array, "", lambda items, _: _average(items)),
    "max": (_is_array, "", lambda items, _: _extreme(max, items)),
    "min": (_is_array, "", lambda items, _: _extreme(min, items)),
    "join": (_is_array, f"[-,{SPACES}]?", values.join),
    "keys": (_is_container, "", lambda container, _: values.ordered_keys(values.as_object(container))),
    "values": (_is_container, "", lambda container, _: _values(container)),
    "toJSON": (_is_container, "", lambda container, _: values.to_json_text(container)),
    "trim": (_is_string, "", lambda text, _: text.strip(SPACES)),
    "toLowerCase": (_is_string, "", lambda text, _: text.lower()),
    "toUpperCase": (_is_string, "", lambda text, _: text.upper()),
    "slice": (
        _is_string,
        f"{_INTEGER}(?:,[{SPACES}]*{_INTEGER})?",
        lambda text, ends: values.Utf16(text).slice(*(int(end.strip(SPACES)) for end in ends.split(","))),
    ),
    "split": (_is_string, f"[-_:;.,{SPACES}]+", lambda text, separator: text.split(separator)),
    "jsonParse": (_is_string, "", lambda text, _: _json_parse(text)),
    "toNumber": (_is_string, "", lambda text, _: _to_number(text)),
    "codeBlock": (_is_string, "", lambda text, _: fenced_block(text)),
    "codeBlockOrRaw": (_is_string, "", lambda text, _: values.or_default(fenced_block(text), text)),
    "equal": (_is_anything, _WORD, _equal),
    "add": (_is_finite, _INTEGER, lambda number, addend: values.add_up([number, addend])),
    "toString": (_is_finite, "", lambda number, _: values.to_text(number)),
    "not": (_is(bool), "", lambda flag, _: not flag),
    "default": (_is_anything, _WORD, _default),
}


def _compile_key(key: str) -> Step:
    if key == "$last":
        index = -1
    elif found := _INDEX.fullmatch(key):
        index = int(found[1])
    else:
        return lambda value: value.get(key, UNDEFINED) if isinstance(value, dict) else UNDEFINED

    def element(value: Any) -> Any:
        if isinstance(value, list):
            return value[index] if value and index < len(value) else UNDEFINED
        return value.get(key, UNDEFINED) if isinstance(value, dict) else UNDEFINED

    return element


def _compile_step(step: str) -> Step:
    as_key = _compile_key(step)
    call = _CALL.fullmatch(step)
    if not call or call[1] not in _FUNCTIONS:
        return as_key
    applies, form, function = _FUNCTIONS[call[1]]
    argument = call[2]
    if not re.fullmatch(form, argument):
        return as_key
    return lambda value: function(value, argument) if applies(value) else as_key(value)


@lru_cache(maxsize=4096)
def compile_path(steps: tuple[str, ...], *, functions: bool = True) -> Step:
    """A function that takes a value and follows the steps into it."""
    compiled = [_compile_step(step) if functions else _compile_key(step) for step in steps]
    if len(compiled) == 1:
        return compiled[0]

    def follow(value: Any) -> Any:
        for step in compiled:
            value = step(value)
        return value

    return follow


class Source:
    """One source, parsed once. `text` starts with its colon."""

    __slots__ = ("_follow", "node", "steps", "text")

    def __init__(self, text: str) -> None:
        self.text = text
        self.node, *steps = _CUT.split(text[1:])
        self.steps = tuple(steps)
        self._follow = compile_path(self.steps)

    def resolve(self, scope: Mapping[str, Any]) -> Any:
        """The value that this source names among the nodes' results in `scope`, or UNDEFINED."""
        return self._follow(scope.get(self.node, UNDEFINED))

    def __repr__(self) -> str:
        return f"Source({self.text!r})"


def parse_source(value: Any) -> Source | None:
    """The source that a value spells, if it does: one line that starts with a colon.

    A line break may stand only in the argument of `split` or `join`.
    """
    if not isinstance(value, str) or not value.startswith(":"):
        return None
    if _LINE_BREAK.search(value) and _LINE_BREAK.search(_SEPARATOR_ARGUMENT.sub("", value)):
        return None
    return Source(value)
