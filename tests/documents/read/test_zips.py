"""A zip file as a folder, and documents in a folder that do not decode."""

import gzip
import io
import zipfile

import openpyxl
import pytest

from fanfold.core.errors import InputError
from fanfold.documents import limits
from tests.documents.making import fields_of, ids_of, read, save, saved


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def problems(*inputs):
    return {fields["id"]: fields.get("$document", {}).get("error") for fields in fields_of(*inputs)}


def test_a_zip_is_read_as_the_folder_that_it_would_unpack_to(here):
    book = openpyxl.Workbook()
    book.active.append(["text"])
    book.active.append(["cell"])
    files = {"b.md": "b", "a\\größe.txt": "a", "../../up.txt": "up", "t.xlsx": saved(book), "t.csv": "text\nline\n"}
    files |= {
        "__MACOSX/._b.md": "x",
        "a/.hidden.txt": "x",
        "empty/": "",
        "inner.zip": "x",
        "z.txt.gz": gzip.compress(b"z"),
    }
    save(here / "in/all.ZIP", zipped(files))
    for given in ("in", "in/all.ZIP", "in/*.ZIP"):
        rows, notes = read(given)
        assert [(row.id.removeprefix("in/all.ZIP/"), row.fields["text"]) for row in rows] == [
            *(("a/größe.txt", "a"), ("b.md", "b"), ("t.csv#0", "line"), ("t.xlsx#0", "cell")),
            *(("up.txt", "up"), ("z.txt.gz", "z")),
        ]
        assert "1 .zip within a .zip" in notes[0]
    assert all(fields["text"] for fields in fields_of("in", sample=5))
    assert ids_of("in", ids=["in/all.ZIP/b.md"]) == ["in/all.ZIP/b.md"]


def test_a_file_that_does_not_decode_fails_its_own_row(here):
    locked = bytearray(zipped({"a.txt": "secret"}))
    locked[locked.rindex(b"PK\1\2") + 8] |= 1
    bad = {
        "cut.txt.gz": (gzip.compress(b"words")[:-9], "cut short"),
        "cut.zip": (zipped({"a.txt": "a"})[:-9], "damaged"),
        "flipped.zip/a.txt": (zipped({"a.txt": "words"}, zipfile.ZIP_STORED).replace(b"words", b"wards"), "damaged"),
        "latin.html": ("<p>café".encode("cp1252"), "--encoding"),
        "latin.txt": ("café".encode("cp1252"), "--encoding"),
        "locked.zip/a.txt": (bytes(locked), "encrypted"),
        "martian.html": ('<meta charset="martian">', "unknown encoding"),
        "wide.txt": ("words".encode("utf-16-le"), "NUL"),
    }
    for name, (content, _) in bad.items():
        save(here / "in" / name.partition("/")[0], content)
    save(here / "in/z.txt", "fine")
    found = problems("in")
    assert found.pop("in/z.txt") is None
    assert [name for name, (_, reason) in bad.items() if reason not in found[f"in/{name}"]] == []
    for alone in ("in/latin.txt", "in/cut.zip"):
        with pytest.raises(InputError, match=alone):
            read(alone)


@pytest.mark.parametrize(("limit", "value"), [("ZIP_FILES", 1), ("ZIP_BYTES", 1000), ("UNPACK_RATIO_FROM_BYTES", 1000)])
def test_a_zip_past_a_limit_is_refused_before_it_is_unpacked(here, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(InputError, match=r"a\.zip: .* limit"):
        read(save(here / "a.zip", zipped({"a.txt": "a" * 2_000_000, "b.txt": "b"})))
