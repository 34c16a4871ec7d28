"""Standard output and error that cannot stop a job, whatever becomes of their readers."""

from __future__ import annotations

import io
import os
import sys
from typing import Any, TextIO

from fanfold.core.errors import InputError


class _Outlet(io.FileIO):
    """After its first failure it discards what it is given."""

    _has_failed = False

    def write(self, data: Any) -> int:
        try:
            return len(data) if self._has_failed else super().write(data)
        except OSError as error:
            self._has_failed = True
            # A reader such as `head` has what it wanted, and there is nowhere to report a lost message.
            if isinstance(error, BrokenPipeError) or self.fileno() == 2:
                return len(data)
            raise InputError(f"Cannot write to standard output: {error.strerror}.") from error


def _guarded(stream: TextIO | None, descriptor: int) -> TextIO:
    return io.TextIOWrapper(
        io.BufferedWriter(_Outlet(descriptor, "w", closefd=False)),
        encoding=stream.encoding if stream else "utf-8",
        errors="backslashreplace",
        line_buffering=isinstance(stream, io.TextIOWrapper) and (stream.line_buffering or stream.write_through),
    )


def guard_streams() -> None:
    # The number of a closed stream would go to the next socket or database that is opened.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdout, sys.stderr = _guarded(sys.stdout, 1), _guarded(sys.stderr, 2)
