"""The shapes of answers, for the OpenAPI document. Routes send plain data, and the tests hold it to these."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel


class _Shape(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, use_attribute_docstrings=True)


class Error(_Shape):
    error: str
    """The cause, and what to do."""


class Usage(_Shape):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class RowCounts(_Shape):
    total: int
    ok: int
    failed: int


class Cause(_Shape):
    kind: str
    count: int
    row: Any
    """The id of a row that failed this way."""
    message: str


class Job(_Shape):
    id: str
    status: Literal["queued", "running", "paused", "succeeded", "failed", "cancelled"]
    """A job that succeeded may have failed rows."""
    rows: RowCounts
    output: str | None
    """The reduce step's, or the one row's if there is only one."""
    data: Any
    consumed_usage: Usage
    """Of every attempt, usable or not."""
    response_usage: dict[str, int]
    cached_usage: Usage
    usage_by_model: dict[str, dict[str, Any]]
    unknown_attempts: int
    cost: float | None
    """US dollars, or null if a model is unpriced."""
    errors: list[Cause]
    waiting_for: list[str]
    reason: str
    """Why it is paused, failed or cancelled."""
    pending_tool_calls: list[dict[str, Any]]
    steps: list[dict[str, Any]]
    """Each with its `name`, the records `in`, `out`, `dropped` and `failed`, its `consumedUsage` and `cost`."""
    metadata: dict[str, Any]
    quotes: dict[str, int] | None = None
    """If its answers have quotes: how many are `exact`, `close` and `missing`."""


class NotedJob(Job):
    notes: list[str]
    """What the sender should know about this request."""


class JobPage(_Shape):
    jobs: list[Job]
    next: int | None
    """The `offset` of the next page."""


class ToolCalls(_Shape):
    tool_calls: list[dict[str, Any]]
    """Each has an `id`, `name`, `arguments` and `row`."""


class Definition(_Shape):
    spec: dict[str, Any]
    """The job as it was resolved at submission."""
    picture: dict[str, Any] | None
    """A graph's `nodes` and `edges`."""


class Period(_Shape):
    time: int
    """Its start, in seconds since 1970."""
    attempts: int
    tokens: int
    cost: float


class Timeline(_Shape):
    seconds: int
    """The length of each period."""
    periods: list[Period]


class Row(_Shape):
    position: int
    id: Any
    """In a list, null until the row has ended."""
    status: Literal["ok", "failed", "pending"]
    output: str | None
    error: str | None
    consumed_usage: Usage
    cost: float | None


class RowPage(_Shape):
    rows: list[Row]
    next: int | None
    """The `start` of the next page."""


class WholeRow(Row):
    input: dict[str, Any] | None
    data: Any
    partial_output: str
    attempts: list[str]
    """A line on each of the latest attempts."""
    quotes: list[dict[str, Any]]
    """For each quote in `data`: its `path`, its `match`, and its `start`, `end` and `page` in the row's text."""
    cached_usage: Usage
    unknown_attempts: int
    metadata: dict[str, Any]


class Prompts(_Shape):
    prompts: list[dict[str, Any]]
    """Each has a `path`, `model` and `messages`."""


class Comparison(_Shape):
    jobs: list[dict[str, Any]]
    """Each has an `id`, `accuracy`, `low`, `high`, and its `cost` as if there were no cache."""
    rows: int
    unlabelled: int
    unpaired: int
    changed: int | None
    difference: dict[str, float] | None
    """The second job's accuracy less the first's: `value`, `low` and `high`."""
    verdict: Literal["better", "worse", "undecided"] | None
    rows_to_decide: int | None
    examples: list[dict[str, Any]]
    notes: list[str]


class Worker(_Shape):
    id: str
    host: str
    pid: int
    slots: int
    in_flight: int
    rows: int
    stopping: bool
    started: float


class Workers(_Shape):
    workers: list[Worker]


class Overview(_Shape):
    on_cluster: bool
    running_jobs: int
    backlog_rows: int
    in_flight: int
    cost: float
    """What the running jobs have spent on priced models."""
    workers: int
    slots: int


class Schedule(_Shape):
    name: str
    status: str
    """waiting, running, paused or held back."""
    cron: str | None
    every: str | None
    next_times: list[str]
    held_back: str | None
    """Why later slots do not start."""
    runs: list[dict[str, Any]]
    """Those under way."""
    last_result: dict[str, Any] | None


class Schedules(_Shape):
    schedules: list[Schedule]
    has_scheduler: bool
    """Whether `fanfold schedule run` is running anywhere."""


class Health(_Shape):
    status: Literal["ok", "store unreachable", "no workers", "stalled"]


def refusals(*statuses: int) -> dict[int | str, dict[str, Any]]:
    meanings = {
        400: "A bad body or parameter. Nothing was changed.",
        401: "The token is missing or wrong.",
        403: "The request comes from another site's page.",
        404: "There is no such thing.",
        409: "It conflicts with the present state.",
        413: "The body is too large.",
        503: "The store is unreachable or full.",
    }
    return {status: {"model": Error, "description": meanings[status]} for status in statuses}
