"""Zip archives, of which an Office file is one: the checks before any is unpacked, and the files in one."""

from __future__ import annotations

import contextlib
import stat
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO

from fanfold.documents import limits

_OLD_OFFICE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_ENCRYPTED = 1
_NAMED_IN_UTF8 = 0x800


class ZipProblem(Exception):
    """A zip archive, or one file in it, that cannot be read."""


def archive_problem(stream: IO[bytes], limit: int) -> str | None:
    """Why the file must not be opened. `zipfile` never yields more than a part's declared size, so that is trusted."""
    if stream.read(4) == _OLD_OFFICE_SIGNATURE:
        return "The file is encrypted, or in an old Office format. Save a copy in today's format, with no password."
    try:
        with zipfile.ZipFile(stream) as archive:
            parts = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return "The file is damaged, or is not what its extension says."
    if problem := _size_problem(parts, stream, limit):
        return problem
    if any(part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for part in parts):
        return "The file is compressed in a way that Office does not use."
    stream.seek(0)
    return None


def _size_problem(parts: list[zipfile.ZipInfo], stream: IO[bytes], limit: int) -> str | None:
    unpacked = sum(part.file_size for part in parts)
    if unpacked > limit:
        return f"The file unpacks to {limits.megabytes(unpacked)}, over the limit of {limits.megabytes(limit)}."
    if limits.is_bomb(stream.seek(0, 2), unpacked):
        return f"The file unpacks to over {limits.UNPACK_RATIO} times its size, which is the limit."
    return None


def open_zip(stream: IO[bytes], limit: int) -> zipfile.ZipFile:
    try:
        archive = zipfile.ZipFile(stream)
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise ZipProblem("The zip file is damaged, or the file is not a zip file.") from error
    if len(parts := archive.infolist()) > limits.ZIP_FILES:
        raise ZipProblem(f"The zip file holds {len(parts):,} files, over the limit of {limits.ZIP_FILES:,}. Unpack it.")
    if problem := _size_problem(parts, stream, limit):
        raise ZipProblem(f"{problem} If it is sound, unpack it first.")
    return archive


def zip_members(archive: zipfile.ZipFile, is_passed_over: Callable[[str], bool]) -> list[tuple[str, zipfile.ZipInfo]]:
    """Each file's path, which never leads out of the archive, in the order of a folder's."""
    members = {}
    for member in archive.infolist():
        name = member.filename
        if not member.flag_bits & _NAMED_IN_UTF8:
            # macOS and Linux write UTF-8 without saying so.
            with contextlib.suppress(UnicodeError):
                name = name.encode("cp437").decode()
        steps = tuple(step for step in name.replace("\\", "/").split("/") if step not in ("", ".", ".."))
        is_file = steps and not name.endswith(("/", "\\")) and not stat.S_ISLNK(member.external_attr >> 16)
        if is_file and not any(map(is_passed_over, steps)):
            members[steps, member.filename] = member
    return [("/".join(steps), members[steps, name]) for steps, name in sorted(members)]


@contextlib.contextmanager
def open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    if member.flag_bits & _ENCRYPTED:
        raise ZipProblem("The file is encrypted in its zip file. Unpack it first.")
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        # `zipfile` does not know some of these, and unpacks the others with no bound on memory.
        raise ZipProblem("The file is compressed in an unusual way in its zip file. Unpack it first.")
    try:
        with archive.open(member) as stream:
            yield stream
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise ZipProblem(f"The file is damaged in its zip file ({error}).") from error
