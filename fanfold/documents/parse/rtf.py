"""RTF, through anydoc, once it has been rewritten as its reader sees it."""

from __future__ import annotations

import re
import struct
from typing import Any, NamedTuple

from fanfold.documents.parse import Options, Unreadable, marks
from fanfold.documents.parse.converted import converted_text
from fanfold.documents.parse.field_codes import shown_by
from fanfold.documents.parse.glyphs import as_shown, symbol_font

_TOKEN = re.compile(r"\\[a-zA-Z]+-?\d* ?|\\'..|\\.|[{}]|[^\\{}]+", re.DOTALL)
_COMMAND = re.compile(r"\\([a-zA-Z]+)(-?\d+)?")
_NOT_TEXT = frozenset(("fonttbl", "colortbl", "stylesheet", "info", "pict", "listtext", "pntext", "sp", "mmath"))
_SIGNS = frozenset(("u", "tab", "line", "emdash", "endash", "bullet", "lquote", "rquote", "ldblquote", "rdblquote"))
_NOTHING = 0xFDD2
"""Stands for hidden text, so that a hidden clause still takes its number."""
_SLACK_TWIPS = 30
_MOST_COLUMNS = 63
_SAME_AS_DEFAULT = 25

Group = list[Any]
"""Tokens, and the groups among them."""


class _State(NamedTuple):
    v: bool = False
    """Hidden. These two are named as their commands are."""
    deleted: bool = False
    shift: int = 0
    font: str | None = None
    stand_ins: int = 1
    """How many characters follow each in Unicode, for older programs."""


def read(data: bytes, options: Options) -> dict[str, Any]:
    if not (data := data.removeprefix(b"\xef\xbb\xbf").lstrip()).startswith(b"{\\rtf"):
        raise Unreadable("The file is damaged, or is not what its extension says.")
    document = _groups(_escaped(data))
    writer = _Writer(document)

    def converted(source: str) -> str:
        return writer.inserts.fill(converted_text(source.encode("latin-1"), "rtf", options, {_NOTHING: ""}))

    text = converted(writer.shown(document, _State()))
    code_page = next((token for token in document if _command(token)[0] == "ansicpg"), "")
    start = f"{{\\rtf1\\ansi{code_page} {_source(_find(document, 'fonttbl'))}"
    headers, footers = (
        marks.margins(kind, (line for part in parts for line in converted(f"{start}{part}}}").splitlines()))
        for kind, parts in writer.margins.items()
    )
    comments = [marks.not_read("comments")] * bool(_find(document, "annotation"))
    return {"text": "\n\n".join([*headers, text, *comments, *footers]) if marks.has_words(text) else ""}


def _escaped(data: bytes) -> str:
    """Scripts fill RTF templates with UTF-8, which the format does not allow and no code page's text looks like."""
    try:
        text = data.decode("latin-1" if b"\\bin" in data else "utf-8")
    except UnicodeDecodeError:
        text = data.decode("latin-1")
    if len(text) == len(data):
        return text

    def escapes(letters: re.Match[str]) -> str:
        units = struct.iter_unpack("<h", letters[0].encode("utf-16-le"))
        return "{\\uc0 " + "".join(f"\\u{unit} " for (unit,) in units) + "}"

    return re.sub("[^\0-\x7f]+", escapes, text)


def _groups(source: str) -> Group:
    open_groups: list[Group] = [[]]
    at = 0
    while token := _TOKEN.match(source, at):
        at = token.end()
        if token[0] == "{":
            open_groups.append([])
            open_groups[-2].append(open_groups[-1])
        elif token[0] == "}":
            open_groups.pop()
            if len(open_groups) == 1:
                return list(open_groups[0][0])
        elif token[0].startswith("\\bin") and (size := _command(token[0])[1]):
            open_groups[-1].append(source[at : at + size].encode("latin-1").hex())
            at += max(size, 0)
        elif token[0][0] == "\\":
            # A line end may be all that parts a command from the text after it.
            open_groups[-1].append(f"{token[0].rstrip(' ')} " if _COMMAND.match(token[0]) else token[0])
        elif text := token[0].replace("\r", "").replace("\n", ""):
            open_groups[-1].append(text)
    raise Unreadable("The RTF file is cut short.")


def _command(token: Any) -> tuple[str, int | None]:
    found = _COMMAND.match(token) if isinstance(token, str) else None
    return (found[1], int(found[2]) if found[2] else None) if found else ("", None)


def _name(group: Group) -> str:
    return next((_command(token)[0] for token in group if token != "\\*"), "")


def _find(group: Group, name: str) -> Group:
    for inner in group:
        if isinstance(inner, list) and (found := inner if _name(inner) == name else _find(inner, name)):
            return found
    return []


def _source(group: Group) -> str:
    kept = (token for token in group if isinstance(token, str) or _name(token) != "mmathPict")
    return "{" + "".join(token if isinstance(token, str) else _source(token) for token in kept) + "}"


def _plain(group: Group) -> str:
    return "".join(_plain(token) if isinstance(token, list) else token * (token[0] != "\\") for token in group)


