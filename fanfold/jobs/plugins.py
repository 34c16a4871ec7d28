"""Loading plug-ins: the modules in which users register their workflows, agents, tools and prompt modules."""

from __future__ import annotations

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from fanfold.core.codec import digest
from fanfold.core.errors import InputError
from fanfold.workflows.validators import PLUGINS


def _import_file(path: Path) -> ModuleType:
    # Under its own name, a file such as json.py or tasks.py would hide another module.
    name = f"fanfold_plugin_{digest(str(path))[:12]}"
    main_file = getattr(sys.modules.get("__main__"), "__file__", None)
    if name in sys.modules or (main_file and Path(main_file).resolve() == path):
        return sys.modules.get(name) or sys.modules["__main__"]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    assert spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(sys.modules[name])
    except BaseException:
        del sys.modules[name]
        raise
    return sys.modules[name]


def _describe(name: str, error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name and f"{name}.".startswith(f"{error.name}."):
        return "there is no such module. Install it, put its folder on PYTHONPATH, or give the path of its .py file."
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    place = f"{frames[-1].filename}, line {frames[-1].lineno}: " if frames else ""
    return f"{place}{type(error).__name__}: {error}"


def load_plugins(names: Iterable[str]) -> None:
    """Import each module or .py file, once. Raises InputError."""
    for name in names:
        path = Path(name).expanduser().resolve() if name.endswith(".py") else None
        if path and not path.is_file():
            raise InputError(f"The plug-in {name} cannot be loaded: there is no file at {path}.")
        try:
            module = _import_file(path) if path else importlib.import_module(name)
        except Exception as error:
            # A plug-in is the user's own code, and whatever it raises is theirs to see.
            raise InputError(f"The plug-in {name} cannot be loaded: {_describe(name, error)}") from error
        if module not in PLUGINS:
            PLUGINS.append(module)
