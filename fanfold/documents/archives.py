"""The checks on an Office file, which is a zip archive, before a library unpacks it."""

from __future__ import annotations

import zipfile
from typing import IO

from fanfold.documents import limits

_OLD_OFFICE_SIGNATURE = b"\xd0\xcf\x11\xe0"


def archive_problem(stream: IO[bytes], limit: int) -> str | None:
    """Why the file must not be opened. `zipfile` never yields more than a part's declared size, so that is trusted."""
    if stream.read(4) == _OLD_OFFICE_SIGNATURE:
        return "The file is encrypted, or in an old Office format. Save a copy in today's format, with no password."
    try:
        with zipfile.ZipFile(stream) as archive:
            parts = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return "The file is damaged, or is not what its extension says."
    unpacked = sum(part.file_size for part in parts)
    if unpacked > limit:
        return f"The file unpacks to {limits.megabytes(unpacked)}, over the limit of {limits.megabytes(limit)}."
    if limits.is_bomb(stream.seek(0, 2), unpacked):
        return f"The file unpacks to over {limits.UNPACK_RATIO} times its size, which is the limit."
    if any(part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for part in parts):
        return "The file is compressed in a way that Office does not use."
    stream.seek(0)
    return None
