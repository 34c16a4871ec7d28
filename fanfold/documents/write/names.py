"""File names made from values, which hold on any file system that a folder may be copied to."""

from __future__ import annotations

import hashlib
import re
import unicodedata

from fanfold.documents import files
from fanfold.documents.ids import temporary_database

_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|\ud800-\udfff]')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", re.IGNORECASE)
_LONGEST_STEM_BYTES = 180


def safe_name(value: str) -> str:
    """One part of a path, which is not hidden and cannot be taken for a flag."""
    name = cut(_UNSAFE.sub("_", value), _LONGEST_STEM_BYTES).strip(" ")
    if not name or name[0] == "-" or files.is_passed_over(name) or _WINDOWS_DEVICE.match(name):
        return "_" + name
    return name


def cut(text: str, size: int) -> str:
    return text.encode(errors="replace")[:size].decode(errors="ignore")


def mark(row_id: str) -> str:
    """What is added to a name that is taken. It follows from the id, so it is the same in every run."""
    return "~" + hashlib.sha256(row_id.encode(errors="backslashreplace")).hexdigest()[:8]


class TakenNames:
    """Names that differ only in case, or in how an accent is encoded, count as one."""

    def __init__(self) -> None:
        self._taken = temporary_database("CREATE TABLE taken (name TEXT PRIMARY KEY, owner TEXT) WITHOUT ROWID")

    def claim(self, name: str, owner: str) -> str | None:
        """None if the name was free, and else whose it is."""
        folded = unicodedata.normalize("NFC", name.casefold())
        if self._taken.execute("INSERT OR IGNORE INTO taken VALUES (?, ?)", (folded, owner)).rowcount:
            return None
        first: str = self._taken.execute("SELECT owner FROM taken WHERE name = ?", (folded,)).fetchone()[0]
        return first

    def close(self) -> None:
        self._taken.close()
