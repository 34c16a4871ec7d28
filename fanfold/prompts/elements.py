"""The elements that a prompt is made of, and how values are shown to a model."""

from __future__ import annotations

import base64
import mimetypes
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import orjson

from fanfold.core.codec import UNDEFINED
from fanfold.core.errors import InputError, suggest
from fanfold.core.messages import Part

Element = dict[str, Any]

MAX_ATTACHMENT_BYTES = 32 * 2**20

_ATTACHMENT_KEYS = ("url", "data", "mimeType", "name", "detail")
_MESSAGE_KEYS = ("role", "content", "name", "toolCalls", "toolCallId", "kind", "value", "isError", "native")
KEYS = {
    "text": ("content",),
    "message": _MESSAGE_KEYS,
    "material": ("content", "id", "title", "usage"),
    "chunk": ("content", "partOf", "index", "total", "usage", "pages"),
    "json": ("content",),
    "image": _ATTACHMENT_KEYS,
    "file": _ATTACHMENT_KEYS,
}
_ROLES = ("system", "user", "assistant", "tool")


def _plain(value: Any) -> Any:
    if value is UNDEFINED:
        return None
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)


def as_text(value: Any) -> str:
    """A value as a model should read it: text as it is, nothing for null, and anything else as JSON."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, int) and not isinstance(value, bool):
        return str(value)
    return orjson.dumps(value, default=_plain, option=orjson.OPT_NON_STR_KEYS).decode()


def content_text(content: str | list[Part]) -> str:
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content if "text" in part)


def content_attachments(content: str | list[Part]) -> list[Part]:
    return [] if isinstance(content, str) else [part for part in content if part["type"] != "text"]


def attachment(path: str | Path) -> Part:
    """The image or file at `path`, read now, to use as an element or as a part of one's content."""
    path = Path(path)
    mime_type = mimetypes.guess_type(path.name)[0]
    if mime_type is None:
        raise InputError(f"{path}: its name does not tell what kind of file it is. Give it an extension, such as .png.")
    try:
        with path.open("rb") as file:
            content = file.read(MAX_ATTACHMENT_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read the file: {error.strerror}.") from error
    if len(content) > MAX_ATTACHMENT_BYTES:
        raise InputError(f"{path}: an attachment may have {MAX_ATTACHMENT_BYTES // 2**20} MB at most.")
    data = base64.b64encode(content).decode()
    if mime_type.startswith("image/"):
        return {"type": "image", "mimeType": mime_type, "data": data}
    return {"type": "file", "mimeType": mime_type, "data": data, "name": path.name}


def _check_attachment(part: Mapping[str, Any]) -> None:
    url = part.get("url")
    if url is None and not (isinstance(part.get("data"), str) and part.get("mimeType")):
        raise InputError(f"an element of type {part['type']} needs `url`, or `data` (base64) and `mimeType`.")
    # Any other scheme could make a model server read a file from its own disk.
    if url is not None and not str(url).startswith(("https://", "http://", "data:", "${:")):
        raise InputError("an attachment's `url` must start with https://, http:// or data:.")


def check_content(content: Any) -> None:
    """Raises InputError unless the content is text or a list of parts."""
    if isinstance(content, str):
        return
    if not isinstance(content, list):
        raise InputError("`content` must be text, or a list of text, image and file parts.")
    for part in content:
        kind = part.get("type") if isinstance(part, dict) else None
        if kind in ("image", "file"):
            _check_attachment(part)
        elif kind != "text" or not isinstance(part.get("text"), str):
            raise InputError("a part of `content` must be {type: text, text: ...}, an image or a file.")


def check_element(element: Mapping[str, Any]) -> None:
    """Raises InputError for an element that cannot be rendered."""
    kind = element["type"]
    if not isinstance(kind, str) or kind not in KEYS:
        raise InputError(f"unknown element type '{kind}'.{suggest(str(kind), [*KEYS, 'subsection'])}")
    if kind in ("image", "file"):
        _check_attachment(element)
    elif kind == "message":
        _check_message(element)
    elif "content" not in element:
        raise InputError(f"an element of type {kind} needs `content`.")
    elif kind == "text" and not isinstance(element["content"], str):
        raise InputError("a text element's `content` must be text.")
    elif kind != "json":
        check_content(element["content"])


def _check_message(message: Mapping[str, Any]) -> None:
    role = message.get("role")
    if role not in _ROLES:
        raise InputError(f"a message's `role` must be system, user, assistant or tool.{suggest(str(role), _ROLES)}")
    if role == "tool" and "toolCallId" not in message:
        raise InputError("a tool result needs `toolCallId`.")
    if not message.get("toolCalls") and not (role == "tool" and "value" in message):
        check_content(message.get("content"))
