"""ODT and ODP, as Markdown like that of DOCX and PPTX."""

from __future__ import annotations

import functools
import html
import re
from collections.abc import Iterable, Iterator
from typing import Any

from fanfold.documents.parse import Options, Unreadable, marks, paged
from fanfold.documents.parse.equations import mathml
from fanfold.documents.parse.glyphs import as_shown
from fanfold.documents.parse.graphics import shown_number
from fanfold.documents.parse.html import to_markdown, without_seams
from fanfold.documents.parse.images import is_icon, picture_text
from fanfold.documents.parse.numbering import spelled
from fanfold.documents.parse.package import Package, attribute, beside, tag_of
from fanfold.documents.parse.slide_order import Shape, in_order, slide_text

_UNSEEN = frozenset((
    "tracked-changes", "annotation", "forms", "title", "desc", "number", "ruby-text", "page-number", "page-count",
    "enhanced-geometry", "event-listeners", "binary-data", "notes", "page-thumbnail",
))  # fmt: skip
_WHITE_SPACE = {"s": " ", "tab": " ", "line-break": "<br>"}
_NUMBERS = {"1": "decimal", "a": "lowerLetter", "A": "upperLetter", "i": "lowerRoman", "I": "upperRoman", "": "none"}
_POINTS = {"cm": 28.35, "mm": 2.835, "in": 72, "pt": 1, "pc": 12, "px": 0.75}
_MOST_REPEATS = 100

Look = dict[str, str]


def read(data: bytes, options: Options) -> dict[str, Any]:
    package = Package(data)
    if b"encryption-data" in package.read("META-INF/manifest.xml"):
        raise Unreadable("The file is encrypted. Save a copy with no password.")
    content, styles = package.xml("content.xml"), package.xml("styles.xml")
    if (slides := content.find("{*}body/{*}presentation")) is not None:
        document = _Document(package, content, styles, options)
        return paged(map(document.slide, slides.iterfind("{*}page")), "Slide")
    if (body := content.find("{*}body/{*}text")) is None:
        raise Unreadable("The file is damaged, or is not what its extension says.")
    text = _Document(package, content, styles, options).markdown(body)
    # The automatic styles of the two parts may have the same names.
    pages = _Document(package, styles, styles, options)
    headers, footers = (
        marks.margins(kind, (line for part in parts for line in pages.markdown(part).splitlines()))
        for kind in ("header", "footer")
        for parts in [[part for part in styles.iterfind(".//{*}master-page/*") if tag_of(part).startswith(kind)]]
    )
    return {"text": "\n\n".join([*headers, text, *_comments(body), *footers]) if marks.has_words(text) else ""}


def _comments(element: Any) -> list[str]:
    return [marks.not_read("comments")] * (element.find(".//{*}annotation") is not None)


def _length(element: Any, name: str) -> float:
    found = re.fullmatch(r"(-?[\d.]+)([a-z]+)", attribute(element, name))
    return float(found[1]) * _POINTS.get(found[2], 1) if found else 0


