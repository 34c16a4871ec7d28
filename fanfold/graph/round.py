"""One pass over a graph's nodes, each started as soon as what it waits for has finished.

Pure nodes run in place, in the order in which they became ready. A node that waits runs in the coroutine that released
it, and only its siblings get asyncio tasks, so a chain of any length needs none.

A replay gives every node the inputs that it had before, because the journal returns the same results. Only an
`anyInput` node could see others, so the nodes that had finished when it started, its winners, are journaled.
"""

from __future__ import annotations

import asyncio
from collections import deque
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fanfold.core.codec import UNDEFINED
from fanfold.core.datafile import MAX_DEPTH
from fanfold.core.errors import NodeError, RowError
from fanfold.graph import nodes
from fanfold.graph.model import Graph, Node
from fanfold.graph.registry import Agent
from fanfold.graph.resolvers import Scope
from fanfold.graph.room import Ticket

if TYPE_CHECKING:
    from fanfold.engine.run.context import Run
    from fanfold.graph.program import Program

# Awaiting in place deepens the stack with each nested graph; a task starts a new stack.
_LEVELS_PER_STACK = 6
_FAILURES = (RowError, RecursionError)


@dataclass(slots=True)
class _Turn:
    """A node that waits for nothing more."""

    node: Node
    scope: Scope | None
    """None for a race that has to queue: it sees all that has finished by the time it has room."""
    ticket: Ticket | None
    must_save_winners: bool


