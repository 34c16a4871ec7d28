"""The keys of a job file. They check a file, and are the source of the published JSON Schema."""

from __future__ import annotations

from typing import Annotated, Any, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool, ValidationError, model_validator

from fanfold.core.errors import InputError, suggest
from fanfold.jobs.job import DEFAULT_ATTEMPTS
from fanfold.jobs.output_fields import OutputFields
from fanfold.prompts.output_format import Keys, Lines, OutputFormat
from fanfold.workflows.setup import DEFAULT_MERGE_TOKENS

MOST_STEPS, MOST_PACKED = 100, 100
DEFAULT_CHUNK_TOKENS = 2000
DEFAULT_CONTEXT_TOKENS = 200

Count = Annotated[int, Field(strict=True, ge=0)]
Size = Annotated[int, Field(strict=True, ge=1)]
Names = Annotated[
    list[str],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value, json_schema_input_type=list[str] | str),
]


class _FileKeys(Keys):
    model_config = ConfigDict(validate_by_name=False)


class Output(OutputFormat, _FileKeys):
    model_config = ConfigDict(validate_by_name=False)

    json_schema: dict[str, Any] | None = Field(None, alias="schema")
    """A JSON Schema that `data` must match, or {file: PATH}. A reply that does not is asked for again."""
    fields: OutputFields | None = None
    """A short form of `schema`: a list of names, or a mapping of names to types."""
    many: StrictBool = False
    """Whether the answer is a list of objects with those `fields`."""

    @model_validator(mode="after")
    def _has_one_form(self) -> Output:
        if self.fields and self.json_schema is not None:
            raise ValueError("give `fields` or `schema`, not both")
        if self.many and not self.fields:
            raise ValueError("`many` needs `fields`. In a schema, write {type: array, items: ...}")
        return self


class Chunking(_FileKeys):
    tokens: Size = DEFAULT_CHUNK_TOKENS
    """The largest chunk, at four characters to a token."""
    overlap: Count = 0
    """How many tokens of a chunk's end the next one repeats."""
    context: Any = Field(0, json_schema_extra={"type": ["integer", "boolean"], "minimum": 0})
    """How many tokens of the preceding text are shown with a chunk, marked as not to be answered. True means 200."""

    @model_validator(mode="after")
    def _fits(self) -> Chunking:
        if self.overlap * 2 > self.tokens:
            raise ValueError("`overlap` may be half of `tokens` at most")
        if not isinstance(self.context, int) or self.context < 0:
            raise ValueError("`context` must be a number of tokens, or true")
        return self


class Documents(_FileKeys):
    page_images: StrictBool = False
    """Send a picture of each page of a PDF along with its text. It needs a model that sees."""
    ocr: StrictBool = False
    """Read the words in scanned pages and pictures. The workers need the extra `ocr`."""


class Retry(_FileKeys):
    attempts: Annotated[int, Field(strict=True, ge=1, le=100)] = DEFAULT_ATTEMPTS
    """The most attempts at one query, for errors and invalid replies alike."""


class Combine(_FileKeys):
    prompt: Any
    """Text, the sections of a prompt module, or {file: PATH}."""
    modules: Lines = Field(default_factory=list)
    """Built-in or plug-in prompt modules to add."""
    model: str | None = None
    """By default, the job's."""
    query: dict[str, Any] = Field(default_factory=dict)
    """Options for this step's queries."""
    tokens: Size = DEFAULT_MERGE_TOKENS
    """How much of the answers goes into one prompt. More than that is merged as a tree."""


class Reduce(Combine):
    output: Output | None = None
    """The form of the reduce step's answer."""
    by: str | None = None
    """A field of the row, or else of its `data`. Each of its values gets an answer of its own."""


class Cascade(_FileKeys):
    model: str
    """The cheap model, which answers first."""
    agreement: Annotated[float, Field(strict=True, ge=0.5, lt=1)] = 0.9
    """At least this share of the answers equal what the step's own model would say."""
    confidence: Annotated[float, Field(strict=True, ge=0.5, lt=1)] = 0.9
    """The chance with which that holds."""


class AskKeys(_FileKeys):
    """What a one-step job and a step have in common."""

    workflow: str = "default"
    """A built-in workflow, or a plug-in's."""
    model: Any = None
    """PROVIDER/MODEL, or a driver set of those by role. --model overrides it."""
    prompt: Any = None
    """Text, the sections of a prompt module, or {file: PATH}."""
    modules: Lines = Field(default_factory=list)
    """Built-in or plug-in prompt modules to add."""
    inputs: dict[str, Any] = Field(default_factory=dict)
    """Named values for templates. {file: PATH} is that file's text. --set overrides them."""
    chunk: Chunking | None = None
    """How the row's text is cut, for concat, stream and summarize."""
    options: dict[str, Any] = Field(default_factory=dict)
    """The workflow's own options."""
    query: dict[str, Any] = Field(default_factory=dict)
    """Options for every query, such as maxTokens."""
    retry: Retry | None = None
    """How often a query is tried."""
    output: Output | None = None
    """The form of the answer. With this key, the reply's JSON or tags become `data`."""
    combine: Combine | None = None
    """For concat: merge a row's chunk answers into one, instead of joining them."""
    fallback: Names | None = None
    """The next of these models answers when one is down or out of credit, or refuses or cannot hold a row."""
    dedupe: StrictBool = False
    """Records with equal requests share one query."""
    pack: Annotated[int, Field(strict=True, ge=1, le=MOST_PACKED)] = 1
    """Up to this many records share one prompt."""
    cascade: Cascade | None = None
    """For choices and booleans: a cheap model's answers stand as far as a sample shows that they agree."""


