"""Pictures, in a format and size that providers accept."""

from __future__ import annotations

import base64
import io
from typing import Any

from PIL import ExifTags, Image, ImageOps, ImageSequence, UnidentifiedImageError

from fanfold.documents import limits
from fanfold.documents.parse import Unreadable

_LONG_SIDE_PIXELS = 2000
_LARGEST_UNCHANGED_BYTES = 3 * limits.MEGABYTE


def read(data: bytes) -> dict[str, Any]:
    try:
        # Naming the formats keeps out those that Pillow reads by running another program.
        picture = Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF"))
    except UnidentifiedImageError as error:
        raise Unreadable("The image is damaged, or the file is not an image.") from error
    except Image.DecompressionBombError as error:
        raise Unreadable(f"The image is too large. {error}") from error
    picture.load()
    frames = getattr(picture, "n_frames", 1)
    if picture.format == "TIFF":
        if frames > limits.PAGE_IMAGES:
            raise Unreadable(f"The TIFF has {frames} pages, over the limit of {limits.PAGE_IMAGES}. Split it.")
        return {"text": "", "images": [as_jpeg(page) for page in ImageSequence.Iterator(picture)]}
    is_upright = picture.getexif().get(ExifTags.Base.Orientation, 1) == 1
    is_small = len(data) <= _LARGEST_UNCHANGED_BYTES and max(picture.size) <= _LONG_SIDE_PIXELS
    if picture.format in ("PNG", "JPEG", "GIF", "WEBP") and frames == 1 and is_upright and is_small:
        return {"text": "", "images": [_part(data, Image.MIME[picture.format])]}
    return {"text": "", "images": [as_jpeg(picture)]}


def as_jpeg(picture: Image.Image) -> dict[str, str]:
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith("I;16"):
        # A plain conversion would turn nearly every shade white.
        picture = picture.point(lambda shade: shade / 256)
    picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    picture.thumbnail((_LONG_SIDE_PIXELS, _LONG_SIDE_PIXELS))
    if picture.mode == "RGBA":
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")
    saved = io.BytesIO()
    picture.save(saved, "JPEG", quality=85)
    return _part(saved.getvalue(), "image/jpeg")


def _part(data: bytes, mime_type: str) -> dict[str, str]:
    return {"type": "image", "data": base64.b64encode(data).decode(), "mimeType": mime_type}
