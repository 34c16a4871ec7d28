import gzip
import io
import subprocess
import sys
import zipfile

import openpyxl
import pytest
import xlsxwriter

from fanfold.core.errors import InputError, RowError
from fanfold.documents import limits
from fanfold.documents.parse.extract import extract
from fanfold.documents.read.rows import ReadOptions, python_rows
from tests.documents.making import contract, fields_of, read, save, saved

LONG = "x" * 2000


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", f'{{"text": "{LONG}"}}'),
        ("a.json", f'[{{"text": "{LONG}"}}]'),
        ("a.csv", f"id,text\na,{LONG}\n"),
        ("b.csv", 'id,text\na,"' + "never closed\n" * 200),
    ],
)
def test_a_row_over_the_limit_is_refused(here, monkeypatch, name, content):
    monkeypatch.setattr(limits, "ROW_CHARACTERS", 1000)
    with pytest.raises(InputError, match="the row is over the limit"):
        read(save(here / name, content))
    with pytest.raises(InputError, match="the row is over the limit"):
        list(python_rows([{"parts": [LONG]}], ReadOptions()))


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
@pytest.mark.parametrize("depth", [limits.NESTING, 100_000])
def test_nesting_over_the_limit_is_refused(here, name, depth):
    assert fields_of(save(here / name, '{"a":' + "[" * (limits.NESTING - 1) + "]" * (limits.NESTING - 1) + "}"))
    with pytest.raises(InputError, match="nested deeper than the limit"):
        read(save(here / name, '{"a":' + "[" * depth + "]" * depth + "}"))


@pytest.mark.parametrize(("name", "limit"), [("a.txt", "ROW_CHARACTERS"), ("a.pdf", "DOCUMENT_BYTES")])
async def test_a_document_over_the_limit_fails_its_own_row(here, monkeypatch, name, limit):
    monkeypatch.setattr(limits, limit, 1000)
    (fields,) = fields_of(save(here / name, LONG))
    with pytest.raises(RowError, match="over the limit"):
        await extract(fields)


@pytest.mark.parametrize("folder", ["xl", "xl/media"])
def test_a_workbook_with_too_much_shared_text_is_refused_wherever_it_keeps_it(here, monkeypatch, folder):
    with xlsxwriter.Workbook("a.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["text", *(f"{n}{LONG}" for n in range(50))])
    usual, moved = "xl/sharedStrings", f"{folder}/sharedStrings"
    with zipfile.ZipFile("a.xlsx") as source, zipfile.ZipFile("b.xlsx", "w") as copy:
        for name in source.namelist():
            copy.writestr(name.replace(usual, moved), source.read(name).replace(usual.encode(), moved.encode()))
    assert len(fields_of("b.xlsx")) == 50
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 50_000)
    with pytest.raises(InputError, match="its text unpacks to"):
        read("b.xlsx")


def with_padding(original, part, megabytes, level=6):
    bomb = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(original)) as source,
        zipfile.ZipFile(bomb, "w", zipfile.ZIP_DEFLATED, compresslevel=level) as copy,
    ):
        for name in source.namelist():
            with copy.open(name, "w") as entry:
                entry.write(source.read(name))
                for _ in range(megabytes if name == part else 0):
                    entry.write(b" " * limits.MEGABYTE)
    return bomb.getvalue()


def write_long_line(path, start):
    with path.open("wb") as file:
        file.write(start)
        for _ in range(2048):
            file.write(b"x" * limits.MEGABYTE)


SHEET = "xl/worksheets/sheet1.xml"
HUGE = {
    "line.jsonl": (lambda path: write_long_line(path, b'{"text": "'), "row is over the limit"),
    "line.json": (lambda path: write_long_line(path, b'[{"text": "'), "row is over the limit"),
    "line.csv": (lambda path: write_long_line(path, b"id,text\na,"), "row is over the limit"),
    "line.txt": (lambda path: write_long_line(path, b""), "over the limit of 32 MB"),
    "big.pdf": (lambda path: write_long_line(path, b"%PDF-"), "over the limit of 100 MB"),
    "line.csv.gz": (lambda path: save(path, gzip.compress(b"x" * 2**24) * 640), "times its size"),
    "blank.jsonl.gz": (lambda path: save(path, gzip.compress(b"\n" * 2**24) * 640), "times its size"),
    "blank.csv.gz": (lambda path: save(path, gzip.compress(b"\n" * 2**24) * 640), "times its size"),
    "rows.jsonl.gz": (lambda path: save(path, gzip.compress(b"{}\n" * 2**22) * 640), "times its size"),
    "bomb.docx": (lambda path: save(path, with_padding(contract(), "word/document.xml", 600)), "limit of 512 MB"),
    "dense.docx": (lambda path: save(path, with_padding(contract(), "word/document.xml", 200)), "times its size"),
    "bomb.xlsx": (lambda path: save(path, with_padding(saved(openpyxl.Workbook()), SHEET, 600)), "times its size"),
    "loose.xlsx": (
        lambda path: save(path, with_padding(saved(openpyxl.Workbook()), SHEET, 600, level=1)),
        "row is over the limit",
    ),
}

CAPPED_READER = """
import asyncio, resource, sys
from fanfold.documents.parse.extract import extract
from fanfold.documents.read.rows import ReadOptions, ReadReport, read_rows
from fanfold.core.errors import FanfoldError

resource.setrlimit(resource.RLIMIT_DATA, (400 << 20, 400 << 20))
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
try:
    for row in read_rows(sys.argv[1:], ReadOptions(), ReadReport()):
        if "$document" in row.fields:
            asyncio.run(extract(row.fields))
except FanfoldError as error:
    print(error)
"""


@pytest.mark.full
@pytest.mark.parametrize("name", HUGE)
def test_huge_input_is_refused_under_a_cap_on_memory_and_processor_time(here, name):
    make, message = HUGE[name]
    try:
        make(here / name)
        assert message in subprocess.check_output([sys.executable, "-c", CAPPED_READER, name], text=True)
    finally:
        (here / name).unlink()
