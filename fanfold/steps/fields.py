"""Finding a row's fields by the names that a job uses, which may differ from a table's in case or spacing."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from fanfold.core.codec import UNDEFINED
from fanfold.core.errors import InputError, suggest
from fanfold.core.sources import Source


@lru_cache(maxsize=4096)
def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def find_key(fields: Mapping[str, Any], name: str) -> str | None:
    """The field's own name. Raises InputError if several fields could be meant."""
    if name in fields:
        return name
    wanted = _folded(name)
    matches = [key for key in fields if isinstance(key, str) and _folded(key) == wanted]
    if len(matches) > 1:
        raise InputError(f"'{name}' could be the field '{matches[0]}' or '{matches[1]}'. Spell it as one of them.")
    return matches[0] if matches else None


def ways_in(fields: Mapping[str, Any], name: str) -> Iterator[tuple[str, str]]:
    """Each field that a name with dots may lead into, with the rest of the name. A field's own name may have dots."""
    for at, character in enumerate(name):
        if character == "." and (key := find_key(fields, name[:at])) is not None:
            yield key, name[at + 1 :]


def find_value(fields: Mapping[str, Any], name: str) -> Any:
    """Of a field, or of a path such as `user.plan`. UNDEFINED if there is none."""
    if (key := find_key(fields, name)) is not None:
        return fields[key]
    inner = (find_value(fields[key], rest) for key, rest in ways_in(fields, name) if isinstance(fields[key], Mapping))
    return next((value for value in inner if value is not UNDEFINED), UNDEFINED)


def no_such_field(fields: Iterable[str], name: str) -> str:
    names = [str(key) for key in fields]
    listed = ", ".join(names[:20]) + ", ..." * (len(names) > 20)
    return f"the row has no field '{name}'.{suggest(name, names)} Its fields are: {listed}."


def with_aliases(row: dict[str, Any], sources: Iterable[Source]) -> dict[str, Any]:
    """The row, with each field that a source names also under the source's own spelling."""
    aliases: dict[str, Any] = {}
    for source in sources:
        steps = source.steps
        if not steps or steps[0] in row:
            continue
        # A source is cut at its dots, and a column's name may have some.
        for count in range(1, len(steps) + 1):
            if (key := find_key(row, ".".join(steps[:count]))) is not None:
                holder = aliases
                for step in steps[: count - 1]:
                    holder = holder.setdefault(step, {})
                holder[steps[count - 1]] = row[key]
                break
    return row | aliases if aliases else row