class _Table:
    """A row may start late, with no cells for the columns that it leaves out."""

    def __init__(self) -> None:
        self._edges: set[int] = set()
        self._missing = 0
        self._is_inside = self._has_started = False

    def filled(self, token: str, name: str, number: int) -> str:
        """Call it with each command, in order."""
        if name == "trowd":
            self._missing = 0
        elif name == "trleft":
            passed = sorted(edge for edge in self._edges if edge <= number + _SLACK_TWIPS)[:_MOST_COLUMNS]
            self._missing = len(passed)
            return token + "".join(f"\\cellx{edge} " for edge in passed)
        elif name == "cellx" and all(abs(number - edge) > _SLACK_TWIPS for edge in self._edges):
            self._edges.add(number)
        elif name in ("pard", "intbl"):
            self._is_inside = name == "intbl"
            if self._is_inside and not self._has_started:
                self._has_started = True
                return token + "\\cell " * self._missing
        elif name == "row":
            self._has_started = False
        elif name == "par" and not self._is_inside:
            self._edges.clear()
        return token


class _Writer:
    def __init__(self, document: Group) -> None:
        self.inserts = marks.Inserts()
        self.margins: dict[str, list[str]] = {"header": [], "footer": []}
        fonts = re.sub(r"\{\\\*[^{}]*\}", "", _source(_find(document, "fonttbl")))
        named = re.findall(r"\\f(\d+) (?:\\\w+-?\d* )*([^\\;{}]+);", fonts)
        self._symbol_fonts = {int(number): name for number, name in named if symbol_font(name)}
        self._last = ""
        self._table = _Table()

    def _held(self, text: str) -> str:
        return "{\\uc0 " + self.inserts.hold(text).replace("\ufdd0", "\\u-560 ").replace("\ufdd1", "\\u-559 ") + "}"

    def shown(self, group: Group, state: _State) -> str:
        pieces, skipped = [], 0
        for token in group:
            if isinstance(token, list):
                pieces.append(self._inner(token, state))
                continue
            name, number = _command(token)
            if name and name not in _SIGNS:
                state = self._after(state, name, number)
                pieces.append(self._table.filled(token, name, number or 0))
            elif token == "\\*" or not (state.v or state.deleted or state.font):
                pieces.append(token if token[0] == "\\" else marks.shifted(token, state.shift, self._last))
                self._last = token if token[0] != "\\" else self._last
            elif state.v:
                pieces.append(f"{{\\uc0\\u{_NOTHING - 0x10000} }}")
            elif not state.deleted:
                text = chr((number or 0) % 0x10000) if name == "u" else " " if name else token
                text = chr(int(token[2:], 16)) if token.startswith("\\'") else text.removeprefix("\\")
                pieces.append(self._held(as_shown(text[skipped:], state.font)))
                skipped = state.stand_ins if name == "u" else max(skipped - len(text), 0)
        return "{" + "".join(pieces) + "}"

    def _after(self, state: _State, name: str, number: int | None) -> _State:
        match name:
            case "plain":
                return _State(stand_ins=state.stand_ins)
            case "v":
                return state._replace(v=number != 0)
            case "deleted":
                return state._replace(deleted=number != 0)
            case "super" | "sub" | "nosupersub":
                return state._replace(shift={"super": 1, "sub": -1}.get(name, 0) * (number != 0))
            case "up" | "dn":
                is_shifted = number is None or number >= marks.SHIFTED_HALF_POINTS
                return state._replace(shift=is_shifted * (1 if name == "up" else -1))
            case "f":
                return state._replace(font=self._symbol_fonts.get(number or 0))
            case "uc":
                return state._replace(stand_ins=number or 0)
        return state

    def _inner(self, group: Group, state: _State) -> str:
        name = _name(group)
        if re.fullmatch("(header|footer)[lrf]?", name):
            self.margins[name[:6]].append(self.shown(group[1:], _State()))
            return ""
        if name in ("field", "object", "shp", "pict", "shppict", "footnote") and (state.v or state.deleted):
            return ""
        if name == "field" and (shown := self._field(group)) is not None:
            return self._held(shown)
        if name == "object":
            is_equation = _plain(_find(group, "objclass")).strip().startswith("Equation")
            return self._held(marks.not_read("equation" if is_equation else "embedded object"))
        if name == "shp":
            picture, words = _find(group, "pict"), _find(group, "shptxt")
            return _source(picture) + (f"{{\\line {self.shown(words[1:], state)}}}" if words else "")
        is_text = name not in _NOT_TEXT and (group[:1] != ["\\*"] or name == "footnote")
        return self.shown(group, _State() if name == "footnote" else state) if is_text else _source(group)

    def _field(self, field: Group) -> str | None:
        """None if what it shows is stored with it."""
        code, form = _plain(_find(field, "fldinst")), _find(field, "formfield")
        flat = [token for each in form for token in (each if isinstance(each, list) else [each])]
        settings = dict(map(_command, flat))
        chosen = settings.get("ffres", _SAME_AS_DEFAULT)
        chosen = (settings.get("ffdefres") if chosen == _SAME_AS_DEFAULT else chosen) or 0
        if "FORMCHECKBOX" in code:
            return marks.box(bool(chosen)) if form else marks.not_read("tick box")
        if "FORMDROPDOWN" in code:
            entries = [each for each in (*form, *flat) if isinstance(each, list) and _name(each) == "ffl"]
            return "".join(_decoded(entry) for entry in entries[chosen : chosen + 1])
        return shown_by(_decoded(_find(field, "fldinst")))


def _decoded(entry: Group) -> str:
    def written(group: Group) -> str:
        kept = (token for token in group if token != "\\*" and _command(token)[0] in ("", "u"))
        return "".join(token if isinstance(token, str) else written(token) for token in kept)

    source = written(entry)
    source = re.sub(r"\\u(-?\d+) (?:\\'..|.)", lambda code: chr(int(code[1]) % 0x10000), source)
    source = re.sub(r"\\'(..)", lambda code: bytes.fromhex(code[1]).decode("cp1252", "replace"), source)
    return source.replace("\\\\", "\\").strip()
