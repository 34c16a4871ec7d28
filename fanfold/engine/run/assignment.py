"""What the queries of one scope are for, and the answers that a job keeps beyond the rows that asked for them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from fanfold.core import codec
from fanfold.engine.host.row import Row
from fanfold.store.types import KEPT_ANSWERS


class Assignment(NamedTuple):
    """It holds in every scope and map below the one that it is given to."""

    step: str = ""
    """The step whose usage they count for."""
    accounts: Sequence[int] = ()
    """The tallies that share their bill, one for each record that a query answers. By default, the row's."""
    fallback: Sequence[str] = ()
    kept_as: str = ""
    """If set, their answers are kept for the job under this name, so a row of a later plan can have them."""
    record: Any = None
    """The id of the one record that they are for, by which a tool call that waits is shown."""

    async def restore(self, row: Row, path: str, request_hash: str) -> None:
        # In the first generation there is no earlier plan.
        if self.kept_as and row.generation and row.entry(path, request_hash) is None:
            key = codec.digest([self.kept_as, path, request_hash])
            stored = await row.job.store.get_record(KEPT_ANSWERS, key, job=row.job.id)
            if stored and not codec.is_lost(stored):
                row.journal[path] = stored

    def keep(self, row: Row, path: str, request_hash: str) -> None:
        if self.kept_as:
            key = codec.digest([self.kept_as, path, request_hash])
            row.job.store.put_record(KEPT_ANSWERS, key, row.journal[path], job=row.job.id)


UNASSIGNED = Assignment()
