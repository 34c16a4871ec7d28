"""Reading a row's document as a step of its job, and counting what the job's documents left unread."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any

from fanfold.core import codec
from fanfold.documents.parse.extract import extract
from fanfold.engine.run.context import Run
from fanfold.store.interface import Store

_TABLE = "unread"


async def read_document(
    run: Run, step: str, fields: Mapping[str, Any], options: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields that are for the workflow, and the keys that are for the row's result."""
    read = partial(extract, fields, page_images=options.get("pageImages", False), ocr=options.get("ocr", False))
    extracted = dict(await run.step(step, read, harmless=True))
    if not (unread := extracted.pop("unread", None)):
        return extracted, {}
    # Under the row's number, so that a row which runs again is counted once.
    kinds = Counter(part["what"].partition(":")[0] for part in unread)
    await run.job.store.put_record(_TABLE, str(run.row_number), codec.encode(dict(kinds)), job=run.job.id)
    return extracted, {"unread": unread}


async def count_unread(store: Store, job_id: str) -> dict[str, Any]:
    """`rows`, and `parts` by their kind, commonest first. Empty if everything was read."""
    rows = {row: codec.decode(kinds) async for row, kinds in store.scan_records(_TABLE, job=job_id)}
    parts: Counter[str] = Counter()
    for kinds in rows.values():
        parts.update(kinds)
    return (
        {"rows": len(rows), "parts": dict(sorted(parts.items(), key=lambda each: (-each[1], each[0])))} if rows else {}
    )
