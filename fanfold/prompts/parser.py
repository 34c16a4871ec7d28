"""Reading the tags or the JSON in a reply. Tags are found by scanning, so a body may hold a bare `<` or `&`."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from fanfold.core.errors import InvalidReply
from fanfold.prompts.json_text import decode_json, find_json
from fanfold.prompts.structured import Expectation, takes_text

_TAG = re.compile(r"<(/?)(?![bh]r\b)([^\W\d][\w.-]*+)(?:\s[^<>]*+)?/?>")
_FENCED = re.compile(r"```(?:json)?[ \t\r]*\n(.*)\n[ \t]*```", re.DOTALL | re.IGNORECASE)
_MEANT_AS_JSON = re.compile(r"""\{|\[\s*+["'\[{]""")
_JSON_OPENING = re.compile(r'[\[{]\s*+"')
_PROBLEMS_KEPT = 20


@dataclass(slots=True)
class ParsedReply:
    data: Any = None
    """The tags' bodies by name, or the JSON of a reply with no tags, or None."""
    problems: list[dict[str, str]] = field(default_factory=list)
    """`{"tag", "problem", "text"}` for each tag that could not be read, up to twenty."""

    def report(self, tag: str, problem: str, text: str) -> None:
        if len(self.problems) < _PROBLEMS_KEPT:
            self.problems.append({"tag": tag, "problem": problem, "text": text})


@dataclass(slots=True)
class _Tag:
    name: str
    start: int
    """Where the body starts."""
    end: int | None = None
    """Where it ends, if the tag is closed."""


def _scan(text: str) -> list[_Tag]:
    tags = []
    unclosed: defaultdict[str, list[_Tag]] = defaultdict(list)
    for found in _TAG.finditer(text):
        name = found[2]
        if found[1]:
            if unclosed[name]:
                unclosed[name].pop().end = found.start()
        elif found[0].endswith("/>"):
            tags.append(_Tag(name, found.end(), found.end()))
        else:
            tags.append(_Tag(name, found.end()))
            unclosed[name].append(tags[-1])
    return tags


def _outermost(tags: list[_Tag]) -> list[_Tag]:
    outermost, end = [], 0
    for tag in tags:
        if tag.start > end:
            outermost.append(tag)
            end = tag.end or end
    return outermost


def find_tags(text: str, name: str, *, as_json: bool = False) -> list[Any]:
    """The trimmed body of each `<name>`, inside other tags too. With `as_json`, bad JSON raises InvalidReply."""
    tags = _outermost([tag for tag in _scan(text) if tag.name == name and tag.end is not None])
    bodies = [text[tag.start : tag.end].strip() for tag in tags]
    return [find_json(body) for body in bodies] if as_json else bodies


def find_tag(text: str, name: str, *, as_json: bool = False) -> Any:
    """The first such body, or None if the tag is absent."""
    bodies = find_tags(text, name)
    if not bodies:
        return None
    return find_json(bodies[0]) if as_json else bodies[0]


def _unfenced(text: str) -> str:
    return fenced[1].strip() if (fenced := _FENCED.fullmatch(text)) else text


def _body_value(body: str) -> Any:
    inner = _unfenced(body)
    if not inner.startswith(("{", "[")):
        return body
    try:
        return decode_json(inner)
    except InvalidReply:
        # Prose may open with a bracket too, as in "[1] says otherwise".
        if _MEANT_AS_JSON.match(inner):
            raise
        return body


def parse_tags(text: str) -> ParsedReply:
    """Each outermost tag's body: JSON if it is an object or array, else text. A repeated tag gives a list."""
    parsed = ParsedReply()
    values: defaultdict[str, list[Any]] = defaultdict(list)
    tags = _outermost(_scan(text))
    for position, tag in enumerate(tags, 1):
        if tag.end is None:
            end = text.rfind("<", tag.start, tags[position].start) if position < len(tags) else len(text)
            parsed.report(tag.name, "The tag is not closed.", text[tag.start : end].strip())
            continue
        body = text[tag.start : tag.end].strip()
        try:
            value = _body_value(body)
        except InvalidReply as error:
            parsed.report(tag.name, str(error), body)
        else:
            values[tag.name].append(value)
    parsed.data = {name: found[0] if len(found) == 1 else found for name, found in values.items()} or None
    return parsed


def _starts_as_json(text: str) -> bool:
    """Whether JSON opens before the first tag does, which may then be markup that one of its strings quotes."""
    tag = _TAG.search(text)
    return tag is None or bool(_JSON_OPENING.search(text, 0, tag.start()))


def parse_reply(text: str) -> ParsedReply:
    """The reply's tags, or else its JSON object or array. A reply that has neither gives no data and no error."""
    tagged = ParsedReply() if _starts_as_json(text) else parse_tags(text)
    if tagged.data or tagged.problems:
        return tagged
    try:
        value = find_json(text)
    except InvalidReply:
        return parse_tags(text)
    # A list of numbers in prose is most likely a citation, such as "[1]".
    is_citation = isinstance(value, list) and not text.lstrip().startswith(("[", "```")) and not _has_structure(value)
    return ParsedReply(value if isinstance(value, dict | list) and not is_citation else None)


def _has_structure(items: list[Any]) -> bool:
    return any(isinstance(item, str | dict | list) for item in items)


class TagsOrJson(Expectation):
    """For a prompt that has both a schema and an output format: tags are as good as JSON if they match the schema."""

    def __init__(self, expectation: Expectation) -> None:
        self._expectation = expectation
        self.schema = expectation.schema

    def check(self, value: Any) -> Any:
        return self._expectation.check(value)

    def _typed(self, name: str, body: Any) -> Any:
        """A tag's body is text, and only the schema can tell that 3 is meant as a number."""
        wanted = self.schema.get("properties", {}).get(name)
        if not isinstance(body, str) or not isinstance(wanted, dict):
            return body
        if takes_text(wanted) or not wanted.keys() & {"type", "enum", "anyOf", "oneOf"}:
            return body
        try:
            return decode_json(body)
        except InvalidReply:
            return body

    def parse(self, text: str) -> Any:
        tagged = ParsedReply() if _starts_as_json(text) else parse_tags(text)
        if not tagged.data:
            return self._expectation.parse(text)
        try:
            if tagged.problems:
                raise InvalidReply("<{tag}>: {problem}".format(**tagged.problems[0]))
            return self.check({name: self._typed(name, body) for name, body in tagged.data.items()})
        except InvalidReply as mismatch:
            try:
                return self._expectation.parse(text)
            except InvalidReply:
                raise mismatch from None
