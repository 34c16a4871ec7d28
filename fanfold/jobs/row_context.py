"""How a job's row becomes a workflow's context, so that the row reaches the model exactly once."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fanfold.core.codec import UNDEFINED
from fanfold.core.errors import InputError, RowError
from fanfold.core.messages import Part
from fanfold.core.sources import Source
from fanfold.documents.parse.extract import needs_extraction
from fanfold.jobs.chunking import add_preceding, cut_document
from fanfold.prompts.builtin import MATERIAL_MODULES
from fanfold.prompts.elements import as_text
from fanfold.prompts.expand import no_value
from fanfold.prompts.modules import merge
from fanfold.steps.base import Shown
from fanfold.steps.fields import find_key, no_such_field, with_aliases
from fanfold.steps.shape import Shape
from fanfold.workflows.base import Workflow
from fanfold.workflows.chunks import Chunk, checked_chunks
from fanfold.workflows.contexts import check_elements
from fanfold.workflows.setup import Setup

_SHOW_ROW = {"inputs": [lambda context: context.get("rowContent")]}


def _empty() -> RowError:
    return RowError("The row has no text, so nothing was sent.", kind="empty-input")


def _own_list(fields: Mapping[str, Any], name: str) -> list[Any] | None:
    value = fields.get(name)
    return value if isinstance(value, list) else None


class RowContexts:
    def __init__(self, spec: Mapping[str, Any], workflow: Workflow[Any], setup: Setup[Any]) -> None:
        self._name = spec["workflow"]
        self._takes = workflow.takes
        self._values = spec.get("inputs", {})
        self._chunking = spec.get("chunk", {})
        self._has_messages = "messages" in setup.module
        self._text_keys = setup.text_keys
        own = [source for source in setup.sources if source.node == "row"]
        self._sources = own + [each for each in (setup.combine.sources if setup.combine else ()) if each.node == "row"]
        # An id says which row this is, but nothing of what it holds.
        self._named = {source.steps[0].strip().casefold() if source.steps else "" for source in own} - {"id"}
        has_materials = MATERIAL_MODULES.intersection(spec.get("modules", ()))
        if self._takes == "chunks" and "chunks" in self._named:
            raise InputError("the prompt cannot name ${:row.chunks}. The current chunk is ${:row.text}.")
        self._moved = ({*workflow.row_fields, "materials"} if has_materials else set(workflow.row_fields)) - self._named
        self._names_id = any(not each.steps or each.steps[0].strip().casefold() == "id" for each in self._sources)
        self._columns: tuple[tuple[str, ...], list[str]] = (), []
        self.module = merge(setup.module, _SHOW_ROW) if self._takes == "row" else setup.module

    def _view(self, row_id: Any, fields: Mapping[str, Any]) -> dict[str, Any]:
        return with_aliases({"id": row_id, **fields}, self._sources)

    def check(self, row_id: Any, fields: dict[str, Any] | None, *, is_document: bool) -> None:
        """Raises InputError for a row that lacks what the job needs."""
        if fields is None:
            self._check_without_input()
            return
        has_chunks = self._takes == "chunks" and _own_list(fields, "chunks") is not None
        if has_chunks:
            checked_chunks(fields["chunks"])
        elif find_key(fields, "text") is None and self._takes == "chunks":
            raise InputError(f"{self._name} reads the row's `text` or `chunks`, but {no_such_field(fields, 'text')}")
        if self._takes == "messages":
            check_elements(_own_list(fields, "messages") or (), "messages", "message")
        if "materials" in self._moved:
            check_elements(_own_list(fields, "materials") or (), "materials", "material")
        if not self._sources:
            return
        row = self._view(row_id, fields)
        for source in self._sources:
            is_text = bool(source.steps) and source.steps[0] in self._text_keys
            if not (is_text and (is_document or self._takes == "chunks")):
                self._check_source(source, row, fields)

    @staticmethod
    def _check_source(source: Source, row: dict[str, Any], fields: Mapping[str, Any]) -> None:
        try:
            value = source.resolve({"row": row})
        except RowError as error:
            raise InputError(f"${{{source.text}}} in the prompt: {error}") from None
        if value is UNDEFINED and source.steps[0] not in row:
            raise InputError(f"the prompt names ${{{source.text}}}, but {no_such_field(fields, source.steps[0])}")
        if value is UNDEFINED:
            raise InputError(no_value(source))

    def _check_without_input(self) -> None:
        if self._sources:
            raise InputError(f"The prompt names ${{{self._sources[0].text}}}, but the job was given no input.")
        if self._takes == "chunks" or (self._takes == "messages" and not self._has_messages):
            raise InputError(f"The {self._name} workflow needs rows to read, but the job was given no input.")

    def unsent(self, fields: Mapping[str, Any]) -> list[str]:
        """The columns that are left out only because there is a `text`, and not by the prompt's own choice."""
        text = find_key(fields, "text")
        if text is None or self._named - {"text"}:
            return []
        used = {text, "id", "chunks", "messages", *self._moved}
        used |= {find_key(fields, ".".join(source.steps)) or "" for source in self._sources}
        return [name for name in fields if name not in used]

    def compared(self, row_id: Any, fields: Mapping[str, Any]) -> list[Any]:
        """Equal for rows whose requests are. Far quicker than `sent`, but it reads no document."""
        if (names := tuple(fields)) != self._columns[0]:
            self._columns = names, self._compared_columns(fields)
        return [row_id if self._names_id else None, {name: fields[name] for name in self._columns[1]}]

    def _compared_columns(self, fields: Mapping[str, Any]) -> list[str]:
        if "" in self._named or needs_extraction(fields) or not (self._named or find_key(fields, "text")):
            return list(fields)
        paths = (source.steps[:count] for source in self._sources for count in range(1, len(source.steps) + 1))
        used = {*map(".".join, paths), *self._moved}
        used |= {"text"} if self._takes == "chunks" or not self._named - {"text"} else set()
        used |= set() if self._takes == "row" else {self._takes}
        return sorted({key for name in used if (key := find_key(fields, name)) is not None})

    def reshape(self, shape: Shape) -> None:
        shape.need_sources(
            source for source in self._sources if self._takes != "chunks" or source.steps[:1] != ("text",)
        )
        if shape.shows_input:
            shape.unsent.append(self.unsent)
        if self._takes != "chunks" or find_key(shape.added, "text"):
            return
        if not shape.has_input:
            shape.need("text")
        elif not shape.shows_input:
            shape.warn("reads the input's whole `text` again for each element. For the element alone, drop `workflow`.")
        elif shape.last_text and not self._named - {"text"}:
            shape.warn(
                f"reads the input's `text`, and not the answer of '{shape.last_text}'. "
                "For that answer, give the earlier step the name `text`."
            )

    def sent(self, context: Mapping[str, Any]) -> list[Any]:
        """What of a context can reach the model. The name of a chunk's document is not taken for a difference."""
        named = [source.resolve({"row": context["row"]}) for source in self._sources if "row" in context]
        chunks = [{**chunk, "partOf": None} for chunk in context.get("chunks", ())]
        rest = {key: value for key, value in context.items() if key not in ("row", "values", "chunks")}
        return [[None if value is UNDEFINED else value for value in named], chunks, rest]

    def make(
        self, row_id: Any, fields: dict[str, Any] | None, shown: Shown | None, *, is_document: bool
    ) -> dict[str, Any]:
        """Raises RowError for a row that has nothing to send."""
        context: dict[str, Any] = {"values": self._values}
        if "materials" in self._moved and "materials" in self._values:
            context["materials"] = self._values["materials"]
        if fields is None:
            return context
        images: list[Part] = fields.get("images", []) if is_document else []
        if images:
            fields = {key: value for key, value in fields.items() if key != "images"}
            images = [] if shown and shown.input is None else images
        context["row"] = self._view(row_id, fields)
        if self._moved:
            moved = {key: fields[key] for key in self._moved if key in fields}
            if not isinstance(moved.get("materials", []), list):
                del moved["materials"]
            context |= moved
            fields = {key: value for key, value in fields.items() if key not in moved}

        if self._takes == "chunks":
            context["chunks"] = self._chunks(str(row_id), fields, images, is_document=is_document)
            # Each chunk's query gets this context, and must not get the whole text with it.
            whole = {"chunks", find_key(fields, "text"), *self._text_keys}
            context["row"] = {key: value for key, value in context["row"].items() if key not in whole}
        elif self._takes == "row":
            context["rowContent"] = self._content(fields, images, shown)
        elif (history := _own_list(fields, "messages")) is not None and "messages" not in self._named:
            if not history:
                raise _empty()
            context["messages"] = history
        elif content := self._content(fields, images, shown):
            parts = [{"type": "text", "text": part} if isinstance(part, str) else part for part in content]
            context["messages"] = [{"role": "user", "content": parts if images else "\n\n".join(content)}]
        return context

    def _content(self, fields: Mapping[str, Any], images: list[Part], shown: Shown | None) -> list[Any]:
        """What is appended to the prompt."""
        if shown is None:
            return self._own_content(fields, images)
        if self._named:
            content = self._own_content(fields, images)
        else:
            given, added = self._unhidden(shown)
            has_text = (key := find_key(given, "text")) is None or as_text(given[key]).strip() or images
            content = self._own_content(given, images) if has_text or not added else []
            content = [*content, as_text(added)] if added else content
        return [*content, shown.appended] if shown.appended else content

    def _unhidden(self, shown: Shown) -> tuple[dict[str, Any], dict[str, Any]]:
        """The columns that no added field hides, and the added fields. An added `text` replaces the input's."""
        given, added = (
            {key: value for key, value in (shown.input or {}).items() if key not in self._moved},
            {**shown.added},
        )
        for name in shown.added.keys() - {"id"}:
            if (column := find_key(given, name)) is None:
                continue
            if column == find_key(given, "text"):
                given[column] = added.pop(name)
            else:
                del given[column]
        return given, added

    def _own_content(self, fields: Mapping[str, Any], images: list[Part]) -> list[Any]:
        if self._named - {"text"}:
            return images
        key = find_key(fields, "text")
        if key is None:
            return [as_text(fields)] if not self._named and fields.keys() - {"id"} else []
        text = as_text(fields[key])
        if not text or text.isspace():
            if not images:
                raise _empty()
            return images
        return images if self._named else [text, *images]

    def _chunks(self, source: str, fields: Mapping[str, Any], images: list[Part], *, is_document: bool) -> list[Chunk]:
        pages = fields.get("pages") if is_document else None
        text = as_text(fields.get(find_key(fields, "text") or "text"))
        if (own := _own_list(fields, "chunks")) is not None:
            chunks = checked_chunks(own, source)
        else:
            chunks = cut_document(text, source, pages, images, self._chunking)
        if not chunks:
            raise _empty()
        if tokens := self._chunking.get("context"):
            add_preceding(chunks, tokens)
        return chunks
