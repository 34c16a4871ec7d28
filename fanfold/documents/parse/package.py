"""The parts of a document that is a zip archive."""

from __future__ import annotations

import io
import posixpath
import zipfile
from typing import Any
from urllib.parse import unquote

from lxml import etree  # type: ignore[import-untyped]

from fanfold.documents import limits
from fanfold.documents.archives import archive_problem
from fanfold.documents.parse import Unreadable


def parse_xml(content: bytes) -> Any:
    parser = etree.XMLParser(resolve_entities=False, huge_tree=True, remove_comments=True, remove_pis=True)
    return etree.fromstring(content, parser)


def tag_of(element: Any) -> str:
    """Without its namespace."""
    return str(element.tag).rpartition("}")[2]


def attribute(element: Any, name: str, default: str = "") -> str:
    """In any namespace. The element may be None."""
    pairs = () if element is None else element.attrib.items()
    return next((value for key, value in pairs if key.rpartition("}")[2] == name), default)


def beside(part: str, address: str) -> str:
    """The name of the part that an address in another part points to."""
    return posixpath.normpath(posixpath.join("/", posixpath.dirname(part), unquote(address))).lstrip("/")


class Package:
    def __init__(self, data: bytes) -> None:
        stream = io.BytesIO(data)
        if problem := archive_problem(stream, limits.UNPACKED_BYTES):
            raise Unreadable(problem)
        self._archive = zipfile.ZipFile(stream)
        self.names = frozenset(self._archive.namelist())

    def read(self, name: str) -> bytes:
        """Empty if there is no such part."""
        return self._archive.read(name) if name in self.names else b""

    def xml(self, name: str) -> Any:
        return parse_xml(self.read(name) or b"<missing/>")

    def related(self, part: str) -> dict[str, tuple[str, str]]:
        """The kind and name of each part that an Office part refers to, by the reference's id."""
        folder, name = posixpath.split(part)
        return {
            link.get("Id"): (link.get("Type", "").rpartition("/")[2], beside(part, link.get("Target", "")))
            for link in self.xml(posixpath.join(folder, "_rels", f"{name}.rels"))
        }
