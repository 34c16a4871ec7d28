"""Finding JSON in a model's text, in time linear in its length.

Slips of notation that have one meaning are forgiven: trailing commas, comments, single quotes, bare keys, line breaks
in strings, and Python's True, False and None. Nothing is completed or guessed, so a value that was cut off is not JSON.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from typing import Any

import orjson

from fanfold.core.errors import InvalidReply

MAX_DEPTH = 100

# A string or comment that is never closed takes the rest of the text, so that no position is scanned twice.
_DOUBLE_QUOTED = r'"(?:[^"\\]++|\\.)*+"?'
_SINGLE_QUOTED = r"(?<!\w)'(?:[^'\\]++|\\.)*+'?"
_COMMENT = r"(?<![\w:])//[^\n]*+|/\*.*?(?:\*/|\Z)"
_OPENER = re.compile(r"[\[{]")
_STRUCTURE = re.compile(rf"{_DOUBLE_QUOTED}|{_SINGLE_QUOTED}|{_COMMENT}|[\[\]{{}}]", re.DOTALL)
_SLIP = re.compile(
    rf"(?P<string>{_DOUBLE_QUOTED})|(?P<single>{_SINGLE_QUOTED})|(?P<comment>{_COMMENT})"
    rf"|(?P<word>(?<!\w)[^\W\d]\w*+)(?P<colon>\s*+:)?",
    re.DOTALL,
)
_TRAILING_COMMA = re.compile(rf"({_DOUBLE_QUOTED})|,(?=\s*+[\]}}])", re.DOTALL)
_QUOTE_OR_ESCAPE = re.compile(r'\\.|"', re.DOTALL)
_FENCE = re.compile(r"^[ \t]*+```+[ \t]*+(\w*+)[ \t\r]*+$", re.MULTILINE)
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_REQUOTED = {'"': '\\"', "\\'": "'"}


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("an object has the same key twice")
    return members


def _finite(digits: str) -> float:
    number = float(digits)
    if not math.isfinite(number):
        raise ValueError(f"{digits} is not a finite number")
    return number


# The standard decoder, because faster ones keep only the last of two equal keys and round large integers.
_decode = json.JSONDecoder(object_pairs_hook=_object, parse_float=_finite, parse_constant=_finite, strict=False).decode


def _respelled(slip: re.Match[str]) -> str:
    if slip["comment"]:
        return " "
    if word := slip["word"]:
        return f'"{word}":' if slip["colon"] else _PYTHON_WORDS.get(word, word)
    if (single := slip["single"]) and len(single) > 1 and single.endswith("'"):
        return '"' + _QUOTE_OR_ESCAPE.sub(lambda mark: _REQUOTED.get(mark[0], mark[0]), single[1:-1]) + '"'
    return slip[0]


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
        if not level:
            return False
    return True


def decode_json(text: str) -> Any:
    """The value that the whole text stands for. Raises InvalidReply."""
    too_deep = f"The JSON is nested more than {MAX_DEPTH} levels deep."
    try:
        try:
            value = _decode(text)
        except json.JSONDecodeError:
            if not text.lstrip().startswith(("{", "[")):
                raise
            value = _decode(_TRAILING_COMMA.sub(r"\1", _SLIP.sub(_respelled, text)))
        # Half an emoji or a huge integer would otherwise fail only when the results are written.
        orjson.dumps(value)
    except RecursionError:
        raise InvalidReply(too_deep) from None
    except (ValueError, orjson.JSONEncodeError) as error:
        raise InvalidReply(f"The JSON is not valid: {error}.") from None
    if text.count("[") + text.count("{") >= MAX_DEPTH and _is_too_deep(value):
        raise InvalidReply(too_deep)
    return value


def _fenced_blocks(text: str) -> Iterator[str]:
    fences = _FENCE.finditer(text)
    for opening, closing in zip(fences, fences, strict=False):
        if opening[1].lower() in ("", "json"):
            yield text[opening.end() : closing.start()]


def _bracketed_spans(text: str) -> Iterator[str]:
    """The outermost ones only: a piece of a broken value must not pass for the whole."""
    position = 0
    while opener := _OPENER.search(text, position):
        depth, position = 0, len(text)
        for token in _STRUCTURE.finditer(text, opener.start()):
            depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
            if depth == 0:
                position = token.end()
                break
        yield text[opener.start() : position]


def json_candidates(text: str) -> Iterator[list[Any]]:
    """The values in the whole text, else those in its fenced blocks, and then those in its prose: a list for each.

    Raises InvalidReply if there is no value anywhere.
    """
    try:
        whole = decode_json(text)
    except InvalidReply:
        pass
    else:
        yield [whole]
        return
    problem, longest, found = InvalidReply("The reply holds no JSON."), 0, False
    for pieces in (_fenced_blocks(text), _bracketed_spans(text)):
        values = []
        for piece in pieces:
            try:
                values.append(decode_json(piece))
            except InvalidReply as error:
                if len(piece) > longest:
                    problem, longest = error, len(piece)
        if values:
            found = True
            yield values
    if not found:
        raise problem


def find_json(text: str) -> Any:
    """The text's JSON: all of it, else the first fenced block, else the first object or array. Raises InvalidReply."""
    return next(json_candidates(text))[0]
