"""What anydoc makes of a file, as Markdown of the same kind as that of other formats.

Only its `to_document` is used, which cannot send a file anywhere.
"""

from __future__ import annotations

import html
import re
from collections.abc import Iterable
from typing import Any

import anydoc

from fanfold.documents.parse import Options, Unreadable, marks
from fanfold.documents.parse.html import to_markdown, without_seams
from fanfold.documents.parse.numbering import spelled

_NUMBERS = {
    "lower_alpha": "lowerLetter",
    "upper_alpha": "upperLetter",
    "lower_roman": "lowerRoman",
    "upper_roman": "upperRoman",
}


def converted_text(data: bytes, format: anydoc.Format, options: Options, meanings: dict[int, str] | None = None) -> str:
    """`meanings` is a table for `str.translate`."""
    try:
        document = anydoc.to_document(data, format)
    except anydoc.EncryptedError as error:
        raise Unreadable("The file is encrypted. Save a copy with no password.") from error
    except anydoc.ConvertError as error:
        raise Unreadable(f"The file is damaged, too large, or not what its extension says ({error}).") from error
    writer = _Writer([note.id for note in document.notes], meanings or {})
    notes = "".join(f"<li>{writer.blocks(note.blocks)}</li>" for note in document.notes)
    pictures = {str(asset.id): asset.data for asset in document.assets}
    return to_markdown(f"{writer.blocks(document.blocks)}<ol>{notes}</ol>", options, pictures.get)


class _Writer:
    def __init__(self, notes: list[str], meanings: dict[int, str]) -> None:
        self._meanings = meanings
        self._notes = {note: number for number, note in enumerate(notes, 1)}

    def blocks(self, blocks: Iterable[Any]) -> str:
        return "".join(map(self._block, blocks))

    def _block(self, block: Any) -> str:
        if block.content is not None:
            tag = f"h{block.level}" if block.kind == "heading" else "p"
            return f"<{tag}>{self._inlines(block.content)}</{tag}>"
        if block.list is not None:
            return self._list(block.list)
        if block.table is not None:
            rows = ("".join(self._cell(slot.cell) for slot in row if slot.cell) for row in block.table.grid)
            return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"
        return self.blocks(block.blocks) if block.blocks else f"<p>{html.escape(block.text or '')}</p>"

    def _cell(self, cell: Any) -> str:
        return f'<td colspan="{cell.col_span}" rowspan="{cell.row_span}">{self.blocks(cell.blocks)}</td>'

    def _list(self, listed: Any) -> str:
        if listed.marker == "bullet":
            return f"<ul>{''.join(f'<li>{self.blocks(item.blocks)}</li>' for item in listed.items)}</ul>"
        items = []
        for count, item in enumerate(listed.items, listed.start):
            label = item.marker_label or f"{spelled(count, _NUMBERS.get(listed.marker))}."
            if re.sub("</?[pbis]>", "", shown := self.blocks(item.blocks)).strip():
                items.append(shown.replace(">", f">{html.escape(label)} ", 1))
        return "".join(items)

    def _inlines(self, inlines: Iterable[Any]) -> str:
        return without_seams("".join(map(self._inline, inlines)))

    def _inline(self, inline: Any) -> str:
        match inline.kind:
            case "link":
                address = inline.target.value if inline.target.kind == "external" else "#"
                return f'<a href="{html.escape(address)}">{self._inlines(inline.content)}</a>'
            case "image":
                return f'<img src="{inline.source.asset_id}" alt="{html.escape(inline.alt or "")}">'
            case "note_ref":
                return f"<sup>[{self._notes.get(inline.note_id, '')}]</sup>"
            case "line_break":
                return "<br>"
            case "checkbox":
                return f"{marks.box(inline.checked)} "
        text = html.escape((inline.text or "").translate(self._meanings))
        for tag, style in (("b", "bold"), ("i", "italic"), ("s", "strike")):
            text = f"<{tag}>{text}</{tag}>" if inline.style and getattr(inline.style, style) else text
        return text
