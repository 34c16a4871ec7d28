"""The shapes of answers, for the OpenAPI document. Routes send plain data, and the tests hold it to these."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel


class _Shape(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


def means(description: str, **more: Any) -> Any:
    return Field(description=description, **more)


_COST = "US dollars, or null if a model is unpriced."


class Error(_Shape):
    error: str = means("The cause, and what to do.")


class Usage(_Shape):
    prompt_tokens: int = means("Sent to the model.")
    completion_tokens: int = means("Written by the model, reasoning included.")
    total_tokens: int = means("The sum of the two.")


class RowCounts(_Shape):
    total: int = means("Input rows.")
    ok: int = means("Those that have ended well.")
    failed: int = means("Those that have ended with an error.")


class Cause(_Shape):
    kind: str = means("A short, stable word, such as `cut-off`.")
    count: int = means("How many failed this way.")
    row: Any = means("The id of a row that failed this way.")
    message: str = means("That row's error.")
    position: int | None = means(
        "That row's position, if it failed before any step that looks across records.", default=None
    )
    place: str | None = means("The step and the nodes, such as `triage, node 'fetch'`.", default=None)


class Step(_Shape):
    name: str = means("As in the job file, or `stepN`.")
    entered: int = means("The records that it took.", alias="in")
    out: int = means("The records that it gave.")
    dropped: int = means("The records that it left out.")
    failed: int = means("The records that failed here.")
    consumed_usage: Usage = means("The steps' usage sums to the job's.")
    cost: float | None = means(_COST)
    cascade: dict[str, Any] | None = means(
        "With `cascade`: who `answered`, the money `saved`, and `warnings`.", default=None
    )


class JobMetadata(_Shape):
    name: str = means("What lists call the job.")
    created_at: str = means("In ISO 8601, as are the next two.")
    started_at: str | None = means("When its first row was taken up.")
    finished_at: str | None = means("When it ended.")
    attempts: int = means("Calls to providers.")
    in_flight: int = means("Calls that are under way.")
    cache_hits: int = means("Queries that the cache answered.")
    budget: float | None = means("Its cap, in US dollars.")
    priority: int = means("From -10 to 10.")


class Job(_Shape):
    id: str = means("Names the job in routes and commands.")
    status: Literal["queued", "running", "paused", "succeeded", "failed", "cancelled"] = means(
        "A job that succeeded may have failed rows."
    )
    rows: RowCounts = means("Its progress.")
    output: str | None = means("The reduce step's, or the one row's if there is only one.")
    data: Any = means("That output's fields, if it has any.")
    consumed_usage: Usage = means("Of every attempt, usable or not.")
    response_usage: dict[str, int] = means("Of the reply that gave `output`.")
    cached_usage: Usage = means("What the cache saved. It is not billed.")
    usage_by_model: dict[str, dict[str, Any]] = means("Each model's usage and `cost`.")
    unknown_attempts: int = means("Calls that may have been billed, but whose usage never arrived.")
    cost: float | None = means(_COST)
    errors: list[Cause] = means("The causes of failures, commonest first.")
    waiting_for: list[str] = means("What holds it up, such as `replies`, `rate limit`, `budget` or `no workers`.")
    reason: str = means("Why it is paused, failed or cancelled.")
    pending_tool_calls: list[dict[str, Any]] = means("Up to a hundred calls that wait for a result.")
    steps: list[Step] = means("In order. A job without `steps` has one, and its reduce.")
    metadata: JobMetadata = means("Its name, times and counts, and whatever its workflow adds.")
    unread: dict[str, Any] | None = means(
        "How many `rows` held more than was read, and those `parts` by kind.", default=None
    )
    quotes: dict[str, int] | None = means("How many quotes are `exact`, `close` and `missing`.", default=None)


class NotedJob(Job):
    notes: list[str] = means("What the sender should know about this request.")


class JobPage(_Shape):
    jobs: list[Job] = means("Newest first.")
    next: int | None = means("The `offset` of the next page.")


class ToolCalls(_Shape):
    tool_calls: list[dict[str, Any]] = means("Each has an `id`, `name`, `arguments` and `row`.")


class Definition(_Shape):
    spec: dict[str, Any] = means("The job as it was resolved at submission.")
    picture: dict[str, Any] | None = means("A graph's `nodes` and `edges`.")


class Period(_Shape):
    time: int = means("Its start, in seconds since 1970.")
    attempts: int = means("Calls that ended in it.")
    tokens: int = means("Their tokens.")
    cost: float = means("Their US dollars, on priced models.")


class Timeline(_Shape):
    seconds: int = means("The length of each period.")
    periods: list[Period] = means("In order, with no gaps.")


class _Result(_Shape):
    id: Any = means("The input row's id, `ID#N` after `explode`, or a group's value after `reduce`.")
    output: str | None = means("The text of the last answer.")
    data: Any = means("The answer's fields, or all that steps added.", default=None)
    error: str | None = means("Why it failed.", default=None)
    step: str | None = means("In a job with `steps`, the one at which it failed.", default=None)
    input: dict[str, Any] | None = means(
        "The input's columns. A result line has those that `keep` names.", default=None
    )
    unread: list[dict[str, Any]] = means("`what` and `page` for each part that the model was not given.", default=[])
    consumed_usage: Usage = means("Of all its attempts. A row's first record carries it for the others.")
    cost: float | None = means(_COST)


class _WholeResult(_Result):
    model: str | None = means("The one that gave the answer.", default=None)
    quotes: list[dict[str, Any]] = means(
        "Each quote's `path` in `data`, its `match`, and its `start`, `end` and `page`.", default=[]
    )
    partial_output: str = means("What came of a reply that could not be used.", default="")
    cached_usage: Usage | None = means("What the cache saved.", default=None)
    unknown_attempts: int = means("Calls that may have been billed, but whose usage never arrived.", default=0)


class ResultLine(_WholeResult):
    status: Literal["ok", "failed"] = means("How it ended.")
    duplicate_of: Any = means("With `dedupe`, the id of the record whose query it shares.", default=None)


class Row(_Result):
    position: int = means("The row's place in the input, or after a reduce the group's, from 0.")
    status: Literal["ok", "failed", "pending"] = means("How it ended, if it has.")
    missing_quotes: int = means("How many of its quotes do not stand in its text.")
    reused: Literal["duplicate", "cache"] | None = means("Whence it has an answer that it did not pay for.")


class RowPage(_Shape):
    rows: list[Row] = means("Those found so far. An ellipsis marks what is cut.")
    next: int | None = means("The `start` at which to go on, or null at the end.")
    positions: int = means("How many positions there are to look at, in all.")
    with_id: list[Row] = means("The row whose id is `search`, ahead of its turn, if ids rise and `start` is 0.")


class WholeRow(Row, _WholeResult):
    attempts: list[str] = means("A line on each of the latest attempts, with the reason if one was of no use.")
    metadata: dict[str, Any] = means("Whatever the workflow adds.")


class Text(_Shape):
    text: str | None = means("Null if the row has no `text`.")


class Prompts(_Shape):
    prompts: list[dict[str, Any]] = means("Each has a `path`, `step`, `model` and `messages`.")


class Preview(_Shape):
    columns: list[str] = means("Those of the first rows, if they come from a table.")
    rows: list[dict[str, Any]] = means("The first five, each with its `id` and an excerpt of its `input`.")
    prompts: list[dict[str, Any]] = means("For the first row, each step's first query: `step`, `model` and `messages`.")
    estimate: dict[str, Any] | None = means("The object that `fanfold estimate --json` prints.")
    notes: list[str] = means("What the sender should know, besides the estimate's notes.")
    problem: str | None = means("Why the input or the model would be refused. Then there is no estimate.")
    sheets: list[str] = means("A workbook's sheets, if the problem is that one must be chosen.")


class Models(_Shape):
    providers: list[str] | None = means("Those that every worker has a key for. Null if no worker is running.")
    models: list[str] = means("Their models that answered in the last hundred jobs, or that the settings name.")


class Comparison(_Shape):
    jobs: list[dict[str, Any]] = means(
        "Each has an `id`, `accuracy`, `low`, `high`, and its `cost` as if there were no cache."
    )
    rows: int = means("Those that were compared.")
    unlabelled: int = means("Rows left out for want of a label.")
    unpaired: int = means("Rows left out because they ended in only one job.")
    changed: int | None = means("Rows on which the two jobs' answers differ.")
    difference: dict[str, float] | None = means(
        "The second job's accuracy less the first's: `value`, `low` and `high`."
    )
    verdict: Literal["better", "worse", "undecided"] | None = means("On the second job.")
    rows_to_decide: int | None = means("If it is undecided, about how many labelled rows would decide.")
    examples: list[dict[str, Any]] = means("The first few rows that differ.")
    notes: list[str] = means("What may make the comparison unfair.")


class Worker(_Shape):
    id: str = means("New at each start.")
    host: str = means("Its machine's name.")
    pid: int = means("Its process.")
    slots: int = means("The calls that it can have in flight.")
    in_flight: int = means("Those that it has.")
    rows: int = means("The rows that it holds.")
    stopping: bool = means("It is saving its calls in flight, and takes no more.")
    started: float = means("In seconds since 1970.")


class Workers(_Shape):
    workers: list[Worker] = means("Oldest first.")


class Overview(_Shape):
    on_cluster: bool = means("Whether jobs run on workers, and not in the server.")
    running_jobs: int = means("Jobs that are queued or running.")
    backlog_rows: int = means("Their rows that are ready or at work.")
    in_flight: int = means("Calls that are under way.")
    cost: float = means("What the running jobs have spent on priced models.")
    workers: int = means("Live worker processes.")
    slots: int = means("The calls that they can have in flight.")


class Schedule(_Shape):
    name: str = means("Names it in routes and commands.")
    status: str = means("waiting, running, paused or held back.")
    cron: str | None = means("Its cron expression, if it has one.")
    every: str | None = means("Or else its interval.")
    next_times: list[str] = means("Its next three slots, in ISO 8601. None while it is paused.")
    triggered: bool = means("A run has been asked for, and has not started.")
    held_back: str | None = means("Why later slots do not start.")
    runs: list[dict[str, Any]] = means("Those under way.")
    last_result: dict[str, Any] | None = means(
        "The latest run that ended: `slot`, `status`, `job`, `rows`, `cost` and `out`."
    )
    recent_results: list[dict[str, Any]] = means("That one and those before it.")


class Schedules(_Shape):
    schedules: list[Schedule] = means("By name.")
    has_scheduler: bool = means("Whether `fanfold schedule run` is running anywhere.")


class Health(_Shape):
    status: Literal["ok", "store unreachable", "no workers", "stalled"] = means(
        "Anything but `ok` comes with status 503."
    )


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
