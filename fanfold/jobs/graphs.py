"""Graphs as jobs, and graphs called from Python."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fanfold.core.blocking import run_blocking
from fanfold.core.datafile import load_data
from fanfold.core.errors import GraphError, InputError, NodeError
from fanfold.core.results import WorkflowResult
from fanfold.core.settings import Settings, load_settings
from fanfold.core.sources import Source
from fanfold.core.values import to_json_text, to_json_value
from fanfold.documents.parse.extract import needs_extraction
from fanfold.drivers.base import Driver
from fanfold.drivers.providers import check_model_name, open_driver
from fanfold.engine.run.direct import run_direct
from fanfold.graph import drawing
from fanfold.graph.agents.nesting import ChildGraph
from fanfold.graph.compiler import check_given, compile_graph
from fanfold.graph.interpreter import interpret
from fanfold.graph.model import MAP_INDEX, Graph
from fanfold.graph.own_agents import own_agent
from fanfold.graph.plain import plain
from fanfold.graph.program import Program, known_agents
from fanfold.graph.resolvers import Reads
from fanfold.graph.schema import graph_definitions
from fanfold.jobs.graph_loading import ROW_NAMES, load, naming
from fanfold.jobs.job import DEFAULT_ATTEMPTS, Job
from fanfold.jobs.plugins import load_plugins
from fanfold.steps.base import Shown
from fanfold.steps.fields import no_such_field, with_aliases
from fanfold.steps.records import Origin, Record
from fanfold.steps.shape import Shape
from fanfold.workflows.base import failure

if TYPE_CHECKING:
    from fanfold.documents.read.rows import InputRow
    from fanfold.engine.run.context import Run

_JOURNAL = "journal"


@dataclass(frozen=True)
class GraphJob:
    program: Program
    graph: Graph
    inject: dict[str, Any]
    quoted = compared = None

    def to_json(self) -> dict[str, Any]:
        return {
            "workflow": "graph",
            "graph": self.graph.written,
            "inject": self.inject,
            "program": self.program.to_json(),
        }

    def reshape(self, shape: Shape) -> None:
        shape.need_sources(self._required_fields)

    async def answer(self, run: Run, record: Record, shown: Shown | None) -> dict[str, Any]:
        given, fields = self.inject, record.fields_for(shown and shown.added)
        try:
            if fields is not None:
                given = given | {"row": self._row_value(record.id, plain(fields)), MAP_INDEX: run.row_number}
        except (InputError, ValueError) as error:
            raise NodeError(f"The row cannot be used: {error}", kind="input") from None
        results = await interpret(run, self.program, self.graph, given)
        try:
            data = to_json_value(plain(results))
        except ValueError as error:
            raise NodeError(f"The graph's results cannot be used: {error}.", kind="limit") from None
        return {"output": _output(data), "data": data}

    @cached_property
    def _row_reads(self) -> Reads:
        reads = Reads()
        for node in self.graph.dependents.get("row", ()):
            reads.compile([node.written.get(key) for key in ("inputs", "passThrough", "if", "unless", "agent")])
        reads.sources = [source for source in reads.sources if source.node == "row" and source.steps]
        return reads

    @cached_property
    def _required_fields(self) -> list[Source]:
        """A missing field would put the word "undefined" into a prompt. With conditions, a row may not need it."""
        if any(node.when or node.unless for node in self.graph.nodes.values()):
            return []
        return [
            source
            for source in self._row_reads.in_templates
            if source.node == "row" and source.steps and not source.steps[0].endswith(")")
            if not any(step.startswith("default(") for step in source.steps)
        ]

    def _row_value(self, row_id: Any, fields: dict[str, Any]) -> dict[str, Any]:
        """The fields as they are, with the row's id and other spellings of their names if the graph reads those."""
        sources = self._row_reads.sources
        row = with_aliases(fields, sources)
        return {"id": row_id, **row} if any(source.steps[0] == "id" for source in sources) else row

    def check_row(self, origin: Path | None, row: InputRow | None) -> None:
        if row is None:
            with naming(origin):
                if "row" in self.graph.undeclared and "row" not in self.inject:
                    raise GraphError(
                        f"node '{self.graph.undeclared['row']}': it reads ':row', but the job has no input."
                    )
                check_given(self.graph, self.inject)
            return
        try:
            if taken := [name for name in ROW_NAMES if name in self.graph.nodes or name in self.inject]:
                raise InputError(f"each row is given to the graph as '{taken[0]}', so nothing else can have that name.")
            fields = {"id": row.id, "text": "", "pages": []} if needs_extraction(row.fields) else row.fields
            value = self._row_value(row.id, fields)
            for source in self._required_fields:
                if source.steps[0] not in value:
                    raise InputError(
                        f"the graph names ${{{source.text}}}, but {no_such_field(fields, source.steps[0])}"
                    )
        except InputError as error:
            raise InputError(f"{row.origin}: {error}") from None


def _output(results: dict[str, Any]) -> str:
    """The text of the one result, if that is text or has a `text`. Otherwise all results as JSON."""
    if len(results) == 1:
        (result,) = results.values()
        text = result.get("text") if isinstance(result, dict) else result
        if isinstance(text, str):
            return text
    return to_json_text(results, indent=False)


def prepare_graph_job(spec: Mapping[str, Any]) -> GraphJob | ChildGraph:
    """What runs the rows of a graph job, or of one of its maps. Raises MissingPlugin."""
    if "child" in spec:
        return ChildGraph.from_json(spec)
    program = Program.from_json(spec["program"])
    return GraphJob(program, program.compile(spec["graph"]), spec["inject"])


