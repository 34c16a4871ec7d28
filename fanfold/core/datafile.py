"""Job files and graphs as data: JSON, or YAML 1.2 with the core schema, in which `no` and dates are text.

No message quotes a file's lines, since one may hold a key.
"""

from __future__ import annotations

import json
import logging
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fanfold.core.errors import InputError
from fanfold.core.values import to_text

MAX_BYTES = 128 * 2**20
MAX_YAML_BYTES = 16 * 2**20
"""YAML takes far longer to read than JSON."""
MAX_DEPTH = 200
MAX_ALIASED_VALUES = 1_000_000
"""How many values YAML aliases may add to a file. Each 64 characters of text count as one more."""

_TOO_DEEP = f"the data is nested more than {MAX_DEPTH} levels deep, which is the limit."
_TOO_LARGE = f"it is larger than the limit of {MAX_BYTES // 2**20} MB. Give large data as the job's input instead."
_JSON_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*+:)?|[\[\]{}]|-?Infinity|NaN')
_SURROGATE = re.compile("[\ud800-\udfff]")
_YAML_WORDS: dict[str, Any] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
    **{sign + word: float(sign + "inf") for sign in ("", "+", "-") for word in (".inf", ".Inf", ".INF")},
}
_YAML_NUMBER = re.compile(
    r"(?P<decimal>[-+]?[0-9]{1,300})|(?P<prefixed>0o[0-7]{1,300}|0x[0-9a-fA-F]{1,300})"
    r"|[-+]?(?:\.[0-9]++|[0-9]++(?:\.[0-9]*+)?)(?:[eE][-+]?[0-9]++)?"
)
_YAML_TAG = "tag:yaml.org,2002:"
_YAML_TAG_TYPES: dict[str, Any] = {"int": int, "float": int | float, "bool": bool, "null": type(None)}
_MERGE_KEY = "<<"
_PROMPT_KEYS = ("prompt", "filter", "system", "mergeablePrompts", "mergeableSystem", "messages", "fields")
_COMMENT = re.compile(r"([ \t]+)#(.?)")

log = logging.getLogger("fanfold")


