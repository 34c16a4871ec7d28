"""XLSX, Parquet, and tables from Python."""

import collections
import dataclasses
import datetime
import decimal
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from fanfold.core.errors import InputError
from fanfold.documents.read.rows import ReadOptions, python_rows
from tests.documents.making import fields_of, ids_of, read, save


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


def test_cells_keep_the_meaning_that_a_reader_sees(here):
    cells = {
        "id": (7.0, 7),
        "code": ("007", "007"),
        "postcode": (1234, "01234"),
        "sum": (0.1 + 0.2, 0.3),
        "day": (datetime.date(2024, 2, 1), "2024-02-01"),
        "moment": (datetime.datetime(2024, 2, 1, 9, 30), "2024-02-01T09:30:00"),
        "paid": (True, True),
        "empty": (None, ""),
        "lines": ("a_x000D_\nb", "a\nb"),
    }
    book = workbook(Data=[["Stock"], [], [None, *cells], [], [None, *(given for given, _ in cells.values())]])
    book["Data"]["D5"].number_format = "00000"
    book.save("a.xlsx")
    (row,), _ = read("a.xlsx")
    assert row.fields == {name: expected for name, (_, expected) in cells.items()}
    assert (row.id, row.origin) == (7, "a.xlsx, sheet 'Data', row 5")


def test_several_sheets_with_data_need_a_choice(here):
    book = workbook(Empty=[], North=[["id"], ["n"]], South=[["id"], ["s"]])
    book.save("a.xlsx")
    with pytest.raises(InputError, match=r"several sheets have data: 'North', 'South'\. Choose one with --sheet"):
        read("a.xlsx")
    assert ids_of("a.xlsx", sheet="south") == ids_of("a.xlsx", sheet="3") == ["s"]
    with pytest.raises(InputError, match="Did you mean 'South'"):
        read("a.xlsx", sheet="Suoth")
    book["South"].sheet_state = "hidden"
    book.save("a.xlsx")
    assert ids_of("a.xlsx") == ["n"]


def test_a_formula_gives_its_saved_value_and_is_refused_without_one(here):
    with xlsxwriter.Workbook("saved.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["twice", "label"])
        sheet.write_formula(1, 0, "=2*21", None, 42)
        sheet.write_formula(1, 1, '="a"&"b"', None, "ab")
    assert fields_of("saved.xlsx") == [{"twice": 42, "label": "ab"}]
    for row in (["=2*21", "x"], ["x", "=2*21"]):
        workbook(Data=[["id", "twice"], row]).save("unsaved.xlsx")
        with pytest.raises(InputError, match=r"cell [AB]2: its formula has no saved value"):
            read("unsaved.xlsx")


def test_a_merged_cell_belongs_to_every_row_that_it_spans(here):
    book = workbook(Data=[["Stock"], ["site", "item"], ["North", "a"], [None, "b"], [None, "c"]])
    book["Data"].merge_cells("A1:B1")
    book["Data"].merge_cells("A3:A4")
    book["Data"].row_dimensions[5].hidden = True
    book.save("a.xlsx")
    rows, notes = read("a.xlsx")
    assert [row.fields["site"] for row in rows] == ["North", "North", ""]
    assert "hidden and filtered rows are read too (1 of them)" in notes[0]


def test_a_sheet_that_declares_too_small_a_size_is_read_to_its_end(here):
    workbook(Data=[["id", "text"], ["a", "x"], ["b", "y"]]).save("a.xlsx")
    with zipfile.ZipFile("a.xlsx") as source, zipfile.ZipFile("b.xlsx", "w") as copy:
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(b'ref="A1:B3"', b'ref="A1:A1"'))
    assert fields_of("b.xlsx") == [{"id": "a", "text": "x"}, {"id": "b", "text": "y"}]


