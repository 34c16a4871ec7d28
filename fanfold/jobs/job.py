"""A job file or graph after loading: checked, resolved and ready to submit."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fanfold.documents.read.rows import InputRow
    from fanfold.drivers.base import Driver

DEFAULT_ATTEMPTS = 6


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    spec: dict[str, Any]
    """The resolved data, which is stored and fingerprinted. It holds no key and names no path."""
    name: str
    workflow: str
    models: Mapping[str, str]
    """The driver set, as {role: model name}."""
    model_names: tuple[str, ...]
    """Every model that the job can use, as far as that is known before it runs."""
    check_row: Callable[[InputRow | None], None]
    """Raises InputError for a row that the job cannot use. None stands for a job with no input."""
    mermaid: Callable[[], str]
    """Draws the job as a Mermaid flowchart."""
    query: Mapping[str, Any] = field(default_factory=dict)
    """The options that lie under every query's own."""
    attempts: int = DEFAULT_ATTEMPTS
    live_drivers: Mapping[str, Driver] = field(default_factory=dict)
    """Drivers by name for a graph's own base URLs. Embedded only, and never stored."""
    may_add: Callable[[str], bool] = lambda _: True
    """Whether the answers can have a field of this name."""
    unsent: Callable[[InputRow], list[str]] = lambda _: []
    """The columns that the model is not shown, though the prompt has not chosen among them."""
    compared: Callable[[Any, Mapping[str, Any]], Any] | None = None
    """Of a row's id and fields, what makes a difference to its first request. None if that cannot be told."""
    notes: tuple[str, ...] = ()
    """Sentences for the user."""
    has_reduce: bool = False
    """It ends in a reduce, whose answer is the job's own."""
    has_stages: bool = False
    """A step looks across records."""
    adds_fields: bool = True
    """False if its steps only choose among the rows, so that a result has no answer."""
    is_one_a_row: bool = True
    """Each row that does not fail gives one result."""
    has_input_at_end: bool = True
    """Its results still belong to input rows, which after a reduce step they do not."""
    conclude_rows: Callable[[], list[str]] = list
    """Called once every row is checked. Gives notes, or raises InputError."""
    included: tuple[str, ...] = ()
    """The files that the job file names, which no output may overwrite."""
