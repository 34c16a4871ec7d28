"""Results as rows of cells. Any row may bring a new column, so the columns are known only after the last."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fanfold.documents.read.json_tables import whole_characters
from fanfold.documents.write import to_json

MOST_DATA_COLUMNS = 1000
_FLATTENED_LEVELS = 3
_EXACT_IN_A_FLOAT = 2**53
_TOKENS = ("promptTokens", "completionTokens", "totalTokens")
_REUSE = ("cachedTokens", "duplicateOf")
"""Why a row cost nothing."""
_BEFORE = ("id", "status")
_AFTER = ("output", "error", "step", "partialOutput", "unread", "model", *_TOKENS, "cost", *_REUSE)
_NAMED_LAST = ("step", "unread", "model", *_REUSE)
"""Where the user's data has such a name, as a list of cars has `model`, these become `result.model` and so on."""
_ONLY_IF_FILLED = ("partialOutput", "cost", *_NAMED_LAST)
_ABOUT_A_QUOTE = ("page", "match")

Cells = dict[int, Any]
"""One row's values, by the `number` of their column."""


@dataclass(slots=True)
class Column:
    number: int
    name: str
    kinds: set[str] = field(default_factory=set)
    longest: int = 0

    @property
    def kind(self) -> str:
        """The one type that holds all its values: "text", "integer", "number", "boolean", "texts" or "numbers"."""
        if self.kinds and self.kinds <= {"integer", "wide integer"}:
            return "integer"
        if self.kinds == {"integer", "number"}:
            return "number"
        return next(iter(self.kinds)) if len(self.kinds) == 1 else "text"


class Columns:
    def __init__(self) -> None:
        self._by_path: dict[tuple[str, ...], Column] = {}
        self._data_columns = 0
        self.overflowed = False
        """Whether some keys of `data` found no room, so that it is also given whole."""
        for name in (*_BEFORE, *_AFTER):
            self._column(("result", name))
        for name in _TOKENS:
            self._column(("result", name)).kinds.add("integer")

    def add(self, line: Mapping[str, Any], carried: Mapping[str, Any]) -> Cells:
        cells: Cells = {}
        usage = line.get("consumedUsage") or {}
        if unread := line.get("unread"):
            parts = (f"{part['what']} (page {part['page']})" if part["page"] else part["what"] for part in unread)
            line = {**line, "unread": "; ".join(parts)}
        if cached := line.get("cachedUsage"):
            line = {**line, "cachedTokens": cached["totalTokens"]}
        for name in (*_BEFORE, *_AFTER):
            self._put(cells, ("result", name), (usage if name in _TOKENS else line).get(name))
        for name, value in carried.items():
            if name != "id" or value != line["id"]:
                self._put(cells, ("input", name), value)
        if (data := line.get("data")) is not None and not self._spread(cells, ("data",), _with_best_match(data)):
            self.overflowed = True
            self._put(cells, ("data",), data)
        if quotes := line.get("quotes"):
            self._put_quotes(cells, data, quotes)
        return cells

    def final(self) -> list[Column]:
        """The columns in the order in which they are shown, each with a name of its own."""
        parents = {path[:length] for path in self._by_path for length in range(1, len(path))}

        def is_shown(path: tuple[str, ...]) -> bool:
            is_optional = path in parents or path[0] == "quote" or (path[0] == "result" and path[1] in _ONLY_IF_FILLED)
            return path in self._by_path and (bool(self._by_path[path].kinds) or not is_optional)

        def turn(path: tuple[str, ...]) -> int:
            is_late = path[0] == "result" and path[1] in _NAMED_LAST
            return 4 if is_late else ("result", "data", "input", "quote").index(path[0])

        shown = [("result", name) for name in _BEFORE] + [path for path in self._by_path if path[0] == "input"]
        for path in self._by_path:
            if path[0] == "data":
                shown += [path, *(("quote", *path[1:], about) for about in _ABOUT_A_QUOTE)]
        shown = list(filter(is_shown, shown + [("result", name) for name in _AFTER]))
        taken: set[str] = set()
        for path in sorted(shown, key=turn):
            name = whole_characters(".".join(path[1:])) or path[0]
            while name.casefold() in taken:
                name = f"{path[0]}.{name}"
            taken.add(name.casefold())
            self._by_path[path].name = name
        return [self._by_path[path] for path in shown]

    def _put_quotes(self, cells: Cells, data: Any, quotes: list[Mapping[str, Any]]) -> None:
        """Beside the column that holds the quote. One that holds a list of them gets a list."""
        found: dict[tuple[tuple[str, ...], bool], list[Mapping[str, Any]]] = {}
        for quote in quotes:
            found.setdefault(_holder(data, quote["path"]), []).append(quote)
        for (path, is_whole), held in found.items():
            self._column(("data", *path))
            for about in _ABOUT_A_QUOTE:
                values = [quote.get(about) for quote in held]
                if any(value is not None for value in values):
                    listed = ["" if value is None else str(value) for value in values]
                    self._put(cells, ("quote", *path, about), values[0] if is_whole else listed)

    def _spread(self, cells: Cells, path: tuple[str, ...], value: Any) -> bool:
        """Whether every part of the value found a column."""
        if isinstance(value, dict) and len(path) <= _FLATTENED_LEVELS:
            fitted = [self._spread(cells, (*path, str(key)), item) for key, item in value.items()]
            return all(fitted)
        if path not in self._by_path:
            if self._data_columns >= MOST_DATA_COLUMNS:
                return False
            self._data_columns += 1
        self._put(cells, path, value)
        return True

    def _column(self, path: tuple[str, ...]) -> Column:
        if (column := self._by_path.get(path)) is None:
            column = self._by_path[path] = Column(len(self._by_path), "")
        return column

    def _put(self, cells: Cells, path: tuple[str, ...], value: Any) -> None:
        column = self._column(path)
        if value is None or (type(value) is float and not math.isfinite(value)):
            return
        if path[-1] == "embedding" and _is_vector(value):
            column.kinds.add("numbers")
            cells[column.number] = value
            return
        kind = _kind(value)
        if kind == "text":
            value = as_text(value)
            value = value if value.isascii() else whole_characters(value)
        elif kind == "texts":
            value = list(map(whole_characters, value))
        column.kinds.add(kind)
        column.longest = max(column.longest, max(map(len, value), default=0) if kind == "texts" else len(str(value)))
        cells[column.number] = value


