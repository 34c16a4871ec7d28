"""An e-mail: its main headers, its body, and the text of its attachments."""

from __future__ import annotations

import email
import email.policy
from collections.abc import Iterator
from typing import Any

from fanfold.documents import formats
from fanfold.documents.parse import Unreadable, parse
from fanfold.documents.parse.html import to_markdown

_HEADERS = ("From", "To", "Cc", "Date", "Subject")
_ENCRYPTED = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")


def read(data: bytes) -> dict[str, Any]:
    data = data if b"\n" in data else data.replace(b"\r", b"\n")
    message = email.message_from_bytes(data.removeprefix(b"\xef\xbb\xbf").lstrip(), policy=email.policy.default)
    if not any(name in message for name in _HEADERS):
        raise Unreadable("The file is not an e-mail: it has no From, To, Date or Subject header.")
    return {"text": _message_text(message)}


def _message_text(message: Any) -> str:
    headers = "\n".join(f"{name}: {value}" for name in _HEADERS for value in message.get_all(name, ()))
    return "\n\n".join(block.strip() for block in (headers, *_blocks(message)) if block.strip())


def _blocks(part: Any) -> Iterator[str]:
    kind = part.get_content_type()
    if kind in _ENCRYPTED:
        raise Unreadable("The e-mail is encrypted or sealed with S/MIME. Save a plain copy.")
    if kind == "message/rfc822":
        yield f"[Attached message]\n{_message_text(part.get_content())}"
    elif kind == "multipart/alternative":
        # The plain form comes first, but is sometimes only a line that points to the HTML one.
        forms = ["\n\n".join(_blocks(form)) for form in part.iter_parts()]
        longest = max(map(len, forms), default=0)
        yield next((form for form in forms if len(form) * 3 >= longest), "")
    elif part.is_multipart():
        for inner in part.get_payload():
            yield from _blocks(inner)
    elif part.get_content_maintype() == "multipart":
        raise Unreadable("The e-mail is damaged: its parts cannot be told apart.")
    elif kind in ("text/plain", "text/html") and not part.is_attachment():
        yield _text(part)
    else:
        name = part.get_filename() or kind
        try:
            yield f"[Attachment: {name}]\n{_attachment_text(part, name)}"
        except Unreadable as error:
            yield f"[Attachment: {name}, not read. {error}]"


def _attachment_text(part: Any, name: str) -> str:
    if part.get_content_maintype() == "text":
        return _text(part)
    found = formats.format_of(name)
    if found not in ("pdf", "docx", "pptx", "eml"):
        raise Unreadable("It is not a text, PDF, DOCX or PPTX file.")
    if problem := formats.missing_extra(found):
        raise Unreadable(problem)
    text: str = parse(found, part.get_payload(decode=True))["text"]
    return text


def _text(part: Any) -> str:
    declared = part.get_content_charset("us-ascii")
    # Mail programs use these labels for the larger encodings that contain them.
    encoding = {"us-ascii": "utf-8", "iso-8859-1": "cp1252", "gb2312": "gb18030"}.get(declared, declared)
    try:
        text: str = part.get_payload(decode=True).decode(encoding).replace("\r\n", "\n")
    except (UnicodeDecodeError, LookupError) as error:
        raise Unreadable(f"The e-mail's text is not in the encoding that it declares, {declared}.") from error
    return to_markdown(text) if part.get_content_subtype() == "html" else text
