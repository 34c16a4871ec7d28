"""Where results may go. The reduce step's answer is one text, or a line or a file for each group, as its path says."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from fanfold.client.status import JobStatus
from fanfold.core.errors import InputError
from fanfold.core.options import Destination
from fanfold.documents import databases, formats, remote
from fanfold.documents.read.rows import ReadReport
from fanfold.documents.write import FORMATS, patterns
from fanfold.documents.write.output import check_output, is_stream, open_output, write_text


def _is_by_group(path: str) -> bool:
    has_lines = FORMATS.get(formats.extension(path)[0], "json") != "json" or databases.is_database(path)
    has_files = path.endswith(("/", os.sep)) or Path(path).is_dir() or patterns.is_pattern(path)
    return has_lines or has_files


def check_destination(output: Destination, report: ReadReport, *, has_reduce: bool = False) -> None:
    """Refuse a path that cannot be written, or that would overwrite an input or the other output."""
    if output.out is not None:
        if (
            has_reduce
            and output.out.lower().endswith((".md", ".txt"))
            and not (_is_by_group(output.out) or "{" in output.out)
        ):
            raise InputError(
                f"{output.out}: --out holds a line for each record. For the text: --reduce-out {output.out}"
            )
        check_output(output.out, report)
    if output.reduce_out is not None:
        _check_reduced(output.reduce_out, report.inputs, output.out)


def check_group_names(path: str, may_add: Callable[[str], bool]) -> None:
    """After a reduce, a pattern has no input row to take a name from."""
    for name in patterns.PLACEHOLDER.findall(path) if patterns.is_pattern(path) else ():
        if name != "id" and not (name.startswith("row.") and may_add(name.removeprefix("row."))):
            raise InputError(
                f"{path}: after a reduce, records have no {{{name}}}. Use {{id}}, which is the group's value."
            )


def check_without_answers(output: Destination) -> list[str]:
    """For a job whose steps only choose among the rows. Gives notes."""
    advice = "To write the records that are kept, give a table and their columns: --out kept.csv --keep COLUMN"
    if output.out and patterns.is_pattern(output.out):
        raise InputError(f"{output.out}: no step gives an answer, so every file would be empty. {advice}")
    return [] if output.keep else [f"No step adds a field, so a result holds only its id. {advice}"]


def _check_reduced(path: str, inputs: Iterable[str], out: str | None) -> None:
    if is_stream(path):
        return
    shown, others = databases.without_password(path), list(inputs)
    target = Path(shown)
    if set(patterns.PLACEHOLDER.findall(path)) - {"id"}:
        raise InputError(f"{shown}: of the placeholders, --reduce-out takes {{id}}, which is the group's value.")
    if _is_by_group(path):
        try:
            check_output(path, ReadReport(inputs=others))
        except InputError as error:
            raise InputError(str(error).replace("for --out", "for --reduce-out")) from None
        others = []
    elif remote.is_url(path):
        remote.check_writable(path)
    elif not os.access(target if target.exists() else target.parent, os.W_OK):
        raise InputError(f"{shown}: cannot write there. Choose a file in a folder that exists for --reduce-out.")
    for other in map(databases.without_password, filter(None, [out, *others])):
        if target.resolve().is_relative_to(Path(other).resolve()):
            raise InputError(f"{shown}: this is {other}, or lies within it. Choose another path for --reduce-out.")
    if out and Path(out).resolve().is_relative_to(target.resolve()):
        raise InputError(f"{shown}: --out lies within it. Choose another path for --reduce-out.")


def write_reduced(status: JobStatus, path: str) -> list[str]:
    """Gives notes."""
    if not _is_by_group(path):
        as_data = path.lower().endswith(".json") and status.data is not None
        write_text(path, json.dumps(status.data, ensure_ascii=False, indent=2) if as_data else status.output or "")
        return []
    with open_output(path) as output:
        for line in _lines(status):
            output.write(line)
    return output.notes


def _lines(status: JobStatus) -> Iterator[dict[str, Any]]:
    if "groups" not in status.metadata:
        yield {"id": "all", "status": "ok", "output": status.output, "data": status.data}
        return
    for group, answer in status.data.items():
        is_text = isinstance(answer, str)
        text = answer if is_text else json.dumps(answer, ensure_ascii=False)
        yield {"id": group or "(none)", "status": "ok", "output": text, **({} if is_text else {"data": answer})}
