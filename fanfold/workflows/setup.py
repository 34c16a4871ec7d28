"""What a workflow uses for every row: the user's prompt module, made ready once, and the options."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from fanfold.core.errors import InputError, QueryError, RowError
from fanfold.core.messages import Message
from fanfold.core.results import WorkflowResult
from fanfold.core.sources import Source
from fanfold.prompts import builtin
from fanfold.prompts.compiler import CompiledPrompt, Prompt
from fanfold.prompts.modules import Context, Module, ModuleLike, is_dynamic, merge, without
from fanfold.prompts.output_format import Keys
from fanfold.prompts.parser import TagsOrJson, parse_reply
from fanfold.prompts.quote_fields import HOW_TO_QUOTE
from fanfold.prompts.render import render_messages
from fanfold.prompts.structured import Expectation, expect, with_nullable_fields
from fanfold.workflows.quoting import with_better_quotes

if TYPE_CHECKING:
    from fanfold.engine.run.context import Run
    from fanfold.engine.run.query import Answer

DEFAULT_MERGE_TOKENS = 8000
ANSWER_SECTIONS = ("format", "schema", "cue")
"""The sections that describe the final answer, which a query for anything else leaves out."""


class Options(Keys):
    """The base of a workflow's options: `options:` in a job file, or keyword arguments in Python."""


OptionsT = TypeVar("OptionsT", bound=Options)


@lru_cache(maxsize=256)
def _for_a_part(expectation: Expectation) -> Expectation:
    return expect(with_nullable_fields(expectation.schema))


def output_of(reply: str, data: Any) -> str:
    """A label or a string is shown as itself, and not in JSON's quotes."""
    value = data.value if isinstance(data, Enum) else data
    return value if isinstance(value, str) else reply


