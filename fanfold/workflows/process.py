"""Calling a workflow from Python. It runs in memory, with no store and no cache."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar

from fanfold.core.blocking import run_blocking
from fanfold.core.errors import InputError, WorkflowExecutionError, suggest
from fanfold.core.results import WorkflowResult
from fanfold.drivers.base import Driver
from fanfold.drivers.options import check_options
from fanfold.engine.run.direct import run_direct
from fanfold.prompts.expand import context_for, expand_for_python
from fanfold.prompts.modules import Context, Module, ModuleLike, merge
from fanfold.workflows.base import Workflow, built_in, failure
from fanfold.workflows.contexts import checked_context
from fanfold.workflows.setup import Options, Setup, merging_module
from fanfold.workflows.user import as_result, user_workflows

if TYPE_CHECKING:
    from fanfold.engine.run.context import Run

Drivers = Driver | str | Mapping[str, Driver | str]
"""A driver, a model's name, or a driver set: those by role."""

JOURNAL = "journal"
"""The key under which the context of a failed or suspended call carries its journal."""

P = ParamSpec("P")
T = TypeVar("T")


async def _run(
    function: Callable[[Run], Awaitable[WorkflowResult]],
    drivers: Drivers,
    context: Context,
    query: Mapping[str, Any] | None,
    **settings: Any,
) -> WorkflowResult:
    check_options(query or {})
    direct = await run_direct(function, drivers=drivers, journal=context.get(JOURNAL), options=query, **settings)
    if direct.error is None and not direct.pending:
        own: WorkflowResult = direct.value
        after = {**context, **(own.context or {})}
        dropped = {JOURNAL, *(key for key, value in (own.context or {}).items() if value is None)}
        kept = ("output", "data", "finish_reason", "thinking_content", "response_usage", "metadata")
        result = direct.result(**{name: getattr(own, name) for name in kept})
        result.context = {key: value for key, value in after.items() if key not in dropped}
        return result

    result = direct.result(context={**context, JOURNAL: direct.journal})
    if direct.error is None:
        result.finish_reason, result.pending_tool_calls = "tool_calls", direct.pending
        return result
    error = direct.error if isinstance(direct.error, WorkflowExecutionError) else failure(direct.error, "workflow")
    error.context, error.log_entries = result.context, result.log_entries
    error.consumed_usage, error.unknown_attempts = result.consumed_usage, result.unknown_attempts
    raise error


def _python_setup(module: Module, context: Context, options: Any, more: tuple[str, ...] = ()) -> Setup[Any]:
    expanded, sources = expand_for_python(module, context, more)
    setup = Setup(expanded, options, sources, has_format="outputFormat" in module)
    setup.expectation(setup.prompt().fixed_schema)  # Refuses a bad schema before anything is sent.
    return setup


def _checked_options(workflow: Workflow[Any], given: Mapping[str, Any]) -> Any:
    options = workflow.parse_options(given, spell=str)
    if workflow.check:
        workflow.check(options)
    return options


async def process(
    name: str,
    on_text: Callable[[str], None] | None,
    driver: Drivers,
    module: ModuleLike,
    context: Context | None,
    /,
    *,
    returns: Any = None,
    query: Mapping[str, Any] | None = None,
    tool_results: Mapping[str, Any] | None = None,
    concurrency: int = 64,
    attempts: int = 6,
    **options: Any,
) -> WorkflowResult:
    workflow = built_in(name)
    combine = options.pop("combine", None) if name == "concat" else None
    merged = merge(module) if returns is None else merge({"schema": [{"type": "json", "content": returns}]}, module)
    given = context_for(merged, context)
    own = {key: value for key, value in given.items() if key != JOURNAL}
    context = checked_context(name, own, has_messages="messages" in merged)
    shows_context = name not in ("default", "agentic") and context
    if not shows_context and not merged.keys() - {"schema", "createContext"}:
        raise InputError("The prompt is empty.")

    more = ("chunk",) if workflow.takes == "chunks" else ()
    setup = _python_setup(merged, context, _checked_options(workflow, options), more)
    setup.on_text = on_text
    if combine is not None:
        setup.combine = _python_setup(merging_module(combine, merged), context, Options())
    return await _run(
        lambda run: workflow.function(run, setup, context),
        driver,
        given,
        query,
        tool_results=tool_results,
        concurrency=concurrency,
        attempts=attempts,
    )


