"""Merging many answers into one, as a tree when they do not fit one prompt. `combine` and `reduce` both use it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fanfold.core.errors import RowError
from fanfold.core.usage import estimate_tokens
from fanfold.prompts.elements import Element
from fanfold.prompts.modules import Context
from fanfold.workflows.parallel import Question
from fanfold.workflows.setup import Setup

if TYPE_CHECKING:
    from fanfold.engine.run.context import Run
    from fanfold.engine.run.query import Answer

_HEADING_TOKENS = 3


def note(content: str, label: Any) -> Element:
    return {"label": str(label), "content": content}


def note_tokens(each: Element) -> int:
    return estimate_tokens(each["content"]) + estimate_tokens(each["label"]) + _HEADING_TOKENS


def _portions(notes: Sequence[Element], fit: int) -> list[list[Element]]:
    """Each but the last has two notes or more, however large they are, so every level is smaller than the one below."""
    portions: list[list[Element]] = [[]]
    used = 0
    for each in notes:
        size = note_tokens(each)
        if len(portions[-1]) >= 2 and used + size > fit:
            portions.append([])
            used = 0
        portions[-1].append(each)
        used += size
    return portions


async def merge_tree(
    run: Run, setup: Setup[Any], context: Context, notes: Sequence[Element], *, is_final: bool, missing_rows: int = 0
) -> Answer:
    """Keeps the notes' order. Unless the answer `is_final`, it is for merging with others, and may have nulls."""
    question = Question(setup, context, partial=True)
    level = 0
    while len(portions := _portions(notes, setup.merge_tokens)) > 1:
        level += 1
        left_over = portions.pop() if len(portions[-1]) == 1 else []
        steps = [{"$merge": {"notes": portion, "isFinal": False}} for portion in portions]
        notes = []
        for position, said in enumerate(await question.ask_each(run, steps, f"level {level}"), 1):
            if isinstance(said, RowError):
                raise said.inside(f"level {level}, merge {position} of {len(steps)}")
            notes.append(note(said.output, f"part {position}"))
        notes += left_over
    last = {"$merge": {"notes": notes, "isFinal": is_final, "missingRows": missing_rows}}
    return await Question(setup, context, partial=not is_final).answer(run, last, "merge")