def test_a_damaged_table_is_refused_in_plain_words(here):
    with zipfile.ZipFile("zip.xlsx", "w") as archive:
        archive.writestr("a.txt", "x")
    for path, message in [
        ("zip.xlsx", "damaged"),
        (save(here / "text.xlsx", "id,text"), "not what its extension says"),
        (save(here / "locked.xlsx", b"\xd0\xcf\x11\xe0" + bytes(600)), "encrypted"),
        (save(here / "a.parquet", "id,text"), "cannot read it as Parquet"),
    ]:
        with pytest.raises(InputError, match=message):
            read(path)


TYPED = pa.table(
    {
        "id": [1, 2],
        "score": [0.5, float("nan")],
        "seen": pa.array([datetime.datetime(2024, 2, 1, 9, 30), None], pa.timestamp("ns")),
        "price": [decimal.Decimal("3.10"), None],
        "tags": [["a"], []],
        "place": [{"city": "Łódź"}, None],
    }
)
PLAIN = [
    {"id": 1, "score": 0.5, "seen": "2024-02-01T09:30:00", "price": "3.10", "tags": ["a"], "place": {"city": "Łódź"}},
    {"id": 2, "score": None, "seen": None, "price": None, "tags": [], "place": None},
]


def test_parquet_gives_plain_values(here):
    pq.write_table(TYPED, "a.parquet", row_group_size=1)
    assert fields_of("a.parquet") == PLAIN


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table,
        lambda table: table.to_reader(),
        lambda table: table.to_pandas(),
        lambda table: table.to_pandas().set_index("id"),
        lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
        pl.from_arrow,
        lambda table: pl.from_arrow(table).lazy(),
        lambda table: iter(table.to_pylist()),
    ],
)
def test_a_table_from_python_gives_plain_values(convert):
    rows = list(python_rows(convert(TYPED), ReadOptions()))
    assert [row.fields for row in rows] == PLAIN
    assert [type(row.id) for row in rows] == [int, int]


def test_rows_from_python_may_be_strings_or_records_and_are_taken_lazily():
    ticket = dataclasses.make_dataclass("Ticket", ["n"])
    pair = collections.namedtuple("Pair", "n")

    def items():
        yield from (np.str_("bare"), ticket(np.int64(1)), pair(np.datetime64("2024-02-01T09:30:00.000000000")))
        raise AssertionError("read past the limit")

    rows = python_rows(items(), ReadOptions(limit=3))
    assert [row.fields for row in rows] == [{"text": "bare"}, {"n": 1}, {"n": "2024-02-01T09:30:00"}]


LOOP = {}
LOOP["self"] = LOOP


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("text", "not one str"),
        ({"text": "x"}, "not one dict"),
        ([3], "row 0: a row must be a dict or a string"),
        ([{"a": object()}], "row 0: 'a' holds a value of type object"),
        ([{"a": b"\xff"}], "binary data"),
        ([LOOP], "nested deeper"),
        ([{"id": 1}, {"id": 1.0}], "row 1: duplicate id '1', first used at row 0"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "2 columns are named 'a'"),
    ],
)
def test_rows_from_python_that_are_not_data_are_refused(source, message):
    with pytest.raises(InputError, match=message):
        list(python_rows(source, ReadOptions()))


@pytest.mark.parametrize("index", [pd.RangeIndex(101, 107, 2, name="id"), pd.Index([101, 103, 105], name="id")])
def test_parquet_keeps_a_named_index_however_pandas_stores_it(here, index):
    pd.DataFrame({"text": list("abc")}, index=index).to_parquet("a.parquet", row_group_size=2)
    assert ids_of("a.parquet") == [101, 103, 105]


def test_parquet_adds_no_digits_and_no_columns_and_gives_no_count_for_a_month(here):
    frame = pd.DataFrame({"share": np.float32([0.1, np.nan])}, index=pd.MultiIndex.from_tuples([(1, 2), (3, 4)]))
    frame.to_parquet("a.parquet")
    assert fields_of("a.parquet") == [{"share": 0.1}, {"share": None}]
    pd.DataFrame({"month": pd.period_range("2024-01", periods=2, freq="M")}).to_parquet("b.parquet")
    with pytest.raises(InputError, match="'month' holds pandas periods"):
        read("b.parquet")
