"""Loads a graph for a job or a Python call: with its workflows, its models and its secrets settled before any cost."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import fanfold.graph.agents  # noqa: F401
from fanfold.core import codec
from fanfold.core.errors import GraphError, InputError, suggest
from fanfold.core.settings import Settings
from fanfold.core.sources import Source
from fanfold.core.values import as_object
from fanfold.drivers.access import parse_server
from fanfold.drivers.base import Driver
from fanfold.drivers.providers import check_model_name, provider_for_url
from fanfold.graph.agents.llm import query_options
from fanfold.graph.agents.models import (
    DEFAULT_MODELS,
    FOREIGN_URL,
    base_url,
    is_overridden,
    model_name,
    shares_provider,
)
from fanfold.graph.compiler import inside_node
from fanfold.graph.loader import load_graph
from fanfold.graph.model import MAP_INDEX, Graph, Node
from fanfold.graph.program import Keyring, Program, known_agents
from fanfold.graph.registry import REGISTERED, Agent
from fanfold.graph.secrets import KEY, URL
from fanfold.jobs.workflow_agent import WORKFLOW_AGENT, load_node_job

ROW_NAMES = ("row", MAP_INDEX)
_IS_GRAPH = ("workflow", "graph")


@dataclass(frozen=True, slots=True)
class LoadedGraph:
    graph: Graph
    inject: dict[str, Any]
    program: Program
    model_names: tuple[str, ...]
    live_drivers: dict[str, Driver] = field(repr=False)


@contextlib.contextmanager
def naming(origin: Path | None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise GraphError(f"{origin or 'The graph'}: {error}") from None


def load(
    written: Any,
    inject: Mapping[str, Any],
    *,
    origin: Path | None,
    settings: Settings,
    model: str | None,
    model_is_live: bool = False,
    agents: Mapping[str, Agent] | None = None,
    on_cluster: bool = False,
    confined: bool = False,
    saved: Mapping[str, Any] | None = None,
) -> LoadedGraph:
    """Raises InputError, which does not name `origin`. `saved` is the program of a graph that was loaded before."""
    program = Program(model=model, model_is_live=model_is_live, concurrency=None, agents=known_agents(agents or {}))
    model_names: list[str] = []

    def prepare_node(node: dict[str, Any], file: Path | None) -> None:
        if node["agent"] == WORKFLOW_AGENT and "params" not in as_object(node.get("inputs")):
            job = load_node_job(node.get("params"), file, model, confined=confined)
            node["params"] = job.spec
            program.checked_jobs.append(codec.digest(job.spec))
            model_names.extend(() if model else job.model_names)

    if isinstance(written, Mapping):
        # Editors want the first key, and the second is what a job file would say.
        written = {key: value for key, value in written.items() if key != "$schema" and (key, value) != _IS_GRAPH}
    loaded = load_graph(
        written, inject, origin=origin, agents=program.agents, reads_files=not confined, prepare_node=prepare_node
    )
    graph = loaded.graph
    _check_injected(graph, loaded.inject)
    program.concurrency = graph.concurrency
    program.plugin_agents = sorted({str(node.agent) for node in graph.walk() if node.agent in REGISTERED})
    program.providers = _providers(graph, loaded.secrets, settings, model, on_cluster=on_cluster, confined=confined)
    program.has_keyring = bool(loaded.secrets) and not on_cluster and not confined
    live: dict[str, Driver] = {Keyring.name: Keyring(loaded.secrets)} if program.has_keyring else {}
    if saved:
        program.providers = as_object(saved.get("providers")) | program.providers
        program.has_keyring |= bool(saved.get("hasKeyring")) and not on_cluster
    model_names += _models(graph, program, loaded.secrets)
    if model and not _brings_every_key(graph, program):
        model_names.insert(0, model)
    return LoadedGraph(graph, loaded.inject, program, tuple(dict.fromkeys(model_names)), live)


def _check_injected(graph: Graph, inject: Mapping[str, Any]) -> None:
    for name in inject:
        if name not in graph.names and not (name in ROW_NAMES and name in graph.undeclared):
            raise GraphError(f"a value is given for '{name}', which is no static node.{suggest(name, graph.statics)}")


def _providers(
    graph: Graph, secrets: Mapping[str, str], settings: Settings, model: str | None, *, on_cluster: bool, confined: bool
) -> dict[str, str]:
    """The configured provider for each of the graph's base URLs that has one. Refuses one that cannot be honoured."""
    providers = {}
    all_overridden = model and all(is_overridden(str(node.agent), model) for node in graph.walk())
    for stand_in, url in secrets.items():
        if not stand_in.startswith(f"[{URL}"):
            continue
        if not confined and (provider := provider_for_url(base_url(url), settings)):
            providers[stand_in] = provider
        elif confined or (on_cluster and not all_overridden):
            cause = "a graph that is sent to a server cannot have a baseURL." if confined else FOREIGN_URL
            user = next((node for node in graph.walk() if node.params.get(URL) == stand_in), None)
            raise inside_node(user.name, cause) if user else GraphError(cause)
    return providers


def _brings_every_key(graph: Graph, program: Program) -> bool:
    """Whether all nodes that may ask the job's model do so with their own key, so that none need be configured."""
    asking = [node for node in graph.walk() if _may_query(node, program)]
    return (
        program.has_keyring
        and bool(asking)
        and all(
            node.agent in DEFAULT_MODELS
            and node.params.get(KEY)
            and shares_provider(str(node.agent), program, node.params)
            for node in asking
        )
    )


def _may_query(node: Node, program: Program) -> bool:
    return isinstance(node.agent, Source) or isinstance(node.child, Source) or program.agents[node.agent].queries


def _models(graph: Graph, program: Program, secrets: Mapping[str, str]) -> list[str]:
    """Check what the LLM nodes say of their queries, and name the configured models that they are known to use."""
    names = []
    for node in graph.nodes.values():
        try:
            if isinstance(node.child, Graph):
                names += _models(node.child, program, secrets)
            if node.agent in DEFAULT_MODELS:
                query_options(node.params)
                names += _node_model(node, str(node.agent), program, secrets)
        except InputError as error:
            raise inside_node(node.name, error) from None
    return names


def _node_model(node: Node, agent: str, program: Program, secrets: Mapping[str, str]) -> list[str]:
    if is_overridden(agent, program.model) or "params" in (node.written.get("inputs") or {}):
        return []
    url = str(node.params.get(URL) or "")
    name = model_name(agent, node.params, program.providers.get(url))
    check_model_name(name)
    if url in secrets:
        parse_server(base_url(secrets[url]), "its baseURL")
    has_own_access = (url and url not in program.providers) or (node.params.get(KEY) and program.has_keyring)
    return [] if has_own_access else [name]
