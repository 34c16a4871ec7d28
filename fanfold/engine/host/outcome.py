"""How a row ended."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import Any

from fanfold.core import codec
from fanfold.core.errors import FanfoldError, RowError
from fanfold.core.usage import NO_USAGE, Usage
from fanfold.store.types import Progress

log = logging.getLogger("fanfold")


@dataclass(slots=True)
class Outcome:
    id: Any
    """The row's `id` field, if it has one."""
    value: Any = None
    error: RowError | None = None
    usage: Usage = NO_USAGE
    model: str = ""
    """The last that answered."""
    progress: Progress | None = None
    """For the store to add up. It is not kept with the outcome."""

    @property
    def ok(self) -> bool:
        return self.error is None

    def encode(self) -> bytes:
        try:
            return codec.encode(
                [self.id, self.value, self.error and self.error.to_json(), self.usage.counts(), self.model]
            )
        except (TypeError, ValueError) as error:
            self.value, self.error = None, RowError(f"The workflow's result is not data: {error}.", kind="exception")
            self.progress = self.progress and Progress(failures=1)
            return self.encode()

    @staticmethod
    def decode(stored: bytes) -> Outcome:
        row_id, value, error, usage, *model = codec.decode(stored)
        return Outcome(row_id, value, error and RowError.from_json(error), Usage(*usage), *model)


def id_of(row: Any) -> Any:
    found = row.get("id") if isinstance(row, dict) else None
    return found if isinstance(found, str | int | float) else None


def as_row_error(error: BaseException) -> RowError:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, RowError):
        return error
    if isinstance(error, FanfoldError):
        return RowError(str(error), kind="input")
    log.error("A workflow raised an exception, which fails its row.", exc_info=error)
    return RowError(f"{type(error).__name__}: {error}", kind="exception")
