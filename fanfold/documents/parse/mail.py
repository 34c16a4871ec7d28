"""An e-mail: its main headers, its body, and the text of its attachments."""

from __future__ import annotations

import email
import email.policy
import re
from collections.abc import Iterator
from typing import Any

from fanfold.documents.parse import Options, Unreadable, marks
from fanfold.documents.parse.attachments import attachment_text
from fanfold.documents.parse.html import to_markdown

_HEADERS = ("From", "To", "Cc", "Date", "Subject")
_ENCRYPTED = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")
_SIGNATURES = ("application/pkcs7-signature", "application/x-pkcs7-signature", "application/pgp-signature")
_MORE_THAN_PLAIN = re.compile(r"~~\S|\d<su[pb]>\d|[☒☐]|\[Attachment: ")
_NOT_TEXT = (b"%PDF-", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"{\\rtf")


def read(data: bytes, options: Options) -> dict[str, Any]:
    data = data if b"\n" in data else data.replace(b"\r", b"\n")
    # Mail servers may pad lines, and Python's parser would then leave the text encoded.
    data = re.sub(rb"(?im)(^Content-Transfer-Encoding:[ \t]*[\w-]+|=)[ \t]+(?=\r?$)", rb"\1", data)
    message = email.message_from_bytes(data.removeprefix(b"\xef\xbb\xbf").lstrip(), policy=email.policy.default)
    # A web page in one file, as Word imports it, is a message with no sender.
    if not any(name in message for name in _HEADERS) and not (options.depth and "Content-Type" in message):
        raise Unreadable("The file is not an e-mail: it has no From, To, Date or Subject header.")
    return {"text": _message_text(message, options)}


def _message_text(message: Any, options: Options) -> str:
    headers = "\n".join(f"{name}: {value}" for name in _HEADERS for value in message.get_all(name, ()))
    return "\n\n".join(block.strip() for block in (headers, *_blocks(message, options)) if block.strip())


def _blocks(part: Any, options: Options) -> Iterator[str]:
    kind = part.get_content_type()
    if kind in _ENCRYPTED:
        raise Unreadable("The e-mail is encrypted or sealed with S/MIME. Save a plain copy.")
    if kind == "message/rfc822":
        yield f"[Attached message]\n{_message_text(part.get_content(), options)}"
    elif kind == "multipart/alternative":
        yield fullest(["\n\n".join(_blocks(form, options)) for form in part.iter_parts()])
    elif part.is_multipart():
        for inner in part.get_payload():
            yield from _blocks(inner, options)
    elif part.get_content_maintype() == "multipart":
        raise Unreadable("The e-mail is damaged: its parts cannot be told apart.")
    elif kind in ("text/plain", "text/html") and not part.is_attachment():
        yield _text(part, options)
    elif kind not in _SIGNATURES:
        yield _attachment(part, part.get_filename() or kind, options)


def fullest(forms: list[str]) -> str:
    """The plain form of a body comes first and will do, unless it only points to the HTML one.

    Nor can it show what is struck out, raised, ticked or attached.
    """
    longest = max(map(len, forms), default=0)
    full = next((form for form in forms if len(form) * 3 >= longest), "")
    return next((form for form in forms[1:] if _MORE_THAN_PLAIN.search(form)), full)


def _attachment(part: Any, name: str, options: Options) -> str:
    content = part.get_payload(decode=True) or b""
    # Mail programs call many a binary file text.
    if part.get_content_maintype() != "text" or content.startswith(_NOT_TEXT):
        return attachment_text(name, content, options, part.get_content_type())
    try:
        return f"[Attachment: {name}]\n{_text(part, options)}"
    except Unreadable as error:
        return marks.attachment_not_read(name, str(error))


def _text(part: Any, options: Options) -> str:
    declared = part.get_content_charset("us-ascii")
    # Mail programs use these labels for the larger encodings that contain them.
    encoding = {"us-ascii": "utf-8", "iso-8859-1": "cp1252", "gb2312": "gb18030"}.get(declared, declared)
    try:
        text: str = part.get_payload(decode=True).decode(encoding).replace("\r\n", "\n")
    except (UnicodeDecodeError, LookupError) as error:
        raise Unreadable(f"The e-mail's text is not in the encoding that it declares, {declared}.") from error
    return to_markdown(text, options) if part.get_content_subtype() == "html" else text
