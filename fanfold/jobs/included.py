"""Reading the files that a job file names, so that the job's spec names no path."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fanfold.datafile import load_data
from fanfold.errors import InputError
from fanfold.prompts.elements import attachment

MAX_TEXT_BYTES = 16 * 2**20


def _names_a_file(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"file"}


@dataclass(frozen=True, slots=True)
class Included:
    folder: Path
    """What relative paths start from."""
    confined: bool

    def _path(self, name: Any) -> Path:
        if self.confined:
            raise InputError("a job that is sent to a server cannot name a file. Put the content in the job itself.")
        if not isinstance(name, str) or not name or "\0" in name:
            raise InputError("`file` must be a path.")
        return self.folder / Path(name).expanduser()

    def text(self, value: Any) -> Any:
        """The file's text if the value is {file: PATH}, else the value."""
        if not _names_a_file(value):
            return value
        path = self._path(value["file"])
        try:
            with path.open("rb") as file:
                content = file.read(MAX_TEXT_BYTES + 1)
            if len(content) > MAX_TEXT_BYTES:
                raise InputError(f"{path} is larger than the limit of {MAX_TEXT_BYTES // 2**20} MB.")
            text = content.decode("utf-8-sig")
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}.") from error
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not text in the UTF-8 encoding. Save it as UTF-8.") from error
        if "\0" in text:
            raise InputError(f"{path} is not text in the UTF-8 encoding. Save it as UTF-8.")
        return text.replace("\r\n", "\n")

    def data(self, value: Any) -> Any:
        """The same for a YAML or JSON file."""
        return load_data(self._path(value["file"])) if _names_a_file(value) else value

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
            return {**attachment(self._path(value["file"])), **{k: v for k, v in value.items() if k != "file"}}
        if self.confined and not str(value.get("url", "data:")).startswith("data:"):
            raise InputError("a job that is sent to a server cannot name a URL. Give the attachment's `data`.")
        return value