@dataclass(slots=True)
class Setup(Generic[OptionsT]):
    module: Module
    """The user's, with its templates and output format expanded."""
    options: OptionsT
    sources: Sequence[Source] = ()
    """What the module's templates name."""
    has_format: bool = False
    """Whether the user asked for an output format, so that a reply's tags or JSON become `data`."""
    validated: Expectation | None = None
    """Checks a whole answer in place of its schema."""
    many: bool = False
    """Whether each answer is a list of flat objects, so that `concat` can join them."""
    query: Mapping[str, Any] | None = None
    """Options that lie over the job's, as `model` replaces the job's."""
    model: str | None = None
    on_text: Callable[[str], None] | None = None
    combine: Setup[Options] | None = None
    merge_tokens: int = DEFAULT_MERGE_TOKENS
    """For a combine or reduce step, how much of the notes goes into one prompt."""
    origin: tuple[Mapping[str, Any], str] | None = None
    """The arguments of `job_setup`, so that another process can make this again. None for a Python call."""
    text_keys: tuple[str, ...] = field(init=False)
    """How the templates spell the row's `text`."""
    shows_text: bool = field(init=False)
    """Whether a template shows the row's text, or the current chunks."""
    _prompts: dict[tuple[Any, ...], Prompt] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        heads = {(source.node, source.steps[0] if source.steps else "") for source in self.sources}
        keys = {key or "text" for node, key in heads if node == "row" and key.strip().casefold() in ("", "text")}
        self.text_keys = tuple(sorted(keys))
        self.shows_text = bool(keys or heads & {("chunk", ""), ("chunk", "content"), ("chunks", "")})

    @property
    def answer_sections(self) -> tuple[str, ...]:
        """The sections that describe the final answer, which a query for anything else leaves out.

        A cue that is filled in stays, since it may be the only place that shows the row.
        """
        return ("format", "schema") if any(map(is_dynamic, self.module.get("cue", ()))) else ANSWER_SECTIONS

    @property
    def has_quotes(self) -> bool:
        """Whether it is a job's, and its answers have quotes."""
        schema = self.prompt().fixed_schema if self.origin else None
        return schema is not None and expect(schema).has_quotes

    def prompt(self, *added: Module, leave_out: tuple[str, ...] = ()) -> Prompt:
        """The user's module, less the sections in `leave_out`, followed by built-in modules. Made once for each choice.

        Pass only modules that live as long as the process does, since they are told apart by identity.
        """
        key = (leave_out, *map(id, added))
        if key not in self._prompts:
            own = without(self.module, *leave_out)
            # A user who has merged a built-in module already should not pay for it twice.
            rest = {name: [i for i in items if i not in own.get(name, ())] for name, items in merge(*added).items()}
            if self.shows_text and "chunks" in rest:
                rest["chunks"] = builtin.chunk_attachments
            self._prompts[key] = Prompt(merge(own, rest))
        return self._prompts[key]

    @staticmethod
    def compile(prompt: Prompt, context: Context) -> CompiledPrompt:
        """Earlier queries may have been paid for by now, so a bad prompt fails the row like any other cause."""
        try:
            return prompt.compile(context)
        except InputError as error:
            raise RowError(str(error), kind="input") from error

    def expectation(self, schema: Any, *, partial: bool = False) -> Expectation | None:
        if schema is None:
            return None
        expectation = _for_a_part(expect(schema)) if partial else expect(schema)
        if self.validated and not partial and self.validated.schema == expectation.schema:
            expectation = self.validated
        return TagsOrJson(expectation) if self.has_format else expectation

    async def ask(
        self,
        run: Run,
        prompt: Prompt,
        context: Context,
        *,
        name: str,
        role: str = "default",
        options: Mapping[str, Any] | None = None,
        history: Sequence[Message] = (),
        partial: bool = False,
        allow_tool_calls: bool = False,
    ) -> Answer:
        """Make one query, and check its reply against the prompt's schema, if it has one.

        `history` follows the prompt. `partial` says that the prompt shows only a part of the input, so that any field
        may be null. A reply that calls tools is a failure unless it is allowed.
        """
        compiled = self.compile(prompt, context)
        returns = self.expectation(compiled.schema, partial=partial)
        if partial and returns:
            compiled.output += _NULLABLE_CUE
        # Only a job's record has a text to quote from.
        quoted = returns.schema if returns and self.origin and returns.has_quotes else None
        if quoted:
            compiled.output += _QUOTE_CUE
        messages = [*render_messages(compiled), *history]

        def query(more: Sequence[Message] = ()) -> Awaitable[Answer]:
            return run.query(
                [*messages, *more],
                name=f"{name} quotes" if more else name,
                role=role,
                model=self.model,
                options={**self.query, **(options or {})} if self.query else options,
                returns=returns,
                on_text=self.on_text,
            )

        answer = await query()
        if quoted and not answer.tool_calls:
            better = await with_better_quotes(run, quoted, answer.content, answer.data, context, history, query)
            answer = better or answer
        if answer.tool_calls and not allow_tool_calls:
            raise QueryError("The model called a tool, and this workflow runs none. Use tool-agent.", kind="tool-calls")
        return answer

    def result(self, run: Run, answer: Answer, **metadata: Any) -> WorkflowResult:
        """The result whose output is this answer."""
        return WorkflowResult(
            output_of(answer.content, answer.data),
            self.parse_tags(run, answer.content, metadata) if answer.data is None else answer.data,
            thinking_content=answer.thinking_content,
            response_usage=answer.usage,
            metadata=metadata,
        )

    def parse_tags(self, run: Run, output: str, metadata: dict[str, Any]) -> Any:
        """The data of an output that has no schema. Tags that cannot be read are logged, and listed in `metadata`."""
        if not self.has_format:
            return None
        parsed = parse_reply(output)
        for problem in parsed.problems:
            run.log("warn", "<{tag}> could not be read. {problem}".format(**problem), "parser")
            metadata.setdefault("parseErrors", []).append(problem)
        return parsed.data


_NULLABLE_CUE = Prompt(builtin.nullable_fields).compile({}).output
_QUOTE_CUE = Prompt({"cue": [HOW_TO_QUOTE]}).compile({}).output


def merging_module(own: ModuleLike, inherited: Module) -> Module:
    """A combine or reduce step's module, which takes the form of its answer from `inherited`.

    Its request goes after the notes, where models heed it best.
    """
    module = merge(own, {name: inherited[name] for name in ("schema", "outputFormat") if name in inherited})
    return merge({"cue": module.get("request")}, without(module, "request"))
