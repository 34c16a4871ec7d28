"""DOC, through anydoc, which gives the structure but reads each character as it is stored.

So a character that shows as something else, or not at all, is first overwritten with one that the file does not use,
and that is translated afterwards. The format is Microsoft's [MS-DOC].
"""

from __future__ import annotations

import io
import re
import struct
from collections.abc import Iterator
from typing import Any

from olefile import OleFileIO

from fanfold.documents.parse import Options, Unreadable, marks
from fanfold.documents.parse.attachments import inner_text
from fanfold.documents.parse.converted import converted_text
from fanfold.documents.parse.field_codes import shown_by
from fanfold.documents.parse.glyphs import as_shown, symbol_font
from fanfold.documents.parse.images import picture_text
from fanfold.documents.parse.office_records import PICTURE, SHAPE, records, stored_picture
from fanfold.documents.parse.old_word_file import DATA_PLACE, FONT, Run, WordFile

_HIDDEN, _DELETED, _STRUCK, _TWICE_STRUCK, _SHIFT, _SYMBOL = 0x083C, 0x0800, 0x0837, 0x2A53, 0x2A48, 0x6A09
_LIFT = 0x4845
_OBJECT = 0x010B
_FIELD = re.compile("\x13([^\x13\x14\x15]*)(?:\x14[^\x13\x15]*)?\x15")
_SAME_AS_DEFAULT = 25
_WORD_97 = 0xC1
_DRAWINGS = 50


def read(data: bytes, options: Options) -> dict[str, Any]:
    if not data.startswith(b"\xd0\xcf\x11\xe0"):
        # Many programs give this extension to RTF or HTML, since Word opens those too.
        return {"text": inner_text("", data, options)}
    with OleFileIO(stream := io.BytesIO(data), write_mode=True) as container:
        if not container.exists("WordDocument"):
            raise Unreadable("The file is encrypted, or is not what its extension says.")
        main = container.openstream("WordDocument").read()
        version, flags = struct.unpack_from("<2xH6xH", main)
        if flags & 0x100:
            raise Unreadable("The file is encrypted. Save a copy with no password.")
        if version < _WORD_97:
            raise Unreadable("The file is from Word 95 or before. Save it as .docx.")
        tables, extra = (
            container.openstream(name).read() if container.exists(name) else b""
            for name in ("1Table" if flags & 0x200 else "0Table", "Data")
        )
        file = WordFile(main, tables)
        shown = _changes(file, extra)
        rewritten, meanings = _overwritten(file, shown)
        container.write_stream("WordDocument", rewritten)
        text = converted_text(stream.getvalue(), "doc", options, meanings)

    def lines(story: int) -> list[str]:
        whole = "".join(shown.get(at, file.text[at]) for at in file.stories[story])
        whole = re.sub("\x13[^\x14\x15]*|[\0-\x06\x08\x14\x15\x1f]", "", whole).replace("\x1e", "-")
        return [line for line in map(str.strip, re.split("[\r\x07\x0b]", _joined(whole))) if line]

    body = "\n\n".join([_joined(text), *lines(6), *_floating_pictures(file, options)])
    comments = [marks.not_read("comments")] * bool(lines(4))
    margins = marks.margins("header or footer", lines(2) + lines(7))
    return {"text": "\n\n".join([*margins, body, *comments]) if marks.has_words(body) else ""}


def _joined(text: str) -> str:
    return re.sub(r"</(su[pb])><\1>|~~~~", "", text)


def _is_on(run: Run, setting: int) -> bool:
    return bool(run.look.get(setting, 0) & 1)


