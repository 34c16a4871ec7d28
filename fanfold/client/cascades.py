"""What a job's status says of a step with `cascade`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fanfold.core.usage import to_dollars
from fanfold.store.types import Tally

_RARE = 0.05
_MOST_NAMED = 5


def cascade_report(saved: Mapping[str, Any], own: Tally, drafts: Tally) -> dict[str, Any]:
    """From what the step saved when its test was over, and the bills of its own model and of the cheap one."""
    records, standing, sample = saved["records"], saved["standingRecords"], saved.get("sample", [])
    classes, rare = [], []
    for at, choices in enumerate(saved["choices"] if "source" in saved else ()):
        for field, word, drafted in choices:
            theirs = [draft[at] for draft, checked in sample if checked[at] == word]
            classes.append(
                {"field": field or None, "class": word, "sampled": len(theirs), "agreed": theirs.count(word)}
            )
            overstated = (sum(draft[at] == word for draft, _ in sample) - len(theirs)) / (len(sample) or 1)
            share = drafted / records - overstated
            if share < max(_RARE, 1 - saved["agreement"]) and (word != "null" or drafted or theirs):
                rare.append(class_name(classes[-1]))
    warnings = []
    if "source" not in saved:
        warnings.append(
            f"{saved['queries']:,} queries are too few to prove anything, so the step's own model answers them all. "
            f"This promise needs {saved['fewest']:,}."
        )
    elif failed := records - sum(drafted for _, _, drafted in saved["choices"][0]):
        warnings.append(f"{saved['model']} gave no valid answer for {failed:,} of {records:,} records.")
    if rare and standing:
        named = ", ".join(rare[:_MOST_NAMED]) + ", ..." * (len(rare) > _MOST_NAMED)
        warnings.append(
            f"Warning: few records are {named}. Agreement says little of how many of those are found: "
            "all could be missed with the promise kept. To find them, raise `agreement` or leave out `cascade`."
        )
    return {
        "model": saved["model"],
        "agreement": saved["agreement"],
        "confidence": saved["confidence"],
        "confidenceFrom": saved.get("source"),
        "records": records,
        "answered": {"cheap": standing, "own": records - standing},
        "sampled": len(sample),
        "agreed": sum(draft == checked for draft, checked in sample),
        "classes": classes,
        "saved": _saved(saved, own, drafts),
        "warnings": warnings,
    }


def class_name(entry: Mapping[str, Any]) -> str:
    return f"`{entry['field']}: {entry['class']}`" if entry["field"] else f"`{entry['class']}`"


def _saved(saved: Mapping[str, Any], own: Tally, drafts: Tally) -> float | None:
    """The queries that the own model was spared, at its mean cost so far, less the drafts. None if that is unknown."""
    spared = saved["standingQueries"]
    paid = min(own.attempts, saved["queries"] - spared - own.cache_hits)
    if own.unpriced or drafts.unpriced or (spared and paid <= 0):
        return None
    return to_dollars((spared and spared * own.cost // paid) - drafts.cost)
