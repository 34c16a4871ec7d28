"""Writing results, in the format that the path's extension names, whole or not at all."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import re
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fanfold.core.errors import InputError, suggest
from fanfold.documents import databases, files, formats, remote
from fanfold.documents.ids import find_column
from fanfold.documents.read.earlier_results import holds_results
from fanfold.documents.read.rows import InputRow, ReadReport
from fanfold.documents.write import FORMATS, JsonWriter, Writer, create, database, folder, patterns
from fanfold.documents.write.tables import TableWriter

STANDARD_OUTPUT = "-"
EVERY_COLUMN = "*"


class Output:
    def __init__(self, writer: Writer, carry: Sequence[str], path: str, notes: list[str]) -> None:
        self._writer, self._carry, self._path = writer, carry, path
        self.notes = notes
        """Sentences for the user, complete once the `with` block has ended."""
        self.needs_inputs = bool(carry) or not {"id"}.issuperset(patterns.PLACEHOLDER.findall(path))
        """Whether `write` must be given each line's `fields`."""

    def write(self, line: Mapping[str, Any], fields: Mapping[str, Any] | None = None) -> None:
        """Add one line. `fields` are those of its input row, if it has one."""
        try:
            self._writer.write(line, carried(fields, self._carry) if self._carry and fields else {}, fields or {})
        except OSError as error:
            raise _cannot_write(self._path, error) from error


def carried(fields: Mapping[str, Any], carry: Sequence[str]) -> dict[str, Any]:
    columns = [name for name in fields if name != "$document"]
    if EVERY_COLUMN not in carry:
        found = (name if name in columns else find_column(name, columns, "--keep") for name in carry)
        columns = [name for name in found if name is not None]
    return {name: fields[name] for name in columns}


def check_carry(carry: Sequence[str] | None, row: InputRow) -> None:
    """Refuse a column to carry along that the row lacks. Call it with the first row, before anything is sent."""
    columns = [name for name in row.fields if name != "$document"]
    for name in carry or ():
        if name != EVERY_COLUMN and find_column(name, columns, row.origin) is None:
            raise InputError(
                f"{row.origin}: there is no column '{name}' for --keep.{suggest(name, columns)} "
                f"The row has: {', '.join(columns[:20])}."
            )


def check_output(path: str | Path, report: ReadReport | None = None) -> None:
    """Refuse a path that cannot be written or is an input. Call it after `read_rows`, before anything is sent."""
    path = str(path)
    kind = _format(path)
    if is_stream(path):
        return
    if kind == "database":
        database.check_table(path, report.inputs if report else ())
        return
    if kind == "pattern":
        _check_pattern(patterns.Pattern(path, report.roots if report else ()), report.inputs if report else ())
        return
    if report:
        _protect_inputs(path, report.inputs)
    if remote.is_url(path):
        remote.check_writable(path)
        if kind == "folder":
            folder.check_remote(path)
        return
    try:
        target = Path(os.path.realpath(path))
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError(f"{path}: it is read-only. Choose another path for --out.")
        if kind == "folder":
            folder.check_local(target, path)
        elif target.is_dir():
            raise InputError(f"{path}: this is a folder. End the path with / to write a file for each row in it.")
        _scratch_folder(path).cleanup()
    except OSError as error:
        raise _cannot_write(path, error) from error


def check_names(path: str, report: ReadReport, may_add: Callable[[str], bool], *, one_record_a_row: bool) -> None:
    """Have the rows of `report` refused, as they are read, if they show that a pattern cannot give each a file.

    `may_add` tells whether the job's answers can have a field.
    """
    if _format(path) == "pattern":
        pattern = patterns.Pattern(path, report.roots)
        report.checks.append(patterns.NameCheck(pattern, may_add, one_record_a_row=one_record_a_row))


def keeps_other_rows(path: str) -> bool:
    """Whether `adding` leaves the results of earlier runs there."""
    return _format(path) in ("folder", "pattern", "database")


