"""Schedules that are declared in a file."""

from __future__ import annotations

from pathlib import Path

from fanfold.core.datafile import load_data
from fanfold.core.errors import InputError, suggest
from fanfold.schedules.definition import Definition, check_name

_FORM = "The file holds `schedules:`, and under it each schedule's name with its keys. For none, write `schedules: {}`."


def read_declared(path: Path) -> dict[str, Definition]:
    """Relative paths start from the file's own folder."""
    data = load_data(path)
    if not isinstance(data, dict):
        raise InputError(f"{path}: {_FORM}")
    for key in data.keys() - {"schedules"}:
        raise InputError(f"{path}: unknown key '{key}'.{suggest(str(key), ['schedules'])} {_FORM}")
    if not isinstance(data.get("schedules"), dict):
        raise InputError(f"{path}: {_FORM}")
    definitions = {}
    for name, keys in data["schedules"].items():
        try:
            check_name(name)
            if not isinstance(keys, dict):
                raise InputError("give it keys, such as `job` and `cron`.")
            if "folder" in keys:
                raise InputError("unknown key 'folder'. Name what to read under `input`.")
            definitions[name] = Definition.checked({**keys, "folder": path.absolute().parent})
        except InputError as error:
            raise InputError(f"{path}, schedule '{name}': {error}") from None
    return definitions