def load_graph_job(
    data: Mapping[str, Any],
    *,
    origin: Path | None,
    settings: Settings,
    model: str | None = None,
    values: Mapping[str, Any] | None = None,
    on_cluster: bool = False,
    confined: bool = False,
) -> Job:
    """`data` is a graph, or the spec of a graph job. Raises InputError."""
    saved: dict[str, Any] = {}
    inject = dict(values or {})
    if "nodes" not in data and all(isinstance(data.get(key), dict) for key in ("graph", "inject", "program")):
        saved, inject, data = data["program"], data["inject"] | inject, data["graph"]
        model = model or saved.get("model")
    if model is not None:
        check_model_name(model)
    with naming(origin):
        loaded = load(
            data,
            inject,
            origin=origin,
            settings=settings,
            model=model,
            on_cluster=on_cluster,
            confined=confined,
            saved={} if confined else saved,
        )
        check_given(loaded.graph, {*loaded.inject, *(name for name in ROW_NAMES if name not in loaded.graph.nodes)})
    job = GraphJob(loaded.program, loaded.graph, loaded.inject)
    return Job(
        spec=job.to_json(),
        name=origin.stem if origin else "graph",
        workflow="graph",
        models={"default": model} if model else {},
        model_names=loaded.model_names,
        check_row=partial(job.check_row, origin),
        mermaid=partial(drawing.mermaid, loaded.graph),
        live_drivers=loaded.live_drivers,
    )


def describe_graph_job(spec: Mapping[str, Any]) -> dict[str, Any]:
    """The nodes and edges of a stored graph job, as `fanfold.graph.drawing.describe` gives them. Needs no plug-in."""
    return drawing.describe(compile_graph(spec["graph"], {*known_agents({}), *spec["program"]["pluginAgents"]}))


def graph_schema() -> dict[str, Any]:
    """A JSON Schema for graph files."""
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, "$ref": "#/$defs/graph", "$defs": graph_definitions(known_agents({}))}


async def run_graph(
    graph: Mapping[str, Any] | str | Path,
    inject: Mapping[str, Any] | None = None,
    *,
    model: str | None = None,
    driver: Driver | None = None,
    agents: Mapping[str, Callable[..., Any]] | None = None,
    context: Mapping[str, Any] | None = None,
    tool_results: Mapping[str, Any] | None = None,
    concurrency: int = 64,
    attempts: int = DEFAULT_ATTEMPTS,
) -> WorkflowResult:
    """Run a GraphAI graph, given as data or as a file's path, in memory. The result's `data` holds its results.

    `inject` sets static nodes. `model` (a name) or `driver` answers for every LLM node. `agents` are functions by name,
    as for `@fanfold.agent`. `concurrency` caps the queries in flight, and `attempts` are each query's.
    Raises InputError before anything is sent, or else WorkflowExecutionError. To continue a failed or suspended call,
    call again with its `context`, and with `tool_results` for its pending tool calls.
    """
    if model is not None and driver is not None:
        raise InputError("Give either `model` or `driver`, not both.")
    chosen = model if driver is None else driver
    if not isinstance(chosen, Driver | None):
        check_model_name(chosen)
    for name, given in (("inject", inject), ("agents", agents), ("context", context)):
        if not isinstance(given, Mapping | None):
            raise InputError(f"`{name}` must be a mapping.")
    if isinstance(graph, str) and ("\n" in graph or graph.lstrip().startswith("{")):
        raise InputError("A graph is given as a mapping or as a file's path, and not as a file's text.")
    settings = load_settings()
    load_plugins(settings.plugins)
    origin = Path(graph) if isinstance(graph, str | Path) else None
    written = load_data(origin) if origin else graph
    live_agents = {name: own_agent(name, function) for name, function in (agents or {}).items()}
    with naming(origin):
        model = chosen.name if isinstance(chosen, Driver) else chosen
        is_live = isinstance(chosen, Driver)
        loaded = load(
            written,
            inject or {},
            origin=origin,
            settings=settings,
            model=model,
            model_is_live=is_live,
            agents=live_agents,
        )
        check_given(loaded.graph, loaded.inject)
    # A graph with conditions may never reach the node whose key is missing.
    if not any(node.when or node.unless for node in loaded.graph.walk()):
        for name in set(loaded.model_names) - {model}:
            open_driver(name, settings)

    job = GraphJob(loaded.program, loaded.graph, loaded.inject)
    direct = await run_direct(
        lambda run: job.answer(run, Record(0, Origin(0)), None),
        drivers=chosen if model in loaded.model_names else None,
        journal=(context or {}).get(_JOURNAL),
        tool_results=tool_results,
        concurrency=concurrency,
        attempts=attempts,
        live_drivers=loaded.live_drivers,
    )
    if direct.error is None and not direct.pending:
        return direct.result(**direct.value, context={})
    result = direct.result(context={_JOURNAL: direct.journal})
    if direct.error is None:
        result.finish_reason, result.pending_tool_calls = "tool_calls", direct.pending
        return result
    error = failure(direct.error, "graph")
    error.context, error.log_entries = result.context, result.log_entries
    error.consumed_usage, error.unknown_attempts = result.consumed_usage, result.unknown_attempts
    raise error from direct.error


def run_graph_sync(
    graph: Mapping[str, Any] | str | Path, inject: Mapping[str, Any] | None = None, **options: Any
) -> WorkflowResult:
    """The blocking form of `run_graph`, which works inside a notebook too."""
    return run_blocking(run_graph(graph, inject, **options))
