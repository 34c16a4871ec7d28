"""The shape of a built-in workflow, which serves both Python calls and job files.

A workflow's module has `WORKFLOW = Workflow(function, OptionsModel)`. The function is called as
`await function(run, setup, context)` and returns a WorkflowResult:

- `setup` holds what is the same for every row: the user's prompt module and the options. It makes the queries.
- `context` is the Python caller's, or is made from a job's row. The function never changes it, and puts the keys to
  change in the result's `context`.
- Work that can fail runs inside `with phase(...)`.

A workflow keeps no state for resuming: it is run again, and its journaled operations return at once. The caller adds
the usage, logs and journal to the result or the error.
"""

from __future__ import annotations

import importlib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from types import TracebackType
from typing import TYPE_CHECKING, Any, Generic, Literal

from pydantic import ValidationError
from pydantic.alias_generators import to_camel

from fanfold.core.errors import InputError, RowError, WorkflowExecutionError, explain, suggest
from fanfold.core.results import WorkflowResult
from fanfold.drivers.options import OPTION_NAMES
from fanfold.prompts.modules import Context
from fanfold.workflows.setup import OptionsT, Setup

if TYPE_CHECKING:
    from fanfold.engine.run.context import Run

BUILT_IN = {
    "default": "default",
    "concat": "concat",
    "stream": "stream",
    "summarize": "summarize",
    "dialogue": "dialogue",
    "agent": "agent",
    "agentic": "agentic",
    "tool-agent": "tool_agent",
}
"""Each workflow's module in this package, which is imported when it is first used."""

ROLES = ("default", "thinking", "instruct", "chat", "plan")


def check_roles(driver_set: Mapping[str, Any]) -> None:
    for role in driver_set:
        if role not in ROLES:
            raise InputError(f"unknown role '{role}'.{suggest(str(role), ROLES)} The roles are {', '.join(ROLES)}.")
    if "default" not in driver_set:
        raise InputError("a driver set needs the role `default`, which serves every role that it leaves out.")


@dataclass(frozen=True, slots=True)
class Workflow(Generic[OptionsT]):
    function: Callable[[Run, Setup[OptionsT], Context], Awaitable[WorkflowResult]]
    options: type[OptionsT]
    takes: Literal["row", "chunks", "messages"] = "row"
    """How a job's row reaches the model, unless a template shows it.

    "row": the module's `inputs` section shows it. "chunks" and "messages": it is put into the context under that key.
    In a job, the context always has `row` (its fields) and `values` (the job's named values).
    """
    row_fields: tuple[str, ...] = ()
    """Fields that are moved from a job's row into the context, if the row has them."""
    check: Callable[[OptionsT], None] | None = None
    """Called before a job is submitted and before a process runs it. Raises InputError or MissingPlugin."""

    def parse_options(self, given: Mapping[str, Any], *, spell: Callable[[str], str] = to_camel) -> OptionsT:
        try:
            return self.options.model_validate(given)
        except ValidationError as error:
            known = [spell(name) for name in self.options.model_fields]
            listed = f"The options are {', '.join(known)}." if known else "This workflow has no options."
            raise InputError(f"options: {_misplaced(error) or explain(error, known)} {listed}") from None


def _misplaced(error: ValidationError) -> str:
    for problem in error.errors():
        key = problem["loc"][0] if problem["type"] == "extra_forbidden" else ""
        name = to_camel(str(key))
        if name in OPTION_NAMES:
            return f"'{key}' is an option of a query. Give it under `query`, as {name}."
        if name == "queryOptions":
            return f"unknown key '{key}'. The options of a query go under `query`."
        if name == "resumeState":
            return f"unknown key '{key}'. To continue, pass the `context` of the result or the error as the context."
    return ""


def built_in(name: str) -> Workflow[Any]:
    workflow: Workflow[Any] = importlib.import_module(f"{__package__}.{BUILT_IN[name]}").WORKFLOW
    return workflow


def failure(error: RowError, phase_name: str, *, partial: str = "", where: str = "") -> WorkflowExecutionError:
    """The error, with the phase in which it happened and the output that the workflow had by then."""
    failed = WorkflowExecutionError(
        error.message, kind=error.kind, where=error.where, partial_output=partial or error.partial_output
    )
    failed.phase = phase_name
    failed.finish_reason = {"cut-off": "length", "refusal": "refusal", "tool-calls": "tool_calls"}.get(
        error.kind, "error"
    )
    if where:
        failed.inside(where)
    return failed


@dataclass(slots=True)
class phase:
    """Turns a RowError into this phase's `failure`. `partial` may be a function, if it is costly to make."""

    name: str
    partial: str | Callable[[], str] = ""
    where: str = ""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, RowError):
            partial = self.partial if isinstance(self.partial, str) else self.partial()
            raise failure(error, self.name, partial=partial, where=self.where) from error
