"""A job's status in words."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fanfold.client.cascades import class_name
from fanfold.client.status import NO_WORKERS, JobStatus, money
from fanfold.client.steps import StepStatus
from fanfold.core.usage import Usage

_MOST_CAUSES_SHOWN = 5
_MOST_CLASSES_SHOWN = 12


def state(status: JobStatus) -> str:
    return "done, with failed rows" if status.status == "succeeded" and status.has_failures else status.status


def describe(status: JobStatus) -> str:
    rows = status.rows
    lines = [f"Job {status.id}: {state(status)}. Rows: {rows.ok:,} ok, {rows.failed:,} failed, of {rows.total:,}."]
    lines.append(f"Usage: {_tokens(status.consumed_usage)}. Cost: {money(status.cost)}.")
    if len(status.usage_by_model) > 1:
        lines += [
            f"  {model}: {_tokens(usage)}, {money(status.cost_by_model[model])}"
            for model, usage in status.usage_by_model.items()
        ]
    if len(status.steps) > 1 or any(step.dropped or step.out != rows.ok for step in status.steps):
        lines += [f"  {step.name}: {step_counts(step)}, {money(step.cost)}" for step in status.steps]
    for step in status.steps:
        lines += _cascade(step.cascade, f" in {step.name}" * (len(status.steps) > 1)) if step.cascade else []
    if hits := status.metadata["cacheHits"]:
        lines.append(
            f"Answers from the cache, not paid for again: {hits:,} ({status.cached_usage.total_tokens:,} tokens)."
        )
    if status.unknown_attempts:
        lines.append(f"Attempts that may have been billed but brought back no usage: {status.unknown_attempts:,}.")
    lines += _what_to_check(status)
    causes = [cause for cause in status.errors if cause["row"] is not None]
    lines += [
        f"Failed ({cause['kind']}): {cause['count']:,}, such as row {cause['row']}: {cause['message']}"
        for cause in causes[:_MOST_CAUSES_SHOWN]
    ]
    if len(causes) > _MOST_CAUSES_SHOWN:
        lines.append(f"Other causes: {len(causes) - _MOST_CAUSES_SHOWN}. See them with --json.")
    if causes and status.status == "succeeded":
        lines.append(f"To run the failed rows again: fanfold retry {status.id}")
    if status.waiting_for:
        lines.append(f"Waiting for: {', '.join(status.waiting_for)}.")
    lines += [
        f"Provider batch {batch['id'] or '(new)'}: {batch['status']}, {batch['done']:,} of {batch['size']:,} done."
        for batch in status.metadata.get("batches", ())
    ]
    if NO_WORKERS in status.waiting_for:
        lines.append(f"Nothing is running it. Start `fanfold worker` or, without Redis: fanfold resume {status.id}")
    if note := status.metadata.get("note"):
        lines.append(note)
    if status.reason:
        lines.append(status.reason)
    if status.status == "cancelled" and rows.ok + rows.failed:
        lines.append(f"For the rows that had ended: fanfold results {status.id} --out FILE")
    return "\n".join(lines)


def _what_to_check(status: JobStatus) -> list[str]:
    lines = []
    if status.unread:
        parts = ", ".join(f"{kind} ({count:,})" for kind, count in status.unread["parts"].items())
        rows_hit = f"{status.unread['rows']:,} row{'s' * (status.unread['rows'] > 1)}"
        lines.append(f"Not read, in {rows_hit}: {parts}. Each result lists its own under `unread`.")
    if status.quotes:
        counts = ", ".join(f"{count:,} {match}" for match, count in status.quotes.items())
        lines.append(f"Quotes: {counts}." + " A missing one is not in its text." * bool(status.quotes["missing"]))
    return lines


def step_counts(step: StepStatus) -> str:
    others = [f"{count:,} {word}" for count, word in ((step.dropped, "dropped"), (step.failed, "failed")) if count]
    return ", ".join([f"{step.entered:,} in", f"{step.out:,} out", *others])


def _cascade(report: Mapping[str, Any], where: str) -> list[str]:
    if not report["confidenceFrom"]:
        return [f"Cascade{where}: {warning}" for warning in report["warnings"]]
    records, answered, saved = report["records"], report["answered"], report["saved"]
    classes = [f"{class_name(each)} {each['agreed']:,} of {each['sampled']:,}" for each in report["classes"]]
    outcome = "The money saved is not known."
    if saved is not None:
        outcome = f"It saved about {money(saved)}." if saved >= 0 else f"It saved nothing, and lost {money(-saved)}."
    return [
        f"Cascade{where}: {report['model']} answered {answered['cheap']:,} ({answered['cheap'] / records:.0%}), "
        f"and the step's own model {answered['own']:,} ({answered['own'] / records:.0%}). {outcome}",
        f"  With {100 * report['confidence']:g}% confidence, at least {100 * report['agreement']:g}% of the answers "
        "are what the step's own model would say.",
        f"  In the sample they agreed on {report['agreed']:,} of {report['sampled']:,}: "
        f"{', '.join(classes[:_MOST_CLASSES_SHOWN])}{', ...' * (len(classes) > _MOST_CLASSES_SHOWN)}.",
        *(f"  {warning}" for warning in report["warnings"]),
    ]


def _tokens(usage: Usage) -> str:
    return f"{usage.total_tokens:,} tokens ({usage.prompt_tokens:,} prompt, {usage.completion_tokens:,} completion)"
