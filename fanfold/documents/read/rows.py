"""A job's rows, from files or from Python: streamed, given ids, and selected."""

from __future__ import annotations

import contextlib
import hashlib
import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import Field

from fanfold.core.errors import InputError
from fanfold.core.options import RowOptions
from fanfold.documents import databases, formats
from fanfold.documents.files import DATABASE, PIPE, InputFile, find_files, identity, root_of
from fanfold.documents.ids import IdFinder, RowId, SeenIds
from fanfold.documents.read.document_files import read_document
from fanfold.documents.read.earlier_results import holds_results
from fanfold.documents.read.json_tables import Record
from fanfold.documents.read.tables import table_records

_TABLE_FORMATS = frozenset((*formats.TABLES.values(), PIPE, DATABASE))
_MOST_NOTES = 20


@dataclass(slots=True)
class InputRow:
    id: RowId
    fields: dict[str, Any]
    origin: str
    """Where to look for it, such as "a.csv, line 7"."""
    is_document: bool = False
    place: int = 0
    """Its position in its table, before any selection."""


class ReadOptions(RowOptions):
    root: Path | None = Field(default=None, strict=False)
    """A folder that holds all the inputs. Ids and messages give paths relative to it."""
    extracts_here: bool = True
    """False if workers will extract the documents, so that this process does not need the libraries."""


@dataclass(slots=True)
class ReadReport:
    notes: list[str] = field(default_factory=list)
    """Sentences for the user. They are complete once the last row has been taken."""
    inputs: list[str] = field(default_factory=list)
    """What `read_rows` was given, from the moment it is called. `check_output` protects these.

    The command adds its job file, which a folder then does not bring in as rows.
    """
    roots: list[str] = field(default_factory=list)
    """The inputs as documents' ids start, from which `{path}` in `--out` is counted."""
    checks: list[Callable[[InputRow], None]] = field(default_factory=list)
    """Each is called with every selected row, and may refuse it. Add them before the first row is taken."""


@dataclass(slots=True)
class _Unread:
    """A document that is not opened unless it is selected."""

    id: str
    origin: str
    file: InputFile
    is_alone: bool


def read_rows(inputs: Sequence[str], options: ReadOptions, report: ReadReport) -> Iterator[InputRow]:
    """The selected rows of files, folders, globs and URLs. Take them all before acting on any: the last may raise."""
    report.inputs.extend(map(databases.without_password, inputs))
    report.roots.extend(root_of(given, options.root) for given in inputs if not databases.is_database(given))
    return _checked(_select(_file_rows(inputs, options, report), options), report.checks)


def _checked(rows: Iterator[InputRow], checks: list[Callable[[InputRow], None]]) -> Iterator[InputRow]:
    for row in rows:
        for check in checks:
            check(row)
        yield row


def python_rows(source: Any, options: ReadOptions) -> Iterator[InputRow]:
    """The selected rows of an iterable of dicts or strings, or of a pandas, Polars or Arrow table."""
    from fanfold.documents.read.python_tables import python_records

    return _select(_identified(python_records(source), IdFinder(options.id_column), ""), options)


