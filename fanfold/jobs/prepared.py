"""A job's spec, made ready once in each process, and how one row goes through it."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any

from fanfold.core import codec
from fanfold.core.errors import InputError, MissingPlugin, RowError
from fanfold.core.results import WorkflowResult
from fanfold.core.usage import estimate_tokens
from fanfold.core.values import to_json_value
from fanfold.documents.parse.extract import needs_extraction
from fanfold.jobs.row_context import RowContexts
from fanfold.prompts.elements import as_text
from fanfold.steps.base import Shown
from fanfold.steps.fields import find_key, no_such_field
from fanfold.steps.quotes import Quoted
from fanfold.steps.records import Record
from fanfold.steps.shape import Shape
from fanfold.workflows.base import BUILT_IN, built_in
from fanfold.workflows.job_setup import job_setup
from fanfold.workflows.setup import Setup
from fanfold.workflows.user import as_result, user_workflows

if TYPE_CHECKING:
    from fanfold.documents.read.rows import InputRow
    from fanfold.engine.run.context import Run


def stored_result(result: WorkflowResult) -> dict[str, Any]:
    stored: dict[str, Any] = {"output": result.output}
    if result.data is not None:
        stored["data"] = result.data
    if result.response_usage:
        stored["responseUsage"] = result.response_usage.to_json()
    if result.metadata:
        stored["metadata"] = result.metadata
    return stored


class PreparedJob(ABC):
    def __init__(self, spec: Mapping[str, Any]) -> None:
        self.spec = spec
        self.setups: list[Setup[Any]] = []
        self.quoted: Quoted | None = None
        self.compared: Callable[[Any, Mapping[str, Any]], Any] | None = None
        self._by: str | None = spec.get("reduce", {}).get("by")

    def to_json(self) -> Mapping[str, Any]:
        return self.spec

    @abstractmethod
    def _check(self, row_id: Any, fields: dict[str, Any] | None, *, is_document: bool) -> None: ...

    @abstractmethod
    def _run(self, run: Run, record: Record, shown: Shown | None) -> Awaitable[WorkflowResult]: ...

    def reshape(self, shape: Shape) -> Mapping[str, Any] | None:
        return None

    def data_may_have(self, name: str) -> bool:
        if self.spec["workflow"] == "concat" and "combine" not in self.spec:
            return False  # Its data is a list.
        output = self.spec.get("output")
        if output is None:
            return self.spec["workflow"] not in BUILT_IN or any(
                setup.has_format or "schema" in setup.module for setup in self.setups
            )
        properties = output.get("schema", {}).get("properties")
        return find_key(properties, name) is not None if properties else not output.get("many")

    def unsent(self, row: InputRow) -> list[str]:
        return []

    def check_row(self, row: InputRow | None) -> None:
        if row is None:
            if self._by:
                raise InputError("reduce.by needs rows to group, and the job was given no input.")
            self._check(0, None, is_document=False)
            return
        is_document = needs_extraction(row.fields)
        try:
            # A document's text is not read until its row runs.
            fields = {"id": row.id, "text": "", "pages": []} if is_document else row.fields
            self._check(row.id, fields, is_document=is_document)
            if self._by and find_key({"id": row.id, **fields}, self._by) is None and not self.data_may_have(self._by):
                raise InputError(f"reduce.by: {no_such_field(fields, self._by)}")
        except InputError as error:
            raise InputError(f"{row.origin}: {error}") from None

    async def answer(self, run: Run, record: Record, shown: Shown | None) -> dict[str, Any]:
        try:
            return stored_result(await self._run(run, record, shown))
        except InputError as error:
            raise RowError(str(error), kind="input") from error

    @staticmethod
    def group(by: str, fields: Mapping[str, Any], data: Any) -> str:
        """Rows with no value make a group too: their answers are paid for, and must not vanish."""
        if hasattr(data, "model_dump"):
            data = data.model_dump(mode="json")
        for holder in (fields, data):
            if isinstance(holder, Mapping) and (key := find_key(holder, by)) is not None:
                return as_text(to_json_value(holder[key])).strip()
        return ""


class _BuiltInJob(PreparedJob):
    def __init__(self, spec: Mapping[str, Any]) -> None:
        super().__init__(spec)
        self._workflow = built_in(spec["workflow"])
        setup = job_setup(spec)
        self._contexts = RowContexts(spec, self._workflow, setup)
        self.setup = dataclasses.replace(setup, module=self._contexts.module)
        self.setups.append(self.setup)
        if (last := setup.combine or self.setup).has_quotes:
            is_for_each_chunk = spec["workflow"] == "concat" and not (setup.combine or setup.many)
            self.quoted = Quoted(last.prompt().fixed_schema, setup.options.separator if is_for_each_chunk else None)
        self.compared = self._contexts.compared

    def _check(self, row_id: Any, fields: dict[str, Any] | None, *, is_document: bool) -> None:
        self._contexts.check(row_id, fields, is_document=is_document)

    def unsent(self, row: InputRow) -> list[str]:
        return [] if row.is_document else self._contexts.unsent(row.fields)

    def reshape(self, shape: Shape) -> Mapping[str, Any] | None:
        self._contexts.reshape(shape)
        schema, setup = self.setup.prompt().fixed_schema, self.setup
        if self.spec["workflow"] == "concat" and not (setup.combine or setup.many) and (schema or setup.has_format):
            return {"type": "array", "items": schema or {}}
        may_be_anything = setup.has_format or "schema" in setup.module or "tools" in self.spec.get("query", ())
        return schema or (None if may_be_anything else {"type": "string"})

    def context(self, record: Record, shown: Shown | None) -> dict[str, Any]:
        fields = record.fields_for(shown and shown.added)
        try:
            return self._contexts.make(record.id, fields, shown, is_document=record.origin.is_document)
        except InputError as error:
            raise RowError(str(error), kind="input") from error

    def request(self, record: Record, shown: Shown | None) -> tuple[str, int]:
        """A digest of all that the model would get of the record, and about how many tokens that is."""
        sent = self._contexts.sent(self.context(record, shown))
        has_pictures = record.origin.is_document and bool((record.origin.fields or {}).get("images"))
        return codec.digest(sent), 10**9 if has_pictures else estimate_tokens(as_text(sent))

    def _run(self, run: Run, record: Record, shown: Shown | None) -> Awaitable[WorkflowResult]:
        return self._workflow.function(run, self.setup, self.context(record, shown))


class _PluginJob(PreparedJob):
    def __init__(self, spec: Mapping[str, Any]) -> None:
        super().__init__(spec)
        name = spec["workflow"]
        if name not in user_workflows():
            raise MissingPlugin(f"No plug-in has the workflow '{name}'. Name its module or file in FANFOLD_PLUGINS.")
        self._workflow = user_workflows()[name]
        self._options = {**spec.get("options", {}), **spec.get("inputs", {})}
        self._workflow.check_options(self._options)

    def _check(self, row_id: Any, fields: dict[str, Any] | None, *, is_document: bool) -> None:
        if not is_document:
            self._workflow.checked_row({"id": row_id, **(fields or {})})

    async def _run(self, run: Run, record: Record, shown: Shown | None) -> WorkflowResult:
        # A plug-in's own code may use an embedding.
        fields = record.fields_for(shown and record.added) or {}
        return as_result(await self._workflow(run, {"id": record.id, **fields}, self._options))


def prepare_job(spec: Mapping[str, Any]) -> PreparedJob:
    """Raises MissingPlugin if this process lacks something that the job names."""
    return _BuiltInJob(spec) if spec["workflow"] in BUILT_IN else _PluginJob(spec)
