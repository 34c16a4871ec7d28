"""Regroup: a map whose rows are planned once in a generation, from the outcomes of an earlier one.

Its rows hold positions, not copies. It is known by its name alone, so a replay neither lists nor hashes them.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from fanfold.core import codec
from fanfold.engine.host.job import HandBack
from fanfold.engine.host.row import Row
from fanfold.engine.run.maps import put_pages
from fanfold.store.interface import Store

_REGROUPS = "regroups"

Planner = Callable[[], Awaitable[Sequence[bytes] | int]]
"""Gives each row as the codec encodes it, or only their number if a row needs nothing but its position."""


class Regroup(NamedTuple):
    generation: int
    map: str
    first: int
    size: int


async def find_regroup(store: Store, job_id: str, name: str) -> Regroup | None:
    """The latest of this name, whose outcomes may be read while it runs."""
    stored = await store.get_record(_REGROUPS, name, job=job_id)
    return Regroup(*codec.decode(stored)) if stored else None


async def regroup(row: Row, name: str, workflow: str, shared: Any, plan: Planner) -> tuple[Regroup, int, int]:
    """Start it, or find how far it has got: also gives how many of its rows have ended, and how many failed."""
    store, claim, map_id = row.job.store, row.claim, codec.digest([name, row.generation])
    known = await find_regroup(store, claim.job, name)
    definition = codec.encode([workflow, shared, row.top, f"/{name}", True])
    is_planned = known is not None and known.generation == row.generation
    rows = known.size if known and is_planned else await plan()
    size = rows if isinstance(rows, int) else len(rows)
    if (found := await store.open_map(claim, map_id, size, definition)) is None:
        raise HandBack
    current = Regroup(row.generation, map_id, found.first, found.size)
    if not is_planned:
        if not found.started and size:
            inputs = () if isinstance(rows, int) else rows
            if not (await put_pages(store, claim, found.first, inputs) and await store.start_map(claim, map_id)):
                raise HandBack
            row.job.host.on_change()
        if known:
            await store.drop_map(claim, known.map)
        if not await store.put_record(_REGROUPS, name, codec.encode(current), job=claim.job, claim=claim):
            raise HandBack
    return current, found.ended, found.failed
