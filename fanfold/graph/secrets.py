"""Takes the keys and base URLs out of a graph, before anything of it is stored, run or shown.

A stand-in takes each one's place and travels through the nodes like any text. Only the agent that makes the call, in
the process that loaded the graph, puts the real value back.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fanfold.core import codec
from fanfold.core.errors import GraphError, NodeError
from fanfold.core.sources import Source, parse_source
from fanfold.core.templates import Template
from fanfold.core.values import as_object, is_number, or_default, to_text

KEY, URL = "apiKey", "baseURL"
MODEL_AGENTS = ("openAIAgent", "anthropicAgent", "stringEmbeddingsAgent")
STAND_IN = re.compile(r"\[(apiKey|baseURL) [0-9a-f]{12}-[0-9]+\]")
UNTRACEABLE_KEY = (
    "an apiKey must be written in the graph or injected, so that it can be kept out of everything that is stored. "
    "This one is computed or comes from a row. Write it under params, or leave it out to use the configured key."
)
_MOST_HOPS = 100
_EACH_ROW = "\0each"


@dataclass(frozen=True, slots=True)
class _Scope:
    """One graph's nodes, and the values given to it: the injected ones, or the inputs of the node that holds it."""

    nodes: Mapping[str, Any]
    given: dict[str, Any]
    parent: _Scope | None = None
    row_key: str | None = None


def lift_secrets(graph: dict[str, Any], inject: dict[str, Any]) -> dict[str, str]:
    """Replace the secrets in both, in place, and return them by stand-in."""
    finder = _Finder()
    finder.search_graph(_Scope(graph["nodes"], inject))
    finder.search_data([inject, {key: value for key, value in graph.items() if key != "nodes"}])
    slots = [slot for slot in finder.slots.values() if not STAND_IN.fullmatch(to_text(slot[0][slot[1]]))]
    if not slots:
        return {}
    secrets = [to_text(holder[key]).strip() for holder, key, _ in slots]
    for holder, key, _ in slots:
        holder[key] = ""
    # The stamp keeps a row or a model from guessing a stand-in, and a job stays the same job when its key changes.
    stamp = codec.digest([graph, inject])[:12]
    lifted = {}
    for number, ((holder, key, kind), secret) in enumerate(zip(slots, secrets, strict=True)):
        holder[key] = f"[{kind} {stamp}-{number}]"
        lifted[holder[key]] = secret
    return lifted


