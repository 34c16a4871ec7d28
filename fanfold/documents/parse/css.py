"""What a page's own styles hide, strike out or raise, on a wide screen. Style sheets elsewhere are not fetched."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import soupsieve
import tinycss2
from bs4 import BeautifulSoup
from bs4.element import NavigableString, Tag
from tinycss2.color3 import parse_color

from fanfold.documents.parse.glyphs import as_shown, symbol_font

_SCREEN_PIXELS = 1280
_PROPERTIES = frozenset((
    "display", "visibility", "opacity", "font-size", "font", "color", "background", "background-color",
    "background-image", "text-decoration", "text-decoration-line", "vertical-align", "overflow", "height", "max-height",
    "width", "max-width", "position", "left", "top", "text-indent", "clip", "font-family",
    "animation", "animation-name", "transition", "overflow-y", "transform", "clip-path", "content-visibility",
    "font-variant-position", "list-style", "list-style-type", "content",
))  # fmt: skip
_NOTHING = re.compile(r"(0+\.?0*|\.0+)([a-z]*|%)")
_FAR_AWAY = re.compile(r"-\d{4,}(\.\d+)?[a-z]+|-\d{3,}r?em")
_ABSOLUTE_SIZE = re.compile(r"\d(px|pt|rem|vw)|small|medium|large")
_VARIABLE = re.compile(r"var\(\s*(--[\w-]+)\s*(?:,\s*([^()]*))?\)")
_SET_APART = frozenset(("block", "flex", "grid", "list-item", "table-cell", "table-row"))
_INLINE = frozenset(("span", "a", "font", "small", "b", "strong", "i", "em", "u"))
_LIST_TYPES = {"lower-alpha": "a", "lower-latin": "a", "upper-alpha": "A", "upper-latin": "A"}
_LIST_TYPES |= {"lower-roman": "i", "upper-roman": "I", "decimal": "1"}
_GENERATED = re.compile(r"::?(before|after)$")
# Other generated content is ornament, such as arrows and the letters of icon fonts.
_MEANINGFUL = re.compile(r"\w\w|[\d☐☑☒✓✔✗✘$€£¥%]")
_LONGEST_SELECTOR = 2000
_WHITE = (1, 1, 1, 1)

Style = dict[str, str]


class _Inherited(NamedTuple):
    is_invisible: bool = False
    has_no_size: bool = False
    is_struck: bool = False
    font: str | None = None
    variables: Mapping[str, str] = MappingProxyType({})
    is_laid_out: bool = False
    """Whether its parent sets each child apart, as a flex box or a grid does."""
    ink: Any = None
    paper: Any = None
    """None if it cannot be known."""

    @property
    def hides(self) -> bool:
        # Clear letters let a picture or a gradient show through them, and then the paper is not known.
        is_clear = self.paper is not None and getattr(self.ink, "alpha", 1) == 0
        return self.is_invisible or self.has_no_size or is_clear or (self.ink is not None and self.ink == self.paper)


def apply_styles(page: BeautifulSoup) -> None:
    """Remove what is hidden, and put the tags `s`, `sup` and `sub` where a style has their effect."""
    styles = _cascade(page)
    # A style sheet that is not here may put anything behind white letters.
    is_open = any(re.search("@import|color-scheme", sheet.get_text()) for sheet in page.find_all("style"))
    knows_colours = not (is_open or page.find("link", rel="stylesheet"))
    labelled = {label.get("for") for label in page.find_all("label") if re.search(r"\w", label.get_text())} - {None}
    waiting: list[tuple[Tag, _Inherited]] = [(page, _Inherited(paper=_WHITE))]
    while waiting:
        element, around = waiting.pop()
        style, around = _resolved(styles.get(id(element), {}), around)
        # A page that hides all of itself is waiting for a script to show it.
        if element.name in ("html", "body"):
            style = {name: value for name, value in style.items() if name.startswith(("color", "background"))}
        if _is_out_of_sight(element, style) and not _is_styled_box(element, labelled):
            element.extract()
            continue
        state = _inherit(around, element, style)
        display = style.get("display", "")
        if element.name != "sup" and not _shifted(style, element) and (around.is_laid_out or display in _SET_APART):
            # Two numbers in boxes of their own must not run into one.
            element.insert_before(" ")
            element.insert_after(" ")
        if state.is_laid_out != display.endswith(("flex", "grid")):
            state = state._replace(is_laid_out=not state.is_laid_out)
        state = state if knows_colours else state._replace(ink=None)
        for child in list(element.children):
            if isinstance(child, Tag):
                waiting.append((child, state))
            elif type(child) is NavigableString and child.strip():
                if state.hides:
                    child.extract()
                    continue
                if state.font:
                    child.replace_with(child := NavigableString(as_shown(child, state.font)))
                if state.is_struck and not child.find_parent(("s", "del", "strike")):
                    child.wrap(page.new_tag("s"))
        if element.name in ("img", "input") and state.is_invisible:
            element.extract()
        else:
            _restate(element, style)


def _restate(element: Tag, style: Style) -> None:
    """Say in HTML what the style says of a raised text or of a list's numbers."""
    if element.name in _INLINE:
        element.name = _shifted(style, element) or element.name
    elif element.name == "ol":
        for word in _LIST_TYPES.keys() & style.get("list-style-type", style.get("list-style", "")).split():
            element["type"] = _LIST_TYPES[word]