class _Document:
    def __init__(self, package: Package, content: Any, styles: Any, options: Options) -> None:
        self._package, self._options = package, options
        named = [*styles.iterfind("{*}styles/*"), *content.iterfind("{*}automatic-styles/*")]
        self._styles = {attribute(style, "name"): style for style in named if tag_of(style) == "style"}
        self._lists = {attribute(style, "name"): style for style in named if tag_of(style) == "list-style"}
        self._outline = styles.find("{*}styles/{*}outline-style")
        self._controls = {attribute(control, "id"): control for control in content.iterfind(".//{*}form//*")}
        self._look = functools.cache(self._inherit)
        self._inserts = marks.Inserts()
        self._notes: list[str] = []
        self._counts: dict[str, list[int]] = {}
        """How far each list has come, by its id and by its style's name."""
        self._last = ""

    def _inherit(self, name: str) -> Look:
        look: Look = {}
        seen = set()
        while name not in seen and (style := self._styles.get(name)) is not None:
            seen.add(name)
            for part in (style, *style.iterchildren("{*}text-properties", "{*}drawing-page-properties")):
                look = {key.rpartition("}")[2]: value for key, value in part.attrib.items()} | look
            name = attribute(style, "parent-style-name")
        return look

    def markdown(self, element: Any) -> str:
        body = self._within(element, {})
        notes, self._notes = "".join(f"<li>{note}</li>" for note in self._notes), []
        return self._inserts.fill(to_markdown(f"<div>{body}</div><ol>{notes}</ol>", self._options))

    def slide(self, page: Any) -> str:
        title = next((shape for shape in page if attribute(shape, "class") == "title"), None)
        notes = [self.markdown(part) for part in page.iterfind("{*}notes/*") if attribute(part, "class") == "notes"]
        shapes = self._shapes(shape for shape in page if shape is not title and tag_of(shape) not in _UNSEEN)
        text = slide_text("" if title is None else self.markdown(title), shapes, "\n".join(notes))
        is_hidden = self._look(attribute(page, "style-name")).get("visibility") == "hidden"
        return f"{marks.HIDDEN_SLIDE}\n" * is_hidden + "\n\n".join([text, *_comments(page)])

    def _shapes(self, shapes: Iterable[Any]) -> Iterator[Shape]:
        for shape in shapes:
            if attribute(shape, "display") == "none":
                continue
            if tag_of(shape) in ("g", "a") and (inner := list(self._shapes(shape))):
                left, top = min(each.left for each in inner), min(each.top for each in inner)
                right, bottom = max(e.left + e.width for e in inner), max(e.top + e.height for e in inner)
                yield Shape(in_order(inner), left, top, right - left, bottom - top)
                continue
            look = self._look(attribute(shape.find(".//{*}span"), "style-name"))
            size = re.match(r"[\d.]+(?=pt)", look.get("font-size", ""))
            text = self._inserts.fill(to_markdown(f"<div>{self._html(shape, {})}</div>", self._options))
            left, top, width, height = (_length(shape, name) for name in ("x", "y", "width", "height"))
            emphasis = float(size[0]) if size else 18, look.get("font-weight") == "bold"
            yield Shape(text.replace("\n\n", "\n"), left, top, width, height, emphasis)

    def _within(self, element: Any, look: Look) -> str:
        pieces = [self._text(element.text, look)]
        for child in element:
            pieces += [self._html(child, look), self._text(child.tail, look)]
        return without_seams("".join(pieces))

    def _text(self, text: str | None, look: Look) -> str:
        if not text or look.get("display") == "none":
            return ""
        text = re.sub(r"[ \t\r\n]+", " ", as_shown(text, (look.get("font-name") or "").removesuffix("1")))
        position = look.get("text-position", "0").split()[0]
        shift = {"super": 1, "sub": -1}.get(position) or float(position.rstrip("%"))
        shown, self._last = html.escape(marks.shifted(text, shift, self._last)), text
        for tag, is_on in (
            ("b", look.get("font-weight") == "bold"),
            ("i", look.get("font-style") == "italic"),
            ("s", look.get("text-line-through-style", look.get("text-line-through-type", "none")) != "none"),
        ):
            shown = f"<{tag}>{shown}</{tag}>" if is_on else shown
        return shown

    def _html(self, element: Any, look: Look) -> str:
        name = tag_of(element)
        is_hidden = attribute(element, "display") == "none" or attribute(element, "is-hidden") == "true"
        if name in _UNSEEN or name.endswith("-source") or is_hidden:
            return ""
        if name in _WHITE_SPACE:
            return _WHITE_SPACE[name]
        if name in ("p", "h"):
            return self._paragraph(element, look)
        if name == "span":
            return self._within(element, look | self._look(attribute(element, "style-name")))
        if name == "a":
            return f'<a href="{html.escape(attribute(element, "href"))}">{self._within(element, look)}</a>'
        if name == "note":
            self._notes.append(self._within(element.find("{*}note-body"), {}))
            return f"<sup>[{len(self._notes)}]</sup>"
        if name == "list":
            return self._list(element, None, [], 0)
        if name.startswith(("table", "covered-table")):
            return self._table_part(element)
        if name == "frame":
            return "" if look.get("display") == "none" else self._frame(element)
        if name in ("control", "fieldmark", "fieldmark-start"):
            return html.escape(self._control(element) if name == "control" else _field(element))
        return self._within(element, look)

    def _paragraph(self, element: Any, look: Look, label: str = "") -> str:
        if any(attribute(field, "is-hidden") == "true" for field in element.iter("{*}hidden-paragraph")):
            return ""
        # Headings and the like are bold as a whole, which tells a model nothing.
        own = {
            key: value for key, value in self._look(attribute(element, "style-name")).items() if key != "font-weight"
        }
        if not (content := self._within(element, look | own)).strip():
            return ""
        if tag_of(element) == "p":
            return f"<div>{html.escape(label)} {content}</div>"
        level = min(max(int(attribute(element, "outline-level", "1")), 1), 10)
        is_in_outline = (
            own.get("list-style-name", "Outline") == "Outline" and tag_of(element.getparent()) != "list-item"
        )
        if is_in_outline and attribute(element, "is-list-header") != "true":
            label = _label(self._outline, self._counts.setdefault("", []), level - 1, element)
        return f"<h{min(level, 6)}>{html.escape(label)} {content}</h{min(level, 6)}>"

    def _list(self, element: Any, style: Any, counts: list[int], depth: int) -> str:
        name = attribute(element, "style-name")
        if not name and not depth:
            name = self._look(attribute(element.find(".//{*}p"), "style-name")).get("list-style-name", "")
        style = self._lists.get(name, self._outline if name == "Outline" else style)
        if not depth:
            earlier = attribute(element, "continue-list") or name * (attribute(element, "continue-numbering") == "true")
            counts = self._counts.get(f"list {earlier}", []) if earlier else []
            self._counts[f"list {name}"] = self._counts[f"list {attribute(element, 'id')}"] = counts
        is_bulleted = attribute(_level(style, depth), "num-format", "•") == "•"
        items = []
        for item in element:
            parts = []
            for part in item:
                if tag_of(part) == "list":
                    parts.append(self._list(part, style, counts, depth + 1))
                elif tag_of(part) in ("p", "h") and not parts and not is_bulleted and tag_of(item) == "list-item":
                    parts.append(self._paragraph(part, {}, _label(style, counts, depth, item)))
                elif shown := self._html(part, {}):
                    parts.append(shown)
            has_bullet = is_bulleted and tag_of(item) == "list-item" and item.find("{*}p") is not None
            items.append(f"<li>{''.join(parts)}</li>" if has_bullet else "".join(parts))
        return f"<ul>{''.join(items)}</ul>" if is_bulleted else "".join(items)

    def _table_part(self, element: Any) -> str:
        tag = {"table": "table", "table-row": "tr", "table-cell": "td"}.get(tag_of(element))
        if tag_of(element) == "covered-table-cell":
            return ""
        if tag is None:
            return self._within(element, {})
        spans = [int(attribute(element, f"number-{what}-spanned", "1")) for what in ("columns", "rows")]
        repeats = attribute(element, "number-columns-repeated") or attribute(element, "number-rows-repeated", "1")
        part = f'<{tag} colspan="{spans[0]}" rowspan="{spans[1]}">{self._within(element, {})}</{tag}>'
        return part * min(int(repeats), _MOST_REPEATS)

    def _frame(self, frame: Any) -> str:
        """Its first child is its content, and any others stand in for that."""
        if (content := next(iter(frame), None)) is None:
            return ""
        name, address = tag_of(content), beside("", attribute(content, "href"))
        if name in ("text-box", "table"):
            return self._html(content, {})
        if name == "image":
            description = frame.findtext("{*}desc") or frame.findtext("{*}title") or ""
            if not description and is_icon(_length(frame, "width"), _length(frame, "height")):
                return ""
            text = picture_text(self._package.read(address), description, self._options)
        elif name == "object":
            inner = content[0] if content.find("{*}math") is not None else self._package.xml(f"{address}/content.xml")
            text = mathml(inner) if tag_of(inner) == "math" else self._object(inner)
        else:
            text = marks.not_read("video or sound" if name == "plugin" else "embedded object")
        return self._inserts.hold(text)

    def _object(self, inner: Any) -> str:
        if (sheets := inner.find("{*}body/{*}spreadsheet")) is not None:
            return f"[Embedded object]\n{self.markdown(sheets)}"
        if (chart := inner.find("{*}body/{*}chart/{*}chart")) is None:
            return marks.not_read("embedded object")
        rows = [
            ["" if text == "NaN" else text for cell in row for text in [cell.findtext("{*}p") or ""]]
            for row in chart.iterfind("{*}table//{*}table-row")
        ]
        if any(attribute(axis, "axis-type") == "date" for axis in chart.iterfind(".//{*}axis")):
            for row in rows[1:]:
                row[:1] = [str(shown_number(label, "yyyy", is_label=True)) for label in row[:1]]
        title = chart.findtext("{*}title/{*}p")
        return f"[Chart{f': {title}' * bool(title)}]\n\n{marks.table(rows) or marks.not_read('chart')}"

    def _control(self, place: Any) -> str:
        if (control := self._controls.get(attribute(place, "control"))) is None or tag_of(control) == "password":
            return ""
        if tag_of(control) in ("checkbox", "radio"):
            is_ticked = (
                attribute(control, "current-state") == "checked" or attribute(control, "current-selected") == "true"
            )
            return f" {marks.box(is_ticked)} {attribute(control, 'label')} "
        chosen = [attribute(each, "label") for each in control if attribute(each, "current-selected") == "true"]
        return f" {', '.join(chosen) or attribute(control, 'current-value') or attribute(control, 'label')} "


