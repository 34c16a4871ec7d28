"""Workflows by name. Only names cross the queue, so every process must know the same ones."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from fanfold.core.errors import MissingPlugin, suggest

Function = Callable[[Any, Any, Any], Awaitable[Any]]
"""Takes a Run, a row and the shared arguments."""


@dataclass(frozen=True, slots=True)
class Workflow:
    function: Function
    prepare: Callable[[Any], Any] | None = None
    """Turns a map's shared arguments into what `function` takes, once per map and process."""

    def prepared(self, shared: Any) -> Any:
        return shared if self.prepare is None or hasattr(shared, "to_json") else self.prepare(shared)


_workflows: dict[str, Workflow] = {}


def register(name: str, function: Function, prepare: Callable[[Any], Any] | None = None) -> None:
    _workflows[name] = Workflow(function, prepare)


def registered(name: str) -> bool:
    return name in _workflows


def names() -> list[str]:
    return list(_workflows)


def lookup(name: str) -> Workflow:
    if name not in _workflows:
        raise MissingPlugin(
            f"No workflow is named '{name}'.{suggest(name, _workflows)} "
            "A plug-in must be listed under `plugins` in fanfold.toml, or in FANFOLD_PLUGINS, on every worker."
        )
    return _workflows[name]
