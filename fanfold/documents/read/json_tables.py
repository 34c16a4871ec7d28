"""Records from JSONL and JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from fanfold.core.errors import InputError
from fanfold.documents import limits
from fanfold.documents.read.streams import too_long

Record = tuple[dict[str, Any], str]
"""A row's fields and where they were found."""

PIECE_CHARACTERS = 1 << 16
_SPACE = re.compile(r"[ \t\n\r]*")
_SURROGATE = re.compile("[\ud800-\udfff]")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key '{key}' appears twice in one object")
            seen.add(key)
    return fields


# Faster parsers round integers past 64 bits, which would change an id. Python and pandas write NaN for "missing".
_parse = json.JSONDecoder(object_pairs_hook=_object, parse_constant=lambda _: None).raw_decode


def jsonl_records(lines: Iterator[str], name: str) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        origin = f"{name}, line {number}"
        if len(line) > limits.ROW_CHARACTERS:
            raise too_long(origin)
        # Files that were joined with `cat` keep each one's byte-order mark.
        if not (text := line.strip(" \t\n\ufeff")):
            continue
        try:
            value, end = _parse(text)
            if end < len(text):
                raise json.JSONDecodeError("Extra data", text, end)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{origin}, column {error.colno}: not valid JSON: {_cause(error)}. A JSONL file has one whole object "
                "on each line; name the file .json if it is an array or its objects span lines."
            ) from error
        except (ValueError, RecursionError) as error:
            raise _refused(error, origin) from None
        yield _fields(value, text, origin), origin


def json_records(pieces: Iterator[str], name: str) -> Iterator[Record]:
    """The items of a top-level array, one at a time; or top-level objects, one after another."""
    window = _Window(pieces, name)
    while first := window.peek():
        if first != "[":
            yield window.record()
            continue
        window.skip()
        while window.peek() != "]":
            yield window.record()
            if window.peek() == ",":
                window.skip()
            elif window.peek() != "]":
                raise InputError(f"{window.place()}: not valid JSON: expected ',' or ']'. Is the file cut short?")
        window.skip()


class _Window:
    """The part of a JSON text that is being parsed."""

    def __init__(self, pieces: Iterator[str], name: str) -> None:
        self._pieces, self._name = pieces, name
        self._text, self._at, self._line, self._count = "", 0, 1, 0

    def place(self) -> str:
        return f"{self._name}, line {self._line}"

    def peek(self) -> str:
        """The next character that is not space; empty at the end."""
        while True:
            self._advance(_SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._extend():
                return self._text[self._at : self._at + 1]

    def skip(self) -> None:
        self._at += 1

    def record(self) -> Record:
        self.peek()
        self._count += 1
        origin = f"{self.place()}, item {self._count}"
        while True:
            try:
                value, end = _parse(self._text, self._at)
                break
            except json.JSONDecodeError as error:
                # No token spans lines, so more text cannot mend a fault that has a line end after it.
                may_be_cut = self._text.find("\n", error.pos) < 0
                if may_be_cut and len(self._text) - self._at > limits.ROW_CHARACTERS:
                    raise too_long(origin, "Check that it is valid JSON, with the rows in a top-level array.") from None
                line = self._line + self._text.count("\n", self._at, error.pos)
                if not (may_be_cut and self._extend()):
                    raise InputError(f"{self._name}, line {line}: not valid JSON: {_cause(error)}.") from error
            except (ValueError, RecursionError) as error:
                raise _refused(error, origin) from None
        if end - self._at > limits.ROW_CHARACTERS:
            raise too_long(origin)
        fields = _fields(value, self._text[self._at : end], origin)
        self._advance(end)
        return fields, origin

    def _advance(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _extend(self) -> bool:
        """Double what is left, so that parsing a long item again and again stays linear."""
        parts = [self._text[self._at :]]
        wanted = max(min(len(parts[0]), limits.ROW_CHARACTERS - len(parts[0])), PIECE_CHARACTERS)
        for piece in self._pieces:
            parts.append(piece)
            if (wanted := wanted - len(piece)) <= 0:
                break
        self._text, self._at = "".join(parts), 0
        return len(parts) > 1


def _cause(error: json.JSONDecodeError) -> str:
    cause = error.msg[0].lower() + error.msg[1:].removesuffix(" at").removesuffix(" starting")
    found = error.doc[error.pos : error.pos + 20].partition("\n")[0]
    return f"{cause} at {found!r}" if found else cause


def _refused(error: ValueError | RecursionError, origin: str) -> InputError:
    if isinstance(error, RecursionError):
        return too_deep(origin)
    return InputError(f"{origin}: {str(error).partition(';')[0]}.")


def too_deep(origin: str) -> InputError:
    return InputError(f"{origin}: the row is nested deeper than the limit of {limits.NESTING} levels.")


def _fields(value: Any, text: str, origin: str) -> dict[str, Any]:
    if type(value) is str:
        value = {"text": value}
    elif type(value) is not dict:
        found = "an array" if isinstance(value, list) else json.dumps(value)[:40]
        raise InputError(
            f'{origin}: a row must be an object, such as {{"text": "..."}}, and this is {found}. '
            "An array of rows belongs at the top level of a .json file."
        )
    level = [item for item in value.values() if type(item) in (dict, list)]
    for _ in range(limits.NESTING):
        if not level:
            break
        level = [
            item
            for inner in level
            for item in (inner.values() if type(inner) is dict else inner)
            if type(item) in (dict, list)
        ]
    else:
        raise too_deep(origin)
    if "\\" in text and ("\\ud" in text or "\\uD" in text):
        value = json.loads(whole_characters(json.dumps(value, ensure_ascii=False)))
    fields: dict[str, Any] = value
    return fields


def whole_characters(text: str) -> str:
    """Half of an emoji, left where a text was cut short, is not Unicode and could not be sent."""
    return _SURROGATE.sub("\ufffd", text)
