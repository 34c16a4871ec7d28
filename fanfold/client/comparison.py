"""Scoring one job against labels, or two against each other. It makes no query, and keeps its rows on disk."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic.alias_generators import to_camel

from fanfold.client import intervals
from fanfold.client.answers import ABSENT, answer_of, is_empty, kind_of, meaning, value_at
from fanfold.client.deployment import Deployment
from fanfold.client.errand import Errand
from fanfold.client.estimate import uncached_cost
from fanfold.client.handle import ROOTS, AsyncJobHandle
from fanfold.client.inputs import open_rows
from fanfold.client.results import RowResult
from fanfold.client.scored_step import ScoredStep
from fanfold.client.status import JobStatus
from fanfold.core import codec
from fanfold.core.errors import InputError, suggest
from fanfold.core.options import RowOptions
from fanfold.documents.ids import temporary_database
from fanfold.documents.read.rows import InputRow, ReadReport
from fanfold.documents.write.output import check_output, open_output

_MOST_CLASSES, _MOST_SHOWN, _EXCERPT_CHARACTERS = 50, 10, 300
_FAILED = "(failed)"
# Answers and labels are JSON. A failed row's answer is null in SQL, which equals nothing.
_TABLE = """CREATE TABLE rows (
    id TEXT UNIQUE, given_id, excerpt, label, ended0, ended1, input0, input1, answer0, answer1, truth, said0, said1)"""


@dataclass
class Comparison:
    jobs: list[dict[str, Any]]
    """Each has an `id`, `models`, `totalTokens` and `cost`, as if there were no cache. With labels, also `accuracy`,
    its interval `low` to `high`, `classes` and `confusions`."""
    rows: int = 0
    """Those that were compared."""
    unlabelled: int = 0
    unpaired: int = 0
    changed: int | None = None
    """The rows on which two jobs' answers differ."""
    difference: dict[str, float] | None = None
    """The second job's accuracy less the first's: `value`, `low` and `high`."""
    verdict: str | None = None
    """On the second job: better, worse or undecided."""
    rows_to_decide: int | None = None
    examples: list[dict[str, Any]] = field(default_factory=list)
    """The first few rows that differ: one job's from its labels, or two jobs' from each other."""
    notes: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {to_camel(name): value for name, value in vars(self).items()}


async def compare(
    client: Deployment,
    job_ids: Sequence[str],
    *,
    label: str | None = None,
    labels: Any = None,
    id_column: str | None = None,
    out: str | Path | None = None,
    confined: bool = False,
) -> Comparison:
    """`label` is FIELD=COLUMN, or one name for both. The column is in `labels`, by id, or else in the jobs' input."""
    name, equals, column = (part.strip() for part in (label or "").partition("="))
    column = column if equals else name
    if label is not None and not (name and column):
        raise InputError("--label: write it as FIELD=COLUMN, with the answer's field and the column of right answers.")
    if label is None and (labels is not None or len(job_ids) == 1):
        raise InputError("Say which field to score against which column, with --label FIELD=COLUMN.")
    statuses = [await AsyncJobHandle(client, job_id).status(with_result=False) for job_id in job_ids]
    report, errand = ReadReport(), Errand()
    options = RowOptions.parse({"id_column": id_column})
    labelled = open_rows(labels, options, report, on_cluster=False, confined=confined)
    if out is not None:
        for job_id in job_ids:
            # An input that holds the labels may be their only copy.
            roots = await client.records(ROOTS, job=job_id).get(ROOTS)
            report.inputs += filter(os.path.isfile, codec.decode(roots) if roots else ())
        check_output(out, report)
    found = Comparison([await _bill(client, status) for status in statuses])
    steps = [await ScoredStep.of(client, status, name or None) for status in statuses]
    first_labelled: list[int] = []

    def work() -> None:
        with contextlib.closing(_Rows(len(job_ids), name or None, column or None)) as rows:
            for side, job_id in enumerate(job_ids):
                pages = errand.pull(steps[side].pages())
                first_labelled.append(rows.add_results(side, job_id, pages, with_labels=labelled is None))
            if labelled is not None:
                rows.add_labels(errand.watch(labelled), id_column or "id", found.notes)
            rows.score(found)
            if out is not None:
                with open_output(out) as output:
                    for row in errand.watch(rows.differing()):
                        output.write({"id": row.pop("id"), "status": "ok", "output": None, "data": row})
                found.notes += output.notes

    await errand.run(work)
    for status, step, position in zip(statuses, steps, first_labelled, strict=True):
        found.notes += step.notes()
        if (ended := status.rows.ok + status.rows.failed) < status.rows.total:
            found.notes.append(f"Job {status.id} is {status.status}: only {ended:,} of its rows had ended.")
        if column and await step.sends(column, position):
            found.notes.append(f"Job {status.id} sent the column '{column}' to the model, so its score means little.")
    found.notes[:0] = report.notes
    return found


