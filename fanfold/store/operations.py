"""An operation of the store: a name, and named arguments whose types are checked before anything is written.

Redis cannot undo half an operation, so one that would fail there on its arguments must never be sent.
"""

from __future__ import annotations

import operator
import typing
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypedDict

from fanfold.core.errors import StoreError
from fanfold.store.types import CLOSING_ROW, Attempt, Claim, Correction, Gate, Progress, Share, Terms, Window

READS = frozenset(
    {"job", "spec", "job_ids", "running_jobs", "load_rows", "outcomes", "tallies", "failed_rows", "definition"}
    | {"counters", "asks", "runners", "get_record", "get_cached", "scan_records", "alarms", "outcomes_at"}
    | {"pages", "pages_at", "paged_tallies", "loose_rows", "tables"}
)
_LARGEST = 2**63 - 1


class OperationFailed(StoreError):
    """This operation alone has failed. Those that shared its commit have not."""


class Arguments(TypedDict, total=False):
    """An argument's name has one type, in every operation."""

    allowed: Sequence[str]
    ask_id: str
    attempt: Attempt
    batches: Sequence[Sequence[str]]
    body: bytes
    cache_key: str
    cache_seconds: float
    cause: str
    claim: Claim | None
    closing: int
    corrections: Sequence[Correction]
    cost: int
    count: int
    counts: Sequence[int]
    crashes: int
    cursor: str
    due: float
    duty: str
    entry: bytes
    example: bytes
    fingerprint: str
    first: int
    gates: Sequence[Gate]
    generation: int
    group: str
    holder: str
    inputs: Sequence[bytes]
    is_last: bool
    job_id: str
    key: str
    keys: Sequence[str]
    kind: str
    map_id: str
    most_bytes: int
    most_out: int
    name: str
    new: bool
    note: str
    objects: bool
    offset: int
    outcome: bytes
    paced: bool
    path: str
    progress: Progress | None
    queue: str
    ready: bool
    reason: str
    replacing: bytes | None
    reply: bytes
    report: bytes
    request: bytes
    retention_seconds: float
    revision: int
    rows: Sequence[int]
    runner: str
    seconds: float
    seconds_if_empty: float
    shares: Sequence[Share]
    size: int
    slice_id: str
    staging_seconds: float
    start: int
    status: str
    stop: int
    table: str
    terms: Terms
    token: int
    total: int
    value: bytes
    values: Sequence[bytes]
    window: Window
    with_cache: bool


class Operation(NamedTuple):
    name: str
    arguments: Arguments


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and (value.isascii() or value.encode(errors="replace").decode() == value)


def _test_for(hint: Any) -> Callable[[Any], bool]:
    """Every query passes through four of these, for which a validation library takes several times as long."""
    if hint is str:
        return _is_text
    if hint is int:
        return lambda value: type(value) is int and -_LARGEST <= value <= _LARGEST
    if hint is float:
        return lambda value: type(value) in (int, float) and -_LARGEST <= value <= _LARGEST
    if hint in (bool, bytes):
        return lambda value: type(value) is hint
    if hasattr(hint, "_fields"):
        tests = [_test_for(part) for part in typing.get_type_hints(hint).values()]
        return lambda value: type(value) is hint and all(map(operator.call, tests, value))
    inner = _test_for(typing.get_args(hint)[0])
    if typing.get_origin(hint) is Sequence:
        return lambda value: type(value) in (list, tuple) and (not value or all(map(inner, value)))
    return lambda value: value is None or inner(value)


_TESTS = {name: _test_for(hint) for name, hint in typing.get_type_hints(Arguments).items()}


def refusal(operation: Operation) -> OperationFailed | None:
    for name, value in operation.arguments.items():
        if not _TESTS[name](value):
            return OperationFailed(f"The store refuses `{operation.name}`: its `{name}` cannot be {value!r:.200}.")
    return None


def mark_last_replies(group: Sequence[Operation]) -> None:
    """A reply need not be journaled by the commit that also ends its row well, and so drops the journal."""
    ended = {arguments["claim"] for name, arguments in group if name == "end_row" and not arguments["cause"]}
    for name, arguments in group if ended else ():
        if name == "settle_attempt" and (claim := arguments["claim"]) in ended and claim:
            arguments["is_last"] = claim.row != CLOSING_ROW
