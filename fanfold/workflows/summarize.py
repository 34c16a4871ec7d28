"""`summarize`: two folds. The first reports on the text's purpose and structure, and the second summarizes it."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

from pydantic import PositiveInt

from fanfold.core.results import WorkflowResult
from fanfold.core.usage import estimate_tokens
from fanfold.prompts import builtin
from fanfold.prompts.compiler import Prompt
from fanfold.prompts.modules import Context, merge
from fanfold.workflows.base import Workflow
from fanfold.workflows.setup import Setup
from fanfold.workflows.stream import FoldOptions, first_unread, fold, state_of

if TYPE_CHECKING:
    from fanfold.engine.run.context import Run

_ANALYSIS = Prompt(merge(builtin.stream_processing, builtin.analyze_for_summary))


class SummarizeOptions(FoldOptions):
    target_tokens: PositiveInt
    """The size of the summary."""
    enable_analysis: bool = True
    """Whether to read the text once before summarizing it, which doubles the cost."""
    max_chunk: PositiveInt = 3
    """The most chunks in one prompt."""


async def summarize(run: Run, setup: Setup[SummarizeOptions], context: Context) -> WorkflowResult:
    options, start = setup.options, first_unread(context)
    report = context.get("analysisReport")
    if options.enable_analysis and not report:
        unguided = dataclasses.replace(setup, sources=(), on_text=None)
        report = (await fold(run, unguided, _ANALYSIS, {"chunks": context["chunks"]}, "analysis", 0)).content

    prompt = setup.prompt(builtin.stream_processing, builtin.content_summarize)
    guided = {**context, "analysisReport": report, "targetTokens": options.target_tokens}
    answer = await fold(run, setup, prompt, guided, "summarization", start)
    result = setup.result(
        run,
        answer,
        analysisEnabled=options.enable_analysis,
        finalLength=estimate_tokens(answer.content),
        targetTokens=options.target_tokens,
    )
    result.context = {"state": state_of(answer), "range": None, "analysisReport": report, "phase": "complete"}
    return result


WORKFLOW = Workflow(summarize, SummarizeOptions, takes="chunks")