async def _bill(client: Deployment, status: JobStatus) -> dict[str, Any]:
    return {
        "id": status.id,
        **dict.fromkeys(("accuracy", "low", "high")),
        "cost": await uncached_cost(client, status.id),
        "totalTokens": status.consumed_usage.total_tokens + status.cached_usage.total_tokens,
        "models": list(status.usage_by_model),
    }


class _Rows:
    def __init__(self, sides: int, name: str | None, column: str | None) -> None:
        self._database = temporary_database(_TABLE)
        self._sides, self._name, self._column = range(sides), name, column
        self._kinds: set[type] = set()
        self._columns: dict[str, None] = {}
        self._paired = " AND ".join(f"ended{side}" for side in self._sides)
        self._compared = self._paired + " AND label IS NOT NULL" * bool(column)

    def close(self) -> None:
        self._database.close()

    def add_results(self, side: int, job_id: str, pages: Iterator[list[RowResult]], *, with_labels: bool) -> int:
        """Gives the position of a row whose input has a label, or else 0."""
        lacking: RowResult | None = None
        has_field, labelled = False, None
        for page in pages:
            for result in page:
                fields, answer = result.input or {}, None
                if result.status == "ok":
                    value = answer_of(result, self._name)
                    has_field, lacking = has_field or value is not ABSENT, result
                    self._kinds.add(kind_of(value))
                    answer = _stored(None if value is ABSENT else value)
                label = self._label(fields) if with_labels else None
                if labelled is None and self._column and not is_empty(value_at(fields, self._column)):
                    labelled = result.position
                self._database.execute(
                    f"INSERT INTO rows (id, given_id, excerpt, label, ended{side}, input{side}, answer{side}) "
                    "VALUES (?1, ?2, ?3, ?4, 1, ?5, ?6) ON CONFLICT (id) DO UPDATE "
                    f"SET label = coalesce(label, ?4), ended{side} = 1, input{side} = ?5, answer{side} = ?6",
                    (_key(result.id), _stored(result.id), _excerpt(fields), label, codec.digest(fields), answer),
                )
        if lacking and not has_field:
            raise InputError(f"--label: no answer of job {job_id} has {_among('field', self._name, lacking.data)}")
        return labelled or 0

    def add_labels(self, rows: Iterator[InputRow], id_column: str, notes: list[str]) -> None:
        run, strangers, by_place = self._database.execute, 0, 0
        for row in rows:
            label, key = self._label(row.fields), _key(row.id)
            if not (found := run("SELECT excerpt FROM rows WHERE id = ?", (key,)).fetchone()):
                strangers += 1
                continue
            if is_empty(value_at(row.fields, id_column)):
                if label is None:
                    continue
                texts = {_shown(each) for each in (found[0], _excerpt(row.fields))} - {None}
                if len({meaning(text, ()) for text in texts}) > 1:
                    raise InputError(
                        f"{row.origin}: this label has no id, and its text is not that of the job's row {row.id}. "
                        "Give the labels an `id` column, or name theirs with --id."
                    )
                by_place += 1
            run("UPDATE rows SET label = ? WHERE id = ?", (label, key))
        if by_place:
            notes.append(f"Labels with no id were taken to be in the input's order, from its first row: {by_place:,}.")
        if strangers:
            notes.append(f"Labels whose id is that of no ended row are left out: {strangers:,}.")

    def _label(self, fields: Mapping[str, Any]) -> str | None:
        if self._column is None:
            return None
        self._columns = self._columns or dict.fromkeys(fields)
        if isinstance(label := value_at(fields, self._column), bool):
            self._kinds.add(bool)
        return None if is_empty(label) else _stored(label)

    def _count(self, condition: str) -> int:
        return int(self._database.execute(f"SELECT count(*) FROM rows WHERE {condition}").fetchone()[0])

    def score(self, found: Comparison) -> None:
        self._database.create_function(
            "meaning", 1, lambda text: text and _stored(meaning(json.loads(text), self._kinds))
        )
        self._database.execute(
            "UPDATE rows SET truth = meaning(label), said0 = meaning(answer0), said1 = meaning(answer1)"
        )
        paired, found.rows = self._count(self._paired), self._count(self._compared)
        found.unpaired, found.unlabelled = self._count("1") - paired, paired - found.rows
        if not paired:
            where = "in both jobs under one id" if len(self._sides) == 2 else "yet"
            raise InputError(f"No row has ended {where}, so there is nothing to compare.")
        if not found.rows and value_at(self._columns, self._column or "") is ABSENT:
            raise InputError(f"--label: no row has {_among('column', self._column, self._columns)}")
        if not found.rows:
            raise InputError(f"No row has a label in '{self._column}'. Labels from a file go by `id`, or by --id.")
        for side in self._sides if self._column else ():
            found.jobs[side] |= self._scores(f"said{side}", found.rows)
        if len(self._sides) == 2:
            self._pair(found)
        found.examples = [row for _, row in zip(range(_MOST_SHOWN), self.differing(), strict=False)]

    def _scores(self, said: str, total: int) -> dict[str, Any]:
        run, compared = self._database.execute, self._compared
        right = self._count(f"{compared} AND {said} = truth")
        low, high = intervals.share_interval(right, total)
        classes = run(
            f"""SELECT min(shown), sum(is_label), sum(is_answer), sum(is_right) FROM (
                SELECT truth AS class, label AS shown, 1 AS is_label, 0 AS is_answer, {said} IS truth AS is_right
                FROM rows WHERE {compared}
                UNION ALL SELECT {said}, {said.replace("said", "answer")}, 0, 1, 0 FROM rows
                WHERE {compared} AND {said} IS NOT NULL
            ) GROUP BY class ORDER BY 2 DESC, 3 DESC, class LIMIT {_MOST_CLASSES}"""
        )
        confusions = run(
            f"""SELECT min(label), min({said.replace("said", "answer")}), count(*) FROM rows
            WHERE {compared} AND {said} IS NOT truth GROUP BY truth, {said}
            ORDER BY 3 DESC, truth LIMIT {_MOST_SHOWN}"""
        )
        return {
            "accuracy": right / total,
            "low": low,
            "high": high,
            "classes": [
                {
                    "label": _shown(shown),
                    "rows": labels,
                    "precision": hits / answers if answers else None,
                    "recall": hits / labels if labels else None,
                }
                for shown, labels, answers, hits in classes
            ],
            "confusions": [
                {"label": _shown(label), "answer": _shown(answer), "rows": rows} for label, answer, rows in confusions
            ],
        }

    def _pair(self, found: Comparison) -> None:
        found.changed = self._count(f"{self._compared} AND said0 IS NOT said1")
        if unequal := self._count(f"{self._paired} AND input0 != input1"):
            found.notes.append(f"The jobs' inputs differ in {unequal:,} rows of one id, so this may not be fair.")
        if found.unpaired:
            found.notes.append(
                f"The jobs' inputs differ: {found.unpaired:,} rows ended in only one, and are left out of the scores, "
                "but not of the costs."
            )
        if not self._column:
            return
        gained = self._count(f"{self._compared} AND said1 = truth AND said0 IS NOT truth")
        lost = self._count(f"{self._compared} AND said0 = truth AND said1 IS NOT truth")
        low, high = intervals.difference_interval(gained, lost, found.rows)
        found.difference = {"value": (gained - lost) / found.rows, "low": low, "high": high}
        found.verdict = "better" if low > 0 else "worse" if high < 0 else "undecided"
        if found.verdict == "undecided":
            found.rows_to_decide = intervals.rows_to_decide(gained, lost, found.rows)

    def differing(self) -> Iterator[dict[str, Any]]:
        other, names = ("said1", ("first", "second")) if len(self._sides) == 2 else ("truth", ("answer",))
        for row_id, label, excerpt, *answers in self._database.execute(
            f"SELECT given_id, label, excerpt, answer0, answer1 FROM rows "
            f"WHERE {self._compared} AND said0 IS NOT {other} ORDER BY rowid"
        ):
            row = {"id": _shown(row_id), **({"label": _shown(label)} if self._column else {})}
            row |= zip(names, map(_shown, answers), strict=False)
            yield row if (text := _shown(excerpt)) is None else {**row, "text": text}


def _stored(value: Any) -> str:
    return json.dumps(value, default=str)


def _excerpt(fields: Mapping[str, Any]) -> str:
    text = value_at(fields, "text")
    return _stored(text[:_EXCERPT_CHARACTERS] if isinstance(text, str) else None)


def _shown(stored: str | None) -> Any:
    value = _FAILED if stored is None else json.loads(stored)
    return value.strip() if isinstance(value, str) else value


def _key(row_id: Any) -> str:
    """The id 7 of a JSON file is the id "7" of a CSV."""
    return _stored(str(row_id).strip())


def _among(what: str, name: str | None, known: Mapping[str, Any]) -> str:
    return f"the {what} '{name}'.{suggest(name or '', known)} There are: {', '.join(list(known)[:20])}."
