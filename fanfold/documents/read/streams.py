"""An input file as bytes or as lines of text, within the limits."""

from __future__ import annotations

import contextlib
import gzip
import io
import zlib
from collections.abc import Iterator
from typing import IO, Any, cast

from fanfold.core.errors import InputError
from fanfold.documents import formats, limits
from fanfold.documents.archives import ZipProblem
from fanfold.documents.files import InputFile


class Undecodable(InputError):
    """A fault in a file's own bytes, which no second try at fetching it would mend."""


class _Counted(io.RawIOBase):
    """Counts the bytes that are read, and refuses to go on if they are too many for those of `packed`."""

    def __init__(self, stream: IO[bytes] | gzip.GzipFile, name: str, packed: _Counted | None = None) -> None:
        self._stream, self._name, self._packed = stream, name, packed
        self.count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self._stream.read(len(buffer))
        buffer[: len(block)] = block
        self.count += len(block)
        if self._packed and limits.is_bomb(self._packed.count, self.count):
            raise Undecodable(
                f"{self._name}: it unpacks to over {limits.UNPACK_RATIO} times its size, which is the limit. "
                "If the file is sound, unpack it first."
            )
        return len(block)


@contextlib.contextmanager
def open_bytes(file: InputFile) -> Iterator[IO[bytes]]:
    """The file's content, unpacked if it is gzipped."""
    try:
        with file.open() as stream:
            if formats.extension(file.name)[1]:
                if file.format in formats.TABLES.values() and stream.seekable():
                    _try_unpacking(stream, file.name)
                yield _unpacked(stream, file.name)
            else:
                yield stream
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise Undecodable(f"{file.name}: the compressed data is damaged or cut short: {error}.") from error
    except ZipProblem as error:
        raise Undecodable(f"{file.name}: {error}") from error
    except OSError as error:
        raise InputError(f"{file.name}: cannot read it: {error.strerror or error}.") from error


def _unpacked(stream: IO[bytes], name: str) -> IO[bytes]:
    packed = _Counted(stream, name)
    return io.BufferedReader(_Counted(gzip.GzipFile(fileobj=cast("IO[bytes]", packed)), name, packed), 1 << 16)


def _try_unpacking(stream: IO[bytes], name: str) -> None:
    """A bomb of tiny lines shows at once as bytes, and only after minutes as rows."""
    unpacked = _unpacked(stream, name)
    for _ in range(limits.UNPACK_RATIO_FROM_BYTES // limits.MEGABYTE + 1):
        if not unpacked.read(limits.MEGABYTE):
            break
    stream.seek(0)


def read_lines(file: InputFile, encoding: str, longest: int | None = None) -> Iterator[str]:
    """The file's lines, with every kind of line end as \\n. One over `longest` characters comes in pieces."""
    with open_bytes(file) as stream:
        yield from decode_lines(stream, file.name, encoding, longest)


def decode_lines(stream: IO[bytes], name: str, encoding: str, longest: int | None = None) -> Iterator[str]:
    text = io.TextIOWrapper(stream, encoding)
    read, size, number = text.readline, longest or limits.ROW_CHARACTERS + 1, 1
    try:
        line = read(size + 1).removeprefix("\ufeff")
        while line:
            if "\0" in line:
                raise Undecodable(
                    f"{name}, line {number}: it holds NUL bytes, so it is not text in the {encoding} encoding. "
                    "If the file is UTF-16, pass --encoding utf-16-le or utf-16-be; otherwise remove them."
                )
            yield line
            number += line[-1] == "\n"
            line = read(size)
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            number += error.object.count(b"\n", 0, error.start)
        raise Undecodable(
            f"{name}, line {number}: the text is not in the {encoding} encoding. Save the file as UTF-8, or name "
            "its encoding: --encoding cp1252 for Excel's plain CSV in Western Europe and America, "
            "--encoding utf-16 for its 'Unicode text'."
        ) from error
    finally:
        # The stream is its opener's to close, and standard input is nobody's.
        if not stream.closed:
            text.detach()


def too_long(origin: str, advice: str = "Split it into smaller rows.") -> InputError:
    return InputError(f"{origin}: the row is over the limit of {limits.megabytes(limits.ROW_CHARACTERS)}. {advice}")
