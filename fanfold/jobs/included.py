"""Reading the files that a job file names, so that the job's spec names no path."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fanfold.core.datafile import load_data, load_text
from fanfold.core.errors import InputError
from fanfold.prompts.elements import attachment


def _names_a_file(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"file"}


@dataclass(frozen=True, slots=True)
class Included:
    folder: Path
    """What relative paths start from."""
    confined: bool
    paths: list[Path] = field(default_factory=list)
    """The files that were read."""

    def path(self, name: Any) -> Path:
        if self.confined:
            raise InputError("a job that is sent to a server cannot name a file. Put the content in the job itself.")
        if not isinstance(name, str) or not name or "\0" in name:
            raise InputError("`file` must be a path.")
        self.paths.append(self.folder / Path(name).expanduser())
        return self.paths[-1]

    def text(self, value: Any) -> Any:
        """The file's text if the value is {file: PATH}, else the value."""
        return load_text(self.path(value["file"])) if _names_a_file(value) else value

    def data(self, value: Any) -> Any:
        """The same for a YAML or JSON file."""
        return load_data(self.path(value["file"])) if _names_a_file(value) else value

    def prompt(self, value: Any) -> Any:
        if _names_a_file(value) or not isinstance(value, dict):
            return self.text(value)
        if "createContext" in value:
            raise InputError("`createContext` is for Python. In a job file, named values go under `inputs`.")
        return {name: (self.data if name == "schema" else self._attachments)(items) for name, items in value.items()}

    def _attachments(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._attachments(item) for item in value]
        if not isinstance(value, dict):
            return value
        if value.get("type") not in ("image", "file"):
            return {**value, "content": self._attachments(value["content"])} if "content" in value else value
        if "file" in value:
            return {**attachment(self.path(value["file"])), **{k: v for k, v in value.items() if k != "file"}}
        if self.confined and not str(value.get("url", "data:")).startswith("data:"):
            raise InputError("a job that is sent to a server cannot name a URL. Give the attachment's `data`.")
        return value
