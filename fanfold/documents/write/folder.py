"""A folder with one file for each row."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fanfold.core.errors import InputError
from fanfold.documents import files, remote
from fanfold.documents.files import INDEX
from fanfold.documents.write import to_json
from fanfold.documents.write.names import TakenNames, mark, safe_name


class FolderWriter:
    def __init__(self, draft: Path, notes: list[str], kept: bytes) -> None:
        """`kept` is the index of earlier files. Each stays unless its row is written again."""
        draft.mkdir()
        self._draft, self._notes = draft, notes
        self._taken = TakenNames()
        self._index = (draft / INDEX).open("wb")
        self._dropped_columns = False
        self._kept: dict[str, dict[str, None]] = {}
        for name, _, row_id in (line.partition(b"\t") for line in kept.splitlines()):
            self._kept.setdefault(owner := _owner(json.loads(row_id)), {})[name.decode()] = None
            self._taken.claim(name.decode(), owner)

    def write(self, line: Mapping[str, Any], carried: Mapping[str, Any], fields: Mapping[str, Any]) -> None:
        self._dropped_columns |= bool(carried)
        if line["status"] != "ok":
            suffix, content = ".error.txt", f"{line.get('error')}\n".encode(errors="replace")
        elif line.get("data") is not None:
            suffix, content = ".json", to_json(line["data"], indent=True) + b"\n"
        else:
            suffix, content = ".txt", (line.get("output") or "").encode(errors="replace")
        name = self._free_name(line["id"], suffix)
        with (self._draft / name).open("xb") as file:
            file.write(content)
        self._index.write(name.encode() + b"\t" + to_json(line["id"]) + b"\n")

    def _free_name(self, row_id: Any, suffix: str) -> str:
        stem, owner = safe_name(str(row_id)), _owner(row_id)
        own = self._kept.pop(owner, {})
        while stem + suffix not in own and self._taken.claim(stem + suffix, owner) is not None:
            stem += mark(str(row_id))
        return stem + suffix

    def finish(self) -> None:
        for owner, names in self._kept.items():
            self._index.writelines(f"{name}\t{owner}\n".encode() for name in names)
        if self._dropped_columns:
            self._notes.append("A folder holds answers only. To keep the input's columns, write a table or JSONL.")

    def close(self) -> None:
        self._taken.close()
        self._index.close()


def _owner(row_id: Any) -> str:
    return to_json(row_id).decode()


def read_index(path: str) -> bytes:
    if not remote.is_url(path):
        return _local_index(Path(path))
    with remote.file_system(path) as (system, prefix):
        return _remote_state(system, prefix.rstrip("/"))[1]


def _written(draft: Path) -> list[str]:
    return sorted(entry.name for entry in draft.iterdir() if entry.name != INDEX)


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
    stale = _listed(earlier) - _listed(index)
    for entry in folder.iterdir():
        if entry.name in stale:
            entry.unlink()
    for name in (*_written(draft), INDEX):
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
        remote.upload_files(draft, _written(draft), url)
        for name in _listed(earlier).intersection(present) - _listed(index):
            system.rm_file(f"{path}/{name}")
        system.pipe_file(f"{path}/{INDEX}", index)
