"""From the user's INPUT arguments to files: paths, folders, globs, URLs and standard input."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import glob
import os
import re
import shutil
import sys
import tempfile
import weakref
import zipfile
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import IO, Any, NoReturn

from fanfold.core.errors import InputError, suggest
from fanfold.documents import databases, formats, limits, remote
from fanfold.documents.archives import ZipProblem, open_member, open_zip, zip_members

STANDARD_INPUT = "-"
PIPE = "pipe"
"""The format of a stream that has no extension to tell it by."""
DATABASE = "database"

INDEX = ".fanfold-index"
"""In a folder of results. It lists each file with its row's id, a tab between them. Only those are ever replaced."""

_WILDCARD = re.compile(r"[*?\[]")
_ESCAPED = re.compile(r"\[([*?\[])\]")
_SYSTEM_FILES = frozenset(("thumbs.db", "desktop.ini", "__macosx"))


_Member = Callable[[bool], contextlib.AbstractContextManager[IO[bytes]]]


@dataclass(frozen=True, slots=True)
class InputFile:
    path: str = field(repr=False)
    name: str
    """The path as the user would write it, for ids and messages."""
    format: str
    named: bool = True
    """False if a folder, or a glob that names no extension, brought it in."""
    member: _Member | None = field(default=None, compare=False, repr=False)
    """If it lies in a zip file, whose path is then `path`."""

    def open(self) -> contextlib.AbstractContextManager[IO[bytes]]:
        """May raise ZipProblem."""
        if self.member:
            return self.member(self.format in formats.TABLES.values() and self.format not in formats.GZIPPABLE)
        if self.path == STANDARD_INPUT:
            return contextlib.nullcontext(sys.stdin.buffer)
        return remote.open_file(self.path) if remote.is_url(self.path) else Path(self.path).open("rb")


def find_files(inputs: Sequence[str], root: Path | None, unread: Counter[str]) -> Iterator[InputFile]:
    """Every file to read, in order. Those of other formats are counted in `unread`, by extension."""
    for given in inputs:
        if given == STANDARD_INPUT:
            yield InputFile(given, "standard input", PIPE)
        elif databases.is_database(given):
            yield InputFile(given, databases.without_password(given), DATABASE)
        elif (paths := _expand(given)) is None:
            is_zip = formats.extension(given) == (formats.ZIP, False)
            name = _shown(given, root)
            yield from _zipped(InputFile(given, name, "zip"), unread) if is_zip else [_named_file(given, name)]
        else:
            # `src/*.py` asks for those files as plainly as naming each would.
            asked = formats.extension(given)[0] if is_pattern(given) else None
            for path in paths:
                suffix, gzipped = formats.extension(path)
                if suffix == formats.ZIP and not gzipped:
                    yield from _zipped(InputFile(path, _shown(path, root), "zip", named=False), unread)
                elif suffix and suffix == asked:
                    yield _named_file(path, _shown(path, root))
                elif found := formats.format_of(path):
                    yield InputFile(path, _shown(path, root), found, named=False)
                else:
                    unread[suffix + ".gz" * gzipped or "no extension"] += 1


def _zipped(file: InputFile, unread: Counter[str]) -> Iterator[InputFile]:
    """The files in a zip file. One that is broken stands for itself, and fails as a row unless it was named."""
    try:
        with contextlib.ExitStack() as opening:
            archive = open_zip(opening.enter_context(file.open()), limits.ZIP_BYTES)
            # A sample's files are read after the listing has ended.
            weakref.finalize(archive, opening.pop_all().close)
    except OSError as error:
        raise InputError(f"{file.name}: cannot read it: {error.strerror or error}.") from error
    except ZipProblem as error:
        if file.named:
            raise InputError(f"{file.name}: {error}") from error
        yield dataclasses.replace(file, member=functools.partial(_refuse, str(error)))
        return
    for name, member in zip_members(archive, is_passed_over):
        if found := formats.format_of(name):
            opener = functools.partial(_open_zipped, archive, member)
            yield InputFile(file.path, f"{file.name}/{name}", found, named=False, member=opener)
        else:
            suffix, gzipped = formats.extension(name)
            unread[suffix + ".gz" * gzipped + " within a .zip" * (suffix == formats.ZIP) or "no extension"] += 1


def _refuse(reason: str, _: bool) -> NoReturn:
    raise ZipProblem(reason)


@contextlib.contextmanager
def _open_zipped(archive: zipfile.ZipFile, member: zipfile.ZipInfo, will_seek: bool) -> Iterator[IO[bytes]]:
    with open_member(archive, member) as stream:
        if not will_seek:
            yield stream
            return
        # Each seek backwards would unpack the file again from its start.
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy)
            copy.seek(0)
            yield copy


