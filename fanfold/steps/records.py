"""Records, and the outcome in which a row or a group holds its records."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from fanfold.core.errors import RowError

EMBEDDING = "embedding"


class Origin(NamedTuple):
    """What the records of one row or group have in common."""

    account: int
    """The tally that their queries are billed to."""
    fields: dict[str, Any] | None = None
    """The input row's, with a document's text read. None after a reduce, and in a job with no input."""
    is_document: bool = False


@dataclass(slots=True)
class Record:
    id: Any
    origin: Origin
    added: dict[str, Any] = field(default_factory=dict)
    place: tuple[int, ...] = ()
    """Its index in each list that it was exploded from, which orders the records of one row."""
    line: dict[str, Any] = field(default_factory=dict)
    """What its result line says of the last answer: `output`, `model` and so on."""
    failure: tuple[str, RowError] | None = None
    """With the name of its step."""
    brief: Any = None
    """What the next step that looks across records plans by."""
    placed: Sequence[dict[str, Any]] = ()
    """The quotes of the step that has just given it, for counting. It is not stored."""

    @property
    def fields(self) -> dict[str, Any]:
        """As templates name them."""
        return {**(self.origin.fields or {}), **self.added, "id": self.id}

    def fields_for(self, added: Mapping[str, Any] | None) -> dict[str, Any] | None:
        """With no `added`, the input row just as a job without steps has it."""
        return self.origin.fields if added is None else {**(self.origin.fields or {}), **added, "id": self.id}

    @property
    def shown(self) -> dict[str, Any]:
        """The added fields that a model may see."""
        return {name: value for name, value in self.added.items() if name != EMBEDDING or not isinstance(value, list)}

    def adding(self, fields: Mapping[str, Any], **line: Any) -> Record:
        return Record(self.id, self.origin, {**self.added, **fields}, self.place, {**self.line, **line})

    def failing(self, step: str, error: RowError) -> Record:
        return replace(self, failure=(step, error))

    def to_data(self) -> list[Any]:
        failure = self.failure and [self.failure[0], self.failure[1].to_json()]
        return [self.id, self.added, self.place, self.line, failure, self.brief]

    @staticmethod
    def from_data(data: list[Any], origin: Origin) -> Record:
        record_id, added, place, line, failure, brief = data
        failure = failure and (failure[0], RowError.from_json(failure[1]))
        return Record(record_id, origin, added, tuple(place), line, failure, brief)


@dataclass(slots=True)
class Bundle:
    """The records that came of one row or group, at the end of a stage."""

    origin: Origin
    records: list[Record]
    """In order, with those that have failed at any step since the row or group began."""
    earlier: dict[str, list[Record]] = field(default_factory=dict)
    """What each of the stage's steps gave, but the last."""
    unread: list[dict[str, Any]] = field(default_factory=list)

    def to_data(self, *, with_fields: bool) -> dict[str, Any]:
        """A document's text is stored if later stages need it, since reading it again may take minutes."""
        origin = self.origin if with_fields and self.origin.is_document else self.origin._replace(fields=None)
        earlier = {step: [record.to_data() for record in records] for step, records in self.earlier.items()}
        return {"records": [origin, [record.to_data() for record in self.records], earlier, self.unread]}

    @staticmethod
    def from_data(data: Mapping[str, Any], *, with_earlier: bool = False) -> Bundle:
        saved, records, earlier, unread = data["records"]
        origin = Origin(*saved)
        bundle = Bundle(origin, [Record.from_data(each, origin) for each in records], {}, unread)
        if with_earlier:
            bundle.earlier = {step: [Record.from_data(each, origin) for each in earlier[step]] for step in earlier}
        return bundle

    def with_fields(self, fields: dict[str, Any] | None) -> None:
        self.origin = self.origin._replace(fields=fields)
        for record in self.records:
            record.origin = self.origin