def _with_best_match(data: Any) -> Any:
    """A list of rows is hard to read in one cell, so the first of `matches` also gets columns of its own."""
    matches = data.get("matches") if isinstance(data, dict) else None
    if not (isinstance(matches, list) and matches and isinstance(matches[0], dict) and "id" in matches[0]):
        return data
    return {**data, "bestMatch": data.get("bestMatch", matches[0])}


def _is_vector(value: Any) -> bool:
    if type(value) is not list:
        return False
    types = set(map(type, value))
    return types <= {float} or (types <= {int, float} and all(abs(item) <= _EXACT_IN_A_FLOAT for item in value))


def _holder(data: Any, place: str | list[Any]) -> tuple[tuple[str, ...], bool]:
    """The path of the column in which a quote stands, and whether the quote is all of that column's value."""
    rest = (place if isinstance(place, str) else ".".join(map(str, place))).lstrip("$./")
    path: tuple[str, ...] = ()
    while isinstance(data, dict) and len(path) < _FLATTENED_LEVELS:
        # A key may itself hold a dot.
        keys = [key for key in data if re.match(re.escape(key) + r"($|[./\[])", rest)]
        if not keys:
            break
        key = max(keys, key=len)
        path, data, rest = (*path, key), data[key], rest[len(key) :].lstrip("./")
    return path, not isinstance(data, dict | list)


def _kind(value: Any) -> str:
    if type(value) is int and abs(value) < 2**63:
        return "integer" if abs(value) <= _EXACT_IN_A_FLOAT else "wide integer"
    if type(value) is list and all(type(item) is str for item in value):
        return "texts"
    return "boolean" if type(value) is bool else "number" if type(value) is float else "text"


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value).decode()


def _floats(values: list[Any]) -> list[float]:
    return list(map(float, values))


def typed_values(column: Column, rows: list[Cells]) -> list[Any]:
    """The column's values, all of its one kind or None."""
    values = [cells.get(column.number) for cells in rows]
    convert: Any = {"text": as_text, "number": float, "numbers": _floats}.get(column.kind)
    return [None if value is None else convert(value) for value in values] if convert else values
