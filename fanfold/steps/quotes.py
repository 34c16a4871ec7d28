"""Placing an answer's quotes in its record's text, and keeping them with the fields that hold them."""

from __future__ import annotations

import bisect
import copy
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import orjson

from fanfold.engine.run.context import Run
from fanfold.prompts.elements import as_text
from fanfold.prompts.quote_fields import Path, quotes_in, spelled
from fanfold.steps.fields import find_key
from fanfold.steps.records import Record
from fanfold.store.interface import Store
from fanfold.store.types import Count
from fanfold.workflows.concat import READ_FROM
from fanfold.workflows.quoting import off_the_loop, texts_in

Quote = dict[str, Any]

_QUOTES = "$quotes"
_MATCHES = ("exact", "close", "missing")


class Quoted(NamedTuple):
    """The form of a step's answers, if they have quotes."""

    schema: Mapping[str, Any]
    separator: str | None = None
    """If `data` is a list with an answer for each chunk, what joins them in `output`. The schema is that of one."""


def _sources(record: Record) -> list[tuple[str | None, str]]:
    """The input's `text`. A record that has none is quoted from any of its fields, which is then named."""
    fields = record.origin.fields or record.shown
    if (key := find_key(fields, "text")) is not None:
        return [(None, as_text(fields[key]))]
    return [(spelled(path), text) for path, text in texts_in(fields) if path != ("id",)]


def _replaced(data: Any, path: Path, words: str) -> Any:
    if not path:
        return words
    data[path[0]] = _replaced(data[path[0]], path[1:], words)
    return data


def _placed(quoted: Quoted, record: Record, result: Mapping[str, Any]) -> dict[str, Any]:
    from fanfold.documents.passages import Finder

    data, metadata = copy.deepcopy(result["data"]), dict(result.get("metadata", {}))
    read_from = metadata.pop(READ_FROM, None)
    if quoted.separator is None:
        said = quotes_in(quoted.schema, data)
    else:
        said = [((at, *path), words) for at, one in enumerate(data) for path, words in quotes_in(quoted.schema, one)]
    quotes: list[Quote] = [
        {"path": spelled(path), "match": "missing", "start": None, "end": None, "page": None} for path, _ in said
    ]
    pages = (record.origin.fields or {}).get("pages") if record.origin.is_document else None
    for field, text in _sources(record):
        left = [(quote, *each) for quote, each in zip(quotes, said, strict=True) if quote["match"] == "missing"]
        if not left:
            break
        finder = Finder(text, [words for _, _, words in left])
        for quote, path, words in left:
            if found := finder.find(words, read_from[path[0]] if read_from else None):
                quote |= found._asdict() | ({"field": field} if field else {})
                quote["page"] = bisect.bisect_right(pages or (), found.start) or None
                data = _replaced(data, path, text[found.start : found.end])
    placed = {**result, "data": data, "quotes": quotes} | ({"metadata": metadata} if "metadata" in result else {})
    if data != result["data"]:
        answers = [data] if quoted.separator is None else data
        shown = (each if isinstance(each, str) else orjson.dumps(each).decode() for each in answers)
        placed["output"] = (quoted.separator or "").join(shown)
    return placed


async def place_quotes(run: Run, quoted: Quoted | None, record: Record, result: Mapping[str, Any]) -> Mapping[str, Any]:
    """The result with `quotes`, and with the source's own words for each that is found."""
    if quoted is None or result.get("data") is None:
        return result
    return await off_the_loop(run, lambda: _placed(quoted, record, result))


def under(name: str, quotes: Iterable[Quote]) -> list[Quote]:
    """Of a value that has become the field, or the element, `name`."""
    return [
        quote | {"path": name + ("." if quote["path"][:1] not in ("", "[") else "") + quote["path"]} for quote in quotes
    ]


def apart_from(names: Iterable[str], quotes: Sequence[Quote]) -> list[Quote]:
    """Without those in these fields, which have gone or been replaced."""
    starts = tuple(name + mark for name in names for mark in ".[") if quotes else ()
    return [quote for quote in quotes if not f"{quote['path']}.".startswith(starts)]


def by_element(name: str, quotes: Iterable[Quote]) -> dict[int, list[Quote]]:
    """Those in the list `name`, with their paths from the element on."""
    found: dict[int, list[Quote]] = {}
    for quote in quotes:
        if start := re.match(rf"{re.escape(name)}\[(\d+)\]\.?", quote["path"]):
            found.setdefault(int(start[1]), []).append(quote | {"path": quote["path"][start.end() :]})
    return found


def counted(quotes: Sequence[Quote]) -> list[Count]:
    return [Count(_QUOTES, [sum(quote["match"] == match for quote in quotes) for match in _MATCHES])] if quotes else []


async def count_quotes(store: Store, job_id: str) -> dict[str, int]:
    """By their match. Empty if the job has none."""
    numbers = (await store.progress(job_id))[_QUOTES]
    return dict(zip(_MATCHES, numbers, strict=False)) if any(numbers) else {}
