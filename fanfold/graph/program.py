"""What the graphs of one job share, at every depth and in every process."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from fanfold.core.errors import DriverError, InputError, MissingPlugin, NodeError
from fanfold.core.messages import Reply
from fanfold.drivers.base import Call, Driver
from fanfold.graph.compiler import compile_graph, unknown_agent
from fanfold.graph.model import Concurrency, Graph, Node
from fanfold.graph.registry import BUILT_IN, REGISTERED, Agent, kind_of
from fanfold.graph.resolvers import Scope
from fanfold.graph.room import Room

if TYPE_CHECKING:
    from fanfold.engine.host.job import OpenJob
    from fanfold.engine.run.context import Run

_MOST_COMPILED_GRAPHS = 64


class Keyring(Driver):
    """A graph's own keys and URLs. They ride among a job's live drivers, the one part of a job that is never stored."""

    name = "the graph's keyring"

    def __init__(self, secrets: dict[str, str]) -> None:
        self.secrets = secrets

    async def send(self, call: Call) -> Reply:
        raise DriverError("A keyring is not a model.", fault="permanent")


@dataclass(slots=True)
class JobState:
    """What the graphs of one job share in one process."""

    room: Room | None
    drivers: dict[tuple[str | None, ...], Driver] = field(default_factory=dict)
    workflows: dict[str, Any] = field(default_factory=dict)


_states: WeakKeyDictionary[OpenJob, JobState] = WeakKeyDictionary()


@dataclass(slots=True, kw_only=True)
class Program:
    model: str | None
    """The job's default model, if it stands in for the model of every LLM node."""
    model_is_live: bool = False
    """Whether `model` names a driver that a caller in Python gave."""
    concurrency: Concurrency | None
    providers: dict[str, str] = field(default_factory=dict)
    """The configured provider behind each base URL's stand-in that has one."""
    has_keyring: bool = False
    plugin_agents: list[str] = field(default_factory=list)
    checked_jobs: list[str] = field(default_factory=list)
    """The digests of the job files in workflowAgent nodes that were resolved at load."""
    agents: Mapping[str, Agent] = field(default_factory=lambda: known_agents({}))
    _compiled: dict[int, Graph] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        caps = self.concurrency
        return {
            "model": self.model,
            "concurrency": caps and [caps.total, caps.labels],
            "providers": self.providers,
            "hasKeyring": self.has_keyring,
            "pluginAgents": self.plugin_agents,
            "checkedJobs": self.checked_jobs,
        }

    @staticmethod
    def from_json(saved: Mapping[str, Any]) -> Program:
        for name in saved["pluginAgents"]:
            if name not in REGISTERED:
                raise MissingPlugin(
                    f"The graph needs the agent '{name}', which this process lacks. List its plug-in under `plugins` "
                    "in fanfold.toml, or in FANFOLD_PLUGINS, on every worker."
                )
        return Program(
            model=saved["model"],
            concurrency=saved["concurrency"] and Concurrency(*saved["concurrency"]),
            providers=saved["providers"],
            has_keyring=saved["hasKeyring"],
            plugin_agents=saved["pluginAgents"],
            checked_jobs=saved["checkedJobs"],
        )

    def compile(self, written: Any) -> Graph:
        """Raises GraphError. A graph that is held in a value is compiled once, however many rows and rounds run it."""
        # The Graph keeps `written` alive, so no other object can take its id.
        if id(written) not in self._compiled:
            if len(self._compiled) >= _MOST_COMPILED_GRAPHS:
                self._compiled.clear()
            self._compiled[id(written)] = compile_graph(written, self.agents)
        return self._compiled[id(written)]

    def agent_of(self, node: Node, scope: Scope) -> Agent:
        name = node.agent if isinstance(node.agent, str) else node.agent.resolve(scope)
        if not isinstance(name, str):
            raise NodeError(f"'agent' must give an agent's name, but gives {kind_of(name)}.", kind="bad-graph")
        if (agent := self.agents.get(name)) is None:
            raise NodeError(unknown_agent(name[:200], self.agents), kind="bad-graph")
        return agent

    def state(self, run: Run) -> JobState:
        job = run.job
        if job not in _states:
            _states[job] = JobState(Room(self.concurrency) if self.concurrency else None)
        return _states[job]

    def room(self, run: Run) -> Room | None:
        return self.state(run).room if self.concurrency else None

    def query_limits(self, node: Node) -> dict[str, int] | None:
        """The caps that hold for a node's queries across all workers."""
        if not self.concurrency:
            return None
        limits = {"graph": self.concurrency.total}
        if node.label is not None and node.label in self.concurrency.labels:
            limits[f"graph {node.label}"] = self.concurrency.labels[node.label]
        return limits

    def secrets(self, run: Run) -> dict[str, str]:
        """The graph's own keys and URLs, by stand-in. There are none on a cluster or in a rehearsal."""
        if not self.has_keyring or run.job.host.rehearsing:
            return {}
        try:
            keyring = run.job.host.driver(run.job.id, Keyring.name)
        except InputError:
            raise MissingPlugin(
                "The graph has its own apiKey or baseURL, which are never stored. "
                "To continue the job, give the same `fanfold run` command again."
            ) from None
        assert isinstance(keyring, Keyring)
        return keyring.secrets


def known_agents(live: Mapping[str, Agent]) -> Mapping[str, Agent]:
    """Users' agents win, so that a later built-in one cannot take a name from them."""
    return {**BUILT_IN, **REGISTERED, **live}
