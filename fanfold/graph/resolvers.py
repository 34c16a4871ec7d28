"""A node's `inputs`, `passThrough` and `output`, each turned once into a function that gives its value."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from fanfold.core.errors import NodeError
from fanfold.core.sources import Source, compile_path, parse_source
from fanfold.core.templates import CLOCKS, Template
from fanfold.core.values import is_missing
from fanfold.graph.limits import MAX_TEXT

Scope = dict[str, Any]
"""The results so far by node, with the two keys below. No source can name those, since it is cut at dots."""
ROUND, NOW = ".round", ".now"

Resolver = Callable[[Any], Any]


def _compile(shape: Any, compile_text: Callable[[str], Resolver | None]) -> Resolver:
    """Arrays and objects are made afresh each time, since JavaScript compares them by identity."""
    if isinstance(shape, dict):
        return partial(_make_object, {key: _compile(item, compile_text) for key, item in shape.items()})
    if isinstance(shape, list):
        return partial(_make_array, [_compile(item, compile_text) for item in shape])
    return (compile_text(shape) if isinstance(shape, str) else None) or (lambda _: shape)


def _make_object(resolvers: dict[str, Resolver], scope: Any) -> dict[str, Any]:
    return {key: resolve(scope) for key, resolve in resolvers.items()}


def _make_array(items: list[Resolver], scope: Any) -> list[Any]:
    return [resolve(scope) for resolve in items]


class Reads:
    """Compiles the parts of one node that read other nodes, and notes what they read."""

    def __init__(self) -> None:
        self.sources: list[Source] = []
        self.in_templates: list[Source] = []
        self.uses_clock = False

    def compile(self, shape: Any) -> Resolver:
        return _compile(shape, self._compile_text)

    def _compile_text(self, text: str) -> Resolver | None:
        if "${" in text and not (template := Template(text)).is_plain:
            self.sources += template.sources
            self.in_templates += template.sources
            self.uses_clock |= template.uses_clock
            return lambda scope: bounded(template.render(scope, loop=scope[ROUND], now_ms=scope.get(NOW, 0)))
        if source := parse_source(text):
            self.sources.append(source)
            return source.resolve
        if text == "@loop":
            return lambda scope: scope[ROUND]
        if text in CLOCKS:
            self.uses_clock = True
            return lambda scope: scope.get(NOW, 0) // CLOCKS[text]
        return None


def compile_output(shape: Any) -> Resolver:
    """A function of a node's result, in which each string that starts with a dot is a path into that result."""
    return _compile(shape, lambda text: compile_result_path(text) if text.startswith(".") else None)


def compile_result_path(path: str, *, functions: bool = True) -> Resolver:
    """Unlike a source, such a path is cut at every dot."""
    return compile_path(tuple(path.split(".")[1:]), functions=functions)


def bounded(text: str) -> str:
    if len(text) > MAX_TEXT:
        raise NodeError(f"the text would have more than {MAX_TEXT:,} characters, which is the limit.", kind="limit")
    return text


def without_missing(value: Any) -> Any:
    """The value with null and undefined removed at every depth."""
    if isinstance(value, dict):
        return {key: without_missing(item) for key, item in value.items() if not is_missing(item)}
    if isinstance(value, list):
        return [without_missing(item) for item in value if not is_missing(item)]
    return value
