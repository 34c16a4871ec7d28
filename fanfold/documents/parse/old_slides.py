"""PPT, as the same Markdown as PPTX. The format is Microsoft's [MS-PPT]."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from typing import Any

from olefile import OleFileIO

from fanfold.documents.parse import Options, Unreadable, marks, paged, read_as
from fanfold.documents.parse.glyphs import as_shown
from fanfold.documents.parse.images import is_icon, picture_text
from fanfold.documents.parse.office_records import PICTURE, SHAPE, Record, records, stored_picture
from fanfold.documents.parse.slide_order import Shape, in_order, slide_text

_ENCRYPTED = 0xF3D1C4DF
_SLIDE_FACTS, _SLIDE_ENTRY, _SHOW_SETTINGS, _OBJECT, _FONT, _LIST = 1007, 1011, 1017, 3009, 4023, 4080
_TEXT_REFERENCE, _TEXT_KIND, _WIDE_TEXT, _STYLES, _NARROW_TEXT = 3998, 3999, 4000, 4001, 4008
_GROUP, _TEXT_BOX, _PLACE_IN_GROUP, _PLACE = 0xF003, 0xF00D, 0xF00F, 0xF010
_TABLE = 0x039F
_TITLES, _NOTES = (0, 6), 2
_COMMENT = struct.pack("<HH", 0xF, 12000)
_UNITS_IN_A_POINT = 8
# The settings that a mask announces, in the order in which they follow it, with their sizes.
_TABS, _FLAGS, _TYPEFACE, _SIZE, _POSITION = 0x100000, 0xFFFF, 0x10000, 0x20000, 0x80000
_OF_PARAGRAPHS = {
    0xF: 2, 0x80: 2, 0x10: 2, 0x40: 2, 0x20: 4, 0x800: 2, 0x1000: 2, 0x2000: 2, 0x4000: 2, 0x100: 2, 0x400: 2,
    0x8000: 2, _TABS: 2, 0x10000: 2, 0xE0000: 2, 0x200000: 2,
}  # fmt: skip
_OF_CHARACTERS = {_FLAGS: 2, _TYPEFACE: 2, 0x200000: 2, 0x400000: 2, 0x800000: 2, _SIZE: 2, 0x40000: 4, _POSITION: 2}
_BOLD, _STRUCK = 0x1, 0x100


def read(data: bytes, options: Options) -> dict[str, Any]:
    if data.startswith(b"PK"):
        return read_as("pptx", data, options)
    with OleFileIO(io.BytesIO(data)) as file:
        user, stream, pictures = (
            file.openstream(name).read() if file.exists(name) else b""
            for name in ("Current User", "PowerPoint Document", "Pictures")
        )
    if not stream:
        raise Unreadable("The file is encrypted, or is not what its extension says.")
    token, last_edit = struct.unpack_from("<II", user, 12)
    if token == _ENCRYPTED:
        raise Unreadable("The file is encrypted. Save a copy with no password.")
    deck = _Deck(memoryview(stream), last_edit, pictures, options)
    notes = {key: (page, texts) for key, page, texts in deck.listed(2)}
    return paged((deck.slide(page, texts, notes) for _, page, texts in deck.listed(0)), "Slide")


class _Deck:
    def __init__(self, stream: memoryview, edit: int, pictures: bytes, options: Options) -> None:
        self._stream, self._pictures, self._options = stream, pictures, options
        self._places: dict[int, int] = {}
        (document,) = struct.unpack_from("<I", stream, edit + 24)
        # Each quick save adds to the file, which still holds the slides as they were before it.
        while edit:
            earlier, directory = struct.unpack_from("<II", stream, edit + 16)
            numbers = (number for (number,) in struct.iter_unpack("<I", next(records(stream[directory:])).content))
            for entry in numbers:
                for key in range(entry & 0xFFFFF, (entry & 0xFFFFF) + (entry >> 20)):
                    self._places.setdefault(key, next(numbers))
            edit = earlier if earlier < edit else 0
        self._document = self._record(document)
        self._fonts = {
            font.instance: bytes(font.content[:64]).decode("utf-16-le", "replace").partition("\0")[0]
            for font in self._document.find(_FONT)
        }

    def _record(self, key: int) -> Record:
        return next(records(self._stream[self._places[key] :]))

    def listed(self, kind: int) -> list[tuple[int, Record, list[list[Record]]]]:
        """Each slide or page of notes: its id, itself, and the texts that the outline keeps for it."""
        pages: list[tuple[int, Record, list[list[Record]]]] = []
        for record in (r for each in self._document.children(_LIST) if each.instance == kind for r in each.children()):
            if record.kind == _SLIDE_ENTRY:
                key, _, _, page_id = struct.unpack_from("<4I", record.content)
                pages.append((page_id, self._record(key), []))
            elif record.kind == _TEXT_KIND:
                pages[-1][2].append([record])
            elif pages and pages[-1][2]:
                pages[-1][2][-1].append(record)
        return pages

    def slide(self, page: Record, outline: list[list[Record]], notes: dict[int, Any]) -> str:
        shapes = [shape for group in page.find(_GROUP) for shape in self._shapes(group, outline)]
        title = next((shape for kind, shape in shapes if kind in _TITLES), None)
        said = []
        if found := notes.get(struct.unpack_from("<I", page.first(_SLIDE_FACTS), 16)[0]):
            said = [
                s.text for group in found[0].find(_GROUP) for kind, s in self._shapes(group, found[1]) if kind == _NOTES
            ]
        others = (shape for _, shape in shapes if shape is not title)
        text = slide_text(title.text if title else "", others, "\n".join(said))
        text += f"\n\n{marks.not_read('comments')}" * (_COMMENT in bytes(page.content))
        is_hidden = int.from_bytes(page.first(_SHOW_SETTINGS)[10:11]) & 4
        return f"{marks.HIDDEN_SLIDE}\n{text}" if is_hidden else text

    def _shapes(self, group: Record, outline: list[list[Record]]) -> Iterator[tuple[int, Shape]]:
        """Each with the kind of its text. A group's first record is about the group itself."""
        for member in group.children(SHAPE, _GROUP)[1:]:
            if member.kind == _GROUP:
                inner, own = [shape for _, shape in self._shapes(member, outline)], member.children(SHAPE)[0]
                yield -1, Shape(_table(inner) if own.properties().get(_TABLE) else in_order(inner), *_place(own))
                continue
            place, parts = _place(member), [part for box in member.children(_TEXT_BOX) for part in box.children()]
            if parts and parts[0].kind == _TEXT_REFERENCE:
                parts = outline[int.from_bytes(parts[0].content, "little")]
            atoms = {part.kind: bytes(part.content) for part in parts}
            text, emphasis = self._text(atoms)
            if member.first(_OBJECT):
                text = marks.not_read("chart or embedded object")
            elif not text and (number := member.properties().get(PICTURE)) and not is_icon(*place[2:]):
                text = picture_text(stored_picture(self._document, number, self._pictures), "", self._options)
            yield int.from_bytes(atoms.get(_TEXT_KIND, b"\4"), "little"), Shape(text, *place, emphasis)

    def _text(self, atoms: dict[int, bytes]) -> tuple[str, tuple[float, bool]]:
        wide = atoms.get(_WIDE_TEXT) or atoms.get(_NARROW_TEXT, b"").decode("latin-1").encode("utf-16-le")
        styles = io.BytesIO(atoms.get(_STYLES, b""))
        list(_runs(styles, len(wide) // 2, _OF_PARAGRAPHS))
        runs = list(_runs(styles, len(wide) // 2, _OF_CHARACTERS))
        text = ""
        for start, end, look in [*runs, (runs[-1][1] if runs else 0, len(wide), {})]:
            piece = wide[2 * start : 2 * end].decode("utf-16-le", "replace").replace("\r", "\n").replace("\v", "\n")
            piece = as_shown(piece, self._fonts.get(look.get(_TYPEFACE, -1)))
            piece = marks.shifted(piece, look.get(_POSITION, 0), text)
            text += marks.struck(piece) if look.get(_FLAGS, 0) & _STRUCK else piece
        first = runs[0][2] if runs else {}
        # A star stands for the slide's number or the date.
        lines = [line for line in text.split("\n") if line.strip() not in ("", "*")]
        return "\n".join(lines), (first.get(_SIZE, 18), bool(first.get(_FLAGS, 0) & _BOLD))


def _runs(styles: io.BytesIO, length: int, sizes: dict[int, int]) -> Iterator[tuple[int, int, dict[int, int]]]:
    def number(size: int) -> int:
        return int.from_bytes(styles.read(size), "little", signed=True)

    start = 0
    while start <= length and (count := number(4)) > 0:
        styles.read(2 if sizes is _OF_PARAGRAPHS else 0)
        mask, look = number(4), {}
        for setting in (setting for setting in sizes if mask & setting):
            look[setting] = number(sizes[setting])
            styles.read(4 * max(look[setting], 0) if setting == _TABS else 0)
        if _FLAGS in look:
            look[_FLAGS] &= mask
        yield start, start + count, look
        start += count


def _place(shape: Record) -> tuple[float, float, float, float]:
    if place := shape.first(_PLACE_IN_GROUP):
        left, top, right, bottom = struct.unpack("<4i", place)
    else:
        place = shape.first(_PLACE) or bytes(8)
        top, left, right, bottom = struct.unpack("<4h" if len(place) == 8 else "<4i", place)
    left, top, right, bottom = (edge / _UNITS_IN_A_POINT for edge in (left, top, right, bottom))
    return left, top, right - left, bottom - top


def _table(shapes: list[Shape]) -> str:
    """A table is a group of its cells and the lines between them."""
    cells = {(shape.top, shape.left): shape.text for shape in shapes if shape.width and shape.height}
    tops, lefts = (sorted({place[axis] for place in cells}) for axis in (0, 1))
    return marks.table([cells.get((top, left), "") for left in lefts] for top in tops)