class Round:
    def __init__(self, run: Run, program: Program, graph: Graph, depth: int, results: Scope) -> None:
        self.results = results
        """Starts with the static nodes that have a value. A node is in here once it has finished, even undefined."""
        self.has_waited = False
        """Until then, nothing was journaled, and nothing depended on timing."""
        self._run = run
        self._program = program
        self._graph = graph
        self._depth = depth
        self._room = program.room(run)
        self._wait_counts = graph.wait_counts.copy()
        self._ready: deque[_Turn] = deque()
        self._tickets: list[Ticket] = []
        self._node_runs: dict[str, Run] = {}
        self._errors: dict[str, RowError] = {}
        self._open_races: dict[str, list[str] | None] = {}
        """Each anyInput node that has not started, with its journaled winners."""

    async def play(self) -> None:
        """Run until nothing more can start. Raises the error of the first failed node as listed."""
        try:
            self._begin()
            while turns := self._run_pure_nodes() or self._reopen_races():
                self.has_waited = True
                await self._run_waiting_nodes(turns)
        finally:
            if self._room:
                # Queued tickets first, so that none of them is admitted to the room that the others leave.
                for ticket in sorted(self._tickets, key=lambda ticket: ticket.admitted):
                    self._room.give_back(ticket)
        if self._errors:
            raise next(self._errors[name] for name in self._graph.nodes if name in self._errors)

    def _begin(self) -> None:
        graph, results = self._graph, self.results
        for name in graph.statics:
            if name not in results:
                for node in graph.dependents.get(name, ()):
                    self._wait_counts[node.name] += 1
        for node in graph.nodes.values():
            if node.any_input and node.awaited:
                self._open_races[node.name] = self._run_of(node).recall("winners")
                if any(name in results for name in node.awaited):
                    self._judge_race(node)
            elif not self._wait_counts[node.name]:
                self._enqueue(node, results)

    def _run_of(self, node: Node) -> Run:
        # Asking for the same scope twice would give two different paths.
        if node.name not in self._node_runs:
            self._node_runs[node.name] = self._run.scope(node.name)
        return self._node_runs[node.name]

    def _enqueue(self, node: Node, scope: Scope, *, must_save_winners: bool = False) -> _Turn:
        ticket = None
        if self._room:
            ticket = self._room.ask(node.label, node.priority)
            self._tickets.append(ticket)
        self._ready.append(_Turn(node, scope, ticket, must_save_winners))
        return self._ready[-1]

    def _judge_race(self, node: Node) -> None:
        winners = self._open_races[node.name]
        if winners is not None and not all(name in self.results for name in winners):
            return
        scope = nodes.view(self.results, node.awaited if winners is None else winners)
        try:
            if not nodes.has_any_input(node, scope):
                return
        except _FAILURES:
            pass  # The node starts, and fails in the same way when it resolves its inputs.
        del self._open_races[node.name]
        # Who gets room when depends on other rows, so under a cap even a round's first moments may differ in a replay.
        depends_on_timing = self.has_waited or self._room is not None
        turn = self._enqueue(node, scope, must_save_winners=winners is None and depends_on_timing)
        if winners is None and turn.ticket and not turn.ticket.admitted and not (node.when or node.unless):
            turn.scope = None

    def _reopen_races(self) -> list[_Turn]:
        """After a job's `retry` the graph may take another path, on which a race's old winners never finish."""
        for name, winners in list(self._open_races.items()):
            if winners is not None:
                self._open_races[name] = None
                self.has_waited = True
                node = self._graph.nodes[name]
                if any(awaited in self.results for awaited in node.awaited):
                    self._judge_race(node)
        return self._run_pure_nodes()

    def _run_pure_nodes(self) -> list[_Turn]:
        """Run all that can end at once, and return the turns that cannot."""
        waiting = []
        while self._ready:
            turn = self._ready.popleft()
            try:
                if not self._end_at_once(turn):
                    waiting.append(turn)
                    continue
            except _FAILURES as error:
                self._fail(turn.node, error)
            self._leave(turn)
        return waiting

    def _end_at_once(self, turn: _Turn) -> bool:
        node, scope = turn.node, turn.scope
        if scope is None or turn.must_save_winners:
            return False
        allowed = nodes.is_allowed(node, scope)
        if not allowed and node.default is UNDEFINED:
            return True
        if node.uses_clock or (turn.ticket and not turn.ticket.admitted):
            return False
        if not allowed:
            self._finish(node, nodes.shaped(node, node.default, scope))
            return True
        agent = self._program.agent_of(node, scope)
        if agent.is_pure:
            self._finish(node, nodes.run_pure(node, agent, scope, self._program, self._depth))
        return agent.is_pure

    async def _run_waiting_nodes(self, turns: list[_Turn]) -> None:
        in_place = self._depth % _LEVELS_PER_STACK != _LEVELS_PER_STACK - 1
        while in_place and len(turns) == 1:
            await self._take(turns[0])
            turns = self._run_pure_nodes()
        if not turns:
            return
        try:
            async with asyncio.TaskGroup() as group:
                for turn in turns:
                    group.create_task(self._follow(turn, group))
        except BaseExceptionGroup as errors:
            # Nodes' failures are kept apart, so this is the store or a bug, which the engine tells by its type.
            raise errors.exceptions[0] from errors.exceptions[0].__cause__

    async def _follow(self, turn: _Turn, group: asyncio.TaskGroup) -> None:
        while True:
            await self._take(turn)
            if not (turns := self._run_pure_nodes()):
                return
            turn, *others = turns
            for other in others:
                group.create_task(self._follow(other, group))

    async def _take(self, turn: _Turn) -> None:
        node = turn.node
        run = self._run_of(node)
        if turn.ticket and not turn.ticket.admitted:
            with run.queued():
                await turn.ticket.wait()
        scope = turn.scope or nodes.view(self.results, node.awaited)
        if turn.must_save_winners:
            await run.remember("winners", [name for name in node.awaited if name in scope])
        try:
            if nodes.is_allowed(node, scope):
                agent = self._agent_with_room(turn, scope)
                self._finish(node, await nodes.run_attempts(run, node, agent, scope, self._program, self._depth))
            elif node.default is not UNDEFINED:
                scope = await nodes.with_clock(run, node, scope) if node.uses_clock else scope
                self._finish(node, nodes.shaped(node, node.default, scope))
        except _FAILURES as error:
            self._fail(node, error)
        self._leave(turn)

    def _agent_with_room(self, turn: _Turn, scope: Scope) -> Agent:
        agent = self._program.agent_of(turn.node, scope)
        if agent.nests or (agent.queries and self._run.job.plan.batch):
            self._leave(turn)
        return agent

    def _leave(self, turn: _Turn) -> None:
        if self._room and turn.ticket:
            self._room.give_back(turn.ticket)

    def _finish(self, node: Node, result: Any) -> None:
        self.results[node.name] = result
        for dependent in self._graph.dependents.get(node.name, ()):
            if dependent.any_input:
                if dependent.name in self._open_races:
                    self._judge_race(dependent)
            else:
                self._wait_counts[dependent.name] -= 1
                if not self._wait_counts[dependent.name]:
                    self._enqueue(dependent, self.results)

    def _fail(self, node: Node, error: RowError | RecursionError) -> None:
        self._errors[node.name] = node_error(error).inside(f"node '{node.name}'")


def node_error(error: RowError | RecursionError) -> NodeError:
    if isinstance(error, RecursionError):
        return NodeError(f"a value is nested more than {MAX_DEPTH} levels deep, which is the limit.", kind="limit")
    failure = NodeError(error.message, kind=error.kind, where=error.where, partial_output=error.partial_output)
    failure.__cause__ = error.__cause__ if isinstance(error, NodeError) else error
    return failure
