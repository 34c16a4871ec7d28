"""What a job would make of its input, before anything is paid for."""

from __future__ import annotations

from dataclasses import dataclass, field

from fanfold.client.deployment import Deployment
from fanfold.client.draft import Draft
from fanfold.client.estimate import Estimate, estimate
from fanfold.client.rehearsal import Sent, for_one_row, rehearse
from fanfold.core.errors import InputError, SheetNeeded
from fanfold.documents.read.rows import InputRow

_FIRST_ROWS = 5


@dataclass
class Preview:
    rows: list[InputRow] = field(default_factory=list)
    """The first few."""
    sent: list[Sent] = field(default_factory=list)
    """For the first row, the first query of each step."""
    estimate: Estimate | None = None
    notes: list[str] = field(default_factory=list)
    problem: str | None = None
    """Why the job would be refused. What was read before that is still given, since it helps to choose options."""
    sheets: list[str] = field(default_factory=list)
    """A workbook's, if the problem is that one must be chosen."""


async def preview(client: Deployment, draft: Draft) -> Preview:
    if draft.options.sample is not None:
        raise InputError("A preview sends nothing, so it takes no `sample`. Use `limit`.")
    found, limit = Preview(), min(draft.options.limit or _FIRST_ROWS, _FIRST_ROWS)
    try:
        await draft.reader(lambda: found.rows.extend(draft.again(limit=limit).rows or ()))
        found.notes = await draft.reader(lambda: draft.check_models({}) + draft.check_providers())
        found.estimate = await estimate(client, draft)
        alone = await draft.reader(lambda: draft.again(limit=1))
        if first := await alone.read_through():
            rehearsal = await rehearse(for_one_row(alone.plan), [first], client.settings)
            by_step: dict[str, Sent] = {}
            for sent in rehearsal.sent:
                by_step.setdefault(sent.step, sent)
            found.sent = list(by_step.values())
    except InputError as error:
        found.problem, found.sheets = str(error), error.titles if isinstance(error, SheetNeeded) else []
    return found
