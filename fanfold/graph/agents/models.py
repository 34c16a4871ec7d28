"""Which model a node's query goes to, and with whose key."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from fanfold.core.errors import InputError, NodeError
from fanfold.core.values import is_truthy, to_text
from fanfold.drivers.base import Driver
from fanfold.drivers.providers import check_model_name, open_driver, provider_for_url
from fanfold.graph.agents.own_access import OwnAccess
from fanfold.graph.program import Program
from fanfold.graph.registry import bad_input
from fanfold.graph.secrets import KEY, STAND_IN, UNTRACEABLE_KEY, URL, reveal
from fanfold.graph.task import Task

if TYPE_CHECKING:
    from fanfold.engine.run.context import Run

DEFAULT_MODELS = {
    "openAIAgent": ("openai", "gpt-6.1-terra"),
    "anthropicAgent": ("anthropic", "claude-sonnet-5-5"),
    "stringEmbeddingsAgent": ("openai", "text-embedding-3-small"),
}
FOREIGN_URL = (
    "a graph's own baseURL is honoured only when the job runs embedded. Here it must be the base URL of a provider "
    "in the settings. Add it under [providers.NAME] in fanfold.toml, or choose a model with --model."
)


def is_overridden(agent: str, model: str | None) -> bool:
    """A chat model cannot embed, but a trial with `echo` must cost nothing."""
    return model is not None and (agent != "stringEmbeddingsAgent" or model == "echo" or "/" not in model)


def model_name(agent: str, params: Mapping[str, Any], provider: str | None = None) -> str:
    """A node's `model` is PROVIDER/MODEL if it has a slash and no `baseURL`, at which any name may have one."""
    vendor, model = DEFAULT_MODELS[agent]
    model = to_text(params["model"]) if is_truthy(params.get("model")) else model
    names_provider = agent == "stringEmbeddingsAgent" and "/" in model and not params.get(URL)
    return model if names_provider else f"{provider or vendor}/{model}"


def base_url(written: str) -> str:
    """stringEmbeddingsAgent's `baseURL` names the endpoint itself."""
    return written.strip().removesuffix("/").removesuffix("/embeddings")


def shares_provider(agent: str, program: Program, params: Mapping[str, Any]) -> bool:
    """Whether the job's model is at the provider that the node's own key is for."""
    provider = program.providers.get(to_text(params[URL])) if params.get(URL) else DEFAULT_MODELS[agent][0]
    return not program.model_is_live and str(program.model).partition("/")[0] == provider


def choose_model(run: Run, task: Task, agent: str) -> str | Driver:
    program, url, key = task.program, task.params.get(URL), task.params.get(KEY)
    provider = program.providers.get(to_text(url))
    name = model_name(agent, task.params, provider)
    if program.model and is_overridden(agent, program.model):
        name = program.model
        if not (key and shares_provider(agent, program, task.params)):
            return name
    if (not url and not key) or run.job.host.rehearsing:
        return _checked(run, task, name, None, None)
    if key and not STAND_IN.search(to_text(key)):
        raise NodeError(UNTRACEABLE_KEY, kind="secret")
    secrets = program.secrets(run) if key or not provider else {}
    own_url = base_url(reveal(to_text(url), secrets)) if url and not provider else None
    if own_url and (provider := provider_for_url(own_url, run.settings)):
        name, own_url = model_name(agent, task.params, provider), None
    if own_url and run.confined:
        raise NodeError(FOREIGN_URL, kind="forbidden")
    return _checked(run, task, name, own_url, reveal(to_text(key), secrets) if key and secrets else None)


def _checked(run: Run, task: Task, name: str, url: str | None, key: str | None) -> str | Driver:
    """A bad name that a row gave must fail that node. Left to the engine, it would pause the whole job."""
    try:
        if not url and not key:
            check_model_name(name)
            return name
        if run.job.plan.batch:
            raise InputError("a graph's own apiKey or baseURL cannot be used with --batch.")
        drivers = task.program.state(run).drivers
        if (name, url, key) not in drivers:
            with run.queued():
                driver = open_driver(name, run.settings, base_url=url, api_key=key)
            drivers[name, url, key] = OwnAccess(driver, has_own_url=bool(url))
        return drivers[name, url, key]
    except InputError as error:
        raise bad_input(str(error)) from None