def _file_rows(inputs: Sequence[str], options: ReadOptions, report: ReadReport) -> Iterator[InputRow | _Unread]:
    notes = report.notes
    # Such as a job file in JSON, which would pass for a table.
    not_rows = {identity(path) for path in report.inputs if path not in inputs} - {None}
    # A first pass finds a missing file before a long read, and also when --limit would stop short of it.
    unread: Counter[str] = Counter()
    found: Counter[str] = Counter()
    left_out, results = set(), []
    for file in find_files(inputs, options.root, unread):
        if not file.named and file.format == "json" and identity(file.path) in not_rows:
            left_out.add(file)
        elif holds_results(file):
            left_out.add(file)
            results.append(file.name)
        else:
            found[file.format] += 1
    if results:
        listed = ", ".join(results[:5]) + f" and {len(results) - 5:,} more" * (len(results) > 5)
        notes.append(f"Skipped an earlier job's results: {listed}. To read such a file, name it as an input.")
    if unread:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in unread.most_common(8))
        total = unread.total()
        notes.append(f"Skipped {total:,} file{'s' * (total > 1)} of a kind that fanfold does not read: {kinds}.")
    if options.sheet is not None and formats.WORKBOOKS.isdisjoint(found):
        raise InputError("--sheet chooses a sheet of a workbook, and there is none among the inputs.")
    if options.sql is not None and not found[DATABASE]:
        raise InputError("--sql is read from a database, so INPUT must be one, such as sqlite:///shop.db.")
    if options.id_column is not None and found and _TABLE_FORMATS.isdisjoint(found):
        raise InputError("--id chooses a column of a table, and the inputs are documents, whose ids are their paths.")

    finder = IdFinder(options.id_column)
    dropped = 0
    try:
        for file in find_files(inputs, options.root, Counter()):
            if file in left_out:
                continue
            if file.format in _TABLE_FORMATS:
                records = table_records(file, options.encoding or "utf-8", options.sheet, notes, options.sql)
                yield from _identified(records, finder, f"{file.name}#" if found.total() > 1 else "")
                dropped += len(notes[_MOST_NOTES:])
                del notes[_MOST_NOTES:]
            else:
                yield _Unread(file.name, file.name, file, is_alone=file.named and found.total() == 1)
    finally:
        if dropped:
            notes.append(f"Notes on further files are left out: {dropped:,} of them.")
        if finder.empty:
            notes.append(f"Rows with an empty id go by their position instead: {finder.empty:,} of them.")


def _identified(records: Iterable[Record], finder: IdFinder, prefix: str) -> Iterator[InputRow]:
    id_of = finder.id_of
    for position, (fields, origin) in enumerate(records):
        if "$document" in fields:
            raise InputError(f"{origin}: the field name '$document' is reserved. Rename it.")
        row_id = id_of(fields, origin)
        if row_id is None:
            row_id = f"{prefix}{position}" if prefix else position
        yield InputRow(row_id, fields, origin, place=position)


def _select(rows: Iterator[InputRow | _Unread], options: ReadOptions) -> Iterator[InputRow]:
    if options.ids is not None:
        rows = _with_ids(rows, options.ids)
    if options.sample is not None:
        rows = _sampled(rows, options.sample)
    with contextlib.closing(SeenIds()) as seen:
        for row in itertools.islice(rows, options.limit):
            seen.add(row.id, row.origin)
            if isinstance(row, InputRow):
                yield row
            else:
                fields = read_document(
                    row.file, options.encoding, extracts_here=options.extracts_here, is_alone=row.is_alone
                )
                yield InputRow(row.id, fields, row.origin, is_document=True)
        seen.flush()


def _with_ids(rows: Iterator[InputRow | _Unread], ids: Sequence[RowId]) -> Iterator[InputRow | _Unread]:
    wanted = dict.fromkeys(str(row_id).strip() for row_id in ids)
    first = next(rows, None)
    chosen = [row for row in itertools.chain([first], rows) if row and str(row.id).strip() in wanted]
    found = {str(row.id).strip() for row in chosen}
    if missing := [row_id for row_id in wanted if row_id not in found]:
        more = f" and {len(missing) - 5:,} more" if len(missing) > 5 else ""
        example = f" The first row's id is '{first.id}'." if first else ""
        raise InputError(f"--ids: no row has the id {', '.join(map(repr, missing[:5]))}{more}.{example}")
    yield from chosen


def _sampled(rows: Iterator[InputRow | _Unread], size: int) -> Iterator[InputRow | _Unread]:
    """Ranking by a hash of the id makes a larger sample contain a smaller one, whose answers are then cached."""

    def rank(numbered: tuple[int, InputRow | _Unread]) -> bytes:
        return hashlib.blake2b(str(numbered[1].id).encode(), digest_size=8).digest()

    for _, row in sorted(heapq.nsmallest(size, enumerate(rows), key=rank), key=lambda numbered: numbered[0]):
        yield row