@contextlib.contextmanager
def open_output(
    path: str | Path, *, carry: Sequence[str] | None = None, roots: Sequence[str] = (), adding: bool = False
) -> Iterator[Output]:
    """Nothing appears at `path` unless the block ends well. `carry` names input columns to copy, or is ["*"].

    `roots` are those of the job's `ReadReport`. With `adding`, a folder keeps the files of rows that are not written.
    """
    path = str(path)
    check_output(path)
    kind, gzipped = _format(path), formats.extension(path)[1]
    pattern = patterns.Pattern(path, roots) if kind == "pattern" else None
    notes: list[str] = []
    with contextlib.ExitStack() as stack:
        with _writing(path):
            draft = Path(stack.enter_context(_scratch_folder(_nearest(pattern.folder) if pattern else path))) / "draft"
            writer: Writer
            if pattern:
                writer = patterns.PatternWriter(pattern, draft, notes)
            elif kind == "folder":
                writer = folder.FolderWriter(draft, notes, folder.read_index(path) if adding else b"")
            elif kind in ("jsonl", "json"):
                writer = JsonWriter(create(draft, gzipped), as_array=kind == "json")
            else:
                writer = TableWriter(kind, draft, notes, gzipped, path)
            stack.callback(_discard, writer)
        yield Output(writer, carry or (), path, notes)
        with _writing(path):
            writer.finish()
            writer.close()
            if pattern:
                patterns.publish(draft, pattern, notes)
            elif kind != "database":
                _publish(draft, path)


def _nearest(path: str) -> str:
    """The folder, or the first above it that exists."""
    if remote.is_url(path):
        return path
    return str(next(place for place in (Path(path).absolute(), *Path(path).absolute().parents) if place.exists()))


def _check_pattern(pattern: patterns.Pattern, inputs: Sequence[str]) -> None:
    base, shape, example = _canonical(pattern.folder), pattern.shape(), ""
    for file in files.find_files(inputs, None, Counter()):
        example = example or file.name
        if (place := _canonical(file.path)).startswith(base + "/") and shape.fullmatch(place[len(base) + 1 :]):
            raise InputError(
                f"{pattern.text}: writing there could overwrite the input ({file.name}). "
                "Start the pattern with a folder of its own."
            )
    target = f"{base}/{pattern.name(0, None, {'id': example})}"
    for given in inputs:
        source = _canonical(given)
        below = target.removeprefix(source + "/")
        # Unlike other results, these files bear no sign by which a later run could leave them out.
        is_within = below != target and not any(map(files.is_passed_over, below.split("/")))
        if (is_within and formats.format_of(target)) or _would_be_read(target, source, given, is_folder=False):
            raise _within_input(pattern.text, given)
    if remote.is_url(pattern.folder):
        remote.check_writable(pattern.folder)
        return
    with _writing(pattern.text):
        if not Path(nearest := _nearest(pattern.folder)).is_dir():
            raise InputError(f"{pattern.text}: cannot write there, since {nearest} is a file.")
        _scratch_folder(nearest).cleanup()


def _format(path: str) -> str:
    suffix, gzipped = formats.extension(path)
    kind = FORMATS.get(suffix)
    if databases.is_database(path):
        return "database"
    if is_stream(path):
        return kind or "jsonl"
    if patterns.is_pattern(path):
        return "pattern"
    if not path:
        raise InputError("--out is empty. Name a file, such as results.jsonl.")
    if path.endswith(("/", os.sep)) or not (suffix or gzipped) or (kind is None and Path(path).is_dir()):
        return "folder"
    if kind is None and (braces := re.search(r"\{:?([^{}]+)\}", path)):
        raise InputError(
            f"{path}: {braces[0]} is not a placeholder. For a file for each record, "
            f"use {{id}}, {{path}}, {{stem}} or a field, as in {{row.{braces[1].removeprefix('row.')}}}."
        )
    if kind is None or (gzipped and kind not in formats.GZIPPABLE):
        raise InputError(
            f"{path}: fanfold does not write this kind of file. Use one of {', '.join(FORMATS)}, "
            "or end the path with / for a folder with a file for each row."
        )
    if problem := formats.missing_extra(kind):
        raise InputError(f"{path}: {problem}")
    return kind


def write_text(path: str, text: str) -> None:
    """Whole or not at all, as results are written."""
    if databases.is_database(path):
        raise InputError(f"{databases.without_password(path)}: one text is written to a file, not to a database.")
    with _writing(path), _scratch_folder(path) as scratch:
        draft = Path(scratch) / "draft"
        draft.write_text(f"{text}\n", encoding="utf-8", errors="replace")
        _publish(draft, path)