def reveal(value: Any, secrets: Mapping[str, str]) -> Any:
    """A copy of the value with the real secrets in it."""
    if isinstance(value, dict):
        return {key: reveal(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [reveal(item, secrets) for item in value]
    return STAND_IN.sub(lambda found: _secret(found, secrets), value) if isinstance(value, str) else value


def _secret(stand_in: re.Match[str], secrets: Mapping[str, str]) -> str:
    if stand_in[0] not in secrets:
        raise NodeError(
            f"the graph's own {stand_in[1]} is never stored, so it is known only in the process that read the graph.",
            kind="secret",
        )
    return secrets[stand_in[0]]


def conceal(value: Any, secrets: Mapping[str, str]) -> Any:
    """A copy of the value with stand-ins again, for what a server or a function hands back."""
    if not secrets:
        return value
    if isinstance(value, dict):
        return {conceal(key, secrets): conceal(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [conceal(item, secrets) for item in value]
    if isinstance(value, str):
        for stand_in, secret in secrets.items():
            # A dummy key such as "x" would match in any text.
            if value == secret or len(secret) >= 8:
                value = value.replace(secret, stand_in)
    return value


def _is_literal(value: Any) -> bool:
    return is_number(value) or (isinstance(value, str) and value[:1] not in ("", ":", ".") and "${" not in value)


class _Finder:
    def __init__(self) -> None:
        self.slots: dict[tuple[int, Any], tuple[Any, Any, str]] = {}
        self._hops = 0

    def _mark(self, holder: Any, key: Any, kind: str) -> None:
        if _is_literal(holder[key]):
            self.slots.setdefault((id(holder), key), (holder, key, kind))

    def search_graph(self, scope: _Scope) -> None:
        for name, node in scope.nodes.items():
            if isinstance(node, dict):
                self._search_node(scope, name, node)

    def _search_node(self, scope: _Scope, name: str, node: dict[str, Any]) -> None:
        agent, inputs, params = node.get("agent"), as_object(node.get("inputs")), as_object(node.get("params"))
        if name == KEY and "value" in node:
            self._mark(node, "value", KEY)
        if agent in MODEL_AGENTS or parse_source(agent):
            if URL in params:
                self._mark(params, URL, URL)
            self._follow(scope, inputs, ("params", URL), URL)
            dynamic = as_object(inputs.get("params"))
            if KEY in dynamic and not self._follow(scope, dynamic, (KEY,), KEY):
                raise GraphError(f"node '{name}': {UNTRACEABLE_KEY}")
        for key, part in node.items():
            if key == "graph" and isinstance(part, dict) and isinstance(part.get("nodes"), dict):
                row_key = to_text(or_default(params.get("rowKey"), "row")) if agent == "mapAgent" else None
                self.search_graph(_Scope(part["nodes"], inputs, scope, row_key))
                self.search_data({key: value for key, value in part.items() if key != "nodes"})
            else:
                self.search_data(part, scope if key in ("inputs", "passThrough") else None)

    def search_data(self, value: Any, scope: _Scope | None = None) -> None:
        """With a scope, strings in the value may be sources."""
        if isinstance(value, list):
            for item in value:
                self.search_data(item, scope)
        elif isinstance(value, dict):
            if KEY in value:
                self._follow(scope, value, (KEY,), KEY)
            if URL in value and (KEY in value or "model" in value):
                self._follow(scope, value, (URL,), URL)
            for key, item in value.items():
                if key == "nodes" and isinstance(item, dict) and scope is None:
                    self.search_graph(_Scope(item, {}))
                    self.search_data({name: node for name, node in item.items() if not isinstance(node, dict)})
                else:
                    self.search_data(item, scope)

    def _follow(self, scope: _Scope | None, holder: Any, steps: tuple[str, ...], kind: str) -> bool:
        """Mark what the steps lead to, through sources. False if that may be something that is not written here."""
        step, rest = steps[0], steps[1:]
        if isinstance(holder, dict):
            keys: list[Any] = [step] if step in holder else []
        else:
            positions = range(len(holder) if isinstance(holder, list) else 0)
            keys = [at for at in positions if step in (_EACH_ROW, f"${at}") or (step, at) == ("$last", len(holder) - 1)]
        traced = [self._follow_value(scope, holder, key, rest, kind) for key in keys]
        return all(traced) and (bool(keys) or not step.endswith(")"))

    def _follow_value(self, scope: _Scope | None, holder: Any, key: Any, steps: tuple[str, ...], kind: str) -> bool:
        value = holder[key]
        steps = tuple(step for step in steps if step != "trim()")
        if scope and isinstance(value, str):
            if sources := Template(value).sources:
                return kind == KEY and all([self._trace(scope, source, (), kind) for source in sources])  # noqa: C419
            if source := parse_source(value):
                return self._trace(scope, source, steps, kind)
        if steps:
            return self._follow(scope, value, steps, kind)
        self._mark(holder, key, kind)
        return True

    def _trace(self, scope: _Scope, source: Source, more: tuple[str, ...], kind: str) -> bool:
        if self._hops >= _MOST_HOPS:
            return False
        self._hops += 1
        traced = self._trace_node(scope, source.node, source.steps + more, kind)
        self._hops -= 1
        return traced

    def _trace_node(self, scope: _Scope, name: str, steps: tuple[str, ...], kind: str) -> bool:
        node = as_object(scope.nodes.get(name))
        if node.get("agent") in ("copyAgent", "bypassAgent"):
            named = as_object(node.get("params")).get("namedKey")
            return self._follow(scope, node, ("inputs", *([to_text(named)] if named else []), *steps), kind)
        if node.get("agent") == "echoAgent":
            return self._follow(None, node, ("params", *steps), kind)
        if "agent" in node:
            # Every text that is written under that name is found anyway, wherever this node takes it from.
            return steps[-1:] == (KEY,)
        declared = self._follow(None, node, ("value", *steps), kind)
        path = ("rows", _EACH_ROW) if name == scope.row_key else (name,)
        given = self._follow(scope.parent, scope.given, (*path, *steps), kind)
        is_job_row = name == "row" and scope.parent is None and name not in scope.given
        return declared and given and not is_job_row