class ReduceStep(Reduce):
    fields: Names | None = None
    """What the model sees of each record. By default the fields that steps have added, or else the input's."""


class OtherTable(_FileKeys):
    file: str | None = None
    rows: list[dict[str, Any]] | None = None
    """In place of a file."""
    id_column: str | None = Field(None, alias="id")
    """The column that holds its ids."""
    sheet: str | None = None
    encoding: str | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> OtherTable:
        if (self.file is None) == (self.rows is None):
            raise ValueError("give either `file` or `rows`")
        return self


class Match(_FileKeys):
    other: OtherTable = Field(alias="with")
    """The table to look in."""
    on: Annotated[Names | dict[str, str], Field(min_length=1)]
    """The fields to compare, or a mapping of this table's to the other's."""
    candidates: Annotated[int, Field(strict=True, ge=1, le=100)] = 10
    """How many of the nearest rows are found."""
    prompt: Any = None
    """A question by which the model picks the true ones among them."""


class StepKeys(AskKeys):
    name: str | None = None
    """By default stepN. An answer that is not an object goes under this name."""
    graph: str | dict[str, Any] | None = None
    """Ask with a graph: its file, or the graph itself."""
    where: Annotated[dict[str, Any], Field(min_length=1)] | None = None
    """Keep the records whose fields pass these tests: a value, a list of values, not, above or below."""
    filter: Any = None
    """Keep the records for which the model answers this question with yes."""
    explode: str | None = None
    """Give a record for each element of this field."""
    embed: str | None = None
    """Add the `embedding` of this template's text."""
    match: Match | None = None
    """Add each record's `matches` in another table."""
    reduce: ReduceStep | None = None
    """Merge all records, or each group, into new records."""


class JobFile(AskKeys):
    editor_schema: str | None = Field(None, alias="$schema")
    """For editors. fanfold ignores it."""
    name: str | None = None
    """What lists of jobs show. By default, the file's name."""
    description: str | None = None
    """For readers. fanfold ignores it."""
    documents: Documents | None = None
    """How documents are read."""
    reduce: Reduce | None = None
    """Merge all rows' outputs into one answer."""
    steps: Annotated[list[StepKeys], Field(min_length=1, max_length=MOST_STEPS)] | None = None
    """In place of `prompt`: steps that each take records and give records."""


def _keys(model: type[BaseModel]) -> dict[str, Any]:
    return {field.alias or name: field.annotation for name, field in model.model_fields.items()}


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def _keys_at(path: tuple[str | int, ...]) -> dict[str, Any]:
    model: type[BaseModel] = JobFile
    for step in path:
        model = _model_in(_keys(model).get(str(step))) or model
    return _keys(model)


def _unknown_key(path: tuple[str | int, ...]) -> str:
    from fanfold.drivers.options import OPTION_NAMES
    from fanfold.prompts.modules import SECTIONS

    key, known = str(path[-1]), _keys_at(path[:-1])
    homes = {"query": OPTION_NAMES, "prompt": SECTIONS, "output": _keys(Output), "documents": _keys(Documents)}
    home = next(
        (name for name in ("output", "query", "prompt", "documents") if name in known and key in homes[name]), None
    )
    advice = f" It belongs under `{home}`." if home else suggest(key, known)
    if len(path) == 1 and key in _keys(StepKeys):
        advice = " It makes a step, and so belongs in a list under `steps`."
    elif key in ("group", "group_by", "groupBy", "groupby"):
        advice = " Records are grouped by `reduce: {by: FIELD}`."
    return f"unknown key '{_place(path)}'." + (advice or f" The keys here are {', '.join(known)}.")


def _place(path: tuple[str | int, ...]) -> str:
    """Steps are counted from 1, as in their names."""
    is_step = path[:1] == ("steps",) and len(path) > 1
    return ".".join(map(str, (f"step{int(path[1]) + 1}", *path[2:]) if is_step else path))


def _problem(problem: Any) -> str:
    if problem["type"] == "extra_forbidden":
        return _unknown_key(problem["loc"])
    place = _place(problem["loc"])
    if problem["type"] == "missing":
        advice = " It goes under `reduce`." if problem["loc"][-2:] == ("reduce", "prompt") else ""
        return f"`{place}` is missing.{advice}"
    if problem["type"] == "model_type":
        return f"{place}: this must be a mapping. Its keys are {', '.join(_keys_at(problem['loc']))}."
    if problem["type"] == "too_short":
        return f"`{place}` is empty."
    if problem["loc"] == ("steps",) and problem["type"] == "list_type":
        return "steps: this must be a list. Start each step with a dash, as in `- prompt: ...`."
    if problem["loc"][-1:] == ("where",):
        return f"{place}: this must map fields to tests, as in {{kind: complaint, stars: {{above: 3}}}}."
    if problem["loc"][-2:] == ("reduce", "by"):
        return f"{place}: this must be the name of one field."
    if problem["type"] == "dict_type":
        return f"{place}: this must be a mapping of keys to values."
    return f"{place}: {problem['msg'].removeprefix('Value error, ').replace('Input should', 'this must')}."


def parse_job_file(data: dict[str, Any]) -> JobFile:
    """Raises InputError."""
    try:
        return JobFile.model_validate(data)
    except ValidationError as error:
        # A mistyped key is also a missing one, and the first tells more.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InputError(" ".join(map(_problem, problems[:3]))) from None