async def run_workflow(
    driver: Drivers,
    workflow: Callable[..., Awaitable[Any]] | str,
    row: Any = None,
    *,
    context: Context | None = None,
    query: Mapping[str, Any] | None = None,
    tool_results: Mapping[str, Any] | None = None,
    concurrency: int = 64,
    attempts: int = 6,
    **options: Any,
) -> WorkflowResult:
    """Run a `@fanfold.workflow` on one row. `context` is that of a failed or suspended call, to continue it."""
    known = user_workflows()
    user = next((each for each in known.values() if workflow in (each.name, each.function)), None)
    if user is None:
        name = getattr(workflow, "__name__", str(workflow))
        raise InputError(f"'{name}' is not a workflow. Decorate it with @fanfold.workflow.{suggest(name, known)}")
    user.check_options(options)
    checked = user.checked_row(row)

    async def function(run: Run) -> WorkflowResult:
        return as_result(await user.function(run, checked, **options))

    settings = {"tool_results": tool_results, "concurrency": concurrency, "attempts": attempts}
    return await _run(function, driver, context or {}, query, **settings)


class Process(Protocol):
    def __call__(
        self,
        driver: Drivers,
        module: ModuleLike = "",
        context: Context | None = None,
        options: Mapping[str, Any] | None = None,
        *,
        returns: Any = None,
        query: Mapping[str, Any] | None = None,
        tool_results: Mapping[str, Any] | None = None,
        concurrency: int = 64,
        attempts: int = 6,
        **keywords: Any,
    ) -> Coroutine[Any, Any, WorkflowResult]: ...


_COMMON_HELP = """

`driver` is a Driver, a model's name or a driver set. `returns` is a JSON Schema or a pydantic type for `data`.
`query` holds options such as maxTokens. The workflow's own options are keywords, or the mapping `options`.
Raises InputError before anything is sent, or else WorkflowExecutionError. To continue a failed or suspended call,
call again with its `context`, and with `tool_results` for its pending tool calls.
"""


def _process(name: str, summary: str) -> Process:
    async def call(
        driver: Drivers,
        module: ModuleLike = "",
        context: Context | None = None,
        options: Mapping[str, Any] | None = None,
        **keywords: Any,
    ) -> WorkflowResult:
        if not isinstance(options, Mapping | None):
            raise InputError(f"The options must be a mapping, not {type(options).__name__}.")
        given = {"tool_results" if key == "toolResults" else key: value for key, value in (options or {}).items()}
        return await process(name, None, driver, module, context, **given | keywords)

    call.__name__ = call.__qualname__ = f"{name.replace('-', '_')}_process"
    call.__doc__ = summary + _COMMON_HELP
    return call


def _blocking(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        result: T = run_blocking(function(*arguments, **options))
        return result

    call.__name__ = call.__qualname__ = f"{function.__name__}_sync"
    call.__doc__ = f"The blocking form of `{function.__name__}`, which works inside a notebook too."
    return call


default_process = _process("default", "Make one query.")
concat_process = _process("concat", "Query each of the context's `chunks`, and join the answers or `combine` them.")
stream_process = _process("stream", "Fold the context's `chunks` into a state, one query after another.")
summarize_process = _process("summarize", "Summarize the context's `chunks` in about `target_tokens`.")
dialogue_process = _process("dialogue", "Answer the latest of the context's `messages`.")
agent_process = _process("agent", "Plan steps, carry them out, and write an answer from their results.")
agentic_process = _process("agentic", "Work through a task list that the model writes.")
tool_agent_process = _process("tool-agent", "Let the model call `tools` until it has an answer.")

default_process_sync = _blocking(default_process)
concat_process_sync = _blocking(concat_process)
stream_process_sync = _blocking(stream_process)
summarize_process_sync = _blocking(summarize_process)
dialogue_process_sync = _blocking(dialogue_process)
agent_process_sync = _blocking(agent_process)
agentic_process_sync = _blocking(agentic_process)
tool_agent_process_sync = _blocking(tool_agent_process)
run_workflow_sync = _blocking(run_workflow)
