"""The way from format 1 to format 2, which the first write of a newer process takes.

Format 2 keeps each job's priority and concurrency where the store can read them, to share claims among jobs, and keeps
provider batches by job. What that needs is read here, and the back end then changes everything in one operation.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, Unpack

from fanfold.core import codec
from fanfold.core.options import Controls
from fanfold.store.operations import Arguments, Operation
from fanfold.store.types import Share, as_text

WAITING = (
    "A process of an older fanfold is at work on this store, and the two cannot share it. "
    "This one waits until that has ended or is stopped."
)
_PAGE = 500


async def upgrade(commit: Callable[[list[Operation]], Awaitable[list[Any]]]) -> bool:
    """False, with nothing changed, while a lease of format 1 is alive."""

    async def one(operation: str, /, **arguments: Unpack[Arguments]) -> Any:
        [result] = await commit([Operation(operation, arguments)])
        if isinstance(result, Exception):
            raise result
        return result

    if await one("runners"):
        return False
    shares: list[Share] = []
    offset = 0
    while ids := [as_text(job) for job in await one("job_ids", offset=offset, count=_PAGE)]:
        offset += len(ids)
        for job, found in zip(ids, await commit([Operation("job", {"job_id": job}) for job in ids]), strict=True):
            if found:
                controls = Controls.decode({as_text(key): value for key, value in found.items()}["controls"])
                shares.append(Share(job, controls.priority, controls.concurrency or 0))
    batches: list[tuple[str, str]] = []
    cursor = ""
    while True:
        cursor, page = await one("scan_records", job_id="", table="batches", cursor=as_text(cursor))
        batches += [(as_text(tag), codec.decode(stored)["job"]) for tag, stored in page]
        if not cursor:
            return bool(await one("upgrade", shares=shares, batches=batches))
