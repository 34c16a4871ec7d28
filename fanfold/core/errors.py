"""Every exception that fanfold raises.

FanfoldError
    InputError                  a bad job file, input, flag or setting; nothing was sent
        GraphError              a graph that is refused at load
        JobNotFound
        SheetNeeded             a workbook of which one sheet must be chosen
    StoreError                  the store is unreachable, full, or of a newer format
    RowError                    a failure that ends a row, unless its workflow catches it
        QueryError              a query that has no good answer after its attempts
        StepError               a step that raised
        TimedOut                work that outlasted its time limit
        NodeError               a graph's node
        WorkflowExecutionError  a workflow called from Python, with what is needed to continue it
    DriverError                 one attempt that failed; drivers raise it and the engine handles it
    InvalidReply                a reply that a check refuses; the engine asks again
"""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal

if TYPE_CHECKING:
    from pydantic import ValidationError

    from fanfold.core.messages import RateLimits
    from fanfold.core.usage import Usage


class FanfoldError(Exception):
    """The base of every exception that fanfold raises."""


class InputError(FanfoldError):
    """A bad job file, input, flag or setting. Nothing was sent."""


class GraphError(InputError):
    """A graph that is refused at load."""


class JobNotFound(InputError):
    """No job has this id: it is mistyped, or the job was deleted or has expired."""


class MissingPlugin(InputError):
    """This process lacks code that a job needs. The job pauses, since another set-up would run it."""


class StoreError(FanfoldError):
    """The store is unreachable, full, or of a newer format."""


class SheetNeeded(InputError):
    """One of a workbook's sheets must be chosen."""

    def __init__(self, message: str, titles: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.titles = list(titles)


class RowError(FanfoldError):
    """A failure that ends a row, unless its workflow catches it.

    `kind` is a short stable word for the cause, such as "cut-off". `where` names the chunk or node.
    """

    _types: ClassVar[dict[str, type[RowError]]] = {}

    def __init__(self, message: str, *, kind: str = "error", where: str = "", partial_output: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.kind = kind
        self.where = where
        self.partial_output = partial_output

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            RowError._types[cls.__name__] = cls

    def __str__(self) -> str:
        return f"{self.where}: {self.message}" if self.where else self.message

    def inside(self, place: str) -> RowError:
        """Put `place` in front of `where`, as the failure travels outwards."""
        self.where = f"{place}, {self.where}" if self.where else place
        return self

    def to_json(self) -> dict[str, str]:
        return {
            "type": type(self).__name__,
            "message": self.message,
            "kind": self.kind,
            "where": self.where,
            "partialOutput": self.partial_output,
        }

    @staticmethod
    def from_json(saved: Mapping[str, str]) -> RowError:
        return RowError._types.get(saved["type"], RowError)(
            saved["message"], kind=saved["kind"], where=saved["where"], partial_output=saved["partialOutput"]
        )


class QueryError(RowError):
    """A query that has no good answer after its attempts."""


class StepError(RowError):
    """A step that raised."""


class TimedOut(RowError):
    """Work that outlasted its time limit."""


class NodeError(RowError):
    """A graph's node failed."""


class WorkflowExecutionError(RowError):
    """A workflow failed. Pass `context` back to the same function to continue without paying twice."""

    phase: str = ""
    context: Any = None
    finish_reason: str | None = None
    consumed_usage: Usage | None = None
    unknown_attempts: int = 0
    log_entries: list[dict[str, Any]] | None = None

    @property
    def partial_result(self) -> str:
        return self.partial_output


Fault = Literal["transient", "unreachable", "rate-limit", "permanent", "account"]


class DriverError(FanfoldError):
    """One attempt failed.

    `fault` tells the engine what to do: "transient" is tried again; "unreachable" (no connection was made) and
    "rate-limit" are waited out; "permanent" fails the query; "account" (key, model, credit) pauses the job.
    `kind` is a short stable word for the cause. The attempt cost nothing, unless it has `usage` or is `unknown`.

    The model                     fault         kind
    is down                       unreachable   connection
                                  transient     server-error, timeout, connection, malformed
    is busy                       rate-limit    rate-limit; queue-full, if a batch has no room in the account's queue
    is out of credit or quota     account       credit
    cannot be used as configured  account       key, model, address, connection
    refuses a setting of the job  account       setting; the message names it
    refuses this request          permanent     refusal (its content), rejected, unsupported
    cannot hold this request      permanent     context-length, too-large

    A refusal that was billed is no error, but a Reply whose `finish_reason` is "refusal".
    """

    def __init__(
        self,
        message: str,
        *,
        fault: Fault = "transient",
        kind: str = "provider-error",
        usage: Usage | None = None,
        unknown: bool = False,
        retry_after: float | None = None,
        limits: RateLimits | None = None,
    ) -> None:
        super().__init__(message)
        self.fault = fault
        self.kind = kind
        self.usage = usage
        self.unknown = unknown
        self.retry_after = retry_after
        self.limits = limits
        self.billing: dict[str, Any] | None = None
        """As `Reply.billing`, if it has `usage`."""


class InvalidReply(FanfoldError):
    """A reply that a check refuses. The message goes back to the model, which is asked again."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the known word nearest to a mistyped one, with a leading space; or nothing."""
    if "\xa0" in word:
        return " It holds a no-break space, as text copied from a web page often does. Type it again."
    by_folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f" Did you mean '{by_folded[nearest[0]]}'?" if nearest else ""


def explain(error: ValidationError, known_keys: Iterable[str]) -> str:
    """What pydantic refused, in plain words. Values are left out, since one may be a key."""
    problems = []
    for problem in error.errors()[:5]:
        place = ".".join(str(part) for part in problem["loc"])
        if problem["type"] == "extra_forbidden":
            problems.append(f"unknown key '{place}'.{suggest(str(problem['loc'][-1]), known_keys)}")
        elif problem["type"] == "string_pattern_mismatch":
            problems.append(f"{place}: it is empty, or holds a character that is not allowed there.")
        else:
            cause = problem["msg"].removeprefix("Value error, ").rstrip(".")
            problems.append(f"{place}: {cause}." if place else f"{cause}.")
    return " ".join(problems)
