"""The pydantic validators of a job's `returns` type. A job is stored as data, so it can only name them.

Nothing is imported for a name: a process knows the types that it has submitted, and those in its plug-ins.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from pydantic import TypeAdapter

from fanfold.core.errors import MissingPlugin
from fanfold.prompts.structured import Expectation, expect

PLUGINS: list[ModuleType] = []
_SUBMITTED: dict[str, Any] = {}


class Validated(Expectation):
    """Gives plain data, as the type's schema alone would."""

    def __init__(self, name: str) -> None:
        if (returns := _SUBMITTED.get(name) or _in_a_plugin(name)) is None:
            raise MissingPlugin(
                f"The answers are checked by the pydantic model {name}, which this process lacks. Submit the job again "
                "from its program, or name the model's module or file in FANFOLD_PLUGINS."
            )
        self._typed, self._adapter = expect(returns), TypeAdapter(returns)
        self.schema = self._typed.schema

    def check(self, value: Any) -> Any:
        return self._adapter.dump_python(self._typed.check(value), mode="json", by_alias=True)


def has_validators(returns: Any) -> bool:
    """Whether the type checks or changes a value in ways that its JSON Schema does not tell."""
    return _calls_code(TypeAdapter(returns).core_schema)


def _calls_code(schema: Any) -> bool:
    if isinstance(schema, Mapping):
        is_call = str(schema.get("type")).startswith("function-") or bool(schema.get("post_init"))
        parts = (part for key, part in schema.items() if key not in ("serialization", "metadata", "default"))
        return is_call or any(map(_calls_code, parts))
    return isinstance(schema, list | tuple) and any(map(_calls_code, schema))


def shown_name(returns: Any) -> str:
    return returns.__name__ if isinstance(returns, type) else repr(returns)


def name_for(returns: Any, *, on_cluster: bool) -> str | None:
    """None if the workers could not find the type."""
    name = shown_name(returns)
    if on_cluster:
        # A plug-in that is named by its file is loaded apart from the program's own import of it.
        found = _in_a_plugin(name)
        return name if found and expect(found).schema == expect(returns).schema else None
    names = (f"{name}#{number}" if number > 1 else name for number in itertools.count(1))
    return next(each for each in names if _SUBMITTED.setdefault(each, returns) == returns)


def _in_a_plugin(name: str) -> Any:
    return next((found for module in PLUGINS if isinstance(found := vars(module).get(name), type)), None)
