"""An Outlook .msg file, as the same text as an .eml."""

from __future__ import annotations

import email.utils
import io
from typing import Any

from olefile import OleFileIO
from oxmsg.properties import Properties
from oxmsg.storage import Storage

from fanfold.documents.parse import Options, Unreadable, marks
from fanfold.documents.parse.attachments import attachment_text
from fanfold.documents.parse.html import to_markdown
from fanfold.documents.parse.mail import fullest

# Where the properties start: in a file's own message, in an attached one, and in a recipient or an attachment.
_TOP, _ATTACHED, _PART = 32, 24, 8
_CLASS, _SUBJECT, _SENT, _BODY, _RICH_BODY, _HTML = 0x001A, 0x0037, 0x0039, 0x1000, 0x1009, 0x1013
_SENDER = (0x0C1A, 0x5D01, 0x0C1F)
_RECIPIENT, _RECIPIENT_KIND = (0x3001, 0x39FE, 0x3003), 0x0C15
_CONTENT, _FILE_NAMES, _MIME_TYPE = 0x3701, (0x3707, 0x3704, 0x3001), 0x370E


def read(data: bytes, options: Options) -> dict[str, Any]:
    with OleFileIO(io.BytesIO(data)) as file:
        if not file.exists("__properties_version1.0"):
            raise Unreadable("The file is not an Outlook message.")
        return {"text": _message_text(Storage.from_ole(file), _TOP, options)}


def _message_text(storage: Storage, start: int, options: Options) -> str:
    message = Properties(storage, start)
    if _string(message, _CLASS).lower() == "ipm.note.smime":
        raise Unreadable("The e-mail is encrypted or sealed with S/MIME. Save a plain copy.")
    recipients = [Properties(each, _PART) for each in storage.iter_recipient_storages()]

    def addressed(kind: int) -> str:
        chosen = (each for each in recipients if (each.int_prop_value(_RECIPIENT_KIND) or 1) & 3 == kind)
        return ", ".join(_person(each, *_RECIPIENT) for each in chosen)

    sent = message.date_prop_value(_SENT)
    headers = {
        "From": _person(message, *_SENDER),
        "To": addressed(1),
        "Cc": addressed(2),
        "Date": email.utils.format_datetime(sent) if sent else "",
        "Subject": _string(message, _SUBJECT),
    }
    page = _string(message, _HTML) or (message.binary_prop_value(_HTML) or b"").decode(message.body_encoding, "replace")
    body = fullest([_string(message, _BODY).replace("\r\n", "\n"), to_markdown(page, options)])
    if not body and message.binary_prop_value(_RICH_BODY):
        body = marks.not_read("body in rich text")
    blocks = [
        "\n".join(f"{name}: {value}" for name, value in headers.items() if value),
        body,
        *(_attachment(each, options) for each in storage.iter_attachment_storages()),
    ]
    return "\n\n".join(block.strip() for block in blocks if block.strip())


def _attachment(storage: Storage, options: Options) -> str:
    inner = next((each for each in storage.storages if each.name.endswith("3701000D")), None)
    if inner and any(stream.name == "__properties_version1.0" for stream in inner.streams):
        return f"[Attached message]\n{_message_text(inner, _ATTACHED, options)}"
    attached = Properties(storage, _PART)
    mime_type = _string(attached, _MIME_TYPE)
    name = _string(attached, *_FILE_NAMES) or mime_type or "no name"
    return attachment_text(name, attached.binary_prop_value(_CONTENT) or b"", options, mime_type)


def _string(properties: Properties, *choices: int) -> str:
    return next(filter(None, ((properties.str_prop_value(each) or "").strip("\0 ") for each in choices)), "")


def _person(properties: Properties, named: int, *addresses: int) -> str:
    """Within one company, the address may be only a path in its directory."""
    name, address = _string(properties, named), _string(properties, *addresses)
    return f"{name} <{address}>" if "@" in address and name not in ("", address) else name or address