def is_pattern(given: str) -> bool:
    return bool(_WILDCARD.search(given)) and not os.path.lexists(given)


def root_of(given: str, root: Path | None) -> str:
    """An input as ids show it. Of a glob, that is the folder before its first wildcard."""
    if is_pattern(given):
        # A wildcard in brackets is an escaped one, and part of the folder's name.
        fixed = re.split(r"[*?]|\[", _ESCAPED.sub("___", given))[0]
        given = _ESCAPED.sub(r"\1", given[: fixed.rfind("/") + 1])
    return _shown(given, root).rstrip("/")


def path_below(document: str, roots: Container[str]) -> str:
    """A document's path below its input folder. One that was named by itself has only its name."""
    if document in roots:
        return document.rpartition("/")[2]
    folder = document
    while folder := folder.rpartition("/")[0]:
        if folder in roots:
            return document[len(folder) + 1 :]
    return document.lstrip("/")


def is_passed_over(name: str) -> bool:
    """Hidden files, Office's lock files, and what a desktop leaves in folders."""
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_FILES


def _expand(given: str) -> Iterator[str] | None:
    """The files of a folder or glob; None for a single file."""
    if remote.is_url(given):
        listed = remote.expand(given, is_pattern(given))
        if listed is None:
            return None
        return (url for url, below in listed if not any(map(is_passed_over, below.split("/"))))
    if is_pattern(given):
        return _matches(given)
    try:
        Path(given).stat()
    except FileNotFoundError:
        folder = Path(given).parent
        nearest = suggest(Path(given).name, os.listdir(folder)) if os.access(folder, os.R_OK) else ""  # noqa: PTH208
        raise InputError(f"{given}: no such file or folder.{nearest}") from None
    except OSError as error:
        raise InputError(f"{given}: cannot read it: {error.strerror}.") from error
    if not given:
        raise InputError("An input's path is empty. Name a file or a folder.")
    return _walk(given, frozenset()) if Path(given).is_dir() else None


def _matches(pattern: str) -> Iterator[str]:
    matches = sorted(glob.glob(pattern, recursive=True), key=lambda path: path.split(os.sep))  # noqa: PTH206, PTH207
    if not matches:
        raise InputError(f"{pattern}: no file matches this pattern.")
    walked = None
    for path in matches:
        # `**` matches a folder and then each file in it.
        if (walked and path.startswith(walked)) or is_passed_over(PurePath(path).name):
            continue
        if Path(path).is_dir():
            walked = path.rstrip(os.sep) + os.sep
            yield from _walk(path, frozenset())
        else:
            yield path


def _walk(folder: str, above: frozenset[Any]) -> Iterator[str]:
    try:
        here = identity(folder)
        if here in above:
            return
        with os.scandir(folder) as entries:
            # A broken link is kept, so that it is reported. A socket or a pipe would block for ever.
            found = sorted(
                (entry.name, entry.is_dir())
                for entry in entries
                if entry.is_file() or entry.is_dir() or entry.is_symlink()
            )
    except OSError as error:
        raise InputError(f"{folder}: cannot read the folder: {error.strerror}.") from error
    for name, is_folder in found:
        if not is_passed_over(name):
            path = folder.rstrip(os.sep) + os.sep + name
            if not is_folder:
                yield path
            elif not os.path.lexists(path + os.sep + INDEX):
                yield from _walk(path, above | {here})


def identity(path: str | Path) -> tuple[int, int] | None:
    """The same for every link to one file; None if there is no such file."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _named_file(path: str, name: str) -> InputFile:
    if found := formats.format_of(path):
        return InputFile(path, name, found)
    suffix, _ = formats.extension(path)
    if suffix in formats.SAVE_AS:
        raise InputError(f"{name}: fanfold does not read {suffix} files. {formats.SAVE_AS[suffix]}")
    if suffix in formats.TABLES or suffix in formats.DOCUMENTS:
        raise InputError(f"{name}: fanfold does not read gzipped {suffix} files. Unpack it first.")
    is_stream = not remote.is_url(path) and (path == "/dev/stdin" or not Path(path).is_file())
    return InputFile(path, name, PIPE if is_stream else "text")


def _shown(path: str, root: Path | None) -> str:
    if remote.is_url(path):
        return path
    shown = PurePath(path).relative_to(root) if root else PurePath(path)
    # An id must be valid Unicode, and a file's name need not be.
    return os.fsencode(shown.as_posix()).decode(errors="backslashreplace")