def _field(mark: Any) -> str:
    """A form field that came from Word."""
    settings = [(attribute(setting, "name"), attribute(setting, "value")) for setting in mark]
    if attribute(mark, "type").endswith("FORMCHECKBOX"):
        return marks.box(dict(settings).get("Checkbox_Checked") == "true")
    entries = dict(enumerate(value for name, value in settings if name == "Dropdown_ListEntry"))
    return entries.get(int(dict(settings).get("Dropdown_Selected", 0)), "")


def _level(style: Any, depth: int) -> Any:
    return next((each for each in (() if style is None else style) if attribute(each, "level") == str(depth + 1)), None)


def _label(style: Any, counts: list[int], depth: int, item: Any) -> str:
    """The next number of a list, whose `counts` it moves on."""
    levels = [_level(style, at) for at in range(depth + 1)]
    is_new = len(counts) <= depth
    counts[:] = counts[: depth + 1] + [int(attribute(level, "start-value", "1")) for level in levels[len(counts) :]]
    counts[depth] = int(attribute(item, "start-value") or counts[depth] + (not is_new))
    numbers = [
        spelled(count, _NUMBERS.get(attribute(level, "num-format")))
        for count, level in zip(counts, levels, strict=True)
    ]
    if form := attribute(levels[-1], "num-list-format"):
        return re.sub(r"%(\d+)%", lambda place: "".join(numbers[int(place[1]) - 1 : int(place[1])]), form)
    shown = ".".join(filter(None, numbers[-int(attribute(levels[-1], "display-levels", "1")) :]))
    return attribute(levels[-1], "num-prefix") + shown + attribute(levels[-1], "num-suffix")
