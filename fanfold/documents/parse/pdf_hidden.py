"""Text that a PDF page holds and does not show: white on white, clear, or set not to be drawn."""

from __future__ import annotations

import array
import ctypes
import itertools
from collections import deque
from typing import Any

from PIL import ImageChops
from pypdfium2 import raw

from fanfold.documents.parse.pdf_shapes import Box, Shapes, by_address, is_coloured, placed

_MODE = by_address(raw.FPDFTextObj_GetTextRenderMode, ctypes.c_int, ctypes.c_void_p)
_COLOUR = by_address(raw.FPDFPageObj_GetFillColor, ctypes.c_int, *[ctypes.c_void_p] * 5)
_WHITE = 250
_INK = 200
_SHARE_OF_INK = 0.05
_MOST_ASKED = 100
_LONGEST_STEP = 8
_MOST_SHAPES = 2000
_LARGEST_LETTER = 20
_LONG_SIDE_PIXELS = 1200
_FAINTEST_CHANGE = 8


def switch_off_hidden_text(page: Any, shapes: Shapes) -> None:
    """Until the page is loaded again."""
    suspects = [found for addresses, matrix in shapes.texts for found in _suspects(addresses, matrix)]
    if not suspects or len(shapes.others) > _MOST_SHAPES:
        return
    # White letters show on these. Letters that are not drawn spell out a scan, or words drawn as outlines.
    grounds = [
        box
        for box, item, kind in shapes.others
        if kind != raw.FPDF_PAGEOBJ_PATH or max(box.width, box.height) < _LARGEST_LETTER or is_coloured(item)
    ]
    grounds.sort(key=lambda box: -box.width * box.height)
    if not (suspects := [(item, box) for item, box in suspects if not any(_meet(box, each) for each in grounds)]):
        return
    # PDFium calls a gradient white, so only a picture of the page can settle it.
    scale = _LONG_SIDE_PIXELS / max(page.get_size())
    shown = page.render(scale=scale, grayscale=True)
    for item, _ in suspects:
        raw.FPDFPageObj_SetIsActive(item, False)
    rest = page.render(scale=scale, grayscale=True).to_pil()
    change = ImageChops.difference(shown.to_pil(), rest)
    change, to_pixel = change.point(lambda shade: 255 * (shade > _FAINTEST_CHANGE)), shown.get_posconv(page).to_bitmap
    for item, box in suspects:
        (left, right), (top, bottom) = map(sorted, zip(to_pixel(*box[:2]), to_pixel(*box[2:]), strict=True))
        area = max(left - 1, 0), max(top - 1, 0), min(right + 1, change.width), min(bottom + 1, change.height)
        if area[0] >= area[2] or area[1] >= area[3]:
            continue
        # A browser prints letters that are filled with a gradient as clear ones, over a drawing of them.
        shades = rest.crop(area).histogram()
        if change.crop(area).getbbox() or sum(shades[:_INK]) > _SHARE_OF_INK * sum(shades):
            raw.FPDFPageObj_SetIsActive(item, True)


def _suspects(addresses: list[int], matrix: Any) -> list[tuple[Any, Box]]:
    # Asking about every word of a page that draws them singly would take a fifth of the time to read it.
    step = min(len(addresses) // _MOST_ASKED + 1, _LONGEST_STEP)
    if not (unseen := _unseen(addresses[::-step])):
        return []
    found, edges = [], [ctypes.c_float() for _ in range(4)]
    for address in _unseen(addresses) if step > 1 else unseen:
        raw.FPDFPageObj_GetBounds(item := ctypes.cast(address, raw.FPDF_PAGEOBJECT), *edges)
        left, bottom, right, top = (edge.value for edge in edges)
        found.append((item, placed(left, bottom, right, top, matrix)))
    return found


def _unseen(addresses: list[int]) -> list[int]:
    """The texts that would not show on white paper."""
    modes = list(map(_MODE, addresses))
    shades = array.array("I", bytes(16 * len(addresses)))
    deque(map(_COLOUR, addresses, *(itertools.count(shades.buffer_info()[0] + 4 * at, 16) for at in range(4))), 0)
    if raw.FPDF_TEXTRENDERMODE_INVISIBLE not in modes and max(shades[1::4], default=0) < _WHITE and all(shades[3::4]):
        return []
    return [
        address
        for address, mode, *colour, opacity in zip(addresses, modes, *(shades[at::4] for at in range(4)), strict=True)
        if mode == raw.FPDF_TEXTRENDERMODE_INVISIBLE or min(colour) >= _WHITE or not opacity
    ]


def _meet(one: Box, other: Box) -> bool:
    return one.left <= other.right and other.left <= one.right and one.bottom <= other.top and other.bottom <= one.top