def _resolved(style: Style, around: _Inherited) -> tuple[Style, _Inherited]:
    """With the values of its variables, which are handed down."""
    if own := {name: value for name, value in style.items() if name.startswith("--")}:
        around = around._replace(variables={**around.variables, **own})

    def value_of(use: re.Match[str]) -> str:
        return around.variables.get(use[1], use[2] or use[0])

    return {name: _VARIABLE.sub(value_of, value) for name, value in style.items() if name not in own}, around


def _shifted(style: Style, element: Tag) -> str | None:
    if style.get("position") == "relative" and "font-size" in style and re.match(r"-[\d.]*[1-9]", style.get("top", "")):
        return "sup"
    place = style.get("font-variant-position") or style.get("vertical-align", "")
    # Boxes are lined up in these ways too, so only a small number counts.
    is_small = element.name in _INLINE and ("font-size" in style or element.name == "small")
    if is_small and re.match(r"(text-)?top|[0.]*[1-9]", place) and re.fullmatch(r"-?\d{1,3}", element.text.strip()):
        return "sup"
    return {"super": "sup", "sub": "sub"}.get(place)


def _is_styled_box(element: Tag, labelled: set[Any]) -> bool:
    """It is hidden, and a drawing in its label takes its place. One with no words only opens a menu."""
    is_box = element.name == "input" and str(element.get("type")).lower() in ("checkbox", "radio")
    return is_box and (element.get("id") in labelled or element.find_parent("label") is not None)


def _is_out_of_sight(element: Tag, style: Style) -> bool:
    if element.has_attr("hidden") or (element.name == "dialog" and not element.has_attr("open")):
        return True
    if not style:
        return False
    sizes = [style.get(name, "") for name in ("height", "max-height", "width", "max-width")]
    fades_in = style.keys() & {"animation", "animation-name", "transition"}
    is_placed = style.get("position") in ("absolute", "fixed")
    is_clipped = "hidden" in (style.get("overflow"), style.get("overflow-y"))
    return bool(
        style.get("display") == "none"
        or style.get("content-visibility") == "hidden"
        or style.get("clip-path") in ("inset(50%)", "inset(100%)")
        or (re.search(r"scale[xy]?\(0\)", style.get("transform", "")) and not fades_in)
        or (_NOTHING.fullmatch(style.get("opacity", "")) and not fades_in)
        or (is_clipped and any(_NOTHING.fullmatch(size) or size == "1px" for size in sizes))
        or (is_placed and any(_FAR_AWAY.fullmatch(style.get(side, "")) for side in ("left", "top")))
        or (is_placed and re.fullmatch(r"rect\(([01](px)?[, ]*){4}\)", style.get("clip", "")))
        or _FAR_AWAY.fullmatch(style.get("text-indent", ""))
    )


def _inherit(state: _Inherited, element: Tag, style: Style) -> _Inherited:
    if not style and not element.attrs and element.name != "a":
        return state
    if "visibility" in style:
        state = state._replace(is_invisible=style["visibility"] in ("hidden", "collapse"))
    size = style.get("font-size") or style.get("font", "").partition("/")[0]
    if _NOTHING.fullmatch(size) or _ABSOLUTE_SIZE.search(size):
        state = state._replace(has_no_size=bool(_NOTHING.fullmatch(size)) or size in ("1px", "1pt"))
    if "line-through" in style.get("text-decoration", "") + style.get("text-decoration-line", ""):
        state = state._replace(is_struck=True)
    if family := style.get("font-family") or element.get("face"):
        state = state._replace(font=symbol_font(str(family).partition(",")[0]))
    if (ink := style.get("color") or element.get("color") or element.get("text")) or element.name == "a":
        state = state._replace(ink=parse_color(str(ink or "")))
    paper = style.get("background-color") or style.get("background") or element.get("bgcolor")
    if "background-image" in style or element.get("background") or style.get("position", "static") != "static":
        return state._replace(paper=None)
    return state._replace(paper=parse_color(str(paper))) if paper else state


