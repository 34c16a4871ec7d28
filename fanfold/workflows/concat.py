"""`concat`: one query for each chunk or batch of chunks, with the answers joined or combined."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pydantic import PositiveInt

from fanfold.core.errors import RowError
from fanfold.core.results import WorkflowResult
from fanfold.prompts.modules import Context
from fanfold.workflows.base import Options, Workflow, failure, phase
from fanfold.workflows.chunks import batch_context, batch_of, describe_batch
from fanfold.workflows.merging import merge_all, note
from fanfold.workflows.parallel import Question, Said
from fanfold.workflows.setup import Setup, output_of

if TYPE_CHECKING:
    from fanfold.engine.run.context import Run


class ConcatOptions(Options):
    batch_size: PositiveInt = 1
    """Chunks in one query."""
    separator: str = "\n"
    """What goes between two answers."""
    parallel: bool = True
    """If false, the queries are made one after another, and a module's functions see the earlier `results`."""


async def _in_parallel(run: Run, question: Question, batches: Sequence[Context], results: list[str]) -> Said:
    answers = await question.ask_each(run, batches, "chunks")
    good = [said for said in answers if isinstance(said, Said)]
    results += [said.output for said in good]
    for batch, said in zip(batches, answers, strict=True):
        if isinstance(said, RowError):
            others = len(answers) - len(good) - 1
            where = describe_batch(batch) + (f" and {others} more" if others else "")
            raise failure(said, "parallel-process", partial=question.setup.options.separator.join(results), where=where)
    return good[-1]


async def _in_turn(run: Run, question: Question, batches: Sequence[Context], results: list[str]) -> Said:
    options = question.setup.options
    name = "parallel-process" if options.parallel else "sequential-process"
    for batch in batches:
        with phase(name, lambda: options.separator.join(results), describe_batch(batch)):
            said = await question.ask(run, {**batch, "results": results}, f"chunk {batch['range']['start']}")
        results.append(said.output)
    return said


def _data(
    run: Run, question: Question, batches: Sequence[Context], results: list[str], metadata: dict[str, Any]
) -> list[Any] | None:
    """Parsing here, and not in the map, gives a Python caller its own types."""
    setup, prompt = question.setup, question.setup.prompt()
    if "schema" not in setup.module and not setup.has_format:
        return None
    # A function may give each batch its own schema. The batches of an earlier call are not known.
    schemas = [prompt.fixed_schema] * (len(results) - len(batches))
    schemas += [
        prompt.schema(batch_context(setup, question.context, {**batch, "results": results})) for batch in batches
    ]
    data = [
        expectation.parse(output) if expectation else setup.parse_tags(run, output, metadata)
        for output, expectation in zip(results, map(setup.expectation, schemas), strict=True)
    ]
    return data if setup.has_format or any(schema is not None for schema in schemas) else None


async def concat(run: Run, setup: Setup[ConcatOptions], context: Context) -> WorkflowResult:
    options, chunks = setup.options, context["chunks"]
    results = list(context.get("results") or ()) if context.get("processedCount") else []
    starts = range(context.get("processedCount") or 0, len(chunks), options.batch_size)
    batches = [batch_of(chunks, start, start + options.batch_size) | {"processedCount": start} for start in starts]
    combine = setup.combine if len(results) + len(batches) > 1 else None
    shared = {key: value for key, value in context.items() if key not in ("chunks", "results")}

    question, last = Question(setup, shared, partial=combine is not None), Said("")
    if batches:
        ask = _in_parallel if options.parallel and len(batches) > 1 else _in_turn
        last = await ask(run, question, batches, results)

    joined = options.separator.join(results)
    metadata = {"chunksProcessed": len(chunks), "resultsCount": len(results), "parallel": options.parallel}
    if combine:
        labels = ["an earlier part"] * (len(results) - len(batches)) + [describe_batch(batch) for batch in batches]
        notes = list(map(note, results, labels))
        with phase("combine", joined, "combine"):
            answer = await merge_all(run.scope("combine"), combine, shared, notes, is_final=True)
        result = combine.result(run, answer, **metadata)
    else:
        data = _data(run, question, batches, results, metadata)
        result = WorkflowResult(
            options.separator.join(map(output_of, results, data)) if data else joined,
            data[0] if data and setup.combine else data,
            thinking_content=last.thinking_content,
            response_usage=last.usage,
            metadata=metadata,
        )
    result.context = {"results": results, "processedCount": len(chunks)}
    return result


WORKFLOW = Workflow(concat, ConcatOptions, takes="chunks")
