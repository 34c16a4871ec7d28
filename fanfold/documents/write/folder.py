"""A folder with one file for each row."""

from __future__ import annotations

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fanfold.core.errors import InputError
from fanfold.documents import files, remote
from fanfold.documents.files import INDEX
from fanfold.documents.ids import temporary_database
from fanfold.documents.write import to_json

_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|\ud800-\udfff]')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", re.IGNORECASE)
_LONGEST_STEM_BYTES = 180


class FolderWriter:
    def __init__(self, draft: Path, notes: list[str]) -> None:
        draft.mkdir()
        self._draft, self._notes = draft, notes
        self._taken = temporary_database("CREATE TABLE taken (name TEXT PRIMARY KEY) WITHOUT ROWID")
        self._index = (draft / INDEX).open("wb")
        self._dropped_columns = False

    def write(self, line: Mapping[str, Any], carried: Mapping[str, Any]) -> None:
        self._dropped_columns |= bool(carried)
        if line["status"] != "ok":
            suffix, content = ".error.txt", f"{line.get('error')}\n".encode(errors="replace")
        elif line.get("data") is not None:
            suffix, content = ".json", to_json(line["data"], indent=True) + b"\n"
        else:
            suffix, content = ".txt", (line.get("output") or "").encode(errors="replace")
        name = self._free_name(str(line["id"]), suffix)
        with (self._draft / name).open("xb") as file:
            file.write(content)
        self._index.write(name.encode() + b"\t" + to_json(line["id"]) + b"\n")

    def _free_name(self, row_id: str, suffix: str) -> str:
        stem = _UNSAFE.sub("_", row_id).encode()[:_LONGEST_STEM_BYTES].decode(errors="ignore").strip(" ")
        if not stem or stem[0] == "-" or files.is_passed_over(stem) or _WINDOWS_DEVICE.match(stem):
            stem = "_" + stem
        mark = hashlib.sha256(row_id.encode(errors="backslashreplace")).hexdigest()[:8]
        while not self._claim(stem + suffix):
            stem = f"{stem}~{mark}"
        return stem + suffix

    def _claim(self, name: str) -> bool:
        """The folder may be copied to a system that ignores case, and how an accent is encoded."""
        folded = unicodedata.normalize("NFC", name.casefold())
        return self._taken.execute("INSERT OR IGNORE INTO taken VALUES (?)", (folded,)).rowcount == 1

    def finish(self) -> None:
        if self._dropped_columns:
            self._notes.append("A folder holds answers only. To keep the input's columns, write a table or JSONL.")

    def close(self) -> None:
        self._taken.close()
        self._index.close()


def _listed(index: bytes) -> set[str]:
    return {line.partition(b"\t")[0].decode(errors="replace") for line in index.splitlines()}


def _refuse_strangers(present: Iterable[str], index: bytes, shown: str) -> None:
    ours = _listed(index)
    if stranger := next((name for name in present if name not in ours and not files.is_passed_over(name)), None):
        raise InputError(
            f"{shown}: the folder holds '{stranger}', which fanfold did not write. Choose a new or empty folder."
        )


def _local_index(folder: Path) -> bytes:
    return (folder / INDEX).read_bytes() if (folder / INDEX).exists() else b""


def check_local(folder: Path, shown: str) -> None:
    if folder.exists():
        _refuse_strangers((entry.name for entry in folder.iterdir()), _local_index(folder), shown)


def publish_local(draft: Path, folder: Path) -> None:
    if not folder.exists():
        draft.rename(folder)
        return
    # The folder itself stays, since it may be a mount point or somebody's working directory.
    earlier, index = _local_index(folder), _local_index(draft)
    # While files move, the index lists old and new, so that an interrupted write can be repeated.
    (both := draft.with_name("both")).write_bytes(earlier + index)
    both.replace(folder / INDEX)
    stale = _listed(earlier) - (current := _listed(index))
    for entry in folder.iterdir():
        if entry.name in stale:
            entry.unlink()
    for name in (*current, INDEX):
        (draft / name).replace(folder / name)


def _remote_state(system: Any, path: str) -> tuple[list[str], bytes]:
    present = [name.removeprefix(path + "/") for name in system.find(path) if not name.endswith("/")]
    return present, system.cat_file(f"{path}/{INDEX}") if INDEX in present else b""


def check_remote(url: str) -> None:
    with remote.file_system(url) as (system, path):
        _refuse_strangers(*_remote_state(system, path.rstrip("/")), url)


def publish_remote(draft: Path, url: str) -> None:
    with remote.file_system(url) as (system, path):
        path = path.rstrip("/")
        (present, earlier), index = _remote_state(system, path), _local_index(draft)
        system.pipe_file(f"{path}/{INDEX}", earlier + index)
        names = sorted(current := _listed(index))
        for start in range(0, len(names), 200):
            system.pipe({f"{path}/{name}": (draft / name).read_bytes() for name in names[start : start + 200]})
        for name in _listed(earlier).intersection(present) - current:
            system.rm_file(f"{path}/{name}")
        system.pipe_file(f"{path}/{INDEX}", index)