def load_text(path: str | Path) -> str:
    """Raises InputError."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read the file: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: {_TOO_LARGE}")
    cause = "the file is not plain text in the UTF-8 encoding. Save it as UTF-8 text."
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise _refusal(str(path), content.count(b"\n", 0, error.start) + 1, cause) from None
    if (nul := text.find("\0")) >= 0:
        raise _refusal(str(path), text.count("\n", 0, nul) + 1, cause)
    return text.replace("\r\n", "\n")


def load_data(path: str | Path) -> Any:
    """The data in a file, or None if it has none. Raises InputError."""
    return parse_data(load_text(path), str(path))


def parse_data(text: str, origin: str) -> Any:
    """The data in a text, which `origin` names in messages. It must be JSON if `origin` ends in .json."""
    if len(text) > MAX_BYTES:
        raise InputError(f"{origin}: {_TOO_LARGE}")
    text = text.removeprefix("\ufeff")
    must_be_json = str(origin).lower().endswith(".json")
    if must_be_json or text.lstrip().startswith(("{", "[")):
        try:
            return _parse_json(text, origin)
        except json.JSONDecodeError as error:
            if must_be_json:
                cause = f"not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}."
                if not text.strip() or text.startswith(("//", "/*"), error.pos):
                    cause += " JSON cannot hold comments." if text.strip() else " The file is empty."
                raise _refusal(origin, error.lineno, cause) from None
    if len(text) > MAX_YAML_BYTES:
        raise InputError(f"{origin}: it is larger than the limit of {MAX_YAML_BYTES // 2**20} MB for YAML. Use JSON.")
    return _parse_yaml(text, origin)


def _refusal(origin: str, line: int, cause: str) -> InputError:
    return InputError(f"{origin}, line {line}: {cause}")


def _given_twice(key: str) -> str:
    return f"the key '{key}' is given twice. Remove or rename one."


def _parse_json(text: str, origin: str) -> Any:
    try:
        data = json.loads(text, parse_int=_plain_scalar)
    except RecursionError:
        raise InputError(f"{origin}: {_TOO_DEEP}") from None
    # The parser tells no positions, so what it lets through is looked for in the text.
    open_keys: list[set[str]] = []
    for token in _JSON_TOKEN.finditer(text):
        if cause := _json_fault(token, open_keys):
            raise _refusal(origin, text.count("\n", 0, token.start()) + 1, cause)
    return data


def _json_fault(token: re.Match[str], open_keys: list[set[str]]) -> str | None:
    if quoted := token[1]:
        string = json.loads(quoted) if "\\" in quoted else quoted[1:-1]
        if _SURROGATE.search(string):
            return "a \\u escape gives only half of a character."
        if token[2]:
            if string in open_keys[-1]:
                return _given_twice(string)
            open_keys[-1].add(string)
    elif token[0] in "[{":
        open_keys.append(set())
        if len(open_keys) > MAX_DEPTH:
            return _TOO_DEEP
    elif token[0] in "]}":
        open_keys.pop()
    else:
        return f"not valid JSON: {token[0]} is not a JSON value."
    return None


def _parse_yaml(text: str, origin: str) -> Any:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import MarkedYAMLError
    from ruamel.yaml.reader import ReaderError

    from fanfold.core.yaml_scanner import Yaml12Scanner

    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner = Yaml12Scanner
    builder = _Builder()
    line = 1
    try:
        for event in yaml.parse(text):
            line = event.start_mark.line + 1
            if _is_cut(event, text) and builder.is_within(_PROMPT_KEYS):
                log.warning(
                    "%s, line %s: ' #' starts a comment in YAML, so the rest of the line is not part of the prompt. "
                    "If it should be, put quotes round the text.",
                    *(origin, event.end_mark.line + 1),
                )
            builder.take(event)
    except MarkedYAMLError as error:
        raise _refusal(origin, (error.problem_mark or error.context_mark).line + 1, _yaml_cause(error)) from None
    except ReaderError as error:
        cause = f"the control character U+{error.character:04X} is not allowed. Is the file's encoding UTF-8?"
        raise _refusal(origin, text.count("\n", 0, error.position) + 1, cause) from None
    except AssertionError:
        # This is how the parser refuses a version that it does not know.
        raise _refusal(origin, line, "the %YAML line names an unknown version. Remove it.") from None
    except OverflowError:
        raise _refusal(origin, line, "a \\U escape names no character.") from None
    except ValueError as error:
        raise _refusal(origin, line, str(error)) from None
    return builder.root


def _is_cut(event: Any, text: str) -> bool:
    """Whether unquoted text ends at a '#' that was not plainly meant as a comment."""
    if type(event).__name__ != "ScalarEvent" or event.style:
        return False
    if not (comment := _COMMENT.match(text, event.end_mark.index)):
        return False
    is_set_apart = comment[1] != " " or not event.value or event.value.endswith((".", "?", "!"))
    return bool(comment[2].strip()) or not is_set_apart


def _yaml_cause(error: Any) -> str:
    problem = error.problem or error.context
    if "'\\t'" in problem:
        return "not valid YAML: a tab is used where YAML allows only spaces."
    if "mapping values are not allowed" in problem:
        return "not valid YAML: unexpected ': '. Check the indentation, and put quotes round text that holds ': '."
    if error.problem and error.context and error.context_mark:
        return f"not valid YAML: {problem}, {error.context} that starts on line {error.context_mark.line + 1}."
    return f"not valid YAML: {problem}."


def _plain_scalar(text: str) -> Any:
    if number := _YAML_NUMBER.fullmatch(text):
        return int(text) if number["decimal"] else int(text, 0) if number["prefixed"] else float(text)
    return _YAML_WORDS.get(text, text)


def _scalar(text: str, tag: str | None, style: str | None) -> Any:
    if _SURROGATE.search(text):
        try:
            text = text.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            raise ValueError("a \\u escape gives only half of a character.") from None
    if tag is None:
        return text if style else _plain_scalar(text)
    if tag in ("!", _YAML_TAG + "str"):
        return text
    value = _plain_scalar(text)
    if not isinstance(value, _YAML_TAG_TYPES.get(tag.removeprefix(_YAML_TAG), ())):
        raise _unknown_tag(tag)
    return value


def _unknown_tag(tag: str) -> ValueError:
    return ValueError(f"the tag {tag.replace(_YAML_TAG, '!!')} cannot be used here. Put quotes round text with a '!'.")


@dataclass(slots=True)
class _Value:
    """A value with the size and depth that it has once its aliases are written out."""

    data: Any
    anchor: str | None = None
    size: int = 1
    depth: int = 0
    key: str | None = None
    """For an unfinished mapping: the key whose value comes next."""


class _Builder:
    """Makes data of the YAML parser's events, without recursion. Raises ValueError."""

    def __init__(self) -> None:
        self.root: Any = None
        self._open: list[_Value] = []
        self._anchors: dict[str, _Value] = {}
        self._aliased = 0
        self._has_root = False

    def take(self, event: Any) -> None:
        kind = type(event).__name__
        if kind == "ScalarEvent":
            data = _scalar(event.value, event.tag, event.style)
            self._place(_Value(data, event.anchor, size=1 + len(event.value) // 64))
        elif kind == "AliasEvent":
            self._place(self._follow_alias(event.anchor))
        elif kind in ("MappingStartEvent", "SequenceStartEvent"):
            if event.tag not in (None, "!", _YAML_TAG + "map", _YAML_TAG + "seq"):
                raise _unknown_tag(event.tag)
            self._open.append(_Value({} if kind == "MappingStartEvent" else [], event.anchor, depth=1))
            if len(self._open) > MAX_DEPTH:
                raise ValueError(_TOO_DEEP)
        elif kind in ("MappingEndEvent", "SequenceEndEvent"):
            value = self._open.pop()
            if isinstance(value.data, dict) and _MERGE_KEY in value.data:
                value.data = _merged(value.data)
            self._place(value)

    def is_within(self, keys: tuple[str, ...]) -> bool:
        return any(value.key in keys for value in self._open)

    def _follow_alias(self, anchor: str) -> _Value:
        if anchor not in self._anchors:
            raise ValueError(
                f"*{anchor} names no anchor that ends before it. Put quotes round text that starts with *."
            )
        value = self._anchors[anchor]
        self._aliased += value.size
        if self._aliased > MAX_ALIASED_VALUES:
            raise ValueError(f"aliases expand to more than {MAX_ALIASED_VALUES:,} values, which is the limit.")
        if len(self._open) + value.depth > MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
        return value

    def _place(self, value: _Value) -> None:
        if value.anchor:
            self._anchors[value.anchor] = value
        if not self._open:
            self._place_root(value.data)
            return
        parent = self._open[-1]
        parent.size += value.size
        parent.depth = max(parent.depth, value.depth + 1)
        if isinstance(parent.data, list):
            parent.data.append(value.data)
        elif parent.key is not None:
            parent.data[parent.key] = value.data
            parent.key = None
        elif isinstance(value.data, list | dict):
            raise ValueError("a key must be text. Put quotes round text that starts with '{' or '['.")
        else:
            parent.key = "" if value.data is None else to_text(value.data)
            if parent.key in parent.data:
                raise ValueError(_given_twice(parent.key))

    def _place_root(self, data: Any) -> None:
        # A stray '---' at either end makes an empty document, which is harmless.
        if data is None:
            return
        if self._has_root:
            raise ValueError("the file holds a second YAML document. Remove the '---' line before it.")
        self.root, self._has_root = data, True


def _merged(mapping: dict[str, Any]) -> dict[str, Any]:
    bases = mapping.pop(_MERGE_KEY)
    merged: dict[str, Any] = {}
    for base in bases if isinstance(bases, list) else [bases]:
        if not isinstance(base, dict):
            raise ValueError("'<<' takes a mapping or a list of mappings, such as '<<: *defaults'.")
        merged |= {key: value for key, value in base.items() if key not in merged}
    return merged | mapping
