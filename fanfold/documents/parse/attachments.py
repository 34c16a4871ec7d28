"""Files within a document: an e-mail's attachments, and what is embedded in Word, slides or a PDF."""

from __future__ import annotations

import dataclasses
import io
import mimetypes
import re

import anydoc

from fanfold.documents import formats, limits
from fanfold.documents.archives import ZipProblem, open_member, open_zip, zip_members
from fanfold.documents.files import is_passed_over
from fanfold.documents.parse import Options, Unreadable, marks, read_as

_SIGNATURES = {
    "image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*",
    "html": rb"(?i)\s*<(!doctype html|html)",
    "eml": rb"(?i)(Received|Return-Path|MIME-Version|Delivered-To|Message-ID|Content-Type): |From: [^\n]*@",
    "msg": rb"\xd0\xcf\x11\xe0.*_\0s\0u\0b\0s\0t\0g\0",
    "zip": rb"PK\x03\x04",
}


def attachment_text(name: str, content: bytes, options: Options, mime_type: str = "") -> str:
    try:
        return f"[Attachment: {name}]\n{inner_text(name, content, options, mime_type)}"
    except Unreadable as error:
        return marks.attachment_not_read(name, str(error))


def embedded_text(content: bytes, options: Options) -> str:
    try:
        return f"[Embedded object]\n{inner_text('', content, options)}"
    except Unreadable:
        return marks.not_read("embedded object")


def inner_text(name: str, content: bytes, options: Options, mime_type: str = "") -> str:
    if options.depth >= limits.ATTACHMENT_DEPTH:
        raise Unreadable(f"It lies within {limits.ATTACHMENT_DEPTH} other files, which is the limit.")
    options = dataclasses.replace(options, page_images=False, depth=options.depth + 1)
    found = _format(name, content, mime_type)
    if found == "zip":
        return _zip_text(content, options)
    if found == "image" and not options.ocr:
        raise Unreadable("It is a picture.")
    if found in (*formats.WORKBOOKS, *formats.DOCUMENTS.values()) and found not in ("text", "html"):
        text: str = read_as("workbook" if found in formats.WORKBOOKS else found, content, options)["text"]
        if not text:
            raise Unreadable("It is a picture with no words.")
        return text
    if not (text := _plain_text(content)):
        raise Unreadable("It is empty, or neither UTF-8 text nor of a kind that fanfold reads.")
    return read_as("html", text.encode(), options)["text"] if found == "html" else text


def _format(name: str, content: bytes, mime_type: str) -> str | None:
    """Names and types are often missing or wrong, so what the content shows comes first."""
    if found := anydoc.format_from_bytes(content):
        return str(found)
    signed = (found for found, signature in _SIGNATURES.items() if re.match(signature, content, re.DOTALL))
    return (
        next(signed, None) or formats.format_of(name) or formats.format_of(f"a{mimetypes.guess_extension(mime_type)}")
    )


def _plain_text(content: bytes) -> str:
    try:
        text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        return ""
    return "" if re.search("[\0-\x08]", text) else text.replace("\r\n", "\n").strip()


def _zip_text(content: bytes, options: Options) -> str:
    try:
        archive = open_zip(io.BytesIO(content), limits.DOCUMENT_BYTES)
        texts = []
        for name, member in zip_members(archive, is_passed_over):
            with open_member(archive, member) as stream:
                texts.append(attachment_text(name, stream.read(), options))
    except ZipProblem as error:
        raise Unreadable(str(error)) from error
    return "\n\n".join(texts)
