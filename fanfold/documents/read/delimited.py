"""Records from CSV and TSV."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import itertools
import re
from collections.abc import Iterable, Iterator
from types import ModuleType

from fanfold.core.errors import InputError
from fanfold.documents import limits
from fanfold.documents.read import grids
from fanfold.documents.read.headers import Line, find_header, has_usual_name, width
from fanfold.documents.read.json_tables import Record
from fanfold.documents.read.streams import too_long

_SEPARATORS = "\t,;|"
_SEPARATOR_LINE = re.compile(r'"?sep=([^"\n])"?[,;\t]*\s*', re.IGNORECASE)
_LINES_TO_SAMPLE = 500


@functools.cache
def _csv() -> ModuleType:
    """A private instance of the standard parser, whose limit on a cell's size is otherwise the whole process's."""
    spec = importlib.util.find_spec("_csv")
    assert spec
    assert spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(limits.ROW_CHARACTERS + 1)
    return module


def delimited_records(lines: Iterator[str], name: str, usual: str, notes: list[str]) -> Iterator[Record]:
    """`usual` is the separator that the file's extension suggests."""
    sample, size = [], 0
    for line in itertools.islice(lines, _LINES_TO_SAMPLE):
        sample.append(line)
        if len(line) > limits.ROW_CHARACTERS:
            raise too_long(f"{name}, line {len(sample)}")
        if (size := size + len(line)) > limits.MEGABYTE and len(sample) > 1:
            break
    if sample and (declared := _SEPARATOR_LINE.fullmatch(sample[0])):
        separator, sample[0] = declared[1], "\n"
    else:
        separator = _find_separator(sample, name, usual)
    parsed = _parse(itertools.chain(sample, lines), name, separator)
    yield from grids.grid_records(parsed, f"{name}, line", notes, separator)


def _parse(lines: Iterable[str], name: str, separator: str) -> Iterator[Line]:
    start, size = 1, 0

    def measured() -> Iterator[str]:
        nonlocal size
        for line in lines:
            if (size := size + len(line)) > limits.ROW_CHARACTERS:
                raise too_long(f"{name}, line {start}", "Look for a double quote that is never closed.")
            yield line

    reader = _csv().reader(measured(), delimiter=separator, strict=True, skipinitialspace=separator != " ")
    try:
        for cells in reader:
            yield start, list(map(grids.tidy, cells))
            start, size = reader.line_num + 1, 0
    except _csv().Error as error:
        fault = "is missing" if "end of data" in str(error) else f"has text after it, on line {reader.line_num}"
        raise InputError(
            f"{name}, line {start}: a value opens with a double quote, and the closing quote "
            f"{fault}. "
            'Put the whole value in double quotes, and double each quote inside it: "a ""b"" c".'
        ) from error


def _find_separator(sample: list[str], name: str, usual: str) -> str:
    """The one that splits the header, and every sampled row alike."""
    headers, header_lines, fitting = {}, {}, []
    for separator in _SEPARATORS:
        lines = []
        # The sample may end inside a quoted value. A real fault is reported when the file is read.
        with contextlib.suppress(InputError):
            for line in itertools.islice(_parse(sample, name, separator), grids.LINES_TO_INSPECT):
                if not grids.is_blank(line[1]):
                    lines.append(line)
        if not lines:
            continue
        del lines[: find_header(lines)]
        header, *rows = (cells for _, cells in lines)
        if len(header) > 1:
            headers[separator], header_lines[separator] = header, lines[0][0]
            if all(width(row) <= width(header) <= len(row) for row in rows):
                fitting.append(separator)
    # A header that names `id` or `text` outweighs a fit: the rows that do not fit are then the ones to report.
    likely = [separator for separator, header in headers.items() if has_usual_name(header)]
    choices = [separator for separator in likely if separator in fitting] or likely or fitting
    # Under a wrong separator the real header looks like a title.
    choices = [choice for choice in choices if header_lines[choice] == min(map(header_lines.__getitem__, choices))]
    if len(choices) > 1 and "\t" not in choices:
        raise InputError(
            f"{name}: both {choices[0]!r} and {choices[1]!r} could be what separates the columns. "
            f"Add a first line that says which, such as: sep={choices[1]}"
        )
    return choices[0] if choices else max(headers, key=lambda separator: len(headers[separator]), default=usual)
