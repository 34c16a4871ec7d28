"""A file for each record, at a path that is made from its values: `--out 'fr/{path}'`."""

from __future__ import annotations

import os
import posixpath
import re
import shutil
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fanfold.core.errors import InputError, suggest
from fanfold.documents import files, formats, remote
from fanfold.documents.ids import find_column
from fanfold.documents.read.rows import InputRow
from fanfold.documents.write import to_json
from fanfold.documents.write.columns import as_text
from fanfold.documents.write.names import TakenNames, cut, mark, safe_name

PLACEHOLDER = re.compile(r"\{(id|path|stem|row\.[^{}]+)\}")
_NO_NAME = re.compile("[\0\ud800-\udfff]")
_NO_VALUE = "(none)"
_FOLDER = ""
"""Owns the name of each folder, which no file can then have."""
_LONGEST_NAME_BYTES = 240
_ABSENT = object()


def is_pattern(path: str) -> bool:
    return PLACEHOLDER.search(path) is not None


class Pattern:
    def __init__(self, path: str, roots: Sequence[str] = ()) -> None:
        """`roots` are the job's inputs, as `ReadReport` has them."""
        self.text = path
        start = path.rfind("/", 0, len(PLACEHOLDER.split(path)[0])) + 1
        self.folder, self._template = path[:start] or "./", path[start:]
        self._roots = frozenset(roots)
        self.placeholders: list[str] = PLACEHOLDER.findall(path)
        self.fields = [name.removeprefix("row.") for name in self.placeholders if name.startswith("row.")]
        self.mirrors = not {"path", "stem"}.isdisjoint(self.placeholders)
        if not {"", ".", ".."}.isdisjoint(self._template.split("/")):
            raise InputError(f"{path}: a pattern names a file below its folder, such as {self.folder}{{id}}.txt.")

    def name(self, row_id: Any, data: Any, fields: Mapping[str, Any]) -> str:
        """A record's file, below `folder`."""

        def value(match: re.Match[str]) -> str:
            if match[1] in ("path", "stem"):
                path = self._path(str(fields.get("id", row_id)))
                return path if match[1] == "path" else _stem(path)
            found = row_id if match[1] == "id" else _value(match[1].removeprefix("row."), data, fields, {"id": row_id})
            text = "" if found is None or found is _ABSENT else as_text(found)
            return safe_name(text) if text.strip() else _NO_VALUE

        return "/".join(map(_fitted, PLACEHOLDER.sub(value, self._template).split("/")))

    def _path(self, document: str) -> str:
        parts = files.path_below(document, self._roots).split("/")
        # A file's own name is mirrored as it is, but one from an archive or an object store may be anything.
        return "/".join(
            part if part.strip(".") and not _NO_NAME.search(part) and Path(part).name == part else safe_name(part)
            for part in parts
        )

    def shape(self) -> re.Pattern[str]:
        """Matches every name that it could give."""
        pieces = PLACEHOLDER.split(self._template)
        pieces[::2] = map(re.escape, pieces[::2])
        pieces[1::2] = [".+" if name in ("path", "stem") else "[^/]+" for name in pieces[1::2]]
        return re.compile("".join(pieces), re.IGNORECASE | re.DOTALL)


def _stem(path: str) -> str:
    return posixpath.splitext(path[:-3] if path.lower().endswith(".gz") else path)[0]


def _value(name: str, *holders: Any) -> Any:
    for holder in holders:
        if not isinstance(holder, Mapping):
            continue
        if (key := name if name in holder else find_column(name, holder, "--out")) is not None:
            return holder[key]
        outer, _, inner = name.partition(".")
        if inner and (found := _value(inner, _value(outer, holder))) is not _ABSENT:
            return found
    return _ABSENT


def _fitted(name: str) -> str:
    if len(name.encode(errors="replace")) <= _LONGEST_NAME_BYTES:
        return name
    suffix = cut(Path(name).suffix, 16)
    return cut(name, _LONGEST_NAME_BYTES - 32) + mark(name) + suffix


def _claim(taken: TakenNames, name: str, owner: str) -> tuple[int, str] | None:
    """None if the path was free. Else the length of its start that is in the way, and whose that is."""
    for slash in re.finditer("/", name):
        if other := taken.claim(name[: slash.start()], _FOLDER):
            return slash.start(), other
    other = taken.claim(name, owner)
    return None if other is None else (len(name), other)


