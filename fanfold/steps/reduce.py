"""`reduce`: merges all records, or each group, into new ones."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fanfold.core import codec
from fanfold.core.errors import InputError, RowError
from fanfold.core.values import to_json_value
from fanfold.engine.run import registry
from fanfold.engine.run.context import Run
from fanfold.prompts.elements import Element, as_text
from fanfold.steps.base import CrossStep, Stage, value_of
from fanfold.steps.records import Origin, Record
from fanfold.steps.shape import Shape
from fanfold.workflows.job_setup import job_setup
from fanfold.workflows.merging import note, note_tokens
from fanfold.workflows.reduce import NO_GROUP, merge_leaves
from fanfold.workflows.setup import Setup

MOST_GROUPS = 100_000
_NODE = "fanfold.steps.reduce"


def group_name(brief: Sequence[Any]) -> str:
    """Of a record on its way into a reduce."""
    return as_text(brief[0]).strip() or NO_GROUP


def group_account(step: str, name: str) -> int:
    """It is below the closing row's, and the same in every generation."""
    return -2 - int(codec.digest([step, name])[:12], 16)


@dataclass(slots=True)
class _Group:
    value: Any
    leaves: list[array[int]] = field(default_factory=list)
    """Each holds the records that fit one prompt, as a position and an index in turn."""
    used: int = 0


@dataclass(frozen=True, slots=True)
class _Notes:
    setup: Setup[Any]
    first: int
    """Of the stage before."""
    workflow = _NODE

    def to_json(self) -> Any:
        assert self.setup.origin
        return [self.setup.origin[0], self.first]

    async def read(self, run: Run, leaf: bytes) -> list[Element]:
        members = array("i", leaf)
        bundles = await Stage(run, run.outcomes_from(self.first)).bundles(members[::2], with_input=False)
        records = (bundles[at].records[index] for at, index in zip(members[::2], members[1::2], strict=True))
        return [note(record.brief[1], record.id) for record in records]

    def place(self, leaves: Sequence[Any], number: int) -> str:
        # Not by position, which changes for a group that is the same.
        return f"part {number}"


class Reduce(CrossStep):
    def __init__(self, spec: Mapping[str, Any], prepare: Callable[[Mapping[str, Any]], Any]) -> None:
        super().__init__(spec, prepare)
        self._setup = job_setup(spec["job"], "reduce")
        self.by: str | None = spec["job"]["reduce"].get("by")

    def reshape(self, shape: Shape) -> None:
        group = {self.by: shape.need(self.by)} if self.by else {}
        if self.by == "id" and shape.has_input and not shape.shows_input:
            shape.warn(
                "makes a group of each element, since `explode` gives each an id of its own. Name another field."
            )
        for name in self.spec.get("fields", ()):
            if shape.need(name).get("items") == {"type": "number"} and name.strip().casefold() == "embedding":
                raise InputError("reduce.fields: an embedding is never sent to a model.")
        schema = self._setup.prompt().fixed_schema
        self._setup.expectation(schema)
        shape.added, shape.is_open = {}, False
        shape.has_input = shape.shows_input = shape.is_one_a_row = False
        shape.add_answer(schema or (None if self._setup.has_format else {"type": "string"}), self.name)
        shape.added = group | shape.added | group

    def group_of(self, record: Record) -> Any:
        """None if it is not known, as for a record that failed before the step which gives it."""
        if self.by is None:
            return ""
        if (value := value_of(record, self.by, codec.UNDEFINED)) is codec.UNDEFINED:
            return None if record.failure else ""
        value = to_json_value(value)
        return "" if value is None else value

    def brief(self, record: Record) -> list[Any]:
        origin = record.origin
        if names := self.spec.get("fields"):
            fields = {name: value_of(record, name) for name in names}
        elif not (fields := record.shown):
            given = origin.fields or {}
            fields = {key: given[key] for key in (["text"] if origin.is_document else given) if key != "id"}
        return [self.group_of(record), as_text(next(iter(fields.values())) if len(fields) == 1 else fields)]

    async def plan(self, before: Stage) -> list[bytes]:
        """The groups, in the order in which they first appear."""
        groups: dict[str, _Group] = {}
        missing: dict[str, int] = {}
        async for position, index, record in before.records():
            if record.failure:
                if record.brief is not None:
                    name = group_name(record.brief)
                    missing[name] = missing.get(name, 0) + 1
                continue
            value, text = record.brief
            name, size = group_name(record.brief), note_tokens(note(text, record.id))
            if (group := groups.get(name)) is None:
                if len(groups) == MOST_GROUPS:
                    raise RowError(f"`by` gives more than {MOST_GROUPS:,} groups, which is the limit.", kind="limit")
                group = groups[name] = _Group(None if name == NO_GROUP else name if isinstance(value, str) else value)
            if not group.leaves or group.used + size > self._setup.merge_tokens:
                group.leaves.append(array("i"))
                group.used = 0
            group.leaves[-1].extend((position, index))
            group.used += size
        return [
            codec.encode([name, group.value, [leaf.tobytes() for leaf in group.leaves], missing.get(name, 0)])
            for name, group in groups.items()
        ]

    def record_for(self, group: list[Any], first: int) -> Record:
        """The new record of a planned group, which `apply` gives its answer."""
        name, value, leaves, missing = group
        node = {
            "leaves": leaves,
            "context": {"group": name} if self.by else {},
            "isFinal": True,
            "missingRows": missing,
        }
        node["context"] |= {"ownsMissingRows": True}
        origin = Origin(group_account(self.name, name))
        return Record(name if self.by else "all", origin, {self.by: value} if self.by else {}, brief=[node, first])

    async def apply(self, run: Run, record: Record) -> Sequence[Record]:
        node, first = record.brief
        merged = await merge_leaves(run, node, _Notes(self._setup, first))
        data = codec.decode(codec.encode(merged["output"] if merged["data"] is None else merged["data"]))
        added = data if isinstance(data, dict) else {self.name: data}
        return [record.adding(added | record.added, output=merged["output"], model=run.model)]


registry.register(_NODE, merge_leaves, lambda saved: _Notes(job_setup(saved[0], "reduce"), saved[1]))
STEP = Reduce
