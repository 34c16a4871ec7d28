"""Users' own functions as agents."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, overload

from fanfold.core.errors import InputError, StepError
from fanfold.core.values import to_json_value
from fanfold.engine.run.threads import in_thread
from fanfold.graph.plain import plain
from fanfold.graph.registry import REGISTERED, Agent, Function
from fanfold.graph.secrets import conceal, reveal
from fanfold.graph.task import Task

if TYPE_CHECKING:
    from fanfold.engine.run.context import Run


@overload
def agent(function: Function, /) -> Function: ...
@overload
def agent(name: str | None = None) -> Callable[[Function], Function]: ...
def agent(name: Any = None) -> Any:
    """Let graphs name a function as an agent: `@fanfold.agent`, or `@fanfold.agent(name="other")`.

    The function, sync or async, takes `(inputs)` or `(inputs, params)` and returns JSON data. Its result is saved, so a
    row that is continued does not call it again.
    """
    if callable(name):
        return agent()(name)

    def register(function: Function) -> Function:
        chosen = name or getattr(function, "__name__", "")
        if not isinstance(chosen, str) or not chosen or chosen.startswith(":"):
            raise InputError("An agent needs a name that does not start with a colon: @fanfold.agent(name=...).")
        REGISTERED[chosen] = own_agent(chosen, function)
        return function

    return register


def own_agent(name: str, function: Callable[..., Any]) -> Agent:
    arity = _arity(name, function)
    is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)

    async def call(run: Run, task: Task) -> Any:
        # Copies, so that the function may change them, and without undefined, which Python code does not expect.
        arguments = to_json_value([task.inputs, task.params][:arity])
        secrets = task.program.secrets(run)

        async def invoke() -> Any:
            with _concealing(secrets):
                given = reveal(arguments, secrets)
                result = function(*given) if is_async else await in_thread(partial(function, *given))
                # A lambda or a decorator may hand back what an async function gave it.
                return _checked(await result if inspect.isawaitable(result) else result, secrets)

        return await run.step("agent", invoke, request=[name, arguments])

    return Agent(call, is_pure=False)


def _arity(name: str, function: Callable[..., Any]) -> int:
    if callable(function):
        signature = inspect.signature(function)
        for arity in (2, 1, 0):
            try:
                signature.bind(*[None] * arity)
            except TypeError:
                continue
            return arity
    raise InputError(f"The agent '{name}' must be a function that takes (inputs) or (inputs, params).")


def _checked(result: Any, secrets: dict[str, str]) -> Any:
    try:
        return conceal(plain(result), secrets)
    except ValueError as error:
        raise StepError(f"the agent's result cannot be used: {error}.", kind="bad-result") from None


@contextmanager
def _concealing(secrets: dict[str, str]) -> Iterator[None]:
    """Keeps a key out of the message of whatever the function raises, which is journaled and shown."""
    try:
        yield
    except Exception as error:
        if (message := conceal(str(error), secrets)) == str(error):
            raise
        raise StepError(f"{type(error).__name__}: {message}") from None
