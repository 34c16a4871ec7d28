"""Images and files in a prompt."""

from __future__ import annotations

import base64
import mimetypes
from urllib.parse import unquote_to_bytes

from fanfold.core.messages import Part
from fanfold.drivers.wire import unsendable


def inline_data(part: Part) -> tuple[str, str] | None:
    """The media type and base64 data of a part that carries its content, also as a data: URL."""
    if data := part.get("data"):
        media_type = part.get("mimeType") or mimetypes.guess_type(part.get("name", ""))[0]
        if not media_type:
            raise unsendable(f"An attached {part['type']} has data but no mimeType. Give one, such as image/png.")
        return media_type, data
    url = part.get("url")
    if not url:
        raise unsendable(f"An attached {part['type']} has neither a url nor data.")
    if not url.startswith("data:"):
        return None
    header, _, data = url.removeprefix("data:").partition(",")
    if not header.endswith(";base64"):
        data = base64.b64encode(unquote_to_bytes(data)).decode()
    return header.partition(";")[0] or "text/plain", data


def is_text(media_type: str) -> bool:
    """Providers take only PDFs as files, so a text file goes as its text."""
    return media_type.startswith("text/") or media_type.endswith(("json", "/xml", "yaml"))


def file_text(part: Part, data: str) -> str:
    try:
        return base64.b64decode(data).decode("utf-8-sig")
    except ValueError:
        name = part.get("name", "without a name")
        raise unsendable(f"The attached text file {name} is not UTF-8 text in base64. Save it as UTF-8.") from None