class NameCheck:
    """Refuses what the rows already show to be wrong with their files' names."""

    def __init__(self, pattern: Pattern, may_add: Callable[[str], bool], *, one_record_a_row: bool) -> None:
        self._pattern = pattern
        self._from_input = [name for name in pattern.fields if not may_add(name.partition(".")[0])]
        self._knows_names = one_record_a_row and self._from_input == pattern.fields
        self._is_first = True
        self._taken = TakenNames()
        weakref.finalize(self, self._taken.close)

    def __call__(self, row: InputRow) -> None:
        pattern = self._pattern
        if pattern.mirrors and not row.is_document:
            raise InputError(
                f"{pattern.text}: {{path}} and {{stem}} are a document's, and {row.origin} is a row of a table. "
                "Use {id} or {row.COLUMN}."
            )
        for name in self._from_input if self._is_first else ():
            if _value(name, row.fields, {"id": row.id}) is _ABSENT:
                columns = [column for column in row.fields if column != "$document"]
                raise InputError(
                    f"{pattern.text}: neither the answer nor {row.origin} has a field '{name}'."
                    f"{suggest(name, columns)} The row has: {', '.join(columns[:20])}."
                )
        self._is_first = False
        if not self._knows_names:
            return
        name = pattern.name(row.id, None, row.fields)
        if clash := _claim(self._taken, name, row.origin):
            raise InputError(
                f"{pattern.text}: {row.origin} and {clash[1] or 'the folder of another row'} would both be "
                f"{pattern.folder}{name[: clash[0]]}, at least where case is ignored. Put a value in the pattern that "
                f"tells them apart, or write to the folder {pattern.folder}, which gives each row a name of its own."
            )


class PatternWriter:
    def __init__(self, pattern: Pattern, draft: Path, notes: list[str]) -> None:
        draft.mkdir()
        self._pattern, self._draft, self._notes = pattern, draft, notes
        self._taken = TakenNames()
        self._renamed = self._misnamed = self._failed = 0
        self._first_renamed = self._first_misnamed = ""
        self._dropped_columns = False

    def write(self, line: Mapping[str, Any], carried: Mapping[str, Any], fields: Mapping[str, Any]) -> None:
        self._dropped_columns |= bool(carried)
        if line["status"] != "ok":
            self._failed += 1
            return
        data, output, row_id = line.get("data"), line.get("output"), str(line["id"])
        name = self._free_name(self._pattern.name(line["id"], data, fields), row_id)
        source = files.identity(str(fields.get("id", row_id))) if self._pattern.mirrors else None
        if source and files.identity(self._pattern.folder + name) == source:
            raise InputError(f"{self._pattern.text}: writing there would overwrite the input ({row_id}).")
        if name.lower().endswith(".json") or (output is None and data is not None):
            content = to_json(output if data is None else data, indent=True) + b"\n"
        else:
            content = (output or "").encode(errors="replace")
        if name.lower().endswith(".gz") or formats.format_of(name) not in (None, *formats.GZIPPABLE):
            self._misnamed, self._first_misnamed = self._misnamed + 1, self._first_misnamed or name
        (self._draft / name).parent.mkdir(parents=True, exist_ok=True)
        with (self._draft / name).open("xb") as file:
            file.write(content)

    def _free_name(self, wanted: str, row_id: str) -> str:
        """Names that only the answers show to be one. They are paid for, so each still gets a file."""
        name, tries = wanted, 0
        while clash := _claim(self._taken, name, "a record"):
            stem, suffix = posixpath.splitext(name[: clash[0]])
            name, tries = stem + mark(row_id + "\n" * tries) + suffix + name[clash[0] :], tries + 1
        if name != wanted:
            self._renamed += 1
            self._first_renamed = self._first_renamed or f"'{row_id}' is in {name}, since {wanted} was taken"
        return name

    def finish(self) -> None:
        if self._renamed:
            self._notes.append(
                f"Records that would have shared a file got a name of their own ({self._renamed:,} of them): "
                f"{self._first_renamed}."
            )
        if self._misnamed:
            self._notes.append(
                f"Files such as {self._first_misnamed} hold plain text, whatever their extension says "
                f"({self._misnamed:,} of them). A pattern that ends in {{stem}}.md or {{id}}.txt names them better."
            )
        if self._failed:
            self._notes.append(f"No file is written for a record that failed ({self._failed:,} of them).")
        if self._dropped_columns:
            self._notes.append("These files hold answers only. To keep the input's columns, write a table or JSONL.")

    def close(self) -> None:
        self._taken.close()


def _names(draft: Path) -> Iterator[str]:
    for folder, _, names in os.walk(draft):
        yield from (Path(folder, name).relative_to(draft).as_posix() for name in names)


def publish(draft: Path, pattern: Pattern, notes: list[str]) -> None:
    if remote.is_url(pattern.folder):
        remote.upload_files(draft, _names(draft), pattern.folder)
        return
    folder, replaced = Path(os.path.realpath(pattern.folder)), 0
    for name in _names(draft):
        if not Path(os.path.realpath((folder / name).parent)).is_relative_to(folder):
            raise InputError(f"{pattern.folder}{name}: a link leads from there out of {pattern.folder}. Remove it.")
        if (folder / name).is_dir():
            raise InputError(f"{pattern.folder}{name}: a folder has this name. Move it, or choose another --out.")
    for name in _names(draft):
        (target := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if target.exists():
            shutil.copymode(target, draft / name)
            replaced += 1
        (draft / name).replace(target)
    # An id or a path says whose file it was. A field's value does not.
    if replaced and len(pattern.fields) == len(pattern.placeholders):
        notes.append(f"Files that were already in {pattern.folder} are replaced: {replaced:,} of them.")
