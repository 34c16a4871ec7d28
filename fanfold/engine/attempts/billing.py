"""What an attempt may cost and what it did, live or in a batch."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Sequence

from fanfold.core.errors import DriverError, InputError
from fanfold.core.messages import Reply
from fanfold.core.usage import NO_USAGE
from fanfold.drivers.base import Call, Driver
from fanfold.engine.host.host import Host
from fanfold.store.operations import OperationFailed
from fanfold.store.types import NO_BUDGET, UNPRICED, Attempt, Bill, Claim, Correction, JobRecord

NOT_SENT = Bill(NO_USAGE, 0, "not sent")
_REASON_CHARACTERS = 160

log = logging.getLogger("fanfold")


def reservation(record: JobRecord, driver: Driver, worst_cost: int | None) -> int:
    """What an attempt holds against its job's budget until it settles."""
    if record.budget == NO_BUDGET:
        return 0
    if worst_cost is None or worst_cost == UNPRICED:
        raise InputError(f"The job has a budget, but {driver.name} is unpriced. Set its prices.")
    return worst_cost


def _bill(driver: Driver, result: Reply | DriverError, seconds: float | None, rejected: str) -> Bill:
    if isinstance(result, Reply):
        reply = result
        note = f"{reply.finish_reason}: {reply.usage.total_tokens} tokens" if reply.usage else "a reply without usage"
    else:
        usage = None if result.unknown else result.usage or NO_USAGE
        reply, note = Reply(usage=usage, billing=result.billing), result.kind
    is_free = reply.usage is None or (reply is not result and reply.usage == NO_USAGE)
    cost = 0 if is_free else driver.cost(reply, batch=True) if seconds is None else driver.cost(reply)
    note = note if reply.usage else f"unknown: {note}"
    note = f"batch: {note}" if seconds is None else f"{note}, {seconds:.2f} s"
    if isinstance(result, DriverError):
        # Refusals for a rate limit are many, and their kind says it all.
        note += "" if result.fault == "rate-limit" else f". {_one_line(str(result))}"
    elif rejected:
        note += f". Asked again after: {_one_line(rejected)}"
    return Bill(reply.usage, UNPRICED if cost is None else cost, note)


def _one_line(reason: str) -> str:
    line = " ".join(reason[: 4 * _REASON_CHARACTERS].split()).encode(errors="replace").decode().replace("\0", "")
    return line if len(line) <= _REASON_CHARACTERS else f"{line[: _REASON_CHARACTERS - 3]}..."


async def settle(
    host: Host,
    claim: Claim,
    attempt: Attempt,
    driver: Driver,
    result: Reply | DriverError,
    seconds: float | None,
    path: str = "",
    entry: bytes = b"",
    corrections: Sequence[Correction] = (),
    rejected: str = "",
    *,
    waits: bool = True,
    call: Call | None = None,
) -> None:
    """Save and measure what an attempt brought. It has no `seconds` if it went in a batch.

    Unless it `waits`, this returns once the write is queued. Later operations of this process come after it.
    A reply is saved before it is judged, so the reason why it was `rejected` is noted with the next.
    """
    bill = _bill(driver, result, seconds, rejected)
    saving = asyncio.ensure_future(host.store.settle_attempt(claim, attempt, bill, path, entry, corrections))
    try:
        is_new = await saving if waits or saving.done() else True
    except OperationFailed as error:
        # It must not stay in flight for ever, whatever a driver has reported.
        log.warning("%s Its cost counts as unknown.", error, extra={"where": {"job": claim.job}})
        bill = Bill(None, 0, "unknown: its usage cannot be stored")
        is_new = await host.store.settle_attempt(claim, attempt, bill)
    # A batch's results are read again after a crash.
    if is_new or seconds is not None:
        kind = "ok" if isinstance(result, Reply) else result.kind
        host.measures.count(driver.name, kind, seconds, bill.usage, max(bill.cost, 0))
        if host.tracing:
            host.tracing.attempt(claim.job, attempt, call, result, bill, seconds)