def is_stream(path: str) -> bool:
    """A device or a pipe is written to, never replaced."""
    if path in (STANDARD_OUTPUT, "/dev/stdout"):
        return True
    return files.identity(path) is not None and not (Path(path).is_file() or Path(path).is_dir())


def _scratch_folder(path: str) -> tempfile.TemporaryDirectory[str]:
    """On the output's own file system, since only there is a rename all or nothing."""
    if is_stream(path) or remote.is_url(path):
        return tempfile.TemporaryDirectory(prefix="fanfold-")
    target = Path(os.path.realpath(path))
    return tempfile.TemporaryDirectory(prefix=".fanfold-", dir=target if target.is_dir() else target.parent)


def _publish(draft: Path, path: str) -> None:
    if is_stream(path):
        is_ours = path in (STANDARD_OUTPUT, "/dev/stdout")
        with draft.open("rb") as source, contextlib.ExitStack() as stack:
            sink = sys.stdout.buffer if is_ours else stack.enter_context(Path(path).open("wb"))
            shutil.copyfileobj(source, sink)
            sink.flush()
    elif remote.is_url(path):
        (folder.publish_remote if draft.is_dir() else remote.upload)(draft, path)
    elif draft.is_dir():
        folder.publish_local(draft, Path(os.path.realpath(path)))
    else:
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if (target := Path(os.path.realpath(path))).exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def _protect_inputs(path: str, inputs: Sequence[str]) -> None:
    target = _canonical(path)
    is_folder = _format(path) == "folder"
    for given in inputs:
        source = _canonical(given)
        if target == source or (is_folder and source.startswith(target + "/")):
            raise _is_an_input(path, given)
        if _would_be_read(target, source, given, is_folder):
            raise _within_input(path, given)
    if (existing := files.identity(path)) is not None:
        for file in files.find_files([given for given in inputs if not remote.is_url(given)], None, Counter()):
            place = Path(os.path.realpath(file.path)).parent if is_folder else file.path
            if files.identity("/dev/stdin" if file.path == files.STANDARD_INPUT else place) == existing and (
                is_folder or not holds_results(file)
            ):
                raise _is_an_input(path, file.name)


def _would_be_read(target: str, source: str, given: str, is_folder: bool) -> bool:
    """Whether a pattern or an object store's prefix takes in the target. A local folder leaves results out."""
    if files.is_pattern(given):
        return _matches(source.split("/"), (target + "/0.txt" * is_folder).split("/"))
    below = target.removeprefix(source + "/")
    return remote.is_url(given) and below != target and not any(map(files.is_passed_over, below.split("/")))


def _matches(pattern: list[str], path: list[str]) -> bool:
    if not pattern or not path:
        return not pattern
    if pattern[0] == "**":
        return any(_matches(pattern[1:], path[skipped:]) for skipped in range(len(path)))
    is_hidden = path[0].startswith(".") and not pattern[0].startswith(".")
    return not is_hidden and fnmatch.fnmatch(path[0], pattern[0]) and _matches(pattern[1:], path[1:])


def _canonical(path: str) -> str:
    return (path if remote.is_url(path) else Path(os.path.realpath(path)).as_posix()).rstrip("/")


def _is_an_input(path: str, name: str) -> InputError:
    return InputError(f"{path}: writing there would overwrite the input ({name}). Choose another path for --out.")


def _within_input(path: str, given: str) -> InputError:
    return InputError(
        f"{path}: this lies within the input {given}, so the next run would read the results as input. "
        "Write them elsewhere, or name the inputs with a pattern that leaves them out."
    )


def _discard(writer: Writer) -> None:
    # After a full disk, closing fails again, and would hide the first error.
    with contextlib.suppress(OSError):
        writer.close()


@contextlib.contextmanager
def _writing(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _cannot_write(path, error) from error


def _cannot_write(path: str, error: OSError) -> InputError:
    path = databases.without_password(path)
    if isinstance(error, FileNotFoundError):
        return InputError(f"{path}: cannot write there: the folder {Path(path).parent} does not exist. Create it.")
    return InputError(f"{path}: cannot write there: {error.strerror or error}.")