def _changes(file: WordFile, extra: bytes) -> dict[int, str]:
    """What shows in place of the character at each position, where that differs."""
    shown: dict[int, str] = {}
    data_places = {}
    for run in file.runs:
        text, look = file.text[run.start : run.end], run.look
        if DATA_PLACE in look:
            data_places[run.start] = look[DATA_PLACE]
        font = file.fonts.get(look[_SYMBOL] & 0xFFFF if _SYMBOL in look else look.get(FONT, -1))
        lift = int.from_bytes(look.get(_LIFT, 0).to_bytes(2), signed=True)
        shift = {1: 1, 2: -1}.get(look.get(_SHIFT, 0)) or lift * (abs(lift) >= marks.SHIFTED_HALF_POINTS)
        tag = "sup" if shift > 0 else "sub"
        is_shifted = marks.shifted(text, shift, file.text[max(run.start - 1, 0) : run.start]) != text
        is_dead = _is_on(run, _HIDDEN) or _is_on(run, _DELETED)
        # anydoc finds the single line by itself, but only in the body and its notes.
        is_struck = _is_on(run, _TWICE_STRUCK) != (_is_on(run, _STRUCK) and run.start >= file.stories[6].start)
        if is_dead or is_shifted or is_struck or _SYMBOL in look or symbol_font(font):
            for at, stored in enumerate(text, run.start):
                if stored >= " " or (is_dead and stored in "\1\t"):
                    seen = as_shown(chr(look[_SYMBOL] >> 16) if _SYMBOL in look else stored, font)
                    seen = f"<{tag}>{seen}</{tag}>" if is_shifted else seen
                    shown[at] = "" if is_dead else f"~~{seen}~~" if is_struck else seen
    for field in _FIELD.finditer(file.text):
        if (result := _field(field[1], extra, data_places.get(field.end(1) - 1))) is not None:
            is_dead = shown.get(field.start() + 1) == "" and shown.get(field.start() - 1) == ""
            shown |= dict.fromkeys(range(*field.span()), "") | {field.start(): "" if is_dead else result}
        elif field[1].lstrip().startswith("HYPERLINK"):
            for at in range(*field.span(1)):
                shown.pop(at, None)
    return shown


def _field(code: str, extra: bytes, place: int | None) -> str | None:
    """None if what it shows is stored with it."""
    name, _, rest = code.strip(" \1").partition(" ")
    if name == "CONTROL":
        return marks.not_read("form control")
    if name == "EMBED":
        return marks.not_read("equation" if re.search("Equation|Math", rest) else "chart or embedded object")
    if name not in ("FORMCHECKBOX", "FORMDROPDOWN"):
        return shown_by(code)
    if place is None:
        return marks.not_read("form field")
    form = io.BytesIO(extra)
    form.seek(place + 0x48)

    def number() -> int:
        return int.from_bytes(form.read(2), "little")

    def string(end: int = 2) -> str:
        text = form.read(2 * number()).decode("utf-16-le", "replace")
        form.read(end)
        return text

    chosen, _, _, _, default = number() >> 2 & 0x1F, number(), number(), string(), number()
    chosen = default if chosen == _SAME_AS_DEFAULT else chosen
    if name == "FORMCHECKBOX":
        return marks.box(bool(chosen))
    # Its format, two texts of help and two macros come before the list.
    for _ in range(5):
        string()
    _, count, _ = number(), number(), number()
    return "".join([string(0) for _ in range(count)][chosen : chosen + 1])


def _overwritten(file: WordFile, shown: dict[int, str]) -> tuple[bytes, dict[int, str]]:
    """The file's main stream, and what each character that was put in it stands for."""
    used = set(map(ord, file.text))
    narrow = (code for code in range(0xFF, 0xA0, -1) if code not in used and code != 0xAD)
    spare = {1: narrow, 2: (code for code in range(0xAC00, 0xD7A4) if code not in used)}
    lost = next(narrow)
    codes: dict[tuple[int, str], int] = {}
    main = bytearray(file.main)
    for run in file.runs:
        for at in (at for at in range(run.start, run.end) if at in shown):
            if (key := (run.width, shown[at])) not in codes:
                codes[key] = next(spare[run.width], lost)
            place = run.place + (at - run.start) * run.width
            main[place : place + run.width] = codes[key].to_bytes(run.width, "little")
    return bytes(main), {code: text for (_, text), code in codes.items()} | {lost: marks.UNKNOWN_GLYPH}


def _floating_pictures(file: WordFile, options: Options) -> Iterator[str]:
    content = memoryview(file.table(_DRAWINGS))
    if shared := next(records(content), None):
        # A byte before each drawing says whether it is the body's or the headers'.
        for drawing in list(records(content[len(shared.content) + 9 :]))[:1]:
            for shape in drawing.find(SHAPE):
                # An object has a picture of itself, and its own mark.
                if (number := shape.properties().get(PICTURE)) and _OBJECT not in shape.properties():
                    yield picture_text(stored_picture(shared, number, file.main), "", options)
