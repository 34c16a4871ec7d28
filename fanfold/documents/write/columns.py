"""Results as rows of cells. Any row may bring a new column, so the columns are known only after the last."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fanfold.documents.read.json_tables import whole_characters
from fanfold.documents.write import to_json

MOST_DATA_COLUMNS = 1000
_FLATTENED_LEVELS = 3
_EXACT_IN_A_FLOAT = 2**53
_TOKENS = ("promptTokens", "completionTokens", "totalTokens")
_BEFORE = ("id", "status")
_AFTER = ("output", "error", "partialOutput", "unread", *_TOKENS, "cost")
_ONLY_IF_FILLED = ("partialOutput", "unread", "cost")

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
        """The one type that holds all its values: "text", "integer", "number", "boolean" or "texts"."""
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
        for name in (*_BEFORE, *_AFTER):
            self._put(cells, ("result", name), (usage if name in _TOKENS else line).get(name))
        for name, value in carried.items():
            if name != "id" or value != line["id"]:
                self._put(cells, ("input", name), value)
        if (data := line.get("data")) is not None and not self._spread(cells, ("data",), data):
            self.overflowed = True
            self._put(cells, ("data",), data)
        return cells

    def final(self) -> list[Column]:
        """The columns in the order in which they are shown, each with a name of its own."""
        parents = {path[:length] for path in self._by_path for length in range(1, len(path))}
        taken: set[str] = set()
        groups: dict[str, list[Column]] = {"result": [], "data": [], "input": []}
        for group, columns in groups.items():
            for path, column in self._by_path.items():
                is_optional = path in parents or (group == "result" and path[1] in _ONLY_IF_FILLED)
                if path[0] != group or (is_optional and not column.kinds):
                    continue
                name = whole_characters(".".join(path[1:])) or group
                while name.casefold() in taken:
                    name = f"{group}.{name}"
                taken.add(name.casefold())
                column.name = name
                columns.append(column)
        own = groups["result"]
        return [*own[: len(_BEFORE)], *groups["input"], *groups["data"], *own[len(_BEFORE) :]]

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
        kind = _kind(value)
        if kind == "text":
            value = as_text(value)
            value = value if value.isascii() else whole_characters(value)
        elif kind == "texts":
            value = list(map(whole_characters, value))
        column.kinds.add(kind)
        column.longest = max(column.longest, max(map(len, value), default=0) if kind == "texts" else len(str(value)))
        cells[column.number] = value


def _kind(value: Any) -> str:
    if type(value) is int and abs(value) < 2**63:
        return "integer" if abs(value) <= _EXACT_IN_A_FLOAT else "wide integer"
    if type(value) is list and all(type(item) is str for item in value):
        return "texts"
    return "boolean" if type(value) is bool else "number" if type(value) is float else "text"


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value).decode()


def typed_values(column: Column, rows: list[Cells]) -> list[Any]:
    """The column's values, all of its one kind or None."""
    values = [cells.get(column.number) for cells in rows]
    convert = {"text": as_text, "number": float}.get(column.kind)
    return [None if value is None else convert(value) for value in values] if convert else values
