"""`concat`: one query for each chunk or portion of chunks, with the answers joined or combined."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pydantic import PositiveInt

from fanfold.core.errors import RowError
from fanfold.core.results import WorkflowResult
from fanfold.prompts.modules import Context
from fanfold.workflows.base import Workflow, failure, phase
from fanfold.workflows.chunks import describe_portion, portion_context, portion_of
from fanfold.workflows.joining import join_lists
from fanfold.workflows.merging import merge_tree, note
from fanfold.workflows.parallel import Question, Said
from fanfold.workflows.setup import Options, Setup, output_of

if TYPE_CHECKING:
    from fanfold.engine.run.context import Run

READ_FROM = "readFrom"
"""A key of the metadata while quotes are still to be placed: for each element of `data`, its part of the text."""


class ConcatOptions(Options):
    batch_size: PositiveInt = 1
    """Chunks in one query."""
    separator: str = "\n"
    """What goes between two answers."""
    parallel: bool = True
    """If false, the queries are made one after another, and a module's functions see the earlier `results`."""


async def _in_parallel(run: Run, question: Question, portions: Sequence[Context], results: list[str]) -> Said:
    answers = await question.ask_each(run, portions, "chunks")
    good = [said for said in answers if isinstance(said, Said)]
    results += [said.output for said in good]
    for portion, said in zip(portions, answers, strict=True):
        if isinstance(said, RowError):
            others = len(answers) - len(good) - 1
            where = describe_portion(portion) + (f" and {others} more" if others else "")
            raise failure(said, "parallel-process", partial=question.setup.options.separator.join(results), where=where)
    return good[-1]


async def _in_turn(run: Run, question: Question, portions: Sequence[Context], results: list[str]) -> Said:
    options = question.setup.options
    name = "parallel-process" if options.parallel else "sequential-process"
    for portion in portions:
        with phase(name, lambda: options.separator.join(results), describe_portion(portion)):
            said = await question.ask(run, {**portion, "results": results}, f"chunk {portion['range']['start']}")
        results.append(said.output)
    return said


def _data(
    run: Run, question: Question, portions: Sequence[Context], results: list[str], metadata: dict[str, Any]
) -> list[Any] | None:
    """Parsing here, and not in the map, gives a Python caller its own types."""
    setup, prompt = question.setup, question.setup.prompt()
    if "schema" not in setup.module and not setup.has_format:
        return None
    # A function may give each portion its own schema. The portions of an earlier call are not known.
    schemas = [prompt.fixed_schema] * (len(results) - len(portions))
    schemas += [
        prompt.schema(portion_context(setup, question.context, {**portion, "results": results})) for portion in portions
    ]
    data = [
        expectation.parse(output) if expectation else setup.parse_tags(run, output, metadata)
        for output, expectation in zip(results, map(setup.expectation, schemas), strict=True)
    ]
    return data if setup.has_format or any(schema is not None for schema in schemas) else None


def _read_from(portions: Sequence[Context], answers: Sequence[Any], elements: Sequence[Any]) -> list[Any]:
    spans: dict[int, list[int]] = {}
    for portion, answer in zip(portions, answers, strict=True):
        first, last = portion["chunks"][0], portion["chunks"][-1]
        if isinstance(first.get("start"), int) and isinstance(last.get("start"), int):
            span = [first["start"], last["start"] + len(last["content"])]
            spans |= {id(each): span for each in ([answer] if elements is answers else answer)}
    return [spans.get(id(each)) for each in elements]


async def concat(run: Run, setup: Setup[ConcatOptions], context: Context) -> WorkflowResult:
    options, chunks = setup.options, context["chunks"]
    results = list(context.get("results") or ()) if context.get("processedCount") else []
    starts = range(context.get("processedCount") or 0, len(chunks), options.batch_size)
    portions: list[Context] = [
        portion_of(chunks, start, start + options.batch_size) | {"processedCount": start} for start in starts
    ]
    combine = setup.combine if len(results) + len(portions) > 1 else None
    shared = {key: value for key, value in context.items() if key not in ("chunks", "results")}

    question, last = Question(setup, shared, partial=combine is not None), Said("")
    if portions:
        ask = _in_parallel if options.parallel and len(portions) > 1 else _in_turn
        last = await ask(run, question, portions, results)

    joined = options.separator.join(results)
    metadata: dict[str, Any] = {
        "chunksProcessed": len(chunks),
        "resultsCount": len(results),
        "parallel": options.parallel,
    }
    if combine:
        labels = ["an earlier part"] * (len(results) - len(portions)) + list(map(describe_portion, portions))
        notes = list(map(note, results, labels))
        with phase("combine", joined, "combine"):
            answer = await merge_tree(run.scope("combine"), combine, shared, notes, is_final=True)
        result = combine.result(run, answer, **metadata)
    else:
        data = answers = _data(run, question, portions, results, metadata)
        if data and setup.many:
            data = join_lists([portion["chunks"] for portion in portions], data)
            joined = json.dumps(data, ensure_ascii=False)
        elif data:
            joined = options.separator.join(map(output_of, results, data))
            data = data[0] if setup.combine else data
        if answers and data and setup.has_quotes and not setup.combine:
            metadata[READ_FROM] = _read_from(portions, answers, data)
        result = WorkflowResult(
            joined,
            data,
            thinking_content=last.thinking_content,
            response_usage=last.usage,
            metadata=metadata,
        )
    result.context = {"results": results, "processedCount": len(chunks)}
    return result


WORKFLOW = Workflow(concat, ConcatOptions, takes="chunks")
