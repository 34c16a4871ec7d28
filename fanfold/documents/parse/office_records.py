"""The records in which .doc and .ppt files keep their drawings, and .ppt files all else."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

SHAPE = 0xF004
PICTURE = 0x0104
"""The property of a shape that holds its picture's number."""

_HEADER = struct.Struct("<HHI")
_PROPERTY_TABLES = (0xF00B, 0xF121, 0xF122)
_STORED_PICTURE = 0xF007


class Record(NamedTuple):
    kind: int
    instance: int
    content: memoryview
    is_container: bool

    def children(self, *kinds: int) -> list[Record]:
        return [record for record in records(self.content) if not kinds or record.kind in kinds]

    def find(self, *kinds: int) -> Iterator[Record]:
        """At any depth."""
        for child in self.children():
            if child.kind in kinds:
                yield child
            elif child.is_container:
                yield from child.find(*kinds)

    def first(self, kind: int) -> bytes:
        """The content of the first record of a kind, or nothing."""
        return next((bytes(record.content) for record in self.find(kind)), b"")

    def properties(self) -> dict[int, int]:
        """Of a shape."""
        return {
            key & 0x3FFF: value
            for table in self.children(*_PROPERTY_TABLES)
            for key, value in struct.iter_unpack("<HI", table.content[: 6 * table.instance])
        }


def records(content: memoryview) -> Iterator[Record]:
    at = 0
    while at + _HEADER.size <= len(content):
        version, kind, size = _HEADER.unpack_from(content, at)
        at += _HEADER.size + size
        yield Record(kind, version >> 4, content[at - size : at], version & 0xF == 0xF)


def stored_picture(drawings: Record, number: int, stream: bytes) -> bytes | None:
    """A PNG or JPEG picture by its number, from the stream that the list of pictures points into."""
    for entry in list(drawings.find(_STORED_PICTURE))[number - 1 : number]:
        size, _, place = struct.unpack_from("<III", entry.content, 20)
        if start := re.search(rb"\x89PNG|\xff\xd8\xff", stream[place : place + 64]):
            return stream[place + start.start() : place + size]
    return None