def _cascade(page: BeautifulSoup) -> dict[int, Style]:
    """By each element's `id()`."""
    elements = page.find_all(True)
    # Trying every rule on every element would take minutes on a large page.
    by_name: defaultdict[str, list[Tag]] = defaultdict(list, {"": list(elements)})
    found: defaultdict[int, list[tuple[bool, int, str, str]]] = defaultdict(list)
    generated: dict[tuple[int, str], tuple[Tag, Tag]] = {}
    for element in elements:
        for name in (
            element.name,
            f"#{element.get('id')}",
            *(f".{each}" for each in element.get_attribute_list("class")),
        ):
            by_name[name].append(element)
        if inline := element.get("style"):
            found[id(element)] += [(important, 1 << 30, *rest) for important, *rest in _declarations(inline)]  # type: ignore[misc]
    for sheet in page.find_all("style"):
        if not _suits_a_screen(str(sheet.get("media", ""))) or sheet.find_parent(("noscript", "template")):
            continue
        for selector, declarations in _rules(tinycss2.parse_stylesheet(sheet.get_text(), True, True)):
            if side := _GENERATED.search(selector):
                selector = selector[: side.start()]
            weight = 10_000 * selector.count("#") + 100 * len(re.findall(r"[.\[]|:(?!not)", selector))
            weight += len(re.findall(r"(?:^|[\s>+~])[a-zA-Z]", selector))
            for element in _matching(selector, by_name):
                if side:
                    element = generated.setdefault((id(element), side[1]), (element, Tag(name="span")))[1]
                found[id(element)] += [(important, weight, name, value) for important, name, value in declarations]
    styles = {
        key: {name: value for _, _, name, value in sorted(declared, key=lambda each: each[:2])}
        for key, declared in found.items()
    }
    for (_, where), (element, added) in generated.items():
        # One that is left out is freed, and a later element may get its `id()`.
        if text := _generated_text(style := styles.pop(id(added)), element):
            added.string, styles[id(added)] = text, style
            element.insert(0 if where == "before" else len(element), added)
    return styles


def _generated_text(style: Style, element: Tag) -> str:
    content = tinycss2.parse_one_component_value(style.get("content", ""))
    text: str = content.value if content.type == "string" else ""
    is_sign = text in ("-", "−") and element.name != "li" and element.text[:1].isdigit()
    return text if (is_sign or _MEANINGFUL.search(text)) and not element.can_be_empty_element else ""


def _matching(selector: str, by_name: dict[str, list[Tag]]) -> list[Tag]:
    last = re.search(r"([.#]?[\w-]+)(?::[\w-]+)*$", selector)
    name = last[1] if last and "\\" not in selector and selector[: last.start()][-1:] != ":" else ""
    if not (candidates := by_name.get(name if name[:1] in ".#" else name.lower())):
        return []
    try:
        return list(filter(soupsieve.compile(selector).match, candidates))
    except (soupsieve.SelectorSyntaxError, NotImplementedError):
        # A browser too passes over a rule that it does not understand.
        return []


def _selectors(prelude: list[Any], outer: str) -> Iterator[str]:
    for is_comma, tokens in itertools.groupby(prelude, lambda token: token == ","):
        if not is_comma and len(outer) < _LONGEST_SELECTOR:
            selector = tinycss2.serialize(tokens).strip()
            yield selector.replace("&", outer) if outer and "&" in selector else f"{outer} {selector}".strip()


def _rules(rules: list[Any], outer: str = "") -> Iterator[tuple[str, list[tuple[bool, str, str]]]]:
    for rule in rules:
        if rule.type == "qualified-rule":
            selectors = list(_selectors(rule.prelude, outer))
            if declarations := _declarations(rule.content):
                yield from ((selector, declarations) for selector in selectors)
            if any(token.type == "{} block" for token in rule.content):
                around = selectors[0] if len(selectors) == 1 else f":is({', '.join(selectors)})"
                yield from _rules(tinycss2.parse_blocks_contents(rule.content, True, True), around)
        elif rule.type == "at-rule" and rule.content:
            is_for_screen = rule.lower_at_keyword == "media" and _suits_a_screen(tinycss2.serialize(rule.prelude))
            if is_for_screen or rule.lower_at_keyword == "layer":
                yield from _rules(tinycss2.parse_rule_list(rule.content, True, True), outer)


def _declarations(block: Any) -> list[tuple[bool, str, str]]:
    return [
        (each.important, each.lower_name, value if each.lower_name == "content" else value.lower())
        for each in tinycss2.parse_blocks_contents(block, True, True)
        if each.type == "declaration" and (each.lower_name in _PROPERTIES or each.name.startswith("--"))
        for value in [tinycss2.serialize(each.value).strip()]
    ]


def _suits_a_screen(queries: str) -> bool:
    def holds(condition: str) -> bool:
        if width := re.fullmatch(r"\(\s*(min|max)-(?:device-)?width\s*:\s*(\d+)[.\d]*(px|r?em)\s*\)", condition):
            pixels = int(width[2]) * (1 if width[3] == "px" else 16)
            return pixels <= _SCREEN_PIXELS if width[1] == "min" else pixels >= _SCREEN_PIXELS
        return condition.removeprefix("only ") in ("", "all", "screen", "not print")

    return any(all(holds(part.strip()) for part in query.split(" and ")) for query in queries.lower().split(","))
