"""Pictures: in a format and size that providers accept, or as the words in them."""

from __future__ import annotations

import base64
import contextlib
import io
from typing import Any

from PIL import ExifTags, Image, ImageOps, ImageSequence, UnidentifiedImageError

from fanfold.documents import limits
from fanfold.documents.parse import Options, Unreadable, marks, ocr, paged

_LONG_SIDE_PIXELS = 2000
_LARGEST_UNCHANGED_BYTES = 3 * limits.MEGABYTE
_ICON_POINTS = 16
_ICON_SQUARE_POINTS = 50 * 50


def read(data: bytes, options: Options) -> dict[str, Any]:
    picture = _opened(data)
    fields = paged(_words(picture, options), "Page") if options.ocr else {"text": ""}
    # A picture with no words has only itself to give.
    return fields if fields["text"] and not options.page_images else fields | {"images": _as_images(picture, data)}


def is_icon(width: float, height: float) -> bool:
    """Whether a picture of this many points is a bullet, a rule or the like, which is passed over without a mark."""
    return min(width, height) < _ICON_POINTS or width * height < _ICON_SQUARE_POINTS


def picture_text(content: bytes | None, description: str, options: Options) -> str:
    """What stands in a document's text for one of its pictures."""
    if content and options.ocr:
        with contextlib.suppress(Unreadable, OSError):
            if words := "\n".join(_words(_opened(content), options)).strip():
                return marks.words_in_picture(words, description)
    return marks.picture(description)


def _opened(data: bytes) -> Image.Image:
    try:
        # Naming the formats keeps out those that Pillow reads by running another program.
        picture = Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF"))
    except UnidentifiedImageError as error:
        raise Unreadable("The image is damaged, or the file is not an image.") from error
    except Image.DecompressionBombError as error:
        raise Unreadable(f"The image is too large. {error}") from error
    picture.load()
    return picture


def _words(picture: Image.Image, options: Options) -> list[str]:
    pages = ImageSequence.Iterator(picture) if picture.format == "TIFF" else [picture]
    texts = [ocr.read_words(_plain(page), options) for page in pages]
    return [text or marks.PICTURE_PAGE for text in texts] if any(texts) else []


def _as_images(picture: Image.Image, data: bytes) -> list[dict[str, str]]:
    frames = getattr(picture, "n_frames", 1)
    if picture.format == "TIFF":
        if frames > limits.PAGE_IMAGES:
            raise Unreadable(f"The TIFF has {frames} pages, over the limit of {limits.PAGE_IMAGES}. Split it.")
        return [as_jpeg(page) for page in ImageSequence.Iterator(picture)]
    is_upright = picture.getexif().get(ExifTags.Base.Orientation, 1) == 1
    is_small = len(data) <= _LARGEST_UNCHANGED_BYTES and max(picture.size) <= _LONG_SIDE_PIXELS
    if picture.format in ("PNG", "JPEG", "GIF", "WEBP") and frames == 1 and is_upright and is_small:
        return [_part(data, Image.MIME[picture.format])]
    return [as_jpeg(picture)]


def as_jpeg(picture: Image.Image) -> dict[str, str]:
    saved = io.BytesIO()
    _plain(picture).save(saved, "JPEG", quality=85)
    return _part(saved.getvalue(), "image/jpeg")


def _plain(picture: Image.Image) -> Image.Image:
    """Upright, on white, and no larger than is of use."""
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith("I;16"):
        # A plain conversion would turn nearly every shade white.
        picture = picture.point(lambda shade: shade / 256)
    picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    picture.thumbnail((_LONG_SIDE_PIXELS, _LONG_SIDE_PIXELS))
    if picture.mode == "RGBA":
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")
    return picture


def _part(data: bytes, mime_type: str) -> dict[str, str]:
    return {"type": "image", "data": base64.b64encode(data).decode(), "mimeType": mime_type}
