"""The compare command."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from fanfold.cli.connecting import with_client
from fanfold.cli.console import print_json, print_table, printable, say
from fanfold.cli.flags import AsJson, JobId
from fanfold.core.options import Destination

if TYPE_CHECKING:
    from fanfold.client.comparison import Comparison

_CELL_CHARACTERS = 40


def compare(
    job_id: JobId,
    other: Annotated[str | None, Argument(metavar="[ID]", help="A second job, to be judged against the first.")] = None,
    *,
    label: Annotated[
        str | None, Option(metavar="FIELD=COLUMN", help="Score this field of the answers against this input column.")
    ] = None,
    labels: Annotated[str | None, Option(metavar="FILE", help="A table that holds the column instead, by id.")] = None,
    id_column: Annotated[str | None, Option("--id", metavar="COLUMN", help="The ids' column in --labels.")] = None,
    out: Annotated[str | None, Option(metavar="FILE", help="Write the rows that differ.")] = None,
    as_json: AsJson = False,
) -> None:
    """Score a job's answers against labels, or compare two jobs. It makes no query."""
    from fanfold.cli.destination import check_streams

    check_streams(Destination(out=out), as_json=as_json)
    found = with_client(
        lambda client: client.compare(job_id, other, label=label, labels=labels, id_column=id_column, out=out)
    )
    if as_json:
        print_json(found.to_json())
    elif out != "-":
        _show(found)
    for note in found.notes:
        say(note)


def _show(found: Comparison) -> None:
    from fanfold.client.status import money

    unlabelled = f" Left out for an empty label: {found.unlabelled:,}." * bool(found.unlabelled)
    print(f"Rows compared: {found.rows:,}.{unlabelled}")
    bills = [
        [job["id"], ", ".join(job["models"]), _accuracy(job), f"{job['totalTokens']:,}", money(job["cost"])]
        for job in found.jobs
    ]
    _table(["JOB", "MODEL", "ACCURACY (95% INTERVAL)", "TOKENS", "COST WITHOUT THE CACHE"], bills)
    if found.changed is not None:
        print(f"\nAnswers that changed: {found.changed:,} ({found.changed / found.rows:.1%}).")
    if found.difference:
        value, low, high = (f"{100 * found.difference[key]:+.1f}" for key in ("value", "low", "high"))
        verdict = f"The second job is {found.verdict}" if found.verdict != "undecided" else "Undecided"
        needed = f" About {found.rows_to_decide:,} labelled rows would decide it." if found.rows_to_decide else ""
        print(f"{verdict}: {value} points ({low} to {high}).{needed}")
    for job in (job for job in found.jobs if "classes" in job):
        classes = [
            [_cell(each["label"]), f"{each['rows']:,}", _percent(each["precision"]), _percent(each["recall"])]
            for each in job["classes"]
        ]
        _table([f"CLASS IN {job['id']}", "ROWS", "PRECISION", "RECALL"], classes)
        mistakes = [[_cell(each["label"]), _cell(each["answer"]), f"{each['rows']:,}"] for each in job["confusions"]]
        _table(["LABEL", "TAKEN FOR", "ROWS"], mistakes)
    if found.examples:
        keys = list(dict.fromkeys(key for row in found.examples for key in row))
        print("\nThe first rows that differ (--out writes them all):", end="")
        _table([key.upper() for key in keys], [[_cell(row.get(key, "")) for key in keys] for row in found.examples])


def _table(header: list[str], rows: list[list[str]]) -> None:
    if rows:
        print()
        print_table(header, rows)


def _accuracy(job: dict[str, Any]) -> str:
    return "-" if job["accuracy"] is None else f"{job['accuracy']:.1%} ({job['low']:.1%} to {job['high']:.1%})"


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _cell(value: Any) -> str:
    text = " ".join((value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)).split())
    return printable(text if len(text) <= _CELL_CHARACTERS else f"{text[: _CELL_CHARACTERS - 3]}...")
