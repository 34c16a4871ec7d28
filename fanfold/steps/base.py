"""What a step is. Each module of this package that ends in `STEP = ...` is one, under the module's name."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from fanfold.core import codec
from fanfold.core.codec import UNDEFINED
from fanfold.core.errors import InputError, RowError
from fanfold.engine.run.assignment import Assignment
from fanfold.engine.run.context import Run
from fanfold.engine.run.maps import StoredOutcomes
from fanfold.engine.run.query import QueryDefaults
from fanfold.steps.fields import find_value
from fanfold.steps.quotes import Quoted
from fanfold.steps.records import Bundle, Record
from fanfold.steps.shape import Shape


class Shown(NamedTuple):
    """How a record differs from an input row, for the prompt."""

    input: Mapping[str, Any] | None
    """The input's own fields, unless a prompt that names no field is not to get them."""
    added: Mapping[str, Any]
    appended: str = ""
    """It follows the prompt, whatever that names."""


class Asker(Protocol):
    """A one-step job or a graph, made ready."""

    quoted: Quoted | None

    def reshape(self, shape: Shape) -> Mapping[str, Any] | None:
        """Say which fields it needs. Gives the schema of its `data`, or None if that may be anything."""

    async def answer(self, run: Run, record: Record, shown: Shown | None) -> dict[str, Any]:
        """Gives `output`, and perhaps `data`, `metadata` and `responseUsage`."""


class Step(ABC):
    def __init__(self, spec: Mapping[str, Any], prepare: Callable[[Mapping[str, Any]], Any]) -> None:
        """`prepare` makes the Asker of a one-step job's spec."""
        self.spec = spec
        self.name: str = spec["name"]
        job = spec.get("job", {})
        attempts = job.get("retry", {}).get("attempts")
        self._defaults = QueryDefaults(None, job.get("model", {}), job.get("query", {}), attempts, {})

    @abstractmethod
    def reshape(self, shape: Shape) -> None:
        """Called once, before any record. Raises InputError."""

    @abstractmethod
    async def apply(self, run: Run, record: Record) -> Sequence[Record]:
        """The records that this one gives, which it leaves unchanged. Raises RowError."""

    def scope(self, run: Run, path: str, accounts: Sequence[int], kept_as: str = "", record: Any = None) -> Run:
        """Its path holds no position or id, so that the cache answers the same request from any job."""
        assignment = Assignment(self.name, accounts, self.spec.get("fallback", ()), kept_as, record)
        return run.assigned(path, assignment, self._defaults)


class Stage:
    """The bundles with which a stage has ended."""

    def __init__(self, run: Run, outcomes: StoredOutcomes) -> None:
        self.outcomes = outcomes
        self._run = run

    async def records(self) -> AsyncIterator[tuple[int, int, Record]]:
        """Failed ones too, each with its bundle's position and its index there. They lack the input's fields."""
        position = 0
        async for outcome in self.outcomes:
            for index, record in enumerate(Bundle.from_data(outcome.value).records if outcome.value else ()):
                yield position, index, record
            position += 1

    async def bundles(self, positions: Sequence[int], *, with_input: bool) -> dict[int, Bundle]:
        unique = sorted(set(positions))
        found = zip(unique, await self.outcomes.at(unique), strict=True)
        bundles = {position: Bundle.from_data(outcome.value) for position, outcome in found if outcome.value}
        wanted = {at: each for at, each in bundles.items() if with_input and each.origin.account >= 0 and each.records}
        documents = [at for at, each in wanted.items() if each.origin.is_document]
        for position, outcome in zip(documents, await self._run.job_rows.at(documents), strict=True):
            wanted.pop(position).with_fields(Bundle.from_data(outcome.value).origin.fields)
        for bundle, stored in zip(wanted.values(), await self._run.job_rows.inputs_at(list(wanted)), strict=True):
            bundle.with_fields(codec.decode(stored)["fields"])
        return bundles


Spread = Callable[[str, Callable[[], Awaitable[Sequence[bytes]]]], Awaitable[StoredOutcomes]]
"""Regroups under a name of the step's choice: each planned group, encoded by the codec, goes to the step's `work`."""


class CrossStep(Step):
    """It looks across records, so it begins when the stage before it has ended."""

    @abstractmethod
    def brief(self, record: Record) -> Any:
        """What a plan needs of a record, worked out where the record is at hand. Raises RowError."""


class Pooled(CrossStep):
    """Its groups are answered first, and `apply` then finds each record's answer."""

    @abstractmethod
    async def gather(self, run: Run, before: Stage, spread: Spread) -> None:
        """In the closing row."""

    @abstractmethod
    async def work(self, run: Run, before: Stage, group: Any) -> Any:
        """On any worker."""


def value_of(record: Record, name: str, absent: Any = None) -> Any:
    try:
        value = record.id if name == "id" else find_value(record.added, name)
        value = find_value(record.fields, name) if value is UNDEFINED else value
    except InputError as error:
        raise RowError(str(error), kind="input") from None
    return absent if value is UNDEFINED else value
