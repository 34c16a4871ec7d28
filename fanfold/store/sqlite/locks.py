"""Embedded leases are file locks, which the operating system drops the moment their owner dies."""

from __future__ import annotations

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO


class LeaseLocks:
    def __init__(self, folder: Path | None) -> None:
        """With no folder the store is in memory, where no other process can hold a lease."""
        self._folder = folder
        self._held: dict[str, IO[bytes]] = {}

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        """Keep other processes out, since SQLite does not wait for its lock when it changes the journal mode."""
        with ExitStack() as stack:
            if self._folder:
                fcntl.flock(stack.enter_context((self._folder / "setup").open("wb")), fcntl.LOCK_EX)
            yield

    def take(self, runner: str) -> None:
        if self._folder and runner not in self._held:
            self._held[runner] = (self._folder / runner).open("wb")
            fcntl.flock(self._held[runner], fcntl.LOCK_EX)

    def is_held(self, runner: str) -> bool:
        if self._folder is None or runner in self._held:
            return True
        try:
            with (self._folder / runner).open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def drop(self, runner: str) -> None:
        if self._folder:
            (self._folder / runner).unlink(missing_ok=True)
        if file := self._held.pop(runner, None):
            file.close()

    def close(self) -> None:
        for runner in tuple(self._held):
            self.drop(runner)
